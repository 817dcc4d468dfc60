"""A watched run's step times and its heat map, drawn in characters for a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable

import pandas as pd

from npuprof_nb.analysis.watch.standouts import heat_scale, slowest_ranks
from npuprof_nb.model.units import duration

# The columns before a sketch, which hold its label
LABEL_WIDTH = 11
_MOST_RANKS = 8
# Each is from the lowest value to the highest, with its stand-in in ASCII.
_BARS = ("▁▂▃▄▅▆▇█", "_.:-=+*#")
_SHADES = ("·░▒▓█", ".:+*#")
# A full bar stands for this many times the lasting peak, so that a spike is taller than the rest.
_ROOM_FOR_SPIKES = 1.5


def sparkline(bins: pd.DataFrame, peak_us: float, encoding: str) -> list[str]:
    """Return the mean step of each bin as a bar, and a line that gives the scale."""
    full_us = _ROOM_FOR_SPIKES * peak_us
    bars = _writable(_BARS, encoding)
    scale = (
        f"steps {bins['step'].iloc[0]:,} to {bins['last_step'].iloc[-1]:,}; {bars[-1]} is {duration(full_us)} or more"
    )
    return [_line("Step time", _marks(bins["step_us"], 0, full_us, bars)), _line("", scale)]


def heat_map(heat: pd.DataFrame, has_waits: bool, blamed: list[int], encoding: str) -> list[str]:
    """Return a heading, a line of shades for each rank or for the slowest of many, and a line that gives the scale."""
    low_us, high_us = heat_scale(heat)
    shades = _writable(_SHADES, encoding)
    shown = slowest_ranks(heat, _MOST_RANKS, blamed)
    heading = "Time at work, without waits," if has_waits else "Step time"
    heading += " by rank" if len(shown) == len(heat) else f" of the slowest {len(shown)} of {len(heat):,} ranks"
    rows = [_line(f"rank {rank}", _marks(times, low_us, high_us, shades)) for rank, times in shown.iterrows()]
    scale = f"from step {heat.columns[0]:,}; {shades[0]} is {duration(low_us)} and {shades[-1]} is {duration(high_us)}"
    return [heading, *rows, _line("", scale)]


def _line(label: str, text: str) -> str:
    return f"{label:<{LABEL_WIDTH - 1}} {text}"


def _marks(values: Iterable[float], low: float, high: float, characters: str) -> str:
    """Return the character that is nearest to each value, or a space for one that is unknown."""
    last = len(characters) - 1
    places = (last * (value - low) / (high - low) for value in values)
    return "".join(" " if math.isnan(place) else characters[min(max(round(place), 0), last)] for place in places)


def _writable(alphabets: tuple[str, str], encoding: str) -> str:
    preferred, plain = alphabets
    try:
        preferred.encode(encoding)
    except UnicodeEncodeError:
        return plain
    return preferred
