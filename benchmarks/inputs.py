"""The benchmarks' inputs, made once under build/bench, each with the totals that a right answer must have.

They are a real step repeated, where the real profiles and their tiling script are present. Otherwise the text inputs
are simulated, and there are no databases.
"""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from data_samples.generator.job import Job
from data_samples.generator.timeline import EPOCH_NS

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build" / "bench"
REAL = Path(os.environ.get("NPUPROF_REAL_PROFILES", ROOT.parent / "shared" / "profiles"))
_TILER = REAL.parent / "tools" / "scale_profile.py"
HAS_REAL = _TILER.is_file()
OUTPUT = "rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"

_SECOND, _IDS = 10**9, 10**7
_TIMES = dict.fromkeys(["startNs", "endNs"], _SECOND)
# For each table, how far each column moves from one copy to the next.
_ASCEND_DB = {
    "TASK": _TIMES | {"connectionId": _IDS, "globalTaskId": _IDS},
    "COMPUTE_TASK_INFO": {"globalTaskId": _IDS},
    "TASK_PMU_INFO": {"globalTaskId": _IDS},
    "COMMUNICATION_OP": _TIMES | {"connectionId": _IDS, "opId": _IDS},
    "CANN_API": _TIMES | {"connectionId": _IDS},
    "PYTORCH_API": _TIMES | {"connectionId": _IDS},
    "CONNECTION_IDS": {"id": _IDS, "connectionId": _IDS},
    "STEP_TIME": _TIMES | {"id": 1},
}
_NSIGHT = {
    f"CUPTI_ACTIVITY_KIND_{kind}": {"start": 10 * _SECOND, "end": 10 * _SECOND, "correlationId": _IDS}
    for kind in ("KERNEL", "MEMCPY", "MEMSET", "RUNTIME")
} | {"NVTX_EVENTS": {"start": 10 * _SECOND, "end": 10 * _SECOND}}


@dataclass(frozen=True)
class Input:
    """`compute_us` is the time in one rank's compute kernels, summed without the kit."""

    path: str
    steps: int
    compute_us: float
    ranks: int = 1


def _once(name: str, make: Callable[[Path], Input]) -> Input:
    folder, done = FOLDER / name, FOLDER / f"{name}.json"
    if not done.exists():
        print(f"Making {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        done.write_text(json.dumps(asdict(make(folder))))
    return Input(**json.loads(done.read_text()))


def _compute_us(file: Path) -> float:
    with file.open(newline="") as stream:
        return sum(float(row["Duration(us)"]) for row in csv.DictReader(stream) if not row["Name"].startswith("hcom_"))


def _sample_repeated(folder: Path, copies: int, *, trace: bool) -> Input:
    """The simulated sample's three steps lie within one second, so a copy differs only in that and in its step ids."""
    source = ROOT / "data_samples/profiles/transformer/simulated_ascend_pt/ASCEND_PROFILER_OUTPUT"
    (folder / OUTPUT).mkdir(parents=True)
    second = EPOCH_NS // _SECOND
    step_ids = {"kernel_details.csv": r"(?m)^\d+", "step_trace_time.csv": r"(?m)(?<=^0,)\d+"}
    for name, pattern in (step_ids | ({"trace_view.json": r"(?<=ProfilerStep#)\d+"} if trace else {})).items():
        content = (source / name).read_text()
        header, _, body = content.partition("\n") if name in step_ids else ("[", "", content[1:-1])
        pieces, ids = re.split(pattern, body), re.findall(pattern, body)
        with (folder / OUTPUT / name).open("w") as stream:
            stream.write(header + "\n")
            for k in range(copies):
                moved = (
                    "".join(f"{piece}{int(id) + 3 * k}" for piece, id in zip(pieces, ids, strict=False)) + pieces[-1]
                )
                ending = "" if name in step_ids else "," if k + 1 < copies else "]"
                stream.write(moved.replace(str(second), str(second + k)) + ending)
    return Input(str(folder), 3 * copies, copies * _compute_us(source / "kernel_details.csv"))


def text(steps: int, *, trace: bool, ranks: int = 1, copy: str = "") -> Input:
    def make(folder: Path) -> Input:
        if HAS_REAL:
            source = REAL / "ascend/alexnet-text-level1"
            flags = ["--steps", str(steps), "--ranks", str(ranks), *["--no-trace"] * (not trace)]
            subprocess.run([sys.executable, _TILER, source / "rank0_ascend_pt", folder, *flags], check=True)
            return Input(str(folder), steps, steps * _compute_us(source / OUTPUT / "kernel_details.csv"), ranks)
        if ranks > 1:
            return Input(str(Job(dp=ranks // 4, steps=steps).write(folder)), steps, 0, ranks)
        return _sample_repeated(folder, 3 * steps if trace else steps * 4 // 9, trace=trace)  # About as large

    return _once(f"text-{steps}-{ranks}{'-trace' * trace}{copy}", make)


def _tiled(source: Path, folder: Path, copies: int, moves: dict[str, dict[str, int]], total: str) -> Input:
    with closing(sqlite3.connect(shutil.copyfile(source, folder / source.name))) as db, db:
        for table, shifts in moves.items():
            names = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            cells = ", ".join(f'"{name}" + k * {shifts[name]}' if name in shifts else f'"{name}"' for name in names)
            turns = f"WITH RECURSIVE turns(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM turns WHERE k < {copies - 1})"
            db.execute(f"{turns} INSERT INTO {table} SELECT {cells} FROM turns CROSS JOIN {table}")
        return Input(str(folder / source.name), copies, db.execute(total).fetchone()[0] / 1000)


def ascend_db(copies: int) -> Input:
    source = REAL / "ascend/alexnet-db-level1" / OUTPUT / "ascend_pytorch_profiler_0.db"
    total = "SELECT sum(endNs - startNs) FROM TASK JOIN COMPUTE_TASK_INFO USING (globalTaskId)"
    return _once(f"db-{copies}", lambda folder: _tiled(source, folder, copies, _ASCEND_DB, total))


def nsight(copies: int) -> Input:
    total = (
        'SELECT sum("end" - start) FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = demangledName '
        "WHERE deviceId = 0 AND value NOT LIKE '%nccl%'"
    )
    source = REAL / "nsys/fsdp-2gpu-h100.sqlite"
    return _once(f"nsight-{copies}", lambda folder: _tiled(source, folder, copies, _NSIGHT, total))
