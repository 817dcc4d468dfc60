"""The chart of a watch in a notebook's cell. While the loop runs, this process only passes finished frames on."""

from __future__ import annotations

import contextvars
import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from npuprof_nb.analysis.watch.summary import RunAnalysis
from npuprof_nb.api.watch_display import RunDisplay
from npuprof_nb.live.watcher import Watcher
from npuprof_nb.model.watching import RunLogs
from npuprof_nb.support.processes import start_in_background
from npuprof_nb.support.progress import is_watched, tell_if_possible
from npuprof_nb.views.pages.watch import page_before_steps
from npuprof_nb.views.widgets.live import Redrawn

# A frame shows at most this many of the newest steps.
MOST_STEPS = 1_000_000
_CLOSING_S = 5.0


class LiveChart:
    """Redraws a cell's output from `start` until `finish`, which leaves a still picture. No fault reaches the loop.

    `read` returns the watcher's log with at most so many steps, also where that could not be written.
    """

    def __init__(self, watcher: Watcher, read: Callable[[int], RunLogs]) -> None:
        self._watcher = watcher
        self._read = read
        self._pid = os.getpid()
        self._output = Redrawn()
        self._helper: subprocess.Popen[bytes] | None = None
        self._relay: threading.Thread | None = None
        self._is_over = False

    def start(self) -> None:
        """Take a place in the running cell, and have frames drawn for it. Where nobody watches, none is needed."""
        self._watcher.tells_slowdowns = False
        with self._guarded("The live chart could not start"):
            if not is_watched():
                return
            page = page_before_steps()
            self._output.show({"text/html": page.as_html(), "text/plain": page.as_text()})
            arguments = (self._watcher.writer.path, MOST_STEPS, self._pid)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._helper = start_in_background("npuprof_nb.live.chart_process", *arguments, **pipes)
            in_this_cell = contextvars.copy_context().run  # The kernel knows a thread's cell by its context.
            relay = threading.Thread(
                target=in_this_cell, args=[self._pass_frames_on, self._helper], name="npuprof_nb chart", daemon=True
            )
            relay.start()
            self._relay = relay

    def finish(self) -> None:
        """End the helper, and draw the last frame here. Call it once the watch has stopped."""
        if self._is_over or os.getpid() != self._pid:
            return
        self._is_over = True
        with self._guarded("The live chart failed as it stopped"):
            self._end_helper()
        with self._guarded("The chart could not be drawn"):
            self._output.show(RunDisplay(RunAnalysis(self._read(MOST_STEPS))).bundle())

    def _pass_frames_on(self, helper: subprocess.Popen[bytes]) -> None:
        assert helper.stdout
        with self._guarded("The live chart has stopped"), helper.stdout as frames:
            for line in frames:
                if self._is_over or not line.endswith(b"\n"):
                    break
                self._output.show(json.loads(line))
            if not self._is_over:
                raise ChildProcessError(f"The process that draws it ended with status {helper.wait()}.")

    def _end_helper(self) -> None:
        if self._helper:
            assert self._helper.stdin
            self._helper.kill()  # It holds nothing, and at its priority it may be slow to notice a closed pipe.
            self._helper.stdin.close()
            self._helper.wait(_CLOSING_S)
        if self._relay:
            self._relay.join(_CLOSING_S)

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._watcher.tells_slowdowns = True
            tell_if_possible(f"{what}, and the program goes on. {type(error).__name__}: {error}")
