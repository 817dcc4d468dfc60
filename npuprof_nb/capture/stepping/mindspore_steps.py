"""Ending a step after each call of a MindSpore optimizer, or with each call of the outermost Cell."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import mindspore
from mindspore import nn

from npuprof_nb.capture.backends.mindspore_profiler import compiler_module
from npuprof_nb.capture.shield import replaced
from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.capture.stepping.mindspore_graphs import OPTIMIZERS, optimizer_called_by
from npuprof_nb.model.notes import Note

# Other optimizers may step this many times for each step of the followed one, before a note points them out.
_MOST_IGNORED_PER_STEP = 4


class MindSporeSteps(StepFollower):
    """While entered, calls `step` as the program's steps end on this thread.

    Parameters
    ----------
    mode
        ``optimizer`` follows the first optimizer that is called, from Python or within a compiled graph. ``forward``
        ends a step as an outermost Cell with parameters, or a compiled function, is called for a second time in it.
        ``auto`` follows optimizers, and such Cells until there is a sign of training.
    """

    def __init__(self, step: Callable[[], None], mode: str) -> None:
        self._step = step
        self._mode = mode
        self._thread = threading.get_ident()
        self._hooks = ExitStack()
        self._is_entered = False
        self._follows_models = mode != "optimizer"
        # A weak reference to the optimizer whose calls count.
        self._followed: Callable[[], object] = lambda: None
        # The Cells and compiled functions whose calls are under way, outermost first.
        self._open_calls: list[object] = []
        self._models_called: weakref.WeakSet[Any] = weakref.WeakSet()
        # For each compiled Cell or function, a weak reference to the optimizer in its graph, or None.
        self._graphs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._model_steps = 0
        self._optimizer_steps = 0
        self._steps_ignored = 0

    def __enter__(self) -> MindSporeSteps:
        watched = [(nn.Cell, self._call_cell), (compiler_module()._JitExecutor, self._call_compiled)]
        for owner, watch in watched:
            self._hooks.enter_context(replaced(owner, "__call__", self._watching(owner.__call__, watch)))
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        self._hooks.close()
        self._models_called.clear()

    def give_way(self) -> int:
        """Stop for good, and return the number of steps that were taken."""
        self.__exit__()
        return self._model_steps + self._optimizer_steps

    def flush(self) -> None:
        """End the step of the models that have been called."""
        if self._models_called:
            self._models_called.clear()
            self._model_steps += 1
            self._step()

    def notes(self) -> list[Note]:
        """Return notes on steps of two kinds, and on optimizers that stepped far more often than the followed one."""
        notes = []
        if self._model_steps and not self._follows_models:
            text = (
                f"The first {self._model_steps} step(s) are calls of a Cell, which came before any sign of training. "
                "To count only the optimizer's, capture again with --step optimizer."
            )
            notes.append(Note("steps_of_two_kinds", text))
        if self._steps_ignored > _MOST_IGNORED_PER_STEP * self._optimizer_steps:
            text = (
                f"Steps followed the first optimizer, which stepped {self._optimizer_steps} time(s), while others "
                f"stepped {self._steps_ignored} times. If those are the steps you mean, call prof.step()."
            )
            notes.append(Note("other_optimizers", text))
        return notes

    def _watching(self, original: Callable[..., Any], watch: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of a ``__call__`` that hands the calls on this thread to `watch`."""

        @functools.wraps(original)
        def watched(callee: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if threading.get_ident() != self._thread:
                return original(callee, *arguments, **options)
            return watch(callee, arguments, functools.partial(original, callee, *arguments, **options))

        return watched

    def _call_cell(self, cell: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        if isinstance(cell, OPTIMIZERS):
            return self._run(cell, call, optimizer=cell)
        if self._open_calls:
            return call()
        optimizer = None
        takes_gradients = cell.requires_grad or compiler_module()._pynative_executor.grad_flag()
        if mindspore.get_context("mode") == mindspore.GRAPH_MODE:
            optimizer = self._optimizer_in(cell, arguments)
            takes_gradients = cell.training  # It is all that a graph shows of them.
        if self._mode == "auto" and takes_gradients:
            self._stop_following_models()
        is_model = self._follows_models and next(cell.get_parameters(), None) is not None
        return self._run(cell, call, optimizer=optimizer, is_model=is_model)

    def _call_compiled(self, executor: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        # Whether a graph takes gradients cannot be seen, so only `forward` takes one for a model.
        is_model = self._mode == "forward" and not self._open_calls
        optimizer = self._optimizer_in(executor.fn, arguments)
        return self._run(executor.fn, call, optimizer=optimizer, is_model=is_model)

    def _run(self, callee: Any, call: Callable[[], Any], *, optimizer: Any, is_model: bool = False) -> Any:
        """Make a call, in which `optimizer` steps unless it is None. End a step before or after it, if one is due."""
        __tracebackhide__ = True
        if optimizer is not None and self._mode == "auto":
            self._stop_following_models()
        if is_model and callee in self._models_called:
            self.flush()
        calls_before = self._optimizer_steps + self._steps_ignored
        self._open_calls.append(callee)
        try:
            result = call()
        finally:
            self._open_calls.pop()
        if not self._is_entered:
            return result
        if is_model and self._follows_models:
            self._models_called.add(callee)
        was_counted_within = self._optimizer_steps + self._steps_ignored > calls_before  # As under MS_JIT=0
        if optimizer is not None and self._awaits_optimizer and not was_counted_within:
            self._after_optimizer(optimizer)
        return result

    @property
    def _awaits_optimizer(self) -> bool:
        """Whether an optimizer's call would count now. One within another optimizer's is part of that."""
        return self._mode != "forward" and not any(isinstance(caller, OPTIMIZERS) for caller in self._open_calls)

    def _stop_following_models(self) -> None:
        self._follows_models = False
        self._models_called.clear()

    def _optimizer_in(self, compiled: Any, arguments: tuple[Any, ...]) -> Any:
        """Return the optimizer that a compiled Cell or function calls, or None. Its source is read only once."""
        if not self._awaits_optimizer:
            return None
        # One method serves many Cells, so the answer is kept for the Cell that it is called on.
        key = compiled
        if arguments and isinstance(arguments[0], nn.Cell):
            key = arguments[0]
        known = self._graphs.setdefault(key, {})
        name = id(compiled)
        if name not in known:
            optimizer = optimizer_called_by(compiled, arguments)
            known[name] = lambda: None
            if optimizer is not None:
                known[name] = weakref.ref(optimizer)
        return known[name]()

    def _after_optimizer(self, optimizer: object) -> None:
        """End a step if this is the optimizer that is followed, and else tally its call."""
        if self._followed() is None:  # The first, or the first since the last one was discarded
            self._followed = weakref.ref(optimizer)
        if self._followed() is optimizer:
            self._optimizer_steps += 1
            self._step()
        else:
            self._steps_ignored += 1
