"""From the launches of each setting to the measurements that an Experiment shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import fmean

from npuprof_nb.experiments.programs.handover import Timing
from npuprof_nb.experiments.programs.plan import Plan
from npuprof_nb.experiments.programs.rounds import Series
from npuprof_nb.experiments.programs.settings import Grid
from npuprof_nb.experiments.programs.weights import agreement
from npuprof_nb.model.language import listed, tr, tr_count
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.trials import Measurements, Trial
from npuprof_nb.model.units import duration


def measurements(all_series: list[Series], grid: Grid, plan: Plan) -> Measurements:
    """Return a trial for each setting, with the facts and the notes. The first is the baseline."""
    baseline = all_series[0]
    timed = [series for series in all_series if not series.failure]
    notes = [*_on_work(timed, grid), *_on_steps(timed, plan), *_on_processes(timed)]
    facts = _facts(baseline, grid, plan)
    trials = [_trial(series, baseline) for series in all_series]
    return Measurements(trials, facts, distinct(notes), is_per_work=bool(grid.per))


def _trial(series: Series, baseline: Series) -> Trial:
    if series.failure:
        return Trial(series.setting.name, failure=series.failure)
    samples = ([timings[0].weights for timings in each.launches] for each in (baseline, series))
    return Trial(
        series.setting.name,
        times_us=series.times_us(baseline.setting.work),
        baseline_us=baseline.steps_us[: len(series.launches)],
        agreement=agreement(*samples, is_same_work=series.setting.work == baseline.setting.work),
        peak_bytes=_peak_bytes(series, _first(baseline).card),
    )


def _first(series: Series) -> Timing:
    """Return the timing of the lowest rank in the first launch."""
    return series.launches[0][0]


def _timings(series: Series) -> list[Timing]:
    return [timing for timings in series.launches for timing in timings]


def _peak_bytes(series: Series, card: str | None) -> float:
    """Return the highest peak of any process, in the same kind of memory as the baseline's."""
    peaks = [timing.peak_bytes for timing in _timings(series) if timing.card == card and timing.peak_bytes]
    return max(peaks, default=math.nan)


def _facts(baseline: Series, grid: Grid, plan: Plan) -> list[str]:
    first = _first(baseline)
    facts = [
        first.card or "CPU",
        tr("a step is {kind}", kind=first.kind),
        tr("{steps:,} timed after {warmup} of warm-up", steps=baseline.steps, warmup=plan.warmup),
    ]
    if grid.per:
        facts.append(tr("times are for the baseline's work"))
    elif grid.possible_amounts:
        facts.append(tr("times are per step, not per sample"))
    if (processes := len(baseline.launches[0])) > 1:
        facts.append(tr("the slowest of {processes} processes", processes=processes))
    if first.card:
        return [*facts, tr("memory is the allocator's peak")]
    return [*facts, tr("memory is the process's peak resident size")]


def _on_work(timed: list[Series], grid: Grid) -> Iterator[Note]:
    """Say what the times are of, where the settings' steps do or may do different amounts of work."""
    if grid.per:
        steps = listed(
            tr("{time} with {setting}", time=duration(fmean(series.steps_us)), setting=series.setting.name)
            for series in timed
        )
        yield Note(
            "times_per_work",
            tr(
                "Each time is for the work of one step of the baseline ({names} = {work:g}), so the speed-ups are in "
                "throughput. A whole step took {times}.",
                names=" x ".join(grid.per),
                work=timed[0].setting.work,
                times=steps,
            ),
        )
    for name in grid.possible_amounts:
        yield Note(
            "work_may_differ",
            tr(
                "The verdicts are per step. If {name} sets how much a step does, as a batch size would, a longer step "
                "is not a slower program: add --per {name} to compare throughput.",
                name=name,
            ),
        )


def _on_steps(timed: list[Series], plan: Plan) -> Iterator[Note]:
    """Say where the steps are not those that were asked for, or not alike."""
    baseline = timed[0]
    if _first(baseline).kind.model and plan.step == "auto":
        text = tr(
            "A step is {kind}. If the program trains later on, pass --step optimizer.", kind=_first(baseline).kind
        )
        yield Note("forward_steps", text)
    for code in _first(baseline).notes:  # Their own words are for a capture, which has prof.step() to call.
        if code == "other_optimizers":
            yield Note(
                "other_optimizers", tr("Steps followed the first optimizer, although another stepped far more often.")
            )
        if code == "steps_missed":
            yield Note(
                "steps_missed", tr("Some steps ended within other work and were not counted, so steps seem longer.")
            )
    for series in timed:
        name = series.setting.name
        if series.steps != (plan.steps or baseline.steps):
            text = tr_count(
                series.steps or 0,
                "With {setting} the program ends after {count:,} timed step.",
                "With {setting} the program ends after {count:,} timed steps.",
                setting=name,
            )
            yield Note("loop_ended_early", text)
        if (kind := _first(series).kind).model != _first(baseline).kind.model:
            yield Note(
                "forward_steps",
                tr(
                    "With {setting} a step is {kind}, and not {baseline_kind}.",
                    setting=name,
                    kind=kind,
                    baseline_kind=_first(baseline).kind,
                ),
            )
        if any(timing.graphs_compiled for timing in _timings(series)):
            text = tr(
                "With {setting} torch.compile compiled during the timed steps. Raise --warmup to leave that out.",
                setting=name,
            )
            yield Note("compiled_while_timed", text)


def _on_processes(timed: list[Series]) -> Iterator[Note]:
    for series in timed:
        fewest, started = min(map(len, series.launches)), _first(series).local_ranks
        if fewest < started:
            text = tr(
                "With {setting} only {finished} of {started} ranks finished their steps, and were timed.",
                setting=series.setting.name,
                finished=fewest,
                started=started,
            )
            yield Note("ranks_not_timed", text)
