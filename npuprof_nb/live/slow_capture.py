"""Recording a few healthy steps early in a run, and a few slow ones as each slowdown begins.

A capture is a generator that is sent the length of each step as that ends. It first samples the loop's lines for some
steps, which disturbs them little, and then runs the profiler for a few more.
"""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from npuprof_nb.analysis.watch.episodes import Episode
from npuprof_nb.analysis.watch.slowdowns import LEAST_RATIO
from npuprof_nb.capture.handed_over import HandedOverSession, profiler_classes
from npuprof_nb.capture.module_ranges import ModuleRanges
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.shield import replaced
from npuprof_nb.capture.stepping.torch_steps import TorchSteps
from npuprof_nb.errors import CaptureError
from npuprof_nb.live.meter import Meter
from npuprof_nb.live.stacks import LineTimes, sampling_lines, slower_line
from npuprof_nb.live.trigger import Trigger
from npuprof_nb.model.language import ENGLISH, speaking, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.units import size
from npuprof_nb.model.watching import Captured, Event, Mark
from npuprof_nb.support.processes import start_in_background
from npuprof_nb.support.progress import error_in_words

MOST_SLOW_CAPTURES = 3  # The note _USED_UP spells it out.
LARGEST_CAPTURE_BYTES = 1 << 30
# Parsing needs room for a copy.
_LEAST_FREE_BYTES = 2 * LARGEST_CAPTURE_BYTES
_HEALTHY_FROM_STEP = 16
_MOST_HEALTHY_CAPTURES = 2
# The healthy capture is made anew if it turns out to have been this many times as slow as the run has become.
_STILL_WARMING_UP = 1.5
_PROFILED_STEPS = 3
# Of steps that are longer than this, only one is profiled.
_LONG_STEP_US = 5e6
_FEWEST_SAMPLED_STEPS = 4
_MOST_HEALTHY_STEPS = 12
_MOST_SLOW_STEPS = 40
_HEALTHY_SAMPLES_US = 200e3
_LOST_IN_SAMPLES_US = 40e3
_Capture = Generator[None, float, None]
# Notes are logged in English, and translated as they are read. So they can have no places.
_USED_UP = translatable("Only the first 3 slowdowns were captured.")
_OWN_PROFILER = {
    "healthy": translatable(
        "The healthy steps were not profiled, since the program runs a profiler of its own, and two cannot run at once."
    ),
    "slow": translatable(
        "The slow steps were not profiled, since the program runs a profiler of its own, and two cannot run at once."
    ),
}


class SlowCaptures:
    """Makes the captures of one process. Their folders lie in ``captures`` beside its log."""

    def __init__(
        self, log: Path, follower: TorchSteps, meter: Meter, add_event: Callable[[Event], None], note: AddNote
    ) -> None:
        self._log = log
        self._follower = follower
        self._meter = meter
        self._add_event = add_event
        self._note = note
        self._running: _Capture | None = None
        self._is_given_up = False
        self._healthy_count = self._slow_count = 0
        self._healthy_lines: LineTimes | None = None
        self._healthy_folder: Path | None = None
        self._healthy_usual_ns = 0.0
        # The first steps that are judged after the healthy lines were sampled, and after the healthy profile.
        self._step_after_lines = self._step_after_profile = 0
        self._readers: list[subprocess.Popen[bytes]] = []
        self._is_own_call = self._has_rival = False
        self._session: Session | None = None

    def step(self, step_us: float, trigger: Trigger, slowdown: Episode | None) -> None:
        """Take a capture further as a step ends, or begin the one that is due."""
        if self._running:
            self._advance(step_us)
        if self._running or self._is_given_up:
            return
        if slowdown and self._slow_count == MOST_SLOW_CAPTURES:
            self._note(Note("captures_used_up", _USED_UP))
        elif slowdown:
            self._begin(self._slow(slowdown))
        elif self._is_healthy_one_due(trigger):
            self._healthy_usual_ns = trigger.usual_ns or 0.0
            self._begin(self._healthy(trigger))

    def cancel(self) -> None:
        """End the capture that is under way, and keep what it has recorded."""
        running, self._running = self._running, None
        if running:
            with speaking(ENGLISH):
                running.close()

    def forget_healthy(self) -> None:
        """Remove the healthy capture, since its steps have turned out to be no steps of the training."""
        self._remove_healthy_profile()
        self._healthy_count, self._healthy_lines = 0, None

    def await_readers(self, seconds: float) -> None:
        """Wait for the processes that read the captures, but no longer than this. They go on by themselves."""
        deadline = time.monotonic() + seconds
        for reader in self._readers:
            with suppress(subprocess.TimeoutExpired):
                reader.wait(max(deadline - time.monotonic(), 0))

    def _is_healthy_one_due(self, trigger: Trigger) -> bool:
        if self._healthy_count == _MOST_HEALTHY_CAPTURES or self._meter.current[0] < _HEALTHY_FROM_STEP:
            return False
        has_sped_up = _STILL_WARMING_UP * (trigger.usual_ns or 0) < self._healthy_usual_ns
        return (not self._healthy_count or has_sped_up) and trigger.is_calm

    def _begin(self, capture: _Capture) -> None:
        self._running = capture
        self._advance(None)

    def _advance(self, step_us: Any) -> None:
        assert self._running
        try:
            with speaking(ENGLISH):  # Whatever a capture words is stored.
                self._running.send(step_us)
        except StopIteration:
            self._running = None
        except Exception as error:
            self._running = None
            self._give_up(error_in_words(error))

    def _give_up(self, why: str) -> None:
        self._is_given_up = True
        self._note(Note("captures_given_up", f"No more is captured from step {self._meter.current[0]:,} on. {why}"))

    def _healthy(self, trigger: Trigger) -> _Capture:
        def is_enough(lines: LineTimes) -> bool:
            return lines.steps_us >= _HEALTHY_SAMPLES_US or trigger.count > 0

        def keep(folder: Path) -> None:
            self._remove_healthy_profile()
            self._healthy_folder, self._step_after_profile = folder, self._meter.current[0] + 1

        self._healthy_count += 1
        with self._ready_for_a_profiler():
            lines = yield from _sampled(is_enough, _MOST_HEALTHY_STEPS)
            if trigger.count or (self._healthy_lines and not trigger.is_calm):
                return  # These steps were slow, or may have been and there are better ones.
            self._healthy_lines, self._step_after_lines = lines, self._meter.current[0]
            yield from self._profiled("healthy", lines.step_us, keep)

    def _remove_healthy_profile(self) -> None:
        if self._healthy_folder:
            shutil.rmtree(self._healthy_folder, ignore_errors=True)
        self._healthy_folder = None

    def _discard_what_was_not_healthy(self, slowdown: Episode) -> None:
        """Drop the healthy lines or profile if a slowdown began in their steps, or may have done so unseen."""
        if slowdown.step < self._step_after_lines:
            self._healthy_lines = None
        if slowdown.step <= self._step_after_profile:
            self._remove_healthy_profile()

    def _slow(self, slowdown: Episode) -> _Capture:
        self._discard_what_was_not_healthy(slowdown)
        usual_us = slowdown.change.usual
        found: dict[str, Any] = {"step": self._meter.current[0], "slowdown_step": slowdown.step}
        with self._ready_for_a_profiler():
            lines = yield from _sampled(lambda lines: lines.lost_us(usual_us) >= _LOST_IN_SAMPLES_US, _MOST_SLOW_STEPS)
            if lines.step_us < LEAST_RATIO * usual_us:  # It is over.
                return
            self._slow_count += 1
            if self._healthy_lines and (slower := slower_line(lines, self._healthy_lines)):
                found |= {"line": slower[0].name, "code": slower[0].code, "line_us": slower[1]}
                self._add_event(Captured(at_ns=time.time_ns(), **found))

            def keep(folder: Path) -> None:
                name = folder.relative_to(folder.parents[1]).as_posix()
                self._add_event(Captured(at_ns=time.time_ns(), folder=name, **found))
                self._readers.append(start_in_background("npuprof_nb.live.explain", folder, self._healthy_folder or ""))

            yield from self._profiled("slow", lines.step_us, keep)

    @contextmanager
    def _ready_for_a_profiler(self) -> Iterator[None]:
        """Have steps end where a profiler can take them, and notice if the program steps a profiler of its own."""
        self._has_rival = False
        with ExitStack() as patches:
            patches.enter_context(self._follower.safe_for_a_profiler())
            for kind in profiler_classes():
                patches.enter_context(replaced(kind, "step", self._noticing_rival(kind.step)))  # type: ignore[attr-defined]
            yield

    def _noticing_rival(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def noticed(*arguments: Any, **options: Any) -> Any:
            if not self._is_own_call:
                self._give_way()
            return step(*arguments, **options)

        return noticed

    def _give_way(self) -> None:
        self._has_rival = True
        if self._session and self._session.is_running:
            with suppress(Exception):
                self._session.finish(None)

    def _profiled(self, what: str, step_us: float, keep: Callable[[Path], None]) -> _Capture:
        """Run the profiler, and give its folder to `keep` if it has recorded a step."""
        if self._has_rival or Session.running or torch.autograd._profiler_enabled():
            self._note(Note("capture_skipped", _OWN_PROFILER[what]))
            return
        self._meter.mark(Mark.PROFILED)
        folder = self._new_folder(what)
        schedule = Schedule(active=1 if step_us > _LONG_STEP_US else _PROFILED_STEPS)
        options = CaptureOptions(level="L1", stack=True, modules=True, schedule=schedule, name=what)
        session = self._session = HandedOverSession(options, folder, lambda end_step: end_step(), self._give_way)
        try:
            ranges = ModuleRanges(session.backend, enabled=lambda: session.is_recording)
            session.hooks.enter_context(ranges.installed())
            while session.is_running and not session.is_done:
                yield
                self._meter.mark(Mark.PROFILED)
                self._is_own_call = True
                try:
                    session.step(synchronize=True)
                finally:
                    self._is_own_call = False
        finally:
            self._session = None
            if self._finished(session):
                keep(folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)

    def _new_folder(self, what: str) -> Path:
        captures = self._log.parent.resolve() / "captures"
        captures.mkdir(exist_ok=True)
        free_bytes = shutil.disk_usage(captures).free
        if free_bytes < _LEAST_FREE_BYTES:
            raise CaptureError(f"The disk has {size(free_bytes)} free, and a capture needs {size(_LEAST_FREE_BYTES)}.")
        folder = captures / f"{self._log.stem}-step{self._meter.current[0]}-{what}"
        folder.mkdir()
        return folder

    def _finished(self, session: Session) -> bool:
        """Stop the profiler, and return whether it has left something that is worth keeping and may be kept."""
        has_steps = session.steps_run > 1
        try:
            if session.is_running:
                session.finish(None)
        except CaptureError as error:
            if has_steps:
                self._give_up(str(error))
            return False
        size_bytes = sum(file.stat().st_size for file in session.folder.rglob("*") if file.is_file())
        if size_bytes > LARGEST_CAPTURE_BYTES:
            self._give_up(f"A capture took {size(size_bytes)}, over {size(LARGEST_CAPTURE_BYTES)}, and was removed.")
            return False
        return has_steps and bool(session.windows)


def _sampled(is_enough: Callable[[LineTimes], bool], most_steps: int) -> Generator[None, float, LineTimes]:
    """Sample the loop's lines over some steps."""
    with sampling_lines() as lines:
        while lines.steps < _FEWEST_SAMPLED_STEPS or not (is_enough(lines) or lines.steps == most_steps):
            lines.steps_us += yield
            lines.steps += 1
    return lines
