"""A host and a device that run a program by plain arithmetic, and write the trace that a profiler would."""

from collections import defaultdict
from contextlib import contextmanager

import npuprof_nb
from tests.builders import kineto_file, span

CALL = 2  # A call of the runtime takes so long,
LATENCY = 3  # a kernel starts so long after its launch at the earliest,
GAP = 1  # or so long after the one before it.
COMPUTE, SIDE = 7, 20
GEMM, ADD, ALL_REDUCE = "gemm", "vectorized_elementwise_kernel", "ncclDevKernel_AllReduce"


class Machine:
    """Times are in microseconds. With a `depth`, a launch blocks while so many kernels have not ended."""

    def __init__(self, depth=None):
        self.now, self.thread, self.events = 0, 1, []
        self.free = defaultdict(lambda: -GAP)
        self.ends, self.steps, self.depth = [], 0, depth

    def _call(self, name, until=0, **args):
        start, self.now = self.now, max(self.now, until) + CALL
        self.events.append(span("cuda_runtime", name, start, self.now - start, self.thread, **args))

    def work(self, length, name="aten::op", cat="cpu_op"):
        with self.within(name, cat):
            self.now += length

    def load(self, length):
        self.work(length, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation")

    def launch(self, name, length, stream=COMPUTE):
        link = len(self.ends) + 1
        is_full = self.depth and len(self.ends) >= self.depth
        self._call("cudaLaunchKernel", self.ends[-self.depth] if is_full else 0, correlation=link)
        start = max(self.now + LATENCY, self.free[stream] + GAP)
        self.events.append(span("kernel", name, start, length, stream, 0, device=0, stream=stream, correlation=link))
        self.free[stream] = start + length
        self.ends.append(start + length)

    def launch_after(self, other, name, length, stream):
        """Launch a kernel that waits for all that another stream has been given."""
        self._call("cudaEventRecord")
        self._call("cudaStreamWaitEvent")
        self.free[stream] = max(self.free[stream], self.free[other])
        self.launch(name, length, stream)

    def synchronise(self):
        self._call("cudaDeviceSynchronize", max(self.free.values(), default=0))

    @contextmanager
    def within(self, name, cat="user_annotation", **args):
        start, position = self.now, len(self.events)
        yield
        self.events.insert(position, span(cat, name, start, self.now - start, self.thread, **args))

    @contextmanager
    def backward(self):
        self.thread = 2
        with self.within("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
            yield
        self.thread = 1

    def run(self, step, steps=1):
        for self.steps in range(1, steps + 1):
            with self.within(f"ProfilerStep#{self.steps}"):
                step(self)
        return self

    @property
    def step_us(self):
        return max(self.now, *self.ends) / self.steps

    def profile(self, folder, *, host=True):
        events = [event for event in self.events if host or event["cat"] == "kernel"]
        return npuprof_nb.load(kineto_file(folder / f"trace{len(list(folder.iterdir()))}.json", events))
