"""The steps of a recording, from the ranges ``step N`` that torch_npu opens on the host and on the device."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.marks import STEP_PREFIX
from npuprof_nb.readers.formats.msmonitor.records import Records

_PREFIX = "step "
_UNPLACED = Note(
    "step_marks_unused",
    translatable(
        "The marks of steps are kept as plain ranges: their numbers repeat, or neither a mark on the device nor a "
        "launch tells which kernels are theirs."
    ),
)


def assign_steps(
    records: Records, tasks: pd.DataFrame, events: pd.DataFrame, launchers: pd.Series, note: AddNote
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the step of each task, and the events, in which the marks of those steps are now of the kind ``step``.

    A task is in the step whose mark on the device is open as it starts. For want of such marks, its launch tells.
    """
    on_host = _step_marks(events[events["kind"] == "range"])
    marks, instants = _step_marks(records.device_marks), tasks["start_ns"]
    marks = marks[marks["device"].isin(marks["device"].iloc[:1])]
    if marks.empty:
        marks = on_host
        instants = launchers.map(events["start_ns"]).astype(INTEGER)
    if marks["step"].duplicated().any() or (len(marks) and len(tasks) and instants.isna().all()):
        note(_UNPLACED.rewritten(tr))
        marks = marks.iloc[:0]
    if skipped := int((marks["step"].diff() - 1).clip(lower=0).sum()):
        text = tr_count(
            skipped,
            "The mark of {count:,} step is missing, and perhaps its kernels too.",
            "The marks of {count:,} steps are missing, and perhaps their kernels too.",
        )
        note(Note("step_marks_left_out", text))
    if len(marks) and len(tasks):
        marks = _whole(marks, instants.dropna(), records, note)

    step = host_events.step_at(marks, instants)
    if instants.hasnans:  # A task without a launch is in the step that its neighbours share.
        shared = step.ffill().where((step.ffill() == step.bfill()).fillna(False))
        step = step.mask(instants.isna(), shared)
    kept = on_host[on_host["step"].isin(marks["step"])].drop_duplicates("step")
    events = events.copy()
    for column in ("name", "kind"):
        events.loc[kept.index, column] = kept[column].array
    return step, events


def _step_marks(marks: pd.DataFrame) -> pd.DataFrame:
    """Return the marks that are of steps, in order of time, as step events with their number in `step`."""
    is_step = marks["name"].str.fullmatch(rf"{_PREFIX}[0-9]{{1,18}}").fillna(False) & marks["domain"].isin(["default"])
    steps = marks[is_step & marks["start_ns"].notna() & (marks["duration_us"] > 0)].sort_values("start_ns")
    number = steps["name"].str.removeprefix(_PREFIX)
    kind = pd.Series("step", index=steps.index, dtype=TEXT)
    return steps.assign(step=number.astype(INTEGER), name=STEP_PREFIX + number, kind=kind)


def _whole(marks: pd.DataFrame, instants: pd.Series, records: Records, note: AddNote) -> pd.DataFrame:
    """Return the marks without those that reach beyond the tasks, at an end where records may have been lost."""
    is_doubtful = pd.Series(False, index=marks.index)
    if records.may_lack_start:
        is_doubtful |= marks["start_ns"].to_numpy("int64") < instants.min()
    if records.may_lack_end:
        is_doubtful |= end_ns(marks) > instants.max()
    if is_doubtful.any():
        first = marks.loc[is_doubtful, "step"].iloc[0]
        text = tr_count(
            is_doubtful.sum(),
            "The marked step {first} is kept as a plain range, since the files may begin or end within it.",
            "{count:,} marked steps, from step {first}, are kept as plain ranges, since the files may begin or "
            "end within them.",
            first=first,
        )
        note(Note("step_marks_unused", text))
    return marks[~is_doubtful]
