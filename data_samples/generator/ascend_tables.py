"""The rows of torch_npu's CSV files for a simulated timeline. Each function yields its header first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from .kernels import BUSY_SHARE, CUBE_CORES, CYCLES_PER_US, Kernel, Tensor
from .overlap import EXPOSED, overlap_analysis
from .timeline import ALLOCATION_UNIT_BYTES, Event, Task, Timeline

Rows = Iterator[list[object]]

STREAM = 2
RESIDENT_BYTES = 3_720_000_000  # Weights, gradients and optimizer state, allocated before the capture
RESERVED_MB = 6144.0
_RESERVED_OUTSIDE_PYTORCH_MB = 612.5
_APP_SAMPLED_EVERY_NS = 20_000_000
_STAGE_ROUNDED_TO_NS = 250
NO_MODEL = 2**32 - 1
_CORE_TIMES = {"aic": "aicore_time(us)", "aiv": "aiv_time(us)"}
_PIPES = {"aic": ("mac", "scalar", "mte1", "mte2", "fixpipe"), "aiv": ("vec", "scalar", "mte2", "mte3")}
_LEVEL0 = [
    "Device_id",
    "Name",
    "Type",
    "Accelerator Core",
    "Start Time(us)",
    "Duration(us)",
    "Wait Time(us)",
    "Block Dim",
]


def us(ns: int) -> str:
    """Return nanoseconds as microseconds with three decimals, exactly."""
    return f"{ns // 1000}.{ns % 1000:03d}"


def timestamp(ns: int) -> str:
    """Return a time as torch_npu writes its timestamps, with a tab after it."""
    return f"{us(ns)}\t"


def _in_us(times_ns: Iterable[int]) -> Iterator[float]:
    """Yield each time in microseconds. Zero stays an integer, so that it is written as ``0``."""
    for ns in times_ns:
        if ns:
            yield ns / 1000
        else:
            yield 0


def dims(tensors: tuple[Tensor, ...], separator: str) -> str:
    """Return the tensors' shapes, each with commas between its sizes."""
    return separator.join(",".join(map(str, tensor.shape)) for tensor in tensors)


def task_names(tasks: list[Task]) -> list[str]:
    """Return each task's name. The collectives are numbered in their order."""
    names = []
    collectives = 0
    for task in tasks:
        if task.kernel:
            names.append(task.kernel.name)
        else:
            names.append(f"hcom_allReduce__412_{collectives}_1")
            collectives += 1
    return names


def _counters(task: Task) -> dict[str, object]:
    """Return a task's counters. Those of a kind of core that it does not use are 0. Without AI cores, all are N/A."""
    if task.kernel and task.kernel.ratios:
        return _core_counters(task.kernel.ratios, task.kernel.blocks, task.duration / 1000)
    return dict.fromkeys(_core_counters({}, 0, 0), "N/A")


def _core_counters(ratios: dict[str, float], blocks: int, duration_us: float) -> dict[str, object]:
    columns: dict[str, object] = {}
    for side, pipes in _PIPES.items():
        busy_us = miss_rate = 0.0
        if f"{side}_scalar" in ratios:
            busy_us = BUSY_SHARE * duration_us
            miss_rate = 0.002
        columns[_CORE_TIMES[side]] = round(busy_us, 3)
        columns[f"{side}_total_cycles"] = round(busy_us * CYCLES_PER_US * blocks)
        for pipe in pipes:
            ratio = ratios.get(f"{side}_{pipe}", 0.0)
            columns[f"{side}_{pipe}_time(us)"] = round(busy_us * ratio, 3)
            columns[f"{side}_{pipe}_ratio"] = round(ratio, 3)
        columns[f"{side}_icache_miss_rate"] = miss_rate
    cube_percent = 0.0
    if "aic_mac" in ratios:
        cube_percent = 100 * BUSY_SHARE * blocks / CUBE_CORES
    columns["cube_utilization(%)"] = f"{cube_percent:.3f}"
    return columns


def tensor_columns(side: str, tensors: tuple[Tensor, ...]) -> dict[str, object]:
    """Return the three columns on a kernel's ``Input`` or ``Output`` tensors."""
    columns: dict[str, object] = {
        f"{side} Shapes": f'"{dims(tensors, ";")}"',
        f"{side} Data Types": ";".join(tensor.dtype for tensor in tensors),
        f"{side} Formats": ";".join("ND" for _ in tensors),
    }
    if not tensors:
        return dict.fromkeys(columns, "N/A")
    return columns


def _task_cells(task: Task, name: str, wait_ns: int) -> dict[str, object]:
    """Return a task's cells in the order of the file's columns. Those that describe it are as for a collective."""
    return {
        "Step Id": task.step,
        "Device_id": 0,
        "Model ID": NO_MODEL,
        "Task ID": "N/A",
        "Stream ID": "N/A",
        "Name": name,
        "Type": "hcom_allReduce_",
        "OP State": "N/A",
        "Accelerator Core": "COMMUNICATION",
        "Start Time(us)": timestamp(task.start),
        "Duration(us)": us(task.duration),
        "Wait Time(us)": us(wait_ns),
        "Block Dim": 0,
        "Mix Block Dim": "N/A",
        "HF32 Eligible": "N/A",
        **tensor_columns("Input", ()),
        **tensor_columns("Output", ()),
        "Context ID": "N/A",
        **_counters(task),
    }


def _kernel_cells(kernel: Kernel, task_id: int) -> dict[str, object]:
    """Return the cells in which a kernel's row differs from a collective's."""
    mix_blocks = 2 * kernel.blocks if kernel.core == "MIX_AIC" else 0
    return {
        "Task ID": task_id,
        "Stream ID": STREAM,
        "Type": kernel.type,
        "OP State": "dynamic",
        "Accelerator Core": kernel.core,
        "Block Dim": kernel.blocks,
        "Mix Block Dim": mix_blocks,
        "HF32 Eligible": "NO",
        **tensor_columns("Input", kernel.inputs),
        **tensor_columns("Output", (kernel.output,)),
    }


def _at_level0(row: dict[str, object], task: Task) -> dict[str, object]:
    """Return what Level0 records of a row: fewer columns, and no type, core or blocks."""
    cells = {column: row[column] for column in _LEVEL0} | {"Type": "N/A", "Block Dim": 0}
    if task.kernel:
        cells["Accelerator Core"] = "N/A"
    return cells


def kernel_details(tasks: list[Task], *, level0: bool) -> Rows:
    """Yield one row for each kernel and collective."""
    previous_end = tasks[0].start
    for number, (task, name) in enumerate(zip(tasks, task_names(tasks), strict=True)):
        row = _task_cells(task, name, wait_ns=max(task.start - previous_end, 0))
        if task.kernel:
            row |= _kernel_cells(task.kernel, number)
        if level0:
            row = _at_level0(row, task)
        if number == 0:
            yield list(row)
        yield list(row.values())
        previous_end = task.end


def op_statistic(tasks: list[Task]) -> Rows:
    """Yield the kernels' time by type and core, largest first."""
    yield [
        "Device_id",
        "OP Type",
        "Core Type",
        "Count",
        *(f"{what} Time(us)" for what in ("Total", "Min", "Avg", "Max")),
        "Ratio(%)",
    ]
    groups = defaultdict(list)
    for task in tasks:
        if task.kernel:
            groups[task.kernel.type, task.kernel.core].append(task.duration)
    total_ns = sum(map(sum, groups.values()))
    for (type, core), times in sorted(groups.items(), key=lambda group: -sum(group[1])):
        figures = (sum(times), min(times), sum(times) / len(times), max(times))
        yield [
            0,
            type,
            core,
            len(times),
            *(round(ns / 1000, 3) for ns in figures),
            round(100 * sum(times) / total_ns, 3),
        ]


def step_trace_time(timeline: Timeline, *, level0: bool) -> Rows:
    """Yield the split of each step. Level0 has no step ids, and so one row for all."""
    yield [
        *("Device_id", "Step", "Computing", EXPOSED, "Overlapped", "Communication", "Free", "Stage", "Bubble"),
        *("Communication(Not Overlapped and Exclude Receive)", "Preparing"),
    ]
    totals: dict[int | str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for label, number, start, end in overlap_analysis(timeline.tasks):
        step: int | str = "" if level0 else number
        totals[step][label] += end - start
    for step, times in totals.items():
        computing = times["Computing"]
        exposed = times[EXPOSED]
        communication = times["Communication"]
        free = times["Free"]
        preparing = 0
        if not level0:
            began = next(event.start for event in timeline.events if event.name == f"ProfilerStep#{step}")
            preparing = min(task.start for task in timeline.tasks if task.step == step) - began
        stage = round((computing + exposed + free) / _STAGE_ROUNDED_TO_NS) * _STAGE_ROUNDED_TO_NS
        figures = (computing, exposed, communication - exposed, communication, free, stage, 0, exposed, preparing)
        yield [0, step, *_in_us(figures)]


def operator_details(timeline: Timeline) -> Rows:
    """Yield one row for each call of an operator, with its host and device time."""
    yield [
        *("Name", "Input Shapes", "Call Stack", "Host Self Duration(us)", "Host Total Duration(us)"),
        *("Device Self Duration(us)", "Device Total Duration(us)"),
        *("Device Self Duration With AICore(us)", "Device Total Duration With AICore(us)"),
    ]
    operators = [event for event in timeline.events if event.category == "cpu_op" and "ProfilerStep" not in event.name]
    for operator in operators:
        inside = [other for other in operators if _starts_within(other, operator)]
        children_ns = sum(other.duration for other in inside if other.parent is operator)
        launched = [task for task in timeline.tasks if any(task.operator is other for other in inside)]
        on_cores = [task for task in launched if task.kernel and task.kernel.ratios]
        times = (
            operator.duration - children_ns,
            operator.duration,
            *_self_and_total_ns(operator, launched),
            *_self_and_total_ns(operator, on_cores),
        )
        yield [operator.name, dims(operator.inputs, ";\r\n"), ";\r\n".join(operator.stack), *_in_us(times)]


def _starts_within(event: Event, outer: Event) -> bool:
    return event.thread == outer.thread and outer.start <= event.start < outer.end


def _self_and_total_ns(operator: Event, tasks: list[Task]) -> tuple[int, int]:
    """Return the time of those tasks that the operator launched itself, and that of all."""
    return sum(task.duration for task in tasks if task.operator is operator), sum(task.duration for task in tasks)


def _allocated_mb(timeline: Timeline, instant: int) -> float:
    allocated_bytes = RESIDENT_BYTES - RESIDENT_BYTES % ALLOCATION_UNIT_BYTES
    for block in timeline.blocks:
        if block.allocated <= instant and (block.released is None or instant < block.released):
            allocated_bytes += block.size
    return allocated_bytes / 2**20


def _totals_mb(timeline: Timeline, instant: int) -> tuple[float, float, float]:
    """Return the allocated, reserved and active memory at an instant. All that is allocated is active."""
    allocated = _allocated_mb(timeline, instant)
    return allocated, RESERVED_MB, allocated


def memory_record(timeline: Timeline) -> Rows:
    """Yield regular samples of the process's memory, and then PyTorch's totals at each allocation and release."""
    yield [
        "Component",
        "Timestamp(us)",
        *(f"Total {what}(MB)" for what in ("Allocated", "Reserved", "Active")),
        "Stream Ptr",
        "Device Type",
    ]
    allocations = [block.allocated for block in timeline.blocks]
    releases = [block.released for block in timeline.blocks if block.released]
    instants = sorted(allocations + releases)
    for instant in range(instants[0], instants[-1], _APP_SAMPLED_EVERY_NS):
        yield ["APP", timestamp(instant), "", RESERVED_MB + _RESERVED_OUTSIDE_PYTORCH_MB, "", "", "NPU:0"]
    for instant in instants:
        for component in ("PTA", "PTA+GE"):
            yield [component, timestamp(instant), *_totals_mb(timeline, instant), STREAM, "NPU:0"]


def operator_memory(timeline: Timeline) -> Rows:
    """Yield one row for each block, with its lifetime and the totals at both ends of that."""
    yield [
        *("Name", "Size(KB)", "Allocation Time(us)", "Release Time(us)", "Active Release Time(us)"),
        *("Duration(us)", "Active Duration(us)"),
        *("Allocation Total Allocated(MB)", "Allocation Total Reserved(MB)", "Allocation Total Active(MB)"),
        *("Release Total Allocated(MB)", "Release Total Reserved(MB)", "Release Total Active(MB)"),
        *("Stream Ptr", "Device Type"),
    ]
    for block in timeline.blocks:
        assert block.released
        life = block.released - block.allocated
        times = map(timestamp, (block.allocated, block.released, block.released, life, life))
        totals = _totals_mb(timeline, block.allocated) + _totals_mb(timeline, block.released)
        yield [block.operator, block.size / 1024, *times, *totals, STREAM, "NPU:0"]
