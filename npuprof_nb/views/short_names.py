"""Shortens a line of source without losing its file and its number."""

from __future__ import annotations

import re

from npuprof_nb.views import wording

# A diff's total of a function's lines has no number, as in ``model.py: forward (all lines)``.
_SOURCE = re.compile(r"(?P<path>.+?)(?P<line>\(\d+\)|(?<=\.py)): (?P<function>.*)")
_SEPARATOR = re.compile(r"[\\/]")
_ELLIPSIS = "..."
# Fewer characters of a file or a function, with the ellipsis, would tell nothing.
_LEAST_ROOM = 7


def short_source(text: object, width: int) -> str:
    """Cut a source such as ``pkg/model.py(12): forward`` to a width: first its folders, and then its function.

    The file's name is cut only if it does not fit alone with its line. Text that is no source loses its middle.
    """
    if not isinstance(text, str) or len(text) <= width:
        return wording.shorten(text, width)
    source = _SOURCE.fullmatch(wording.printable(text))
    if source is None:
        return wording.shorten(text, width)

    for separator in _SEPARATOR.finditer(source["path"]):
        if len(_ELLIPSIS) + len(text) - separator.start() <= width:
            return _ELLIPSIS + source.string[separator.start() :]

    file, line, function = _SEPARATOR.split(source["path"])[-1], source["line"], source["function"]
    room = width - len(f"{file}{line}: ")
    if room >= min(len(function), _LEAST_ROOM):
        return f"{file}{line}: {wording.shorten(function, room)}"
    room = width - len(line)
    if room >= min(len(file), _LEAST_ROOM):
        return wording.shorten(file, room) + line
    return wording.shorten(file + line, width)
