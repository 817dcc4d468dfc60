"""``python -m data_samples.generator [FOLDER]`` writes the samples, the same to the byte each time."""

import sys
from pathlib import Path

from . import ascend_export, gpu
from .job import Job
from .timeline import Timeline
from .transformer import Model, train_step

FIRST_STEP = 6
STEPS = 3


def trained(timeline: Timeline, model: type[Model] = Model) -> Timeline:
    for number in range(FIRST_STEP, FIRST_STEP + STEPS):
        with timeline.step(number):
            train_step(model(timeline))
    return timeline


root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "profiles"
for name, level, host_overhead in (("transformer", "L2", 1.5), ("transformer-l0", "L0", 1.0)):
    timeline = trained(Timeline(seed=7, host_overhead=host_overhead))
    ascend_export.export(timeline, root / name / "simulated_ascend_pt", name, level)
gpu.export(trained(gpu.GpuTimeline(seed=8, host_overhead=1.0), gpu.GpuModel), root / "transformer-gpu" / "simulated")
Job(tp=4, pp=2, dp=2, slow_cards={13: 1.3}, slow_links={(2, 3): 0.25}, stage_loads={1: 1.2}).write(root / "job")
