"""One profile, reduced to what a comparison needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.diff import noise
from npuprof_nb.analysis.diff.matching import Node, slot_of
from npuprof_nb.analysis.host.attribution import in_backward, module_tree
from npuprof_nb.analysis.steps import summary
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import TEXT

_APART = "\x1f"


@dataclass(frozen=True)
class Tree:
    """The modules. Node 0 stands for everything outside them. The arrays are by node id, but `of_kernel`."""

    roots: list[Node]
    parent: np.ndarray
    calls: np.ndarray
    of_kernel: np.ndarray


class Side:
    def __init__(
        self, role: str, analyses: Analyses, recorded: set[str], host_step_us: float | None, steps: int | None = None
    ) -> None:
        """`role` is ``profile`` or ``baseline``. `steps` is the user's count, for a capture without step marks."""
        known = analyses.info.steps
        if steps and known and steps != known:
            raise OptionError(f"The {role} has {known} marked step(s), not {steps}. Use select(steps=) to narrow it.")
        self.role, self.analyses, self.recorded = role, analyses, recorded
        self.host_step_us = host_step_us if known else None
        self.info = replace(analyses.info, steps=known or steps)

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Make an error say which side lacks the data."""
        try:
            yield
        except MissingDataError as error:
            text, named = re.subn(r"^This profile|^.*(?= holds no)", f"The {self.role}", str(error))
            raise MissingDataError(text if named else f"In the {self.role}: {text}") from None

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """The compute kernels of whole steps."""
        with self.naming():
            return self.analyses.stepped

    @cached_property
    def steps(self) -> int:
        with suppress(MissingDataError):
            return summary.kernel_steps(self.info, self.kernels) or 1
        return self.info.steps or 1

    @cached_property
    def divisor(self) -> int:
        """From a total to a figure per step and device."""
        with suppress(MissingDataError):
            return self.steps * summary.count_devices(self.kernels)
        return self.steps

    def per_step(self, rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
        """time_us by `keys`, and its variance between steps where that is known."""
        table = (rows.groupby(keys, observed=True)["duration_us"].sum() / self.divisor).to_frame("time_us")
        scale = (self.steps / self.divisor) ** 2
        return table.assign(variance=noise.variance_by(rows, keys, self.steps) * scale if self.has_samples else np.nan)

    @cached_property
    def has_samples(self) -> bool:
        return self.steps > 1 and bool(self.kernels["step"].notna().any())

    @cached_property
    def split(self) -> summary.Split | None:
        with suppress(MissingDataError):
            return summary.split_per_step(self.analyses.table("step_trace"), self.info.steps)
        return None

    @cached_property
    def each_step(self) -> pd.DataFrame:
        """The split of each step, and `lacking_us`: the gap that is missing after the last step of a window."""
        table = summary.each_step(self.analyses.table("step_trace"))
        last = ~(table["step"] + 1).isin(table["step"]).to_numpy(bool)
        return table.assign(lacking_us=(table.loc[~last, "free_us"].mean() - table["free_us"]).clip(lower=0)[last])

    @cached_property
    def operator_names(self) -> set[str]:
        """PyTorch's operators. It is empty where no kernel is known to be launched by an operator."""
        launched = self.analyses.launched_if_known
        if launched is None:
            return set()
        events = self.analyses.table("events")
        names = set(events.loc[events["kind"] == "operator", "name"].unique())
        return {name for name in names if not name.startswith("autograd::")}

    def calls(self, shared: set[str] | None) -> pd.DataFrame:
        """The kernels, with the `operator`, the `call` and the `input_shapes` by which they are compared.

        Backends differ in their innermost operators (``aten::cudnn_convolution``), so this takes the innermost of
        those in `shared`. With None, a kernel's type stands in for its operator.
        """
        rows = self.kernels[["step", "name", "type", "input_shapes", "duration_us"]]
        own = -1 - np.arange(len(rows))
        if shared is None:
            return rows.assign(operator=rows["type"], call=own, input_shapes=_tensor_shapes(rows["input_shapes"]))
        events, launched = self.analyses.table("events"), self.analyses.launched.loc[rows.index]
        wanted = events["name"].isin([name for name in shared if "::" in name]) & (events["kind"] == "operator")
        call = ancestry.nearest(events, wanted)[ancestry.positions(launched["event"])]
        call = np.where(call >= 0, call, ancestry.positions(launched["call"]))
        name, shapes = (
            pd.Series(events[column].array.take(call, allow_fill=True), index=rows.index)
            for column in ("name", "input_shapes")
        )
        return rows.assign(
            operator=name.fillna(rows["type"]), call=np.where(call >= 0, call, own), input_shapes=_tensor_shapes(shapes)
        )

    @cached_property
    def tree(self) -> Tree:
        with self.naming():
            events = self.analyses.module_events()
            owner = ancestry.positions(self.analyses.launched.loc[self.kernels.index, "module_event"])
        is_module = (events["kind"] == "module").astype(bool)
        marks = events.loc[is_module, ["module", "attribute"]]
        labels = (marks["module"] + _APART + marks["attribute"].fillna("")).reindex(events.index)
        codes, chains = ancestry.chains(module_tree(events), is_module, labels)
        by_chain: dict[tuple[str, ...], Node] = {(): Node(0, "", "")}
        parents = [-1]
        for id, chain in enumerate(chains[1:], 1):
            (name, _, attribute), above = chain[-1].partition(_APART), by_chain[chain[:-1]]
            by_chain[chain] = Node(id, f"{above.path}/{name}" if above.id else name, name, slot_of(attribute))
            above.children.append(by_chain[chain])
            parents.append(above.id)
        counted = is_module.to_numpy() & ~in_backward(events) & self._in_steps(events)
        calls = np.bincount(codes[counted], minlength=len(chains)) / self.divisor
        return Tree(by_chain[()].children, np.array(parents), calls, np.append(codes, 0)[owner])

    def _in_steps(self, events: pd.DataFrame) -> np.ndarray:
        """Which events began during the steps that are compared."""
        names = [f"ProfilerStep#{step}" for step in self.kernels["step"].dropna().unique()]
        marks = events[(events["kind"] == "step").to_numpy(bool)]
        if marks.empty or not names:
            return np.ones(len(events), bool)
        latest = np.searchsorted(marks["start_ns"].to_numpy("int64"), events["start_ns"].to_numpy("int64"), "right")
        return np.append(False, marks["name"].isin(names))[latest]

    @cached_property
    def phases(self) -> pd.Series:
        """Of each kernel. Whatever is outside modules is ``other``."""
        return (
            self.analyses.launched.loc[self.kernels.index, "phase"].astype(TEXT).where(self.tree.of_kernel > 0, "other")
        )


def _tensor_shapes(shapes: pd.Series) -> pd.Series:
    """Without the empty slots of scalars, whose number differs between releases and formats."""
    codes, distinct = pd.factorize(shapes)
    plain = pd.array([";".join(filter(None, text.split(";"))) for text in distinct], dtype=TEXT)
    return pd.Series(plain.take(codes, allow_fill=True), index=shapes.index).fillna("")
