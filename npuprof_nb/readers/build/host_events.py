"""The events table from flat host intervals: ids, nesting, steps, and links from backward to forward."""

from __future__ import annotations

import re
from urllib.parse import unquote

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, Integers, as_text, coded
from npuprof_nb.model.intervals import containers
from npuprof_nb.model.timelines import end_ns

_STEP = "ProfilerStep#"
# "nn.Module: Linear_3" from the profiler, "nn.Module: Linear (layers.0.fc)" from the kit, or a range's bare label.
_MODULE = re.compile(r"(?s)^(?P<prefix>nn\.Module: )?(?P<module>.*?)(?:(?P<instance>_\d+)| \((?P<attribute>.*)\))?$")
_BACKWARD_WRAPPER = "autograd::engine::evaluate_function"


def _integers(column: pd.Series) -> Integers:
    return column.to_numpy("int64")


def _ids(events: pd.DataFrame, positions: Integers) -> pd.arrays.IntegerArray:
    return events["id"].array.take(positions, allow_fill=True)


def of_kind(events: pd.DataFrame, kind: str) -> pd.DataFrame:
    """Only the columns that place an event, since the others are dear to copy."""
    return events.loc[events["kind"] == kind, ["id", "process", "thread", "start_ns", "duration_us"]]


def parents(events: pd.DataFrame) -> pd.Series:
    """The id of each event's innermost container among `events`."""
    keys = (_integers(events[column]) for column in ("process", "thread", "start_ns"))
    return pd.Series(_ids(events, containers(*keys, end_ns(events))), index=events.index)  # type: ignore[call-arg]


def enclosing(events: pd.DataFrame, points: pd.DataFrame) -> pd.Series:
    """For points with process, thread and start_ns, the id of the innermost of `events` around each."""
    process, thread, start = (
        np.concatenate([_integers(events[column]), _integers(points[column])])
        for column in ("process", "thread", "start_ns")
    )
    # In half nanoseconds a point lies after the events that start with it, and outside those that end with it.
    half = 2 * (start - start.min(initial=np.iinfo("int64").max))
    half[len(events) :] += 1
    end = half.copy()
    end[: len(events)] += np.maximum(2 * (end_ns(events) - start[: len(events)]), 1)
    found = containers(process, thread, half, end)
    while (among_points := found >= len(events)).any():  # Points at one instant contain each other.
        found[among_points] = found[found[among_points]]
    return pd.Series(_ids(events, found[len(events) :]), index=points.index)


def build_events(raw: pd.DataFrame) -> pd.DataFrame:
    """Sort and nest rows with process, thread, kind, name, start_ns and duration_us. Other columns are kept.

    Steps and modules are told by name. `sequence` and `forward_thread`, where present, give `forward`.
    """
    order = np.lexsort((-raw["duration_us"].to_numpy(), _integers(raw["start_ns"])))
    events = raw.take(order).reset_index(drop=True)
    codes, distinct = pd.factorize(events["name"])
    names = [*distinct.tolist(), ""]
    events["name"] = as_text(pd.Series(coded(names, np.where(codes < 0, len(names) - 1, codes))))
    _describe_marks(events, names, codes)
    events["id"] = pd.array(np.arange(len(events)), dtype=INTEGER)
    events["parent"] = parents(events)
    events["forward"] = _forward_by_sequence(events) if "sequence" in events else pd.Series(dtype=INTEGER)
    return events.drop(columns=["sequence", "forward_thread"], errors="ignore")


def _kind_by_name(name: str) -> str | None:
    if name.startswith(_STEP) and name.removeprefix(_STEP).isdecimal():
        return "step"
    if name.startswith(("Optimizer.", "enumerate(DataLoader)#")):  # Ranges that not every format tells from operators
        return "range"
    return "module" if name.startswith("nn.Module: ") else None


def _describe_marks(events: pd.DataFrame, names: list[str], codes: Integers) -> None:
    """Set `kind`, `module` and `attribute`, and leave one event for each step or call that was marked several times."""
    given, kinds = pd.factorize(events["kind"])
    known = [*dict.fromkeys(["step", "module", "range", *kinds.tolist()])]
    step, module, other = range(3)
    by_name = np.array([known.index(each) if each else -1 for each in map(_kind_by_name, names)])[codes]
    kind = np.where(by_name >= 0, by_name, np.array([*map(known.index, kinds.tolist()), -1])[given])
    steps = np.flatnonzero(kind == step)
    kind[steps[pd.Series(codes[steps]).duplicated()]] = other

    modules = np.flatnonzero(kind == module)
    used, which = np.unique(codes[modules], return_inverse=True)
    origin = np.array([_module_origin(names[code]) for code in used], str)
    if best := next((each for each in ("kit", "profiler") if each in origin), None):
        kind[modules[(origin != best)[which]]] = other
    label = np.full(len(events), -1)
    label[modules] = np.where(kind[modules] == module, which, -1)
    parts = pd.Series([unquote(names[code]) for code in used], dtype=TEXT).str.extract(_MODULE)
    events["kind"] = as_text(pd.Series(coded(known, kind)))
    for part in ("module", "attribute"):
        events[part] = as_text(pd.Series(coded(parts[part], label)))


def _module_origin(name: str) -> str:
    found = _MODULE.fullmatch(name)
    return "range" if not (found and found["prefix"]) else "profiler" if found["instance"] else "kit"


def _forward_by_sequence(events: pd.DataFrame) -> pd.Series:
    """Several forward operators show one sequence number. The last of them is the one that used it."""
    numbered = events.loc[(events["sequence"] >= 0).fillna(False), ["id", "process", "sequence", "forward_thread"]]
    backward = (numbered["forward_thread"] > 0).fillna(False)
    latest = numbered["id"].mask(backward).groupby([numbered["process"], numbered["sequence"]]).ffill()
    return latest.where(backward).reindex(events.index)


def flow_ends(flows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The starts and finishes of complete flows, row by row, from rows with ph and id.

    Flows that share an id pair up in order, and one start may have several finishes.
    """
    starts, finishes = (flows[flows["ph"] == phase].dropna(subset="id") for phase in "sf")
    start_id, finish_id = (end["id"].cat.codes.astype("int64") for end in (starts, finishes))
    turn = np.minimum(finish_id.groupby(finish_id).cumcount(), finish_id.map(start_id.value_counts()).fillna(0) - 1)
    keys = pd.MultiIndex.from_arrays([start_id, start_id.groupby(start_id).cumcount()])
    position = keys.get_indexer(pd.MultiIndex.from_arrays([finish_id, turn.astype("int64")]))
    return starts.iloc[position[position >= 0]].reset_index(drop=True), finishes[position >= 0].reset_index(drop=True)


def link_backward_flows(events: pd.DataFrame, flows: pd.DataFrame) -> None:
    operators = of_kind(events, "operator")
    link_backward(events, *(enclosing(operators, end) for end in flow_ends(flows)))


def link_backward(events: pd.DataFrame, forward: pd.Series, backward: pd.Series) -> None:
    """Set `forward` from pairs of event ids, also on the autograd engine's range around each backward operator."""
    pairs = pd.DataFrame({"forward": forward, "backward": backward}).dropna()
    wrapper = events["parent"].iloc[pairs["backward"]].reset_index(drop=True)
    wrapped = wrapper.map(events["name"]).astype(TEXT).str.startswith(_BACKWARD_WRAPPER).fillna(False).to_numpy(bool)
    events.loc[_integers(pairs["backward"]), "forward"] = _integers(pairs["forward"])
    events.loc[_integers(wrapper[wrapped]), "forward"] = _integers(pairs["forward"])[wrapped]


def step_ranges(events: pd.DataFrame) -> pd.DataFrame:
    """The step events in order, with their numbers as `step`."""
    steps = events[events["kind"] == "step"]
    return steps.assign(step=steps["name"].str.removeprefix(_STEP).astype(INTEGER))


def step_at(events: pd.DataFrame, instants: pd.Series) -> pd.Series:
    """The host step under way at each instant, on whichever thread. A step lasts until the next one begins."""
    steps = step_ranges(events)
    if steps.empty:
        return pd.Series(index=instants.index, dtype=INTEGER)
    times = _integers(instants.fillna(np.iinfo("int64").min))
    position = np.searchsorted(_integers(steps["start_ns"]), times, side="right") - 1
    followed = (steps["step"].shift(-1) == steps["step"] + 1).fillna(False).to_numpy(bool)
    position[(times > end_ns(steps)[position]) & ~followed[position]] = -1
    return pd.Series(steps["step"].array.take(position, allow_fill=True), index=instants.index)


def launching_step(events: pd.DataFrame, launchers: pd.Series) -> pd.Series:
    """The step in which each of these event ids began. A kernel belongs to it, however much later it runs."""
    began = events["start_ns"].array.take(_integers(launchers.fillna(-1)), allow_fill=True)
    return step_at(events, pd.Series(began, index=launchers.index))


def launch_table(launchers: pd.Series) -> pd.DataFrame | None:
    """The launches, from each kernel's event id. None where there are kernels and none has one."""
    known = launchers.dropna()
    return pd.DataFrame({"kernel": known.index, "event": known.array}) if len(known) or launchers.empty else None


def mean_step_us(events: pd.DataFrame, kernels: pd.DataFrame) -> float | None:
    """The mean length on the host of the steps that have kernels."""
    steps = step_ranges(events)
    lengths = steps.loc[steps["step"].isin(kernels["step"].dropna()), "duration_us"]
    return float(lengths.mean()) if len(lengths) else None


def self_time_us(events: pd.DataFrame) -> pd.Series:
    """Each event's duration less that of its children among `events`."""
    children = events["duration_us"].groupby(parents(events)).sum()
    return (events["duration_us"] - events["id"].map(children).astype("float64").fillna(0)).clip(lower=0).round(3)
