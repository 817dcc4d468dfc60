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
_CLOCKS_APART_US = 3_700_000  # From each host to the next
_GB_S = {"HCCS": 20.0, "RDMA": 12.5}
# For each kind of group: its collective, and the megabytes that each link carries in it.
_TRAFFIC = {"tp": ("allReduce", 40.0), "pp": ("batchSendRecv", 4.0), "dp": ("allReduce", 150.0)}
_STEP_COLUMNS = "Device_id,Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble"


def _cann_hash(name: str) -> str:
    """Return the number by which CANN's files refer to a group of this name: two 32-bit hashes side by side."""
    high = low = 0
    for letter in name:
        high = (high * 29 + ord(letter)) % 2**32
        low = (low * 131 + ord(letter)) % 2**32
    return str(high * 2**32 + low)


@dataclass
class Job:
    """A job with `tp`, `pp` and `dp` ranks in each tensor, pipeline and data parallel group.

    A step is `chunks` times idling, computing and exchanging within tp and pp groups, and then a dp all-reduce.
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
        """Run the job, write each rank's folder under `folder`, and return that. `metadata` lists the groups."""
        run = _Run(self)
        for step in range(1, self.steps + 1):
            run.step(step)
        for rank in run.ranks:
            run.export(rank, folder / f"rank{rank}_ascend_pt", metadata)
        return folder


@dataclass(frozen=True)
class _Link:
    """The way from one member of a ring to the next. `ends` names them by their places in the group, as ``0-1``."""

    ends: str
    transport: str
    gb_s: float


class _Run:
    """A job under way: each rank's clock, and what it will write."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.ranks = range(job.tp * job.pp * job.dp)
        self.random = random.Random(job.seed)
        self.now = [0.0 for _ in self.ranks]
        self.times: dict[tuple[int, int], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self.collectives: dict[int, dict[str, Any]] = {rank: {} for rank in self.ranks}
        self.links: dict[int, dict[str, Any]] = {rank: {} for rank in self.ranks}
        self.calls: dict[str, int] = defaultdict(int)
        self.groups_of: dict[int, dict[str, Any]] = {rank: {} for rank in self.ranks}
        for kind in _TRAFFIC:
            for name, members in self.groups(kind):
                for rank in members:
                    self.groups_of[rank][name] = {"group_name": kind, "global_ranks": members}

    def groups(self, kind: str) -> Iterator[tuple[str, list[int]]]:
        """Yield the name and the members of each ``tp``, ``dp`` or ``pp`` group."""
        job = self.job
        stride, count = {"tp": (1, job.tp), "dp": (job.tp, job.dp), "pp": (job.tp * job.dp, job.pp)}[kind]
        for first in self.ranks:
            if first // stride % count == 0:
                yield f"group_name_{kind}{first}", [first + stride * place for place in range(count)]

    def vary(self, value: float) -> float:
        """Return a value with the job's jitter, but at least a tenth of it."""
        return value * max(self.random.gauss(1, self.job.jitter), 0.1)

    def step(self, step: int) -> None:
        """Run one step on all ranks."""
        job = self.job
        for _ in range(job.chunks):
            for rank in self.ranks:
                stage = rank // (job.tp * job.dp)
                load = job.slow_cards.get(rank, 1) * job.stage_loads.get(stage, 1)
                self.spend(rank, step, "free", self.vary(job.free_us) * job.slow_hosts.get(rank, 1) / job.chunks)
                self.spend(rank, step, "computing", self.vary(job.computing_us) * load / job.chunks)
            self.exchange("tp", step)
            self.exchange("pp", step)
        self.exchange("dp", step)

    def spend(self, rank: int, step: int, part: str, us: float) -> None:
        """Advance a rank's clock, and count the time toward one part of the step."""
        self.times[rank, step][part] += us
        self.now[rank] += us

    def exchange(self, kind: str, step: int) -> None:
        """Run a collective in each group of this kind that has more than one member."""
        for name, members in self.groups(kind):
            if len(members) > 1:
                self.run_collective(kind, step, name, members)

    def run_collective(self, kind: str, step: int, group_name: str, members: list[int]) -> None:
        """Let each member send to the next in a ring. All wait for the last to arrive, and for the slowest link."""
        operator, megabytes = _TRAFFIC[kind]
        section = "p2p" if kind == "pp" else "collective"
        group = _cann_hash(group_name)
        self.calls[group_name] += 1
        name = f"hcom_{operator}__{group[-3:]}_{self.calls[group_name]}_1@{group}"
        ring = [self.link_from(place, members) for place in range(len(members))]
        last_arrival = max(self.now[rank] for rank in members)
        transit_us = 1000 * megabytes / min(link.gb_s for link in ring)
        for rank, link in zip(members, ring, strict=True):
            wait_us = last_arrival - self.now[rank]
            start_us = _EPOCH_US + rank // _PER_HOST * _CLOCKS_APART_US + round(self.now[rank])
            collectives = _section_of(self.collectives[rank], step, section)
            collectives[name] = _collective_entry(start_us, wait_us, transit_us, link, megabytes)
            totals = _section_of(self.links[rank], step, section)
            _add_traffic(totals.setdefault(f"{operator.lower()}-total@{group}", {}), link, megabytes)
            self.spend(rank, step, "communication", wait_us + transit_us)

    def link_from(self, place: int, members: list[int]) -> _Link:
        """Return the link from the member at this place to the next, with its bandwidth for one collective."""
        next_place = (place + 1) % len(members)
        source, target = members[place], members[next_place]
        transport = "HCCS" if source // _PER_HOST == target // _PER_HOST else "RDMA"
        gb_s = _GB_S[transport] * self.random.uniform(0.97, 1.03) * self.job.slow_links.get((source, target), 1)
        return _Link(f"{place}-{next_place}", transport, gb_s)

    def export(self, rank: int, folder: Path, metadata: bool) -> None:
        """Write the files of one rank."""
        output = folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (output / "step_trace_time.csv").write_bytes(self.step_trace(rank).encode())
        files: dict[Path, Any] = {
            output / "communication.json": self.collectives[rank],
            output / "communication_matrix.json": self.links[rank],
            folder / f"profiler_info_{rank}.json": {"rank_id": rank},
            folder / "npuprof_record.json": self.record(rank),
        }
        if metadata:
            files[folder / "profiler_metadata.json"] = self.metadata(rank)
        for path, content in files.items():
            path.write_bytes(json.dumps(content, separators=(",", ":")).encode())

    def step_trace(self, rank: int) -> str:
        """Return the text of a rank's step_trace_time.csv. No communication is overlapped."""
        lines = [_STEP_COLUMNS]
        for step in range(1, self.job.steps + 1):
            times = self.times[rank, step]
            computing, communication, free = times["computing"], times["communication"], times["free"]
            figures = (computing, communication, 0, communication, free, computing + communication + free, 0)
            lines.append(",".join([str(rank % _PER_HOST), str(step), *(f"{us:.3f}" for us in figures)]))
        return "\n".join(lines) + "\n"

    def record(self, rank: int) -> dict[str, Any]:
        """Return the kit's record of a rank's window."""
        return {
            "format_version": 1,
            "capture": "job",
            "window": 0,
            "backend": "npu",
            "level": "L1",
            "rank": rank,
            "device": "Simulated NPU",
            "first_step": 1,
            "steps": self.job.steps,
            "simulated": True,
        }

    def metadata(self, rank: int) -> dict[str, Any]:
        """Return the job's layout, and the groups of which a rank is a member."""
        return {
            "distributed_args": {"pipeline_model_parallel_size": self.job.pp, "world_size": len(self.ranks)},
            "parallel_group_info": self.groups_of[rank],
        }


def _section_of(content: dict[str, Any], step: int, section: str) -> dict[str, Any]:
    """Return a step's ``p2p`` or ``collective`` section in a communication file, which is added if it is absent."""
    return content.setdefault(f"step{step}", {}).setdefault(section, {})


def _collective_entry(
    start_us: int, wait_us: float, transit_us: float, link: _Link, megabytes: float
) -> dict[str, Any]:
    """Return what communication.json says of one rank's part in a collective."""
    times_us = {"Elapse": wait_us + transit_us, "Transit": transit_us, "Wait": wait_us, "Idle": 0}
    times_ms = {f"{what} Time(ms)": round(us / 1000, 6) for what, us in times_us.items()}
    engine = "RDMA" if link.transport == "RDMA" else "SDMA"
    return {
        "Communication Time Info": {"Start Timestamp(us)": start_us, **times_ms},
        "Communication Bandwidth Info": {engine: {"Transit Size(MB)": megabytes}},
    }


def _add_traffic(totals_by_link: dict[str, Any], link: _Link, megabytes: float) -> None:
    """Add one transfer to a link's totals in communication_matrix.json."""
    no_traffic = {"Transport Type": link.transport, "Transit Size(MB)": 0, "Transit Time(ms)": 0}
    total = totals_by_link.setdefault(link.ends, no_traffic)
    total["Transit Size(MB)"] += megabytes
    total["Transit Time(ms)"] = round(total["Transit Time(ms)"] + megabytes / link.gb_s, 6)
    total["Bandwidth(GB/s)"] = round(total["Transit Size(MB)"] / total["Transit Time(ms)"], 4)
