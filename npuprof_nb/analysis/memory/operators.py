"""Who allocated each block that a profiler recorded, judged from the host's operator that ran at that time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import BACKWARD_PHASES
from npuprof_nb.analysis.memory.ledger import BEFORE, labelled
from npuprof_nb.analysis.memory.stacks import phase_of, source_of
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags, Integers, recode
from npuprof_nb.model.membership import among
from npuprof_nb.model.text_codes import satisfies
from npuprof_nb.model.timelines import end_ns, positions_around


def described(
    blocks: pd.DataFrame, events: pd.DataFrame, descriptions: pd.DataFrame, lines: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the blocks with their event, source, module and phase. `descriptions` are those of the events."""
    event = _allocating_events(blocks, events)
    of_block = descriptions.drop(columns="operator").reindex(event).set_axis(blocks.index)
    phase = of_block["phase"]
    phase = labelled(phase, of_block["in_optimizer"].fillna(False) & phase.isin(["other"]), "optimizer")
    phase = labelled(phase, _is_in_setup(events)[event] & ~phase.isin(BACKWARD_PHASES), "setup")
    source = of_block["source"]
    if lines is not None and len(lines):
        exact = _exact_lines(blocks, events, of_block, lines)
        source = labelled(source, exact.notna(), exact)
    return blocks.assign(event=event, source=source, module=of_block["module"], phase=phase)


def _is_in_setup(events: pd.DataFrame) -> Flags:
    """Return which events ran while a module was built, moved or loaded. One more False follows, for the row -1."""
    sets_up = satisfies(events["call_stack"], _is_setup)
    sets_up |= satisfies(events["name"], _is_setup) & among(events["kind"], ["python"])
    if not sets_up.any():
        return np.zeros(len(events) + 1, bool)
    return ancestry.nearest(events, sets_up) >= 0


def _is_setup(frames: str) -> bool:
    return phase_of(frames) == "setup"


def _allocating_events(blocks: pd.DataFrame, events: pd.DataFrame) -> Integers:
    """Return the row of the operator that allocated each block, or -1.

    The records do not say on which thread that was. Of the operators that ran then, one of the block's own name is
    taken first, and else one of PyTorch's, since on Ascend CANN's run on a thread that shows no line.
    """
    operators = events.loc[
        among(events["kind"], ["operator"]), ["process", "thread", "name", "start_ns", "duration_us"]
    ]
    recorded = np.flatnonzero(blocks["start"].to_numpy() > BEFORE)
    names = blocks["name"].array.take(recorded)
    chosen, best = np.full(len(blocks), -1), np.zeros(len(recorded), int)
    for (process, thread), on_thread in operators.groupby(["process", "thread"]):
        points = pd.DataFrame({"process": process, "thread": thread, "start_ns": blocks["start"].to_numpy()[recorded]})
        position = positions_around(on_thread, points)
        found = pd.Series(on_thread["name"].array.take(position, allow_fill=True))
        is_torchs = found.str.contains("::", regex=False).to_numpy(bool, na_value=False)
        fit = (position >= 0) + is_torchs.astype(int) + 2 * (found == names).to_numpy(bool, na_value=False)
        chosen[recorded[fit > best]] = on_thread.index.to_numpy()[position[fit > best]]
        best = np.maximum(best, fit)
    return chosen


def _exact_lines(blocks: pd.DataFrame, events: pd.DataFrame, of_block: pd.DataFrame, lines: pd.DataFrame) -> pd.Series:
    """Return the line that ran in the middle of each block's operator, or of the forward one that this differentiates.

    Another thread's work has no line here, but for the backward pass, for which the timed thread waits.
    """
    origins = events[["thread", "start_ns", "duration_us"]].reindex(of_block["origin"].fillna(-1).to_numpy("int64"))
    half_ns = (origins["duration_us"].fillna(0) * 500).to_numpy("int64")
    has_origin = origins["start_ns"].notna().to_numpy()
    middle_ns = np.where(has_origin, origins["start_ns"].to_numpy("int64", na_value=0) + half_ns, blocks["start"])
    row = lines["start_ns"].to_numpy("int64").searchsorted(middle_ns, "right") - 1
    is_timed = origins["thread"].isin(lines["thread"].unique()).to_numpy(bool) | ~has_origin
    is_timed |= of_block["phase"].isin(["backward"]).to_numpy(bool)
    sources = recode(lines["call_stack"], source_of).array
    return pd.Series(sources.take(np.where(is_timed, row, -1), allow_fill=True), index=blocks.index)


def backward_ends_ns(events: pd.DataFrame, descriptions: pd.DataFrame) -> Integers:
    """Return when each event of a backward pass ended, in order."""
    is_backward = descriptions["phase"].isin(BACKWARD_PHASES).to_numpy(bool)
    return np.sort(end_ns(events.loc[is_backward, ["start_ns", "duration_us"]]))
