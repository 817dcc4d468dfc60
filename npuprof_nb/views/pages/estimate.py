"""An estimate as a page and as plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from npuprof_nb.analysis.replay.prediction import FIGURES, Prediction
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration
from npuprof_nb.views import wording
from npuprof_nb.views.pages.page import Bar, Grid, Lines, Page, Part, Row

# A change of less than this share of the step is none.
_NEGLIGIBLE = 0.0005
_CHANGE_WIDTH = 300


def verdict(prediction: Prediction, info: Info) -> str:
    """Return what the change would do to the step, as a sentence."""
    change, whole = wording.shorten(prediction.change, _CHANGE_WIDTH), wording.the_whole(info)
    before, after, gain = map(duration, (prediction.baseline_us, prediction.step_us, abs(prediction.gain_us)))
    share = prediction.gain_us / prediction.baseline_us
    if abs(share) < _NEGLIGIBLE:
        return tr("With {change}, {whole} would stay at {before}.", change=change, whole=whole, before=before)
    if share > 0:
        return tr(
            "With {change}, {whole} would take {after} in place of {before}: {gain} less ({share:.1%}).",
            change=change,
            whole=whole,
            after=after,
            before=before,
            gain=gain,
            share=share,
        )
    return tr(
        "With {change}, {whole} would take {after} in place of {before}: {loss} more ({share:.1%}).",
        change=change,
        whole=whole,
        after=after,
        before=before,
        loss=gain,
        share=-share,
    )


def page(prediction: Prediction, info: Info, details: Sequence[Part] = ()) -> Page:
    """Lay out the verdict, the two step times, any `details`, and the notes."""
    longest_us = max(prediction.baseline_us, prediction.step_us)
    colour = wording.CHANGE_COLOURS["faster" if prediction.gain_us >= 0 else "slower"]
    measured_bar = Bar(prediction.baseline_us / longest_us, wording.COLOURS["free_us"])
    rows = [
        Row(tr("Recorded"), [f"{prediction.baseline_us:,.1f}"], [measured_bar]),
        Row(tr("Predicted"), [f"{prediction.step_us:,.1f}"], [Bar(prediction.step_us / longest_us, colour)]),
    ]
    facts = [
        tr("a prediction"),
        tr("the unchanged replay is off by {error}", error=wording.percent(prediction.replay_error)),
    ]
    if math.isfinite(prediction.speedup):
        facts.insert(1, tr("speedup {speedup:,.2f}", speedup=prediction.speedup))
    times = Grid(tr(wording.step_or_capture(info)).capitalize(), ["us"], rows)
    parts = [times, *details, Lines(prediction.notes, bullets=True)]
    return Page(verdict(prediction, info), facts, parts, wording.caveats(info))


def as_data(prediction: Prediction, info: Info) -> dict[str, Any]:
    """Return the estimate as values that JSON can hold, with None for whatever is unknown or infinite."""
    figures = {name: getattr(prediction, name) for name in FIGURES}
    return {
        "verdict": verdict(prediction, info),
        **{name: float(value) if math.isfinite(value) else None for name, value in figures.items()},
        "notes": [str(note) for note in prediction.notes],
    }
