"""Notes: sentences on what is missing, skipped, repaired or not checked, each with a code for programs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

# The code of a note in a file that was stored without codes.
STORED = "stored"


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
        f"{count:,} kernel(s) ran in a graph, which hides their modules and operators. Run eagerly to see them.",
    )
