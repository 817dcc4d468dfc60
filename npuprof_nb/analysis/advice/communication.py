"""Particular faults of communication: small collectives, a slow link, and SyncBatchNorm."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.exposure import own_collectives
from npuprof_nb.analysis.advice.measures import Cost, cost_of, count_per_step, time_per_step
from npuprof_nb.analysis.advice.phrases import number, span
from npuprof_nb.analysis.advice.remedies import less_exposed
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann, on_devices, require
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.cluster.links import usual_rates
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.units import duration

RULES, rule = family()

# Collectives of up to this size are small. They are reported from this many a step, and this share of all.
_SMALL_BYTES = 1_000_000
_MANY_SMALL = 20
_NOTABLE_SHARE_OF_COLLECTIVES = 0.2
# Merging makes one of so many, and their time is latency.
_MERGED = 10
# A link is judged only on this much traffic. It is slow below this share of the median bandwidth of its like.
_ENOUGH_TRAFFIC_BYTES = 16_000_000
_SLOW_SHARE = 0.5
# HCCL retransmits after about 4 s.
_RETRANSMISSION_US = 4e6
# What an RDMA link moves in a microsecond at 5 GB/s, well under the rate of any that is healthy.
_MODEST_RDMA_BYTES_PER_US = 5000
# SyncBatchNorm is reported from this many exchanges a step.
_MANY_EXCHANGES = 10


def _measure_small_collectives(analyses: Analyses) -> Cost | None:
    """Measure the small collectives' exposed time, less their waits for other ranks. `where` is their usual type."""
    require(analyses.collectives.empty or analyses.collectives["size_bytes"].notna().any())
    collectives = own_collectives(analyses)
    small = collectives[collectives["size_bytes"].between(1, _SMALL_BYTES).fillna(False)]
    if len(small) < max(_MANY_SMALL * analyses.divisor, _NOTABLE_SHARE_OF_COLLECTIVES * len(collectives)):
        return None
    own_us = (small["duration_us"] - small["wait_us"]).clip(upper=small["exposed_us"])
    usual_type = str(small["type"].mode().iloc[0])
    return cost_of(analyses, small.assign(duration_us=own_us), where=usual_type)


@rule("--level L1", on_cann, needs.TRANSFERS)
def small_packets(analyses: Analyses) -> Finding | None:
    """Report many collectives that each move little data."""
    if analyses.basis.serves:  # A step's collectives are as large as its tokens make them.
        return None
    cost = _measure_small_collectives(analyses)
    if cost is None:
        return None
    return Finding(
        cost.time_us,
        tr(
            "{count:,} collectives {span} move under 1 MB each, and hold the step up for {time}.",
            count=number(cost.count),
            span=span(analyses),
            time=duration(cost.time_us),
        ),
        tr(
            "Merge them: larger gradient buckets, more accumulation, a lower ZeRO stage, "
            "or one reduction for all metrics."
        ),
        cost.where,
        remedy=less_exposed(analyses, cost.time_us * (1 - 1 / _MERGED)),
        longest=cost.longest,
    )


@dataclass(frozen=True)
class _SlowLink:
    """The slow link with the longest transit. `at_stake_us` is for all slow links together.

    `usual_gb_s` is the rate of similar links, or None where none is much faster.
    """

    at_stake_us: float
    transport: str
    source_rank: int
    target_rank: int
    bandwidth_gb_s: float
    usual_gb_s: float | None
    retransmits: bool


def _measure_slow_link(analyses: Analyses) -> _SlowLink | None:
    links = analyses.table("links")
    links = links[(links["source_rank"] != links["target_rank"]).fillna(False) & (links["transit_us"] > 0)]
    busy = links[(links["size_bytes"] >= _ENOUGH_TRAFFIC_BYTES).fillna(False)]
    usual_gb_s = usual_rates(busy, busy["bandwidth_gb_s"]).reindex(links.index)
    is_outrun = links["bandwidth_gb_s"] < _SLOW_SHARE * usual_gb_s
    retransmits = _retransmits(analyses, links)
    slow = links[is_outrun | retransmits]
    if slow.empty:
        return None
    worst = slow["transit_us"].idxmax()
    return _SlowLink(
        at_stake_us=min(time_per_step(analyses, slow, "transit_us"), analyses.split.exposed_communication_us),
        transport=slow["transport"][worst],
        source_rank=slow["source_rank"][worst],
        target_rank=slow["target_rank"][worst],
        bandwidth_gb_s=slow["bandwidth_gb_s"][worst],
        usual_gb_s=usual_gb_s[worst] if is_outrun[worst] else None,
        retransmits=bool(retransmits[worst]),
    )


def _retransmits(analyses: Analyses, links: pd.DataFrame) -> pd.Series:
    """Tell which links lose the time of a retransmission.

    A link's time totals many transfers. So it must be seconds more than their volume explains, and one collective
    must last as long as a retransmission.
    """
    unexplained_us = links["transit_us"] - links["size_bytes"].astype("float64") / _MODEST_RDMA_BYTES_PER_US
    loses_enough = links["transport"].isin(["RDMA"]) & (unexplained_us > _RETRANSMISSION_US / 2)
    collectives = analyses.table("collectives", missing_ok=True)
    if collectives is None:
        return loses_enough
    return loses_enough & (collectives["duration_us"] > _RETRANSMISSION_US).any()


@rule("--level L1", on_cann, needs.LINKS)
def slow_link(analyses: Analyses) -> Finding | None:
    """Report a link that is much slower than similar ones, or that retransmits."""
    link = _measure_slow_link(analyses)
    if link is None:
        return None
    if link.usual_gb_s is None:
        finding = tr("One {transport} link moves {rate:.3g} GB/s.", transport=link.transport, rate=link.bandwidth_gb_s)
        remedy = None
    else:
        finding = tr(
            "One {transport} link moves {rate:.3g} GB/s, where similar links move {usual:.3g} GB/s.",
            transport=link.transport,
            rate=link.bandwidth_gb_s,
            usual=link.usual_gb_s,
        )
        remedy = less_exposed(analyses, link.at_stake_us * (1 - link.bandwidth_gb_s / link.usual_gb_s))
    if link.retransmits:
        finding = sentences(finding, tr("It takes long enough to be retransmitting."))
    return Finding(
        link.at_stake_us,
        finding,
        tr("Check that link's cabling, switch port and error counters."),
        tr("rank {source} to rank {target}", source=link.source_rank, target=link.target_rank),
        remedy=remedy,
    )


def _sync_batch_norm_collectives(analyses: Analyses) -> pd.DataFrame:
    """Return the collectives that SyncBatchNorm modules launch or, where modules are unknown, all all-gathers."""
    collectives = analyses.collectives
    launched = analyses.launched_if_known
    if launched is None or launched["module"].isna().all():
        return collectives[collectives["type"] == "allgather"]
    in_module = launched["module"].astype("string").str.endswith("SyncBatchNorm").fillna(False)
    starts = analyses.kernels.loc[in_module, "start_ns"]
    return collectives[collectives["start_ns"].isin(starts)]


def _measure_sync_batch_norm(analyses: Analyses) -> Cost | None:
    """Measure the kernels that merge the ranks' statistics, and add the exposed time of gathering those."""
    kernels = analyses.step_kernels
    merges = kernels[kernels["type"].str.contains("SyncBatchNormGatherStats|batch_norm_reduce_statistics")]
    if len(merges) < _MANY_EXCHANGES * analyses.divisor:
        return None
    gathers = _sync_batch_norm_collectives(analyses)
    exposed_us = min(time_per_step(analyses, gathers, "exposed_us"), analyses.split.exposed_communication_us)
    time_us = time_per_step(analyses, merges) + exposed_us
    return Cost(count_per_step(analyses, merges), time_us, "SyncBatchNorm", longest_of(merges))


@rule("--level L0", on_devices)
def sync_batch_norm(analyses: Analyses) -> Finding | None:
    """Report many layers that exchange their batch statistics between ranks."""
    cost = _measure_sync_batch_norm(analyses)
    if cost is None:
        return None
    return Finding(
        cost.time_us,
        tr("SyncBatchNorm exchanges statistics {count:,} times {span}.", count=number(cost.count), span=span(analyses)),
        tr("Use plain BatchNorm if each rank's batch is large enough, or GroupNorm."),
        cost.where,
        remedy=less_exposed(analyses, cost.time_us),
        longest=cost.longest,
    )
