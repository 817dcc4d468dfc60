"""A range around every nn.Module call, in each form that a profiler can record."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from urllib.parse import quote

import torch

from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.capture.backends.base import MODULE_PREFIX, Backend
from npuprof_nb.capture.shield import replaced
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown

# Kineto drops a name that is not ASCII, so anything but these is percent-encoded, and the readers decode it.
_UNENCODED_PUNCTUATION = " ()[]<>,:=+*#@$"
# An attribute of the wrapper, by which a nested use sees that calls are marked already.
_WRAPPER_TAG = "_npuprof_marks"

# Whether torch.compile is tracing the caller. Older releases of torch cannot tell, and there it is always False.
_compiler = getattr(torch, "compiler", None)
is_compiling: Callable[[], bool] = getattr(_compiler, "is_compiling", lambda: False)


class ModuleRanges:
    """Marks each call of a module with its class and attribute path, by wrapping ``Module._call_impl``.

    Hooks would leave ranges open on an interrupt, and turn some fast paths off. ``__call__`` must stay as it is: the
    profilers' Python tracers take whatever code it has for a module's call, and crash on any other.

    Parameters
    ----------
    models
        Attribute paths start from those of these that are modules.
    enabled
        Asked at each call. While it returns False, nothing is marked.
    """

    def __init__(
        self, backend: type[Backend], models: Iterable[object] = (), enabled: Callable[[], bool] = lambda: True
    ) -> None:
        self._open_mark, self._close_mark = backend.device_marks()
        self._enabled = enabled
        # Not isinstance, which would ask each of a notebook's variables for its __class__.
        self._models: list[Any] = [model for model in models if issubclass(type(model), torch.nn.Module)]
        self._labels_by_id: dict[int, str] = {}
        self._labelled: list[Any] = []  # These are kept alive, so that no id is reused.

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Mark modules' calls until the block ends. Where they are marked already, do nothing."""
        original_call = torch.nn.Module._call_impl
        if hasattr(original_call, _WRAPPER_TAG):
            yield
            return
        # The largest comes first, so that a part of a model gets its path within the whole.
        for model in sorted(self._models, key=_count_modules, reverse=True):
            self._label_tree(model)
        wrapper = self._marking(original_call)
        try:
            with replaced(torch.nn.Module, "_call_impl", wrapper):
                yield
        finally:
            self._labels_by_id.clear()
            self._labelled.clear()
            self._models.clear()

    def _marking(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper that makes the call inside a profiler's range and a mark for the vendor's tool."""
        # Not through record_function, whose ranges the automatic stepping waits for.
        enter_range = torch.ops.profiler._record_function_enter_new
        exit_range = torch.ops.profiler._record_function_exit

        def marked(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if is_compiling() or not self._enabled():
                return call(module, *arguments, **options)
            label = self._labels_by_id.get(id(module))
            if label is None:
                label = self._label_tree(module)
            handle = enter_range(MODULE_PREFIX + label, None)
            mark = self._open_mark(label)
            try:
                return call(module, *arguments, **options)
            finally:
                self._close_mark(mark)
                with torch._C.DisableTorchFunctionSubclass():
                    exit_range._RecordFunction(handle)

        setattr(marked, _WRAPPER_TAG, True)
        return marked

    def _label_tree(self, root: Any) -> str:
        """Label a module, and those below it by their paths from it, and return its label. Earlier labels stay."""
        for path, module in root.named_modules():
            if id(module) in self._labels_by_id:
                continue
            label = type(module).__name__
            if path:
                label += f" ({path})"
            self._labelled.append(module)
            self._labels_by_id[id(module)] = quote(label, _UNENCODED_PUNCTUATION)
        return self._labels_by_id[id(root)]


def _count_modules(model: Any) -> int:
    return len(list(model.modules()))


def mark_modules(*models: object) -> AbstractContextManager[None]:
    """Mark every nn.Module call within a ``with`` block, for a profiler that the kit does not run.

    Each mark has the module's class and attribute path. The ranges are NVTX on CUDA, MSTX in the domain ``Module`` on
    an NPU, and ``record_function`` everywhere. Modules inside compiled code are not marked. For a capture by the kit,
    use ``record(modules=True)`` instead.

    Parameters
    ----------
    *models : torch.nn.Module
        Where attribute paths start. Without any, they start at the outermost module that is called.

    Returns
    -------
    context manager
        Calls are marked from when it is entered until it is left.

    Examples
    --------
    >>> import torch
    >>> import npuprof_nb
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    >>> with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
    ...     with npuprof_nb.mark_modules(model):
    ...         output = model(torch.ones(4, 8))
    >>> [event.name for event in profiler.events() if event.name.startswith("nn.Module")]
    ['nn.Module: Sequential', 'nn.Module: Linear (0)', 'nn.Module: ReLU (1)']
    """
    for model in models:
        if not isinstance(model, torch.nn.Module):
            raise OptionError(f"mark_modules takes instances of torch.nn.Module, not {shown(model)}.")
    return ModuleRanges(resolve_backend("auto"), models).installed()
