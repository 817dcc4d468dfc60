"""Kernels that run slower than they need to, or need not run."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.advice.rule import (
    Finding,
    count,
    family,
    largest,
    on_cann,
    per_step,
    place,
    require,
    span,
)
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.efficiency import Peak
from npuprof_nb.analysis.device.work import Tensors, width
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.parts import CLOCK, CLOCK_ONLY
from npuprof_nb.model.units import duration

RULES, rule = family()

# A shorter kernel is mostly launch overhead, whatever its shape.
_LONG_US = 50


def _take(analyses: Analyses, rows: pd.DataFrame, what: str) -> str:
    return f"{count(analyses, rows)} {what} take {duration(per_step(analyses, rows))} {span(analyses)}"


def _of_type(analyses: Analyses, pattern: str) -> pd.DataFrame:
    types = analyses.stepped["type"].drop_duplicates()
    return analyses.stepped[analyses.stepped["type"].isin(types[types.str.fullmatch(pattern)])]


def _avoidable(analyses: Analyses, pattern: str, name: str, action: str) -> Finding | None:
    if (rows := _of_type(analyses, pattern)).empty:
        return None
    return Finding(
        per_step(analyses, rows), f"{_take(analyses, rows, f'{name} kernel(s)')}.", action, place(analyses, rows)
    )


def _conversions(analyses: Analyses, type: str, action: str) -> Finding | None:
    rows = _of_type(analyses, type)
    share = per_step(analyses, rows) / (per_step(analyses, analyses.stepped) or 1)
    return (
        Finding(
            per_step(analyses, rows),
            f"{_take(analyses, rows, f'{type} kernels')}, {share:.0%} of compute.",
            action,
            place(analyses, rows),
        )
        if share >= 0.05
        else None
    )


def with_known_alignment(backend: BackendTraits) -> bool:
    return backend.matmul_alignment_bytes is not None


@rule("--level L0", on_cann)
def cast(analyses: Analyses) -> Finding | None:
    return _conversions(
        analyses,
        "Cast",
        "Keep tensors in one dtype: convert weights once, and drop .float() round trips where precision allows.",
    )


@rule("--level L0", on_cann)
def trans_data(analyses: Analyses) -> Finding | None:
    action = "They convert to and from the NPU's private layouts. "
    action += "Try torch.npu.config.allow_internal_format = False, and compare."
    return _conversions(analyses, "TransData", action)


@rule("--level L1", on_cann)
def ai_cpu(analyses: Analyses) -> Finding | None:
    rows = analyses.stepped[
        analyses.stepped["core"].isin(["AI_CPU"])
        | analyses.stepped["name"].str.contains("AiCpu", regex=False).fillna(False)
    ]
    require(len(rows) or analyses.stepped["core"].notna().any())
    if rows.empty:
        return None
    return Finding(
        per_step(analyses, rows),
        f"{_take(analyses, rows, 'kernel(s) on the slow AI CPU')}, mostly {largest(rows, rows['type'])}.",
        "Use a dtype that the AI Core supports (int32 for int64, float32 for float64), or an equivalent operator.",
        place(analyses, rows),
    )


@rule("--level L1", with_known_alignment)
def misaligned_matmul(analyses: Analyses) -> Finding | None:
    require(analyses.stepped["input_shapes"].notna().any())
    alignment = analyses.backend.matmul_alignment_bytes
    assert alignment is not None
    rows = analyses.stepped[
        (analyses.stepped["category"] == "matmul") & (analyses.stepped["duration_us"] >= _LONG_US)
    ].dropna(subset=["input_shapes", "input_dtypes"])
    odd = {}
    for shapes, dtypes, outputs in (
        rows[["input_shapes", "input_dtypes", "output_shapes"]].drop_duplicates().itertuples(index=False)
    ):
        inputs = Tensors.parse(shapes, dtypes, None)
        each = width(inputs.dtypes[0]) if inputs.shapes else None
        inner = (
            shape[-1] for shape in (*inputs.shapes, *Tensors.parse(outputs, None, None).shapes) if len(shape) in (2, 3)
        )
        if each and (axis := next((size for size in inner if size > 256 and size * each % alignment), None)):
            odd[shapes] = f"{axis:,} to {-(-axis * each // alignment) * alignment // each:,}"
    rows = rows[rows["input_shapes"].isin(list(odd))]
    if rows.empty:
        return None
    return Finding(
        per_step(analyses, rows),
        f"{_take(analyses, rows, 'matmul(s)')} with an inner axis that is not a multiple of {alignment} bytes.",
        f"Pad the axis of {odd[str(largest(rows, rows['input_shapes']))]}.",
        place(analyses, rows),
    )


@rule("--level L1", on_cann)
def block_count(analyses: Analyses) -> Finding | None:
    require("block_dim" in analyses.stepped and analyses.stepped["core"].notna().any())
    rows = analyses.stepped[
        analyses.stepped["core"].isin(["AI_CORE", "AI_VECTOR_CORE"]) & (analyses.stepped["block_dim"] > 0).fillna(False)
    ]
    blocks = rows["block_dim"].astype("float64")
    cores = (
        blocks.where(blocks <= 64).groupby(rows["core"]).transform("max")
    )  # The widest kernel shows how many there are.
    rows = rows.assign(unused_us=rows["duration_us"] * (1 - blocks / cores))[
        (blocks <= cores / 2) & (rows["duration_us"] >= _LONG_US)
    ]
    if rows.empty:
        return None
    return Finding(
        per_step(analyses, rows, "unused_us"),
        f"{_take(analyses, rows, 'long kernel(s)')} on at most half of the cores, "
        f"mostly {largest(rows, rows['type'])}.",
        "Give them more rows to share out: a larger batch, or a layout in which the long axis comes first.",
        place(analyses, rows),
    )


@rule("--level L1", on_cann)
def no_busy_pipe(analyses: Analyses) -> Finding | None:
    table = analyses.efficiency(Peak())
    require(table["bound"].notna().any())
    stalled = table[table["bound"].isin(["latency", "scalar"]) & (table["total_us"] / table["count"] >= _LONG_US)]
    if stalled.empty:
        return None
    keys = ["type", "input_shapes"]
    rows = analyses.stepped[
        pd.MultiIndex.from_frame(analyses.stepped[keys].fillna("")).isin(
            pd.MultiIndex.from_frame(stalled[keys].fillna(""))
        )
    ]
    rows = rows[rows["category"] != "attention"]  # It alternates between pipes by design.
    if rows.empty:
        return None
    worst = largest(rows, rows["type"])
    return Finding(
        per_step(analyses, rows),
        f"{_take(analyses, rows, 'long kernel(s)')} without keeping the cube, vector or memory pipe busy, "
        f"most of the time in {worst}.",
        "Try splitting a very long axis, another layout or a newer CANN. p.efficiency() lists the shapes.",
        place(analyses, rows[rows["type"] == worst]),
    )


@rule("the AI Core's clock", on_cann)
def throttling(analyses: Analyses) -> Finding | None:
    samples = analyses.table("counters", CLOCK_ONLY).loc[lambda rows: rows["name"] == CLOCK].sort_values("time_ns")
    require(len(samples))
    rows = analyses.stepped.dropna(subset="start_ns")
    clock = samples["value"].to_numpy()[
        (samples["time_ns"].searchsorted(rows["start_ns"], side="right") - 1).clip(min=0)
    ]
    rated = samples["value"].max()
    lost = float((rows["duration_us"] * (1 - clock / rated)).sum()) / analyses.divisor
    if not lost >= 0.05 * per_step(analyses, rows) > 0:
        return None
    mean = rated * (1 - lost / per_step(analyses, rows))
    finding = f"Kernels run at a mean clock of {mean:,.0f} MHz, against {rated:,.0f} MHz at best."
    return Finding(lost, finding, "Check the card's temperature and power limit with npu-smi.", "the AI Cores")


@rule("--level L0", on_cann)
def index_put(analyses: Analyses) -> Finding | None:
    action = "For x[mask] = value, use masked_fill or multiply by the mask. For whole rows, use index_copy_ or scatter."
    return _avoidable(analyses, r"IndexPut\w*", "IndexPut", action)


@rule("--level L0", on_cann)
def nonzero(analyses: Analyses) -> Finding | None:
    rows = _of_type(analyses, r"NonZero\w*")
    if rows.empty:
        return None
    stalls = per_step(analyses, analyses.gaps[analyses.gaps["after_type"].isin(rows["type"].unique())])
    return Finding(
        per_step(analyses, rows) + stalls,
        f"{_take(analyses, rows, 'NonZero kernel(s)')}. The host must read each one's size, "
        f"and {duration(stalls)} of idle time follow.",
        "Keep shapes fixed: multiply by a mask in place of nonzero(), x[mask] or masked_select.",
        place(analyses, rows),
    )


@rule("--level L0", on_cann)
def where(analyses: Analyses) -> Finding | None:
    action = "Where both branches are finite, torch.lerp or a product with the mask can replace torch.where. Compare."
    return _avoidable(analyses, r"Select(V\d)?", "torch.where", action)
