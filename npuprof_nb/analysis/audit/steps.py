"""Checks that the mean step stands for the steps."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps import flaws
from npuprof_nb.analysis.steps.whole import PARTS
from npuprof_nb.model import needs
from npuprof_nb.model.audit import Outcome, damage, doubt, ok, skipped
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.model.notes import Note
from npuprof_nb.model.remedies import remedy_or_else
from npuprof_nb.model.units import duration

# Steps differ if their distances from the median step add up to this share of their time.
_UNLIKE_SHARE = 0.2
# Where phases are unknown, a step this many times as long as the usual one may be a prefill.
_UNLIKE_PHASES_FACTOR = 1.5
# Devices differ if the shares of the step for which they compute are this far apart.
_UNLIKE_DEVICES = 0.3
# A device falls behind if its mean step is longer than another's by this share.
_LAGGING_SHARE = 0.1
# A wait that was not recorded is worth a doubt if it is likely to be this share of the mean step.
_UNSEEN_SHARE = 0.05


def whole_steps(analyses: Analyses) -> Outcome:
    """Check that some step is whole, and that leaving out the others hides no stall."""
    steps = analyses.steps
    if steps.averaged["flaw"].isin([flaws.CUT]).any():
        return _only_a_part(is_of_a_step=steps.count is not None)
    if steps.count is None:
        return skipped(tr("No step was marked, so the figures are of the whole capture."))
    rows = steps.rows
    if not rows["complete"].any():
        text = tr(
            "No step is whole: the first {flaw}. The figures are of the steps as they are.",
            flaw=tr(rows["flaw"].iloc[0]),
        )
        return doubt(tr("no step is whole"), Note("no_whole_step", text))
    left_out = rows[rows["flaw"].isin([flaws.LOST_KERNELS])]
    usual_us = steps.averaged["step_us"].median()
    if left_out["step_us"].max() > flaws.STALL_FACTOR * usual_us:
        longest = left_out.loc[left_out["step_us"].idxmax()]
        text = tr(
            "Step {step} is left out since it {flaw}, but it takes {time} where the others take {usual}.",
            step=longest["step"],
            flaw=tr(longest["flaw"]),
            time=duration(longest["step_us"]),
            usual=duration(usual_us),
        )
        return damage(tr("a long step had to be left out"), Note("long_step_left_out", text))
    if (unseen_us := _likely_unseen_us(steps.averaged)) > _UNSEEN_SHARE * analyses.split.step_us:
        text = tr(
            "The wait before the first kernel was not recorded. If it is like those of the later steps, the mean "
            "step has {time} more free time. Leave the first step out with select(steps=).",
            time=duration(unseen_us),
        )
        return doubt(tr("the first step's start was not recorded"), Note("first_wait_unseen", text))
    count = steps.in_any_phase.count or steps.count
    total = max(count, rows["step"][~rows["flaw"].isin([flaws.UNUSED_DEVICE])].nunique())
    text = tr_count(
        total, "{whole:,} of {count:,} step is whole.", "{whole:,} of {count:,} steps are whole.", whole=count
    )
    if not steps.averaged["start_is_seen"].all():
        text = sentences(text, tr("What the device did before its first kernel was not recorded."))
    return ok(text)


def _only_a_part(*, is_of_a_step: bool) -> Outcome:
    if is_of_a_step:
        text = tr("The figures are of the selected part of a step, and do not stand for all of it.")
        return doubt(tr("only a part of a step is selected"), Note("no_whole_step", text))
    text = tr("The figures are of the selected part of the capture, and do not stand for all of it.")
    return doubt(tr("only a part of the capture is selected"), Note("no_whole_step", text))


def _likely_unseen_us(rows: pd.DataFrame) -> float:
    """Return how much longer the mean step would be if those with an unseen start were as free as the others."""
    usual_us = rows.loc[rows["start_is_seen"], "free_us"].quantile(0.5, interpolation="lower")
    return (usual_us - rows.loc[~rows["start_is_seen"], "free_us"]).clip(lower=0).sum() / len(rows)


def _generates(analyses: Analyses) -> bool:
    """Return whether the kernels keep a cache of keys and values, as those of a model that generates do."""
    return analyses.steps.are_inferred and bool(len(analyses.structure.sequence.places(Cue.KV_CACHE)))


def steps_alike(analyses: Analyses) -> Outcome:
    """Check that the averaged steps take about as long as each other, and that the devices are about as busy."""
    steps = analyses.steps
    by_device = steps.averaged.groupby("device")
    computing = by_device["computing_us"].sum() / by_device["step_us"].sum()
    if computing.max() - computing.min() > _UNLIKE_DEVICES:
        text = tr(
            "Device {busiest} computes for {most:.0%} of the time and device {idlest} for {least:.0%}, so their "
            "mean stands for neither. Use select(device=).",
            busiest=computing.idxmax(),
            most=computing.max(),
            idlest=computing.idxmin(),
            least=computing.min(),
        )
        return doubt(tr("the devices differ"), Note("devices_differ", text))
    length_us = by_device["step_us"].mean()
    if length_us.max() > (1 + _LAGGING_SHARE) * length_us.min():
        text = tr(
            "A step takes {longest} on device {slowest} and {shortest} on device {fastest}, so one falls behind "
            "and the mean is too short. Use select(device=).",
            longest=duration(length_us.max()),
            slowest=length_us.idxmax(),
            shortest=duration(length_us.min()),
            fastest=length_us.idxmin(),
        )
        return doubt(tr("the devices differ"), Note("devices_differ", text))
    each = steps.each_averaged
    if len(each) < 2:
        return skipped(tr("That needs several steps with ids."))
    lengths = each["step_us"]
    distances = (each - each.median()).abs().sum()
    shortest, longest = (
        tr("{time} (step {step})", time=duration(lengths[step]), step=step)
        for step in (lengths.idxmin(), lengths.idxmax())
    )
    lasting = tr("The steps take from {shortest} to {longest}.", shortest=shortest, longest=longest)
    if steps.phase is None and _generates(analyses) and lengths.max() > _UNLIKE_PHASES_FACTOR * lengths.median():
        text = sentences(
            tr("The kernels do not tell prefill from decode, so the mean may mix them."),
            remedy_or_else(
                analyses.stated,
                needs.SHAPES,
                usual=tr("Capture with --level L1, or narrow the profile with select(steps=)."),
                otherwise=tr("select(steps=) narrows the profile to steps of one phase."),
            ),
        )
        return doubt(tr("prefill and decode cannot be told apart"), Note("phase_unknown", sentences(lasting, text)))
    # Time that moves from one part to another shows in both of them.
    if max(distances["step_us"], distances[list(PARTS)].sum() / 2) <= _UNLIKE_SHARE * lengths.sum():
        return ok(lasting)
    if distances["step_us"] <= _UNLIKE_SHARE * lengths.sum():
        text = tr(
            "The steps take from {shortest} to {longest}, but spend it differently, so their mean may stand for none "
            "of them.",
            shortest=shortest,
            longest=longest,
        )
    else:
        text = tr(
            "The steps take from {shortest} to {longest}, so their mean may stand for none of them.",
            shortest=shortest,
            longest=longest,
        )
    text = sentences(text, tr("See p.steps, and narrow the profile with select(steps=)."))
    return doubt(tr("the steps differ"), Note("steps_differ", text))
