"""The collectives and links tables, for formats that have only kernels."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.vocabulary import collective_type


def derive_collectives(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each communication kernel, with the type that its name or its range spells."""
    rows = kernels[kernels["kind"] == "communication"]
    names = rows["name"]
    if "collective" in rows:
        names = rows["collective"].fillna(names)
    table = rows.filter(["step", "name", "group", "start_ns", "duration_us"])
    return table.assign(type=map_distinct(names, collective_type))


def derive_links(kernels: pd.DataFrame) -> pd.DataFrame | None:
    """Return an empty table if nothing communicated. Otherwise the kernels do not tell the traffic."""
    if (kernels["kind"] == "communication").any():
        return None
    return pd.DataFrame()
