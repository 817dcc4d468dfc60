"""A comparison in the 19 columns of msprof-analyze's calibrate_npu_gpu, where the baseline is "GPU"."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.diff.attributed import PLACE
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.model.columns import TEXT

SIDES = {"(GPU) ": "baseline_", "(NPU) ": ""}
_OF_MODULE = ["Parent Module", "Module"]
_OF_OPERATOR = [
    "Op Name",
    "Op Count",
    "Kernel List",
    "Total Kernel Duration(us)",
    "Total Kernel Duration(%)",
    "Avg Kernel Duration(us)",
]
_RATIO, _DIFFERENCE = "(NPU/GPU) Module Time Ratio", "(NPU-GPU,us) Module Time Diff"
_HEADERS = [
    *(side + header for side in SIDES for header in _OF_MODULE),
    "Match Type",
    *(side + header for side in SIDES for header in _OF_OPERATOR),
    _RATIO,
    _DIFFERENCE,
]


def _paired(operators: pd.DataFrame) -> pd.DataFrame:
    """Within a module, operators pair by name, and the rest in order of their time."""
    operators = operators.reset_index()
    shared = operators[["total_us", "baseline_total_us"]].notna().all(axis=1)
    halves = []
    for prefix in SIDES.values():
        names = [f"{prefix}{name}" for name in ("count", "kernels", "total_us")]
        rows = operators.dropna(subset=names[2]).sort_values(names[2], ascending=False, kind="stable")
        turn = rows.groupby([*PLACE, shared[rows.index]]).cumcount()
        rows = rows.assign(key=rows["operator"].where(shared, ""), turn=turn.mask(shared, 0))
        halves.append(
            rows.set_index([*PLACE, "key", "turn"])[["operator", *names]].rename(
                columns={"operator": f"{prefix}operator"}
            )
        )
    table = halves[0].join(halves[1], how="outer").reset_index()
    return table.loc[
        table[["total_us", "baseline_total_us"]].max(axis=1).sort_values(ascending=False, kind="stable").index
    ]


def vendor_sheet(comparison: DiffAnalysis) -> pd.DataFrame:
    """One row for each operator in each module. The last two columns repeat the module's own figures."""
    operators = _paired(comparison.module_operators("name"))
    if comparison.has_modules:
        modules = comparison.modules[["path", "baseline_path", "match", "ratio", "delta_us"]].reset_index()
    else:
        ours, theirs = operators[["total_us", "baseline_total_us"]].sum()
        whole = {"path": OUTSIDE, "baseline_path": OUTSIDE, "match": "rule", "delta_us": ours - theirs}
        modules = pd.DataFrame([whole | {"pair": -1, "phase": "other", "ratio": ours / theirs if theirs else None}])
    rows = modules.merge(operators, on=PLACE)
    columns: dict[str, pd.Series] = {}
    for side, prefix in SIDES.items():
        path, total = rows[f"{prefix}path"].astype(TEXT), rows[f"{prefix}total_us"]
        name = path.str.replace(r"(?s)^.*/", "", regex=True)
        values = [
            path.str.replace(r"/?[^/]*$", "", regex=True),
            name.mask(rows["phase"] == "backward", "[Backward]" + name),
            *(rows[f"{prefix}{column}"] for column in ("operator", "count", "kernels")),
            total,
            100 * total / total.sum(),
            total / rows[f"{prefix}count"],
        ]
        columns |= {side + header: value for header, value in zip(_OF_MODULE + _OF_OPERATOR, values, strict=True)}
    columns |= {"Match Type": rows["match"], _RATIO: rows["ratio"], _DIFFERENCE: rows["delta_us"]}
    return pd.DataFrame(columns)[_HEADERS]


def empty_sheet() -> pd.DataFrame:
    """For sides that have no kernels."""
    return pd.DataFrame(columns=_HEADERS)


def one_side(sheet: pd.DataFrame, side: str) -> pd.DataFrame:
    """The rows and columns of one of `SIDES`."""
    table = sheet[[side + header for header in _OF_MODULE + _OF_OPERATOR]].set_axis(_OF_MODULE + _OF_OPERATOR, axis=1)
    return table.dropna(subset="Op Name").sort_values("Total Kernel Duration(us)", ascending=False, kind="stable")
