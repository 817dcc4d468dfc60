"""The time of a mixture's experts and of the exchanges around them, by layer."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.serving.expert_kernels import (
    AROUND,
    COMBINE,
    DISPATCH,
    EXCHANGES,
    EXPERT,
    expert_kernels,
    fuses_exchanges,
    suggests_experts,
)
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import received
from npuprof_nb.model.columns import INTEGER, distinct_rows, typed_columns, with_columns
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_asked

COLUMNS = typed_columns(
    "layer dispatch_us expert_us combine_us wait_us "
    "dispatch_transfer_us dispatch_wait_us combine_transfer_us combine_wait_us",
    integers="layer",
)
# What names one run of a layer's experts on a device. `turn` counts its runs in the step, as for micro-batches.
VISIT = ["step", "layer", "turn"]
TIMES = ["dispatch_us", "expert_us", "combine_us", "dispatch_transfer_us", "combine_transfer_us"]

# Several rules ask for these of the same profile.
_TIMED: WeakKeyDictionary[Analyses, pd.DataFrame] = WeakKeyDictionary()


def experts(analyses: Analyses) -> pd.DataFrame:
    """Return the `COLUMNS` of each layer with experts, per step of the averaged phase. `attrs` has that phase."""
    rows = visits(analyses)
    rows = rows[rows["is_averaged"]]
    if rows.empty:
        how = own_or_asked(analyses.stated, tr("Capture more steps."), received.MORE_STEPS)
        raise MissingDataError(sentences(tr("No whole step of this phase runs experts."), how))
    table = with_waits(rows.groupby("layer", dropna=False)[TIMES].sum(min_count=1) / analyses.divisor)
    table = with_columns(table.reset_index(), COLUMNS)
    table.attrs["phase"] = analyses.steps.phase
    return table


def with_waits(times: pd.DataFrame) -> pd.DataFrame:
    """Return the `TIMES`, with the waiting in each exchange and in both."""
    waits = pd.DataFrame({f"{side}_wait_us": times[f"{side}_us"] - times[f"{side}_transfer_us"] for side in EXCHANGES})
    waits = waits.clip(lower=0)
    return times.assign(**waits, wait_us=waits.sum(axis=1, min_count=1))


def visits(analyses: Analyses) -> pd.DataFrame:
    """Return a row for each device and `VISIT` of the capture, with its `TIMES` and all its computing, `block_us`.

    `is_averaged` tells whether the figures per step cover it.
    It raises MissingDataError if there are no experts, or if their time cannot be told from that of their exchanges.
    """
    rows = timed_kernels(analyses)
    if rows.empty and not fuses_exchanges(analyses.kernels):
        rows = _by_roles(analyses)
    if rows.empty:
        raise _no_experts(analyses)
    places = [rows["device"], rows["step"], rows["layer"]]
    is_expert = rows["part"] == EXPERT
    block_runs_experts = is_expert.groupby(rows["block"]).transform("any")
    begins_a_turn = block_runs_experts & ~rows["block"].duplicated()
    turn = begins_a_turn.groupby(places, dropna=False).cumsum().clip(lower=1).rename("turn")

    times = {f"{part}_us": rows["duration_us"].where(rows["part"] == part) for part in (DISPATCH, EXPERT, COMBINE)}
    times |= {f"{side}_transfer_us": rows["transfer_us"].where(rows["part"] == side) for side in EXCHANGES}
    times["block_us"] = rows["duration_us"].where(rows["part"].isin([EXPERT, AROUND]))
    keys = [*places, turn, rows["is_averaged"]]
    return pd.DataFrame(times).groupby(keys, dropna=False).sum(min_count=1).reset_index()


def visits_of_whole_steps(analyses: Analyses) -> pd.DataFrame:
    """Return the `visits` of the mean device in the whole steps of all phases, each with its `phase`.

    Steps that have no ids count as one, with the times of their mean.
    """
    steps = analyses.steps
    rows = visits(analyses)
    if not steps.has_ids:
        rows[[*TIMES, "block_us"]] /= steps.count or 1
    whole = steps.rows.loc[steps.in_any_phase.averaged.index]
    rows = rows.merge(whole[["device", "step", "phase"]].drop_duplicates(["device", "step"]), on=["device", "step"])
    return rows.drop(columns=["device", "is_averaged"]).groupby([*VISIT, "phase"], dropna=False).mean().reset_index()


def timed_kernels(analyses: Analyses) -> pd.DataFrame:
    """Return the `expert_kernels` with their device, step, layer, `transfer_us` and `is_averaged`.

    Without experts it has no rows. The table is shared, and must not be changed.
    """
    if analyses not in _TIMED:
        rows = pd.DataFrame(columns=["part"])
        if suggests_experts(analyses.kernels) and len(found := expert_kernels(analyses)):
            rows = _placed_and_timed(analyses, found)
        _TIMED[analyses] = rows
    return _TIMED[analyses]


def _by_roles(analyses: Analyses) -> pd.DataFrame:
    """Return the same for experts that are a loop of plain matmuls, which only their place in a layer gives away."""
    try:
        roles = analyses.layers.kernels["role"]
    except MissingDataError:
        return pd.DataFrame()
    if not roles.isin(["experts"]).any():
        return pd.DataFrame()
    return _placed_and_timed(analyses, expert_kernels(analyses, roles))


def _no_experts(analyses: Analyses) -> MissingDataError:
    if fuses_exchanges(analyses.kernels):
        text = tr("One kernel holds the dispatch, the experts and the combine, so their times cannot be told apart.")
        wanted = translatable("a profile with that fusion off")
        how = own_or_asked(analyses.stated, tr("Capture with that fusion off."), wanted)
        return MissingDataError(sentences(text, how))
    return MissingDataError(
        tr(
            "This profile runs no mixture of experts: it has no grouped matmul, and no kernels that route tokens to "
            "matmuls. If yours have names that the kit does not know, give the router's the category routing."
        )
    )


def _placed_and_timed(analyses: Analyses, rows: pd.DataFrame) -> pd.DataFrame:
    kernels = analyses.kernels[["device", "window", "step", "start_ns", "type", "input_shapes"]].loc[rows.index]
    kernels = kernels.assign(step=analyses.steps.step_of(kernels))
    layer = _layers_of(analyses, rows.index)
    # A block can reach beyond the layer of its experts, but all of it is for their sake.
    layer = layer.where(rows["part"] == EXPERT).groupby(rows["block"]).transform("first").fillna(layer)
    rows = rows.assign(device=kernels["device"], step=kernels["step"], layer=layer)
    exchanges = rows[rows["part"].isin(EXCHANGES)].join(kernels[["type", "input_shapes"]])
    return rows.assign(transfer_us=_least_us(analyses, exchanges), is_averaged=analyses.steps.covers(kernels))


def _layers_of(analyses: Analyses, labels: pd.Index) -> pd.Series:
    """Return the layer of each of these kernels, which is NA where none was found."""
    try:
        layers = analyses.layers
    except MissingDataError:
        return pd.Series(index=labels, dtype=INTEGER)
    position = layers.kernels["row"].reindex(labels, fill_value=-1).to_numpy("int64")
    return pd.Series(layers.rows["layer"].astype(INTEGER).array.take(position, allow_fill=True), index=labels)


def _least_us(analyses: Analyses, exchanges: pd.DataFrame) -> pd.Series:
    """Return for each exchange the least time of those like it, or NaN if there is no other.

    Like ones move as much: they have the same type and place in their block, in steps of the same size. A shape counts
    if it holds throughout its step, and does not merely follow what each layer's router chose.
    """
    if exchanges.empty:
        return pd.Series(dtype="float64")
    place = exchanges.groupby(["block", "part", "type"], dropna=False).cumcount()
    slot = [exchanges["device"], exchanges["part"], exchanges["type"], place]
    in_step = exchanges["input_shapes"].groupby([*slot, exchanges["step"]], dropna=False)
    shapes = exchanges["input_shapes"].where(in_step.transform("nunique") == 1)
    steps = analyses.steps.rows.dropna(subset="step").drop_duplicates("step").set_index("step")
    steps = steps[["phase", "tokens"]].reindex(exchanges["step"]).set_axis(exchanges.index)
    has_unknown_size = shapes.isna() & steps["tokens"].isna() & ~steps["phase"].isin(["decode", "train"])
    sizes = [steps["phase"], steps["tokens"], shapes, exchanges["step"].where(has_unknown_size)]
    like = exchanges["duration_us"].groupby(distinct_rows([*slot, *sizes])[0])
    return like.transform("min").where(like.transform("size") > 1)
