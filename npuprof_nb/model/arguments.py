"""Checks of a caller's arguments, with errors that say what is allowed."""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from npuprof_nb.errors import OptionError

# An error shows at most this many characters of a value, and lists and the like of at most this many items.
_SHOWN_CHARACTERS = 60
_SHOWN_ITEMS = 4
_PLAIN_TYPES = (str, bytes, numbers.Number, type(None))
_LARGEST_WHOLE_NUMBER = 2**63 - 1
_LONGEST_PATH = 4096


def shown(value: object) -> str:
    """Return a value as an error shows it, on one short line: a plain one as it is written, and any other by type."""
    if isinstance(value, str | bytes):
        value = value[: _SHOWN_CHARACTERS + 1]
    if _is_plain(value):
        with suppress(ValueError):  # Python refuses to print a very long number.
            text = repr(value)
            if len(text) > _SHOWN_CHARACTERS:
                return f"{text[:_SHOWN_CHARACTERS]}..."
            return text
    name = type(value).__name__[:_SHOWN_CHARACTERS]
    article = "an" if name.lower().startswith(tuple("aeiou")) else "a"
    return f"{article} {name}"


def _is_plain(value: object) -> bool:
    """Return whether a value is a text, a number or None, or a short list, tuple, set or dict of those."""
    if not isinstance(value, list | tuple | set | dict):
        return isinstance(value, _PLAIN_TYPES)
    if len(value) > _SHOWN_ITEMS:
        return False
    items = list(value)
    if isinstance(value, dict):
        items += value.values()
    return all(isinstance(item, _PLAIN_TYPES) for item in items)


def choose(what: str, value: object, allowed: Collection[str]) -> str:
    """Return the member of `allowed` that `value` spells, in any case, or raise OptionError."""
    spellings = {name.lower(): name for name in allowed}
    hint = ""
    if isinstance(value, str):
        if value.lower() in spellings:
            return spellings[value.lower()]
        hint = did_you_mean(value, allowed)
    raise OptionError(f"{what} must be one of {', '.join(allowed)}, not {shown(value)}.{hint}")


def did_you_mean(given: str, known: Collection[str]) -> str:
    """Return a sentence that suggests the closest name, with a space before it. It is empty if none is close."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(given.lower(), spellings, n=1)
    if not close:
        return ""
    return f" Did you mean {spellings[close[0]]}?"


def number_within(what: str, value: object, least: float, most: float) -> float:
    """Return `value` as a float, or raise OptionError if it is not a number from `least` to `most`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            if least <= float(value) <= most:
                return float(value)
    if most == float("inf"):
        raise OptionError(f"{what} must be a number of at least {least:g}, not {shown(value)}.")
    raise OptionError(f"{what} must be a number from {least:g} to {most:g}, not {shown(value)}.")


def whole_number(what: str, value: object, least: int) -> int:
    """Return `value` as an int, or raise OptionError if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise OptionError(f"{what} must be a whole number of at least {least}, not {shown(value)}.")
    if int(value) > _LARGEST_WHOLE_NUMBER:
        raise OptionError(f"{what} is too large: {shown(value)}.")
    return int(value)


def whole_numbers(what: str, value: object, least: int) -> list[int]:
    """Return one whole number or several, sorted and each once, or raise OptionError as `whole_number` does."""
    is_one = isinstance(value, str | bytes | bytearray) or getattr(value, "ndim", 1) != 1
    if is_one or not isinstance(value, Iterable):
        return [whole_number(what, value, least)]
    return sorted({whole_number(what, item, least) for item in value})


def switch(what: str, value: object) -> bool:
    """Return `value` as a bool, or raise OptionError if it is not True, False or None, or a number in their place."""
    is_numpy_bool = type(value).__name__ in ("bool", "bool_")
    if value is None or is_numpy_bool or isinstance(value, numbers.Integral):
        return bool(value)
    raise OptionError(f"{what} must be True or False, not {shown(value)}.")


def text_or_none(what: str, value: object) -> str | None:
    """Return `value`, or raise OptionError if it is neither a text nor None."""
    if value is None or isinstance(value, str):
        return value
    raise OptionError(f"{what} must be a text, not {shown(value)}.")


def as_path(what: str, value: object, thing: str) -> Path:
    """Return `value` as a path with ``~`` expanded, or raise OptionError. `thing` says what it should name."""
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        if isinstance(text, str) and 0 < len(text) <= _LONGEST_PATH and "\0" not in text:
            return Path(os.path.expanduser(text))  # noqa: PTH111 - pathlib raises an error for an unknown user.
    raise OptionError(f"{what} must name {thing}, not {shown(value)}.")
