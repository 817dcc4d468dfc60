"""Finds runs of consecutive kernels. Each kernel is spelt as one letter, so that a run is a regular expression."""

from __future__ import annotations

import re
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Integers

# The patterns see a name in lower case, without underscores, without "aten::", and without a version such as V2.
_LETTERS = {
    "p": r"pows?|power|square",
    "e": r"(reduce)?meand?",
    "u": r"(reduce)?sumd?",
    "a": r"adds?|axpy",
    "d": r"subs?",
    "r": r"r?sqrt",
    "i": r"reciprocal|inv",
    "m": r"muls?|multiply|(real|true)?div(s|ide)?",
    "n": r"neg",
    "E": r"exp",
    "k": r"cat|concatd?|stack|pack",
    "w": r"maskedfill|where|select",
    "s": r"(safe)?softmax",
    "S": r"silu|swish",
    "g": r"sigmoid",
    "M": r"mm|addmm|scaledmm|linear|gemm|matmul|groupedmatmul|(weight)?quant(batch)?matmul",
    "B": r"bmm|baddbmm|batchmatmul",
    "c": (
        r"cast|copy|viewcopy|tensormove|transdata|transposed?|(strided)?sliced?|splitv?d?|asstrided|broadcasttod?"
        r"|memset|dropout\w*|nativedropout|dsagenbitmask"
    ),
}
_OTHER_LETTER = "x"
# On the CPU, views and operators that only call others are rows too. They get no letter, so that they break no run.
_NO_WORK_OF_ITS_OWN = (
    r"to|tocopy|t|view|unsafeview|reshape|expand|asstrided|permute|(un)?squeeze|narrow|select"
    r"|empty\w*|resolve\w+|resulttype|contiguous|clone|matmul|linear|detach|alias|fill|chunk|split"
    r"|reshapealias|scalartensor|(type|view|expand)as|(un)?flatten|unbind|splitwithsizes|einsum"
)


@dataclass(frozen=True)
class Runs:
    """How many runs the whole capture has, and the kernels in them, each with the number of its `run`."""

    count: int
    kernels: pd.DataFrame
    run: pd.Series


@dataclass(frozen=True)
class _Spelling:
    """The letters of the compute kernels, stream by stream and one byte each, and the kernels that they stand for.

    `positions` says for each of the `rows` which letter is its own, or that of the operator which called it.
    """

    letters: np.ndarray
    rows: np.ndarray
    positions: np.ndarray


# Several rules search the same spelling, which lives as long as its Analyses.
_SPELLINGS: WeakKeyDictionary[Analyses, _Spelling] = WeakKeyDictionary()


def find_runs(analyses: Analyses, pattern: str, spared: str = "") -> Runs:
    """Return the runs whose letters match `pattern`. Kernels with a letter in `spared` match, but are left out."""
    if analyses not in _SPELLINGS:
        _SPELLINGS[analyses] = _spell(analyses)
    spelling = _SPELLINGS[analyses]
    matches = [match.span() for match in re.finditer(pattern.encode(), spelling.letters.tobytes())]
    in_a_run = _within(matches, len(spelling.letters))
    is_spared = np.isin(spelling.letters, [letter.encode() for letter in spared])
    is_replaced = (in_a_run & ~is_spared)[spelling.positions]
    kernels = analyses.step_kernels.loc[spelling.rows[is_replaced]]
    run = np.searchsorted([start for start, _ in matches], spelling.positions[is_replaced], side="right")
    return Runs(len(matches), kernels, pd.Series(run, index=kernels.index))


def _within(spans: list[tuple[int, int]], length: int) -> np.ndarray:
    """Tell for each position below `length` whether it lies in one of the spans."""
    starts, ends = np.array(spans, int).reshape(-1, 2).T
    opened = np.bincount(starts, minlength=length + 1)
    closed = np.bincount(ends, minlength=length + 1)
    open_spans = (opened - closed).cumsum()
    return open_spans[:-1] > 0


def _spell(analyses: Analyses) -> _Spelling:
    backend = analyses.backend
    kernels = analyses.step_kernels[["device", "stream", "type"]].sort_values(["device", "stream"], kind="stable")
    names = kernels["type"]
    if backend.has_device and not backend.runs_on_cann:  # Such kernels have C++ names.
        names = analyses.launched["operator"].reindex(kernels.index)
    codes, distinct_names = pd.factorize(names.fillna("?"))
    distinct_letters = [_letter(name, on_cpu=not backend.has_device) for name in distinct_names]
    letters = np.array(distinct_letters, dtype="S1")[codes]
    own = np.arange(len(kernels))
    spelt_by = own
    if not backend.has_device and analyses.launches is not None:
        is_pytorchs = np.array([name.startswith("aten::") for name in distinct_names], bool)[codes]
        spelt_by = _outermost_calls(analyses, kernels.index, is_pytorchs & (letters != b""))
    has_letter = (letters != b"") & (spelt_by == own)
    is_spelt = has_letter[spelt_by]
    positions = (has_letter.cumsum() - 1)[spelt_by]
    return _Spelling(letters[has_letter], kernels.index.to_numpy()[is_spelt], positions[is_spelt])


def _outermost_calls(analyses: Analyses, rows: pd.Index, does_work: np.ndarray) -> Integers:
    """Return for each of these rows the position of the outermost one around it that `does_work`, or else its own.

    On the CPU, the operators that another one calls are rows too, such as the sum and the division within a mean.
    """
    events = analyses.table("events")
    event_of_row = ancestry.positions(analyses.launched["event"].reindex(rows))
    own = np.arange(len(rows))
    is_candidate = does_work & (event_of_row >= 0)
    row_of_event = np.full(len(events) + 1, -1)
    row_of_event[event_of_row[is_candidate]] = own[is_candidate]
    is_working = pd.Series(row_of_event[:-1] >= 0)
    is_within_another = ancestry.nearest(events, is_working)[ancestry.positions(events["parent"])] >= 0
    outermost = row_of_event[ancestry.nearest(events, is_working & ~is_within_another)[event_of_row]]
    return np.where(outermost >= 0, outermost, own)


def _letter(name: str, *, on_cpu: bool) -> str:
    """Return the letter for a kernel's type or an operator's name, or an empty text if it gets none."""
    plain = re.sub(r"v\d+$", "", name.removeprefix("aten::").replace("_", "").lower())
    if on_cpu and re.fullmatch(_NO_WORK_OF_ITS_OWN, plain):
        return ""
    for letter, pattern in _LETTERS.items():
        if re.fullmatch(pattern, plain):
            return letter
    return _OTHER_LETTER
