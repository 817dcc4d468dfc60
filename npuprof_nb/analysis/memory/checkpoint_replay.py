"""Replays a ledger as if each call of one module were checkpointed.

Such a call keeps its input, and hands on its output. All else that it held for the backward pass is dropped as it
returns, and is there again from when the backward pass reaches it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER, Ledger, held_at
from npuprof_nb.analysis.memory.passes import passes_of
from npuprof_nb.model.columns import Integers

# An input or an output has at least this share of the size of the mean block that outlives a call. A norm's
# statistics have less.
_SIZEABLE = 1 / 256
# A call's input is looked for among so many allocations before it.
_LOOK_BACK = 16
NOT_HELD = -1


@dataclass(frozen=True)
class Replayed:
    """What checkpointing one module changes.

    Attributes
    ----------
    allocated_bytes
        What would be allocated at each of the ledger's levels.
    calls
        The usual number of calls that drop anything, for one backward pass.
    share_of_calls
        The share of all of its calls that do. The others are checkpointed already, or run without gradients.
    """

    allocated_bytes: Integers
    calls: int
    share_of_calls: float


def holding_passes(ledger: Ledger, cut_at: int | None) -> Integers:
    """Return for each block the backward pass until which it is held as an activation, or `NOT_HELD`.

    `cut_at` is the moment at which a failed request ended the code. What the last forward pass still held then counts
    as held for the backward pass that had begun, or was to come.
    """
    blocks, backward = ledger.blocks, passes_of(ledger.blocks, "backward")
    start, end = blocks["start"].to_numpy(), blocks["end"].to_numpy()
    is_forward = blocks["phase"].isin(["forward"]).to_numpy(bool) & (start > BEFORE)
    latest_pass = backward.first.searchsorted(end, "right") - 1
    holding = np.where(end <= np.append(backward.until, BEFORE)[latest_pass], latest_pass, NOT_HELD)
    if cut_at is not None:
        last_forward = start[is_forward].max(initial=BEFORE)
        began = backward.last[backward.last < last_forward].max(initial=BEFORE)
        last_pass = (backward.last < last_forward).sum()
        holding[end > cut_at] = np.where(start[end > cut_at] > began, last_pass, NOT_HELD)
    return np.where(is_forward & blocks["role"].isin(["activations"]).to_numpy(bool), holding, NOT_HELD)


def replayed(ledger: Ledger, own: pd.DataFrame, holding: Integers, cut_at: int | None) -> Replayed | None:
    """Replay the module whose `blocks_by_call` are `own`, or return None if its calls would drop nothing."""
    over = NEVER if cut_at is None else cut_at + 1
    own = own.assign(holding=holding[own.index], end=own["end"].clip(upper=over))
    rows = own.index.to_series().groupby(own["call"])
    first_row, last_row = rows.min().to_numpy(), rows.max().to_numpy()
    returns = np.append(ledger.blocks["start"].to_numpy(), over)[last_row + 1] - 1
    own = own.assign(first_row=first_row[own["call"]], returns=returns[own["call"]])

    dropped = _held_inside(own[own["end"] > own["returns"]])
    if dropped.empty:
        return None
    calls = _recomputed_calls(ledger, dropped, holding, cut_at)
    absent = dropped.assign(start=dropped["returns"], end=calls["recomputed"].loc[dropped["call"]].to_numpy())
    moments = ledger.levels["moment"].to_numpy()
    added = pd.concat([_kept_inputs(ledger.blocks, calls), _temporaries(ledger, calls)])
    change = held_at(added, moments) - held_at(absent[absent["start"] < absent["end"]], moments)
    return Replayed(
        allocated_bytes=ledger.levels["allocated_bytes"].to_numpy("int64") + change,
        calls=int(calls["holding"].value_counts().max()),
        share_of_calls=len(calls) / len(returns),
    )


def _held_inside(survivors: pd.DataFrame) -> pd.DataFrame:
    """Return those of the blocks that outlive their call which it holds for its backward pass, but for its output.

    The output is the first to be freed, by the code that uses it. What a later pass frees has been kept by the user.
    """
    survivors = survivors.assign(sizeable_bytes=_SIZEABLE * survivors.groupby("call")["size_bytes"].transform("mean"))
    sizeable = survivors[survivors["size_bytes"] >= survivors["sizeable_bytes"]]
    outputs = sizeable.iloc[::-1].groupby("call")["end"].idxmin()
    held = survivors[survivors["holding"] != NOT_HELD].drop(outputs, errors="ignore")
    return held[held["holding"] == held.groupby("call")["holding"].transform("min")]


def _recomputed_calls(ledger: Ledger, dropped: pd.DataFrame, holding: Integers, cut_at: int | None) -> pd.DataFrame:
    """Return the calls that drop blocks, with the moments at which each is `recomputed`, and is `done` with them.

    It is recomputed once the backward pass has freed the activation before its own, and at the latest as the operator
    runs that frees its first. Of the calls that a failed request left unfinished, the last counts as never dropped,
    since one call's worth has to fit.
    """
    calls = dropped.groupby("call").agg(
        first_row=("first_row", "first"),
        returns=("returns", "first"),
        holding=("holding", "max"),
        sizeable_bytes=("sizeable_bytes", "first"),
        dropped_bytes=("size_bytes", "sum"),
        needed=("end", "min"),
        done=("end", "max"),
    )
    start, needed = ledger.blocks["start"].to_numpy(), calls["needed"].to_numpy()
    releases = np.sort(np.append(ledger.blocks["end"].to_numpy()[holding != NOT_HELD], BEFORE))
    last_release, last_allocation = (each[each.searchsorted(needed) - 1] for each in (releases, start))
    recomputed = np.where(last_release > calls["returns"], np.minimum(last_release, last_allocation), last_allocation)
    if cut_at is not None:
        recomputed = np.where(needed > cut_at, NEVER, recomputed)
        recomputed[np.flatnonzero(calls["done"] > cut_at)[-1:]] = BEFORE
    return calls.assign(recomputed=recomputed)


def _kept_inputs(blocks: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """Return for how much longer each call keeps its input: the latest sizeable block alive as it begins."""
    start, end, size = (blocks[column].to_numpy("int64") for column in ("start", "end", "size_bytes"))
    first_row = calls["first_row"].to_numpy()[:, None]
    rows = np.maximum(first_row - np.arange(1, _LOOK_BACK + 1), 0)
    could_be = (end[rows] > start[first_row]) & (size[rows] >= calls["sizeable_bytes"].to_numpy("float64")[:, None])
    row = rows[np.arange(len(calls)), could_be.argmax(axis=1)]
    kept = pd.DataFrame({"start": end[row], "end": calls["done"].to_numpy(), "size_bytes": size[row]}, index=row)
    kept = kept[could_be.any(axis=1) & (kept["start"] < kept["end"])]
    return kept[~kept.index.duplicated()]


def _temporaries(ledger: Ledger, calls: pd.DataFrame) -> pd.DataFrame:
    """Return what each call needs for a moment as it is recomputed, beyond what it then holds."""
    moments, allocated = (ledger.levels[column].to_numpy("int64") for column in ("moment", "allocated_bytes"))
    first = moments.searchsorted(ledger.blocks["start"].to_numpy()[calls["first_row"]])
    after = moments.searchsorted(calls["returns"].to_numpy(), "right")
    highest = np.maximum.reduceat(np.append(allocated, 0), np.column_stack([first, after]).ravel())[::2]
    rise = highest - allocated[np.maximum(first - 1, 0)]
    recomputed = calls["recomputed"].to_numpy()
    beyond = np.maximum(rise - calls["dropped_bytes"].to_numpy("int64"), 0)
    return pd.DataFrame({"start": recomputed, "end": recomputed + 1, "size_bytes": beyond})
