"""``python -m data_samples.generator [FOLDER]`` writes the samples, the same to the byte each time."""

import sys
from pathlib import Path

from .ascend_export import export
from .timeline import Timeline
from .transformer import train_step

FIRST_STEP = 6
STEPS = 3

root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "profiles"
for name, level, host_overhead in (("transformer", "L2", 1.5), ("transformer-l0", "L0", 1.0)):
    timeline = Timeline(seed=7, host_overhead=host_overhead)
    for number in range(FIRST_STEP, FIRST_STEP + STEPS):
        with timeline.step(number):
            train_step(timeline)
    export(timeline, root / name / "simulated_ascend_pt", name, level)
