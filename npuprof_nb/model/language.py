"""The language of verdicts, findings, notes and pages.

Messages are written in English, and gettext's PO files in ``locale`` hold their translations. A message is a whole
sentence or label with named places, as in ``tr("Rank {rank} is slow.", rank=3)``, so that a language can reorder it.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any, Generic, TypeVar

ENGLISH = "en"
LANGUAGES = (ENGLISH, "zh")
# The setting is a variable of the environment, so that workers and launched programs follow it.
VARIABLE = "NPUPROF_LANG"
LOCALE_FOLDER = Path(__file__).with_name("locale")

_overruling: ContextVar[str | None] = ContextVar("language", default=None)
_Value = TypeVar("_Value")


def language() -> str:
    """Return the language in which messages are worded now."""
    return _overruling.get() or _named_by(os.environ.get(VARIABLE, ""))


def set_language(chosen: str | None) -> str | None:
    """Change the setting for this process and those that it starts, and return the earlier one. None unsets it."""
    earlier = os.environ.pop(VARIABLE, None)
    if chosen is not None:
        os.environ[VARIABLE] = chosen
    return earlier


@contextmanager
def speaking(chosen: str) -> Iterator[None]:
    """Word this thread's messages in a language until the block ends, whatever the setting is."""
    token = _overruling.set(chosen)
    try:
        yield
    finally:
        _overruling.reset(token)


def in_this_language(work: Callable[..., _Value]) -> Callable[..., _Value]:
    """Return a task that words its messages in the caller's language, in whichever thread or process it runs."""
    return partial(_call_speaking, language(), work)


def _call_speaking(chosen: str, work: Callable[..., _Value], *arguments: object) -> _Value:
    with speaking(chosen):
        return work(*arguments)


def tr(message: str, /, **values: object) -> str:
    """Return a message in the present language, with `values` in its places. Text that is no message stays as it is."""
    present = language()
    if present != ENGLISH:
        message = _translations(present).get(message, message)
    if not values:
        return message
    return message.format(**values)


def tr_count(count: float, one: str, many: str, /, **values: object) -> str:
    """Return the message for `one` thing or for `many`. `count` also fills the place ``{count}``.

    Chinese has one form for both, which is the translation of `many`.
    """
    if count == 1 and language() == ENGLISH:
        return tr(one, count=count, **values)
    return tr(many, count=count, **values)


def translatable(message: str) -> str:
    """Mark a constant as a message, and return it in English. Give it to `tr` where it is used."""
    return message


def sentences(*parts: str | None) -> str:
    """Join sentences as the present language does, and leave out the empty ones."""
    return ("" if language() == "zh" else " ").join(part for part in parts if part)


def listed(items: Iterable[object]) -> str:
    """Join the items of a list with the present language's comma."""
    return ("、" if language() == "zh" else ", ").join(map(str, items))


def with_and(items: Iterable[str]) -> str:
    """Join one or more names with "and"."""
    return reduce(lambda first, second: tr("{first} and {second}", first=first, second=second), items)


class cached_by_language(Generic[_Value]):
    """A cached property that holds words, and so keeps one value for each language."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        key = f"{self._compute.__name__} in {language()}"
        if key not in vars(instance):
            vars(instance)[key] = self._compute(instance)
        return vars(instance)[key]


@cache
def _named_by(setting: str) -> str:
    """Return the language of a setting such as ``zh_CN.UTF-8``. A slip must not end a capture, so it only warns."""
    name = re.split(r"[-_.]", setting.strip().lower())[0] or ENGLISH
    if name in LANGUAGES:
        return name
    warnings.warn(f"{VARIABLE} must be {' or '.join(LANGUAGES)}, not {setting!r}. English is used.", stacklevel=2)
    return ENGLISH


@cache
def _translations(chosen: str) -> dict[str, str]:
    import polib  # English does without it.

    files = sorted((LOCALE_FOLDER / chosen).glob("*.po"))
    return {entry.msgid: entry.msgstr for file in files for entry in polib.pofile(file).translated_entries()}
