"""Kernels that run slower than they need to, or need not run."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.advice.rule import (
    DEVICES,
    NPU,
    Finding,
    count,
    family,
    largest,
    per_step,
    place,
    require,
    span,
)
from npuprof_nb.analysis.efficiency import Peak
from npuprof_nb.analysis.evidence import Evidence
from npuprof_nb.analysis.work import Tensors, width
from npuprof_nb.tables import CLOCK
from npuprof_nb.units import duration

RULES, rule = family()

# A shorter kernel is mostly launch overhead, whatever its shape.
_LONG_US = 50


def _take(e: Evidence, rows: pd.DataFrame, what: str) -> str:
    return f"{count(e, rows)} {what} take {duration(per_step(e, rows))} {span(e)}"


def _of_type(e: Evidence, pattern: str) -> pd.DataFrame:
    types = e.stepped["type"].drop_duplicates()
    return e.stepped[e.stepped["type"].isin(types[types.str.fullmatch(pattern)])]


def _avoidable(e: Evidence, pattern: str, name: str, action: str) -> Finding | None:
    if (rows := _of_type(e, pattern)).empty:
        return None
    return Finding(per_step(e, rows), f"{_take(e, rows, f'{name} kernel(s)')}.", action, place(e, rows))


def _conversions(e: Evidence, type: str, action: str) -> Finding | None:
    rows = _of_type(e, type)
    share = per_step(e, rows) / (per_step(e, e.stepped) or 1)
    return (
        Finding(
            per_step(e, rows), f"{_take(e, rows, f'{type} kernels')}, {share:.0%} of compute.", action, place(e, rows)
        )
        if share >= 0.05
        else None
    )


@rule("--level L0", NPU)
def cast(e: Evidence) -> Finding | None:
    return _conversions(
        e,
        "Cast",
        "Keep tensors in one dtype: convert weights once, and drop .float() round trips where precision allows.",
    )


@rule("--level L0", NPU)
def trans_data(e: Evidence) -> Finding | None:
    action = "They convert to and from the NPU's private layouts. "
    action += "Try torch.npu.config.allow_internal_format = False, and compare."
    return _conversions(e, "TransData", action)


@rule("--level L1", NPU)
def ai_cpu(e: Evidence) -> Finding | None:
    rows = e.stepped[
        e.stepped["core"].isin(["AI_CPU"]) | e.stepped["name"].str.contains("AiCpu", regex=False).fillna(False)
    ]
    require(len(rows) or e.stepped["core"].notna().any())
    if rows.empty:
        return None
    return Finding(
        per_step(e, rows),
        f"{_take(e, rows, 'kernel(s) on the slow AI CPU')}, mostly {largest(rows, rows['type'])}.",
        "Use a dtype that the AI Core supports (int32 for int64, float32 for float64), or an equivalent operator.",
        place(e, rows),
    )


@rule("--level L1", DEVICES)
def misaligned_matmul(e: Evidence) -> Finding | None:
    require(e.stepped["input_shapes"].notna().any())
    alignment = 256 if e.info.backend == "npu" else 16  # Bytes
    rows = e.stepped[(e.stepped["category"] == "matmul") & (e.stepped["duration_us"] >= _LONG_US)].dropna(
        subset=["input_shapes", "input_dtypes"]
    )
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
        per_step(e, rows),
        f"{_take(e, rows, 'matmul(s)')} with an inner axis that is not a multiple of {alignment} bytes.",
        f"Pad the axis of {odd[str(largest(rows, rows['input_shapes']))]}.",
        place(e, rows),
    )


@rule("--level L1", NPU)
def block_count(e: Evidence) -> Finding | None:
    require("block_dim" in e.stepped and e.stepped["core"].notna().any())
    rows = e.stepped[e.stepped["core"].isin(["AI_CORE", "AI_VECTOR_CORE"]) & (e.stepped["block_dim"] > 0).fillna(False)]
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
        per_step(e, rows, "unused_us"),
        f"{_take(e, rows, 'long kernel(s)')} on at most half of the cores, mostly {largest(rows, rows['type'])}.",
        "Give them more rows to share out: a larger batch, or a layout in which the long axis comes first.",
        place(e, rows),
    )


@rule("--level L1", NPU)
def no_busy_pipe(e: Evidence) -> Finding | None:
    table = e.efficiency(Peak())
    require(table["bound"].notna().any())
    stalled = table[table["bound"].isin(["latency", "scalar"]) & (table["total_us"] / table["count"] >= _LONG_US)]
    if stalled.empty:
        return None
    keys = ["type", "input_shapes"]
    rows = e.stepped[
        pd.MultiIndex.from_frame(e.stepped[keys].fillna("")).isin(pd.MultiIndex.from_frame(stalled[keys].fillna("")))
    ]
    rows = rows[rows["category"] != "attention"]  # It alternates between pipes by design.
    if rows.empty:
        return None
    worst = largest(rows, rows["type"])
    return Finding(
        per_step(e, rows),
        f"{_take(e, rows, 'long kernel(s)')} without keeping the cube, vector or memory pipe busy, "
        f"most of the time in {worst}.",
        "Try splitting a very long axis, another layout or a newer CANN. p.efficiency() lists the shapes.",
        place(e, rows[rows["type"] == worst]),
    )


@rule("the AI Core's clock", NPU)
def throttling(e: Evidence) -> Finding | None:
    samples = e.table("clock").loc[lambda rows: rows["name"] == CLOCK].sort_values("time_ns")
    require(len(samples))
    rows = e.stepped.dropna(subset="start_ns")
    clock = samples["value"].to_numpy()[
        (samples["time_ns"].searchsorted(rows["start_ns"], side="right") - 1).clip(min=0)
    ]
    rated = samples["value"].max()
    lost = float((rows["duration_us"] * (1 - clock / rated)).sum()) / e.divisor
    if not lost >= 0.05 * per_step(e, rows) > 0:
        return None
    mean = rated * (1 - lost / per_step(e, rows))
    finding = f"Kernels run at a mean clock of {mean:,.0f} MHz, against {rated:,.0f} MHz at best."
    return Finding(lost, finding, "Check the card's temperature and power limit with npu-smi.", "the AI Cores")


@rule("--level L0", NPU)
def index_put(e: Evidence) -> Finding | None:
    action = "For x[mask] = value, use masked_fill or multiply by the mask. For whole rows, use index_copy_ or scatter."
    return _avoidable(e, r"IndexPut\w*", "IndexPut", action)


@rule("--level L0", NPU)
def nonzero(e: Evidence) -> Finding | None:
    rows = _of_type(e, r"NonZero\w*")
    if rows.empty:
        return None
    stalls = per_step(e, e.gaps[e.gaps["after_type"].isin(rows["type"].unique())])
    return Finding(
        per_step(e, rows) + stalls,
        f"{_take(e, rows, 'NonZero kernel(s)')}. The host must read each one's size, "
        f"and {duration(stalls)} of idle time follow.",
        "Keep shapes fixed: multiply by a mask in place of nonzero(), x[mask] or masked_select.",
        place(e, rows),
    )


@rule("--level L0", NPU)
def where(e: Evidence) -> Finding | None:
    action = "Where both branches are finite, torch.lerp or a product with the mask can replace torch.where. Compare."
    return _avoidable(e, r"Select(V\d)?", "torch.where", action)
