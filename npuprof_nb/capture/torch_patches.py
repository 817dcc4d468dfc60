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

from npuprof_nb.capture.shield import DYNAMO_SWITCHES, replaced

Function = TypeVar("Function", bound=Callable[..., Any])
# Given the function to call, returns the one to stand in its place.
Wrap = Callable[[Any], Any]

# Whether torch.compile or torch.export is tracing the caller. Older releases cannot tell, and there it is False.
is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)
# The functions in which Dynamo traces: for torch.compile, and in newer releases for exports.
_COMPILERS = ("_compile", "_fullgraph_capture_frame")
_DYNAMO_FOLDER = torch._dynamo.__path__[0]
# The function of torch.autograd that runs each backward pass. Before torch 2.3 there is only the public one.
RUN_BACKWARD = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"


def never_compiled(function: Function) -> Function:
    """Have Dynamo run a function as it is. That does not extend to what the function calls."""
    eval_frame.skip_code(function.__code__)
    return function


class _WrappedMethod:
    """A method of Module whose wrapper only calls go through. Whoever inspects the class finds torch's own.

    Dynamo's guards and the profilers' Python tracers look its code up there.
    """

    def __init__(self, wrapper: Callable[..., Any], original: Callable[..., Any]) -> None:
        self._wrapper = wrapper
        self._original = original

    @never_compiled
    def __get__(self, instance: object, _: type | None = None) -> Any:
        caller = sys._getframe(1).f_code
        if instance is None:
            # While it traces, torch.fx puts a wrapper of its own in this place, and afterwards whatever it found.
            return self if caller.co_name == "patch_method" else self._original
        if caller.co_filename.startswith(_DYNAMO_FOLDER) and caller.co_name != "__call__":  # It is about to trace this.
            return MethodType(self._original, instance)
        return MethodType(self._wrapper, instance)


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
        if self.wraps and self.owner is torch.nn.Module:
            function = _WrappedMethod(function, self.original)
        setattr(self.owner, self.name, function)


_slots: dict[tuple[Any, str], _Slot] = {}
_compiler_patch = ExitStack()
_compiling_threads: list[int] = []


@contextmanager
def patched(owner: Any, name: str, wrap: Wrap) -> Iterator[None]:
    """Wrap a function of torch's until the block ends. Several such blocks may end in any order.

    Compiled code can call the wrapper too, so it must ask `in_compiled_code` before it touches anything of the kit's.
    """
    if not _slots:
        for compiler in _COMPILERS:
            if compile_frame := getattr(convert_frame, compiler, None):
                _compiler_patch.enter_context(replaced(convert_frame, compiler, _without_patches(compile_frame)))
    # Asked for a method, a class of pybind11's gives a function that would not bind again once it was put back.
    original = vars(owner).get(name) or getattr(owner, name)
    slot = _slots.setdefault((owner, name), _Slot(owner, name, original))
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


@torch._dynamo.assume_constant_result
@never_compiled
def is_being_compiled() -> bool:
    """Return whether Dynamo is tracing the caller. Unlike `is_compiling`, asking does not make it keep the frame."""
    return threading.get_ident() in _compiling_threads


@torch._dynamo.assume_constant_result
@never_compiled
def in_compiled_code() -> bool:
    """Return whether Dynamo is tracing the caller, or would compile a function that it called now."""
    callback = set_eval_frame(None)
    set_eval_frame(callback)
    return callback is not None or is_being_compiled()


@never_compiled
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
            if threading.get_ident() != thread or is_traced():
                return run_backward(*arguments, **options)
            began()
            result = run_backward(*arguments, **options)
            ended()
            return result

        return watched

    with patched(torch.autograd, RUN_BACKWARD, wrap):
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
            while caller.f_code is watched.__code__ or caller.f_code.co_name in DYNAMO_SWITCHES:
                caller = caller.f_back
            # Code that Dynamo leaves alone switches it on as well, but only to put back what was there before.
            if open_call is None and callback is not None and callback is not caller.f_locals.get("prior"):
                began(_callee_of(caller))
                open_call = caller
            elif caller is open_call and callback is None:
                open_call = None
                ended()
            switch(callback)
            return previous

        return watched

    with ExitStack() as patches:
        for name in DYNAMO_SWITCHES:
            if hasattr(eval_frame, name):
                patches.enter_context(patched(eval_frame, name, wrap))
        yield


def _callee_of(compiled_call: FrameType) -> object:
    """Return the module or the function that a frame of torch.compile's is about to call."""
    function = compiled_call.f_locals.get("fn", compiled_call.f_code)
    if not isinstance(function, MethodType):
        return function
    if isinstance(function.__self__, torch.nn.Module):
        return function.__self__
    return function.__func__
