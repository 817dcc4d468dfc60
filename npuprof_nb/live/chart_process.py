"""The process that draws a live chart, so that the training process never does. Each frame is a line of JSON."""

from __future__ import annotations

import json
import os
import select
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from npuprof_nb.analysis.watch.summary import RunAnalysis
from npuprof_nb.api.watch_display import RunDisplay
from npuprof_nb.errors import ReadError
from npuprof_nb.readers.watch.folder import LogFolder
from npuprof_nb.support.screen import pause_after

_LOOK_FOR_PARENT_S = 1.0


def main(log: str, most_steps: str, parent_pid: str) -> None:
    """Write frames of a log to stdout, until the parent closes stdin or dies."""
    threading.Thread(target=_end_with, args=[int(parent_pid)], daemon=True).start()
    import_module("npuprof_nb.views.plots.canvas")  # Or the first frame would seem slow, and put the second off.
    folder = None
    while True:
        began = time.monotonic()
        with suppress(ReadError):  # The log may not have been written yet.
            folder = folder or LogFolder(Path(log), most_steps=int(most_steps))
            print(json.dumps(RunDisplay(RunAnalysis(folder.read())).bundle()), flush=True)
        time.sleep(pause_after(time.monotonic() - began))


def _end_with(parent_pid: int) -> None:
    """End this process with its parent. The pipe alone does not tell, since a loader's workers inherit it."""
    while not select.select([sys.stdin], [], [], _LOOK_FOR_PARENT_S)[0] and os.getppid() == parent_pid:
        pass
    os._exit(0)
