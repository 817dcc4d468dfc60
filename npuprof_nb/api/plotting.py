"""`Profile.plot`: a method for each plot."""

from __future__ import annotations

from matplotlib.axes import Axes

from npuprof_nb.api import drawings
from npuprof_nb.api.locating import Stretch
from npuprof_nb.api.memory_plotting import MemoryPlots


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
        return drawings.breakdown(self._results)(ax=ax)

    def hotspots(self, by: str = "type", top: int | None = drawings.TOP_HOTSPOTS, *, ax: Axes | None = None) -> Axes:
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
        return drawings.hotspots(self._results, by, top)(ax=ax)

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
        return drawings.steps(self._results)(ax=ax)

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
        return drawings.layers(self._results)(ax=ax)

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
        return drawings.typical_layer(self._results, kind)(ax=ax)

    def modules(self, top: int = drawings.TOP_MODULES, *, ax: Axes | None = None) -> Axes:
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
        return drawings.modules(self._results, top)(ax=ax)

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
        return drawings.roofline(self._results, peak_tflops, peak_gb_s)(ax=ax)

    def timeline(
        self,
        start_us: float | None = None,
        end_us: float | None = None,
        *,
        python: bool = False,
        critical_path: bool = False,
        at: object = None,
        start_ns: int | None = None,
        end_ns: int | None = None,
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
        at : row of a table, optional
            Draw and mark this row's place, with what surrounds it. `Profile.timeline` says which rows have one.
        start_ns, end_ns : int, optional
            The stretch to draw, as the instants that the tables have.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        OptionError
            If the start lies outside the capture, the end is not later than it, or `at` is no row with a place.
        MissingDataError
            If the profile has neither kernels nor host events, or the kernels lack their start times. With
            `critical_path`, also if its steps cannot be replayed.

        Examples
        --------
        >>> import npuprof_nb
        >>> ax = npuprof_nb.sample().plot.timeline(start_us=8000, end_us=12000)
        >>> ax.get_xlabel()
        'Time in ms'
        >>> p = npuprof_nb.sample()
        >>> ax = p.plot.timeline(at=p.gaps().nlargest(1, "duration_us"))
        """
        stretch = Stretch(start_us, end_us, start_ns, end_ns, at)
        return drawings.timeline(self._results, stretch, python=python, critical_path=critical_path)(ax=ax)
