"""Which module of one model is which of the other: one to one, and level by level under matched parents."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from Levenshtein import distance

from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import did_you_mean

_WRAPPERS = re.compile(
    r"(Distributed|FullySharded)?DataParallel|DDP|FSDP|FlattenParamsWrapper|DeepSpeedEngine|Float16Module"
    r"|(Checkpoint|Offload|Activation|ACLGraph|CUDAGraph)Wrapper|OptimizedModule"
)
_AFFIXES = re.compile(
    r"(Ascend|NPU|Npu|CUDA|Cuda|GPU|Gpu|ROCm|Rocm|Fused|Triton|Apex|Liger|MindSpeed|FSDP|Sdpa|Flash)(?![a-z])"
    r"|^TE(?=[A-Z][a-z]|RMS)|(?<=FlashAttention)\d$|^(npu|ascend|cuda|fused)(?=_)|_(npu|ascend|cuda)$|_"
)
# What wrappers add to attribute paths.
_WRAPPED = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_fpw_module"}


@dataclass(eq=False)
class Node:
    """All calls of one module. `slot` is the attribute under which its parent holds it, if that was recorded."""

    id: int
    path: str
    name: str
    slot: str | None = None
    children: list[Node] = field(default_factory=list)


@dataclass
class Pair:
    """One row of a comparison: the nodes of the profile and of the baseline. One side may be empty."""

    sides: tuple[list[Node], list[Node]]
    match: str
    score: float | None
    is_wrapper: bool = False


# A level's nodes by label: the wrappers through which they are reached, and then their name.
_Level = dict[tuple[str, ...], list[Node]]


def slot_of(attribute: str) -> str | None:
    """``self_attn`` from ``model.layers.3.self_attn``, and ``layers.3`` from ``model.layers.3``."""
    found = re.search(r"[^.]+(\.\d+)*$", ".".join(part for part in attribute.split(".") if part not in _WRAPPED))
    return found[0] if found else None


def bare(name: str) -> str:
    return (_AFFIXES.sub("", name) or name).lower()


def similarity(one: str, other: str) -> float:
    return 1 - distance(one, other) / max(len(one), len(other), 1)


def _opposed(one: str, other: str) -> bool:
    """The two halves of a tensor-parallel block are spelt alike, and are never the same layer."""
    return any("Column" in first and "Row" in second for first, second in ((one, other), (other, one)))


def _named(node: Node, name: str) -> bool:
    return f"/{node.path}".endswith(f"/{name}")


def _aliased(alias: tuple[str, str], one: Node, other: Node) -> float:
    return float(_named(one, alias[0]) and _named(other, alias[1]))


def descendants(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from descendants(node.children)


class Matcher:
    """`pairs` holds every node of both trees once."""

    def __init__(
        self, roots: tuple[list[Node], list[Node]], threshold: float, aliases: Mapping[str, str | None]
    ) -> None:
        self._threshold = threshold
        self._nodes = [list(descendants(side)) for side in roots]
        self._skipped = [name for name, other in aliases.items() if other is None]
        self._aliases = [self._oriented(name, other) for name, other in aliases.items() if other is not None]
        for name in self._skipped:
            self._require(name, [*self._nodes[0], *self._nodes[1]], "Each side")
        self._applied: set[tuple[str, str]] = set()
        self.pairs: list[Pair] = []
        # An alias of two whole paths holds wherever in the trees they are.
        pinned = {alias: self._at(alias) for alias in self._aliases}
        pinned = {alias: sides for alias, sides in pinned.items() if all(sides) and "/" in "".join(alias)}
        self._pinned = {node for sides in pinned.values() for side in sides for node in side}
        self._applied |= set(pinned)
        self._match_level(*roots)
        for sides in pinned.values():
            self._add(Pair(sides, "manual", 1.0))

    @property
    def unused_aliases(self) -> list[tuple[str, str]]:
        return [alias for alias in self._aliases if alias not in self._applied]

    def _at(self, paths: tuple[str, str]) -> tuple[list[Node], list[Node]]:
        ours, theirs = ([node for node in self._nodes[side] if node.path == paths[side]] for side in (0, 1))
        return ours, theirs

    def _oriented(self, name: str, other: str) -> tuple[str, str]:
        """An alias may be given either way round."""
        for ours, theirs in ((name, other), (other, name)):
            if all(any(_named(node, each) for node in self._nodes[side]) for side, each in enumerate((ours, theirs))):
                return ours, theirs
        self._require(name, self._nodes[0], "The profile")
        self._require(other, self._nodes[1], "The baseline")
        raise AssertionError("One of the two is absent")

    @staticmethod
    def _require(name: str, nodes: list[Node], owner: str) -> None:
        if not any(_named(node, name) for node in nodes):
            hint = did_you_mean(name, {node.path if "/" in name else node.name for node in nodes})
            raise OptionError(f"{owner} lacks the module {name!r} that aliases names.{hint}")

    def _add(self, pair: Pair) -> None:
        self.pairs.append(pair)
        self._match_level(*([child for node in side for child in node.children] for side in pair.sides))

    def _unwrap(self, nodes: list[Node], via: tuple[str, ...], level: _Level, wrappers: _Level) -> None:
        for node in nodes:
            label = (*via, node.name)
            if node in self._pinned:
                continue
            if self._is_wrapper(node):
                wrappers.setdefault(label, []).append(node)
                self._unwrap(node.children, label, level, wrappers)
            else:
                level.setdefault(label, []).append(node)

    def _is_wrapper(self, node: Node) -> bool:
        if any(_named(node, name) for alias in self._aliases for name in alias):
            return False
        return bool(_WRAPPERS.fullmatch(node.name)) or any(_named(node, name) for name in self._skipped)

    def _match_level(self, ours: list[Node], theirs: list[Node]) -> None:
        levels: tuple[_Level, _Level] = ({}, {})
        wrappers: tuple[_Level, _Level] = ({}, {})
        for side, nodes in enumerate((ours, theirs)):
            self._unwrap(nodes, (), levels[side], wrappers[side])
        for label in wrappers[0] | wrappers[1]:
            sides = wrappers[0].get(label, []), wrappers[1].get(label, [])
            self.pairs.append(Pair(sides, "rule" if all(sides) else "none", 1.0 if all(sides) else None, True))

        siblings = _Siblings(levels)
        for alias in self._aliases:
            if siblings.by_name(partial(_aliased, alias), "manual"):
                self._applied.add(alias)
        siblings.by_slot(numbered=False)
        siblings.by_name(lambda a, b: float(a.name == b.name), "rule")
        siblings.by_name(lambda a, b: float(bare(a.name) == bare(b.name)), "rule")
        siblings.absorb_namesakes()
        siblings.by_slot(numbered=True)  # An inserted layer shifts the numbers, so names come first.
        siblings.by_name(self._fuzzy_score, "fuzzy")
        siblings.absorb_namesakes()
        for pair in siblings.result():
            self._add(pair)

    def _fuzzy_score(self, one: Node, other: Node) -> float:
        plain = (_AFFIXES.sub("", node.name) or node.name for node in (one, other))
        score = max(similarity(one.name, other.name), similarity(*plain))
        return score if round(score, 9) >= self._threshold and not _opposed(one.name, other.name) else 0.0


class _Siblings:
    """The modules under one matched pair, which the passes take out of `_left` as they pair them."""

    def __init__(self, levels: tuple[_Level, _Level]) -> None:
        self._left = levels
        self._pairs: dict[tuple[tuple[str, ...], ...], Pair] = {}

    def _join(self, labels: tuple[tuple[str, ...], ...], nodes: list[list[Node]], match: str, score: float) -> None:
        pair = self._pairs.setdefault(labels, Pair(([], []), match, score))
        for side, label in enumerate(labels):
            taken = set(nodes[side])
            pair.sides[side].extend(nodes[side])
            if rest := [node for node in self._left[side].pop(label, []) if node not in taken]:
                self._left[side][label] = rest

    def by_name(self, score: Callable[[Node, Node], float], match: str) -> bool:
        """Pair the best first. Ties are broken in a way that does not depend on which side is the baseline."""
        scored = [
            (-found, ours != theirs, -similarity(ours[-1], theirs[-1]), sorted([ours, theirs]), ours, theirs)
            for ours, a in self._left[0].items()
            for theirs, b in self._left[1].items()
            if (found := score(a[0], b[0]))
        ]
        for negated, *_, ours, theirs in sorted(scored):
            if ours in self._left[0] and theirs in self._left[1]:
                self._join((ours, theirs), [self._left[0][ours], self._left[1][theirs]], match, -negated)
        return bool(scored)

    def by_slot(self, *, numbered: bool) -> None:
        """Pair what the parents hold under the same attribute, whatever its class."""
        slots: list[dict[str, _Level]] = [defaultdict(dict), defaultdict(dict)]
        for side, level in enumerate(self._left):
            for label, nodes in level.items():
                for node in nodes:
                    if node.slot and node.slot.rpartition(".")[2].isdecimal() == numbered:
                        slots[side][node.slot].setdefault(label, []).append(node)
        found: dict[tuple[tuple[str, ...], ...], list[list[Node]]] = defaultdict(lambda: [[], []])
        for slot in sorted(slots[0].keys() & slots[1].keys()):
            if len(slots[0][slot]) == len(slots[1][slot]) == 1:
                labels = (*slots[0][slot], *slots[1][slot])
                for side, label in enumerate(() if _opposed(labels[0][-1], labels[1][-1]) else labels):
                    found[labels][side] += slots[side][slot][label]
        for labels, sides in found.items():
            self._join(labels, sides, "rule", 1.0)

    def absorb_namesakes(self) -> None:
        """A class that has one partner keeps all its instances, as when only some layers are checkpointed."""
        for side, level in enumerate(self._left):
            for label in list(level):
                homes = [pair for labels, pair in self._pairs.items() if labels[side][-1] == label[-1]]
                if len(homes) == 1 and homes[0].match != "manual":
                    homes[0].sides[side].extend(level.pop(label))

    def result(self) -> list[Pair]:
        ours, theirs = (level.values() for level in self._left)
        alone = [*((nodes, []) for nodes in ours), *(([], nodes) for nodes in theirs)]
        return [*self._pairs.values(), *(Pair(sides, "none", None) for sides in alone)]
