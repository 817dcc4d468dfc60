"""The tables of one comparison, each made once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.diff import attributed, layers, likeness, memory, overall, phases, recomputation, roles
from npuprof_nb.analysis.diff.drift import find_drift, may_have_drifted
from npuprof_nb.analysis.diff.matching import Alias, Matcher
from npuprof_nb.analysis.diff.siblings import Pair
from npuprof_nb.analysis.diff.side import Sides
from npuprof_nb.analysis.diff.summary import DiffSummary, is_unchanged, waterfall
from npuprof_nb.errors import MissingDataError, ReadError
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.remedies import L1_RECORDS_THEM, remedy_for_all

_NO_HOST_OPERATORS = translatable("A side has no host operators, so kernel types stand in for them.")
_NOISE_UNKNOWN = translatable("Noise is unknown: that needs several marked steps on each side.")


class DiffAnalysis:
    """A profile against its baseline. `threshold` and `aliases` guide the `Matcher` of their modules.

    Where the sides serve, its figures are of one `phase` that both have: that given, or else the profile's longest.
    """

    def __init__(
        self, sides: Sides, threshold: float, aliases: Mapping[str, str | None], phase: str | None = None
    ) -> None:
        self.whole_sides = sides
        self.phases = phases.Phases.of(sides)
        self.phase = phase or next(iter(self.phases.shared), None)
        self._is_main = phase is None
        self._threshold = threshold
        self._aliases = aliases

    @cached_property
    def sides(self) -> Sides:
        """The two sides in the `phase`. It raises MissingDataError where they have no steps that can be compared."""
        self._require_times()
        if self.phases.obstacle:
            raise MissingDataError(next(self.phases.notes()))
        if self.phase is None:
            return self.whole_sides
        ours, theirs = self.whole_sides
        return ours.in_phase(self.phase), theirs.in_phase(self.phase)

    @property
    def why_only_memory(self) -> str | None:
        """Why no times can be compared, as a clause, where a side is a snapshot alone."""
        snapshots = memory.has_only_memory(self.whole_sides)
        if len(snapshots) > 1:
            return tr("both sides are snapshots of memory, which have no times")
        if snapshots:
            return tr("{side} is a snapshot of memory, which has no times", side=roles.named(*snapshots))
        return None

    @cached_property
    def memory_sides(self) -> Sides:
        """The sides whose memory is compared."""
        return self.whole_sides if self.why_only_memory else self.sides

    @cached_property
    def memory_table(self) -> pd.DataFrame:
        """The peaks, what each operator allocates, and who holds each peak."""
        return memory.compared_memory(self.memory_sides)

    @cached_property
    def memory_summary(self) -> memory.MemoryDiffSummary:
        """What stands in place of `summary` where only memory is compared."""
        return memory.summarize_memory_diff(self.whole_sides)

    @cached_property
    def other_phases(self) -> list[DiffAnalysis]:
        """The comparisons in the other phases that both sides have."""
        if not self._is_main:
            return []
        others = self.phases.shared[1:]
        return [DiffAnalysis(self.whole_sides, self._threshold, self._aliases, phase) for phase in others]

    @cached_property
    def serving(self) -> pd.DataFrame:
        """Each phase's latency and throughput."""
        self._require_times()
        return phases.serving(self.whole_sides)

    @cached_property
    def layers(self) -> list[pd.DataFrame]:
        """The aligned typical layers of each kind, the main kind first."""
        return layers.compared_layers(self.sides, self.phase)

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The step, its three parts, and computing by category."""
        return overall.overall(self.sides)

    @cached_property
    def modules(self) -> pd.DataFrame:
        """Each pair of modules in each phase, indexed by `attributed.PLACE`."""
        return attributed.modules(self.sides, self._matcher.pairs, self._pair_numbers)

    @property
    def pairs(self) -> list[Pair]:
        """The modules that stand against each other. A pair's position is its number in the index of `modules`."""
        return self._matcher.pairs

    @cached_property
    def has_modules(self) -> bool:
        """Whether both sides recorded their modules."""
        with suppress(MissingDataError, ReadError):
            return self.modules is not None
        return False

    @cached_property
    def operators(self) -> pd.DataFrame:
        """Each operator with its input shapes."""
        times = attributed.operator_times(self.sides, self._kernels, ["operator", "input_shapes"])
        table = attributed.operators(self.sides, self._kernels, times).reset_index()
        shapes = table["input_shapes"].astype(table["operator"].dtype)
        return table.rename(columns={"operator": "name"}).assign(input_shapes=shapes.mask(shapes == ""))

    def module_operators(self, label: str = "type") -> pd.DataFrame:
        """Compare the operators within each row of `modules`. `label` is the column by which kernels are listed."""
        return attributed.operators(self.sides, self._kernels, self._module_operator_times, label)

    @cached_property
    def summary(self) -> DiffSummary:
        """The figures, the warnings and the notes that sum the comparison up, as far as the data allows."""
        serving = None
        with suppress(MissingDataError, ReadError):
            serving = self.serving
        if self.phases.obstacle:
            return DiffSummary.without_figures(self.whole_sides, self.phases, serving)
        warnings = [*self.phases.notes(), *likeness.of_captures(self.sides)]
        if serving is not None:
            warnings += phases.load_notes(serving)
        notes = memory.unlike_sizes(self.sides)
        modules = operators = None
        try:
            operators = self.operators
            # Checkpointing repeats operators, and has a row of its own.
            judge_counts = self._has_operators and not self.has_modules and self._recomputed is None
            warnings += likeness.of_operators(operators, judge_counts=judge_counts)
            notes += likeness.left_out(self.sides)
            if not self._has_operators:
                lacking = [side.info for side in self.sides if not side.operator_names]
                how = remedy_for_all(lacking, needs.HOST, tr(L1_RECORDS_THEM))
                notes.append(Note("no_host_operators", sentences(tr(_NO_HOST_OPERATORS), how)))
            modules = self.modules
        except (MissingDataError, ReadError) as error:
            notes.append(Note("not_compared", str(error)))
        else:
            warnings += likeness.of_modules(modules)
            notes += [_unused_alias_note(alias) for alias in self._matcher.unused_aliases]
        by_kind = []
        try:
            by_kind = self.layers
            warnings += layers.unlike_layers(by_kind)
        except (MissingDataError, ReadError) as error:
            if modules is None and operators is not None:
                notes.append(Note("layers_not_compared", sentences(tr("No layers are compared."), str(error))))
        whole = self.overall.iloc[0]
        if pd.isna(whole["noise_us"]):
            notes.append(Note("noise_unknown", tr(_NOISE_UNKNOWN)))
        drift = None
        is_suspect = False
        if operators is not None and not is_unchanged(whole):
            drift = find_drift(self.sides, self.overall, self._finest_operators, modules, warnings)
            is_suspect = not drift and may_have_drifted(self.sides, self._finest_operators, modules, warnings)
        other_phases = [other.summary for other in self.other_phases]
        drifts = {self.phase: drift} | {other.phase: other.drift for other in other_phases}
        notes = [*(each.note(phase) for phase, each in drifts.items() if each), *notes]
        # Only now have the files been read.
        of_sides = [note for each in (self, *self.other_phases) for note in likeness.of_sides(each.sides)]
        return DiffSummary(
            infos=(self.sides[0].info, self.sides[1].info),
            whole=whole,
            within_noise=whole["within_noise"] is not pd.NA and bool(whole["within_noise"]),
            overall=self.overall,
            waterfall=waterfall(self.overall, modules),
            modules=modules,
            operators=operators,
            warnings=distinct([*of_sides, *warnings]),
            notes=notes,
            audits={side.role: side.audit for side in self.sides},
            phases=self.phases,
            serving=serving,
            phase=self.phase,
            layers=by_kind,
            modules_are_hidden=any(side.is_mostly_replayed for side in self.sides),
            recomputed=self._recomputed,
            other_phases=other_phases,
            drift=drift,
            may_have_drifted=is_suspect,
        )

    def _require_times(self) -> None:
        if self.why_only_memory:
            raise MissingDataError(tr("Only memory can be compared, since {reason}.", reason=self.why_only_memory))

    @cached_property
    def _recomputed(self) -> pd.Series | None:
        return recomputation.compared(self.sides)

    @cached_property
    def _finest_operators(self) -> pd.DataFrame:
        """The times of each operator and its shapes in each module."""
        return attributed.operator_times(self.sides, self._kernels, [*attributed.PLACE, "operator", "input_shapes"])

    @cached_property
    def _module_operator_times(self) -> pd.DataFrame:
        return attributed.operator_times(self.sides, self._kernels, [*attributed.PLACE, "operator"])

    @cached_property
    def _matcher(self) -> Matcher:
        ours, theirs = self.sides
        return Matcher((ours.tree.roots, theirs.tree.roots), self._threshold, self._aliases)

    @cached_property
    def _pair_numbers(self) -> list[np.ndarray]:
        return attributed.pair_of_nodes(self.sides, self._matcher.pairs)

    @cached_property
    def _has_operators(self) -> bool:
        return all(side.operator_names for side in self.sides)

    @cached_property
    def _kernels(self) -> list[pd.DataFrame]:
        """Each side's kernels, with their operator and their place among the modules."""
        shared = None
        if self._has_operators:
            shared = self.sides[0].operator_names & self.sides[1].operator_names
        tables = [side.kernels_with_operators(shared) for side in self.sides]
        both_have_shapes = all((table["input_shapes"] != "").any() for table in tables)
        if not both_have_shapes:
            tables = [table.assign(input_shapes="") for table in tables]
        if not self.has_modules:
            return [table.assign(pair=attributed.OUTSIDE_PAIR, phase="other") for table in tables]
        return [
            attributed.with_places(table, side, pair_of_node)
            for table, side, pair_of_node in zip(tables, self.sides, self._pair_numbers, strict=True)
        ]


def _unused_alias_note(alias: Alias) -> Note:
    return Note(
        "alias_unused",
        tr(
            "The alias of {ours} to {theirs} was not used: their parents do not match. Give both whole paths.",
            ours=alias.ours,
            theirs=alias.theirs,
        ),
    )
