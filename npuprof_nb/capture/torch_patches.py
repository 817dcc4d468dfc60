"""Patches of torch that torch.compile never sees, so that a capture changes no graph and causes no compilation.

Two things hide them. They are taken off while Dynamo compiles, so it traces, and guards on, only torch's own code. And
Dynamo is told to skip the wrappers' frames, which it would otherwise compile when compiled code calls them.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType, MethodType
from typing import Any, TypeVar

import torch

# Imported before any patch, since Dynamo takes whatever it finds on import for torch's own code.
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._dynamo import convert_frame, eval_frame
from torch.fx import _symbolic_trace

from npuprof_nb.capture.shield import replaced

Function = TypeVar("Function", bound=Callable[..., Any])
# Given the function to call, returns the one to stand in its place.
Wrap = Callable[[Any], Any]

# Whether torch.compile or torch.export is tracing the caller. Older releases cannot tell, and there it is False.
is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)
# The functions by which compiled code switches Dynamo on and off. In some releases the second calls the first.
_SWITCHES = ("set_eval_frame", "_maybe_set_eval_frame")


def never_compiled(function: Function) -> Function:
    """Have Dynamo run a function as it is. That does not extend to what the function calls."""
    eval_frame.skip_code(function.__code__)
    return function


class _ModuleCall:
    """A wrapper of ``Module.__call__`` that shows the original's code as its own.

    The profilers' Python tracers look that code up once, and take each of its frames for a module's call.
    """

    def __init__(self, wrapper: Callable[..., Any], original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__code__ = original.__code__
        self._wrapper = wrapper

    @never_compiled
    def __get__(self, module: object, _: type | None = None) -> Any:
        if module is None:
            return self
        return MethodType(self._wrapper, module)

    @never_compiled
    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._wrapper(*arguments, **options)


@dataclass
class _Slot:
    """An attribute of torch's, with the wrappers that are on it from the innermost to the outermost."""

    owner: Any
    name: str
    original: Any
    wraps: list[Wrap] = field(default_factory=list)

    def apply(self) -> None:
        """Set the attribute to the original within all of its wrappers."""
        function = self.original
        for wrap in self.wraps:
            function = never_compiled(functools.wraps(function)(wrap(function)))
        if self.wraps and self.name == "__call__":
            function = _ModuleCall(function, self.original)
        setattr(self.owner, self.name, function)


_slots: dict[tuple[Any, str], _Slot] = {}
_compiler_patch = ExitStack()
_compiling_threads: list[int] = []


@contextmanager
def patched(owner: Any, name: str, wrap: Wrap) -> Iterator[None]:
    """Wrap a function of torch's until the block ends. Several such blocks may end in any order.

    Compiled code can call the wrapper too, so it must ask `in_compiled_code` before it calls anything of the kit's.
    """
    if not _slots:
        _compiler_patch.enter_context(replaced(convert_frame, "_compile", _without_patches(convert_frame._compile)))
    slot = _slots.setdefault((owner, name), _Slot(owner, name, getattr(owner, name)))
    slot.wraps.append(wrap)
    slot.apply()
    try:
        yield
    finally:
        slot.wraps.remove(wrap)
        slot.apply()
        if not slot.wraps:
            del _slots[owner, name]
        if not _slots:
            _compiler_patch.close()


def _without_patches(compile_frame: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper of Dynamo's compilation of one frame, during which torch is as it was."""

    @functools.wraps(compile_frame)
    def compile_unpatched(*arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        for slot in list(_slots.values()):
            setattr(slot.owner, slot.name, slot.original)
        _compiling_threads.append(threading.get_ident())
        try:
            return compile_frame(*arguments, **options)
        finally:
            _compiling_threads.pop()
            if not _compiling_threads:
                for slot in list(_slots.values()):
                    slot.apply()

    return compile_unpatched


@never_compiled
def in_compiled_code() -> bool:
    """Return whether Dynamo would compile a function that the caller called now."""
    callback = set_eval_frame(None)
    set_eval_frame(callback)
    return callback is not None


@torch._dynamo.assume_constant_result
@never_compiled
def is_being_compiled() -> bool:
    """Return whether Dynamo is tracing the caller. Unlike `is_compiling`, asking does not make it keep the frame."""
    return threading.get_ident() in _compiling_threads


def is_traced() -> bool:
    """Return whether modules are being called only to build a graph: by torch.export, torch.jit.trace or torch.fx."""
    return is_compiling() or torch._C._is_tracing() or _symbolic_trace._is_fx_tracing_flag


def in_backward() -> bool:
    """Return whether the autograd engine is running the caller, as it does a gradient's hook."""
    return torch._C._current_graph_task_id() != -1


@contextmanager
def watching_backward(began: Callable[[], None], ended: Callable[[], None]) -> Iterator[None]:
    """Report each backward pass that this thread runs, as it begins and once it has returned."""
    thread = threading.get_ident()
    began = torch._dynamo.disable(began)
    ended = torch._dynamo.disable(ended)

    def wrap(run_backward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if threading.get_ident() != thread:
                return run_backward(*arguments, **options)
            began()
            result = run_backward(*arguments, **options)
            ended()
            return result

        return watched

    name = "_engine_run_backward"
    if not hasattr(torch.autograd, name):  # Before torch 2.3
        name = "backward"
    with patched(torch.autograd, name, wrap):
        yield


@contextmanager
def watching_compiled_calls(began: Callable[[object], None], ended: Callable[[], None]) -> Iterator[None]:
    """Report each outermost call of compiled code on this thread. `began` gets the module or function that is called.

    torch has no hook for that. But such a call switches Dynamo on as it begins, and off from the same frame as it ends.
    """
    thread = threading.get_ident()
    open_call: FrameType | None = None

    def wrap(switch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def watched(callback: Any) -> Any:
            nonlocal open_call
            if threading.get_ident() != thread:
                return switch(callback)
            previous = switch(None)  # So that nothing below is compiled
            caller: Any = sys._getframe(1)
            while caller.f_code is watched.__code__ or caller.f_code.co_name in _SWITCHES:
                caller = caller.f_back
            # Code that Dynamo leaves alone switches it on as well, but only to put back what was there before.
            if open_call is None and callback is not None and callback is not caller.f_locals.get("prior"):
                function = caller.f_locals.get("fn")
                began(getattr(function, "__self__", function))
                open_call = caller
            elif caller is open_call and callback is None:
                open_call = None
                ended()
            switch(callback)
            return previous

        return watched

    with ExitStack() as patches:
        for name in _SWITCHES:
            if hasattr(eval_frame, name):
                patches.enter_context(patched(eval_frame, name, wrap))
        yield
