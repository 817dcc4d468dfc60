"""One reading of a watched run as plots, as a page with pictures, and as text with sketches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from npuprof_nb.analysis.watch.incidents import MEMORY_GROWTH
from npuprof_nb.analysis.watch.standouts import blamed_ranks, lasting_peak_us
from npuprof_nb.analysis.watch.summary import RunAnalysis
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.language import tr
from npuprof_nb.model.watching import BYTES_FIELDS
from npuprof_nb.views.pages import watch as view
from npuprof_nb.views.pages import watch_sketch
from npuprof_nb.views.pages.page import Listing, Page, Part

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The most bins of steps in a plot, and in a heat map, whose cells must be wider to be seen
_BINS = 400
_HEAT_BINS = 100


@dataclass(frozen=True)
class RunDisplay:
    """Shows one reading. Matplotlib is imported only for a plot."""

    analysis: RunAnalysis

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the step time, or raise MissingDataError before the first step."""
        from npuprof_nb.views.plots.watch_plots import step_times

        bins, summary = self._bins(_BINS), self.analysis.summary
        return step_times(bins, self._peak_us(bins), summary.incidents, summary.ranks, ax)

    def plot_memory(self, ax: Axes | None = None) -> Axes:
        """Draw the memory, or raise MissingDataError if none was measured."""
        from npuprof_nb.views.plots.watch_plots import memory

        bins, summary = self.analysis.binned_steps(_BINS), self.analysis.summary
        if bins[list(BYTES_FIELDS)].isna().all(axis=None):
            raise MissingDataError(tr("The log holds no reading of the memory. One is taken as a step ends."))
        return memory(bins, summary.incidents, summary.ranks, ax)

    def plot_ranks(self, ax: Axes | None = None) -> Axes:
        """Draw the heat map, or raise MissingDataError until the warm-up is over."""
        from npuprof_nb.views.plots.watch_heat_map import heat_map

        summary = self.analysis.summary
        return heat_map(*self._heat(_HEAT_BINS), blamed_ranks(summary.incidents), summary.steps, ax)

    def page(self, *, always_with_memory: bool = False) -> Page:
        """Return the page with the chart, the heat map if there are several ranks, and the memory if it grows."""
        summary = self.analysis.summary
        if not summary.steps:
            return view.page(summary)
        from npuprof_nb.views.plots.canvas import pictures

        plots = [self.plot]
        if summary.ranks > 1:
            plots.append(self.plot_ranks)
        if always_with_memory or (summary.incidents["kind"] == MEMORY_GROWTH).any():
            plots.append(self.plot_memory)
        return view.page(summary, pictures(*plots))

    def bundle(self) -> dict[str, str]:
        """Return the page as a notebook's output, by MIME type. The pictures are within the HTML."""
        page = self.page()
        return {"text/html": page.as_html(), "text/plain": page.as_text()}

    def text(self, width: int, encoding: str) -> str:
        """Return the page for a terminal of this width, with sketches in characters that the encoding has."""
        summary = self.analysis.summary
        room = max(width - watch_sketch.LABEL_WIDTH, 1)
        sketches: list[Part] = []
        try:
            bins = self._bins(room)
            sketches.append(Listing("\n".join(watch_sketch.sparkline(bins, self._peak_us(bins), encoding))))
            if summary.ranks > 1:
                lines = watch_sketch.heat_map(*self._heat(room), blamed_ranks(summary.incidents), encoding)
                sketches.append(Listing("\n".join(lines)))
        except MissingDataError:
            pass  # The verdict says that there are too few steps.
        return view.page(summary, sketches).as_text(width)

    def _bins(self, most: int) -> pd.DataFrame:
        bins = self.analysis.binned_steps(most)
        if bins["step_us"].isna().all():
            raise MissingDataError(tr("There is no step to draw: none has ended, or all ran under a profiler."))
        return bins

    def _peak_us(self, bins: pd.DataFrame) -> float:
        return lasting_peak_us(bins, self.analysis.incidents.episodes.warm_up_steps)

    def _heat(self, most: int) -> tuple[pd.DataFrame, bool]:
        if self.analysis.summary.step_us is None:
            raise MissingDataError(
                tr("There is no step to draw: none has ended since the warm-up, outside a profiler.")
            )
        return self.analysis.heat_map(most)
