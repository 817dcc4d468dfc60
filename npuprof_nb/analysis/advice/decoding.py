"""A device that waits for the host while it decodes: within the model's pass, or between two passes."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.advice.engines import remedies
from npuprof_nb.analysis.advice.measures import blame, largest
from npuprof_nb.analysis.advice.remedies import without_gaps
from npuprof_nb.analysis.advice.rule import Finding, family, on_devices, require
from npuprof_nb.analysis.advice.serving_gaps import ServingGaps, decodes, gaps_of, serving_gaps
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.units import duration


def _in_decode(analyses: Analyses) -> list[Analyses]:
    """Return the analyses of the decode steps, or none for a profile without any."""
    if "decode" in analyses.basis.phases:
        return [analyses.in_phase("decode")]
    return []


RULES, rule = family(scope=_in_decode)

# Waiting for the host is reported from this share of the median step.
_NOTABLE_SHARE = 0.1
# Short gaps can be the device's own overhead. Outside a graph they are the host's doing from this share of the step.
_NOTABLE_SHARE_IN_SHORT_GAPS = 0.25
# A pass runs in a graph if over this share of its matmuls and attention kernels is replayed. One of its sampler or of a
# draft model alone does not count.
_IN_A_GRAPH = 0.25
_MOST = 0.5
_WHOLE_GRAPH_IN_VLLM = """--compilation-config '{"cudagraph_mode": "FULL_DECODE_ONLY"}'"""
_CORE_BINDING_IN_VLLM = """--additional-config '{"enable_cpu_binding": true}'"""
_NO_GAPS = pd.Index([], dtype="int64")


def _serves(analyses: Analyses) -> bool:
    return analyses.backend.has_device and decodes(analyses)


def _shows_replays(analyses: Analyses) -> bool:
    """Return whether a graph's replay would show in the profile."""
    if analyses.replayed.any():
        return True
    if analyses.backend.runs_on_cann:
        return {"model_id", "task_id"} <= set(analyses.kernels)
    return analyses.launches is not None


def _in_a_graph(passes: pd.DataFrame) -> pd.Series:
    return passes["replayed"] > _IN_A_GRAPH


def decode_is_replayed(analyses: Analyses) -> bool:
    """Return whether the means are of decode steps, most of which replay graphs."""
    return analyses.basis.phase == "decode" and _in_a_graph(serving_gaps(analyses).decode).mean() > _MOST


@dataclass(frozen=True)
class _HostBound:
    """The gaps within passes that the host launches kernel by kernel, or piece by piece.

    `time_us` is per decode step, and `share` is of those steps.
    """

    gaps: pd.DataFrame
    time_us: float
    share: float
    is_piecewise: bool
    shows_replays: bool


def _measure_host_bound(analyses: Analyses) -> _HostBound | None:
    measured = serving_gaps(analyses)
    decode = measured.decode
    in_a_graph = _in_a_graph(decode)
    passes = decode
    if in_a_graph.any():  # Passes without a graph are then a fall-back.
        passes = decode[in_a_graph & (decode["attention_replayed"] < _MOST)]
    if passes.empty:
        return None
    shows_replays = _shows_replays(analyses)
    has_long_gaps = (passes["long_gaps_us"] / passes["step_us"]).median() >= _NOTABLE_SHARE
    has_many_gaps = (passes["dispatch_us"] / passes["step_us"]).median() >= _NOTABLE_SHARE_IN_SHORT_GAPS
    if not (has_long_gaps or (has_many_gaps and shows_replays and not in_a_graph.any())):
        return None
    total_us = float(passes["dispatch_us"].sum())
    return _HostBound(
        gaps=gaps_of(measured.within, passes),
        time_us=total_us / len(decode),
        share=total_us / decode["step_us"].sum(),
        is_piecewise=bool(in_a_graph.any()),
        shows_replays=shows_replays,
    )


def _whole_graph_remedies(analyses: Analyses) -> str:
    static = tr('pass cache_implementation="static"')
    if analyses.backend.runs_on_cann:  # Transformers compiles by itself only on other devices.
        static = tr(
            'pass cache_implementation="static" and {graph_remedy}', graph_remedy=tr(analyses.backend.graph_remedy)
        )
    return remedies(
        analyses,
        vllm=tr("drop --enforce-eager and pass {flag}", flag=_WHOLE_GRAPH_IN_VLLM),
        sglang=tr("drop --disable-cuda-graph"),
        transformers=static,
    )


@rule("--level L0", on_devices)
def eager_decode(analyses: Analyses) -> Finding | None:
    """Report decode steps whose kernels run outside a graph, faster than the host launches them."""
    bound = _measure_host_bound(analyses)
    if bound is None:
        return None
    time = duration(bound.time_us)
    if bound.is_piecewise:
        finding = tr(
            "Decode is host-bound: its attention runs between piecewise graphs, "
            "and the device waits for the host for {time} a decode step ({share:.0%}).",
            time=time,
            share=bound.share,
        )
        settings = remedies(
            analyses,
            vllm=tr("pass {flag}", flag=_WHOLE_GRAPH_IN_VLLM),
            sglang=tr("use an --attention-backend that supports graphs"),
        )
        action = sentences(tr("Capture attention too."), settings)
    elif bound.shows_replays:
        finding = tr(
            "Decode is host-bound: it runs outside a graph, "
            "and within the model the device waits for the host for {time} a decode step ({share:.0%}).",
            time=time,
            share=bound.share,
        )
        action = sentences(tr("Replay decode as a graph."), _whole_graph_remedies(analyses))
    else:
        finding = tr(
            "Decode is host-bound: within the model the device waits for the host for {time} a decode step "
            "({share:.0%}). The profile does not show graphs.",
            time=time,
            share=bound.share,
        )
        action = sentences(tr("If decode runs eagerly, replay it as a graph."), _whole_graph_remedies(analyses))
    return Finding(
        bound.time_us,
        finding,
        action,
        blame(bound.gaps),
        remedy=without_gaps(bound.gaps),
        longest=longest_of(bound.gaps),
    )


@dataclass(frozen=True)
class _FallBack:
    """Decode steps without a graph, among others that replay one.

    Attributes
    ----------
    lost_us
        How much longer the device waits for the host than if all replayed, per decode step.
    eager_us, replayed_us
        The median step of each sort.
    batches
        The largest batch that replays and the largest of all, where exactly the larger ones do not replay.
    """

    gaps: pd.DataFrame
    eager_steps: int
    all_steps: int
    first_step: int
    lost_us: float
    eager_us: float
    replayed_us: float
    batches: tuple[int, int] | None


def _measure_fall_back(analyses: Analyses) -> _FallBack | None:
    measured = serving_gaps(analyses)
    decode = measured.decode
    in_a_graph = _in_a_graph(decode)
    eager, replayed = decode[~in_a_graph], decode[in_a_graph]
    if eager.empty or replayed.empty:
        return None
    batches = None
    if not decode["batch"].hasnans and eager["batch"].min() > replayed["batch"].max():
        batches = int(replayed["batch"].max()), int(eager["batch"].max())
    return _FallBack(
        gaps=gaps_of(measured.within, eager),
        eager_steps=eager["step"].nunique(),
        all_steps=decode["step"].nunique(),
        first_step=int(eager["step"].min()),
        lost_us=float((eager["dispatch_us"] - replayed["dispatch_us"].median()).sum()) / len(decode),
        eager_us=eager["step_us"].median(),
        replayed_us=replayed["step_us"].median(),
        batches=batches,
    )


def _larger_graphs(graph_flag: str, batch_flag: str, batch: int | None) -> str:
    """Word how to make every batch fit a graph, as the end of a sentence. `batch` is the largest, if it is known."""
    if batch is None:
        return tr("raise {graph_flag}, or lower {batch_flag}", graph_flag=graph_flag, batch_flag=batch_flag)
    return tr(
        "raise {graph_flag} to at least {batch}, or lower {batch_flag}",
        graph_flag=graph_flag,
        batch=batch,
        batch_flag=batch_flag,
    )


@rule("--level L1", on_devices, needs.CORES, needs.HOST)
def graph_fallback(analyses: Analyses) -> Finding | None:
    """Report decode steps that run eagerly, although others replay a graph."""
    require(_shows_replays(analyses))
    fall_back = _measure_fall_back(analyses)
    if fall_back is None:
        return None
    finding = tr(
        "{count:,} of {total:,} decode steps fall back from the graph to eager, and take {eager} against {replayed}. "
        "Their launches add {lost} to the mean decode step.",
        count=fall_back.eager_steps,
        total=fall_back.all_steps,
        eager=duration(fall_back.eager_us),
        replayed=duration(fall_back.replayed_us),
        lost=duration(fall_back.lost_us),
    )
    if fall_back.batches is None:
        action = tr("See in p.steps what sets those steps apart. If it is their batch, capture graphs for it.")
        largest_batch = None
    else:
        largest_replayed, largest_batch = fall_back.batches
        finding = sentences(finding, tr("All of them have a batch above {batch:,}.", batch=largest_replayed))
        action = tr("Capture graphs up to the largest batch.")
    settings = remedies(
        analyses,
        vllm=_larger_graphs("--max-cudagraph-capture-size", "--max-num-seqs", largest_batch),
        sglang=_larger_graphs("--cuda-graph-max-bs", "--max-running-requests", largest_batch),
    )
    where = f"step {fall_back.first_step}"
    return Finding(
        fall_back.lost_us,
        finding,
        sentences(action, settings),
        where,
        remedy=without_gaps(fall_back.gaps),
        longest=longest_of(fall_back.gaps),
    )


@dataclass(frozen=True)
class _Turnaround:
    """The mean wait before a decode step's pass, and the part of it that comes before the tokens are picked."""

    gaps: pd.DataFrame
    time_us: float
    share: float
    in_sampler_us: float
    where: str | None


def _measure_turnaround(measured: ServingGaps) -> _Turnaround | None:
    decode = measured.decode
    passes = decode[decode["turnaround_us"].notna() & ~decode["follows_pause"]]
    if passes.empty or passes["turnaround_us"].median() < _NOTABLE_SHARE * passes["step_us"].median():
        return None
    gaps = gaps_of(measured.between, passes)
    where = blame(gaps)
    if where is None and (kernel := largest(gaps, gaps["after_type"])):
        where = tr("after {kernel}", kernel=kernel)
    time_us = float(passes["turnaround_us"].mean())
    return _Turnaround(
        gaps=gaps,
        time_us=time_us,
        share=time_us / passes["step_us"].mean(),
        in_sampler_us=float(gaps.loc[gaps["in_sampler"], "duration_us"].sum()) / len(passes),
        where=where,
    )


@rule("--level L0", on_devices)
def scheduler_gaps(analyses: Analyses) -> Finding | None:
    """Report the time between passes in which the host samples, schedules and prepares, and the device waits."""
    turnaround = _measure_turnaround(serving_gaps(analyses))
    if turnaround is None:
        return None
    finding = tr(
        "Between steps the device waits for the sampler and the scheduler, for {time} a decode step ({share:.0%}).",
        time=duration(turnaround.time_us),
        share=turnaround.share,
    )
    if turnaround.in_sampler_us > _MOST * turnaround.time_us:
        finding = sentences(
            finding, tr("Of that, {time} comes before the tokens are picked.", time=duration(turnaround.in_sampler_us))
        )
        action = tr(
            "Lighten the sampler: see whether penalties, logprobs, logits processors or a grammar work on the host."
        )
    else:
        in_vllm = tr("pass {flag}", flag="--async-scheduling")
        if analyses.backend.runs_on_cann:
            in_vllm = tr("pass --async-scheduling and {flag}", flag=_CORE_BINDING_IN_VLLM)
        settings = remedies(
            analyses,
            vllm=in_vllm,
            sglang=tr("drop --disable-overlap-schedule"),
            transformers=tr("use a larger batch, and lighter streamers and stopping criteria"),
        )
        action = sentences(tr("Hide the host's work behind the step before, or lighten it."), settings)
    return Finding(
        turnaround.time_us,
        finding,
        action,
        turnaround.where,
        remedy=without_gaps(turnaround.gaps),
        longest=longest_of(turnaround.gaps),
    )


def server_pauses(analyses: Analyses) -> pd.Index:
    """Return the labels of the gaps in which a server seems to wait for requests."""
    if not _serves(analyses):
        return _NO_GAPS
    return serving_gaps(analyses).pauses.index


def explained_gaps(analyses: Analyses) -> pd.Index:
    """Return the labels of the gaps that the general rules leave alone, since they are of an engine's making.

    Those are the gaps of this family's findings, the pauses, and the reading of the tokens after each pass.
    """
    if not _serves(analyses):
        return _NO_GAPS
    measured = serving_gaps(analyses)
    between = measured.between
    if _measure_turnaround(measured) is None:
        between = between[between["cause"] == "synchronisation"]
    explained = between.index.union(measured.pauses.index)
    for found in (_measure_host_bound(analyses), _measure_fall_back(analyses)):
        if found is not None:
            explained = explained.union(found.gaps.index)
    return explained
