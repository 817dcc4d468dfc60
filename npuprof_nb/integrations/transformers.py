"""A callback for the Trainer of Hugging Face Transformers."""

from __future__ import annotations

import functools
from typing import Any

from transformers import Trainer, TrainerCallback

from npuprof_nb.integrations._training import TrainingCapture

__all__ = ["ProfilerCallback"]


class ProfilerCallback(TrainingCapture, TrainerCallback):
    """Profile ``Trainer.train``, with each optimizer step as a step. It takes the options of `npuprof_nb.record`.

    Examples
    --------
    >>> callback = ProfilerCallback(level="L1", schedule=Schedule(skip_first=5, active=3))  # doctest: +SKIP
    >>> Trainer(model, args, train_dataset=data, callbacks=[callback]).train()  # doctest: +SKIP
    >>> callback.result  # doctest: +SKIP
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        self._end(RuntimeError())  # The trainer starts over when it retries with a smaller batch.
        self._begin(model, state.max_steps - state.global_step)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._step()

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        self._evaluating()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()


def _ending_captures_on_failure(train: Any) -> Any:
    """The Trainer tells its callbacks nothing of an exception, and a profiler must not be left running."""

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


Trainer.train = _ending_captures_on_failure(Trainer.train)
