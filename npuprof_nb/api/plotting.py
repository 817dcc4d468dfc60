"""`Profile.plot`: gathers the figures for each plot."""

from __future__ import annotations

from dataclasses import asdict

import pandas as pd
from matplotlib.axes import Axes

from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.analysis.steps import summary
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import number_within, whole_number
from npuprof_nb.views import wording
from npuprof_nb.views.plots import profile_plots, timeline_plot


class Plots:
    """The plots of a profile, per step. Each draws on `ax` or a new figure, and returns the matplotlib Axes."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._analyses = results.analyses

    def breakdown(self, *, ax: Axes | None = None) -> Axes:
        """The mean step's computing, exposed communication and free time."""
        return profile_plots.breakdown(self._analyses().split, self._results.info, self._devices(), ax)

    def hotspots(self, by: str = "type", top: int | None = 10, *, ax: Axes | None = None) -> Axes:
        """The groups of compute kernels that take the most time. `by` and `top` are as in `Profile.hotspots`."""
        table, results = self._results.hotspots_per_step(by, top), self._results
        return profile_plots.hotspots(
            table,
            results.info,
            summary.count_devices(results.catalog.without_waiting.table("kernels", missing_ok=True)),
            ax,
        )

    def steps(self, *, ax: Axes | None = None) -> Axes:
        """The split of each step. Without step ids there is one bar, for the mean step or the whole capture."""
        info, split = self._results.info, self._analyses().split
        table = summary.each_step(self._results.catalog.table("step_trace"))
        labels = table["step"].astype(str).tolist()
        if table.empty:
            table = pd.DataFrame([asdict(split) | {"step_us": split.step_us}])
            labels = [f"{wording.basis(info)} (no step ids)"]
        return profile_plots.steps(table, labels, "Time" if self._devices() == 1 else "Mean time per device", info, ax)

    def modules(self, top: int = 12, *, ax: Axes | None = None) -> Axes:
        """The modules with the most compute time of their own, forward and backward."""
        analyses = self._analyses()
        table = analyses.modules(stepped=True)
        own = table.pivot(index="path", columns="phase", values="self_us").fillna(0) / analyses.divisor
        own = own.loc[own.sum(axis=1).loc[lambda total: total > 0].nlargest(whole_number("top", top, 1)).index]
        return profile_plots.modules(own, analyses.info, self._devices(), ax)

    def memory(self, *, ax: Axes | None = None) -> Axes:
        """Allocated against reserved memory, over the whole capture."""
        analyses = self._analyses()
        if analyses.memory.empty:
            raise MissingDataError("Memory was recorded, but nothing was allocated during the capture.")
        starts = (
            analyses.step_starts()
            if self._results.catalog.table("kernels", missing_ok=True) is not None
            else pd.Series(dtype="int64")
        )
        return profile_plots.memory(analyses.memory, starts, analyses.info, ax)

    def roofline(
        self, peak_tflops: float | None = None, peak_gb_s: float | None = None, *, ax: Axes | None = None
    ) -> Axes:
        """Achieved TFLOP/s against FLOP per byte. The peaks are as in `Profile.efficiency`."""
        analyses = self._analyses()
        peak = peak_of(analyses.info.device, peak_tflops, peak_gb_s)
        table = analyses.efficiency(peak).query("tflops > 0 and bandwidth_gb_s > 0")
        if table.empty:
            raise MissingDataError("No kernel's arithmetic can be told from its shapes. Capture with --level L1.")
        return profile_plots.roofline(table, peak, analyses.info, ax)

    def timeline(
        self,
        start_us: float | None = None,
        end_us: float | None = None,
        *,
        python: bool = False,
        ax: Axes | None = None,
    ) -> Axes:
        """The host's events above the device's streams, between two times that count from the first event."""
        lanes = Lanes(self._analyses(), python=python)
        start = 0 if start_us is None else number_within("start_us", start_us, 0, lanes.length_ns / 1000) * 1000
        end = lanes.length_ns if end_us is None else number_within("end_us", end_us, 0, float("inf")) * 1000
        if end <= start:
            raise OptionError("end_us must be later than start_us.")
        return timeline_plot.draw(lanes, start, end, self._results.info, ax)

    def _devices(self) -> int:
        return summary.count_devices(self._results.catalog.table("step_trace"))
