"""What a replay predicts, of one profile or of a whole job."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuprof_nb.model.notes import Note

FIGURES = ("baseline_us", "step_us", "gain_us", "speedup", "replay_error")


@dataclass(frozen=True)
class Prediction:
    """The mean step as it was measured, and as it would be after a change.

    `change` says in a few words what was changed, such as ``matmul 2 times as fast``. `replay_error` is the share by
    which the replay of the unchanged step misses the measured one, and `notes` say what had to be assumed.
    """

    change: str
    baseline_us: float
    step_us: float
    replay_error: float
    notes: list[Note]

    @property
    def gain_us(self) -> float:
        """How much shorter the step becomes."""
        return self.baseline_us - self.step_us

    @property
    def speedup(self) -> float:
        """How many times as fast the step becomes."""
        if self.step_us == 0:
            return math.inf
        return self.baseline_us / self.step_us
