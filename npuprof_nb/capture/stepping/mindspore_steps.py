"""Ending a step after each call of a MindSpore optimizer, or with each call of the outermost Cell."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import mindspore
from mindspore import nn

from npuprof_nb.capture.backends.mindspore_profiler import compiler_module
from npuprof_nb.capture.shield import replaced
from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.capture.stepping.mindspore_graphs import OPTIMIZERS, optimizer_called_by
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note

if TYPE_CHECKING:
    from npuprof_nb.capture.session import Session

_GRADIENTS_WITHOUT_OPTIMIZER = Note(
    "gradients_without_optimizer",
    translatable(
        "A gradient was taken, so the model's calls stopped counting as steps, but no optimizer was seen to step. "
        "Call prof.step() after each iteration, or use --step forward."
    ),
)


class MindSporeSteps(StepFollower):
    """While entered, ends a session's steps as the program's end on this thread.

    Parameters
    ----------
    step
        ``optimizer`` follows the first optimizer that is called, from Python or within a compiled graph. ``forward``
        ends a step as an outermost Cell with parameters, or a compiled function, is called for a second time in it.
        ``auto`` follows optimizers, and such Cells until a gradient is taken.
    """

    def __init__(self, session: Session, step: str) -> None:
        super().__init__(session, step)
        self._hooks = ExitStack()
        self._is_entered = False
        self._follows_models = step != "optimizer"
        # The Cells and compiled functions whose calls are under way, outermost first.
        self._open_calls: list[object] = []
        self._models_called: weakref.WeakSet[Any] = weakref.WeakSet()
        # For each compiled Cell or function, a weak reference to the optimizer in its graph, or None.
        self._graphs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._optimizer_calls = 0
        self._saw_gradient = False

    def __enter__(self) -> MindSporeSteps:
        if self._step == "manual":
            return self
        compiler = compiler_module()
        watched = [(nn.Cell, "__call__", self._call_cell), (compiler._JitExecutor, "__call__", self._call_compiled)]
        if self._step == "auto":
            # Only calls tell of a gradient. grad_flag, requires_grad and training stay set after an error or training.
            executor = compiler._PyNativeExecutor
            watched += [(executor, "new_graph", self._begin_graph), (executor, "grad", self._take_gradient)]
        for owner, name, watch in watched:
            self._hooks.enter_context(replaced(owner, name, self._watching(getattr(owner, name), watch)))
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        self._hooks.close()
        self._models_called.clear()

    def flush(self) -> None:
        """End the step that is still open."""
        self._end_step_of_models()
        super().flush()

    def notes(self) -> list[Note]:
        """Return the notes of any follower, and one if a gradient ended the counting and no other steps came."""
        notes = super().notes()
        if self._saw_gradient and self._step == "auto" and not self._optimizer_calls:
            notes.append(_GRADIENTS_WITHOUT_OPTIMIZER.rewritten(tr))
        return notes

    def _stop_following(self) -> None:
        self.__exit__()

    def _end_step_of_models(self) -> None:
        """End the step of the models that have been called, if any has."""
        if self._models_called:
            self._models_called.clear()
            self._end_model_step()

    def _watching(self, original: Callable[..., Any], watch: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of a method that hands the calls on this thread to `watch`."""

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
        if mindspore.get_context("mode") == mindspore.GRAPH_MODE:
            optimizer = self._optimizer_in(cell, arguments)
        is_model = self._follows_models and next(cell.get_parameters(), None) is not None
        return self._run(cell, call, optimizer=optimizer, is_model=is_model)

    def _begin_graph(self, executor: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        """Watch a forward pass being recorded. A function's is for a gradient, while a Cell's may be out of habit."""
        __tracebackhide__ = True
        if isinstance(arguments[0], nn.Cell):
            return call()
        return self._take_gradient(executor, arguments, call)

    def _take_gradient(self, executor: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        self._saw_gradient = True
        self._stop_following_models()
        return call()

    def _call_compiled(self, executor: Any, arguments: tuple[Any, ...], call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        # Whether a graph takes gradients cannot be seen, so only `forward` takes one for a model.
        is_model = self._step == "forward" and not self._open_calls
        optimizer = self._optimizer_in(executor.fn, arguments)
        return self._run(executor.fn, call, optimizer=optimizer, is_model=is_model)

    def _run(self, callee: Any, call: Callable[[], Any], *, optimizer: Any, is_model: bool = False) -> Any:
        """Make a call, in which `optimizer` steps unless it is None. End a step before or after it, if one is due."""
        __tracebackhide__ = True
        if optimizer is not None and self._step == "auto":
            self._stop_following_models()
        if is_model and callee in self._models_called:
            self._end_step_of_models()
        calls_before = self._optimizer_calls
        self._open_calls.append(callee)
        try:
            result = call()
        finally:
            self._open_calls.pop()
        if not self._is_entered:
            return result
        if is_model and self._follows_models:
            self._models_called.add(callee)
        was_counted_within = self._optimizer_calls > calls_before  # As under MS_JIT=0
        if optimizer is not None and self._awaits_optimizer and not was_counted_within:
            self._after_optimizer(optimizer)
        return result

    @property
    def _awaits_optimizer(self) -> bool:
        """Whether an optimizer's call would count now. One within another optimizer's is part of that."""
        return self._step != "forward" and not any(isinstance(caller, OPTIMIZERS) for caller in self._open_calls)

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
        self._optimizer_calls += 1
        if self._optimizers.counts(optimizer):
            self._end_optimizer_step()
