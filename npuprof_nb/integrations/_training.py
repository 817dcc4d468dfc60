"""What the framework callbacks share."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.recorder import Recorder
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL, CaptureOptions
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile


class TrainingCapture:
    """A capture that a framework begins, steps and ends. Each run of the trainer makes a new one."""

    def __init__(self, level: str = DEFAULT_LEVEL, **options: Any) -> None:
        checked = CaptureOptions.of(level=level, **options)
        if checked.step != "auto":
            raise OptionError("The trainer's steps are the capture's steps, so a callback takes no step=.")
        self._options = replace(checked, step="manual")
        self._recorder: Recorder | None = None

    @property
    def result(self) -> Profile | None:
        """The Profile of the last run. It is None before any run, and on a rank that is not recorded.

        If training failed, it holds what was recorded until then.

        Raises
        ------
        CaptureError
            If training is still under way, or the capture gave nothing that can be read.
        """
        if self._recorder is None:
            return None
        return self._recorder.result

    def __getstate__(self) -> dict[str, Any]:
        """Leave the recorder out of a pickle, such as a trainer makes of its callbacks when it spawns processes."""
        return vars(self) | {"_recorder": None}

    def _begin(self, model: object, planned_steps: float) -> None:
        """Start a capture, or refuse a run that would end before its first recorded step."""
        schedule = self._options.schedule
        if schedule and planned_steps <= schedule.skip_first + schedule.wait + schedule.warmup:
            raise CaptureError(
                f"Nothing would be recorded: the run has {planned_steps} steps, "
                f"and the schedule needs {schedule.steps_needed}. "
                "Train for longer, or lower skip_first, wait or warmup."
            )
        self._recorder = Recorder(self._options, models=[model])
        self._recorder.__enter__()

    def _step(self) -> None:
        """End a step. A recorded one first waits for the device."""
        if self._recorder:
            self._recorder.step(synchronize=True)

    def _evaluating(self) -> None:
        """Note that an evaluation lengthens the current step, if that is being recorded."""
        if self._recorder:
            text = tr(
                "An evaluation ran within a recorded step, and lengthens it. Move the window, or use select(steps=...)."
            )
            self._recorder._note_if_recording(Note("evaluation_in_step", text))

    def _end(self, error: BaseException | None = None) -> None:
        """End the capture, if one is running. `error` is what ended the training."""
        if self._recorder is None:
            return
        kind = type(error) if error else None
        try:
            self._recorder.__exit__(kind, error, None)
        except CaptureError as failure:  # It must not cost the trained model. `result` raises it.
            tell(str(failure))
