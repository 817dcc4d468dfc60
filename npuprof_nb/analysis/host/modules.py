"""Compute time by nn.Module."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES, MODULE_PHASES, OUTSIDE, in_backward, module_tree
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, aggregated, retyped


@dataclass(frozen=True)
class _ModuleCalls:
    """The calls of modules among the host's events.

    Attributes
    ----------
    rows, paths, attributes
        For each call: its row in the events, its path from the outermost module, and its name in its parent.
    caller
        For every event, the row of the module's call around it, or -1.
    """

    rows: Integers
    paths: pd.api.extensions.ExtensionArray
    attributes: pd.api.extensions.ExtensionArray
    caller: Integers


def module_times(
    events: pd.DataFrame, kernels: pd.DataFrame, launched: pd.DataFrame, *, instances: bool
) -> pd.DataFrame:
    """Return one row for each path and phase, in the order of the model, and one for the time outside modules.

    `launched` describes the launch of each of the kernels. With `instances`, modules of one class stay apart.
    """
    calls = _find_module_calls(events, instances=instances)
    is_compute = (kernels["kind"] == "compute").to_numpy(bool)
    owners = ancestry.positions(launched["module_event"])
    durations = kernels["duration_us"].to_numpy()

    times = {}
    for phase in MODULE_PHASES:
        is_counted = is_compute & (owners >= 0) & (launched["phase"] == phase).to_numpy(bool)
        times[phase] = _times_by_call(calls, phase, owners[is_counted], durations[is_counted])
    forward = times["forward"][~in_backward(events)[calls.rows]]
    later = [times[phase][times[phase]["total_us"] > 0] for phase in BACKWARD_PHASES]

    inside = _totals_by_path(pd.concat([forward, *later]))
    outside = _outside_modules(durations[is_compute & (owners < 0)])
    table = pd.concat([inside, outside], ignore_index=True)
    table = retyped(table, path=TEXT, phase=TEXT, attribute=TEXT, calls=INTEGER, kernels=INTEGER)
    if instances:
        return table
    return table.drop(columns="attribute")


def _find_module_calls(events: pd.DataFrame, *, instances: bool) -> _ModuleCalls:
    is_module = (events["kind"] == "module").astype(bool)
    tree = module_tree(events)
    caller = ancestry.nearest(tree, is_module)[ancestry.positions(tree["parent"])]
    names = events["module"]
    if instances:
        names = _instance_names(events, is_module, caller)
    codes, chains = ancestry.chains(tree, is_module, names)
    distinct_paths = pd.array(["/".join(chain) for chain in chains], dtype=TEXT)
    rows = np.flatnonzero(is_module)
    return _ModuleCalls(rows, distinct_paths.take(codes[rows]), events["attribute"].array.take(rows), caller)


def _instance_names(events: pd.DataFrame, is_module: pd.Series, caller: Integers) -> pd.Series:
    """Name each module's call as ``Linear_3``.

    The number is the profiler's own, else one for each attribute, else the order within the caller.
    """
    modules = events[is_module]
    by_profiler = modules["name"].str.extract(r"^nn\.Module: .*_(\d+)$", expand=False)

    first_call = modules["id"].groupby([modules["module"], modules["attribute"]]).transform("min")
    by_attribute = first_call.astype("float64").groupby(modules["module"]).rank(method="dense") - 1

    callers = caller[is_module.to_numpy(bool)]
    by_order = modules.groupby([callers, modules["module"]]).cumcount().where(callers >= 0, 0)

    inferred = by_attribute.fillna(by_order).astype(INTEGER).astype(TEXT)
    names = modules["module"] + "_" + by_profiler.fillna(inferred)
    return names.reindex(events.index)


def _times_by_call(calls: _ModuleCalls, phase: str, owners: Integers, durations: np.ndarray) -> pd.DataFrame:
    """Return a row for each module's call, from the kernels of one phase and the call that owns each of them."""
    event_count = len(calls.caller)
    self_us = np.bincount(owners, durations, event_count).astype("float64")
    return pd.DataFrame(
        {
            "path": calls.paths,
            "phase": pd.array([phase] * len(calls.rows), dtype=TEXT),
            "attribute": calls.attributes,
            "row": calls.rows,
            "kernels": np.bincount(owners, minlength=event_count)[calls.rows],
            "self_us": self_us[calls.rows],
            "total_us": ancestry.with_descendants(calls.caller, self_us)[calls.rows],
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
