"""Launching each setting in turn, round after round, until the intervals are tight or the time is up."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuprof_nb.analysis.trials import speedup
from npuprof_nb.errors import CaptureError
from npuprof_nb.experiments.order import balanced_orders
from npuprof_nb.experiments.programs.failures import LaunchError
from npuprof_nb.experiments.programs.handover import OPTIMIZER_STEP, Request, StepKind, Timing
from npuprof_nb.experiments.programs.plan import Plan
from npuprof_nb.experiments.programs.settings import Setting
from npuprof_nb.model.language import ENGLISH, language, speaking, tr
from npuprof_nb.support.progress import progress_bar

# It launches a setting once, and returns the timing of each of its working processes, or raises LaunchError.
Launcher = Callable[[Setting, Request], list[Timing]]


@dataclass(eq=False)
class Series:
    """The launches of one setting.

    Attributes
    ----------
    steps
        How many each launch times.
    launches
        The timings of its processes, for each round from the first until it was launched no more.
    """

    setting: Setting
    steps: int | None
    launches: list[list[Timing]] = field(default_factory=list)
    failure: str | None = None

    @property
    def steps_us(self) -> list[float]:
        """The mean step of each launch. A job goes at the pace of its slowest process."""
        return [max(timing.step_us for timing in timings) for timings in self.launches]

    def times_us(self, work: float) -> list[float]:
        """Return the time that each launch took for this much work."""
        return [step_us * work / self.setting.work for step_us in self.steps_us]


class Rounds:
    """The course of one ``npuprof try``. `series` holds what has been measured, also after an interrupt."""

    def __init__(
        self, settings: Sequence[Setting], plan: Plan, launcher: Launcher, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.series = [Series(setting, plan.steps) for setting in settings]
        self.was_interrupted = False
        self._baseline = self.series[0]
        self._plan = plan
        self._launcher = launcher
        self._clock = clock
        self._kind: StepKind | None = None

    def run(self) -> None:
        """Launch the settings. A failure of the baseline is a CaptureError. An interrupt keeps the whole rounds."""
        with progress_bar("Launching", total=len(self.series) * self._plan.rounds, unit="launch") as bar:
            try:
                self._run(bar)
            except KeyboardInterrupt:
                self.was_interrupted = True
            finally:
                bar.clear()  # By itself it does that only once it has moved.

    def _run(self, bar: Any) -> None:
        deadline = self._clock() + self._plan.seconds
        orders = balanced_orders(self.series)
        if self._plan.steps is None:
            bar.set_postfix_str("rehearsal")
            self._rehearse()
        while going := self._still_open():
            began = self._clock()
            rounds = len(self._baseline.launches)
            bar.total = bar.n + len(going) * max(2, self._plan.rounds - rounds)
            for order in (next(orders), next(orders)):  # The second is the reverse of the first.
                self._run_round([series for series in order if series in going], bar)
            now = self._clock()
            if rounds + 2 >= self._plan.rounds and now + (now - began) > deadline:
                return

    def _rehearse(self) -> None:
        """Launch the baseline once, to learn how many steps are enough."""
        timings = self._launch(self._baseline)
        steps = min(timing.steps_run for timing in timings) - self._plan.warmup
        for series in self.series:
            series.steps = steps

    def _still_open(self) -> list[Series]:
        """Return the settings that need more rounds, with the baseline, or none if no other does."""
        others = [series for series in self.series[1:] if not series.failure and not self._is_settled(series)]
        if not others and self._baseline.launches:
            return []
        return [self._baseline, *others]

    def _is_settled(self, series: Series) -> bool:
        rounds = len(series.launches)
        if rounds < self._plan.rounds:
            return False
        return speedup(self._baseline.steps_us[:rounds], series.times_us(self._baseline.setting.work)).is_tight

    def _run_round(self, order: list[Series], bar: Any) -> None:
        timed = []
        for series in order:
            if series.failure or (series is self._baseline and series.launches and self._have_all_failed(order)):
                continue
            bar.set_postfix_str(f"round {len(self._baseline.launches) + 1}, {series.setting.name}")
            if timings := self._timed(series):
                timed.append((series, timings))
            bar.update()
        for series, timings in timed:
            series.launches.append(timings)

    def _have_all_failed(self, order: list[Series]) -> bool:
        return all(series.failure for series in order if series is not self._baseline)

    def _timed(self, series: Series) -> list[Timing]:
        """Return the timings of one launch, or none after a failure.

        A program that ends too soon is launched again for the steps that it has. Only then is the device waited for
        after the last of them.
        """
        while (timings := self._launch(series)) and not timings[0].steps:
            assert series.steps is not None
            steps = min(timing.steps_run for timing in timings) - self._plan.warmup
            series.steps = min(steps, series.steps - 1)
        return timings

    def _launch(self, series: Series) -> list[Timing]:
        request = Request(warmup=self._plan.warmup, steps=series.steps, step=self._plan.step, expected=self._kind)
        try:
            # The baseline's failure becomes an error, which is in English. Another's becomes a note.
            with speaking(ENGLISH if series is self._baseline else language()):
                timings = self._launcher(series.setting, request)
                self._check_kind(series, timings[0].kind)
        except LaunchError as error:
            if series is self._baseline:
                raise CaptureError(_on_failed_baseline(series.setting, error)) from error
            series.failure = str(error)
            return []
        return timings

    def _check_kind(self, series: Series, kind: StepKind) -> None:
        """Raise LaunchError if a launch's steps cannot be set beside the baseline's. A setting may change the model."""
        if self._kind is None:
            self._kind = kind
        if kind == self._kind:
            return
        if series is self._baseline or OPTIMIZER_STEP in (kind, self._kind):
            reason = tr(
                "Its step was {kind}, and in the first launch {first}. Say with --step which is meant.",
                kind=kind,
                first=self._kind,
            )
            raise LaunchError(reason, [])


def _on_failed_baseline(setting: Setting, error: LaunchError) -> str:
    text = f"The baseline, {setting.name}, gave no timing, so there is nothing to compare with. {error}"
    if error.output:
        return f"{text}\n\nThe end of its output:\n{error.output}"
    return text
