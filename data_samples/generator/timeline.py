"""A simulated host that launches kernels onto a compute stream and a communication stream. Times are in ns."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .kernels import Kernel, Tensor

EPOCH_NS = 1_767_225_600_000_000_000
MAIN_THREAD = 4100
AUTOGRAD_THREAD = 4188
LAUNCH_LATENCY_NS = 21_000
RANKS = 8
LINK_BYTES_PER_NS = 17.5
ALLOCATION_UNIT_BYTES = 512
_ALLOCATES_AFTER_NS = 2000  # From the start of its operator
_COLLECTIVE_START_NS = 3000
_COLLECTIVE_IDLE_NS = 60_000  # What a collective takes beyond waiting and sending


@dataclass
class Event:
    """A call on the host. A backward operator shares its `sequence` with the operator that is its `forward`."""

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

    @property
    def duration(self) -> int:
        """How long it took."""
        return self.end - self.start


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

    @property
    def duration(self) -> int:
        """How long it took."""
        return self.end - self.start


@dataclass
class Block:
    """A block of device memory, with the name of the operator that allocated it and its lifetime."""

    operator: str
    size: int
    allocated: int
    released: int | None = None


@dataclass
class Timeline:
    """What has run so far, and the host's clock. `host_overhead` multiplies the time that each call takes."""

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

    @property
    def steps(self) -> list[Event]:
        """The events that mark the steps."""
        return [event for event in self.events if event.name.startswith("ProfilerStep#")]

    def _jittered_ns(self, us: float, spread: float) -> int:
        """Return a time in nanoseconds that is off by a random share of up to `spread`."""
        return round(us * 1000 * (1 + spread * (2 * self._random.random() - 1)))

    def spend(self, us: float) -> None:
        """Let about this much time pass on the host."""
        self.now += self._jittered_ns(us, spread=0.15)

    @contextmanager
    def scope(self, name: str, category: str = "cpu_op", inputs: tuple[Tensor, ...] = ()) -> Iterator[Event]:
        """Record a block as an event on the current thread."""
        around = [event for event in self._open if event.thread == self.thread]
        frames = tuple(event.name for event in reversed(around) if ".py(" in event.name)
        parent = around[-1] if around else None
        event = Event(name, category, self.thread, self.now, parent, inputs=inputs, stack=frames)
        self.events.append(event)
        self._open.append(event)
        self.spend(4 * self.host_overhead)
        yield event
        self.spend(2 * self.host_overhead)
        self._open.pop().end = self.now
        self.spend(1)

    @contextmanager
    def step(self, number: int) -> Iterator[None]:
        """Record a block as the step of this number."""
        self._step = number
        with self.scope(f"ProfilerStep#{number}"):
            yield

    def launch(self, name: str, kernel: Kernel) -> Event:
        """Call an operator that queues a kernel on the compute stream, and return its event."""
        with self.scope(name, inputs=kernel.inputs) as operator:
            self.spend(22 * self.host_overhead)
            start = max(self.now + LAUNCH_LATENCY_NS, self._compute_free + self._jittered_ns(1.2, spread=0.5))
            self._compute_free = start + self._jittered_ns(kernel.duration_us, spread=0.02)
            self.tasks.append(Task(self._step, start, self._compute_free, operator, kernel))
        return operator

    def all_reduce(self, size: int) -> None:
        """Start a collective once the gradients are ready. It waits a little for the other ranks."""
        with self.scope("c10d::allreduce_") as operator:
            self.spend(90)
            ready = max(self.now + LAUNCH_LATENCY_NS, self._compute_free, self._communication_free)
            start = ready + _COLLECTIVE_START_NS
            wait = self._jittered_ns(400, spread=0.6)
            self._communication_free = start + wait + transit_ns(size) + _COLLECTIVE_IDLE_NS
            self.tasks.append(Task(self._step, start, self._communication_free, operator, size=size, wait=wait))

    def wait_for_collectives(self) -> None:
        """Make the compute stream wait for the communication stream."""
        self._compute_free = max(self._compute_free, self._communication_free)

    def synchronize(self) -> None:
        """Make the host wait for the compute stream."""
        with self.scope("AscendCL@aclrtSynchronizeStream", "cann"):
            self.now = max(self.now, self._compute_free)

    def allocate(self, operator: Event, size: int) -> Block:
        """Allocate a block for an operator, rounded up to the allocator's unit."""
        rounded_size = math.ceil(size / ALLOCATION_UNIT_BYTES) * ALLOCATION_UNIT_BYTES
        block = Block(operator.name, rounded_size, operator.start + _ALLOCATES_AFTER_NS)
        self.blocks.append(block)
        return block

    def release(self, block: Block) -> None:
        """End a block's life."""
        self.spend(1)
        block.released = self.now


def transit_ns(size: int) -> int:
    """Return how long an all-reduce sends. In a full mesh, each link carries one rank's share of the data twice."""
    return round(2 * size / RANKS / LINK_BYTES_PER_NS)
