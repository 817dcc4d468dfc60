"""A simulated server of a mixture of experts, on several ranks: the kernel_details.csv that each would write."""

from __future__ import annotations

import csv
import json
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import moe_model
from .ascend_tables import NO_MODEL, STREAM, tensor_columns, timestamp, us
from .kernels import Kernel
from .moe_model import COMBINE, DISPATCH, EXPERT_MATMUL, TRITON_KERNEL, Step, decode, prefill

SAMPLE_STEPS = (*[decode(12)] * 3, prefill(4, 512), *[decode(16)] * 3, prefill(4, 512), *[decode(16)] * 3)

_EPOCH_NS = 1_768_469_400_000_000_000
_FIRST_MODEL = 47
_FIRST_GRAPH_STREAM = 90
_FIRST_EAGER_TASK = 21_000
_BETWEEN_KERNELS_NS = 1_200
_HOST_JITTER = 0.05
_LONGEST_TASK_ID = 2**16


@dataclass(frozen=True)
class Launched:
    """A kernel that ran, with the truth about it. Its times are on one clock for all ranks.

    `layer` is None before and after the layers. `waited_ns` is the part of the duration that it waited for other ranks.
    """

    kernel: Kernel
    step: int
    layer: int | None
    in_graph: bool
    start_ns: int
    duration_ns: int
    waited_ns: int


@dataclass
class Server:
    """An engine whose `ranks` each serve their own requests, and share the experts.

    Attributes
    ----------
    layers, dense_layers
        How many layers there are in all, and how many of the first have no experts.
    hot_experts
        By layer, the ranks that take turns, step by step, at having `hot_load` times the mean load. The other ranks
        share what is left.
    slow_cards
        By rank, what multiplies the time of all its compute kernels.
    fused
        Whether one Triton kernel stands for the norms of query and key and their rotation.
    graphs
        Whether decode replays a graph. Prefill and the sampler never do.
    scheduler_us, launch_us
        The host's time between steps, and for each kernel outside a graph.
    clocks_apart_us
        How far each rank's clock is ahead of that of the rank before it.
    first_steps
        By rank, the step at which its capture begins.
    """

    ranks: int = 4
    layers: int = 6
    dense_layers: int = 1
    steps: Sequence[Step] = SAMPLE_STEPS
    hot_experts: Mapping[int, Sequence[int]] = field(default_factory=dict)
    hot_load: float = 2.5
    slow_cards: dict[int, float] = field(default_factory=dict)
    fused: bool = True
    graphs: bool = True
    scheduler_us: float = 900
    launch_us: float = 70
    clocks_apart_us: int = 0
    first_steps: dict[int, int] = field(default_factory=dict)
    jitter: float = 0.02
    seed: int = 0

    def run(self) -> list[list[Launched]]:
        """Run the steps, and return each rank's kernels in order."""
        run = _Run(self)
        for number, step in enumerate(self.steps):
            run.step(number, step)
        return run.launched

    def write(self, folder: Path, ranks: Iterable[int] | None = None) -> Path:
        """Run the steps, write the folder of each of `ranks` under `folder`, and return that. The default is all."""
        launched = self.run()
        for rank in range(self.ranks) if ranks is None else ranks:
            self._export(rank, launched[rank], folder / f"rank{rank}_ascend_pt")
        return folder

    def load(self, rank: int, step: int, layer: int) -> float:
        """Return the load of a rank's experts, as a multiple of the mean over the ranks."""
        turns = self.hot_experts.get(layer)
        if not turns:
            return 1.0
        if rank == turns[step % len(turns)]:
            return self.hot_load
        return (self.ranks - self.hot_load) / (self.ranks - 1)

    def _export(self, rank: int, launched: list[Launched], folder: Path) -> None:
        output = folder / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True, exist_ok=True)
        captured = [each for each in launched if each.step >= self.first_steps.get(rank, 0)]
        with (output / "kernel_details.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(self._kernel_details(rank, captured))
        record = {"format_version": 1, "capture": "serving", "window": 0, "backend": "npu", "level": "L1"}
        record |= {"rank": rank, "device": "Ascend910B3", "steps": 0, "simulated": True}
        for file, content in {f"profiler_info_{rank}": {"rank_id": rank}, "npuprof_record": record}.items():
            (folder / f"{file}.json").write_bytes(json.dumps(content).encode())

    def _kernel_details(self, rank: int, launched: list[Launched]) -> Iterator[list[object]]:
        """Yield the header and a row for each kernel, as at Level1 without counters."""
        clock_ns = _EPOCH_NS + 1000 * rank * self.clocks_apart_us
        previous_end = launched[0].start_ns
        for each, ids in zip(launched, self._ids(launched), strict=True):
            kernel = each.kernel
            row = {
                "Device_id": rank,
                **dict(zip(("Model ID", "Task ID", "Stream ID"), ids, strict=True)),
                "Name": kernel.name,
                "Type": kernel.type,
                "OP State": "static" if each.in_graph else "dynamic",
                "Accelerator Core": kernel.core,
                "Start Time(us)": timestamp(clock_ns + each.start_ns),
                "Duration(us)": us(each.duration_ns),
                "Wait Time(us)": us(each.start_ns - previous_end),
                "Block Dim": kernel.blocks,
                "Mix Block Dim": 2 * kernel.blocks if kernel.core == "MIX_AIC" else 0,
                "HF32 Eligible": "NO",
                **tensor_columns("Input", kernel.inputs),
                **tensor_columns("Output", (kernel.output,) if kernel.inputs else ()),
                "Context ID": "N/A",
            }
            if each is launched[0]:
                yield list(row)
            yield list(row.values())
            previous_end = each.start_ns + each.duration_ns

    def _ids(self, launched: list[Launched]) -> Iterator[tuple[int, int, int]]:
        """Yield each kernel's model, task and stream. Each batch size has a graph, whose tasks count from 0."""
        batches = sorted({step.batch for step in self.steps if step.phase == "decode"})
        eager_task, graph_task = _FIRST_EAGER_TASK, 0
        for each in launched:
            if each.in_graph:
                graph = batches.index(self.steps[each.step].batch)
                model = NO_MODEL if each.kernel.type == TRITON_KERNEL else _FIRST_MODEL + graph
                yield model, graph_task, _FIRST_GRAPH_STREAM + graph
                graph_task += 1
            else:
                yield NO_MODEL, eager_task % _LONGEST_TASK_ID, STREAM
                eager_task, graph_task = eager_task + 1, 0


class _Run:
    """The clocks of every rank's host and device, as the steps go by."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.random = random.Random(server.seed)
        self.ranks = range(server.ranks)
        self.host_ns = [0] * server.ranks
        self.device_ns = [0] * server.ranks
        self.launched: list[list[Launched]] = [[] for _ in self.ranks]

    def step(self, number: int, step: Step) -> None:
        """Run one step on all ranks. Each host schedules it once it has the tokens of the step before."""
        for rank in self.ranks:
            self.host_ns[rank] = self.device_ns[rank] + self._varied_ns(self.server.scheduler_us, _HOST_JITTER)
        in_graph = self.server.graphs and step.phase == "decode"
        for layer, kernel in self._forward(step):
            self._launch(kernel, number, layer, in_graph)
        for kernel in moe_model.sampler(step):
            self._launch(kernel, number, None, in_graph=False)

    def _forward(self, step: Step) -> Iterator[tuple[int | None, Kernel]]:
        """Yield the model's kernels, each with its layer."""
        server = self.server
        attention = list(moe_model.attention_block(step, fused=server.fused))
        dense = [*attention, *moe_model.dense_block(step)]
        sparse = [*attention, *moe_model.expert_block(step, server.ranks)]
        for kernel in moe_model.embedding(step):
            yield None, kernel
        yield 0, moe_model.first_norm(step)
        for layer in range(server.layers):
            for kernel in dense if layer < server.dense_layers else sparse:
                yield layer, kernel

    def _launch(self, kernel: Kernel, step: int, layer: int | None, in_graph: bool) -> None:
        """Run a kernel on every rank. A dispatch or a combine moves nothing until the last rank has begun it."""
        if not in_graph:
            self.host_ns = [now + self._varied_ns(self.server.launch_us, _HOST_JITTER) for now in self.host_ns]
        starts = [max(self.host_ns[rank], self.device_ns[rank] + _BETWEEN_KERNELS_NS) for rank in self.ranks]
        is_exchange = kernel.type in (DISPATCH, COMBINE)
        last_start = max(starts)
        for rank, start in enumerate(starts):
            work_us = kernel.duration_us
            if not is_exchange:
                work_us *= self.server.slow_cards.get(rank, 1.0)
            if kernel.type == EXPERT_MATMUL and layer is not None:
                work_us *= self.server.load(rank, step, layer)
            waited = last_start - start if is_exchange else 0
            duration = waited + self._varied_ns(work_us, self.server.jitter)
            self.launched[rank].append(Launched(kernel, step, layer, in_graph, start, duration, waited))
            self.device_ns[rank] = start + duration

    def _varied_ns(self, time_us: float, jitter: float) -> int:
        return round(1000 * time_us * (1 + jitter * (2 * self.random.random() - 1)))
