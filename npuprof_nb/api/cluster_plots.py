"""`ClusterPlots`, the plots of a job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.remedies import table_remedy
from npuprof_nb.model.tables import TABLES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ClusterPlots:
    """The plots of a job. Get them from `Cluster.plot`.

    Each draws on `ax` or a new figure, and returns the matplotlib Axes.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> import npuprof_nb
    >>> c = npuprof_nb.sample_cluster()
    >>> figure, (upper, lower) = plt.subplots(2, figsize=(8, 10), layout="constrained")
    >>> c.plot.ranks(ax=upper) is upper
    True
    >>> c.plot.links(ax=lower) is lower
    True
    """

    def __init__(self, analysis: StragglerAnalysis) -> None:
        self._analysis = analysis

    def ranks(self, *, ax: Axes | None = None) -> Axes:
        """Draw the split of each rank's mean step, with the stragglers marked.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If no rank has step times.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample_cluster().plot.ranks()
        >>> ax.get_xlabel()
        'Rank; dotted lines part the pipeline stages'
        """
        from npuprof_nb.views.plots import cluster_plots

        if not self._analysis.job.has_step_times:
            table = TABLES["step_trace"]
            remedy = table_remedy(self._analysis.job.info, "step_trace")
            raise MissingDataError(sentences(tr("No rank has {holds}.", holds=tr(table.holds)), remedy))
        return cluster_plots.ranks(self._analysis.job, self._analysis.stragglers, ax)

    def links(self, transport: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Draw the bandwidth matrix as a heatmap, with the slow links circled.

        Parameters
        ----------
        transport : str, optional
            A transport between ranks, such as ``HCCS`` or ``RDMA``, as `Cluster.links` has it. The default draws all.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If no link was recorded that moves 1 MB a step.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample_cluster().plot.links("HCCS")
        >>> ax.get_ylabel(), ax.get_xlabel()
        ('From rank', 'To rank')
        """
        from npuprof_nb.views.plots import cluster_plots

        rows = self._analysis.bandwidth(transport)
        return cluster_plots.links(rows, self._analysis.slow_links, self._analysis.job.info, ax)
