"""Compute time by nn.Module."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import (
    BACKWARD_PHASES,
    MODULE_PHASES,
    OUTSIDE,
    Attribution,
    launching_events,
    module_paths,
)
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, aggregated, retyped


def module_times(
    attribution: Attribution, kernels: pd.DataFrame, launches: pd.DataFrame, *, instances: bool
) -> pd.DataFrame:
    """Return one row for each path and phase, in the order of the model, and one for the time outside modules.

    With `instances`, modules of one class stay apart.
    """
    calls = _described_calls(attribution, instances=instances)
    is_compute = (kernels["kind"] == "compute").to_numpy(bool)
    launcher = ancestry.positions(launching_events(launches, kernels))[is_compute]
    owners = attribution.as_calls(np.where(launcher >= 0, attribution.module_event[launcher], -1))
    phases = attribution.phases(attribution.module_event >= 0)[launcher]
    durations = kernels["duration_us"].to_numpy()[is_compute]

    times = {}
    for phase in MODULE_PHASES:
        is_counted = (owners >= 0) & (phases == phase)
        times[phase] = _times_by_call(calls, phase, owners[is_counted], durations[is_counted])
    forward = times["forward"][~attribution.is_backward[calls["row"]]]
    later = [times[phase][times[phase]["total_us"] > 0] for phase in BACKWARD_PHASES]

    inside = _totals_by_path(pd.concat([forward, *later]))
    outside = _outside_modules(durations[owners < 0])
    table = pd.concat([inside, outside], ignore_index=True)
    table = retyped(table, path=TEXT, phase=TEXT, attribute=TEXT, calls=INTEGER, kernels=INTEGER)
    if instances:
        return table
    return table.drop(columns="attribute")


def _described_calls(attribution: Attribution, *, instances: bool) -> pd.DataFrame:
    """Return the calls of modules, each with its `path` from the outermost module and its `attribute` in its parent."""
    calls = attribution.calls
    calls = calls.assign(attribute=attribution.events["attribute"].array.take(calls["row"]))
    names = calls["module"]
    if instances:
        names = _instance_names(calls.assign(name=attribution.events["name"].array.take(calls["row"])))
    codes, paths = module_paths(calls, names)
    return calls.assign(path=pd.array(paths, dtype=TEXT).take(codes))


def _instance_names(calls: pd.DataFrame) -> pd.Series:
    """Name each module's call as ``Linear_3``.

    The number is the profiler's own, else one for each attribute, else the order within the caller.
    """
    by_profiler = calls["name"].str.extract(r"^nn\.Module: .*_(\d+)$", expand=False)

    first_call = calls["row"].groupby([calls["module"], calls["attribute"]]).transform("min")
    by_attribute = first_call.astype("float64").groupby(calls["module"]).rank(method="dense") - 1

    by_order = calls.groupby(["parent", "module"]).cumcount().where(calls["parent"] >= 0, 0)

    inferred = by_attribute.fillna(by_order).astype(INTEGER).astype(TEXT)
    return calls["module"] + "_" + by_profiler.fillna(inferred)


def _times_by_call(calls: pd.DataFrame, phase: str, owners: Integers, durations: np.ndarray) -> pd.DataFrame:
    """Return a row for each module's call, from the kernels of one phase and the call that owns each of them."""
    self_us = np.bincount(owners, durations, len(calls)).astype("float64")
    return pd.DataFrame(
        {
            "path": calls["path"],
            "phase": pd.array([phase], dtype=TEXT).repeat(len(calls)),
            "attribute": calls["attribute"],
            "row": calls["row"],
            "kernels": np.bincount(owners, minlength=len(calls)),
            "self_us": self_us,
            "total_us": ancestry.with_descendants(calls["parent"].to_numpy(), self_us),
        }
    )


def _totals_by_path(times_by_call: pd.DataFrame) -> pd.DataFrame:
    """Add up the calls of each path and phase, in the order of the paths' first calls and then of the phases."""
    totals = aggregated(
        times_by_call.groupby(["path", "phase"]),
        first_row=("row", "min"),
        calls=("row", "size"),
        kernels=("kernels", "sum"),
        self_us=("self_us", "sum"),
        total_us=("total_us", "sum"),
        attribute=("attribute", "first"),
    )
    totals = totals.reset_index()
    totals["first_row"] = totals.groupby("path")["first_row"].transform("min")
    totals["turn"] = totals["phase"].map(MODULE_PHASES.index)
    return totals.sort_values(["first_row", "turn"]).drop(columns=["first_row", "turn"])


def _outside_modules(durations: np.ndarray) -> pd.DataFrame:
    """Return the one row for the kernels that no module launched."""
    total_us = durations.sum()
    row = {"path": OUTSIDE, "phase": "other", "kernels": len(durations), "self_us": total_us, "total_us": total_us}
    return pd.DataFrame([row])
