"""Who caused each host event: its operator, its module and its line of user code.

Kernels take these from the event that launched them, never from their time on the device. Events are referred to by
their rows, with -1 for none.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.recomputation import recomputed_events
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags, Integers, coded
from npuprof_nb.model.frames import user_frame
from npuprof_nb.model.membership import among

OUTSIDE = "(outside modules)"
# The phase of the forward work that checkpointing repeats
RECOMPUTE = "recompute"
# The phases that a module can have, in the order in which they run, and those of them that autograd's engine runs
MODULE_PHASES = ("forward", RECOMPUTE, "backward")
BACKWARD_PHASES = (RECOMPUTE, "backward")
_PHASES = [*MODULE_PHASES, "other"]


def _innermost(events: pd.DataFrame, wanted: pd.Series | Flags) -> Integers:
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
    user_call = _innermost(events, is_user_call)
    return coded(frames, _take(codes, user_call, missing=-1))


def _take(values: np.ndarray, positions: Integers, *, missing: int) -> np.ndarray:
    """Return the values at these positions, and `missing` for the position -1."""
    return np.append(values, missing)[positions]


def _starts_with(names: pd.Series, prefix: str) -> pd.Series:
    return names.str.startswith(prefix).fillna(False).astype(bool)


def _marks_backward(events: pd.DataFrame) -> pd.Series:
    return events["forward"].notna() | _starts_with(events["name"], "autograd::engine::")


def in_backward(events: pd.DataFrame) -> Flags:
    """Tell for each event whether it is part of the backward pass."""
    return _innermost(events, _marks_backward(events)) >= 0


class Attribution:
    """To which call of a module and which phase each event's work belongs. Each array has a value by event."""

    def __init__(self, events: pd.DataFrame) -> None:
        self.events = events

    @cached_property
    def is_module(self) -> Flags:
        """Whether the event is the call of a module."""
        return among(self.events["kind"], ["module"])

    @cached_property
    def is_backward(self) -> Flags:
        """Whether the event is part of the backward pass."""
        return self._node >= 0

    @cached_property
    def tree(self) -> pd.DataFrame:
        """The event's `parent`, with a module that checkpointing recomputes placed where it last ran forward."""
        parent = ancestry.positions(self.events["parent"])
        modules = np.flatnonzero(self.is_module)
        is_recomputed = self.is_backward[modules]
        if not is_recomputed.any():
            return pd.DataFrame({"parent": parent}, copy=False)

        own_parent = parent[modules]
        is_outermost = _take(self._module_around, own_parent, missing=-1) < 0
        names = self.events["name"].array.take(modules)
        last_forward_parent = pd.Series(own_parent).mask(is_recomputed).groupby(names).ffill()
        is_moved = is_recomputed & is_outermost & last_forward_parent.notna()
        parent = parent.copy()
        parent[modules] = np.where(is_moved, last_forward_parent, own_parent)
        return pd.DataFrame({"parent": parent})

    @cached_property
    def calls(self) -> pd.DataFrame:
        """The calls of modules as a tree of their own, with `parent`, `module` and their `row` in the events."""
        rows = np.flatnonzero(self.is_module)
        parent = self.tree["parent"].to_numpy()
        if self.is_backward[rows].any():
            caller = ancestry.nearest(self.tree, self.is_module)[parent[rows]]
        else:  # No call has moved.
            caller = _take(self._module_around, parent[rows], missing=-1)
        module = self.events["module"].array.take(rows)
        return pd.DataFrame({"row": rows, "parent": self.as_calls(caller), "module": module})

    def as_calls(self, rows: Integers) -> Integers:
        """Return the rows of modules' calls as positions among `calls`. The row -1 stays as it is."""
        return np.where(rows >= 0, np.searchsorted(np.flatnonzero(self.is_module), rows), -1)

    @cached_property
    def origin(self) -> Integers:
        """The event whose module and line this one takes: the forward operator it differentiates, or itself."""
        backward_operator = _innermost(self.events, self.events["forward"].notna())
        # A module that began later than the backward operator around it keeps its own work.
        differentiating = np.flatnonzero((backward_operator > self._module_around) & ~self._is_recomputed)
        origin = np.arange(len(self.events))
        origin[differentiating] = ancestry.positions(self.events["forward"])[backward_operator[differentiating]]
        return origin

    @cached_property
    def module_event(self) -> Integers:
        """The call of a module that the event's work belongs to."""
        places = self.origin
        if self._is_recomputed.any():
            places = self._places()[places]
        return _take(self._module_around, places, missing=-1)

    def phases(self, is_forward: Flags) -> pd.Categorical:
        """Return each event's phase. Recomputation lies within the backward pass, and a module's call can do so too."""
        codes = np.full(len(self.events), _PHASES.index("other"), "int8")
        codes[is_forward] = _PHASES.index("forward")
        codes[self.is_backward] = _PHASES.index("backward")
        codes[self._is_recomputed] = _PHASES.index(RECOMPUTE)
        return pd.Categorical.from_codes(codes, _PHASES)

    @cached_property
    def _module_around(self) -> Integers:
        return _innermost(self.events, self.is_module)

    @cached_property
    def _node(self) -> Integers:
        """The innermost event that marks the backward pass."""
        return _innermost(self.events, _marks_backward(self.events))

    @cached_property
    def _is_recomputed(self) -> Flags:
        return recomputed_events(self.events, self.is_backward)

    def _places(self) -> Integers:
        """Return for each event one that lies in its module: itself, unless it is recomputed outside any module's call.

        A checkpointed function then belongs to the module that calls its modules in the forward pass. If it has none,
        it belongs to the module of the forward operator whose gradient needed it.
        """
        node = self._node
        modules = np.flatnonzero(self._is_recomputed & self.is_module)
        nodes, first = np.unique(node[modules], return_index=True)
        caller = self.tree["parent"].to_numpy()[modules[first]]
        is_placed = caller < nodes  # Its module ran in a forward pass of this capture.
        place_of_node = ancestry.positions(self.events["forward"]).copy()
        place_of_node[nodes[is_placed]] = caller[is_placed]
        is_outside_a_call = self._is_recomputed & (self._module_around < node)
        return np.where(is_outside_a_call, place_of_node[node], np.arange(len(node)))


def module_paths(calls: pd.DataFrame, names: pd.Series) -> tuple[Integers, list[str]]:
    """Return the path of each of `Attribution.calls` as a position in a list of paths, and that list."""
    codes, chains = ancestry.chains(calls, pd.Series(True, calls.index), names)
    return codes, ["/".join(chain) for chain in chains]


def describe_events(attribution: Attribution) -> pd.DataFrame:
    """Return for each event: operator, call (that operator's id), module_event, module, phase, source and in_optimizer.

    Work in the backward pass takes the module and the line of the forward operator that it differentiates, whose id is
    in the further column origin. Any other event is its own origin.
    """
    events, calls, module_event = attribution.events, attribution.calls, attribution.module_event
    call = _operator_calls(events)
    path_of_call, paths = module_paths(calls, calls["module"])
    path_of_event = _take(path_of_call, attribution.as_calls(module_event), missing=-1)
    in_optimizer = _innermost(events, _starts_with(events["name"], "Optimizer.step#")) >= 0
    is_forward = (module_event >= 0) | (_innermost(events, events["with_grad"].fillna(False)) >= 0)
    return pd.DataFrame(
        {
            "operator": events["name"].array.take(call, allow_fill=True),
            "call": ancestry.as_ids(call),
            "module_event": ancestry.as_ids(module_event),
            "module": coded([path or None for path in paths], path_of_event),
            "phase": attribution.phases(is_forward),
            "source": _sources(events)[attribution.origin],
            "in_optimizer": pd.array(in_optimizer, dtype="boolean"),
            "origin": ancestry.as_ids(attribution.origin),
        },
        copy=False,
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


def launching_events(launches: pd.DataFrame, kernels: pd.DataFrame) -> pd.Series:
    """Return the id of the event that launched each kernel, or NA."""
    return launches.drop_duplicates("kernel").set_index("kernel")["event"].reindex(kernels.index)


def of_kernels(described: pd.DataFrame, launches: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the description of each kernel's launch, and its `event`, with NA where the launch is unknown."""
    event = launching_events(launches, kernels)
    descriptions = described.reindex(ancestry.positions(event))
    return descriptions.set_axis(kernels.index).assign(event=event)
