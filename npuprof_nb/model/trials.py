"""What an experiment measured, before any of it is judged or worded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from npuprof_nb.model.notes import Note


@dataclass(frozen=True)
class Agreement:
    """How a variant's results compare with the baseline's.

    Attributes
    ----------
    max_error
        The largest error that was seen, as a share of the baseline's value.
    remark
        What differs, why nothing was checked, or what had to be allowed for. It is one or more sentences.
    """

    outputs: Literal["same", "differ", "unchecked"] = "unchecked"
    max_error: float = math.nan
    remark: str | None = None


@dataclass(frozen=True)
class Trial:
    """What was measured of one variant.

    Attributes
    ----------
    times_us, baseline_us
        The mean step in each round that the variant ran in, and the baseline's in the same rounds.
    failure
        The error that ended it, in one line.
    predicted_gain_us
        The gain per step that the advice expected, where the variant is a remedy.
    """

    name: str
    times_us: Sequence[float] = ()
    baseline_us: Sequence[float] = ()
    failure: str | None = None
    agreement: Agreement = Agreement()
    peak_bytes: float = math.nan
    predicted_gain_us: float = math.nan


@dataclass(frozen=True)
class Measurements:
    """The trials of one experiment, of which the first is the baseline's.

    Attributes
    ----------
    facts
        Short phrases on how and where they were measured, such as the device.
    is_per_work
        Whether each time is for the work of one step of the baseline, and not for a step of the variant's own.
    """

    trials: list[Trial]
    facts: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    is_per_work: bool = False
