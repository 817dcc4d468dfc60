"""A callback for MindSpore's ``Model``."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import mindspore
from mindspore.train import Callback

from npuprof_nb.errors import OptionError
from npuprof_nb.integrations._training import TrainingCapture
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL

__all__ = ["ProfilerCallback"]


class ProfilerCallback(TrainingCapture, Callback):
    """Profile ``Model.train``, ``Model.fit`` or ``Model.eval``, with each batch as a step.

    In ``fit``, only training batches are steps. It waits for the device before each recorded step ends.
    If the run fails, the profiler stops and `result` has what was recorded. If the capture fails, the run still
    returns, and `result` raises.
    In graph mode with ``dataset_sink_mode=True`` on Ascend, a step is ``sink_size`` batches, and a note says so.

    Parameters
    ----------
    level : {"L0", "L1", "L2"}, default "L0"
        What to record, as for `npuprof_nb.record`.
    **options
        The other options of `npuprof_nb.record`, such as `schedule`, `dir` and `ranks`, but not `step`.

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
    Warm up in one batch, and record three:

    >>> import mindspore
    >>> import numpy as np
    >>> import npuprof_nb
    >>> from npuprof_nb.integrations.mindspore import ProfilerCallback
    >>> net = mindspore.nn.Dense(8, 1)
    >>> model = mindspore.Model(net, mindspore.nn.MSELoss(), mindspore.nn.SGD(net.trainable_params()))
    >>> columns = np.ones((24, 8), "float32"), np.ones((24, 1), "float32")
    >>> batches = mindspore.dataset.NumpySlicesDataset(columns).batch(4)
    >>> callback = ProfilerCallback(level="L1", schedule=npuprof_nb.Schedule(active=3))
    >>> model.train(1, batches, callbacks=[callback])
    >>> callback.result.steps["step"].tolist()
    [1, 2, 3]
    """

    def __init__(self, level: str = DEFAULT_LEVEL, **options: Any) -> None:
        super().__init__(level, **options)
        if self._options.backend not in ("auto", "mindspore"):
            raise OptionError(
                f"The {self._options.backend} backend records only torch. Drop backend=, and choose the device with "
                "mindspore.set_device."
            )
        self._options = replace(self._options, backend="mindspore")
        self._open_runs = 0
        self._is_training = False

    def __enter__(self) -> ProfilerCallback:
        """Count a run. ``Model.fit`` enters again for each evaluation within the training."""
        self._open_runs += 1
        return self

    def on_train_begin(self, run_context: Any) -> None:
        """Start the capture. MindSpore calls this and the other hooks."""
        run = run_context.original_args()
        self._is_training = True
        batches = run.epoch_num * run.batch_num
        self._begin(run.network, batches // _batches_per_step(run))

    def on_train_step_end(self, run_context: Any) -> None:
        """End a step, with a note if that was several batches."""
        batches = _batches_per_step(run_context.original_args())
        if batches > 1 and self._recorder:
            text = tr(
                "In dataset sink mode each step is {batches} batches, which the device runs without the host. "
                "Train with sink_size=1 for figures per batch.",
                batches=batches,
            )
            self._recorder._note_if_recording(Note("sunk_steps", text))
        self._step()

    def on_eval_begin(self, run_context: Any) -> None:
        """Start the capture, or during training note an evaluation that falls within a recorded step."""
        if self._is_training:
            self._evaluating()
            return
        run = run_context.original_args()
        self._begin(run.network, run.batch_num)

    def on_eval_step_end(self, run_context: Any) -> None:
        """End a step, unless the evaluation is part of training."""
        if not self._is_training:
            self._step()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """End the capture, and read its result. MindSpore leaves this context however training ends."""
        self._open_runs -= 1
        if self._open_runs == 0:
            self._is_training = False
            self._end(error)


def _batches_per_step(run: Any) -> int:
    """Return how many batches run between two calls of ``on_train_step_end``."""
    if run.dataset_sink_mode and mindspore.get_context("mode") == mindspore.GRAPH_MODE:
        return int(run.batch_num)
    return 1
