"""Words for the reader of a saved file or a redacted report, who has neither the job nor the capture's files."""

from __future__ import annotations

from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.notes import STORED, Note

# What such a reader can ask for
ANOTHER = translatable("another profile")
WHOLE_FOLDER = translatable("the capture's whole folder")
ORIGINALS = translatable("the profiler's original files")
UNDAMAGED = translatable("a profile from whole, undamaged files")
MORE_STEPS = translatable("a profile of more steps")
LATER_STEPS = translatable("a profile of later steps")
MARKED_STEPS = translatable("a profile in which prof.step() ends each step")
EAGER_RUN = translatable("a profile of an eager run")
SNAPSHOT = translatable("a snapshot with its history and stacks")
PROFILE_OF_THE_RUN = translatable("a profile of the run")
ALL_RANKS = translatable("the profiles of all ranks")
RANKS_OWN = translatable("the ranks' own profiles")

# The notes that can end in a remedy for whoever has the job or its files. For each code: what all notes of that code
# say without it, and what to ask for, if anything.
_WITHOUT_REMEDY: dict[str, tuple[str, str | None]] = {
    "trace_cut_off": (translatable("The trace is cut off, so counts and totals may be too low."), UNDAMAGED),
    "trace_unreadable": (translatable("The capture's trace could not be read."), UNDAMAGED),
    "table_cut_off": (translatable("A file of the capture ends within a line, so rows may be missing."), UNDAMAGED),
    "file_damaged": (translatable("A file of the capture is damaged, and what it held is left out."), UNDAMAGED),
    "slice_missing": (translatable("A part of the capture's files is missing, so totals are too low."), UNDAMAGED),
    "iteration_missing": (translatable("An iteration lacks its msprof file, and is left out."), UNDAMAGED),
    "window_without_kernels": (translatable("A window has no kernels, so its steps are left out."), UNDAMAGED),
    "impossible_times": (translatable("Some rows of the capture's files have impossible times."), ORIGINALS),
    "snapshot_unreadable": (translatable("The capture's snapshot could not be read."), UNDAMAGED),
    "memory_record_unreadable": (translatable("What the kit recorded of memory could not be read."), UNDAMAGED),
    "info_unreadable": (translatable("A file that describes the capture could not be read."), None),
    "wider_profile_damaged": (translatable("The profile that this was selected from is damaged."), UNDAMAGED),
    "wider_profile_spoilt": (translatable("The profile that this was selected from is damaged."), UNDAMAGED),
    "encoding_guessed": (translatable("A file's encoding was guessed, so names may look wrong."), None),
    "files_left_aside": (translatable("Some files beside the capture were left aside."), None),
    "file_stands_in": (translatable("A file under another name stood in for one of the capture's."), None),
    "launches_ambiguous": (
        translatable("The trace merges processes, so the launch and the module of some kernels are unknown."),
        translatable("each process's own trace"),
    ),
    "cluster_summary": (
        translatable("These are msprof-analyze's figures of a job, which have no kernels and no host times."),
        RANKS_OWN,
    ),
    "no_device_activity": (translatable("The machine had a GPU, but device data is absent from the trace."), ANOTHER),
    "monitor_without_kernels": (
        translatable("The monitor recorded no kernels, so the device's time cannot be split."),
        ANOTHER,
    ),
    "monitor_without_collectives": (
        translatable("The monitor recorded no collectives, so their time may count as free."),
        ANOTHER,
    ),
    "no_history": (translatable("The snapshot has no history, so it shows only the end."), SNAPSHOT),
    "graph_replay": (translatable("Some kernels ran in a graph, which hides their modules and operators."), EAGER_RUN),
    "no_step_marked": (translatable("No step was marked, so figures are totals."), MARKED_STEPS),
    "steps_missed": (translatable("Some steps could not be marked."), MARKED_STEPS),
    "work_after_last_step": (
        translatable("More work followed the last recorded step, and cannot be told from it, so figures are totals."),
        ANOTHER,
    ),
    "late_step_call": (translatable("prof.step() came late, so the optimizer's steps were counted at first."), None),
    "other_optimizers": (translatable("Steps followed the first optimizer, while another stepped too."), None),
    "forward_steps": (translatable("Each call of the outermost module counts as a step."), None),
    "gradients_without_optimizer": (
        translatable("A gradient was taken, but no optimizer was seen to step, so steps may be missing."),
        MARKED_STEPS,
    ),
    "schedule_began_late": (translatable("The schedule began one step late."), None),
    "first_steps_only": (translatable("Only the first steps were recorded."), LATER_STEPS),
    "setting_not_followed": (translatable("The capture could not follow all of its settings."), None),
    "snapshot_missing": (translatable("No snapshot was taken."), None),
    "other_framework": (translatable("MindSpore was imported too, but only torch was recorded."), None),
    "target_changed": (translatable("MindSpore's device target changed, so its work may be missing."), ANOTHER),
    "other_cards": (translatable("The program also worked on other cards, whose kernels may be missing."), ANOTHER),
    "server_steps": (translatable("The server may have recorded any number of steps."), None),
    "server_stages": (translatable("The server wrote a trace for each stage, and this is decoding."), None),
    "server_files_doubtful": (translatable("This may be an earlier capture, whose files came late."), ANOTHER),
    # Those below reach such a reader only among a job's notes.
    "rank_unreadable": (translatable("A rank's files could not be read."), UNDAMAGED),
    "worker_failed": (translatable("A rank's files could not be read."), None),
    "rank_unknown": (translatable("A profile of no known rank is left out."), None),
    "unreadable_copy": (translatable("A copy of a rank's profile could not be read."), None),
    "ranks_numbered": (translatable("The profiles do not say their ranks, and were numbered in order."), None),
    "cluster_summary_unused": (translatable("The ranks' own profiles were read, and not the vendor's summary."), None),
    "launches_without_kernels": (
        translatable("Some launches have no kernel, so the device's time is undercounted."),
        ANOTHER,
    ),
    "graph_capture": (translatable("Most launches only record a graph, and run nothing."), LATER_STEPS),
    "unrecorded_work": (translatable("The device may have run work that was not recorded."), ANOTHER),
    "phase_unknown": (translatable("The phase of some steps is unknown."), None),
}


def ask_for(what: str) -> str:
    """Return the sentence that sends the reader to the sender. `what` is in the present language."""
    return tr("Ask the sender of this file for {what}.", what=what)


def own_or_asked(info: Info | None, own: str, wanted: str) -> str:
    """Return `own`, a remedy for whoever has the job and its files, or else ask for `wanted`, which is a message."""
    if info is not None and info.origin.is_received:
        return ask_for(tr(wanted))
    return own


def own_or_all_ranks(info: Info, own: str, then: str) -> str:
    """Return `own`, which says to profile all ranks, or else ask for their profiles, and say what to do `then`."""
    if info.origin.is_received:
        return sentences(ask_for(tr(ALL_RANKS)), then)
    return own


def for_a_recipient(note: Note) -> Note:
    """Return the note without any remedy that needs the job or its files. The code stays."""
    if note.code not in _WITHOUT_REMEDY:
        return note
    fact, wanted = _WITHOUT_REMEDY[note.code]
    return Note(note.code, sentences(tr(fact), wanted and ask_for(tr(wanted))))


def on_uncoded_notes(notes: list[Note]) -> list[Note]:
    """Return a note if some were stored without a code, since nothing then tells which of them hold a remedy."""
    if not any(note.code == STORED for note in notes):
        return []
    text = tr("Some of these notes were written before this file was saved. Any remedy in them is for its sender.")
    return [Note(STORED, text)]


def damaged(holds: str) -> str:
    """Return the error for a table whose file the sender could not read. `holds` is its `Table.holds`."""
    return sentences(tr("The capture's file of {what} is damaged.", what=tr(holds)), ask_for(tr(UNDAMAGED)))


def unavailable(holds: str) -> str:
    """Return the error for a table that the sender's profile had refused to give."""
    text = tr("This file holds no {what}, which the profile that it was made from could not give.", what=tr(holds))
    return sentences(text, ask_for(tr(ORIGINALS)))
