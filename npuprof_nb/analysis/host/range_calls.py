"""Which host events are calls of ranges, and which of those the user made."""

from __future__ import annotations

import re

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.host import NO_EVENT, events_named
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import ancestry, needs, received
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.membership import among
from npuprof_nb.model.remedies import Kind, in_sentences, way_to
from npuprof_nb.model.text_codes import satisfies
from npuprof_nb.model.timelines import spans

_MODULE_PREFIX = "nn.Module: "
# With MSTX on, torch_npu marks each collective with a range that is named by its arguments.
_OF_HCCL = r'\{\\?"streamId|comm:Hccl'
_OF_A_FRAMEWORK = re.compile(
    rf"ProfilerStep#|{_MODULE_PREFIX}|Optimizer\.\w+#|enumerate\(Data(?:Loader|Pipe)\)#|\[pl\]\["
    rf"|(?:nccl|gloo|hccl|xccl|ucc|mpi):|nccl[A-Z]|cub::|thrust::|{_OF_HCCL}"
    r"|(?:Distributed)?DataParallel\.forward$|FullyShardedDataParallel\.|FSDP::"
    r"|## Call CompiledFxGraph|Torch-Compiled Region|TorchDynamo |AOTDispatcher |Pregraph bytecode|CompiledFunction"
    r"|.*\(dynamo_timed\)$"
)
_OPERATOR_NAME = re.compile(
    r"(?:\w+::)+[\w.]+$|autograd::|\w+Backward\d*$|detach_?$|record_param_comms$|triton_"
    r"|acl(?:nn|rt|_)\w+$|Hccl\w+$|(?:record|wait|reset|destroy)_event$|empty_tensor$|mstx_\w+_op$"
)
# Whatever these call is the framework's own doing.
_BUILT_IN_OPERATOR = re.compile(r"(?:aten|npu|c10d)::")
_ENTERS_RECORD_FUNCTION = re.compile(r"(?:.*\n)?.*autograd/profiler\.py\(\d+\): __enter__")
_QUEUES_A_START = r"^mstx_range_(?:start|push)_op$"
_QUEUES_AN_END = r"^mstx_range_(?:end|pop)_op$"


def no_ranges(info: Info) -> MissingDataError:
    """Return the error for a profile without ranges of the user's."""
    absence = tr("This profile has no ranges of your own.")
    way = way_to(info, needs.HOST)
    if way.kind in (Kind.FILE, Kind.ELSEWHERE, Kind.NEVER):
        return MissingDataError(sentences(absence, in_sentences(info, [way])))
    if info.origin.is_received:
        how = received.ask_for(tr("a profile of code with torch.profiler.record_function ranges"))
    elif way.kind is Kind.USUAL:
        how = tr("Wrap the code in torch.profiler.record_function, and capture with --level L1.")
    else:
        further = None if way.kind is Kind.ALREADY_ON else in_sentences(info, [way])
        how = sentences(tr("Wrap the code in torch.profiler.record_function."), further)
    return MissingDataError(sentences(absence, how, tr("MSTX and NVTX ranges count too.")))


def range_calls(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each call of a range, labelled by its event.

    The columns are name, process, thread, start and end, `is_users`, and `is_placed`. That is False where the times
    are not those of the code that made the call, so that they do not tell what it launched. For a range that
    went through the task queue, `opening` and `closing` are the events that queued its ends, and else NO_EVENT.
    """
    events = analyses.table("events", missing_ok=True)
    if events is None:
        raise no_ranges(analyses.stated)
    is_range = among(events["kind"], ["range"])
    if not analyses.backend.runs_on_cann:  # An NVTX range that is named like a class counts as a module too.
        is_range = is_range | (events["kind"].isin(["module"]) & ~events["name"].str.startswith(_MODULE_PREFIX))
    if _lists_ranges_as_operators(analyses):
        is_range = is_range | _is_record_function(events, analyses.usable("launches"))
    rows = events.loc[is_range, ["kind", "name", "process", "thread", "start_ns", "duration_us"]]
    rows = rows[rows.groupby("name")["duration_us"].transform("max") > 0]  # The others are marks of an instant.

    start, end = spans(rows)
    calls = rows[["process", "thread"]].fillna(0).astype("int64")
    calls = calls.assign(name=rows["name"], start=start, end=end, is_placed=True, opening=NO_EVENT, closing=NO_EVENT)
    calls["is_users"] = ~satisfies(rows["name"], _OF_A_FRAMEWORK.match)
    if not analyses.backend.runs_on_cann:
        return calls
    is_mstx = rows["kind"].isin(["range"])
    # The kit marks a module twice, and its MSTX range lacks the prefix.
    labels = events.loc[among(events["kind"], ["module"]), "name"].drop_duplicates().str.removeprefix(_MODULE_PREFIX)
    calls["is_users"] &= ~(is_mstx & rows["name"].isin(labels))
    return _moved_off_the_task_queue(calls, is_mstx, events)


def queues_ranges(events: pd.DataFrame) -> bool:
    """Return whether any range went through the task queue."""
    return not events_named(events[["name"]], _QUEUES_A_START).empty


def with_queued_ranges_whole(analyses: Analyses, keep: npt.NDArray[np.bool_]) -> npt.NDArray[np.bool_]:
    """Tell which events to keep, so that a queued range and its `closing` stay or go with its `opening`."""
    if not queues_ranges(analyses.table("events")):
        return keep
    calls = range_calls(analyses)
    queued = calls[calls["opening"] != NO_EVENT]
    keep = keep.copy()
    keep[queued.index] = keep[queued["closing"]] = keep[queued["opening"]]
    return keep


def _lists_ranges_as_operators(analyses: Analyses) -> bool:
    """Return whether record_function is recorded as an operator is, as by torch_npu and under ``emit_nvtx``."""
    if "mindspore" in analyses.stated.versions:
        return False
    return analyses.backend.runs_on_cann or analyses.stated.format == "nsight"


def _is_record_function(events: pd.DataFrame, launches: pd.DataFrame | None) -> npt.NDArray[np.bool_]:
    """Tell which operators are calls of record_function. Their stack proves it, and else nothing must speak against."""
    is_operator = among(events["kind"], ["operator"])
    is_proved = is_operator & satisfies(events["call_stack"], _ENTERS_RECORD_FUNCTION.match)
    is_candidate = is_operator & ~satisfies(events["name"], _OPERATOR_NAME.match)
    if not is_candidate.any():
        return is_proved

    candidates = events.loc[is_candidate, ["id", "name", "input_shapes", "forward"]]
    ids = candidates["id"]
    has_tensors = satisfies(candidates["input_shapes"], re.compile(r"\D*\d").match)
    is_of_autograd = candidates["forward"].notna() | ids.isin(events["forward"].dropna())
    is_built_in = satisfies(events["name"], _BUILT_IN_OPERATOR.match)
    is_in_a_built_in = ancestry.nearest(events, is_built_in)[:-1][is_candidate] >= 0
    is_real = has_tensors | is_of_autograd.to_numpy(bool) | is_in_a_built_in
    if launches is not None:
        calls_an_operator = ids.isin(events.loc[is_operator, "parent"].dropna())
        is_real |= (ids.isin(launches["event"]) & ~calls_an_operator).to_numpy(bool)
    real_names = candidates.loc[is_real, "name"].unique()
    is_candidate[is_candidate] = ~candidates["name"].isin(real_names).to_numpy(bool)
    return is_proved | is_candidate


def _moved_off_the_task_queue(calls: pd.DataFrame, is_mstx: pd.Series, events: pd.DataFrame) -> pd.DataFrame:
    """Give the MSTX ranges of a stream the thread and the times of the code that made them.

    torch_npu queues their start and their end as it does kernels, so they are recorded later, on the queue's thread.
    """
    operators = events.loc[among(events["kind"], ["operator"]), ["name", "thread", "start_ns", "duration_us"]]
    if operators.empty:  # Then the kernels are linked to their launches on the queue's thread too.
        return calls
    is_queued = is_mstx & ~calls["thread"].isin(operators["thread"].unique())
    queued = calls[is_queued & ~satisfies(calls["name"], re.compile(_OF_HCCL).match)]
    openings, closings = events_named(operators, _QUEUES_A_START), events_named(operators, _QUEUES_AN_END)
    calls = calls.copy()
    if openings.empty:
        queue_threads = events_named(events[["name", "thread"]], "^Dequeue")["thread"].unique()
        calls.loc[is_queued & calls["thread"].isin(queue_threads), "is_placed"] = False
        return calls
    opening = _queued_by(queued["start"].to_numpy(), spans(openings)[0])
    closing = _queued_by(queued["end"].to_numpy(), spans(closings)[0])
    if opening is None or closing is None:
        calls.loc[queued.index, "is_placed"] = False
        return calls
    calls.loc[queued.index, "opening"] = openings.index.to_numpy()[opening]
    calls.loc[queued.index, "closing"] = closings.index.to_numpy()[closing]
    calls.loc[queued.index, "thread"] = openings["thread"].to_numpy("int64")[opening]
    calls.loc[queued.index, "start"] = spans(openings)[0][opening]
    calls.loc[queued.index, "end"] = spans(closings)[1][closing]
    return calls


def _queued_by(taken_ns: Integers, queued_ns: Integers) -> Integers | None:
    """Return for each task that the queue took the position of the call that queued it, or None if that is in doubt.

    The queue keeps their order. Where some tasks were not recorded, each must have been taken before the next came.
    """
    if len(taken_ns) == len(queued_ns):
        turn = np.argsort(np.argsort(taken_ns, kind="stable"))
        if (queued_ns[turn] <= taken_ns).all():
            return turn
    latest = np.searchsorted(queued_ns, taken_ns, side="right") - 1
    if (latest >= 0).all() and len(np.unique(latest)) == len(latest):
        return latest
    return None
