"""What one step leaves behind: the values that it returns, its gradients, and the tensors that it changed."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from npuprof_nb.experiments.state import Snapshot, is_weight, on_host, torch_random_state
from npuprof_nb.experiments.variants import Variant
from npuprof_nb.model.language import tr, translatable

# The moments that optimizers keep, each with the power of the gradient that it averages.
_MOMENTS = {"exp_avg": 1, "exp_avg_sq": 2, "momentum_buffer": 1}
# Nesting deeper than this is not followed, so that a list which holds itself ends.
_DEEPEST = 20
_SUBJECT_WIDTH = 120


class Subject(NamedTuple):
    """Something that is compared: a message that says what it is, and the name that fills its place."""

    message: str
    name: str = ""

    def __str__(self) -> str:
        return tr(self.message, name=self.name)[:_SUBJECT_WIDTH]


SCHEDULER_STEPS = Subject(translatable("the number of the scheduler's steps"))
_MOMENT = translatable("the optimizer's {name}")


class Change(NamedTuple):
    """One tensor of the state, before and after the step. `after` is `before` itself where it has not changed.

    Attributes
    ----------
    is_weight
        Whether it is trained, so that what matters is its update.
    gradient
        The gradient that the step gave it, or None if that is absent or all zero.
    updates
        How often an optimizer stepped with its gradient.
    """

    before: torch.Tensor
    after: torch.Tensor
    is_weight: bool
    gradient: torch.Tensor | None
    updates: int

    @property
    def is_updated(self) -> bool:
        """Whether it is a weight that an optimizer stepped, or that changed."""
        return self.is_weight and (self.updates > 0 or self.after is not self.before)

    @property
    def is_touched(self) -> bool:
        """Whether the step changed the tensor or gave it a gradient."""
        return self.after is not self.before or self.gradient is not None


@dataclass(frozen=True)
class Outcome:
    """All that is compared of one step, in the host's memory.

    Attributes
    ----------
    returned
        Each tensor, number and text in the result, by its path. Numbers are tensors here.
    holders
        For each model or other entry of the state, its tensors by name.
    tallies
        What sums up the optimizers and schedulers, such as the norm of Adam's first moments.
    passed_over
        The types of the objects in the result that cannot be compared.
    is_random
        Whether the step drew random numbers from torch.
    """

    returned: dict[str, torch.Tensor | str | bytes]
    holders: list[dict[str, Change]]
    tallies: dict[Subject, float]
    passed_over: set[str]
    is_random: bool


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield what nested dicts, sequences and dataclasses hold, each with its path."""
    if depth > _DEEPEST:
        return
    if isinstance(value, Mapping):
        parts = [(f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple | deque):
        parts = [(f"[{position}]", item) for position, item in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [(f".{member.name}", getattr(value, member.name, None)) for member in dataclasses.fields(value)]
    else:
        yield path, value
        return
    for label, item in parts:
        yield from leaves(item, path + label, depth + 1)


def _comparable(value: object) -> torch.Tensor | str | bytes | None:
    """Return a copy of a value to compare, or None for an object of which nothing is known."""
    if isinstance(value, torch.Tensor):
        return None if value.is_meta else _dense(value)
    if isinstance(value, str | bytes):
        return value
    if not isinstance(value, numbers.Number | np.ndarray | np.generic):
        return None
    array = np.array(value)
    if array.dtype.kind in "bifc":
        return torch.from_numpy(array)
    if array.dtype.kind == "u" and array.itemsize < 8:  # torch has few operators for these.
        return torch.from_numpy(array.astype("int64"))
    return str(array.tolist())


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return _as_plain(on_host(tensor))


def _as_plain(tensor: torch.Tensor) -> torch.Tensor:
    """Return a sparse, quantized or nested tensor as an ordinary one."""
    if tensor.is_nested:
        return torch.nested.to_padded_tensor(tensor, 0)
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.to_dense()


def _named_tensors(entries: list[Any]) -> list[dict[str, torch.Tensor]]:
    """Return the weights, buffers and other tensors of each entry of the state. Each is named once, by a model if any.

    An optimizer's own tensors are left out, since each implementation keeps them in its own way.
    """
    models: list[list[tuple[str, Any]]] = []
    others: list[list[tuple[str, Any]]] = []
    for position, entry in enumerate(entries):
        for path, value in leaves(entry, "state" if isinstance(entry, dict) else f"state[{position}]"):
            if isinstance(value, torch.nn.Module):
                models.append([*value.named_parameters(), *value.named_buffers()])
            elif isinstance(value, torch.optim.Optimizer):
                weights = [weight for group in value.param_groups for weight in group["params"]]
                others.append(
                    [
                        (tr("weight {number} of {path}", number=number, path=path), weight)
                        for number, weight in enumerate(weights)
                    ]
                )
            elif isinstance(value, torch.Tensor):
                others.append([(path, value)])
    seen = set()
    holders = []
    for named in [*models, *others]:
        holders.append({name: tensor for name, tensor in named if id(tensor) not in seen and not tensor.is_meta})
        seen |= {id(tensor) for _, tensor in named}
    return holders


class _Gradients:
    """The gradients of one step. They are taken as an optimizer steps, since it may be made to clear them next."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._wanted = {id(tensor) for tensor in tensors}
        self._earlier = {
            id(tensor): (tensor.grad, tensor.grad._version)
            for tensor in tensors
            if tensor.is_leaf and tensor.grad is not None
        }
        self._taken: dict[int, torch.Tensor] = {}
        self.updates: Counter[int] = Counter()
        self.optimizers: dict[int, Any] = {}

    def take(self, optimizer: Any, *_: object) -> None:
        """Copy the gradients with which an optimizer is about to step."""
        if torch.compiler.is_compiling():
            return
        self.optimizers[id(optimizer)] = optimizer
        loss_scale = getattr(optimizer, "grad_scale", None)  # GradScaler leaves a fused optimizer to unscale.
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if id(weight) in self._wanted and weight.grad is not None:
                    gradient = _dense(weight.grad)
                    if loss_scale is not None:
                        gradient /= float(loss_scale)
                    self._taken[id(weight)] = gradient
                    self.updates[id(weight)] += 1

    def of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the gradient that the step gave a tensor, or None if it gave none, or only zeros."""
        gradient = self._taken.get(id(tensor))
        if gradient is None and tensor.is_leaf and tensor.grad is not None:
            earlier, version = self._earlier.get(id(tensor), (None, None))
            if tensor.grad is not earlier or tensor.grad._version != version:
                gradient = _dense(tensor.grad)
        if gradient is None or not gradient.any():
            return None
        return gradient


def outcome_of(variant: Variant, snapshot: Snapshot, prepare: Callable[[], None] = lambda: None) -> Outcome:
    """Run a step from the saved state and seeds, and return what it left behind. `prepare` runs before each call.

    A step that updates weights is run again from the same weights. What the first run left in gradients, optimizers and
    schedulers then shows, while its rounding does not grow.
    """
    snapshot.restore()
    holders = _named_tensors(snapshot.entries)
    seeds = torch_random_state()
    with variant.turn():
        prepare()
        outcome = _observed(variant, holders, snapshot)
        if _has_updates(outcome):
            snapshot.restore_weights()
            prepare()
            second = _observed(variant, holders, snapshot)
            if _has_updates(second):
                outcome = dataclasses.replace(second, returned=outcome.returned)
    return dataclasses.replace(outcome, is_random=torch_random_state() != seeds)


def _has_updates(outcome: Outcome) -> bool:
    return any(change.is_updated for holder in outcome.holders for change in holder.values())


def _observed(variant: Variant, holders: list[dict[str, torch.Tensor]], snapshot: Snapshot) -> Outcome:
    """Call the step once, and return what it left behind."""
    gradients = _Gradients([tensor for holder in holders for tensor in holder.values()])
    hook = register_optimizer_step_pre_hook(gradients.take)
    try:
        result = variant.step()
    finally:
        hook.remove()
    returned = {}
    passed_over = set()
    for path, value in leaves(result, ""):
        if (copy := _comparable(value)) is not None:
            returned[path] = copy
        elif value is not None:
            passed_over.add(type(value).__name__)
    changes = [
        # A module may have put another tensor under the name, as in self.mean = 0.9 * self.mean + ...
        {name: _change(tensor, now.get(name, tensor), snapshot, gradients) for name, tensor in holder.items()}
        for holder, now in zip(holders, _named_tensors(snapshot.entries), strict=False)
    ]
    tallies = _tallies(gradients.optimizers.values(), snapshot.entries)
    return Outcome(returned, changes, tallies, passed_over, is_random=False)


def _tallies(optimizers: Iterable[Any], entries: list[Any]) -> dict[Subject, float]:
    """Return the norm of each kind of moment in the optimizers that stepped, and the steps of all schedulers."""
    norms: defaultdict[Subject, list[float]] = defaultdict(list)
    for kept in (kept for optimizer in optimizers for kept in optimizer.state.values()):
        for name, power in _MOMENTS.items():
            if isinstance(kept, dict) and isinstance(kept.get(name), torch.Tensor):
                sizes = _dense(kept[name]).abs().float() ** (1 / power)
                norms[Subject(_MOMENT, name)].append(float(sizes.norm()))
    tallies = {subject: math.hypot(*each) for subject, each in norms.items()}
    schedulers = [value for _, value in leaves(entries, "") if isinstance(value, torch.optim.lr_scheduler.LRScheduler)]
    if schedulers:
        tallies[SCHEDULER_STEPS] = sum(getattr(scheduler, "last_epoch", 0) for scheduler in schedulers)
    return tallies


def _change(tensor: torch.Tensor, successor: torch.Tensor, snapshot: Snapshot, gradients: _Gradients) -> Change:
    before, after = _as_plain(snapshot.values_of(tensor)), _dense(successor)
    before = before.to(after.dtype)  # A cast is no update.
    if torch.equal(before, after):
        after = before
    return Change(before, after, is_weight(tensor), gradients.of(tensor), gradients.updates[id(tensor)])
