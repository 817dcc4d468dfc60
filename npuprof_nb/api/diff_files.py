"""What ``npuprof diff`` and ``%npu_diff`` share: pairing ranks, and writing each pair's files."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from npuprof_nb.analysis.diff.vendor_sheet import BASELINE, PROFILE, one_side
from npuprof_nb.api.diff import Diff, diff
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.errors import OptionError, RegressionError, WriteError
from npuprof_nb.model.arguments import number_within
from npuprof_nb.model.backends import traits_of
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.locate import existing_path, open_ranks, open_source
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.support.output import writing
from npuprof_nb.support.progress import tell
from npuprof_nb.support.stages import stage
from npuprof_nb.support.workers import cores, processes
from npuprof_nb.views.excel import write_workbook

# The parsed flags of `flags.add_diff_flags`.
_Flags = Mapping[str, Any]
# One side as the user gave it.
_Given = Profile | str | Path


@dataclass(frozen=True)
class RankComparison:
    """One rank against its baseline, with the files that were written. `regression` says why it failed the check."""

    rank: int
    diff: Diff
    files: list[Path]
    regression: str | None


class _Rank(NamedTuple):
    number: int
    profile: Profile


def compare_ranks(flags: _Flags) -> Iterator[RankComparison]:
    """Compare each pair of ranks and write its files, as the flags say. Profiles may stand in for the paths."""
    given, given_baseline = _two_sides(flags)
    if flags["redact"] and not flags["html"]:
        raise OptionError("--redact applies to the HTML report. Add --html.")
    if flags["max_slowdown"] is not None:
        number_within("--max-slowdown", flags["max_slowdown"], 0, float("inf"))
    encoding = checked_encoding(flags["encoding"])
    our_ranks, their_ranks = _ranks_to_compare(given, given_baseline, flags, encoding)
    while our_ranks and their_ranks:
        # Each pair is taken out of the lists, so that its tables are freed.
        ours = our_ranks.pop(0)
        theirs = their_ranks.pop(0)
        if not isinstance(given_baseline, Profile):
            _read_side_by_side(ours, theirs, str(given_baseline), encoding)
        yield _compare(ours, theirs, flags)


def _two_sides(flags: _Flags) -> tuple[_Given, _Given]:
    """Return the profile and the baseline, each from its own flag or else from the next positional argument."""
    unnamed = list(flags["paths"])
    sides = []
    for name in ("profiling_path", "baseline_profiling_path"):
        if flags[name]:
            sides.append(flags[name])
        elif unnamed:
            sides.append(unnamed.pop(0))
    if unnamed or len(sides) < 2:
        raise OptionError("Give two profiles: first the one to judge, and then its baseline.")
    return sides[0], sides[1]


def _ranks_to_compare(
    given: _Given, given_baseline: _Given, flags: _Flags, encoding: str | None
) -> tuple[list[_Rank], list[_Rank]]:
    """Open the ranks of each side. A rank that is named for one side also holds for a job on the other."""
    ours = _open(given, flags["rank"], encoding)
    theirs = _open(given_baseline, flags["baseline_rank"], encoding)
    if flags["rank"] is not None and len(theirs) > 1:
        theirs = _open(given_baseline, flags["rank"], encoding)
    elif flags["baseline_rank"] is not None and len(ours) > 1:
        ours = _open(given, flags["baseline_rank"], encoding)
    if len(ours) != len(theirs):
        tell(
            f"The profile has {len(ours)} rank(s) and the baseline {len(theirs)}, so only the first "
            f"{min(len(ours), len(theirs))} of each are compared. --rank and --baseline-rank choose others."
        )
    return ours, theirs


def _open(given: _Given, rank: int | None, encoding: str | None) -> list[_Rank]:
    """Open this rank of a side, or else all its ranks. A profile that has no rank counts as 0."""
    if isinstance(given, Profile):
        return [_Rank(given.info.rank or 0, given)]
    if rank is not None:
        return [_Rank(rank, load(given, rank, encoding=encoding))]
    ranks = []
    for number, source in open_ranks(existing_path(given), ReadOptions(encoding)).items():
        if number is None:
            number = source.info().rank or 0
        ranks.append(_Rank(number, Profile(source)))
    return ranks


def _read_side_by_side(ours: _Rank, theirs: _Rank, baseline_path: str, encoding: str | None) -> None:
    """Where both sides have a large trace, read the profile's while a worker puts the baseline's in the cache."""
    our_source = ours.profile._results.source
    their_source = theirs.profile._results.source
    if cores() > 1 and our_source.is_slow("events") and their_source.is_slow("events"):
        with processes(1) as pool:
            cached = pool.submit(_cache_events, baseline_path, theirs.number, encoding)
            our_source.table("events", missing_ok=True)
            cached.exception()  # Only wait. Whatever failed there is tried again here, and reported then.


def _cache_events(path: str, rank: int, encoding: str | None) -> None:
    open_source(existing_path(path), rank, ReadOptions(encoding)).table("events", missing_ok=True)


def _compare(ours: _Rank, theirs: _Rank, flags: _Flags) -> RankComparison:
    """Compare one pair of ranks, write its files, and then check it."""
    compared = diff(
        ours.profile,
        theirs.profile,
        fuzzy_threshold=flags["fuzzy_threshold"],
        aliases=_parse_aliases(flags["alias"]),
        steps=flags["steps"],
        baseline_steps=flags["baseline_steps"],
    )
    files = _write_files(compared, ours.number, flags)
    return RankComparison(ours.number, compared, files, _regression(compared, flags["max_slowdown"]))


def _parse_aliases(words: list[str]) -> dict[str, str | None]:
    """Turn each ``NAME=OTHER`` into an alias, and each ``NAME=`` into a wrapper."""
    aliases = {}
    for word in words:
        if "=" not in word:
            raise OptionError(f"--alias takes NAME=BASELINE_NAME, or NAME= for a wrapper, not {word!r}.")
        name, _, other = word.partition("=")
        aliases[name] = other or None
    return aliases


def _regression(compared: Diff, max_slowdown: float | None) -> str | None:
    """Return why the comparison fails `Diff.check`, or None if it passes or has no limit."""
    if max_slowdown is None:
        return None
    try:
        compared.check(max_slowdown)
    except RegressionError as error:
        return str(error)
    return None


def _write_files(compared: Diff, rank: int, flags: _Flags) -> list[Path]:
    """Write the workbook, and whatever else the flags ask for."""
    folder = Path(flags["output_path"]).expanduser()
    with stage("Comparing rank %s", rank):
        sheets = compared._sheets()
    workbook = write_workbook(folder / f"compare_profile_report_{rank}.xlsx", sheets)
    files = [workbook]
    if flags["dump_intermediate_results"]:
        for side, platform in _platform_names(compared).items():
            own_sheets = {"modules": one_side(sheets["comparison"], side)}
            files.append(write_workbook(folder / f"{platform}_report_{rank}.xlsx", own_sheets))
    if flags["export_type"] == "db":
        files.append(_write_database(workbook.with_suffix(".db"), sheets))
    if flags["html"]:
        files.append(compared.report(workbook.with_suffix(".html"), flags["redact"]))
    return files


def _platform_names(compared: Diff) -> dict[str, str]:
    """Return what the name of each side's own workbook begins with, such as ``npu``. The two always differ."""
    ours, theirs = (traits_of(side.info.backend).platform for side in compared._comparison.sides)
    if theirs == ours:
        return {PROFILE: ours, BASELINE: f"baseline_{theirs}"}
    return {PROFILE: ours, BASELINE: theirs}


def _write_database(target: Path, tables: Mapping[str, pd.DataFrame]) -> Path:
    try:
        with writing(target) as draft, closing(sqlite3.connect(draft)) as connection, connection:
            for name, table in tables.items():
                table.to_sql(name, connection, index=False)
    except sqlite3.Error as error:
        raise WriteError(f"{target} cannot be written: {error}. Choose a folder on a local disk with room.") from error
    return target
