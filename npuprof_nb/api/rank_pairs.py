"""Which rank of a profile is compared with which of its baseline, and which are left without a comparison."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from npuprof_nb.api.categorised import Categorised
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.model.language import ENGLISH, speaking
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.discovery.archive import Archive, Unpacked, is_archive
from npuprof_nb.readers.discovery.locate import existing_path, open_ranks
from npuprof_nb.readers.discovery.ranks import unreadable_ranks
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.source import Source

# One side as the user gave it.
Given = Profile | str | Path


class Rank(NamedTuple):
    """One rank of a side. A profile that has no rank counts as 0."""

    number: int
    profile: Profile


@dataclass(frozen=True)
class Pairing:
    """The ranks to compare, and sentences on the others.

    `gaps` tell of ranks that a check would have to cover and cannot. `remarks` tell of the rest.
    """

    pairs: list[tuple[Rank, Rank]]
    gaps: list[str]
    remarks: list[str]


@dataclass(frozen=True)
class _Side:
    """A side's ranks, lowest first. `is_chosen` if the user picked its one rank."""

    ranks: list[Rank]
    is_chosen: bool = False
    unreadable: list[int] = field(default_factory=list)


def pair_ranks(
    given: Given, given_baseline: Given, rank: int | None, baseline_rank: int | None, encoding: str | None
) -> Pairing:
    """Pair the ranks by number, or in order where the sides share none.

    A rank that is named for one side also holds for a job on the other.
    """
    ours = _open(given, rank, encoding)
    theirs = _open(given_baseline, baseline_rank, encoding)
    if rank is not None and len(theirs.ranks) + len(theirs.unreadable) > 1:
        theirs = _open(given_baseline, rank, encoding)
    elif baseline_rank is not None and len(ours.ranks) + len(ours.unreadable) > 1:
        ours = _open(given, baseline_rank, encoding)
    with speaking(ENGLISH):  # Its sentences go into logs and errors.
        return _paired(ours, theirs)


def _paired(ours: _Side, theirs: _Side) -> Pairing:
    remarks = []
    their_ranks = {each.number: each for each in theirs.ranks}
    pairs = [(each, their_ranks[each.number]) for each in ours.ranks if each.number in their_ranks]
    if not pairs:
        pairs = list(zip(ours.ranks, theirs.ranks, strict=False))
        if len(ours.ranks) > 1 or len(theirs.ranks) > 1:
            remarks.append("The two sides share no rank's number, so their ranks are paired in order.")

    gaps = []
    for name, side in (("profile", ours), ("baseline", theirs)):
        if side.unreadable:
            gaps.append(f"The {name}'s {ranks_in_words(side.unreadable)} cannot be read.")
    if surplus := _numbers(ours) - {one.number for one, _ in pairs} - set(theirs.unreadable):
        remarks.append(f"The baseline has no counterpart of the profile's {ranks_in_words(surplus)}.")
    if lacking := _numbers(theirs) - {other.number for _, other in pairs} - set(ours.unreadable):
        sentences = remarks if ours.is_chosen else gaps
        sentences.append(f"The profile has no counterpart of the baseline's {ranks_in_words(lacking)}.")
    return Pairing(pairs, gaps, remarks)


def _numbers(side: _Side) -> set[int]:
    return {rank.number for rank in side.ranks}


def _open(given: Given, rank: int | None, encoding: str | None) -> _Side:
    """Open this rank of a side, or else all its ranks."""
    if isinstance(given, Profile):
        return _Side([Rank(given.info.rank or 0, given)], is_chosen=True)
    if rank is not None:
        return _Side([Rank(rank, load(given, rank, encoding=encoding))], is_chosen=True)
    sources, unreadable = _open_job(existing_path(given), ReadOptions(encoding))
    ranks = []
    for number, source in sources.items():
        if number is None:
            number = source.info().rank or 0
        ranks.append(Rank(number, Profile(Categorised(source))))
    return _Side(ranks, unreadable=sorted(unreadable - {each.number for each in ranks}))


def _open_job(path: Path, options: ReadOptions) -> tuple[dict[int | None, Source], set[int]]:
    """Return the ranks that `open_ranks` opens, and the numbers of those that it passes over."""
    if not (path.is_file() and is_archive(path)):
        return open_ranks(path, options), unreadable_ranks(path, options)
    unpacked = Unpacked(path)
    with unpacked.opening():
        sources, unreadable = _open_job(unpacked.folder, options)
    return {number: Archive(unpacked, source) for number, source in sources.items()}, unreadable
