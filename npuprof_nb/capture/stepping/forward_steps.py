"""Seeing each call of the model, for a loop that has no optimizer."""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from npuprof_nb.capture.stepping.boundary import Boundary
from npuprof_nb.capture.stepping.followed_optimizer import MOST_IGNORED_PER_STEP
from npuprof_nb.capture.torch_patches import in_backward, in_compiled_code, is_traced, patched, watching_compiled_calls
from npuprof_nb.model.notes import Note

# The last step is whole if what follows its call takes at most this many times as long as in any step before it.
_LONGEST_TAIL_RATIO = 2
_TRIFLING_TAIL_S = 0.002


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
        self._followed: Callable[[], object] = lambda: None
        self._followed_name = ""
        self._followed_size = -1
        self._is_new_model = False
        self._calls_followed = 0
        self._calls_ignored: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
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

    def notes(self) -> list[Note]:
        """Return a note that says what a step is, and names a module that was called far more often."""
        text = f"A step is one call of {self._followed_name}, the largest outermost module."
        busiest = max(self._calls_ignored, key=self._calls_ignored.__getitem__, default=None)
        if busiest is not None and self._calls_ignored[busiest] > MOST_IGNORED_PER_STEP * self._calls_followed:
            text += (
                f" It ran {self._calls_followed} time(s), and {_name(busiest)} {self._calls_ignored[busiest]} times."
            )
        return [Note("forward_steps", f"{text} For other steps, call prof.step().")]

    def _calling_modules(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if self._is_in_call or in_compiled_code() or not self._begin_call(module):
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
        self._calls_followed += 1
        if self._call_has_gradients:
            self._returned_at = time.perf_counter()
        else:
            self._request_step()

    def _request_step(self) -> None:
        is_new_model = self._is_new_model
        self._is_new_model = False
        self._returned_at = None
        self._boundary.request(lambda: self._end_step(is_new_model))

    def _follows(self, callee: object) -> bool:
        """Return whether this is the model. A larger one takes its place, and so does a like one once it is gone."""
        if self._followed() is callee:
            return True
        if callee not in self._calls_ignored or self._followed() is None:
            size = _count_weights(callee)
            if size > self._followed_size:
                self._is_new_model = True
                self._calls_followed = 0
                self._returned_at = None
                self._longest_tail_s = 0.0
                self._boundary.cancel()
            if size > self._followed_size or (size == self._followed_size and self._followed() is None):
                self._followed = weakref.ref(callee)
                self._followed_name = _name(callee)
                self._followed_size = size
                return True
        self._calls_ignored[callee] = self._calls_ignored.get(callee, 0) + 1
        return False


def _count_weights(callee: object) -> int:
    """Return the number of a module's weights, or 0 for a function."""
    if not isinstance(callee, torch.nn.Module):
        return 0
    with torch._C.DisableTorchFunctionSubclass():  # A lazy module's weights would refuse the question.
        return sum(weight.numel() for weight in torch.nn.Module.parameters(callee))


def _name(callee: object) -> str:
    """Return the name of a module's class, also of a compiled one, or of a function."""
    if isinstance(callee, torch.nn.Module):
        return type(callee._modules.get("_orig_mod", callee)).__name__
    return getattr(callee, "__name__", "a compiled function")
