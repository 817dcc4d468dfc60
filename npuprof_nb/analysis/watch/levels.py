"""Cutting a series of step times into stretches of one level each, whatever spikes lie in them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Reals

# A cut is forced this often, so that a short stretch stands out in a long run, and a slow creep is followed.
_LONGEST = 256
_SHORTEST = 3
# A cut must take this much off the squared deviations of the logarithms: so many variances, and at least so much.
_GAIN_IN_VARIANCES = 16
_LEAST_GAIN = 0.02
_FIRST_STEPS = 200
# The median distance between two draws of a normal distribution, and its first quartile, in standard deviations
_MEDIAN_DISTANCE = 0.954
_QUARTILE_DISTANCE = 0.451
_ALLOWANCE = 1.25


class Level(NamedTuple):
    """The steps from `start` up to `stop`, and their typical time."""

    start: int
    stop: int
    time: float


def noise_of(times: Reals) -> float:
    """Return how much neighbouring steps differ, as a standard deviation of logarithms.

    Frequent long steps would inflate that. So the run's first steps count instead, or its most even ones, where those
    differ clearly less.
    """
    if len(times) < 2:
        return 0.0
    distances = np.abs(np.diff(np.log(times)))
    overall = np.median(distances) / _MEDIAN_DISTANCE
    at_first = np.median(distances[:_FIRST_STEPS]) / _MEDIAN_DISTANCE
    between_bursts = np.quantile(distances, 0.25) / _QUARTILE_DISTANCE
    return float(min(overall, _ALLOWANCE * at_first, _ALLOWANCE**2 * between_bursts))


def levels_of(times: Reals, noise: float) -> list[Level]:
    """Return stretches that tile the series, by cutting it again and again where its mean changes most."""
    sums = np.concatenate([[0.0], np.cumsum(np.log(_without_spikes(times)))])
    least_gain = max(_GAIN_IN_VARIANCES * noise**2, _LEAST_GAIN)
    pending = [(start, min(start + _LONGEST, len(times))) for start in range(0, len(times), _LONGEST)][::-1]
    levels = []
    while pending:
        start, stop = pending.pop()
        cut = _best_cut(sums[start : stop + 1], least_gain)
        if cut:
            pending += [(start + cut, stop), (start, start + cut)]
        else:
            levels.append(Level(start, stop, float(np.exp((sums[stop] - sums[start]) / (stop - start)))))
    return levels


def _without_spikes(times: Reals) -> Reals:
    """Return the median of each five steps, which removes one or two long ones and leaves an edge where it is."""
    if len(times) < 5:
        return np.full(len(times), np.median(times)) if len(times) else times
    padded = np.pad(times, 2, mode="reflect")
    padded[-2:] = np.median(times[-5:])  # A long step at the very end would count twice.
    return np.partition(np.lib.stride_tricks.sliding_window_view(padded, 5), 2, axis=1)[:, 2]


def _best_cut(sums: Reals, least_gain: float) -> int | None:
    """Return the number of steps before the best cut of a stretch, given its running sums, or None if none pays."""
    count = len(sums) - 1
    if count < 2 * _SHORTEST:
        return None
    before = np.arange(_SHORTEST, count - _SHORTEST + 1)
    deviations = sums[_SHORTEST : count - _SHORTEST + 1] - sums[0] - before * ((sums[-1] - sums[0]) / count)
    gains = deviations**2 * count / (before * (count - before))
    best = int(gains.argmax())
    return int(before[best]) if gains[best] > least_gain else None
