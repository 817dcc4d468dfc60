"""`Profile.plot`: gathers the figures for each plot."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.peak import peak_of
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.analysis.layers.means import mean_layers
from npuprof_nb.analysis.layers.typical import typical_layer
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.analysis.steps.whole import SERVING_PHASES
from npuprof_nb.api.memory_plotting import MemoryPlots
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import number_within, switch, whole_number
from npuprof_nb.model.info import Info
from npuprof_nb.views import wording
from npuprof_nb.views.plots import layer_plots, profile_plots, timeline_plot


class Plots(MemoryPlots):
    """The plots of a profile. Get it from `Profile.plot`.

    Bars of time are per step and device. Each method draws on `ax` or on a new figure, and returns the matplotlib Axes.

    Examples
    --------
    Put two plots in one figure, and save it:

    >>> import matplotlib.pyplot as plt
    >>> import npuprof_nb
    >>> p = npuprof_nb.sample()
    >>> figure, (upper, lower) = plt.subplots(2, layout="constrained")
    >>> p.plot.breakdown(ax=upper).get_xlabel()
    'Time in ms (per step, mean of 3)'
    >>> ax = p.plot.hotspots(top=5, ax=lower)
    >>> figure.savefig("step.png")
    """

    def breakdown(self, *, ax: Axes | None = None) -> Axes:
        """Plot the mean step's computing, exposed communication and free time.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the profile has no step with any time in it.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.breakdown()
        >>> [label.get_text() for label in ax.texts]
        ['36.0 ms (74.6%)', '3.39 ms (7.0%)', '8.87 ms (18.4%)']
        """
        analyses = self._results.analyses(quick=True)
        return profile_plots.breakdown(analyses.split, analyses.info, _basis(analyses), ax)

    def hotspots(self, by: str = "type", top: int | None = 10, *, ax: Axes | None = None) -> Axes:
        """Plot the groups of compute kernels that take the most time in a step.

        Parameters
        ----------
        by : str, default "type"
            ``type``, ``name``, ``shape``, ``category``, ``core``, ``module`` or ``source``, as in `Profile.hotspots`.
        top : int or None, default 10
            How many groups to draw. None draws all.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the profile did not record what `by` needs.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.hotspots(by="category", top=2)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['matmul', 'optimizer']
        """
        table = self._results.hotspots_per_step(by, top)
        analyses = self._results.analyses(quick=True)
        return profile_plots.hotspots(table, analyses.info, _basis(analyses), ax)

    def steps(self, *, ax: Axes | None = None) -> Axes:
        """Plot the split of each step as a stacked bar.

        Without step ids there is one bar, for the mean step or the whole capture. A step that the means leave out
        is labelled as not whole. Where the steps are a server's, a band above them shows the phase of each.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the profile has no step with any time in it.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.steps()
        >>> [label.get_text() for label in ax.get_xticklabels()]
        ['6', '7', '8']
        """
        analyses = self._results.analyses(quick=True)
        info = _averaged(analyses)
        split = analyses.split
        table = analyses.steps.each()
        labels = [_step_label(step, is_whole) for step, is_whole in zip(table["step"], table["complete"], strict=True)]
        phases = table["phase"].where(table["phase"].isin(SERVING_PHASES), "").tolist()
        if table.empty:
            table = pd.DataFrame([asdict(split) | {"step_us": split.step_us}])
            labels = [f"{wording.basis(info)} (no step ids)"]
        return profile_plots.steps(table, labels, phases, info, analyses.basis.devices, ax)

    def layers(self, *, ax: Axes | None = None) -> Axes:
        """Plot the mean split of each layer as a stacked bar, in the order in which the layers run.

        Where there are several kinds of layer, a band above them shows the kind of each. Of several phases, that with
        the most time is drawn, and ``select(phase=...)`` gives another.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the kernels show no repeated layers.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample("moe-serving").plot.layers()
        >>> ax.get_title("left").splitlines()[0]
        'Time by layer in decode steps'
        """
        analyses = self._results.analyses(quick=True)
        return layer_plots.layers(mean_layers(analyses), analyses.info, ax)

    def typical_layer(self, kind: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plot the kernels of `Profile.typical_layer` in order, each in the colour of its role.

        Of a layer with over 40 kernels, the 40 longest are drawn.

        Parameters
        ----------
        kind : str, optional
            The kind of layer, as in `Profile.layers`. By default it is the forward one with the most time.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the kernels show no repeated layers.
        OptionError
            If no layer is of that `kind`.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample("moe-serving").plot.typical_layer()
        >>> [label.get_text() for label in ax.get_legend().get_texts()][:2]
        ['attention', 'attention projection']
        """
        analyses = self._results.analyses(quick=True)
        return layer_plots.typical_layer(typical_layer(analyses, kind), analyses.info, ax)

    def modules(self, top: int = 12, *, ax: Axes | None = None) -> Axes:
        """Plot the modules with the most compute time of their own in a step, forward and backward.

        Parameters
        ----------
        top : int, default 12
            How many modules to draw.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If the profile has no module ranges. Capture with ``--modules`` or at L2.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.modules(top=1)
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['Transformer/Linear']
        """
        analyses = self._results.analyses()
        by_phase = analyses.modules(only_steps=True).pivot(index="path", columns="phase", values="self_us")
        per_step = by_phase.fillna(0) / analyses.divisor
        totals = per_step.sum(axis=1)
        largest = totals[totals > 0].nlargest(whole_number("top", top, 1))
        return profile_plots.modules(per_step.loc[largest.index], analyses.info, _basis(analyses), ax)

    def roofline(
        self, peak_tflops: float | None = None, peak_gb_s: float | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Plot achieved TFLOP/s against FLOP per byte, with a dot for each kernel type and shape.

        Kernels whose work is unknown have no dot, so the title says what share of the compute time it shows.

        Parameters
        ----------
        peak_tflops : float, optional
            The height of the roof. By default it is the chip's 16-bit peak. If that is unknown, there is no roof.
        peak_gb_s : float, optional
            The memory bandwidth in GB/s, which gives the roof its slope. By default it is the chip's, if known.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If no kernel's arithmetic can be told from its shapes. Capture at L1.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.roofline(peak_tflops=320, peak_gb_s=1600)
        >>> ax.get_legend().get_texts()[-1].get_text().strip()
        'peak, 320 TFLOP/s'
        """
        analyses = self._results.analyses()
        peak = peak_of(analyses.info.device, peak_tflops, peak_gb_s)
        table = analyses.efficiency(peak)
        shown = table.query("tflops > 0 and bandwidth_gb_s > 0").sort_values("total_us", ascending=False, kind="stable")
        if shown.empty:
            raise MissingDataError("No kernel's arithmetic can be told from its shapes. Capture with --level L1.")
        share = shown["total_us"].sum() / table["total_us"].sum()
        return profile_plots.roofline(shown, share, analyses.peak(peak), analyses.info, ax)

    def timeline(
        self,
        start_us: float | None = None,
        end_us: float | None = None,
        *,
        python: bool = False,
        critical_path: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """Plot the host's events above the device's streams. `Profile.timeline` is the form that zooms.

        Parameters
        ----------
        start_us, end_us : float, optional
            The stretch to draw, in microseconds since the first event. By default it runs from the start to the end.
        python : bool, default False
            Add lanes for the Python calls, where those were recorded.
        critical_path : bool, default False
            Underline `Profile.critical_path`, write each lane's share of it, and fade all other work.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        OptionError
            If `start_us` lies outside the capture, or `end_us` is not later than it.
        MissingDataError
            If the profile has neither kernels nor host events, or the kernels lack their start times. With
            `critical_path`, also if its steps cannot be replayed.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.timeline(start_us=8000, end_us=12000)
        >>> ax.get_xlabel()
        'Time in ms'
        """
        analyses = self._results.analyses()
        lanes = Lanes(analyses, python=switch("python", python))
        start_ns: float = 0
        end_ns: float = lanes.length_ns
        if start_us is not None:
            start_ns = number_within("start_us", start_us, 0, lanes.length_ns / 1000) * 1000
        if end_us is not None:
            end_ns = number_within("end_us", end_us, 0, math.inf) * 1000
        if end_ns <= start_ns:
            raise OptionError("end_us must be later than start_us.")
        path = None
        if switch("critical_path", critical_path):
            path = PathLanes(analyses, lanes)
        return timeline_plot.draw(lanes, start_ns, end_ns, self._results.info, ax, path)


def _averaged(analyses: Analyses) -> Info:
    """Return what was captured, with the number of steps that the means are of."""
    return replace(analyses.info, steps=analyses.basis.count)


def _basis(analyses: Analyses) -> str:
    return wording.basis(_averaged(analyses), analyses.basis.devices, analyses.basis.phase)


def _step_label(step: int, is_whole: bool) -> str:
    if is_whole:
        return str(step)
    return f"{step}\nnot whole"
