"""``python -m data_samples.generator [FOLDER]`` writes the samples, the same to the byte each time."""

import sys
from pathlib import Path

from . import ascend_export, gpu
from .job import Job
from .serving import Server
from .timeline import Timeline
from .transformer import Model, train_step

FIRST_STEP = 6
STEPS = 3
HOT_EXPERTS = {3: [2]}  # In layer 3, on rank 2


def trained(timeline: Timeline, model: type[Model] = Model) -> Timeline:
    """Run the training steps on a timeline, and return it."""
    for number in range(FIRST_STEP, FIRST_STEP + STEPS):
        with timeline.step(number):
            train_step(model(timeline))
    return timeline


def write_samples(root: Path) -> None:
    """Write each sample to a folder of its name under `root`."""
    for name, level, host_overhead in (("transformer", "L2", 1.5), ("transformer-l0", "L0", 1.0)):
        on_npu = trained(Timeline(seed=7, host_overhead=host_overhead))
        ascend_export.export(on_npu, root / name / "simulated_ascend_pt", name, level)
    on_gpu = trained(gpu.GpuTimeline(seed=8, host_overhead=1.0), gpu.GpuModel)
    gpu.export(on_gpu, root / "transformer-gpu" / "simulated")
    job = Job(tp=4, pp=2, dp=2, slow_cards={13: 1.3}, slow_links={(2, 3): 0.25}, stage_loads={1: 1.2})
    job.write(root / "job")
    Server(hot_experts=HOT_EXPERTS).write(root / "moe-serving")
    Server(hot_experts=HOT_EXPERTS, fused=False, seed=1).write(root / "moe-serving-unfused", ranks=[0])


if len(sys.argv) > 1:
    write_samples(Path(sys.argv[1]))
else:
    write_samples(Path(__file__).parents[1] / "profiles")
