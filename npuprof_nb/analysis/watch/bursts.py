"""Slowdowns in which only every few steps are long, as when a loader with several workers cannot keep up.

The typical step hardly changes then, so the search by levels sees nothing, or only pieces.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from typing import TYPE_CHECKING

import numpy as np

from npuprof_nb.analysis.watch.causes import change_between
from npuprof_nb.analysis.watch.levels import noise_of
from npuprof_nb.analysis.watch.pace import PARTS, Pace
from npuprof_nb.analysis.watch.pauses import ALIKE, Pauses
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS, SlowdownSearch, Stretch, counts_as_slowdown
from npuprof_nb.model.intervals import runs_of

if TYPE_CHECKING:
    from npuprof_nb.model.columns import Flags, Integers, Reals

_FEWEST_BURSTS = 4
# A loader with this many workers makes every such step wait.
_LONGEST_GAP = 32
_LONGEST_BURST = 3
_LEAST_RATIO = 2
_DEVIATIONS = 4
_LEAST_US = 2e3
_REFERENCE_STEPS = 256
# Between bursts, steps take no more than this many times as long as before.
_CALM_RATIO = 1.5
_BLOCK_STEPS = 16
# Bursts that come at random may be this many of their mean gaps apart.
_LONGEST_UNEVEN_GAP = 8
# Where this share of a level's steps are long, they are the slowdown and no spikes within it.
_MOSTLY_BURSTS = 0.2


def with_bursts(search: SlowdownSearch, pauses: Pauses, noise: float, is_routine: Flags) -> list[Stretch]:
    """Return the search's slowdowns and those that come in bursts, in order. The latter replace their own pieces."""
    pace, found = pauses.pace, search.slowdowns
    for stretch in [*_new_bursts(pace, search.usual, noise, is_routine), *_longer_bursts(pace, is_routine)]:
        others = [each for each in found if each.stop <= stretch.start or stretch.stop <= each.start]
        overlapping = [each for each in found if stretch.start < each.stop and each.start < stretch.stop]
        if any(each.comes_in_bursts or each.count > stretch.count for each in overlapping):
            continue
        rows = burst_rows(pace, np.arange(stretch.start, stretch.stop), is_routine)
        stretch.reference = burst_rows(pace, stretch.reference, is_routine)
        change = change_between(pace, stretch.reference, pace, rows)
        is_calm_between = np.median(pace.time[rows]) < _CALM_RATIO * np.median(pace.time[stretch.reference])
        is_explained = sum((each.time - each.usual) * each.count for each in overlapping) > 0.7 * change.excess * len(
            rows
        )
        if is_calm_between and not is_explained and counts_as_slowdown(change, stretch.count):
            found = [*others, stretch]
    for stretch in found:
        if not stretch.comes_in_bursts and pauses.is_long[stretch.start : stretch.stop].mean() >= _MOSTLY_BURSTS:
            # Every other step is long, and the level may have missed the first or the last of them.
            stretch.comes_in_bursts = True
            stretch.start -= 2 * int(pauses.is_long[stretch.start - 2])
            stretch.stop = min(stretch.stop + 2 * int(pauses.is_long[stretch.stop :][:2].any()), len(pace))
    return sorted(found, key=lambda each: each.start)


def burst_rows(pace: Pace, rows: Integers, is_routine: Flags) -> Integers:
    """Return those of the rows that hold no routine, and are not far longer than even the bursts among them."""
    if not is_routine[rows].all():
        rows = rows[~is_routine[rows]]
    times = np.sort(pace.time[rows])
    return rows[pace.time[rows] <= ALIKE * times[-min(max(_FEWEST_BURSTS, len(rows) // (2 * _LONGEST_GAP)), len(rows))]]


def _new_bursts(pace: Pace, usual: Reals, noise: float, is_routine: Flags) -> Iterator[Stretch]:
    """Yield each chain of like bursts that come close together, where there were few such before."""
    excess = pace.time - usual
    is_long = (
        (pace.time > usual * max(_LEAST_RATIO, math.exp(_DEVIATIONS * noise))) & (excess > _LEAST_US) & ~is_routine
    )
    starts, stops = runs_of(is_long)
    is_short = stops - starts <= _LONGEST_BURST
    lost_before = np.concatenate([[0], np.cumsum(excess)])
    starts, stops = starts[is_short], stops[is_short]
    lost = lost_before[stops] - lost_before[starts]
    first_of_chains = np.flatnonzero(np.diff(starts, prepend=-2 * _LONGEST_GAP) > _LONGEST_GAP)
    lengths = np.diff(first_of_chains, append=len(starts))
    is_chain = lengths >= _FEWEST_BURSTS
    last_taken = -1
    for first, length in zip(first_of_chains[is_chain].tolist(), lengths[is_chain].tolist(), strict=True):
        if first <= last_taken:
            continue
        chain = np.arange(first, first + length)
        typical = min(np.quantile(lost[chain], 0.75), np.sort(lost[chain])[-_FEWEST_BURSTS])
        like = np.flatnonzero(lost * ALIKE >= typical)
        members = _whole_chain(np.intersect1d(chain, like), like, starts)
        last_taken = members[-1]
        if len(members) < _FEWEST_BURSTS:
            continue
        start, gap = int(starts[members[0]]), np.diff(starts[members]).mean()
        stop = min(int(starts[members[-1]] + gap), len(pace))
        earlier = like.searchsorted(members[0])
        if start >= _FEWEST_BURSTS * gap * (earlier + 1) and stop - start >= FEWEST_STEPS:
            yield _stretch(pace, start, stop, np.arange(max(start - _REFERENCE_STEPS, 0), start))


def _whole_chain(members: Integers, like: Integers, starts: Integers) -> Integers:
    """Return those of the like bursts that continue these at their own rate, which may be uneven."""
    gaps = np.diff(starts[members])
    is_even = (np.abs(gaps - np.median(gaps)) <= 1).mean() >= 0.6
    longest_gap = 2 * np.median(gaps) + 1 if is_even else _LONGEST_UNEVEN_GAP * gaps.mean()
    chain_numbers = np.cumsum(np.diff(starts[like], prepend=0) > longest_gap)
    # Within the chain as it was found, a gap is where a pause of another kind has taken a burst's place.
    close = np.flatnonzero(gaps <= longest_gap)
    first, last = chain_numbers[like.searchsorted(members[[close[0], close[-1] + 1]])]
    return like[(chain_numbers >= first) & (chain_numbers <= last)]


def _longer_bursts(pace: Pace, is_routine: Flags) -> Iterator[Stretch]:
    """Yield where the sums of blocks of steps have risen, as they do when bursts that were always there grow."""
    rows = np.flatnonzero(~is_routine)
    kept = rows[: len(rows) - len(rows) % _BLOCK_STEPS].reshape(-1, _BLOCK_STEPS)
    if len(kept) < 2 * FEWEST_STEPS:
        return
    firsts = Pace(*(getattr(pace, each.name)[kept[:, 0]] for each in fields(pace)))
    blocks = replace(firsts, **{name: getattr(pace, name)[kept].sum(axis=1) for name in ("time", *PARTS)})
    for slow in SlowdownSearch(blocks, noise_of(blocks.time), np.zeros(len(kept), bool)).slowdowns:
        stop = len(pace) if slow.stop == len(kept) else int(kept[slow.stop, 0])
        yield _stretch(pace, int(kept[slow.start, 0]), stop, kept[slow.reference].ravel())


def _stretch(pace: Pace, start: int, stop: int, reference: Integers) -> Stretch:
    time, usual = float(pace.time[start:stop].mean()), float(pace.time[reference].mean())
    return Stretch(start, stop, time, usual, reference, comes_in_bursts=True)
