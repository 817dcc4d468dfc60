"""Callbacks for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

import functools
import os
import weakref
from typing import Any

from transformers import Trainer, TrainerCallback

from npuprof_nb.integrations._training import TrainingCapture
from npuprof_nb.integrations._watching import TrainingWatch
from npuprof_nb.model.options import DEFAULT_LEVEL
from npuprof_nb.model.watch_options import LOOPBACK
from npuprof_nb.model.watching import Mark

__all__ = ["ProfilerCallback", "WatchCallback"]

# The wrapper of Trainer.train, once for each callback that exists.
_guards: list[Any] = []


class ProfilerCallback(TrainingCapture, TrainerCallback):
    """Profile ``Trainer.train``, with each optimizer step as a step.

    It records only training, and waits for the device before each recorded step ends. If training fails, the profiler
    stops and `result` has what was recorded. If the capture fails, training still returns, and `result` raises.
    Transformers has no callback for failures, so ``Trainer.train`` is wrapped for as long as such a callback exists.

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
    Warm up in one step, and record three. Leave `backend` and `use_cpu` out to record an NPU or a GPU:

    >>> import contextlib, io
    >>> import torch
    >>> import transformers
    >>> import npuprof_nb
    >>> from npuprof_nb.integrations.transformers import ProfilerCallback
    >>> class Model(torch.nn.Linear):
    ...     def forward(self, x):
    ...         return {"loss": super().forward(x).sum()}
    >>> callback = ProfilerCallback(level="L1", schedule=npuprof_nb.Schedule(active=3), backend="cpu")
    >>> arguments = transformers.TrainingArguments("out", max_steps=6, use_cpu=True, report_to=[], disable_tqdm=True)
    >>> data = [{"x": torch.ones(8)}] * 48
    >>> with contextlib.redirect_stdout(io.StringIO()):  # This only hides what the Trainer prints.
    ...     trainer = transformers.Trainer(Model(8, 1), arguments, train_dataset=data, callbacks=[callback])
    ...     outcome = trainer.train()
    >>> callback.result.step_trace["step"].tolist()
    [1, 2, 3]
    """

    def __init__(self, level: str = DEFAULT_LEVEL, **options: Any) -> None:
        super().__init__(level, **options)
        _guard_training_for(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        _guard_training_for(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Start the capture, after ending any that is still running. The Trainer calls this and the other hooks."""
        self._end(RuntimeError())  # The trainer starts over when it retries with a smaller batch.
        self._begin(model, state.max_steps - state.global_step)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        """End a step."""
        self._step()

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        """Note an evaluation that falls within a recorded step."""
        self._evaluating()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        """End the capture, and read its result."""
        self._end()


class WatchCallback(TrainingWatch, TrainerCallback):
    """Watch ``Trainer.train`` as `npuprof_nb.watch` does, with each optimizer step as a step.

    It never waits for the device. An evaluation or a checkpoint lengthens the step that follows it, and is told as
    routine. If training fails, the watch ends as ``failed``. Transformers has no callback for failures, so
    ``Trainer.train`` is wrapped for as long as such a callback exists.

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
    >>> import contextlib, io
    >>> import torch
    >>> import transformers
    >>> from npuprof_nb.integrations.transformers import WatchCallback
    >>> class Model(torch.nn.Linear):
    ...     def forward(self, x):
    ...         return {"loss": super().forward(x).sum()}
    >>> callback = WatchCallback()
    >>> arguments = transformers.TrainingArguments("out", max_steps=6, use_cpu=True, report_to=[], disable_tqdm=True)
    >>> data = [{"x": torch.ones(8)}] * 48
    >>> with contextlib.redirect_stdout(io.StringIO()):  # This only hides what the Trainer prints.
    ...     trainer = transformers.Trainer(Model(8, 1), arguments, train_dataset=data, callbacks=[callback])
    ...     outcome = trainer.train()
    >>> len(callback.result.steps), callback.result.state
    (6, 'finished')
    """

    def __init__(
        self,
        dir: str | os.PathLike[str] | None = None,
        *,
        capture_slow: bool = False,
        tokens_per_step: float | None = None,
        prometheus_port: int | None = None,
        prometheus_host: str = LOOPBACK,
    ) -> None:
        super().__init__(
            dir,
            capture_slow=capture_slow,
            tokens_per_step=tokens_per_step,
            prometheus_port=prometheus_port,
            prometheus_host=prometheus_host,
        )
        _guard_training_for(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        _guard_training_for(self)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Start the watch. The Trainer calls this and the other hooks."""
        self._begin(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """End a step, and mark the next for what the Trainer is about to do."""
        self._step()
        self._mark_what_is_due(control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Mark the next epoch's first step for what the Trainer is about to do."""
        self._mark_what_is_due(control)

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        """Mark the step in which an evaluation has run, also where none was due."""
        self._mark(Mark.EVALUATION)

    def on_save(self, *_: Any, **__: Any) -> None:
        """Mark the step in which a checkpoint has been saved, also where none was due."""
        self._mark(Mark.CHECKPOINT)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        """End the watch."""
        self._end()

    def _mark_what_is_due(self, control: Any) -> None:
        """Mark the step beforehand, or a long evaluation or save would pass for a stall until it is over."""
        if control.should_evaluate:
            self._mark(Mark.EVALUATION)
        if control.should_save:
            self._mark(Mark.CHECKPOINT)


def _ending_callbacks_on_failure(train: Any) -> Any:
    """Return a wrapper of ``Trainer.train`` that ends the callbacks' captures and watches if training fails.

    The Trainer tells its callbacks nothing of an exception, and a profiler or a watcher must not be left running.
    """

    @functools.wraps(train)
    def guarded(trainer: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return train(trainer, *arguments, **options)
        except BaseException as error:
            for callback in trainer.callback_handler.callbacks:
                if isinstance(callback, ProfilerCallback | WatchCallback):
                    callback._end(error)
            raise

    return guarded


def _guard_training_for(callback: ProfilerCallback | WatchCallback) -> None:
    """Wrap ``Trainer.train``, until this callback and all others have been discarded."""
    if not _guards:
        _guards.append(_ending_callbacks_on_failure(Trainer.train))
        Trainer.train = _guards[0]
    else:
        _guards.append(_guards[0])
    weakref.finalize(callback, _release_guard)


def _release_guard() -> None:
    guard = _guards.pop()
    if not _guards and Trainer.train is guard:  # What another library has put on top of it must stay.
        Trainer.train = guard.__wrapped__
