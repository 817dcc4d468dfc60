"""Runs of small kernels that one fused operator replaces."""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.advice.rule import ANY, NPU, Finding, count, family, per_step, place, require, span
from npuprof_nb.analysis.evidence import Evidence
from npuprof_nb.units import duration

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


_SPELT: WeakKeyDictionary[Evidence, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


def _spelt(e: Evidence) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the compute kernels, stream by stream, and their letters."""
    if e not in _SPELT:
        rows = e.stepped[["device", "stream", "type"]].sort_values(["device", "stream"], kind="stable")
        names = rows["type"] if e.info.backend != "cuda" else e.launched["operator"].reindex(rows.index)
        codes, distinct = pd.factorize(names.fillna("?"))
        unspelt = "" if e.info.backend == "cpu" else "x"
        letters = np.array([_letter(name) or unspelt for name in distinct], dtype="S1")[codes]
        _SPELT[e] = rows.index.to_numpy()[letters != b""], letters[letters != b""]
    return _SPELT[e]


def _runs(e: Evidence, pattern: str, spared: str = "") -> tuple[pd.DataFrame, list[object]]:
    """The kernels in each run that matches, without those whose letters are `spared`, and the runs."""
    rows, letters = _spelt(e)
    runs = [found.span() for found in re.finditer(pattern.encode(), letters.tobytes())]
    starts, ends = np.array(runs, int).reshape(-1, 2).T
    edges = np.bincount(starts, minlength=len(rows) + 1) - np.bincount(ends, minlength=len(rows) + 1)
    inside = (edges.cumsum()[:-1] > 0) & ~np.isin(letters, [each.encode() for each in spared])
    return e.stepped.loc[rows[inside]], list(runs)


def _unfused(e: Evidence, what: str, pattern: str, on_npu: str, elsewhere: str, spared: str = "") -> Finding | None:
    rows, runs = _runs(e, pattern, spared)
    if not runs:
        return None
    return Finding(
        per_step(e, rows),
        f"{what} is written out {count(e, runs)} time(s) {span(e)}, "
        f"as {count(e, rows)} kernels that take {duration(per_step(e, rows))}.",
        f"Use torch_npu.{on_npu}." if e.info.backend == "npu" else f"Use {elsewhere}, or on an NPU torch_npu.{on_npu}.",
        place(e, rows),
    )


@rule("--level L1", ANY)
def rms_norm(e: Evidence) -> Finding | None:
    return _unfused(e, "RMSNorm", "c?pc?em?ac?rmc?m?", "npu_rms_norm", "torch.nn.functional.rms_norm")


@rule("--level L1", ANY)
def rotary_embedding(e: Evidence) -> Finding | None:
    return _unfused(e, "Rotary embedding", "mc*nc*kmc?a", "npu_rotary_mul", "a fused rotary kernel or torch.compile")


@rule("--level L1", ANY)
def swiglu(e: Evidence) -> Finding | None:
    return _unfused(e, "SwiGLU", "Sc?M{0,2}m", "npu_swiglu", "a fused SwiGLU kernel or torch.compile", spared="M")


@rule("--level L1", ANY)
def flash_attention(e: Evidence) -> Finding | None:
    return _unfused(
        e, "Attention", "B[mawc]*s+c*B", "npu_fusion_attention", "torch.nn.functional.scaled_dot_product_attention"
    )


@rule("--level L1", ANY)
def scaled_masked_softmax(e: Evidence) -> Finding | None:
    # Between two batched matmuls, flash attention is the better advice.
    return _unfused(e, "A scaled, masked softmax", "mc*[aw]c*s(?!s*c*B)", "npu_scaled_masked_softmax", "torch.compile")


@rule("--level L1", ANY)
def fused_optimizer(e: Evidence) -> Finding | None:
    require(e.launched["operator"].notna().any())
    rows = e.stepped[e.launched["in_optimizer"].reindex(e.stepped.index).fillna(False).astype(bool)]
    single = rows[
        (rows["category"] != "optimizer")
        & ~e.launched["operator"].reindex(rows.index).str.contains("foreach|fused").fillna(False)
    ]
    if len(single) < 50 * e.divisor or per_step(e, single) < 0.5 * per_step(e, rows):
        return None
    return Finding(
        per_step(e, single),
        f"The optimizer runs {count(e, single)} separate kernels, "
        f"which take {duration(per_step(e, single))} {span(e)}.",
        "Use torch_npu.optim.NpuFusedAdamW, or its like."
        if e.info.backend == "npu"
        else "Create the optimizer with fused=True if it takes that, else foreach=True.",
        "optimizer.step",
    )


@rule("--level L0", NPU)
def matmul_all_reduce(e: Evidence) -> Finding | None:
    """Tensor parallelism: an all-reduce directly after a matmul, with nothing to hide behind."""
    reduces = e.collectives[
        (e.collectives["type"] == "allreduce") & (e.collectives["exposed_us"] > 0.9 * e.collectives["duration_us"])
    ]
    compute = e.stepped.dropna(subset="start_ns").sort_values("start_ns")
    if reduces.empty or compute.empty:
        return None
    before = compute.iloc[(compute["start_ns"].searchsorted(reduces["start_ns"]) - 1).clip(min=0)]
    follows = (before["category"] == "matmul").to_numpy(bool)
    pairs, matmuls = reduces[follows], before[follows]
    if len(pairs) < 4 * e.divisor:
        return None
    return Finding(
        min(per_step(e, pairs, "exposed_us"), per_step(e, matmuls)),
        f"{count(e, pairs)} all-reduces {span(e)} directly follow a matmul, "
        f"and nothing overlaps their {duration(per_step(e, pairs))}.",
        "torch_npu.npu_mm_all_reduce_base overlaps each with its matmul.",
        place(e, matmuls[~matmuls.index.duplicated()]),
    )
