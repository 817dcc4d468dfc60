"""Small profiles, written in the vendors' formats, whose figures can be worked out on paper."""

import csv
import json
import sqlite3
from contextlib import closing

import pandas as pd

EPOCH_US = 1778655624745710
LEVEL0_HEADER = ["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Wait Time(us)", "Block Dim"]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def kernel_file(path, kernels):
    """From tuples of step, name, start and duration, in whole microseconds. Names in hcom_ communicate."""
    rows = [
        [step, name, "N/A", "HCCL" if name.startswith("hcom_") else "N/A", f"{EPOCH_US + start}.900\t", duration, 0, 0]
        for step, name, start, duration in kernels
    ]
    return write_csv(path, [["Step Id", *LEVEL0_HEADER], *rows])


def record_file(folder, **fields):
    """The kit's record, spelled out as format version 1 has it."""
    content = {"format_version": 1, "capture": "c", "window": 0, "backend": "npu", "level": "L0", "first_step": 1}
    (folder / "npuprof_record.json").write_text(json.dumps(content | {"steps": 1, "steps_us": 1000.0} | fields))


def span(cat, name, ts, dur, tid=1, pid=1, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def launched(name, launch_ts, ts, dur, correlation, cat="kernel", tid=1):
    """A runtime call and the kernel that it launches."""
    return [
        span("cuda_runtime", "cudaLaunchKernel", launch_ts, 1, tid, correlation=correlation),
        span(cat, name, ts, dur, tid=7, pid=0, device=0, stream=7, correlation=correlation),
    ]


def kineto_file(path, events, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"schemaVersion": 1, **header, "traceEvents": events}))
    return path


def database(path, **tables):
    """A SQLite file from lists of rows, each a dict."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection, connection:
        for name, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            connection.execute(f"CREATE TABLE {name} ({', '.join(map(json.dumps, columns))})")
            places = ", ".join("?" * len(columns))
            connection.executemany(f"INSERT INTO {name} VALUES ({places})", [[*map(row.get, columns)] for row in rows])
    return path


def strings(*texts):
    return [{"id": number, "value": text} for number, text in enumerate(texts)]


def cells(frame, *columns):
    """Rows as lists, with None for NA."""
    return [
        [None if pd.isna(cell) else cell for cell in row]
        for row in zip(*(frame[name] for name in columns), strict=True)
    ]
