"""The ranks and links that hold a job up, and what could not be judged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.cluster import links, occasions
from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.cluster.blame import Blame, Straggler
from npuprof_nb.analysis.cluster.costs import delay_of_idle_stages_us, delays_us
from npuprof_nb.analysis.cluster.experts import Imbalance
from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.peers import (
    CLEAR_SHARE,
    RECURRING_SHARE,
    SEVERAL_STEPS,
    PeerComparison,
    idle_stages,
    unequal_stages,
)
from npuprof_nb.analysis.cluster.replay.job_replay import JobReplay
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.arguments import choose
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.remedies import Kind, in_a_phrase, remedy, way_to
from npuprof_nb.model.units import duration, ranks_in_words
from npuprof_nb.support.stages import stage

# A job looks like a pipeline if sends and receives take over this share of the time in collectives.
_PIPELINE_SHARE = 0.1
_UNKNOWN_STAGES = translatable(
    "the ranks send and receive as in a pipeline, but do not say their stages. Give their number as stages= "
    "(--stages), or 1 for no pipeline"
)
_HIDDEN = translatable("A heavier stage hides that for now. The delay is what it would cost if the stages were equal.")
# The summary of a job with more collectives than this goes without a replay.
_MOST_REPLAYED_CALLS = 2_000_000
_COLUMNS = {"rank": INTEGER, "cause": TEXT, "delay_us": "float64", "evidence": TEXT}


class StragglerAnalysis:
    """The tables and notes of one job, each made once, and so in one language. Times are per step."""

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
            usual = tr("That needs communication_matrix.json or analysis.db, which an NPU capture has from --level L1.")
            how = remedy(self.job.info, needs.LINKS, usual) if self.job.links.empty else None
            raise MissingDataError(sentences(tr("No link was recorded that moves 1 MB a step."), how))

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
        suspects, replay = self._suspects, self.replay
        if replay is not None:
            suspects = self._with_slow_ranks_of_pipelines(suspects)
        if len(suspects) and self._has_several_steps:
            suspects = self._without_those_that_take_turns(suspects)
        if replay is not None and len(suspects):
            suspects = self._with_replayed_delays(suspects, replay)
        return suspects[list(_COLUMNS)].sort_values("delay_us", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def step_losses(self) -> pd.DataFrame:
        """The rows of `PeerComparison.step_excess` that tell what a rank itself lost in a step."""
        steps = self.peers.step_excess.dropna(subset=["step", "own_us"])
        if self.replay is None:
            return steps
        stages = self.job.stages  # Free time that is a wait says nothing of the rank, nor of its peers.
        return steps[~steps["rank"].map(stages).isin(stages[self.replay.waiting_ranks])]

    @cached_property
    def stalls(self) -> pd.DataFrame:
        """The row of `PeerComparison.step_excess` of each straggler that is slow in only one step, the worst first."""
        if self.stragglers.empty or not self._has_several_steps:
            return self.peers.step_excess.head(0)
        return occasions.slow_once(self._steps_of(self.stragglers))

    @cached_property
    def is_stall(self) -> pd.Series:
        """Tell for each row of `stragglers` whether it is one of the `stalls`."""
        return self.stragglers["rank"].isin(self.stalls["rank"]) & (self.stragglers["cause"] != "link")

    def lasting_stragglers(self, cause: str) -> pd.DataFrame:
        """Return the stragglers of one cause, without the stalls."""
        return self.stragglers[~self.is_stall & (self.stragglers["cause"] == cause)]

    @cached_property
    def idle_stages(self) -> pd.DataFrame:
        """The rows of `peers.idle_stages` that the replay confirms: the idling is no wait, and costs enough."""
        stages, replay = self._seemingly_idle_stages, self.whole_replay
        if stages.empty or replay is None:
            return stages.head(0)
        least_us = CLEAR_SHARE * self.job.step_us
        stages = stages[replay.idle_of_stages_us(stages.index) >= least_us]
        if stages.empty or delay_of_idle_stages_us(replay, stages.index) < least_us:
            return stages.head(0)
        return stages

    @cached_property
    def _seemingly_idle_stages(self) -> pd.DataFrame:
        return idle_stages(self.job)

    @cached_property
    def _has_several_steps(self) -> bool:
        return bool(self.job.steps["step"].nunique() >= SEVERAL_STEPS)

    def _steps_of(self, suspects: pd.DataFrame) -> pd.DataFrame:
        """Return the excess in each step of the suspects that compute or idle for longer."""
        steps = self.peers.step_excess_over_sound_peers
        ranks = suspects.loc[suspects["cause"] != "link", "rank"]
        return steps[steps["rank"].isin(ranks)].dropna(subset=["step", "own_us"])

    def _without_those_that_take_turns(self, suspects: pd.DataFrame) -> pd.DataFrame:
        """Return the suspects without those that are slow at times, if most steps have one such rank or another."""
        at_times = occasions.slow_at_times(self._steps_of(suspects), self.job.step_us)
        if not at_times:
            return suspects
        is_lasting = ~suspects["rank"].isin(at_times) | (suspects["cause"] == "link")
        steps = self.step_losses[~self.step_losses["rank"].isin(set(suspects["rank"]) - at_times)]
        if occasions.take_turns(occasions.slowest_of_each_step(steps), occasions.UNEVEN_SHARE * self.job.step_us):
            return suspects[is_lasting]
        return suspects

    @cached_property
    def _suspects(self) -> pd.DataFrame:
        """The stragglers as the comparison with their peers shows them, without a replay."""
        blame = Blame(self.peers)
        rows = list(blame.ends_of_slow_links(self.slow_links))
        if not self.obstacle:
            rows += blame.late_ranks()
            # Unless all ranks are compared, a long transfer may be a wait for one of the others.
            if self.traffic.empty and len(self.job.compared) == len(self.job.ranks):
                rows += blame.slow_transfers()
        return _as_table(rows)

    def _with_slow_ranks_of_pipelines(self, suspects: pd.DataFrame) -> pd.DataFrame:
        """Return the suspects, and in a pipeline also the slow ranks that are not late, for the replay to judge."""
        if self.obstacle or self.job.stages.nunique() < 2:
            return suspects
        late = set(suspects.loc[suspects["cause"] != "link", "rank"].tolist())
        slow = [each for each in Blame(self.peers).slow_ranks() if each.rank not in late]
        return _as_table([*suspects.itertuples(index=False), *slow])

    def _with_replayed_delays(self, suspects: pd.DataFrame, replay: JobReplay) -> pd.DataFrame:
        """Return the suspects that cost the step enough, each with the delay that the replay gives it."""
        least_us = RECURRING_SHARE * self.job.step_us
        delay_us = delays_us(replay, suspects)
        is_hidden = delay_us < least_us
        if is_hidden.any() and unequal_stages(self.job, suspects) is not None:
            delay_us = delay_us.mask(is_hidden, delays_us(replay, suspects[is_hidden], equal_stages=True))
            if_hidden = suspects["evidence"].map(lambda evidence: sentences(evidence, tr(_HIDDEN)))
            suspects = suspects.assign(evidence=suspects["evidence"].mask(is_hidden, if_hidden))
        if len(self.job.experts):  # The replay cannot tell a rank's own slowness from the load of its experts.
            delay_us = delay_us.clip(upper=suspects["delay_us"].where(suspects["cause"] == "computing"))
        if replay.is_rough:  # It is not sure enough to clear a rank.
            delay_us = delay_us.where(delay_us >= least_us, suspects["delay_us"])
        return suspects.assign(delay_us=delay_us)[delay_us >= least_us]

    @cached_property
    def replay(self) -> JobReplay | None:
        """The replay that the summary goes by. There is none of a job that refuses it, or that is very long."""
        if self._is_too_long or isinstance(self._replay_or_refusal, str):
            return None
        return self._replay_or_refusal

    @property
    def whole_replay(self) -> JobReplay | None:
        """The same, if it has all ranks. Without some, a gain cannot be known."""
        if self.replay is not None and self.replay.is_whole:
            return self.replay
        return None

    def require_replay(self) -> JobReplay:
        """Return the job's replay, however long that takes, or raise MissingDataError."""
        if isinstance(self._replay_or_refusal, str):
            raise MissingDataError(tr("The job cannot be replayed: {reason}.", reason=self._replay_or_refusal))
        return self._replay_or_refusal

    @property
    def _is_too_long(self) -> bool:
        return len(self.peers.collectives) > _MOST_REPLAYED_CALLS

    def _without_collectives(self) -> str:
        info = self.job.info
        way = way_to(info, needs.COLLECTIVES)
        if way.kind is Kind.USUAL and not info.origin.is_received:
            return tr("no collectives were recorded, which an NPU capture has from --level L1")
        if way.kind is Kind.ALREADY_ON:
            return tr("no collectives were recorded")
        return tr("its collectives need the data of {need}", need=in_a_phrase(info, way, way.what))

    @cached_property
    def _replay_or_refusal(self) -> JobReplay | str:
        if len(self.job.compared) < 2:
            return str(self.obstacle)
        if self.peers.collectives.empty:
            return self._without_collectives()
        if self._has_unknown_stages:
            return tr(_UNKNOWN_STAGES)
        late = self._suspects[self._suspects["late_start_us"] > 0]
        late_starts_us = dict(zip(late["rank"].tolist(), late["late_start_us"].tolist(), strict=True))
        try:
            with stage("Replaying the job"):
                return JobReplay(self.job, self.peers.collectives, self.slow_links, late_starts_us)
        except MissingDataError as refusal:
            return str(refusal)

    def experts(self, phase: str | None = None) -> pd.DataFrame:
        """Return the experts' times and imbalance by stage and layer, or raise MissingDataError."""
        if len(self.job.experts) and self._has_unknown_stages:
            raise MissingDataError(tr("Which ranks share a layer is unknown: {reason}.", reason=tr(_UNKNOWN_STAGES)))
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
            return tr("only one rank is loaded")
        if len(self.job.compared) < 2:
            return tr("no two ranks can be compared, since {reason}", reason=self.doubts_of_ranks[0])
        communicates = self.job.loaded["exposed_communication_us"].sum() > 0
        if collectives.empty and not communicates:
            return tr("no communication was recorded")
        if not self.peers.knows_stages:
            if collectives.empty:
                return tr(
                    "without kernels or communication files, pipeline stages cannot be ruled out. Give their number as "
                    "stages= (--stages), or 1 for no pipeline"
                )
            if self._has_unknown_stages:
                return tr(_UNKNOWN_STAGES)
        if self.peers.excess["late_us"].isna().all():
            return tr("no two loaded ranks of one stage share a collective in the same step")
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
            text = tr(
                "Rank {rank} arrives {late} late, but one step cannot tell a slow host from a late start of the "
                "capture.",
                rank=late_us.idxmax(),
                late=duration(late_us.max()),
            )
            how = own_or_asked(self.job.info, tr("Record three or more."), received.MORE_STEPS)
            doubts.append(Note("late_in_one_step", sentences(text, how)))
        if alone := late_us.index[late_us.isna()].tolist():
            text = tr("Not judged, for sharing no collective with a peer: {ranks}.", ranks=ranks_in_words(alone))
            doubts.append(Note("ranks_not_judged", text))
        if len(stages := self._seemingly_idle_stages) and self.whole_replay is None:
            text = tr(
                "All ranks of stage {stage} idle for {excess} longer than those of other stages. Without a replay of "
                "all ranks, a slow host looks like a wait.",
                stage=stages["excess_us"].idxmax(),
                excess=duration(stages["excess_us"].max()),
            )
            doubts.append(Note("idle_stage_not_judged", text))
        return doubts

    @cached_property
    def reasons_for_doubt(self) -> list[str]:
        """What stands against any verdict, each in a few words that follow "since"."""
        reasons = self.doubts_of_ranks
        if any(note.code == "collectives_missing" for note in self.job.notes):
            reasons.append(tr("collectives are missing"))
        starts_late = self._suspects["late_start_us"] > 0
        if self._suspects.loc[starts_late, "rank"].isin(self.stragglers["rank"]).any():
            reasons.append(tr("one step cannot tell a slow host from a late start of the capture"))
        if any(note.code == "job_not_replayed" for note in self._notes_on_replay()):
            reasons.append(tr("the pipeline is not replayed"))
        if self.replay is not None and self.replay.is_rough:
            reasons.append(tr("the replay misses the steps by {error:.0%}", error=self.replay.error))
        if len(self.stragglers) and self.replay is not None and self.replay.has_unclear_pairs:
            reasons.append(tr("it is unclear which sends and receives are pairs"))
        return reasons

    @property
    def doubts_of_ranks(self) -> list[str]:
        """What the audits of the ranks found, each in a few words that follow "since"."""
        return [
            tr("{reason} on {ranks}", reason=reason, ranks=ranks_in_words(ranks))
            for reason, ranks in self.job.doubts.items()
        ]

    @cached_property
    def notes(self) -> list[Note]:
        """Which ranks are absent and why, and what could not be judged."""
        notes = []
        if not self.job.is_whole:
            text = tr(
                "Only {loaded:,} of {total:,} ranks could be loaded, so the culprit may be among the others.",
                loaded=len(self.job.loaded),
                total=len(self.job.ranks),
            )
            notes.append(Note("job_incomplete", text))
        notes += self.job.notes
        if self.obstacle:
            notes.append(Note("arrivals_not_judged", tr("Arrivals are not judged: {reason}.", reason=self.obstacle)))
        return [*notes, *self.doubts, *self._notes_on_links(), *self._notes_on_replay()]

    def _notes_on_replay(self) -> Iterator[Note]:
        if self.replay is not None:
            yield from self.replay.notes_on_waits()
            yield from self.replay.notes_on_pairs()
        elif len(self.stragglers) and is_point_to_point(self.peers.collectives).any():
            reason = tr("it is too long for a summary") if self._is_too_long else self._replay_or_refusal
            text = tr(
                "The job is not replayed: {reason}. So delays are not followed through the pipeline. They can be far "
                "greater, and an idle rank may only be waiting.",
                reason=reason,
            )
            yield Note("job_not_replayed", text)

    def _notes_on_links(self) -> Iterator[Note]:
        if traits_of(self.job.info.backend).runs_on_cann and self.job.links.empty and len(self.peers.collectives):
            info = self.job.info
            text = tr("Links are not judged: that needs communication_matrix.json, which --level L1 records.")
            if info.origin.is_received or way_to(info, needs.LINKS).kind is not Kind.USUAL:
                text = sentences(tr("Links are not judged, since their traffic is unknown."), remedy(info, needs.LINKS))
            yield Note("links_not_judged", text)
        if len(self.slow_links) and not self.stragglers["cause"].eq("link").any():
            yield Note(
                "minor_slow_links",
                tr_count(
                    len(self.slow_links),
                    "{count:,} link is slow, but costs the step little. See slow_links().",
                    "{count:,} links are slow, but cost the step little. See slow_links().",
                ),
            )


def _as_table(stragglers: Sequence[Straggler]) -> pd.DataFrame:
    return pd.DataFrame(stragglers, columns=list(Straggler._fields)).astype({**_COLUMNS, "late_start_us": "float64"})


def _looks_like_a_pipeline(collectives: pd.DataFrame) -> bool:
    point_to_point_us = collectives.loc[is_point_to_point(collectives), "duration_us"].sum()
    return bool(point_to_point_us > _PIPELINE_SHARE * collectives["duration_us"].sum())
