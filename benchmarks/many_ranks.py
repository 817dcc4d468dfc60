"""A simulated job of 10,000 ranks on Dask: ``python -m benchmarks.many_ranks [RANKS...]``.

It prints how long the job takes to read and to judge, and the peak memory of the client. The scheduler and the workers
are processes of their own on this machine, as they would be on others.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from distributed import LocalCluster

from benchmarks.inputs import FOLDER
from data_samples.generator.job import Job
from npuprof_nb.support.workers import cores

_TENSOR_PARALLEL = 8
_STAGES = 5
_RANKS_PER_REPLICA = _TENSOR_PARALLEL * _STAGES
_STEPS = 3
_SLOWDOWN = 1.3
# Dask serves HTTP even without its dashboard, and by default on every interface.
_LOOPBACK_ONLY = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}

# Linux counts a parent's memory into a child's `ru_maxrss`, so the client reads its peak from /proc.
_CLIENT = """
import json, pathlib, re, sys, time
from distributed import Client
from npuprof_nb import load_cluster

def peak_mb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024 / 1e6

with Client(sys.argv[1]) as client:
    idle_mb = peak_mb()
    began = time.perf_counter()
    cluster = load_cluster(sys.argv[2], client)
    read = time.perf_counter()
summary = cluster.to_dict()
print(json.dumps({
    "loaded": summary["loaded"],
    "stragglers": [(row["rank"], row["cause"]) for row in summary["stragglers"]],
    "read_s": read - began,
    "judged_s": time.perf_counter() - read,
    "idle_mb": idle_mb,
    "peak_mb": peak_mb(),
}))
"""


def _measured(ranks: int, scheduler: str) -> str:
    """Simulate a job with one slow card, have a new process judge it, and return the line of its figures."""
    slow_rank = ranks * 7 // 9
    job = Job(_TENSOR_PARALLEL, _STAGES, ranks // _RANKS_PER_REPLICA, _STEPS, slow_cards={slow_rank: _SLOWDOWN})
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        found = json.loads(subprocess.check_output([sys.executable, "-c", _CLIENT, scheduler, job.write(Path(folder))]))
    assert found["loaded"] == ranks, found
    assert found["stragglers"] == [[slow_rank, "computing"]], found
    times = f"{found['read_s']:8.1f} s{found['judged_s']:8.1f} s"
    return f"{ranks:8,}{times}{found['idle_mb']:7,.0f} MB{found['peak_mb']:7,.0f} MB"


def main() -> None:
    """Measure each size of job that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[1000, 10_000], metavar="RANKS")
    sizes = parser.parse_args().ranks
    if any(ranks <= 0 or ranks % _RANKS_PER_REPLICA for ranks in sizes):
        parser.error(f"the number of ranks must be a multiple of {_RANKS_PER_REPLICA}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(f"{'ranks':>8}{'read':>10}{'judged':>10}{'idle':>10}{'peak':>10}")
    with LocalCluster(n_workers=cores(), threads_per_worker=1, **_LOOPBACK_ONLY) as cluster:
        for ranks in sizes:
            print(_measured(ranks, cluster.scheduler_address), flush=True)


if __name__ == "__main__":
    main()
