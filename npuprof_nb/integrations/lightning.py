"""Callbacks for Lightning, under either of its names: ``lightning`` or ``pytorch_lightning``."""

from __future__ import annotations

import importlib
import importlib.util
import math
from typing import Any

from npuprof_nb.integrations._training import TrainingCapture
from npuprof_nb.integrations._watching import TrainingWatch
from npuprof_nb.model.watching import Mark

__all__ = ["ProfilerCallback", "WatchCallback"]

_NO_LIMIT = -1
# Each package accepts only subclasses of its own Callback.
_BASES: Any = [
    importlib.import_module(name).Callback
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
]
if not _BASES:
    raise ImportError("This callback needs Lightning. Install lightning or pytorch-lightning.")


class ProfilerCallback(TrainingCapture, *_BASES):  # type: ignore[misc]
    """Profile ``Trainer.fit``, with each training batch as a step.

    It records only training, and waits for the device before each recorded step ends. If training fails, the profiler
    stops and `result` has what was recorded. If the capture fails, training still returns, and `result` raises.
    With a strategy that spawns processes, `npuprof_nb.load` the capture's folder instead.

    Parameters
    ----------
    level : {"L0", "L1", "L2"}, default "L0"
        What to record, as for `npuprof_nb.record`.
    **options
        The other options of `npuprof_nb.record`, such as `schedule`, `dir` and `modules`, but not `step`.

    Attributes
    ----------
    result : Profile or None
        The Profile of the last run.

    Raises
    ------
    OptionError
        If an option is unknown, has a bad value, or conflicts with another.
    CaptureError
        As training starts, if the run would end before its first recorded step, or the profiler cannot start.

    Examples
    --------
    Warm up in one batch, and record three. Leave `backend` and `accelerator` out to record an NPU or a GPU:

    >>> import lightning
    >>> import torch
    >>> import npuprof_nb
    >>> from npuprof_nb.integrations.lightning import ProfilerCallback
    >>> class Model(lightning.LightningModule):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.layer = torch.nn.Linear(8, 1)
    ...     def training_step(self, batch, index):
    ...         return self.layer(batch).sum()
    ...     def configure_optimizers(self):
    ...         return torch.optim.SGD(self.parameters(), lr=0.01)
    >>> callback = ProfilerCallback(level="L1", schedule=npuprof_nb.Schedule(active=3), backend="cpu")
    >>> trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True, callbacks=[callback])
    >>> trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(6, 8)))
    >>> callback.result.step_trace["step"].tolist()
    [1, 2, 3]
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Start the capture. Lightning calls this and the other hooks."""
        self._begin(pl_module, _planned_batches(trainer))

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """End a step."""
        self._step()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        """Note a validation that falls within a recorded step."""
        self._evaluating()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """End the capture, and read its result."""
        self._end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """End the capture after a failure, and keep what was recorded."""
        self._end(exception)


class WatchCallback(TrainingWatch, *_BASES):  # type: ignore[misc]
    """Watch ``Trainer.fit`` as `npuprof_nb.watch` does, with each optimizer step as a step.

    Batches whose gradients are accumulated make one step. It never waits for the device. A validation or a checkpoint
    lengthens the step that follows it, and is told as routine. If training fails, the watch ends as ``failed``.
    With a strategy that spawns processes, give `dir`, and open that with `npuprof_nb.load_watch`.

    Parameters
    ----------
    dir : str or path, optional
        The folder of the logs, which the ranks of a job share. By default it is a new one in ``./npu-profiling``.
    capture_slow : bool, default False
        Profile a few healthy steps early on, and a few as a slowdown begins, so that the incident names a line.
    tokens_per_step : float, optional
        The tokens or samples that this rank takes in an optimizer step. Without it there is no throughput.
    prometheus_port : int, optional
        Serve the figures on this port, plus the process's ``LOCAL_RANK``. It needs prometheus-client.
    prometheus_host : str, default "127.0.0.1"
        The address to serve them on.

    Attributes
    ----------
    result : Watch or None
        The Watch of the run that is under way, or of the last one.

    Raises
    ------
    OptionError
        If an option has a bad value.
    CaptureError
        As training starts, if another watch is running.

    Examples
    --------
    >>> import lightning
    >>> import torch
    >>> from npuprof_nb.integrations.lightning import WatchCallback
    >>> class Model(lightning.LightningModule):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.layer = torch.nn.Linear(8, 1)
    ...     def training_step(self, batch, index):
    ...         return self.layer(batch).sum()
    ...     def configure_optimizers(self):
    ...         return torch.optim.SGD(self.parameters(), lr=0.01)
    >>> callback = WatchCallback()
    >>> trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", barebones=True, callbacks=[callback])
    >>> trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(6, 8)))
    >>> len(callback.result.steps), callback.result.state
    (6, 'finished')
    """

    _global_step = 0

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Start the watch. Lightning calls this and the other hooks."""
        self._global_step = trainer.global_step
        self._begin(trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        """End a step, if an optimizer has stepped in this batch."""
        if trainer.global_step != self._global_step:
            self._global_step = trainer.global_step
            self._step()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        """Mark the step in which a validation falls."""
        self._mark(Mark.EVALUATION)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Mark the step in which a checkpoint is saved."""
        self._mark(Mark.CHECKPOINT)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """End the watch."""
        self._end()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """End the watch after a failure."""
        self._end(exception)


def _planned_batches(trainer: Any) -> float:
    """Return how many training batches the trainer's limits on epochs and on steps allow. That may be infinite."""
    epochs = trainer.max_epochs
    if epochs in (None, _NO_LIMIT):
        epochs = math.inf
    allowed_by_steps = math.inf
    if trainer.max_steps > 0:
        allowed_by_steps = trainer.max_steps * trainer.accumulate_grad_batches
    return min(epochs * trainer.num_training_batches, allowed_by_steps)
