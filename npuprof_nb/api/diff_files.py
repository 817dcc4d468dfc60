"""What ``npuprof diff`` and ``%npu_diff`` share: pairing ranks, and writing each pair's files."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.diff.vendor_sheet import one_side
from npuprof_nb.api.diff import Diff, diff
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.errors import OptionError, RegressionError, WriteError
from npuprof_nb.model.arguments import number_within
from npuprof_nb.model.backends import traits_of
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.locate import existing_path, open_ranks, open_source
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import writing
from npuprof_nb.support.progress import tell
from npuprof_nb.support.workers import cores, processes
from npuprof_nb.views.excel import workbook


@dataclass(frozen=True)
class Compared:
    rank: int
    diff: Diff
    files: list[Path]
    regression: str | None


def _profiles(given: Any, rank: int | None, encoding: str | None) -> list[tuple[int, Profile]]:
    """With their ranks. One that has none counts as 0."""
    if isinstance(given, Profile):
        return [(given.info.rank or 0, given)]
    if rank is not None:
        return [(rank, load(given, rank, encoding=encoding))]
    sources = open_ranks(existing_path(given), ReadOptions(encoding)).items()
    return [((source.info().rank or 0) if found is None else found, Profile(source)) for found, source in sources]


def _aliases(words: list[str]) -> dict[str, str | None]:
    if faulty := [word for word in words if "=" not in word]:
        raise OptionError(f"--alias takes NAME=BASELINE_NAME, or NAME= for a wrapper, not {faulty[0]!r}.")
    return {name: other or None for name, _, other in (word.partition("=") for word in words)}


def compare_ranks(flags: Mapping[str, Any]) -> Iterator[Compared]:
    """The flags are those of `flags.add_diff_flags`. Profiles may stand in for the paths."""
    unnamed = list(flags["paths"])
    given = [
        flags[name] or (unnamed.pop(0) if unnamed else None) for name in ("profiling_path", "baseline_profiling_path")
    ]
    if unnamed or any(each is None for each in given):
        raise OptionError("Give two profiles: first the one to judge, and then its baseline.")
    if flags["redact"] and not flags["html"]:
        raise OptionError("--redact applies to the HTML report. Add --html.")
    if flags["max_slowdown"] is not None:
        number_within("--max-slowdown", flags["max_slowdown"], 0, float("inf"))
    rank, baseline_rank = flags["rank"], flags["baseline_rank"]
    encoding = checked_encoding(flags["encoding"])
    ours, theirs = _profiles(given[0], rank, encoding), _profiles(given[1], baseline_rank, encoding)
    if rank is not None and len(theirs) > 1:  # A rank that is named for one side holds for a job on the other.
        theirs = _profiles(given[1], rank, encoding)
    elif baseline_rank is not None and len(ours) > 1:
        ours = _profiles(given[0], baseline_rank, encoding)
    if len(ours) != len(theirs):
        tell(
            f"The profile has {len(ours)} rank(s) and the baseline {len(theirs)}, so only the first "
            f"{min(len(ours), len(theirs))} of each are compared. --rank and --baseline-rank choose others."
        )
    options = {name: flags[name] for name in ("fuzzy_threshold", "steps", "baseline_steps")}
    while ours and theirs:  # Taken out of the lists, so that each pair's tables are freed.
        (rank, profile), (baseline_rank, baseline) = ours.pop(0), theirs.pop(0)
        if not isinstance(given[1], Profile):
            read_side_by_side(profile._results.source, baseline._results.source, str(given[1]), baseline_rank, encoding)
        made, regression = diff(profile, baseline, aliases=_aliases(flags["alias"]), **options), None
        files = _write(made, rank, flags)
        try:
            if flags["max_slowdown"] is not None:
                made.check(flags["max_slowdown"])
        except RegressionError as error:
            regression = str(error)
        yield Compared(rank, made, files, regression)


def _write(made: Diff, rank: int, flags: Mapping[str, Any]) -> list[Path]:
    folder, sheets = Path(flags["output_path"]).expanduser(), made._sheets()
    books = {f"compare_profile_report_{rank}.xlsx": sheets}
    if flags["dump_intermediate_results"]:
        ours, theirs = (traits_of(each.info.backend).platform for each in made._comparison.sides)
        for platform, side in ((ours, "(NPU) "), (f"baseline_{theirs}" if theirs == ours else theirs, "(GPU) ")):
            books[f"{platform}_report_{rank}.xlsx"] = {"modules": one_side(sheets["comparison"], side)}
    for name, content in books.items():
        with writing(folder / name) as draft:
            draft.write_bytes(workbook(content))
    files = [folder / name for name in books]
    if flags["export_type"] == "db":
        files.append(_write_database(files[0].with_suffix(".db"), sheets))
    if flags["html"]:
        files.append(made.report(files[0].with_suffix(".html"), flags["redact"]))
    return files


def _write_database(target: Path, tables: Mapping[str, pd.DataFrame]) -> Path:
    try:
        with writing(target) as draft, closing(sqlite3.connect(draft)) as connection, connection:
            for name, table in tables.items():
                table.to_sql(name, connection, index=False)
    except sqlite3.Error as error:
        raise WriteError(f"{target} cannot be written: {error}. Choose a folder on a local disk with room.") from error
    return target


def read_side_by_side(first: Source, second: Source, path: str, rank: int, encoding: str | None) -> None:
    """Where both have a large trace, a worker puts that of `second`, which is this rank at `path`, in the cache."""
    if cores() > 1 and first.is_slow("events") and second.is_slow("events"):
        with processes(1) as pool:
            cached = pool.submit(_cache, path, rank, encoding)
            first.table("events", missing_ok=True)
            cached.exception()  # Whatever failed there is tried again here, and reported then.


def _cache(path: str, rank: int, encoding: str | None) -> None:
    open_source(existing_path(path), rank, ReadOptions(encoding)).table("events", missing_ok=True)
