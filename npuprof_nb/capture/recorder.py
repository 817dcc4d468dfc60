"""`record`: run a profiler around a block of code, and give its Profile."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends.base import global_rank
from npuprof_nb.capture.parsing import parse_captures, raw_captures
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import error_lines, quote
from npuprof_nb.capture.stepping.step_calls import block_calls_step
from npuprof_nb.errors import CaptureError, NpuprofError
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL, CaptureOptions
from npuprof_nb.support.progress import tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile
    from npuprof_nb.capture.stepping.auto_step import OptimizerSteps

_newest: list[Profile] = []


def remember(profile: Profile) -> Profile:
    _newest[:] = [profile]
    return profile


def load_lowest_rank(folder: Path, *, parse: bool = True, progress: bool = True) -> Profile:
    """What other processes recorded under `folder`. Every rank is parsed, and the first is returned."""
    from npuprof_nb.api.loading import load
    from npuprof_nb.readers.discovery.locate import profiles_in

    if parse:
        parse_captures(raw_captures(folder), progress=progress)
    (path, rank), *others = profiles_in(folder)
    if others:
        tell(
            f"{len(others) + 1} processes were recorded, and this is the first. npuprof_nb.load({str(folder)!r}, "
            "rank=...) opens another, and load_cluster judges them all."
        )
    return remember(load(path, rank))


def add_hooks(session: Session, options: CaptureOptions, models: Iterable[object] = ()) -> OptimizerSteps | None:
    """Mark modules and follow an optimizer, as the options ask, until the session ends."""
    from npuprof_nb.capture.module_ranges import ModuleRanges
    from npuprof_nb.capture.stepping.auto_step import OptimizerSteps

    if options.modules:
        session.hooks.enter_context(ModuleRanges(session.backend, models, lambda: session.is_recording).installed())
    if options.step == "manual":
        return None
    return session.hooks.enter_context(OptimizerSteps(session.step))


class Recorder:
    """One capture. Read `result` after the block."""

    def __init__(self, options: CaptureOptions, *, progress: bool = True, models: Iterable[object] = ()) -> None:
        """Attribute paths start from those of `models` that are modules."""
        self._options = options
        self._progress = progress
        self._models = models
        self._session: Session | None = None
        self._automatic: OptimizerSteps | None = None
        self._result: Profile | None = None
        self._why_no_result = "The capture has not ended. Read prof.result after the `with` block, or in the next cell."
        self._used = False

    @property
    def result(self) -> Profile | None:
        """The Profile of the finished capture, or None on a rank that is not recorded."""
        if self._result is None and self._why_no_result:
            raise CaptureError(self._why_no_result)
        return self._result

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step, after waiting for the device if asked to. Outside a capture this does nothing."""
        if self._session is None or not self._session.is_running or self._options.step == "optimizer":
            return
        counted = 0
        if self._automatic:  # The call was hidden in a function. It takes over from the optimizer.
            counted, self._automatic = self._automatic.give_way(), None
        if counted > 1:
            self._session.notes.append(
                Note(
                    "late_step_call",
                    f"prof.step() came only after {counted} optimizer steps, "
                    f"which were counted as steps 0 to {counted - 1}. "
                    "If it marks the steps you mean, capture again with --step manual.",
                )
            )
        if not counted:
            self._session.step(synchronize=synchronize)

    def _note_if_recording(self, note: Note) -> None:
        if self._session and self._session.is_running and self._session.is_recording:
            self._session.notes.append(note)

    def __enter__(self) -> Recorder:
        if self._used:
            raise CaptureError("A recorder captures once. Call npuprof_nb.record again for another capture.")
        if self._options.step == "auto" and block_calls_step(sys._getframe(1)):
            self._options = replace(self._options, step="manual")
        if self._options.records_rank(global_rank() or 0):
            import npuprof_nb.api.loading  # noqa: F401  Now, so that it delays nothing while the profiler runs.

            self._session = Session(self._options)
            try:
                self._automatic = add_hooks(self._session, self._options, self._models)
            except BaseException:
                self.__exit__(*sys.exc_info())
                raise
            self._session.restart_clock()
        else:
            self._why_no_result = ""
        self._used, self._models = True, ()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        session = self._session
        if session is None or not session.is_running:
            return
        self._why_no_result = f"The capture was interrupted. npuprof_nb.parse({str(session.folder)!r}) resumes it."
        try:
            if self._automatic:
                self._automatic.flush()
                session.notes += self._automatic.notes()
            session.finish(kind)
            self._result = remember(self._read(session))
        except NpuprofError as failure:
            self._why_no_result = str(failure)
            if error is None:
                raise
            # The user's own error comes first.
            tell(
                str(failure) if session.windows else "Nothing was recorded. Results of earlier captures are unchanged."
            )
        except KeyboardInterrupt:
            tell(f"Interrupted. What was recorded is kept in {session.folder}; npuprof_nb.parse on it resumes.")
            raise
        else:
            if error is not None:
                tell(f"What was recorded up to the {type(error).__name__} is in npuprof_nb.last().")

    def _read(self, session: Session) -> Profile:
        from npuprof_nb.api.loading import load

        try:
            if session.backend.needs_parsing:
                parse_captures(session.windows, progress=self._progress)
        except CaptureError as failure:
            if not error_lines(session.log):
                raise
            raise CaptureError(f"{failure}\nThe profiler had failed while recording. {quote(session.log)}") from failure
        return load(session.folder)


def record(level: str = DEFAULT_LEVEL, **options: Any) -> Recorder:
    """Profile the code in a ``with`` block.

    Parameters
    ----------
    level
        ``L0`` records the device only. ``L1`` adds host operators, shapes and counters, and ``L2`` stacks and memory.
    schedule : Schedule
        Which steps to record. Without one, the whole block is recorded.
    dir : path
        The folder in which each capture gets a fresh subfolder.
    backend : str
        ``npu``, ``cuda`` or ``cpu``. ``auto``, the default, takes the first of these that is present.
    step : str
        ``manual`` ends a step at ``prof.step()``, and ``optimizer`` after an optimizer's step. ``auto``, the default,
        is the first if the block calls ``prof.step()``, and else the second.
    ranks : int, list of int or str
        The global ranks that record: 0 by default, or ``"all"``.
    **options
        Every other capture flag of ``%%npu_profile``, such as ``modules=True`` or ``metrics="Memory"``.

    Examples
    --------
    >>> with record(level="L1", schedule=Schedule(skip_first=5, active=3)) as prof:  # doctest: +SKIP
    ...     for batch in loader:
    ...         train_step(batch)
    >>> prof.result.hotspots()  # doctest: +SKIP
    """
    return Recorder(CaptureOptions.of(level=level, **options))


def last() -> Profile:
    """The newest Profile that was captured from this process."""
    if not _newest:
        raise CaptureError("Nothing has been captured yet. Use %%npu_profile or npuprof_nb.record, or load a folder.")
    return _newest[0]
