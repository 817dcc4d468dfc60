"""Turns drawings into pictures, in a worker process where that saves time.

matplotlib holds Python's lock, so only another process can draw while this one analyses. This module is quick to
import, so that the worker can start before pandas is loaded here.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING

from npuprof_nb.model.language import in_this_language
from npuprof_nb.support.stages import stage
from npuprof_nb.support.workers import cores, processes

if TYPE_CHECKING:
    from npuprof_nb.views.pages.page import Part
    from npuprof_nb.views.plots.canvas import Drawing

_NEEDED_TO_DRAW = (
    "matplotlib.figure",
    "matplotlib.style",
    "matplotlib.backends.backend_agg",
    "npuprof_nb.views.plots.layer_plots",
    "npuprof_nb.views.plots.memory_plots",
    "npuprof_nb.views.plots.profile_plots",
    "npuprof_nb.views.plots.timeline_plot",
)


class Painting:
    """Some drawings on their way to being pictures."""

    def __init__(self, drawings: Sequence[Drawing], in_the_worker: Future[list[Part]] | None) -> None:
        self._drawings = drawings
        self._in_the_worker = in_the_worker

    def pictures(self) -> list[Part]:
        """Wait for the worker's pictures. Without a worker, or if it has died, draw them now."""
        if self._in_the_worker is not None:
            with suppress(BrokenExecutor), stage("Waiting for the pictures"):
                return self._in_the_worker.result()
        return _pictures(self._drawings)


class Painter:
    """Has drawings drawn by a `worker`, or without one by this process."""

    def __init__(self, worker: Executor | None = None) -> None:
        self._worker = worker

    def begin(self, drawings: Sequence[Drawing]) -> Painting:
        """Hand drawings over, and return at once."""
        if self._worker is not None:
            with suppress(BrokenExecutor):
                return Painting(drawings, self._worker.submit(in_this_language(_pictures), drawings))
        return Painting(drawings, None)


@contextmanager
def quickest_painter() -> Iterator[Painter]:
    """Yield a painter, with a worker if there is a core for one and matplotlib is yet to be imported here."""
    with ExitStack() as stack:
        painter = Painter()
        if cores() > 1 and "matplotlib" not in sys.modules:
            with suppress(OSError, NotImplementedError):  # The host allows no further process, or has no semaphores.
                worker = stack.enter_context(processes(1))
                worker.submit(_get_ready)
                painter = Painter(worker)
        yield painter


def _get_ready() -> None:
    """Import in the worker what it will need. It lives for only a few plots, and so need not collect garbage."""
    gc.disable()
    for module in _NEEDED_TO_DRAW:
        import_module(module)


def _pictures(drawings: Sequence[Drawing]) -> list[Part]:
    from npuprof_nb.views.plots import canvas

    return canvas.pictures(*drawings)
