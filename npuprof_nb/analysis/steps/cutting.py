"""The parts of the steps that lie in a range or in a stretch of time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis import stretches
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.launching_threads import THREAD
from npuprof_nb.analysis.host.range_calls import no_ranges, range_calls
from npuprof_nb.analysis.host.ranges import Launched
from npuprof_nb.analysis.steps import narrowing
from npuprof_nb.analysis.steps.flaws import CUT
from npuprof_nb.analysis.steps.gaps import idle_gaps
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN, measured
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import needs
from npuprof_nb.model.arguments import did_you_mean, number_within, shown
from npuprof_nb.model.columns import INTEGER, TEXT, Flags
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import remedy_or_else
from npuprof_nb.model.tables import conform
from npuprof_nb.model.timelines import end_ns, require_start_times, spans

_BUSY = ["computing_us", "exposed_communication_us"]
# A range around a whole step misses a little of its time, since it is entered after the step begins.
_SHARE_OF_A_WHOLE_STEP = 0.99
_ROUNDING_US = 0.002
_MOST_NAMES_COMPARED = 2000


@dataclass(frozen=True)
class Part:
    """What to keep of the timeline.

    Attributes
    ----------
    turns
        The device, start and end of each stretch of the devices' time.
    tasks
        For each kernel, whether it is kept.
    work
        The rows of `Analyses.work` that fill those stretches.
    window
        The start and end of the time that was asked for, as one row, or None for all of it.
    calls
        The `range_calls` of the range that was asked for, or None.
    """

    turns: pd.DataFrame
    tasks: Flags
    work: pd.DataFrame
    window: pd.DataFrame | None = None
    calls: pd.DataFrame | None = None


@dataclass(frozen=True)
class Cut:
    """The tables ``steps`` and ``gaps`` of a `part`, whether each step `is_cut`, and which kernels are its `tasks`."""

    part: Part
    steps: pd.DataFrame
    gaps: pd.DataFrame
    is_cut: Flags
    tasks: Flags


def everything(analyses: Analyses) -> Part:
    """Return the whole timeline as a part."""
    first_ns, last_ns = _extent(analyses)
    rows = analyses.steps.rows
    bounds = _bounds(require_start_times(rows))
    devices = pd.concat([rows["device"], analyses.kernels["device"]]).fillna(UNKNOWN).astype("int64").unique()
    turns = pd.DataFrame({"device": devices, "start": min([first_ns, *bounds["start"].nsmallest(1)])})
    turns["end"] = max([last_ns, *bounds["end"].nlargest(1)])
    return Part(turns, np.ones(len(analyses.kernels), bool), analyses.work)


def _extent(analyses: Analyses) -> tuple[int, int]:
    """Return the instants at which the timeline's axis begins and ends. Python's calls do not count."""
    events, kernels, _ = analyses.timeline_tables()
    shown_events = events.loc[events["kind"] != "python", ["start_ns", "duration_us"]]
    start, end = np.concatenate([spans(shown_events), spans(kernels)], axis=1)
    if not len(start):
        raise MissingDataError(tr("This profile has neither kernels nor operators to select from."))
    return int(start.min()), int(end.max())


def in_range(analyses: Analyses, name: str) -> Part:
    """Return the kernels that the calls of a range launched, and the time that was their turn."""
    all_calls = range_calls(analyses)
    calls = all_calls[all_calls["name"] == name]
    if calls.empty:
        raise _no_such_range(name, all_calls, analyses.stated)
    require_start_times(analyses.kernels)
    launched = Launched.of(analyses, all_calls)
    if launched is None or len(launched.unknown(calls)):
        how = remedy_or_else(
            analyses.stated,
            needs.HOST,
            usual=tr("Capture with --level L1 and without graphs, or select by start_us and end_us."),
            otherwise=tr("A graph hides that at any level. Selecting by start_us and end_us always works."),
        )
        absence = tr("Which kernels the range {range} launched is unknown.", range=shown(name))
        raise MissingDataError(sentences(absence, how))
    outermost = stretches.merged(calls.assign(name=0), ["name", *THREAD])
    tasks = np.zeros(len(analyses.kernels), bool)
    tasks[launched.tasks(outermost)[1]] = True
    turns = launched.turns(outermost, launched.kernels(outermost))[["device", "start", "end"]]
    return Part(turns, tasks, analyses.work[tasks[analyses.work.index]], calls=calls)


def _no_such_range(name: str, calls: pd.DataFrame, info: Info) -> Exception:
    hint = did_you_mean(name, calls["name"].unique()[:_MOST_NAMES_COMPARED].tolist())
    if not hint and not calls["is_users"].any():
        return no_ranges(info)
    return OptionError(f"This profile has no range {shown(name)}.{hint or ' p.ranges() lists them.'}")


def in_time(analyses: Analyses, part: Part, start_us: float | None, end_us: float | None) -> Part:
    """Return what of a part lies between two times on the timeline's axis. Kernels go by their starts."""
    origin_ns, last_ns = _extent(analyses)
    # A step can begin before the first event that was recorded, and end after the last.
    start, end = min([origin_ns, *part.turns["start"].nsmallest(1)]), max([last_ns, *part.turns["end"].nlargest(1)])
    if start_us is not None:
        start = origin_ns + round(1000 * number_within("start_us", start_us, 0, (last_ns - origin_ns) / 1000))
    if end_us is not None and origin_ns + 1000 * end_us < end:
        end = origin_ns + round(1000 * end_us)
    turns = part.turns.assign(start=part.turns["start"].clip(lower=start), end=part.turns["end"].clip(upper=end))
    began = analyses.kernels["start_ns"].to_numpy("int64")
    tasks = part.tasks & (began >= start) & (began < end)
    window = pd.DataFrame({"start": [start], "end": [end]})
    return Part(turns[turns["end"] > turns["start"]], tasks, part.work, window, part.calls)


def cut(analyses: Analyses, steps: pd.DataFrame, part: Part, *, only: pd.DataFrame | None) -> Cut | None:
    """Cut rows of ``steps`` to a part, and keep those of them that are in `only`. Return None if nothing is left.

    Where the steps have no ids, or the part lies outside all of them, each device gets one row without an id.
    """
    require_start_times(steps)
    kernels = analyses.kernels[["device"]].assign(step=analyses.steps.step_of(analyses.kernels))
    is_work = (analyses.kernels["kind"] != "copy").to_numpy(bool)
    turns = part.turns.reset_index(drop=True)
    pieces = stretches.clipped(turns, _bounds(steps)).rename_axis("turn").reset_index()
    gaps = analyses.gaps
    if pieces.empty and only is None and not analyses.is_selection:
        steps, gaps = _outside_the_steps(analyses, turns[turns["device"].isin(_bounds(steps)["device"])])
        pieces = stretches.clipped(turns, _bounds(steps)).rename_axis("turn").reset_index()
    pieces["window"] = _bounds(steps)["window"].reindex(pieces["bound"]).to_numpy()
    has_ids = bool(steps["step"].notna().any())
    if not has_ids:
        pieces["bound"] = pieces.groupby(TIMELINE)["bound"].transform("min")
    elif part.calls is not None:
        pieces["bound"] = _without_slivers(pieces, steps.index[_has_any(steps, kernels[part.tasks & is_work])])
    tasks = part.tasks
    if only is not None:
        pieces = pieces[pieces["bound"].isin(only.index)]
        tasks = tasks & narrowing.in_steps(kernels, only)
    gaps = gaps_within(gaps, pieces, steps)
    rows = _measured(steps, pieces, part.work, gaps)
    if rows.empty:
        return None

    before = steps.loc[rows.index]
    if not has_ids:
        is_whole = np.zeros(len(rows), bool)
        rows = rows.assign(phase=pd.NA, batch=pd.NA, tokens=pd.NA)
    elif part.calls is None:
        is_whole = (rows["step_us"] >= before["step_us"] - _ROUNDING_US).to_numpy()
        tasks = tasks | narrowing.in_steps(kernels, rows[is_whole])
    else:
        has_its_time = rows["step_us"] >= _SHARE_OF_A_WHOLE_STEP * before["step_us"]
        is_whole = has_its_time.to_numpy() & ~_has_any(rows, kernels[~tasks & is_work])
    flaw = rows["flaw"].astype(TEXT).mask(rows["flaw"].isna() & ~is_whole, CUT)
    start_is_seen = rows["start_is_seen"] | (rows["start_ns"] > before["start_ns"]).astype(bool)
    rows = rows.assign(flaw=flaw, complete=rows["complete"] & is_whole, start_is_seen=start_is_seen)
    if part.calls is not None:  # Its kernels go by their ids from now on, since their times no longer tell the step.
        rows["source"] = "range"
    return Cut(part, conform("steps", rows), gaps.drop(columns="bound"), ~is_whole, tasks)


def _bounds(steps: pd.DataFrame) -> pd.DataFrame:
    """Return the device, window, start and end of rows of ``steps``, as plain integers."""
    bounds = steps[TIMELINE].fillna({"device": UNKNOWN, "window": 0}).astype("int64")
    end = end_ns(steps.assign(duration_us=narrowing.span_us(steps)))
    return bounds.assign(start=steps["start_ns"].to_numpy("int64"), end=end)


def _outside_the_steps(analyses: Analyses, turns: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a row of ``steps`` for each device, which spans its turns, and the gaps in those rows."""
    spanned = turns.groupby("device").agg(start_ns=("start", "min"), end=("end", "max")).reset_index()
    work = analyses.work
    nearest = np.searchsorted(work["start"].to_numpy(), spanned["start_ns"].to_numpy()).clip(max=len(work) - 1)
    rows = spanned[["start_ns"]].assign(
        device=spanned["device"].astype(INTEGER).mask(spanned["device"] == UNKNOWN),
        step_us=(spanned["end"] - spanned["start_ns"]) / 1000,
        complete=True,
        source="kernels",
        window=pd.array(work["window"].to_numpy()[nearest], INTEGER),
        flaw=pd.Series(dtype=TEXT),
        start_is_seen=True,
    )
    rows = conform("steps", rows)
    return rows, idle_gaps(analyses.kernels, work, rows, analyses.host_trace(), on_cpu=not analyses.backend.has_device)


def _has_any(steps: pd.DataFrame, kernels: pd.DataFrame) -> Flags:
    """Tell which rows of ``steps`` have any of these kernels."""
    return narrowing.in_steps(steps, kernels.drop_duplicates())


def _without_slivers(pieces: pd.DataFrame, with_kernels: pd.Index) -> pd.Series:
    """Return the row of ``steps`` for each piece of a range's turn.

    A turn can reach a little into a step in which the range launches nothing. Such a piece goes to the step of the
    turn's kernels, or where it has none, to that of its longest piece.
    """
    own = pieces["bound"].astype(INTEGER).where(pieces["bound"].isin(with_kernels)).groupby(pieces["turn"])
    longest = (pieces["end"] - pieces["start"]).groupby(pieces["turn"]).idxmax()
    of_longest = pieces["turn"].map(pieces["bound"].loc[longest].set_axis(longest.index))
    return own.ffill().fillna(own.bfill()).fillna(of_longest).astype("int64")


def gaps_within(gaps: pd.DataFrame, pieces: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Return the parts of the gaps within pieces of steps, with the `bound` of each piece and the id of that step."""
    start, end = spans(gaps)
    timed = gaps.assign(device=gaps["device"].fillna(UNKNOWN).astype("int64"), start=start, end=end)
    parts = stretches.clipped(timed, pieces).reset_index(drop=True)
    bound = pieces["bound"].reindex(parts["bound"]).to_numpy("int64")
    of_step = steps[["step", "device"]].reindex(bound)
    parts = parts.assign(
        start_ns=parts["start"],
        duration_us=(parts["end"] - parts["start"]) / 1000,
        step=of_step["step"].array,
        device=of_step["device"].array,
        bound=bound,
    )
    return conform("gaps", parts.drop(columns=["start", "end"]))


def gaps_of_steps(gaps: pd.DataFrame, steps: pd.DataFrame) -> pd.DataFrame:
    """Return the parts of the gaps within these rows of ``steps``, with their ids."""
    return gaps_within(gaps, _bounds(steps).assign(bound=steps.index), steps).drop(columns="bound")


def _measured(steps: pd.DataFrame, pieces: pd.DataFrame, work: pd.DataFrame, gaps: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of ``steps`` with the split of their pieces. Time in which only other work ran does not count."""
    by_step = measured(pieces, work).groupby("bound")
    times = by_step[[*_BUSY, "overlapped_us"]].sum()
    times["free_us"] = gaps.groupby("bound")["duration_us"].sum().reindex(times.index, fill_value=0.0)
    times["step_us"] = times[[*_BUSY, "free_us"]].sum(axis=1)
    times = times.round(3).assign(
        start_ns=by_step["start"].min(), span_us=(by_step["end"].max() - by_step["start"].min()) / 1000
    )
    times = times[times["step_us"] > 0]
    return steps.loc[times.index].assign(**times)
