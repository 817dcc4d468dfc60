"""Decides between a profile's marked steps and inferred ones, and describes them."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.serving.annotations import annotated_steps
from npuprof_nb.analysis.serving.inference import infer_steps
from npuprof_nb.analysis.serving.phases import with_phases
from npuprof_nb.analysis.serving.warm_up import with_warm_up_apart
from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.whole import INFERRED, SERVING_PHASES, Steps
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model.info import Info


def described_steps(structure: Structure, host: HostTimes, stated: Info) -> Steps:
    """Return the steps with their phases. They are inferred where the marks give none, or hide those of serving."""
    annotations = annotated_steps(host.events)

    def marked() -> Steps:
        return _described(Steps.of_kernels(structure.work, host, stated.steps), structure, host, annotations)

    ids = structure.work["step"]
    id_count = ids[ids != UNKNOWN].nunique() or (0 if host.marks is None else len(host.marks))
    # One mark of a profiler's can lie around a whole run. The kit's own marks are what its user asked for.
    if id_count > 1 or (id_count and stated.level):
        return marked()
    known_count = id_count or stated.steps
    if known_count and annotations is None and len(structure.anchors) < 2:
        return marked()
    inferred = inferred_steps(structure, host, annotations)
    if inferred is None:
        return marked()

    count = inferred.rows["step"].nunique()
    serves = inferred.rows["phase"].isin(SERVING_PHASES).any()
    if known_count:
        says_more = serves and count > 1 and (id_count == 1 or count == known_count)
        return inferred if says_more else marked()
    if serves or count > 1:
        return inferred
    whole = marked()
    # Where the kit itself saw a single call, it reports that whole.
    if stated.level or not inferred.rows["complete"].any():
        return whole
    # A single step keeps the host's time around its kernels.
    return Steps(whole.with_columns(step=0, source=INFERRED, phase=inferred.phase).rows, are_counted=True)


def inferred_steps(structure: Structure, host: HostTimes, annotations: pd.DataFrame | None) -> Steps | None:
    """Return the steps that the engine's ranges or the kernels show, whatever was marked, with their phases."""
    steps = infer_steps(structure, host, annotations)
    if steps is None:
        return None
    return _described(steps, structure, host, annotations)


def _described(steps: Steps, structure: Structure, host: HostTimes, annotations: pd.DataFrame | None) -> Steps:
    return with_warm_up_apart(with_phases(steps, structure, host, annotations), host)
