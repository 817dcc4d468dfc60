"""Where each rank of a job is, those that cannot be read included."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.decode.files import MAX_DEPTH, reading
from npuprof_nb.readers.discovery import locate
from npuprof_nb.readers.format import ReadOptions, refusing
from npuprof_nb.readers.formats.ascend import cluster_output
from npuprof_nb.readers.formats.ascend.cluster_output import ClusterOutput, RankSummary
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name
from npuprof_nb.readers.source import Source

_ARCHIVES = ("*.zip", "*.tar", "*.tar.*", "*.tgz")
_RANK_IN_PATH = re.compile(r"rank[-_ ]?(\d{1,6})(?!\d)")
_MOST_LISTED = 6


@dataclass(frozen=True)
class RankLocation:
    """Where a rank is, and how to open it. It can be pickled.

    `status` is what is wrong with it if `open` fails. `stage` is its pipeline stage, where the search tells that.
    """

    path: Path
    rank: int | None
    open: Callable[[], Source]
    status: str = "corrupt"
    stage: int | None = None

    @property
    def number(self) -> int:
        """Its rank in the job. A lone profile without one counts as 0."""
        return self.rank or 0


def find_ranks(path: Path, options: ReadOptions) -> tuple[list[RankLocation], list[Note]]:
    """Return where each rank of the job at a path is, lowest first, and notes on the search."""
    path = locate.existing_path(path)
    with reading(path):
        if path.is_file() and (output := cluster_output.of_file(path, options.encoding)):
            return _summarised_ranks([output], options)
        profiles, failures = locate.survey(path, options)
        profiles = _without_snapshots(path, profiles)
        outputs = list(_cluster_outputs(path, {windows[0].path for windows in profiles}))
        profiles = [windows for windows in profiles if not _is_output(windows[0].path, windows[0].rank, outputs)]
        failures = [(where, error) for where, error in failures if not _is_output(where, None, outputs)]
        if outputs and all(windows[0].obstacle for windows in profiles):
            return _summarised_ranks(outputs, options)
        places = [_place_of_profile(windows, path) for windows in profiles]
        unreadable = [_place_of_failure(where, error, path) for where, error in failures]
    notes: list[Note] = []
    places = _ranked(places, notes.append)
    for place, (_, error) in zip(unreadable, failures, strict=True):
        if place.rank is None:
            notes.append(Note("rank_unknown", tr("Left out, of no known rank: {error}", error=error)))
    _note_archives_within(path, notes.append)
    _refuse_repeats(path, places)
    places = _with_unreadable(places, unreadable, notes.append)
    if not places:
        locate.find_profiles(path, options)  # It raises the error that says what is wrong.
    for output in outputs:
        _note_further_ranks(output, places, options, notes.append)
    return sorted(places, key=lambda place: place.number), notes


def unreadable_ranks(path: Path, options: ReadOptions) -> set[int]:
    """Return the ranks under a folder that have a file or folder which cannot be read."""
    if not path.is_dir():
        return set()
    with reading(path):
        _, failures = locate.survey(path, options)
        ranks = [_named_rank(where, path) for where, _ in failures]
    return {rank for rank in ranks if rank is not None}


def _without_snapshots(path: Path, profiles: list[locate.Windows]) -> list[locate.Windows]:
    """Return the profiles that are more than a snapshot, or raise ReadError if all are only that."""
    timed = [windows for windows in profiles if not windows[0].is_snapshot]
    if profiles and not timed:
        raise ReadError(
            f"{path} holds only snapshots of the allocator, which have no steps by which to judge a job. Open each "
            "with load, and its rank= (--rank) or its own path."
        )
    return timed


def _cluster_outputs(top: Path, profiles: set[Path]) -> Iterator[ClusterOutput]:
    """Yield what the vendor's cluster tool has written under a folder. The folders of `profiles` are not searched."""
    for name, subfolders, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if output := cluster_output.in_folder(folder, files):
            yield output
        subfolders[:] = [each for each in sorted(subfolders) if not each.startswith(".")]
        if folder in profiles or len(folder.relative_to(top).parts) >= MAX_DEPTH:
            subfolders.clear()


def _is_output(path: Path, rank: int | None, outputs: list[ClusterOutput]) -> bool:
    """Return whether what the search found at this path is the cluster tool's work, and no rank's own profile."""
    return rank is None and any(output.holds(path) for output in outputs)


def _summarised_ranks(outputs: list[ClusterOutput], options: ReadOptions) -> tuple[list[RankLocation], list[Note]]:
    """Return the ranks in the output of the vendor's cluster tool, of which there must be only one."""
    if len(outputs) > 1:
        lines = [f"  {output.folder}" for output in outputs[:_MOST_LISTED]]
        raise ReadError(f"There are {len(outputs)} outputs of msprof-analyze. Give one of them:\n" + "\n".join(lines))
    by_rank = cluster_output.read_ranks(outputs[0], options.encoding)
    places = [
        RankLocation(rows.info.path, rank, partial(RankSummary, rows), stage=rows.stage)
        for rank, rows in by_rank.items()
    ]
    return places, by_rank[min(by_rank)].notes


def _note_further_ranks(output: ClusterOutput, places: list[RankLocation], options: ReadOptions, note: AddNote) -> None:
    """Tell of the ranks that only the cluster tool's output has. They are not mixed in, as it may be of another run."""
    further = cluster_output.listed_ranks(output, options.encoding) - {place.rank for place in places}
    if further:
        text = tr(
            "The ranks' own profiles are read. "
            "{folder} also has the figures of {ranks}: give that path to judge the job by them.",
            folder=output.folder,
            ranks=ranks_in_words(further),
        )
        note(Note("cluster_summary_unused", text))


def _place_of_profile(windows: locate.Windows, top: Path) -> RankLocation:
    first = windows[0]
    rank = first.rank
    if rank is None:
        rank = _named_rank(first.path, top)
    status = "unparsed" if first.obstacle else "corrupt"
    return RankLocation(first.path, rank, partial(locate.open_windows, top, windows), status)


def _place_of_failure(path: Path, error: Exception, top: Path) -> RankLocation:
    status = "missing" if isinstance(error, locate.NoOutputError) else "corrupt"
    return RankLocation(path, _named_rank(path, top), refusing(str(error)), status)


def _named_rank(path: Path, top: Path) -> int | None:
    """Return the rank in the profiler's own file names, or else in a name such as ``rank3`` below `top`."""
    files = [path]
    if path.is_dir():
        files += path.glob("profiler_info_*.json")
    for file in files:
        rank = rank_in_name(file)
        if rank is not None:
            return rank
    if path == top:
        top = top.parent  # Its own name is then all that there is to go by.
    if numbers := _RANK_IN_PATH.findall(str(path.relative_to(top)).lower()):
        return int(numbers[-1])
    return None


def _ranked(places: list[RankLocation], note: AddNote) -> list[RankLocation]:
    """Return the places that have a rank. If none has, return all, numbered in their order."""
    if all(place.rank is None for place in places):
        if len(places) > 1:
            text = tr(
                "These profiles do not say their ranks, so they are numbered in the order of their paths, and "
                "taken to be of one job. Names such as rank3 would tell."
            )
            note(Note("ranks_numbered", text))
        return [replace(place, rank=number) for number, place in enumerate(places)]
    for place in places:
        if place.rank is None:
            text = tr(
                "Left out {path}, which does not say its rank. Put rank3 or the like in its name.", path=place.path
            )
            note(Note("rank_unknown", text))
    return [place for place in places if place.rank is not None]


def _note_archives_within(path: Path, note: AddNote) -> None:
    if not path.is_dir():
        return
    names = [file.name for pattern in _ARCHIVES for file in path.glob(pattern)]
    if names:
        text = tr(
            "Archives within the folder, such as {example}, are not opened. Unpack those that hold ranks.",
            example=min(names),
        )
        note(Note("archives_not_opened", text))


def _refuse_repeats(path: Path, places: list[RankLocation]) -> None:
    """Raise ReadError if several places have the same rank."""
    for rank, count in Counter(place.rank for place in places).items():
        if count > 1:
            lines = [f"  {place.path}" for place in places if place.rank == rank]
            raise ReadError(
                f"{path} holds {count} profiles of rank {rank}, so it is more than one run. Give the folder of one, "
                "or move the others out:\n" + "\n".join(lines[:_MOST_LISTED])
            )


def _with_unreadable(places: list[RankLocation], unreadable: list[RankLocation], note: AddNote) -> list[RankLocation]:
    """Add the ranks that cannot be read, so that the job can tell of them. A mere copy of a known rank is left out."""
    by_rank = {place.rank: place for place in places}
    for place in unreadable:
        if place.rank is None:
            continue
        known = by_rank.get(place.rank)
        if known is None or locate.is_window(place.path):  # A capture must not count with a window missing.
            by_rank[place.rank] = place
        else:
            text = tr(
                "Left out {path}, which cannot be read. Rank {rank} comes from {other}.",
                path=place.path,
                rank=place.rank,
                other=known.path,
            )
            note(Note("unreadable_copy", text))
    return list(by_rank.values())
