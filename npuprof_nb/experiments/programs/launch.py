"""One launch of a program: starting it, waiting for its timed steps, and stopping it."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from npuprof_nb.capture.launch.environment import with_the_kit
from npuprof_nb.capture.launch.process_tree import is_alive
from npuprof_nb.capture.launch.reports import SETTINGS_VARIABLE, has_reports, take_reports
from npuprof_nb.capture.shield import deferred_interrupt
from npuprof_nb.experiments.programs.failures import LaunchError, last_exception, last_lines, why_it_ended
from npuprof_nb.experiments.programs.handover import OPTIMIZER_STEP, Request, Timing, read_timings
from npuprof_nb.experiments.programs.stopping import kill_all, members
from npuprof_nb.model.language import sentences, tr, tr_count, translatable

_IN_PROGRAM = "npuprof_nb.experiments.programs.in_program"
_OUTPUT_FILE = "output"
_TICK_S = 0.2
# Once a rank is done, another that shows no progress is waited for this long, plus two steps.
_STRAGGLERS_S = 5
_NO_STEP = translatable(
    "No step was seen. A step is an optimizer's, or a call of the outermost nn.Module that no backward "
    "pass follows, on the main thread. To count every call, use --step forward. The program's Python must "
    "keep PYTHONPATH, and not be run with -E, -I or -S."
)


def launch(command: list[str], variables: Mapping[str, str], request: Request, timeout_s: float) -> list[Timing]:
    """Return the timing of each process that did the program's work, in the order of their ranks.

    Where the program ended after its warm-up but too soon, none of them has `steps`. Nothing of the launch is left
    afterwards, neither process nor file.

    Raises
    ------
    LaunchError
        If the program fails, has no step after its warm-up, or makes none for `timeout_s`.
    """
    with tempfile.TemporaryDirectory(prefix="npuprof-try-", ignore_cleanup_errors=True) as folder:
        settings = {"module_to_arm": _IN_PROGRAM, "dir": folder, "launcher": os.getpid()}
        variables = with_the_kit(variables, settings | {"request": msgspec.to_builtins(request)})
        mark = variables[SETTINGS_VARIABLE]
        process = None
        try:
            with deferred_interrupt():
                process = _start(command, variables, Path(folder, _OUTPUT_FILE))
            return _Watch(process, mark, Path(folder), request).wait(timeout_s)
        finally:
            if process:
                with deferred_interrupt():
                    kill_all(process, mark)


def _start(command: list[str], variables: Mapping[str, str], output_file: Path) -> subprocess.Popen[bytes]:
    """Start the program out of reach of the terminal's Ctrl-C, which it might answer by saving a checkpoint."""
    try:
        with output_file.open("ab") as output:
            return subprocess.Popen(
                command, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
    except OSError as error:
        raise LaunchError(tr("{program} cannot be started: {error}.", program=command[0], error=error), []) from error


def workers_among(timings: list[Timing]) -> list[Timing]:
    """Return the processes that have made steps. Where some train, those that only call a model are their helpers."""
    stepping = [timing for timing in timings if timing.steps_run]
    return [timing for timing in stepping if timing.kind == OPTIMIZER_STEP] or stepping


class _Watch:
    """Reads what a running launch hands over, until that settles its result."""

    def __init__(self, process: subprocess.Popen[bytes], mark: str, folder: Path, request: Request) -> None:
        self._process = process
        self._mark = mark
        self._folder = folder
        self._request = request

    def wait(self, timeout_s: float) -> list[Timing]:
        """Return the timings as soon as they are known, or raise LaunchError."""
        progress: list[tuple[int, int]] = []
        progressed_at = time.monotonic()
        while True:
            has_ended = self._has_ended()  # First, so that whatever it handed over before its end is read.
            workers = self._workers()
            if (latest := [(worker.pid, worker.steps_run) for worker in workers]) != progress:
                progress, progressed_at = latest, time.monotonic()
            quiet_s = time.monotonic() - progressed_at
            done = [worker for worker in workers if worker.is_final]
            if done and not self._awaits_other_ranks(workers, done, quiet_s):
                return done
            if has_ended:
                return self._of_ended_program(workers)
            if not done and quiet_s > timeout_s:
                return self._of_stalled_program(workers, timeout_s)
            time.sleep(_TICK_S)

    def _has_ended(self) -> bool:
        """Return whether the command has succeeded, and left no work running in the background."""
        return_code = self._process.poll()
        if return_code is None:
            return False
        if return_code != 0:
            raise self._error(why_it_ended(return_code, self._lines()))
        if workers := self._workers():
            return not any(is_alive(worker.pid) for worker in workers)
        return not members(self._process, self._mark)

    def _workers(self) -> list[Timing]:
        """Return what the workers have handed over so far, unless that tells of a failure."""
        if has_reports(self._folder):
            raise self._error(take_reports(self._folder)[0].problem)
        timings = read_timings(self._folder)
        for timing in timings:
            if timing.problem:
                raise self._error(timing.problem.splitlines()[0])
        workers = workers_among(timings)
        if any(worker.has_raised for worker in workers):  # Its script may hide that, as `| tee` does.
            raise self._error(why_it_ended(1, self._lines()))
        return workers

    def _awaits_other_ranks(self, workers: list[Timing], done: list[Timing], quiet_s: float) -> bool:
        if self._request.steps is None:  # The ranks of a rehearsal do not stop at the same step.
            return False
        is_behind = any(not worker.is_final and not worker.has_exited for worker in workers)
        has_not_begun = len(workers) < done[0].local_ranks
        return (is_behind or has_not_begun) and quiet_s < _STRAGGLERS_S + 2 * done[0].step_us / 1e6

    def _of_ended_program(self, workers: list[Timing]) -> list[Timing]:
        if not workers:
            raise self._error(last_exception(self._lines()) or tr(_NO_STEP))
        if not all(worker.has_exited for worker in workers):
            raise self._error(tr("It was killed or crashed during its steps, as when the host runs out of memory."))
        if timed := [worker for worker in workers if worker.steps]:
            return timed
        if warmed_up := [worker for worker in workers if worker.steps_run > self._request.warmup]:
            return warmed_up
        reason = tr_count(
            max(worker.steps_run for worker in workers),
            "It ended after {count} step, and the first {warmup} are warm-up. Let it run longer, or lower --warmup.",
            "It ended after {count} steps, and the first {warmup} are warm-up. Let it run longer, or lower --warmup.",
            warmup=self._request.warmup,
        )
        raise self._error(reason)

    def _of_stalled_program(self, workers: list[Timing], timeout_s: float) -> list[Timing]:
        """Return the timings of a model's calls, if the steps of a better kind that were awaited have not come."""
        timed = [worker for worker in workers if worker.steps]
        if timed and self._request.expected != OPTIMIZER_STEP:
            return timed
        reason = tr(
            "It made no step for {seconds:g} s, and was stopped. If it is only slow, raise --timeout.",
            seconds=timeout_s,
        )
        if not workers:
            reason = sentences(reason, tr("If it has no optimizer, --step forward counts each call of its model."))
        raise self._error(reason)

    def _lines(self) -> list[str]:
        return last_lines(self._folder / _OUTPUT_FILE)

    def _error(self, reason: str) -> LaunchError:
        return LaunchError(reason, self._lines())
