"""Seeing each call of the model, for a loop that has no optimizer."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo import OptimizedModule
from torch.ao.nn.quantized import Linear as QuantizedLinear

from npuprof_nb.capture.module_tree import modules_below
from npuprof_nb.capture.stepping.boundary import Boundary
from npuprof_nb.capture.torch_patches import in_backward, in_compiled_code, is_traced, patched, watching_compiled_calls
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note

# The last step is whole if what follows its call takes at most this many times as long as in any step before it.
_LONGEST_TAIL_RATIO = 2
_TRIFLING_TAIL_S = 0.002
_SCRIPTED = translatable("a scripted module")
_COMPILED = translatable("a compiled function")


@dataclass
class Callee:
    """A module or a compiled function that the loop has called. `reference` is a weak one."""

    reference: Callable[[], object]
    name: str
    weights: int
    calls: int = 0


class ForwardSteps:
    """Has a step ended for each outermost call of the model, which is the largest module or compiled function called.

    Without gradients, the step ends as the call returns. With them it ends when the model is next called, so that a
    loss and a backward pass stay with their forward pass. `end_step` is told whether the steps before it were those of
    a smaller module, and so were none.
    """

    def __init__(self, boundary: Boundary, end_step: Callable[[bool], None]) -> None:
        self._boundary = boundary
        self._end_step = end_step
        self._thread = threading.get_ident()
        # By id, since a module need not be hashable.
        self._callees: dict[int, Callee] = {}
        self._model = Callee(lambda: None, name="", weights=-1)
        self._is_new_model = False
        self._is_in_call = False
        self._is_in_compiled_call = False
        self._call_counts = False
        self._call_has_gradients = False
        # When the call of a step that is still open returned, and the longest that any step has run on after its call.
        self._returned_at: float | None = None
        self._longest_tail_s = 0.0

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow modules and compiled functions until the block ends."""
        with (
            patched(torch.nn.Module, "__call__", self._calling_modules),
            watching_compiled_calls(self._compiled_call_began, self._compiled_call_ended),
        ):
            try:
                yield
            finally:
                self._call_counts = False
                self._returned_at = None

    @property
    def model(self) -> Callee:
        """The module or compiled function whose calls are the steps."""
        return self._model

    @property
    def is_in_module(self) -> bool:
        """Whether a module's call is under way."""
        return self._is_in_call and not self._is_in_compiled_call

    def end_last_step(self) -> None:
        """End the step that is still open, unless other work has followed it, of which it cannot be told."""
        if self._returned_at is None:
            return
        tail_s = time.perf_counter() - self._returned_at
        if tail_s <= max(_LONGEST_TAIL_RATIO * self._longest_tail_s, _TRIFLING_TAIL_S):
            self._request_step()

    def notes(self, *, has_steps: bool) -> list[Note]:
        """Return a note that says what a step is, if there are any, or if another module was called more often."""
        text = tr("A step is one call of {model}, the largest outermost module.", model=_in_words(self._model.name))
        busiest = max(self._callees.values(), key=lambda callee: callee.calls, default=self._model)
        if busiest.calls > self._model.calls:
            calls = tr_count(
                self._model.calls,
                "It ran once, and another, {other}, {other_calls} times.",
                "It ran {count} times, and another, {other}, {other_calls} times.",
                other=_in_words(busiest.name),
                other_calls=busiest.calls,
            )
            text = sentences(text, calls)
        elif not has_steps:
            return []
        return [Note("forward_steps", sentences(text, tr("For other steps, call prof.step().")))]

    def _calling_modules(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if in_compiled_code() or self._is_in_call or not self._begin_call(module):
                return call(module, *arguments, **options)
            try:
                result = call(module, *arguments, **options)
            finally:
                self._is_in_call = False
            self._end_call()
            return result

        return watched

    def _compiled_call_began(self, callee: object) -> None:
        self._is_in_compiled_call = not self._is_in_call and self._begin_call(callee)

    def _compiled_call_ended(self) -> None:
        if self._is_in_compiled_call:
            self._is_in_compiled_call = False
            self._is_in_call = False
            self._end_call()

    def _begin_call(self, callee: object) -> bool:
        """Take note of an outermost call, and return whether it is one of the loop's own."""
        if threading.get_ident() != self._thread or in_backward() or is_traced():
            return False
        self._call_counts = self._follows(callee)
        self._call_has_gradients = torch.is_grad_enabled()
        if self._call_counts and self._returned_at is not None:
            self._longest_tail_s = max(self._longest_tail_s, time.perf_counter() - self._returned_at)
            self._request_step()
        self._boundary.end_before_new_work()
        self._is_in_call = True
        return True

    def _end_call(self) -> None:
        if not self._call_counts:
            return
        if self._call_has_gradients:
            self._returned_at = time.perf_counter()
        else:
            self._request_step()

    def _request_step(self) -> None:
        is_new_model = self._is_new_model
        self._is_new_model = False
        self._returned_at = None
        self._boundary.request(lambda: self._end_step(is_new_model))

    def _follows(self, called: object) -> bool:
        """Return whether this is the model. A larger one takes its place, and so does a like one once it is gone."""
        while isinstance(called, OptimizedModule):
            called = called._orig_mod
        callee = self._callees.get(id(called))
        if callee is None or callee.reference() is not called:
            callee = Callee(weakref.ref(called), _name(called), _count_weights(called))
            self._callees[id(called)] = callee
        if callee.weights > self._model.weights:
            self._model = callee
            self._is_new_model = True
            self._returned_at = None
            self._longest_tail_s = 0.0
            self._boundary.cancel()
        elif callee.weights == self._model.weights and self._model.reference() is None:
            callee.calls += self._model.calls
            self._model = callee
        callee.calls += 1
        return callee is self._model


def _count_weights(called: object) -> int:
    """Return the number of a module's weights, quantized ones included, or 0 for a function."""
    if not isinstance(called, torch.nn.Module):
        return 0
    modules = [module for _, module in modules_below(called)]
    tensors = [tensor for module in modules for tensor in (*module._parameters.values(), *module._buffers.values())]
    with torch._C.DisableTorchFunctionSubclass():  # A lazy module's weights would refuse the question.
        count = sum(tensor.numel() for tensor in tensors if isinstance(tensor, torch.Tensor))
    quantized = (module for module in modules if isinstance(module, QuantizedLinear))
    return count + sum(module.in_features * module.out_features for module in quantized)


def _name(called: object) -> str:
    """Return the name of a module's class, or of a function."""
    if isinstance(called, torch.jit.ScriptModule):
        return getattr(called, "original_name", _SCRIPTED)
    if isinstance(called, torch.nn.Module):
        return type(called).__name__
    return getattr(called, "__name__", _COMPILED)


def _in_words(name: str) -> str:
    """Return a callee's name as it is, or else the translation of what stands in for one."""
    if name in (_SCRIPTED, _COMPILED):
        return tr(name)
    return name
