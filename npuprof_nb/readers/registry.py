"""Which reader a file or a folder calls for, judged by content wherever a name could mislead."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.decode.database import Database, is_database
from npuprof_nb.readers.decode.files import MSPROF_FOLDER, OUTPUT_FOLDER, head
from npuprof_nb.readers.decode.trace_stream import text_start
from npuprof_nb.readers.formats import nsight, saved
from npuprof_nb.readers.formats.ascend import db_export
from npuprof_nb.readers.formats.ascend.csv_tables import tables_in
from npuprof_nb.readers.formats.ascend.file_names import Files, files_in, missing_slices
from npuprof_nb.readers.formats.ascend.profiler_info import rank_in_name
from npuprof_nb.readers.formats.ascend.text_export import AscendText
from npuprof_nb.readers.formats.kineto.reader import Kineto
from npuprof_nb.readers.formats.perfetto import layout, reader
from npuprof_nb.readers.record import RECORD_FILE, Record, read_record
from npuprof_nb.readers.source import Source

NSIGHT_REPORTS = (".nsys-rep", ".qdrep")
# With none of these, a folder's files describe no run, however they are named.
_SUBSTANCE = {"kernels", "op_statistic", "step_trace", "operators", "trace", "database", "collectives", "tasks"}


@dataclass(frozen=True)
class DiscoveredProfile:
    """A profile, or one window of one, that has not been opened."""

    path: Path
    open: Callable[[], Source]
    rank: int | None = None
    record: Record | None = None
    remark: str = ""
    is_export: bool = False


def is_raw_capture(folder: Path) -> bool:
    """Whether a folder holds what torch_npu writes before it parses."""
    return (folder / "FRAMEWORK").is_dir() or any(path.is_dir() for path in folder.glob("PROF_*"))


def refuse(message: str) -> NoReturn:
    raise ReadError(message)


def in_folder(folder: Path, named: Files | None = None) -> DiscoveredProfile | None:
    """The Ascend capture of which this is the folder or the output folder. Files in `named` replace their namesakes."""
    output = next((folder / name for name in (OUTPUT_FOLDER, MSPROF_FOLDER) if (folder / name).is_dir()), folder)
    capture = output.parent if output.name in (OUTPUT_FOLDER, MSPROF_FOLDER) else output
    files, aside = files_in(output)
    if output.name == MSPROF_FOLDER:
        files = {table: paths for table, paths in files_in(capture)[0].items() if table == "database"} | files
    named = {
        table: paths
        for table, paths in (named or {}).items()
        if table == "database" or paths[0] not in files.get(table, [])
    }
    notes = [
        f"Left aside, as an earlier export or a copy of a file that is read: {', '.join(file.name for file in aside)}."
    ] * bool(aside and not named)
    notes += [
        f"{paths[0].name} stands in for {files[table][0].name}, and the rest comes from its folder. "
        "If it is of another run, move it out."
        for table, paths in named.items()
        if files.get(table, paths) != paths
    ]
    files |= named
    notes += missing_slices(files)
    candidates = [*capture.glob("profiler_info_*.json"), *files.get("database", [])]
    rank = next((rank for rank in map(rank_in_name, candidates) if rank is not None), None)
    if files.keys() & _SUBSTANCE or (files and output != capture) or named:
        use_database = "database" in files and ("database" in named or "kernels" not in files)
        return DiscoveredProfile(
            capture, partial(_open_ascend, capture, files, notes, use_database), rank, read_record(capture)
        )
    if is_framework_capture(capture) and is_raw_capture(capture):
        message = (
            f"{capture} is an unparsed capture: it holds only raw data. On a machine with CANN and torch_npu, run "
            f"`npuprof parse {shlex.quote(str(capture))}`, or npuprof_nb.parse(path). That keeps the raw files."
        )
        if capture.name.endswith("_ascend_ms"):
            message = (
                f"{capture} is an unparsed MindSpore capture. Parse it with MindSpore's offline analyse, then load it."
            )
        return DiscoveredProfile(capture, partial(refuse, message), rank, read_record(capture), "unparsed")
    if capture.name.startswith("PROF_"):
        message = (
            f"{capture} is unparsed: it holds only raw data. On a machine with CANN, run `npuprof parse` "
            f"(npuprof_nb.parse) on the folder above it if torch_npu made it, and else "
            f"`msprof --export=on --output={shlex.quote(str(capture))}`."
        )
        return DiscoveredProfile(capture, partial(refuse, message), remark="unparsed")
    return None


def is_framework_capture(folder: Path) -> bool:
    by_name = folder.name.endswith(("_ascend_pt", "_ascend_ms"))
    return by_name or (folder / "FRAMEWORK").is_dir() or any(folder.glob("profiler_info*.json"))


def _open_ascend(capture: Path, files: Files, notes: list[str], use_database: bool) -> Source:
    source: Source
    if use_database:
        source = db_export.AscendDb(capture, files["database"][0], next(iter(files.get("analysis", [])), None), capture)
    else:
        source = AscendText(capture, files, capture, _text_format(files))
    for text in notes:
        source.note(text)
    return source


def _text_format(files: Files) -> str:
    if files.keys() == {"analysis"}:
        return "ascend-db"
    every = [file for paths in files.values() for file in paths]
    by_msprof = any(
        file.name.startswith(("op_summary", "msprof")) or file.parent.name == MSPROF_FOLDER for file in every
    )
    return "msprof" if by_msprof else "ascend-text"


def in_file(file: Path) -> list[DiscoveredProfile]:
    """The profiles in a file. A file in a capture's folder stands for the whole capture."""
    if not head(file).strip():
        raise ReadError(f"{file} is empty. Copy or export it again.")
    if saved.is_saved(file):
        return [DiscoveredProfile(file, partial(saved.SavedProfile, file), saved.rank_of(file), is_export=True)]
    if file.suffix in NSIGHT_REPORTS or head(file, 21) == b"NVIDIA Tegra Profiler":
        command = shlex.join(
            ["nsys", "export", "--type", "sqlite", "--output", str(file.with_suffix(".sqlite")), str(file)]
        )
        return [
            DiscoveredProfile(
                file,
                partial(refuse, f"{file} is an Nsight report. Run `{command}`, and load the result."),
                remark="not exported",
            )
        ]
    if is_database(file) and nsight.is_nsight(database := Database(file)):
        return [
            DiscoveredProfile(file, partial(nsight.Nsight, database, rank, pid), rank)
            for rank, pid in nsight.processes(database).items()
        ]
    if header := layout.header_of(file):
        return [DiscoveredProfile(file, partial(reader.PerfettoExport, file, header), header.rank, is_export=True)]
    content = _content(file)
    if content == ["kineto"]:
        return [_kineto(file)]
    named = {table: [file] for table in content}
    describes_capture = re.fullmatch(rf"profiler_(info.*|metadata)\.json|{RECORD_FILE}", file.name)
    if (describes_capture or file.parent.name in (OUTPUT_FOLDER, MSPROF_FOLDER)) and (
        found := in_folder(file.parent, named)
    ):
        return [found]
    if "database" in named:
        beside = file.with_name("analysis.db")
        opener = partial(db_export.AscendDb, file, file, beside if beside.is_file() else None)
        return [DiscoveredProfile(file, opener, db_export.rank_of(Database(file)))]
    return [DiscoveredProfile(file, partial(AscendText, file, named, None, _text_format(named)))] if named else []


def _content(file: Path) -> list[str]:
    """The keys of `Files` that a file can serve, or ``kineto``."""
    if is_database(file):
        database = Database(file)
        analysed = any(map(database.has, ("StepTraceTime", "CommAnalyzerTime")))
        return ["database"] if db_export.is_ascend(database) else ["analysis"] if analysed else []
    start = text_start(file).lstrip()
    if re.match(rb"\[\s*\{", start) and b'"ph"' in start:
        return (
            ["kineto"]
            if re.search(rb'"cat"\s*:\s*"(cuda_runtime|kernel|user_annotation|Operator)"', start)
            else ["trace"]
        )
    if not start.startswith(b"{"):
        return tables_in(file)
    marks = {
        "kineto": rb'"(traceEvents|schemaVersion)"\s*:',
        "collectives": rb'"Communication Time Info"',
        "links": rb'"Transport Type"',
    }
    return [key for key, mark in marks.items() if re.search(mark, start)][:1]


def _kineto(file: Path) -> DiscoveredProfile:
    record = read_record(file.parent)
    rank = re.search(rb'"distributedInfo"\s*:\s*\{[^{}]*?"rank"\s*:\s*(\d+)', text_start(file))
    opener = partial(Kineto, file, record.backend if record else None)
    return DiscoveredProfile(
        file.parent if record else file, opener, int(rank[1]) if rank else record.rank if record else None, record
    )
