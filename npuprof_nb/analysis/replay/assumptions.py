"""What an estimate had to assume, as notes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.edges import LONGEST_LATENCY_NS, Reason
from npuprof_nb.analysis.replay.keys import COMMUNICATION, Work
from npuprof_nb.analysis.replay.replaying import Replay, Replayed
from npuprof_nb.model import needs
from npuprof_nb.model.arguments import shown
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.remedies import remedy_or_else

# A replay that misses the unchanged step by more than this share is in doubt.
TRUSTED_ERROR = 0.02
# A part of the critical path matters from this share of it.
_NOTABLE_SHARE = 0.05
# A host that works for this share of the step bounds it.
_BUSY_SHARE = 0.9
_WORKERS_BATCH = r"_MultiProcessingDataLoaderIter\.__next__"


def assumptions(analyses: Analyses, replay: Replay, work: Mapping[str, Work], after: Replayed) -> Iterator[Note]:
    """Yield the notes on a replay in which this `work` was changed."""
    for key, meant in work.items():
        if meant.is_nothing:
            yield Note("no_such_work", tr("The profile shows no {key}, so that changes nothing.", key=shown(key)))
    if analyses.basis.serves:
        yield Note(
            "one_phase",
            tr("The figures are of {phase} steps. select(phase=) gives another's.", phase=analyses.basis.phase),
        )
    if replay.devices > 1:
        text = tr(
            "The process has {devices} devices. The step is taken to change as that of the slowest does.",
            devices=replay.devices,
        )
        yield Note("several_devices", text)
    if replay.error > TRUSTED_ERROR:
        text = tr(
            "The dependencies explain the recorded step only to within {error:.1%}, so trust this less. "
            "p.critical_path() shows the rest as device wait.",
            error=replay.error,
        )
        yield Note("replay_inexact", text)
    if replay.graph.host is None:
        yield _streams_alone(replay, analyses.stated)
    else:
        yield from _on_the_host(analyses, replay, work, after)
    if replay.graph.infers_stream_waits:
        text = tr(
            "Which kernels wait for another stream is not recorded, and is inferred from the order of calls and times."
        )
        yield Note("stream_waits_inferred", text)
    if replay.graph.streams.communicates.any():
        yield _other_ranks(is_changed=COMMUNICATION in work)


def _streams_alone(replay: Replay, info: Info) -> Note:
    assumed = tr("Each gap keeps its length, so faster kernels gain less than this if the host sets the pace.")
    if replay.graph.is_paced:
        assumed = tr("Its many gaps suggest that the host sets the pace, so no kernel after a gap starts sooner.")
    text = sentences(
        tr("Without a host trace that fits the kernels, this uses the streams alone."),
        assumed,
        tr("The gaps are taken as recorded, so the replay's error proves little."),
        remedy_or_else(info, needs.HOST, usual=tr("Capture with --level L1 for more."), otherwise=""),
    )
    return Note("streams_alone", text)


def _on_the_host(analyses: Analyses, replay: Replay, work: Mapping[str, Work], after: Replayed) -> Iterator[Note]:
    graph = replay.graph
    assert graph.host is not None
    shares = replay.path_shares
    if shares.host >= _NOTABLE_SHARE or _BUSY_SHARE * after.step_us <= after.host_us <= after.step_us / _BUSY_SHARE:
        yield _profiler_overhead(analyses)
    if graph.assumes_host_waits:
        text = tr("The host sometimes idles until the device is done. That counts as waiting, though no call shows it.")
        yield Note("host_waits_assumed", text)
    if shares.unexplained >= _NOTABLE_SHARE:
        text = tr(
            "For {share:.0%} of the step the device waits or works on something that the trace lacks, such as "
            'kernels of a graph or from before the capture. Only the key "device wait" changes that time.',
            share=shares.unexplained,
        )
        yield Note("unexplained_waits", text)
    waits_for_a_batch = graph.host.named(_WORKERS_BATCH)
    if ((graph.host.end - graph.host.start)[waits_for_a_batch] > 10 * LONGEST_LATENCY_NS).any():
        text = tr("The loader's workers are not in the trace. If they barely keep up, a shorter step waits for them.")
        yield Note("workers_unseen", text)
    if any(meant.synchronisations for meant in work.values()):
        text = tr("The last step still ends with its own kernels, so a capture of few steps shows less of this gain.")
        yield Note("last_step_drains", text)
    changes_the_host = any(np.any(meant.events) for meant in work.values())
    if changes_the_host and analyses.backend.has_device and not _has_queued_kernels(replay):
        text = tr(
            "No kernel directly followed another, so the device's own gap between two is unknown, and taken as 0."
        )
        yield Note("least_gap_unknown", text)


def _has_queued_kernels(replay: Replay) -> bool:
    graph = replay.graph
    if graph.delays.usual[Reason.NEXT_KERNEL] > 0:
        return True
    return bool((graph.network.length[graph.network.task_start] == 0).any())


def _profiler_overhead(analyses: Analyses) -> Note:
    slows = tr("The profiler slows the host.")
    if analyses.table("events")["kind"].isin(["python"]).any():
        slows = tr("The profiler slows the host, and greatly when it records call stacks as here.")
    text = sentences(
        tr("The host bounds some of the step."),
        slows,
        tr("Without it, expect less from a faster host and more from faster kernels."),
    )
    return Note("profiler_overhead", text)


def _other_ranks(*, is_changed: bool) -> Note:
    if is_changed:
        text = tr(
            "A collective's time includes its wait for other ranks, which is taken to shrink with it. A faster "
            "network does not shorten that wait."
        )
    else:
        text = tr(
            "A collective's time includes its wait for other ranks, which is taken to stay as long as it was, as if "
            "all ranks changed alike."
        )
    return Note("other_ranks", sentences(text, tr("load_cluster(...).what_if() replays the ranks together.")))
