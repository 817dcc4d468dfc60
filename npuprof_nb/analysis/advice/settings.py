"""Settings of the host that slow every launch."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.analysis.advice.frameworks import fitting
from npuprof_nb.analysis.advice.idle import HOST_BOUND, dispatch_us, short_gaps_us
from npuprof_nb.analysis.advice.lacking import ENVIRONMENT_FILE
from npuprof_nb.analysis.advice.phrases import all_of, span
from npuprof_nb.analysis.advice.rule import Finding, everywhere, family, on_cann, require
from npuprof_nb.analysis.advice.serving_gaps import decodes
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.python_build import REMEDY, PythonBuild
from npuprof_nb.model.units import duration

RULES, rule = family()

_HARMFUL_VALUES = {"ASCEND_LAUNCH_BLOCKING": ("1",), "ASCEND_GLOBAL_LOG_LEVEL": ("0", "1")}
# From this share of the step in dispatch, the host's settings are worth trying.
_HOST_SETS_THE_PACE = 3 * HOST_BOUND


@dataclass(frozen=True)
class _HarmfulVariables:
    """The environment variables that slow launches, with their values, and the free time that they may explain."""

    values: dict[str, str]
    free_us: float


def _measure_harmful_variables(analyses: Analyses) -> _HarmfulVariables | None:
    variables = analyses.info.metadata.get("ENV_VARIABLES")
    require(isinstance(variables, dict))
    if not variables:
        return None
    harmful = {name: variables[name] for name, values in _HARMFUL_VALUES.items() if variables.get(name) in values}
    if not harmful:
        return None
    return _HarmfulVariables(harmful, analyses.split.free_us)


@rule(ENVIRONMENT_FILE, on_cann)
def environment(analyses: Analyses) -> Finding | None:
    """Report environment variables that are meant for debugging."""
    harmful = _measure_harmful_variables(analyses)
    if harmful is None:
        return None
    assignments = all_of(f"{name}={value}" for name, value in harmful.values.items())
    return Finding(
        harmful.free_us,
        tr_count(
            len(harmful.values),
            "{variables} slows every launch, and the device is idle for {time} {span}.",
            "{variables} slow every launch, and the device is idle for {time} {span}.",
            variables=assignments,
            time=duration(harmful.free_us),
            span=span(analyses),
        ),
        tr_count(len(harmful.values), "Unset it, except for debugging.", "Unset them, except for debugging."),
        tr("the environment"),
    )


def _host_sets_the_pace(analyses: Analyses) -> bool:
    return dispatch_us(analyses) >= _HOST_SETS_THE_PACE * analyses.split.step_us


@rule("--level L0", on_cann)
def host_settings(analyses: Analyses) -> Finding | None:
    """Suggest settings to try, where the host sets the pace."""
    split = analyses.split
    if not _host_sets_the_pace(analyses):
        return None
    anywhere = tr("tcmalloc or jemalloc through LD_PRELOAD, transparent huge pages")
    in_pytorch = tr(
        "In a script, try TASK_QUEUE_ENABLE=2 and CPU_AFFINITY_CONF=1 (core binding), as `npuprof run --tuning` sets "
        "them, {memory_settings}, and a larger ACLNN_CACHE_LIMIT and HOST_CACHE_CAPACITY. Measure each. "
        "TASK_QUEUE_ENABLE=2 and NPUGraph exclude each other, so choose one.",
        memory_settings=anywhere,
    )
    if decodes(analyses):  # Decode belongs in a graph, which TASK_QUEUE_ENABLE=2 rules out.
        in_pytorch = tr(
            "Try CPU_AFFINITY_CONF=1 (core binding), {memory_settings}. Measure each.", memory_settings=anywhere
        )
    action = fitting(
        analyses,
        pytorch=in_pytorch,
        mindspore=tr(
            "Try {memory_settings}, and core binding with mindspore.runtime.set_cpu_affinity(True). Measure each.",
            memory_settings=anywhere,
        ),
        otherwise=tr(
            "Try {memory_settings}, and binding the process to the cores next to its card. Measure each.",
            memory_settings=anywhere,
        ),
    )
    return Finding(
        None,
        tr(
            "The host sets the pace ({share:.0%} free time), so its settings matter. The profile does not show them.",
            share=split.share("free_us"),
        ),
        action,
        tr("the host"),
    )


@rule(translatable("a capture by the kit, on a Python that tells how it was built"), everywhere)
def python_build(analyses: Analyses) -> Finding | None:
    """Report that the Python which recorded the profile lacks LTO or PGO, where its launches set the pace."""
    if not _host_sets_the_pace(analyses) or short_gaps_us(analyses) < _HOST_SETS_THE_PACE * analyses.split.step_us:
        return None
    build = PythonBuild.from_text(analyses.info.versions.get("python", ""))
    if not build.lacking:
        require(not build.unknown)
        return None
    return Finding(
        None,
        tr(
            "The host sets the pace ({share:.0%} free time), and its Python was built without {lacking}. "
            "LTO and PGO are the compiler's link-time and profile-guided optimisations.",
            share=analyses.split.share("free_us"),
            lacking=all_of(build.lacking),
        ),
        tr(REMEDY),
        tr("the interpreter"),
    )
