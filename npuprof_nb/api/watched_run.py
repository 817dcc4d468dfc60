"""`WatchedRun`, the facade over the logs of a watched run, and `load_watch`."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.watch.summary import RunAnalysis
from npuprof_nb.analysis.watch.tables import steps_table
from npuprof_nb.api.following import follow
from npuprof_nb.api.watch_display import RunDisplay
from npuprof_nb.model.arguments import as_path, whole_number
from npuprof_nb.model.language import language, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.watching import RunLogs
from npuprof_nb.readers.watch.folder import LogFolder
from npuprof_nb.support.output import Target, is_markdown, write_page
from npuprof_nb.views.pages import watch as view
from npuprof_nb.views.pages.markdown import as_markdown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RUNS = 10**6


class WatchedRun:
    """The step times of a run that is going on or over, and its incidents. Get it from `load_watch`.

    Everything is answered from the logs as they then are. It displays as a verdict, the incidents and a chart.

    Examples
    --------
    >>> import npuprof_nb
    >>> with npuprof_nb.watch("run") as w:
    ...     for _ in range(30):
    ...         w.step()
    >>> run = npuprof_nb.load_watch("run")
    >>> run.state, len(run.steps)
    ('finished', 30)
    """

    def __init__(self, read: Callable[[], RunLogs]) -> None:
        self._read = read
        self._analyses: dict[str, RunAnalysis] = {}  # At most one, under the language in which it is worded

    def _now(self) -> RunAnalysis:
        """Return the analysis of the logs as they now are. It is the last one if nothing has changed."""
        run, last = self._read(), self._analyses.get(language())
        if last is None or _extent(run) != _extent(last.run):
            last = RunAnalysis(run)
            self._analyses = {language(): last}
        return last

    @property
    def folder(self) -> Path:
        """The folder of the logs."""
        return self._now().run.folder

    @property
    def state(self) -> str:
        """``running``, ``finished``, ``failed``, ``killed``, or ``silent`` after a minute without a sign of life."""
        return self._now().state

    @property
    def steps(self) -> pd.DataFrame:
        """A row for each step of each rank. What was not measured is NA.

        Columns
        -------
        rank, step, start_ns
            Steps count from 0, and step 0 begins with the watch. The time is since the epoch, by the rank's own clock.
        step_us
            From the end of the step before to the end of this one, on the host.
        device_us
            The same on the card's clock, idle time included. It is the true pace where the host runs ahead.
        data_us, gc_us
            The loop's time in a DataLoader, and the process's in garbage collection.
        allocated_bytes, reserved_bytes
            What the card's allocator holds as the step ends.
        host_bytes
            The process's resident size, without files and shared memory.
        wait_us
            The time in collectives, or at the end of DDP's backward pass.
        tokens_per_s
            The rank's ``tokens_per_step`` over the step's time.
        """
        return steps_table(self._now().run.ranks)

    def incidents(self) -> pd.DataFrame:
        """List what has gone wrong, in the order in which it began.

        Returns
        -------
        pandas.DataFrame
            ``kind`` (``spike``, ``slowdown``, ``memory growth``, ``stall`` or ``slow rank``), ``rank`` (NA where no one
            rank of a job is to blame), ``step``, ``lost_us``, ``evidence``, ``profile`` (the folder of a capture, or
            NA), ``last_step``, ``ongoing``, ``cause`` (NA where the figures do not tell) and a stall's ``stacks``.

        Examples
        --------
        >>> import time
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for step in range(40):
        ...         time.sleep(0.2 if step == 30 else 0.001)
        ...         w.step()
        >>> w.incidents().nlargest(1, "lost_us")[["kind", "step"]].to_dict("records")
        [{'kind': 'spike', 'step': 30}]
        """
        return self._now().incidents.table.copy()

    def routine(self) -> pd.DataFrame:
        """List the long steps that are no incidents, such as the warm-up, evaluations and checkpoints.

        Returns
        -------
        pandas.DataFrame
            ``what``, its first ``step``, the ``count`` of its occasions, ``every_steps`` (NA unless it is regular),
            and what it added in ``total_us`` and at its longest (``longest_us``).

        Examples
        --------
        >>> import time
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for step in range(1, 61):
        ...         time.sleep(0.06 if step % 15 == 0 else 0.001)
        ...         w.step()
        >>> int(w.routine().set_index("what").loc["regular pause", "every_steps"])
        15
        """
        return self._now().incidents.routine.copy()

    @property
    def notes(self) -> list[Note]:
        """What could not be measured, written or read, as sentences. Each is a string with a `code`."""
        return list(self._now().notes)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the step time by step, with the wait for data, garbage collection and communication, and the incidents.

        The axis fits the times that last, so the warm-up or a huge spike runs off it. Profiled steps are blank.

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
            If no step has ended.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> w.plot().get_xlabel()
        'Step'
        """
        return RunDisplay(self._now()).plot(ax)

    def plot_memory(self, ax: Axes | None = None) -> Axes:
        """Draw the device's allocated and reserved memory and the host's by step, for the fullest rank.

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
            If no memory was measured.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> w.plot_memory().get_ylabel()
        'Memory in ...iB'
        """
        return RunDisplay(self._now()).plot_memory(ax)

    def plot_ranks(self, ax: Axes | None = None) -> Axes:
        """Draw a heat map of ranks by steps, of the time for which each rank worked and did not wait for the others.

        Where no wait was seen it is the whole step's. Beyond 64 ranks, a row shows the slowest of several.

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
            If no step has ended since the warm-up.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> w.plot_ranks().get_ylabel()
        'Rank'
        """
        return RunDisplay(self._now()).plot_ranks(ax)

    def follow(self) -> None:
        """Show the run as it goes on, until it is no longer ``running``. An interrupt only stops the following.

        A notebook shows the chart, and a terminal text with sketches, both redrawn in place about once a second, or
        less often where that takes long. A pipe gets a line for each new incident. The last page stays.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch("followed") as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> npuprof_nb.load_watch("followed").follow()
        Finished after 30 steps. ...
        """
        follow(self._now)

    def report(self, path: Target) -> Path:
        """Write the verdict, the plots, the incidents, the routine and the notes as one HTML file that stands alone.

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
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> print(w.report("watch.html"))
        watch.html
        """
        if is_markdown(path):
            return write_page(path, self.to_markdown())
        return write_page(path, RunDisplay(self._now()).page(always_with_memory=True).as_document(tr("Watched run")))

    def to_markdown(self) -> str:
        """Return the verdict, the incidents and the notes as short Markdown, for a ticket or a coding agent.

        Returns
        -------
        str

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> "30 steps" in w.to_markdown()
        True
        """
        return as_markdown(view.page(self._now().summary))

    def to_dict(self) -> dict[str, Any]:
        """Return the run as plain data.

        Returns
        -------
        dict
            ``verdict``, ``state``, ``error``, ``folder``, the numbers of ``ranks`` and ``steps``, ``is_judged`` (the
            steps are enough), ``elapsed_us``, ``step_us`` (the median), ``recent_us``, ``tokens_per_s``, ``shares``,
            ``memory``, the rows of ``incidents`` and ``routine``, and ``notes``. What is unknown is None.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for _ in range(30):
        ...         w.step()
        >>> w.to_dict()["steps"]
        30
        """
        return view.as_data(self._now().summary)

    def __repr__(self) -> str:
        return view.page(self._now().summary).as_text()

    def _repr_html_(self) -> str | None:
        return RunDisplay(self._now()).page().as_html()


def _extent(run: RunLogs) -> object:
    """Return something that differs between two readings if either has anything that the other lacks."""
    return [(log.count, len(log.events), log.state, log.seen_ns) for log in run.ranks], run.explanations, run.notes


def load_watch(dir: str | os.PathLike[str], *, run: int = -1) -> WatchedRun:
    """Open the logs of a watched run, with all of its ranks. The run may be going on, over, or killed.

    Parameters
    ----------
    dir : str or path
        The folder of the logs, or one log. Of a folder that holds such folders, the one written to last is opened.
    run : int, default -1
        Which run, where a job was started several times with one folder. 0 is the first, and -1 the newest.

    Returns
    -------
    WatchedRun
        It reads what is new whenever it is asked for anything.

    Raises
    ------
    ReadError
        If there is no log, or one is of a later format.

    Examples
    --------
    >>> import npuprof_nb
    >>> with npuprof_nb.watch("job") as w:
    ...     for _ in range(3):
    ...         w.step()
    >>> npuprof_nb.load_watch("job").steps["step"].tolist()
    [0, 1, 2]
    """
    folder = LogFolder(as_path("dir", dir, "a folder of logs"), whole_number("run", run, -_MOST_RUNS))
    folder.read()
    return WatchedRun(folder.read)
