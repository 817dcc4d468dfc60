"""The comparisons that need no host trace: the step's split, the collectives and the memory."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.side import Side
from npuprof_nb.analysis.steps.summary import PARTS, in_steps
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.columns import INTEGER, TEXT

Sides = tuple[Side, Side]

CONCURRENT = "(concurrent kernels)"
_SPLIT = ["step_us", *PARTS]


def side_by_side(sides: Sides, tables: list[pd.DataFrame], *, absent: float = np.nan) -> pd.DataFrame:
    """Two results of `Side.per_step` joined and compared. `absent` is the time of a row that one side lacks."""
    ours, theirs = tables[0].align(tables[1], axis=0)
    times = [table["time_us"].fillna(absent) for table in (ours, theirs)]
    a, b = (
        table["variance"].fillna(0 if side.has_samples else np.nan)
        for side, table in zip(sides, (ours, theirs), strict=True)
    )
    width = noise.half_width((a, b), (sides[0].steps, sides[1].steps))
    return pd.DataFrame({"time_us": times[0], "baseline_time_us": times[1]}).join(
        noise.compared(times[0], times[1], width)
    )


def overall(sides: Sides) -> pd.DataFrame:
    """The step, its three parts, and computing by category. The rows that are `part_of` another sum to it."""
    parts = [_split(sides)] if all(side.split for side in sides) else []
    try:
        kinds = side_by_side(sides, [side.per_step(side.kernels, ["category"]) for side in sides], absent=0)
    except MissingDataError:
        if not parts:
            raise
    else:
        times = ["time_us", "baseline_time_us"]
        if not parts:  # Without a timeline, the kernels' sum is all that is known of computing.
            summed = [side.per_step(side.kernels.assign(metric="computing"), ["metric"]) for side in sides]
            parts.append(side_by_side(sides, summed, absent=0))
        computing = parts[0].loc["computing", times]
        parts.append(noise.by_difference(kinds).assign(part_of="computing"))
        rest = (computing.astype("float64") - kinds[times].sum()).to_frame(CONCURRENT).T
        if (rest.abs() > 1e-6).any(axis=None):
            parts.append(rest.join(noise.compared(*map(rest.get, times))).assign(part_of="computing", ratio=np.nan))
    table = pd.concat(parts).rename_axis("metric").reset_index()
    table.insert(1, "part_of", table.pop("part_of"))
    return table.astype({"metric": TEXT, "part_of": TEXT})


def _split(sides: Sides) -> pd.DataFrame:
    times, variances = [], []
    for side in sides:
        times.append(pd.Series({part: getattr(side.split, part) for part in _SPLIT}))
        # The missing gap makes a window's last step short every time. That is no noise.
        steps = side.each_step
        evened = steps[_SPLIT].assign(
            **{part: steps[part] + steps["lacking_us"].fillna(0) for part in ("step_us", "free_us")}
        )
        variance = evened.var().astype("float64")
        if steps["lacking_us"].isna().sum() == 1 and variance["free_us"] == 0:  # One gap shows no spread.
            variance["free_us"] = np.nan
        variances.append(variance)
    width = noise.half_width((variances[0], variances[1]), (len(sides[0].each_step), len(sides[1].each_step)))
    width[["step_us", "free_us"]] += edge_us(sides)
    table = pd.DataFrame({"time_us": times[0], "baseline_time_us": times[1]}).join(
        noise.compared(times[0], times[1], width)
    )
    return table.rename(index=lambda name: name.removesuffix("_us")).assign(part_of=[None, *["step"] * len(PARTS)])


def edge_us(sides: Sides) -> float:
    """How much of the difference in free time can come from the captures' lengths alone.

    A window has no gap after its last step, so a short one has less free time per step than a long one.
    """
    if not all(side.split and len(side.each_step) for side in sides):
        return 0.0
    gap = pd.Series([side.each_step["lacking_us"].mean() for side in sides], dtype="float64").max()
    shares = [(~(steps + 1).isin(steps)).mean() for steps in (side.each_step["step"] for side in sides)]
    return float(np.nan_to_num(gap) * abs(shares[0] - shares[1]))


def collectives(sides: Sides) -> pd.DataFrame:
    figures = ["count", "total_us", "exposed_us", "transit_us", "wait_us", "size_bytes"]
    tables = []
    for side in sides:
        with side.naming():
            rows = in_steps(side.analyses.collectives)
        tables.append(communication(rows, "type").set_index("type")[figures].astype("float64") / side.divisor)
    ours, theirs = tables[0].align(tables[1], axis=0)
    table = interleaved(ours, theirs).join(noise.compared(ours["total_us"], theirs["total_us"])[["ratio", "delta_us"]])
    return noise.by_difference(table).rename_axis("type").reset_index()


def interleaved(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Each column, followed by its like of the baseline."""
    pairs = (((name, ours[name]), (f"baseline_{name}", theirs[name])) for name in ours)
    return pd.DataFrame(dict(column for pair in pairs for column in pair))


def memory(sides: Sides) -> pd.DataFrame:
    """The peaks, and then what each operator allocates per step."""
    peaks, allocations = [], []
    for side in sides:
        with side.naming():
            used = side.analyses.memory
        peaks.append(
            pd.Series(
                {f"peak {what}": used[f"{what}_bytes"].astype("float64").max() for what in ("allocated", "reserved")}
            )
        )
        with suppress(MissingDataError):
            blocks = side.analyses.table("operator_memory").dropna(subset="allocated_ns")
            # CANN numbers each call of its operators, and only its text export marks them as its own.
            names = blocks["name"].str.replace(r"^cann::|_\d+$", "", regex=True).fillna("(no operator)")
            sizes = blocks["size_bytes"].astype("float64").groupby(names).sum()
            allocations.append(sizes / side.divisor)
    parts = [_sizes(*peaks).assign(scope="overall")]
    if len(allocations) == 2:
        parts.append(noise.by_difference(_sizes(*allocations), "delta_bytes").assign(scope="operator"))
    table = pd.concat(parts).rename_axis("name").reset_index()
    table.insert(0, "scope", table.pop("scope"))
    return table.astype({"scope": TEXT, "name": TEXT})


def _sizes(*sizes: pd.Series) -> pd.DataFrame:
    ours, theirs = (each.round() for each in sizes[0].align(sizes[1]))
    table = pd.DataFrame({"size_bytes": ours, "baseline_size_bytes": theirs, "ratio": ours / theirs})
    delta = ours.sub(theirs, fill_value=0).mask(ours.index.isin(["peak reserved"]) & (ours + theirs).isna())
    return table.assign(delta_bytes=delta).astype(
        dict.fromkeys(["size_bytes", "baseline_size_bytes", "delta_bytes"], INTEGER)
    )
