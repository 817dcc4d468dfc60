"""One profile, reduced to what a comparison needs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.audit.steps import steps_alike
from npuprof_nb.analysis.diff import noise, roles
from npuprof_nb.analysis.diff.tree import Tree, began_in_marked_steps, build_tree
from npuprof_nb.analysis.steps.coverage import no_kernels
from npuprof_nb.analysis.steps.whole import Split
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import ancestry
from npuprof_nb.model.audit import Audit, damage, doubt
from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.model.language import ENGLISH, language, tr
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import Note


class Side:
    """The profile or the baseline of a comparison.

    `role` is ``profile`` or ``baseline``. `recorded` names what its capture recorded, such as ``stacks``.
    `steps` is the user's count, for a capture without step marks.
    """

    def __init__(self, role: str, analyses: Analyses, audit: Audit, recorded: set[str], steps: int | None) -> None:
        if steps:
            analyses = _with_step_count(role, analyses, steps)
        self.role = role
        self.analyses = analyses
        self.audit = _for_a_comparison(audit, analyses)
        self.recorded = recorded
        self.info = analyses.info

    def as_role(self, role: str) -> Side:
        """Return the same side in another role. It keeps what has been worked out."""
        other = copy(self)
        other.role = role
        return other

    def in_phase(self, phase: str) -> Side:
        """Return the same side, with figures per step that are of this phase."""
        analyses = self.analyses.in_phase(phase)
        alike = steps_alike(analyses)
        if alike.status == "doubt" and isinstance(alike.detail, Note):
            detail = alike.detail.rewritten(lambda text: tr("Of {phase}: {text}", phase=phase, text=text))
            alike = doubt(tr("{reason} in {phase}", reason=alike.reason, phase=phase), detail)
        return Side(self.role, analyses, Audit(self.audit.outcomes | {"steps_alike": alike}), self.recorded, None)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Make a MissingDataError say which side lacks the data."""
        try:
            yield
        except MissingDataError as error:
            raise MissingDataError(self._about_this_side(str(error))) from None

    def _about_this_side(self, text: str) -> str:
        """Put the side's name before a text. In English it can take the place of the subject, and say the same."""
        if language() == ENGLISH:
            for subject in ("This profile", str(self.info.path)):
                if text.startswith(f"{subject} "):
                    return roles.subject(self.role) + text.removeprefix(subject)
        return roles.said_of(self.role, text)

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """The compute kernels of whole steps."""
        with self.named_in_errors():
            return self.analyses.step_kernels

    @property
    def steps(self) -> int:
        """The number of steps in the means, or 1 where that is unknown."""
        return self.analyses.basis.count or 1

    @property
    def divisor(self) -> int:
        """What turns a total into a figure per step and device."""
        return self.analyses.divisor

    @cached_property
    def has_several_steps(self) -> bool:
        """Whether the kernels belong to several marked steps, so that their spread is known."""
        return self.steps > 1 and bool(self.kernels["step"].notna().any())

    @cached_property
    def is_mostly_replayed(self) -> bool:
        """Whether most of the kernels' time is in the replays of graphs, which hide their modules."""
        if self.analyses.usable("kernels") is None:
            return False
        durations = self.kernels["duration_us"]
        return bool(durations[self.analyses.replayed.loc[durations.index]].sum() > durations.sum() / 2)

    def per_step(self, rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """Return the time_us per step by `keys`, and its variance between steps where that is known."""
        totals = rows.groupby(keys, observed=True)["duration_us"].sum()
        table = (totals / self.divisor).to_frame("time_us")
        if not self.has_several_steps:
            return table.assign(variance=np.nan)
        per_device = self.steps / self.divisor
        return table.assign(variance=noise.variance_by(rows, keys, self.steps) * per_device**2)

    @property
    def split(self) -> Split | None:
        """The split of the mean step, or None without a usable timeline."""
        return self.analyses.basis.split

    @property
    def each_step(self) -> pd.DataFrame:
        """The split of each step in the means that has an id, as a mean over devices."""
        return self.analyses.basis.each_averaged

    @cached_property
    def operator_names(self) -> set[str]:
        """The names of PyTorch's operators. It is empty where no kernel is known to be launched by an operator."""
        if self.analyses.launched_if_known is None:
            return set()
        events = self.analyses.table("events")
        names = events.loc[among(events["kind"], ["operator"]), "name"].unique()
        return {name for name in names if not name.startswith("autograd::")}

    def kernels_with_operators(self, shared: set[str] | None) -> pd.DataFrame:
        """Return the kernels, with the `operator`, the `call` and the `input_shapes` by which they are compared.

        Backends differ in their innermost operators (``aten::cudnn_convolution``), so this takes the innermost of
        those in `shared`. With None, a kernel's type stands in for its operator.
        """
        rows = self.kernels[["step", "name", "type", "input_shapes", "duration_us"]]
        # A kernel without an operator is a call of its own, under a number that no event has.
        own_call = -1 - np.arange(len(rows))
        if shared is None:
            return rows.assign(operator=rows["type"], call=own_call, input_shapes=_tensor_shapes(rows["input_shapes"]))
        events = self.analyses.table("events")
        call = _operator_positions(events, self.analyses.launched.loc[rows.index], shared)
        names = pd.Series(events["name"].array.take(call, allow_fill=True), index=rows.index)
        shapes = pd.Series(events["input_shapes"].array.take(call, allow_fill=True), index=rows.index)
        return rows.assign(
            operator=names.fillna(rows["type"]),
            call=np.where(call >= 0, call, own_call),
            input_shapes=_tensor_shapes(shapes),
        )

    @cached_property
    def tree(self) -> Tree:
        """The modules, and the one to which each kernel belongs."""
        with self.named_in_errors():
            events = self.analyses.module_events()
            kernel_modules = ancestry.positions(self.analyses.launched.loc[self.kernels.index, "module_event"])
        return build_tree(self.analyses.event_attribution, kernel_modules, self._began_in_steps(events), self.divisor)

    def _began_in_steps(self, events: pd.DataFrame) -> np.ndarray:
        """Tell which host events belong to the steps in the means: by the marks, or else by the next launch."""
        launches = self.analyses.launches
        if not self.analyses.basis.are_inferred or launches is None or not launches.began_ns.count():
            return began_in_marked_steps(events, self.kernels["step"])
        began_ns = launches.began_ns.dropna().sort_values(kind="stable")
        is_covered = self.analyses.basis.covers(self.analyses.kernels).to_numpy()[began_ns.index]
        following = np.searchsorted(began_ns.to_numpy("int64"), events["start_ns"].to_numpy("int64"))
        return is_covered[np.minimum(following, len(is_covered) - 1)]

    @cached_property
    def phases(self) -> pd.Series:
        """The phase of each kernel. Whatever is outside modules is ``other``."""
        phases = self.analyses.launched.loc[self.kernels.index, "phase"].astype(TEXT)
        return phases.where(self.tree.node_of_kernel > 0, "other")


# The profile, and then its baseline.
Sides = tuple[Side, Side]


def _with_step_count(role: str, analyses: Analyses, steps: int) -> Analyses:
    """Return the analyses of a side that ran this many steps. That overrules inferred steps, unless they serve."""
    known, basis = analyses.info.steps, analyses.basis
    if steps == known or (basis.are_inferred and steps == basis.rows["step"].nunique()):
        return analyses
    noun = "step" if known == 1 else "steps"
    if basis.serves:
        raise OptionError(f"The {role} has {known} {noun} of serving, not {steps}. Use select(steps=) to narrow it.")
    if known and not basis.are_inferred:
        raise OptionError(f"The {role} has {known} marked {noun}, not {steps}. Use select(steps=) to narrow it.")
    return analyses.with_step_count(steps)


def _for_a_comparison(audit: Audit, analyses: Analyses) -> Audit:
    """Return a side's audit, with one more problem if it has no timeline, and so no step to compare."""
    if analyses.basis.split is not None:
        return audit
    kernels = analyses.usable("kernels")
    if kernels is not None and (kernels["kind"] == "compute").any():
        note = Note("no_timeline", tr("It has no usable timeline, so only the time in compute kernels is compared."))
        problem = damage(tr("there is no timeline"), note)
    else:
        problem = damage(tr("no kernel was recorded"), no_kernels(analyses.stated), spoils_the_split=True)
    return Audit(audit.outcomes | {"timeline": problem})


def _operator_positions(events: pd.DataFrame, launched: pd.DataFrame, shared: set[str]) -> np.ndarray:
    """Return for each kernel the position of the innermost shared operator around it, else of its own, else -1."""
    is_shared = among(events["name"], [name for name in shared if "::" in name])
    is_shared &= among(events["kind"], ["operator"])
    nearest = ancestry.nearest(events, is_shared)[ancestry.positions(launched["event"])]
    return np.where(nearest >= 0, nearest, ancestry.positions(launched["call"]))


def _tensor_shapes(shapes: pd.Series) -> pd.Series:
    """Drop the empty slots of scalars, whose number differs between releases and formats. NA becomes empty text."""
    return map_distinct(shapes, _without_empty_slots).fillna("")


def _without_empty_slots(shapes: str) -> str:
    return ";".join(shape for shape in shapes.split(";") if shape)
