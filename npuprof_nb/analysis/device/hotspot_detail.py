"""One row of the hotspots, opened: its shapes, counters, modules and lines."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.counters import mean_ratios
from npuprof_nb.analysis.device.hotspots import GROUPINGS, UNKNOWN, KernelFilter, hotspots
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs
from npuprof_nb.model.columns import as_text
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy


def hotspot_detail(analyses: Analyses, by: str, key: object, only: KernelFilter) -> dict[str, pd.DataFrame | str]:
    """Return for each of shape, counters, module and source a table, or else why there is none.

    The hotspot is the row `key` of the hotspots grouped `by` and filtered by `only`. Shares are of this hotspot.
    """
    kernels = analyses.attributed(by)
    in_hotspot = has_key(kernels, by, key) & only.keeps(kernels) & (kernels["kind"] == "compute")
    return {
        "shape": _regrouped(analyses, in_hotspot, "shape"),
        "counters": _counters(kernels[in_hotspot], analyses.stated),
        "module": _regrouped(analyses, in_hotspot, "module"),
        "source": _regrouped(analyses, in_hotspot, "source"),
    }


def has_key(kernels: pd.DataFrame, by: str, key: object) -> pd.Series:
    """Tell which kernels the hotspots list under this key, which may be NA."""
    keys = as_text(kernels[GROUPINGS[by]])
    if by == "type":
        keys = keys.fillna(kernels["name"])
    elif by in UNKNOWN:
        keys = keys.fillna(UNKNOWN[by])
    if pd.isna(key):
        return keys.isna()
    return keys.isin([key])


def _regrouped(analyses: Analyses, in_hotspot: pd.Series, by: str) -> pd.DataFrame | str:
    """Return the hotspot's kernels in another grouping, or why that is unknown."""
    try:
        table = hotspots(analyses.attributed(by)[in_hotspot], by, info=analyses.stated)
    except MissingDataError as error:
        if _can_group(analyses, by):
            return tr("No {by} is known for these kernels.", by=by)
        return str(error)
    return table.filter([by, "count", "total_us", "mean_us", "share"])


def _can_group(analyses: Analyses, by: str) -> bool:
    """Tell whether the profile as a whole has the data for a grouping."""
    try:
        hotspots(analyses.attributed(by), by)
    except MissingDataError:
        return False
    return True


def _counters(kernels: pd.DataFrame, info: Info) -> pd.DataFrame | str:
    """Return each pipe's share of busy time, the busiest first, or why there is none."""
    ratios = mean_ratios(kernels).sort_values(ascending=False)
    if ratios.empty:
        how = remedy(info, needs.COUNTERS, tr("On an NPU, --level L1 records them."))
        return sentences(tr("These kernels have no hardware counters."), how)
    return pd.DataFrame({"counter": ratios.index, "busy_share": ratios.to_numpy()})
