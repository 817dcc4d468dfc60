"""Models with known module times, written as an Ascend database, an Nsight export or a Kineto trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.builders import database, kineto_file, span, strings

EPOCH_NS = 1_736_410_576_000_000_000


@dataclass
class Module:
    name: str
    inside: tuple


@dataclass
class Operator:
    name: str
    kernels: tuple
    shape: tuple = ()


def M(name, *inside):
    """A bare number stands for one matmul of so many microseconds."""
    return Module(name, tuple(each if isinstance(each, Module | Operator) else op(each) for each in inside))


def op(*lengths, name="aten::mm", kernel="gemm", shape=()):
    return Operator(name, tuple((f"{kernel}{number or ''}", us) for number, us in enumerate(lengths)), shape)


def self_times(model, path=""):
    times = Counter()
    for each in model:
        if isinstance(each, Module):
            times.update(self_times(each.inside, f"{path}/{each.name}".lstrip("/")))
        else:
            times[path or "(outside modules)"] += sum(us for _, us in each.kernels)
    return times


def _ranges(model, now):
    """Each module and operator with its start and end on the host in us, and the time after the last."""
    found = []
    for each in model:
        inner, end = _ranges(each.inside, now + 10) if isinstance(each, Module) else ([], now + 10)
        found += [(each, now, end), *inner]
        now = end + 10
    return found, now


def _kernels(ranges, now):
    """The kernels run only after every range has closed, so device time says nothing of who launched them."""
    for number, (each, start, _) in enumerate(ranges):
        for turn, (name, us) in enumerate(each.kernels if isinstance(each, Operator) else ()):
            yield number, start + 1 + turn, name, now, now + us
            now += us + 2


def ascend(folder, model, rank=0):
    ranges, now = _ranges(model, 0)
    kernels = list(_kernels(ranges, now))
    texts = list({"Module": 0} | {each.name: 0 for each, *_ in ranges} | {kernel[2]: 0 for kernel in kernels})
    tables = defaultdict(list, STRING_IDS=strings(*texts))

    def timed(start, end, **columns):
        return {"startNs": EPOCH_NS + 1000 * start, "endNs": EPOCH_NS + 1000 * end, **columns}

    for number, (each, start, end) in enumerate(ranges):
        row, name = timed(start, end, globalTid=100 << 32 | 100), texts.index(each.name)
        if isinstance(each, Module):
            tables["MSTX_EVENTS"].append(row | {"eventType": 2, "message": name, "domainId": 0})
        else:
            tables["PYTORCH_API"].append(row | {"connectionId": number, "name": name, "type": 50001})
    for task, (number, _, name, start, end) in enumerate(kernels):
        tables["CONNECTION_IDS"].append({"id": number, "connectionId": 5000 + task})
        tables["TASK"].append(timed(start, end, deviceId=rank or 0, connectionId=5000 + task, globalTaskId=task))
        tables["COMPUTE_TASK_INFO"].append(
            {"globalTaskId": task} | dict.fromkeys(("name", "opType"), texts.index(name))
        )
    suffix = "" if rank is None else f"_{rank}"
    database(folder / f"run{suffix}_ascend_pt/ASCEND_PROFILER_OUTPUT/ascend_pytorch_profiler{suffix}.db", **tables)
    return folder


def nsight(path, *models):
    """One process for each model. Correlation ids restart in each."""
    tables, texts = defaultdict(list), ["cudaLaunchKernel"]
    for device, model in enumerate(models):
        process, (ranges, now) = 1 << 48 | 200 + device << 24, _ranges(model, 0)
        for number, (each, start, end) in enumerate(ranges):
            label = each.name if isinstance(each, Module) else f"{each.name}, op_id = {number}"
            row = {"start": 1000 * start, "end": 1000 * end, "eventType": 59, "text": label, "globalTid": process | 9}
            tables["NVTX_EVENTS"].append(row)
        for link, (_, at, name, start, end) in enumerate(_kernels(ranges, now)):
            texts.append(name)
            call = {"start": 1000 * at, "end": 1000 * at + 500, "globalTid": process | 9, "nameId": 0}
            run = {"start": 1000 * start, "end": 1000 * end, "globalPid": process, "demangledName": len(texts) - 1}
            tables["CUPTI_ACTIVITY_KIND_RUNTIME"].append(call | {"correlationId": link})
            tables["CUPTI_ACTIVITY_KIND_KERNEL"].append(run | {"correlationId": link, "deviceId": device})
    return database(path, StringIds=strings(*texts), **tables)


def kineto(path, *steps, gap=2):
    """One model for each step. The device idles for `gap` between steps."""
    events, host, device = [], 0, 1_000_000
    for number, model in enumerate(steps, 1):
        ranges, end = _ranges(model, host + 10)
        events.append(span("user_annotation", f"ProfilerStep#{number}", host, end - host))
        for each, start, stop in ranges:
            if isinstance(each, Module):
                events.append(span("user_annotation", f"nn.Module: {each.name}", start, stop - start))
            else:
                shapes = {"Input Dims": [each.shape]} if each.shape else {}
                events.append(span("cpu_op", each.name, start, stop - start, **shapes))
        for _, at, name, start, device in _kernels(ranges, device):  # noqa: B020
            events.append(span("cuda_runtime", "cudaLaunchKernel", at, 0.5, correlation=start))
            events.append(span("kernel", name, start, device - start, tid=7, pid=0, correlation=start))
        host, device = end, device + gap
    return kineto_file(path, events)
