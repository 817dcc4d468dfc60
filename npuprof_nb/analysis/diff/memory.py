"""Two sides' memory: the peaks, what each operator allocates, and who holds each peak."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.diff import noise, roles
from npuprof_nb.analysis.diff.lines import Line, shared_names
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.memory.books import is_only_memory, last_failure, ledger_of
from npuprof_nb.analysis.memory.holders import holders
from npuprof_nb.analysis.memory.ledger import UNTRACKED, Ledger
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model.allocator import rounded_to_blocks
from npuprof_nb.model.columns import INTEGER, TEXT, map_distinct
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.notes import Note, distinct

# CANN numbers each call of its operators, and only its text export marks them as its own.
_CANN_MARKS = re.compile(r"^cann::|_\d+$")
# From this share of a peak, what is from before the capture can mislead.
_MUCH_UNTRACKED = 0.05
_SIZES_DIFFER = translatable(
    "One side is a snapshot, which has the sizes that were requested. The other has a profiler's, which "
    "are rounded up, and which count the backward pass at the forward line. Small differences may be only "
    "that."
)


@dataclass(frozen=True)
class MemoryDiffSummary:
    """What a comparison of memory alone shows.

    `table` is that of `compared_memory`, or None where a side has no memory, and then the first note says so.
    `failed` has the roles of the sides on which a request for memory failed.
    """

    infos: tuple[Info, Info]
    table: pd.DataFrame | None
    failed: list[str]
    notes: list[Note]

    @property
    def confidence(self) -> str:
        """It is doubtful where a peak is of another kind than the other, unknown, or cut short by a failure."""
        if self.table is None:
            return "none"
        if self.failed or any(note.code in ("sizes_differ", "no_history") for note in self.notes):
            return "doubtful"
        return "sure"


def has_only_memory(sides: Sides) -> list[str]:
    """Return the roles of the sides that are a snapshot alone, and so have no times."""
    return [side.role for side in sides if is_only_memory(side.analyses)]


def compared_memory(sides: Sides) -> pd.DataFrame:
    """Compare the peaks, and then the operators, lines and roles as far as both sides know those."""
    parts = [_compared_sizes(_peaks(sides[0]), _peaks(sides[1])).assign(scope="overall")]
    for scope in ("source", "role") if has_only_memory(sides) else ("operator", "source", "role"):
        with suppress(NpuprofError):
            parts.append(of_scope(sides, scope))
    table = pd.concat(parts).rename_axis("name").reset_index()
    table.insert(0, "scope", table.pop("scope"))
    return table.astype({"scope": TEXT, "name": TEXT})


def of_scope(sides: Sides, scope: str) -> pd.DataFrame:
    """Compare by ``operator``, ``source`` or ``role``, the largest difference first. The names are the index."""
    if scope == "operator":
        table = _compared_sizes(_allocations_per_step(sides[0]), _allocations_per_step(sides[1]))
    elif scope == "source":
        table = _by_line(sides)
    else:
        table = _compared_sizes(*(_at_the_peak(side, "role") for side in sides))
    if scope != "operator":  # Among equal differences, the largest holder comes first.
        table = table.sort_values("size_bytes", ascending=False, kind="stable")
    return noise.by_difference(table, "delta_bytes").assign(scope=scope)


def summarize_memory_diff(sides: Sides) -> MemoryDiffSummary:
    """Sum up two sides by their memory alone."""
    infos = (sides[0].info, sides[1].info)
    try:
        table = compared_memory(sides)
    except MissingDataError as error:
        return MemoryDiffSummary(infos, None, [], [Note("not_compared", str(error))])
    notes = [Note(note.code, roles.said_of(side.role, note)) for side in sides for note in side.analyses.files.notes()]
    notes += unlike_sizes(sides)
    try:
        notes += _on_the_untracked(sides)
    except NpuprofError as error:
        notes.append(Note("not_compared", sentences(tr("No lines are compared."), str(error))))
    failed = [side.role for side in sides if last_failure(side.analyses) is not None]
    return MemoryDiffSummary(infos, table, failed, distinct(notes))


def unlike_sizes(sides: Sides) -> list[Note]:
    """Return a note if one side's memory is from a snapshot, and the other's from a profiler."""
    ours, theirs = map(_has_history, sides)
    if ours == theirs or not all(_has_history(side) or side.analyses.usable("memory") is not None for side in sides):
        return []
    return [Note("sizes_differ", tr(_SIZES_DIFFER))]


def _on_the_untracked(sides: Sides) -> list[Note]:
    """Return a note for each side of whose peak much is untracked."""
    notes = []
    for side in sides:
        held = _at_the_peak(side, "source")
        if held.get(UNTRACKED, 0) > _MUCH_UNTRACKED * held.sum():
            text = tr(
                "{share:.0%} of {side}'s peak is from before its recording. That is (untracked), and its role is "
                "other, whichever line made it.",
                share=held[UNTRACKED] / held.sum(),
                side=roles.named(side.role),
            )
            notes.append(Note("memory_untracked", text))
    return notes


def _has_history(side: Side) -> bool:
    return side.analyses.usable("history") is not None


def _peaks(side: Side) -> pd.Series:
    with side.named_in_errors():
        used = ledger_of(side.analyses).levels if _has_history(side) else side.analyses.memory
    allocated = used["allocated_bytes"].astype("float64").max()
    reserved = used["reserved_bytes"].astype("float64").max()
    return pd.Series({"peak allocated": allocated, "peak reserved": reserved})


def _allocations_per_step(side: Side) -> pd.Series:
    """Return the bytes that each operator allocates in a step."""
    blocks = side.analyses.table("operator_memory").dropna(subset="allocated_ns")
    if side.analyses.basis.serves or side.analyses.basis.are_inferred:
        blocks = side.analyses.in_steps(blocks, "allocated_ns")
    return blocks["size_bytes"].astype("float64").groupby(_operator_names(blocks)).sum() / side.divisor


def _operator_names(blocks: pd.DataFrame) -> pd.Series:
    return map_distinct(blocks["name"], lambda name: _CANN_MARKS.sub("", name)).fillna("(no operator)")


def _at_the_peak(side: Side, by: str) -> pd.Series:
    """Return what each line or role holds at a side's peak. It sums to that, on the host too."""
    with side.named_in_errors():
        ledger = ledger_of(side.analyses)
        held = holders(ledger, ledger.peak_moment, by).set_index(by)["size_bytes"].astype("float64")
    if rest_bytes := ledger.peak_bytes - held.sum():
        held = held.add(pd.Series({UNTRACKED if by == "source" else "other": rest_bytes}), fill_value=0)
    return held


def _by_line(sides: Sides) -> pd.DataFrame:
    """Compare what the lines hold at the peaks. One that a side ran, and that holds nothing at its peak, has 0."""
    held = [_at_the_peak(side, "source") for side in sides]
    # Another kind of record, or another backend, names the same allocation differently.
    names_agree = len({(_has_history(side), _has_history(side) or side.info.backend) for side in sides}) == 1
    names = shared_names(*(_lines(ledger_of(side.analyses), with_work=names_agree) for side in sides))
    sizes = []
    for own, name_of in zip(held, names, strict=True):
        of_every_line = own.reindex(list(dict.fromkeys([*own.index, *name_of])), fill_value=0)
        sizes.append(of_every_line.rename(index=name_of).groupby(level=0).sum())
    table = _compared_sizes(*sizes)
    return table[table[["size_bytes", "baseline_size_bytes"]].fillna(0).to_numpy("int64").any(axis=1)]


def _lines(ledger: Ledger, *, with_work: bool) -> list[Line]:
    """Return each line with all that it allocated, at the peak or not."""
    blocks = ledger.blocks[["source", "name", "size_bytes"]].drop_duplicates()
    # A profiler's sizes are rounded, and a snapshot's are not.
    rounded = pd.Series(rounded_to_blocks(blocks["size_bytes"].to_numpy("int64")), index=blocks.index)
    sizes = rounded.groupby(blocks["source"], observed=True).unique()
    work = _operator_names(blocks).groupby(blocks["source"], observed=True).unique()
    return [
        Line(str(source), frozenset(work[source] if with_work else ()), frozenset(own)) for source, own in sizes.items()
    ]


def _compared_sizes(ours: pd.Series, theirs: pd.Series) -> pd.DataFrame:
    """Compare two sets of sizes by name. An absent size counts as 0, but an absent reserved peak is unknown."""
    ours, theirs = (sizes.round() for sizes in ours.align(theirs))
    table = pd.DataFrame({"size_bytes": ours, "baseline_size_bytes": theirs, "ratio": ours / theirs})
    unknown = ours.index.isin(["peak reserved"]) & (ours + theirs).isna()
    table["delta_bytes"] = ours.sub(theirs, fill_value=0).mask(unknown)
    return table.astype(dict.fromkeys(["size_bytes", "baseline_size_bytes", "delta_bytes"], INTEGER))
