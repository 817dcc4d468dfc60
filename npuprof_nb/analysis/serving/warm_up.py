"""Sets apart the steps that warm up or record a graph, and a first one whose time is not its own."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.serving.annotations import graph_captures, warm_ups
from npuprof_nb.analysis.steps import flaws
from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.whole import SERVING_PHASES, Steps
from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.timelines import covered_ns, end_ns

# The first step of a phase warms up if it takes this many times as long as at least so many others like it.
_SLOWER_FACTOR = 3
_LEAST_OTHERS = 3
_MOSTLY = 0.5
# The scheduler's time before the first step matters from this share of a step.
_TELLING_SHARE = 0.02


def with_warm_up_apart(steps: Steps, host: HostTimes) -> Steps:
    """Return the steps, of which those that warm up or record a graph are not complete and have no phase."""
    rows = steps.rows
    if not steps.has_ids or rows["start_ns"].hasnans:
        return steps
    start, end = rows["start_ns"].to_numpy("int64"), end_ns(rows, "step_us")
    records = np.zeros(len(rows), bool)
    warms_up = np.zeros(len(rows), bool)
    if host.events is not None:
        records = covered_ns(graph_captures(host.events), start, end) > 0
    if steps.are_inferred:
        warms_up = _is_a_slow_first(rows)
        if host.events is not None:
            named = covered_ns(warm_ups(host.events), start, end) > _MOSTLY * (end - start)
            warms_up = warms_up | (named & ~named.all())
        if host.launches is not None:
            calls = host.launches.calls
            recorded_ns = calls["start_ns"][calls["in_graph"]].to_numpy()
            records |= recorded_ns.searchsorted(start) < recorded_ns.searchsorted(end)
        if records.any() and not records[-1]:  # An engine runs each batch eagerly before it records it.
            warms_up = warms_up | (end <= end[records].max())
    flaw = rows["flaw"].mask(warms_up, flaws.WARMS_UP).mask(records, flaws.RECORDS_A_GRAPH)
    phase = rows["phase"].mask(records | warms_up)
    if steps.are_inferred and phase.isin(SERVING_PHASES).any():
        flaw = flaw.fillna(_flaws_of_first_steps(rows.assign(phase=phase, flaw=flaw), steps.unrecorded_us))
    if flaw.equals(rows["flaw"]):
        return steps
    return steps.with_columns(flaw=flaw, complete=flaw.isna(), phase=phase)


def _flaws_of_first_steps(rows: pd.DataFrame, unrecorded_us: pd.Series) -> pd.Series:
    """Return the flaw of each step whose time is too long or too short, unless no other step has its phase."""
    sound = rows[rows["flaw"].isna() & rows["start_is_seen"] & (unrecorded_us == 0)]
    usual = sound.groupby("phase")[["wait_us", "step_us"]].median().reindex(rows["phase"]).set_axis(rows.index)
    lacks_its_wait = ~rows["start_is_seen"] & (usual["wait_us"] - rows["wait_us"] > _TELLING_SHARE * usual["step_us"])
    flaw = pd.Series(index=rows.index, dtype=TEXT).mask(lacks_its_wait, flaws.START_UNSEEN)
    return flaw.mask((unrecorded_us > 0) & usual["step_us"].notna(), flaws.WAITS_FOR_EARLIER_WORK)


def _is_a_slow_first(rows: pd.DataFrame) -> np.ndarray:
    """Tell which steps are the first of their phase, and far slower than the later ones with as many tokens."""
    alike = rows.groupby(["device", "phase", "tokens"], dropna=False)["step_us"]
    is_slow = (rows["step_us"] > _SLOWER_FACTOR * alike.transform("median")) & (alike.transform("size") > _LEAST_OTHERS)
    is_slow &= ~rows.duplicated(["device", "phase"]) & (rows["step_us"] == alike.transform("max"))
    return rows["step"].isin(rows.loc[is_slow, "step"]).to_numpy(bool)
