"""Whatever a sound log holds, it is judged without an error, and no incident claims more than the run took."""

import json

import numpy as np
import pytest

import npuprof_nb
from tests.watch_logs import write_log


def wild_times(choices, count):
    times = 10 ** choices.uniform(-2, 3) * np.exp(choices.normal(0, choices.choice([0, 0.02, 0.3, 1]), count))
    for _ in range(choices.integers(6)):
        start, length, period = (
            choices.integers(count),
            choices.integers(1, count + 1),
            choices.choice([1, 1, 2, 4, 37]),
        )
        times[start : start + length : period] *= choices.choice([0.2, 1.3, 3, 40])
    return times * np.where(choices.random(count) < choices.choice([0, 0.01, 0.3]), 9, 1)


@pytest.mark.parametrize("seed", range(40))
def test_wild_logs(tmp_path, seed):
    choices = np.random.default_rng(seed)
    ranks, count, longest_ms = choices.choice([1, 1, 2, 5]), choices.choice([3, 17, 60, 700]), np.zeros(1400)
    for rank in range(ranks):
        times = wild_times(choices, count - choices.integers(2))
        shape = len(times)
        columns = {
            name: np.where(
                choices.random(shape) < choices.choice([0, 0, 0.8, 1]), np.nan, times * choices.random(shape)
            )
            for name in ("data_ms", "gc_ms", "wait_ms", "cpu_ms", "preempted_ms")
        }
        columns["step"] = np.arange(shape) + choices.choice([0, 0, 99]) * (np.arange(shape) >= choices.integers(shape))
        columns["marks"] = choices.integers(128, size=shape) * (choices.random(shape) < choices.choice([0, 0.05, 1]))
        columns["host_bytes"] = choices.integers(-(10**6), 10**7, shape).cumsum()
        write_log(tmp_path, times, rank=rank, world_size=int(ranks), **columns)
        longest_ms[columns["step"]] += times
    run = npuprof_nb.load_watch(tmp_path)
    incidents = run.incidents()
    assert incidents["lost_us"].between(0, 1.5e3 * longest_ms.sum()).all()
    assert (incidents["step"] <= incidents["last_step"]).all()
    assert "nan" not in repr(run).replace(str(tmp_path), "")
    json.dumps(run.to_dict(), allow_nan=False)
