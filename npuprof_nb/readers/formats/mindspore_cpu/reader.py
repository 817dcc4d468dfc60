"""A capture of MindSpore's on the CPU: the calls of its operators, within the steps that the kit timed, if any."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, TEXT, map_distinct
from npuprof_nb.model.folders import MINDSPORE_SUFFIX, OUTPUT_FOLDER, is_mindspore_cpu_capture
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build import host_events, nesting
from npuprof_nb.readers.build.cpu_kernels import operators_as_kernels
from npuprof_nb.readers.build.impossible_times import possible_events
from npuprof_nb.readers.build.marks import STEP_PREFIX
from npuprof_nb.readers.cache import CachedTrace, TraceTables
from npuprof_nb.readers.decode.json_text import text_start
from npuprof_nb.readers.decode.trace_dialect import dialect_of
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.mindspore_cpu import files
from npuprof_nb.readers.record import RECORD_FILE, read_record
from npuprof_nb.readers.source import Source
from npuprof_nb.readers.step_times import STEP_TIMES_FILE, read_step_times

_CALLS_PATTERN = "FRAMEWORK/cpu_op_execute_timestamp_*.txt"
_MEMORY_PATTERN = "FRAMEWORK/cpu_ms_memory_record_*.txt"
_TRACE_NAME = "trace_view.json"
_OPERATOR_MARK = re.compile(rb'"type"\s*:\s*"%s"' % files.OPERATOR_TYPE.encode())
_CALL_COLUMNS = {"full_name": TEXT, "thread": INTEGER, "start_ns": INTEGER, "duration_us": "float64"}
_WHAT_IS_RECORDED = Note(
    "mindspore_on_cpu",
    translatable(
        "On the CPU, MindSpore records no shapes, call stacks or Cells. Some copies, such as those that make a "
        "view contiguous, are not recorded either, and count as time between operators."
    ),
)


@dataclass(frozen=True)
class _Files:
    """The files to read. The calls come from the profiler's own `text` where it is there, and else from the `trace`."""

    text: Path | None = None
    trace: Path | None = None
    memory: Path | None = None
    steps: Path | None = None


class MindSporeCpu(Source):
    """The profile in one folder, or in a trace by itself."""

    def __init__(self, path: Path, found: _Files, rank: int | None = None) -> None:
        super().__init__()
        self._path = path
        self._rank = rank
        present = [file for file in vars(found).values() if file]
        self._derived = CachedTrace(present, partial(_derive, found), self.note, "mindspore cpu")

    def info(self) -> Info:
        return Info(
            path=self._path,
            format="mindspore-cpu",
            backend="cpu",
            rank=self._rank,
            versions={"mindspore": "unknown"},
            cut_off=self._derived.facts["cut_off"],
        )

    def read(self, name: str) -> pd.DataFrame | None:
        return self._derived.table(name)

    def recorded(self) -> set[str]:
        return set(self._derived.facts["recorded"])

    def host_step_us(self) -> float | None:
        return self._derived.facts["host_step_us"]


def _derive(found: _Files, note: AddNote) -> TraceTables:
    """Read the files, and return all their tables and the facts that `MindSporeCpu` needs beside them."""
    notes = [_WHAT_IS_RECORDED.rewritten(tr)]
    operators = _operators(_calls(found, notes.append), notes.append)
    spans = pd.concat([_step_marks(found.steps), operators], ignore_index=True)
    events = host_events.build_events(spans)
    kernels, launchers = operators_as_kernels(events)
    kernels["full_name"] = launchers.map(events.pop("full_name")).astype(TEXT)

    tables: dict[str, pd.DataFrame | None] = {"events": events.drop(columns="input_dtypes")}
    recorded = ["host"]
    if len(kernels):
        tables |= {"kernels": kernels, "launches": host_events.launch_table(launchers)}
    if found.memory and len(events):
        # The file begins with the samples of the process's earlier windows and captures.
        samples = files.memory_samples(found.memory, notes.append)
        samples = samples[samples["time_ns"].between(events["start_ns"].min(), end_ns(events).max())]
        if len(samples):
            tables["memory"] = samples.assign(component="CPU").reset_index(drop=True)
            recorded.append("memory")
    for each in notes:
        note(each)
    facts = {
        "recorded": recorded,
        "cut_off": any(each.code == "trace_cut_off" for each in notes),
        "host_step_us": host_events.mean_step_us(events, kernels),
    }
    return TraceTables(tables, facts)


def _calls(found: _Files, note: AddNote) -> pd.DataFrame:
    """Return the operators' calls. MindSpore writes no file for a window without any."""
    calls = pd.DataFrame(columns=list(_CALL_COLUMNS))
    if found.text:
        calls = files.calls_in_text(found.text, note)
    elif found.trace:
        calls = files.calls_in_trace(found.trace, note)
    return calls.astype(_CALL_COLUMNS)


def _operators(calls: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    """Return the calls as events that are not yet nested, named by their operator's type.

    No operator calls another, so one that lies within another's time ran beside it. It moves to a further thread,
    since it would otherwise be taken out of that one's self time.
    """
    names = map_distinct(calls["full_name"], _operator_type).astype(TEXT)
    operators = possible_events(calls.assign(name=names, kind="operator", process=0), note).reset_index(drop=True)
    while (is_within := nesting.container_positions(operators) >= 0).any():
        operators.loc[is_within, "thread"] += 1
    unknown = pd.Series(index=operators.index, dtype=TEXT)
    return operators.assign(input_shapes=unknown, input_dtypes=unknown)


def _operator_type(full_name: str) -> str:
    """Return ``MatMul`` for a graph's ``Default/0-Dense/MatMul-op0``, and for PyNative's ``MatMul``."""
    return re.sub(r"-op\d+$", "", full_name.rpartition("/")[2])


def _step_marks(file: Path | None) -> pd.DataFrame:
    """Return the kit's times of the steps as events that are not yet nested."""
    steps = []
    if file:
        steps = read_step_times(file)
    return pd.DataFrame(
        {
            "name": pd.array([f"{STEP_PREFIX}{each.step}" for each in steps], dtype=TEXT),
            "start_ns": pd.array([each.start_ns for each in steps], dtype=INTEGER),
            "duration_us": pd.Series([max(each.end_ns - each.start_ns, 0) / 1000 for each in steps], dtype="float64"),
        }
    ).assign(kind="step", process=0, thread=0)


def _is_cpu_trace(file: Path) -> bool:
    """Return whether this is a trace of MindSpore's with nothing but the CPU's operators."""
    start = text_start(file)
    return start.lstrip().startswith(b"[") and bool(_OPERATOR_MARK.search(start)) and dialect_of(file) is None


def _existing(file: Path) -> Path | None:
    if file.is_file():
        return file
    return None


def in_folder(folder: Path, options: ReadOptions) -> DiscoveredProfile | None:
    """Return the capture of which this is the folder, or one of the two folders within."""
    if folder.name in (OUTPUT_FOLDER, "FRAMEWORK"):
        folder = folder.parent
    trace = _existing(folder / OUTPUT_FOLDER / _TRACE_NAME)
    steps = _existing(folder / STEP_TIMES_FILE)
    text = None
    if is_mindspore_cpu_capture(folder):
        text = min(folder.glob(_CALLS_PATTERN), default=None)
    elif (folder / "FRAMEWORK").is_dir() or any(folder.glob(f"{OUTPUT_FOLDER}/*.csv")):
        return None
    if text or not (trace and _is_cpu_trace(trace)):
        trace = None
    if not (text or trace or steps):
        return None
    if not (text or trace) and any(folder.glob("FRAMEWORK/cpu_op_*")):
        raise ReadError(f"{folder} has lost its {_CALLS_PATTERN}, which holds the operators' times. Copy it again.")
    record = read_record(folder)
    rank = None
    if record:
        rank = record.rank
    elif text and (numbered := re.search(r"_(\d{1,9})$", text.stem)):
        rank = int(numbered[1])
    found = _Files(text, trace, min(folder.glob(_MEMORY_PATTERN), default=None), steps)
    return DiscoveredProfile(folder, partial(MindSporeCpu, folder, found, rank), rank, record)


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile of a trace. One of the profiler's or the kit's files in a capture stands for the capture."""
    if file.name in (_TRACE_NAME, RECORD_FILE, STEP_TIMES_FILE) or file.parent.name == "FRAMEWORK":
        capture = in_folder(file.parent, options)
        if capture:
            return [capture]
    if _is_cpu_trace(file):
        return [DiscoveredProfile(file, partial(MindSporeCpu, file, _Files(trace=file)))]
    return []


FORMAT = Format(
    description=f"a MindSpore capture on the CPU (a folder *{MINDSPORE_SUFFIX})",
    suffixes=(".json", ".gz"),
    in_file=in_file,
    in_folder=in_folder,
)
