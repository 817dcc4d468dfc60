"""What the explorer's tabs on memory ask of a profile. Their tables come from public calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.summary import summarize_memory
from npuprof_nb.api import drawings, memory_drawings
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.views import memory_wording
from npuprof_nb.views.pages import memory as memory_view
from npuprof_nb.views.pages.page import Lines, Part
from npuprof_nb.views.plots import canvas
from npuprof_nb.views.widgets.explorer_moment import Moments
from npuprof_nb.views.widgets.explorer_tab import Answer, Choice

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# Each grouping of the tab, and its `by`
MEMORY_GROUPINGS = {"allocation": None, "line": "source", "module": "module", "role": "role"}


class MemoryContent:
    """The tables and pictures of those tabs. `chosen` gives the Profile of a choice, and its source text."""

    def __init__(self, chosen: Callable[[Choice], tuple[Profile, str]]) -> None:
        self._chosen = chosen

    def moments(self, choice: Choice) -> Moments:
        """Return the moments to choose from: a snapshot's events, or else whole microseconds."""
        ledger = ledger_of(self._chosen(choice)[0]._results.analyses())
        if ledger.levels.empty:
            return Moments(tr("event"), last=0, peak=0)
        first, last = ledger.span
        if ledger.counts_events:
            return Moments(tr("event"), last=max(last, 0), peak=max(ledger.peak_moment, 0))
        return Moments(
            tr("time (us)"), last=math.ceil((last - first) / 1000), peak=(ledger.peak_moment - first) // 1000
        )

    def alive(self, choice: Choice) -> Answer:
        """Return what is alive at the chosen moment, or else at the peak, in the chosen grouping."""
        profile, code = self._chosen(choice)
        by = MEMORY_GROUPINGS[choice.group]
        arguments = [] if by is None else [f"by={by!r}"]
        if choice.moment is None:
            return Answer(profile.peak_memory(by), f"{code}.peak_memory({', '.join(arguments)})")
        keyword = "event" if ledger_of(profile._results.analyses()).counts_events else "time_us"
        arguments.append(f"{keyword}={choice.moment}")
        return Answer(profile.memory_at(by, **{keyword: choice.moment}), f"{code}.memory_at({', '.join(arguments)})")

    def over_time(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the picture of memory in the chosen grouping, with the chosen moment marked."""
        analyses = self._chosen(choice)[0]._results.analyses()
        ledger, moment = ledger_of(analyses), choice.moment
        if moment is not None and not ledger.counts_events:
            moment = ledger.span[0] + 1000 * moment
        gather = partial(memory_drawings.of_ledger, analyses, MEMORY_GROUPINGS[choice.group], moment)
        return canvas.pictures(*drawings.available(gather))

    def levels(self, choice: Choice) -> Answer:
        """Return the table behind a snapshot's overview."""
        profile, code = self._chosen(choice)
        return Answer(profile.memory, f"{code}.memory")

    def overview(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the verdict on memory, its picture, who holds it, and the notes."""
        results = self._chosen(choice)[0]._results
        memory = summarize_memory(results.analyses())
        return [
            Lines([memory_wording.verdict(memory)], strong=True),
            *canvas.pictures(*memory_drawings.over_time(results, most=1)),
            *memory_view.parts(memory),
            Lines(memory_wording.notes(memory, results.info), bullets=True),
        ]

    def leaks(self, choice: Choice) -> Answer:
        """Return the lines that leak."""
        profile, code = self._chosen(choice)
        return Answer(profile.leaks(), f"{code}.leaks()")

    def segments(self, choice: Choice) -> Answer:
        """Return the allocator's segments."""
        profile, code = self._chosen(choice)
        return Answer(profile.segments, f"{code}.segments")

    def segments_plot(self, choice: Choice, _table: pd.DataFrame) -> list[Part]:
        """Return the picture of the segments."""
        return canvas.pictures(self._chosen(choice)[0].plot.segments)


def leaks_in_words(_choice: Choice, leaks: pd.DataFrame) -> list[Part]:
    """Return what the table of leaks rests on, and how many more steps fit."""
    text = tr("The lines whose live memory kept growing over {steps:,} steps.", steps=leaks.attrs["steps"])
    if (left := leaks.attrs["steps_left"]) is not None:
        fitting = tr_count(left, "At most {count:,} more step will fit.", "At most {count:,} more steps will fit.")
        text = sentences(text, fitting)
    return [Lines([text])]
