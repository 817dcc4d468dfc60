"""Which rows of a table belong to some steps, to one device or to some stretches of time."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.steps.host import NO_EVENT, Launches
from npuprof_nb.model import ancestry, intervals
from npuprof_nb.model.columns import INTEGER, Flags, aggregated

# They stand for the open ends of an interval. The latest leaves room for arithmetic within int64.
_EARLIEST_NS = 0
_LATEST_NS = np.iinfo("int64").max // 2


def in_steps(table: pd.DataFrame, steps: pd.DataFrame) -> Flags:
    """Tell which rows have the id of one of these rows of ``steps``, and its device where both name one."""
    keep = np.zeros(len(table), bool)
    for device, ids in steps.groupby("device", dropna=False)["step"]:
        keep |= table["step"].isin(ids.dropna().unique()).to_numpy(bool) & on_device(table, device)
    return keep


def on_device(table: pd.DataFrame, device: int | None) -> Flags:
    """Tell which rows belong to a device. A row that names none belongs to any, and all belong to no device."""
    if pd.isna(device) or "device" not in table:
        return np.ones(len(table), bool)
    return (table["device"].isin([device]) | table["device"].isna()).to_numpy(bool)


def marked_spans(marks: pd.DataFrame) -> pd.DataFrame:
    """Return the start and end of these marks of steps."""
    return pd.DataFrame({"start": marks["start_ns"], "end": end_ns(marks)}).astype("int64")


def unmarked_spans(steps: pd.DataFrame, kernels: pd.DataFrame, launches: Launches | None) -> pd.DataFrame:
    """Return by its id the start and end of each step on the host, which can be far ahead of the device.

    The host passes from one step to the next between their launches, as near as it can to when the device does.
    `steps` are all rows of ``steps``, and the `kernels` must have their ids.
    """
    if steps["start_ns"].hasnans:
        on_the_device = kernels[["step", "start_ns"]].assign(end=end_ns(kernels))
    else:
        on_the_device = steps[["step", "start_ns"]].assign(end=end_ns(steps.assign(duration_us=span_us(steps))))
    spans = aggregated(on_the_device.dropna().groupby("step"), start=("start_ns", "min"), end=("end", "max"))
    spans = spans.astype("int64").sort_values("start")
    if launches is None or spans.empty:
        return spans
    began = launches.began_ns.groupby(kernels["step"]).agg(["min", "max"]).reindex(spans.index)
    after_earlier_launches = began["max"].shift().to_numpy("int64", na_value=_EARLIEST_NS) + 1
    first_launch = began["min"].to_numpy("int64", na_value=_LATEST_NS)
    start = np.minimum(np.maximum(spans["start"].to_numpy(), after_earlier_launches), first_launch)
    start = np.minimum.accumulate(start[::-1])[::-1]
    return spans.assign(start=start, end=np.minimum(spans["end"].to_numpy(), np.append(start[1:], _LATEST_NS)))


def span_us(steps: pd.DataFrame) -> pd.Series:
    """Return the time from each step's start to its end. That is more than step_us if a selection left gaps in it."""
    if "span_us" in steps:
        return steps["span_us"].astype("float64").fillna(steps["step_us"])
    return steps["step_us"]


def end_ns(table: pd.DataFrame) -> pd.Series:
    """Return when each row ends, or NA where its start or its duration is unknown."""
    duration_ns = (table["duration_us"] * 1000).round().astype(INTEGER)
    return table["start_ns"] + duration_ns


def touches(spans: pd.DataFrame, start: pd.Series, end: pd.Series) -> Flags:
    """Tell whether each interval or instant lies at least partly within the spans. NA means an open end."""
    begin = start.to_numpy("int64", na_value=_EARLIEST_NS)
    finish = end.to_numpy("int64", na_value=_LATEST_NS)
    finish = np.maximum(finish, begin + 1)  # An instant needs a length in order to overlap.
    in_order = spans.sort_values("start")
    cover = intervals.disjoint(in_order["start"].to_numpy("int64"), in_order["end"].to_numpy("int64"))
    return intervals.overlap(begin, finish, *cover) > 0


def by_their_launches(launches: Launches, kept_kernels: Flags) -> tuple[Flags, Flags]:
    """Tell which events are part of a call that launches only kept kernels, and which of one that launches only others.

    Each event goes by the innermost one at or around it that launches any.
    """
    events, launcher = launches.events, launches.event_of_kernel
    has_own = _with_ancestors(events, _flags(events, launcher[kept_kernels]))
    has_others = _with_ancestors(events, _flags(events, launcher[~kept_kernels]))
    judge = ancestry.nearest(events, pd.Series(has_own | has_others))[:-1]
    return np.append(has_own & ~has_others, False)[judge], np.append(has_others & ~has_own, False)[judge]


def with_their_causes(events: pd.DataFrame, keep: Flags, launchers: npt.NDArray[np.int64]) -> Flags:
    """Tell which events to keep: these, the `launchers` and all around them, and what names their modules and lines.

    For a backward operator, that is its forward one with the modules and the Python calls around it.
    """
    keep = _with_ancestors(events, keep | _flags(events, launchers))
    is_forward = _flags(events, ancestry.positions(events["forward"])[keep])
    names_the_code = events["kind"].isin(["module", "python"]).to_numpy(bool)
    return keep | is_forward | (_with_ancestors(events, is_forward) & names_the_code)


def _flags(events: pd.DataFrame, ids: npt.NDArray[np.int64]) -> Flags:
    flags = np.zeros(len(events), bool)
    flags[ids[ids != NO_EVENT]] = True
    return flags


def _with_ancestors(events: pd.DataFrame, flags: Flags) -> Flags:
    parent = ancestry.positions(events["parent"])
    flags, newest = flags.copy(), np.flatnonzero(flags)
    while len(newest):  # Once for each depth
        above = parent[newest]
        newest = pd.unique(above[(above != NO_EVENT) & ~flags[above]])
        flags[newest] = True
    return flags


def kept_parents(events: pd.DataFrame, keep: Flags) -> pd.Series:
    """Return for each event the id of the innermost kept one around it, or NA."""
    around = ancestry.nearest(events, pd.Series(keep))[ancestry.positions(events["parent"])]
    return pd.Series(around, index=events.index, dtype=INTEGER).where(around != NO_EVENT)


def with_their_kernels(collectives: pd.DataFrame, kernels: pd.DataFrame, kept_kernels: Flags) -> Flags:
    """Tell which collectives to keep. Each goes with the communication kernel that starts nearest to it."""
    is_partner = (kernels["kind"] == "communication").to_numpy(bool)
    if not is_partner.any():
        return np.zeros(len(collectives), bool)
    is_kept = pd.Series(kept_kernels[is_partner]).groupby(kernels["start_ns"].to_numpy("int64")[is_partner]).any()
    nearest = is_kept.index.get_indexer(collectives["start_ns"].to_numpy("int64"), method="nearest")
    return is_kept.to_numpy()[nearest]


def refers_to_kept(ids: pd.Series, keep: Flags) -> Flags:
    """Tell which of these row numbers are those of rows in `keep`. NA is not."""
    return np.append(keep, False)[ancestry.positions(ids)]


def renumbered(ids: pd.Series, keep: Flags) -> pd.Series:
    """Return these row numbers as they are once only the rows in `keep` remain, and NA for the others."""
    new_numbers = np.searchsorted(np.flatnonzero(keep), ancestry.positions(ids))
    return pd.Series(ancestry.as_ids(np.where(refers_to_kept(ids, keep), new_numbers, NO_EVENT)), index=ids.index)
