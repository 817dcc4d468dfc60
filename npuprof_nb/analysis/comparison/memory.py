"""Each profile's peaks of memory, which are all that can be set against a baseline that is a snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from npuprof_nb.analysis.comparison.entry import Entry
from npuprof_nb.model.columns import INTEGER, TEXT

_DTYPES = {
    "name": TEXT,
    "peak_allocated_bytes": INTEGER,
    "peak_reserved_bytes": INTEGER,
    "ratio": "float64",
    "delta_bytes": INTEGER,
}


def peaks(entries: Sequence[Entry]) -> pd.DataFrame:
    """Return a row for each profile. The ratio and the difference are of the allocated peak, as in a diff."""
    return pd.DataFrame(map(_row, entries), columns=list(_DTYPES)).astype(_DTYPES)


def _row(entry: Entry) -> dict[str, Any]:
    table = entry.memory_summary.table
    if table is None:
        return {"name": entry.name}
    rows = table[table["scope"] == "overall"].set_index("name").to_dict("index")
    allocated, reserved = rows["peak allocated"], rows["peak reserved"]
    return {
        "name": entry.name,
        "peak_allocated_bytes": allocated["size_bytes"],
        "peak_reserved_bytes": reserved["size_bytes"],
        "ratio": allocated["ratio"],
        "delta_bytes": allocated["delta_bytes"],
    }
