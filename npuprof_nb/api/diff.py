"""`Diff`, the lazy facade over two profiles."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.diff import overall
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.analysis.diff.side import Side
from npuprof_nb.analysis.diff.vendor_sheet import empty_sheet, vendor_sheet
from npuprof_nb.api.loading import load
from npuprof_nb.api.profile import Profile
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError, RegressionError
from npuprof_nb.model.arguments import number_within, whole_number
from npuprof_nb.model.notes import Note
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.support.output import Target, target_path, write_html, writing
from npuprof_nb.support.progress import tell
from npuprof_nb.views.pages import diff as view

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TABLES = ("overall", "modules", "operators", "communication", "memory")


class Diff:
    """A profile against its baseline. Get it from `diff`.

    It displays as a verdict, a waterfall and the modules that explain it. Every figure is per step, a ratio is the
    profile over the baseline, and rows come in the order of the time that they explain.
    """

    def __init__(self, compared: Sequence[Results], compare: Callable[[Sequence[Results]], DiffAnalysis]) -> None:
        self._compared, self._compare = compared, compare
        self._comparison = compare(compared)

    @property
    def overall(self) -> pd.DataFrame:
        """The step, its computing, exposed communication and free time, and computing by category."""
        return self._comparison.overall.copy()

    @property
    def modules(self) -> pd.DataFrame:
        """Self and inclusive time by module and phase, and how each pair matched. `delta_us` sums to the whole."""
        return self._comparison.modules.reset_index(drop=True).copy()

    @property
    def operators(self) -> pd.DataFrame:
        """Compute time by operator and input shapes, with the kernels that each side ran for it."""
        return self._comparison.operators.copy()

    @property
    def communication(self) -> pd.DataFrame:
        """The collectives by type."""
        return overall.collectives(self._comparison.sides)

    @property
    def memory(self) -> pd.DataFrame:
        """The peaks, and what each operator allocates."""
        return overall.memory(self._comparison.sides)

    @property
    def notes(self) -> list[Note]:
        """Signs that the two are not the same work, and what could not be compared."""
        return self._comparison.outcome.warnings + self._comparison.outcome.notes

    @property
    def plot(self) -> DiffPlots:
        """The plots: waterfall and modules."""
        return DiffPlots(self._comparison)

    def check(self, max_slowdown: float = 0.05) -> None:
        """Raise `RegressionError` if the step is longer than the baseline's by more than this share, and than noise."""
        limit = number_within("max_slowdown", max_slowdown, 0, float("inf"))
        if limit >= 1:
            tell(f"max_slowdown={limit:g} allows a step {100 * limit:g}% longer. For 5%, give 0.05.")
        if not round(self._comparison.overall["ratio"].iloc[0] - 1, 9) > limit:
            return
        outcome = self._comparison.outcome
        if not outcome.within_noise:
            raise RegressionError(
                " ".join([view.verdict(outcome), f"The limit is {100 * limit:g}%.", *outcome.warnings])
            )
        tell(f"{view.verdict(outcome)} That is over the limit, but not proven. Record more steps to tell.")

    def to_excel(self, path: Target) -> Path:
        """Write a workbook: msprof-analyze's 19 columns, then each table, then the notes."""
        from npuprof_nb.views.excel import workbook

        target, content = target_path(path, ".xlsx"), workbook(self._sheets())
        with writing(target) as draft:
            draft.write_bytes(content)
        return target

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write one HTML file that stands alone. `redact` is as in `Profile.report`."""
        from npuprof_nb.views.plots.canvas import pictures

        if redact:
            sources = redacted(*(results.source for results in self._compared))
            return Diff([Results(source) for source in sources], self._compare).report(path)
        outcome = self._comparison.outcome
        page = view.report(outcome, self._module_operators(), pictures(self.plot.modules), self._tables())
        return write_html(path, page.as_document("Comparison of two profiles"))

    def to_dict(self) -> dict[str, Any]:
        """The verdict and the tables as plain data, as ``npuprof diff --json`` prints them."""
        return view.as_data(self._comparison.outcome, self._tables())

    def __repr__(self) -> str:
        return view.page(self._comparison.outcome, self._module_operators()).as_text()

    def _repr_html_(self) -> str:
        return view.page(self._comparison.outcome, self._module_operators()).as_html()

    def _module_operators(self) -> pd.DataFrame | None:
        return self._comparison.module_operators() if self._comparison.has_modules else None

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for name in _TABLES:
            with suppress(MissingDataError):
                tables[name] = getattr(self, name)
        return tables

    def _sheets(self) -> dict[str, pd.DataFrame]:
        page = view.page(self._comparison.outcome, None)
        legend = 'On the first sheet "NPU" is the profile and "GPU" the baseline. Times are per step.'
        notes = pd.DataFrame(
            {"note": [page.verdict, *page.facts, *page.caveats, *self._comparison.outcome.notes, legend]}
        )
        sheets = {**self._tables(), "notes": notes}
        return {"comparison": vendor_sheet(self._comparison) if "operators" in sheets else empty_sheet(), **sheets}


class DiffPlots:
    """Each draws on `ax` or a new figure, and returns the matplotlib Axes."""

    def __init__(self, comparison: DiffAnalysis) -> None:
        self._comparison = comparison

    def waterfall(self, *, ax: Axes | None = None) -> Axes:
        """From the baseline's step to this one."""
        from npuprof_nb.views.plots import diff_plots

        return diff_plots.waterfall(self._comparison.outcome, ax)

    def modules(self, top: int = 10, *, ax: Axes | None = None) -> Axes:
        """Both sides' self time, in the modules that differ most."""
        from npuprof_nb.views.plots import diff_plots

        table = self._comparison.modules
        table = table[table[["self_us", "baseline_self_us"]].sum(axis=1) > 0].head(whole_number("top", top, 1))
        return diff_plots.modules(table, self._comparison.outcome, ax)


def _side(role: str, results: Results, steps: int | None) -> Side:
    count = None if steps is None else whole_number("steps", steps, 1)
    results.catalog.table("events", missing_ok=True)  # What a side recorded is known only once its trace is read.
    return Side(role, results.analyses(), results.source.recorded(), results.source.host_step_us(), count)


def diff(
    profile: Profile | str | os.PathLike[str],
    baseline: Profile | str | os.PathLike[str],
    fuzzy_threshold: float = 0.8,
    aliases: Mapping[str, str | None] | None = None,
    *,
    steps: int | None = None,
    baseline_steps: int | None = None,
) -> Diff:
    """Compare two profiles, or their paths, in any two formats.

    Parameters
    ----------
    profile, baseline
        Such as the NPU and the GPU, or after and before a change.
    fuzzy_threshold
        The least similarity, from 0 to 1, at which two modules that no rule pairs match by name.
    aliases
        Modules of the profile, by class name or path, and their counterparts. None marks a wrapper to look through.
    steps, baseline_steps
        How many steps a side ran, where it has no step marks.

    Examples
    --------
    >>> d = diff(sample("transformer"), baseline=sample("transformer-gpu"))
    >>> d.modules.head(3)  # doctest: +SKIP
    """
    threshold = number_within("fuzzy_threshold", fuzzy_threshold, 0, 1)
    aliases = {} if aliases is None else aliases
    if not isinstance(aliases, Mapping) or not all(
        isinstance(name, str) and isinstance(other, str | None) for name, other in aliases.items()
    ):
        raise OptionError(f'aliases must map names to names, such as {{"AscendMLP": "FeedForward"}}, not {aliases!r}.')

    def compare(compared: Sequence[Results]) -> DiffAnalysis:
        sides = _side("profile", compared[0], steps), _side("baseline", compared[1], baseline_steps)
        comparison = DiffAnalysis(sides, threshold, dict(aliases))
        if aliases:
            comparison.modules  # noqa: B018  A misspelt alias is refused at once.
        return comparison

    return Diff([(each if isinstance(each, Profile) else load(each))._results for each in (profile, baseline)], compare)
