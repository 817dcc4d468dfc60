"""Finds the steps of a profile that has no step marks: from an engine's ranges, or else from its kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.sequence import interval_of_each
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.serving.inference_by_passes import passes_of, steps_of_passes
from npuprof_nb.analysis.serving.inference_by_repetition import steps_by_repetition, steps_by_replays
from npuprof_nb.analysis.steps import flaws, tiling
from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.whole import INFERRED, Steps
from npuprof_nb.analysis.steps.work import TIMELINE, UNKNOWN, measured
from npuprof_nb.model import intervals
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.timelines import end_ns

# A device without steps does not keep the others from having theirs, if it has under this share of the kernels.
_STRAY_SHARE = 0.01
# A wait before the first step's layers is no part of it from this share of the step, and this length.
_LONG_WAIT_SHARE = 0.25
_LONG_WAIT_NS = 1_000_000


@dataclass(frozen=True)
class _Numbering:
    """The work with the ids of its steps, the ids of those that are cut off, and the host's marks of them."""

    work: pd.DataFrame
    partial: list[int]
    marks: pd.DataFrame | None = None


def infer_steps(structure: Structure, host: HostTimes, annotations: pd.DataFrame | None) -> Steps | None:
    """Return the steps, numbered from 0, or None where nothing shows them. The kernels' own step ids do not count."""
    if structure.work.empty:
        return None
    numbering = _by_annotations(structure, host, annotations) or _by_kernels(structure)
    if numbering is None:
        return None
    # An engine's range leaves out its scheduler, so it does not bound a step either.
    rows = tiling.by_step_ids(numbering.work, HostTimes())
    if numbering.marks is not None:
        rows = _from_the_first_range(rows, numbering.marks)
    rows = _from_the_end_of_earlier_work(rows, numbering.work)
    rows = _with_the_first_wait_apart(rows, structure)
    rows = measured(rows, numbering.work).assign(
        source=INFERRED, wait_us=(rows["first"] - rows["start"]).astype("float64") / 1000
    )
    host = HostTimes(numbering.marks, host.events, host.launches)
    rows["flaw"] = flaws.flaws(rows, host).mask(rows["step"].isin(numbering.partial), flaws.LACKS_KERNELS)
    return Steps.of_rows(rows, are_counted=True)


def _by_annotations(structure: Structure, host: HostTimes, annotations: pd.DataFrame | None) -> _Numbering | None:
    """Number the kernels by the range of the engine in which, or after which, they were launched."""
    if annotations is None:
        return None
    marks = annotations.copy()
    if host.launches is not None:
        # The sampler follows the range. What follows the last one is its own, unless that is another pass.
        began = host.launches.began_ns
        last_end = int(end_ns(marks)[-1])
        attention_began = began[structure.sequence.rows[structure.anchors.begin]]
        if (began > last_end).any() and not (attention_began > last_end).any():
            marks.loc[marks.index[-1], "duration_us"] += (int(began.max()) + 1 - last_end) / 1000
    work = tiling.with_marked_steps(structure.work.assign(step=UNKNOWN), replace(host, marks=marks))
    if (work["step"] == UNKNOWN).all():
        return None
    return _Numbering(tiling.with_unlinked_streams(work), [], marks)


def _by_kernels(structure: Structure) -> _Numbering | None:
    """Number the kernels by the steps that their order shows. All devices must show the same number of them."""
    sequence = structure.sequence
    passes = dict(iter(passes_of(structure).groupby("timeline")))
    described = structure.described
    starts, timelines = described["start"].to_numpy(), described["timeline"].to_numpy()
    step = np.full(len(structure.kernels), UNKNOWN)
    counts: dict[int, int] = {}
    partial: list[int] = []
    edges = np.append(sequence.timeline_starts, len(sequence)).tolist()
    for begin, end in pairwise(edges):
        timeline = int(sequence.timeline[begin])
        steps = _steps_of_timeline(structure, passes.get(timeline), begin, end)
        if steps is None:
            if end - begin >= _STRAY_SHARE * len(sequence):
                return None
            continue
        own = slice(*timelines.searchsorted([timeline, timeline + 1]))
        device = int(described["device"].iloc[own.start])
        first_id = counts.get(device, 0)
        counts[device] = first_id + len(steps)
        partial += (first_id + np.flatnonzero(steps["is_partial"])).tolist()
        bounds = np.append(steps["begin"], steps["end"].iloc[-1])
        instants = sequence.start[bounds.clip(max=end - 1)]
        instants[bounds == begin], instants[bounds == end] = starts[own].min(), np.iinfo("int64").max
        number = interval_of_each(instants, starts[own])
        step[described.index[own]] = np.where((number >= 0) & (number < len(steps)), first_id + number, UNKNOWN)
    if len(set(counts.values())) != 1:
        return None
    return _Numbering(structure.work.assign(step=step[structure.work.index]), partial)


def _steps_of_timeline(structure: Structure, passes: pd.DataFrame | None, begin: int, end: int) -> pd.DataFrame | None:
    sequence = structure.sequence
    if passes is not None:
        samples = sequence.count(Cue.SAMPLER, passes["end"].to_numpy(), passes["ceiling"].to_numpy()) > 0
        if passes["layers"].max() > 1 or samples.sum() > 1:
            return steps_of_passes(sequence, passes)
    # Shapes tell a model's layers apart, but they can also vary from step to step.
    repeats = [steps_by_repetition(sequence, symbols, begin, end) for symbols in (structure.exact, sequence.symbol)]
    steps = max((found for found in repeats if found is not None), key=len, default=None)
    if steps is None:
        return steps_by_replays(sequence, structure.replay[sequence.rows], structure.replay_starts, begin, end)
    return steps


def _from_the_first_range(rows: pd.DataFrame, marks: pd.DataFrame) -> pd.DataFrame:
    """Begin each run with the range of its first step, if that range was still open at its first kernel."""
    ranges = marks.set_index("step").reindex(rows["step"]).set_axis(rows.index)
    begins_earlier = rows["start"].between(ranges["start_ns"], end_ns(ranges)) & ~rows.duplicated(["device", "run"])
    return rows.assign(start=rows["start"].mask(begins_earlier.to_numpy(bool), ranges["start_ns"]).astype("int64"))


def _from_the_end_of_earlier_work(rows: pd.DataFrame, work: pd.DataFrame) -> pd.DataFrame:
    """Begin each timeline's first step where the kernels end that are left of the step before it, if any are."""
    firsts = rows.drop_duplicates(TIMELINE)
    earlier = work[work["step"] == UNKNOWN].merge(firsts[[*TIMELINE, "first"]].reset_index(names="row"))
    ends = earlier[earlier["start"] < earlier["first"]].groupby("row")["end"].max()
    rows.loc[ends.index, "start"] = np.minimum(ends, rows.loc[ends.index, "first"].astype("int64"))
    rows.loc[ends.index, "start_is_seen"] = True
    return rows


def _with_the_first_wait_apart(rows: pd.DataFrame, structure: Structure) -> pd.DataFrame:
    """Set apart a long wait before each run's model starts, in which the device was busy with an earlier step.

    An engine launches a step while the last one runs, and the profiler does not record what was launched before it.
    Where the host shows that the next kernel was queued, the wait is the row's `unrecorded_us`. Without the host, the
    step begins after it.
    """
    rows = rows.assign(unrecorded_us=0.0)
    if not structure.backend.has_device:
        return rows
    described, launches = structure.described, structure.launches
    for label, row in rows.drop_duplicates(["device", "run"]).iterrows():
        own = described[(described["device"] == row["device"]) & described["start"].between(row["start"], row["end"])]
        is_the_models = (own["cues"].to_numpy() & (Cue.EMBEDDING | Cue.MATMUL | Cue.CONVOLUTION)) != 0
        if not is_the_models.any():
            continue
        early = own.iloc[: is_the_models.argmax() + 1]
        waits_ns, _ = intervals.gaps(np.append(row["start"], early["start"]), np.append(row["start"], early["end"]))
        wait_ns, resuming = waits_ns.max(), early.iloc[[waits_ns.argmax()]]
        if wait_ns < max(_LONG_WAIT_SHARE * (row["end"] - row["start"]), _LONG_WAIT_NS):
            continue
        resumes = resuming["start"].to_numpy()
        if launches is None and not row["start_is_seen"]:
            rows.loc[label, ["start", "start_is_seen"]] = int(resumes[0]), False
        elif launches and launches.was_queued(launches.event_of_kernel[resuming.index], resumes - wait_ns, resumes)[0]:
            rows.loc[label, "unrecorded_us"] = wait_ns / 1000
    return rows
