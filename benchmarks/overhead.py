"""Measure what the kit adds to a 20 ms training step, over a bare torch.profiler that records the same, on the CPU.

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
ACTIVE = 10
ROUNDS = 60
BLOCKS = 25
BARE = "bare torch.profiler"


def _small_model() -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for _ in range(BLOCKS):
        layers += [torch.nn.Linear(16, 16), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers)


torch.set_num_threads(1)
MODEL = _small_model()
OPTIMIZER = torch.optim.SGD(MODEL.parameters(), lr=1e-3)
BATCH = torch.ones(4, 16)


def timed_steps(wait_s: float, end_step: Callable[[], None]) -> list[float]:
    """Train, and return the active steps' seconds, without the first and last, in which a window opens or closes."""
    starts = []
    for _ in range(ACTIVE + 1):  # One step warms up.
        starts.append(time.perf_counter())
        MODEL(BATCH).sum().backward()
        until = time.perf_counter() + wait_s
        while time.perf_counter() < until:
            pass
        OPTIMIZER.step()
        end_step()
    return [after - before for before, after in pairwise(starts[2:])]


def bare(wait_s: float) -> list[float]:
    """Return the steps' seconds under torch.profiler alone."""
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=ACTIVE, repeat=1)
    with torch.profiler.profile(schedule=schedule, record_shapes=True) as profiler:
        return timed_steps(wait_s, profiler.step)


def with_kit(wait_s: float, step: str, modules: bool = False) -> list[float]:
    """Return the steps' seconds under the kit, which must have recorded every active step."""
    schedule = npuprof_nb.Schedule(active=ACTIVE)
    with tempfile.TemporaryDirectory() as folder:
        recorder = npuprof_nb.record("L1", schedule=schedule, dir=folder, backend="cpu", step=step, modules=modules)
        with recorder:
            lengths = timed_steps(wait_s, recorder.step)
        assert recorder.result
        assert recorder.result.step_trace["step"].tolist() == list(range(1, ACTIVE + 1))
    return lengths


def median_steps() -> dict[str, list[float]]:
    """Run all rounds, and return each variant's median step in each of them, in seconds."""
    wait_s = STEP_S - statistics.median(bare(0))
    module_calls = len(list(MODEL.modules()))
    variants: dict[str, Callable[[], list[float]]] = {
        BARE: lambda: bare(wait_s),
        "bare again (the noise)": lambda: bare(wait_s),
        "prof.step()": lambda: with_kit(wait_s, "manual"),
        "optimizer steps": lambda: with_kit(wait_s, "optimizer"),
        f"--modules, {module_calls} calls": lambda: with_kit(wait_s, "optimizer", modules=True),
    }
    medians: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS):
        for name in random.sample(list(variants), len(variants)):
            medians[name].append(statistics.median(variants[name]()))
    return medians


def main() -> None:
    """Print the bare profiler's step, and what each variant adds to it."""
    medians = median_steps()
    bare_rounds = medians.pop(BARE)
    bare_s = statistics.median(bare_rounds)
    print(f"{BARE:<26}{bare_s * 1e3:8.2f} ms")
    for name, rounds in medians.items():
        added_s = statistics.median(ours - theirs for ours, theirs in zip(rounds, bare_rounds, strict=True))
        print(f"{name:<26}{added_s * 1e6:+8.0f} us{added_s / bare_s:+8.2%}")


if __name__ == "__main__":
    main()
