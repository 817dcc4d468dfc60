"""`watch`: time every step of a block of code, with no profiler."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING

from npuprof_nb.api.watched_run import WatchedRun
from npuprof_nb.capture.backends.base import global_rank
from npuprof_nb.capture.stepping.step_calls import block_calls_step
from npuprof_nb.errors import CaptureError
from npuprof_nb.live.log_writer import LogWriter
from npuprof_nb.live.watcher import READING_S, Watcher
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.watch_options import LOOPBACK, WatchOptions
from npuprof_nb.model.watching import RunLogs
from npuprof_nb.readers.watch.folder import run_logs
from npuprof_nb.readers.watch.log_file import LogFile
from npuprof_nb.support.progress import is_in_kernel

if TYPE_CHECKING:
    from npuprof_nb.live.chart import LiveChart

_NOT_BEGUN = translatable("The watch has not begun. Use it as `with npuprof_nb.watch() as w:`.")


class Watch(WatchedRun):
    """One watch, which runs during a ``with`` block. `npuprof_nb.watch` returns it.

    It answers as a `WatchedRun` does, during the block and after it, for this process alone. In a notebook the
    block draws a live chart, which stays as a still picture.

    Examples
    --------
    >>> import npuprof_nb
    >>> with npuprof_nb.watch() as w:
    ...     for _ in range(5):
    ...         w.step()
    >>> len(w.steps)
    5
    """

    def __init__(self, options: WatchOptions) -> None:
        super().__init__(self._read_own_log)
        self._options = options
        self._watcher: Watcher | None = None
        self._log: LogFile | None = None
        self._chart: LiveChart | None = None

    def step(self) -> None:
        """End the current step. Call it after each iteration, where the optimizer's steps are not the ones meant.

        It does nothing outside the block, and where `step` is ``optimizer`` or ``forward``.

        Examples
        --------
        >>> import npuprof_nb
        >>> with npuprof_nb.watch() as w:
        ...     for request in ["a", "b", "c"]:
        ...         answer = request.upper()
        ...         w.step()
        >>> w.steps["step"].tolist()
        [0, 1, 2]
        """
        if self._watcher:
            self._watcher.step_called()

    def __enter__(self) -> Watch:
        if self._watcher:
            raise CaptureError("A watch runs once. Call npuprof_nb.watch again for another.")
        if self._options.step == "auto" and block_calls_step(sys._getframe(1), "watch"):
            self._options = replace(self._options, step="manual")
        watcher = Watcher(self._options)
        chart = self._chart_for(watcher)
        watcher.start()
        self._watcher, self._chart = watcher, chart
        try:
            if chart:
                chart.start()
        except BaseException as interrupt:  # The block will not begin, so nothing else would end the watch.
            self.__exit__(type(interrupt), interrupt, None)
            raise
        return self

    def _chart_for(self, watcher: Watcher) -> LiveChart | None:
        """Return a chart for rank 0 in a notebook, and else None."""
        if not is_in_kernel() or global_rank():
            return None
        from npuprof_nb.live.chart import LiveChart  # It imports IPython, which a script does without.

        return LiveChart(watcher, self._read_newest)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, SystemExit) and not error.code:
            kind = None
        try:
            if self._watcher:
                self._watcher.stop(kind, reading_s=0 if kind else READING_S)
        finally:
            if self._chart:
                self._chart.finish()

    def __repr__(self) -> str:
        if self._watcher is None:
            return tr(_NOT_BEGUN)
        return super().__repr__()

    def _repr_html_(self) -> str | None:
        if self._watcher is None:
            return None
        return super()._repr_html_()

    def _read_own_log(self) -> RunLogs:
        writer = self._caught_up_writer()
        self._log = self._log or LogFile(writer.path, writer.first_line)
        return _read(writer, self._log)

    def _read_newest(self, most_steps: int) -> RunLogs:
        writer = self._caught_up_writer()
        return _read(writer, LogFile(writer.path, writer.first_line), most_steps)

    def _caught_up_writer(self) -> LogWriter:
        if self._watcher is None:
            raise CaptureError(_NOT_BEGUN)
        self._watcher.catch_up()
        return self._watcher.writer


def _read(writer: LogWriter, log: LogFile, most_steps: int | None = None) -> RunLogs:
    """Return a writer's log, with the lines that it has not written yet."""
    with writer.held() as (is_on_disk, unwritten):
        if is_on_disk and writer.path.exists():
            log.read(most_steps)
        return run_logs([log], [log.rank_log(unwritten)], [])


def watch(
    dir: str | os.PathLike[str] | None = None,
    *,
    capture_slow: bool = False,
    tokens_per_step: float | None = None,
    prometheus_port: int | None = None,
    prometheus_host: str = LOOPBACK,
    step: str = "auto",
) -> Watch:
    """Time every step of the code in a ``with`` block, with no profiler, and find what slows it down.

    In a notebook it draws a live chart. A fault of the watcher, or a full disk, gives a message and never an error.

    Parameters
    ----------
    dir : str or path, optional
        The folder of the log, which the ranks of a job share. By default it is a new one in ``./npu-profiling``.
    capture_slow : bool, default False
        Profile a few healthy steps early on, and a few as a slowdown begins, so that the incident names a line.
    tokens_per_step : float, optional
        The tokens or samples that this rank takes in a step, which give the throughput.
    prometheus_port : int, optional
        Serve the figures on this port, plus the process's ``LOCAL_RANK``. It needs prometheus-client.
    prometheus_host : str, default "127.0.0.1"
        The address to serve them on.
    step : {"auto", "manual", "optimizer", "forward"}, default "auto"
        What ends a step, as for `npuprof_nb.record`.

    Returns
    -------
    Watch
        The context manager, with `step`, `steps` and `incidents`.

    Raises
    ------
    OptionError
        If an option has a bad value.
    CaptureError
        As the block begins, if another watch is running.

    Examples
    --------
    >>> import torch
    >>> import npuprof_nb
    >>> model = torch.nn.Linear(8, 1)
    >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    >>> with npuprof_nb.watch(tokens_per_step=4) as w:
    ...     for batch in torch.ones(50, 4, 8):
    ...         optimizer.zero_grad()
    ...         model(batch).sum().backward()
    ...         optimizer.step()
    >>> len(w.steps), w.state
    (50, 'finished')
    """
    return Watch(WatchOptions(dir, capture_slow, tokens_per_step, prometheus_port, prometheus_host, step))
