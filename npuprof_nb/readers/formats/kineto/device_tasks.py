"""The spans on a GPU's tracks: those that are kernels and copies, and a count of the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.membership import among
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.build.impossible_times import Clock, task_faults
from npuprof_nb.readers.decode.trace_table import Trace, decode_column, integer_column

# The capitalised categories are those of 2021.
_COPIES = ["gpu_memcpy", "gpu_memset", "Memcpy", "Memset"]
CATEGORIES = ["kernel", "Kernel", *_COPIES]
_CONTROL = ["cuda_sync", "cuda_event", "xpu_sync"]
_ANNOTATIONS = ["gpu_user_annotation", "cuda_profiler_range"]
# The profiler's own spans, which are no device's though they can share its process id.
_OF_THE_PROFILER = ["Trace", "overhead"]
_OF_OTHER_DEVICES = ["mtia_ccp_events", "hpu_op"]
ARGUMENTS = [
    *("correlation", "device", "stream"),
    *("Process Group Name", "Collective name", "In msg nelems", "Out msg nelems", "dtype"),
    *("Process Group Ranks", "Src Rank", "Dst Rank"),
]
# The further columns of collectives that are text, and the argument that each comes from.
_TEXT_ARGUMENTS = {"group": "Process Group Name", "collective": "Collective name", "group_ranks": "Process Group Ranks"}
# The bytes of an element, by the name that c10 gives its type.
_ELEMENT_BYTES = {
    **dict.fromkeys(["Bool", "Byte", "Char"], 1),
    **dict.fromkeys(["Short", "UInt16", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "UInt32", "Float", "ComplexHalf"], 4),
    **dict.fromkeys(["Long", "UInt64", "Double", "ComplexFloat"], 8),
    "ComplexDouble": 16,
}


def read(trace: Trace, clock: Clock, host_categories: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the tasks as `link_kernels` takes them, and the table ``left_out``."""
    spans = trace.spans
    is_task = among(spans["cat"], CATEGORIES)
    tasks = _tasks(spans[is_task])
    faults = task_faults(tasks, ["name", "device", "stream", "correlation"], clock)

    others = spans[~is_task & ~among(spans["cat"], [*host_categories, *_OF_THE_PROFILER])]
    is_on_a_device = (
        others["process"].isin(spans.loc[is_task, "process"].unique())
        | (others["stream"].notna() & others["device"].notna())
        | others["cat"].isin(_OF_OTHER_DEVICES)
    )
    cases = [
        (left_out.CONTROL, others["cat"].isin(_CONTROL)),
        (left_out.ANNOTATIONS, others["cat"].isin(_ANNOTATIONS)),
        (left_out.UNKNOWN_KIND, is_on_a_device),
    ]
    reasons = left_out.first_reason(others.index, cases)
    totals = left_out.totals((faults, tasks["duration_us"]), (reasons, others["duration_us"]))
    return tasks[faults.isna()], left_out.as_table(totals)


def _tasks(spans: pd.DataFrame) -> pd.DataFrame:
    tasks = spans[["start_ns", "duration_us"]].assign(
        device=integer_column(spans["device"]).fillna(spans["process"]),
        stream=integer_column(spans["stream"]).fillna(spans["thread"]),
        name=spans["name"],
        correlation=integer_column(spans["correlation"]),
        is_copy=spans["cat"].isin(_COPIES),
    )
    for column, argument in _TEXT_ARGUMENTS.items():
        if spans[argument].notna().any():
            tasks[column] = decode_column(spans[argument], str)
    if spans["Src Rank"].notna().any() or spans["Dst Rank"].notna().any():
        tasks["peer_rank"] = integer_column(spans["Src Rank"]).fillna(integer_column(spans["Dst Rank"]))
    if spans["In msg nelems"].notna().any():
        tasks["size_bytes"] = _message_bytes(spans)
    return tasks


def _message_bytes(spans: pd.DataFrame) -> pd.Series:
    """Return the size of each collective's input or, for one that has none, of its output."""
    inputs = integer_column(spans["In msg nelems"])
    elements = inputs.mask(inputs.isin([0]), integer_column(spans["Out msg nelems"]).fillna(0))
    element_bytes = decode_column(spans["dtype"], _element_bytes).astype(INTEGER)
    return elements.mask((elements < 0).fillna(False)) * element_bytes


def _element_bytes(dtype: Any) -> str | None:
    name = str(dtype)
    if name.startswith("Float8_"):
        return "1"
    if name in _ELEMENT_BYTES:
        return str(_ELEMENT_BYTES[name])
    return None
