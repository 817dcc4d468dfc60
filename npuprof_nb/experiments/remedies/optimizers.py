"""Remedies that switch the optimizer's implementation.

They set the parameter groups of the optimizer that is there, so its state, its hooks and its scheduler stay.
torch_npu's ``NpuFused`` classes cannot be used so: they are other objects, and move the weights into one buffer.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.experiments.remedies.pasting import Applied, Entry, put, run
from npuprof_nb.experiments.remedies.remedy import Refusal, Subject
from npuprof_nb.model.language import tr

_FUSED = """\
for group in optimizer.param_groups:
    group.update(fused=True, foreach=None)
"""
_COUNTS_TO_THE_DEVICE = """\
for weight, weight_state in optimizer.state.items():
    if "step" in weight_state:
        weight_state["step"] = weight_state["step"].to(weight.device)
"""
_FOREACH = """\
for group in optimizer.param_groups:
    group.update(foreach=True)
"""


def fused_optimizer(subject: Subject) -> str | None:
    """Update all weights in one kernel, as ``fused=True`` does."""
    if subject.optimizer is None and "fused_optimizer" in subject.rules:
        raise Refusal(tr("the step has an optimizer, so pass it as optimizer="))
    groups = _unfused_groups(subject)
    if not groups or not _can_fuse(subject):
        return None
    if subject.backend.has_device:
        return _FUSED + _COUNTS_TO_THE_DEVICE
    return _FUSED


def foreach_optimizer(subject: Subject) -> str | None:
    """Update all weights in one call of each operator, where the optimizer cannot be fused."""
    groups = _unfused_groups(subject)
    if not groups or _can_fuse(subject):
        return None
    if any("foreach" not in group or group.get("fused") or group.get("differentiable") for group in _groups(subject)):
        if "fused_optimizer" in subject.rules:
            raise Refusal(
                tr(
                    "{optimizer} can be switched neither to fused nor to foreach",
                    optimizer=type(subject.optimizer).__name__,
                )
            )
        return None
    is_default = subject.backend.has_device and "fused_optimizer" not in subject.rules
    if all(group["foreach"] or (group["foreach"] is None and is_default) for group in groups):
        return None
    return _FOREACH


def _groups(subject: Subject) -> list[dict[str, Any]]:
    return [] if subject.optimizer is None else subject.optimizer.param_groups


def _unfused_groups(subject: Subject) -> list[dict[str, Any]]:
    return [group for group in _groups(subject) if not group.get("fused")]


def _can_fuse(subject: Subject) -> bool:
    has_sparse_gradients = any(getattr(module, "sparse", False) is True for module in subject.model.modules())
    return not has_sparse_gradients and all(
        "fused" in group
        and not group.get("differentiable")
        # Fused SGD with momentum fails once a weight gets its first gradient later than the others.
        and not group.get("momentum")
        and subject.platform.fuses(group)
        and all(weight.is_floating_point() for weight in group["params"])
        for group in _groups(subject)
    )


def switched(lines: str, model: Any, optimizer: Any) -> Applied:
    """Return what applies lines that switch the optimizer. They run each time, since its state can be new."""

    @contextmanager
    def applied() -> Iterator[None]:
        before = [Entry.now(group, key) for group in optimizer.param_groups for key in ("fused", "foreach")]
        homes = {weight: state["step"].device for weight, state in _counting(optimizer)}
        try:
            run(lines, model, optimizer)
            yield
        finally:
            with deferred_interrupt():
                put(before)
                _return_the_counts(optimizer, homes)

    return applied


def _counting(optimizer: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Return each weight whose state counts the steps in a tensor, with that state."""
    return [(weight, state) for weight, state in optimizer.state.items() if hasattr(state.get("step"), "device")]


def _return_the_counts(optimizer: Any, homes: dict[Any, Any]) -> None:
    """Move each count of steps to where it was, or to where the optimizer would have made it."""
    on_the_device = {
        weight
        for group in optimizer.param_groups
        if group.get("fused") or group.get("capturable")
        for weight in group["params"]
    }
    for weight, state in _counting(optimizer):
        usual_home = weight.device if weight in on_the_device else "cpu"
        state["step"] = state["step"].to(homes.get(weight, usual_home))
