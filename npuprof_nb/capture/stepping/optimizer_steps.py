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
from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.model.notes import Note

# DeepSpeed's engines and their methods, by module. One call may step the optimizer several times, or not at all.
_ENGINE_METHODS = {
    "deepspeed.runtime.engine": ("DeepSpeedEngine", "step"),
    "deepspeed.runtime.pipe.engine": ("PipelineEngine", "train_batch"),
}
# Stands among the open ranges for an engine's call that began before it could be wrapped.
_UNWRAPPED_CALL = object()
_OPTIMIZER_RANGE = "Optimizer.step#"
_PROFILER_STEP_RANGE = "ProfilerStep#"
# Other optimizers may step this many times for each step of the followed one, before a note points them out.
_MOST_IGNORED_PER_STEP = 4


class OptimizerSteps(StepFollower):
    """While entered, calls `step` once for each step of the first optimizer that steps on this thread."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step = step
        self._thread = threading.get_ident()
        self._hooks = ExitStack()
        # A weak reference to the optimizer or engine whose steps count.
        self._followed: Callable[[], object] = lambda: None
        self._open_ranges: list[Any] = []
        self._step_is_due = False
        self._module_hook: Any = None
        self._steps_taken = 0
        self._steps_ignored = 0
        self._engines_wrapped = False
        self._open_engine_calls = 0

    def __enter__(self) -> OptimizerSteps:
        self._watch_ranges()
        optimizer_hook = register_optimizer_step_post_hook(self._after_optimizer)
        self._hooks.callback(optimizer_hook.remove)
        self._wrap_engines()
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        self._open_ranges.clear()
        self._clear_due_step()

    def give_way(self) -> int:
        """Stop for good, and return the number of steps that were taken."""
        self.__exit__()
        return self._steps_taken

    def notes(self) -> list[Note]:
        """Return a note if other optimizers stepped far more often than the one that was followed."""
        if self._steps_ignored <= _MOST_IGNORED_PER_STEP * self._steps_taken:
            return []
        return [
            Note(
                "other_optimizers",
                f"Steps followed the first optimizer, which stepped {self._steps_taken} time(s), while others stepped "
                f"{self._steps_ignored} times. If those are the steps you mean, call prof.step().",
            )
        ]

    def flush(self) -> None:
        """Take a step that is due, whatever is open."""
        if self._step_is_due:
            self._clear_due_step()
            self._steps_taken += 1
            self._step()

    def _watch_ranges(self) -> None:
        """Wrap ``record_function``, so as to know which of its ranges are open on this thread."""
        original_enter = record_function.__enter__
        original_exit = record_function.__exit__

        def on_enter(marked: Any) -> Any:
            if threading.get_ident() == self._thread and not marked.name.startswith(_PROFILER_STEP_RANGE):
                if marked.name.startswith(_OPTIMIZER_RANGE):
                    self._take_overdue_step()
                self._open_ranges.append(marked)
            return original_enter(marked)

        def on_exit(marked: Any, *error: Any) -> None:
            original_exit(marked, *error)
            if marked in self._open_ranges:
                self._open_ranges.remove(marked)
                self._take_step_if_clear()

        self._hooks.enter_context(replaced(record_function, "__enter__", on_enter))
        self._hooks.enter_context(replaced(record_function, "__exit__", on_exit))

    def _clear_due_step(self) -> None:
        if self._module_hook:
            self._module_hook.remove()
        self._step_is_due = False
        self._module_hook = None

    def _follows(self, stepper: object) -> bool:
        """Return whether the step that this optimizer or engine just made counts, and tally it if it does not."""
        if threading.get_ident() != self._thread:
            return False
        if self._followed() is None:  # The first, or the first since the last one was discarded
            self._followed = weakref.ref(stepper)
        if self._followed() is stepper:
            return True
        self._steps_ignored += 1
        return False

    def _after_optimizer(self, optimizer: object, *_: object) -> None:
        """Mark a step as due, unless the optimizer stepped inside an engine's call or in code being compiled."""
        if self._open_engine_calls or is_compiling():
            return
        # DeepSpeed may have been imported after the capture began.
        wrapped_just_now = not self._engines_wrapped and self._wrap_engines()
        if wrapped_just_now and _in_engine_step():
            # The engine's call is already under way, unwrapped. Its step waits for the next module.
            self._open_ranges.append(_UNWRAPPED_CALL)
            self._step_is_due = True
        elif _UNWRAPPED_CALL not in self._open_ranges and self._follows(optimizer):
            self._step_is_due = True

    def _take_step_if_clear(self) -> None:
        """Take a due step if no range or engine call is open, and else have the next module's call take it."""
        if not self._open_ranges and not self._open_engine_calls:
            self.flush()
        elif self._step_is_due and not self._module_hook:
            self._module_hook = register_module_forward_pre_hook(lambda *_: self._take_overdue_step())

    def _take_overdue_step(self) -> None:
        """Take a due step as new work begins, unless that work is part of the optimizer's or the engine's step.

        The ranges that are still open then enclose the whole loop, and are not waited for again.
        """
        if not self._step_is_due or is_compiling():
            return
        names = [getattr(marked, "name", "") for marked in self._open_ranges]
        if self._open_engine_calls or any(name.startswith(_OPTIMIZER_RANGE) for name in names):
            return
        if threading.get_ident() != self._thread or _in_engine_step():
            return
        self._open_ranges.clear()
        self.flush()

    def _wrap_engines(self) -> bool:
        """Wrap the stepping methods of DeepSpeed's engines if it has been imported, and return whether it has."""
        if not all(module in sys.modules for module in _ENGINE_METHODS):
            return False
        for module, (class_name, method_name) in _ENGINE_METHODS.items():
            engine_class = getattr(sys.modules[module], class_name)
            wrapper = self._counting(getattr(engine_class, method_name))
            self._hooks.enter_context(replaced(engine_class, method_name, wrapper))
        self._engines_wrapped = True
        return True

    def _counting(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper of an engine's method, after which a step is due if the engine has counted one."""

        @functools.wraps(method)
        def counted(engine: Any, *arguments: Any, **options: Any) -> Any:
            steps_before = engine.global_steps
            self._open_engine_calls += 1
            try:
                result = method(engine, *arguments, **options)
            finally:
                self._open_engine_calls -= 1
            if engine.global_steps != steps_before and self._follows(engine):
                self._step_is_due = True
                self._take_step_if_clear()
            return result

        return counted


def _in_engine_step() -> bool:
    """Return whether a DeepSpeed engine's update of the weights is among the callers."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in _ENGINE_METHODS and frame.f_code.co_name == "_take_model_step":
            return True
    return False
