"""The kernels of each stream in line, and which of them are small enough to gain from being fused."""

from __future__ import annotations

import re

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model.columns import Integers, distinct_rows, recode
from npuprof_nb.model.timelines import require_start_times, spans
from npuprof_nb.model.vocabulary import ON_THE_CUBE

# A kernel is small up to this length, or up to this share of the length at which half of the compute time is reached.
_SMALL_NS = 50_000
_SMALL_SHARE = 0.1
# Within this factor of that limit, a kernel goes by the median of its name and shapes, so that jitter cuts no run.
_JITTER = 2
# These operators of the CPU make a view or allocate. Where one also copies, it calls another operator for that.
_TOUCHES_NO_DATA = re.compile(
    r"aten::_?(?:t|transpose|permute|\w*view|view_as\w*|reshape\w*|expand\w*|as_strided|(?:un)?squeeze|(?:un)?flatten"
    r"|slice|narrow|select|chunk|split\w*|unbind|alias|detach|to|to_copy|type_as|contiguous|\w*empty\w*|resolve_\w+"
    r"|result_type|lift_fresh|item|local_scalar_dense|is_nonzero)_?"
)
_STREAM = ["device", "window", "stream"]


def kernels_in_line(analyses: Analyses) -> pd.DataFrame:
    """Return the kernels by stream and in order of time, still labelled by their rows.

    The columns are device, window, stream, start and end, all plain integers, a categorical type, and is_small.
    """
    kernels = require_start_times(analyses.kernels)
    start, end = spans(kernels)
    line = kernels[_STREAM].fillna({"device": UNKNOWN, "window": 0, "stream": UNKNOWN}).astype("int64")
    line = line.assign(
        start=start,
        end=end,
        type=recode(kernels["type"].fillna(kernels["name"]).fillna("?"), str),
        is_compute=kernels["kind"].isin(["compute"]).to_numpy(bool),
        is_main=kernels["category"].isin(ON_THE_CUBE).to_numpy(bool),  # However short, others are fused around these.
        alike=distinct_rows([kernels["name"], kernels["input_shapes"]])[0],
    )
    line = line.take(np.lexsort((-end, start, *(line[column].to_numpy() for column in reversed(_STREAM)))))
    if not analyses.backend.has_device:
        line = _outermost_operators(line)
    is_small = line["is_compute"].to_numpy() & ~line["is_main"].to_numpy() & _is_short(line)
    return line[[*_STREAM, "start", "end", "type"]].assign(is_small=is_small)


def _outermost_operators(line: pd.DataFrame) -> pd.DataFrame:
    """Return the calls that the program itself makes on the CPU, where those that they make in turn are rows too.

    Autograd's wrappers and functions are looked through, and a call that only makes a view is left out.
    """
    names = line["type"].cat.categories
    code = line["type"].cat.codes.to_numpy()
    is_operator = np.array(["::" in name and "autograd::" not in name for name in names], bool)
    if is_operator.any():
        is_kept = is_operator[code] | ~line["is_compute"].to_numpy()
        line, code = line[is_kept], code[is_kept]
    reach = line.groupby(_STREAM)["end"].cummax().to_numpy()
    is_outermost = ~line.duplicated(_STREAM).to_numpy() | (line["end"].to_numpy() > np.roll(reach, 1))
    call = np.cumsum(is_outermost) - 1
    does_work = np.array([not _TOUCHES_NO_DATA.fullmatch(name) for name in names], bool)[code]
    calls = line[is_outermost].assign(is_main=np.bincount(call, line["is_main"]) > 0)
    return calls[np.bincount(call, does_work) > 0]


def _is_short(line: pd.DataFrame) -> npt.NDArray[np.bool_]:
    length_ns = line["end"].to_numpy() - line["start"].to_numpy()
    limit_ns = max(_SMALL_NS, _SMALL_SHARE * _halfway_length(length_ns[line["is_compute"].to_numpy()]))
    alike = line["alike"].to_numpy()
    median_is_short = np.bincount(alike, length_ns <= limit_ns) >= np.bincount(alike) / 2
    return length_ns <= np.where(median_is_short[alike], limit_ns * _JITTER, limit_ns / _JITTER)


def _halfway_length(length_ns: Integers) -> int:
    """Return the length up to which the kernels take half of their time, or 0 if there are none."""
    if not len(length_ns):
        return 0
    ascending = np.sort(length_ns)
    total_ns = np.cumsum(ascending)
    return int(ascending[np.searchsorted(total_ns, total_ns[-1] / 2)])
