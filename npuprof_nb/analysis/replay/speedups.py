"""The factors that a user gives to a what-if: checking them, and putting them into words."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.language import listed, tr

# Work can be made up to this many times slower.
_SLOWEST = 1e6


def checked_speedups(faster: object) -> dict[str, float]:
    """Return the user's mapping from keys to factors, or raise OptionError."""
    if not isinstance(faster, Mapping):
        raise OptionError(f'what_if takes a dict such as {{"matmul": 2}}, not {shown(faster)}.')
    for key, factor in faster.items():
        if not isinstance(key, str):
            raise OptionError(f'A key of what_if must be a name, such as "matmul", not {shown(key)}.')
        if isinstance(factor, bool) or not isinstance(factor, numbers.Real) or not _as_float(factor) >= 1 / _SLOWEST:
            raise OptionError(
                f"The value of {shown(key)} says how many times faster it becomes. It must be a number above 0 "
                f"(from {1 / _SLOWEST:g}), or math.inf for work that is gone, not {shown(factor)}."
            )
    return {key: _as_float(factor) for key, factor in faster.items()}


def _as_float(factor: numbers.Real | float) -> float:
    try:
        return float(factor)
    except OverflowError:
        return -math.inf if factor < 0 else math.inf


def in_words(speedups: Mapping[str, float]) -> str:
    """Word the changes, as in ``matmul 2 times as fast and data loading gone``."""
    parts = [
        tr("{key} gone", key=key)
        if factor == math.inf
        else tr("{key} {factor:g} times as fast", key=key, factor=factor)
        for key, factor in speedups.items()
    ]
    if len(parts) < 2:
        return parts[0] if parts else tr("nothing changed")
    return tr("{changes} and {last_change}", changes=listed(parts[:-1]), last_change=parts[-1])
