"""The cheaper forms in which a table can be asked for. The table registry says which table has which."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Part:
    """The least that a caller needs of a table. Files that cannot spare the rest give the whole table."""

    name: str
    columns: frozenset[str] = field(default=frozenset(), compare=False)

    def of(self, columns: Iterable[str]) -> Part:
        """Return this part, for these columns."""
        return replace(self, columns=frozenset(columns))


# Text may be categorical in it. Ask for it as SOME_COLUMNS.of(["name", "duration_us"]).
SOME_COLUMNS = Part("some columns")
CLOCK_ONLY = Part("the samples of the AI Core's clock")
ROUGH_STARTS = Part("start times that may be 1 us off")
WITHOUT_HOST = Part("what can be told without the host's events")

# The name of the clock's samples among the counters.
CLOCK = "AI Core Freq"
# A chip with two dies has a clock for each.
CLOCKS = frozenset([CLOCK, f"{CLOCK} Die 0", f"{CLOCK} Die 1"])
