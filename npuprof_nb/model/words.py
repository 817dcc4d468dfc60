"""Names as runs of whole words, so that ``fill`` is found in ``MaskedFill`` and not in ``Prefill``.

A phrase is one or more neighbouring words, in lower case and run together. So the phrase ``rmsnorm`` is in ``RmsNorm``,
``RMSNorm``, ``rms_norm`` and ``rmsnorm2d``, wherever their authors saw the words end.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import accumulate

# A word is an acronym, a run of small letters with or without a capital, or a number. The V of a version is no part of
# the acronym before it, as in TopKV2.
_WORD = re.compile(r"[A-Z]+?(?=V\d|[A-Z][a-z])|[A-Z]?[a-z]+|[A-Z]+|\d+")
_MOST_WORDS_IN_A_PHRASE = 8
# A name also ends before these, as do Conv2DV2, ReduceMeanD, ReluGrad and add_kernel_0.
_AFTERTHOUGHT = re.compile(r"\d+|v|d|grad|backward|kernel")


def phrases(name: str) -> frozenset[str]:
    """Return a name's phrases. Those that begin it are there again after ``^``, and those that end it before ``$``."""
    words = [word.lower() for word in _WORD.findall(name)]
    earliest_end = len(words)
    while earliest_end > 1 and _AFTERTHOUGHT.fullmatch(words[earliest_end - 1]):
        earliest_end -= 1
    joined = "".join(words)
    bounds = [0, *accumulate(map(len, words))]
    found: set[str] = set()
    for length in range(1, min(_MOST_WORDS_IN_A_PHRASE, len(words)) + 1):
        in_order = [joined[start:end] for start, end in zip(bounds, bounds[length:], strict=False)]
        found.update(in_order, [f"^{in_order[0]}"])
        found.update(f"{phrase}$" for phrase in in_order[max(earliest_end - length, 0) :])
        if length >= earliest_end:
            found.add(f"^{in_order[0]}$")
    return frozenset(found)


@dataclass(frozen=True)
class Terms:
    """What to look for among a name's phrases: any one of some phrases, or any one of some combinations."""

    alone: frozenset[str]
    together: tuple[tuple[frozenset[str], ...], ...]

    @classmethod
    def parse(cls, text: str) -> Terms:
        """Read terms with spaces between them. ``a+b|c`` needs the phrase a, and also b or c."""
        alone = frozenset(term for term in text.split() if "+" not in term)
        combinations = [term.split("+") for term in text.split() if "+" in term]
        return cls(alone, tuple(tuple(frozenset(part.split("|")) for part in parts) for parts in combinations))

    def are_in(self, found: frozenset[str]) -> bool:
        """Tell whether one of the terms is among these phrases."""
        if self.alone & found:
            return True
        return any(all(choices & found for choices in parts) for parts in self.together)
