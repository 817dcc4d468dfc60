"""A run drawn at random, whose steps are known, and writers of it in each format. Times are whole microseconds."""

import random
from dataclasses import dataclass, field

import numpy as np

from tests.builders import database, record_file, strings
from tests.runs import ALL_REDUCE, EPOCH, GEMM, ascend, task, write_json


@dataclass
class Kernel:
    step: int
    device: int
    stream: int
    launched: int
    start: int
    length: int
    communicates: bool


@dataclass
class Window:
    marks: dict = field(default_factory=dict)  # The host's start and end of each step
    kernels: list = field(default_factory=list)


def draw(seed, windows=1):
    """Each step runs two streams of computing and one of collectives on each device, and may stall or run ahead."""
    chance = random.Random(seed)
    devices, steps, waits_for_the_device = range(chance.randint(1, 2)), chance.randint(1, 4), chance.random() < 0.5
    run, now, number = [], 1000, chance.randint(0, 50)
    for _ in range(windows):
        window, free_from = Window(), {}
        for step in range(number, number + steps):
            began = now
            now += chance.choice([3, 40, 3000])
            for device in devices:
                for stream in [0, 1, 2] * 3:
                    now += chance.randint(5, 30)
                    start = max(now + chance.randint(3, 9), free_from.get((device, stream), 0) + chance.randint(1, 4))
                    kernel = Kernel(step, device, stream, now, start, chance.randint(60, 200), stream == 2)
                    free_from[device, stream] = start + kernel.length
                    window.kernels.append(kernel)
            if waits_for_the_device:
                now = max(free_from.values())
            now += chance.choice([6, 500])
            window.marks[step] = (began, now)
        run.append(window)
        now, number = max(now, *free_from.values()) + 50_000, number + steps + 2
    return run


def truth(run):
    """Each device's steps, counted microsecond by microsecond: device, step, and the five times of a row."""
    rows = []
    for window in run:
        for device in sorted({kernel.device for kernel in window.kernels}):
            kernels = [kernel for kernel in window.kernels if kernel.device == device]
            bounds, done = [], 0
            for step, (began, _) in window.marks.items():
                bounds.append(max(began, done))
                done = max([done] + [kernel.start + kernel.length for kernel in kernels if kernel.step == step])
            bounds.append(max(done, *(ended for _, ended in window.marks.values())))
            computing, communicating = np.zeros((2, bounds[-1]), bool)
            for kernel in kernels:
                (communicating if kernel.communicates else computing)[kernel.start : kernel.start + kernel.length] = 1
            parts = (computing, communicating & ~computing, communicating & computing, ~(computing | communicating))
            for step, start, end in zip(window.marks, bounds, bounds[1:], strict=False):
                rows.append([device, step, end - start, *(int(part[start:end].sum()) for part in parts)])
    return sorted(rows)


def _span(category, name, start, length, pid=100, tid=100, **args):
    event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
    return event | {"ts": EPOCH + start, "dur": length, "args": args}


def _ns(us):
    return (EPOCH + us) * 1000


def _ascend_name(number, kernel):
    return f"hcom_allReduce__1_{number}_1" if kernel.communicates else "MatMulV2"


def kineto(folder, window):
    events = [_span("user_annotation", f"ProfilerStep#{step}", a, b - a) for step, (a, b) in window.marks.items()]
    for number, kernel in enumerate(window.kernels, 1):
        name, where = ALL_REDUCE if kernel.communicates else GEMM, {"device": kernel.device, "stream": kernel.stream}
        events += [
            _span("cuda_runtime", "cudaLaunchKernel", kernel.launched, 2, correlation=number),
            _span(
                "kernel", name, kernel.start, kernel.length, kernel.device, kernel.stream, correlation=number, **where
            ),
        ]
    return write_json(folder / "trace.json", {"schemaVersion": 1, "traceEvents": events})


def ascend_text(folder, window):
    rows = []
    for number, kernel in enumerate(window.kernels):
        core = "COMMUNICATION" if kernel.communicates else "AI_CORE"
        row = task(_ascend_name(number, kernel), kernel.start, kernel.length, core, step=kernel.step)
        rows.append(row | {"Device_id": kernel.device, "Stream ID": kernel.stream})
    marks = [_span("cpu_op", f"ProfilerStep#{step}", a, b - a) for step, (a, b) in window.marks.items()]
    write_json(
        folder / "ASCEND_PROFILER_OUTPUT/trace_view.json", [mark | {"ts": f"{mark['ts']}.000"} for mark in marks]
    )
    return ascend(folder, rows)


def ascend_database(folder, window):
    numbered = list(enumerate(window.kernels))
    runs = {
        number: {"startNs": _ns(kernel.start), "endNs": _ns(kernel.start + kernel.length), "deviceId": kernel.device}
        | {"connectionId": number, "globalTaskId": number, "streamId": kernel.stream}
        for number, kernel in numbered
    }
    return database(
        folder / "ascend_pytorch_profiler.db",
        STRING_IDS=strings(*(_ascend_name(*each) for each in numbered), "aten::mm"),
        STEP_TIME=[{"id": step, "startNs": _ns(a), "endNs": _ns(b)} for step, (a, b) in window.marks.items()],
        TASK=[runs[number] for number, kernel in numbered if not kernel.communicates],
        COMPUTE_TASK_INFO=[{"name": number, "globalTaskId": number} for number, k in numbered if not k.communicates],
        COMMUNICATION_OP=[runs[number] | {"opName": number} for number, kernel in numbered if kernel.communicates],
        CONNECTION_IDS=[{"id": number, "connectionId": number} for number, _ in numbered],
        PYTORCH_API=[
            {"startNs": str(_ns(kernel.launched)), "endNs": str(_ns(kernel.launched + 2)), "connectionId": number}
            | {"name": len(numbered), "type": 50001, "globalTid": 1}
            for number, kernel in numbered
        ],
    )


def nsight(folder, window):
    process = 1 << 48 | 200 << 24
    numbered = list(enumerate(window.kernels, 1))
    return database(
        folder / "run.sqlite",
        StringIds=strings(GEMM, ALL_REDUCE, "cudaLaunchKernel_v7000"),
        NVTX_EVENTS=[
            {"start": 1000 * a, "end": 1000 * b, "eventType": 59, "text": f"ProfilerStep#{step}", "globalTid": process}
            for step, (a, b) in window.marks.items()
        ],
        CUPTI_ACTIVITY_KIND_RUNTIME=[
            {"start": 1000 * kernel.launched, "end": 1000 * kernel.launched + 2000, "correlationId": number}
            | {"globalTid": process, "nameId": 2}
            for number, kernel in numbered
        ],
        CUPTI_ACTIVITY_KIND_KERNEL=[
            {"start": 1000 * kernel.start, "end": 1000 * (kernel.start + kernel.length), "correlationId": number}
            | {"deviceId": kernel.device, "streamId": kernel.stream, "globalPid": process}
            | {"demangledName": int(kernel.communicates)}
            for number, kernel in numbered
        ],
    )


def as_a_capture(folder, run, write):
    """Write each window with the kit's record, as a schedule with repeats leaves them."""
    for number, window in enumerate(run):
        write(folder / f"window{number}", window)
        host_us = sum(ended - began for began, ended in window.marks.values())
        counts = {"first_step": min(window.marks), "steps": len(window.marks), "steps_us": host_us}
        backend = "cuda" if write is kineto else "npu"
        record_file(folder / f"window{number}", window=number, backend=backend, level="L1", **counts)
    return folder
