"""Which phases of serving two sides can be compared in, and each phase's latency and throughput on both."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from npuprof_nb.analysis.diff import roles
from npuprof_nb.analysis.diff.joining import both_sides, interleaved
from npuprof_nb.analysis.diff.side import Sides
from npuprof_nb.analysis.serving.table import WHERE_A_PHASE_SHOWS, serving_table
from npuprof_nb.analysis.steps.whole import SERVING_PHASES
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import listed, sentences, tr, with_and
from npuprof_nb.model.notes import Note
from npuprof_nb.model.remedies import remedy_or_else

_FIGURES = ["steps", "batch", "tokens", "median_us", "p99_us", "tokens_per_s"]
# Mean batches or tokens within this share of the larger one count as equal.
LOAD_TOLERANCE = 0.05


@dataclass(frozen=True)
class Phases:
    """The phases of each side's whole steps, that with the most time first. Both are empty unless a side serves.

    `infos` are those of the sides by their roles, for the remedy.
    """

    ours: list[str]
    theirs: list[str]
    infos: Mapping[str, Info] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, sides: Sides) -> Phases:
        """Take the phases from the sides' steps."""
        ours, theirs = (side.analyses.basis for side in sides)
        if ours.serves or theirs.serves:
            return cls(ours.phases, theirs.phases, {side.role: side.info for side in sides})
        return cls([], [])

    @property
    def shared(self) -> list[str]:
        """Those that both sides have, in the profile's order."""
        return [phase for phase in self.ours if phase in self.theirs]

    @property
    def role_without_phase(self) -> str | None:
        """The side whose steps are of an unknown phase, if the other serves."""
        if self.ours and not self.theirs:
            return "baseline"
        if self.theirs and not self.ours:
            return "profile"
        return None

    @property
    def obstacle(self) -> str | None:
        """Why no steps can be compared, as a clause, or None if some can."""
        if self.role_without_phase:
            known = self.ours or self.theirs
            if len(known) == 1:
                return None
            return tr(
                "the phase of {side}'s steps is unknown, and the other ran {steps}",
                side=roles.named(self.role_without_phase),
                steps=_listed(known),
            )
        if self.ours and not self.shared:
            return tr(
                "the profile ran only {ours}, and the baseline only {theirs}",
                ours=_listed(self.ours),
                theirs=_listed(self.theirs),
            )
        return None

    @property
    def remedy(self) -> str:
        """What to do where the sides share no phase."""
        if not self.role_without_phase:
            if any(info.origin.is_received for info in self.infos.values()):
                return received.ask_for(tr("profiles of both under the same requests"))
            return tr("Capture both under the same requests.")
        how = remedy_or_else(
            self.infos.get(self.role_without_phase),
            needs.SHAPES,
            usual=tr(
                "A phase shows in vLLM's or SGLang's ranges, or in the shapes of attention, which --level L1 records."
            ),
            otherwise=tr(WHERE_A_PHASE_SHOWS),
        )
        if self.obstacle:
            return sentences(how, tr("If you know it, narrow the other side with select(phase=)."))
        return how

    def notes(self) -> Iterator[Note]:
        """Yield a note on each phase that is not compared, or not surely with its like."""
        if self.obstacle:
            text = tr("No steps are compared, since {reason}.", reason=self.obstacle)
            yield Note("no_shared_phase", sentences(text, self.remedy))
        elif self.role_without_phase:
            text = tr(
                "{side}'s steps may not be {steps}, as the other's are.",
                side=roles.subject(self.role_without_phase),
                steps=_listed(self.ours or self.theirs),
            )
            yield Note("phase_unknown", sentences(text, self.remedy))
        else:
            for role, phases in (("profile", self.ours), ("baseline", self.theirs)):
                if alone := [phase for phase in phases if phase not in self.shared]:
                    text = tr(
                        "Only {side} ran {steps}, which are not compared.", side=roles.named(role), steps=_listed(alone)
                    )
                    yield Note("phase_on_one_side", text)


def _listed(phases: list[str]) -> str:
    return tr("{phases} steps", phases=with_and(phases))


def serving(sides: Sides) -> pd.DataFrame:
    """Compare the latency and the throughput of each phase that either side has."""
    tables = {}
    for side in sides:
        with suppress(MissingDataError):
            tables[side.role] = serving_table(side.analyses.serving_steps, side.info).set_index("phase")[_FIGURES]
    if not tables:
        with sides[0].named_in_errors():
            serving_table(sides[0].analyses.serving_steps, sides[0].info)  # It raises the error that says why.
    phases = [phase for phase in SERVING_PHASES if any(phase in table.index for table in tables.values())]
    absent = next(iter(tables.values())).iloc[:0]
    table = interleaved(*(tables.get(side.role, absent).reindex(phases) for side in sides))
    ours, theirs = table["median_us"], table["baseline_median_us"]
    table = table.assign(ratio=ours / theirs, delta_us=ours - theirs)
    return table.rename_axis("phase").reset_index().astype({"phase": TEXT})


def unequal_loads(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `serving` in which the two sides' steps differ in their batch or their tokens."""
    return table[_differs(table, "batch") | _differs(table, "tokens")]


def _differs(table: pd.DataFrame, column: str) -> pd.Series:
    ours, theirs = both_sides(column)
    return (table[ours] - table[theirs]).abs() > LOAD_TOLERANCE * table[[ours, theirs]].max(axis=1)


def load_notes(table: pd.DataFrame) -> Iterator[Note]:
    """Yield a warning for each phase of `serving` in which the two sides did not do as much in a step."""
    for row in unequal_loads(table).to_dict("records"):
        known = [column for column in ("batch", "tokens") if pd.notna(row[column] + row[f"baseline_{column}"])]
        loads = listed(f"{column} {_against(row, column)}" for column in known)
        text = tr("The {phase} steps are not the same work: {loads} in the baseline.", phase=row["phase"], loads=loads)
        if "tokens" in known:
            rates = _against(row, "tokens_per_s")
            text = sentences(text, tr("Their tokens a second are {rates}.", rates=rates))
        yield Note("load_differs", text)


def _against(row: dict[str, float], column: str) -> str:
    ours, theirs = (f"{row[name]:,.1f}".removesuffix(".0") for name in both_sides(column))
    return tr("{ours} against {theirs}", ours=ours, theirs=theirs)
