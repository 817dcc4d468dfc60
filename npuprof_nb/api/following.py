"""Following a watched run until it ends: in a notebook's cell, on a terminal, or into a pipe."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import pandas as pd

from npuprof_nb.analysis.watch.standouts import new_incidents
from npuprof_nb.analysis.watch.summary import RunAnalysis
from npuprof_nb.api.watch_display import RunDisplay
from npuprof_nb.support.progress import is_in_kernel, is_watched
from npuprof_nb.support.screen import Screen, pause_after
from npuprof_nb.views.pages.watch import incident_lines


class _InCell:
    """Redraws one output of the running cell. Where nobody watches, only the last frame is drawn."""

    def __init__(self) -> None:
        from npuprof_nb.views.widgets.live import Redrawn  # Only a kernel has imported IPython.

        self._output = Redrawn()

    def update(self, analysis: RunAnalysis) -> None:
        if is_watched():
            self.finish(analysis)

    def finish(self, analysis: RunAnalysis) -> None:
        self._output.show(RunDisplay(analysis).bundle())


class _AsText:
    """Redraws the page on a terminal. A pipe gets each incident once, and the page at the end."""

    def __init__(self) -> None:
        self._screen = Screen(sys.stdout)
        self._told: pd.DataFrame | None = None

    def update(self, analysis: RunAnalysis) -> None:
        if self._screen.can_redraw:
            self._screen.draft(self._text(analysis))
            return
        incidents = analysis.incidents.table
        new = incidents if self._told is None else new_incidents(incidents, self._told)
        self._told = incidents
        for line in incident_lines(new):
            self._screen.write(line)

    def finish(self, analysis: RunAnalysis) -> None:
        self._screen.write(self._text(analysis))

    def _text(self, analysis: RunAnalysis) -> str:
        return RunDisplay(analysis).text(self._screen.width, self._screen.encoding)


def follow(read: Callable[[], RunAnalysis]) -> None:
    """Show each new reading until the run is no longer running, or until an interrupt, and leave the last."""
    viewer = _InCell() if is_in_kernel() else _AsText()
    analysis = None
    with suppress(KeyboardInterrupt):
        while True:
            began = time.monotonic()
            analysis = read()
            if analysis.state != "running":
                break
            viewer.update(analysis)
            time.sleep(pause_after(time.monotonic() - began))
    if analysis is not None:
        viewer.finish(analysis)
