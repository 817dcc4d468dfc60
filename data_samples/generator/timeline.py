"""A simulated host that launches kernels onto a compute stream and a communication stream. Times are in ns."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .kernels import Kernel, Tensor

EPOCH_NS = 1_767_225_600_000_000_000
MAIN_THREAD, AUTOGRAD_THREAD = 4100, 4188
LAUNCH_LATENCY_NS = 21_000
RANKS = 8
LINK_BYTES_PER_NS = 17.5


@dataclass
class Event:
    name: str
    category: str
    thread: int
    start: int
    parent: Event | None
    end: int = 0
    inputs: tuple[Tensor, ...] = ()
    stack: tuple[str, ...] = ()
    sequence: int = -1
    forward: Event | None = None


@dataclass
class Task:
    """A kernel, or else an all-reduce of `size` bytes, on the device."""

    step: int
    start: int
    end: int
    operator: Event
    kernel: Kernel | None = None
    size: int = 0
    wait: int = 0


@dataclass
class Block:
    operator: str
    size: int
    allocated: int
    released: int | None = None


@dataclass
class Timeline:
    seed: int
    host_overhead: float
    now: int = EPOCH_NS
    thread: int = MAIN_THREAD
    events: list[Event] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)
        self._open: list[Event] = []
        self._step = 0
        self._compute_free = self._communication_free = self.now

    def _jitter(self, us: float, spread: float) -> int:
        return round(us * 1000 * (1 + spread * (2 * self._random.random() - 1)))

    def spend(self, us: float) -> None:
        self.now += self._jitter(us, 0.15)

    @contextmanager
    def scope(self, name: str, category: str = "cpu_op", inputs: tuple[Tensor, ...] = ()) -> Iterator[Event]:
        around = [event for event in self._open if event.thread == self.thread]
        frames = tuple(event.name for event in reversed(around) if ".py(" in event.name)
        event = Event(
            name, category, self.thread, self.now, around[-1] if around else None, inputs=inputs, stack=frames
        )
        self.events.append(event)
        self._open.append(event)
        self.spend(4 * self.host_overhead)
        yield event
        self.spend(2 * self.host_overhead)
        self._open.pop().end = self.now
        self.spend(1)

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        self._step = number
        with self.scope(f"ProfilerStep#{number}"):
            yield

    def launch(self, name: str, kernel: Kernel) -> Event:
        with self.scope(name, inputs=kernel.inputs) as operator:
            self.spend(22 * self.host_overhead)
            start = max(self.now + LAUNCH_LATENCY_NS, self._compute_free + self._jitter(1.2, 0.5))
            self._compute_free = start + self._jitter(kernel.duration_us, 0.02)
            self.tasks.append(Task(self._step, start, self._compute_free, operator, kernel))
        return operator

    def all_reduce(self, size: int) -> None:
        """Start a collective once the gradients are ready. It waits a little for the other ranks."""
        with self.scope("c10d::allreduce_") as operator:
            self.spend(90)
            start = max(self.now + LAUNCH_LATENCY_NS, self._compute_free, self._communication_free) + 3000
            wait = self._jitter(400, 0.6)
            self._communication_free = start + wait + transit_ns(size) + 60_000
            self.tasks.append(Task(self._step, start, self._communication_free, operator, size=size, wait=wait))

    def wait_for_collectives(self) -> None:
        self._compute_free = max(self._compute_free, self._communication_free)

    def synchronize(self) -> None:
        with self.scope("AscendCL@aclrtSynchronizeStream", "cann"):
            self.now = max(self.now, self._compute_free)

    def allocate(self, operator: Event, size: int) -> Block:
        self.blocks.append(Block(operator.name, -(-size // 512) * 512, operator.start + 2000))
        return self.blocks[-1]

    def release(self, block: Block) -> None:
        self.spend(1)
        block.released = self.now


def transit_ns(size: int) -> int:
    """In a full mesh, each link carries one rank's share of the data twice."""
    return round(2 * size / RANKS / LINK_BYTES_PER_NS)
