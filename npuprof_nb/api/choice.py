"""The arguments of `select`, checked in themselves and against a profile's steps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.serving.table import WHERE_A_PHASE_SHOWS
from npuprof_nb.analysis.steps.whole import SERVING_PHASES
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import needs, received
from npuprof_nb.model.arguments import choose, number_within, shown, text_or_none, whole_number, whole_numbers
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.remedies import remedy_or_else

_PHASES = (*SERVING_PHASES, "train")
_MOST_IDS_LISTED = 20


@dataclass(frozen=True)
class Choice:
    """What `select` was given. Whatever is None narrows nothing."""

    steps: list[int] | None = None
    device: int | None = None
    phase: str | None = None
    range: str | None = None
    start_us: float | None = None
    end_us: float | None = None

    @classmethod
    def checked(
        cls, steps: object, device: object, phase: object, range_name: object, start_us: object, end_us: object
    ) -> Choice:
        """Return the choice, or raise OptionError for a value that no profile could take."""
        choice = cls(
            steps=None if steps is None else whole_numbers("steps", steps, 0),
            device=None if device is None else whole_number("device", device, 0),
            phase=None if phase is None else choose("phase", phase, _PHASES),
            range=text_or_none("range", range_name),
            start_us=None if start_us is None else number_within("start_us", start_us, 0, math.inf),
            end_us=None if end_us is None else number_within("end_us", end_us, 0, math.inf),
        )
        if choice.steps == []:
            raise OptionError("steps is empty. Give at least one step id, or None for all.")
        if choice.end_us is not None and choice.end_us <= (choice.start_us or 0):
            raise OptionError("end_us must be later than start_us.")
        return choice

    @property
    def names_steps(self) -> bool:
        """Whether it keeps only some of the steps."""
        return self.steps is not None or self.phase is not None

    @property
    def has_times(self) -> bool:
        """Whether it keeps only a stretch of the timeline."""
        return self.start_us is not None or self.end_us is not None

    @property
    def cuts_steps(self) -> bool:
        """Whether it can keep a part of a step."""
        return self.range is not None or self.has_times

    @property
    def part(self) -> str:
        """The words for the range and the time that it keeps."""
        if self.range is None:
            return self._time
        if not self.has_times:
            return tr("the range {range}", range=shown(self.range))
        return tr("the range {range} within {time}", range=shown(self.range), time=self._time)

    @property
    def _time(self) -> str:
        if self.end_us is None:
            return tr("the time from {start:,.1f} us to the end", start=self.start_us)
        if self.start_us is None:
            return tr("the time from the start to {end:,.1f} us", end=self.end_us)
        return tr("the time from {start:,.1f} us to {end:,.1f} us", start=self.start_us, end=self.end_us)

    def rows_of(self, steps: pd.DataFrame, info: Info) -> pd.DataFrame:
        """Return the rows of ``steps`` that have the chosen ids, phase and device, or refuse if there are none."""
        rows = steps
        if self.steps is not None:
            if_none = sentences(tr("This profile has no step ids."), _how_to_get_step_ids(info))
            _check_ids(steps["step"], self.steps, "step", if_none)
            rows = rows[rows["step"].isin(self.steps)]
        if self.phase is not None:
            _check_phase(steps["phase"], self.phase, info)
            rows = rows[rows["phase"].isin([self.phase])]
        if self.device is not None:
            self.check_device(steps["device"])
            rows = rows[rows["device"].isin([self.device])]
        if rows.empty and len(steps):
            raise OptionError("No step has the id, the phase and the device that were given. p.steps lists them.")
        return rows

    def check_device(self, devices: pd.Series) -> None:
        """Refuse a device that is not among these."""
        if self.device is not None:
            _check_ids(
                devices, [self.device], "device", tr("This profile has no device ids. It is of one device only.")
            )


def _how_to_get_step_ids(info: Info) -> str:
    own = remedy_or_else(
        info,
        needs.STEP_IDS,
        usual=tr("Capture with --level L1, and call prof.step()."),
        otherwise=tr("The profiler's step() must end each step."),
    )
    return own_or_asked(info, own, received.MARKED_STEPS)


def _check_ids(column: pd.Series, asked: list[int], what: str, if_none: str) -> None:
    """Refuse step or device ids that the profile does not have. `if_none` is what to say if it has none at all."""
    present = sorted(column.dropna().unique().tolist())
    if not present:
        raise MissingDataError(if_none)
    absent = sorted(set(asked) - set(present))
    if not absent:
        return
    listed = ", ".join(map(str, present))
    if len(present) > _MOST_IDS_LISTED:
        listed = f"{present[0]} to {present[-1]}"
    raise OptionError(f"This profile has no {what} {absent[0]}. Its {what}s are {listed}.")


def _check_phase(column: pd.Series, asked: str, info: Info) -> None:
    present = sorted(column.dropna().unique().tolist())
    if not present:
        how = remedy_or_else(
            info,
            needs.SHAPES,
            usual=tr("It takes an engine's marks, or the kernels' shapes, which --level L1 records."),
            otherwise=tr(WHERE_A_PHASE_SHOWS),
        )
        unknown = tr("The phase of this profile's steps is unknown.")
        raise MissingDataError(sentences(unknown, how, tr("Use select(steps=).")))
    if asked not in present:
        raise OptionError(f"This profile has no {asked} step. Its phases are {', '.join(present)}.")
