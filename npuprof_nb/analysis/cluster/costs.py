"""What the job's replay makes of each kind of unevenness: what it costs, and what removing it gains."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from npuprof_nb.analysis.cluster.replay.evening import Scenario
from npuprof_nb.analysis.cluster.replay.job_replay import JobReplay

# So many suspects are replayed one by one. The delays of the others are scaled like theirs.
_MOST_SUSPECTS = 48


def scenario_of(even: str | Iterable[int], replay: JobReplay) -> Scenario:
    """Return the scenario in which ``all``, the ``stages``, the ``data`` or some ranks are evened out."""
    if even == "all":
        return Scenario(typical=replay.ranks, shares_work=True, equal_stages=True, mended=replay.ranks)
    if even == "stages":
        return Scenario(equal_stages=True)
    if even == "data":
        return Scenario(typical=replay.ranks, shares_work=True)
    ranks = frozenset(int(rank) for rank in even)
    return Scenario(typical=ranks, mended=ranks)


def delays_us(replay: JobReplay, suspects: pd.DataFrame, *, equal_stages: bool = False) -> pd.Series:
    """Return how much longer the step is with each suspect's fault alone than with all ranks typical.

    The suspects have a rank, a cause, and the delay_us that their peers show. A rank that is not replayed keeps that.
    """
    sound = replace(scenario_of(replay.ranks, replay), equal_stages=equal_stages)
    replayed = suspects[suspects["rank"].isin(replay.ranks)]
    worst = replayed.nlargest(_MOST_SUSPECTS, "delay_us")
    scenarios = []
    for rank, cause in zip(worst["rank"].tolist(), worst["cause"].tolist(), strict=True):
        if cause == "link":
            scenarios.append(replace(sound, unmended=frozenset([rank])))
        else:
            scenarios.append(replace(sound, typical=replay.ranks - {rank}))
    sound_us, *steps_us = replay.steps_us([sound, *scenarios])
    alone_us = pd.Series(steps_us, index=worst.index, dtype="float64") - sound_us
    if len(replayed) > len(worst):
        scale = (alone_us / worst["delay_us"]).median()
        alone_us = alone_us.reindex(replayed.index).fillna(scale * replayed["delay_us"])
    return alone_us.round(3).reindex(suspects.index).fillna(suspects["delay_us"])


def gain_of_mending_us(replay: JobReplay, stragglers: pd.DataFrame, chosen: pd.DataFrame) -> float:
    """Return the gain from making some stragglers typical, which are all or none for a link. Other faults stay."""
    ranks = frozenset(chosen["rank"].tolist())
    is_link = stragglers["cause"] == "link"
    if (chosen["cause"] == "link").any():
        return replay.gain_us(Scenario(ranks - set(stragglers.loc[~is_link, "rank"]), mended=ranks))
    return replay.gain_us(Scenario(ranks, mended=ranks, unmended=frozenset(stragglers.loc[is_link, "rank"].tolist())))


def gain_of_even_data_us(replay: JobReplay, stragglers: pd.DataFrame) -> float:
    """Return the gain from sharing the work evenly among each stage's ranks, beyond that from mending stragglers."""
    mended = Scenario(frozenset(stragglers.loc[stragglers["cause"] != "link", "rank"].tolist()))
    return replay.gain_us(scenario_of("data", replay), against=mended)


def delay_of_stages_us(replay: JobReplay) -> float:
    """Return how much longer unequal stages make the step where all ranks are typical."""
    sound = scenario_of(replay.ranks, replay)
    return replay.gain_us(replace(sound, equal_stages=True), against=sound)


def delay_of_idle_stages_us(replay: JobReplay, stages: Iterable[int]) -> float:
    """Return how much longer the idling of these stages makes the step where all ranks are typical."""
    sound = scenario_of(replay.ranks, replay)
    return replay.gain_us(replace(sound, prompt_stages=frozenset(stages)), against=sound)
