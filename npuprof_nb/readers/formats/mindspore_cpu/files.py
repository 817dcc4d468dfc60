"""The operator calls and the memory samples in the files of MindSpore's CPU profiler."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import INTEGER, TEXT, as_text
from npuprof_nb.model.language import tr, tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import reading
from npuprof_nb.readers.decode.trace_table import decode_column, read_trace

OPERATOR_TYPE = "HostCpuOps"
# Until the year 2255, so that an instant fits in an int64.
_INSTANT = r"[1-8]\d{18}|\d{1,18}"
_CALL = rf"^(?P<start_ns>{_INSTANT}),(?P<duration_ms>\d+(?:\.\d*)?(?:e[-+]\d+)?),(?P<thread>\d{{1,18}})$"
_SAMPLE = rf"^(?P<time_ns>{_INSTANT}),(?P<allocated_bytes>\d{{1,18}}),(?P<reserved_bytes>\d{{1,18}}),\d+$"


def calls_in_text(file: Path, note: AddNote) -> pd.DataFrame:
    """Return the full_name, thread, start_ns and duration_us of each call in ``cpu_op_execute_timestamp_*.txt``.

    A line has an operator's full name, its type and its calls, as in ``Default/Add-op0;HostCpuOps;17,0.5,0 29,0.4,0``.
    A call is its start in nanoseconds, its duration in milliseconds, and its thread.
    """
    lines = _lines(file, note).str.extract(r"^(?P<full_name>[^;]*);[^;]*;(?P<call>.*\S)\s*$")
    calls = lines.assign(call=lines["call"].str.split()).explode("call", ignore_index=True)
    fields = calls["call"].astype(TEXT).str.extract(_CALL).dropna()
    if fields.empty:
        raise ReadError(f"{file} holds no operator's call that can be read. Copy or capture it again.")
    if damaged := len(calls) - len(fields):
        text = tr_count(
            damaged,
            "{count:,} damaged call or line of {file} was left out.",
            "{count:,} damaged calls or lines of {file} were left out.",
            file=file.name,
        )
        note(Note("events_left_out", text))
    return pd.DataFrame(
        {
            "full_name": calls["full_name"].loc[fields.index],
            "thread": fields["thread"].astype(INTEGER),
            "start_ns": fields["start_ns"].astype(INTEGER),
            "duration_us": (fields["duration_ms"].astype("float64") * 1000).round(3),
        }
    )


def calls_in_trace(file: Path, note: AddNote) -> pd.DataFrame:
    """Return the same columns from ``trace_view.json``, whose other spans are the scopes around the calls."""
    spans = read_trace([file], {"type": "type"}, note).spans
    calls = spans[decode_column(spans["type"], str).isin([OPERATOR_TYPE])]
    return calls[["thread", "start_ns", "duration_us"]].assign(full_name=as_text(calls["name"]))


def memory_samples(file: Path, note: AddNote) -> pd.DataFrame:
    """Return the time_ns, allocated_bytes and reserved_bytes of each line of ``cpu_ms_memory_record_*.txt``."""
    lines = _lines(file, note)
    lines = lines[~lines.str.startswith("Timestamp(ns)")]
    samples = lines.str.strip().str.extract(_SAMPLE).dropna()
    if damaged := len(lines) - len(samples):
        text = tr_count(
            damaged,
            "{count:,} damaged line of {file} was left out.",
            "{count:,} damaged lines of {file} were left out.",
            file=file.name,
        )
        note(Note("file_damaged", text))
    return samples.astype(INTEGER).sort_values("time_ns", kind="stable")


def _lines(file: Path, note: AddNote) -> pd.Series:
    """Return a file's whole lines. MindSpore ends each one, so a last line without an end was cut off."""
    with reading(file):
        *whole, rest = file.read_text("utf-8-sig", errors="replace").split("\n")
    if rest.strip():
        text = tr("{file} ends within a line, so its totals are too low. Copy it again.", file=file.name)
        note(Note("table_cut_off", text))
    lines = pd.Series(whole, dtype=TEXT)
    return lines[lines.str.strip() != ""]
