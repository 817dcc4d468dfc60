"""The watch of one process: its steps, its log, and the thread that writes it. No fault of these reaches the loop."""

from __future__ import annotations

import itertools
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from npuprof_nb.analysis.watch import evidence
from npuprof_nb.analysis.watch.causes import COMMUNICATION
from npuprof_nb.analysis.watch.episodes import Episode
from npuprof_nb.capture.backends import framework_in_use, import_torch
from npuprof_nb.capture.backends.base import global_rank, world_size
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.session import Session
from npuprof_nb.capture.stepping.follower import StepFollower
from npuprof_nb.errors import CaptureError
from npuprof_nb.live.log_writer import LogWriter
from npuprof_nb.live.meter import Meter
from npuprof_nb.live.stall_watch import StallWatch
from npuprof_nb.live.trigger import Trigger
from npuprof_nb.model.language import ENGLISH, sentences, speaking, tr, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_DIR
from npuprof_nb.model.watch_options import WatchOptions
from npuprof_nb.model.watching import LOG_SUFFIX, Began, Ended, Mark, Noted, Ranked, Restarted, StepRow
from npuprof_nb.support.processes import this_machine
from npuprof_nb.support.progress import error_in_words, tell_if_possible

if TYPE_CHECKING:
    from npuprof_nb.live.prometheus import Exporter
    from npuprof_nb.live.slow_capture import SlowCaptures

# The log is written after about this many steps, but no more often and no more seldom than this.
_STEPS_PER_WRITE = 4
_SHORTEST_TICK_S = 0.05
_LONGEST_TICK_S = 0.5
# At each of this many first steps, and then at every such step, the watcher looks for a new job or card.
_LOOKING_STEPS = 3
_LOOK_AGAIN_STEPS = 128
_CLOSING_S = 5.0
# After a loop that has ended well, its captures are given this long to be read.
READING_S = 120.0
_numbers = itertools.count()


class Watcher:
    """Watches from `start` until `stop`. A step follower takes it for a session.

    Attributes
    ----------
    running
        The watcher that is running in this process or in the one from which it was forked. There is at most one.
    before_start
        It is given each watcher that is about to start. That is how ``npuprof watch`` makes way for a program's own.
    writer
        The log, once the watch has started.
    tells_slowdowns
        Whether rank 0 prints a line as a slowdown begins.
    """

    running: ClassVar[Watcher | None] = None
    before_start: ClassVar[Callable[[Watcher], None] | None] = None
    is_scheduled = False
    writer: LogWriter

    def __init__(self, options: WatchOptions) -> None:
        self.options = options
        self.steps_are_provisional = False
        self.tells_slowdowns = True
        self.exporter: Exporter | None = None
        self._pid = os.getpid()
        self._thread = threading.get_ident()
        self._member = (0, 1)
        self._hooks = ExitStack()
        self._meter = Meter(self._emit, self._device_failed)
        self._stalls = StallWatch(self._meter)
        self._trigger = Trigger()
        self._follower = StepFollower(self, options.step)
        self._captures: SlowCaptures | None = None
        self._is_profiling: Callable[[], bool] = bool
        self._was_profiling = False
        self._was_step_called = False
        self._is_stepping = False
        self._noted: set[str] = set()
        self._is_over = threading.Event()
        self._scribe = threading.Thread(target=self._write_until_over, name="npuprof_nb watcher", daemon=True)

    @property
    def is_running(self) -> bool:
        """Whether this process has yet to stop it."""
        return Watcher.running is self and self._pid == os.getpid()

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended."""
        return self._meter.current[0]

    def start(self) -> None:
        """Begin to watch. The only error is CaptureError, within another watch."""
        if Watcher.before_start:
            Watcher.before_start(self)
        if Watcher.running and Watcher.running.is_running:
            raise CaptureError("A watch is already running, and watches cannot be nested. Remove the inner one.")
        if Watcher.running:
            Watcher.running._abandon()
        self._member = _rank_and_world_size()
        self.writer = LogWriter(self._log_path(), self._began(), self._log_refused)
        Watcher.running = self
        with self._guarded("The watcher could not start"):
            self._scribe.start()
            self._follow()
            self._is_stepping = True
        if self.options.prometheus_port is not None:
            with self._guarded("The figures are not served to Prometheus"):
                from npuprof_nb.live.prometheus import Exporter

                self.exporter = Exporter(self.options, self._member[0], self._meter, self._count_incidents)

    def _follow(self) -> None:
        has_torch = framework_in_use() == "torch" and _has_torch()
        if has_torch:
            from npuprof_nb.capture.stepping.torch_steps import TorchSteps

            follower = TorchSteps(self, self.options.step, for_a_profiler=False)
            self._follower = self._hooks.enter_context(follower)
            self._is_profiling = sys.modules["torch"].autograd._profiler_enabled
            if self.options.capture_slow:
                from npuprof_nb.live.slow_capture import SlowCaptures

                self._captures = SlowCaptures(
                    self.writer.path, follower, self._meter, self.writer.add, self._tell_and_note
                )
        elif self.options.capture_slow:
            text = translatable("Nothing is captured, since capture_slow needs PyTorch.")
            self._tell_and_note(Note("captures_given_up", text))
        self._meter.start(has_torch=has_torch)

    def stop(self, error: type[BaseException] | None = None, *, reading_s: float = 0) -> None:
        """End the watch, and wait up to `reading_s` for the captures to be read. `error` is what ended the loop."""
        if not self.is_running:
            return
        with self._guarded("The watcher failed as it stopped"), speaking(ENGLISH):
            self._follower.flush()
            for note in self._follower.notes():
                self.note(note.rewritten(lambda text: text.replace("prof.step()", "the watch's step()")))
        self._is_stepping = False
        closings = [self._hooks.close, self._meter.stop]
        if self._captures:
            closings.insert(0, self._captures.cancel)
        if self.exporter:
            closings.append(self.exporter.close)
        for close in closings:
            with self._guarded("The watcher failed as it stopped"):
                close()
        Watcher.running = None
        ended = Ended(at_ns=time.time_ns(), error=error.__name__ if error else None)
        try:
            if self._captures:
                self._captures.await_readers(reading_s)
        finally:
            self.writer.add(ended)
            self._is_over.set()
            if self._scribe.is_alive():
                self._scribe.join(_CLOSING_S)

    def _abandon(self) -> None:
        """In a forked child, take the parent's hooks off, and write nothing."""
        self._hooks.close()
        self._meter.abandon()

    def step_called(self) -> None:
        """End a step, since the program has said so."""
        if self._is_stepping and self._was_step_called:
            self._follower.step_called(False)
        elif self._is_stepping:
            self._was_step_called = True
            with speaking(ENGLISH):  # The first call can give a note for the log.
                self._follower.step_called(False)

    def mark(self, mark: Mark) -> None:
        """Mark the current step."""
        self._meter.mark(mark)

    def catch_up(self) -> None:
        """Take in the steps that the device has finished, if the loop's own thread is asking."""
        if self.is_running and threading.get_ident() == self._thread:
            self._meter.read_device()

    def step(self, *, synchronize: bool = False) -> None:
        """End the current step. After a fault, no more are counted."""
        if not self._is_stepping:
            return
        try:
            if Session.running or self._was_profiling or self._is_profiling():
                self._mark_if_profiled()
            step = self._meter.current[0]
            step_ns = self._meter.end_step()
            if step < _LOOKING_STEPS or step % _LOOK_AGAIN_STEPS == 0:
                self._look_around()
            if slowdown := self._trigger.found:
                self._trigger.found = None
                slowdown = self._slowdown_began(slowdown)
            if self._captures:
                self._captures.step(step_ns / 1e3, self._trigger, slowdown)
        except Exception as error:
            self._is_stepping = False
            self._failed(f"The watcher has stopped at step {self.steps_run:,}", error)
            if self._captures:
                with suppress(Exception):
                    self._captures.cancel()

    def _mark_if_profiled(self) -> None:
        """Mark a step that ends under any profiler, and the next, in which that may stop and write its files."""
        is_profiling = self._is_profiling() or (Session.running is not None and not Session.running.is_done)
        if is_profiling or self._was_profiling:
            self._meter.mark(Mark.PROFILED)
        self._was_profiling = is_profiling

    def take_back_steps(self) -> None:
        """Forget the steps that have ended."""
        if not self._is_stepping:
            return
        with self._guarded("The watcher failed to count the steps anew"):
            if self._captures:
                self._captures.cancel()
                self._captures.forget_healthy()
            self._meter.restart()
            self.writer.add(Restarted(at_ns=time.time_ns()))
            self._trigger = Trigger()

    def start_over(self) -> None:
        """Forget the steps that have ended, and end step 0 here."""
        self.take_back_steps()
        self.step()

    def _emit(self, row: StepRow) -> None:
        self.writer.add(row)
        self._trigger.add(row)

    def _look_around(self) -> None:
        self._meter.look_around()
        member = _rank_and_world_size()
        if member[1] > 1 == self._member[1]:
            self._member = member
            self.writer.add(Ranked(at_ns=time.time_ns(), rank=member[0], world_size=member[1]))

    def _slowdown_began(self, slowdown: Episode) -> Episode | None:
        """Tell of a slowdown. Return it unless this rank only waits for others, which is for rank 0 to capture."""
        is_first_rank = self._member[0] == 0
        only_waits = slowdown.change.cause[0] == COMMUNICATION
        if is_first_rank and self.tells_slowdowns:
            text = evidence.of_slowdown(slowdown, is_job=False, is_running=True)
            if only_waits:
                text = sentences(text, tr("If a slow rank is behind that, `npuprof watch DIR` names it."))
            tell_if_possible(text)
        if is_first_rank or not only_waits:
            return slowdown
        return None

    def _count_incidents(self) -> dict[str, int]:
        return {"slowdown": self._trigger.count, "stall": self._stalls.count}

    def _write_until_over(self) -> None:
        with self._guarded("The watcher has stopped writing its log"):
            self.writer.flush()
            while not self._is_over.wait(self._tick_s()):
                if self._is_stepping and (stuck := self._stalls.look(self._trigger.usual_ns)):
                    self._meter.release()
                    self.writer.add(stuck)
                entries = self.writer.flush()
                if self.exporter:
                    self.exporter.add(entries)
            self.writer.close()

    def _tick_s(self) -> float:
        return min(max(_STEPS_PER_WRITE * (self._trigger.usual_ns or 0) / 1e9, _SHORTEST_TICK_S), _LONGEST_TICK_S)

    def _log_path(self) -> Path:
        host = re.sub(r"[^A-Za-z0-9]+", "_", socket.gethostname())
        # A container's first process has the same pid at every start.
        name = f"rank{self._member[0]}-{host}-{time.strftime('%Y%m%d-%H%M%S')}-{self._pid}-{next(_numbers)}"
        return Path(self.options.dir or _default_folder(self._member[1]), name + LOG_SUFFIX)

    def _began(self) -> Began:
        return Began(
            at_ns=time.time_ns(),
            rank=self._member[0],
            world_size=self._member[1],
            host=socket.gethostname(),
            machine=this_machine(),
            pid=self._pid,
            tokens_per_step=self.options.tokens_per_step,
        )

    @contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed(what, error)

    def _failed(self, what: str, error: Exception) -> None:
        self._tell_and_note(Note("watcher_fault", f"{what}, and the program goes on. {error_in_words(error)}"))

    def _device_failed(self, error: Exception) -> None:
        self._failed("The device's times and memory are no longer read", error)

    def _log_refused(self, error: OSError) -> None:
        text = (
            f"The log could not be written to {self.writer.path.parent}: {error.strerror or error}. The program goes "
            "on, and the newest steps are kept in memory until it can be. Free some space, or name another folder."
        )
        self._tell_and_note(Note("log_refused", text))

    def note(self, note: Note) -> None:
        """Add a note to the log, unless it is there. It must be in English, whatever the reader's language is."""
        if note not in self._noted:
            self._noted.add(note)
            self.writer.add(Noted(at_ns=time.time_ns(), code=note.code, text=str(note)))

    def _tell_and_note(self, note: Note) -> None:
        """Tell of a new note at once, and log it."""
        if note not in self._noted:
            tell_if_possible(tr(note))
        self.note(note)


def _count_no_steps_in_child() -> None:
    """Keep the steps of a forked child, such as a data loader's worker, from counting as its parent's."""
    if Watcher.running:
        Watcher.running._is_stepping = False


if os.name == "posix":
    os.register_at_fork(after_in_child=_count_no_steps_in_child)


def _rank_and_world_size() -> tuple[int, int]:
    return global_rank() or 0, world_size() or 1


def _has_torch() -> bool:
    try:
        import_torch()
    except CaptureError:
        return False
    return True


def _default_folder(ranks: int) -> Path:
    """Return a fresh folder, or for a job one that all of its ranks choose alike, by the address at which they met."""
    parent = Path(DEFAULT_DIR).absolute()
    if ranks > 1:
        address = "-".join(os.environ.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
        return parent / "-".join(["watch", *re.findall(r"[A-Za-z0-9]+", address)])
    try:
        return fresh_folder(parent, "watch")
    except CaptureError:  # The writer will say why, and try again.
        return parent / "watch"
