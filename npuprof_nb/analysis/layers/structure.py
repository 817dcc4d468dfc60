"""What the order of a profile's kernels shows, before its steps are known."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.layers.anchors import Anchors, find_anchors
from npuprof_nb.analysis.layers.cuts import cut_layers
from npuprof_nb.analysis.layers.passes import begins_a_pass
from npuprof_nb.analysis.layers.replays import NO_REPLAY, replay_numbers
from npuprof_nb.analysis.layers.sequence import Sequence, describe, run_starts, sequence_of
from npuprof_nb.analysis.steps.host import Launches
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.columns import Flags, Integers, distinct_rows
from npuprof_nb.model.cues import Cue
from npuprof_nb.model.timelines import covered_ns


class Structure:
    """The sequence of a profile's kernels and its anchors, each worked out once. `work` is `work_of` the kernels."""

    def __init__(
        self, kernels: pd.DataFrame, work: pd.DataFrame, launches: Launches | None, backend: BackendTraits
    ) -> None:
        self.kernels = kernels
        self.work = work
        self.launches = launches
        self.backend = backend

    @cached_property
    def described(self) -> pd.DataFrame:
        """All of the work, with the columns that `describe` adds."""
        described = describe(self.kernels, self.work, self.backend)
        if self.launches is None or (updates := self.launches.optimizer_steps).empty:
            return described
        # Plain SGD has no kernel of its own.
        began = self.launches.began_ns.to_numpy("int64", na_value=0)[described.index]
        is_update = covered_ns(updates, began, began + 1) > 0
        return described.assign(cues=np.where(is_update, described["cues"] | Cue.OPTIMIZER.value, described["cues"]))

    @cached_property
    def sequence(self) -> Sequence:
        """The model's own kernels, in order."""
        return sequence_of(self.described)

    @cached_property
    def anchors(self) -> Anchors:
        """One stretch of the sequence for each call of a layer that has attention."""
        return find_anchors(self.sequence)

    @cached_property
    def exact(self) -> Integers:
        """For each kernel of the sequence, a number that it shares with those of its symbol and its shapes."""
        shapes = pd.factorize(self.kernels["input_shapes"])[0][self.sequence.rows]
        return distinct_rows([pd.Series(self.sequence.symbol), pd.Series(shapes)])[0]

    @cached_property
    def replay(self) -> Integers:
        """For each row of the kernels, the number of the graph replay that ran it, or NO_REPLAY."""
        return replay_numbers(self.kernels, self.described, self.launches)

    @cached_property
    def replay_starts(self) -> Integers:
        """The positions in the sequence at which a replay begins."""
        replay = self.replay[self.sequence.rows]
        replayed = np.flatnonzero(replay != NO_REPLAY)
        return replayed[run_starts(np.maximum.accumulate(replay[replayed]))]

    def passes(self, known_starts: Integers) -> tuple[Flags, pd.DataFrame]:
        """Return which anchors begin a pass, and the layers of `cut_layers`. None runs across one of `known_starts`."""
        is_first, layers = self._passes_of_timelines
        part = known_starts.searchsorted(self.anchors.begin, side="right")
        joins_parts = (np.diff(part) > 0) & ~is_first[1:]
        first_part = known_starts.searchsorted(layers["begin"], side="right")
        last_part = known_starts.searchsorted(layers["end"] - 1, side="right")
        if joins_parts.any() or (first_part != last_part).any():
            return self._passes_within(known_starts)
        return is_first, layers

    @cached_property
    def _passes_of_timelines(self) -> tuple[Flags, pd.DataFrame]:
        """The passes where no step is known. Steps usually begin between them, and then change nothing."""
        return self._passes_within(self.sequence.timeline_starts)

    def _passes_within(self, known_starts: Integers) -> tuple[Flags, pd.DataFrame]:
        is_first = begins_a_pass(self.sequence, self.anchors, known_starts, self.replay_starts)
        return is_first, cut_layers(self.sequence, self.anchors, is_first, known_starts)

    def shapes_at(self, positions: Integers) -> pd.Series:
        """Return the input shapes of the kernels at these positions of the sequence. They are NA at NOWHERE."""
        rows = np.where(positions >= 0, self.sequence.rows[positions], -1)
        return pd.Series(self.kernels["input_shapes"].array.take(rows, allow_fill=True))
