"""The figures of a profile's summary, per step and device."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.device.utilization import Utilization
from npuprof_nb.analysis.layers.typical import LayerCount
from npuprof_nb.analysis.memory.summary import MemorySummary
from npuprof_nb.analysis.steps.whole import Split
from npuprof_nb.model.audit import Audit
from npuprof_nb.model.families import CARRIER
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note


@dataclass(frozen=True)
class Summary:
    """Everything that a summary shows. `kernel_counts` total the capture, and the times are per step.

    `averaged` is the number of steps in the means, which can be less than `info` counts. In serving they are those of
    the first of `phase_splits`, which has the mean step of each phase, and `serving` has its latency and throughput.
    `memory` is there for a snapshot, after a failed request for memory, and where it was asked for.
    """

    info: Info
    averaged: int | None
    devices: int
    kernel_counts: dict[str, int] | None
    split: Split | None
    phase_splits: dict[str, Split]
    serving: pd.DataFrame | None
    layers: LayerCount | None
    steps: pd.DataFrame | None
    host_step_us: float | None
    hotspots: pd.DataFrame | None
    findings: pd.DataFrame | None
    audit: Audit
    notes: list[Note]
    utilization: Utilization | None = None
    memory: MemorySummary | None = None

    @property
    def phase(self) -> str | None:
        """In serving, the phase that the split, the hotspots and the general findings are of."""
        return next(iter(self.phase_splits), None)

    @property
    def confidence(self) -> str:
        """How far the verdict can be trusted: ``sure``, ``doubtful``, or ``none`` where there is no verdict."""
        if self.split is None:
            return "none"
        return self.audit.confidence

    @property
    def bound(self) -> str | None:
        """What most of the step goes to: ``computing``, ``communication`` or ``idle``. None without a verdict."""
        if self.split is None or self.confidence == "none":
            return None
        return self.split.bound


def divide_totals(table: pd.DataFrame, divisor: float) -> pd.DataFrame:
    """Return a table of totals with its counts, times and sizes divided."""
    divided = {name: table[name].astype("float64") / divisor for name in table if _is_a_total(name)}
    return table.assign(**divided)


def _is_a_total(column: str) -> bool:
    if column == "mean_us":
        return False
    return column in ("count", "calls", "kernels") or column.endswith(("_us", "_bytes"))


def count_kernels(kernels: pd.DataFrame) -> dict[str, int]:
    """Return the number of kernels of each kind: ``compute``, ``communication`` and ``copy``.

    A row that only carries out a collective is not counted beside that collective.
    """
    counts = kernels.loc[kernels["category"] != CARRIER, "kind"].value_counts()
    return {kind: int(counts.get(kind, 0)) for kind in ("compute", "communication", "copy")}
