"""The text export: a timeline, and tables of kernels, of their types and of ranges."""

import csv
import json
from collections import Counter

from .recording import KERNEL_US, LAUNCH_NS, STREAM

# The timeline's processes.
_HARDWARE, _OVERLAP, _CANN, _RANGES = 1, 2, 3, 4
_COUNTERS = ("aic_mac_ratio", "aiv_vec_ratio")


def write(folder, recording):
    # torch_npu reads the timeline as soon as it sees a table, so all files appear at once.
    draft = folder / "draft"
    draft.mkdir()
    (draft / "msprof_1.json").write_text(json.dumps(list(_timeline(recording))))
    _write_table(draft / "op_summary_1.csv", _op_summary(recording))
    _write_table(draft / "msprof_tx_1.csv", _ranges(recording))
    if recording.detailed:
        _write_table(draft / "op_statistic_1.csv", _op_statistic(recording))
    draft.rename(folder / "mindstudio_profiler_output")


def _write_table(file, rows):
    """Write a CSV file, unless it would be empty."""
    rows = list(rows)
    if not rows:
        return
    with file.open("w", newline="") as output:
        writer = csv.DictWriter(output, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def _microseconds(time_ns):
    return f"{time_ns // 1000}.{time_ns % 1000:03}"


def _span(name, pid, tid, start_ns, length_ns, **args):
    place = {"pid": pid, "tid": tid, "ts": _microseconds(start_ns)}
    return {"ph": "X", "name": name, **place, "dur": length_ns / 1000, "args": args}


def _timeline(recording):
    card = f"NPU {recording.device}"
    processes = [
        (_HARDWARE, "Ascend Hardware", card),
        (_OVERLAP, "Overlap Analysis", card),
        (_CANN, "CANN", "CPU"),
        (_RANGES, "python", "CPU"),
    ]
    for pid, name, label in processes:
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
        yield {"ph": "M", "name": "process_labels", "pid": pid, "tid": 0, "args": {"labels": label}}
    for number, (launch, start_ns, end_ns, wait_ns) in enumerate(recording.kernels):
        flow = {"cat": "HostToDevice", "name": f"HostToDevice{number}", "id": str(number)}
        details = {"Task Type": launch.kind.core, "Task Id": number, "connection_id": number}
        yield _span("Node@launch", _CANN, launch.tid, launch.start_ns, LAUNCH_NS, level="node", connection_id=number)
        yield {"ph": "s", **flow, "pid": _CANN, "tid": launch.tid, "ts": _microseconds(launch.start_ns)}
        yield {"ph": "f", **flow, "pid": _HARDWARE, "tid": STREAM, "ts": _microseconds(start_ns), "bp": "e"}
        yield _span(launch.kind.name, _HARDWARE, STREAM, start_ns, end_ns - start_ns, **details)
        yield _span("Computing", _OVERLAP, 2, start_ns, end_ns - start_ns)
        if wait_ns:
            yield _span("Free", _OVERLAP, 3, start_ns - wait_ns, wait_ns)
    for start_ns, end_ns, _, tid, domain, message in recording.ranges:
        yield _span(message, _RANGES, tid, start_ns, end_ns - start_ns, event_type="start/end", domain=domain)


def _op_summary(recording):
    for number, kernel in enumerate(recording.kernels):
        kind = kernel.launch.kind
        row = {
            "Device_id": recording.device,
            "Task ID": number,
            "Stream ID": STREAM,
            "Op Name": kind.name,
            "OP Type": "N/A",
            "Task Type": "N/A",
            "Task Start Time(us)": f"{_microseconds(kernel.start_ns)}\t",
            "Task Duration(us)": KERNEL_US,
            "Task Wait Time(us)": _microseconds(kernel.wait_ns),
            "Block Dim": 0,  # Each generation of torch_npu knows only one of these two.
            "Block Num": 0,
            "Input Shapes": "N/A",
        }
        if recording.detailed:
            row |= {"OP Type": kind.type, "Task Type": kind.core, "Block Dim": 8, "Block Num": 8}
            row |= {"Input Shapes": f'"{kind.input_shapes}"', **dict.fromkeys(_COUNTERS, 0), kind.counter: 0.5}
        yield row


def _op_statistic(recording):
    for kind, count in Counter(kernel.launch.kind for kernel in recording.kernels).most_common():
        yield {
            "Device_id": recording.device,
            "OP Type": kind.type,
            "Core Type": kind.core,
            "Count": count,
            "Total Time(us)": count * KERNEL_US,
            **dict.fromkeys(("Min Time(us)", "Avg Time(us)", "Max Time(us)"), KERNEL_US),
            "Ratio(%)": round(100 * count / len(recording.kernels), 3),
        }


def _ranges(recording):
    for marked in recording.ranges:
        yield {
            "Device_id": "host",
            "pid": marked.pid,
            "tid": marked.tid,
            "category": "N/A",
            "event_type": "start/end",
            "payload_type": "N/A",
            "payload_value": "N/A",
            "Start_time(us)": f"{_microseconds(marked.start_ns)}\t",
            "End_time(us)": f"{_microseconds(marked.end_ns)}\t",
            "message_type": "N/A",
            "message": marked.message,
            "domain": marked.domain,
            "Device Start_time(us)": "N/A",
            "Device End_time(us)": "N/A",
        }
