"""The tables of one comparison, each made once, and the figures that sum it up."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from npuprof_nb.analysis.diff import attributed, likeness, noise, overall
from npuprof_nb.analysis.diff.matching import Matcher
from npuprof_nb.analysis.diff.overall import CONCURRENT, Sides
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note

_WATERFALL_ROWS = 6
_VISIBLE = 0.01
_SMALLEST_US = 0.05


@dataclass(frozen=True)
class DiffSummary:
    """What a Diff shows. `whole` is the first row of `overall`, and the rows of `waterfall` sum to its difference."""

    infos: tuple[Info, Info]
    whole: pd.Series
    within_noise: bool
    overall: pd.DataFrame
    waterfall: pd.DataFrame
    modules: pd.DataFrame | None
    operators: pd.DataFrame | None
    warnings: list[Note]
    notes: list[Note]


class DiffAnalysis:
    def __init__(self, sides: Sides, threshold: float, aliases: Mapping[str, str | None]) -> None:
        self.sides = sides
        self._threshold, self._aliases = threshold, aliases

    @cached_property
    def overall(self) -> pd.DataFrame:
        return overall.overall(self.sides)

    @property
    def within_noise(self) -> bool:
        """Whether noise, or the captures' lengths, can account for the whole difference."""
        whole = self.overall.iloc[0]
        edge = overall.edge_us(self.sides)
        return bool(0 < abs(whole["delta_us"]) <= edge + 1e-6 if pd.isna(whole["noise_us"]) else whole["within_noise"])

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher((self.sides[0].tree.roots, self.sides[1].tree.roots), self._threshold, self._aliases)

    @cached_property
    def modules(self) -> pd.DataFrame:
        return attributed.modules(self.sides, self._matcher.pairs)

    @cached_property
    def has_modules(self) -> bool:
        with suppress(MissingDataError):
            return self.modules is not None
        return False

    @cached_property
    def _has_operators(self) -> bool:
        return all(side.operator_names for side in self.sides)

    @cached_property
    def calls(self) -> list[pd.DataFrame]:
        """Each side's kernels, with their operator and their place among the modules."""
        shared = self.sides[0].operator_names & self.sides[1].operator_names if self._has_operators else None
        tables = [side.calls(shared) for side in self.sides]
        if not all((table["input_shapes"] != "").any() for table in tables):
            tables = [table.assign(input_shapes="") for table in tables]
        if not self.has_modules:
            return [table.assign(pair=-1, phase="other") for table in tables]
        placed = []
        for position, (side, table) in enumerate(zip(self.sides, tables, strict=True)):
            numbers = attributed.pair_of_nodes(side, [pair.sides[position] for pair in self._matcher.pairs])
            placed.append(table.assign(pair=numbers[side.tree.of_kernel], phase=side.phases))
        return placed

    @cached_property
    def operators(self) -> pd.DataFrame:
        table = attributed.operators(self.sides, self.calls, ["operator", "input_shapes"]).reset_index()
        shapes = table["input_shapes"].astype(table["operator"].dtype)
        return table.rename(columns={"operator": "name"}).assign(input_shapes=shapes.mask(shapes == ""))

    def module_operators(self, label: str = "type") -> pd.DataFrame:
        """The operators within each row of `modules`."""
        return attributed.operators(self.sides, self.calls, [*attributed.PLACE, "operator"], label)

    @cached_property
    def outcome(self) -> DiffSummary:
        warnings = list(likeness.of_captures(self.sides))
        notes: list[Note] = []
        modules = operators = None
        try:
            operators = self.operators
            warnings += likeness.of_operators(operators, counts=self._has_operators and not self.has_modules)
            notes += likeness.left_out(self.sides)
            if not self._has_operators:
                notes.append(
                    Note(
                        "no_host_operators",
                        "A side has no host operators, so kernel types stand in for them. --level L1 records them.",
                    )
                )
            modules = self.modules
        except MissingDataError as error:
            notes.append(Note("not_compared", str(error)))
        else:
            warnings += likeness.of_modules(modules)
            notes += [
                Note(
                    "alias_unused",
                    f"The alias of {ours} to {theirs} was not used: their parents do not match. Give both whole paths.",
                )
                for ours, theirs in self._matcher.unused_aliases
            ]
        whole = self.overall.iloc[0]
        if pd.isna(whole["noise_us"]):
            notes.append(Note("noise_unknown", "Noise is unknown: that needs several marked steps on each side."))
        infos = self.sides[0].info, self.sides[1].info
        return DiffSummary(
            infos, whole, self.within_noise, self.overall, self._waterfall(), modules, operators, warnings, notes
        )

    def _waterfall(self) -> pd.DataFrame:
        """kind (``module``, ``category`` or ``part``), name, phase, delta_us and within_noise."""
        figures, rows = ["delta_us", "within_noise"], self.overall.rename(columns={"metric": "name"})
        inner = rows[(rows["part_of"] == "computing").fillna(False) & (rows["name"] != CONCURRENT)].assign(
            kind="category"
        )
        if self.has_modules:
            inner = self.modules.assign(kind="module", name=self.modules["path"].fillna(self.modules["baseline_path"]))
        parts = rows[rows["name"].isin([CONCURRENT, "exposed_communication", "free", *["computing"] * inner.empty])]
        inner = noise.by_difference(inner[inner["delta_us"] != 0])
        largest = pd.concat([inner["delta_us"], parts["delta_us"]]).abs().max()
        shown = min(_WATERFALL_ROWS, (inner["delta_us"].abs() >= _VISIBLE * largest).sum())
        rest = {
            "kind": "part",
            "name": "rest" if shown else "computing",
            "delta_us": inner["delta_us"].iloc[shown:].sum(),
        }
        table = pd.concat([inner.head(shown), pd.DataFrame([rest]), parts.assign(kind="part")], ignore_index=True)
        return table.loc[table["delta_us"].abs() >= _SMALLEST_US].reindex(columns=["kind", "name", "phase", *figures])
