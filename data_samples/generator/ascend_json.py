"""The content of torch_npu's JSON files for a simulated timeline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .ascend_tables import STREAM, dims, task_names, us
from .overlap import EXPOSED, overlap_analysis
from .timeline import AUTOGRAD_THREAD, LINK_BYTES_PER_NS, MAIN_THREAD, RANKS, Event, Task, Timeline, transit_ns

Json = dict[str, Any]

_PROCESSES = {
    "Python": MAIN_THREAD,
    "CANN": 4198631,
    "Ascend Hardware": 4198816,
    "Communication": 4198880,
    "Overlap Analysis": 4199136,
}
_LANES = {"Computing": 0, "Communication": 1, EXPOSED: 2, "Free": 3}
TORCH_TYPES = {"DT_BF16": "c10::BFloat16", "FLOAT": "float", "INT64": "long int", "BOOL": "bool"}
_LINKS_BY_TRANSPORT = {"RDMA": 0, "HCCS": RANKS - 1, "PCIE": 0, "SDMA": RANKS - 1, "SIO": 0}
_GROUP = "9081726354453627412"


def _span(name: str, process: str, thread: int, start: int, end: int) -> Json:
    return {
        "ph": "X",
        "name": name,
        "pid": _PROCESSES[process],
        "tid": thread,
        "ts": us(start),
        "dur": (end - start) / 1000,
    }


def _flow(name: str, category: str, id: int, *ends: Json) -> Iterator[Json]:
    """Yield the start and the finish of a flow between two spans."""
    for phase, end in zip("sf", ends, strict=True):
        yield {
            "ph": phase,
            "bp": "e",
            "name": name,
            "id": id,
            **{key: end[key] for key in ("pid", "tid", "ts")},
            "cat": category,
        }


def _host_span(event: Event) -> Json:
    if event.category == "cann":
        span = _span(event.name, "CANN", event.thread, event.start, event.end)
        return span | {"args": {"Thread Id": event.thread, "level": "acl"}}
    return _span(event.name, "Python", event.thread, event.start, event.end) | {"cat": event.category}


def _operator_arguments(event: Event) -> Json:
    is_backward = event.thread == AUTOGRAD_THREAD and event.sequence >= 0
    arguments: Json = {"Sequence number": event.sequence, "Fwd thread id": int(is_backward)}
    if event.inputs:
        arguments["Input Dims"] = dims(event.inputs, ";\r\n")
        arguments["Input type"] = ";\r\n".join(TORCH_TYPES[tensor.dtype] for tensor in event.inputs)
    if event.stack:
        arguments["Call stack"] = ";\r\n".join(event.stack)
    return arguments


def _host_events(events: list[Event]) -> Iterator[Json]:
    """Yield a span for each event, and a flow to each backward operator from its forward one."""
    numbers = {id(event): number for number, event in enumerate(events)}
    for event in events:
        span = _host_span(event)
        if event.category == "python_function":
            span["args"] = {"Python id": numbers[id(event)], "Python parent id": numbers.get(id(event.parent))}
        elif event.category == "cpu_op":
            span["args"] = _operator_arguments(event)
        yield span
        if event.forward:
            yield from _flow("fwdbwd", "fwdbwd", event.sequence, _host_span(event.forward), span)


def _process_names(*, level0: bool) -> Iterator[Json]:
    for process, pid in _PROCESSES.items():
        if level0 and process == "Python":
            continue
        label = "CPU" if process in ("Python", "CANN") else "NPU 0"
        yield {"name": "process_name", "pid": pid, "tid": 0, "args": {"name": process}, "ph": "M"}
        yield {"name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}, "ph": "M"}


def _device_events(tasks: list[Task], *, level0: bool) -> Iterator[Json]:
    """Yield a span for each task, and above Level0 a flow to it from its operator."""
    for number, (task, name) in enumerate(zip(tasks, task_names(tasks), strict=True)):
        if task.kernel:
            span = _span(name, "Ascend Hardware", STREAM, task.start, task.end)
            span["args"] = {"Task Type": task.kernel.core, "Physic Stream Id": STREAM, "Task Id": number}
        else:
            span = _span(name, "Communication", 0, task.start, task.end)
        yield span
        if not level0:
            yield from _flow("torch_to_npu", "async_npu", task.start, _host_span(task.operator), span)


def trace_view(timeline: Timeline, *, level0: bool) -> list[Json]:
    """Return the events of trace_view.json. Level0 has none of the host."""
    trace: list[Json] = []
    if not level0:
        trace += _host_events(timeline.events)
    trace += _process_names(level0=level0)
    trace += _device_events(timeline.tasks, level0=level0)
    for label, _, start, end in overlap_analysis(timeline.tasks):
        trace.append(_span(label, "Overlap Analysis", _LANES[label], start, end))
    return trace


def _collectives(tasks: list[Task]) -> dict[int, dict[str, Task]]:
    """Return the collectives by step and name."""
    steps: dict[int, dict[str, Task]] = {}
    for task, name in zip(tasks, task_names(tasks), strict=True):
        if not task.kernel:
            steps.setdefault(task.step, {})[name] = task
    return steps


def _traffic(tasks: list[Task], links: int) -> Json:
    """Return what these collectives send over a number of links, summed."""
    bandwidth = LINK_BYTES_PER_NS if links else 0
    return {
        "Transit Size(MB)": round(links * sum(2 * task.size / RANKS for task in tasks) / 1e6, 6),
        "Transit Time(ms)": links * sum(transit_ns(task.size) for task in tasks) / 1e6,
        "Bandwidth(GB/s)": bandwidth,
    }


def _collective(tasks: list[Task], start: Json) -> Json:
    """Return the entry for one collective or for the total of several. Its times begin with the members of `start`."""
    elapsed = sum(task.duration for task in tasks)
    transit = sum(transit_ns(task.size) for task in tasks)
    wait = sum(task.wait for task in tasks)
    times = {
        "Elapse": elapsed,
        "Transit": transit,
        "Wait": wait,
        "Synchronization": wait,
        "Idle": elapsed - transit - wait,
    }
    ratios = dict.fromkeys(("Wait Time Ratio", "Synchronization Time Ratio"), round(wait / (wait + transit), 4))
    return {
        "Communication Time Info": start | {f"{what} Time(ms)": ns / 1e6 for what, ns in times.items()} | ratios,
        "Communication Bandwidth Info": {
            transport: _traffic(tasks, links) | {"Large Packet Ratio": 0, "Size Distribution": {}}
            for transport, links in _LINKS_BY_TRANSPORT.items()
        },
    }


def communication(tasks: list[Task]) -> Json:
    """Return the content of communication.json: for each step, every collective and their total."""
    content = {}
    for step, by_name in _collectives(tasks).items():
        entries = {
            f"{name}@{_GROUP}": _collective([task], {"Start Timestamp(us)": task.start / 1000})
            for name, task in by_name.items()
        }
        entries["Total Op Info"] = _collective(list(by_name.values()), {})
        content[f"step{step}"] = {"p2p": {}, "collective": entries}
    return content


def communication_matrix(tasks: list[Task]) -> Json:
    """Return the content of communication_matrix.json: for each step, the links of three collectives and of all."""
    content = {}
    for step, by_name in _collectives(tasks).items():
        names = list(by_name)
        samples = {"top1": names[0], "middle": names[len(names) // 2], "bottom1": names[-1]}
        matrix = {f"allreduce-{sample}@{_GROUP}": _links([by_name[name]], name) for sample, name in samples.items()}
        matrix[f"allreduce-total@{_GROUP}"] = _links(list(by_name.values()), "")
        content[f"step{step}"] = {"p2p": {}, "collective": matrix}
    return content


def _links(tasks: list[Task], name: str) -> Json:
    """Return the traffic of these collectives from rank 0 to each other rank."""
    link = {"Transport Type": "HCCS", **_traffic(tasks, links=1), "Op Name": name}
    return {f"0-{rank}": link for rank in range(1, RANKS)}
