"""How far one step's outcome lies from another's, tensor by tensor. Nothing here decides what is too far."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from npuprof_nb.experiments.outcomes import SCHEDULER_STEPS, Change, Outcome, Subject
from npuprof_nb.model.language import tr, translatable

# Values of this size, such as a mask's, do not set the scale against which the others of their tensor are judged.
_FILL_VALUE = 1e4
# A gradient that is smaller than this share of the typical one is judged against that share, since it may be all noise.
_SMALL_GRADIENT = 0.1
# Two roundings of a weight lie at most this many times its dtype's epsilon apart.
_WEIGHT_ROUNDING = 2
_NOT_FINITE_ELSEWHERE = translatable("{subject} has NaN or infinity in other places")
_RETURNED = translatable("the result{name}")
_GRADIENT = translatable("the gradient of {name}")
_UPDATE = translatable("the update of {name}")
_LEFT = translatable("what the step leaves in {name}")
_ALL_UPDATES = Subject(translatable("the update of the weights"))

# The tensors of one model, or of another entry of the state, by name.
Holder = dict[str, Change]


class Deviation(NamedTuple):
    """How far one tensor lies from the baseline's.

    Attributes
    ----------
    kind
        ``update`` is that of a weight whose gradient is known, and ``blind update`` that of any other.
    error
        The norm of the difference over the norm of the baseline's. It is infinite where the two cannot be set side by
        side, and the clause `mismatch` then says why.
    worst_error
        The largest error of one value, over its own size and the typical one.
    inherited
        The error of the gradient, which an update cannot be without.
    """

    subject: Subject
    kind: Literal["value", "whole number", "gradient", "update", "blind update"]
    error: float
    worst_error: float = 0.0
    inherited: float = 0.0
    mismatch: str | None = None


@dataclass(frozen=True)
class Deviations:
    """All that was compared of two outcomes.

    Attributes
    ----------
    dtypes
        The floating-point types among the tensors that were returned.
    obstacle
        Why a part of the outcomes could not be compared, as a sentence.
    passed_over
        The types of the returned objects that cannot be compared.
    leaves_state_alone
        Whether the variant touched nothing in the state, although the baseline did.
    """

    found: list[Deviation]
    dtypes: set[torch.dtype]
    obstacle: str | None
    passed_over: set[str]
    leaves_state_alone: bool


def deviations(baseline: Outcome, variant: Outcome) -> Deviations:
    """Return how far each value, gradient and update of a variant lies from the baseline's."""
    found: list[Deviation] = []
    obstacle = None
    if baseline.returned and variant.returned:
        returned = variant.returned
        if len(returned) == len(baseline.returned) and returned.keys().isdisjoint(baseline.returned):
            returned = dict(zip(baseline.returned, returned.values(), strict=True))  # A tuple in place of a dict, say
        for path in baseline.returned | returned:
            found.append(_of_returned(Subject(_RETURNED, path), baseline.returned.get(path), returned.get(path)))
    elif baseline.returned or variant.returned:
        obstacle = tr("Either it or the baseline returns nothing to compare.")
    if any(tensor.numel() and tensor.isnan().all() for tensor in _returned_floats(baseline)):
        obstacle = tr("The baseline returns NaN.")

    for theirs, ours in _counterparts(baseline.holders, variant.holders):
        pairs = _paired(theirs, ours)
        if pairs is None:
            obstacle = tr(
                "Its model is built differently from the baseline's, so gradients and weights cannot be compared."
            )
        else:
            found += _of_holder(pairs)
    found += _of_tallies(baseline.tallies, variant.tallies)
    return Deviations(
        found,
        dtypes={tensor.dtype for tensor in _returned_floats(baseline) + _returned_floats(variant)},
        obstacle=obstacle,
        passed_over=baseline.passed_over | variant.passed_over,
        leaves_state_alone=bool(_touched(baseline.holders)) and not _touched(variant.holders),
    )


def _of_tallies(theirs: dict[Subject, float], ours: dict[Subject, float]) -> Iterator[Deviation]:
    for subject in [subject for subject in theirs if subject in ours]:
        if subject != SCHEDULER_STEPS:
            error = _share(abs(ours[subject] - theirs[subject]), theirs[subject])
            if math.isfinite(error):
                yield Deviation(subject, "gradient", error)
        elif ours[subject] != theirs[subject]:
            yield _mismatch(subject, translatable("{subject} is not the baseline's"))


def _returned_floats(outcome: Outcome) -> list[torch.Tensor]:
    tensors = [value for value in outcome.returned.values() if isinstance(value, torch.Tensor)]
    return [tensor for tensor in tensors if tensor.is_floating_point()]


def _counterparts(baseline: list[Holder], variant: list[Holder]) -> Iterator[tuple[Holder, Holder]]:
    """Yield each model or tensor that a step touched, as the baseline left it and as the variant did.

    Where each works on a copy of its own, the two copies are set side by side.
    """
    theirs, ours = _touched(baseline), _touched(variant)
    copies = dict(zip(sorted(theirs - ours), sorted(ours - theirs), strict=False))
    for position in sorted((theirs | ours) - set(copies.values())):
        yield baseline[position], variant[copies.get(position, position)]


def _touched(holders: list[Holder]) -> set[int]:
    return {position for position, held in enumerate(holders) if any(change.is_touched for change in held.values())}


def _paired(theirs: Holder, ours: Holder) -> dict[str, tuple[Change, Change]] | None:
    """Return the touched tensors side by side: by name, or else in order. Return None if neither way fits."""
    if theirs.keys() == ours.keys():
        ours = {name: ours[name] for name in theirs}
    if [change.before.shape for change in theirs.values()] != [change.before.shape for change in ours.values()]:
        return None
    pairs = zip(theirs, theirs.values(), ours.values(), strict=True)
    return {name: (their, our) for name, their, our in pairs if their.is_touched or our.is_touched}


def _of_holder(pairs: dict[str, tuple[Change, Change]]) -> Iterator[Deviation]:
    sides = list(zip(*pairs.values(), strict=True))
    compares_gradients = not any(map(_cleared_its_gradients, sides))
    if len({any(change.is_updated for change in side) for side in sides}) > 1:
        yield _mismatch(_ALL_UPDATES, translatable("{subject} is made on one side only"))
    sizes = {name: _typical_size(theirs.gradient) for name, (theirs, _) in pairs.items() if theirs.gradient is not None}
    typical_size = statistics.median_high(list(sizes.values()) or [0])
    for name, (theirs, ours) in pairs.items():
        gradient_error = 0.0
        if compares_gradients and (theirs.gradient is not None or ours.gradient is not None):
            least_size = _SMALL_GRADIENT * typical_size
            if name.endswith("bias"):  # A sum over the batch, whose terms may cancel. Its weight's shows their size.
                least_size = max(least_size, sizes.get(f"{name.removesuffix('bias')}weight", 0))
            deviation = _of_gradient(Subject(_GRADIENT, name), theirs, ours, least_size)
            gradient_error = deviation.error
            yield deviation
        if theirs.after is theirs.before and ours.after is ours.before:
            continue
        if theirs.is_weight and theirs.after.is_floating_point() and theirs.after.shape == ours.after.shape:
            yield _of_update(Subject(_UPDATE, name), theirs, ours)._replace(inherited=gradient_error)
        else:
            yield _of_values(Subject(_LEFT, name), theirs.after, ours.after)


def _cleared_its_gradients(changes: tuple[Change, ...]) -> bool:
    """Return whether a step updated weights and left no gradient to see."""
    has_updated = any(change.is_weight and change.after is not change.before for change in changes)
    return has_updated and all(change.gradient is None for change in changes)


def _of_returned(subject: Subject, theirs: object, ours: object) -> Deviation:
    if ours is None:
        return _mismatch(subject, translatable("{subject} is missing"))
    if theirs is None:
        return _mismatch(subject, translatable("{subject} is not in the baseline's"))
    if isinstance(theirs, torch.Tensor) and isinstance(ours, torch.Tensor):
        return _of_values(subject, theirs, ours)
    if type(theirs) is type(ours) and theirs == ours:
        return Deviation(subject, "whole number", 0.0)
    return _mismatch(subject, translatable("{subject} is another text"))


def _mismatch(subject: Subject, message: str, **values: object) -> Deviation:
    return Deviation(subject, "value", math.inf, mismatch=tr(message, subject=subject, **values))


def _of_values(subject: Subject, theirs: torch.Tensor, ours: torch.Tensor) -> Deviation:
    if theirs.shape != ours.shape and not theirs.numel() == ours.numel() == 1:
        message = translatable("{subject} has the shape {ours} in place of {theirs}")
        return _mismatch(subject, message, ours=tuple(ours.shape), theirs=tuple(theirs.shape))
    if not any(tensor.is_floating_point() or tensor.is_complex() for tensor in (theirs, ours)):
        unequal = theirs.flatten().long() != ours.flatten().long()
        return Deviation(subject, "whole number", int(unequal.sum()) / max(unequal.numel(), 1))
    if theirs.is_complex() != ours.is_complex():
        return _mismatch(subject, translatable("{subject} is complex on one side only"))
    theirs, ours = _flat(theirs), _flat(ours)
    if not _agree_where_not_finite(theirs, ours):
        return _mismatch(subject, _NOT_FINITE_ELSEWHERE)
    theirs, ours = _finite(theirs), _finite(ours)
    difference = (ours - theirs).abs()
    if not difference.any():
        return Deviation(subject, "value", 0.0)
    judged = theirs.abs() < _FILL_VALUE
    if not (judged.any() and _holds_one_value(theirs[~judged])):
        judged = slice(None)
    sizes = theirs.abs() + _typical_size(theirs[judged])
    error = _share(_norm(difference[judged]), _norm(theirs[judged]))
    return Deviation(subject, "value", error, float((difference / sizes).nan_to_num(0, 1).max()))


def _holds_one_value(values: torch.Tensor) -> bool:
    """Return whether there are values, and all are about the same, as those with which a mask fills."""
    return bool(values.numel()) and torch.allclose(values, values[0], rtol=0.01)


def _of_gradient(subject: Subject, theirs: Change, ours: Change, least_size: float) -> Deviation:
    their_gradient, our_gradient = _gradient(theirs), _gradient(ours)
    if not _agree_where_not_finite(their_gradient, our_gradient):
        return _mismatch(subject, _NOT_FINITE_ELSEWHERE)
    their_gradient, our_gradient = _finite(their_gradient), _finite(our_gradient)
    scale = max(_norm(their_gradient), least_size * math.sqrt(their_gradient.numel()))
    return Deviation(subject, "gradient", _share(_norm(our_gradient - their_gradient), scale))


def _gradient(change: Change) -> torch.Tensor:
    if change.gradient is None:
        return torch.zeros_like(_flat(change.after))
    return _flat(change.gradient)


def _of_update(subject: Subject, theirs: Change, ours: Change) -> Deviation:
    """Return how far two updates of a weight differ, beyond its rounding and what the gradients' difference explains.

    The weights themselves would always agree, since one step barely moves them. Adam moves a weight as far for a
    gradient that is all noise as for any other, so each value may be off by as large a share as its gradient is.
    """
    their_update, our_update = _flat(theirs.after) - _flat(theirs.before), _flat(ours.after) - _flat(ours.before)
    if not _agree_where_not_finite(their_update, our_update):
        return _mismatch(subject, _NOT_FINITE_ELSEWHERE)
    their_update, our_update = _finite(their_update), _finite(our_update)
    epsilon = max(torch.finfo(change.after.dtype).eps for change in (theirs, ours))
    explained = _WEIGHT_ROUNDING * epsilon * _finite(_flat(theirs.before)).abs()
    knows_gradients = theirs.updates == ours.updates == 1
    if knows_gradients:
        their_gradient, our_gradient = _gradient(theirs), _gradient(ours)
        gradient_errors = (our_gradient - their_gradient).abs()
        noise = gradient_errors + _typical_size(gradient_errors)  # The moments also hold that of earlier steps.
        gradient_share = (noise / their_gradient.abs()).nan_to_num(0, 1)
        explained = explained + 2 * gradient_share * torch.maximum(their_update.abs(), our_update.abs())
    unexplained = ((our_update - their_update).abs() - explained).clamp(min=0)
    error = _share(_norm(unexplained), _norm(their_update))
    return Deviation(subject, "update" if knows_gradients else "blind update", error)


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """Return the values in one row, as real numbers of at least 32 bits."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype != torch.float64:
        tensor = tensor.float()
    return tensor.flatten()


def _agree_where_not_finite(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    tests = (torch.isnan, torch.isposinf, torch.isneginf)
    return all(torch.equal(test(theirs), test(ours)) for test in tests)


def _finite(values: torch.Tensor) -> torch.Tensor:
    return values.nan_to_num(0, 0, 0)


def _norm(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def _typical_size(values: torch.Tensor) -> float:
    """Return the root mean square."""
    values = _finite(_flat(values))
    return _norm(values) / math.sqrt(max(values.numel(), 1))


def _share(difference: float, scale: float) -> float:
    """Return a difference as a share of its scale. Any difference from nothing counts as a whole one."""
    if scale == 0:
        return float(difference > 0)
    return difference / scale
