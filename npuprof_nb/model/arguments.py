"""Checks of a caller's arguments, with errors that say what is allowed.

The errors follow the language, since the panel shows them. `shown`, `did_you_mean` and `as_path` stay English, as do
the sentences and phrases that their callers put around them.
"""

from __future__ import annotations

import numbers
import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TypeGuard

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import ENGLISH, listed, sentences, speaking, tr

# An error shows at most this many characters of a value, and lists and the like of at most this many items.
_SHOWN_CHARACTERS = 60
_SHOWN_ITEMS = 4
_PLAIN_TYPES = (str, bytes, numbers.Number, type(None))
_LARGEST_WHOLE_NUMBER = 2**63 - 1
_LONGEST_PATH = 4096


def shown(value: object) -> str:
    """Return a value as an error shows it, on one short line: a plain one as it is written, and any other by type."""
    with speaking(ENGLISH):
        return shown_in_language(value)


def shown_in_language(value: object) -> str:
    """Return what `shown` does, for a message that is translated."""
    if isinstance(value, str | bytes):
        value = value[: _SHOWN_CHARACTERS + 1]
    if _is_plain(value):
        with suppress(ValueError):  # Python refuses to print a very long number.
            text = repr(value)
            if len(text) > _SHOWN_CHARACTERS:
                return f"{text[:_SHOWN_CHARACTERS]}..."
            return text
    name = type(value).__name__[:_SHOWN_CHARACTERS]
    if name.lower().startswith(tuple("aeiou")):
        return tr("an {type}", type=name)
    return tr("a {type}", type=name)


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
        hint = suggestion(value, allowed)
    problem = tr(
        "{what} must be one of {allowed}, not {value}.",
        what=what,
        allowed=listed(allowed),
        value=shown_in_language(value),
    )
    raise OptionError(sentences(problem, hint))


def did_you_mean(given: str, known: Collection[str]) -> str:
    """Return `suggestion` in English, with a space before it unless it is empty."""
    with speaking(ENGLISH):
        return f" {suggestion(given, known)}".rstrip()


def suggestion(given: str, known: Collection[str]) -> str:
    """Return a sentence that suggests the closest name. It is empty if none is close."""
    spellings = {name.lower(): name for name in known}
    close = get_close_matches(given.lower(), spellings, n=1)
    if not close:
        return ""
    return tr("Did you mean {name}?", name=spellings[close[0]])


def number_within(what: str, value: object, least: float, most: float) -> float:
    """Return `value` as a float, or raise OptionError if it is not a number from `least` to `most`."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        with suppress(OverflowError):
            if least <= float(value) <= most:
                return float(value)
    places = {"what": what, "least": least, "most": most, "value": shown_in_language(value)}
    if most == float("inf"):
        raise OptionError(tr("{what} must be a number of at least {least:g}, not {value}.", **places))
    raise OptionError(tr("{what} must be a number from {least:g} to {most:g}, not {value}.", **places))


def whole_number(what: str, value: object, least: int) -> int:
    """Return `value` as an int, or raise OptionError if it is not a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        places = {"what": what, "least": least, "value": shown_in_language(value)}
        raise OptionError(tr("{what} must be a whole number of at least {least}, not {value}.", **places))
    if int(value) > _LARGEST_WHOLE_NUMBER:
        raise OptionError(tr("{what} is too large: {value}.", what=what, value=shown_in_language(value)))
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
    raise OptionError(tr("{what} must be True or False, not {value}.", what=what, value=shown_in_language(value)))


def text_or_none(what: str, value: object) -> str | None:
    """Return `value`, or raise OptionError if it is neither a text nor None."""
    if value is None or isinstance(value, str):
        return value
    raise OptionError(tr("{what} must be a text, not {value}.", what=what, value=shown_in_language(value)))


def as_path(what: str, value: object, thing: str) -> Path:
    """Return `value` as a path with ``~`` expanded, or raise OptionError. `thing` says what it should name."""
    if not is_path(value):
        raise OptionError(f"{what} must name {thing}, not {shown(value)}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - pathlib raises an error for an unknown user.


def is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    """Return whether a value can name a file or folder."""
    if not isinstance(value, str | os.PathLike):
        return False
    text = os.fspath(value)
    return isinstance(text, str) and 0 < len(text) <= _LONGEST_PATH and "\0" not in text
