"""What a PyTorch loop does besides training: waiting for its loader, evaluating, and saving."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from threading import get_ident
from time import perf_counter_ns
from typing import Any

import torch
from torch.utils.data.dataloader import DataLoader, _BaseDataLoaderIter

from npuprof_nb.capture.torch_patches import patched
from npuprof_nb.model.watching import UNKNOWN, Mark

# The functions through which tensors are written to files, by module. Users import the public ones by name.
_SAVERS = {"torch.serialization": "_open_zipfile_writer", "safetensors.torch": "serialize_file"}


class LoopGauges:
    """Patches torch until `hooks` is closed. Compiled code may run the wrappers, so they call nothing of the kit's.

    Attributes
    ----------
    data_ns
        The loop's time in a DataLoader since this was last set to 0. It is UNKNOWN until there has been any.
    marks, batches
        What has happened, and how often a DataLoader was asked, since each was last set to 0.
    """

    def __init__(self, hooks: ExitStack) -> None:
        self.data_ns = UNKNOWN
        self.marks = self.batches = 0
        self._hooks = hooks
        self._thread = get_ident()
        self._is_loading = False
        self._savers_left = dict(_SAVERS)
        hooks.enter_context(patched(_BaseDataLoaderIter, "__next__", partial(self._timing, 0)))
        hooks.enter_context(patched(DataLoader, "__iter__", partial(self._timing, int(Mark.NEW_EPOCH))))
        # Not train(False), which goes through every submodule, and which some trainers call at every step
        hooks.enter_context(patched(torch.nn.Module, "eval", partial(self._marking, int(Mark.EVALUATION))))
        self.look_for_savers()

    def look_for_savers(self) -> None:
        """Patch the libraries for saving that have been imported by now."""
        for module, name in list(self._savers_left.items()):
            if hasattr(sys.modules.get(module), name):
                del self._savers_left[module]
                marking = partial(self._marking, int(Mark.CHECKPOINT))
                self._hooks.enter_context(patched(sys.modules[module], name, marking))

    def _timing(self, mark: int, load: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def timed(loader: Any) -> Any:
            __tracebackhide__ = True
            if self._is_loading or get_ident() != self._thread:
                return load(loader)
            self._is_loading = True
            began = perf_counter_ns()
            try:
                return load(loader)
            finally:
                self._is_loading = False
                self.data_ns = max(self.data_ns, 0) + perf_counter_ns() - began
                self.marks |= mark
                self.batches += 1

        return timed

    def _marking(self, mark: int, function: Callable[..., Any]) -> Callable[..., Any]:
        def marked(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            self.marks |= mark
            return function(*arguments, **options)

        return marked
