"""Signs that two profiles are not of the same work, or were not recorded alike."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff.overall import Sides, edge_us
from npuprof_nb.analysis.steps.summary import outside_steps
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import duration

# A mismatch is worth a warning from this share of the compute time.
_TELLING = 0.2
_OPTIONS = {"host": "host operators", "stacks": "call stacks", "memory": "memory"}


def of_captures(sides: Sides) -> Iterator[Note]:
    keywords = {"profile": "steps= (--steps)", "baseline": "baseline_steps= (--baseline-steps)"}
    if unknown := [side.role for side in sides if side.info.steps is None]:
        yield (
            Note(
                "steps_unknown",
                f"The number of steps in the {' and the '.join(unknown)} is unknown, so the whole capture counts as "
                f"one. If it ran more, give {' and '.join(keywords[role] for role in unknown)}.",
            )
        )
    a, b = (side.info for side in sides)
    levels = next(
        ((x, y) for x, y in ((a.level, b.level), (a.profiler_level, b.profiler_level)) if x and y and x != y), None
    )
    unlike = [
        words for option, words in _OPTIONS.items() if (option in sides[0].recorded) != (option in sides[1].recorded)
    ]
    if levels or unlike:
        how = f"levels ({levels[0]} against {levels[1]})" if levels else f"levels (only one has {', '.join(unlike)})"
        yield Note(
            "levels_differ",
            f"They were recorded at different {how}. Recording more slows the host, which shows as free time.",
        )
    if traits_of(a.backend).has_device != traits_of(b.backend).has_device:
        yield Note("one_side_on_cpu", "One side ran on the CPU, where operators' self time stands in for kernels.")
    splits = [side.split for side in sides if side.split]
    if len(splits) < 2:
        yield Note("no_timeline", "A side has no usable timeline, so only the time in compute kernels is compared.")
    elif (edge := edge_us(sides)) > 0.01 * splits[1].step_us:
        yield (
            Note(
                "lengths_differ",
                f"The captures differ in length, which alone can move the free time by {duration(edge)} a step: "
                "no gap follows a capture's last step.",
            )
        )
    if len(splits) == 2 and sides[0].host_step_us and sides[1].host_step_us:
        on_host, compared = sides[0].host_step_us - sides[1].host_step_us, splits[0].step_us - splits[1].step_us
        if abs(on_host - compared) > 0.1 * max(abs(compared), splits[1].step_us):
            yield (
                Note(
                    "host_steps_differ",
                    f"On the host a step takes {duration(sides[0].host_step_us)} against "
                    f"{duration(sides[1].host_step_us)}. The comparison leaves out the wait before a capture's first "
                    "kernel, which counts for less with more steps.",
                )
            )
    for side in sides:
        if side.split and side.host_step_us and side.host_step_us > 2 * side.split.step_us:
            yield (
                Note(
                    "mostly_unseen",
                    f"The {side.role}'s kernels span only {duration(side.split.step_us)} of its "
                    f"{duration(side.host_step_us)} step on the host. The rest is not compared. Record more steps.",
                )
            )


def left_out(sides: Sides) -> Iterator[Note]:
    for side in sides:
        if len(outside := outside_steps(side.analyses.kernels)):
            yield Note(
                "outside_steps",
                f"The {side.role} ran {duration(outside.sum())} of kernels outside every step, which are left out.",
            )


def _share(table: pd.DataFrame, rows: pd.Series, column: str) -> float:
    """The larger of the two sides' shares of time in these rows."""
    times = table[[column, f"baseline_{column}"]]
    return float(np.nan_to_num((times[rows].sum() / times.sum()).max()))


def _counts(table: pd.DataFrame, names: pd.Series, count: str, column: str, least: float) -> Iterator[Note]:
    ours, theirs = table[count], table[f"baseline_{count}"]
    unlike = (ours - theirs).abs() > 0.05 * np.maximum(ours, theirs)
    if _share(table, unlike, column) > least:
        worst = table.loc[unlike, [column, f"baseline_{column}"]].sum(axis=1).idxmax()
        yield (
            Note(
                "call_counts_differ",
                f"The call counts differ, so this may not be the same work: {names[worst]} runs {ours[worst]:,.4g} "
                f"time(s) a step, against {theirs[worst]:,.4g} in the baseline.",
            )
        )


def of_modules(modules: pd.DataFrame) -> Iterator[Note]:
    yield from _counts(modules, modules["path"], "calls", "self_us", 0.01)
    backward = modules.loc[modules["phase"] == "backward", ["self_us", "baseline_self_us"]].sum() > 0
    if backward.sum() == 1:
        yield Note(
            "backward_on_one_side",
            f"Only the {'profile' if backward['self_us'] else 'baseline'} has a backward pass within its modules.",
        )
    unmatched = modules["match"] == "none"
    if (share := _share(modules, unmatched, "self_us")) > _TELLING:
        tops = (
            min(modules.loc[unmatched, column].dropna(), key=lambda path: path.count("/"), default=None)
            for column in ("path", "baseline_path")
        )
        yield (
            Note(
                "modules_unmatched",
                f"{share:.0%} of a side's compute time is in unmatched modules, "
                f"from {' and '.join(filter(None, tops))} down. If they have counterparts, name them in aliases=.",
            )
        )


def of_operators(operators: pd.DataFrame, *, counts: bool) -> Iterator[Note]:
    times = ["total_us", "baseline_total_us"]
    by_name = operators.groupby("name")[["count", "baseline_count", *times]].sum(min_count=1)
    on_both = operators["name"].isin(by_name.dropna().index)
    reshaped = on_both & operators[times].isna().any(axis=1)
    if _share(operators, reshaped, "total_us") > _TELLING:
        worst = operators[reshaped].assign(time=operators[times].sum(axis=1)).sort_values("time", ascending=False)
        worst = worst[worst["name"] == worst["name"].iloc[0]]
        ours, theirs = (
            next(iter(worst.loc[worst[column].notna(), "input_shapes"].dropna()), "others") for column in times
        )
        yield (
            Note(
                "shapes_differ",
                f"The shapes differ, so this may not be the same work: only the profile runs {worst['name'].iloc[0]} "
                f"on {ours}, and only the baseline on {theirs}. Check the batch size, sequence length and layer sizes.",
            )
        )
    if counts:
        yield from _counts(by_name, by_name.index.to_series(), "count", "total_us", _TELLING)
