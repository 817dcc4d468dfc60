"""What a watcher keeps of one process: a row for each step, and events. docs/watching.md describes the log.

Users keep these logs. A new field needs a default, and any other change a new version and a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntFlag
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec

from npuprof_nb.model.notes import Note

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Integers

VERSION = 1
LOG_SUFFIX = ".npuwatch"
EXPLANATION_FILE = "npuprof_explanation.json"
# In a row, a figure that was not measured
UNKNOWN = -1
# A watcher that has nothing else to write says this often that it is alive.
SIGN_OF_LIFE_S = 10
# No step counts as stuck before it has taken this long.
SHORTEST_STALL_NS = 2_000_000_000


class StepRow(NamedTuple):
    """One step. `cpu_ns` is the time for which the loop's thread ran, and `preempted_ns` that it waited for a core."""

    step: int
    start_ns: int
    step_ns: int
    device_ns: int = UNKNOWN
    data_ns: int = UNKNOWN
    gc_ns: int = UNKNOWN
    wait_ns: int = UNKNOWN
    cpu_ns: int = UNKNOWN
    preempted_ns: int = UNKNOWN
    allocated_bytes: int = UNKNOWN
    reserved_bytes: int = UNKNOWN
    host_bytes: int = UNKNOWN
    marks: int = 0


BYTES_FIELDS = ("allocated_bytes", "reserved_bytes", "host_bytes")


class Mark(IntFlag):
    """What else happened during a step."""

    EVALUATION = 1
    CHECKPOINT = 2
    NEW_EPOCH = 4
    PROFILED = 8
    COMPILED = 16
    ALLOCATOR_RETRY = 32
    EXTRA_BATCHES = 64


class Event(msgspec.Struct, kw_only=True, tag_field="event", tag=str.lower):
    """Anything in a log that is no step. `at_ns` is the time since the epoch."""

    at_ns: int


class Began(Event, kw_only=True):
    """The first line of a log. `machine` is the same for processes that can see each other's pids."""

    format_version: int = VERSION
    columns: tuple[str, ...] = StepRow._fields
    rank: int = 0
    world_size: int = 1
    host: str = ""
    machine: str = ""
    pid: int = 0
    tokens_per_step: float | None = None


class Ranked(Event, kw_only=True):
    """The process has joined a job since the log began."""

    rank: int
    world_size: int


class Restarted(Event, kw_only=True):
    """The rows so far were calls of a model before the training, and no steps."""


class Alive(Event, kw_only=True):
    """The process is still there, though no step has ended."""


class Stuck(Event, kw_only=True):
    """A step has run since `since_ns`, far longer than usual.

    `frames` are those of the user's code on the loop's thread, from the innermost. `stacks` has every thread's in full.
    """

    step: int
    since_ns: int
    frames: list[str] = []
    stacks: str = ""
    is_waiting_for_ranks: bool = False
    marks: int = 0


class Captured(Event, kw_only=True):
    """What was recorded from `step` on, for the slowdown that began at `slowdown_step`.

    `folder` is the profile's, below the log's own. `line` is that of the user's code in which the loop now spends
    `line_us` more a step, and `code` its text.
    """

    step: int
    slowdown_step: int
    folder: str | None = None
    line: str | None = None
    code: str = ""
    line_us: float = 0.0


class Noted(Event, kw_only=True):
    """A note of the watcher's."""

    code: str
    text: str


class Ended(Event, kw_only=True):
    """The watch is over. `error` names what ended it, if that was not the program's own end."""

    error: str | None = None


AnyEvent = Began | Ranked | Restarted | Alive | Stuck | Captured | Noted | Ended
_Kind = TypeVar("_Kind", bound=Event)


class Explanation(msgspec.Struct, kw_only=True):
    """What a slow capture shows beside the healthy one, in a sentence. It lies in the slow capture's folder."""

    format_version: int = VERSION
    text: str


@dataclass
class RankLog:
    """All that one rank has logged.

    Attributes
    ----------
    columns
        An array for each field of `StepRow`, in the order of the steps.
    state
        ``running``, ``finished``, ``failed`` (an error ended it), ``killed`` (it is gone without a word) or ``silent``
        (it has written nothing for long, and is on another machine or cannot write).
    seen_ns
        The last moment at which it is known to have been alive.
    """

    rank: int
    world_size: int
    began: Began
    columns: dict[str, Integers]
    events: list[AnyEvent] = field(default_factory=list)
    state: str = "finished"
    seen_ns: int = 0

    @property
    def count(self) -> int:
        """The number of steps."""
        return len(self.columns["step"])

    def events_of(self, kind: type[_Kind]) -> list[_Kind]:
        """Return the events of one kind, oldest first."""
        return [event for event in self.events if isinstance(event, kind)]


@dataclass
class RunLogs:
    """The logs of a run's ranks, lowest first. `explanations` has a sentence for the folders of some captures."""

    folder: Path
    ranks: list[RankLog]
    explanations: dict[str, str] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
