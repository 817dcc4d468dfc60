"""The lines whose live memory keeps growing from step to step."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import pandas as pd

from npuprof_nb.analysis.memory.growth import Growth, growth_of
from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER, NO_LINE, UNTRACKED, Ledger, labelled
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.columns import typed_columns, with_columns
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.received import own_or_asked

_COLUMNS = typed_columns("source bytes_per_step size_bytes count", reals="bytes_per_step")
# A kept scalar takes up to this much on a card, and a million steps of it still fit.
_TRIFLING_BYTES_PER_STEP = 1024
# Of what a leak held after the last step, it holds at least this share when memory runs out.
_STILL_HELD = 0.75
# The rules, the summary and a failure all ask.
_LEAKS: WeakKeyDictionary[Ledger, pd.DataFrame] = WeakKeyDictionary()


def leaks(ledger: Ledger) -> pd.DataFrame:
    """Return source, bytes_per_step, size_bytes and count for each line that leaks, fastest first."""
    if ledger.steps.count < FEWEST_STEPS:
        text = tr(
            "A leak shows over at least {fewest} steps, and {steps} can be told here.",
            fewest=FEWEST_STEPS,
            steps=ledger.steps.count,
        )
        own = tr(
            "Record more of the loop. If no optimizer ends its steps, call prof.step() after each, in %%npu_memory or "
            "record."
        )
        raise MissingDataError(sentences(text, own_or_asked(ledger.info, own, received.MORE_STEPS)))
    if ledger not in _LEAKS:
        _LEAKS[ledger] = _leaking_lines(ledger)
    return _LEAKS[ledger].copy()


def _leaking_lines(ledger: Ledger) -> pd.DataFrame:
    lasting = _lasting_blocks(ledger)
    is_untracked = lasting["source"] == UNTRACKED
    replaced = lasting[is_untracked & (lasting["died"] <= ledger.steps.count)]
    trains = ledger.blocks["phase"].isin(["backward"]).any()

    rows = []
    for (source, _), blocks in _of_repeating_lines(lasting[~is_untracked]).groupby(["source", "pass"], observed=True):
        growth = growth_of(blocks, ledger.steps.moments)
        if growth is None or growth.bytes_per_step <= _TRIFLING_BYTES_PER_STEP:
            continue
        is_a_generations_cache = growth.is_in_size and not trains and not (blocks["end"] == NEVER).any()
        if is_a_generations_cache or _is_a_full_queue(blocks, growth, replaced) or _was_given_back(ledger, blocks):
            continue
        leaked = _leaked_blocks(blocks, ledger.steps.count)
        rows.append((source, growth.bytes_per_step, _total_bytes(leaked), len(leaked)))
    table = with_columns(pd.DataFrame(rows, columns=list(_COLUMNS)), _COLUMNS).groupby("source", as_index=False).sum()
    return table.sort_values("bytes_per_step", ascending=False, kind="stable", ignore_index=True)


def steps_left(ledger: Ledger, found: pd.DataFrame, usable_bytes: int | None) -> int | None:
    """Return how many more steps fit at most, with these leaks, or None without any or without the card's size."""
    if usable_bytes is None or found.empty:
        return None
    if ledger.ran_out_at is not None:
        return 0
    in_the_last_step = ledger.levels["moment"] > ledger.steps.moments[-2]
    room_bytes = usable_bytes - ledger.levels.loc[in_the_last_step, "allocated_bytes"].max()
    return max(int(room_bytes / found["bytes_per_step"].sum()), 0)


def _lasting_blocks(ledger: Ledger) -> pd.DataFrame:
    """Return the blocks that outlive the step of their birth, as `growth_of` takes them.

    One without a line goes by its operator. `pass` sets gradients and state apart from the rest of their line.
    """
    bounds, blocks = ledger.steps.moments, ledger.blocks[["source", "name", "size_bytes", "start", "end", "phase"]]
    blocks = blocks.assign(born=bounds.searchsorted(blocks["start"]), died=bounds.searchsorted(blocks["end"]))
    blocks = blocks[(blocks["born"] < blocks["died"]) | (blocks["end"] == NEVER)]
    has_only_a_name = (blocks["source"] == NO_LINE) & blocks["name"].notna()
    blocks = blocks.assign(source=labelled(blocks["source"], has_only_a_name, f"{NO_LINE} " + blocks["name"]))
    blocks["pass"] = labelled(blocks["phase"], ~blocks["phase"].isin(["backward", "optimizer"]), "other")
    return blocks


def _of_repeating_lines(blocks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks of the lines that allocated them in more than one step."""
    steps = blocks[blocks["start"] > BEFORE].groupby("source", observed=True)["born"].nunique()
    return blocks[blocks["source"].isin(steps.index[steps > 1])]


def _is_a_full_queue(blocks: pd.DataFrame, growth: Growth, replaced: pd.DataFrame) -> bool:
    """Return whether untracked blocks of the same sizes were freed about as often as this line's memory rose."""
    steps_with_one = replaced.loc[replaced["size_bytes"].isin(blocks["size_bytes"].unique()), "died"].nunique()
    return steps_with_one >= max(2, growth.rises / 2)


def _was_given_back(ledger: Ledger, blocks: pd.DataFrame) -> bool:
    """Return whether much of a line's memory was freed between the last step and running out."""
    if ledger.ran_out_at is None:
        return False
    after_the_steps = blocks[blocks["died"] > ledger.steps.count]
    still_held = after_the_steps[after_the_steps["end"] > ledger.ran_out_at]
    return _total_bytes(still_held) < _STILL_HELD * _total_bytes(after_the_steps)


def _leaked_blocks(blocks: pd.DataFrame, steps: int) -> pd.DataFrame:
    """Return what a leaking line held in the end, or after the last step if the program then cleared most of it up.

    Where the leaked sizes repeat, a block of another size is the line's other work, such as a weight or a temporary.
    """
    stayed = blocks[blocks["died"] > steps]
    sizes = stayed.loc[stayed["born"].between(2, steps), "size_bytes"]
    if 0 < sizes.nunique() <= len(sizes) / 2:
        stayed = stayed[stayed["size_bytes"].isin(sizes.unique())]
    after_the_steps, in_the_end = stayed[stayed["born"] <= steps], stayed[stayed["end"] == NEVER]
    return in_the_end if _total_bytes(in_the_end) >= _total_bytes(after_the_steps) / 2 else after_the_steps


def _total_bytes(blocks: pd.DataFrame) -> int:
    return int(blocks["size_bytes"].sum())
