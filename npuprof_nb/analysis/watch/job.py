"""The steps of a job's ranks side by side, and the pace of the job as a whole."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.watch.pace import PARTS, Pace, known_us, pace_of_rank, step_times
from npuprof_nb.model.columns import Flags, Integers, Reals
from npuprof_nb.model.watching import Mark, RankLog, StepRow

# A row for each rank and a column for each step, with NaN for what is unknown
Grid = npt.NDArray[np.float32]
# Where the waits are unknown, a rank stands out if it is behind the others by this share of the step.
_STANDS_OUT = 0.1


class Job:
    """The ranks that have made steps. `steps` has every step that any of them has logged."""

    def __init__(self, logs: list[RankLog]) -> None:
        self.logs = [log for log in logs if log.count]
        self.ranks = np.array([log.rank for log in self.logs], np.int64)
        numbers = [log.columns["step"] for log in self.logs]
        if len(numbers) == 1:
            self.steps: Integers = numbers[0]
        else:
            self.steps = np.sort(pd.unique(np.concatenate([np.empty(0, np.int64), *numbers])))

    @cached_property
    def time(self) -> Grid:
        """The length of each step."""
        return self.grid(step_times)

    @cached_property
    def wait(self) -> Grid:
        """The time for which each rank waited for the others."""
        return np.minimum(self.grid(lambda columns: known_us(columns["wait_ns"])), self.time)

    @cached_property
    def has_waits(self) -> Flags:
        """For each step, whether the waits are known of all the ranks that have made it, and those are several."""
        known = (~np.isnan(self.wait)).sum(axis=0)
        return (known > 1) & (known == (~np.isnan(self.time)).sum(axis=0))

    @cached_property
    def own(self) -> Grid:
        """The time for which each rank worked, as opposed to waiting for the others."""
        return self.time - self.wait

    @cached_property
    def typical_own(self) -> Grid:
        """For each step, that time of the middle rank."""
        return lower_median(self.own)

    def grid(self, figure: Callable[[Mapping[str, Integers]], Reals]) -> Grid:
        """Return a figure of each rank and step, given the function that takes it from a log's columns."""
        grid = np.full((len(self.logs), len(self.steps)), np.nan, np.float32)
        for row, log in zip(grid, self.logs, strict=True):
            row[self._places(log)] = figure(log.columns)
        return grid

    def _places(self, log: RankLog) -> Integers | slice:
        if log.count == len(self.steps):
            return slice(None)
        return self.steps.searchsorted(log.columns["step"])

    @cached_property
    def pace(self) -> Pace:
        """The job's steps, each with the figures of the rank that came last."""
        if len(self.logs) == 1:
            return pace_of_rank(self.logs[0].columns, self.logs[0].rank)
        if not self.logs:
            return pace_of_rank(dict.fromkeys(StepRow._fields, self.steps), 0)
        last, lead = _largest(self.own, self.typical_own)
        # A rank that is held up after a collective makes the others' next step long. Neither way counts that twice.
        wait = np.fmin.reduce(self.wait, axis=0)
        time = np.fmax.reduce(self.own, axis=0) + wait
        if not self.has_waits.all():
            unknown = ~self.has_waits
            guessed, guessed_lead = self._last_without_waits()
            last[unknown], lead[unknown] = guessed[unknown], guessed_lead[unknown]
            time[unknown], wait[unknown] = self._advance_of_the_slowest()[unknown], np.nan
        figures = pace_of_rank(self._rows_of(last), 0)
        return replace(
            figures,
            time=np.maximum(time, 1e-3).astype(float),
            wait=wait.astype(float),
            marks=self._marks(figures.marks),
            rank=self.ranks[last],
            lead=lead.astype(float),
        )

    def _last_without_waits(self) -> tuple[Integers, Grid]:
        """Return the rank that stands out in each step, by its loader and its collections or else by its length."""
        held_up = self.grid(lambda columns: (np.maximum(columns["data_ns"], 0) + np.maximum(columns["gc_ns"], 0)) / 1e3)
        typical_time = lower_median(self.time)
        last, lead = _largest(held_up, lower_median(held_up))
        longest, longer_by = _largest(self.time, typical_time)
        last = np.where(lead * 2 >= longer_by, last, longest)
        lead = np.maximum(lead, longer_by)
        return last, np.where(lead >= _STANDS_OUT * typical_time, lead, np.nan)

    def _advance_of_the_slowest(self) -> Reals:
        """Return the time from when all ranks have ended one step until all have ended the next."""
        times = np.where(np.isnan(self.time), lower_median(self.time), self.time)
        first = times[:, 0].max()
        times[:, 0] = first  # The ranks' watches began at different moments.
        return np.diff(times.cumsum(axis=1, dtype=float).max(axis=0), prepend=0)

    def _rows_of(self, chosen: Integers) -> dict[str, Integers]:
        """Return, as a log's columns, the row of one rank for each step."""
        names = ["step", "step_ns", "device_ns", "marks", *(f"{part}_ns" for part in PARTS)]
        columns = {name: np.empty(len(self.steps), np.int64) for name in names}
        for position, places in pd.Series(chosen).groupby(chosen).indices.items():
            own = self.logs[position].columns
            rows = own["step"].searchsorted(self.steps[places])
            for name in names:
                columns[name][places] = own[name][rows]
        return columns

    def _marks(self, of_last_rank: Integers) -> Integers:
        """Return the marks of the rank that came last if that is known, or else of any. A profiler's always count."""
        marks = np.zeros(len(self.steps), np.int64)
        for log in self.logs:
            marks[self._places(log)] |= log.columns["marks"]
        marks[1:] |= marks[:-1] & Mark.PROFILED  # One that ends holds the other ranks up in the next step as well.
        return np.where(self.has_waits, of_last_rank | marks & Mark.PROFILED, marks)


def lower_median(grid: Grid | Reals) -> Grid:
    """Return the middle one of each column's known values, or the lower of the middle two. It is NaN without any."""
    middle = np.maximum((~np.isnan(grid)).sum(axis=0) - 1, 0) // 2
    return np.sort(grid.T, axis=1)[np.arange(grid.shape[1]), middle]


def _largest(grid: Grid, typical: Grid) -> tuple[Integers, Grid]:
    """Return the row of each column's largest value, and how far that is above the typical one."""
    return np.nan_to_num(grid, nan=-1).argmax(axis=0), np.fmax.reduce(grid, axis=0) - typical
