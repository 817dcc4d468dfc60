"""Measure what a watch costs, how fast a large job opens, and how often a healthy run raises an alarm.

``python -m benchmarks.watching overhead`` runs one part: overhead, memory, opening, real_alarms or simulated_alarms.
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path

import numpy as np
import numpy.typing as npt
import psutil
import torch
from torch.utils.data import DataLoader, TensorDataset

import npuprof_nb
from benchmarks.measure import measure_command
from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.live.gauges.waits import WaitGauge
from npuprof_nb.model.watching import Began, Ended, Mark, StepRow
from npuprof_nb.readers.watch.lines import encode_lines

Reals = npt.NDArray[np.float64]
HEALTHY_STEPS = 2000


class Training:
    """A small model and its loader."""

    def __init__(self, width: int, *, workers: int = 0, ddp: bool = False) -> None:
        self.model: torch.nn.Module = torch.nn.Sequential(
            torch.nn.Linear(64, width), torch.nn.ReLU(), torch.nn.Linear(width, width)
        )
        if ddp:
            self.model = torch.nn.parallel.DistributedDataParallel(self.model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-5)
        self.loader = DataLoader(TensorDataset(torch.randn(16 * 500, 64)), batch_size=16, num_workers=workers)

    def run(self, epochs: int = 1) -> float:
        """Train for so many epochs of 500 steps, and return the mean step in microseconds."""
        began = time.perf_counter()
        for _ in range(epochs):
            for (batch,) in self.loader:
                self.optimizer.zero_grad()
                self.model(batch).square().mean().backward()
                self.optimizer.step()
        return (time.perf_counter() - began) * 1e6 / (epochs * 500)


def _added_us(folder: Path, loop: Callable[[Callable[[], None]], float], rounds: int) -> str:
    """Return the median over paired rounds of what a watch adds to a loop's mean step, its writing thread included."""
    bare, added = [], []
    for number in range(rounds):
        step_us = {}
        for is_watched in (number % 2 == 0, number % 2 == 1):
            watch = npuprof_nb.watch(folder)
            with watch if is_watched else nullcontext():
                step_us[is_watched] = loop(watch.step)
            assert not is_watched or len(watch.steps) >= 500
        bare.append(step_us[False])
        added.append(step_us[True] - step_us[False])
    low, middle, high = statistics.quantiles(added)
    return f"{middle:+.0f} us (quartiles {low:+.0f} to {high:+.0f}) on a step of {statistics.median(bare):.0f} us"


def _empty_loop(end_step: Callable[[], None], steps: int = 20_000) -> float:
    began = time.perf_counter()
    for _ in range(steps):
        end_step()
    return (time.perf_counter() - began) * 1e6 / steps


def _cold_calls_us(training: Training) -> float:
    """Return the median time of the two calls that a watch hooks, where the step's work has emptied the caches."""
    large = torch.ones(8 * 2**20)
    lengths = []
    batches = iter(training.loader)
    training.optimizer.zero_grad()
    for _ in range(500):
        large.mul_(1)
        began = time.perf_counter()
        training.optimizer.step()
        next(batches)
        lengths.append(time.perf_counter() - began)
    return statistics.median(lengths) * 1e6


def overhead(folder: Path) -> Iterator[str]:
    """What a watch adds to a step. Where there is a card, a tensor on it brings the card's gauge in."""
    card = torch.empty(1, device=resolve_backend("auto").traits.name)
    yield f"On {card.device.type}"
    training = Training(16)
    yield f"w.step() in an empty loop: {_added_us(folder, _empty_loop, rounds=10)}"
    yield f"Steps that follow the optimizer, with a DataLoader: {_added_us(folder, lambda _: training.run(4), 40)}"
    yield f"The same with cold caches: {_added_us(folder, lambda _: _cold_calls_us(training), rounds=10)}"
    yield f"In a job, timing DDP's wait adds {_ddp_added_us():.0f} us more"


def _ddp_added_us() -> float:
    """Return what the gauge of waits adds to a step, in a job of one rank, which has no waits of its own to vary."""
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    training, added = Training(16, ddp=True), []
    for _ in range(30):
        bare_us = training.run()
        with ExitStack() as hooks:
            WaitGauge(hooks)
            added.append(training.run() - bare_us)
    torch.distributed.destroy_process_group()
    return statistics.median(added)


def memory(folder: Path) -> Iterator[str]:
    """The process's size over ten million steps."""
    sizes = []
    with npuprof_nb.watch(folder) as watch:
        for _ in range(10):
            _empty_loop(watch.step, steps=1_000_000)
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    log_mb = sum(log.stat().st_size for log in folder.iterdir()) / 1e6
    yield f"After 1M steps {sizes[0]:.0f} MB, and from then on at most {max(sizes):.0f} MB; log {log_mb:.0f} MB"
    program = "import npuprof_nb; run = npuprof_nb.load_watch('.'); assert run.to_dict()['steps'] == 10**7"
    cost = measure_command([sys.executable, "-c", program], folder)
    yield f"That log opens, with its incidents, in {cost.seconds:.1f} s and {cost.megabytes:,.0f} MB"


def _write_log(path: Path, began: Began, columns: dict[str, Reals | float]) -> None:
    """Write a simulated log. Times are in nanoseconds."""
    step_ns = np.asarray(columns["step_ns"])
    known = {"step": np.arange(len(step_ns)), "start_ns": step_ns.cumsum() - step_ns} | columns
    values = [np.broadcast_to((StepRow._field_defaults | known)[name], len(step_ns)) for name in StepRow._fields]
    rows = np.column_stack(values).astype(np.int64)
    rows[:, 1] += began.at_ns
    path.write_bytes(encode_lines([began, *map(StepRow._make, rows.tolist()), Ended(at_ns=int(rows[-1, 1]))]))


def _write_job(folder: Path, own_ns: Reals, marks: Reals | float = 0) -> None:
    """Write the logs of ranks that work so long on their devices, and then wait for each other."""
    step_ns = own_ns.max(axis=0) + 5e6 * (len(own_ns) > 1)
    for rank, own in enumerate(own_ns):
        columns = {"step_ns": step_ns, "device_ns": step_ns, "wait_ns": step_ns - own, "marks": marks}
        columns |= {"data_ns": own / 99, "gc_ns": 0, "cpu_ns": own / 2, "preempted_ns": own / 9999}
        columns |= {"allocated_bytes": 3e10, "reserved_bytes": 5e10, "host_bytes": 9e9}
        _write_log(folder / f"rank{rank}.npuwatch", Began(at_ns=10**18, rank=rank, world_size=len(own_ns)), columns)


def opening(folder: Path) -> Iterator[str]:
    """A simulated job of 1,024 ranks and 10,000 steps, with one slow rank."""
    own_ns = 3e8 * np.exp(np.random.default_rng(0).normal(0, 0.02, (1024, 10_000)))
    own_ns[617, 4000:] *= 1.3
    _write_job(folder, own_ns)
    for _ in range(3):
        cost = measure_command([sys.executable, "-m", "npuprof_nb", "watch", "--once", "."], folder)
        assert "rank 617" in cost.printed.lower()
        yield f"npuprof watch DIR: {cost.seconds:.1f} s, {cost.megabytes:,.0f} MB"


def _alarms(what: str, runs: Iterable[npuprof_nb.WatchedRun]) -> str:
    kinds: Counter[str] = Counter()
    count = alarmed = steps = 0
    for run in runs:
        found = run.incidents()["kind"].tolist()
        kinds.update(found)
        count, alarmed, steps = count + 1, alarmed + bool(set(found) - {"spike"}), steps + run.to_dict()["steps"]
    return (
        f"{what}: {alarmed} of {count} runs had a lasting incident; in {steps:,} steps, {dict(kinds) or 'no incident'}"
    )


def _neighbour() -> None:
    """Keep a core busy for up to a second at a time, half of the time."""
    choices = np.random.default_rng(os.getpid())
    while True:
        until = time.monotonic() + choices.random()
        while time.monotonic() < until:
            pass
        time.sleep(choices.random())


def real_alarms(folder: Path) -> Iterator[str]:
    """Healthy training on the CPU, alone and beside as many busy processes as there are cores."""

    def runs() -> Iterator[npuprof_nb.WatchedRun]:
        for width, workers in [(16, 0), (256, 0), (256, 2), (768, 0)] * 10:
            training = Training(width, workers=workers)
            with npuprof_nb.watch(tempfile.mkdtemp(dir=folder)) as watch:
                training.run(HEALTHY_STEPS // 500)
            yield watch

    yield _alarms("Alone", runs())
    neighbours = [torch.multiprocessing.Process(target=_neighbour, daemon=True) for _ in os.sched_getaffinity(0)]
    for neighbour in neighbours:
        neighbour.start()
    yield _alarms("Beside busy neighbours", runs())
    for neighbour in neighbours:
        neighbour.kill()


def simulated_alarms(folder: Path) -> Iterator[str]:
    """Simulated healthy runs on a device, with a warm-up, an unmarked evaluation and a marked checkpoint."""

    def runs(ranks: int, noise: float) -> Iterator[npuprof_nb.WatchedRun]:
        for seed in range(100):
            choices, steps = np.random.default_rng(seed), np.arange(10_000)
            # The noise has heavier tails than a normal distribution, and the pace wanders by 3% either way.
            logarithms = choices.standard_t(10, (ranks, len(steps))) * noise * 0.8**0.5
            own_ns = 3e8 * np.exp(logarithms + 0.03 * np.sin(steps / 300 + seed))
            is_saving = steps % 2000 == 1999
            own_ns += 3e10 * 0.3**steps + 2e10 * (steps % 500 == 499) + 9e9 * is_saving
            _write_job(run := Path(tempfile.mkdtemp(dir=folder)), own_ns, is_saving * float(Mark.CHECKPOINT))
            yield npuprof_nb.load_watch(run)

    for ranks, noise in [(1, 0.03), (1, 0.1), (1, 0.3), (8, 0.1)]:
        yield _alarms(f"{ranks} rank(s), steps that vary by {noise:.0%}", runs(ranks, noise))


PARTS = {part.__name__: part for part in (overhead, memory, opening, real_alarms, simulated_alarms)}


def main() -> None:
    """Print the figures of the parts that are named, or of all."""
    torch.set_num_threads(1)
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            for line in PARTS[name](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
