"""Which module of one model is which of the other: one to one, and level by level under matched parents."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from npuprof_nb.analysis.diff.candidates import named, spelt_alike, with_same_key
from npuprof_nb.analysis.diff.names import is_known_wrapper, without_backend
from npuprof_nb.analysis.diff.siblings import Label, Level, NodesBySide, Pair, Siblings
from npuprof_nb.analysis.diff.tree import Node, descendants
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import did_you_mean, shown


class Alias(NamedTuple):
    """A module of the profile and its counterpart in the baseline, each by class name or by the end of its path."""

    ours: str
    theirs: str


@dataclass
class _Unwrapped:
    """One side's siblings with the wrappers looked through, and those wrappers."""

    modules: Level = field(default_factory=dict)
    wrappers: Level = field(default_factory=dict)


class Matcher:
    """Pairs the modules of two trees. `pairs` holds every node of both once.

    `threshold` is the least similarity for a fuzzy match. An alias of None marks a wrapper to look through.
    """

    def __init__(self, roots: NodesBySide, threshold: float, aliases: Mapping[str, str | None]) -> None:
        self._threshold = threshold
        self._our_nodes = list(descendants(roots[0]))
        self._their_nodes = list(descendants(roots[1]))
        self._aliases = [self._oriented(name, other) for name, other in aliases.items() if other is not None]
        self._given_wrappers = [name for name, other in aliases.items() if other is None]
        for name in self._given_wrappers:
            _require(name, self._our_nodes + self._their_nodes, "Each side")

        pinned = self._pinned_by_path()
        self._used_aliases = set(pinned)
        self._pinned_nodes = {node for ours, theirs in pinned.values() for node in ours + theirs}
        self.pairs: list[Pair] = []
        self._match_level(*roots)
        for sides in pinned.values():
            self._add(Pair(sides, "manual", 1.0))

    @property
    def unused_aliases(self) -> list[Alias]:
        """The aliases whose modules never met, since their parents do not match."""
        return [alias for alias in self._aliases if alias not in self._used_aliases]

    def _oriented(self, name: str, other: str) -> Alias:
        """Return the alias with the profile's module first. It may be given either way round."""
        for alias in (Alias(name, other), Alias(other, name)):
            if _has_module(self._our_nodes, alias.ours) and _has_module(self._their_nodes, alias.theirs):
                return alias
        _require(name, self._our_nodes, "The profile")
        _require(other, self._their_nodes, "The baseline")
        raise AssertionError("One of the two is absent")

    def _pinned_by_path(self) -> dict[Alias, NodesBySide]:
        """Return the nodes of each alias of two whole paths, which holds wherever in the trees they are."""
        pinned = {}
        for alias in self._aliases:
            ours = [node for node in self._our_nodes if node.path == alias.ours]
            theirs = [node for node in self._their_nodes if node.path == alias.theirs]
            is_path = "/" in alias.ours or "/" in alias.theirs
            if ours and theirs and is_path:
                pinned[alias] = (ours, theirs)
        return pinned

    def _add(self, pair: Pair) -> None:
        """Keep a pair, and match what lies below it."""
        self.pairs.append(pair)
        ours, theirs = pair.sides
        self._match_level(_children(ours), _children(theirs))

    def _match_level(self, our_nodes: list[Node], their_nodes: list[Node]) -> None:
        """Pair two lists of siblings by the surest sign first, and then what lies below them."""
        ours = self._unwrap(our_nodes, (), _Unwrapped())
        theirs = self._unwrap(their_nodes, (), _Unwrapped())
        self.pairs += _wrapper_pairs(ours.wrappers, theirs.wrappers)

        siblings = Siblings(ours.modules, theirs.modules)
        for alias in self._aliases:
            if siblings.pair_by_score(partial(named, alias.ours, alias.theirs), "manual"):
                self._used_aliases.add(alias)
        siblings.pair_by_slot(numbered=False)
        siblings.pair_by_score(partial(with_same_key, str), "rule")
        siblings.pair_by_score(partial(with_same_key, _without_backend_or_case), "rule")
        siblings.absorb_namesakes()
        siblings.pair_by_slot(numbered=True)  # An inserted layer shifts the numbers, so names come first.
        siblings.pair_by_score(partial(spelt_alike, self._threshold), "fuzzy")
        siblings.absorb_namesakes()
        for pair in siblings.pairs():
            self._add(pair)

    def _unwrap(self, nodes: list[Node], reached_through: Label, found: _Unwrapped) -> _Unwrapped:
        """Add these nodes to `found` and return it. A wrapper's children count as its siblings."""
        for node in nodes:
            if node in self._pinned_nodes:
                continue
            label = (*reached_through, node.name)
            if self._is_wrapper(node):
                found.wrappers.setdefault(label, []).append(node)
                self._unwrap(node.children, label, found)
            else:
                found.modules.setdefault(label, []).append(node)
        return found

    def _is_wrapper(self, node: Node) -> bool:
        """Return whether to look through a module. One that has an alias is always compared."""
        if any(node.is_named(alias.ours) or node.is_named(alias.theirs) for alias in self._aliases):
            return False
        return is_known_wrapper(node.name) or any(node.is_named(name) for name in self._given_wrappers)


def _without_backend_or_case(name: str) -> str:
    return without_backend(name).lower()


def _wrapper_pairs(ours: Level, theirs: Level) -> list[Pair]:
    """Pair the wrappers that have the same label, and leave the others one-sided."""
    pairs = []
    for label in ours | theirs:
        sides = (ours.get(label, []), theirs.get(label, []))
        if all(sides):
            pairs.append(Pair(sides, "rule", 1.0, is_wrapper=True))
        else:
            pairs.append(Pair(sides, "none", None, is_wrapper=True))
    return pairs


def _children(nodes: list[Node]) -> list[Node]:
    return [child for node in nodes for child in node.children]


def _has_module(nodes: list[Node], name: str) -> bool:
    return any(node.is_named(name) for node in nodes)


def _require(name: str, nodes: list[Node], owner: str) -> None:
    """Raise an OptionError with a near miss, unless one of the nodes has this name."""
    if _has_module(nodes, name):
        return
    known = {node.name for node in nodes}
    if "/" in name:
        known = {node.path for node in nodes}
    raise OptionError(f"{owner} lacks the module {shown(name)} that aliases names.{did_you_mean(name, known)}")
