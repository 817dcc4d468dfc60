"""Memory over time, thinned to what a picture can show, and split among those who hold it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.holders import require_known
from npuprof_nb.analysis.memory.ledger import UNTRACKED, Ledger, held_at
from npuprof_nb.model.columns import Integers

# The band of all holders that have none of their own
REST = "(all others)"
# From the bottom up. What lives longest lies lowest, so that it lies still.
_STACKED_ROLES = ("weights", "optimizer", "gradients", "activations", "other")
_MOST_BANDS = 7
# So many holders are followed over time, to choose those from.
_CANDIDATES = 32
# A holder that never has this share of the peak would be too thin to see.
_VISIBLE_SHARE = 0.005
# The time is cut into this many stretches, and a few records of each are kept.
_STRETCHES = 1000


@dataclass(frozen=True, kw_only=True)
class Course:
    """The course of one device's memory. A moment is an event of a snapshot's history, or else a time.

    Attributes
    ----------
    levels
        The allocated_bytes and reserved_bytes from each `moment` on. The peak of each is among them.
    origin
        The moment at which the axis is 0.
    steps
        The moments at which steps begin or end.
    failure
        The moment at which a request failed, if one did.
    bands
        Each holder's bytes in each row of `levels`, from the bottom up. They sum to what is allocated.
    """

    levels: pd.DataFrame
    counts_events: bool
    origin: int
    steps: Integers
    failure: int | None = None
    bands: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def peak_row(self) -> int:
        """The first row of `levels` in which the most is allocated."""
        return int(self.levels["allocated_bytes"].argmax())


def course_of_records(used: pd.DataFrame, step_starts: pd.Series, failure_ns: int | None) -> Course:
    """Return the course of a profiler's records over the whole capture, which may begin with a step."""
    levels = _thinned(used.assign(moment=used["time_ns"].to_numpy("int64")), with_lows=True)
    steps = step_starts.to_numpy("int64")
    origin = int(steps.min(initial=levels["moment"].iloc[0]))
    return Course(levels=levels, counts_events=False, origin=origin, steps=steps, failure=failure_ns)


def course_of_ledger(ledger: Ledger, by: str | None, failure: int | None) -> Course:
    """Return the course of a ledger that is not empty, with bands by one of `holders.GROUPINGS` if that is given."""
    levels = _thinned(ledger.levels, with_lows=by is None)
    first, last = (int(levels["moment"].iloc[row]) for row in (0, -1))
    bounds = ledger.steps.moments if ledger.steps.count else ledger.steps.moments[:0]
    course = Course(
        levels=levels,
        counts_events=ledger.counts_events,
        origin=0 if ledger.counts_events else first,
        steps=bounds[(bounds >= first) & (bounds <= last)],
        failure=failure,
    )
    if by is None:
        return course
    require_known(ledger, by)
    return replace(course, bands=_bands(ledger, by, levels))


def _thinned(levels: pd.DataFrame, *, with_lows: bool) -> pd.DataFrame:
    """Keep the highest record of each stretch, the last before a pause, and the one that reserves most.

    A line also shows how low the level falls in between. In a stack, that would only bleach the colours.
    """
    levels = levels[["moment", "allocated_bytes", "reserved_bytes"]].reset_index(drop=True)
    if len(levels) <= 4 * _STRETCHES:
        return levels
    elapsed = (levels["moment"] - levels["moment"].iloc[0]).to_numpy("int64")
    stretch = elapsed // (elapsed[-1] // _STRETCHES + 1)
    allocated = levels["allocated_bytes"].astype("int64").groupby(stretch)
    reserved = levels["reserved_bytes"].fillna(0).astype("int64")
    last = np.flatnonzero(np.diff(stretch, append=-1))
    before_a_pause = last[np.diff(stretch[last], append=-1) != 1]
    kept = [[0], allocated.idxmax(), [reserved.idxmax()], before_a_pause]
    if with_lows:
        kept += [allocated.idxmin(), reserved.groupby(stretch).idxmax(), last]
    return levels.iloc[np.unique(np.concatenate(kept))].reset_index(drop=True)


def _bands(ledger: Ledger, by: str, levels: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return what is untracked, what each of the largest holders has, and the rest. Empty bands are left out."""
    moments, allocated = levels["moment"].to_numpy(), levels["allocated_bytes"].to_numpy("float64")
    blocks = ledger.blocks.loc[ledger.blocks["source"] != UNTRACKED, [by, "size_bytes", "start", "end"]]
    names = list(_STACKED_ROLES) if by == "role" else _likely_largest(ledger, blocks, by)
    held = {name: held_at(blocks[blocks[by] == name], moments) for name in names}
    if by != "role":
        held = _largest(held, _VISIBLE_SHARE * ledger.peak_bytes)
    held[REST] = held_at(blocks[~blocks[by].isin(list(held))], moments)

    tracked = np.sum(list(held.values()), axis=0)
    # A profiler can time a block's release a little after the record of the level that followed it.
    fit = np.minimum(allocated / np.maximum(tracked, 1), 1)
    bands = {UNTRACKED: np.maximum(allocated - tracked, 0)} | {name: sizes * fit for name, sizes in held.items()}
    return {name: sizes for name, sizes in bands.items() if sizes.any()}


def _largest(held: dict[str, Integers], least_bytes: float) -> dict[str, Integers]:
    """Keep the few holders that ever hold most, in their order."""
    most = pd.Series({name: sizes.max() for name, sizes in held.items()}, dtype="int64")
    kept = most[most >= least_bytes].nlargest(_MOST_BANDS).index
    return {name: sizes for name, sizes in held.items() if name in kept}


def _likely_largest(ledger: Ledger, blocks: pd.DataFrame, by: str) -> list[str]:
    """Return those who hold most at the peak, in the end, on average or in one block. The steadiest come first."""
    first, last = ledger.span
    size, start, end = blocks["size_bytes"].to_numpy("float64"), blocks["start"].to_numpy(), blocks["end"].to_numpy()
    lifetime = (end.clip(first, last + 1) - start.clip(first, last + 1)) / (last + 1 - first)
    peak = ledger.peak_moment
    measures = {
        "at_the_peak": size * ((start <= peak) & (end > peak)),
        "in_the_end": size * (end > last),
        "mean": size * lifetime,
        "in_all": size,
    }
    by_holder = pd.DataFrame(measures, index=blocks.index).groupby(blocks[by], observed=True)
    totals = by_holder.sum().assign(one_block=by_holder["in_all"].max())
    most = totals.drop(columns="in_all").max(axis=1)
    largest = totals.loc[most.nlargest(_CANDIDATES).index]
    return (largest["mean"] / largest["in_all"]).sort_values(ascending=False, kind="stable").index.tolist()
