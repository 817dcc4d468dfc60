"""Recognises Ascend captures and their single files, by content wherever a name could mislead."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

from npuprof_nb.errors import ReadError
from npuprof_nb.model.folders import MSPROF_FOLDER, OUTPUT_FOLDER, is_framework_capture, is_raw_capture
from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.decode.database import Database, is_database
from npuprof_nb.readers.decode.json_text import text_start
from npuprof_nb.readers.decode.sheet import read_headers
from npuprof_nb.readers.decode.trace_dialect import ASCEND, dialect_of
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions, refusing
from npuprof_nb.readers.formats.ascend import db_export, iteration_files
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS
from npuprof_nb.readers.formats.ascend.csv_tables import tables_in
from npuprof_nb.readers.formats.ascend.file_names import Files, files_in, missing_slices
from npuprof_nb.readers.formats.ascend.iteration_export import MsprofIterations
from npuprof_nb.readers.formats.ascend.loose_file import LooseFile
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name
from npuprof_nb.readers.formats.ascend.text_export import AscendText
from npuprof_nb.readers.formats.ascend.trace_kernels import AscendTrace
from npuprof_nb.readers.record import RECORD_FILE, read_record
from npuprof_nb.readers.source import Source
from npuprof_nb.support.stages import logger

_OUTPUT_FOLDERS = (OUTPUT_FOLDER, MSPROF_FOLDER)
# With none of these, a folder's files describe no run, however they are named.
_SUBSTANCE = {"kernels", "op_statistic", "step_trace", "operators", "trace", "database", "collectives", "tasks"}
_DESCRIBES_A_CAPTURE = re.compile(rf"profiler_(info.*|metadata)\.json|{RECORD_FILE}")
# A header with fewer of a table's columns, such as a name and a size, could be any program's.
_FEWEST_TELLING_COLUMNS = 3
# What tells the two communication files apart, by the table that each holds.
_JSON_MARKS = {"collectives": b'"Communication Time Info"', "links": b'"Transport Type"'}


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile of one Ascend file. A file in a capture's folder stands for the whole capture."""
    named = {role: [file] for role in _roles(file, options)}
    if _DESCRIBES_A_CAPTURE.fullmatch(file.name) or file.parent.name in _OUTPUT_FOLDERS:
        capture = in_folder(file.parent, options, named)
        if capture:
            return [capture]
    if "database" in named:
        analysis = file.with_name("analysis.db")
        if analysis.is_file():
            named["analysis"] = [analysis]
        opener = partial(_open, file, named, None, [], options, use_database=True)
        return [DiscoveredProfile(file, opener, db_export.rank_of(Database(file)))]
    if not named:
        return []
    exports, notes = iteration_files.of_file(file)
    if exports:
        return [DiscoveredProfile(file, partial(_open_iterations, file, exports, notes, options))]
    opener = partial(_open, file, named, None, [], options, use_database=False)
    if "trace" in named or ("kernels" in named and _headers(file, "kernels", options)):
        return [DiscoveredProfile(file, opener)]
    return [LooseFile(file, opener)]


def in_folder(folder: Path, options: ReadOptions, named: Files | None = None) -> DiscoveredProfile | None:
    """Return the capture of which this is the folder or the output folder.

    The files in `named`, which the user gave, replace their namesakes.
    """
    output = _output_folder(folder)
    if output.name not in _OUTPUT_FOLDERS and not named and not is_framework_capture(folder):
        exports, notes = iteration_files.in_folder(folder)
        if exports:
            return DiscoveredProfile(folder, partial(_open_iterations, folder, exports, notes, options))
    capture = output.parent if output.name in _OUTPUT_FOLDERS else output
    files, aside = files_in(output)
    if output.name == MSPROF_FOLDER:  # msprof writes its database beside its output folder.
        beside_output, _ = files_in(capture)
        if "database" in beside_output:
            files = {"database": beside_output["database"]} | files
    overriding = _overriding(files, named or {})
    notes = _notes_on_the_choice(files, aside, overriding)
    files |= overriding
    notes += missing_slices(files)
    rank = _rank_in_names(capture, files)
    has_output = bool(files) and output != capture
    if not (has_output or overriding or _describes_a_run(capture, files, options)):
        return _unparsed(capture, rank)
    use_database = "database" in files and ("database" in overriding or "kernels" not in files)
    opener = partial(_open, capture, files, capture, notes, options, use_database=use_database)
    return DiscoveredProfile(capture, opener, rank, read_record(capture))


def explain_empty_folder(folder: Path) -> str | None:
    """Return what is wrong with a capture's folder that has lost its content."""
    if not is_framework_capture(folder):
        return None
    return (
        f"{folder} holds no profile: it has neither output nor raw data. Copy the capture again, "
        f"with its {OUTPUT_FOLDER}."
    )


def _describes_a_run(folder: Path, files: Files, options: ReadOptions) -> bool:
    """Return whether the files with the vendor's names describe a run. In a folder of no capture, content decides."""
    roles = sorted(files.keys() & _SUBSTANCE)
    if folder.name.startswith("PROF_") or is_framework_capture(folder) or (folder / RECORD_FILE).exists():
        return bool(roles)
    for role in roles:
        with suppress(ReadError):  # The search then meets the file by itself, and names the damage.
            if role in _roles(files[role][0], options):
                return True
    return False


def _output_folder(folder: Path) -> Path:
    """Return the vendor's output folder within a folder, or else that folder itself."""
    for name in _OUTPUT_FOLDERS:
        if (folder / name).is_dir():
            return folder / name
    return folder


def _overriding(files: Files, named: Files) -> Files:
    """Return those of the user's `named` files that change what is read.

    A database always does, since it is then read in place of the text files.
    """
    return {role: paths for role, paths in named.items() if role == "database" or paths[0] not in files.get(role, [])}


def _rank_in_names(capture: Path, files: Files) -> int | None:
    for file in [*capture.glob("profiler_info_*.json"), *files.get("database", [])]:
        rank = rank_in_name(file)
        if rank is not None:
            return rank
    return None


def _roles(file: Path, options: ReadOptions) -> list[str]:
    """Return the keys of `Files` that a file can serve, judged by its content."""
    if is_database(file):
        return _database_roles(Database(file))
    start = text_start(file).lstrip()
    if dialect_of(file) == ASCEND:
        return ["trace"]
    if re.match(rb"\[\s*\{", start):
        return []
    if start.startswith(b"{"):
        roles = [role for role, mark in _JSON_MARKS.items() if mark in start]
        return roles[:1]
    return [table for table in tables_in(file, options.encoding) if _is_telling(file, table, options)]


def _headers(file: Path, table: str, options: ReadOptions) -> list[list[str]]:
    """Return the headers in a file that have all the columns that a table requires."""
    return read_headers(file, LAYOUTS[table].is_header, options.encoding)


def _is_telling(file: Path, table: str, options: ReadOptions) -> bool:
    """Return whether a file that fits a table has the vendor's name for it, or enough of its columns."""
    layout = LAYOUTS[table]
    if file.name.startswith(layout.file):
        return True
    counts = [
        sum(field.position(header) is not None for field in layout.fields.values())
        for header in _headers(file, table, options)
    ]
    return not counts or max(counts) >= _FEWEST_TELLING_COLUMNS  # One that only nearly fits has many.


def _database_roles(database: Database) -> list[str]:
    if db_export.is_ascend(database):
        return ["database"]
    if database.has("StepTraceTime") or database.has("CommAnalyzerTime"):
        return ["analysis"]
    return []


def _notes_on_the_choice(files: Files, aside: list[Path], overriding: Files) -> list[Note]:
    """Return the notes that tell of files that are left aside, or that stand in for the folder's own."""
    notes = []
    if aside and not overriding:
        names = listed(file.name for file in aside)
        text = tr("Left aside, as an earlier export or a copy of a file that is read: {names}.", names=names)
        notes.append(Note("files_left_aside", text))
    for role, paths in overriding.items():
        if role in files and files[role] != paths:
            text = tr(
                "{file} stands in for {usual}, and the rest comes from its folder. "
                "If it is of another run, move it out.",
                file=paths[0].name,
                usual=files[role][0].name,
            )
            notes.append(Note("file_stands_in", text))
    return notes


def _unparsed(capture: Path, rank: int | None) -> DiscoveredProfile | None:
    """Return a folder of raw data as a profile that says how to parse it, or None for any other folder."""
    quoted = shlex.quote(str(capture))
    if is_framework_capture(capture) and is_raw_capture(capture):
        if capture.name.endswith("_ascend_ms"):
            message = (
                f"{capture} is an unparsed MindSpore capture. On a machine with CANN and MindSpore, run "
                f"`npuprof parse {quoted}`, or MindSpore's own offline analyse."
            )
        else:
            message = (
                f"{capture} is an unparsed capture: it holds only raw data. On a machine with CANN and torch_npu, run "
                f"`npuprof parse {quoted}`, or npuprof_nb.parse(path). That keeps the raw files."
            )
        return DiscoveredProfile(capture, refusing(message), rank, read_record(capture), obstacle="unparsed")
    if capture.name.startswith("PROF_"):
        message = (
            f"{capture} is unparsed: it holds only raw data. On a machine with CANN, run `npuprof parse` "
            f"(npuprof_nb.parse) on the folder above it if torch_npu made it, and else "
            f"`msprof --export=on --output={quoted}`."
        )
        return DiscoveredProfile(capture, refusing(message), obstacle="unparsed")
    return None


def _open(
    path: Path, files: Files, folder: Path | None, notes: list[Note], options: ReadOptions, *, use_database: bool
) -> Source:
    """Open the database or the text files. `folder` is where profiler_info.json would be."""
    source: Source
    used: Files
    if use_database:
        used = {role: files[role][:1] for role in ("database", "analysis") if role in files}
        analysis = files["analysis"][0] if "analysis" in files else None
        source = db_export.AscendDb(path, files["database"][0], analysis, folder)
    else:
        used = {role: paths for role, paths in files.items() if role != "database"}
        reader = AscendText
        if "trace" in files and "kernels" not in files:
            reader = AscendTrace
        source = reader(path, files, folder, _text_format(files), options.encoding)
    for role, paths in used.items():
        for file in paths:
            logger.info("Chose for %s: %r", role, str(file))
    for note in notes:
        source.note(note)
    return source


def _open_iterations(
    path: Path, exports: list[iteration_files.Export], notes: list[Note], options: ReadOptions
) -> Source:
    source = MsprofIterations(path, exports, options.encoding)
    for note in notes:
        source.note(note)
    return source


def _text_format(files: Files) -> str:
    """Return `Info.format` for files that are read as text."""
    if files.keys() == {"analysis"}:
        return "ascend-db"
    for file in chain.from_iterable(files.values()):
        if file.name.startswith(("op_summary", "msprof")) or file.parent.name == MSPROF_FOLDER:
            return "msprof"
    return "ascend-text"


FORMAT = Format(
    description=f"an Ascend capture (a folder with {OUTPUT_FOLDER}, or one of its files)",
    suffixes=(".json", ".gz", ".db", ".csv", ".xlsx"),
    in_file=in_file,
    in_folder=in_folder,
    explain_empty_folder=explain_empty_folder,
)
