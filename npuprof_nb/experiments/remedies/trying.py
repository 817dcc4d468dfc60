"""The course of `tune`: capture, try each remedy alone, try the winners together, and choose the lines to paste."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from npuprof_nb.analysis.trials import proven, trials_table
from npuprof_nb.api.experiment import Experiment
from npuprof_nb.experiments.remedies import COMPILATION, FROZEN_GC, REMEDIES, garbage
from npuprof_nb.experiments.remedies.observing import observe
from npuprof_nb.experiments.remedies.pasting import joined
from npuprof_nb.experiments.remedies.remedy import Refusal, Remedy
from npuprof_nb.experiments.running import failure_in_words, measure, refuse_unfit_process
from npuprof_nb.experiments.variants import Variant
from npuprof_nb.model.language import listed, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.trials import Trial
from npuprof_nb.model.units import duration
from npuprof_nb.support.progress import tell

BASELINE = "baseline"
TOGETHER = "together"
_HEADING = "# `model` and `optimizer` stand for what was passed to tune.\n"
# The share of `seconds` for which the step is watched for a full garbage collection.
_WATCHED_SHARE = 0.1
# The reader is told once the timed step is under this share of the captured one.
_NOTABLY_SHORTER = 0.95


class Tuning:
    """The trials of the remedies for one step."""

    def __init__(
        self, step: Callable[[], object], model: Any, optimizer: Any, state: Sequence[object], seconds: float
    ) -> None:
        refuse_unfit_process()
        self._baseline = Variant(BASELINE, step)
        self._state = state
        self._seconds = seconds
        self._subject, self._gains_us, self._captured_step_us = observe(self._baseline, model, optimizer, state)
        self._lines: dict[Remedy, str] = {}
        self._untried: list[Remedy] = []
        self._notes: list[Note] = []
        self._steps_between_collections = 1

    def experiment(self, skipped: Collection[str]) -> Experiment:
        """Try all remedies but those of these names, and return their Experiment."""
        for remedy in REMEDIES:
            if remedy.name in skipped:
                self._untried.append(remedy)
            else:
                self._write(remedy)
        self._watch_the_collector()
        self._announce()
        variants = [self._variant(remedy.name, [remedy]) for remedy in self._lines if remedy is not FROZEN_GC]
        first = measure([self._baseline, *variants], state=self._state, seconds=self._seconds)
        trials = list(first.trials)
        if FROZEN_GC in self._lines:
            trials.append(self._frozen_trial(FROZEN_GC.name, [FROZEN_GC]))
        trials = self._with_predictions(trials)

        winning = set(proven(trials_table(trials))["name"])
        winners = [remedy for remedy in self._lines if remedy.name in winning]
        if len(winners) > 1:
            trials = self._with_together(trials, winners, [variant for variant in variants if variant.name in winning])
        chosen = self._chosen(trials, winners)
        self._note_the_unanswered()
        pieces = [f"# {remedy.name}\n{self._lines[remedy]}" for remedy in chosen]
        code = _HEADING + joined(*pieces) if pieces else ""
        return Experiment(replace(first, trials=trials, notes=[*first.notes, *self._notes]), code=code)

    def _write(self, remedy: Remedy) -> None:
        """Keep a remedy's lines, if it has any for this model."""
        try:
            if lines := remedy.write(self._subject):
                self._lines[remedy] = lines
        except Refusal as refusal:
            self._refuse(remedy, str(refusal))
        except Exception as error:  # A model can be made in any way, and the other remedies may still suit it.
            self._refuse(remedy, tr("the model could not be examined ({failure})", failure=failure_in_words(error)))

    def _refuse(self, remedy: Remedy, reason: str) -> None:
        self._untried.append(remedy)
        self._notes.append(
            Note("remedy_not_tried", tr("{remedy} was not tried: {reason}.", remedy=remedy.name, reason=reason))
        )

    def _watch_the_collector(self) -> None:
        """Give up on freezing unless full collections come often enough to be timed."""
        if FROZEN_GC not in self._lines:
            return
        seconds = _WATCHED_SHARE * self._seconds
        if steps := garbage.steps_between_collections(self._baseline.step, self._state, seconds):
            self._steps_between_collections = steps
            return
        del self._lines[FROZEN_GC]
        self._refuse(FROZEN_GC, tr("Python made no full garbage collection in {seconds:g} s of steps", seconds=seconds))

    def _announce(self) -> None:
        if not self._lines:
            return
        message = f"Trying {', '.join(remedy.name for remedy in self._lines)}."
        if COMPILATION in self._lines:
            message += " Compiling comes first, and can take minutes."
        tell(message)

    def _variant(self, name: str, remedies: Sequence[Remedy]) -> Variant:
        """Return the step under these remedies, of which each is applied on top of those before it."""
        model, optimizer = self._subject.model, self._subject.optimizer
        layers = [remedy.applying(self._lines[remedy], model, optimizer) for remedy in remedies]

        @contextmanager
        def applied() -> Iterator[None]:
            with ExitStack() as stack:
                for layer in layers:
                    stack.enter_context(layer())
                yield

        return Variant(name, self._baseline.step, applied)

    def _frozen_trial(self, name: str, remedies: Sequence[Remedy]) -> Trial:
        variant = self._variant(name, remedies)
        return garbage.trial_over(self._steps_between_collections, self._baseline, variant, self._state, self._seconds)

    def _with_together(self, trials: list[Trial], winners: list[Remedy], singles: list[Variant]) -> list[Trial]:
        """Return the trials and that of the winners as one variant.

        The single winners get more rounds beside it, since the best of several noisy figures is partly luck.
        """
        again = " That compiles once more." if COMPILATION in winners else ""
        tell(f"Trying {', '.join(remedy.name for remedy in winners)} together.{again}")
        unfrozen = self._variant(TOGETHER, [remedy for remedy in winners if remedy is not FROZEN_GC])
        if FROZEN_GC in winners:
            # The results are judged on one step, since over many the roundings grow apart.
            together = measure([self._baseline, unfrozen], state=self._state, seconds=0).trials[1]
            if not together.failure:
                together = replace(self._frozen_trial(TOGETHER, winners), agreement=together.agreement)
            return [*trials, together]
        second = measure([self._baseline, *singles, unfrozen], state=self._state, seconds=self._seconds)
        *repeats, together = second.trials[1:]
        more = {trial.name: trial for trial in repeats}
        return [*(_pooled(trial, more.get(trial.name)) for trial in trials), together]

    def _with_predictions(self, trials: list[Trial]) -> list[Trial]:
        """Give each trial the gain that its finding predicts, as the same share of a timed step that is shorter."""
        step_us = float(np.mean(trials[0].times_us))
        scale = min(1.0, step_us / self._captured_step_us)
        gains_us = {remedy.name: self._gains_us.get(remedy.predicted_by or "", math.nan) for remedy in self._lines}
        if scale < _NOTABLY_SHORTER and not all(map(math.isnan, gains_us.values())):
            text = tr(
                "The step took {captured} in the capture and {timed} when timed, so each predicted gain is scaled "
                "down to the same share of the step.",
                captured=duration(self._captured_step_us),
                timed=duration(step_us),
            )
            self._notes.append(Note("predictions_scaled", text))
        return [replace(trial, predicted_gain_us=scale * gains_us.get(trial.name, math.nan)) for trial in trials]

    def _chosen(self, trials: list[Trial], winners: list[Remedy]) -> list[Remedy]:
        """Return the remedies of the fastest row that is proven."""
        wins = proven(trials_table(trials))
        if wins.empty:
            text = tr("No remedy was shown to be faster with the same results, so there is nothing to paste.")
            self._notes.append(Note("nothing_to_paste", text))
            return []
        best = wins["name"].iloc[0]
        if best == TOGETHER:
            return winners
        if len(winners) > 1:
            text = tr(
                "The winners together were not shown to beat {best} with the same results, so the lines are its own.",
                best=best,
            )
            self._notes.append(Note("together_no_better", text))
        return [remedy for remedy in winners if remedy.name == best]

    def _note_the_unanswered(self) -> None:
        answered = {rule for remedy in [*self._lines, *self._untried] for rule in remedy.answers(self._subject)}
        if rules := [rule for rule in self._gains_us if rule not in answered]:
            text = tr(
                "tune has no remedy here for these findings: {rules}. A capture's advise() explains them.",
                rules=listed(rules),
            )
            self._notes.append(Note("finding_without_remedy", text))


def _pooled(trial: Trial, more: Trial | None) -> Trial:
    """Return a trial with the rounds of a later one of the same variant, or with its failure."""
    if more is None:
        return trial
    return replace(
        trial,
        times_us=[*trial.times_us, *more.times_us],
        baseline_us=[*trial.baseline_us, *more.baseline_us],
        failure=more.failure,
    )
