"""Communication that holds the step up."""

from __future__ import annotations

from contextlib import suppress

from npuprof_nb.analysis.advice.rule import (
    Finding,
    count,
    everywhere,
    family,
    on_cann,
    on_devices,
    per_step,
    require,
    span,
)
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.units import duration

RULES, rule = family()

_SMALL_BYTES = 1_000_000
_READINGS = {
    "idle_us": (
        "It is idle time, not bandwidth: the collectives are under way, but neither move data nor wait for a signal.",
        "Profile all ranks, and look for one that starts late or a host that is slow to issue the transfers. "
        "A faster network will not help.",
    ),
    "wait_us": (
        "It is waiting for other ranks, not bandwidth.",
        "Profile all ranks, and even out their work: look for a slow rank, "
        "or for unequal pipeline stages and too few micro-batches.",
    ),
    "transit_us": (
        "It is the transfer itself.",
        "Overlap it with computing (smaller gradient buckets, asynchronous collectives), or send less: "
        "16-bit gradients, more accumulation.",
    ),
}


def _transit_wait_idle(analyses: Analyses) -> dict[str, float] | None:
    """The vendor's split, where it covers nearly all of the time."""
    parts = {part: per_step(analyses, analyses.collectives.dropna(subset="transit_us"), part) for part in _READINGS}
    return parts if sum(parts.values()) > 0.9 * per_step(analyses, analyses.collectives) else None


@rule("--level L0", everywhere)
def exposed_communication(analyses: Analyses) -> Finding | None:
    split = analyses.split
    if split.share("exposed_communication_us") < 0.05:
        return None
    exposed, share = duration(split.exposed_communication_us), split.share("exposed_communication_us")
    finding, where = f"Communication holds up computing for {exposed} {span(analyses)} ({share:.0%}).", None
    action = "Overlap it with computing, and profile all ranks to see whether one arrives late."
    with suppress(MissingDataError):
        rows = analyses.collectives
        held = rows["exposed_us"].fillna(rows["duration_us"])
        if len(rows):
            where = str(rows["name"][held.idxmax()]).partition("(")[0]
        if held[rows["type"].str.contains("send|rec")].sum() > 0.5 * held.sum():
            finding += " Most of it is in sends and receives, where a pipeline stage waits for its neighbour."
            action = "Even out the stages' layers, and use more micro-batches or an interleaved schedule."
        elif parts := _transit_wait_idle(analyses):
            reading, action = _READINGS[max(parts, key=parts.__getitem__)]
            transit, wait, idle = (duration(parts[f"{name}_us"]) for name in ("transit", "wait", "idle"))
            finding += f" {reading} The collectives spend {transit} in transit, {wait} waiting and {idle} idle."
        elif rows["wait_us"].notna().any():
            links = (
                analyses.table("links").query("source_rank != target_rank").groupby("target_rank")["transit_us"].sum()
            )
            finding += f" The busiest peer's transfers take {duration(max(links, default=0) / analyses.divisor)}, "
            finding += f"and waiting for other ranks {duration(per_step(analyses, rows, 'wait_us'))}."
        elif analyses.backend.runs_on_cann:
            action += " --level L1 tells transfer from waiting."
    return Finding(split.exposed_communication_us, finding, action, where)


@rule("--level L1", on_cann)
def small_packets(analyses: Analyses) -> Finding | None:
    rows = analyses.collectives
    require(rows.empty or rows["size_bytes"].notna().any())
    small = rows[rows["size_bytes"].between(1, _SMALL_BYTES).fillna(False)]
    if len(small) < max(20 * analyses.divisor, 0.2 * len(rows)):
        return None
    own = small.assign(duration_us=(small["duration_us"] - small["wait_us"]).clip(upper=small["exposed_us"]))
    return Finding(
        per_step(analyses, own),
        f"{count(analyses, small)} collectives {span(analyses)} move under 1 MB each, "
        f"and hold the step up for {duration(per_step(analyses, own))}.",
        "Merge them: larger gradient buckets, more accumulation, a lower ZeRO stage, or one reduction for all metrics.",
        str(small["type"].mode().iloc[0]),
    )


@rule("--level L1", on_cann)
def slow_link(analyses: Analyses) -> Finding | None:
    links = analyses.table("links")
    links = links[
        (links["size_bytes"] >= 16 * _SMALL_BYTES).fillna(False)
        & (links["source_rank"] != links["target_rank"]).fillna(False)
    ]
    usual = links.groupby(["transport", "type"])["bandwidth_gb_s"].transform("median")
    resent = links["transport"].isin(["RDMA"]) & (links["transit_us"] > 4e6)  # HCCL retransmits after about 4 s.
    slow = links[(links["bandwidth_gb_s"] < 0.5 * usual) | resent]
    if slow.empty:
        return None
    worst = slow["transit_us"].idxmax()
    return Finding(
        min(per_step(analyses, slow, "transit_us"), analyses.split.exposed_communication_us),
        f"A {slow['transport'][worst]} link moves {slow['bandwidth_gb_s'][worst]:.1f} GB/s, "
        f"where its like move {usual[worst]:.1f} GB/s."
        + " It takes long enough to be retransmitting."
        * bool(resent[worst]),
        "Check that link's cabling, switch port and error counters.",
        f"rank {slow['source_rank'][worst]} to rank {slow['target_rank'][worst]}",
    )


@rule("--level L0", on_devices)
def sync_batch_norm(analyses: Analyses) -> Finding | None:
    merging = analyses.stepped[
        analyses.stepped["type"].str.contains("SyncBatchNormGatherStats|batch_norm_reduce_statistics")
    ]
    if len(merging) < 10 * analyses.divisor:
        return None
    gathers = analyses.collectives[analyses.collectives["type"] == "allgather"]
    if (launched := analyses.launched_if_known) is not None and launched["module"].notna().any():
        inside = launched["module"].astype("string").str.endswith("SyncBatchNorm").fillna(False)
        gathers = analyses.collectives[analyses.collectives["start_ns"].isin(analyses.kernels.loc[inside, "start_ns"])]
    at_stake = per_step(analyses, merging) + min(
        per_step(analyses, gathers, "exposed_us"), analyses.split.exposed_communication_us
    )
    return Finding(
        at_stake,
        f"SyncBatchNorm exchanges statistics {count(analyses, merging)} times {span(analyses)}.",
        "Use plain BatchNorm if each rank's batch is large enough, or GroupNorm.",
        "SyncBatchNorm",
    )
