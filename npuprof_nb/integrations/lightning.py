"""A callback for Lightning, under either of its names: ``lightning`` or ``pytorch_lightning``."""

from __future__ import annotations

import importlib
import importlib.util
import math
from typing import Any

from npuprof_nb.integrations._training import TrainingCapture

__all__ = ["ProfilerCallback"]

# Each package accepts only subclasses of its own Callback.
_BASES: Any = [
    importlib.import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
]
if not _BASES:
    raise ImportError("This callback needs Lightning. Install lightning or pytorch-lightning.")


class ProfilerCallback(TrainingCapture, *_BASES):  # type: ignore[misc]
    """Profile ``Trainer.fit``, with each training batch as a step. It takes the options of `npuprof_nb.record`.

    Examples
    --------
    >>> callback = ProfilerCallback(level="L1", schedule=Schedule(skip_first=5, active=3))  # doctest: +SKIP
    >>> Trainer(callbacks=[callback]).fit(model, loader)  # doctest: +SKIP
    >>> callback.result  # doctest: +SKIP
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        epochs = trainer.max_epochs if trainer.max_epochs not in (None, -1) else math.inf
        steps = trainer.max_steps * trainer.accumulate_grad_batches if trainer.max_steps > 0 else math.inf
        self._begin(pl_module, min(epochs * trainer.num_training_batches, steps))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._step()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        self._evaluating()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        self._end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)
