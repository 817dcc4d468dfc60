"""Whether a profile may pass against its baseline. The gate is stricter than the tables, since no one reads it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.overall import step_noise_us
from npuprof_nb.analysis.diff.phases import LOAD_TOLERANCE
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.errors import NpuprofError

# A slowdown is rounded to this many decimals, so that one which equals the limit passes.
_DECIMALS = 9
# Noise excuses a difference of at most this share of the baseline's step.
_MOST_NOISE = 0.25
# A baseline of unknown length may hold more steps if it runs its main kernels this many times as often.
_MORE_STEPS_FACTOR = 1.5


@dataclass(frozen=True)
class Slowdown:
    """By what share the profile is slower.

    Attributes
    ----------
    mean
        That of the mean step. It `is_proven` unless noise can explain it.
    usual
        That of the slowest device's steps once both sides' stalls are left out, or 0 where noise can explain it. A
        stall in the baseline, or devices that keep up, would otherwise hide it.
    """

    mean: float
    is_proven: bool
    usual: float


def slowdown(sides: Sides, whole: pd.Series, limit: float) -> Slowdown:
    """Measure the slowdown of two sides that have timelines. `whole` is the first row of their overall table."""
    noise_us = np.nan_to_num(step_noise_us(sides, noise.AT_THE_GATE)["step_us"])
    noise_us = min(noise_us, _MOST_NOISE * whole["baseline_time_us"]) + noise.ROUNDING_US
    ours, theirs = (side.each_step["step_us"] for side in sides)
    each_is_slower = ours.min() > (1 + limit) * theirs.max()

    usual_us, usual_baseline_us = (_usual_step_us(side) for side in sides)
    usual = 0.0
    if usual_baseline_us > 0 and usual_us - usual_baseline_us > noise_us:
        usual = round(usual_us / usual_baseline_us - 1, _DECIMALS)
    return Slowdown(round(whole["ratio"] - 1, _DECIMALS), bool(whole["delta_us"] > noise_us or each_is_slower), usual)


def _usual_step_us(side: Side) -> float:
    """Return the mean step, stalls aside, of the device on which it is longest. It is NaN without step ids."""
    rows = side.analyses.basis.averaged.dropna(subset="step")
    devices = [steps for _, steps in rows.groupby("device", dropna=False)]
    means = [noise.without_stalls(steps, noise.AT_THE_GATE)["step_us"].mean() for steps in devices]
    return max(means, default=float("nan"))


def excess_of_baseline(sides: Sides) -> float | None:
    """Return how many times as often a baseline of unknown length runs its main kernels, if that means more steps."""
    _, baseline = sides
    if baseline.info.steps is not None:
        return None
    try:
        main = baseline.kernels.groupby("category")["duration_us"].sum().nlargest(1).index
        our_count, their_count = (side.kernels["category"].isin(main).sum() / side.divisor for side in sides)
    except NpuprofError:
        return None
    if our_count and their_count >= _MORE_STEPS_FACTOR * our_count:
        return their_count / our_count
    return None


def slowdown_per_token(sides: Sides) -> float:
    """Return by what share a token takes longer, where the profile's steps have fewer tokens, and otherwise 0.

    Such a step can be as short as the baseline's although the profile is slower.
    """
    ours, theirs = (side.analyses.basis.averaged[["tokens", "step_us"]].astype("float64").dropna() for side in sides)
    if not ours["tokens"].mean() < (1 - LOAD_TOLERANCE) * theirs["tokens"].mean():
        return 0.0
    our_us, their_us = (steps["step_us"].sum() / max(steps["tokens"].sum(), 1) for steps in (ours, theirs))
    return round(our_us / their_us - 1, _DECIMALS)
