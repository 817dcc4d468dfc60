"""Whether a setting trains as the baseline does, judged by a sample of the weights after the warm-up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npuprof_nb.experiments.programs.handover import WeightSample
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.trials import Agreement

# The error that the rounding of float32 explains, as a share of how far the weights have moved
_TOLERANCE = 2e-3
# A setting may be off by this many times as much as the baseline is from itself.
_SPREAD = 4
_NOT_READ = translatable(
    "Only the weights that a torch optimizer updates can be compared, and only where they are not sharded."
)


def agreement(
    baseline: Sequence[WeightSample | None], setting: Sequence[WeightSample | None], *, is_same_work: bool = True
) -> Agreement:
    """Judge the samples of a setting's launches by those of the baseline's, which must agree with each other."""
    theirs = [sample for sample in baseline if sample]
    ours = [sample for sample in setting if sample]
    if len(theirs) < len(baseline) or len(ours) < len(setting):
        return Agreement(remark=tr(_NOT_READ))
    if len(theirs) < 2:
        return Agreement(remark=tr("The baseline ran only once, so it is not known whether it repeats itself."))
    first = theirs[0]
    if not all(map(_is_finite, theirs)):
        return Agreement(remark=tr("The baseline's weights hold NaN or infinity."))
    if not all(map(_is_finite, ours)):
        return Agreement("differ", np.inf, tr("Its weights come to hold NaN or infinity."))
    if not is_same_work:
        return Agreement(
            remark=tr("Steps of another size give other weights, so it was only seen that they stay finite.")
        )
    if first.before == first.after:
        return Agreement(remark=tr("The weights did not move during the warm-up. A longer --warmup may let them."))
    if any(sample.sizes != first.sizes for sample in (*theirs, *ours)):
        return Agreement(remark=tr("Its weights have other shapes than the baseline's."))
    spread = max(_error(first, sample) for sample in theirs)
    if spread > _TOLERANCE:
        return Agreement(
            remark=tr("The baseline's weights differ from launch to launch. Seed the program to compare them.")
        )
    error = max(_error(first, sample) for sample in ours)
    if error > _TOLERANCE + _SPREAD * spread:
        remark = tr(
            "After the warm-up its weights are off by {error:,.1%} of how far the baseline's had moved. Other "
            "batches, random numbers or precision do that too.",
            error=error,
        )
        return Agreement("differ", error, remark)
    return Agreement("same", error, tr("What was compared is a sample of each weight tensor after the warm-up."))


def _is_finite(sample: WeightSample) -> bool:
    return sample.stay_finite and bool(np.isfinite([sample.before, sample.after]).all())


def _error(expected: WeightSample, found: WeightSample) -> float:
    """Return the distance of the weights as a share of their movement, since a few steps barely change them."""
    distance = np.linalg.norm(np.subtract(found.after, expected.after))
    return float(distance / np.linalg.norm(np.subtract(expected.after, expected.before)))
