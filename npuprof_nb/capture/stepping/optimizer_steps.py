"""Seeing each step of an optimizer, or of a DeepSpeed engine."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from npuprof_nb.capture.shield import replaced
from npuprof_nb.capture.torch_patches import is_being_compiled, never_compiled
from npuprof_nb.model.notes import Note

# DeepSpeed's engines and their methods, by module. One call may step the optimizer several times, or not at all.
_ENGINE_METHODS = {
    "deepspeed.runtime.engine": ("DeepSpeedEngine", "step"),
    "deepspeed.runtime.pipe.engine": ("PipelineEngine", "train_batch"),
}
# Another optimizer may step this many times for each step of the followed one, before a note points it out.
_MOST_IGNORED_PER_STEP = 4


class OptimizerSteps:
    """Calls `stepped` once for each step of the first optimizer that steps, possibly from within that step."""

    def __init__(self, stepped: Callable[[], None]) -> None:
        self._stepped = stepped
        self._hooks = ExitStack()
        # A weak reference to the optimizer or engine whose steps count.
        self._followed: Callable[[], object] = lambda: None
        self._steps_followed = 0
        self._steps_ignored: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._most_steps_ignored = 0
        self._engines_wrapped = False
        self._open_engine_calls = 0
        # Whether an engine's call may be under way that began before it could be wrapped.
        self._has_unwrapped_call = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Follow the optimizers until the block ends."""
        after_optimizer = torch._dynamo.disable(self._after_optimizer)

        @never_compiled
        def hook(optimizer: object, *_: object) -> None:
            # Traced, it must add nothing. Dynamo then finds no graph in the end of a step, and runs that as it is.
            if not is_being_compiled():
                after_optimizer(optimizer)

        with self._hooks:
            self._hooks.callback(register_optimizer_step_post_hook(hook).remove)
            self._wrap_engines()
            yield

    def is_in_update(self) -> bool:
        """Return whether an engine's step is still under way."""
        if self._has_unwrapped_call:
            self._has_unwrapped_call = _in_engine_step()
        return self._has_unwrapped_call or self._open_engine_calls > 0

    def notes(self) -> list[Note]:
        """Return a note if another optimizer stepped far more often than the one that was followed."""
        if self._most_steps_ignored <= _MOST_IGNORED_PER_STEP * self._steps_followed:
            return []
        return [
            Note(
                "other_optimizers",
                f"Steps followed the first optimizer, which stepped {self._steps_followed} time(s), while another "
                f"stepped {self._most_steps_ignored} times. If those are the steps you mean, call prof.step().",
            )
        ]

    def _count(self, stepper: object) -> None:
        """Report the step that this optimizer or engine just made if it is the followed one, and else tally it."""
        if self._followed() is None:  # The first, or the first since the last one was discarded
            self._followed = weakref.ref(stepper)
        if self._followed() is stepper:
            self._steps_followed += 1
            self._stepped()
        else:
            self._steps_ignored[stepper] = self._steps_ignored.get(stepper, 0) + 1
            self._most_steps_ignored = max(self._most_steps_ignored, self._steps_ignored[stepper])

    def _after_optimizer(self, optimizer: object) -> None:
        """Count an optimizer's step, unless it is part of an engine's."""
        if self.is_in_update():
            return
        # DeepSpeed may have been imported after the capture began.
        wrapped_just_now = not self._engines_wrapped and self._wrap_engines()
        if wrapped_just_now and _in_engine_step():
            self._has_unwrapped_call = True
            self._steps_followed += 1
            self._stepped()
        else:
            self._count(optimizer)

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
        """Return a wrapper of an engine's method, which counts a step if the engine has counted one."""

        @functools.wraps(method)
        def counted(engine: Any, *arguments: Any, **options: Any) -> Any:
            steps_before = engine.global_steps
            self._open_engine_calls += 1
            try:
                result = method(engine, *arguments, **options)
            finally:
                self._open_engine_calls -= 1
            if engine.global_steps != steps_before:
                self._count(engine)
            return result

        return counted


def _in_engine_step() -> bool:
    """Return whether a DeepSpeed engine's update of the weights is among the callers."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in _ENGINE_METHODS and frame.f_code.co_name == "_take_model_step":
            return True
    return False
