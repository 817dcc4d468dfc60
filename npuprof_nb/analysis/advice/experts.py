"""The exchanges around a mixture's experts: waiting for other ranks, and moving the tokens."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.rule import Finding, family, on_devices
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.communication import exposed_us
from npuprof_nb.analysis.places import Place, longest_of
from npuprof_nb.analysis.serving.expert_kernels import COMBINE, EXCHANGES
from npuprof_nb.analysis.serving.experts import timed_kernels
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.units import duration, runs_in_words

RULES, rule = family()

# Waiting is reported from this share of the step, and transfers from this one.
_NOTABLE_WAIT_SHARE = 0.05
_NOTABLE_TRANSFER_SHARE = 0.15
# A layer stands out if it waits this many times as long as the median layer, and this share of the longest wait.
_OUTSTANDING_FACTOR = 2
_SHARE_OF_LONGEST = 0.25
# At most so many runs of consecutive layers are spelt out.
_MOST_RUNS = 8

_BALANCE_IN_SERVING = translatable(
    "Balance the experts' load with EPLB, and give the hottest ones redundant copies: "
    "--enable-eplb in vLLM and SGLang, or dynamic_eplb in vllm-ascend's additional config."
)
_BALANCE_IN_TRAINING = translatable(
    "Balance the experts' load: raise the router's balancing loss or bias, set a capacity factor, "
    "or spread the hot experts over the ranks, as EPLB does."
)


def how_to_balance(phase: str | None) -> str:
    """Return the remedy for uneven experts in steps of this phase."""
    if phase == "train":
        return tr(_BALANCE_IN_TRAINING)
    return tr(_BALANCE_IN_SERVING)


def layers_in_words(layers: list[int]) -> str:
    """Return ``layer 3`` or ``layers 1-5, 9``."""
    numbers = set(layers)
    spelt, left_out = runs_in_words(numbers, _MOST_RUNS)
    if left_out:
        return tr("layers {numbers} and {count:,} more", numbers=spelt, count=left_out)
    return tr_count(len(numbers), "layer {numbers}", "layers {numbers}", numbers=spelt)


@dataclass(frozen=True)
class ExposedExchanges:
    """The time per step in dispatches and combines that no computing hides.

    `rows` labels those kernels in the whole capture. `combine_wait_us` is a part of `wait_us`, and that of `time_us`.
    `layers` wait far longer than the others.
    """

    rows: pd.Index
    time_us: float
    wait_us: float
    combine_wait_us: float
    layers: list[int]
    longest: Place | None


def measure_exchanges(analyses: Analyses) -> ExposedExchanges | None:
    """Measure the exchanges around experts, or return None if there are none."""
    if not analyses.split.exposed_communication_us:
        return None
    timed = timed_kernels(analyses)
    exchanges = timed[timed["part"].isin(EXCHANGES)]
    if exchanges.empty:
        return None
    rows = exchanges[exchanges["is_averaged"]]
    held_us = exposed_us(analyses.kernels, analyses.kernels.loc[rows.index]) / analyses.divisor
    waited_us = ((rows["duration_us"] - rows["transfer_us"]) / analyses.divisor).clip(upper=held_us)
    by_layer = waited_us.groupby(rows["layer"]).sum()
    usual_us = by_layer.quantile(interpolation="lower")
    stands_out = (by_layer > _OUTSTANDING_FACTOR * usual_us) & (by_layer >= _SHARE_OF_LONGEST * by_layer.max())
    return ExposedExchanges(
        rows=exchanges.index,
        time_us=min(float(held_us.sum()), analyses.split.exposed_communication_us),
        wait_us=min(float(waited_us.sum()), analyses.split.exposed_communication_us),
        combine_wait_us=float(waited_us[rows["part"] == COMBINE].sum()),
        layers=by_layer.index[stands_out].tolist(),
        longest=longest_of(analyses.kernels.loc[rows.index]),
    )


@rule("--level L0", on_devices)
def expert_waiting(analyses: Analyses) -> Finding | None:
    """Report dispatches and combines that take far longer than their least time."""
    exchanges = measure_exchanges(analyses)
    step_us = analyses.split.step_us
    if exchanges is None or exchanges.wait_us < _NOTABLE_WAIT_SHARE * step_us:
        return None
    finding = tr(
        "The experts' dispatch and combine wait for other ranks for {wait} {span} ({share:.0%}), "
        "of the {time} that they take.",
        wait=duration(exchanges.wait_us),
        span=span(analyses),
        share=exchanges.wait_us / step_us,
        time=duration(exchanges.time_us),
    )
    action = how_to_balance(analyses.steps.phase)
    if exchanges.combine_wait_us >= exchanges.wait_us / 2:
        finding = sentences(
            finding, tr("Most of it is in combine, which waits for the rank whose experts have the most work.")
        )
    else:
        finding = sentences(finding, tr("Most of it is in dispatch, which waits for the last rank to reach the layer."))
        action = sentences(tr("Even out the ranks' batches, and look for a late host."), action)
    where = layers_in_words(exchanges.layers) if exchanges.layers else tr("dispatch and combine")
    action = sentences(action, tr("Load all ranks with load_cluster to name the busiest."))
    return Finding(exchanges.wait_us, finding, action, where, longest=exchanges.longest)


@rule("--level L0", on_devices)
def expert_transfer(analyses: Analyses) -> Finding | None:
    """Report dispatches and combines that hold the step up even at their least time."""
    exchanges = measure_exchanges(analyses)
    if exchanges is None:
        return None
    transfer_us = exchanges.time_us - exchanges.wait_us
    share = transfer_us / analyses.split.step_us
    if share < _NOTABLE_TRANSFER_SHARE:
        return None
    return Finding(
        transfer_us,
        tr(
            "Even at their fastest, the experts' dispatch and combine take {time} {span} ({share:.0%}). "
            "That is moving the tokens, or waiting for a rank that is always late.",
            time=duration(transfer_us),
            span=span(analyses),
            share=share,
        ),
        tr(
            "See with load_cluster whether the experts' load needs balancing (EPLB). If not, "
            "keep each group of experts within the fastest links, as on one node."
        ),
        tr("dispatch and combine"),
        longest=exchanges.longest,
    )
