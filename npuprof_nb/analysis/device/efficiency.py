"""How well each kind of kernel uses the chip: its bounding pipe, and its rates against the peak."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device import work
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.chips import chip_named
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.vocabulary import ON_THE_CUBE

# On 910A the counters have no prefix. Those of the kind of core that a kernel does not use are 0.
_PIPES = {
    "mac": "cube",
    "vec": "vector",
    "scalar": "scalar",
    "mte1": "memory",
    "mte2": "memory",
    "mte3": "memory",
    "fixpipe": "memory",
}
_RATIO = re.compile(rf"(?:ai[cv]_)?({'|'.join(_PIPES)})_ratio")
# Below this share of a kernel's time, even its busiest pipe does not bound it.
_BUSY = 0.5
_DESCRIBING = [
    "type",
    "category",
    *(f"{side}_{what}" for side in ("input", "output") for what in ("shapes", "dtypes", "formats")),
]


@dataclass(frozen=True)
class Peak:
    """A chip's dense 16-bit TFLOP/s and its memory bandwidth. A rate that the user gave holds for any dtype."""

    tflops: float | None = None
    gb_s: float | None = None
    any_dtype: bool = False


def peak_of(chip: str | None, tflops: float | None, gb_s: float | None) -> Peak:
    for name, value in (("peak_tflops", tflops), ("peak_gb_s", gb_s)):
        if value is not None and not (isinstance(value, int | float) and value > 0):
            raise OptionError(f"{name} must be a number above 0, not {value!r}.")
    known = chip_named(chip)
    return Peak(tflops or known.tflops, gb_s or known.gb_s, any_dtype=tflops is not None)


def _ratios(kernels: pd.DataFrame) -> pd.DataFrame:
    return kernels[[column for column in kernels if _RATIO.fullmatch(column)]].select_dtypes("float64")


def impossible_counters(kernels: pd.DataFrame) -> pd.Series:
    limits = dict.fromkeys(("aicore_time_us", "aiv_time_us"), 2 * kernels["duration_us"] + 10)
    limits |= {"cube_utilization_percent": 110} | dict.fromkeys(_ratios(kernels), 1.1)
    impossible = pd.Series(False, index=kernels.index)
    for name, limit in limits.items():
        if name in kernels and kernels[name].dtype == "float64":
            impossible |= (kernels[name] > limit) | (kernels[name] < 0)
    return impossible


def mean_ratios(kernels: pd.DataFrame) -> pd.Series:
    """Each pipe's share of busy time, weighted by duration, over the kernels whose counters are possible."""
    rows = kernels[~impossible_counters(kernels)]
    ratios, time = _ratios(rows), rows["duration_us"]
    return (ratios.mul(time, axis=0).sum() / ratios.notna().mul(time, axis=0).sum()).loc[lambda mean: mean > 0]


def _work(compute: pd.DataFrame, launched: pd.DataFrame | None) -> pd.DataFrame:
    """FLOPs, bytes and the width of the first input of each kernel, worked out once for each distinct description."""
    described = compute.reindex(columns=_DESCRIBING).astype(TEXT)
    described["operator"] = pd.Series(dtype=TEXT) if launched is None else launched["operator"]
    if launched is not None:  # An operator's work is counted once, on its longest kernel.
        longest = compute["duration_us"].groupby(launched["call"]).transform("max") == compute["duration_us"]
        described["operator"] = described["operator"].where(longest)
    groups = described.groupby(list(described), dropna=False, sort=False).ngroup()
    figures = []
    for type, category, *slots, operator in described[~groups.duplicated()].itertuples(index=False):
        inputs, outputs = work.Tensors.parse(*slots[:3]), work.Tensors.parse(*slots[3:])
        found = (
            work.of_operator(operator, inputs)
            if isinstance(operator, str)
            else work.on_ascend(str(type), str(category), inputs, outputs)
        )
        figures.append((*found, work.width(inputs.dtypes[0]) if inputs.shapes else None))
    table = pd.DataFrame(figures, columns=["flops", "bytes", "width"], index=groups.drop_duplicates(), dtype="float64")
    return table.reindex(groups).set_axis(compute.index)


def efficiency(kernels: pd.DataFrame, launched: pd.DataFrame | None, peak: Peak) -> pd.DataFrame:
    """`launched` names each kernel's operator, for formats whose shapes are the operator's."""
    compute = kernels[kernels["kind"] == "compute"]
    ratios = _ratios(compute).mask(impossible_counters(compute), axis=0)
    if len(compute) and compute["input_shapes"].isna().all() and ratios.isna().all(axis=None):
        raise MissingDataError(
            "This profile has neither shapes nor counters. Capture with --level L1, which records them."
        )
    keys, time = [compute["type"].fillna(compute["name"]), compute["input_shapes"]], compute["duration_us"]

    def total(values: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
        return values.groupby(keys, dropna=False).sum(min_count=1)

    done = _work(compute, None if launched is None else launched.loc[compute.index])
    table = pd.DataFrame({"count": time.groupby(keys, dropna=False).size().astype(INTEGER), "total_us": total(time)})
    table["bound"] = pd.Series(index=table.index, dtype=TEXT)
    if len(ratios.columns) and len(table):
        busy = total(ratios.mul(time, axis=0)).div(total(time.where(ratios.notna().any(axis=1))), axis=0).fillna(0)
        # The scalar unit also counts as busy while it waits for another pipe.
        scalar = [name for name in busy if "scalar" in name]
        busy.loc[busy.drop(columns=scalar).max(axis=1) >= _BUSY, scalar] = 0
        pipe = np.array([_PIPES[name.split("_")[-2]] for name in busy])[busy.to_numpy().argmax(axis=1)]
        table["bound"] = (
            pd.Series(pipe, index=busy.index, dtype=TEXT)
            .mask(busy.max(axis=1) < _BUSY, "latency")
            .mask(busy.max(axis=1) == 0)
        )
    for rate, amount, unit in (("tflops", "flops", 1e6), ("bandwidth_gb_s", "bytes", 1e3)):
        table[rate] = total(done[amount]) / total(time.where(done[amount].notna())).replace(0, np.nan) / unit
    on_cube = total(compute["category"].isin(ON_THE_CUBE).astype("float64")) > 0
    narrow = done["width"].groupby(keys, dropna=False).max().eq(2) | peak.any_dtype
    share = (table["tflops"].where(narrow) / (peak.tflops or np.nan)).where(
        on_cube, table["bandwidth_gb_s"] / (peak.gb_s or np.nan)
    )
    table["peak_share"] = share.where(share <= 1)  # Above 1, caches or masks have spared work that the shapes count.
    return table.reset_index().sort_values("total_us", ascending=False, kind="stable", ignore_index=True)
