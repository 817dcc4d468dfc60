"""The events table from flat host intervals: ids, nesting, steps, and links from backward to forward."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from npuprof_nb.model.ancestry import as_ids, positions
from npuprof_nb.model.columns import INTEGER, TEXT, Integers, as_text, coded
from npuprof_nb.model.intervals import by_start, turns
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.timelines import end_ns, positions_around
from npuprof_nb.readers.build import nesting
from npuprof_nb.readers.build.impossible_times import Clock, possible_events
from npuprof_nb.readers.build.marks import STEP_PREFIX, describe_marks
from npuprof_nb.support.threads import together

# The category of the flows from a forward operator to its backward one
BACKWARD_FLOWS = "fwdbwd"
_BACKWARD_WRAPPER = "autograd::engine::evaluate_function"
# These columns may come as categories, which are quicker to sort and to compare. The table has them as text.
_SPELT_OUT = ("name", "kind", "module", "attribute", "level", "input_shapes")


def _integers(column: pd.Series) -> Integers:
    return column.to_numpy("int64")


def _ids(events: pd.DataFrame, rows: Integers) -> pd.arrays.IntegerArray:
    """Return the ids of the events at these positions, with NA for -1."""
    return events["id"].array.take(rows, allow_fill=True)


def of_kind(events: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Return the events of one kind, with only the columns that place them, since the others are dear to copy."""
    rows = np.flatnonzero(among(events["kind"], [kind]))
    return events[["id", "process", "thread", "start_ns", "duration_us"]].take(rows)


def parents(events: pd.DataFrame) -> pd.Series:
    """Return the id of each event's innermost container among `events`."""
    return pd.Series(_ids(events, nesting.container_positions(events)), index=events.index)


def enclosing(events: pd.DataFrame, points: pd.DataFrame) -> pd.Series:
    """Return the id of the innermost of `events` around each point. Points have process, thread and start_ns."""
    return pd.Series(_ids(events, positions_around(events, points)), index=points.index)


def checked_events(raw: pd.DataFrame, note: AddNote, clock: Clock | None = None) -> pd.DataFrame:
    """Return `build_events` of the rows whose times are possible, with notes on what was left out or mended."""
    raw = _in_order(possible_events(raw, note, clock))  # This lets go of the rows as they came.
    return _nested(raw, note)


def build_events(raw: pd.DataFrame) -> pd.DataFrame:
    """Sort and nest rows with process, thread, kind, name, start_ns and duration_us. Other columns are kept.

    Steps and modules are told by name. `sequence` and `forward_thread`, where present, give `forward` and `with_grad`.
    """
    return _nested(_in_order(raw))


def _in_order(raw: pd.DataFrame) -> pd.DataFrame:
    order = by_start(_integers(raw["start_ns"]), raw["duration_us"].to_numpy())
    return raw.take(order).reset_index(drop=True)


def _nested(events: pd.DataFrame, note: AddNote | None = None) -> pd.DataFrame:
    """Return sorted events with their ids and links. With `note`, Python calls that never returned are ended."""
    frames = np.flatnonzero(among(events["kind"], ["python"] if note else []))
    name_codes, distinct = pd.factorize(events["name"])
    names = [*distinct.tolist(), ""]  # The last is for the events without a name, whose code is -1.
    events["name"] = coded(names, np.where(name_codes < 0, len(names) - 1, name_codes))
    describe_marks(events, names, name_codes)
    events["id"] = as_ids(np.arange(len(events)))

    jobs = (nesting.parent_positions, _spelt_out, _links_by_sequence, partial(nesting.unclosed_frames, frames))
    parent, texts, links, unclosed = together([partial(job, events.copy(deep=False)) for job in jobs], len(events))
    if note and len(unclosed):
        events.loc[unclosed.index, "duration_us"] = unclosed
        text = tr_count(
            len(unclosed),
            "{count:,} Python call has no recorded return, and is taken to end with its caller.",
            "{count:,} Python calls have no recorded return, and are taken to end with their callers.",
        )
        note(Note("frames_left_open", text))
        parent = nesting.parent_positions(events)
    for name, column in (texts | {"parent": as_ids(parent)} | links).items():
        events[name] = column
    return events.drop(columns=["sequence", "forward_thread"], errors="ignore")


def _spelt_out(events: pd.DataFrame) -> dict[str, pd.Series]:
    return {name: as_text(events[name]) for name in _SPELT_OUT if name in events}


def _links_by_sequence(events: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns `forward` and, where operators are numbered, `with_grad`."""
    if "sequence" not in events:
        return {"forward": pd.Series(index=events.index, dtype=INTEGER)}
    return {"forward": _forward_by_sequence(events), "with_grad": _with_grad(events)}


def _with_grad(events: pd.DataFrame) -> pd.Series:
    """Tell which operators ran with autograd on, or NA if none is numbered. Only those and backward ones are."""
    has_number = (events["sequence"] >= 0).fillna(False)
    if not has_number.any():
        return pd.Series(index=events.index, dtype="boolean")
    is_backward = (events["forward_thread"] > 0).fillna(False)
    return (has_number & ~is_backward).astype("boolean")


def _forward_by_sequence(events: pd.DataFrame) -> pd.Series:
    """Return for each backward operator the id of the forward one that has its sequence number.

    Several forward operators show one sequence number. The last of them is the one that used it. Each thread counts
    for itself, so what autograd's own thread recomputes must not be taken for the forward pass of the program's.
    """
    has_number = (events["sequence"] >= 0).fillna(False)
    numbered = events.loc[has_number, ["id", "process", "thread", "sequence", "forward_thread"]]
    is_backward = (numbered["forward_thread"] > 0).fillna(False)
    number = [numbered["process"], numbered["sequence"]]
    forward_ids = numbered["id"].mask(is_backward)
    latest_forward = forward_ids.groupby(number).ffill()
    is_on_autograds_thread = numbered["thread"].isin(numbered.loc[is_backward, "thread"].unique())
    if (is_on_autograds_thread & ~is_backward).any() and not is_on_autograds_thread.all():
        # PyTorch numbers its threads as they first record, so the program's has the lowest number.
        forward_thread = numbered["forward_thread"].where(is_backward)
        is_of_the_program = (forward_thread == forward_thread.min()).fillna(False)
        of_the_program = forward_ids.mask(is_on_autograds_thread).groupby(number).ffill()
        latest_forward = of_the_program.where(is_of_the_program).fillna(latest_forward)
    return latest_forward.where(is_backward).reindex(events.index)


def flow_ends(flows: pd.DataFrame, category: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the starts and the finishes of a category's complete flows, row by row, from a trace's `flows`.

    Flows that share an id pair up in order, and one start may have several finishes.
    """
    ids = flows["id"].to_numpy("int64", na_value=-1)
    is_wanted = (flows["cat"] == category).to_numpy() & (ids >= 0)
    starts, finishes = (np.flatnonzero(is_wanted & (flows["ph"] == phase).to_numpy()) for phase in "sf")
    starts = starts[np.argsort(ids[starts], kind="stable")]
    start_count = np.bincount(ids[starts], minlength=ids.max(initial=0) + 1)
    first_start = np.cumsum(start_count) - start_count
    finishes = finishes[start_count[ids[finishes]] > 0]
    finish_id = ids[finishes]
    # The nth finish of an id takes the nth start of that id, or the last one where there are fewer.
    turn = np.minimum(turns(finish_id), start_count[finish_id] - 1)
    places = flows[["process", "thread", "start_ns"]]
    its_starts = starts[first_start[finish_id] + turn]
    return places.take(its_starts).reset_index(drop=True), places.take(finishes).reset_index(drop=True)


def link_backward_flows(events: pd.DataFrame, flows: pd.DataFrame) -> None:
    """Set `forward` from those of a trace's flows that start in a forward operator and finish in its backward one."""
    starts, finishes = flow_ends(flows, BACKWARD_FLOWS)
    if len(starts):
        operators = enclosing(of_kind(events, "operator"), pd.concat([starts, finishes], ignore_index=True))
        set_forward(events, operators[: len(starts)], operators[len(starts) :].set_axis(starts.index))


def set_forward(events: pd.DataFrame, forward: pd.Series, backward: pd.Series) -> None:
    """Set `forward` from pairs of event ids, also on the autograd engine's range around each backward operator."""
    pairs = pd.DataFrame({"forward": forward, "backward": backward}).dropna()
    forward_ids, backward_ids = _integers(pairs["forward"]), _integers(pairs["backward"])
    parent = positions(events["parent"])[backward_ids]
    parent_name = pd.Series(events["name"].array.take(parent, allow_fill=True), dtype=TEXT)
    is_wrapped = parent_name.str.startswith(_BACKWARD_WRAPPER).to_numpy(bool, na_value=False)
    linked = positions(events["forward"]).copy()
    linked[backward_ids] = forward_ids
    linked[parent[is_wrapped]] = forward_ids[is_wrapped]
    events["forward"] = as_ids(linked)


def step_ranges(events: pd.DataFrame) -> pd.DataFrame:
    """Return the step events in order, with their numbers as `step`."""
    steps = events.take(np.flatnonzero(among(events["kind"], ["step"])))
    return steps.assign(step=steps["name"].str.removeprefix(STEP_PREFIX).astype(INTEGER))


def step_at(events: pd.DataFrame, instants: pd.Series) -> pd.Series:
    """Return the host step under way at each instant, on whichever thread. A step lasts until the next begins."""
    steps = step_ranges(events)
    if steps.empty:
        return pd.Series(index=instants.index, dtype=INTEGER)
    times = _integers(instants.fillna(np.iinfo("int64").min))  # An unknown instant is before every step.
    position = np.searchsorted(_integers(steps["start_ns"]), times, side="right") - 1
    has_successor = (steps["step"].shift(-1) == steps["step"] + 1).fillna(False).to_numpy(bool)
    is_after_its_end = times > end_ns(steps)[position]
    position[is_after_its_end & ~has_successor[position]] = -1
    return pd.Series(steps["step"].array.take(position, allow_fill=True), index=instants.index)


def launching_step(events: pd.DataFrame, launchers: pd.Series) -> pd.Series:
    """Return the step in which each of these events began. A kernel belongs to it, however much later it runs."""
    rows = _integers(launchers.fillna(-1))
    began = pd.Series(events["start_ns"].array.take(rows, allow_fill=True), index=launchers.index)
    step = step_at(events, began)
    marks_by_process = _marks_by_process(events)
    if len(marks_by_process) > 1:  # Merged processes each go by their own marks.
        process = pd.Series(events["process"].array.take(rows, allow_fill=True), index=launchers.index)
        for number, marks in marks_by_process.items():
            step = step.mask(process.isin([number]), step_at(marks, began))
    return step


def _marks_by_process(events: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """Return each process's marks of steps, with those that became ranges because another process had the name."""
    marks = events[["process", "name", "start_ns", "duration_us"]].take(
        np.flatnonzero(among(events["kind"], ["step", "range"]))
    )
    marks = marks[marks["name"].str.fullmatch(rf"{STEP_PREFIX}\d{{1,18}}")].drop_duplicates(["process", "name"])
    return dict(iter(marks.assign(kind="step").groupby("process")))


def launch_table(launchers: pd.Series) -> pd.DataFrame | None:
    """Return the launches table, from each kernel's event id, or None where there are kernels and none has one."""
    known = launchers.dropna()
    if known.empty and not launchers.empty:
        return None
    return pd.DataFrame({"kernel": known.index, "event": known.array})


def mean_step_us(events: pd.DataFrame, kernels: pd.DataFrame) -> float | None:
    """Return the mean length on the host of the steps that have kernels, or None if there are none."""
    steps = step_ranges(events)
    lengths = steps.loc[steps["step"].isin(kernels["step"].dropna()), "duration_us"]
    if lengths.empty:
        return None
    return float(lengths.mean())


def self_time_us(events: pd.DataFrame) -> pd.Series:
    """Return each event's duration less that of its children among `events`."""
    total_by_parent = events["duration_us"].groupby(parents(events)).sum()
    children_us = events["id"].map(total_by_parent).astype("float64").fillna(0)
    return (events["duration_us"] - children_us).clip(lower=0).round(3)
