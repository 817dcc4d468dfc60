"""`Profile`, the lazy facade over one capture, and the functions that open one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.device.hotspots import KernelFilter
from npuprof_nb.analysis.memory.allocations import at_peak
from npuprof_nb.api.reporting import all_notes, summarize, write_report
from npuprof_nb.api.selection import Selection
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.info import Info
from npuprof_nb.model.vocabulary import CATEGORIES
from npuprof_nb.readers.catalog import Catalog
from npuprof_nb.readers.formats import saved
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import Target, target_path
from npuprof_nb.views.pages import summary as summary_view

if TYPE_CHECKING:
    from npuprof_nb.api.plotting import Plots
    from npuprof_nb.views.widgets.explorer import Explorer
    from npuprof_nb.views.widgets.timeline import TimelineView


class Profile:
    """One capture of one process. Get it from `load`, `sample`, `record` or the magic.

    It displays as a summary. Each table is read when first asked for, and totals the whole capture. Each access gives
    a fresh copy: keep it in a variable to change it. Asking for what was not recorded raises `MissingDataError`.
    """

    def __init__(self, source: Source) -> None:
        self._catalog = Catalog(source)

    @property
    def info(self) -> Info:
        """What was captured: format, device, rank, versions, steps and level."""
        return self._catalog.info

    @property
    def notes(self) -> list[str]:
        """What is missing, skipped, repaired or not checked."""
        return all_notes(self._catalog, summarize(self._catalog))

    @property
    def kernels(self) -> pd.DataFrame:
        """One row for each kernel, collective and copy that ran on the device."""
        return self._copy("kernels")

    @property
    def op_statistic(self) -> pd.DataFrame:
        """Compute time by kernel type and core: the vendor's table, else derived from the kernels."""
        return self._copy("op_statistic")

    @property
    def step_trace(self) -> pd.DataFrame:
        """Each step's computing, communication and free time: the vendor's table, else derived from the kernels."""
        return self._copy("step_trace")

    @property
    def events(self) -> pd.DataFrame:
        """What the host did, nested: steps, modules, ranges, Python calls, operators and runtime calls."""
        return self._copy("events")

    @property
    def launches(self) -> pd.DataFrame:
        """For each kernel (its row in `kernels`), the id of the event that launched it."""
        return self._copy("launches")

    @property
    def operators(self) -> pd.DataFrame:
        """Each call of a host operator, with its host and device time."""
        return self._copy("operators")

    @property
    def api_statistic(self) -> pd.DataFrame:
        """Time in the calls of the device's runtime, by name."""
        return self._copy("api_statistic")

    @property
    def memory(self) -> pd.DataFrame:
        """Allocated and reserved memory over time. Components overlap, so never sum them."""
        return self._copy("memory")

    @property
    def component_memory(self) -> pd.DataFrame:
        """The memory that each part of CANN reserves, over time."""
        return self._copy("component_memory")

    @property
    def operator_memory(self) -> pd.DataFrame:
        """Each allocation, with the operator that made it and its lifetime."""
        return self._copy("operator_memory")

    @property
    def collectives(self) -> pd.DataFrame:
        """Each collective, with its transit, wait and idle time where those were recorded."""
        return self._copy("collectives")

    @property
    def links(self) -> pd.DataFrame:
        """The traffic between each pair of ranks."""
        return self._copy("links")

    @property
    def l2_cache(self) -> pd.DataFrame:
        """The L2 cache's hit and victim rate for each kernel."""
        return self._copy("l2_cache")

    @property
    def counters(self) -> pd.DataFrame:
        """Sampled counters of the device, such as its clock frequency."""
        return self._copy("counters")

    def hotspots(
        self, by: str = "type", top: int | None = None, *, category: str | None = None, name: str | None = None
    ) -> pd.DataFrame:
        """Compute kernels of the whole capture, grouped and sorted by their total time.

        Parameters
        ----------
        by
            ``type``, ``name``, ``shape``, ``category``, ``core``, ``module`` or ``source``.
        top
            Keep only this many rows. Shares stay those of all compute time.
        category, name
            Count only the kernels of this category, or whose name or type contains this text, in any case.

        Returns
        -------
        DataFrame
            The column named by `by`, then count, total_us, mean_us and share. By shape, `types` follows.
        """
        only = KernelFilter(
            None if category is None else choose("category", category, CATEGORIES), str(name) if name else None
        )
        return self._catalog.hotspots(by, top, only)

    def modules(self, instances: bool = False) -> pd.DataFrame:
        """Compute time by nn.Module: path, phase, calls, kernels, self_us and total_us.

        A path is class names joined by ``/``, so repeated layers fold. With `instances` each stays apart, and has its
        `attribute` where that was recorded. The row ``(outside modules)`` makes self_us sum to all compute time.
        """
        return self._catalog.analyses().modules(instances=instances)

    def gaps(self) -> pd.DataFrame:
        """Each stretch of free time: start_ns, duration_us, cause, operator, source, step and device."""
        return (
            self._catalog.analyses()
            .gaps[["start_ns", "duration_us", "cause", "operator", "source", "step", "device"]]
            .copy()
        )

    def efficiency(self, peak_tflops: float | None = None, peak_gb_s: float | None = None) -> pd.DataFrame:
        """For each kernel type and shape: count, total_us, bound, tflops, bandwidth_gb_s and peak_share.

        Give the chip's peak rates where the kit does not know them, or for kernels that are not 16-bit.
        """
        return self._catalog.analyses().efficiency(peak_of(self.info.device, peak_tflops, peak_gb_s))

    def peak_memory(self) -> pd.DataFrame:
        """The allocations alive at the peak, largest first, and an ``(untracked)`` row so that they sum to it."""
        return at_peak(self._catalog.analyses().memory, self._catalog.need("operator_memory"))

    def communication(self, by: str = "type") -> pd.DataFrame:
        """The collectives by ``type``, ``group`` or ``name``: exposed, transit, wait and idle time."""
        return communication(self._catalog.analyses().collectives, by)

    def advise(self) -> pd.DataFrame:
        """Findings, largest first: rule, at_stake_us (an upper bound, per step), finding, action and where.

        Rules that lacked their data are in `notes`, and in the result's ``attrs["not_checked"]``.
        """
        self._catalog.need("step_trace")
        advice = self._catalog.advice(quick=False)
        findings = advice.findings()
        findings.attrs["not_checked"] = advice.unchecked()
        return findings

    def select(self, steps: int | Iterable[int] | None = None, device: int | None = None) -> Profile:
        """A Profile of only these steps, by their ids, or only this device.

        Examples
        --------
        >>> sample().select(steps=[6, 7]).info.steps
        2
        """
        listed = None if steps is None else steps if isinstance(steps, Iterable) else [steps]
        ids = None if listed is None else sorted({whole_number("steps", step, 0) for step in listed})
        if ids == []:
            raise OptionError("steps is empty. Give at least one step id, or None for all.")
        return Profile(Selection(self._catalog, ids, None if device is None else whole_number("device", device, 0)))

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None) -> pd.DataFrame:
        """Run a DuckDB query over the tables, by name. `parameters` fill its ``?`` or ``$name`` places.

        Examples
        --------
        >>> sample().sql("SELECT count(*) AS n FROM kernels WHERE type = ?", ["MatMulV3"])["n"].item()
        81
        """
        from npuprof_nb.analysis.sql import run_sql  # DuckDB is slow to import.

        return run_sql(query, parameters, self._catalog.need)

    @property
    def plot(self) -> Plots:
        """The plots: breakdown, hotspots, steps, modules, memory, roofline and timeline."""
        from npuprof_nb.api.plotting import Plots  # matplotlib is slow to import.

        return Plots(self._catalog)

    def explore(self) -> Explorer:
        """Tabs to filter, group and sort with widgets. Its `table` is what is on screen, from its `code`."""
        from npuprof_nb.api.exploring import explorer  # ipywidgets is slow to import.

        return explorer(self)

    def timeline(self, *, python: bool = False) -> TimelineView:
        """A timeline to zoom and search in the cell. `python` adds the Python calls, where those were recorded."""
        from npuprof_nb.api.exploring import timeline_view

        return timeline_view(self._catalog, python=python)

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write one HTML file that stands alone.

        `redact` removes host names, user names, folders, addresses and environment values. File names and line
        numbers stay.
        """
        target = target_path(path, ".html", ".htm")
        return write_report((self._redacted() if redact else self)._catalog, target)

    def save(self, path: Target, redact: bool = False) -> Path:
        """Write every table to one ``.npuprof`` file, which `load` reopens. `redact` is as in `report`."""
        target = target_path(path, saved.SUFFIX)
        return saved.write((self._redacted() if redact else self)._catalog.source, target)

    def to_perfetto(self, path: Target) -> Path:
        """Write the host's events and the kernels as a trace for Perfetto: ``.json``, or ``.json.gz``."""
        from npuprof_nb.readers.formats.perfetto import writer

        target, catalog = target_path(path, ".json", ".json.gz"), self._catalog
        return writer.write(catalog.info, *catalog.analyses().timed(), catalog.source.host_step_us(), target)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, as ``npuprof summary --json`` prints it."""
        return summary_view.as_data(summarize(self._catalog))

    def __repr__(self) -> str:
        return summary_view.page(summarize(self._catalog)).as_text()

    def _repr_html_(self) -> str:
        return summary_view.page(summarize(self._catalog)).as_html()

    def _redacted(self) -> Profile:
        return Profile(redacted(self._catalog.source)[0])

    def _copy(self, name: str) -> pd.DataFrame:
        # From version 3, pandas copies on write, and a shallow copy is enough.
        return self._catalog.need(name).copy(deep=pd.__version__.startswith("2."))
