"""The things that a profile can lack, and what records each. `remedies` words that for a given profile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

KERNEL_FILE = "kernel_details.csv"
TRACE_FILE = "trace_view.json"
ANALYSIS_FILE = "analysis.db"


@dataclass(frozen=True, kw_only=True, eq=False)
class Need:
    """One kind of data.

    Attributes
    ----------
    level
        The lowest of the kit's levels that records it, or None if none does.
    switch, setting
        The kit's flag that turns it on, and the argument of the framework's own profiler. Both are empty where it
        has none of its own.
    key
        Its name in `Origin.settings`.
    files
        The vendor's files that hold it.
    tools
        The setting that makes an outside tool record it, by the format of that tool's output.
    from_level1
        True if CANN records it only above Level0.
    is_of_cann, is_of_pytorch, is_of_a_device
        True if no capture has it but one on an NPU, one of PyTorch, or one on any accelerator.
    is_always_written
        False if a capture that is set to record it may still have no such file.
    """

    level: str | None
    switch: str = ""
    setting: str = ""
    key: str = ""
    files: tuple[str, ...] = ()
    tools: Mapping[str, str] = field(default_factory=dict)
    from_level1: bool = False
    is_of_cann: bool = False
    is_of_pytorch: bool = False
    is_of_a_device: bool = False
    is_always_written: bool = True


_TASK_TIME = "msprof --task-time=l1"

KERNELS = Need(level="L0", files=(KERNEL_FILE,))
SAMPLES = Need(level="L0", files=(TRACE_FILE,), is_of_cann=True)
HOST = Need(
    level="L1",
    switch="--host",
    setting="ProfilerActivity.CPU",
    key="host",
    files=(TRACE_FILE,),
    tools={"nsight": "torch.autograd.profiler.emit_nvtx()"},
)
STEP_IDS = replace(HOST, files=(KERNEL_FILE,))
SHAPES = Need(
    level="L1",
    switch="--shapes",
    setting="record_shapes=True",
    key="shapes",
    files=(KERNEL_FILE,),
    tools={"nsight": "torch.autograd.profiler.emit_nvtx(record_shapes=True)", "msprof": _TASK_TIME},
    from_level1=True,
)
CORES = Need(level="L1", files=(KERNEL_FILE,), tools={"msprof": _TASK_TIME}, from_level1=True, is_of_cann=True)
COUNTERS = replace(
    CORES,
    switch="--metrics PipeUtilization",
    setting="aic_metrics=PipeUtilization",
    key="metrics",
    tools={"msprof": f"{_TASK_TIME} --aic-metrics=PipeUtilization"},
)
LINKS = Need(
    level="L1",
    files=("communication_matrix.json", ANALYSIS_FILE),
    from_level1=True,
    is_of_cann=True,
    is_always_written=False,
)
TRANSFERS = replace(LINKS, files=("communication.json", ANALYSIS_FILE))
COLLECTIVES = replace(TRANSFERS, is_of_cann=False, is_of_a_device=True)
STACKS = Need(level="L2", switch="--stack", setting="with_stack=True", key="stacks", files=(TRACE_FILE,))
MODULES = replace(
    STACKS, switch="--modules", tools={"nsight": "`npuprof run --tool nsys --modules`"}, is_of_pytorch=True
)
MEMORY = Need(level="L2", switch="--memory", setting="profile_memory=True", key="memory", files=("memory_record.csv",))
ALLOCATIONS = replace(MEMORY, files=("operator_memory.csv",))
COMPONENT_MEMORY = replace(
    MEMORY, files=("npu_module_mem.csv",), tools={"msprof": "msprof --sys-hardware-mem=on"}, is_of_cann=True
)
# The sizes of the weights and the optimizer's state, which the kit itself records beside the profiler
RESIDENTS = Need(level="L2", switch="--memory", key="memory", is_of_pytorch=True)
L2_CACHE = Need(
    level=None,
    switch="--l2-cache",
    setting="l2_cache=True",
    key="l2_cache",
    files=("l2_cache.csv",),
    tools={"msprof": "msprof --l2=on"},
    is_of_cann=True,
)
SNAPSHOT = Need(level=None, switch="--snapshot", is_of_pytorch=True, is_of_a_device=True)
THREE_STEPS = Need(level=None, switch="--active 3", setting="schedule(active=3)")
