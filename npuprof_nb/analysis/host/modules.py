"""Compute time by nn.Module."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import OUTSIDE, in_backward, module_tree
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, TEXT, Integers


def _instance_names(events: pd.DataFrame, is_module: pd.Series, parent: Integers) -> pd.Series:
    """``Linear_3``: the profiler's own number, else one for each attribute, else the order within the caller."""
    modules = events[is_module]
    by_order = (
        modules.groupby([parent[is_module.to_numpy(bool)], modules["module"]])
        .cumcount()
        .where(parent[is_module.to_numpy(bool)] >= 0, 0)
    )
    first_call = modules["id"].groupby([modules["module"], modules["attribute"]]).transform("min")
    by_attribute = first_call.astype("float64").groupby(modules["module"]).rank(method="dense") - 1
    own = modules["name"].str.extract(r"^nn\.Module: .*_(\d+)$", expand=False)
    return (modules["module"] + "_" + own.fillna(by_attribute.fillna(by_order).astype(INTEGER).astype(TEXT))).reindex(
        events.index
    )


def module_times(
    events: pd.DataFrame, kernels: pd.DataFrame, launched: pd.DataFrame, *, instances: bool
) -> pd.DataFrame:
    """One row for each path and phase, in the order of the model, and one for the time outside modules."""
    is_module = (events["kind"] == "module").astype(bool)
    tree = module_tree(events)
    parent = ancestry.nearest(tree, is_module)[ancestry.positions(tree["parent"])]
    codes, chains = ancestry.chains(
        tree, is_module, _instance_names(events, is_module, parent) if instances else events["module"]
    )
    rows = np.flatnonzero(is_module)
    paths = pd.array(["/".join(chain) for chain in chains], dtype=TEXT).take(codes[rows])

    compute = (kernels["kind"] == "compute").to_numpy(bool)
    owner, durations = ancestry.positions(launched["module_event"]), kernels["duration_us"].to_numpy()
    parts = []
    for phase in ("forward", "backward"):
        chosen = compute & (owner >= 0) & (launched["phase"] == phase).to_numpy(bool)
        own = np.bincount(owner[chosen], durations[chosen], len(events)).astype("float64")
        calls = pd.DataFrame(
            {
                "path": paths,
                "phase": pd.array([phase] * len(rows), dtype=TEXT),
                "attribute": events["attribute"].array.take(rows),
                "first": rows,
                "kernels": np.bincount(owner[chosen], minlength=len(events))[rows],
                "self_us": own[rows],
                "total_us": ancestry.with_descendants(parent, own)[rows],
            }
        )
        parts.append(calls[~in_backward(events)[rows]] if phase == "forward" else calls[calls["total_us"] > 0])
    sums = {name: (name, "sum") for name in ("kernels", "self_us", "total_us")}
    table = (
        pd.concat(parts)
        .groupby(["path", "phase"])
        .agg(first=("first", "min"), calls=("first", "size"), **sums, attribute=("attribute", "first"))
    )
    table = table.reset_index().sort_values(["first", "phase"], ascending=[True, False]).drop(columns="first")

    outside = durations[compute & (owner < 0)]
    rest = {
        "path": OUTSIDE,
        "phase": "other",
        "kernels": len(outside),
        "self_us": outside.sum(),
        "total_us": outside.sum(),
    }
    table = pd.concat([table, pd.DataFrame([rest])], ignore_index=True)
    table = table.astype({"path": TEXT, "phase": TEXT, "attribute": TEXT, "calls": INTEGER, "kernels": INTEGER})
    return table if instances else table.drop(columns="attribute")
