"""Whole runs in the vendors' formats: steps, launches, collectives and links. Times are in microseconds."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor

import npuprof_nb

EPOCH = 1_760_000_000_000_000
MS = 1000
GEMM = "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def cluster(path):
    with ThreadPoolExecutor(1) as executor:
        return npuprof_nb.load_cluster(path, executor)


def split(profile):
    return profile.to_dict()["split"]


def findings_about(profile, word):
    findings = profile.advise()
    return findings[(findings["rule"] + " " + findings["finding"]).str.contains(word, case=False)]


def codes(result):
    return [note.code for note in result.notes]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list({name: None for row in rows for name in row}), restval="N/A")
        writer.writeheader()
        writer.writerows(rows)


# Ascend's tables


def task(name, start, length, core="AI_CORE", *, step=1, type=None, inputs=None, outputs=None, blocks=20, **counters):
    """A row of kernel_details.csv. Tensors are of bfloat16."""
    row = {"Step Id": step, "Name": name, "Type": type or name, "Accelerator Core": core}
    row |= {"Start Time(us)": f"{EPOCH + start}.000\t", "Duration(us)": length, "Wait Time(us)": 0, "Block Dim": blocks}
    for side, shapes in (("Input", inputs), ("Output", outputs)):
        if shapes:
            slots = shapes.count(";") + 1
            row[f"{side} Shapes"] = f'"{shapes}"'
            row[f"{side} Data Types"] = ";".join(["DT_BF16"] * slots)
            row[f"{side} Formats"] = ";".join(["ND"] * slots)
    return row | counters


def hcom(collective, start, length, step=1):
    name = f"hcom_{collective}_"
    return task(f"{name}_101_{start}_1", start, length, "COMMUNICATION", step=step, type=name, blocks=0)


def back_to_back(types, length=100):
    return [task(type, number * length, length) for number, type in enumerate(types.split())]


def ascend(folder, tasks, *, steps=None, links=None, rank=None):
    """Write a capture. `steps` maps a step to the vendor's computing, exposed communication and free time."""
    output = folder / "ASCEND_PROFILER_OUTPUT"
    write_csv(output / "kernel_details.csv", tasks)
    if steps:
        write_csv(output / "step_trace_time.csv", [_step_row(step, *parts) for step, parts in steps.items()])
    if links:
        write_json(output / "communication_matrix.json", {"step1": {"p2p": {}, "collective": links}})
    if rank is not None:
        write_json(folder / f"profiler_info_{rank}.json", {"rank_id": rank})
    return folder


def _step_row(step, computing, exposed, free):
    row = {"Step": step, "Computing": computing, "Communication(Not Overlapped)": exposed, "Overlapped": 0}
    return row | {"Communication": exposed, "Free": free, "Stage": computing + exposed + free, "Bubble": 0}


def matrix(links, transport, collective="allreduce", transfers=1):
    """The collectives of communication_matrix.json. `links` maps "0-1" to its megabytes and GB/s.

    Each link's total is made of `transfers` equal ones, of which the vendor also lists samples.
    """

    def entries(share, **more):
        return {
            ends: {"Transport Type": transport, "Transit Size(MB)": size * share}
            | {"Transit Time(ms)": size * share / rate, "Bandwidth(GB/s)": rate, **more}
            for ends, (size, rate) in links.items()
        }

    sample = entries(1 / transfers, **{"Op Name": f"hcom_{collective}__101_0_1"})
    samples = {f"{collective}-{which}@101": sample for which in ("top1", "middle", "bottom1")}
    return samples | {f"{collective}-total@101": entries(1)}


# Traces


class Trace:
    """Host events and the kernels that they launch, to be written in either format."""

    def __init__(self):
        self.events, self.kernels = [], []

    def host(self, name, start, length, cat="cpu_op", pid=100, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": pid, "ts": EPOCH + start, "dur": length}
        self.events.append(event | {"args": args})
        return self.events[-1]

    def range(self, name, start, length):
        return self.host(name, start, length, "user_annotation")

    def frame(self, name, start, length, pid=100):
        return self.host(name, start, length, "python_function", pid)

    def step(self, number, start, length):
        return self.range(f"ProfilerStep#{number}", start, length)

    def launch(self, name, start, length, *, at=None, operator="aten::mm", device=0, pid=100, id=None, **args):
        """A kernel, and an operator of 4 us that begins `at` (by default 5 us earlier) and launches it."""
        at, id = start - 5 if at is None else at, id or len(self.events) + 1
        self.host(operator, at, 4, pid=pid, **args)
        call = self.host("cudaLaunchKernel", at + 1, 2, "cuda_runtime", pid, correlation=id)
        kernel = {"ph": "X", "cat": "kernel", "name": name, "pid": device, "tid": 7, "ts": EPOCH + start, "dur": length}
        self.kernels.append(kernel | {"args": {"device": device, "stream": 7, "correlation": id}})
        return call

    def kineto(self, path, chip="NVIDIA H100 80GB HBM3", **header):
        if self.kernels:
            header["deviceProperties"] = [{"id": 0, "name": chip}, {"id": 1, "name": chip}]
        return write_json(path, {"schemaVersion": 1, **header, "traceEvents": self.events + self.kernels})

    def ascend(self, folder, steps=None):
        """Write trace_view.json and kernel_details.csv, in which a kernel has the step that launched it."""
        calls = {event["args"]["correlation"]: event for event in self.events if event["cat"] == "cuda_runtime"}
        marks = [event for event in self.events if event["name"].startswith("ProfilerStep#")]
        events = [
            event | {"cat": event["cat"].replace("user_annotation", "cpu_op")}
            for event in self.events
            if event["cat"] != "cuda_runtime"
        ]
        tasks = []
        for kernel in self.kernels:
            call = calls[kernel["args"]["correlation"]]
            flow = {"name": "torch_to_npu", "cat": "async_npu", "id": kernel["ts"] * 1000, "bp": "e"}
            events += [
                kernel | {"cat": None, "pid": 800, "args": {"Task Type": "AI_CORE"}},
                flow | {"ph": "s", "pid": call["pid"], "tid": call["tid"], "ts": call["ts"]},
                flow | {"ph": "f", "pid": 800, "tid": kernel["tid"], "ts": kernel["ts"]},
            ]
            step = next((m["name"].split("#")[1] for m in marks if 0 <= call["ts"] - m["ts"] < m["dur"]), "")
            tasks.append(task(kernel["name"], kernel["ts"] - EPOCH, kernel["dur"], step=step))
        events = [{k: v for k, v in event.items() if v is not None} | {"ts": f"{event['ts']}.000"} for event in events]
        for pid, name in ((100, "Python"), (800, "Ascend Hardware")):
            events.append({"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}})
        write_json(folder / "ASCEND_PROFILER_OUTPUT" / "trace_view.json", events)
        return ascend(folder, tasks, steps=steps)


def steady(steps=3, kernel=GEMM):
    """Steps of 1,000 us. Each has ten kernels of 60 us, 100 us apart, so 600 us of computing."""
    trace = Trace()
    for step in range(steps):
        trace.step(step + 1, step * 1000, 1000)
        for number in range(10):
            trace.launch(kernel, step * 1000 + number * 100 + 30, 60)
    return trace


def loading_then_computing(steps, loading, computing, kernel=GEMM):
    """Each step waits for its batch, queues ten kernels that run back to back, and waits for them."""
    trace, length = Trace(), loading + computing
    for step in range(steps):
        start = step * length
        trace.step(step + 1, start, length)
        trace.range(LOADER, start + 1, loading - 100)
        for number in range(10):
            queued = start + loading - 90 + 5 * number
            trace.launch(kernel, start + loading + number * computing // 10, computing // 10, at=queued)
        trace.host("cudaDeviceSynchronize", start + loading, computing, "cuda_runtime", correlation=10**6 + step)
    return trace


def data_parallel_rank(steps, marked=True):
    """Steps of 1,000 us, with 700 us of computing and then an all-reduce of 250 us."""
    trace = Trace()
    for step in range(steps):
        if marked:
            trace.step(step + 1, step * 1000, 1000)
        trace.launch(GEMM, step * 1000 + 20, 700)
        trace.launch(ALL_REDUCE, step * 1000 + 720, 250, operator="c10d::allreduce_")
    return trace


def compiled_on_the_cpu(compile_times, work, names):
    """Each step is one matmul in a compiled region. Where it compiles first, `names` nest around that time."""
    trace, now = Trace(), 0
    for step, compiling in enumerate(compile_times, 1):
        trace.step(step, now, compiling + work + 20)
        trace.host("Torch-Compiled Region: 0/0", now + 2, compiling + work + 16)
        for depth, name in enumerate(names if compiling else ()):
            trace.host(name, now + 4 + depth, compiling - 2 * depth)
        trace.host("aten::mm", now + compiling + 10, work)
        now += compiling + work + 20
    return trace
