"""A watched run's step times and its heat map, drawn in characters for a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable

import pandas as pd
from wcwidth import ljust

from npuprof_nb.analysis.watch.standouts import heat_scale, slowest_ranks
from npuprof_nb.model.language import tr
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
    scale = tr(
        "steps {first:,} to {last:,}; {mark} is {time} or more",
        first=bins["step"].iloc[0],
        last=bins["last_step"].iloc[-1],
        mark=bars[-1],
        time=duration(full_us),
    )
    return [_line(tr("Step time"), _marks(bins["step_us"], 0, full_us, bars)), _line("", scale)]


def heat_map(heat: pd.DataFrame, has_waits: bool, blamed: list[int], encoding: str) -> list[str]:
    """Return a heading, a line of shades for each rank or for the slowest of many, and a line that gives the scale."""
    low_us, high_us = heat_scale(heat)
    shades = _writable(_SHADES, encoding)
    shown = slowest_ranks(heat, _MOST_RANKS, blamed)
    figure = tr("Time at work, without waits,") if has_waits else tr("Step time")
    heading = tr("{figure} by rank", figure=figure)
    if len(shown) < len(heat):
        heading = tr(
            "{figure} of the slowest {shown} of {total:,} ranks", figure=figure, shown=len(shown), total=len(heat)
        )
    rows = [_line(f"rank {rank}", _marks(times, low_us, high_us, shades)) for rank, times in shown.iterrows()]
    scale = tr(
        "from step {step:,}; {palest} is {low} and {darkest} is {high}",
        step=heat.columns[0],
        palest=shades[0],
        low=duration(low_us),
        darkest=shades[-1],
        high=duration(high_us),
    )
    return [heading, *rows, _line("", scale)]


def _line(label: str, text: str) -> str:
    return f"{ljust(label, LABEL_WIDTH - 1)} {text}"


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
