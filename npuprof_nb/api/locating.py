"""Turns the arguments that choose a stretch of the timeline into its times."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from npuprof_nb.analysis.lane_set import LaneSet
from npuprof_nb.analysis.places import Place, place_named_by, place_of_row
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import number_within, shown
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration


@dataclass(frozen=True)
class Stretch:
    """What the caller gave to choose a stretch. Whatever is None chooses nothing."""

    start_us: float | None = None
    end_us: float | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    at: object = None

    def place(self, results: Results) -> Place | None:
        """Return the place of the row `at`, or None if no row was given."""
        if self.at is None:
            return None
        if any(time is not None for time in (self.start_us, self.end_us, self.start_ns, self.end_ns)):
            raise OptionError("Give either at or times, not both.")
        return place_of(results, self.at)

    def on(self, lanes: LaneSet) -> tuple[float, float]:
        """Return the start and the end that the times give, in nanoseconds on these lanes."""
        start = _time_on(lanes, "start", self.start_us, self.start_ns)
        end = _time_on(lanes, "end", self.end_us, self.end_ns)
        if start is None:
            start = 0
        if end is None:
            end = lanes.length_ns
        if start > lanes.length_ns:
            raise OptionError(
                f"start_us must be a number from 0 to {lanes.length_ns / 1000:g}, not {shown(self.start_us)}. "
                "Give an instant from a table as start_ns."
            )
        if end <= start:
            raise OptionError("end_us must be later than start_us, and end_ns than start_ns.")
        return start, end


def place_of(results: Results, at: object) -> Place:
    """Return the place of a row of a table, which may come as a Series, a dict, a named tuple or a table of one row."""
    row = _as_row(at)
    if "rule" in row:
        place = results.advice(quick=False).place_of(row["rule"])
        if place is None and isinstance(row.get("where"), str):
            place = place_named_by(results.analyses(), row["where"])
    else:
        place = place_of_row(results.analyses(), row)
    if place is None:
        raise MissingDataError(tr("This has no place on the timeline: the profile ties it to no particular time."))
    return place


def _as_row(at: object) -> Mapping[str, Any]:
    if isinstance(at, pd.DataFrame) and len(at) == 1:
        return at.to_dict("records")[0]
    if isinstance(at, pd.Series) and len(at):
        return at.to_dict()
    if isinstance(at, Mapping) and at:
        return at
    if hasattr(at, "_asdict"):
        return {name: value for name, value in at._asdict().items() if name != "Index"}
    raise OptionError(f"at must be one row of a table, such as p.gaps().iloc[0], not {shown(at)}.")


def _time_on(lanes: LaneSet, edge: str, us: object, ns: object) -> float | None:
    """Return a time on the lanes from microseconds since their start, or from an instant.

    Microseconds that lie past the lanes' end, but within them as an instant, are a table's instant over 1,000.
    """
    if us is not None and ns is not None:
        raise OptionError(f"Give either {edge}_us or {edge}_ns, not both.")
    if us is not None:
        time = 1000 * number_within(f"{edge}_us", us, 0, math.inf)
        if time > lanes.length_ns and time >= lanes.origin_ns - lanes.length_ns > 0:
            return max(time - lanes.origin_ns, 0)
        return time
    if ns is None:
        return None
    if not isinstance(ns, numbers.Real) or not math.isfinite(ns):
        raise OptionError(f"{edge}_ns must be an instant in nanoseconds, as in the tables, not {shown(ns)}.")
    time = int(ns) - lanes.origin_ns  # type: ignore[call-overload]
    if time < -lanes.length_ns or (edge == "start" and time > lanes.length_ns):
        raise OptionError(
            f"{edge}_ns is {shown(ns)}, but the timeline's {duration(lanes.length_ns / 1000)} begin at "
            f"{lanes.origin_ns}. For microseconds since then, use {edge}_us."
        )
    return max(time, 0)  # A step, and its first gap, can begin before the first event.
