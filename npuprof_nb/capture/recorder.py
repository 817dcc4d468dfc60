"""`record`: run a profiler around a block of code, and give its Profile."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import TracebackType
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends.base import global_rank
from npuprof_nb.capture.memory.failure import failure_of
from npuprof_nb.capture.recording import Recording
from npuprof_nb.capture.results import MemorySummary, newest_profile
from npuprof_nb.capture.stepping.step_calls import block_calls_step
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL, CaptureOptions
from npuprof_nb.support.progress import error_in_words, tell

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile


def _print_summary(summary: MemorySummary) -> None:
    print(summary, file=sys.stderr)


class Recorder:
    """One capture, which runs during a ``with`` block. `npuprof_nb.record` returns it.

    Call `step` inside the block to end a step, and read `result` after it. In a ``%%npu_profile`` cell it is ``prof``.
    A recorder captures once.

    Examples
    --------
    >>> import torch
    >>> import npuprof_nb
    >>> x = torch.ones(64, 64)
    >>> with npuprof_nb.record(backend="cpu") as prof:
    ...     for _ in range(3):
    ...         y = x @ x
    ...         prof.step()
    >>> prof.result.info.steps
    3
    """

    def __init__(
        self,
        options: CaptureOptions,
        *,
        progress: bool = True,
        models: Iterable[object] = (),
        history_only: bool = False,
        show: Callable[[MemorySummary], object] = _print_summary,
    ) -> None:
        """Prepare a capture. Attribute paths start from those of `models` that are modules.

        With `history_only`, no profiler runs beside a snapshot. `show` gets the summary after running out of memory.
        """
        self._options = options
        self._progress = progress
        self._models = models
        self._history_only = history_only
        self._show = show
        self._recording: Recording | None = None
        self._result: Profile | None = None
        # What `result` raises while there is no Profile. It is empty on a rank that is not recorded.
        self._why_no_result = "The capture has not ended. Read prof.result after the `with` block, or in the next cell."
        self._used = False

    @property
    def result(self) -> Profile | None:
        """The Profile of the finished capture, or None on a rank that is not recorded.

        If the block raised an error, it holds what was recorded until then.

        Raises
        ------
        CaptureError
            If the capture has not ended, or gave nothing that can be read.
        """
        if self._result is None and self._why_no_result:
            raise CaptureError(self._why_no_result)
        return self._result

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step. Call it at the end of each iteration.

        It does nothing outside a capture, on a rank that is not recorded, and where `step` is ``optimizer`` or
        ``forward``. Called from another thread, a gradient's hook or compiled code, it ends the step once that is safe.

        Parameters
        ----------
        synchronize : bool, default False
            Whether a recorded step first waits for the work that is queued on the device.

        Examples
        --------
        Warm up in step 0, and record steps 1 and 2:

        >>> import torch
        >>> import npuprof_nb
        >>> model = torch.nn.Linear(8, 8)
        >>> with npuprof_nb.record(backend="cpu", schedule=npuprof_nb.Schedule(active=2)) as prof:
        ...     for batch in torch.ones(5, 4, 8):
        ...         output = model(batch)
        ...         prof.step()
        >>> prof.result.step_trace["step"].tolist()
        [1, 2]
        """
        if self._recording and self._recording.follower:
            self._recording.follower.step_called(synchronize)

    def _note_if_recording(self, note: Note) -> None:
        """Add a note to the capture, provided that the current step is being recorded."""
        session = self._recording.session if self._recording else None
        if session and session.is_running and session.is_recording:
            session.notes.append(note)

    def __enter__(self) -> Recorder:
        if self._used:
            raise CaptureError("A recorder captures once. Call npuprof_nb.record again for another capture.")
        if self._options.step == "auto" and block_calls_step(sys._getframe(1), "record"):
            self._options = replace(self._options, step="manual")
        if self._options.records_rank(global_rank() or 0):
            self._start()
        else:
            self._why_no_result = ""
        self._used = True
        self._models = ()  # A recorder that is kept must not keep the models alive.
        return self

    def _start(self) -> None:
        """Start recording and add the hooks. If adding them fails, the recording is stopped again."""
        import npuprof_nb.api.loading  # noqa: F401  First, so that it delays nothing while the profiler runs.

        self._recording = Recording(self._options, history_only=self._history_only)
        self._recording.start()
        try:
            self._recording.add_hooks(self._models)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Stop recording and read the result. A failure in that is raised only if the block itself succeeded."""
        recording = self._recording
        if recording is None or not recording.is_running:
            return
        # Set beforehand, so that it stands wherever an interrupt comes.
        self._why_no_result = f"The capture was interrupted. npuprof_nb.parse({str(recording.folder)!r}) resumes it."
        try:
            recording.finish(kind, failure_of(error))
            self._result = recording.load(progress=self._progress)
        except Exception as problem:
            self._why_no_result = error_in_words(problem)
            if error is None:
                raise
            # The user's own error comes first, so this one is only printed.
            if recording.is_empty and recording.snapshot is None:
                tell("Nothing was recorded. Results of earlier captures are unchanged.")
            else:
                tell(self._why_no_result)
        except KeyboardInterrupt:
            tell(f"Interrupted. What was recorded is kept in {recording.folder}; npuprof_nb.parse on it resumes.")
            raise
        else:
            if recording.ran_out_of_memory:
                self._explain_running_out(self._result)
            if error is not None:
                tell(f"What was recorded up to the {type(error).__name__} is in npuprof_nb.last().")

    def _explain_running_out(self, profile: Profile) -> None:
        try:
            self._show(MemorySummary(profile))
        except Exception as problem:  # The user's own error must go through.
            tell(f"The summary of memory cannot be shown. {error_in_words(problem)}")


def record(level: str = DEFAULT_LEVEL, **options: Any) -> Recorder:
    """Profile the code in a ``with`` block.

    Parameters
    ----------
    level : {"L0", "L1", "L2"}, default "L0"
        ``L0`` records the device only, and disturbs the run least. ``L1`` adds host operators, shapes and counters,
        and ``L2`` call stacks and memory. On the CPU backend every level records operators.
    **options
        Any of those under Other Parameters, which are the capture flags of ``%%npu_profile``.

    Returns
    -------
    Recorder
        The context manager. Its `step` ends a step, and its `result` is the Profile once the block has ended.

    Other Parameters
    ----------------
    schedule : Schedule, optional
        Which steps to record. Without one, the whole block is recorded.
    dir : str or path, default "./npu-profiling"
        The folder in which each capture gets a fresh subfolder.
    backend : {"auto", "npu", "cuda", "cpu", "mindspore"}, default "auto"
        ``auto`` takes the first of torch's devices that is present, or MindSpore where the process has imported that
        and not torch, or has no torch.
    step : {"auto", "manual", "optimizer", "forward"}, default "auto"
        ``manual`` ends a step at ``prof.step()``, ``optimizer`` after an optimizer's step, and ``forward`` after each
        call of the outermost module. ``auto`` takes the first of these that the block has.
    name : str, optional
        A label for the capture, which its folder, its summary and comparisons show.
    ranks : int, list of int or str, default 0
        The global ranks that record, such as ``[0, 4]``, ``"0,4-7"`` or ``"all"``.
    host, shapes, stack, memory : bool, optional
        Whether to record host operators, and their input shapes, call stacks and allocations. By default the level
        decides. The last three turn `host` on.
    snapshot : bool, default False
        Also record the allocator's history over the whole block, whatever the schedule. If the block runs out of
        memory, that is kept and explained before the error goes on. On the CPU it turns `stack` and `memory` on.
    modules : bool, default False
        Mark every nn.Module call with its class and attribute path.
    with_modules, with_flops : bool, default False
        Let the profiler itself record the module hierarchy, or estimate operators' FLOPs.
    profiler_level : {"Level0", "Level1", "Level2"}, optional
        torch_npu's own level, in place of the one that `level` implies. This and all below are only for torch_npu.
    metrics : str, default "PipeUtilization"
        The group of AI Core counters, which Level0 does not record. The others are ``ArithmeticUtilization``,
        ``Memory``, ``MemoryL0``, ``MemoryUB``, ``MemoryAccess``, ``L2Cache`` and ``ResourceConflictRatio``.
    export : {"text", "db", "both"}, default "text"
        The files to write.
    l2_cache, op_attr, record_op_args : bool, default False
        Record L2 cache hit rates, operators' attributes (which needs the db export), or their arguments for AOE tuning.
    gc_detect_threshold : float, optional
        Record garbage collections that take at least this many milliseconds.
    data_simplification : bool, default True
        Delete msprof's own exports after parsing. The raw data is always kept.

    Raises
    ------
    OptionError
        If an option is unknown, has a bad value, or conflicts with another.
    CaptureError
        As the block begins, if the profiler cannot start. As it ends, if nothing was recorded or parsing failed.

    Examples
    --------
    Skip two steps, warm up in one, and record three. Leave `backend` out to record an NPU or a GPU:

    >>> import torch
    >>> import npuprof_nb
    >>> model = torch.nn.Linear(8, 1)
    >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    >>> schedule = npuprof_nb.Schedule(skip_first=2, active=3)
    >>> with npuprof_nb.record(level="L1", schedule=schedule, backend="cpu") as prof:
    ...     for batch in torch.ones(8, 4, 8):
    ...         optimizer.zero_grad()
    ...         model(batch).sum().backward()
    ...         optimizer.step()
    >>> prof.result.step_trace["step"].tolist()
    [3, 4, 5]
    """
    return Recorder(CaptureOptions.of(level=level, **options))


def last() -> Profile:
    """Return the newest Profile that was captured from this process.

    Returns
    -------
    Profile
        The result of the latest `record`, ``%%npu_profile``, ``%npu_run``, trainer's callback or capture of an attached
        job or server. After code that failed, it holds what was recorded until then. Loading does not change it.

    Raises
    ------
    CaptureError
        If nothing has been captured yet.

    Examples
    --------
    >>> import torch
    >>> import npuprof_nb
    >>> with npuprof_nb.record(backend="cpu"):
    ...     y = torch.ones(64, 64) @ torch.ones(64, 64)
    >>> "aten::mm" in set(npuprof_nb.last().kernels["name"])
    True
    """
    profile = newest_profile()
    if profile is None:
        raise CaptureError("Nothing has been captured yet. Use %%npu_profile or npuprof_nb.record, or load a folder.")
    return profile
