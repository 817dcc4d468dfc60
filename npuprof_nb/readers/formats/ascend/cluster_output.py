"""The folder ``cluster_analysis_output`` of msprof-analyze, as the ranks of a job."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, as_text
from npuprof_nb.model.info import Info, Origin
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.decode.database import Database, is_database
from npuprof_nb.readers.decode.sheet import read_headers
from npuprof_nb.readers.formats.ascend import cluster_tables, communication
from npuprof_nb.readers.source import Source

FOLDER = "cluster_analysis_output"
_SUMMARY_ONLY = Note(
    "cluster_summary",
    translatable(
        "These are msprof-analyze's figures of a job, which have no kernels and no host times. "
        "For those, load the ranks' own profiles."
    ),
)
_DATABASE = "database"
# The file of each table, and the database that holds all three.
_FILE_NAMES = {
    "step_trace": "cluster_step_trace_time.csv",
    "collectives": "cluster_communication.json",
    "links": "cluster_communication_matrix.json",
    _DATABASE: "cluster_analysis.db",
}
_TABLES = ("step_trace", "collectives", "links")
_SHEETS = (".csv", ".tsv", ".txt", ".xlsx")
_STEP_PARTS = ["computing_us", "exposed_communication_us", "free_us"]
_NUMBER = r"\d{1,7}"
# A rank's collectives are incomplete if they take under this share of its time in communication.
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class ClusterOutput:
    """The files of one run of the vendor's tool, by the keys of `_FILE_NAMES`."""

    folder: Path
    files: dict[str, Path]

    def holds(self, path: Path) -> bool:
        """Return whether a path is one of these files, their folder, or anything in the vendor's own folder."""
        if self.folder.name == FOLDER and self.folder in path.parents:
            return True
        return path == self.folder or path in self.files.values()


@dataclass(frozen=True)
class RankRows:
    """What the vendor's tool kept of one rank. It can be pickled. `notes` are on the whole output."""

    info: Info
    stage: int | None
    tables: dict[str, pd.DataFrame]
    notes: list[Note]


class RankSummary(Source):
    """A rank of which there are only step times, collectives and links."""

    def __init__(self, rows: RankRows) -> None:
        super().__init__()
        self._rows = rows
        for note in rows.notes:
            self.note(note)

    def info(self) -> Info:
        """Return the rank, and the path of the vendor's folder."""
        return self._rows.info

    def read(self, name: str) -> pd.DataFrame | None:
        """Return the rank's rows of a table."""
        return self._rows.tables.get(name)

    def recorded(self) -> set[str]:
        """Return nothing, since the tool keeps nothing of the host or the memory."""
        return set()


def in_folder(folder: Path, names: list[str]) -> ClusterOutput | None:
    """Return the output in a folder whose files have these names, if there is one."""
    files = {role: folder / name for role, name in _FILE_NAMES.items() if name in names}
    if not files:
        return None
    return ClusterOutput(folder, files)


def of_file(file: Path, encoding: str | None) -> ClusterOutput | None:
    """Return the output of which this file is a part, by its name or its content.

    A file in the vendor's folder, or with the vendor's name, stands for those beside it too.
    """
    beside = in_folder(file.parent, [name for name in _FILE_NAMES.values() if file.with_name(name).is_file()])
    if beside and (file in beside.files.values() or file.name == "communication_group.json"):
        if file.name == _FILE_NAMES[_DATABASE]:
            return ClusterOutput(file.parent, {_DATABASE: file})
        return beside
    role = _role_by_content(file, encoding)
    if role is None:
        return None
    if beside and file.parent.name == FOLDER and role != _DATABASE:
        return ClusterOutput(file.parent, beside.files | {role: file})
    return ClusterOutput(file, {role: file})


def _role_by_content(file: Path, encoding: str | None) -> str | None:
    if is_database(file):
        database = Database(file)
        if any(database.has(name) for names in cluster_tables.DATABASE_TABLES.values() for name in names):
            return _DATABASE
    elif file.suffix.lower() in _SHEETS and read_headers(file, cluster_tables.STEP_LAYOUT.is_header, encoding):
        return "step_trace"
    return None


def read_ranks(output: ClusterOutput, encoding: str | None) -> dict[int, RankRows]:
    """Return the rows of each rank. A damaged file spoils only its own table, unless there is no other."""
    format = "ascend-db" if output.files.keys() == {_DATABASE} else "ascend-text"
    job_info = Info(path=output.folder, format=format, backend="npu", origin=Origin(is_job_summary=True))
    tables = {}
    stages: dict[int, int] = {}
    errors = []
    notes = [_SUMMARY_ONLY.rewritten(tr)]
    note = notes.append
    for name in _TABLES:
        try:
            rows = _read_rows(name, output, note, encoding)
            if rows is not None and name == "step_trace":
                tables[name] = _rank_steps(rows, output)
                stages = _stages(rows)
            elif rows is not None:
                tables[name] = communication.finish(name, rows, job_info, None, note)
        except ReadError as error:
            errors.append(error)
            note(Note("file_damaged", tr("Left out: the {what}. {error}", what=tr(TABLES[name].holds), error=error)))
    _note_absent_collectives(tables, note)

    by_rank: dict[int, dict[str, pd.DataFrame]] = {}
    for name, table in tables.items():
        for rank, rows in table.groupby("rank"):
            by_rank.setdefault(int(rank), {})[name] = rows.drop(columns="rank").reset_index(drop=True)
    if not by_rank and errors:
        raise errors[0]
    if not by_rank:
        raise ReadError(f"{output.folder} has the figures of no rank. Run `msprof-analyze cluster` again.")
    return {
        rank: RankRows(replace(job_info, rank=rank), stages.get(rank), own, notes)
        for rank, own in sorted(by_rank.items())
    }


def listed_ranks(output: ClusterOutput, encoding: str | None) -> set[int]:
    """Return the ranks that have step times, which are none if those cannot be read."""
    try:
        rows = _read_rows("step_trace", output, lambda _: None, encoding)
    except ReadError:
        return set()
    if rows is None:
        return set()
    return set(_numbers(_of_type(rows, "rank")["index"]).dropna().tolist())


def _read_rows(name: str, output: ClusterOutput, note: AddNote, encoding: str | None) -> pd.DataFrame | None:
    """Read a table from its text file, or else from the database. One without rows counts as absent."""
    rows = None
    if name in output.files:
        rows = cluster_tables.read_text(name, output.files[name], note, encoding)
    elif _DATABASE in output.files:
        rows = cluster_tables.read_database(name, Database(output.files[_DATABASE]))
    if rows is None or rows.empty:
        return None
    return rows


def _of_type(rows: pd.DataFrame, type: str) -> pd.DataFrame:
    return rows[as_text(rows["type"]).str.lower().isin([type])]


def _numbers(cells: pd.Series) -> pd.Series:
    """Return the whole numbers that these cells spell, and NA for any other cell."""
    text = cells.astype("string").str.strip()
    return text.where(text.str.fullmatch(_NUMBER).fillna(False)).astype(INTEGER)


def _rank_steps(rows: pd.DataFrame, output: ClusterOutput) -> pd.DataFrame:
    """Return the rows of the ranks as a step trace. Those of the stages only repeat their ranks' largest figures."""
    file = output.files.get("step_trace") or output.files[_DATABASE]
    of_ranks = _of_type(rows, "rank")
    steps = of_ranks[["step", *(column for column in rows if column.endswith("_us"))]]
    steps = steps.assign(rank=_numbers(of_ranks["index"])).drop_duplicates()
    if len(of_ranks) + len(_of_type(rows, "stage")) < len(rows) or steps["rank"].hasnans:
        raise ReadError(f"{file} has a row that names neither a rank nor a stage. Correct or remove that row.")
    if not (steps[_STEP_PARTS] >= 0).all(axis=None):
        raise ReadError(f"{file} has a step time that is negative or absent. Run `msprof-analyze cluster` again.")
    if steps.duplicated(["rank", "step"]).any():
        raise ReadError(f"{file} has different times for the same rank and step. Keep the rows of one run.")
    return steps.assign(step_us=steps[_STEP_PARTS].sum(axis=1))


def _stages(rows: pd.DataFrame) -> dict[int, int]:
    """Return each rank's pipeline stage: from the job's parallel layout, or else from the rows of the stages.

    The vendor infers those rows from who communicates. They are believed only if they part the ranks evenly.
    """
    of_ranks = _of_type(rows, "rank")
    ranks = _numbers(of_ranks["index"])
    if "pp_index" in rows:
        stated = _numbers(of_ranks["pp_index"])
        if not stated.hasnans:
            return dict(zip(ranks.tolist(), stated.tolist(), strict=True))
    listings = as_text(_of_type(rows, "stage")["index"]).dropna().unique()
    stages = sorted({tuple(sorted(map(int, re.findall(_NUMBER, listing)))) for listing in listings} - {()})
    by_rank = {rank: number for number, members in enumerate(stages) for rank in members}
    is_even = len({len(members) for members in stages}) == 1 and len(by_rank) == sum(map(len, stages))
    if len(stages) > 1 and is_even and ranks.isin(list(by_rank)).all():
        return by_rank
    return {}


def _note_absent_collectives(tables: dict[str, pd.DataFrame], note: AddNote) -> None:
    """Tell of the ranks whose collectives are too short for their time in communication."""
    if "collectives" not in tables or "communication_us" not in tables.get("step_trace", ()):
        return
    communication_us = tables["step_trace"].groupby("rank")["communication_us"].sum()
    listed_us = tables["collectives"].groupby("rank")["duration_us"].sum().reindex(communication_us.index, fill_value=0)
    if ranks := communication_us.index[listed_us < _NEARLY_ALL * communication_us].tolist():
        text = tr(
            "The collectives that are listed for {ranks} take less time than their communication, so some are missing.",
            ranks=ranks_in_words(ranks),
        )
        note(Note("collectives_missing", text))
