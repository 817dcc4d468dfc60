"""One row of the hotspots, opened: its shapes, counters, modules and lines."""

from __future__ import annotations

from contextlib import suppress

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.efficiency import mean_ratios
from npuprof_nb.analysis.device.hotspots import GROUPINGS, UNKNOWN, KernelFilter, hotspots
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import as_text


def hotspot_detail(analyses: Analyses, by: str, key: object, only: KernelFilter) -> dict[str, pd.DataFrame | str]:
    """For each of shape, counters, module and source, a table or else why there is none. Shares are of this hotspot."""
    kernels = analyses.attributed(by)
    keys = as_text(kernels[GROUPINGS[by]])
    keys = keys.fillna(kernels["name"] if by == "type" else UNKNOWN.get(by, pd.NA))
    chosen = (keys.isna() if pd.isna(key) else keys.isin([key])) & only.keeps(kernels) & (kernels["kind"] == "compute")
    found: dict[str, pd.DataFrame | str] = {}
    for name in ("shape", "module", "source"):
        try:
            found[name] = hotspots(analyses.attributed(name)[chosen], name).filter(
                [name, "count", "total_us", "mean_us", "share"]
            )
        except MissingDataError as error:
            found[name] = str(error)
            with suppress(MissingDataError):
                hotspots(analyses.attributed(name), name)
                found[name] = f"No {name} is known for these kernels."
    ratios = mean_ratios(kernels[chosen]).sort_values(ascending=False)
    counters = pd.DataFrame({"counter": ratios.index, "busy_share": ratios.to_numpy()})
    absent = "These kernels have no hardware counters. On an NPU, --level L1 records them."
    return {"shape": found.pop("shape"), "counters": counters if len(counters) else absent, **found}
