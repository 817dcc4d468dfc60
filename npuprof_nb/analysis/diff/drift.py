"""Whether the same work moved alike. Two separate captures cannot tell such a change from a drift of the machine."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import pace
from npuprof_nb.analysis.diff.joining import side_by_side
from npuprof_nb.analysis.diff.likeness import COUNT_TOLERANCE
from npuprof_nb.analysis.diff.overall import CONCURRENT
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.steps.gaps import SYNCHRONISING
from npuprof_nb.model import ancestry
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.notes import Note

# A busy neighbour takes the CPU in slices, which fall unevenly on the operators. Nothing interrupts a device's kernel.
_ON_A_DEVICE = pace.Strictness(in_pace=0.9, least_rest=0)
_GROUPS_ON_THE_CPU = pace.Strictness(in_pace=0.7, least_rest=0.05)
_OPERATORS_ON_THE_CPU = pace.Strictness(in_pace=0.5, least_rest=0.05)
_ON_THE_HOST = pace.Strictness(in_pace=0.7, least_rest=0)
# Fewer rows than this can agree by chance.
_LEAST_ROWS = 3
# The work is the same if what runs as often on both sides takes this share of each side's time.
_SAME_SHARE = 0.98
# What moved alike must explain this share of the step's difference.
_EXPLAINED_SHARE = 2 / 3
# The codes of the warnings that the sides did other work.
_OTHER_WORK = {"shapes_differ", "call_counts_differ", "backward_on_one_side", "layers_differ", "load_differs"}
# An uneven drift is suspected from this change of all operators, if the rest changed by this share as much.
_LEAST_UNEVEN_CHANGE = 0.02
_REST_MOVED_TOO = 1 / 3
_PYTHON = "(python)"
_KERNELS = translatable("kernels")
_OPERATORS = translatable("operators")
_HOST_CALLS = translatable("host calls")


@dataclass(frozen=True)
class Drift:
    """What moved alike (``kernels``, ``operators`` on the CPU, or ``host calls``), and the ratio of their time."""

    what: str
    factor: float

    def note(self, phase: str | None) -> Note:
        """Return the note that says so."""
        message = translatable(
            "The same {what} ran as often, and nearly all take about {factor:.2f} times as long as in the baseline."
        )
        if phase:
            message = translatable(
                "The same {what} ran as often in {phase}, and nearly all take about {factor:.2f} times as long as in "
                "the baseline."
            )
        found = tr(message, what=tr(self.what), phase=phase, factor=self.factor)
        return Note("moved_alike", sentences(found, tr("The rows that differ most are then merely the longest.")))


def find_drift(
    sides: Sides, overall: pd.DataFrame, operators: pd.DataFrame, modules: pd.DataFrame | None, warnings: list[Note]
) -> Drift | None:
    """Return what moved alike, if both sides did the same work on like hardware and that explains their difference.

    `operators` has the time_us of each operator in each module, and `warnings` are those of the comparison.
    """
    if not _did_the_same_work(sides, warnings):
        return None
    metrics = overall.set_index("metric")
    of_kernels = _drift_of_kernels(sides, overall, operators, modules)
    explained_us = _explained_by_kernels(metrics, of_kernels)
    if _is_enough(explained_us.sum(), metrics):
        return of_kernels

    # A higher level slows the whole host too, and its own warning says so.
    if "free" not in metrics.index or any(note.code == "levels_differ" for note in warnings):
        return None
    explained_us = explained_us.drop("free", errors="ignore")
    if not _is_enough(explained_us.sum() + metrics.loc["free", "delta_us"], metrics):
        return None  # The host's events need not be looked at.
    of_host = _drift_of_host(sides)
    if of_host and _is_enough(explained_us.sum() + _explained_by_host(metrics, of_host), metrics):
        return of_host
    return None


def may_have_drifted(sides: Sides, operators: pd.DataFrame, modules: pd.DataFrame | None, warnings: list[Note]) -> bool:
    """Tell whether, on the CPU, the same work moved also beside the module or the operator that moved most.

    A neighbour's time slices can fall too unevenly for `find_drift`, and still be the cause.
    """
    if traits_of(sides[0].info.backend).has_device or not _did_the_same_work(sides, warnings):
        return False
    rows = pace.times(operators, "time_us") if modules is None else _times_by_module(modules)
    if len(rows) < 2:
        return False
    change = pace.common_factor(rows) - 1
    rest = rows.drop(((rows["time_us"] - rows["baseline_time_us"]) * np.sign(change)).idxmax())
    if abs(change) < _LEAST_UNEVEN_CHANGE or not rest["baseline_time_us"].any():
        return False
    return (pace.common_factor(rest) - 1) / change >= _REST_MOVED_TOO


def _did_the_same_work(sides: Sides, warnings: list[Note]) -> bool:
    is_other_work = any(note.code in _OTHER_WORK for note in warnings)
    return not is_other_work and _are_on_like_hardware(sides) and _ran_the_same_kernels(sides)


def _times_by_module(modules: pd.DataFrame) -> pd.DataFrame:
    both_passes = modules[["self_us", "baseline_self_us", "noise_us"]].groupby("pair").sum()
    return pace.times(both_passes, "self_us")


def _are_on_like_hardware(sides: Sides) -> bool:
    """Tell whether the backends are the same, and the chips too as far as they are named."""
    infos = [side.info for side in sides]
    return len({info.backend for info in infos}) == 1 and len({info.device for info in infos} - {None}) <= 1


def _ran_the_same_kernels(sides: Sides) -> bool:
    """Tell whether the same kernels ran as often, on the same shapes and dtypes where both sides spell them alike."""
    keys = ["type"]
    if sides[0].info.format == sides[1].info.format:
        inputs = ("input_shapes", "input_dtypes")
        keys += [column for column in inputs if all(side.kernels[column].notna().any() for side in sides)]
    return _ran_as_often(sides, [side.kernels for side in sides], keys)


def _ran_as_often(sides: Sides, calls: list[pd.DataFrame], keys: list[str]) -> bool:
    """Tell whether nearly all of each side's time is in calls that the other side made as often in a step."""
    ours, theirs = (
        rows.groupby(keys, dropna=False, observed=True)["duration_us"].agg(["size", "sum"]).reset_index()
        for rows in calls
    )
    both = ours.merge(theirs, on=keys)
    our_count, their_count = both["size_x"] / sides[0].divisor, both["size_y"] / sides[1].divisor
    same = both[(our_count - their_count).abs() <= COUNT_TOLERANCE * np.maximum(our_count, their_count)]
    return bool(
        same["sum_x"].sum() >= _SAME_SHARE * ours["sum"].sum() > 0
        and same["sum_y"].sum() >= _SAME_SHARE * theirs["sum"].sum() > 0
    )


def _drift_of_kernels(
    sides: Sides, overall: pd.DataFrame, operators: pd.DataFrame, modules: pd.DataFrame | None
) -> Drift | None:
    """Return the kernels' common factor, if they keep pace with it by operator, by category and by module."""
    by_operator = pace.times(operators, "time_us")
    if len(by_operator) < _LEAST_ROWS:
        return None
    is_category = overall["part_of"].isin(["computing"]) & (overall["metric"] != CONCURRENT)
    groupings = [pace.times(overall[is_category], "time_us")]
    if modules is not None:
        groupings.append(_times_by_module(modules))
    what, of_groups, of_operators = _KERNELS, _ON_A_DEVICE, _ON_A_DEVICE
    if not traits_of(sides[0].info.backend).has_device:
        what, of_groups, of_operators = _OPERATORS, _GROUPS_ON_THE_CPU, _OPERATORS_ON_THE_CPU
    if pace.keep_pace(by_operator, of_operators) and all(pace.keep_pace(rows, of_groups) for rows in groupings):
        return Drift(what, pace.common_factor(by_operator))
    return None


def _drift_of_host(sides: Sides) -> Drift | None:
    """Return the common factor of the host's calls, if they are the same and keep pace with it."""
    if not all(side.operator_names for side in sides):
        return None
    calls = [_host_calls(side) for side in sides]
    if not _ran_as_often(sides, [rows[rows["kind"] == "operator"] for rows in calls], ["name"]):
        return None
    per_step = [side.per_step(rows, ["name"]) for side, rows in zip(sides, calls, strict=True)]
    by_name = pace.times(side_by_side(sides, per_step), "time_us")
    if len(by_name) < _LEAST_ROWS:
        return None
    if pace.keep_pace(by_name, _ON_THE_HOST):
        return Drift(_HOST_CALLS, pace.common_factor(by_name))
    return None


def _host_calls(side: Side) -> pd.DataFrame:
    """Return the kind, name, step and self time of the host's events in whole steps, on the threads that run operators.

    All that is neither an operator nor a call of the runtime has one name. Waits for the device are left out.
    """
    events = side.analyses.table("events")
    parent = ancestry.positions(events["parent"])
    total_us = events["duration_us"].to_numpy("float64")
    children_us = np.bincount(parent[parent >= 0], total_us[parent >= 0], len(events))
    names = events["name"].where(events["kind"].isin(["operator", "runtime"]), _PYTHON)
    calls = events[["kind", "start_ns"]].assign(name=names, duration_us=(total_us - children_us).clip(min=0))

    distinct_names = names.drop_duplicates()
    is_wait = names.isin(distinct_names[distinct_names.str.contains(SYNCHRONISING, na=False)])
    is_in_a_wait = ancestry.nearest(events, is_wait)[:-1] >= 0
    runs_operators = events["thread"].isin(events.loc[events["kind"] == "operator", "thread"].unique())
    calls = calls.assign(step=_marked_steps(events))
    calls = side.analyses.in_steps(calls[runs_operators.to_numpy(bool) & ~is_in_a_wait])
    return calls.assign(step=side.analyses.basis.step_of(calls))


def _marked_steps(events: pd.DataFrame) -> pd.Series:
    """Return the step whose mark last began before each event, or NA. The host can be steps ahead of the device."""
    marks = events[events["kind"] == "step"].sort_values("start_ns")
    numbers = pd.to_numeric(marks["name"].str.extract(r"#(\d+)$", expand=False)).astype(INTEGER)
    last = np.searchsorted(marks["start_ns"].to_numpy("int64"), events["start_ns"].to_numpy("int64"), "right") - 1
    return pd.Series(numbers.array.take(last, allow_fill=True), index=events.index)


def _explained_by_kernels(metrics: pd.DataFrame, drift: Drift | None) -> pd.Series:
    """Return by part of the step the change that goes with the kernels': computing, and others up to its pace."""
    if drift is None:
        return pd.Series(dtype="float64")
    explained_us = {"computing": metrics.loc["computing", "delta_us"]}
    for part in metrics.index.intersection(["exposed_communication", "free"]):
        explained_us[part] = _up_to_pace(metrics.loc[part, "delta_us"], metrics.loc[part, "baseline_time_us"], drift)
    return pd.Series(explained_us)


def _explained_by_host(metrics: pd.DataFrame, drift: Drift) -> float:
    """Return the change of free time that the host's pace can explain. The host works for at most the whole step."""
    return _up_to_pace(metrics.loc["free", "delta_us"], metrics.loc["step", "baseline_time_us"], drift)


def _up_to_pace(delta_us: float, baseline_us: float, drift: Drift) -> float:
    """Return as much of a difference as a time of `baseline_us` can change by while it keeps pace."""
    furthest_us = baseline_us * (pace.range_of(drift.factor)[1] - 1)
    return float(np.clip(delta_us, min(furthest_us, 0), max(furthest_us, 0)))


def _is_enough(explained_us: float, metrics: pd.DataFrame) -> bool:
    """Tell whether a change is most of the whole difference, and in its direction."""
    delta_us = metrics["delta_us"].iloc[0]
    return bool(delta_us != 0 and explained_us / delta_us >= _EXPLAINED_SHARE)
