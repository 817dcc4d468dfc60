"""Set predictions against experiments: ``python -m benchmarks.predictions``. docs/predicting.md has the method.

Each program of `planted` is captured with its cause, and the step without the cause is predicted from that capture. The
program then runs without the cause and without any profiler, and its step is timed by the clock.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

import npuprof_nb
from benchmarks.planted import CASES, Case

_WARM_UP = 5
_STEPS = 12


def _capture(case: Case, folder: Path) -> None:
    step = case.program(True)
    schedule = npuprof_nb.Schedule(skip_first=_WARM_UP, active=_STEPS)
    options = {"schedule": schedule, "dir": folder, "backend": "cpu", "step": "manual", "ranks": "all", **case.options}
    with npuprof_nb.record("L1", **options) as recorder:
        for _ in range(_WARM_UP + 1 + _STEPS):
            step()
            recorder.step()


def _timed_us(case: Case) -> float:
    """Return the mean step without the cause."""
    step = case.program(False)
    for _ in range(_WARM_UP):
        step()
    began = time.perf_counter()
    for _ in range(_STEPS):
        step()
    return (time.perf_counter() - began) / _STEPS * 1e6


def _run_rank(rank: int, number: int, rounds: int, folder: Path) -> None:
    """Capture and time a case in turns. Rank 0 writes the times down."""
    torch.set_num_threads(1)
    case = CASES[number]
    torch.optim.SGD([torch.zeros(1)])  # What the first optimizer imports would else keep gloo's threads from ending.
    if case.ranks > 1:
        dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=case.ranks)
    measured_us = []
    for each in range(rounds):
        _capture(case, folder / str(each))
        measured_us.append(_timed_us(case))
    if rank == 0:
        (folder / "measured.json").write_text(json.dumps(measured_us))
    if case.ranks > 1:
        dist.destroy_process_group()


def _estimate(case: Case, folder: Path) -> npuprof_nb.Estimate:
    if case.faster is None:
        assert case.even is not None
        return npuprof_nb.load_cluster(folder).what_if(even=case.even)
    return npuprof_nb.load(folder, rank=0 if case.ranks > 1 else None).what_if(case.faster)


def _experiment(number: int, rounds: int) -> tuple[float, float, float]:
    """Return a case's step with its cause, and as predicted and as measured without it. Each is a median of rounds."""
    case = CASES[number]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.multiprocessing.spawn(_run_rank, (number, rounds, folder), nprocs=case.ranks)
        estimates = [_estimate(case, folder / str(each)) for each in range(rounds)]
        measured_us = statistics.median(json.loads((folder / "measured.json").read_text()))
    before_us = statistics.median(estimate.baseline_us for estimate in estimates)
    return before_us, statistics.median(estimate.step_us for estimate in estimates), measured_us


def main() -> None:
    """Print each case's prediction beside its measurement, and the median error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()
    print(f"{'':42}{'before':>10}{'predicted':>11}{'measured':>10}{'error':>8}   (ms a step)")
    errors = []
    for number, case in enumerate(CASES):
        if arguments.only in case.name:
            before_us, predicted_us, measured_us = _experiment(number, arguments.rounds)
            errors.append(predicted_us / measured_us - 1)
            figures = f"{before_us / 1e3:10.1f}{predicted_us / 1e3:11.1f}{measured_us / 1e3:10.1f}{errors[-1]:+8.1%}"
            print(f"{case.name:42}{figures}", flush=True)
    print(f"Median error: {statistics.median(map(abs, errors)):.1%}")


if __name__ == "__main__":
    main()
