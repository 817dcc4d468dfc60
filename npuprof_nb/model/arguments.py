"""Checks of a caller's arguments, with errors that say what is allowed."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from difflib import get_close_matches

from npuprof_nb.errors import OptionError


def choose(what: str, value: object, allowed: Collection[str]) -> str:
    """The member of `allowed` that `value` spells, in any case."""
    spellings = {name.lower(): name for name in allowed}
    given = str(value).lower()
    if given in spellings:
        return spellings[given]
    raise OptionError(f"{what} must be one of {', '.join(allowed)}, not {value!r}.{did_you_mean(given, allowed)}")


def did_you_mean(given: str, known: Collection[str]) -> str:
    """A sentence, with a space before it, or nothing where no name is close."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(given.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]}?" if close else ""


def number_within(what: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        limits = f"of at least {least:g}" if most == float("inf") else f"from {least:g} to {most:g}"
        raise OptionError(f"{what} must be a number {limits}, not {value!r}.")
    return float(value)


def whole_number(what: str, value: object, least: int) -> int:
    """`value` as an int, provided that it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
