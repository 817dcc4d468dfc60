"""Seeing each step of an optimizer, or of a DeepSpeed engine."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from npuprof_nb.capture.shield import replaced
from npuprof_nb.capture.torch_patches import in_compiled_code, is_being_compiled, never_compiled

# DeepSpeed's engines and their methods, by module. One call may step the optimizer several times, or not at all.
_ENGINE_METHODS = {
    "deepspeed.runtime.engine": ("DeepSpeedEngine", "step"),
    "deepspeed.runtime.pipe.engine": ("PipelineEngine", "train_batch"),
}
_PLAIN_BASES = (torch.optim.Optimizer,)


class _UnknownEngine:
    """Stands for the engine of a call that was not wrapped. It is discarded at once, so the next engine is followed."""


class OptimizerSteps:
    """Calls `stepped` once with each optimizer or engine that has stepped, possibly from within that step."""

    def __init__(self, stepped: Callable[[object], None]) -> None:
        self._stepped = stepped
        self._hooks = ExitStack()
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
            if not in_compiled_code():
                self._after_optimizer(optimizer)
            elif not is_being_compiled():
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

    def _after_optimizer(self, optimizer: object) -> None:
        """Count an optimizer's step, unless it is part of an engine's, or of that of its own subclass."""
        if (self._engines_wrapped and self.is_in_update()) or _is_step_of_a_base_class(optimizer):
            return
        # DeepSpeed may have been imported after the capture began.
        wrapped_just_now = not self._engines_wrapped and "deepspeed" in sys.modules and self._wrap_engines()
        if wrapped_just_now and _in_engine_step():
            self._has_unwrapped_call = True
            self._stepped(_UnknownEngine())
        else:
            self._stepped(optimizer)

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
                self._stepped(engine)
            return result

        return counted


def _is_step_of_a_base_class(optimizer: object) -> bool:
    """Return whether this step was called by the same optimizer's, as ``super().step()``. torch hooks both."""
    if type(optimizer).__bases__ == _PLAIN_BASES:
        return False
    hooked = [kind for kind in type(optimizer).__mro__ if hasattr(vars(kind).get("step"), "hooked")]
    if len(hooked) < 2:
        return False
    steps_under_way = 0
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "wrapper" and frame.f_globals.get("__name__") == "torch.optim.optimizer":
            steps_under_way += frame.f_locals.get("self") is optimizer
    return steps_under_way > 1


def _in_engine_step() -> bool:
    """Return whether a DeepSpeed engine's update of the weights is among the callers."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__") in _ENGINE_METHODS and frame.f_code.co_name == "_take_model_step":
            return True
    return False
