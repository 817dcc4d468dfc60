"""What a slow capture shows beside the healthy one. Its file is in English, with the figures to word it anew."""

from __future__ import annotations

from pathlib import Path

import msgspec

from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.units import duration
from npuprof_nb.model.watching import EXPLANATION_FILE, VERSION, Explanation
from npuprof_nb.readers.record import read_stored

NO_HEALTHY_PROFILE = translatable("There is no healthy profile to set its profile against.")
NO_SLOWER = translatable("Under the profiler, these steps were no slower than the healthy ones.")
PARTS = {
    "computing": translatable("computing"),
    "exposed_communication": translatable("exposed communication"),
    "free": translatable("waiting for the host"),
}


class GrownPart(msgspec.Struct, kw_only=True):
    """The one of `PARTS` that has grown most, and any module or operator that stands out with `culprit_us` of that."""

    part: str
    delta_us: float
    module: str | None = None
    operator: str | None = None
    culprit_us: float = 0.0

    def in_words(self) -> str:
        """Return it as a sentence."""
        text = tr(
            "Under the profiler, {part} takes {time} more a step than when healthy",
            part=tr(PARTS.get(self.part, self.part)),
            time=duration(self.delta_us),
        )
        time = duration(self.culprit_us)
        if self.module:
            return tr("{growth}, {time} of it in the module {module}.", growth=text, time=time, module=self.module)
        if self.operator:
            return tr("{growth}, {time} of it in {operator}.", growth=text, time=time, operator=self.operator)
        return tr("{growth}.", growth=text)


class MeasuredExplanation(Explanation, kw_only=True):
    """An explanation with the figures of its text, if that has any."""

    grown: GrownPart | None = None


def read_explanation(capture: Path) -> str | None:
    """Return a capture's explanation in the present language, or None if it has none yet."""
    stored = read_stored(capture / EXPLANATION_FILE, MeasuredExplanation, VERSION)
    if stored is None:
        return None
    if stored.grown:
        return stored.grown.in_words()
    return tr(stored.text)
