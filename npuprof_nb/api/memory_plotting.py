"""The methods of `Profile.plot` on memory."""

from __future__ import annotations

from matplotlib.axes import Axes

from npuprof_nb.api import memory_drawings
from npuprof_nb.api.results import Results


class MemoryPlots:
    """Memory over time, and the allocator's segments."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def memory(self, by: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Plot the framework's allocated and reserved memory over time, and mark the peak and a failed request.

        With a snapshot, the axis counts the events of its history, as `Profile.memory_at` does.

        Parameters
        ----------
        by : {"source", "module", "role"}, optional
            Stack what is allocated by the seven lines or modules that hold most, or by role, as in
            `Profile.peak_memory`. What is untracked lies at the bottom. Of a capture with several windows, that of
            the peak is drawn. By default there is one line for all that is allocated.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        MissingDataError
            If nothing was allocated, or memory was not recorded, or a snapshot's history, or the stacks that `by`
            needs. Capture with ``%%npu_memory`` or at L2.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> [label.get_text() for label in p.plot.memory().get_legend().get_texts()]
        ['reserved (peak 6.00 GiB)', 'allocated (peak 5.10 GiB)']
        >>> [label.get_text() for label in p.plot.memory(by="source").get_legend().get_texts()]
        [..., 'model.py(14): forward, 640.2 MiB', ..., '(untracked), 3.46 GiB', 'reserved (peak 6.00 GiB)']
        """
        return memory_drawings.memory(self._results, by)(ax=ax)

    def segments(self, *, ax: Axes | None = None) -> Axes:
        """Plot the allocator's segments to scale, with their allocated, pending and free blocks.

        They are those of the device of `Profile.peak_memory`, when the snapshot was taken. A pending block was freed,
        and still waits for another stream. The largest free block has a frame.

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
            If the profile has no snapshot, or nothing was reserved. Capture with ``%%npu_memory`` or ``--snapshot``.

        Examples
        --------
        A profiler's files have no segments:

        >>> import npuprof_nb
        >>> npuprof_nb.sample().plot.segments()
        Traceback (most recent call last):
        npuprof_nb.errors.MissingDataError: ... holds no segments of the allocator. ...
        """
        return memory_drawings.segments(self._results)(ax=ax)
