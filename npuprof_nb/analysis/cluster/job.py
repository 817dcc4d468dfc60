"""Each rank's small tables, and the job that they make together."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from npuprof_nb.analysis.steps.summary import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note


@dataclass(frozen=True)
class RankTables:
    """One rank's step_trace, collectives and links. Unless `status` is ``ok``, its first note says what is wrong.

    `pipeline` lists the ranks of its pipeline group in order, and `stages` counts the job's stages. `stage` is its
    own, where that is stated.
    """

    path: Path
    status: str
    notes: list[Note]
    info: Info | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pipeline: list[int] | None = None
    stages: int | None = None
    stage: int | None = None


@dataclass(frozen=True)
class Job:
    """The tables of all ranks together.

    `ranks` has a row for every rank of the job. `info` is that of the lowest rank that loaded, with the job's path.
    """

    info: Info
    ranks: pd.DataFrame
    step_trace: pd.DataFrame
    collectives: pd.DataFrame
    links: pd.DataFrame
    notes: list[Note]

    @cached_property
    def loaded(self) -> pd.DataFrame:
        """The rows of `ranks` that loaded, indexed by rank."""
        return self.ranks[self.ranks["status"] == "ok"].set_index("rank")

    @property
    def is_whole(self) -> bool:
        """Whether every rank that is known of loaded."""
        return len(self.loaded) == len(self.ranks)

    @cached_property
    def step_us(self) -> float:
        """The median rank's step, or NaN."""
        return float(self.loaded["step_us"].dropna().median())

    @property
    def has_step_times(self) -> bool:
        """Whether `step_us` is known, and more than 0."""
        return self.step_us > 0

    def divisor(self, rows: pd.DataFrame) -> pd.Series:
        """Return for each row its rank's number of steps."""
        return rows["rank"].map(self.loaded["steps"]).fillna(1).astype("float64")

    def median_split(self) -> pd.Series:
        """Return the median of the step and of each part, over the ranks that have step times."""
        return self.loaded.dropna(subset="step_us")[[*PARTS, "step_us"]].median()

    def stage_splits(self) -> pd.DataFrame:
        """Return the same medians for each pipeline stage, and the list of its loaded `ranks`."""
        stages = self.loaded.dropna(subset="computing_us").reset_index().groupby("pipeline_stage")
        return stages[[*PARTS, "step_us"]].median().assign(ranks=stages["rank"].agg(list))


def in_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that lie outside every step, on the ranks that have step ids."""
    has_step = rows["step"].notna()
    ranks_with_steps = rows.loc[has_step, "rank"].unique()
    return rows[has_step | ~rows["rank"].isin(ranks_with_steps)]
