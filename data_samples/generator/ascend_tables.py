"""The rows of torch_npu's CSV files for a simulated timeline. Each function yields its header first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from .kernels import CUBE_CORES, Kernel, Tensor
from .overlap import EXPOSED, overlap_analysis
from .timeline import Task, Timeline

Rows = Iterator[list[object]]

STREAM = 2
RESIDENT_BYTES = 3_720_000_000  # Weights, gradients and optimizer state, allocated before the capture
RESERVED_MB = 6144.0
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
    return f"{ns // 1000}.{ns % 1000:03d}"


def dims(tensors: tuple[Tensor, ...], separator: str) -> str:
    return separator.join(",".join(map(str, tensor.shape)) for tensor in tensors)


def task_names(tasks: list[Task]) -> list[str]:
    collectives = iter(range(len(tasks)))
    return [task.kernel.name if task.kernel else f"hcom_allReduce__412_{next(collectives)}_1" for task in tasks]


def _counters(kernel: Kernel | None, duration_us: float) -> dict[str, object]:
    """The counters of the kind of core that a kernel does not use are 0. Without AI cores, all are N/A."""
    ratios = kernel.ratios if kernel else {}
    columns: dict[str, object] = {}
    for side, pipes in _PIPES.items():
        busy_us = 0.97 * duration_us if f"{side}_scalar" in ratios else 0.0
        columns["aicore_time(us)" if side == "aic" else "aiv_time(us)"] = round(busy_us, 3)
        columns[f"{side}_total_cycles"] = round(busy_us * 1800 * (kernel.blocks if kernel else 0))
        for pipe in pipes:
            ratio = ratios.get(f"{side}_{pipe}", 0.0)
            columns[f"{side}_{pipe}_time(us)"] = round(busy_us * ratio, 3)
            columns[f"{side}_{pipe}_ratio"] = round(ratio, 3)
        columns[f"{side}_icache_miss_rate"] = 0.002 if busy_us else 0.0
    columns["cube_utilization(%)"] = f"{97 * kernel.blocks / CUBE_CORES if kernel and 'aic_mac' in ratios else 0:.3f}"
    return columns if ratios else dict.fromkeys(columns, "N/A")


def _tensor_columns(side: str, tensors: tuple[Tensor, ...]) -> dict[str, object]:
    return {
        f"{side} Shapes": f'"{dims(tensors, ";")}"' if tensors else "N/A",
        f"{side} Data Types": ";".join(tensor.dtype for tensor in tensors) or "N/A",
        f"{side} Formats": ";".join("ND" for _ in tensors) or "N/A",
    }


def kernel_details(tasks: list[Task], *, level0: bool) -> Rows:
    previous_end = tasks[0].start
    for number, (task, name) in enumerate(zip(tasks, task_names(tasks), strict=True)):
        kernel = task.kernel
        row = {
            "Step Id": task.step,
            "Device_id": 0,
            "Model ID": 4294967295,
            "Task ID": number if kernel else "N/A",
            "Stream ID": STREAM if kernel else "N/A",
            "Name": name,
            "Type": "N/A" if level0 else kernel.type if kernel else "hcom_allReduce_",
            "OP State": "dynamic" if kernel else "N/A",
            "Accelerator Core": "COMMUNICATION" if not kernel else "N/A" if level0 else kernel.core,
            "Start Time(us)": f"{us(task.start)}\t",
            "Duration(us)": us(task.end - task.start),
            "Wait Time(us)": us(max(task.start - previous_end, 0)),
            "Block Dim": kernel.blocks if kernel and not level0 else 0,
            "Mix Block Dim": "N/A" if not kernel else 2 * kernel.blocks if kernel.core == "MIX_AIC" else 0,
            "HF32 Eligible": "NO" if kernel else "N/A",
            **_tensor_columns("Input", kernel.inputs if kernel else ()),
            **_tensor_columns("Output", (kernel.output,) if kernel else ()),
            "Context ID": "N/A",
            **_counters(kernel, (task.end - task.start) / 1000),
        }
        header = _LEVEL0 if level0 else list(row)
        if number == 0:
            yield list(header)
        yield [row[column] for column in header]
        previous_end = task.end


def op_statistic(tasks: list[Task]) -> Rows:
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
            groups[task.kernel.type, task.kernel.core].append(task.end - task.start)
    everything = sum(map(sum, groups.values()))
    for (type, core), times in sorted(groups.items(), key=lambda group: -sum(group[1])):
        figures = (sum(times), min(times), sum(times) / len(times), max(times))
        yield [
            0,
            type,
            core,
            len(times),
            *(round(ns / 1000, 3) for ns in figures),
            round(100 * sum(times) / everything, 3),
        ]


def step_trace_time(timeline: Timeline, *, level0: bool) -> Rows:
    yield [
        *("Device_id", "Step", "Computing", EXPOSED, "Overlapped", "Communication", "Free", "Stage", "Bubble"),
        *("Communication(Not Overlapped and Exclude Receive)", "Preparing"),
    ]
    totals: dict[object, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for label, number, start, end in overlap_analysis(timeline.tasks):
        totals["" if level0 else number][label] += end - start
    for step, times in totals.items():
        computing, exposed, communication, free = (
            times[key] for key in ("Computing", EXPOSED, "Communication", "Free")
        )
        preparing = 0
        if not level0:
            began = next(event.start for event in timeline.events if event.name == f"ProfilerStep#{step}")
            preparing = min(task.start for task in timeline.tasks if task.step == step) - began
        stage = round((computing + exposed + free) / 250) * 250
        figures = (computing, exposed, communication - exposed, communication, free, stage, 0, exposed, preparing)
        yield [0, step, *(ns / 1000 if ns else 0 for ns in figures)]


def operator_details(timeline: Timeline) -> Rows:
    yield [
        *("Name", "Input Shapes", "Call Stack", "Host Self Duration(us)", "Host Total Duration(us)"),
        *("Device Self Duration(us)", "Device Total Duration(us)"),
        *("Device Self Duration With AICore(us)", "Device Total Duration With AICore(us)"),
    ]
    operators = [event for event in timeline.events if event.category == "cpu_op" and "ProfilerStep" not in event.name]
    for operator in operators:
        inside = [
            other
            for other in operators
            if other.thread == operator.thread and operator.start <= other.start < operator.end
        ]
        children = sum(other.end - other.start for other in inside if other.parent is operator)
        launched = [task for task in timeline.tasks if any(task.operator is other for other in inside)]
        on_cores = [task for task in launched if task.kernel and task.kernel.ratios]
        device = [
            sum(task.end - task.start for task in tasks if task.operator is operator or not own)
            for tasks in (launched, on_cores)
            for own in (True, False)
        ]
        times = (operator.end - operator.start - children, operator.end - operator.start, *device)
        yield [
            operator.name,
            dims(operator.inputs, ";\r\n"),
            ";\r\n".join(operator.stack),
            *(ns / 1000 if ns else 0 for ns in times),
        ]


def _allocated_mb(timeline: Timeline, instant: int) -> float:
    alive = (block for block in timeline.blocks if block.allocated <= instant < (block.released or instant + 1))
    return (RESIDENT_BYTES // 512 * 512 + sum(block.size for block in alive)) / 2**20


def memory_record(timeline: Timeline) -> Rows:
    yield [
        "Component",
        "Timestamp(us)",
        *(f"Total {what}(MB)" for what in ("Allocated", "Reserved", "Active")),
        "Stream Ptr",
        "Device Type",
    ]
    instants = sorted(at for block in timeline.blocks for at in (block.allocated, block.released) if at)
    for instant in range(instants[0], instants[-1], 20_000_000):
        yield ["APP", f"{us(instant)}\t", "", RESERVED_MB + 612.5, "", "", "NPU:0"]
    for instant in instants:
        allocated = _allocated_mb(timeline, instant)
        for component in ("PTA", "PTA+GE"):
            yield [component, f"{us(instant)}\t", allocated, RESERVED_MB, allocated, STREAM, "NPU:0"]


def operator_memory(timeline: Timeline) -> Rows:
    yield [
        *("Name", "Size(KB)", "Allocation Time(us)", "Release Time(us)", "Active Release Time(us)"),
        *("Duration(us)", "Active Duration(us)"),
        *(
            f"{when} Total {what}(MB)"
            for when in ("Allocation", "Release")
            for what in ("Allocated", "Reserved", "Active")
        ),
        *("Stream Ptr", "Device Type"),
    ]
    for block in timeline.blocks:
        assert block.released
        life = block.released - block.allocated
        times = (f"{us(ns)}\t" for ns in (block.allocated, block.released, block.released, life, life))
        totals = (
            mb
            for at in (block.allocated, block.released)
            for mb in (_allocated_mb(timeline, at), RESERVED_MB, _allocated_mb(timeline, at))
        )
        yield [block.operator, block.size / 1024, *times, *totals, STREAM, "NPU:0"]
