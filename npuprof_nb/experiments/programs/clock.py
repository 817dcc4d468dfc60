"""Timing the steps of one process, with no profiler."""

from __future__ import annotations

import atexit
import gc
import math
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import torch

from npuprof_nb.capture.backends.base import global_rank
from npuprof_nb.capture.compilations import graphs_compiled
from npuprof_nb.capture.launch.sudden_ends import SuddenEnds
from npuprof_nb.experiments.devices import Card, cards_in_use, synchronize
from npuprof_nb.experiments.programs.handover import (
    OPTIMIZER_STEP,
    Request,
    StepKind,
    Timing,
    WeightSample,
    write_timing,
)
from npuprof_nb.experiments.programs.readings import peak_memory, sample_weights

if TYPE_CHECKING:
    from npuprof_nb.capture.stepping.torch_steps import TorchSteps

# A rehearsal times at least this many steps, and for at least this long.
_ENOUGH_STEPS = 5
_ENOUGH_S = 2.0
# A model's calls are taken for the steps once no larger model has been called for this long.
_SETTLING_S = 2.0
_SIGN_OF_LIFE_S = 1.0


class StepClock:
    """Times the steps that follow the warm-up as one stretch, and then holds the process still until it is killed.

    The device is waited for only at both ends of the stretch, so that the host runs ahead of it as it always does.
    """

    is_scheduled = True
    _follower: TorchSteps

    def __init__(self, request: Request, folder: Path, launcher_pid: int) -> None:
        self._request = request
        self._folder = folder
        self._launcher_pid = launcher_pid
        self._pid = os.getpid()
        self._hooks = ExitStack()
        self._first_step_at = self._began_at = self._written_at = 0.0
        self._graphs_before = 0
        self._cards: list[Card] = []
        self._first_weights: list[float] = []
        self._may_be_preparation = False
        self.steps_are_provisional = False
        self.take_back_steps()

    def start(self) -> None:
        """Follow the program's steps from now on."""
        try:
            from npuprof_nb.capture.stepping.torch_steps import TorchSteps  # It takes seconds.

            sudden_ends = SuddenEnds(self._exiting)
            sudden_ends.watch()
            self._hooks.callback(sudden_ends.close)
            atexit.register(lambda: self._exiting(getattr(sys, "last_type", None)))
            self._follower = TorchSteps(self, self._request.step)
            self._hooks.enter_context(self._follower)
        except Exception as error:
            self._fail(error)

    def close(self) -> None:
        """Follow them no more."""
        self._hooks.close()

    @property
    def steps_run(self) -> int:
        """The number of steps that have ended, those of the warm-up included."""
        return self._timing.steps_run

    def take_back_steps(self) -> None:
        """Forget the steps that have ended."""
        self._timing = Timing(pid=self._pid)

    def start_over(self) -> None:
        """Forget the steps that have ended, and end the first one here."""
        self.take_back_steps()
        self.step()

    def step(self, *, synchronize: bool = False) -> None:
        """End a step. Those of a forked child, such as a data loader's worker, are not this process's."""
        if os.getpid() != self._pid:
            return
        try:
            if not self._timing.steps:
                self._count_step()
            if self._timing.steps and self._are_the_programs_steps():
                self._timing.is_final = True
                self._write()
                self._wait_to_be_killed()
        except Exception as error:
            self._fail(error)

    def _count_step(self) -> None:
        self._timing.steps_run += 1
        timed = self._timing.steps_run - self._request.warmup
        if self._timing.steps_run == 1:
            self._after_first_step()
        if timed == 0:
            self._begin_stretch()
        elif self._are_enough(timed):
            self._end_stretch(timed)
        elif time.perf_counter() - self._written_at > _SIGN_OF_LIFE_S:
            self._write()

    def _after_first_step(self) -> None:
        self._first_step_at = time.perf_counter()
        self._timing.rank = global_rank() or 0
        if (local_ranks := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():
            self._timing.local_ranks = int(local_ranks)
        if self.steps_are_provisional:
            self._timing.kind = StepKind(self._follower.model.name, self._follower.model.weights)
        _, self._first_weights = sample_weights(self._follower.optimizer)
        self._write()

    def _begin_stretch(self) -> None:
        sizes, weights = sample_weights(self._follower.optimizer)
        if weights and len(weights) == len(self._first_weights):
            self._timing.weights = WeightSample(sizes, self._first_weights, weights)
        self._graphs_before = graphs_compiled()
        self._write()
        self._cards = cards_in_use()
        synchronize(self._cards)
        self._began_at = time.perf_counter()

    def _are_enough(self, timed: int) -> bool:
        if self._request.steps is not None:
            return timed == self._request.steps
        return timed >= _ENOUGH_STEPS and time.perf_counter() - self._began_at >= _ENOUGH_S

    def _end_stretch(self, timed: int) -> None:
        synchronize(self._cards)
        timing = self._timing
        timing.step_us = (time.perf_counter() - self._began_at) * 1e6 / timed
        timing.steps = timed
        timing.card, timing.peak_bytes = peak_memory()
        if timing.weights and not all(map(math.isfinite, sample_weights(self._follower.optimizer)[1])):
            timing.weights = msgspec.structs.replace(timing.weights, stay_finite=False)
        timing.graphs_compiled = graphs_compiled() - self._graphs_before
        timing.notes = {note.code: str(note) for note in self._follower.notes()}
        self._may_be_preparation = self.steps_are_provisional and self._looks_like_preparation()
        self._write()

    def _are_the_programs_steps(self) -> bool:
        """Return whether no steps of a better kind are to be expected, such as training after a first evaluation."""
        if self._timing.kind in (OPTIMIZER_STEP, self._request.expected):
            return True
        return not self._may_be_preparation and time.perf_counter() - self._first_step_at >= _SETTLING_S

    def _looks_like_preparation(self) -> bool:
        """Return whether the model's calls may only prepare data, or precede training."""
        model = self._follower.model
        if not model.weights and isinstance(model.reference(), torch.nn.Module):
            return True
        if self._request.expected is not None:
            return self._request.expected == OPTIMIZER_STEP
        has_optimizer = any(issubclass(type(each), torch.optim.Optimizer) for each in gc.get_objects())
        return self._request.step == "auto" and has_optimizer

    def _exiting(self, cause: type[BaseException] | None) -> None:
        """Tell how far a process has come that ends before it is killed."""
        if os.getpid() == self._pid:
            self._timing.has_exited = True
            self._timing.has_raised = cause is not None and issubclass(cause, Exception)
            with suppress(OSError):
                self._write()

    def _fail(self, error: Exception) -> None:
        """Report a failure. The program must not run on, since nothing would stop it."""
        self._timing.problem = f"The steps could not be timed. {type(error).__name__}: {error}"
        with suppress(OSError):
            self._write()
        self._wait_to_be_killed()

    def _write(self) -> None:
        write_timing(self._folder, self._timing)
        self._written_at = time.perf_counter()

    def _wait_to_be_killed(self) -> None:
        """Never return, so that the program saves nothing. If the launching process is gone, die without its help."""
        try:
            while self._folder.exists():
                time.sleep(_SIGN_OF_LIFE_S)
                os.kill(self._launcher_pid, 0)
        finally:
            signal.raise_signal(signal.SIGKILL)
