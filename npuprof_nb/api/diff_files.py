"""What ``npuprof diff`` and ``%npu_diff`` share: comparing each pair of ranks, and writing its files."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff.vendor_sheet import BASELINE, PROFILE, one_side
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.api.diff import Diff, diff
from npuprof_nb.api.flags import check_report_flags, parsed_aliases
from npuprof_nb.api.profile import Profile
from npuprof_nb.api.rank_pairs import Given, Rank, pair_ranks
from npuprof_nb.api.results import Results
from npuprof_nb.errors import NpuprofError, OptionError, RegressionError, WriteError
from npuprof_nb.model.arguments import number_within
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.language import ENGLISH, speaking
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.support.output import writing
from npuprof_nb.support.progress import tell
from npuprof_nb.support.stages import stage
from npuprof_nb.support.workers import cores
from npuprof_nb.views.excel import write_workbook

# The parsed flags of `flags.add_diff_flags`.
_Flags = Mapping[str, Any]
_CHOOSE_RANKS = "--rank and --baseline-rank choose a single pair."


@dataclass(frozen=True)
class RankComparison:
    """One rank against its baseline, with the files that were written. `regression` says why it failed the check."""

    rank: int
    diff: Diff
    files: list[Path]
    regression: str | None


def compare_ranks(flags: _Flags) -> Iterator[RankComparison]:
    """Compare each pair of ranks and write its files, as the flags say. Profiles may stand in for the paths.

    With a limit, it ends in RegressionError if ranks of the baseline have no counterpart, or some cannot be read.
    """
    given, given_baseline = _two_sides(flags)
    check_report_flags(html=flags["html"], redact=flags["redact"])
    if flags["max_slowdown"] is not None:
        number_within("--max-slowdown", flags["max_slowdown"], 0, float("inf"))
    encoding = checked_encoding(flags["encoding"])
    pairing = pair_ranks(given, given_baseline, flags["rank"], flags["baseline_rank"], encoding)
    if unpaired := [*pairing.gaps, *pairing.remarks]:
        tell(" ".join([*unpaired, _CHOOSE_RANKS]))
    failed = []
    while pairing.pairs:
        ours, theirs = pairing.pairs.pop(0)  # Each pair is taken out of the list, so that its tables are freed.
        # Two Profiles may share a source.
        if not isinstance(given, Profile) and not isinstance(given_baseline, Profile):
            _read_side_by_side(ours.profile._results, theirs.profile._results)
        compared = _compare(ours, theirs, flags)
        if compared.regression:
            failed.append(compared.rank)
        yield compared
    if pairing.gaps and flags["max_slowdown"] is not None:
        sentences = ["The check fails, since not every rank could be compared.", *pairing.gaps]
        if failed:
            with speaking(ENGLISH):
                sentences.append(f"It also fails on {ranks_in_words(failed)}.")
        raise RegressionError(" ".join(sentences))


def _two_sides(flags: _Flags) -> tuple[Given, Given]:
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


def _read_side_by_side(ours: Results, theirs: Results) -> None:
    """Read and analyse the profile while a thread does the same for the baseline."""
    if cores() == 1:
        return
    thread = ThreadPoolExecutor(1)
    of_the_baseline = thread.submit(_read_ahead, theirs)
    thread.shutdown(wait=False)  # An interrupt need not wait for it.
    _read_ahead(ours)
    of_the_baseline.result()


def _read_ahead(results: Results) -> None:
    """Work out what a comparison needs of one side alone. Whatever fails is tried again, and reported, later."""
    with suppress(NpuprofError):
        analyses = results.analyses()
        analyses.table("events", missing_ok=True)
        results.audit(quick=False)
        ledger_of(analyses)


def _compare(ours: Rank, theirs: Rank, flags: _Flags) -> RankComparison:
    """Compare one pair of ranks, write its files, and then check it."""
    compared = diff(
        ours.profile,
        theirs.profile,
        fuzzy_threshold=flags["fuzzy_threshold"],
        aliases=parsed_aliases(flags["alias"]),
        steps=flags["steps"],
        baseline_steps=flags["baseline_steps"],
    )
    files = _write_files(compared, ours.number, flags)
    return RankComparison(ours.number, compared, files, _regression(compared, flags["max_slowdown"]))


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
    ours, theirs = (traits_of(side.info.backend).platform for side in compared._comparison.whole_sides)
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
