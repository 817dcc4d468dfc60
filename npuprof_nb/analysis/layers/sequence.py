"""The kernels in the order in which the model ran them, and questions about many stretches of them at once."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis.steps.work import rows_by_number, timeline_numbers
from npuprof_nb.model import intervals
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.columns import Flags, Integers, distinct_rows
from npuprof_nb.model.cues import Cue, cues_of
from npuprof_nb.model.intervals import spread, starts_a_run

NOWHERE = -1

# A stream is beside the model's if another works during this share of its own time.
_BESIDE_SHARE = 0.3
# Autograd's own rows only enclose the operators that do the work.
_AUTOGRAD = r"^autograd::|Backward\d*$"
_OF_AN_MLP = Cue.ACTIVATION | Cue.EXPERTS
_CUES_OF_AUTOGRAD = Cue.BACKWARD | Cue.NORM | Cue.CHOICE


@dataclass(frozen=True)
class Sequence:
    """The model's kernels, timeline by timeline in order of time. Each array has an entry for each of them.

    A stretch is given by `begin` and `end`, positions of which the first is in it and the second is not. Methods take
    arrays of stretches.

    Attributes
    ----------
    rows
        The kernel's label in the table of kernels.
    timeline
        A number for its device and window.
    symbol
        A number that kernels share if they do the same, whatever their shapes.
    """

    rows: Integers
    timeline: Integers
    start: Integers
    end: Integers
    symbol: Integers
    cues: Integers
    _places: dict[Cue, Integers] = field(default_factory=dict, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, cue: Cue, at: Integers | slice = slice(None)) -> Flags:
        """Tell which kernels have any of these cues."""
        return (self.cues[at] & cue.value) != 0

    def places(self, cue: Cue) -> Integers:
        """Return the positions of the kernels that have any of these cues."""
        if cue not in self._places:
            self._places[cue] = np.flatnonzero(self.has(cue))
        return self._places[cue]

    def count(self, cue: Cue, begin: Integers, end: Integers) -> Integers:
        """Return how many kernels of each stretch have the cue."""
        places = self.places(cue)
        if not len(places):
            return np.zeros(len(begin), "int64")
        return np.maximum(places.searchsorted(end) - places.searchsorted(begin), 0)

    def first(self, cue: Cue, begin: Integers, end: Integers, skip: Integers | int = 0) -> Integers:
        """Return the position of each stretch's first kernel with the cue after `skip` others, or NOWHERE."""
        return self._place(cue, self.places(cue).searchsorted(begin) + skip, begin, end)

    def last(self, cue: Cue, begin: Integers, end: Integers, skip: Integers | int = 0) -> Integers:
        """Return the position of each stretch's last kernel with the cue before `skip` others, or NOWHERE."""
        return self._place(cue, self.places(cue).searchsorted(end) - 1 - skip, begin, end)

    def _place(self, cue: Cue, number: Integers, begin: Integers, end: Integers) -> Integers:
        places = np.append(self.places(cue), NOWHERE)
        found = places[number.clip(-1, len(places) - 1)]
        return np.where((found >= begin) & (found < end), found, NOWHERE)

    def is_routed(self, begin: Integers, end: Integers) -> Flags:
        """Tell which stretches send tokens to experts. A sampler also chooses, but no activation follows it."""
        choice = self.first(Cue.CHOICE, begin, end)
        chooses_experts = (choice != NOWHERE) & (self.count(Cue.ACTIVATION, choice, end) > 0)
        return chooses_experts | (self.count(Cue.EXPERTS, begin, end) > 0)

    def runs_both_ways(self, begin: Integers, end: Integers) -> Flags:
        """Tell which stretches hold a forward and a backward pass, as a step of training does and no layer."""
        telling = self.places(Cue.ACTIVATION | Cue.CONVOLUTION)
        forward = telling[~self.has(Cue.BACKWARD, telling)]
        return (forward.searchsorted(end) > forward.searchsorted(begin)) & (self.count(Cue.BACKWARD, begin, end) > 0)

    def after_longest_run(self, begin: Integers, end: Integers) -> Integers:
        """Return the position of each stretch's matmul that follows the longest run without one, or NOWHERE."""
        matmuls = self.places(Cue.MATMUL)
        longest = place_of_largest(np.diff(matmuls, prepend=0), matmuls.searchsorted(begin), matmuls.searchsorted(end))
        return np.append(matmuls, NOWHERE)[longest]

    def agreeing(self, these: Integers, those: Integers, most: Integers, direction: int) -> Integers:
        """Return for how many kernels, up to `most`, the symbols agree from two positions on (1) or back (-1)."""
        length = np.zeros(len(these), "int64")
        going = np.flatnonzero(most > 0)
        while len(going):
            offset = direction * length[going]
            going = going[self.symbol[these[going] + offset] == self.symbol[those[going] + offset]]
            length[going] += 1
            going = going[length[going] < most[going]]
        return length

    @cached_property
    def pause_ns(self) -> Integers:
        """How long after the one before it each kernel starts."""
        follows = np.diff(self.timeline, prepend=NOWHERE) == 0
        return np.where(follows, np.maximum(self.start - np.roll(self.end, 1), 0), 0)

    @cached_property
    def timeline_starts(self) -> Integers:
        """The position at which each timeline begins."""
        return run_starts(self.timeline)

    @cached_property
    def mirrored(self) -> Sequence:
        """The same kernels from the last to the first, in which a backward pass looks like a forward one."""
        return Sequence(
            self.rows[::-1], self.timeline[::-1], self.start[::-1], self.end[::-1], self.symbol[::-1], self.cues[::-1]
        )


def run_starts(values: npt.NDArray[np.generic]) -> Integers:
    """Return the positions at which a run of equal values begins."""
    return np.flatnonzero(starts_a_run(values))


def interval_of_each(starts: Integers, values: Integers) -> Integers:
    """Return for each value the position of the last start that is not above it, or -1. Both must be sorted."""
    return np.repeat(np.arange(-1, len(starts)), np.diff(values.searchsorted(starts), prepend=0, append=len(values)))


def or_else(positions: Integers, others: Integers) -> Integers:
    """Return the positions, with those of `others` in the place of NOWHERE."""
    return np.where(positions == NOWHERE, others, positions)


def place_of_largest(values: Integers, begin: Integers, end: Integers, within: float = 1) -> Integers:
    """Return the position of each stretch's first value that is `within` a share of its largest, or NOWHERE."""
    positions, stretch = spread(begin, end)
    found = np.full(len(begin), NOWHERE)
    if len(positions):
        starts = run_starts(stretch)
        largest = np.zeros(len(begin), values.dtype)
        largest[stretch[starts]] = np.maximum.reduceat(values[positions], starts)
        is_large = values[positions] >= within * largest[stretch]
        found[stretch[is_large][::-1]] = positions[is_large][::-1]
    return found


def describe(kernels: pd.DataFrame, work: pd.DataFrame, backend: BackendTraits) -> pd.DataFrame:
    """Return `work` by timeline, with each kernel's `timeline`, `symbol`, `cues` and `owner`.

    The owner is its own label, or on the CPU that of the operator of which it is only a part.
    """
    timeline = timeline_numbers(work)
    work = work.assign(timeline=timeline)
    if timeline.any():
        work = work.iloc[np.argsort(timeline, kind="stable")]
    # Each collective has a name of its own, and a type that says all.
    has_telling_name = (kernels["kind"] == "compute") | kernels["type"].isna()
    name = np.where(has_telling_name.to_numpy(bool), pd.factorize(kernels["name"])[0], -1)
    numbers, first_rows = distinct_rows([pd.Series(name), kernels["type"]])
    distinct = kernels[["name", "type", "category"]].iloc[first_rows].fillna("")
    distinct["name"] = distinct["name"].where(has_telling_name.iloc[first_rows], distinct["type"])
    distinct["type"] = distinct["type"].mask(distinct["type"] == "", distinct["name"])
    cues = np.array([*map(cues_of, distinct["name"], distinct["type"], distinct["category"])], "int32")
    # Libraries pick a matmul's kernel by its shape, so that its name says less than its category.
    spelling = distinct["type" if backend.runs_on_cann else "name"].mask(cues == Cue.MATMUL, "matmul")
    number = numbers[work.index]
    owner = work.index.to_numpy()
    if not backend.has_device:
        is_autograds = distinct["name"].str.contains(_AUTOGRAD).to_numpy(bool)
        cues = np.where(is_autograds, cues & _CUES_OF_AUTOGRAD.value, cues)
        does_one_thing = distinct["name"].str.startswith("aten::") & (distinct["category"] != "other")
        owner = _owners(work, does_one_thing.to_numpy(bool)[number])
    return work.assign(symbol=pd.factorize(spelling)[0][number], cues=cues[number], owner=owner)


def _owners(work: pd.DataFrame, can_own: Flags) -> Integers:
    """Return for each operator call the label of the outermost one around it that `can_own` others, or its own."""
    calls = work[["timeline", "stream", "start", "end"]].assign(label=work.index)
    calls["reach"] = calls["end"].where(can_own, 0)
    calls = calls.sort_values(["start", "end"], ascending=[True, False], kind="stable")
    threads = [calls["timeline"], calls["stream"]]
    reach_before = calls["reach"].groupby(threads).cummax().groupby(threads).shift(fill_value=0)
    is_within = calls["start"] < reach_before
    owner = calls["label"].where(~is_within).groupby(threads).ffill()
    return owner.reindex(work.index).to_numpy("int64")


def sequence_of(described: pd.DataFrame) -> Sequence:
    """Return the sequence of the kernels that `describe` gave, without the parts of operators and the side streams."""
    is_whole = described["owner"].to_numpy() == described.index.to_numpy()
    is_kept = is_whole & ~_is_beside(described)
    kept = described if is_kept.all() else described[is_kept]
    cues = kept["cues"].to_numpy().copy()
    # The addition before a reciprocal root is the epsilon of a norm that is written out.
    cues[:-1][(cues[1:] & Cue.RSQRT) != 0] &= ~Cue.ADD.value
    # An argmax picks an expert if an MLP comes next, and otherwise a token or a class.
    argmax = np.flatnonzero(cues & Cue.ARGMAX)
    telling = np.flatnonzero(cues & (_OF_AN_MLP | Cue.ATTENTION | Cue.SOFTMAX | Cue.CONVOLUTION | Cue.EMBEDDING))
    next_cues = np.append(cues[telling], 0)[telling.searchsorted(argmax)]
    cues[argmax[(next_cues & _OF_AN_MLP) == 0]] |= Cue.SAMPLER.value
    columns = (kept[column].to_numpy() for column in ("timeline", "start", "end", "symbol"))
    timeline, start, end, symbol = columns
    return Sequence(kept.index.to_numpy(), timeline, start, end, symbol, cues)


def _is_beside(described: pd.DataFrame) -> Flags:
    """Tell which kernels are on a stream that works beside the model's, and so fall anywhere among its kernels.

    A graph can spread the model over many streams, but those take turns.
    """
    is_beside = np.zeros(len(described), bool)
    start, end, cues = (described[column].to_numpy() for column in ("start", "end", "cues"))
    streams_of_timeline: dict[int, list[Integers]] = {}
    timeline, stream = described["timeline"].to_numpy(), pd.factorize(described["stream"])[0]
    for rows in rows_by_number(timeline * (stream.max(initial=0) + 1) + stream):
        streams_of_timeline.setdefault(timeline[rows[0]], []).append(rows)
    for streams in streams_of_timeline.values():
        largest = max(streams, key=len)
        mixing = [rows for rows in streams if (cues[rows] & (Cue.ATTENTION | Cue.SOFTMAX)).any()] or [largest]
        if len(mixing) == len(streams):
            continue
        main = np.sort(np.concatenate(mixing))
        cover = intervals.disjoint(start[main], end[main])
        for rows in streams:
            if any(rows is own for own in mixing):
                continue
            multiplies = (cues[rows] & (Cue.MATMUL | Cue.CONVOLUTION)).any()
            overlap_ns = intervals.overlap(start[rows], end[rows], *cover).sum()
            overlaps = overlap_ns > _BESIDE_SHARE * (end[rows] - start[rows]).sum()
            communicates = (cues[rows] & Cue.COMMUNICATION).any()
            is_beside[rows] = overlaps or not (multiplies or communicates or _takes_long_turns(rows))
    return is_beside


def _takes_long_turns(rows: Integers) -> bool:
    """Tell whether most of a stream's kernels follow one of its own, with none of another stream between them."""
    return len(rows) > 1 and bool((np.diff(rows) == 1).mean() > 0.5)
