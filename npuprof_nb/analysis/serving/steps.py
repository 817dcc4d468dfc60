"""Decides between a profile's marked steps and inferred ones, and describes them."""

from __future__ import annotations

from collections.abc import Callable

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

    def described(steps: Steps) -> Steps:
        return with_warm_up_apart(with_phases(steps, structure, host, annotations), host)

    def marked() -> Steps:
        return Steps.of_kernels(structure.work, host, stated.steps)

    ids = structure.work["step"]
    marked_count = ids[ids != UNKNOWN].nunique() or stated.steps or 0
    if host.marks is not None and not marked_count:
        marked_count = len(host.marks)
    has_ids = (ids != UNKNOWN).any() or host.marks is not None
    if marked_count > 1 and has_ids:
        return described(marked())
    if marked_count and annotations is None and len(structure.anchors) < 2:
        return described(marked())
    inferred = infer_steps(structure, host, annotations)
    if inferred is None:
        return described(marked())
    return _better(described(inferred), lambda: described(marked()), marked_count, stated)


def _better(inferred: Steps, marked: Callable[[], Steps], marked_count: int, stated: Info) -> Steps:
    """Return the inferred steps if they say more than the marked ones, which number `marked_count`."""
    count = inferred.rows["step"].nunique()
    serves = inferred.rows["phase"].isin(SERVING_PHASES).any()
    if marked_count:
        if serves and count > 1 and marked_count in (1, count):
            return inferred
        return marked()
    if serves or count > 1:
        return inferred
    whole = marked()
    # Where the kit itself saw a single call, it reports that whole.
    if stated.level or not inferred.rows["complete"].any():
        return whole
    # A single step keeps the host's time around its kernels.
    rows = whole.with_columns(step=0, source=INFERRED, phase=inferred.rows["phase"].iloc[0]).rows
    return Steps(rows, are_counted=True)
