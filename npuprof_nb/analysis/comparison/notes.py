"""What qualifies a comparison's figures, each note under the names of the profiles that it is about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from npuprof_nb.analysis.comparison.entry import Entry
from npuprof_nb.analysis.diff import likeness
from npuprof_nb.model import received
from npuprof_nb.model.language import listed, sentences, tr, translatable
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.received import own_or_asked

# The codes of a diff's notes that are about one side, or about tables that a comparison does not have.
_NOT_OF_THE_PAIR = {
    *("steps_unknown", "noise_unknown", "outside_steps"),
    *("not_compared", "layers_not_compared", "no_host_operators"),
}
_OF_PROFILES = translatable("{names}: {text}")
_OF_PAIRS = translatable("{names}, against the baseline: {text}")


def notes(entries: Sequence[Entry]) -> list[Note]:
    """Return each profile's own notes, and then those on it against the baseline. Equal notes are given once."""
    own = _named({entry.name: list(_own_notes(entry, entries)) for entry in entries}, _OF_PROFILES)
    of_pairs = _named({entry.name: _pair_notes(entry) for entry in entries[1:]}, _OF_PAIRS)
    return [*_on_ranks(entries), *own, *of_pairs]


def on_memory(entries: Sequence[Entry]) -> list[Note]:
    """Return the notes of a comparison of memory alone, which are those of each diff against the baseline."""
    if len(entries) == 1:
        return _named({entries[0].name: entries[0].side.analyses.files.notes()}, _OF_PROFILES)
    return _named({entry.name: entry.memory_summary.notes for entry in entries[1:]}, _OF_PAIRS)


def _on_ranks(entries: Sequence[Entry]) -> Iterator[Note]:
    ranks = {entry.name: entry.side.info.rank for entry in entries if entry.side.info.rank is not None}
    if len(set(ranks.values())) > 1:
        each = listed(tr("{name} is rank {rank}", name=name, rank=rank) for name, rank in ranks.items())
        yield Note("other_ranks", tr("The profiles are of different ranks: {ranks}.", ranks=each))


def _named(by_name: dict[str, list[Note]], message: str) -> list[Note]:
    names_of: dict[Note, list[str]] = {}
    for name, found in by_name.items():
        for note in distinct(found):
            names_of.setdefault(note, []).append(name)
    return [Note(note.code, tr(message, names=listed(names), text=note)) for note, names in names_of.items()]


def _own_notes(entry: Entry, entries: Sequence[Entry]) -> Iterator[Note]:
    """Yield a profile's doubts, and what it lacks."""
    no_modules = entry.why_no_modules  # It reads the files, which can add to the notes.
    side = entry.side
    for phase in entry.phases:
        yield from likeness.of_side(entry.side_in(phase))
    if entry.is_snapshot:  # Its audit says that it holds only memory.
        return
    if side.info.steps is None:
        yield Note(
            "steps_unknown",
            tr(
                "The number of steps is unknown, so its times are of the whole capture, and are not set against a "
                "step. Give the number with steps= (--steps)."
            ),
        )
    elif side.steps == 1 and len(entries) > 1:
        yield Note("noise_unknown", tr("Noise is unknown: that needs several marked steps."))
    if no_modules:
        yield Note("not_compared", no_modules)
    elif side.is_mostly_replayed:
        remedy = own_or_asked(side.info, tr("Run eagerly to see them."), received.EAGER_RUN)
        yield Note("graph_replay", sentences(tr("Most kernels ran in a graph, which hides their modules."), remedy))


def _pair_notes(entry: Entry) -> list[Note]:
    """Return the signs that a profile and the baseline are not the same work, or that the machine drifted."""
    if entry.summary is None:
        return [Note("not_compared", tr("The two have no times that can be compared."))]
    if entry.summary.role_without_steps:
        return []
    compared = entry.against(entry.baseline)
    of_sides = set()
    if not compared.phases.obstacle:
        of_sides = {note for each in (compared, *compared.other_phases) for note in likeness.of_sides(each.sides)}
    return [note for note in entry.summary.all_notes if note not in of_sides and note.code not in _NOT_OF_THE_PAIR]
