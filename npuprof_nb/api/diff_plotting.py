"""`DiffPlots`, the plots of a `Diff`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuprof_nb.analysis.diff import layers, memory
from npuprof_nb.analysis.diff.attributed import most_different
from npuprof_nb.analysis.diff.comparison import DiffAnalysis
from npuprof_nb.model.arguments import choose, whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class DiffPlots:
    """The plots of a comparison. Get them from `Diff.plot`.

    Each draws on `ax` or a new figure, and returns the matplotlib Axes.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import npuprof_nb
    >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
    >>> figure, (upper, lower) = plt.subplots(2, figsize=(8, 8), layout="constrained")
    >>> d.plot.waterfall(ax=upper) is upper
    True
    >>> d.plot.modules(top=5, ax=lower) is lower
    True
    """

    def __init__(self, comparison: DiffAnalysis) -> None:
        self._comparison = comparison

    def waterfall(self, *, ax: Axes | None = None) -> Axes:
        """Draw the changes that lead from the baseline's step to the profile's.

        Computing is split by module, or by category of kernels where a side recorded no modules.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import npuprof_nb
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> ax = d.plot.waterfall()
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['Baseline', 'Transformer/Linear (backward)', 'Transformer/Linear', ..., 'This profile']
        """
        from npuprof_nb.views.plots import diff_plots

        self._comparison.overall  # noqa: B018  It raises an error where no steps can be compared.
        return diff_plots.waterfall(self._comparison.summary, ax)

    def modules(self, top: int = 10, *, ax: Axes | None = None) -> Axes:
        """Draw both sides' self time in the modules that differ most.

        Parameters
        ----------
        top : int, default 10
            How many rows of `Diff.modules` to draw, at least 1. Rows without self time are passed over.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If a side recorded no modules.

        Examples
        --------
        >>> import npuprof_nb
        >>> d = npuprof_nb.diff(npuprof_nb.sample(), baseline=npuprof_nb.sample("transformer-gpu"))
        >>> ax = d.plot.modules(top=3)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['Transformer/Linear (backward)', 'Transformer/Linear', '(outside modules)']
        """
        from npuprof_nb.views.plots import diff_plots

        table = most_different(self._comparison.modules, whole_number("top", top, 1))
        return diff_plots.modules(table, self._comparison.summary, ax)

    def layers(self, kind: str | None = None, top: int = 20, *, ax: Axes | None = None) -> Axes:
        """Draw the two typical layers side by side, aligned by role.

        Parameters
        ----------
        kind : str, optional
            The kind of layer, such as ``dense`` or ``dense backward``. The default is that of `Diff.layers`.
        top : int, default 20
            The most rows to draw, at least 1. Those that differ least are left out.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If a side has no repeated layers.

        Examples
        --------
        >>> import npuprof_nb
        >>> d = npuprof_nb.diff(npuprof_nb.sample("moe-serving"), baseline=npuprof_nb.sample("moe-serving-unfused"))
        >>> print(d.plot.layers(top=1).get_yticklabels()[0].get_text())
        split_qkv_rmsnorm_rope_kernel
        RmsNorm, RmsNorm, ApplyRotaryPosEmb
        """
        from npuprof_nb.views.plots import diff_plots

        table = layers.of_kind(self._comparison.layers, kind)
        shown = layers.most_different(table, whole_number("top", top, 1))
        return diff_plots.layers(shown, len(table) - len(shown), self._comparison.summary, ax)

    def memory(self, by: str = "source", top: int = 10, *, ax: Axes | None = None) -> Axes:
        """Draw what the lines or roles that differ most hold at each side's peak.

        Parameters
        ----------
        by : {"source", "role"}, default "source"
            The scope of the rows of `Diff.memory` to draw.
        top : int, default 10
            How many rows to draw, at least 1.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If a side recorded no memory, or not the stacks that `by` needs.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> ax = npuprof_nb.diff(p, baseline=p).plot.memory(top=3)
        >>> ax.get_title("left").splitlines()[0]
        'What each line holds at the peak'
        """
        from npuprof_nb.views.plots import diff_plots

        by, top = choose("by", by, ("source", "role")), whole_number("top", top, 1)
        ours, theirs = sides = self._comparison.memory_sides
        return diff_plots.memory(memory.of_scope(sides, by).head(top), by, (ours.info, theirs.info), ax)
