"""Settings of the host that slow every launch."""

from __future__ import annotations

from dataclasses import dataclass

from npuprof_nb.analysis.advice.idle import HOST_BOUND, dispatch_us
from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann, require
from npuprof_nb.analysis.analyses import Analyses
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


@rule("profiler_metadata.json", on_cann)
def environment(analyses: Analyses) -> Finding | None:
    """Report environment variables that are meant for debugging."""
    harmful = _measure_harmful_variables(analyses)
    if harmful is None:
        return None
    assignments = " and ".join(f"{name}={value}" for name, value in harmful.values.items())
    return Finding(
        harmful.free_us,
        f"{assignments} slows every launch, and the device is idle for {duration(harmful.free_us)} {span(analyses)}.",
        "Unset it, except for debugging.",
        "the environment",
    )


@rule("--level L0", on_cann)
def host_settings(analyses: Analyses) -> Finding | None:
    """Suggest settings to try, where the host sets the pace."""
    split = analyses.split
    if dispatch_us(analyses) < _HOST_SETS_THE_PACE * split.step_us:
        return None
    return Finding(
        None,
        f"The host sets the pace ({split.share('free_us'):.0%} free time), so its settings matter. "
        "The profile does not show them.",
        "In a script, try TASK_QUEUE_ENABLE=2 and CPU_AFFINITY_CONF=1 (core binding), tcmalloc or jemalloc through "
        "LD_PRELOAD, transparent huge pages, and a larger ACLNN_CACHE_LIMIT and HOST_CACHE_CAPACITY. Measure each.",
        "the host",
    )
