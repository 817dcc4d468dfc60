"""Putting the end of a step off until torch's profiler can take it.

The profiler's state belongs to one thread, and autograd swaps it during backward. So a step from another thread, or
from a gradient's hook, crashes the process. And a step within a range, such as ``Optimizer.step#`` or that of compiled
code, opens the next step's range inside that one, which costs torch_npu the step ids.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.autograd.profiler import record_function

from npuprof_nb.capture.torch_patches import (
    in_backward,
    in_compiled_code,
    patched,
    watching_backward,
    watching_compiled_calls,
)

_OPTIMIZER_RANGE = "Optimizer.step#"
_PROFILER_STEP_RANGE = "ProfilerStep#"


class Boundary:
    """Runs the action that ends a step, on the thread that made this and at the first moment at which that is safe.

    That is when backward, compiled code and all ranges have ended. A range may enclose the whole loop, so at the latest
    it is when the next module, compiled function or optimizer begins. `missed` is called for a step that ends while
    the one before it is still waiting.

    Attributes
    ----------
    is_in_update
        Asked before a step is ended. While it returns True, the update of the weights is not over.
    waits_for_ranges
        Whether the step that was last requested waits for the user's ranges to close.
    """

    def __init__(self, missed: Callable[[], None]) -> None:
        self.is_in_update: Callable[[], bool] = lambda: False
        self._missed = missed
        self._thread = threading.get_ident()
        self._patches = ExitStack()
        self._due: Callable[[], None] | None = None
        self.waits_for_ranges = True
        self._open_ranges: list[Any] = []
        self._is_in_compiled_call = False
        self._is_watching = False
        self._watches_modules = False
        self._has_ended = False

    @contextmanager
    def taking_requests(self) -> Iterator[None]:
        """End steps until the block ends. Unless `watching` too, only backward and other threads put them off."""
        with self._patches:
            self._patches.callback(self._end)
            yield

    @contextmanager
    def watching(self, *, ranges: bool) -> Iterator[None]:
        """Follow backward, compiled code and, with `ranges`, those of ``record_function``, until the block ends."""
        with ExitStack() as patches:
            patches.callback(self._stop_watching)
            self._is_watching = True
            patches.enter_context(watching_backward(lambda: None, self.end_if_clear))
            patches.enter_context(watching_compiled_calls(self._compiled_call_began, self._compiled_call_ended))
            if ranges:
                patches.enter_context(patched(record_function, "__enter__", self._opening_ranges))
                patches.enter_context(patched(record_function, "__exit__", self._closing_ranges))
            yield

    def request(self, end_step: Callable[[], None], *, waits_for_ranges: bool = True) -> None:
        """Have a step ended now if that is safe, and else as soon as it is. Any thread may ask."""
        if self._has_ended:
            return
        if self._due:
            self._missed()
        self._due = end_step
        self.waits_for_ranges = waits_for_ranges
        if threading.get_ident() != self._thread:
            self._watch_modules()
        self.end_if_clear()

    def is_clear_at_once(self) -> bool:
        """Return whether a step could end here without a request, which is the quicker way where nothing is watched."""
        return not (self._is_watching or self._due or in_backward()) and threading.get_ident() == self._thread

    def cancel(self) -> None:
        """Forget a step that is waiting."""
        self._due = None

    def flush(self) -> None:
        """End a step that is waiting, whatever is open."""
        end_step = self._due
        self._due = None
        if end_step:
            end_step()

    def end_if_clear(self) -> None:
        """End a waiting step if nothing is open, or else see to it that the next module's call does."""
        if not self._due or threading.get_ident() != self._thread or self._is_in_optimizer():
            return
        if self._is_safe() and not (self.waits_for_ranges and self._open_ranges):
            self.flush()
        elif not self._is_watching or not (in_backward() or self._is_in_compiled_call):
            self._watch_modules()

    def end_before_new_work(self) -> None:
        """End a waiting step although the user's ranges are open, since the next step's work is about to begin."""
        if self._due and threading.get_ident() == self._thread and not self._is_in_optimizer() and self._is_safe():
            self.flush()

    def _end(self) -> None:
        self._has_ended = True
        self._due = None

    def _stop_watching(self) -> None:
        self._is_watching = self._is_in_compiled_call = False
        self._open_ranges.clear()

    def _is_safe(self) -> bool:
        return not (in_backward() or self._is_in_compiled_call or self.is_in_update())

    def _is_in_optimizer(self) -> bool:
        return any(marked.name.startswith(_OPTIMIZER_RANGE) for marked in self._open_ranges)

    def _compiled_call_began(self, _: object) -> None:
        self.end_before_new_work()
        self._is_in_compiled_call = True

    def _compiled_call_ended(self) -> None:
        self._is_in_compiled_call = False
        self.end_if_clear()

    def _watch_modules(self) -> None:
        """Wrap modules' calls from now on. Most loops never need that, and are spared its cost."""
        if not self._watches_modules:
            self._watches_modules = True
            self._patches.enter_context(patched(torch.nn.Module, "__call__", self._calling_modules))

    def _calling_modules(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if not in_compiled_code() and self._due:
                self.end_before_new_work()
            return call(module, *arguments, **options)

        return watched

    def _opening_ranges(self, enter: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def watched(marked: Any) -> Any:
            is_watched = threading.get_ident() == self._thread and not in_compiled_code()
            if is_watched and not marked.name.startswith(_PROFILER_STEP_RANGE):
                if marked.name.startswith(_OPTIMIZER_RANGE) and self.waits_for_ranges:
                    self.end_before_new_work()
                self._open_ranges.append(marked)
            return enter(marked)

        return watched

    def _closing_ranges(self, leave: Callable[..., None]) -> Callable[..., None]:
        def watched(marked: Any, *error: Any) -> None:
            leave(marked, *error)
            if marked in self._open_ranges:
                self._open_ranges.remove(marked)
                if not in_compiled_code():
                    self.end_if_clear()

        return watched
