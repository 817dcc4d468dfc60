"""Where on the timeline a row of one of the kit's tables is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.hotspot_detail import has_key
from npuprof_nb.analysis.device.hotspots import GROUPINGS
from npuprof_nb.analysis.lane_set import LaneSet
from npuprof_nb.analysis.layers.typical import kernels_behind
from npuprof_nb.errors import OptionError
from npuprof_nb.model.columns import as_text
from npuprof_nb.model.language import tr
from npuprof_nb.model.timelines import INCLUSIVE

# A place is shown with this many times its own length on each side.
_MARGIN = 1
# That is at least this long, since a place can be an instant.
_LEAST_MARGIN_NS = 1000


@dataclass(frozen=True)
class Place:
    """A stretch between two instants. `query` is a name whose other events are worth marking too, or empty."""

    start_ns: int
    end_ns: int
    query: str = ""

    def on(self, lanes: LaneSet) -> list[int]:
        """Return its start and its end as times on these lanes."""
        return [self.start_ns - lanes.origin_ns, self.end_ns - lanes.origin_ns]

    def surroundings_on(self, lanes: LaneSet) -> tuple[int, int]:
        """Return the times between which to show it, as far as the lanes reach."""
        start, end = self.on(lanes)
        margin_ns = max(_MARGIN * (end - start), _LEAST_MARGIN_NS)
        if start - margin_ns >= lanes.length_ns or end + margin_ns <= 0:
            raise OptionError(tr("This row lies outside the timeline. Take one from the same profile's tables."))
        return max(start - margin_ns, 0), min(end + margin_ns, lanes.length_ns)


def place_of_row(analyses: Analyses, row: Mapping[str, Any]) -> Place | None:
    """Return the place of a row that has a time, or of the longest among the kernels or calls that a row totals."""
    if "start_ns" in row:
        return longest_of(pd.DataFrame({"start_ns": [row["start_ns"]], "duration_us": [_length_us(row)]}))
    label = next(iter(row))
    if label == "name" and "host_us" in row:  # A range
        events = analyses.table("events")
        return longest_of(events[events["name"].isin([row["name"]])], query=row["name"])
    if label in ("type", "group", "name") and "exposed_us" in row:
        collectives = analyses.collectives
        return longest_of(collectives[_is(collectives[label], row[label])])
    if label == "path":
        return longest_of(_kernels_of_module(analyses, row))
    if label == "position":  # A kernel of a typical layer
        rows = kernels_behind(analyses, row["position"], row["name"], row["median_us"])
        return longest_of(analyses.kernels.loc[rows])
    if label in GROUPINGS:
        kernels = analyses.attributed(label)
        query = row[label] if label in ("type", "name") and isinstance(row[label], str) else ""
        return longest_of(kernels[has_key(kernels, label, row[label]) & (kernels["kind"] == "compute")], query=query)
    raise OptionError(
        "at must be a row that has a start_ns, or one of advise(), hotspots(), modules(), communication(), ranges() or "
        "typical_layer(), such as p.gaps().iloc[0]."
    )


def place_named_by(analyses: Analyses, where: str) -> Place | None:
    """Return the place of the longest kernel whose name, type, module, operator or line is `where`."""
    kernels = analyses.kernels
    is_named = kernels["name"].isin([where]) | kernels["type"].isin([where])
    if (launched := analyses.launched_if_known) is not None:
        is_named |= launched[["module", "source", "operator"]].isin([where]).any(axis=1)
    return longest_of(kernels[is_named])


def longest_of(rows: pd.DataFrame, length: str = "duration_us", *, query: str = "") -> Place | None:
    """Return the place of the row that is longest by a column of microseconds, or None if none has a start_ns."""
    span = INCLUSIVE if INCLUSIVE in rows else length  # An operator's own time is less than its call.
    timed = rows.reindex(columns=list({"start_ns", length, span})).dropna()
    if timed.empty:
        return None
    longest = timed[length].astype("float64").argmax()
    start_ns = int(timed["start_ns"].iloc[longest])
    return Place(start_ns, start_ns + round(1000 * timed[span].iloc[longest]), query)


def _length_us(row: Mapping[str, Any]) -> float:
    return next((row[column] for column in (INCLUSIVE, "duration_us", "step_us") if pd.notna(row.get(column))), 0.0)


def _is(column: pd.Series, value: object) -> pd.Series:
    if pd.isna(value):
        return column.isna()
    return column.isin([value])


def _kernels_of_module(analyses: Analyses, row: Mapping[str, Any]) -> pd.DataFrame:
    """Return the compute kernels of a module and those within it, in the row's phase."""
    if "attribute" in row:
        raise OptionError(tr("An instance of a module has no place on the timeline. Choose the row of its class."))
    kernels = analyses.attributed("module")
    modules = as_text(kernels["module"])
    is_inside = has_key(kernels, "module", row["path"]) | modules.str.startswith(f"{row['path']}/", na=False)
    is_of_phase = analyses.launched["phase"].isin([row.get("phase")]) | modules.isna()
    return kernels[is_inside & is_of_phase & (kernels["kind"] == "compute")]
