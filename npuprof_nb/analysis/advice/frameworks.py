"""Which framework ran, so that a remedy names only what its user has."""

from __future__ import annotations

from typing import Literal
from weakref import WeakKeyDictionary

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses

Framework = Literal["pytorch", "mindspore", "tensorflow", "unknown"]

# The type of the operator that takes a batch from the device's queue, or its name where the type is unknown.
GET_NEXT = r"(?:.*/)?\w*GetNext(?:V\d|_\d+|-op\d+)?"
# Kernels of a graph are named by their scopes: Default/network/Cast-op12, or gradients/dense/MatMul_grad/MatMul.
_MINDSPORE_SCOPE = r"(?:^|::|/)Default/.*-op\d+"
_TENSORFLOW_SCOPE = r"(?:^|/)(?:gradients(?:_\d+)?/.*_grad/|gradient_tape/)"
_VERL_RANGES = ("actor_update", "actor_compute_log_prob", "ref_compute_log_prob")

# Many rules ask, and the answer lives as long as its Analyses.
_FRAMEWORKS: WeakKeyDictionary[Analyses, Framework] = WeakKeyDictionary()


def fitting(
    analyses: Analyses, *, pytorch: str, otherwise: str, mindspore: str | None = None, tensorflow: str | None = None
) -> str:
    """Return the text for the framework that ran. `otherwise` names none, and serves those without their own."""
    texts = {"pytorch": pytorch, "mindspore": mindspore, "tensorflow": tensorflow}
    return texts.get(framework_of(analyses)) or otherwise


def framework_of(analyses: Analyses) -> Framework:
    """Return the framework that the profile states, or else the one that its kernels' names show."""
    if analyses not in _FRAMEWORKS:
        _FRAMEWORKS[analyses] = _judge(analyses)
    return _FRAMEWORKS[analyses]


def _judge(analyses: Analyses) -> Framework:
    info = analyses.stated
    if "mindspore" in info.versions:
        return "mindspore"
    if {"torch", "torch_npu"} & info.versions.keys() or not analyses.backend.runs_on_cann:
        return "pytorch"
    kernels = analyses.usable("kernels")
    if kernels is not None:
        names = pd.concat([kernels["name"].drop_duplicates(), kernels["type"].drop_duplicates()]).dropna()
        if names.str.contains(_MINDSPORE_SCOPE).any():  # First, since MindSpore has a GetNext too.
            return "mindspore"
        if names.str.contains(_TENSORFLOW_SCOPE).any() or names.str.fullmatch(GET_NEXT).any():
            return "tensorflow"
    if info.format == "msprof" or info.path.name.startswith(("PROF_", "msprof")):  # msprof records any program.
        return "unknown"
    return "pytorch"


def may_be_mindspeed(analyses: Analyses) -> bool:
    """Return whether the profile has the parallel layout that MindSpeed stores. Other trainers can store it too."""
    layout = analyses.stated.metadata.get("distributed_args")
    return isinstance(layout, dict) and {"tensor_model_parallel_size", "context_parallel_size"} <= layout.keys()


def is_verl(analyses: Analyses) -> bool:
    """Return whether the host's trace has the ranges with which verl marks its stages."""
    events = analyses.usable("events")
    return events is not None and bool(events["name"].isin(_VERL_RANGES).any())
