"""Noticing a slowdown as it begins, by the same judgement that `incidents` makes of the whole log."""

from __future__ import annotations

from collections import deque
from itertools import islice

import numpy as np

from npuprof_nb.analysis.watch.episodes import Episode, Episodes
from npuprof_nb.analysis.watch.pace import pace_of_rank
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS, LEAST_LOST_US, LEAST_RATIO
from npuprof_nb.model.watching import Mark, StepRow

_REMEMBERED_STEPS = 256
_USUAL_OF_STEPS = 128
# The usual step is worked out anew at each of this many first steps, and then at every such step.
_REFRESH_STEPS = 64
_PROFILED = int(Mark.PROFILED)
# One long step is a spike, and counts for no more than this many usual ones, or than a lasting slowdown's least cost.
_MOST_OF_ONE_STEP = 2


class Trigger:
    """Keeps the last steps. The judgement takes a millisecond, so it is asked only as time keeps being lost.

    Attributes
    ----------
    usual_ns
        The typical step of late, or None before the second.
    count
        The number of slowdowns so far.
    found
        The newest of them, until the caller sets this to None.
    """

    def __init__(self) -> None:
        self.usual_ns: float | None = None
        self.count = 0
        self._rows: deque[StepRow] = deque(maxlen=_REMEMBERED_STEPS)
        self._times: deque[int] = deque(maxlen=_USUAL_OF_STEPS)
        self._lost_ns = self._judged_at_lost_ns = 0.0
        self._losing_steps = self._judged_at_step = 0
        self._last_slow_step = -1
        self.found: Episode | None = None

    @property
    def is_calm(self) -> bool:
        """Whether the run has had no slowdown, and none seems to be beginning."""
        return not self.count and self._lost_ns < LEAST_LOST_US * 1e3

    def add(self, row: StepRow) -> None:
        """Take in a step."""
        self._rows.append(row)
        step, _, step_ns, device_ns = row[:4]
        if not step or row.marks & _PROFILED:
            return
        time_ns = device_ns if device_ns > 0 else step_ns
        self._times.append(time_ns)
        if self.usual_ns is None or step < _REFRESH_STEPS or step % _REFRESH_STEPS == 0:
            self.usual_ns = sorted(self._times)[len(self._times) // 2]
        excess_ns = time_ns - LEAST_RATIO * self.usual_ns
        if excess_ns <= 0 and not self._losing_steps:
            return
        self._lost_ns += min(excess_ns, max(_MOST_OF_ONE_STEP * self.usual_ns, LEAST_LOST_US * 1e3))
        if self._lost_ns <= 0:
            self._forget_losses()
            return
        self._losing_steps += 1
        if excess_ns > 0 and self._is_judgement_due():
            self._judge()

    def _forget_losses(self) -> None:
        self._lost_ns = self._judged_at_lost_ns = 0.0
        self._losing_steps = self._judged_at_step = 0

    def _is_judgement_due(self) -> bool:
        return (
            self._losing_steps >= max(FEWEST_STEPS, self._judged_at_step + 3)
            and self._lost_ns - self._judged_at_lost_ns >= LEAST_LOST_US * 1e3 / 2
        )

    def _judge(self) -> None:
        self._judged_at_lost_ns, self._judged_at_step = self._lost_ns, self._losing_steps
        columns = dict(zip(StepRow._fields, np.array(self._rows).T, strict=True))
        slowdowns = Episodes(pace_of_rank(columns, 0)).slowdowns
        if not slowdowns or not slowdowns[-1].is_ongoing:
            return
        newest = slowdowns[-1]
        if newest.step > self._last_slow_step:
            self.found = newest
            self.count += 1
        self._last_slow_step = newest.last_step
        # From here on the slow pace is the usual one, so that only a further slowdown is judged.
        slow_steps = min(newest.last_step - newest.step + 1, len(self._times))
        self._times = deque(islice(self._times, len(self._times) - slow_steps, None), maxlen=_USUAL_OF_STEPS)
        self.usual_ns = newest.change.time * 1e3
        self._forget_losses()
