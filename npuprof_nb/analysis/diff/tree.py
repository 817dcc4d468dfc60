"""One side's modules as a tree, in which all calls of a module make one node."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from npuprof_nb.analysis.host.attribution import Attribution
from npuprof_nb.model import ancestry
from npuprof_nb.model.membership import among

# Between a module's class name and its attribute. It occurs in neither.
_SEPARATOR = "\x1f"
# What wrappers add to attribute paths.
_WRAPPER_ATTRIBUTES = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_fpw_module"}


@dataclass(eq=False)
class Node:
    """All calls of one module. `slot` is the attribute under which its parent holds it, if that was recorded."""

    id: int
    path: str
    name: str
    slot: str | None = None
    children: list[Node] = field(default_factory=list)

    def is_named(self, name: str) -> bool:
        """Return whether `name` is this module's class name, or the end of its path."""
        return f"/{self.path}".endswith(f"/{name}")


@dataclass(frozen=True)
class Tree:
    """The modules of one side. Node 0 stands for everything outside them.

    `parent` and `calls` (per step) are indexed by node id. `node_of_kernel` holds a node id for each kernel.
    """

    roots: list[Node]
    parent: np.ndarray
    calls: np.ndarray
    node_of_kernel: np.ndarray


def build_tree(attribution: Attribution, kernel_modules: np.ndarray, in_steps: np.ndarray, divisor: int) -> Tree:
    """Fold the module events into a tree.

    For each kernel, `kernel_modules` holds the position of its module's event, or -1. `in_steps` tells the events
    whose calls count, and `divisor` turns that count into one per step.
    """
    marks = attribution.calls
    rows = marks["row"].to_numpy()
    labels = marks["module"] + _SEPARATOR + attribution.events["attribute"].array.take(rows).fillna("")
    node_of_call, chains = ancestry.chains(marks, pd.Series(True, marks.index), labels)
    roots, parent = _linked_nodes(chains)
    counted = ~attribution.is_backward[rows] & in_steps[rows]
    calls = np.bincount(node_of_call[counted], minlength=len(chains)) / divisor
    node_of_kernel = np.append(node_of_call, 0)[attribution.as_calls(kernel_modules)]  # Position -1 gives node 0.
    return Tree(roots, parent, calls, node_of_kernel)


def descendants(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield each of these nodes, followed by all that lie below it."""
    for node in nodes:
        yield node
        yield from descendants(node.children)


def _linked_nodes(chains: Sequence[tuple[str, ...]]) -> tuple[list[Node], np.ndarray]:
    """Make a node of each chain of labels, and return the outermost modules and the id of each node's parent."""
    outside = Node(0, "", "")
    by_chain: dict[tuple[str, ...], Node] = {(): outside}
    parent_ids = [-1]
    for node_id, chain in enumerate(chains[1:], 1):
        name, _, attribute = chain[-1].partition(_SEPARATOR)
        parent = by_chain[chain[:-1]]
        path = name
        if parent is not outside:
            path = f"{parent.path}/{name}"
        node = Node(node_id, path, name, _slot_of(attribute))
        by_chain[chain] = node
        parent.children.append(node)
        parent_ids.append(parent.id)
    return outside.children, np.array(parent_ids)


def _slot_of(attribute: str) -> str | None:
    """Return ``self_attn`` for ``model.layers.3.self_attn``, and ``layers.3`` for ``model.layers.3``."""
    unwrapped = ".".join(part for part in attribute.split(".") if part not in _WRAPPER_ATTRIBUTES)
    if found := re.search(r"[^.]+(\.\d+)*$", unwrapped):
        return found[0]
    return None


def began_in_marked_steps(events: pd.DataFrame, steps: pd.Series) -> np.ndarray:
    """Return for each event whether it began during one of these steps. Without step marks, all did."""
    names = [f"ProfilerStep#{step}" for step in steps.dropna().unique()]
    marks = events.loc[among(events["kind"], ["step"]), ["name", "start_ns"]]
    if marks.empty or not names:
        return np.ones(len(events), bool)
    marks_before = np.searchsorted(marks["start_ns"].to_numpy("int64"), events["start_ns"].to_numpy("int64"), "right")
    return np.append(False, marks["name"].isin(names))[marks_before]
