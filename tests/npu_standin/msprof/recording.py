"""What the stand-in device is said to have done, invented from what the host really did.

Each call of CANN (host_files.py) launches one kernel, so equal steps have equal kernels however busy the host is. A
capture without host activity gets `KERNELS_WITHOUT_HOST` kernels, evenly spread. Each takes `KERNEL_US`, on one stream.
"""

import json
import time
from typing import NamedTuple

from . import host_files

KERNEL_US = 10
KERNELS_WITHOUT_HOST = 12
LAUNCH_NS = 2
RANGES_FILE = "host/ranges"
STREAM = 2

_LATENCY_NS = 5000
_PAUSE_NS = 1000


class Kind(NamedTuple):
    name: str
    type: str
    core: str
    input_shapes: str
    counter: str


_MATMUL = Kind("aclnnAddmm_MatMulCommon_MatMulV2", "MatMulV2", "AI_CORE", "4,64;64,64", "aic_mac_ratio")


class Launch(NamedTuple):
    start_ns: int
    pid: int
    tid: int
    kind: Kind


class Kernel(NamedTuple):
    launch: Launch
    start_ns: int
    end_ns: int
    wait_ns: int


class Range(NamedTuple):
    start_ns: int
    end_ns: int
    pid: int
    tid: int
    domain: str
    message: str


class Recording(NamedTuple):
    """Times are since the epoch. Unless `detailed`, the kernels' types, shapes and counters are not exported."""

    device: int
    start_ns: int
    end_ns: int
    detailed: bool
    kernels: list[Kernel]
    ranges: list[Range]


def stamp(folder, name):
    """Write the two clocks, as the stand-in library does when a capture starts and stops."""
    clocks = {
        "collectionTimeBegin": str(time.time_ns() // 1000),
        "clockMonotonicRaw": str(time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)),
    }
    (folder / "host" / name).write_text(json.dumps(clocks))


def read(folder, *, detailed):
    """Return the recording of a PROF_* folder."""
    start, end = (json.loads((folder / "host" / name).read_text()) for name in ("start_info", "end_info"))
    start_ns, end_ns = (1000 * int(clocks["collectionTimeBegin"]) for clocks in (start, end))
    to_epoch_ns = start_ns - int(start["clockMonotonicRaw"])

    host = folder.parent / "FRAMEWORK"
    if (host / "torch.op_range").exists():
        calls = host_files.calls(host)
        launches = [Launch(call.time_ns + to_epoch_ns, call.pid, call.tid, _kind(call.name)) for call in calls]
    else:
        interval_ns = (end_ns - start_ns) // KERNELS_WITHOUT_HOST
        launches = [Launch(start_ns + turn * interval_ns, 1, 1, _MATMUL) for turn in range(KERNELS_WITHOUT_HOST)]
    device = int(next(folder.glob("device_*")).name.removeprefix("device_"))
    ranges = list(_ranges(folder / RANGES_FILE, to_epoch_ns))
    return Recording(device, start_ns, end_ns, detailed, _run(launches), ranges)


def _kind(call):
    if call == "aclnnAddmm":
        return _MATMUL
    type = call.removeprefix("aclnn")
    return Kind(f"{call}_{type}AiCore_{type}", type, "AI_VECTOR_CORE", "4,64", "aiv_vec_ratio")


def _run(launches):
    """Return the kernels of launches that are in order of time. Each waits for the one before it."""
    kernels = []
    for launch in launches:
        start_ns = launch.start_ns + _LATENCY_NS
        wait_ns = 0
        if kernels:
            start_ns = max(start_ns, kernels[-1].end_ns + _PAUSE_NS)
            wait_ns = start_ns - kernels[-1].end_ns
        kernels.append(Kernel(launch, start_ns, start_ns + 1000 * KERNEL_US, wait_ns))
    return kernels


def _ranges(file, to_epoch_ns):
    """Yield the ranges that were both opened and closed, from the lines that the stand-in library wrote."""
    if not file.exists():
        return
    opened = {}
    for line in file.read_text().splitlines():
        time_ns, pid, tid, number, *label = line.split("\t", 5)
        if label:
            opened[pid, number] = (int(time_ns), int(tid), label)
        elif (pid, number) in opened:
            start_ns, thread, label = opened.pop((pid, number))
            yield Range(start_ns + to_epoch_ns, int(time_ns) + to_epoch_ns, int(pid), thread, *label)
