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

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

# Kineto drops a name that is not ASCII, so anything but these is percent-encoded, and the readers decode it.
_PLAIN = " ()[]<>,:=+*#@$"
_MARKED = "_npuprof_marks"


class ModuleRanges:
    """Wraps ``Module._call_impl``.

    Hooks would leave ranges open on an interrupt, and turn some fast paths off. ``__call__`` must stay as it is: the
    profilers' Python tracers take whatever code it has for a module's call, and crash on any other.
    """

    def __init__(
        self, backend: type[Backend], models: Iterable[object] = (), enabled: Callable[[], bool] = lambda: True
    ) -> None:
        self._open, self._close = backend.device_marks()
        self._enabled = enabled
        self._models = [model for model in models if issubclass(type(model), torch.nn.Module)]
        # The modules are kept beside their labels, so that no id is reused.
        self._labels: dict[int, tuple[str, Any]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        call = torch.nn.Module._call_impl
        if hasattr(call, _MARKED):
            yield
            return
        for model in sorted(self._models, key=lambda model: -len(list(model.modules()))):  # type: ignore[attr-defined]
            self._learn(model)
        enter, leave = torch.ops.profiler._record_function_enter_new, torch.ops.profiler._record_function_exit

        def marked(module: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            if is_compiling() or not self._enabled():
                return call(module, *arguments, **options)
            label = (self._labels.get(id(module)) or self._learn(module))[0]
            # Not through record_function, whose ranges the automatic stepping waits for.
            handle, mark = enter(MODULE_PREFIX + label, None), self._open(label)
            try:
                return call(module, *arguments, **options)
            finally:
                self._close(mark)
                with torch._C.DisableTorchFunctionSubclass():
                    leave._RecordFunction(handle)

        setattr(marked, _MARKED, True)
        try:
            with replaced(torch.nn.Module, "_call_impl", marked):
                yield
        finally:
            self._labels.clear()
            self._models.clear()

    def _learn(self, root: Any) -> tuple[str, Any]:
        """Label a module that no known model holds, and those below it by their paths from it."""
        for path, module in root.named_modules():
            label = type(module).__name__ + (f" ({path})" if path else "")
            self._labels.setdefault(id(module), (quote(label, _PLAIN), module))
        return self._labels[id(root)]


def mark_modules(*models: object) -> AbstractContextManager[None]:
    """Mark every nn.Module call within a ``with`` block, for a profiler that the kit does not run.

    The ranges are NVTX on CUDA, MSTX in the domain ``Module`` on an NPU, and ``record_function`` everywhere.

    Parameters
    ----------
    *models
        Where attribute paths start. Otherwise they start at the outermost module that is called.
    """
    return ModuleRanges(resolve_backend("auto"), models).installed()
