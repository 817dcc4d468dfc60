"""`Profile`, the lazy facade over one capture, and the functions that open one."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.device.communication import communication
from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.analysis.device.hotspots import KernelFilter
from npuprof_nb.analysis.memory.allocations import at_peak
from npuprof_nb.api.reporting import all_notes, summarize, write_report
from npuprof_nb.api.results import Results
from npuprof_nb.api.selection import Selection
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import PUBLIC_TABLES, TABLES
from npuprof_nb.model.vocabulary import CATEGORIES
from npuprof_nb.readers.formats import saved
from npuprof_nb.readers.redacted import redacted
from npuprof_nb.readers.source import Source
from npuprof_nb.support.output import HTML_SUFFIXES, Target, target_path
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
        self._results = Results(source)

    @property
    def info(self) -> Info:
        """What was captured: format, device, rank, versions, steps and level."""
        return self._results.info

    @property
    def notes(self) -> list[Note]:
        """What is missing, skipped, repaired or not checked."""
        return all_notes(self._results, summarize(self._results))

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> pd.DataFrame:
            """The tables, which are added below from their registry."""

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
        return self._results.hotspots(by, top, only)

    def modules(self, instances: bool = False) -> pd.DataFrame:
        """Compute time by nn.Module: path, phase, calls, kernels, self_us and total_us.

        A path is class names joined by ``/``, so repeated layers fold. With `instances` each stays apart, and has its
        `attribute` where that was recorded. The row ``(outside modules)`` makes self_us sum to all compute time.
        """
        return self._results.analyses().modules(instances=instances)

    def gaps(self) -> pd.DataFrame:
        """Each stretch of free time: start_ns, duration_us, cause, operator, source, step and device."""
        return (
            self._results.analyses()
            .gaps[["start_ns", "duration_us", "cause", "operator", "source", "step", "device"]]
            .copy()
        )

    def efficiency(self, peak_tflops: float | None = None, peak_gb_s: float | None = None) -> pd.DataFrame:
        """For each kernel type and shape: count, total_us, bound, tflops, bandwidth_gb_s and peak_share.

        Give the chip's peak rates where the kit does not know them, or for kernels that are not 16-bit.
        """
        return self._results.analyses().efficiency(peak_of(self.info.device, peak_tflops, peak_gb_s))

    def peak_memory(self) -> pd.DataFrame:
        """The allocations alive at the peak, largest first, and an ``(untracked)`` row so that they sum to it."""
        return at_peak(self._results.analyses().memory, self._results.catalog.table("operator_memory"))

    def communication(self, by: str = "type") -> pd.DataFrame:
        """The collectives by ``type``, ``group`` or ``name``: exposed, transit, wait and idle time."""
        return communication(self._results.analyses().collectives, by)

    def advise(self) -> pd.DataFrame:
        """Findings, largest first: rule, at_stake_us (an upper bound, per step), finding, action and where.

        Rules that lacked their data are in `notes`, and in the result's ``attrs["not_checked"]``.
        """
        self._results.catalog.table("step_trace")
        advice = self._results.advice(quick=False)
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
        return Profile(Selection(self._results, ids, None if device is None else whole_number("device", device, 0)))

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None) -> pd.DataFrame:
        """Run a DuckDB query over the tables, by name. `parameters` fill its ``?`` or ``$name`` places.

        Examples
        --------
        >>> sample().sql("SELECT count(*) AS n FROM kernels WHERE type = ?", ["MatMulV3"])["n"].item()
        81
        """
        from npuprof_nb.analysis.sql import run_sql  # DuckDB is slow to import.

        return run_sql(query, parameters, self._results.catalog.table)

    @property
    def plot(self) -> Plots:
        """The plots: breakdown, hotspots, steps, modules, memory, roofline and timeline."""
        from npuprof_nb.api.plotting import Plots  # matplotlib is slow to import.

        return Plots(self._results)

    def explore(self) -> Explorer:
        """Tabs to filter, group and sort with widgets. Its `table` is what is on screen, from its `code`."""
        from npuprof_nb.api.exploring import explorer  # ipywidgets is slow to import.

        return explorer(self)

    def timeline(self, *, python: bool = False) -> TimelineView:
        """A timeline to zoom and search in the cell. `python` adds the Python calls, where those were recorded."""
        from npuprof_nb.api.exploring import timeline_view

        return timeline_view(self._results, python=python)

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write one HTML file that stands alone.

        `redact` removes host names, user names, folders, addresses and environment values. File names and line
        numbers stay.
        """
        target = target_path(path, *HTML_SUFFIXES)
        return write_report((self._redacted() if redact else self)._results, target)

    def save(self, path: Target, redact: bool = False) -> Path:
        """Write every table to one ``.npuprof`` file, which `load` reopens. `redact` is as in `report`."""
        target = target_path(path, saved.SUFFIX)
        return saved.write((self._redacted() if redact else self)._results.source, target)

    def to_perfetto(self, path: Target) -> Path:
        """Write the host's events and the kernels as a trace for Perfetto: ``.json``, or ``.json.gz``."""
        from npuprof_nb.readers.formats.perfetto import writer

        target, results = target_path(path, ".json", ".json.gz"), self._results
        return writer.write(results.info, *results.analyses().timed(), results.source.host_step_us(), target)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, as ``npuprof summary --json`` prints it."""
        return summary_view.as_data(summarize(self._results))

    def __repr__(self) -> str:
        return summary_view.page(summarize(self._results)).as_text()

    def _repr_html_(self) -> str:
        return summary_view.page(summarize(self._results)).as_html()

    def _redacted(self) -> Profile:
        return Profile(redacted(self._results.source)[0])


def _table_attribute(name: str) -> property:
    """Return the property of `Profile` that gives a fresh copy of a table."""

    def copy_of_table(profile: Profile) -> pd.DataFrame:
        # From version 3, pandas copies on write, and a shallow copy is enough.
        return profile._results.catalog.table(name).copy(deep=pd.__version__.startswith("2."))

    table = TABLES[name]
    columns = textwrap.fill(f"Columns: {', '.join(table.columns)}.", width=100)
    absent = textwrap.fill(f"Raises MissingDataError if the profile holds no {table.holds}. {table.remedy}", width=100)
    return property(copy_of_table, doc=f"{table.description}\n\n{columns}\n\n{absent}")


for _name in PUBLIC_TABLES:
    setattr(Profile, _name, _table_attribute(_name))
