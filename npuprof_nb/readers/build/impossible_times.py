"""Finds the kernels and host events whose times cannot be true.

The host and the device are judged apart, so that a device whose clock is off as a whole keeps its kernels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.intervals import sorted_with_ties
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.build.marks import STEP_PREFIX
from npuprof_nb.readers.decode.trace_table import Trace

_Flags = npt.NDArray[np.bool_]
_Floats = npt.NDArray[np.float64]

_MINUTE_NS = 60e9
# A stamp is outside the capture if nothing is recorded for this long between the two, and also for `_FAR_FACTOR`
# times the capture's length. Zero is what a tracer writes for a time that it lacks, so it needs less evidence.
_FAR_NS = 30 * _MINUTE_NS
_FAR_FROM_ZERO_NS = _MINUTE_NS
_FAR_FACTOR = 20
# More rows than this are a part of the capture, however far from the rest.
_LARGEST_STRAY_SHARE = 0.05
_FEWEST_ROWS_TO_JUDGE = 3
# A collective can hang for hours, but a longer task has a wrong start or end.
_LONGEST_NS = 24 * 60 * _MINUTE_NS


@dataclass(frozen=True)
class Clock:
    """What a file tells of its clock: the instant that a stamp of zero stands for, and its median stamp."""

    zero_ns: int = 0
    median_ns: float | None = None

    @classmethod
    def of_trace(cls, trace: Trace) -> Clock:
        """Return the clock of a trace, judged from the spans that are not stamped zero."""
        starts = trace.spans["start_ns"].dropna().to_numpy("int64")
        stamped = starts[starts > trace.zero_ns]
        if len(stamped) in (0, len(starts)):  # The median serves only to judge stamps of zero.
            return cls(trace.zero_ns)
        return cls(trace.zero_ns, float(np.median(stamped)))


def task_faults(tasks: pd.DataFrame, identity: Sequence[str], clock: Clock | None = None) -> pd.Series:
    """Return the reason for which each task is to be left out, or NA.

    Tasks have start_ns and duration_us. One repeats another if it also agrees in the columns `identity`.
    """
    lacks_times, is_far = _impossible(tasks, clock or Clock())
    cases = [
        (left_out.NO_TIMES, lacks_times),
        (left_out.FAR_OUTSIDE, is_far),
        (left_out.REPEATS, _repeats(tasks, identity)),
    ]
    return left_out.first_reason(tasks.index, cases)


def possible_events(raw: pd.DataFrame, note: AddNote, clock: Clock | None = None) -> pd.DataFrame:
    """Return the host's events, not yet nested, without those whose times are impossible or that repeat another."""
    lacks_times, is_far = _impossible(raw, clock or Clock())
    is_impossible = lacks_times | is_far
    is_repeat = _repeated_events(raw) & ~is_impossible
    if not (is_impossible.any() or is_repeat.any()):
        return raw
    names = raw.loc[is_impossible, "name"].astype("string")
    marks = int(names.str.startswith(STEP_PREFIX).sum())
    if marks:
        text = tr_count(
            marks,
            "Left out {count:,} mark of a step whose times are missing, negative or far outside the capture. "
            "Its kernels may be in no step.",
            "Left out {count:,} marks of a step whose times are missing, negative or far outside the capture. "
            "Their kernels may be in no step.",
        )
        note(Note("step_marks_left_out", text))
    if others := len(names) - marks:
        text = tr_count(
            others,
            "Left out {count:,} host event whose times are missing, negative or far outside the capture.",
            "Left out {count:,} host events whose times are missing, negative or far outside the capture.",
        )
        note(Note("host_events_left_out", text))
    if repeats := int(is_repeat.sum()):
        text = tr_count(
            repeats,
            "Left out {count:,} exact repeat of a host event.",
            "Left out {count:,} exact repeats of a host event.",
        )
        note(Note("repeats_left_out", text))
    return raw[~(is_impossible | is_repeat)]


def _impossible(rows: pd.DataFrame, clock: Clock) -> tuple[_Flags, _Flags]:
    """Return which rows lack a valid start or duration, and which of the others lie far outside the capture."""
    start = (rows["start_ns"] - clock.zero_ns).to_numpy("float64", na_value=np.nan)
    length = rows["duration_us"].to_numpy("float64", na_value=np.nan) * 1000
    has_times = ~np.isnan(start) & (length >= 0) & (length <= _LONGEST_NS)
    end = start + length
    is_far = has_times & _stamped_zero(start, end, has_times, clock)
    is_judged = has_times & ~is_far
    is_far[is_judged] = _strays(start[is_judged], end[is_judged])
    return ~has_times, is_far


def _stamped_zero(start: _Floats, end: _Floats, has_times: _Flags, clock: Clock) -> _Flags:
    """Return which rows start at zero or before it, and end long before the capture begins."""
    is_zero = start <= 0
    if not is_zero.any():
        return is_zero
    others = start[has_times & ~is_zero]
    if len(others):
        usual_length = np.median(others) - others.min()
        return is_zero & (others.min() - end > max(_FAR_FROM_ZERO_NS, _FAR_FACTOR * usual_length))
    if clock.median_ns is not None:  # Only the file's other events can tell.
        return is_zero & (clock.median_ns - clock.zero_ns - end > _FAR_NS)
    return np.zeros_like(is_zero)


def _strays(start: _Floats, end: _Floats) -> _Flags:
    """Return which rows belong to a few that a long silence parts from the rest."""
    if len(start) < _FEWEST_ROWS_TO_JUDGE or np.ptp(start) < _FAR_NS:
        return np.zeros(len(start), bool)
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    most = max(1, int(_LARGEST_STRAY_SHARE * len(start)))
    usual_length = start[-1 - most] - start[most]
    after_a_silence = 1 + np.flatnonzero(start[1:] - reach[:-1] > max(_FAR_NS, _FAR_FACTOR * usual_length))
    first_kept = after_a_silence[after_a_silence <= most].max(initial=0)
    first_late = after_a_silence[after_a_silence >= len(start) - most].min(initial=len(start))
    is_stray = np.ones(len(start), bool)
    is_stray[order[first_kept:first_late]] = False
    return is_stray


def _repeats(rows: pd.DataFrame, identity: Sequence[str]) -> _Flags:
    """Return which rows equal an earlier one. Rows without a length can coincide in a healthy file."""
    order, tied = sorted_with_ties(rows["start_ns"].to_numpy("int64", na_value=np.iinfo("int64").min))
    shares_its_start = np.zeros(len(rows), bool)
    shares_its_start[order[tied]] = True
    shares_its_start &= rows["duration_us"].to_numpy() > 0
    is_repeat = np.zeros(len(rows), bool)
    if shares_its_start.any():
        candidates = rows.filter(["start_ns", "duration_us", *identity])[shares_its_start]
        is_repeat[shares_its_start] = candidates.duplicated().to_numpy()
    return is_repeat


def _repeated_events(raw: pd.DataFrame) -> _Flags:
    """Return which host events repeat another.

    On a clock of whole microseconds, a call that calls its namesake can have the same times. So repeats of operators
    and Python calls count there only beside a repeat of another kind.
    """
    is_repeat = _repeats(raw, ["process", "thread", "kind", "name", "correlation", "connection"])
    repeats = raw[is_repeat]
    could_be_nested = repeats["kind"].isin(["operator", "python"]) & (repeats["start_ns"] % 1000 == 0).fillna(False)
    if could_be_nested.all():
        return np.zeros_like(is_repeat)
    return is_repeat
