"""Runs of small kernels that one fused operator replaces."""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.advice.rule import Finding, count, everywhere, family, on_cann, per_step, place, require, span
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.units import duration

RULES, rule = family()

# Each kernel is spelt as one letter, so that a run of kernels is a regular expression.
_LETTERS = {
    "p": r"pows?|square",
    "e": r"(reduce)?meand?",
    "a": r"adds?",
    "r": r"r?sqrt",
    "m": r"muls?|(real)?divs?",
    "n": r"neg",
    "k": r"cat|concatd?",
    "w": r"maskedfill|where|selectv\d",
    "s": r"softmax(v\d)?",
    "S": r"silu|swish",
    "M": r"mm|addmm|matmul(v\d)",
    "B": r"bmm|baddbmm|batchmatmul(v\d)?",
    "c": r"cast|copy|tensormove|transdata|transpose|(strided)?slice|dropout\w*|nativedropout|dsagenbitmask",
    # On the CPU, views and operators that only call others are rows too.
    "": r"to|tocopy|t|view|unsafeview|reshape|expand|asstrided|permute|(un)?squeeze|narrow|select"
    r"|empty\w*|resolve\w+|resulttype|contiguous|clone|matmul|linear|detach|alias|fill|sum",
}


def _letter(name: str) -> str:
    plain = name.removeprefix("aten::").replace("_", "").lower()
    return next((letter for letter, pattern in _LETTERS.items() if re.fullmatch(pattern, plain)), "x")


_SPELT: WeakKeyDictionary[Analyses, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def _spelt(analyses: Analyses) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the compute kernels, stream by stream, and their letters."""
    if analyses not in _SPELT:
        rows = analyses.stepped[["device", "stream", "type"]].sort_values(["device", "stream"], kind="stable")
        names = rows["type"]
        if analyses.backend.has_device and not analyses.backend.runs_on_cann:  # Such kernels have C++ names.
            names = analyses.launched["operator"].reindex(rows.index)
        codes, distinct = pd.factorize(names.fillna("?"))
        unspelt = "" if not analyses.backend.has_device else "x"
        letters = np.array([_letter(name) or unspelt for name in distinct], dtype="S1")[codes]
        _SPELT[analyses] = rows.index.to_numpy()[letters != b""], letters[letters != b""]
    return _SPELT[analyses]


def _runs(analyses: Analyses, pattern: str, spared: str = "") -> tuple[pd.DataFrame, list[object]]:
    """The kernels in each run that matches, without those whose letters are `spared`, and the runs."""
    rows, letters = _spelt(analyses)
    runs = [found.span() for found in re.finditer(pattern.encode(), letters.tobytes())]
    starts, ends = np.array(runs, int).reshape(-1, 2).T
    edges = np.bincount(starts, minlength=len(rows) + 1) - np.bincount(ends, minlength=len(rows) + 1)
    inside = (edges.cumsum()[:-1] > 0) & ~np.isin(letters, [each.encode() for each in spared])
    return analyses.stepped.loc[rows[inside]], list(runs)


def _unfused(
    analyses: Analyses, what: str, pattern: str, on_npu: str, elsewhere: str, spared: str = ""
) -> Finding | None:
    rows, runs = _runs(analyses, pattern, spared)
    if not runs:
        return None
    return Finding(
        per_step(analyses, rows),
        f"{what} is written out {count(analyses, runs)} time(s) {span(analyses)}, "
        f"as {count(analyses, rows)} kernels that take {duration(per_step(analyses, rows))}.",
        f"Use torch_npu.{on_npu}."
        if analyses.backend.runs_on_cann
        else f"Use {elsewhere}, or on an NPU torch_npu.{on_npu}.",
        place(analyses, rows),
    )


@rule("--level L1", everywhere)
def rms_norm(analyses: Analyses) -> Finding | None:
    return _unfused(analyses, "RMSNorm", "c?pc?em?ac?rmc?m?", "npu_rms_norm", "torch.nn.functional.rms_norm")


@rule("--level L1", everywhere)
def rotary_embedding(analyses: Analyses) -> Finding | None:
    return _unfused(
        analyses, "Rotary embedding", "mc*nc*kmc?a", "npu_rotary_mul", "a fused rotary kernel or torch.compile"
    )


@rule("--level L1", everywhere)
def swiglu(analyses: Analyses) -> Finding | None:
    return _unfused(
        analyses, "SwiGLU", "Sc?M{0,2}m", "npu_swiglu", "a fused SwiGLU kernel or torch.compile", spared="M"
    )


@rule("--level L1", everywhere)
def flash_attention(analyses: Analyses) -> Finding | None:
    return _unfused(
        analyses,
        "Attention",
        "B[mawc]*s+c*B",
        "npu_fusion_attention",
        "torch.nn.functional.scaled_dot_product_attention",
    )


@rule("--level L1", everywhere)
def scaled_masked_softmax(analyses: Analyses) -> Finding | None:
    # Between two batched matmuls, flash attention is the better advice.
    return _unfused(
        analyses, "A scaled, masked softmax", "mc*[aw]c*s(?!s*c*B)", "npu_scaled_masked_softmax", "torch.compile"
    )


@rule("--level L1", everywhere)
def fused_optimizer(analyses: Analyses) -> Finding | None:
    require(analyses.launched["operator"].notna().any())
    rows = analyses.stepped[
        analyses.launched["in_optimizer"].reindex(analyses.stepped.index).fillna(False).astype(bool)
    ]
    single = rows[
        (rows["category"] != "optimizer")
        & ~analyses.launched["operator"].reindex(rows.index).str.contains("foreach|fused").fillna(False)
    ]
    if len(single) < 50 * analyses.divisor or per_step(analyses, single) < 0.5 * per_step(analyses, rows):
        return None
    return Finding(
        per_step(analyses, single),
        f"The optimizer runs {count(analyses, single)} separate kernels, "
        f"which take {duration(per_step(analyses, single))} {span(analyses)}.",
        "Use torch_npu.optim.NpuFusedAdamW, or its like."
        if analyses.backend.runs_on_cann
        else "Create the optimizer with fused=True if it takes that, else foreach=True.",
        "optimizer.step",
    )


@rule("--level L0", on_cann)
def matmul_all_reduce(analyses: Analyses) -> Finding | None:
    """Tensor parallelism: an all-reduce directly after a matmul, with nothing to hide behind."""
    reduces = analyses.collectives[
        (analyses.collectives["type"] == "allreduce")
        & (analyses.collectives["exposed_us"] > 0.9 * analyses.collectives["duration_us"])
    ]
    compute = analyses.stepped.dropna(subset="start_ns").sort_values("start_ns")
    if reduces.empty or compute.empty:
        return None
    before = compute.iloc[(compute["start_ns"].searchsorted(reduces["start_ns"]) - 1).clip(min=0)]
    follows = (before["category"] == "matmul").to_numpy(bool)
    pairs, matmuls = reduces[follows], before[follows]
    if len(pairs) < 4 * analyses.divisor:
        return None
    return Finding(
        min(per_step(analyses, pairs, "exposed_us"), per_step(analyses, matmuls)),
        f"{count(analyses, pairs)} all-reduces {span(analyses)} directly follow a matmul, "
        f"and nothing overlaps their {duration(per_step(analyses, pairs))}.",
        "torch_npu.npu_mm_all_reduce_base overlaps each with its matmul.",
        place(analyses, matmuls[~matmuls.index.duplicated()]),
    )
