"""Which line of one run's code is which of another's, when folders, line numbers or cells' numbers have changed.

The code itself is not recorded, so a line is known by its function, its place among that function's lines, and what it
allocates. Where that leaves doubt, the function's lines are totalled.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

_FILE_FRAME = re.compile(r"(?P<file>.+)\((?P<number>\d+)\): (?P<function>.*)")
_CELL_FRAME = re.compile(r"(?P<file>cell \d+), line (?P<number>\d+)(?:: (?P<function>.*))?")
# A cell as the kit names it, and as the kernel and the terminal do
_CELL = re.compile(r"cell \d+|.*[/\\]ipykernel_\d+[/\\]\d+\.py|<ipython-input-.*>")
_HAS_A_ROOT = re.compile(r"[/\\.~]|[A-Za-z]:")
_TOP_LEVEL = "<module>"

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Line:
    """A line that allocates. `work` has the names of its allocations, and `sizes` their sizes."""

    source: str
    work: frozenset[str]
    sizes: frozenset[int]


@dataclass(frozen=True)
class _Function:
    """The lines of one function that allocate, in order, and their numbers."""

    file: str
    name: str
    lines: tuple[Line, ...]
    numbers: tuple[int, ...]

    @property
    def is_in_a_cell(self) -> bool:
        return bool(_CELL.fullmatch(self.file))

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(re.split(r"[/\\]+", self.file))

    @property
    def layout(self) -> tuple[int, ...]:
        return tuple(number - self.numbers[0] for number in self.numbers)

    @property
    def works(self) -> tuple[Hashable, ...]:
        return tuple(line.work for line in self.lines)

    @property
    def allocations(self) -> tuple[Hashable, ...]:
        return tuple((line.work, line.sizes) for line in self.lines)


def shared_names(ours: Sequence[Line], theirs: Sequence[Line]) -> tuple[dict[str, str], dict[str, str]]:
    """Return for each side the name of the row of each line. Lines that are the same, or totalled, share a name.

    A line of both sides goes by the profile's name for it.
    """
    our_names = {line.source: line.source for line in ours}
    their_names = {line.source: line.source for line in theirs}
    their_functions = _functions(theirs)
    for line in (line for function in their_functions for line in function.lines if line.source in our_names):
        their_names[line.source] += " (in the baseline)"  # Until it is known to be the same
    for one, other in _same_functions(_functions(ours), their_functions):
        pairs = _same_lines(one, other)
        their_names |= {other.lines[at].source: one.lines[position].source for position, at in pairs.items()}
        our_rest = [line.source for position, line in enumerate(one.lines) if position not in pairs]
        their_rest = [line.source for position, line in enumerate(other.lines) if position not in pairs.values()]
        if our_rest and their_rest:
            total = f"{one.file}: {one.name} ({'other' if pairs else 'all'} lines)"
            our_names |= dict.fromkeys(our_rest, total)
            their_names |= dict.fromkeys(their_rest, total)
    return our_names, their_names


def _functions(lines: Sequence[Line]) -> list[_Function]:
    """Group the lines by their function. A label that is no line, such as ``(untracked)``, is in none."""
    found = defaultdict(list)
    for line in lines:
        if frame := _CELL_FRAME.fullmatch(line.source) or _FILE_FRAME.fullmatch(line.source):
            found[frame["file"], frame["function"] or _TOP_LEVEL].append((int(frame["number"]), line))
    functions = []
    for (file, name), numbered in found.items():
        numbers, own = zip(*sorted(numbered, key=lambda pair: pair[0]), strict=True)
        functions.append(_Function(file, name, own, numbers))
    return functions


def _same_functions(ours: list[_Function], theirs: list[_Function]) -> list[tuple[_Function, _Function]]:
    """Pair functions of one name: those of files by the end of their path, and those of cells by their lines."""
    in_files = [[function for function in side if not function.is_in_a_cell] for side in (ours, theirs)]
    in_cells = [[function for function in side if function.is_in_a_cell] for side in (ours, theirs)]
    candidates: list[tuple[_Function, _Function]] = []
    for depth in range(max((len(function.path) for function in ours), default=0), 0, -1):
        alike = _alone_alike(in_files[0], in_files[1], _ending(depth))
        candidates += [pair for pair in alike if not _are_of_two_packages(*pair)]
    for key in _CELL_KEYS:
        candidates += _alone_alike(in_cells[0], in_cells[1], key)

    pairs: dict[_Function, _Function] = {}
    taken = set()
    for one, other in candidates:
        if one not in pairs and other not in taken:
            pairs[one] = other
            taken.add(other)
    return list(pairs.items())


# What tells that two cells are the same, the surest first
_CELL_KEYS: list[Callable[[_Function], Hashable]] = [
    lambda function: (function.name, function.layout, function.allocations),
    lambda function: (function.name, function.numbers, function.works),
    lambda function: function.name,
]


def _ending(depth: int) -> Callable[[_Function], Hashable]:
    return lambda function: (function.name, function.path[-depth:])


def _are_of_two_packages(one: _Function, other: _Function) -> bool:
    """Return whether both paths begin at their package, and differ. No move of a folder explains that."""
    if _HAS_A_ROOT.match(one.file) or _HAS_A_ROOT.match(other.file):
        return False
    depth = min(len(one.path), len(other.path))
    return one.path[-depth:] != other.path[-depth:]


def _alone_alike(
    ours: Iterable[_Item], theirs: Iterable[_Item], key: Callable[[_Item], Hashable]
) -> Iterator[tuple[_Item, _Item]]:
    """Yield the pairs whose key no other item of either side has."""
    by_key: dict[Hashable, tuple[list[_Item], list[_Item]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((ours, theirs)):
        for item in items:
            by_key[key(item)][side].append(item)
    for one, other in by_key.values():
        if len(one) == len(other) == 1:
            yield one[0], other[0]


def _same_lines(one: _Function, other: _Function) -> dict[int, int]:
    """Return the position among the other's lines of each line that surely has one."""
    ours, theirs = one.allocations, other.allocations
    if len(set(ours)) == len(ours) == len(theirs) and set(ours) == set(theirs):  # At most, lines have moved.
        return {position: theirs.index(allocations) for position, allocations in enumerate(ours)}
    our_works, their_works = one.works, other.works
    if one.layout == other.layout:  # The function has moved as a whole, and its sizes may differ.
        alike = [position for position, work in enumerate(our_works) if work == their_works[position]]
        if len(alike) > len(ours) / 2:
            if one.numbers == other.numbers:  # The other lines were changed in place, or ran other operators.
                alike = list(range(len(ours)))
            return {position: position for position in alike}
    if pairs := _in_order(ours, theirs):  # Lines were only added, or only removed.
        return pairs
    counts = Counter(our_works + their_works)
    if pairs := {at: to for at, to in _in_order(our_works, their_works).items() if counts[our_works[at]] == 2}:
        return pairs
    unmoved = _alone_alike(enumerate(ours), enumerate(theirs), lambda entry: entry[1])
    return {at: to for (at, _), (to, _) in unmoved if one.numbers[at] == other.numbers[to]}


def _in_order(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> dict[int, int]:
    """If the shorter is part of the longer, return the positions that pair in every way in which it is."""
    if len(ours) > len(theirs):
        return {to: at for at, to in _in_order(theirs, ours).items()}
    earliest = _first_positions(ours, theirs)
    if len(earliest) < len(ours):
        return {}
    latest = [len(theirs) - 1 - position for position in _first_positions(ours[::-1], theirs[::-1])][::-1]
    return {at: to for at, to in enumerate(earliest) if to == latest[at]}


def _first_positions(wanted: Sequence[Hashable], among: Sequence[Hashable]) -> list[int]:
    """Return where each of `wanted` is first found after the one before it, as far as they are."""
    positions: list[int] = []
    for position, item in enumerate(among):
        if len(positions) < len(wanted) and item == wanted[len(positions)]:
            positions.append(position)
    return positions
