"""Ending a step after each step of an optimizer, or of a DeepSpeed engine.

An optimizer's hooks run inside its ``Optimizer.step#`` range. A profiler that steps there opens the next step's range
inside that one, and torch_npu then loses the step ids. So the hook only marks a step as due, and it is taken once the
ranges around it have closed, or at the latest when the next module runs.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch.autograd.profiler import record_function
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from npuprof_nb.capture.module_ranges import is_compiling
from npuprof_nb.capture.shield import replaced
from npuprof_nb.model.notes import Note

# In each of these, one call may step the optimizer several times, or not at all.
_ENGINE_METHODS = {
    "deepspeed.runtime.engine": ("DeepSpeedEngine", "step"),
    "deepspeed.runtime.pipe.engine": ("PipelineEngine", "train_batch"),
}
_UNWRAPPED_CALL = object()


class OptimizerSteps:
    """While entered, calls `step` once for each step of the first optimizer that steps on this thread."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._thread = threading.get_ident()
        self._hooks = ExitStack()
        self._followed: Callable[[], object] = lambda: None
        self._open_ranges: list[Any] = []
        self._due = False
        self._module_hook: Any = None
        self._taken = 0
        self._ignored = 0
        self._engines_wrapped = False
        self._engine_calls = 0

    def __enter__(self) -> OptimizerSteps:
        enter, leave = record_function.__enter__, record_function.__exit__

        def on_enter(marked: Any) -> Any:
            if threading.get_ident() == self._thread and not marked.name.startswith("ProfilerStep#"):
                if marked.name.startswith("Optimizer.step#"):
                    self._overdue()
                self._open_ranges.append(marked)
            return enter(marked)

        def on_exit(marked: Any, *error: Any) -> None:
            leave(marked, *error)
            if marked in self._open_ranges:
                self._open_ranges.remove(marked)
                self._take_if_clear()

        self._hooks.enter_context(replaced(record_function, "__enter__", on_enter))
        self._hooks.enter_context(replaced(record_function, "__exit__", on_exit))
        self._hooks.callback(register_optimizer_step_post_hook(self._after_optimizer).remove)
        self._wrap_engines()
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        self._open_ranges.clear()
        self._cancel()

    def give_way(self) -> int:
        """Stop for good, and return the number of steps that were taken."""
        self.__exit__()
        return self._taken

    def notes(self) -> list[Note]:
        if self._ignored <= 4 * self._taken:
            return []
        return [
            Note(
                "other_optimizers",
                f"Steps followed the first optimizer, which stepped {self._taken} time(s), while others stepped "
                f"{self._ignored} times. If those are the steps you mean, call prof.step().",
            )
        ]

    def flush(self) -> None:
        """Take a step that is due, whatever is open."""
        if self._due:
            self._cancel()
            self._taken += 1
            self._step()

    def _cancel(self) -> None:
        if self._module_hook:
            self._module_hook.remove()
        self._due, self._module_hook = False, None

    def _follows(self, stepper: object) -> bool:
        if threading.get_ident() != self._thread:
            return False
        if self._followed() is None:  # The first, or the first since the last one was discarded
            self._followed = weakref.ref(stepper)
        self._ignored += self._followed() is not stepper
        return self._followed() is stepper

    def _after_optimizer(self, optimizer: object, *_: object) -> None:
        if self._engine_calls or is_compiling():
            return
        if not self._engines_wrapped and self._wrap_engines() and _in_engine_step():
            # The engine's call is already under way, unwrapped. Its step waits for the next module.
            self._open_ranges.append(_UNWRAPPED_CALL)
            self._due = True
        elif _UNWRAPPED_CALL not in self._open_ranges and self._follows(optimizer):
            self._due = True

    def _take_if_clear(self) -> None:
        if not (self._open_ranges or self._engine_calls):
            self.flush()
        elif self._due and not self._module_hook:
            self._module_hook = register_module_forward_pre_hook(lambda *_: self._overdue())

    def _overdue(self) -> None:
        """New work begins, so the ranges that are still open enclose the whole loop, and are not waited for again."""
        if not self._due or is_compiling():
            return
        names = [getattr(marked, "name", "") for marked in self._open_ranges]
        in_optimizer = self._engine_calls or any(name.startswith("Optimizer.step#") for name in names)
        if not in_optimizer and threading.get_ident() == self._thread and not _in_engine_step():
            self._open_ranges.clear()
            self.flush()

    def _wrap_engines(self) -> bool:
        if not all(module in sys.modules for module in _ENGINE_METHODS):
            return False
        for module, (name, method) in _ENGINE_METHODS.items():
            engine = getattr(sys.modules[module], name)
            self._hooks.enter_context(replaced(engine, method, self._counting(getattr(engine, method))))
        self._engines_wrapped = True
        return True

    def _counting(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def counted(engine: Any, *arguments: Any, **options: Any) -> Any:
            before = engine.global_steps
            self._engine_calls += 1
            try:
                result = method(engine, *arguments, **options)
            finally:
                self._engine_calls -= 1
            if engine.global_steps != before and self._follows(engine):
                self._due = True
                self._take_if_clear()
            return result

        return counted


def _in_engine_step() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in _ENGINE_METHODS and frame.f_code.co_name == "_take_model_step":
            return True
    return False
