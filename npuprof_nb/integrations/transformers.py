"""A callback for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from transformers import Trainer, TrainerCallback

from npuprof_nb.integrations._training import TrainingCapture
from npuprof_nb.model.options import DEFAULT_LEVEL

__all__ = ["ProfilerCallback"]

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


def _ending_captures_on_failure(train: Any) -> Any:
    """Return a wrapper of ``Trainer.train`` that ends the callbacks' captures if training fails.

    The Trainer tells its callbacks nothing of an exception, and a profiler must not be left running.
    """

    @functools.wraps(train)
    def guarded(trainer: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return train(trainer, *arguments, **options)
        except BaseException as error:
            for callback in trainer.callback_handler.callbacks:
                if isinstance(callback, ProfilerCallback):
                    callback._end(error)
            raise

    return guarded


def _guard_training_for(callback: ProfilerCallback) -> None:
    """Wrap ``Trainer.train``, until this callback and all others have been discarded."""
    if not _guards:
        _guards.append(_ending_captures_on_failure(Trainer.train))
        Trainer.train = _guards[0]
    else:
        _guards.append(_guards[0])
    weakref.finalize(callback, _release_guard)


def _release_guard() -> None:
    guard = _guards.pop()
    if not _guards and Trainer.train is guard:  # What another library has put on top of it must stay.
        Trainer.train = guard.__wrapped__
