"""Who caused each host event: its operator, its module and its line of user code.

Kernels take these from the event that launched them, never from their time on the device. Events are referred to by
their rows, with -1 for none.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.recomputation import recomputed_events
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import INTEGER, Flags, Integers, coded
from npuprof_nb.model.frames import user_frame

OUTSIDE = "(outside modules)"
# The phase of the forward work that checkpointing repeats
RECOMPUTE = "recompute"
# The phases that a module can have, in the order in which they run, and those of them that autograd's engine runs
MODULE_PHASES = ("forward", RECOMPUTE, "backward")
BACKWARD_PHASES = (RECOMPUTE, "backward")
_PHASES = [*MODULE_PHASES, "other"]


def _innermost(events: pd.DataFrame, wanted: pd.Series) -> Integers:
    """Return for each event the innermost wanted event at or around it."""
    return ancestry.nearest(events, wanted)[:-1]


def _sources(events: pd.DataFrame) -> pd.Categorical:
    """Return the line of user code for each event.

    Recorded stacks name the very line. Python's call events name only the line on which a function begins.
    """
    if events["call_stack"].notna().any():
        return _sources_from_stacks(events)
    return _sources_from_calls(events)


def _sources_from_stacks(events: pd.DataFrame) -> pd.Categorical:
    stacks = events["call_stack"]
    frames = [user_frame(stack.split("\n")) for stack in stacks.cat.categories]
    with_stack = _innermost(events, stacks.notna())
    return coded(frames, _take(stacks.cat.codes.to_numpy(), with_stack, missing=-1))


def _sources_from_calls(events: pd.DataFrame) -> pd.Categorical:
    codes, names = pd.factorize(events["name"].where(events["kind"] == "python"))
    frames = [user_frame([name]) for name in names]
    is_user_frame = np.array([frame is not None for frame in frames], bool)
    is_user_call = _take(is_user_frame, codes, missing=False)
    user_call = _innermost(events, pd.Series(is_user_call))
    return coded(frames, _take(codes, user_call, missing=-1))


def _take(values: np.ndarray, positions: Integers, *, missing: int) -> np.ndarray:
    """Return the values at these positions, and `missing` for the position -1."""
    return np.append(values, missing)[positions]


def _starts_with(names: pd.Series, prefix: str) -> pd.Series:
    return names.str.startswith(prefix).fillna(False).astype(bool)


def in_backward(events: pd.DataFrame) -> np.ndarray:
    """Tell for each event whether it is part of the backward pass."""
    marks_backward = events["forward"].notna() | _starts_with(events["name"], "autograd::engine::")
    return _innermost(events, marks_backward) >= 0


def module_tree(events: pd.DataFrame) -> pd.DataFrame:
    """Return each event's `parent`, with a module that checkpointing recomputes placed where it last ran forward."""
    is_module = events["kind"] == "module"
    parent = ancestry.positions(events["parent"])
    modules = np.flatnonzero(is_module)
    is_recomputed = in_backward(events)[modules]
    if not is_recomputed.any():
        return pd.DataFrame({"parent": parent})

    own_parent = parent[modules]
    is_outermost = ancestry.nearest(events, is_module)[own_parent] < 0
    names = events["name"].array.take(modules)
    last_forward_parent = pd.Series(own_parent).mask(is_recomputed).groupby(names).ffill()
    is_moved = is_recomputed & is_outermost & last_forward_parent.notna()
    parent = parent.copy()
    parent[modules] = np.where(is_moved, last_forward_parent, own_parent)
    return pd.DataFrame({"parent": parent})


def describe_events(events: pd.DataFrame) -> pd.DataFrame:
    """Return for each event: operator, call (that operator's id), module_event, module, phase, source and in_optimizer.

    Work in the backward pass takes the module and the line of the forward operator that it differentiates, whose id is
    in the further column origin. Any other event is its own origin.
    """
    is_module = events["kind"] == "module"
    call = _operator_calls(events)
    module_around = _innermost(events, is_module)
    is_backward = in_backward(events)
    is_recomputed = recomputed_events(events, is_backward)
    tree = module_tree(events)
    origin = _origins(events, module_around, is_recomputed)
    place = _places(events, tree, module_around, is_recomputed)[origin]
    module_event = _take(module_around, place, missing=-1)

    chain_codes, chains = ancestry.chains(tree, is_module, events["module"])
    module_paths = ["/".join(chain) or None for chain in chains]
    in_optimizer = _innermost(events, _starts_with(events["name"], "Optimizer.step#")) >= 0
    is_forward = (module_event >= 0) | (_innermost(events, events["with_grad"].fillna(False)) >= 0)
    return pd.DataFrame(
        {
            "operator": events["name"].array.take(call, allow_fill=True),
            "call": _as_ids(call),
            "module_event": _as_ids(module_event),
            "module": coded(module_paths, _take(chain_codes, place, missing=0)),
            "phase": _phases(is_forward, is_recomputed, is_backward),
            "source": _sources(events)[origin],
            "in_optimizer": pd.array(in_optimizer, dtype="boolean"),
            "origin": _as_ids(origin),
        }
    )


def _operator_calls(events: pd.DataFrame) -> Integers:
    """Return for each event the innermost PyTorch operator at or around it, or else any operator or range.

    On Ascend the innermost operator is CANN's, such as aclnnMm. Users know the one around it.
    """
    names = events["name"]
    is_operator = (events["kind"] == "operator").astype(bool)
    is_torch_operator = is_operator & names.str.contains("::", regex=False) & ~_starts_with(names, "autograd::")
    torch_operator = _innermost(events, is_torch_operator)
    operator_or_range = _innermost(events, is_operator | (events["kind"] == "range"))
    return np.where(torch_operator >= 0, torch_operator, operator_or_range)


def _origins(events: pd.DataFrame, module_around: Integers, is_recomputed: Flags) -> Integers:
    """Return the event whose module and line each event takes: the forward operator it differentiates, or itself."""
    backward_operator = _innermost(events, events["forward"].notna())
    # A module that began later than the backward operator around it keeps its own work.
    differentiates = (backward_operator > module_around) & ~is_recomputed
    forward_operator = ancestry.positions(events["forward"])[backward_operator]
    return np.where(differentiates, forward_operator, np.arange(len(events)))


def _places(events: pd.DataFrame, tree: pd.DataFrame, module_around: Integers, is_recomputed: Flags) -> Integers:
    """Return for each event one that lies in its module: itself, unless it is recomputed outside any module's call.

    A checkpointed function then belongs to the module that calls its modules in the forward pass. If it has none, it
    belongs to the module of the forward operator whose gradient needed it.
    """
    places = np.arange(len(events))
    if not is_recomputed.any():
        return places
    node = _innermost(events, events["forward"].notna() | _starts_with(events["name"], "autograd::engine::"))
    modules = np.flatnonzero(is_recomputed & events["kind"].isin(["module"]).to_numpy(bool))
    nodes, first = np.unique(node[modules], return_index=True)
    caller = tree["parent"].to_numpy()[modules[first]]
    is_placed = caller < nodes  # Its module ran in a forward pass of this capture.
    place_of_node = ancestry.positions(events["forward"]).copy()
    place_of_node[nodes[is_placed]] = caller[is_placed]
    return np.where(is_recomputed & (module_around < node), place_of_node[node], places)


def _phases(is_forward: Flags, is_recomputed: Flags, is_backward: Flags) -> pd.Categorical:
    """Return each event's phase. Recomputation lies within the backward pass, and a module's call can do so too."""
    codes = np.full(len(is_backward), _PHASES.index("other"))
    codes[is_forward] = _PHASES.index("forward")
    codes[is_backward] = _PHASES.index("backward")
    codes[is_recomputed] = _PHASES.index(RECOMPUTE)
    return pd.Categorical.from_codes(codes, _PHASES)


def _as_ids(rows: Integers) -> pd.Series:
    """Return rows as event ids, with NA for -1."""
    return pd.Series(rows, dtype=INTEGER).where(rows >= 0)


def of_kernels(described: pd.DataFrame, launches: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the description of each kernel's launch, and its `event`, with NA where the launch is unknown."""
    event_by_kernel = launches.drop_duplicates("kernel").set_index("kernel")["event"]
    event = event_by_kernel.reindex(kernels.index)
    descriptions = described.reindex(ancestry.positions(event))
    return descriptions.set_axis(kernels.index).assign(event=event)
