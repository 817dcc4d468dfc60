"""The step that a profile would have with some of its work faster."""

from __future__ import annotations

from collections.abc import Mapping

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.assumptions import assumptions
from npuprof_nb.analysis.replay.keys import RANGE_PREFIX, Keys, change_of
from npuprof_nb.analysis.replay.prediction import Prediction
from npuprof_nb.analysis.replay.replaying import Replay
from npuprof_nb.analysis.replay.speedups import in_words
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note


def what_if(analyses: Analyses, replay: Replay, speedups: Mapping[str, float]) -> Prediction:
    """Predict the mean step, if the work of each key were so many times as fast."""
    keys = Keys(analyses, replay.graph)
    work = {key: keys.work(key) for key in speedups}
    after = replay.of(change_of(work, speedups))
    notes = [_also_a_range(key) for key in speedups if keys.shadows_a_range(key)]
    notes += assumptions(analyses, replay, work, after)
    return Prediction(in_words(speedups), replay.baseline_us, after.step_us, replay.error, notes)


def _also_a_range(key: str) -> Note:
    return Note(
        "key_is_also_a_range",
        tr('"{key}" is taken as the kit\'s word. For your range, use "{prefix}{key}".', key=key, prefix=RANGE_PREFIX),
    )
