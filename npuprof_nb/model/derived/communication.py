"""The collectives and links tables, for formats that have only kernels."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.kinds import is_collective, with_lone_carriers_as_collectives
from npuprof_nb.model.vocabulary import collective_type


def derive_collectives(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each collective among the kernels, with the type that its range, name or type spells."""
    communication = with_lone_carriers_as_collectives(kernels[kernels["kind"] == "communication"])
    rows = communication[is_collective(communication)]
    names = rows["name"]
    if "collective" in rows:
        names = rows["collective"].fillna(names)
    types = map_distinct(names, collective_type)
    by_type = map_distinct(rows["type"], collective_type).fillna("other")
    table = rows.filter(["step", "name", "group", "start_ns", "duration_us", "size_bytes"])
    return table.assign(type=types.mask(types.isin(["other"]), by_type))


def derive_links(kernels: pd.DataFrame) -> pd.DataFrame | None:
    """Return an empty table if nothing communicated. Otherwise the kernels do not tell the traffic."""
    if (kernels["kind"] == "communication").any():
        return None
    return pd.DataFrame()
