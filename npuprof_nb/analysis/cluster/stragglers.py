"""The ranks and links that hold a job up, and what could not be judged."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.cluster import links
from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.cluster.blame import Blame
from npuprof_nb.analysis.cluster.experts import Imbalance
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.peers import CLEAR_SHARE, PeerComparison
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration, ranks_in_words

# A job looks like a pipeline if sends and receives take over this share of the time in collectives.
_PIPELINE_SHARE = 0.1
_GIVE_STAGES = "Give their number as stages= (--stages), or 1 for no pipeline"
_UNKNOWN_STAGES = f"the ranks send and receive as in a pipeline, but do not say their stages. {_GIVE_STAGES}"
_COLUMNS = {"rank": INTEGER, "cause": TEXT, "delay_us": "float64", "evidence": TEXT}


class StragglerAnalysis:
    """The tables and notes of one job, each made once. Times are per step."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.peers = PeerComparison(job)

    @cached_property
    def traffic(self) -> pd.DataFrame:
        """What each link carries of each type of collective."""
        rows = self.job.in_steps(self.job.links)
        return links.traffic(rows, self.job.divisor(rows))

    def require_links(self) -> None:
        """Raise MissingDataError unless some link moves enough to be judged."""
        if self.traffic.empty:
            raise MissingDataError(
                "No link was recorded that moves 1 MB a step. That needs communication_matrix.json or analysis.db, "
                "which an NPU capture has from --level L1."
            )

    def bandwidth(self, transport: str | None) -> pd.DataFrame:
        """Return the rows of `links.bandwidth` of one transport, or with None of all."""
        self.require_links()
        rows = links.bandwidth(self.traffic)
        if transport is None:
            return rows
        chosen = choose("transport", transport, sorted(rows["transport"].unique()))
        return rows[rows["transport"] == chosen]

    @cached_property
    def slow_links(self) -> pd.DataFrame:
        """The links that are slow against similar ones."""
        return links.slow_links(self.traffic)

    @cached_property
    def stragglers(self) -> pd.DataFrame:
        """The rank, cause, delay_us and evidence of each straggler, the longest delay first."""
        blame = Blame(self.peers)
        rows = list(blame.ends_of_slow_links(self.slow_links))
        if not self.obstacle:
            rows += blame.late_ranks()
            # Unless all ranks are compared, a long transfer may be a wait for one of the others.
            if self.traffic.empty and len(self.job.compared) == len(self.job.ranks):
                rows += blame.slow_transfers()
        table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
        return table.sort_values("delay_us", ascending=False, kind="stable", ignore_index=True)

    def experts(self, phase: str | None = None) -> pd.DataFrame:
        """Return the experts' times and imbalance by stage and layer, or raise MissingDataError."""
        if len(self.job.experts) and self._has_unknown_stages:
            raise MissingDataError(f"Which ranks share a layer is unknown: {_UNKNOWN_STAGES}.")
        return self.peers.experts.table(phase)

    @cached_property
    def experts_if_known(self) -> pd.DataFrame | None:
        """The same for the job's phase, or None."""
        try:
            return self.experts()
        except MissingDataError:
            return None

    @property
    def imbalance(self) -> Imbalance | None:
        """The layers whose experts are unevenly loaded, if any are known."""
        if self.experts_if_known is None:
            return None
        return self.peers.experts.imbalance

    @property
    def _imbalance_us(self) -> float:
        return self.imbalance.time_us if self.imbalance else 0.0

    @cached_property
    def _has_unknown_stages(self) -> bool:
        return not self.peers.knows_stages and _looks_like_a_pipeline(self.peers.collectives)

    @cached_property
    def obstacle(self) -> str | None:
        """Why arrivals cannot be judged, or None if they can."""
        collectives = self.peers.collectives
        if len(self.job.loaded) == 1:
            return "only one rank is loaded"
        if len(self.job.compared) < 2:
            return f"no two ranks can be compared, since {self._doubts_of_ranks()[0]}"
        communicates = self.job.loaded["exposed_communication_us"].sum() > 0
        if collectives.empty and not communicates:
            return "no communication was recorded"
        if not self.peers.knows_stages:
            if collectives.empty:
                return f"without kernels or communication files, pipeline stages cannot be ruled out. {_GIVE_STAGES}"
            if self._has_unknown_stages:
                return _UNKNOWN_STAGES
        if self.peers.excess["late_us"].isna().all():
            return "no two loaded ranks of one stage share a collective in the same step"
        return None

    @cached_property
    def doubts(self) -> list[Note]:
        """What stands against an all-clear, although arrivals were judged."""
        if self.obstacle:
            return []
        doubts = []
        late_us = self.peers.excess["late_us"]
        has_one_step = (self.job.info.steps or 1) == 1
        is_explained = len(self.stragglers) or self._imbalance_us > CLEAR_SHARE * self.peers.whole_us
        if not is_explained and has_one_step and late_us.max() > CLEAR_SHARE * self.peers.whole_us:
            text = (
                f"Rank {late_us.idxmax()} arrives {duration(late_us.max())} late, but one step cannot tell a slow "
                "host from a late start of the capture. Record three or more."
            )
            doubts.append(Note("late_in_one_step", text))
        if alone := late_us.index[late_us.isna()].tolist():
            text = f"Not judged, for sharing no collective with a peer: {ranks_in_words(alone)}."
            doubts.append(Note("ranks_not_judged", text))
        return doubts

    @cached_property
    def reasons_for_doubt(self) -> list[str]:
        """What stands against any verdict, each in a few words that follow "since"."""
        reasons = self._doubts_of_ranks()
        if any(note.code == "collectives_missing" for note in self.job.notes):
            reasons.append("collectives are missing")
        idle = self.stragglers[self.stragglers["cause"] == "idle"]
        if (idle["delay_us"] > idle["rank"].map(self.peers.excess["own_us"])).any():
            reasons.append("one step cannot tell a slow host from a late start of the capture")
        return reasons

    def _doubts_of_ranks(self) -> list[str]:
        return [f"{reason} on {ranks_in_words(ranks)}" for reason, ranks in self.job.doubts.items()]

    @cached_property
    def notes(self) -> list[Note]:
        """Which ranks are absent and why, and what could not be judged."""
        notes = []
        if not self.job.is_whole:
            loaded = f"{len(self.job.loaded):,} of {len(self.job.ranks):,} ranks"
            notes.append(
                Note("job_incomplete", f"Only {loaded} could be loaded, so the culprit may be among the others.")
            )
        notes += self.job.notes
        if self.obstacle:
            notes.append(Note("arrivals_not_judged", f"Arrivals are not judged: {self.obstacle}."))
        return [*notes, *self.doubts, *self._notes_on_links()]

    def _notes_on_links(self) -> Iterator[Note]:
        if traits_of(self.job.info.backend).runs_on_cann and self.job.links.empty and len(self.peers.collectives):
            yield Note(
                "links_not_judged",
                "Links are not judged: that needs communication_matrix.json, which --level L1 records.",
            )
        if len(self.slow_links) and not self.stragglers["cause"].eq("link").any():
            yield Note(
                "minor_slow_links",
                f"{len(self.slow_links):,} link(s) are slow, but cost the step little. See slow_links().",
            )


def _looks_like_a_pipeline(collectives: pd.DataFrame) -> bool:
    point_to_point_us = collectives.loc[is_point_to_point(collectives), "duration_us"].sum()
    return bool(point_to_point_us > _PIPELINE_SHARE * collectives["duration_us"].sum())
