"""Checks that the files are whole, and that every task in them is accounted for."""

from __future__ import annotations

from contextlib import suppress

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model.audit import Outcome, damage, noted_damage, ok
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.model.notes import DAMAGE, Note
from npuprof_nb.model.received import for_a_recipient
from npuprof_nb.model.tables import TABLES
from npuprof_nb.model.units import duration

# The tables that a verdict and its findings rest on.
_TABLES = ("kernels", "step_trace", "op_statistic", "collectives", "links", "memory", "operator_memory")
# Lost tasks are a trifle up to this share of the kernels, by number and by time. Beyond the next they spoil the split.
_TRIFLING_SHARE = 0.001
_SPOILING_SHARE = 0.1


def files(analyses: Analyses) -> Outcome:
    """Check that no file is cut off, unreadable or repaired."""
    unreadable = unreadable_tables(analyses)
    notes = [note for note in analyses.files.notes() if note.code in DAMAGE]
    if analyses.stated.cut_off:
        cut = Note("trace_cut_off", tr("The trace is cut off. Copy or export it again."))
        if analyses.stated.origin.is_received:
            cut = for_a_recipient(cut)
        cut = next((note for note in notes if note.code == cut.code), cut)
        return damage(tr("the trace is cut off"), cut, spoils_the_split=True)
    if notes:
        return noted_damage(max(notes, key=lambda note: DAMAGE[note.code].spoils_the_split))
    for name, note in unreadable.items():
        return damage(tr("the file of {what} is damaged", what=tr(TABLES[name].holds)), note)
    return ok(tr("No file that was read is cut off or damaged."))


def unreadable_tables(analyses: Analyses) -> dict[str, Note]:
    """Return a note for each table whose file is damaged, by the table's name."""
    notes = {}
    for name in _TABLES:
        try:
            with suppress(MissingDataError):
                analyses.table(name, missing_ok=True)
        except ReadError as error:
            notes[name] = Note("file_damaged", str(error))
    return notes


def tasks(analyses: Analyses) -> Outcome:
    """Check that each of the device's tasks is among the kernels, or was left out for a harmless reason."""
    kernels = analyses.kernels
    text = tr_count(len(kernels), "{count:,} task is kept.", "{count:,} tasks are kept.")
    left_out = analyses.usable("left_out")
    if left_out is None or left_out.empty:
        return ok(sentences(text, tr("None is left out.")))
    counts = left_out.groupby("reason", sort=False)["count"].sum()
    kinds = (tr("{count:,} {tasks}", count=count, tasks=tr(str(reason))) for reason, count in counts.items())
    text = sentences(text, tr("Left out: {tasks}.", tasks=tr("; ").join(kinds)))
    lost = left_out[left_out["effect"] == "lost"]
    if lost.empty:
        return ok(text)
    lost_count, lost_us = lost["count"].sum(), lost["total_us"].clip(lower=0).sum()
    if lost_us:
        text = sentences(text, tr("Those that may be work take {time}.", time=duration(lost_us)))
    share = max(lost_count / max(len(kernels), 1), lost_us / max(kernels["duration_us"].sum(), 1))
    if share <= _TRIFLING_SHARE:
        return ok(text)
    reason = tr("{count:,} of the device's tasks could not be used", count=lost_count)
    return damage(reason, Note("tasks_lost", text), spoils_the_split=share > _SPOILING_SHARE)
