"""The figures of a profile's summary, per step and device."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.device.hotspots import hotspots, hotspots_from_statistic
from npuprof_nb.model.derived.step_trace import count_steps
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note

# The parts that add up to a step.
PARTS = ("computing_us", "exposed_communication_us", "free_us")
_BOUNDS = {"computing_us": "computing", "exposed_communication_us": "communication", "free_us": "idle"}


@dataclass(frozen=True)
class Split:
    """The mean step of one device, or the whole capture where the number of steps is unknown."""

    computing_us: float
    exposed_communication_us: float
    free_us: float
    overlapped_us: float

    @property
    def step_us(self) -> float:
        """The sum of the `PARTS`. Overlapped communication is within the computing."""
        return self.computing_us + self.exposed_communication_us + self.free_us

    def share(self, part: str) -> float:
        """Return the share of the step that one of the `PARTS` takes."""
        return getattr(self, part) / self.step_us

    @property
    def largest(self) -> str:
        """The name of the largest of the `PARTS`."""
        return max(PARTS, key=self.share)


@dataclass(frozen=True)
class Summary:
    """Everything that a summary shows. `kernel_counts` total the capture, and the times are per step."""

    info: Info
    devices: int
    kernel_counts: dict[str, int] | None
    split: Split | None
    steps: pd.DataFrame | None
    host_step_us: float | None
    hotspots: pd.DataFrame | None
    notes: list[Note]
    outside_us: float = 0.0
    findings: pd.DataFrame | None = None

    @property
    def unseen_idle_us(self) -> float:
        """The part of the host's step that neither the split nor kernels outside every step can account for."""
        if self.split is None or self.host_step_us is None:
            return 0.0
        return max(self.host_step_us - self.split.step_us - self.outside_us, 0.0)

    @property
    def mostly_unseen(self) -> bool:
        """Whether the device idles for longer before its first kernel and after its last than it works in between."""
        return self.split is not None and self.unseen_idle_us > self.split.step_us

    @property
    def bound(self) -> str | None:
        """What most of the step goes to: ``computing``, ``communication`` or ``idle``. None without a split."""
        if self.split is None:
            return None
        if self.mostly_unseen:
            return "idle"
        return _BOUNDS[self.split.largest]


def is_in_steps(rows: pd.DataFrame) -> pd.Series:
    """Tell which rows per-step figures cover: those that have a step, or all where none has one."""
    has_step = rows["step"].notna()
    if has_step.any():
        return has_step
    return pd.Series(True, index=rows.index)


def in_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that per-step figures cover. If that is all of them, the table is not copied."""
    is_covered = is_in_steps(rows)
    if is_covered.all():
        return rows
    return rows[is_covered]


def outside_steps(kernels: pd.DataFrame) -> pd.Series:
    """Return the durations of the kernels that belong to no step, where others do. Copies do not count."""
    return kernels.loc[~is_in_steps(kernels) & (kernels["kind"] != "copy"), "duration_us"]


def divide_totals(table: pd.DataFrame, divisor: int) -> pd.DataFrame:
    """Return a table of totals with its counts, times and sizes divided."""
    divided = {name: table[name].astype("float64") / divisor for name in table if _is_a_total(name)}
    return table.assign(**divided)


def _is_a_total(column: str) -> bool:
    if column == "mean_us":
        return False
    return column in ("count", "calls", "kernels") or column.endswith(("_us", "_bytes"))


def kernel_steps(info: Info, kernels: pd.DataFrame | None) -> int | None:
    """Return the number of steps by which to divide the kernels' times.

    Unless the kit counted the steps, the kernels' own step ids are the best guide.
    """
    if info.level:
        return info.steps
    return count_steps(kernels) or info.steps


def count_devices(table: pd.DataFrame | None) -> int:
    """Return the number of devices in a table, or 1 if it names none."""
    if table is None or "device" not in table:
        return 1
    return max(table["device"].nunique(), 1)


def count_kernels(kernels: pd.DataFrame) -> dict[str, int]:
    """Return the number of kernels of each kind: ``compute``, ``communication`` and ``copy``."""
    counts = kernels["kind"].value_counts()
    return {kind: int(counts.get(kind, 0)) for kind in ("compute", "communication", "copy")}


def split_per_step(step_trace: pd.DataFrame, steps: int | None) -> Split | None:
    """Return the split of the mean step and device, or None if it has no time in it."""
    totals = step_trace[[*PARTS, "overlapped_us"]].sum(min_count=1)
    means = totals / ((steps or 1) * count_devices(step_trace))
    split = Split(**{part: float(mean_us) for part, mean_us in means.items()})
    if split.step_us > 0:
        return split
    return None


def hotspots_per_step(
    kernels: pd.DataFrame | None,
    statistic: pd.DataFrame | None,
    steps: int | None,
    by: str = "type",
    top: int | None = None,
) -> pd.DataFrame | None:
    """Return hotspots with `count` and `total_us` per step and device, leaving out kernels outside every step.

    They come from the kernels, or else from the vendor's statistic. Without either the result is None.
    """
    if kernels is not None:
        covered = in_steps(kernels)
        ranked = hotspots(covered, by, top)
        devices = count_devices(covered.loc[covered["kind"] != "copy", ["device"]])
    elif statistic is not None:
        ranked = hotspots_from_statistic(statistic, by, top)
        devices = count_devices(statistic)
    else:
        return None
    return divide_totals(ranked, (steps or 1) * devices)


def each_step(step_trace: pd.DataFrame) -> pd.DataFrame:
    """Return the split of each step that has an id, as a mean over devices."""
    return step_trace.groupby("step")[["step_us", *PARTS]].mean().reset_index()
