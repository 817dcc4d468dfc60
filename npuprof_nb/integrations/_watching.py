"""What the frameworks' callbacks for watching share."""

from __future__ import annotations

import os
from typing import Any

from npuprof_nb.live.watch import Watch
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.watch_options import LOOPBACK, WatchOptions
from npuprof_nb.model.watching import Mark


class TrainingWatch:
    """A watch that a framework begins, steps and ends. Each run of the trainer makes a new one."""

    def __init__(
        self,
        dir: str | os.PathLike[str] | None = None,
        *,
        capture_slow: bool = False,
        tokens_per_step: float | None = None,
        prometheus_port: int | None = None,
        prometheus_host: str = LOOPBACK,
    ) -> None:
        self._options = WatchOptions(dir, capture_slow, tokens_per_step, prometheus_port, prometheus_host, "manual")
        self._watch: Watch | None = None
        self._is_watching = False

    @property
    def result(self) -> Watch | None:
        """The Watch of the run that is under way, or of the last one. It is None before any run."""
        return self._watch

    def __getstate__(self) -> dict[str, Any]:
        """Leave the watch out of a pickle, such as a trainer makes of its callbacks when it spawns processes."""
        return vars(self) | {"_watch": None, "_is_watching": False}

    def _begin(self, trainers_step: int) -> None:
        """Start a watch, after ending any of this callback's that is still running. The trainer may have resumed."""
        self._end(RuntimeError())  # A trainer starts over when it retries with a smaller batch.
        self._watch = Watch(self._options).__enter__()
        self._is_watching = True
        if trainers_step and self._watch._watcher:
            text = tr(
                "The training was resumed. Add {offset:,} to a step here to get the trainer's own number.",
                offset=trainers_step,
            )
            self._watch._watcher.note(Note("training_resumed", text))

    def _step(self) -> None:
        """End a step, without waiting for the device."""
        if self._watch:
            self._watch.step()

    def _mark(self, mark: Mark) -> None:
        """Mark the step that is under way."""
        if self._is_watching and self._watch and self._watch._watcher:
            self._watch._watcher.mark(mark)

    def _end(self, error: BaseException | None = None) -> None:
        """End the watch, if one is running. `error` is what ended the training."""
        if self._is_watching and self._watch:
            self._is_watching = False
            self._watch.__exit__(type(error) if error else None, error, None)
