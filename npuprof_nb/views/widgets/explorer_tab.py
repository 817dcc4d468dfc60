"""What a tab of the explorer asks of a profile, for what the user has chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.model.language import translatable
from npuprof_nb.views.pages.page import Part
from npuprof_nb.views.widgets.explorer_moment import Moments

# The entry of a list of steps or categories that filters nothing, and that of the columns which sorts by none.
ALL = translatable("all")
UNSORTED = translatable("default")
ROW_LIMITS = (10, 25, 100)


@dataclass(frozen=True)
class Choice:
    """What the user has chosen.

    A `step`, `phase`, `category` or `device` of None and an empty `name` filter nothing.
    A `moment` of None is the peak. `times_us` are the start and the end of a range on the timeline.
    """

    step: int | None = None
    phase: str | None = None
    group: str = ""
    category: str | None = None
    name: str = ""
    device: int | None = None
    moment: int | None = None
    times_us: tuple[float, float] | None = None


@dataclass(frozen=True)
class Answer:
    """A table, and the source text that gives it from a Profile named ``p``."""

    table: pd.DataFrame
    code: str


@dataclass(frozen=True)
class Tab:
    """What one tab offers.

    Attributes
    ----------
    answer
        Gives the table for a choice.
    groups, categories, phases
        The groupings, the categories and the phases to choose from, if any. A chosen step overrules the phase.
    group_label
        What the groups are called.
    above
        Gives what precedes the table, or takes its place unless `listed`.
    detail
        Opens a row by its label.
    searchable
        Whether there is a box to type a name in.
    listed
        Whether the table is shown, with the widgets to sort and limit it.
    sort
        The column by which it is sorted at first.
    unshown
        The columns that stay in the DataFrame, but would only widen the table.
    rows
        How many rows are shown at first.
    per_step
        Whether the table is of the mean step, where no step is chosen, and not of the whole capture.
    moments
        Gives the moments to choose from, where the table is of one.
    located_by
        The columns that name a row in the list of those to show on the timeline. Without any there is no such list.
    follows_range
        Whether a range on the timeline narrows the table.
    """

    title: str
    answer: Callable[[Choice], Answer]
    groups: Sequence[str] = ()
    categories: Sequence[str] = ()
    phases: Sequence[str] = ()
    group_label: str = translatable("group")
    above: Callable[[Choice, pd.DataFrame], list[Part]] | None = None
    detail: Callable[[Choice, object], list[Part]] | None = None
    searchable: bool = True
    listed: bool = True
    sort: str = UNSORTED
    unshown: Sequence[str] = ()
    rows: int = ROW_LIMITS[0]
    per_step: bool = False
    moments: Callable[[Choice], Moments] | None = None
    located_by: Sequence[str] = ()
    follows_range: bool = True
