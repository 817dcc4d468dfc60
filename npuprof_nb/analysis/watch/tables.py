"""A watched run's steps as a table, and reduced to as many points as a chart can show."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.watch.job import Grid, Job
from npuprof_nb.analysis.watch.pace import known_us
from npuprof_nb.model.columns import Integers, Reals
from npuprof_nb.model.watching import BYTES_FIELDS, Mark, RankLog


def steps_table(logs: list[RankLog]) -> pd.DataFrame:
    """Return a row for each step of each rank."""
    counts = [log.count for log in logs]

    def joined(name: str) -> Integers:
        return np.concatenate([log.columns[name] for log in logs])

    def integers(values: Integers) -> pd.arrays.IntegerArray:
        return pd.arrays.IntegerArray(values, values < 0)

    times = {f"{name}_us": known_us(joined(f"{name}_ns")) for name in ("step", "device", "data", "gc")}
    tokens = np.repeat([log.began.tokens_per_step or np.nan for log in logs], counts)
    columns = {
        "rank": integers(np.repeat([log.rank for log in logs], counts)),
        "step": integers(joined("step")),
        "start_ns": integers(joined("start_ns")),
        **times,
        **{name: integers(joined(name)) for name in BYTES_FIELDS},
        "wait_us": known_us(joined("wait_ns")),
        "tokens_per_s": tokens * 1e6 / np.where(times["device_us"] > 0, times["device_us"], times["step_us"]),
    }
    return pd.DataFrame(columns, copy=False)


def _bin_edges(count: int, most: int) -> Integers:
    """Return where each of at most `most` bins of equal width begins. The last may be narrower."""
    return np.arange(0, count, max(-(-count // most), 1))


def _bin_means(values: Reals | Grid, edges: Integers) -> Reals:
    """Return the mean of the known values of each bin along the last axis, or NaN."""
    if not len(edges):
        return np.empty(values.shape)
    counts = np.add.reduceat(~np.isnan(values), edges, axis=-1, dtype=np.int64)
    return np.add.reduceat(np.nan_to_num(values), edges, axis=-1) / np.where(counts, counts, np.nan)


def binned_steps(job: Job, most: int) -> pd.DataFrame:
    """Return the job's steps in at most this many bins, each with its first ``step`` and its ``last_step``.

    ``step_us``, ``data_us``, ``gc_us`` and ``wait_us`` are means, ``longest_us`` is the longest step, and the columns
    of memory are the most that any rank held. Steps under a profiler count for nothing, so a bin's figures may be NaN.
    """
    pace = job.pace
    edges = _bin_edges(len(pace), most)
    unless_profiled = np.where(pace.marks & Mark.PROFILED, np.nan, 1)
    figures = {"step_us": pace.time, "data_us": pace.data, "gc_us": pace.gc, "wait_us": pace.wait}
    columns = {"step": pace.step[edges], "last_step": pace.step[np.append(edges, len(pace))[1:] - 1]}
    columns |= {name: _bin_means(values * unless_profiled, edges) for name, values in figures.items()}
    columns["longest_us"] = np.fmax.reduceat(pace.time * unless_profiled, edges)
    for name in BYTES_FIELDS:
        most_held = np.full(len(edges), -1)
        for log in job.logs:
            starts = log.columns["step"].searchsorted(columns["step"])
            has_steps = np.diff(starts, append=log.count) > 0
            held = np.maximum.reduceat(log.columns[name], starts[has_steps])
            most_held[has_steps] = np.maximum(most_held[has_steps], held)
        columns[name] = np.where(most_held < 0, np.nan, most_held)
    return pd.DataFrame(columns)


def heat_map(job: Job, most: int, first_step: int) -> tuple[pd.DataFrame, bool]:
    """Return each rank's mean time from `first_step` on, in at most this many bins, which their first steps label.

    The flag is True where that is the time for which a rank worked, and False where it is the whole step's, since no
    wait was seen.
    """
    is_shown = (job.steps >= first_step) & ((job.pace.marks & Mark.PROFILED) == 0)
    has_waits = bool((job.has_waits & is_shown).any())
    if has_waits:
        is_shown &= job.has_waits
    times = (job.own if has_waits else job.time)[:, is_shown]
    edges = _bin_edges(times.shape[1], most)
    steps = pd.Index(job.steps[is_shown][edges], name="step")
    return pd.DataFrame(_bin_means(times, edges), pd.Index(job.ranks, name="rank"), steps), has_waits
