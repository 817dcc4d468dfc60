"""Where the gaps of a profile that decodes lie: within a pass of the model, or between two passes.

A pass runs from a step's first matmul or attention kernel to its last. Between two passes come the sampler, the
scheduler and the preparation of the next inputs, wherever the steps' own bounds were put.
"""

from __future__ import annotations

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.layers.structure import Structure
from npuprof_nb.analysis.steps.gaps import BACK_TO_BACK_US
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model.columns import Integers, aggregated
from npuprof_nb.model.cues import Cue

# The causes of gaps that no particular work of the host explains.
DISPATCH_CAUSES = ("late launch", "unknown", "back-to-back overhead")
# The phases in which running requests get a token.
DECODING = ("decode", "mixed")
# An engine reads the sampled tokens back after every pass, so that waiting for the device is part of its turnaround.
_TURNAROUND_CAUSES = (*DISPATCH_CAUSES, "synchronisation")
# A turnaround of this length is a pause. Before a prefill, so is one of many usual lengths, from the shortest pause on.
_PAUSE_US = 100_000
_SHORTEST_PAUSE_US = 10_000
_USUAL_TURNAROUNDS_IN_A_PAUSE = 10
_NO_PASS = -1

# The analyses of all phases share their structure, and these.
_MEASURED: WeakKeyDictionary[Structure, ServingGaps] = WeakKeyDictionary()


@dataclass(frozen=True)
class ServingGaps:
    """The passes of the model, and the gaps within and between them.

    Attributes
    ----------
    passes
        A row for each device and step, in order of time, with the step's phase, batch and step_us. The phase is NA
        unless the step is whole. `replayed` and `attention_replayed` are the shares of its kernels and of its
        attention kernels that ran in a graph. `dispatch_us` is the time of its gaps `within`, and `long_gaps_us` that
        of those too long to be the device's own. `turnaround_us` is the time of the gaps `between` it and the pass
        before, which is NaN for the first, and `follows_pause` whether that is too long to be an engine's work.
    within, between
        Rows of the table ``gaps``, each with the position of its pass, or of the next, in the column `of`.
        `between` also tells whether each gap is `in_sampler`, and so precedes a kernel that picks tokens.
    """

    passes: pd.DataFrame
    within: pd.DataFrame
    between: pd.DataFrame

    @property
    def decode(self) -> pd.DataFrame:
        """The passes of the whole decode steps."""
        return self.passes[self.passes["phase"].isin(["decode"])]

    @property
    def pauses(self) -> pd.DataFrame:
        """The gaps of the turnarounds that are pauses."""
        return gaps_of(self.between, self.passes[self.passes["follows_pause"]])


def decodes(analyses: Analyses) -> bool:
    """Return whether some whole step gives tokens to running requests."""
    return any(phase in DECODING for phase in analyses.basis.phases)


def gaps_of(gaps: pd.DataFrame, passes: pd.DataFrame) -> pd.DataFrame:
    """Return those of the gaps `within` or `between` that belong to these passes."""
    return gaps[gaps["of"].isin(passes.index)]


def serving_gaps(analyses: Analyses) -> ServingGaps:
    """Return the passes and gaps of a profile that `decodes`. They are measured once."""
    if analyses.structure not in _MEASURED:
        _MEASURED[analyses.structure] = _measure(analyses)
    return _MEASURED[analyses.structure]


def _measure(analyses: Analyses) -> ServingGaps:
    kernels = _kernels_of_steps(analyses)
    passes = _passes(analyses, kernels)
    gaps = analyses.gaps[analyses.gaps["cause"].isin(_TURNAROUND_CAUSES)]
    device, start = gaps["device"].to_numpy("int64", na_value=UNKNOWN), gaps["start_ns"].to_numpy("int64")

    of = _next_to_end(passes, device, start)
    gaps = gaps.assign(of=of)
    begins_at = np.append(passes["start"].to_numpy("int64"), np.iinfo("int64").max)[of]
    is_within = start >= begins_at
    within = gaps[is_within & gaps["cause"].isin(DISPATCH_CAUSES).to_numpy(bool)]

    samplers = kernels[kernels["is_sampler"]].sort_values(["device", "end"])
    sampler = _next_to_end(samplers, device, start)
    sampled_at = np.append(samplers["end"].to_numpy("int64"), np.iinfo("int64").max)[sampler]
    between = gaps.assign(in_sampler=sampled_at < begins_at)[~is_within & (of != _NO_PASS)]

    is_first = ~passes["device"].duplicated()
    passes = passes.assign(
        dispatch_us=_totals(within, passes),
        long_gaps_us=_totals(within[within["duration_us"] > BACK_TO_BACK_US], passes),
        turnaround_us=_totals(between, passes).mask(is_first),
    )
    return ServingGaps(passes.assign(follows_pause=_follows_pause(passes, between)), within, between)


def _kernels_of_steps(analyses: Analyses) -> pd.DataFrame:
    """Return the compute kernels that belong to a step, with what each is and whether it was replayed."""
    work = analyses.structure.described
    cues = work["cues"].to_numpy()
    kernels = work[["device", "start", "end"]].assign(
        step=analyses.steps.step_of(analyses.kernels),
        replayed=analyses.replayed,
        is_of_the_model=(cues & (Cue.MATMUL | Cue.ATTENTION)) != 0,
        is_attention=(cues & Cue.ATTENTION) != 0,
        is_sampler=(cues & (Cue.SAMPLER | Cue.CHOICE)) != 0,
    )
    return kernels[work["is_compute"]].dropna(subset="step")


def _passes(analyses: Analyses, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return each device's passes in order of time. A step without a known matmul or attention is one as a whole."""
    keys = ["device", "step"]
    tells_the_model = kernels.groupby(keys)["is_of_the_model"].transform("any")
    model = kernels[kernels["is_of_the_model"] | ~tells_the_model]
    passes = aggregated(model.groupby(keys), start=("start", "min"), end=("end", "max"), replayed=("replayed", "mean"))
    passes["attention_replayed"] = kernels[kernels["is_attention"]].groupby(keys)["replayed"].mean()

    steps = analyses.steps.rows.dropna(subset="step").fillna({"device": UNKNOWN}).drop_duplicates(keys)
    steps = steps.assign(phase=steps["phase"].where(steps["complete"]))
    passes = passes.reset_index().merge(steps[[*keys, "phase", "batch", "step_us"]], on=keys, how="left")
    return passes.sort_values(["device", "end"], ignore_index=True)


def _next_to_end(spans: pd.DataFrame, device: Integers, time_ns: Integers) -> Integers:
    """Return the position of the first span of each device to end after each time, or -1. They are in that order."""
    found = np.full(len(time_ns), _NO_PASS)
    ends = spans["end"].to_numpy("int64")
    for each, positions in spans.groupby("device").indices.items():
        asked = device == each
        found[asked] = np.append(positions, _NO_PASS)[np.searchsorted(ends[positions], time_ns[asked], side="right")]
    return found


def _totals(gaps: pd.DataFrame, passes: pd.DataFrame) -> pd.Series:
    return gaps.groupby("of")["duration_us"].sum().reindex(passes.index, fill_value=0.0)


def _follows_pause(passes: pd.DataFrame, between: pd.DataFrame) -> pd.Series:
    """Tell which passes come after a wait that is too long for a scheduler. Also the first can."""
    usual_us = passes.loc[passes["phase"].isin(DECODING), "turnaround_us"].dropna().median()
    before_prefill_us = np.clip(np.nan_to_num(_USUAL_TURNAROUNDS_IN_A_PAUSE * usual_us), _SHORTEST_PAUSE_US, _PAUSE_US)
    return _totals(between, passes) >= np.where(passes["phase"].isin(["prefill"]), before_prefill_us, _PAUSE_US)
