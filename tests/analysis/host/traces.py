"""Kineto traces with ranges, whose times in microseconds can be worked out on paper."""

import npuprof_nb
from tests.builders import kineto_file, span

MAIN, AUTOGRAD, OTHER = 1, 2, 3


class Trace:
    def __init__(self):
        self.events = []

    def range(self, name, start, end, thread=MAIN):
        self.events.append(span("user_annotation", name, start, end - start, thread))
        return self

    def module(self, name, start, end):
        self.events.append(span("python_function", f"nn.Module: {name}", start, end - start, MAIN))
        return self

    def launch(self, at, *runs, name="k", thread=MAIN, stream=7, device=0, cat="kernel", call=None, **operator):
        """An operator of 3 us that launches kernels with these starts and ends. Autograd's thread runs backward."""
        correlation = len(self.events) + 1
        wrapper = "autograd::engine::evaluate_function: MulBackward0" if thread == AUTOGRAD else "aten::mul"
        self.events += [
            span("cpu_op", wrapper, at, 3, thread, **operator),
            span("cuda_runtime", call or "cudaLaunchKernel", at + 1, 1, thread, correlation=correlation),
        ]
        for start, end in runs:
            where = {"device": device, "stream": stream, "correlation": correlation}
            self.events.append(span(cat, name, start, end - start, tid=stream, pid=device, **where))
        return self

    def load(self, folder):
        return npuprof_nb.load(kineto_file(folder / "trace.json", self.events))


def training():
    """Three marked steps of 1000 us from 0. The device starts each kernel long after its launch.

    In each, the device is idle while `load` runs for 100 us and for 50 more. `forward` has kernels from 150 to 250 and
    from 260 to 400, `backward` from 400 to 900 with a collective until 950, and one outside them runs until 990.
    """
    trace = Trace()
    for step in range(3):
        t = 1000 * step
        trace.range(f"ProfilerStep#{step}", t, t + 1000).range("load", t, t + 100).range("forward", t + 100, t + 140)
        trace.module("Linear_0", t + 105, t + 115)
        trace.launch(t + 110, (t + 150, t + 250), name="gemm", **{"Sequence number": step, "Fwd thread id": 0})
        trace.launch(t + 120, (t + 260, t + 400), name="relu").range("backward", t + 140, t + 200)
        backward = {"Sequence number": step, "Fwd thread id": 1}
        trace.launch(t + 150, (t + 400, t + 900), name="gemm_grad", thread=AUTOGRAD, **backward)
        trace.launch(t + 160, (t + 800, t + 950), name="ncclDevKernel_AllReduce", thread=AUTOGRAD, stream=9)
        trace.launch(t + 210, (t + 950, t + 990), name="adam")
    return trace
