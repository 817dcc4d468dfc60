"""What the types of an Ascend device's tasks mean. Traces and databases spell them alike, but for case and spaces."""

from __future__ import annotations

import re

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.timelines import covered_ns, end_ns
from npuprof_nb.readers.formats.ascend.csv_layouts import KERNEL_TASKS

KERNEL = "kernel"
WRAPPER = "wrapper"  # It runs sub-tasks, which are listed too.
CONTROL = "control"
COPY = "copy"
TRANSFER = "transfer"  # It exists only as a part of a collective.
UNTOLD = "untold"  # Level0 did not record it.

_SORTS = {
    KERNEL: rf"{KERNEL_TASKS}|AIV|HCCL(_AI_CPU)?|COMMUNICATION",
    WRAPPER: r"FFTS(_PLUS)?",
    COPY: r"MEMCPY\w*|MEMSET_ASYNC|SDMA|PCIE_DMA|ASYNC_?DMA|CMO",
    TRANSFER: r"REDUCE_ASYNC\w*|R(DMA|OCC?E)(_\w+)?|UB_?DMA|CCU(_LAUNCH)?",
    CONTROL: (
        r"(\w+_)?(EVENT|NOTIFY|CAPTURE)_(RECORD|WAIT|RESET)|(MEM_)?(WRITE|WAIT)_?VALUE(TASK)?"
        r"|(MODEL|STREAM|LABEL|PROFILING|PROFILER|ONLINE_PROF|DEBUG)_\w+|\w+_LOADINFO|NPU_(GET|CLEAR)_FLOAT_STATUS"
        r"|PLACE_HOLDER|MAINTENANCE|CREATE_STREAM|ACTIVE_AICPU_STREAM|END_GRAPH|HOSTFUNC_CALLBACK|FLIP_TASK|NOP"
        r"|BARRIER|COND|C_CORE|OVERFLOW_\w+|TASK_TIMEOUT_SET|SET_STREAM_MODE|IPC_INT_NOTICE|GET_DEVICE_MSG"
        r"|DEVICE_RINGBUFFER_CONTROL|ALLOC_DSA_ADDR|GET_STARS_VERSION|MSTX|MSTX_\w+|MSPROF_?TX"
    ),
    UNTOLD: r"OTHER|N/A|UNKNOWN",
}
# The tasks that open and close a collective lie some microseconds outside its span.
_AROUND_A_COLLECTIVE_NS = 100_000


def sorts(types: pd.Series) -> pd.Series:
    """Return what each type of task is, as one of this module's constants, or NA for a type that is not known."""
    return map_distinct(types, _sort)


def plain_spelling(task_type: str) -> str:
    """Return a type as in ``EVENT_WAIT``, however the file spells it."""
    return task_type.upper().replace(" ", "_").removesuffix("_SQE")


def _sort(task_type: str) -> str | None:
    spelling = plain_spelling(task_type)
    for sort, pattern in _SORTS.items():
        if re.fullmatch(pattern, spelling):
            return sort
    return None


def beside(tasks: pd.DataFrame, is_asked: pd.Series, collectives: pd.DataFrame) -> npt.NDArray[np.bool_]:
    """Return which of the tasks that are asked about run during a collective, or just before or after one."""
    return overlaps(tasks, is_asked, collectives, _AROUND_A_COLLECTIVE_NS)


def overlaps(
    tasks: pd.DataFrame, is_asked: pd.Series, cover: pd.DataFrame, margin_ns: int = 1
) -> npt.NDArray[np.bool_]:
    """Return which of the tasks that are asked about come within the margin of `cover`, whose times are valid."""
    is_timed = (is_asked & tasks["start_ns"].notna() & (tasks["duration_us"] >= 0)).to_numpy(bool)
    timed = tasks.loc[is_timed, ["start_ns", "duration_us"]]
    start, end = timed["start_ns"].to_numpy("int64") - margin_ns, end_ns(timed) + margin_ns
    shared_ns = covered_ns(cover[["start_ns", "duration_us"]], start, end)
    result = np.zeros(len(tasks), bool)
    result[is_timed] = shared_ns > 0
    return result
