"""Notes: sentences on what is missing, skipped, repaired or not checked, each with a code for programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from npuprof_nb.model.language import tr_count, translatable

# The code of a note in a file that was stored without codes.
STORED = "stored"


class Damage(NamedTuple):
    """What a note on damage means for a verdict: the `reason` to give, and whether there can be no verdict at all.

    The reason is in English. Give it to `tr` where it is shown.
    """

    reason: str
    spoils_the_split: bool = False


# The codes of the readers' notes after which figures may be wrong.
DAMAGE = {
    "trace_cut_off": Damage(translatable("the trace is cut off")),
    "trace_unreadable": Damage(translatable("the trace cannot be read")),
    "events_left_out": Damage(translatable("damaged events were left out")),
    "kernels_left_out": Damage(translatable("damaged kernels were left out")),
    "file_damaged": Damage(translatable("a file is damaged")),
    "step_marks_left_out": Damage(translatable("the mark of a step is damaged")),
    "steps_missed": Damage(translatable("some steps could not be marked")),
    "launches_ambiguous": Damage(translatable("some kernels cannot be told from another process's")),
    "iteration_missing": Damage(translatable("an iteration's file is missing")),
    "table_cut_off": Damage(translatable("a file may be cut off")),
    "header_repeated": Damage(translatable("a file may hold several captures")),
    "window_without_kernels": Damage(translatable("a window has lost its kernels")),
    "monitor_without_collectives": Damage(translatable("the monitor recorded no collectives")),
    "wider_profile_damaged": Damage(translatable("the profile that it was selected from is damaged")),
    "wider_profile_spoilt": Damage(
        translatable("the profile that it was selected from is damaged"), spoils_the_split=True
    ),
    "slice_missing": Damage(translatable("a slice of a file is missing"), spoils_the_split=True),
}


class Note(str):
    """A sentence for the reader. Its `code` says which kind of note it is, and stays when the wording changes."""

    code: str

    def __new__(cls, code: str, text: str) -> Note:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type[Note], tuple[str, str]]:
        return Note, (self.code, str(self))

    def rewritten(self, rewrite: Callable[[str], str]) -> Note:
        """Return a note of the same code, whose text has gone through `rewrite`."""
        return Note(self.code, rewrite(str(self)))


AddNote = Callable[[Note], None]


def distinct(notes: Iterable[Note]) -> list[Note]:
    """Return the notes in their order, each only once."""
    return list(dict.fromkeys(notes))


def restored(texts: Sequence[str], codes: Sequence[str]) -> list[Note]:
    """Return the notes of a stored file. Where it has no code for each, they all get the code ``stored``."""
    if len(codes) != len(texts):
        return [Note(STORED, text) for text in texts]
    return [Note(code, text) for code, text in zip(codes, texts, strict=True)]


def ran_in_a_graph(count: int) -> Note:
    """Return the note on kernels that a graph replayed, which both readers and analyses can find."""
    return Note(
        "graph_replay",
        tr_count(
            count,
            "{count:,} kernel ran in a graph, which hides its module and operator. Run eagerly to see them.",
            "{count:,} kernels ran in a graph, which hides their modules and operators. Run eagerly to see them.",
        ),
    )
