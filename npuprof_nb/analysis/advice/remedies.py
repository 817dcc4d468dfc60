"""What a finding's remedy would do to the profile, for a replay to predict its gain.

Each function returns a Remedy, which does its work only if the finding is worth reporting.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.communication import exposed_us
from npuprof_nb.analysis.replay.keys import Keys, change_of
from npuprof_nb.analysis.replay.replaying import Change, Replay
from npuprof_nb.model import ancestry
from npuprof_nb.model.timelines import INCLUSIVE

# It returns the gain per step in microseconds, or None where that cannot be estimated.
Remedy = Callable[[Replay], float | None]

# Kernels whose new time is unknown are left as they are, if they have under this share of the time.
_FEW_UNKNOWN = 0.2
# A gain of under this share of the step is none.
_NEGLIGIBLE = 0.001


def _gain_us(replay: Replay, change: Change) -> float:
    return replay.baseline_us - replay.of(change).step_us


def without(analyses: Analyses, key: str) -> Remedy:
    """Return the remedy after which the work of a key of `what_if` is gone, or hidden behind other work."""

    def gain_us(replay: Replay) -> float:
        work = Keys(analyses, replay.graph).work(key)
        return _gain_us(replay, change_of({key: work}, {key: np.inf}))

    return gain_us


def without_gaps(gaps: pd.DataFrame) -> Remedy:
    """Return the remedy after which the host no longer does what it did during these gaps."""
    return lambda replay: _gain_us(replay, Change(spared=gaps))


def replaced(
    analyses: Analyses,
    new_us: Callable[[], pd.Series],
    *,
    unlaunched: pd.Index | None = None,
    gaps: pd.DataFrame | None = None,
) -> Remedy:
    """Return the remedy after which some kernels take a new time, which is never more than the old.

    `new_us` gives it by row of the kernels, with NaN where it is unknown. There is then an estimate only if those are
    few, or if not even their removal would gain anything. The `unlaunched` rows also lose their launches, and the host
    its work during the `gaps`.
    """

    def gain_us(replay: Replay) -> float | None:
        times_us = new_us()
        old_us = analyses.kernels["duration_us"][times_us.index]
        share = (times_us / old_us).clip(0, 1).mask(old_us == 0, 1)
        if old_us[share.isna()].sum() <= _FEW_UNKNOWN * old_us.sum():
            return _gain_us(replay, replace(_of_kernels(analyses, replay, share.fillna(1), unlaunched), spared=gaps))
        most_us = _gain_us(replay, replace(_of_kernels(analyses, replay, share.fillna(0), unlaunched), spared=gaps))
        return 0.0 if most_us < _NEGLIGIBLE * replay.baseline_us else None

    return gain_us


def removed(analyses: Analyses, kernels: pd.DataFrame, gaps: pd.DataFrame | None = None) -> Remedy:
    """Return the remedy after which these kernels are no longer launched."""
    return replaced(analyses, lambda: pd.Series(0.0, kernels.index), unlaunched=kernels.index, gaps=gaps)


def less_exposed(analyses: Analyses, saved_us: float) -> Remedy:
    """Return the remedy that takes this time per step off the collectives, from each by the time that it is exposed.

    It is NaN where that is unknown.
    """

    def new_us() -> pd.Series:
        collectives = analyses.kernels[analyses.kernels["kind"].isin(["communication"])]
        if INCLUSIVE in collectives:
            collectives = collectives.assign(duration_us=collectives[INCLUSIVE])
        held_us = exposed_us(analyses.kernels, collectives)
        saved_share = min(saved_us / (analyses.split.exposed_communication_us or np.inf), 1)
        left_share = 1 - saved_share * (held_us / collectives["duration_us"]).fillna(0)
        return left_share * analyses.kernels["duration_us"][held_us.index]

    return replaced(analyses, new_us)


def _of_kernels(analyses: Analyses, replay: Replay, share: pd.Series, unlaunched: pd.Index | None) -> Change:
    """Return the Change that leaves some rows of the kernels a share of their time."""
    host = replay.graph.host
    kernels, gaps_before = np.ones((2, len(analyses.kernels)))
    kernels[share.index] = share
    if unlaunched is not None:
        gaps_before[unlaunched] = 0
    if host is None:
        return Change(kernels=kernels, gaps_before=gaps_before)
    events = np.ones(len(host.events) + 1)
    if not analyses.backend.has_device:
        events[host.launcher] = kernels
    elif unlaunched is not None:
        # An operator goes with the last of its kernels.
        call = np.append(ancestry.positions(host.descriptions["call"]), -1)[host.launcher]
        is_operator = host.is_of_kind("operator")
        spared = np.setdiff1d(call[(gaps_before == 0) & is_operator[call]], call[gaps_before > 0])
        events[host.within(spared) & ~host.within(call[(gaps_before > 0) & is_operator[call]])] = 0
    return Change(kernels=kernels, gaps_before=gaps_before, events=events)
