"""Communication that no computing hides, and what its time goes to."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import pandas as pd

from npuprof_nb.analysis.advice.experts import ExposedExchanges, measure_exchanges
from npuprof_nb.analysis.advice.measures import time_per_step
from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.remedies import less_exposed
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.cluster.arrivals import is_point_to_point
from npuprof_nb.analysis.places import Place, longest_of
from npuprof_nb.errors import MissingDataError, NpuprofError
from npuprof_nb.model import needs
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_all_ranks
from npuprof_nb.model.remedies import Kind, in_sentences, way_to
from npuprof_nb.model.units import duration

RULES, rule = family()

# Exposed communication is reported from this share of the step.
_NOTABLE_SHARE_OF_STEP = 0.05
# The vendor's split into transit, wait and idle time is used only where it covers this share of the collectives' time.
_NEARLY_ALL = 0.9

_AGAINST_TRANSFERS = translatable(
    "Overlap it with computing (smaller gradient buckets, asynchronous collectives), or send less: 16-bit gradients, "
    "more accumulation."
)


@dataclass(frozen=True)
class _PipelineWaits:
    """Most of the exposed time is in sends and receives."""


@dataclass(frozen=True)
class _VendorSplit:
    """The collectives' time, as the vendor splits it."""

    transit_us: float
    wait_us: float
    idle_us: float


@dataclass(frozen=True)
class _LinkTimes:
    """The collectives' time, as the links split it: that of the transfers, and the rest, in which nothing moves."""

    transfer_us: float
    rest_us: float


@dataclass(frozen=True)
class _WaitsNotRecorded:
    """The collectives do not tell transfer from waiting."""


_Breakdown = _PipelineWaits | _VendorSplit | _LinkTimes | _WaitsNotRecorded


@dataclass(frozen=True)
class _ExposedCommunication:
    """Communication that no computing hides, but for the exchanges around experts if `is_beside_experts`.

    The last three fields are None where their tables are missing.
    """

    time_us: float
    share_of_step: float
    is_beside_experts: bool
    worst_collective: str | None = None
    longest: Place | None = None
    breakdown: _Breakdown | None = None


def _measure_exposed_communication(analyses: Analyses) -> _ExposedCommunication | None:
    time_us = analyses.split.exposed_communication_us
    if time_us < _NOTABLE_SHARE_OF_STEP * analyses.split.step_us:
        return None
    exchanges = _exchanges_of_experts(analyses)
    if exchanges is not None:
        time_us -= exchanges.time_us
    exposed = _ExposedCommunication(time_us, time_us / analyses.split.step_us, is_beside_experts=exchanges is not None)
    if exposed.share_of_step < _NOTABLE_SHARE_OF_STEP:
        return None
    try:
        collectives = own_collectives(analyses)
    except MissingDataError:
        return exposed
    if time_per_step(analyses, collectives) < time_us / 2:  # Those that are listed do not explain it.
        return exposed
    held_us = collectives["exposed_us"].fillna(collectives["duration_us"])
    full_name = str(collectives["name"][held_us.idxmax()])
    breakdown = _measure_breakdown(analyses, collectives, held_us)
    longest = longest_of(collectives.loc[[held_us.idxmax()]])
    return replace(exposed, worst_collective=full_name.partition("(")[0], longest=longest, breakdown=breakdown)


def _exchanges_of_experts(analyses: Analyses) -> ExposedExchanges | None:
    """Measure the dispatches and combines, which have rules of their own. Without kernels, none are known."""
    try:
        return measure_exchanges(analyses)
    except NpuprofError:
        return None


def own_collectives(analyses: Analyses) -> pd.DataFrame:
    """Return the collectives, but for the exchanges around experts."""
    collectives = analyses.collectives
    exchanges = _exchanges_of_experts(analyses)
    if exchanges is None:
        return collectives
    kernels = analyses.kernels.loc[exchanges.rows]
    # HCCL gives each call a name of its own. Where other kernels share a name, the collectives have exact starts.
    shared_names = analyses.kernels["name"].drop(exchanges.rows).drop_duplicates()
    is_at_the_time = collectives["start_ns"].isin(kernels["start_ns"]) | ~collectives["name"].isin(shared_names)
    return collectives[~(collectives["name"].isin(kernels["name"]) & is_at_the_time)]


def _measure_breakdown(analyses: Analyses, collectives: pd.DataFrame, held_us: pd.Series) -> _Breakdown | None:
    """Return the best account of the collectives' time. `held_us` is how long each one holds computing up."""
    if held_us[is_point_to_point(collectives)].sum() > held_us.sum() / 2:
        return _PipelineWaits()
    if vendor_split := _measure_vendor_split(analyses, collectives):
        return vendor_split
    if collectives["wait_us"].notna().any():
        return _measure_link_times(analyses, collectives)
    return _WaitsNotRecorded()


def _measure_vendor_split(analyses: Analyses, collectives: pd.DataFrame) -> _VendorSplit | None:
    """Return the vendor's split, where it covers nearly all of the time."""
    with_split = collectives.dropna(subset="transit_us")
    split = _VendorSplit(
        transit_us=time_per_step(analyses, with_split, "transit_us"),
        wait_us=time_per_step(analyses, with_split, "wait_us"),
        idle_us=time_per_step(analyses, with_split, "idle_us"),
    )
    covered_us = split.idle_us + split.wait_us + split.transit_us
    if covered_us > _NEARLY_ALL * time_per_step(analyses, collectives):
        return split
    return None


def _measure_link_times(analyses: Analyses, collectives: pd.DataFrame) -> _LinkTimes | None:
    """Return the time of the transfers and the rest, or None if the links were not recorded.

    The vendor's wait time is not used here, since it files much of the waiting as idle. A collective's links of one
    transport work side by side, so the busiest tells how long they take.
    """
    try:
        links = analyses.table("links")
    except MissingDataError:
        return None
    between_ranks = links[(links["source_rank"] != links["target_rank"]).fillna(False)]
    types_set_aside = set(analyses.collectives["type"].dropna()) - set(collectives["type"].dropna())
    between_ranks = between_ranks[~between_ranks["type"].isin(types_set_aside)]
    if between_ranks.empty:
        return None
    keys = ["step", "group", "type", "transport"]
    by_link = between_ranks.groupby([*keys, "source_rank", "target_rank"], dropna=False)["transit_us"].sum()
    busiest = by_link.reset_index().groupby(keys, dropna=False)["transit_us"].max().reset_index()
    total_us = time_per_step(analyses, collectives)
    transfer_us = min(time_per_step(analyses, busiest, "transit_us"), total_us)
    return _LinkTimes(transfer_us, total_us - transfer_us)


def _against_waiting(info: Info) -> str:
    own = tr(
        "Profile all ranks, and even out their work: look for a slow rank, "
        "or for unequal pipeline stages and too few micro-batches."
    )
    then = tr("Look in them for a slow rank, or for unequal pipeline stages and too few micro-batches.")
    return own_or_all_ranks(info, own, then)


def _in_serving(info: Info) -> str:
    own = tr(
        "Profile all ranks to see whether one arrives late. If none does, spread the model over fewer cards and run "
        "more replicas, or keep each tensor-parallel group within the fastest links."
    )
    then = tr(
        "If none arrives late, spread the model over fewer cards and run more replicas, or keep each tensor-parallel "
        "group within the fastest links."
    )
    return own_or_all_ranks(info, own, then)


def _against_idle_collectives(info: Info) -> str:
    own = tr(
        "Profile all ranks, and look for one that starts late or a host that is slow to issue the transfers. "
        "A faster network will not help."
    )
    then = tr(
        "Look for one that starts late or a host that is slow to issue the transfers. A faster network will not help."
    )
    return own_or_all_ranks(info, own, then)


def _word_vendor_split(split: _VendorSplit, info: Info) -> tuple[str, str]:
    """Return what most of the split means, and what to do about it."""
    if split.transit_us > split.wait_us + split.idle_us:
        return tr("It is the transfer itself."), tr(_AGAINST_TRANSFERS)
    if split.idle_us >= split.wait_us:
        return (
            tr(
                "It is idle time, not bandwidth: the collectives are under way, "
                "but neither move data nor wait for a signal."
            ),
            _against_idle_collectives(info),
        )
    return tr("It is waiting for other ranks, not bandwidth."), _against_waiting(info)


def _saved_by_the_remedy_us(analyses: Analyses, exposed: _ExposedCommunication) -> float:
    """Return how much of the exposed time the remedy ends: the waits where those prevail, else what computing can hide.

    It is NaN where one rank cannot tell: in a pipeline, in a server, and where most would be left that may be waiting.
    """
    breakdown, split = exposed.breakdown, analyses.split
    if isinstance(breakdown, _PipelineWaits) or analyses.basis.serves:
        return math.nan
    hideable_us = min(exposed.time_us, split.computing_us - split.overlapped_us)
    if isinstance(breakdown, _VendorSplit):
        moving_us, waiting_us = breakdown.transit_us, breakdown.wait_us + breakdown.idle_us
    elif isinstance(breakdown, _LinkTimes):
        moving_us, waiting_us = breakdown.transfer_us, breakdown.rest_us
    else:
        return hideable_us if hideable_us >= exposed.time_us / 2 else math.nan
    if waiting_us > moving_us:
        return exposed.time_us * waiting_us / (waiting_us + moving_us)
    return max(hideable_us, exposed.time_us / 2)  # Sending 16 bits for 32 halves it.


def _how_to_tell_waiting(info: Info) -> str:
    way = way_to(info, needs.TRANSFERS)
    if way.kind is Kind.USUAL and not info.origin.is_received:
        return tr("--level L1 tells transfer from waiting.")
    how = None if way.kind is Kind.ALREADY_ON else in_sentences(info, [way])
    return sentences(tr("This profile does not tell transfer from waiting."), how)


@rule("--level L0", everywhere)
def exposed_communication(analyses: Analyses) -> Finding | None:
    """Report communication that no computing hides, and what its time goes to where the data tells."""
    exposed = _measure_exposed_communication(analyses)
    if exposed is None:
        return None
    finding = tr(
        "Communication other than the experts' exchanges holds up computing for {time} {span} ({share:.0%})."
        if exposed.is_beside_experts
        else "Communication holds up computing for {time} {span} ({share:.0%}).",
        time=duration(exposed.time_us),
        span=span(analyses),
        share=exposed.share_of_step,
    )
    action = tr("Overlap it with computing, and profile all ranks to see whether one arrives late.")
    if analyses.stated.origin.is_received:
        action = tr("Overlap it with computing. The profiles of all ranks would show whether one arrives late.")
    breakdown = exposed.breakdown
    if isinstance(breakdown, _PipelineWaits):
        finding = sentences(
            finding, tr("Most of it is in sends and receives, where a pipeline stage waits for its neighbour.")
        )
        action = tr("Even out the stages' layers, and use more micro-batches or an interleaved schedule.")
    elif isinstance(breakdown, _VendorSplit):
        meaning, action = _word_vendor_split(breakdown, analyses.stated)
        finding = sentences(
            finding,
            meaning,
            tr(
                "The collectives spend {transit} in transit, {wait} waiting and {idle} idle.",
                transit=duration(breakdown.transit_us),
                wait=duration(breakdown.wait_us),
                idle=duration(breakdown.idle_us),
            ),
        )
    elif isinstance(breakdown, _LinkTimes):
        finding = sentences(
            finding,
            tr(
                "The collectives' transfers take {transfer}. For the other {rest} they move nothing between ranks, "
                "as when they wait for one.",
                transfer=duration(breakdown.transfer_us),
                rest=duration(breakdown.rest_us),
            ),
        )
        is_waiting = breakdown.rest_us >= breakdown.transfer_us
        action = _against_waiting(analyses.stated) if is_waiting else tr(_AGAINST_TRANSFERS)
    elif isinstance(breakdown, _WaitsNotRecorded) and analyses.backend.runs_on_cann:
        action = sentences(action, _how_to_tell_waiting(analyses.stated))
    if analyses.basis.serves:
        action = _in_serving(analyses.stated)
    remedy = less_exposed(analyses, _saved_by_the_remedy_us(analyses, exposed))
    return Finding(exposed.time_us, finding, action, exposed.worst_collective, remedy=remedy, longest=exposed.longest)
