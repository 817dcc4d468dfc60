"""Finds the forward work that checkpointing does again during the backward pass.

A node of the backward pass works out its gradients with autograd turned off. To recompute, it first turns autograd on,
whichever library's checkpoint asks for that. Events are referred to by their rows, with -1 for none.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Flags, Integers

_ENGINE = "autograd::engine::evaluate_function: "
# Views and new tensors show nothing: FSDP makes views with autograd on, and a new tensor is never numbered.
_NO_SIGN = (
    r"detach|aten::(detach_?|alias|view(_as)?|_unsafe_view|reshape|as_strided|t|transpose|permute|expand(_as)?"
    r"|(un)?squeeze|(un)?flatten|slice|select|narrow|split(_with_sizes)?|chunk|unbind|set_|record_stream|item|is_\w+"
    r"|result_type|_has_\w+|lift_fresh|empty(_strided)?|zeros|ones|full|eye|arange|scalar_tensor|_efficientzerotensor)"
    r"|profiler::.*"
)
# An operator of PyTorch's dispatcher. An autograd Function is not one, and is numbered even with autograd off.
_DISPATCHED = r"\w+::\w+"
# These stand in where a trace does not say when autograd was on. No built-in node calls such an operator by itself.
_CHECKPOINT_NODE = r".*Checkpoint\w*Backward"
_BUILT_IN_NODE = r".*Backward\d+"
_FORWARD_OPERATOR = r"aten::(linear|conv\dd|conv_transpose\dd|scaled_dot_product_attention)|npu::npu_fusion_attention"
# What saving a tensor calls
_SAVING_OPERATORS = ["aten::detach", "detach"]


class _Names:
    """The names of the events, each of which is looked at once."""

    def __init__(self, events: pd.DataFrame) -> None:
        self._codes, distinct = pd.factorize(events["name"].fillna(""))
        self._distinct: list[str] = distinct.tolist()

    def match(self, pattern: str) -> Flags:
        """Tell for each event whether its whole name matches."""
        compiled = re.compile(pattern)
        return np.array([compiled.fullmatch(name) is not None for name in self._distinct], bool)[self._codes]

    def of_nodes(self) -> Flags:
        """Tell which events have the name of a node, as the operator within each of the engine's ranges has."""
        nodes = {name.removeprefix(_ENGINE) for name in self._distinct if name.startswith(_ENGINE)}
        return np.array([name in nodes for name in self._distinct], bool)[self._codes]


@dataclass(frozen=True)
class _Calls:
    """The outermost operators and modules that the nodes of the backward pass call. Each array has a value by event.

    A node can run backward passes of its own, as a reentrant checkpoint does. Those cut it into parts.

    Attributes
    ----------
    node, call
        The innermost node around the event, and the outermost call around it within that node.
    part
        The row of the node, or if a node of its own follows, the row of that one plus the number of events.
    """

    node: Integers
    call: Integers
    part: Integers

    @property
    def is_outermost(self) -> Flags:
        """Which events are such calls themselves."""
        return self.call == np.arange(len(self.call))

    @property
    def precedes_a_backward_pass(self) -> Flags:
        """Which events are followed by a backward pass of their node's own."""
        return self.part >= len(self.part)

    def holding(self, is_chosen: Flags) -> Integers:
        """Return the calls that are, or hold, one of these events."""
        return np.unique(self.call[is_chosen & (self.call >= 0)])

    def first_of(self, calls: Integers) -> Integers:
        """Return for each event the first of these calls in its part, or a row after all events."""
        first = np.full(2 * len(self.part) + 1, len(self.part))
        np.minimum.at(first, self.part[calls], calls)
        return first[self.part]

    def last_of(self, calls: Integers) -> Integers:
        """Return for each event the last of these calls in its part, or -1."""
        last = np.full(2 * len(self.part) + 1, -1)
        np.maximum.at(last, self.part[calls], calls)
        return last[self.part]


def recomputed_events(events: pd.DataFrame, is_backward: Flags) -> Flags:
    """Tell for each host event whether it repeats the forward pass. `is_backward` tells those of the backward pass."""
    with_grad = events["with_grad"].to_numpy(bool, na_value=False)
    is_told = bool(events["with_grad"].notna().any())
    may_repeat = is_backward & with_grad if is_told else is_backward
    is_recomputed = np.zeros(len(events), bool)
    if may_repeat.any():
        rows = np.flatnonzero(is_backward)
        is_recomputed[rows] = _recomputed(_on_their_own(events, rows), with_grad[rows], is_told=is_told)
    return is_recomputed


def _on_their_own(events: pd.DataFrame, rows: Integers) -> pd.DataFrame:
    """Return some events, numbered anew. A `parent` that is not among them is NA, and such a `forward` is past them."""
    part = events[["name", "kind", "parent", "forward"]].take(rows).reset_index(drop=True)
    new_row = np.full(len(events) + 1, -1)
    new_row[rows] = np.arange(len(rows))
    parent, forward = (new_row[ancestry.positions(part[column])] for column in ("parent", "forward"))
    forward[(forward < 0) & part["forward"].notna().to_numpy()] = len(rows)
    return part.assign(parent=ancestry.as_ids(parent), forward=ancestry.as_ids(forward))


def _recomputed(events: pd.DataFrame, with_grad: Flags, *, is_told: bool) -> Flags:
    """Tell the same for the events of the backward pass. `is_told` says whether `with_grad` was recorded."""
    names = _Names(events)
    calls = _find_calls(events, names)
    if is_told:
        first, last = _spans_by_grad_mode(events, names, calls, with_grad)
    else:
        first, last = _spans_by_name(events, names, calls)
    rows = np.arange(len(events))
    return (last >= 0) & (rows >= first) & ((rows <= last) | (calls.call == last))


def _find_calls(events: pd.DataFrame, names: _Names) -> _Calls:
    parent = ancestry.positions(events["parent"])
    is_nodes_operator = names.of_nodes()
    is_node = names.match(f"{_ENGINE}.*") | (events["forward"].notna().to_numpy() & ~is_nodes_operator)
    node_or_none = ancestry.nearest(events, pd.Series(is_node))
    node = node_or_none[:-1]

    is_call = events["kind"].isin(["operator", "module"]).to_numpy(bool) & ~is_node & ~is_nodes_operator & (node >= 0)
    is_outermost = is_call & (ancestry.nearest(events, pd.Series(is_call))[parent] < node)
    call = ancestry.nearest(events, pd.Series(is_outermost))[:-1]
    return _Calls(node, np.where(call > node, call, -1), _parts(node, np.where(is_node, node_or_none[parent], -1)))


def _parts(node: Integers, outer_node: Integers) -> Integers:
    """Return `_Calls.part`. `outer_node` has for each node the one that runs it, and -1 for all other events."""
    count = len(node)
    nested = np.flatnonzero(outer_node >= 0)
    # An event's node and its row are packed into one number. One more follows, for events after every nested node.
    keys = np.append(np.sort(outer_node[nested] * count + nested), count**2)
    runner, following = np.divmod(keys[np.searchsorted(keys, node * count + np.arange(count))], count)
    return np.where(runner == node, count + following, node)


def _spans_by_grad_mode(
    events: pd.DataFrame, names: _Names, calls: _Calls, with_grad: Flags
) -> tuple[Integers, Integers]:
    """Return for each event the first and the last call that its part recomputes, from when autograd was on.

    Gradients must follow, with autograd off or in a backward pass of their own. With `create_graph`, it is on to the
    end of each node.
    """
    rows, is_outermost = np.arange(len(events)), calls.is_outermost
    is_module = events["kind"].isin(["module"]).to_numpy(bool)
    is_dispatched = names.match(_DISPATCHED)
    is_telling = ~names.match(_NO_SIGN) & ~is_module
    is_in_module = np.append(is_module, False)[calls.call]
    is_differentiated = np.isin(rows, ancestry.positions(events["forward"].dropna()))

    is_sure = is_in_module | (is_outermost & (is_dispatched | (is_differentiated & calls.precedes_a_backward_pass)))
    forward = calls.holding(with_grad & is_telling & is_sure)
    first, last = calls.first_of(forward), calls.last_of(forward)
    is_plain = is_outermost & is_telling & ~with_grad
    before = calls.last_of(calls.holding(is_plain & (rows < first)))
    after = calls.first_of(calls.holding(is_plain & (rows > last)))
    recomputes = (last >= 0) & ((after < len(events)) | calls.precedes_a_backward_pass)

    # The autograd Functions right before and after are part of it too.
    functions = calls.holding(is_outermost & is_telling & with_grad & (before < rows) & (rows < after))
    repeated = np.concatenate([forward, functions])
    return calls.first_of(repeated), np.where(recomputes, calls.last_of(repeated), -1)


def _spans_by_name(events: pd.DataFrame, names: _Names, calls: _Calls) -> tuple[Integers, Integers]:
    """Return the same from modules, and from the names of nodes and operators, which tell less."""
    is_module = events["kind"].isin(["module"]).to_numpy(bool)
    is_forward_operator = calls.is_outermost & names.match(_FORWARD_OPERATOR) & names.match(_BUILT_IN_NODE)[calls.node]
    is_in_checkpoint = names.match(_CHECKPOINT_NODE)[calls.node] & calls.precedes_a_backward_pass
    forward = calls.holding(is_module | is_forward_operator | is_in_checkpoint)
    return calls.first_of(forward), calls.last_of(forward)


def abandoned_events(events: pd.DataFrame, is_recomputed: Flags) -> Flags:
    """Tell for each host event whether it is an operator at which a recomputation stopped, before it did its work.

    PyTorch stops as soon as it has the last saved tensor, and a matmul saves its factors first. Such a call is the last
    of the recomputation, and calls no other operator.
    """
    is_operator = events["kind"].isin(["operator"]) & ~events["name"].isin(_SAVING_OPERATORS)
    operators = np.flatnonzero(is_operator)
    callers = ancestry.nearest(events, is_operator)[ancestry.positions(events["parent"])[operators]]
    is_last = is_recomputed[operators] & ~np.append(is_recomputed[operators[1:]], False)
    is_abandoned = np.zeros(len(events), bool)
    is_abandoned[operators[is_last & ~np.isin(operators, callers)]] = True
    return is_abandoned
