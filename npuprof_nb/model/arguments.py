"""Checks of a caller's arguments, with errors that say what is allowed."""

from __future__ import annotations

import numbers
from collections.abc import Collection
from difflib import get_close_matches

from npuprof_nb.errors import OptionError


def choose(what: str, value: object, allowed: Collection[str]) -> str:
    """Return the member of `allowed` that `value` spells, in any case, or raise OptionError."""
    spellings = {name.lower(): name for name in allowed}
    given = str(value).lower()
    if given in spellings:
        return spellings[given]
    raise OptionError(f"{what} must be one of {', '.join(allowed)}, not {value!r}.{did_you_mean(given, allowed)}")


def did_you_mean(given: str, known: Collection[str]) -> str:
    """Return a sentence that suggests the closest name, with a space before it. It is empty if none is close."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(given.lower(), spellings, n=1)
    if not close:
        return ""
    return f" Did you mean {spellings[close[0]]}?"


def number_within(what: str, value: object, least: float, most: float) -> float:
    """Return `value` as a float, or raise OptionError if it is not a number from `least` to `most`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and least <= float(value) <= most:
        return float(value)
    if most == float("inf"):
        raise OptionError(f"{what} must be a number of at least {least:g}, not {value!r}.")
    raise OptionError(f"{what} must be a number from {least:g} to {most:g}, not {value!r}.")


def whole_number(what: str, value: object, least: int) -> int:
    """Return `value` as an int, or raise OptionError if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
