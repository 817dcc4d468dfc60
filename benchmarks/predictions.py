"""Set predictions against experiments: ``python -m benchmarks.predictions``. docs/predicting.md has the method.

Each program of `planted` is captured with its cause, and the step without the cause is predicted from that capture. The
program then runs without the cause, and its step is timed by the clock: under the same profiler, and without any.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.multiprocessing

import npuprof_nb
from benchmarks.planted import CASES, Case

_WARM_UP = 3
_STEPS = 8


class Result(NamedTuple):
    """The mean step of one round in microseconds: with the cause, as predicted without it, and as measured so."""

    before_us: float
    predicted_us: float
    measured_us: float
    unprofiled_us: float


def _timed_us(step: Callable[[], None], end_step: Callable[[], None]) -> float:
    """Run the steps of a capture's schedule, and return the mean of those that it would record."""
    lengths = []
    for _ in range(_WARM_UP + 1 + _STEPS):
        began = time.perf_counter()
        step()
        lengths.append(time.perf_counter() - began)
        end_step()
    return statistics.mean(lengths[-_STEPS:]) * 1e6


def _captured_us(case: Case, folder: Path, *, is_planted: bool) -> float:
    step = case.program(is_planted)
    schedule = npuprof_nb.Schedule(skip_first=_WARM_UP, active=_STEPS)
    options = {"schedule": schedule, "dir": folder, "backend": "cpu", "step": "manual", "ranks": "all", **case.options}
    with npuprof_nb.record("L1", **options) as recorder:
        return _timed_us(step, recorder.step)


def _run_rank(rank: int, number: int, rounds: int, folder: Path) -> None:
    """Capture and time a case in turns. Rank 0 writes the times down."""
    torch.set_num_threads(1)
    case = CASES[number]
    torch.optim.SGD([torch.zeros(1)])  # What the first optimizer imports would else keep gloo's threads from ending.
    if case.ranks > 1:
        dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=case.ranks)
    measured_us = []
    for each in range(rounds):
        _captured_us(case, folder / str(each), is_planted=True)
        profiled_us = _captured_us(case, folder / "mended", is_planted=False)
        measured_us.append([profiled_us, _timed_us(case.program(False), lambda: None)])
    if rank == 0:
        (folder / "measured.json").write_text(json.dumps(measured_us))
    if case.ranks > 1:
        dist.destroy_process_group()


def _estimate(case: Case, folder: Path) -> npuprof_nb.Estimate:
    if case.faster is None:
        assert case.even is not None
        return npuprof_nb.load_cluster(folder).what_if(even=case.even)
    return npuprof_nb.load(folder, rank=0 if case.ranks > 1 else None).what_if(case.faster)


def _experiment(number: int, rounds: int) -> Result:
    """Run a case in processes of its own, and return the median of each figure over the rounds."""
    case = CASES[number]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.multiprocessing.spawn(_run_rank, (number, rounds, folder), nprocs=case.ranks)
        estimates = [_estimate(case, folder / str(each)) for each in range(rounds)]
        timed_us = json.loads((folder / "measured.json").read_text())
    each_round = [(each.baseline_us, each.step_us, *times) for each, times in zip(estimates, timed_us, strict=True)]
    return Result(*map(statistics.median, zip(*each_round, strict=True)))


def main() -> None:
    """Print each case's prediction beside its measurement, and the median error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()
    print(f"{'ms a step':42}{'before':>11}{'predicted':>11}{'measured':>11}{'unprofiled':>11}{'error':>8}")
    results = []
    for number, case in enumerate(CASES):
        if arguments.only in case.name:
            results.append(result := _experiment(number, arguments.rounds))
            times = "".join(f"{time_us / 1e3:11.1f}" for time_us in result)
            print(f"{case.name:42}{times}{result.predicted_us / result.measured_us - 1:+8.1%}", flush=True)
    error = statistics.median(abs(each.predicted_us / each.measured_us - 1) for each in results)
    unprofiled_error = statistics.median(abs(each.predicted_us / each.unprofiled_us - 1) for each in results)
    print(f"Median error: {error:.1%}, and {unprofiled_error:.1%} against the unprofiled step.")


if __name__ == "__main__":
    main()
