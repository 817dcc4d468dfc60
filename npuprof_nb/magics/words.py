"""Splitting a magic's line into words as a shell does, and filling a notebook's variables into them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from IPython.utils.text import DollarFormatter

from npuprof_nb.errors import OptionError

_PIECE = re.compile(
    r"""(?P<space>\s+)|'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*)"|\\(?P<escaped>.)|(?P<bare>[^\s'"\\]+)""",
    re.DOTALL,
)
_ESCAPED_IN_DOUBLE_QUOTES = re.compile(r"""\\(["\\$])""")
_NAME = r"[^\W\d]\w*"
# A variable, with any attributes and in braces also items. Doubled braces and dollars are matched to be passed over.
_VARIABLE = re.compile(
    rf"\{{\{{.*?\}}\}}|\$\$|\$?\{{(?P<braced>{_NAME}(?:\.\w+|\[\w+\])*)\}}|\$(?P<plain>{_NAME}(?:\.\w+)*)"
)


@dataclass(frozen=True)
class Word:
    """One word of a line: its pieces without their quotes, each with whether it was single-quoted or escaped."""

    pieces: list[tuple[str, bool]]

    @property
    def text(self) -> str:
        """The word without its quotes."""
        return "".join(text for text, _ in self.pieces)

    def as_flag(self, namespace: Mapping[str, Any]) -> str:
        """Expand ``{expression}`` and ``$name``, or raise OptionError. A value may hold spaces."""
        try:
            return DollarFormatter().vformat(self.text, (), {**os.environ, **namespace})
        except Exception as error:
            raise OptionError(
                f"{self.text!r} cannot be expanded: {error}. For a literal brace or $, write it twice."
            ) from error

    def as_argument(self, namespace: Mapping[str, Any]) -> str:
        """Fill in the variables that exist, outside single quotes. All else stays as it was typed, such as JSON."""
        texts = []
        for text, is_literal in self.pieces:
            if is_literal:
                texts.append(text)
            else:
                texts.append(_VARIABLE.sub(lambda found: _value_of(found, namespace), text))
        return "".join(texts)


def _value_of(found: re.Match[str], namespace: Mapping[str, Any]) -> str:
    """Return the value of a variable, or its text if there is none. Only a ``$`` also reaches the environment."""
    expression = found["braced"] or found["plain"]
    if expression is None:
        return found[0]
    variables = dict(namespace)
    if found[0].startswith("$"):
        variables = {**os.environ, **namespace}
    try:
        return str(eval(expression, {"__builtins__": {}}, variables))
    except Exception:
        return found[0]


def split_words(line: str) -> list[Word]:
    """Return the words of a line, up to one that begins with a ``#`` which is neither quoted nor escaped."""
    if os.name == "nt":
        line = line.replace("\\", "\0")  # Backslashes separate folders there, and escape nothing.
    words: list[Word] = []
    begins_a_word = True
    position = 0
    while position < len(line) and not (begins_a_word and line[position] == "#"):
        piece = _PIECE.match(line, position)
        if piece is None:
            cause = "No escaped character" if line[position] == "\\" else "No closing quotation"
            raise OptionError(f"The flags cannot be split: {cause}.")
        position = piece.end()
        if piece["space"] is None:
            if begins_a_word:
                words.append(Word([]))
            words[-1].pieces.extend((text.replace("\0", "\\"), is_literal) for text, is_literal in _unquoted(piece))
        begins_a_word = piece["space"] is not None
    return words


def _unquoted(piece: re.Match[str]) -> list[tuple[str, bool]]:
    """Return the texts in a piece of a word, each with whether it is literal."""
    if piece["double"] is not None:
        texts = _ESCAPED_IN_DOUBLE_QUOTES.split(piece["double"])  # Every second one was escaped.
        return [(text, position % 2 == 1) for position, text in enumerate(texts)]
    if piece["bare"] is not None:
        return [(piece["bare"], False)]
    return [(piece["single"] or piece["escaped"] or "", True)]
