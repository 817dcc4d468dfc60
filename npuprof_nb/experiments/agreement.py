"""Whether a variant computes what the baseline does, allowing for the dtype and for the baseline's own spread."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from npuprof_nb.experiments.deviations import Deviation, Deviations
from npuprof_nb.experiments.outcomes import Subject
from npuprof_nb.model.language import listed, sentences, tr, tr_count
from npuprof_nb.model.trials import Agreement


class Tolerance(NamedTuple):
    """The errors that rounding explains in one dtype.

    That of a gradient is about the square root of the dtype's epsilon, since so many of the inputs of a ReLU or a
    maximum fall on the other side, and each changes its part of the gradient wholly.
    """

    value: float
    gradient: float


TOLERANCES = {
    torch.float64: Tolerance(1e-9, 1e-7),
    torch.float32: Tolerance(1e-4, 2e-3),
    torch.float16: Tolerance(1e-2, 5e-2),
    torch.bfloat16: Tolerance(4e-2, 0.15),
}
# One value may be off by this many times as much as its tensor.
_ONE_VALUE = 10
# An update may be off by this many times as much as its gradient.
_INHERITED = 4
# A variant may be off by this many times as much as the baseline is from itself.
_SPREAD = 4
# A check that has to allow more than this for the baseline's spread shows nothing.
_MOST_FOR_SPREAD = 0.1
# It may also be off by this many times what rounding the weights does to the baseline, up to a limit.
_SENSITIVITY = 2
_MOST_FOR_SENSITIVITY = 0.6


def _rounding(deviation: Deviation, tolerance: Tolerance) -> float:
    """Return the error that rounding explains."""
    return {
        "whole number": 0.0,
        "value": tolerance.value,
        "gradient": tolerance.gradient,
        "update": tolerance.value + _INHERITED * deviation.inherited,
        "blind update": math.sqrt(tolerance.gradient),
    }[deviation.kind]


def _size(deviation: Deviation) -> float:
    """Return the error that is held against the tolerance."""
    return max(deviation.error, deviation.worst_error / _ONE_VALUE)


def coarsest(dtypes: Iterable[torch.dtype]) -> torch.dtype:
    """Return the dtype that keeps the fewest digits, which is float64 if there is none."""
    used = {torch.float64, *dtypes}
    return [dtype for dtype in TOLERANCES if dtype in used][-1]


def _largest_errors(runs: Sequence[Deviations]) -> defaultdict[Subject, float]:
    errors: defaultdict[Subject, float] = defaultdict(float)
    for deviation in (deviation for run in runs for deviation in run.found):
        errors[deviation.subject] = max(errors[deviation.subject], _size(deviation))
    return errors


def _max_error(found: list[Deviation], too_far: list[Deviation]) -> float:
    """Return the largest error. That of an update which passes means little, and counts only if there is no other."""
    errors = [deviation.error for deviation in found if not deviation.kind.endswith("update")]
    errors += map(_shown_error, too_far)
    return max(errors or [deviation.error for deviation in found], default=math.nan)


def _has_an_outlier(deviation: Deviation) -> bool:
    return _size(deviation) > deviation.error


def _shown_error(deviation: Deviation) -> float:
    return deviation.worst_error if _has_an_outlier(deviation) else deviation.error


def agreement(
    compared: Deviations,
    dtype: torch.dtype,
    *,
    repeats: Sequence[Deviations],
    nudged: Sequence[Deviations] = (),
    is_random: bool,
) -> Agreement:
    """Judge a variant's deviations from the baseline.

    Parameters
    ----------
    dtype
        The coarsest in which either of the two computes.
    repeats, nudged
        The baseline's deviations from itself: in further runs, and with its weights moved by that dtype's rounding.
    """
    spread, sensitivity = _largest_errors(repeats), _largest_errors(nudged)
    too_far = []
    for_spread = for_sensitivity = 0.0
    for deviation in compared.found:
        allowed = _rounding(deviation, TOLERANCES[dtype])
        if spread[deviation.subject] > allowed:
            for_spread = max(for_spread, _SPREAD * spread[deviation.subject])
        allowed += _SPREAD * spread[deviation.subject]
        if _size(deviation) > allowed and deviation.kind in ("value", "gradient"):
            allowed += min(_SENSITIVITY * sensitivity[deviation.subject], _MOST_FOR_SENSITIVITY)
            for_sensitivity = max(for_sensitivity, allowed)
        if _size(deviation) > allowed:
            too_far.append(deviation)

    max_error = _max_error(compared.found, too_far)
    if too_far:
        return Agreement("differ", max_error, sentences(_difference(too_far), _hint(compared, is_random)))
    if compared.obstacle:
        return Agreement("unchecked", max_error, compared.obstacle)
    if not compared.found:
        return Agreement(remark=tr("There is nothing to compare. Return the step's result, or end the cell with it."))
    if for_spread > _MOST_FOR_SPREAD:
        return Agreement(
            "unchecked",
            max_error,
            tr(
                "The baseline differs too much from itself from run to run. Give every call the same batch, and list "
                "in state all that a step changes."
            ),
        )
    remarks = [_allowances(dtype, max_error, for_spread, for_sensitivity)]
    if compared.passed_over:
        remarks.append(tr("The {types} in the result was not compared.", types=listed(sorted(compared.passed_over))))
    return Agreement("same", max_error, sentences(*remarks) or None)


def _difference(too_far: list[Deviation]) -> str:
    """Return the first thing that differs, which is the result if that does, and of several also the worst."""
    first, worst = too_far[0], max(too_far, key=_shown_error)
    text = _in_words(first)
    if worst is not first:
        text = tr("{clause}, and {others}", clause=text, others=_in_words(worst))
    text = text[0].upper() + text[1:]
    return tr_count(len(too_far), "{clauses}.", "{clauses} ({count:,} differences in all).", clauses=text)


def _in_words(deviation: Deviation) -> str:
    if deviation.mismatch:
        return deviation.mismatch
    subject = deviation.subject
    if deviation.kind == "whole number":
        return tr(
            "{subject} has {share} of its whole numbers changed", subject=subject, share=_percent(deviation.error)
        )
    if _has_an_outlier(deviation):
        return tr(
            "{subject} has a value that is off by {error}", subject=subject, error=_percent(deviation.worst_error)
        )
    return tr("{subject} is off by {error}", subject=subject, error=_percent(deviation.error))


def _hint(compared: Deviations, is_random: bool) -> str:
    """Return an innocent cause that the difference may have, or nothing."""
    if compared.leaves_state_alone:
        return tr("It changes nothing in state: if it works on a copy, list that too.")
    if is_random:
        return tr("The step draws random numbers, which a variant may draw otherwise: check with dropout off.")
    return ""


def _allowances(dtype: torch.dtype, max_error: float, for_spread: float, for_sensitivity: float) -> str | None:
    """Return what had to be allowed for beyond the rounding of float32, if anything."""
    if for_spread:
        return tr(
            "The baseline differs from itself from run to run, so an error of {error} would pass.",
            error=_percent(for_spread),
        )
    dtype_name = str(dtype).removeprefix("torch.")
    if for_sensitivity:
        return tr(
            "The baseline itself moves much when its weights are rounded as {dtype} rounds, so an error of "
            "{error} would pass.",
            dtype=dtype_name,
            error=_percent(for_sensitivity),
        )
    tolerance, usual = TOLERANCES[dtype], TOLERANCES[torch.float32]
    if tolerance.value > usual.value and max_error > usual.value:
        return tr(
            "It agrees to the rounding of {dtype}, in which an error of {error} would pass, and of "
            "{gradient_error} in a gradient.",
            dtype=dtype_name,
            error=_percent(tolerance.value),
            gradient_error=_percent(tolerance.gradient),
        )
    return None


def _percent(share: float) -> str:
    if share >= 0.1:
        return f"{share:,.0%}"
    return f"{100 * share:.2g}%"
