"""Which engine decodes, so that a remedy names only its settings."""

from __future__ import annotations

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import sentences, tr

# What shows each engine among the host's events: its mark of a step, or a frame of its code. The first that fits
# decides, since SGLang also calls code of vLLM's, and both call that of Transformers.
_SIGNS = {
    "SGLang": r"^step\[[A-Z_]+ bs=|(?:^|/)sglang/srt/",
    "vLLM": r"^execute_.*context_\d+.*generation_\d+|(?:^|/)vllm(?:_ascend)?/(?:v1|worker|engine)/",
    "Transformers": r"(?:^|/)transformers/generation/",
}


def engine_of(analyses: Analyses) -> str | None:
    """Return ``SGLang``, ``vLLM`` or ``Transformers``, or None where the profile does not tell."""
    events = analyses.usable("events")
    if events is None:
        return None
    names = events.loc[events["kind"].isin(["step", "range", "python"]), "name"].drop_duplicates()
    for engine, sign in _SIGNS.items():
        if names.str.contains(sign).any():
            return engine
    return None


def remedies(analyses: Analyses, *, vllm: str, sglang: str, transformers: str | None = None) -> str:
    """Return a sentence for the engine that ran, or else one for each. The arguments are the sentences' ends."""
    by_engine = {"vLLM": tr("In vLLM, {remedy}.", remedy=vllm), "SGLang": tr("In SGLang, {remedy}.", remedy=sglang)}
    is_paged = analyses.kernels["category"].isin(["kv cache"]).any()  # Only the servers have kernels for their cache.
    if transformers is not None and not is_paged:
        by_engine["Transformers"] = fitting(
            analyses, pytorch=tr("With Transformers' generate, {remedy}.", remedy=transformers), otherwise=""
        )
    engine = engine_of(analyses)
    if engine is not None:
        return by_engine.get(engine, "")
    return sentences(*by_engine.values())
