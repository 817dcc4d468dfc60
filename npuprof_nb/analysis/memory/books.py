"""Makes a profile's Ledger: from a snapshot's history where it has one, and else from the profiler's records."""

from __future__ import annotations

from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.attribution import OUTSIDE
from npuprof_nb.analysis.memory import levels, operators, roles, stacks
from npuprof_nb.analysis.memory.ledger import BEFORE, NEVER, NO_LINE, UNTRACKED, Ledger, StepBounds, held_at, labelled
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS, inferred_steps
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model import received
from npuprof_nb.model.columns import Integers, with_columns
from npuprof_nb.model.derived.memory import derive_memory, derive_operator_memory
from npuprof_nb.model.info import SNAPSHOT_FORMAT
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.tables import conform
from npuprof_nb.model.timelines import end_ns

_LABELS = {"source": "category", "module": "category", "phase": "category"}
# Several views and rules ask, and the answer lives as long as its Analyses.
_LEDGERS: WeakKeyDictionary[Analyses, Ledger] = WeakKeyDictionary()


def ledger_of(analyses: Analyses) -> Ledger:
    """Return the ledger of the device that ran out of memory, or else of the one that peaks highest."""
    if analyses not in _LEDGERS:
        history = analyses.table("history", missing_ok=True)
        _LEDGERS[analyses] = _of_records(analyses) if history is None else _of_history(analyses, history)
    return _LEDGERS[analyses]


def is_only_memory(analyses: Analyses) -> bool:
    """Return whether the profile is a snapshot without a profiler's files."""
    return analyses.stated.format == SNAPSHOT_FORMAT


def last_failure(analyses: Analyses) -> pd.Series | None:
    """Return the failed request that ended the recorded code, or else the last one, if there is any."""
    failures = analyses.usable("failures")
    if failures is None or failures.empty:
        return None
    return failures.iloc[failures["is_fatal"].to_numpy(bool, na_value=False).argsort(kind="stable")[-1]]


def residents_of(analyses: Analyses, device: int | None, window: int | None = None) -> pd.DataFrame:
    """Return the weights, gradients and state that the kit found on a device, for a snapshot or in one window."""
    residents = analyses.usable("residents")
    if residents is None:
        return conform("residents")
    residents = levels.on_device(residents, device)
    if window is not None:
        return residents[residents["window"].isin([window])]
    of_snapshot = residents["window"].isna()
    return residents[of_snapshot] if of_snapshot.any() else residents


def _of_history(analyses: Analyses, history: pd.DataFrame) -> Ledger:
    failure = last_failure(analyses)
    memory = conform("memory", derive_memory(history, analyses.usable("reserves")))
    if failure is not None and memory["device"].isin([failure["device"]]).any():
        memory = levels.on_device(memory, failure["device"])
    used = levels.usage(memory)
    device = _device_of(used)
    history = levels.on_device(history, device)
    blocks = history.assign(name=derive_operator_memory(history)["name"])
    blocks = stacks.described(_in_order(blocks, "allocated_event", "released_event"))
    residents = residents_of(analyses, device)
    blocks = roles.recognised(roles.judged(blocks), residents)

    used = _with_moments(used, "event")
    ran_out_at, failed_stack = _running_out(failure, "event", blocks, used)
    steps = _or_inferred(_counted_steps(analyses, device), blocks, failed_stack)
    return Ledger(
        device=device,
        blocks=_with_every_label(blocks),
        levels=used,
        steps=steps,
        counts_events=True,
        is_of_the_host=False,
        known=_known(blocks),
        ran_out_at=ran_out_at,
        info=analyses.stated,
    )


def moment_of(failure: pd.Series, column: str, used: pd.DataFrame) -> int:
    """Return when a request failed, by its `column`. One without that ended the recording of the levels in `used`."""
    if pd.notna(failure[column]):
        return int(failure[column])
    return int(used["moment"].to_numpy().max(initial=BEFORE))


def _running_out(
    failure: pd.Series | None, column: str, blocks: pd.DataFrame, used: pd.DataFrame
) -> tuple[int | None, str | None]:
    """Return the moment and the stack of a failed request, unless the program went on after it."""
    if failure is None:
        return None, None
    moment = moment_of(failure, column, used)
    is_fatal = failure["is_fatal"] if pd.notna(failure["is_fatal"]) else not (blocks["start"] > moment).any()
    if not is_fatal:
        return None, None
    return moment, None if pd.isna(failure["call_stack"]) else failure["call_stack"]


def _or_inferred(marked: StepBounds, blocks: pd.DataFrame, failed_stack: str | None) -> StepBounds:
    """Return the host's marks, or the steps that the allocations show, or the kernels': the first that are enough."""
    if marked.count >= FEWEST_STEPS and marked.told_by == "marks":
        return marked
    inferred = inferred_steps(blocks, failed_stack)
    if inferred.count >= FEWEST_STEPS:
        return inferred
    return max(marked, inferred, key=lambda bounds: bounds.count)


def _counted_steps(analyses: Analyses, device: int | None) -> StepBounds:
    counted = analyses.usable("history_steps")
    ends = np.zeros(0, "int64")
    if counted is not None:
        ends = levels.on_device(counted, device)["end_event"].to_numpy("int64")
    return StepBounds(np.append(-1, ends), "marks")


def _of_records(analyses: Analyses) -> Ledger:
    used, blocks = analyses.memory, analyses.table("operator_memory")
    if len(used) and len(blocks) and blocks["allocated_ns"].isna().all() and blocks["released_ns"].isna().all():
        own = tr("If a spreadsheet rounded them, load the original files.")
        how = own_or_asked(analyses.stated, own, received.ORIGINALS)
        raise MissingDataError(sentences(tr("No allocation has a time."), how))
    device, window = _device_of(used), None
    if "window" in used and len(used):  # Between two windows, nothing is known of a block.
        window = int(used["window"].iloc[used["allocated_bytes"].argmax()])
        used, blocks = used[used["window"] == window], blocks[blocks["window"] == window]
    used = _with_moments(used, "time_ns")
    blocks = _in_order(levels.on_device(blocks, device).dropna(subset="size_bytes"), "allocated_ns", "released_ns")

    events = analyses.usable("events")
    if events is None:
        blocks = roles.judged(with_columns(blocks, _LABELS))
    else:
        descriptions = analyses.event_descriptions
        blocks = operators.described(blocks, events, descriptions, analyses.usable("lines"))
        blocks = roles.judged(blocks, operators.backward_ends_ns(events, descriptions))
    residents = residents_of(analyses, device, window)
    blocks = _with_residents(roles.recognised(blocks, residents[residents["moment"] == "end"]), residents, used)

    ran_out_at, failed_stack = _running_out(last_failure(analyses), "time_ns", blocks, used)
    steps = _marked_steps(analyses, blocks)
    if not analyses.is_selection:  # That has only some of the blocks from between its steps.
        outlined = blocks.assign(call_stack=blocks["source"].where(blocks["module"].isna()))
        steps = _or_inferred(steps, outlined, failed_stack and stacks.source_of(failed_stack))
    return Ledger(
        device=device,
        blocks=_with_every_label(blocks),
        levels=used,
        steps=steps,
        counts_events=False,
        is_of_the_host=bool(used["component"].isin([levels.HOST]).all()),
        known=_known(blocks),
        ran_out_at=ran_out_at,
        info=analyses.stated,
    )


def _with_residents(blocks: pd.DataFrame, residents: pd.DataFrame, used: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks with the residents of the start, in place of the nameless ones from before the capture.

    They are left out if they would not fit into the peak, as under an allocator that the profiler does not see.
    """
    earlier = _in_order(roles.as_blocks(residents).assign(allocated_ns=pd.NA), "allocated_ns", "released_ns")
    if earlier.empty or used.empty:
        return blocks
    joined = pd.concat([earlier, blocks[blocks["start"] > BEFORE]], ignore_index=True)
    peak = used.iloc[used["allocated_bytes"].argmax()]
    if held_at(joined, np.array([peak["moment"]]))[0] > 1.01 * peak["allocated_bytes"]:
        return blocks
    if "event" in joined:
        joined["event"] = joined["event"].fillna(-1)
    return with_columns(joined, blocks.dtypes.to_dict() | _LABELS | {"role": "category"})


def _marked_steps(analyses: Analyses, blocks: pd.DataFrame) -> StepBounds:
    """Return the steps during which these blocks were allocated, but for a last one that has hardly begun."""
    start = blocks["start"].to_numpy()
    start = start[start > BEFORE]
    bounds = _step_bounds_ns(analyses)
    allocations = np.diff(start.searchsorted(bounds, "right"))
    busy = np.flatnonzero(allocations)
    if not len(busy):
        return StepBounds(bounds[:0], "marks")
    if allocations[busy[-1]] < np.median(allocations[busy]) / 2:
        busy = busy[:-1]
    told_by = "kernels" if analyses.host_times.marks is None else "marks"
    return StepBounds(bounds[busy[0] : busy[-1] + 2], told_by)


def _step_bounds_ns(analyses: Analyses) -> Integers:
    """Return when the first step began and when each ended. Of a selection, it takes the most that are consecutive."""
    marks = analyses.host_times.marks
    if marks is not None:
        if analyses.is_selection:
            run = (marks["step"].sort_values().diff().fillna(1) > 1).cumsum()
            marks = marks.loc[run.index[run == run.mode().iloc[-1]]]
        return np.sort(np.append(marks["start_ns"].min() - 1, end_ns(marks)))
    with suppress(NpuprofError):
        return np.sort(analyses.step_starts().to_numpy("int64"))
    return np.zeros(0, "int64")


def _device_of(used: pd.DataFrame) -> int | None:
    devices = used["device"].dropna()
    return int(devices.iloc[0]) if len(devices) else None


def _with_moments(used: pd.DataFrame, column: str) -> pd.DataFrame:
    return used.assign(moment=used[column].to_numpy("int64")).reset_index(drop=True)


def _in_order(blocks: pd.DataFrame, start_column: str, end_column: str) -> pd.DataFrame:
    """Return the blocks in order of allocation, with the moments `start` and `end`."""
    start = blocks[start_column].astype("Int64").to_numpy("int64", na_value=BEFORE)
    end = blocks[end_column].to_numpy("int64", na_value=NEVER)
    return blocks.assign(start=start, end=end).sort_values("start", kind="stable", ignore_index=True)


def _known(blocks: pd.DataFrame) -> frozenset[str]:
    """Return which of source, module and role any block has. All are known of no blocks at all."""
    has = {
        "source": blocks["source"].notna().any(),
        "module": blocks["source"].notna().any() or blocks.loc[blocks["start"] > BEFORE, "module"].notna().any(),
        "role": blocks["phase"].notna().any() or not blocks["role"].isin(["other"]).all(),
    }
    return frozenset(column for column, is_known in has.items() if is_known or blocks.empty)


def _with_every_label(blocks: pd.DataFrame) -> pd.DataFrame:
    """Return the blocks with words in place of a missing line or module. A resident without a line goes by its role."""
    is_earlier = (blocks["start"] == BEFORE) & blocks["source"].isna()
    is_untracked = is_earlier & blocks["role"].isin(["other"])
    by_role = blocks["role"].cat.rename_categories(lambda role: f"({role} from before)")
    source = labelled(blocks["source"], is_earlier, by_role)
    source = labelled(labelled(source, is_untracked, UNTRACKED), source.isna(), NO_LINE)
    module = labelled(blocks["module"], blocks["module"].isna(), OUTSIDE)
    return blocks.assign(source=source, module=labelled(module, is_untracked, UNTRACKED))
