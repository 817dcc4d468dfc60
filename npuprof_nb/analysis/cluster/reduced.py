"""What is kept of each rank of a job: a few facts, and its rows in tables that it shares with other ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.analysis.cluster.job import STEP_COLUMNS
from npuprof_nb.analysis.steps.whole import Split, Steps
from npuprof_nb.model.audit import Outcome
from npuprof_nb.model.columns import Integers, values_of
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note


@dataclass(frozen=True)
class RankSteps:
    """What a job needs of one rank's `Steps`, beside their `step_rows`."""

    split: Split | None
    divisor: int
    phase: str | None


def step_rows(steps: Steps) -> pd.DataFrame:
    """Return the `STEP_COLUMNS` of each averaged step and device. Without step ids there is one row, the split's."""
    rows = pd.DataFrame({name: values_of(steps.averaged[name]) for name in STEP_COLUMNS})
    if steps.split is None:
        return rows.head(0)
    if not steps.has_ids:
        return rows.head(1).assign(**asdict(steps.split), step_us=steps.split.step_us)[STEP_COLUMNS]
    return rows


@dataclass(frozen=True)
class Rank:
    """One rank, but for its small tables. Unless `status` is ``ok``, its first note says what is wrong.

    `problems` are the failures and doubts of its audit. `pipeline` lists the ranks of its pipeline group in order, and
    `stages` counts the job's stages. `stage` is its own, where that is stated. `experts` has the runs of its experts
    in the whole steps of all phases, and `meetings` its `alignment.meeting_times`. `calls` is for the replay, and is
    there if its kernels were read.
    """

    path: Path
    status: str
    notes: list[Note]
    info: Info | None = None
    has_collectives: bool = False
    steps: RankSteps | None = None
    problems: list[Outcome] = field(default_factory=list)
    pipeline: list[int] | None = None
    stages: int | None = None
    stage: int | None = None
    experts: pd.DataFrame | None = None
    meetings: pd.Series | None = None
    calls: pd.DataFrame | None = None


@dataclass(frozen=True)
class Stack:
    """The rows that some ranks have of one table, and the rank of each row."""

    rows: pd.DataFrame
    owners: Integers

    @classmethod
    def joined(cls, stacks: list[Stack]) -> Stack:
        """Return the rows of all of these, in order of rank."""
        if len(stacks) == 1:
            return stacks[0]
        rows = pd.concat([stack.rows for stack in stacks], ignore_index=True)
        owners = np.concatenate([stack.owners for stack in stacks])
        if (owners[1:] >= owners[:-1]).all():
            return cls(rows, owners)
        order = np.argsort(owners, kind="stable")
        return cls(rows.take(order), owners[order])

    def without(self, ranks: Collection[int]) -> Stack:
        """Return the rows of the other ranks."""
        if not ranks:
            return self
        is_kept = ~np.isin(self.owners, list(ranks))
        return Stack(self.rows[is_kept], self.owners[is_kept])


@dataclass(frozen=True)
class ReducedRanks:
    """Some ranks by their number, and those of ``step_trace``, ``collectives``, ``links`` and ``steps`` that have rows.

    A DataFrame takes far more memory than a rank's few rows, so ranks that are reduced together share their tables.
    """

    by_rank: dict[int, Rank]
    tables: dict[str, Stack] = field(default_factory=dict)

    @classmethod
    def of_one(cls, number: int, rank: Rank, tables: Mapping[str, pd.DataFrame]) -> ReducedRanks:
        """Return one rank with its tables."""
        stacks = {name: Stack(rows, np.full(len(rows), number, "int64")) for name, rows in tables.items() if len(rows)}
        return cls({number: rank}, stacks)

    @classmethod
    def joined(cls, parts: Iterable[ReducedRanks]) -> ReducedRanks:
        """Return the ranks of all of these, lowest first."""
        by_rank: dict[int, Rank] = {}
        stacks = defaultdict(list)
        for part in sorted(parts, key=lambda part: min(part.by_rank, default=0)):
            by_rank |= part.by_rank
            for name, stack in part.tables.items():
                stacks[name].append(stack)
        return cls(dict(sorted(by_rank.items())), {name: Stack.joined(each) for name, each in stacks.items()})

    def without(self, ranks: Collection[int]) -> ReducedRanks:
        """Return the other ranks."""
        by_rank = {number: rank for number, rank in self.by_rank.items() if number not in ranks}
        stacks = {name: stack.without(ranks) for name, stack in self.tables.items()}
        return ReducedRanks(by_rank, {name: stack for name, stack in stacks.items() if len(stack.rows)})
