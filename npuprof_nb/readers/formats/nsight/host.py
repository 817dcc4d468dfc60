"""The host's side of an export: NVTX ranges, and the calls of CUDA."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from functools import partial

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, map_distinct, recode
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.impossible_times import Clock
from npuprof_nb.readers.build.joining import joined, same_text
from npuprof_nb.readers.decode.sqlite.conditions import among
from npuprof_nb.readers.decode.trace_table import nested_shapes
from npuprof_nb.readers.formats.nsight.process import THREADS, Process

_CALLS_BY_LEVEL = {"runtime": "CUPTI_ACTIVITY_KIND_RUNTIME", "driver": "CUPTI_ACTIVITY_KIND_DRIVER"}
_VERSION = re.compile(r"_v[0-9]{4,}\Z")
# The types of NVTX event that are ranges
_PUSH_POP = 59
_START_END = 60
# What emit_nvtx appends to the name of an operator
_AUTOGRAD_FIELDS = r", (?:stashed seq|seq|op_id|sizes) = "
# A range that the user named like a class counts as a module.
_CLASS_NAME = re.compile(r"[A-Z]\w*[a-z]\w*|MLP|(?:Si|GE|Re)LU")


def read_events(process: Process, note: AddNote) -> pd.DataFrame:
    """Read the events table, with a column `correlation`."""
    raw = joined([_ranges(process, note), *(_calls(process, level) for level in _CALLS_BY_LEVEL)], ["name", "kind"])
    return host_events.checked_events(raw, note, Clock(process.epoch_ns))


def _on_host(process: Process, rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
    """Return these rows as `Process.timed` does, with the process and the thread of each."""
    thread = rows["globalTid"].fillna(0)
    return process.timed(rows, process=thread // THREADS % THREADS, thread=thread % THREADS, **columns)


def _calls(process: Process, level: str) -> pd.DataFrame:
    """Return the calls of CUDA's runtime or driver. A name loses the version at its end, such as ``_v7000``."""
    columns = "start end globalTid correlationId nameId"
    calls = process.database.read(_CALLS_BY_LEVEL[level], columns, where=process.own_threads)
    return _on_host(
        process,
        calls,
        kind=same_text("runtime", calls),
        level=pd.Series(level, calls.index, TEXT),
        name=recode(process.strings.coded(calls["nameId"]), partial(_VERSION.sub, "")),
        correlation=calls["correlationId"],
    )


def _ranges(process: Process, note: AddNote) -> pd.DataFrame:
    """Return the NVTX ranges. Those with autograd's fields are operators, and the rest are the user's."""
    wanted = [among("eventType", [_PUSH_POP, _START_END]), *process.own_threads]
    rows = process.database.read("NVTX_EVENTS", "start end globalTid textId", texts="text", where=wanted)
    if unclosed := int(rows["end"].isna().sum()):
        text = tr_count(
            unclosed,
            "Left out {count:,} NVTX range that never ended.",
            "Left out {count:,} NVTX ranges that never ended.",
        )
        note(Note("ranges_left_open", text))
        rows = rows.dropna(subset="end")
    labels = rows["text"].fillna(process.strings(rows["textId"])).fillna("")
    names = labels.str.replace(f"(?s){_AUTOGRAD_FIELDS}.*", "", regex=True)
    is_operator = names != labels
    is_backward = names.str.contains(r"Backward\d*$") | labels.str.contains("stashed seq", regex=False)
    return _on_host(
        process,
        rows,
        kind=map_distinct(names, _kind_of_users_range).mask(is_operator, "operator"),
        name=names,
        sequence=labels.str.extract(r"seq = (\d{1,18})", expand=False).astype(INTEGER),
        forward_thread=is_backward.astype(INTEGER),
        input_shapes=map_distinct(labels.str.extract(r"sizes = (\[[\[\]\d, ]*\])", expand=False), _shapes),
    )


def _kind_of_users_range(name: str) -> str:
    if _CLASS_NAME.fullmatch(name):
        return "module"
    return "range"


def _shapes(text: str) -> str | None:
    with suppress(ValueError, RecursionError):
        return nested_shapes(json.loads(text))
    return None
