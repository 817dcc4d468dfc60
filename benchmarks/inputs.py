"""The benchmarks' inputs, made once under build/bench, each with the totals that a right answer must have.

They are a real step repeated, where the real profiles and their tiling script are present. Otherwise the text inputs
are simulated, and there is no database and no Kineto trace.
"""

from __future__ import annotations

import csv
import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks.snapshot import write_snapshot
from data_samples.generator.job import Job
from data_samples.generator.moe_model import decode, prefill
from data_samples.generator.serving import Server
from data_samples.generator.timeline import EPOCH_NS

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build" / "bench"
REAL = Path(os.environ.get("NPUPROF_REAL_PROFILES", ROOT.parent / "shared" / "profiles"))
_TILER = REAL.parent / "tools" / "scale_profile.py"
HAS_REAL = _TILER.is_file()
OUTPUT = "rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
SERVING_LAYERS = 48

_SECOND_NS = 10**9
# More than any id in the real databases, so that two copies share none.
_ID_SHIFT = 10**7
_ASCEND_TIMES = {"startNs": _SECOND_NS, "endNs": _SECOND_NS}
_NSIGHT_TIMES = {"start": 10 * _SECOND_NS, "end": 10 * _SECOND_NS}
# For each table, how far each column moves from one copy to the next.
_ASCEND_SHIFTS = {
    "TASK": _ASCEND_TIMES | {"connectionId": _ID_SHIFT, "globalTaskId": _ID_SHIFT},
    "COMPUTE_TASK_INFO": {"globalTaskId": _ID_SHIFT},
    "TASK_PMU_INFO": {"globalTaskId": _ID_SHIFT},
    "COMMUNICATION_OP": _ASCEND_TIMES | {"connectionId": _ID_SHIFT, "opId": _ID_SHIFT},
    "CANN_API": _ASCEND_TIMES | {"connectionId": _ID_SHIFT},
    "PYTORCH_API": _ASCEND_TIMES | {"connectionId": _ID_SHIFT},
    "CONNECTION_IDS": {"id": _ID_SHIFT, "connectionId": _ID_SHIFT},
    "STEP_TIME": _ASCEND_TIMES | {"id": 1},
}
_NSIGHT_SHIFTS = {
    "CUPTI_ACTIVITY_KIND_KERNEL": _NSIGHT_TIMES | {"correlationId": _ID_SHIFT},
    "CUPTI_ACTIVITY_KIND_MEMCPY": _NSIGHT_TIMES | {"correlationId": _ID_SHIFT},
    "CUPTI_ACTIVITY_KIND_MEMSET": _NSIGHT_TIMES | {"correlationId": _ID_SHIFT},
    "CUPTI_ACTIVITY_KIND_RUNTIME": _NSIGHT_TIMES | {"correlationId": _ID_SHIFT},
    "NVTX_EVENTS": _NSIGHT_TIMES,
}

_KINETO_STEPS = 3
# What stands before each number that moves from one copy of a Kineto trace to the next, and how far that moves.
_KINETO_SHIFTS = {
    '"ts": ': 10**6,
    "ProfilerStep#": _KINETO_STEPS,
    **{f'"{key}": ': _ID_SHIFT for key in ("id", "correlation", "External id", "Sequence number", "Python id")},
}

_SAMPLE = ROOT / "data_samples/profiles/transformer/simulated_ascend_pt/ASCEND_PROFILER_OUTPUT"
_SAMPLE_STEPS = 3
# Where the step ids stand in the sample's files.
_STEP_IDS_IN_CSV = {"kernel_details.csv": r"(?m)^\d+", "step_trace_time.csv": r"(?m)(?<=^0,)\d+"}
_STEP_IDS_IN_TRACE = r"(?<=ProfilerStep#)\d+"
# The size of a simulated job's tensor parallel groups.
_RANKS_PER_REPLICA = 4


@dataclass(frozen=True)
class Input:
    """A profile to measure on. `compute_us` is the time in one rank's compute kernels, summed without the kit."""

    path: str
    steps: int
    compute_us: float
    ranks: int = 1


def text(steps: int, *, trace: bool, ranks: int = 1, suffix: str = "") -> Input:
    """Return an Ascend text export as large as so many real steps. A `suffix` gives a second copy its own folder."""
    name = f"text-{steps}-{ranks}"
    if trace:
        name += "-trace"

    def make(folder: Path) -> Input:
        if HAS_REAL:
            return _repeat_real_step(folder, steps, ranks, trace=trace)
        if ranks > 1:
            job = Job(dp=ranks // _RANKS_PER_REPLICA, steps=steps)
            return Input(str(job.write(folder)), steps, 0, ranks)
        # So many copies of the sample are about as large as the real steps: in the trace, or else in kernels.
        if trace:
            return _repeat_sample(folder, 3 * steps, trace=True)
        return _repeat_sample(folder, steps * 4 // 9, trace=False)

    return _made_once(name + suffix, make)


def kineto(copies: int) -> Input:
    """Return a real Kineto trace of three training steps, repeated in the profiler's own spelling."""

    def make(folder: Path) -> Input:
        content = gzip.decompress((REAL / "kineto/resnet-train-mi300.json.gz").read_bytes()).decode()
        kernels = [event for event in json.loads(content)["traceEvents"] if event.get("cat") == "kernel"]
        compute_us = sum(kernel["dur"] for kernel in kernels if "nccl" not in kernel["name"])
        before, events, after = re.split(r'(?s)(?<="traceEvents": \[)(.*)(?=\],\s*"traceName")', content)
        with (folder / "trace.json").open("w") as stream:
            stream.write(before + ",".join(_later_in_kineto(events, copy) for copy in range(copies)) + after)
        return Input(str(folder / "trace.json"), _KINETO_STEPS * copies, copies * compute_us)

    return _made_once(f"kineto-{copies}", make)


def gzipped(profile: Input) -> Input:
    """Return a copy of a profile whose trace is gzipped."""
    trace = trace_of(profile)

    def make(folder: Path) -> Input:
        if trace == Path(profile.path):
            path = packed = folder / f"{trace.name}.gz"
        else:
            path, packed = folder, folder / OUTPUT / f"{trace.name}.gz"
            others = shutil.ignore_patterns(trace.name)
            shutil.copytree(profile.path, folder, ignore=others, copy_function=os.link, dirs_exist_ok=True)
        with trace.open("rb") as plain, gzip.open(packed, "wb", compresslevel=6) as stream:
            shutil.copyfileobj(plain, stream)
        return replace(profile, path=str(path))

    return _made_once(f"{trace.relative_to(FOLDER).parts[0]}-gzipped", make)


def trace_of(profile: Input) -> Path:
    """Return the file of a profile's trace."""
    path = Path(profile.path)
    if path.is_file():
        return path
    return next((path / OUTPUT).glob("trace_view.json*"))


def serving(steps: int) -> Input:
    """Return one rank of a simulated server of `SERVING_LAYERS` layers, without marks. Each tenth step is a prefill."""

    def make(folder: Path) -> Input:
        planned = [prefill(4, 512) if step % 10 == 0 else decode(12) for step in range(steps)]
        Server(ranks=2, layers=SERVING_LAYERS, steps=planned).write(folder, ranks=[0])
        return Input(str(folder), steps, _compute_us(folder / OUTPUT / "kernel_details.csv"))

    return _made_once(f"serving-{steps}", make)


def snapshot(steps: int) -> Input:
    """Return a simulated snapshot of the allocator."""

    def make(folder: Path) -> Input:
        return Input(str(write_snapshot(folder / "snapshot.pickle", steps)), steps, 0)

    return _made_once(f"snapshot-{steps}", make)


def ascend_db(copies: int) -> Input:
    """Return a real Ascend database, with its one step repeated."""
    source = REAL / "ascend/alexnet-db-level1" / OUTPUT / "ascend_pytorch_profiler_0.db"
    query = "SELECT sum(endNs - startNs) FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)"
    return _made_once(f"db-{copies}", lambda folder: _repeat_database(source, folder, copies, _ASCEND_SHIFTS, query))


def nsight(copies: int) -> Input:
    """Return a real Nsight export, with its kernels, copies, runtime calls and ranges repeated."""
    source = REAL / "nsys/fsdp-2gpu-h100.sqlite"
    query = (
        'SELECT sum("end" - start) FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = demangledName '
        "WHERE deviceId = 0 AND value NOT LIKE '%nccl%'"
    )
    return _made_once(
        f"nsight-{copies}", lambda folder: _repeat_database(source, folder, copies, _NSIGHT_SHIFTS, query)
    )


def _made_once(name: str, make: Callable[[Path], Input]) -> Input:
    """Return the input of this name, and make it first unless an earlier run finished it."""
    folder = FOLDER / name
    description = FOLDER / f"{name}.json"
    if not description.exists():
        print(f"Making {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        description.write_text(json.dumps(asdict(make(folder))))
    return Input(**json.loads(description.read_text()))


def _compute_us(kernel_details: Path) -> float:
    """Return the time in the kernels that do not communicate."""
    with kernel_details.open(newline="") as stream:
        return sum(float(row["Duration(us)"]) for row in csv.DictReader(stream) if not row["Name"].startswith("hcom_"))


def _repeat_real_step(folder: Path, steps: int, ranks: int, *, trace: bool) -> Input:
    source = REAL / "ascend/alexnet-text-level1"
    flags = ["--steps", str(steps), "--ranks", str(ranks)]
    if not trace:
        flags.append("--no-trace")
    subprocess.run([sys.executable, _TILER, source / "rank0_ascend_pt", folder, *flags], check=True)
    return Input(str(folder), steps, steps * _compute_us(source / OUTPUT / "kernel_details.csv"), ranks)


def _repeat_sample(folder: Path, copies: int, *, trace: bool) -> Input:
    """Write copies of the simulated sample, one after the other, as one profile."""
    output = folder / OUTPUT
    output.mkdir(parents=True)
    for name, step_ids in _STEP_IDS_IN_CSV.items():
        header, _, rows = (_SAMPLE / name).read_text().partition("\n")
        with (output / name).open("w") as stream:
            stream.write(header + "\n")
            stream.writelines(_shifted_copies(rows, step_ids, copies))
    if trace:
        events = (_SAMPLE / "trace_view.json").read_text()[1:-1]  # Without the list's brackets
        with (output / "trace_view.json").open("w") as stream:
            stream.write("[\n")
            for number, shifted in enumerate(_shifted_copies(events, _STEP_IDS_IN_TRACE, copies)):
                if number > 0:
                    stream.write(",")
                stream.write(shifted)
            stream.write("]")
    return Input(str(folder), _SAMPLE_STEPS * copies, copies * _compute_us(_SAMPLE / "kernel_details.csv"))


def _shifted_copies(content: str, step_ids: str, copies: int) -> Iterator[str]:
    """Yield the content of a sample's file again and again, each time with later times and step ids.

    The sample's steps lie within one second, so a copy differs only in that second and in what `step_ids` matches.
    """
    second = EPOCH_NS // _SECOND_NS
    *before_ids, rest = re.split(step_ids, content)
    steps = [int(step) for step in re.findall(step_ids, content)]
    for number in range(copies):
        pieces = [f"{before}{step + _SAMPLE_STEPS * number}" for before, step in zip(before_ids, steps, strict=True)]
        renumbered = "".join(pieces) + rest
        yield renumbered.replace(str(second), str(second + number))


def _later_in_kineto(events: str, copy: int) -> str:
    """Return the text of a Kineto trace's events, with the times and ids of a later copy."""
    numbers = re.compile(f"({'|'.join(_KINETO_SHIFTS)})([0-9]+)")
    return numbers.sub(lambda found: f"{found[1]}{int(found[2]) + copy * _KINETO_SHIFTS[found[1]]}", events)


def _repeat_database(
    source: Path, folder: Path, copies: int, shifts: dict[str, dict[str, int]], compute_ns_query: str
) -> Input:
    """Copy a database into `folder`, and repeat the rows of the tables in `shifts`."""
    path = shutil.copyfile(source, folder / source.name)
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, column_shifts in shifts.items():
            _repeat_rows(connection, table, column_shifts, copies)
        (compute_ns,) = connection.execute(compute_ns_query).fetchone()
    return Input(str(path), copies, compute_ns / 1000)


def _repeat_rows(connection: sqlite3.Connection, table: str, shifts: dict[str, int], copies: int) -> None:
    """Append to a table until it holds its rows `copies` times. Copy k has k times the shift added to each column."""
    cells = []
    for _, column, *_ in connection.execute(f"PRAGMA table_info({table})"):
        if column in shifts:
            cells.append(f'"{column}" + k * {shifts[column]}')
        else:
            cells.append(f'"{column}"')
    turns = f"WITH RECURSIVE turns(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM turns WHERE k < {copies - 1})"
    connection.execute(f"{turns} INSERT INTO {table} SELECT {', '.join(cells)} FROM turns CROSS JOIN {table}")
