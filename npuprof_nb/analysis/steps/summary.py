"""The figures of a profile's summary, per step and device."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.device.hotspots import hotspots, hotspots_from_statistic
from npuprof_nb.model.derived.step_trace import count_steps
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note

PARTS = ("computing_us", "exposed_communication_us", "free_us")
_BOUNDS = dict(zip(PARTS, ("computing", "communication", "idle"), strict=True))


@dataclass(frozen=True)
class Split:
    """The mean step of one device, or the whole capture where the number of steps is unknown."""

    computing_us: float
    exposed_communication_us: float
    free_us: float
    overlapped_us: float

    @property
    def step_us(self) -> float:
        return self.computing_us + self.exposed_communication_us + self.free_us

    def share(self, part: str) -> float:
        return getattr(self, part) / self.step_us

    @property
    def largest(self) -> str:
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
        return None if self.split is None else "idle" if self.mostly_unseen else _BOUNDS[self.split.largest]


def outside_steps(kernels: pd.DataFrame) -> pd.Series:
    """The durations of the kernels that belong to no step, where others do."""
    return kernels.loc[
        kernels["step"].isna() & (kernels["kind"] != "copy") & kernels["step"].notna().any(), "duration_us"
    ]


def in_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that lie outside every step, where others have one."""
    return rows[rows["step"].notna()] if rows["step"].hasnans and rows["step"].notna().any() else rows


def per_step(table: pd.DataFrame, divisor: int) -> pd.DataFrame:
    """A table of totals, with its counts, times and sizes divided."""
    sums = [name for name in table if name in ("count", "calls", "kernels") or name.endswith(("_us", "_bytes"))]
    return table.assign(**{name: table[name].astype("float64") / divisor for name in sums if name != "mean_us"})


def kernel_steps(info: Info, kernels: pd.DataFrame | None) -> int | None:
    """What to divide the kernels' times by. Unless the kit counted the steps, their own ids are the best guide."""
    return info.steps if info.level else count_steps(kernels) or info.steps


def count_devices(table: pd.DataFrame | None) -> int:
    return max(table["device"].nunique(), 1) if table is not None and "device" in table else 1


def count_kernels(kernels: pd.DataFrame) -> dict[str, int]:
    counts = kernels["kind"].value_counts()
    return {kind: int(counts.get(kind, 0)) for kind in ("compute", "communication", "copy")}


def split_per_step(step_trace: pd.DataFrame, steps: int | None) -> Split | None:
    totals = step_trace[[*PARTS, "overlapped_us"]].sum(min_count=1) / ((steps or 1) * count_devices(step_trace))
    split = Split(*map(float, totals))
    return split if split.step_us > 0 else None


def hotspots_per_step(
    kernels: pd.DataFrame | None,
    statistic: pd.DataFrame | None,
    steps: int | None,
    by: str = "type",
    top: int | None = None,
) -> pd.DataFrame | None:
    """Hotspots with `count` and `total_us` per step and device, leaving out kernels outside every step."""
    if kernels is not None:
        table = in_steps(kernels)
        ranked, devices = hotspots(table, by, top), count_devices(table.loc[table["kind"] != "copy", ["device"]])
    elif statistic is not None:
        ranked, devices = hotspots_from_statistic(statistic, by, top), count_devices(statistic)
    else:
        return None
    return per_step(ranked, (steps or 1) * devices)


def each_step(step_trace: pd.DataFrame) -> pd.DataFrame:
    """The split of each step that has an id, as a mean over devices."""
    return step_trace.groupby("step")[["step_us", *PARTS]].mean().reset_index()
