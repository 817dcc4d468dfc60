"""A layer that is consistently slower than the others of its kind.

Only the time in compute kernels is compared, since gaps are the host's doing and collectives wait for other ranks.
Attention is compared apart from the rest, since layers of one kind can differ by design in how far they attend.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.analysis.advice.phrases import all_of, span
from npuprof_nb.analysis.advice.remedies import replaced
from npuprof_nb.analysis.advice.rule import WORTHWHILE, Finding, everywhere, family
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.families import FUSED_COMMUNICATION
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.units import duration


def _in_each_phase(analyses: Analyses) -> list[Analyses]:
    """Return the analyses of each phase, that with the most time first."""
    if analyses.basis.serves:
        return [analyses.in_phase(phase) for phase in analyses.basis.phases]
    return [analyses]


RULES, rule = family(scope=_in_each_phase)

_FEWEST_LAYERS = 4
# A layer stands out from this share of the usual layer's time, and from this many times the layers' usual deviation.
_NOTABLE_SHARE = 0.2
_NOTABLE_SHARE_ON_THE_HOST = 0.5
_DEVIATIONS = 6
# On the host, the first layer to run finds cold caches, and times are too noisy to judge from fewer passes.
_COLD_FACTOR = 2
_FEWEST_PASSES_ON_THE_HOST = 3
# A layer may fail to stand out in this share of the passes.
_SHARE_OF_EXCEPTIONS = 0.2
# If more layers than this are slow, they are a sort of their own.
_MOST_OUTLIERS = 3
# Of a longer capture, so many steps are compared, from all over it.
_MOST_STEPS = 40


@dataclass(frozen=True)
class _Outlier:
    """The slowest layer of its kind, with the kernel that has most of its excess.

    Attributes
    ----------
    excess_us, usual_us
        How much longer its kernels take in a pass, and how long those of the usual layer take.
    lost_us
        The excess per step, which can hold several passes.
    others
        The other layers that stand out.
    """

    layer: int
    kind: str
    excess_us: float
    usual_us: float
    lost_us: float
    kernel: str
    role: str
    others: list[int]


def _compared_kernels(analyses: Analyses) -> pd.DataFrame:
    """Return the compute kernels of the steps' layers, totalled for each row of the layers, role and type.

    Each has its device, step, layer and kind, and in `run` the number of its pass.
    """
    layers = analyses.layers
    rows = layers.rows.reset_index(drop=True)
    rows = rows[rows["layer"].notna() & analyses.basis.covers(rows)]
    steps = rows["step"].drop_duplicates()
    if len(steps) > _MOST_STEPS:
        rows = rows[rows["step"].isin(steps.sample(_MOST_STEPS, random_state=0))]
    keys = ["device", "step", "direction"]
    repeat = rows.groupby([*keys, "layer"], dropna=False, observed=True).cumcount()
    rows = rows[["step", "layer", "kind"]].assign(
        run=rows.assign(repeat=repeat).groupby([*keys, "repeat"], dropna=False, observed=True).ngroup(),
        device=rows["device"].fillna(-1),
        is_backward=rows["direction"].isin(["backward"]),
    )
    placed = layers.kernels.loc[layers.kernels["row"].isin(rows.index), ["row", "role"]]
    kernels = analyses.kernels[["name", "type", "kind", "category", "duration_us"]].loc[placed.index]
    waits = kernels["category"].isin([FUSED_COMMUNICATION]) | placed["role"].isin(["communication"])
    placed = placed.assign(type=kernels["type"].fillna(kernels["name"]), duration_us=kernels["duration_us"])
    placed = placed[kernels["kind"].isin(["compute"]) & ~waits]
    totals = placed.groupby(["row", "role", "type"], observed=True)["duration_us"].agg(duration_us="sum", count="size")
    return totals.reset_index().join(rows, on="row", how="inner")


def _without_what_the_ends_add(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels, less those that the first or the last layer has beyond the usual, such as one more norm."""
    of_type = kernels.groupby(["role", "type"], observed=True)["count"]
    is_usual = of_type.transform("size") > kernels["row"].nunique() / 2
    usual_count = of_type.transform("median").where(is_usual, 0)
    is_at_an_end = kernels["layer"].isin([kernels["layer"].min(), kernels["layer"].max()])
    return kernels[~(is_at_an_end & (kernels["count"] > usual_count))]


def _by_pass_and_layer(kernels: pd.DataFrame) -> pd.DataFrame:
    return kernels.groupby(["run", "layer"])["duration_us"].sum().unstack("layer")


def _excess_us(times: pd.DataFrame, least_us: pd.Series) -> pd.Series:
    """Return the excess of the layers that nearly always take `least_us` longer than their like in the same pass.

    Beside those that stand out, the layers must agree. Where they fall into a faster and a slower sort, as with
    alternating windows of attention, a layer is held against the slower.
    """
    beyond_median = times.sub(times.median(axis=1), axis=0)
    typical_us = beyond_median.median()
    nearly_always_us = beyond_median.quantile(_SHARE_OF_EXCEPTIONS, interpolation="lower")
    # The slowest of the layers that are too many to be outliers.
    slower_sort_us = max(typical_us.nlargest(min(_MOST_OUTLIERS + 1, len(typical_us) // 2 + 1)).min(), 0)
    deviations_us = (typical_us - typical_us.median()).abs()
    deviation_us = deviations_us[deviations_us < least_us.min()].median()  # A greater one is that of another sort.
    stands_out = nearly_always_us - slower_sort_us >= least_us.clip(lower=_DEVIATIONS * np.nan_to_num(deviation_us))
    return (typical_us - slower_sort_us)[stands_out]


def _recur(slow: pd.Index, layers: pd.Index) -> bool:
    """Return whether these are every second layer, or every third and so on, through the whole model."""
    places = layers.get_indexer(slow)
    periods = np.unique(np.diff(places))
    if len(periods) != 1 or periods[0] > len(layers) / 2:
        return False
    return places[0] < periods[0] and places[-1] + periods[0] >= len(layers)


def _outliers_of_a_kind(analyses: Analyses, kernels: pd.DataFrame) -> Iterator[_Outlier]:
    """Yield the layer of one kind and device whose attention stands out most, and that whose other kernels do."""
    kernels = _without_what_the_ends_add(kernels)
    on_the_host = not analyses.backend.has_device
    if on_the_host:  # Other processes only ever add time there, and can do so in step with the passes.
        least = kernels.groupby(["layer", "role", "type"], observed=True)["duration_us"].transform("min")
        kernels = kernels.assign(duration_us=least)
    whole = _by_pass_and_layer(kernels)
    if whole.shape[1] < _FEWEST_LAYERS or (on_the_host and len(whole) < _FEWEST_PASSES_ON_THE_HOST):
        return
    steps = kernels["step"].nunique() or analyses.basis.count or 1
    usual_us = float(whole.median().median())
    least_us = pd.Series((_NOTABLE_SHARE_ON_THE_HOST if on_the_host else _NOTABLE_SHARE) * usual_us, whole.columns)
    if on_the_host:
        least_us.iloc[-1 if kernels["is_backward"].any() else 0] *= _COLD_FACTOR

    for is_attention, part in kernels.groupby(kernels["role"].isin(["attention"])):
        excess_us = _excess_us(_by_pass_and_layer(part).reindex_like(whole), least_us)
        if excess_us.empty or _recur(excess_us.index, whole.columns) or (is_attention and len(excess_us) > 1):
            continue
        layer = excess_us.idxmax()
        by_kernel_us = _excess_by_kernel_us(part, layer)
        passes = whole[layer].count()
        # In a single pass, one slow kernel may be a stall. Several are not.
        if passes == 1 and by_kernel_us.sum() - by_kernel_us.max() < least_us[layer]:
            continue
        role, kernel = by_kernel_us.idxmax()
        yield _Outlier(
            layer=int(layer),
            kind=kernels["kind"].iloc[0],
            excess_us=excess_us[layer],
            usual_us=usual_us,
            lost_us=excess_us[layer] * passes / steps,
            kernel=kernel,
            role=role,
            others=[int(other) for other in excess_us.index if other != layer],
        )


def _excess_by_kernel_us(kernels: pd.DataFrame, layer: int) -> pd.Series:
    """Return by role and type how much longer a layer's kernels take than those of the median layer."""
    medians = kernels.groupby(["role", "type", "layer"], observed=True)["duration_us"].median()
    by_layer = medians.unstack("layer", fill_value=0)
    return by_layer[layer] - by_layer.median(axis=1)


def _measure_outlier(analyses: Analyses) -> _Outlier | None:
    try:
        kernels = _compared_kernels(analyses)
    except MissingDataError:  # A model without repeated layers has no outlier, and no other capture would change that.
        return None
    kinds = kernels.groupby(["device", "kind"], observed=True)
    outliers = [outlier for _, of_a_kind in kinds for outlier in _outliers_of_a_kind(analyses, of_a_kind)]
    return max(outliers, key=lambda outlier: outlier.lost_us, default=None)


def _action(outlier: _Outlier, info: Info) -> str:
    if outlier.role == "experts" and info.origin.is_received:
        return tr(
            "This rank's experts get more tokens in that layer. In the profiles of all ranks, experts() would show "
            "whether their load needs balancing."
        )
    if outlier.role == "experts":
        return tr(
            "This rank's experts get more tokens in that layer. Profile all ranks, "
            "and balance the experts' load where experts() shows an imbalance."
        )
    if outlier.role == "attention":
        return tr(
            "Unless that layer attends further by design, compare the kernel's shapes and types with another layer's, "
            "and look for what runs beside it."
        )
    return tr(
        "Unless the model gives that layer more work, compare the kernel's shapes and types with another layer's, "
        "and look for what runs beside it."
    )


def _as_the_others(analyses: Analyses, outlier: _Outlier) -> pd.Series:
    """Return the time of the layer's compute kernels, if they took as long as those of the usual layer."""
    rows, placed = analyses.layers.rows.reset_index(drop=True), analyses.layers.kernels
    own_rows = rows.index[rows["layer"].isin([outlier.layer]) & rows["kind"].isin([outlier.kind])]
    kernels = analyses.step_kernels
    own = kernels[kernels.index.isin(placed.index[placed["row"].isin(own_rows)])]
    return own["duration_us"] * (1 - outlier.lost_us * analyses.divisor / own["duration_us"].sum())


@rule("--level L0", everywhere)
def outlier_layer(analyses: Analyses) -> Finding | None:
    """Report the layer that loses the most time against the others of its kind."""
    outlier = _measure_outlier(analyses)
    if outlier is None:
        return None
    finding = tr(
        "Layer {layer} computes for {excess} longer than the other {kind} layers, which take {usual}. "
        "That costs {lost} {span}, most of it in {kernel} ({role}).",
        layer=outlier.layer,
        excess=duration(outlier.excess_us),
        kind=outlier.kind,
        usual=duration(outlier.usual_us),
        lost=duration(outlier.lost_us),
        span=span(analyses),
        kernel=outlier.kernel,
        role=outlier.role,
    )
    if outlier.others:
        finding = sentences(finding, tr("Also slow: layer {layers}.", layers=all_of(outlier.others)))
    # One layer of many is a small part of the step however slow it is, and is still worth knowing of.
    is_worthwhile = outlier.lost_us >= WORTHWHILE * analyses.split.step_us
    at_stake_us = outlier.lost_us if is_worthwhile else None
    remedy = replaced(analyses, lambda: _as_the_others(analyses, outlier))
    where = tr("layer {layer}, {kernel}", layer=outlier.layer, kernel=outlier.kernel)
    layers = analyses.layers.rows
    return Finding(
        at_stake_us,
        finding,
        _action(outlier, analyses.stated),
        where,
        remedy=remedy,
        longest=longest_of(layers[layers["layer"].isin([outlier.layer]) & layers["kind"].isin([outlier.kind])]),
    )
