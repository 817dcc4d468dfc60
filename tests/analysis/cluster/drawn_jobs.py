"""Jobs that are run from a list of actions for each rank, and written as Kineto traces. Times are in microseconds."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd

import npuprof_nb
from tests.builders import kineto_file, span

CLOCKS_APART = 1_234_567


@dataclass(frozen=True)
class Work:
    """Computing, or with `idles` a pause of the host."""

    length: float
    idles: bool = False


@dataclass(frozen=True)
class Call:
    """A collective of `members`, or a ``send`` or ``recv`` between two. A ``barrier`` leaves no kernel.

    Unless it `blocks`, the rank goes on until its next `WAIT`. A send that is not `met` goes without its receiver.
    """

    kind: str
    members: tuple
    length: float
    blocks: bool = True
    met: bool = True
    elements: int | None = None
    group: str = "split"

    @property
    def is_transfer(self):
        return self.kind in ("send", "recv")


WAIT = "wait"


def idle(length):
    return Work(length, idles=True)


def _run_rank(rank, steps, arrivals):
    """Return the rank's kernels and the ends of its steps, given when the others are known to arrive."""
    now, kernels, ends, turns, stream_free = 0, [], [], Counter(), defaultdict(float)
    for actions in steps:
        for action in actions:
            if action == WAIT:
                now = max([now, *stream_free.values()])
            elif isinstance(action, Work):
                kernels += [] if action.idles else [(action, now, now + action.length)]
                now += action.length
            else:
                channel = (action.members, action.is_transfer)
                turns[channel] += 1
                start = max(now, stream_free[channel])
                arrived = arrivals[channel, turns[channel]]
                arrived[rank] = start
                end = stream_free[channel] = (max(arrived.values()) if action.met else start) + action.length
                kernels += [] if action.kind == "barrier" else [(action, start, end)]
                now = end if action.blocks else now
        ends.append(now)
    return kernels, ends


def run(programs):
    """Run the steps of each rank again and again, until no arrival moves."""
    arrivals, result = defaultdict(dict), None
    while result != (result := {rank: _run_rank(rank, steps, arrivals) for rank, steps in programs.items()}):
        pass
    return result


def step_us(programs):
    """The true mean step."""
    return max(ends[-1] / len(ends) for _, ends in run(programs).values())


def _described(action, rank, peers):
    """The name, the stream and the arguments of an action's kernel."""
    if isinstance(action, Work):
        return "gemm", 7, {}
    if not action.is_transfer:
        group = {"Process Group Name": action.group, "Process Group Ranks": str(list(action.members))}
        size = {"In msg nelems": action.elements, "dtype": "Half"} if action.elements else {}
        return f"ncclDevKernel_{action.kind}", 20, group | size
    if not peers:
        return "ncclDevKernel_SendRecv", 21, {"Process Group Name": "all"}
    peer = {"Dst Rank" if action.kind == "send" else "Src Rank": sum(action.members) - rank}
    return "ncclDevKernel_SendRecv", 21 + (action.kind == "recv"), {"Collective name": action.kind, **peer}


def _events(kernels, step_starts, step_ends, first_step=0):
    """The events of kernels, each a name, a stream, arguments, a start and an end."""
    events = [
        span("user_annotation", f"ProfilerStep#{step}", start, end - start)
        for step, (start, end) in enumerate(zip(step_starts, step_ends, strict=True), first_step)
    ]
    for link, (name, stream, arguments, start, end) in enumerate(kernels, 1):
        arguments = {"device": 0, "stream": stream, "correlation": link, **arguments}
        events.append(span("cuda_runtime", "cudaLaunchKernel", start + 0.001, 0.001, correlation=link))
        events.append(span("kernel", name, start, end - start, tid=stream, pid=0, **arguments))
    return events


def load(folder, **options):
    with ThreadPoolExecutor(1) as pool:
        return npuprof_nb.load_cluster(folder, pool, **options)


def drawn(folder, programs, *, peers=True, absent=(), header=lambda rank: {}, first_step=lambda rank: 0, **options):
    """Run a job, write a trace for each rank on a clock of its own, and load them."""
    for rank, (kernels, ends) in run(programs).items():
        clock = CLOCKS_APART * (1 + rank * 5 % 7)
        timed = [(*_described(action, rank, peers), clock + start, clock + end) for action, start, end in kernels]
        bounds = [clock + time for time in (0, *ends)]
        if rank not in absent:
            job = {"rank": rank, "world_size": len(programs), **header(rank)}
            events = _events(timed, bounds[:-1], bounds[1:], first_step(rank))
            kineto_file(folder / f"rank{rank}.json", events, distributedInfo=job)
    return load(folder, **options)


def data_parallel(*steps_of_ranks):
    """Each rank does these things in each step, and then all-reduces for 50."""
    reduce = Call("AllReduce", tuple(range(len(steps_of_ranks))), 50)
    return {rank: [[*actions, reduce] for actions in steps] for rank, steps in enumerate(steps_of_ranks)}


def pipeline(layout, length, *, microbatches=3, steps=2, met=True, drained=lambda ranks: []):
    """Pipelines, each a tuple of ranks, that run all forward passes and then all backward passes of twice the `length`.

    A transfer takes 10, and the all-reduce of each stage 50. A last one of all ranks takes 5.
    """
    programs = {}
    everyone = tuple(sorted(sum(layout, ())))
    for ranks in layout:
        for stage, rank in enumerate(ranks):
            before, after = ranks[max(stage - 1, 0) : stage], ranks[stage + 1 : stage + 2]
            actions = []
            for sources, factor, targets in [(before, 1, after)] * microbatches + [(after, 2, before)] * microbatches:
                actions += [Call("recv", (source, rank), 10) for source in sources]
                actions += [Work(factor * length(rank))]
                actions += [Call("send", (rank, target), 10, met=met) for target in targets]
            replicas = tuple(each[stage] for each in layout)
            actions += [*drained(ranks), Work(20), Call("AllReduce", replicas, 50), Call("AllReduce", everyone, 5)]
            programs[rank] = [actions] * steps
    return programs


_STUDY_COLLECTIVES = {
    "params-all-gather": ("AllGather", "replicas"),
    "grads-reduce-scatter": ("ReduceScatter", "replicas"),
    "embedding-grads-all-reduce": ("AllReduce", "ends"),
    "optimizer-clip-main-grad": ("AllReduce", "pipeline"),
}


def _study_kernel(operation, stage, replica, stages, replicas):
    """The name, the stream and the arguments for a row of the straggler study. A pipeline's ranks are consecutive."""
    ranks = tuple(range(replica * stages, (replica + 1) * stages))
    if operation in _STUDY_COLLECTIVES:
        kind, group = _STUDY_COLLECTIVES[operation]
        groups = {"replicas": range(stage, stages * replicas, stages), "ends": ranks[:: stages - 1], "pipeline": ranks}
        return _described(Call(kind, tuple(groups[group]), 0), ranks[stage], peers=True)
    direction, _, kind = operation.partition("-")
    if kind not in ("send", "recv"):
        return "gemm", 7, {}
    other = stage + (1 if (direction == "forward") == (kind == "send") else -1)
    return _described(Call(kind, (ranks[stage], ranks[other]), 0), ranks[stage], peers=True)


def studied(file, folder, steps):
    """Write the first steps of a job of the straggler study end to end, and load them."""
    rows = pd.read_parquet(file).astype({"start_ts": "float64", "duration": "float64"})
    rows = rows[(rows["optype"] != "gc") & rows["step"].isin(sorted(set(rows["step"]))[:steps])]
    lengths = ((rows["start_ts"] + rows["duration"]) * 1e6).groupby(rows["step"]).max().round() + 10
    starts = lengths.cumsum() - lengths
    rows = rows.assign(start=rows["step"].map(starts) + (rows["start_ts"] * 1e6).round()).sort_values("start")
    stages, replicas = int(rows["stage"].max()) + 1, int(rows["dp_rank"].max()) + 1
    for (stage, replica), own in rows.groupby(["stage", "dp_rank"]):
        place = (int(stage), int(replica), stages, replicas)
        rank = int(replica) * stages + int(stage)
        clock = CLOCKS_APART * (1 + rank * 5 % 7)
        kernels = [
            (*_study_kernel(row.optype, *place), clock + row.start, clock + row.start + round(row.duration * 1e6))
            for row in own.itertuples()
        ]
        events = _events(kernels, clock + starts, clock + starts + lengths)
        kineto_file(
            folder / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": stages * replicas}
        )
    return load(folder)
