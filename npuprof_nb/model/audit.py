"""The outcome of checking a profile against itself."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import DAMAGE, Note

# From the lowest to the highest.
CONFIDENCES = ("none", "doubtful", "sure")


@dataclass(frozen=True)
class Outcome:
    """What one check found.

    Attributes
    ----------
    status
        ``ok``, ``skipped`` for lack of data, ``doubt``, or ``failed`` where the split cannot be trusted.
    detail
        What was found, with its figures. For a doubt or a failure it is a Note.
    reason
        For a doubt or a failure, a few words that complete "Doubtful, since" in a verdict.
    is_damage
        True where the files are at fault, rather than the run or the kit's knowledge.
    """

    status: str
    detail: str
    reason: str = ""
    is_damage: bool = False


def ok(detail: str) -> Outcome:
    """Return the outcome of a check that passed."""
    return Outcome("ok", detail)


def skipped(detail: str) -> Outcome:
    """Return the outcome of a check that lacked its data."""
    return Outcome("skipped", detail)


def doubt(reason: str, note: Note) -> Outcome:
    """Return the outcome of a check that found the files sound, but the verdict open to doubt."""
    return Outcome("doubt", note, reason)


def damage(reason: str, note: Note, *, spoils_the_split: bool = False) -> Outcome:
    """Return the outcome of a check that found the files damaged or at odds with themselves."""
    if spoils_the_split:
        return Outcome("failed", note, reason, is_damage=True)
    return Outcome("doubt", note, reason, is_damage=True)


def noted_damage(note: Note) -> Outcome:
    """Return the outcome for a reader's note whose code is among `DAMAGE`."""
    meaning = DAMAGE[note.code]
    return damage(tr(meaning.reason), note, spoils_the_split=meaning.spoils_the_split)


@dataclass(frozen=True)
class Audit:
    """The outcome of each check, by its name."""

    outcomes: dict[str, Outcome]

    @property
    def problems(self) -> list[Outcome]:
        """The failures, and then the doubts."""
        return [each for status in ("failed", "doubt") for each in self.outcomes.values() if each.status == status]

    @property
    def confidence(self) -> str:
        """``sure``, ``doubtful``, or ``none`` where a check failed."""
        if not self.problems:
            return "sure"
        if self.problems[0].status == "failed":
            return "none"
        return "doubtful"

    @property
    def notes(self) -> list[Note]:
        """The details of the `problems`."""
        return [each.detail for each in self.problems if isinstance(each.detail, Note)]

    def table(self) -> pd.DataFrame:
        """Return the check, status and detail of each outcome."""
        rows = [(check, each.status, str(each.detail)) for check, each in self.outcomes.items()]
        return pd.DataFrame(rows, columns=["check", "status", "detail"]).astype(TEXT)
