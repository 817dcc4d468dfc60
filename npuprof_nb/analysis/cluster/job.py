"""The job that the ranks' small tables make together."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note

# The column that tells whether a collective or a link lies within its rank's whole steps.
COUNTED = "counted"
STEP_COLUMNS = ["step", "computing_us", "free_us", "overlapped_us", "step_us"]
UNKNOWN_STAGE = -1


@dataclass(frozen=True)
class Job:
    """The tables of all ranks together.

    `ranks` has a row for every rank of the job. `info` is that of the lowest rank that loaded, with the job's path.
    `steps` has the whole steps of the ranks that can be compared, and `divisors` the `Steps.divisor` of just those.
    `doubts` holds the ranks that have each reason for doubt. `phase` is that of `steps`, and `experts` has the runs of
    those ranks' experts in the whole steps of all phases. `calls` has their calls, if the kernels of all were read.
    `notes_to_share` has each of `notes` as it is worded for the reader of a redacted report.

    `steps`, `experts`, `calls` and the rows of `in_steps` have the job's step ids: a rank's own plus its `step_shifts`.
    Those have an entry for each rank whose steps are inferred, which is NA if they match none of its peers', and for
    each whose marked steps are numbered otherwise.
    """

    info: Info
    ranks: pd.DataFrame
    step_trace: pd.DataFrame
    collectives: pd.DataFrame
    links: pd.DataFrame
    notes: list[Note]
    steps: pd.DataFrame
    divisors: pd.Series
    doubts: dict[str, list[int]]
    phase: str | None
    experts: pd.DataFrame
    step_shifts: pd.Series
    calls: pd.DataFrame | None = None
    notes_to_share: Mapping[Note, Note] = field(default_factory=dict)

    @cached_property
    def loaded(self) -> pd.DataFrame:
        """The rows of `ranks` that loaded, indexed by rank."""
        return self.ranks[self.ranks["status"] == "ok"].set_index("rank")

    @cached_property
    def compared(self) -> pd.DataFrame:
        """The rows of `loaded` that can be compared with each other."""
        return self.loaded[self.loaded.index.isin(self.divisors.index)]

    @cached_property
    def stages(self) -> pd.Series:
        """The pipeline stage of each rank that can be compared, or `UNKNOWN_STAGE`."""
        return self.compared["pipeline_stage"].fillna(UNKNOWN_STAGE)

    @property
    def unmatched_ranks(self) -> list[int]:
        """The ranks whose steps cannot be matched with those of their peers."""
        return self.step_shifts.index[self.step_shifts.isna()].tolist()

    def own_step(self, rank: int, step: int) -> int:
        """Return the id that a step of the job has in a rank's own Profile."""
        return int(step - self.step_shifts.dropna().get(rank, 0))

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

    def in_steps(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the collectives or links within the whole steps of the ranks that can be compared."""
        return with_job_steps(rows[rows[COUNTED] & rows["rank"].isin(self.divisors.index)], self.step_shifts)

    def divisor(self, rows: pd.DataFrame) -> pd.Series:
        """Return for each row of `in_steps` the number that turns its rank's totals into figures per step."""
        return pd.Series(self.divisors.reindex(rows["rank"].to_numpy("int64")).to_numpy("float64"), index=rows.index)

    def median_split(self) -> pd.Series:
        """Return the median of the step and of each part, over the ranks that have step times."""
        return self.loaded.dropna(subset="step_us")[[*PARTS, "step_us"]].median()

    def stage_splits(self, without: Collection[int] = ()) -> pd.DataFrame:
        """Return the same medians for each pipeline stage, `without` some ranks, and the list of its loaded `ranks`."""
        timed = self.loaded.dropna(subset="computing_us").reset_index()
        medians = timed[~timed["rank"].isin(without)].groupby("pipeline_stage")[[*PARTS, "step_us"]].median()
        return medians.assign(ranks=timed.groupby("pipeline_stage")["rank"].agg(list))


def with_job_steps(rows: pd.DataFrame, step_shifts: pd.Series) -> pd.DataFrame:
    """Return rows that have a rank and its own step, with the job's id of that step where it is known."""
    if not step_shifts.any():
        return rows
    return rows.assign(step=rows["step"] + rows["rank"].map(step_shifts).fillna(0).astype("int64"))
