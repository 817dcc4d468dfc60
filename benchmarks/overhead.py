"""What the kit adds to a 20 ms training step, over a bare torch.profiler that records the same, on the CPU.

The step is a real small model's, and then waits for a fixed time that makes it up to 20 ms, as a host waits for its
device. In each round the variants run in a random order. A figure is the median, over the rounds, of the difference
between a variant's median step and the bare profiler's.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise

import torch

import npuprof_nb

STEP_S = 0.020
ACTIVE, ROUNDS = 10, 60

torch.set_num_threads(1)
MODEL = torch.nn.Sequential(*(layer for _ in range(25) for layer in (torch.nn.Linear(16, 16), torch.nn.ReLU())))
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), lr=1e-3)
BATCH = torch.ones(4, 16)


def timed_steps(wait_s: float, end_step: Callable[[], None] = lambda: None) -> list[float]:
    """The active steps' lengths, without the first and last, in which a window opens or closes."""
    marks = []
    for _ in range(ACTIVE + 1):
        marks.append(time.perf_counter())
        MODEL(BATCH).sum().backward()
        until = time.perf_counter() + wait_s
        while time.perf_counter() < until:
            pass
        OPTIMIZER.step()
        end_step()
    return [after - before for before, after in pairwise(marks[2:])]


def bare(wait_s: float) -> list[float]:
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=ACTIVE, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True) as profiler:
        return timed_steps(wait_s, profiler.step)


def with_kit(wait_s: float, step: str, modules: bool = False) -> list[float]:
    schedule = npuprof_nb.Schedule(active=ACTIVE)
    with tempfile.TemporaryDirectory() as folder:
        recorder = npuprof_nb.record("L1", schedule=schedule, dir=folder, backend="cpu", step=step, modules=modules)
        with recorder:
            lengths = timed_steps(wait_s, recorder.step)
        assert recorder.result
        assert recorder.result.step_trace["step"].tolist() == list(range(1, ACTIVE + 1))
    return lengths


def main() -> None:
    wait_s = STEP_S - statistics.median(bare(0))
    variants: dict[str, Callable[[], list[float]]] = {
        "bare torch.profiler": lambda: bare(wait_s),
        "bare again (the noise)": lambda: bare(wait_s),
        "prof.step()": lambda: with_kit(wait_s, "manual"),
        "optimizer steps": lambda: with_kit(wait_s, "optimizer"),
        f"--modules, {len(list(MODEL.modules()))} calls": lambda: with_kit(wait_s, "optimizer", modules=True),
    }
    lengths: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS):
        for name in random.sample(list(variants), len(variants)):
            lengths[name].append(statistics.median(variants[name]()))
    base = lengths.pop("bare torch.profiler")
    print(f"{'bare torch.profiler':<26}{statistics.median(base) * 1e3:8.2f} ms")
    for name, rounds in lengths.items():
        added = statistics.median(ours - theirs for ours, theirs in zip(rounds, base, strict=True))
        print(f"{name:<26}{added * 1e6:+8.0f} us{added / statistics.median(base):+8.2%}")


if __name__ == "__main__":
    main()
