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
        return _span(event.name, "CANN", event.thread, event.start, event.end) | {
            "args": {"Thread Id": event.thread, "level": "acl"}
        }
    return _span(event.name, "Python", event.thread, event.start, event.end) | {"cat": event.category}


def _host_events(events: list[Event]) -> Iterator[Json]:
    numbers = {id(event): number for number, event in enumerate(events)}
    for event in events:
        span = _host_span(event)
        if event.category == "python_function":
            span["args"] = {"Python id": numbers[id(event)], "Python parent id": numbers.get(id(event.parent))}
        elif event.category == "cpu_op":
            backward = event.thread == AUTOGRAD_THREAD and event.sequence >= 0
            span["args"] = {"Sequence number": event.sequence, "Fwd thread id": int(backward)}
            if event.inputs:
                types = ";\r\n".join(TORCH_TYPES[tensor.dtype] for tensor in event.inputs)
                span["args"] |= {"Input Dims": dims(event.inputs, ";\r\n"), "Input type": types}
            if event.stack:
                span["args"]["Call stack"] = ";\r\n".join(event.stack)
        yield span
        if event.forward:
            yield from _flow("fwdbwd", "fwdbwd", event.sequence, _host_span(event.forward), span)


def trace_view(timeline: Timeline, *, level0: bool) -> list[Json]:
    trace = [] if level0 else list(_host_events(timeline.events))
    for process, pid in _PROCESSES.items():
        if process != "Python" or not level0:
            label = "CPU" if process in ("Python", "CANN") else "NPU 0"
            trace.append({"name": "process_name", "pid": pid, "tid": 0, "args": {"name": process}, "ph": "M"})
            trace.append({"name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}, "ph": "M"})
    for number, (task, name) in enumerate(zip(timeline.tasks, task_names(timeline.tasks), strict=True)):
        if task.kernel:
            span = _span(name, "Ascend Hardware", STREAM, task.start, task.end)
            span["args"] = {"Task Type": task.kernel.core, "Physic Stream Id": STREAM, "Task Id": number}
        else:
            span = _span(name, "Communication", 0, task.start, task.end)
        trace.append(span)
        if not level0:
            trace += _flow("torch_to_npu", "async_npu", task.start, _host_span(task.operator), span)
    rows = overlap_analysis(timeline.tasks)
    return trace + [_span(label, "Overlap Analysis", _LANES[label], start, end) for label, _, start, end in rows]


def _collectives(tasks: list[Task]) -> dict[int, dict[str, Task]]:
    steps: dict[int, dict[str, Task]] = {}
    for task, name in zip(tasks, task_names(tasks), strict=True):
        if not task.kernel:
            steps.setdefault(task.step, {})[name] = task
    return steps


def _traffic(tasks: list[Task], links: int) -> Json:
    return {
        "Transit Size(MB)": round(links * sum(2 * task.size / RANKS for task in tasks) / 1e6, 6),
        "Transit Time(ms)": links * sum(transit_ns(task.size) for task in tasks) / 1e6,
        "Bandwidth(GB/s)": LINK_BYTES_PER_NS if links else 0,
    }


def _collective(tasks: list[Task], start: Json) -> Json:
    elapsed = sum(task.end - task.start for task in tasks)
    transit, wait = sum(transit_ns(task.size) for task in tasks), sum(task.wait for task in tasks)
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
            link: _traffic(tasks, RANKS - 1 if link in ("HCCS", "SDMA") else 0)
            | {"Large Packet Ratio": 0, "Size Distribution": {}}
            for link in ("RDMA", "HCCS", "PCIE", "SDMA", "SIO")
        },
    }


def communication(tasks: list[Task]) -> Json:
    content = {}
    for step, named in _collectives(tasks).items():
        each = {
            f"{name}@{_GROUP}": _collective([task], {"Start Timestamp(us)": task.start / 1000})
            for name, task in named.items()
        }
        content[f"step{step}"] = {
            "p2p": {},
            "collective": each | {"Total Op Info": _collective(list(named.values()), {})},
        }
    return content


def communication_matrix(tasks: list[Task]) -> Json:
    content = {}
    for step, named in _collectives(tasks).items():
        names = list(named)
        samples = {"top1": names[:1], "middle": [names[len(names) // 2]], "bottom1": names[-1:], "total": names}
        matrix = {
            f"allreduce-{sample}@{_GROUP}": {
                f"0-{rank}": {"Transport Type": "HCCS"}
                | _traffic([named[name] for name in chosen], 1)
                | {"Op Name": "" if sample == "total" else chosen[0]}
                for rank in range(1, RANKS)
            }
            for sample, chosen in samples.items()
        }
        content[f"step{step}"] = {"p2p": {}, "collective": matrix}
    return content
