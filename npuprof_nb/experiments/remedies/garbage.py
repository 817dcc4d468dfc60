"""The remedy for Python's full garbage collections, and how to time it fairly.

Short turns would not do. Freezing resets the collector's counts, and a full collection while frozen brings the
baseline's next one forward. So each turn starts right after a full collection, when the next is furthest away, and
lasts for as many steps as the next then takes to come.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from npuprof_nb.experiments import timing
from npuprof_nb.experiments.remedies.pasting import Applied, run
from npuprof_nb.experiments.remedies.remedy import Refusal, Subject
from npuprof_nb.experiments.running import measure
from npuprof_nb.experiments.state import Snapshot
from npuprof_nb.experiments.variants import Variant
from npuprof_nb.model.language import tr
from npuprof_nb.model.trials import Trial

_MOST_STEPS = 10_000


def frozen_gc(subject: Subject) -> str | None:
    """Keep all that exists by now out of later collections."""
    # The count alone does not tell, since Python 3.12 freezes some objects itself.
    if gc.get_freeze_count() and not any(found is sys.modules for found in gc.get_objects()):
        raise Refusal(tr("objects are frozen already, and undoing the trial would thaw those too"))
    return "import gc\n\ngc.collect()\ngc.freeze()\n"


def frozen(lines: str, model: Any, optimizer: Any) -> Applied:
    """Return what applies the lines, and thaws the objects again."""

    @contextmanager
    def applied() -> Iterator[None]:
        try:
            run(lines, model, optimizer)
            yield
        finally:
            gc.unfreeze()

    return applied


def _full_collections() -> int:
    return gc.get_stats()[-1]["collections"]


def steps_between_collections(step: Callable[[], object], state: Sequence[object], seconds: float) -> int | None:
    """Return how many steps lead from one full collection to the next, or None if that takes longer than `seconds`."""
    with Snapshot(state), Variant("baseline", step).turn():
        gc.collect()
        collections, start = _full_collections(), timing.clock()
        for steps in range(1, _MOST_STEPS):
            step()
            if _full_collections() > collections:
                return steps
            if timing.clock() - start >= seconds:
                break
    return None


def trial_over(steps: int, baseline: Variant, variant: Variant, state: Sequence[object], seconds: float) -> Trial:
    """Measure a variant that freezes, in turns of this many steps. The Trial's times are per step."""

    def stretch(step: Callable[[], object], *, clears_up: bool) -> object:
        for _ in range(steps):
            result = step()
        if clears_up:  # Its garbage would otherwise be freed outside its time.
            gc.collect()
        return result

    @contextmanager
    def after_a_collection(applied: Applied) -> Iterator[None]:
        with applied():
            gc.collect()
            yield

    stretched = [
        Variant(
            one.name, partial(stretch, one.step, clears_up=one is variant), partial(after_a_collection, one.applied)
        )
        for one in (baseline, variant)
    ]
    try:
        trial = measure(stretched, state=state, seconds=seconds).trials[1]
    finally:
        gc.collect()  # The collector counts its old objects anew, and so keeps its usual pace.
    return replace(
        trial,
        times_us=[time_us / steps for time_us in trial.times_us],
        baseline_us=[time_us / steps for time_us in trial.baseline_us],
    )
