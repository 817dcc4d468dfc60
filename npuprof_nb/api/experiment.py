"""`Experiment`, the facade over the trials of some variants."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.trials import trials_table
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import choose, shown
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.trials import Measurements
from npuprof_nb.support.output import Target, is_markdown, write_page
from npuprof_nb.views.pages import experiment as view
from npuprof_nb.views.pages.markdown import as_markdown
from npuprof_nb.views.pages.page import Heading, Page

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from npuprof_nb.api.diff import Diff
    from npuprof_nb.api.profile import Profile


class Experiment:
    """How fast some variants of a step are, and whether they compute the same. Get it from `experiment` or `tune`.

    It displays as a verdict and a table.

    Examples
    --------
    >>> import npuprof_nb
    >>> e = npuprof_nb.experiment({"base": lambda: sum(range(999)), "formula": lambda: 999 * 998 // 2}, seconds=0.05)
    >>> e.table.set_index("name").loc["formula", "outputs"]
    'same'
    """

    def __init__(
        self, measurements: Measurements, *, profiles: Mapping[str, Profile] | None = None, code: str = ""
    ) -> None:
        if not isinstance(measurements, Measurements):
            raise OptionError(f"An Experiment is not made from {shown(measurements)}. Get one from experiment or tune.")
        self._measurements = measurements
        self._table = trials_table(measurements.trials)
        self._profiles = dict(profiles or {})
        self._code = code

    @property
    def table(self) -> pd.DataFrame:
        """A row for each variant, the baseline first.

        ``name``, ``step_us`` (the mean), ``speedup`` with ``speedup_low`` and ``speedup_high`` (its 99% interval),
        ``verdict`` (baseline, faster, slower, same or failed), ``outputs`` (same, differ or unchecked), ``max_error``
        (a share), ``peak_bytes``, ``gain_us``, ``predicted_gain_us`` (from `tune`), and the ``error`` of a failure.
        """
        return self._table.copy()

    @property
    def code(self) -> str:
        """The lines that apply the remedies that won, after `tune`. Otherwise it is empty."""
        return self._code

    @property
    def notes(self) -> list[Note]:
        """What failed, what differs and what was allowed for, as sentences. Each is a string with a `code`."""
        return view.notes(self._measurements, self._table)

    @property
    def profiles(self) -> dict[str, Profile]:
        """The Profile of each variant that was captured, by name."""
        return dict(self._profiles)

    def diff(self, name: str) -> Diff:
        """Explain where a variant's time differs from the baseline's.

        Parameters
        ----------
        name : str
            The variant.

        Returns
        -------
        Diff
            Its capture against the baseline's. These times are under the profiler; the speed-up is in `table`.

        Raises
        ------
        MissingDataError
            If the experiment ran without ``profile=``, or the variant failed.

        Examples
        --------
        >>> import torch
        >>> import npuprof_nb
        >>> x = torch.ones(64, 64)
        >>> variants = {"base": lambda: x * 2, "sum": lambda: x + x}
        >>> type(npuprof_nb.experiment(variants, seconds=0.05, profile="L1").diff("sum")).__name__
        'Diff'
        """
        from npuprof_nb.api.diff import diff

        trials = {trial.name: trial for trial in self._measurements.trials}
        if not (isinstance(name, str) and name in trials):
            name = choose("name", name, trials)
        baseline = next(iter(trials))
        if name == baseline:
            raise OptionError(f"{shown(name)} is the baseline. Name a variant to set against it.")
        if trials[name].failure:
            raise MissingDataError(
                tr("{name} failed, so it was not captured. {failure}", name=shown(name), failure=trials[name].failure)
            )
        if not {name, baseline} <= self._profiles.keys():
            raise MissingDataError(
                tr(
                    '{name} was not captured beside the baseline. Run the experiment with profile="L1" '
                    "(--profile L1 in %%npu_try); if you did, its notes say what went wrong.",
                    name=shown(name),
                )
            )
        return diff(self._profiles[name], self._profiles[baseline])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each variant's speed-up with its interval. Hatching marks results that differ or were not checked.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import npuprof_nb
        >>> e = npuprof_nb.experiment({"base": lambda: sum(range(999)), "less": lambda: sum(range(9))}, seconds=0.05)
        >>> e.plot().get_title("left")
        'Measured speed-ups'
        """
        from npuprof_nb.views.plots.experiment_plot import speedups

        return speedups(self._table, ax)

    def report(self, path: Target) -> Path:
        """Write the verdict, the table, the notes, the lines to paste and the plot as one HTML file that stands alone.

        Parameters
        ----------
        path : str or path
            The file to write or replace. Its name must end in ``.html`` or ``.htm``, or in ``.md`` for the short text
            of `to_markdown`. Missing folders are made.

        Returns
        -------
        pathlib.Path
            The file.

        Raises
        ------
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> e = npuprof_nb.experiment({"base": lambda: sum(range(999)), "less": lambda: sum(range(9))}, seconds=0.05)
        >>> print(e.report("experiment.html"))
        experiment.html
        """
        from npuprof_nb.views.plots.canvas import pictures

        if is_markdown(path):
            return write_page(path, self.to_markdown())
        page = view.page(self._measurements, self._table, self._code, [Heading(tr("Plot")), *pictures(self.plot)])
        return write_page(path, page.as_document(tr("Experiment")))

    def to_markdown(self) -> str:
        """Return the verdict, the table and the lines to paste as short Markdown, for a ticket or a coding agent.

        Returns
        -------
        str

        Examples
        --------
        >>> import npuprof_nb
        >>> e = npuprof_nb.experiment({"base": lambda: sum(range(999)), "less": lambda: sum(range(9))}, seconds=0.05)
        >>> "| less |" in e.to_markdown()
        True
        """
        return as_markdown(self._page())

    def to_dict(self) -> dict[str, Any]:
        """Return the experiment as plain data.

        Returns
        -------
        dict
            ``verdict``, ``best`` (the name of the fastest variant that is faster and gives the same results, or None),
            ``table`` (its rows), ``rounds``, ``facts``, ``code`` and ``notes``. What is unknown or infinite is None.

        Examples
        --------
        >>> import npuprof_nb
        >>> e = npuprof_nb.experiment({"base": lambda: sum(range(999)), "less": lambda: sum(range(9))}, seconds=0.05)
        >>> print(e.to_dict()["best"])
        None
        """
        return view.as_data(self._measurements, self._table, self._code)

    def _page(self) -> Page:
        return view.page(self._measurements, self._table, self._code)

    def __repr__(self) -> str:
        return self._page().as_text()

    def _repr_html_(self) -> str:
        return self._page().as_html()
