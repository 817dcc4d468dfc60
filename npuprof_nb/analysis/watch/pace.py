"""The series of step times that is judged, with what each step was spent on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # The watcher uses this in the training process, which need not import pandas.
    from npuprof_nb.model.columns import Flags, Integers, Reals

NO_RANK = -1
PARTS = ("data", "gc", "wait", "cpu", "preempted")


@dataclass(frozen=True)
class Pace:
    """A run's steps in order. Times are in microseconds, and NaN where unknown.

    Attributes
    ----------
    time
        The step's length, on the device's clock where that is known, since the host may run ahead of it.
    device
        The same, and NaN elsewhere.
    data, gc, wait, cpu, preempted
        The time in the loader, in garbage collection, waiting for other ranks, running, and waiting for a core.
    rank
        Whose figures these are. In a job that is the rank which came last.
    lead
        How much longer that rank worked than the typical one did.
    """

    step: Integers
    time: Reals
    device: Reals
    data: Reals
    gc: Reals
    wait: Reals
    cpu: Reals
    preempted: Reals
    marks: Integers
    rank: Integers
    lead: Reals

    def __len__(self) -> int:
        return len(self.step)

    def where(self, wanted: Flags) -> Pace:
        """Return only some of the steps."""
        if wanted.all():
            return self
        return Pace(*(getattr(self, each.name)[wanted] for each in fields(self)))


def known_us(nanoseconds: Integers) -> Reals:
    """Return a column of a log in microseconds, with NaN for what was not measured."""
    return np.where(nanoseconds < 0, np.nan, nanoseconds / 1e3)


def step_times(columns: Mapping[str, Integers]) -> Reals:
    """Return the length of each step in microseconds, on the device's clock where that is known."""
    return np.where(columns["device_ns"] > 0, columns["device_ns"], columns["step_ns"]) / 1e3


def pace_of_rank(columns: Mapping[str, Integers], rank: int) -> Pace:
    """Return the pace of one process, from the columns of its log."""
    count = len(columns["step"])
    return Pace(
        step=columns["step"],
        time=step_times(columns),
        device=known_us(columns["device_ns"]),
        marks=columns["marks"],
        rank=np.full(count, rank),
        lead=np.full(count, np.nan),
        **{part: known_us(columns[f"{part}_ns"]) for part in PARTS},
    )
