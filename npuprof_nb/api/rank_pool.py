"""Where the ranks of a job are read if the user gives no executor."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from typing import Any, TypeVar

from npuprof_nb.support.workers import cores, processes

# Worker processes take about a second to start, so they pay only for more work than this.
_WORTH_WORKERS_S = 2.0
# The first tasks are slow, since they import what they need. The rest is judged only after so much work.
_TRIAL_S = 0.25

_Result = TypeVar("_Result")


class HereUntilSlow(Executor):
    """Does about so many `tasks` in the caller's own thread, and starts worker processes only if the rest is slow."""

    def __init__(self, tasks: int) -> None:
        self._tasks = tasks
        self._cores = cores()
        self._durations_s: list[float] = []
        self._workers: Executor | None = None
        self._cleanup = ExitStack()

    def submit(self, work: Callable[..., _Result], /, *arguments: Any, **options: Any) -> Future[_Result]:
        """Do a task at once, or hand it to the workers."""
        if self._workers is None and self._are_workers_worth_it():
            self._workers = self._cleanup.enter_context(processes())
        if self._workers is not None:
            return self._workers.submit(work, *arguments, **options)
        future: Future[_Result] = Future()
        began = time.perf_counter()
        try:
            future.set_result(work(*arguments, **options))
        except Exception as error:  # As in a worker, it is raised where the result is asked for.
            future.set_exception(error)
        self._durations_s.append(time.perf_counter() - began)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers, if there are any."""
        self._cleanup.close()

    def _are_workers_worth_it(self) -> bool:
        if sum(self._durations_s) < _TRIAL_S:
            return False
        rest_s = (self._tasks - len(self._durations_s)) * statistics.median(self._durations_s)
        return rest_s > _WORTH_WORKERS_S and self._cores > 1
