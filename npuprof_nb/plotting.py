"""`Profile.plot`: gathers the figures for each plot."""

from __future__ import annotations

from dataclasses import asdict

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis import coverage, summary
from npuprof_nb.analysis.efficiency import peak_of
from npuprof_nb.catalog import Catalog
from npuprof_nb.errors import MissingDataError
from npuprof_nb.options import whole_number
from npuprof_nb.views import plots, wording


class Plots:
    """The plots of a profile, per step. Each draws on `ax` or a new figure, and returns the matplotlib Axes."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._evidence = catalog.evidence

    def breakdown(self, *, ax: Axes | None = None) -> Axes:
        """The mean step's computing, exposed communication and free time."""
        return plots.breakdown(self._split(), self._catalog.info, self._devices(), ax)

    def hotspots(self, by: str = "type", top: int | None = 10, *, ax: Axes | None = None) -> Axes:
        """The groups of compute kernels that take the most time. `by` and `top` are as in `Profile.hotspots`."""
        catalog = self._catalog
        kernels = catalog.quick("kernels")
        kernels = kernels if kernels is None else self._evidence().attributed(by)
        statistic = catalog.need("op_statistic") if kernels is None else None
        table = summary.hotspots_per_step(kernels, statistic, summary.kernel_steps(catalog.info, kernels), by, top)
        return plots.hotspots(table, catalog.info, summary.count_devices(kernels), ax)

    def steps(self, *, ax: Axes | None = None) -> Axes:
        """The split of each step. Without step ids there is one bar, for the mean step or the whole capture."""
        info, split = self._catalog.info, self._split()
        table = summary.each_step(self._catalog.need("step_trace"))
        labels = table["step"].astype(str).tolist()
        if table.empty:
            table = pd.DataFrame([asdict(split) | {"step_us": split.step_us}])
            labels = [f"{wording.basis(info)} (no step ids)"]
        return plots.steps(table, labels, "Time" if self._devices() == 1 else "Mean time per device", info, ax)

    def modules(self, top: int = 12, *, ax: Axes | None = None) -> Axes:
        """The modules with the most compute time of their own, forward and backward."""
        e = self._evidence()
        table = e.modules(stepped=True)
        own = table.pivot(index="path", columns="phase", values="self_us").fillna(0) / e.divisor
        own = own.loc[own.sum(axis=1).loc[lambda total: total > 0].nlargest(whole_number("top", top, 1)).index]
        return plots.modules(own, e.info, self._devices(), ax)

    def memory(self, *, ax: Axes | None = None) -> Axes:
        """Allocated against reserved memory, over the whole capture."""
        e = self._evidence()
        if e.memory.empty:
            raise MissingDataError("Memory was recorded, but nothing was allocated during the capture.")
        starts = e.step_starts() if self._catalog.find("kernels") is not None else pd.Series(dtype="int64")
        return plots.memory(e.memory, starts, e.info, ax)

    def roofline(
        self, peak_tflops: float | None = None, peak_gb_s: float | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Achieved TFLOP/s against FLOP per byte. The peaks are as in `Profile.efficiency`."""
        e = self._evidence()
        peak = peak_of(e.info.device, peak_tflops, peak_gb_s)
        table = e.efficiency(peak).query("tflops > 0 and bandwidth_gb_s > 0")
        if table.empty:
            raise MissingDataError("No kernel's arithmetic can be told from its shapes. Capture with --level L1.")
        return plots.roofline(table, peak, e.info, ax)

    def _devices(self) -> int:
        return summary.count_devices(self._catalog.need("step_trace"))

    def _split(self) -> summary.Split:
        split = summary.split_per_step(self._catalog.need("step_trace"), self._catalog.info.steps)
        if split is None:
            raise MissingDataError(f"There is no step to plot. {coverage.NO_KERNELS}")
        return split
