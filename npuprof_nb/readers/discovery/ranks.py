"""Where each rank of a job is, those that cannot be read included."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.discovery import locate
from npuprof_nb.readers.format import ReadOptions, refusing
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name
from npuprof_nb.readers.source import Source

_ARCHIVES = ("*.zip", "*.tar", "*.tar.*", "*.tgz")


@dataclass(frozen=True)
class RankLocation:
    """It can be pickled. `status` is what is wrong with the rank if `open` fails."""

    path: Path
    rank: int | None
    open: Callable[[], Source]
    status: str = "corrupt"


def _named_rank(path: Path, top: Path) -> int | None:
    """From the profiler's own file names, or else from a name such as ``rank3`` below `top`."""
    beside = [*path.glob("profiler_info_*.json")] if path.is_dir() else []
    for file in (path, *beside):
        if (rank := rank_in_name(file)) is not None:
            return rank
    numbers = re.findall(
        r"rank[-_ ]?(\d{1,6})(?!\d)", str(path.relative_to(top.parent if path == top else top)).lower()
    )
    return int(numbers[-1]) if numbers else None


def find_ranks(path: Path, options: ReadOptions) -> tuple[list[RankLocation], list[Note]]:
    """The places, each with its rank and lowest first, and notes on the search."""
    path = locate.existing_path(path)
    with reading(path):
        profiles, failures = locate.survey(path, options)
        places = [
            RankLocation(
                first.path, first.rank, partial(locate.open_windows, path, [first, *more]), _status(first.obstacle)
            )
            for first, *more in profiles
        ]
        places = [
            each if each.rank is not None else replace(each, rank=_named_rank(each.path, path)) for each in places
        ]
        broken = [
            RankLocation(where, _named_rank(where, path), refusing(str(error)), _failure_status(error))
            for where, error in failures
        ]
    notes = []
    if places and all(each.rank is None for each in places):
        places = [replace(each, rank=number) for number, each in enumerate(places)]
        if len(places) > 1:
            notes.append(
                Note(
                    "ranks_numbered",
                    "These profiles do not say their ranks, so they are numbered in the order of their paths, and "
                    "taken to be of one job. Names such as rank3 would tell.",
                )
            )
    nameless = [each.path for each in places if each.rank is None]
    notes += [
        Note("rank_unknown", f"Left out {where}, which does not say its rank. Put rank3 or the like in its name.")
        for where in nameless
    ]
    notes += [
        Note("rank_unknown", f"Left out, of no known rank: {error}")
        for where, error in failures
        if _named_rank(where, path) is None
    ]
    if path.is_dir() and (packed := sorted(file.name for ending in _ARCHIVES for file in path.glob(ending))):
        notes.append(
            Note(
                "archives_not_opened",
                f"Archives within the folder, such as {packed[0]}, are not opened. Unpack those that hold ranks.",
            )
        )
    places = [each for each in places if each.rank is not None]
    _refuse_repeats(path, places)
    for each in broken:
        if each.rank is None:
            continue
        twin = next((other for other in places if other.rank == each.rank), None)
        if twin is None:
            places.append(each)
        elif locate.is_window(each.path):  # A capture must not count with a window missing.
            places[places.index(twin)] = each
        else:
            notes.append(
                Note(
                    "unreadable_copy",
                    f"Left out {each.path}, which cannot be read. Rank {each.rank} comes from {twin.path}.",
                )
            )
    if not places:
        locate.find_profiles(path, options)  # It raises the error that says what is wrong.
    return sorted(places, key=lambda each: each.rank or 0), notes


def _status(obstacle: str) -> str:
    return "unparsed" if obstacle else "corrupt"


def _failure_status(error: Exception) -> str:
    return "missing" if isinstance(error, locate.NoOutputError) else "corrupt"


def _refuse_repeats(path: Path, places: list[RankLocation]) -> None:
    for rank, count in Counter(each.rank for each in places).items():
        if count > 1:
            twins = [f"  {each.path}" for each in places if each.rank == rank]
            raise ReadError(
                f"{path} holds {count} profiles of rank {rank}, so it is more than one run. Give the folder of one, "
                "or move the others out:\n" + "\n".join(twins[:6])
            )
