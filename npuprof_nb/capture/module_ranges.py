"""A range around every nn.Module call, in each form that a profiler can record."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, ClassVar
from urllib.parse import quote

import torch

from npuprof_nb.capture.backends import resolve_backend
from npuprof_nb.capture.backends.base import MODULE_PREFIX, Backend
from npuprof_nb.capture.module_tree import modules_below
from npuprof_nb.capture.torch_patches import in_compiled_code, is_traced, patched
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown

# Kineto drops a name that is not ASCII, so anything but these is percent-encoded, and the readers decode it.
_UNENCODED_PUNCTUATION = " ()[]<>,:=+*#@$"


class ModuleRanges:
    """Marks each call of a module with its class and attribute path, by wrapping ``Module._call_impl``.

    Hooks would leave ranges open on an interrupt, and turn some fast paths off. Steps end around ``__call__``, and so
    outside these ranges.

    Parameters
    ----------
    models
        Attribute paths start from those of these that are modules.
    enabled
        Asked at each call. While it returns False, nothing is marked.
    """

    _is_installed: ClassVar[bool] = False

    def __init__(
        self, backend: type[Backend], models: Iterable[object] = (), enabled: Callable[[], bool] = lambda: True
    ) -> None:
        self._open_mark, self._close_mark = backend.device_marks()
        self._enabled = enabled
        # Not isinstance, which would ask each of a notebook's variables for its __class__.
        self._models: list[Any] = [model for model in models if issubclass(type(model), torch.nn.Module)]
        # Each label with a weak reference, by which it goes with its module.
        self._labels_by_id: dict[int, tuple[str, object]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Mark modules' calls until the block ends. Where they are marked already, do nothing."""
        if ModuleRanges._is_installed:
            yield
            return
        # The largest comes first, so that a part of a model gets its path within the whole.
        self._models.sort(key=_count_modules, reverse=True)
        while self._models:
            self._label_tree(self._models.pop(0))
        ModuleRanges._is_installed = True
        try:
            with patched(torch.nn.Module, "_call_impl", self._marking):
                yield
        finally:
            ModuleRanges._is_installed = False
            self._labels_by_id.clear()

    def _marking(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """Return a wrapper that makes the call inside a profiler's range and a mark for the vendor's tool."""
        # Unlike record_function, these are no operators, so that neither a tracer nor a dispatch mode sees them.
        enter_range = torch.autograd._record_function_with_args_enter
        exit_range = torch.autograd._record_function_with_args_exit

        def marked(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if in_compiled_code() or is_traced() or not self._enabled():
                return call(module, *arguments, **options)
            if id(module) not in self._labels_by_id:
                self._label_tree(module)
            label, _ = self._labels_by_id[id(module)]
            handle = enter_range(MODULE_PREFIX + label)
            mark = self._open_mark(label)
            try:
                return call(module, *arguments, **options)
            finally:
                self._close_mark(mark)
                exit_range(handle)

        return marked

    def _label_tree(self, root: Any) -> None:
        """Label a module, and those below it by their paths from it. Earlier labels stay."""
        for path, module in modules_below(root):
            if id(module) in self._labels_by_id:
                continue
            label = type(module).__name__
            if path:
                label += f" ({path})"
            # The callback is given the reference, which serves as the default of pop.
            forget = weakref.ref(module, partial(self._labels_by_id.pop, id(module)))
            self._labels_by_id[id(module)] = (quote(label, _UNENCODED_PUNCTUATION), forget)


def _count_modules(model: Any) -> int:
    return len(modules_below(model))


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
