"""Signs that two profiles are not of the same work, or were not recorded alike."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import roles
from npuprof_nb.analysis.diff.joining import both_sides
from npuprof_nb.analysis.diff.side import Side, Sides
from npuprof_nb.analysis.steps.coverage import outside_steps, step_notes
from npuprof_nb.model.backends import traits_of
from npuprof_nb.model.language import listed, tr, tr_count, translatable, with_and
from npuprof_nb.model.notes import DAMAGE, Note, distinct
from npuprof_nb.model.units import duration

# A mismatch is worth a warning from this share of the compute time.
_TELLING_SHARE = 0.2
# For modules whose call counts differ, this share is enough.
_TELLING_SHARE_OF_MODULE_CALLS = 0.01
# Call counts within this share of the larger one count as equal.
COUNT_TOLERANCE = 0.05

_RECORDING_OPTIONS = {
    "host": translatable("host operators"),
    "stacks": translatable("call stacks"),
    "memory": translatable("memory"),
}
_SKEWING_NOTES = ("encoding_guessed", "host_times_unseen", "incomplete_steps", *DAMAGE)
_STEP_ARGUMENTS = {"profile": "steps= (--steps)", "baseline": "baseline_steps= (--baseline-steps)"}


def of_sides(sides: Sides) -> Iterator[Note]:
    """Yield the notes `of_side` for both, each under its role."""
    for side in sides:
        for note in of_side(side):
            yield Note(note.code, roles.said_of(side.role, note))


def of_side(side: Side) -> list[Note]:
    """Return a side's own doubts, and those of its notes that can pass for a difference."""
    notes = [*side.analyses.files.notes(), *step_notes(side.analyses.stated, side.analyses.basis)]
    return distinct([*side.audit.notes, *(note for note in notes if note.code in _SKEWING_NOTES)])


def of_captures(sides: Sides) -> Iterator[Note]:
    """Yield the warnings on how the two sides were recorded."""
    yield from _unknown_steps(sides)
    if difference := _level_difference(sides):
        yield Note(
            "levels_differ",
            tr(
                "They were recorded at different levels ({difference}). Recording more slows the host, which shows as "
                "free time.",
                difference=difference,
            ),
        )
    ours, theirs = sides
    if traits_of(ours.info.backend).has_device != traits_of(theirs.info.backend).has_device:
        yield Note("one_side_on_cpu", tr("One side ran on the CPU, where operators' self time stands in for kernels."))


def _unknown_steps(sides: Sides) -> Iterator[Note]:
    if unknown := [side.role for side in sides if side.info.steps is None]:
        text = tr(
            "The number of steps in {sides} is unknown, so the whole capture counts as one. If it ran more, give "
            "{arguments}.",
            sides=roles.named(*unknown),
            arguments=with_and(_STEP_ARGUMENTS[role] for role in unknown),
        )
        yield Note("steps_unknown", text)


def _level_difference(sides: Sides) -> str | None:
    """Say how the levels differ: the kit's, else the profiler's, else by what only one side recorded."""
    ours, theirs = sides
    kit_levels = (ours.info.level, theirs.info.level)
    profiler_levels = (ours.info.profiler_level, theirs.info.profiler_level)
    for our_level, their_level in (kit_levels, profiler_levels):
        if our_level and their_level and our_level != their_level:
            return tr("{ours} against {theirs}", ours=our_level, theirs=their_level)
    on_one_side = ours.recorded ^ theirs.recorded
    if unlike := [words for option, words in _RECORDING_OPTIONS.items() if option in on_one_side]:
        return tr("only one has {options}", options=listed(map(tr, unlike)))
    return None


def left_out(sides: Sides) -> Iterator[Note]:
    """Yield a note for each side that ran kernels outside every step."""
    for side in sides:
        durations = outside_steps(side.analyses.kernels, side.analyses.basis)
        if len(durations):
            yield Note(
                "outside_steps",
                tr(
                    "{side} ran {time} of kernels outside whole steps, which are left out.",
                    side=roles.subject(side.role),
                    time=duration(durations.sum()),
                ),
            )


def of_modules(modules: pd.DataFrame) -> Iterator[Note]:
    """Yield the warnings that the table of modules gives cause for."""
    yield from _unequal_counts(modules, modules["path"], "calls", "self_us", _TELLING_SHARE_OF_MODULE_CALLS)
    yield from _backward_on_one_side(modules)
    yield from _unmatched(modules)


def _backward_on_one_side(modules: pd.DataFrame) -> Iterator[Note]:
    backward = modules.loc[modules["phase"] == "backward", both_sides("self_us")]
    in_profile, in_baseline = backward.sum() > 0
    if in_profile != in_baseline:
        role = "profile" if in_profile else "baseline"
        yield Note(
            "backward_on_one_side", tr("Only {side} has a backward pass within its modules.", side=roles.named(role))
        )


def _unmatched(modules: pd.DataFrame) -> Iterator[Note]:
    unmatched = modules["match"] == "none"
    share = _share_of_time(modules, unmatched, "self_us")
    if share > _TELLING_SHARE:
        outermost = [_outermost(modules.loc[unmatched, column]) for column in both_sides("path")]
        tops = with_and(path for path in outermost if path)
        yield Note(
            "modules_unmatched",
            tr(
                "{share:.0%} of a side's compute time is in unmatched modules, from {modules} down. If they have "
                "counterparts, name them in aliases=.",
                share=share,
                modules=tops,
            ),
        )


def _outermost(paths: pd.Series) -> str | None:
    return min(paths.dropna(), key=lambda path: path.count("/"), default=None)


def of_operators(operators: pd.DataFrame, *, judge_counts: bool) -> Iterator[Note]:
    """Yield the warnings that the table of operators gives cause for: other shapes, and perhaps other call counts."""
    by_name = operators.groupby("name")[[*both_sides("count"), *both_sides("total_us")]].sum(min_count=1)
    name_on_both = operators["name"].isin(by_name.dropna().index)
    shapes_on_one = operators[both_sides("total_us")].isna().any(axis=1)
    reshaped = name_on_both & shapes_on_one
    if _share_of_time(operators, reshaped, "total_us") > _TELLING_SHARE:
        yield _shapes_differ(operators[reshaped])
    if judge_counts:
        yield from _unequal_counts(by_name, by_name.index.to_series(), "count", "total_us", _TELLING_SHARE)


def _shapes_differ(reshaped: pd.DataFrame) -> Note:
    """Name the longest running of these operators, each of which ran on shapes that only one side has."""
    timed = reshaped.assign(time_us=reshaped[both_sides("total_us")].sum(axis=1))
    longest_first = timed.sort_values("time_us", ascending=False)
    name = longest_first["name"].iloc[0]
    rows = longest_first[longest_first["name"] == name]
    ours, theirs = (_first_shapes(rows, column) for column in both_sides("total_us"))
    return Note(
        "shapes_differ",
        tr(
            "The shapes differ, so this may not be the same work: only the profile runs {name} on {ours}, and "
            "only the baseline on {theirs}. Check the batch size, sequence length and layer sizes.",
            name=name,
            ours=ours,
            theirs=theirs,
        ),
    )


def _first_shapes(operators: pd.DataFrame, time_column: str) -> str:
    """Return the first known shapes among the rows that have a time in this column."""
    shapes = operators.loc[operators[time_column].notna(), "input_shapes"].dropna()
    if shapes.empty:
        return tr("other shapes")
    return shapes.iloc[0]


def _unequal_counts(
    table: pd.DataFrame, names: pd.Series, count_column: str, time_column: str, least_share: float
) -> Iterator[Note]:
    """Warn if the rows whose call counts differ hold more than `least_share` of a side's time."""
    ours, theirs = (table[column] for column in both_sides(count_column))
    unlike = (ours - theirs).abs() > COUNT_TOLERANCE * np.maximum(ours, theirs)
    if _share_of_time(table, unlike, time_column) > least_share:
        worst = table.loc[unlike, both_sides(time_column)].sum(axis=1).idxmax()
        yield Note(
            "call_counts_differ",
            tr_count(
                ours[worst],
                "The call counts differ, so this may not be the same work: {name} runs once a step, against "
                "{theirs:,.4g} times in the baseline.",
                "The call counts differ, so this may not be the same work: {name} runs {count:,.4g} times a step, "
                "against {theirs:,.4g} in the baseline.",
                name=names[worst],
                theirs=theirs[worst],
            ),
        )


def _share_of_time(table: pd.DataFrame, chosen: pd.Series, time_column: str) -> float:
    """Return the larger of the two sides' shares of time in the chosen rows."""
    times = table[both_sides(time_column)]
    shares = times[chosen].sum() / times.sum()
    return float(np.nan_to_num(shares.max()))
