"""A simulated job of many ranks: the step times and communication files that each would write, without kernels."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_EPOCH_US = 1_768_469_400_000_000
_PER_HOST = 8
_GB_S = {"HCCS": 20.0, "RDMA": 12.5}
# For each kind of group: its collective, and the megabytes that each link carries in it.
_TRAFFIC = {"tp": ("allReduce", 40.0), "pp": ("batchSendRecv", 4.0), "dp": ("allReduce", 150.0)}
_STEP_COLUMNS = "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble"


def _cann_hash(name: str) -> str:
    high, low = (sum(ord(letter) * base**power for power, letter in enumerate(reversed(name))) for base in (29, 131))
    return str(high % 2**32 * 2**32 + low % 2**32)


@dataclass
class Job:
    """A step is `chunks` times idling, computing and exchanging within tp and pp groups, and then a dp all-reduce.

    `slow_cards` and `stage_loads` multiply computing, `slow_hosts` idling, and `slow_links` bandwidth. Hosts' clocks
    are seconds apart.
    """

    tp: int = 4
    pp: int = 1
    dp: int = 16
    steps: int = 3
    chunks: int = 2
    computing_us: float = 80_000
    free_us: float = 8_000
    jitter: float = 0.01
    seed: int = 0
    slow_cards: dict[int, float] = field(default_factory=dict)
    slow_hosts: dict[int, float] = field(default_factory=dict)
    slow_links: dict[tuple[int, int], float] = field(default_factory=dict)
    stage_loads: dict[int, float] = field(default_factory=dict)

    def write(self, folder: Path, *, metadata: bool = True) -> Path:
        run = _Run(self)
        for step in range(1, self.steps + 1):
            run.step(step)
        for rank in run.ranks:
            run.export(rank, folder / f"rank{rank}_ascend_pt", metadata)
        return folder


class _Run:
    def __init__(self, job: Job) -> None:
        self.job, self.ranks, self.random = job, range(job.tp * job.pp * job.dp), random.Random(job.seed)
        self.now = [0.0 for _ in self.ranks]
        self.times: dict[tuple[int, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.collectives: dict[int, dict[str, Any]] = {rank: {} for rank in self.ranks}
        self.links: dict[int, dict[str, Any]] = {rank: {} for rank in self.ranks}
        self.calls: dict[str, int] = defaultdict(int)

    def groups(self, kind: str) -> Iterator[tuple[str, list[int]]]:
        job = self.job
        stride, count = {"tp": (1, job.tp), "dp": (job.tp, job.dp), "pp": (job.tp * job.dp, job.pp)}[kind]
        for first in self.ranks:
            if first // stride % count == 0:
                yield f"group_name_{kind}{first}", [first + stride * place for place in range(count)]

    def vary(self, value: float) -> float:
        return value * max(self.random.gauss(1, self.job.jitter), 0.1)

    def step(self, step: int) -> None:
        job = self.job
        for _ in range(job.chunks):
            for rank in self.ranks:
                load = job.slow_cards.get(rank, 1) * job.stage_loads.get(rank // (job.tp * job.dp), 1)
                self.spend(rank, step, "free", self.vary(job.free_us) * job.slow_hosts.get(rank, 1) / job.chunks)
                self.spend(rank, step, "computing", self.vary(job.computing_us) * load / job.chunks)
            self.exchange("tp", step)
            self.exchange("pp", step)
        self.exchange("dp", step)

    def spend(self, rank: int, step: int, part: str, us: float) -> None:
        self.times[rank, step][part] += us
        self.now[rank] += us

    def exchange(self, kind: str, step: int) -> None:
        """Each member sends to the next in a ring, and all end when the slowest link does."""
        operator, megabytes = _TRAFFIC[kind]
        for name, members in self.groups(kind):
            if len(members) == 1:
                continue
            ring, group = list(zip(members, members[1:] + members[:1], strict=True)), _cann_hash(name)
            transports = ["HCCS" if a // _PER_HOST == b // _PER_HOST else "RDMA" for a, b in ring]
            rates = [
                _GB_S[transport] * self.random.uniform(0.97, 1.03) * self.job.slow_links.get(pair, 1)
                for pair, transport in zip(ring, transports, strict=True)
            ]
            last, transit = max(self.now[rank] for rank in members), 1000 * megabytes / min(rates)
            self.calls[name] += 1
            for place, rank in enumerate(members):
                wait, key = last - self.now[rank], f"hcom_{operator}__{group[-3:]}_{self.calls[name]}_1@{group}"
                times = {"Elapse": wait + transit, "Transit": transit, "Wait": wait, "Idle": 0}
                start = _EPOCH_US + rank // _PER_HOST * 3_700_000 + round(self.now[rank])
                section = "p2p" if kind == "pp" else "collective"
                self.collectives[rank].setdefault(f"step{step}", {}).setdefault(section, {})[key] = {
                    "Communication Time Info": {"Start Timestamp(us)": start}
                    | {f"{word} Time(ms)": round(us / 1000, 6) for word, us in times.items()},
                    "Communication Bandwidth Info": {
                        "RDMA" if transports[place] == "RDMA" else "SDMA": {"Transit Size(MB)": megabytes}
                    },
                }
                totals = self.links[rank].setdefault(f"step{step}", {}).setdefault(section, {})
                link = totals.setdefault(f"{operator.lower()}-total@{group}", {}).setdefault(
                    f"{place}-{(place + 1) % len(members)}",
                    {"Transport Type": transports[place], "Transit Size(MB)": 0, "Transit Time(ms)": 0},
                )
                link["Transit Size(MB)"] += megabytes
                link["Transit Time(ms)"] = round(link["Transit Time(ms)"] + megabytes / rates[place], 6)
                link["Bandwidth(GB/s)"] = round(link["Transit Size(MB)"] / link["Transit Time(ms)"], 4)
                self.spend(rank, step, "communication", wait + transit)

    def export(self, rank: int, folder: Path, metadata: bool) -> None:
        job, output = self.job, folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        lines = [_STEP_COLUMNS]
        for step in range(1, job.steps + 1):
            computing, talking, free = (self.times[rank, step][part] for part in ("computing", "communication", "free"))
            figures = (computing, talking, 0, talking, free, computing + talking + free, 0)
            lines.append(",".join([str(rank % _PER_HOST), str(step), *(f"{us:.3f}" for us in figures)]))
        (output / "step_trace_time.csv").write_bytes("\n".join([*lines, ""]).encode())
        record = {"format_version": 1, "capture": "job", "window": 0, "backend": "npu", "level": "L1", "rank": rank}
        record |= {"device": "Simulated NPU", "first_step": 1, "steps": job.steps, "simulated": True}
        files: dict[Path, Any] = {
            output / "communication.json": self.collectives[rank],
            output / "communication_matrix.json": self.links[rank],
            folder / f"profiler_info_{rank}.json": {"rank_id": rank},
            folder / "npuprof_record.json": record,
        }
        if metadata:
            files[folder / "profiler_metadata.json"] = {
                "distributed_args": {"pipeline_model_parallel_size": job.pp, "world_size": len(self.ranks)},
                "parallel_group_info": {
                    name: {"group_name": kind, "global_ranks": members}
                    for kind in _TRAFFIC
                    for name, members in self.groups(kind)
                    if rank in members
                },
            }
        for path, content in files.items():
            path.write_bytes(json.dumps(content, separators=(",", ":")).encode())
