"""`Profile`, the lazy facade over one capture, and the functions that open one."""

from __future__ import annotations

import os
import warnings
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis import coverage, summary
from npuprof_nb.analysis.hotspots import derive_op_statistic, hotspots, hotspots_from_statistic
from npuprof_nb.analysis.step_trace import derive_step_trace
from npuprof_nb.errors import MissingDataError
from npuprof_nb.info import Info
from npuprof_nb.options import whole_number
from npuprof_nb.readers.ascend_tables import TYPES_INFERRED, read_table
from npuprof_nb.readers.locate import existing_path, open_source
from npuprof_nb.readers.samples import DEFAULT_SAMPLE, sample_path
from npuprof_nb.readers.source import Source
from npuprof_nb.tables import TABLES, conform
from npuprof_nb.views import summary as summary_view
from npuprof_nb.views import wording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DERIVED = {"op_statistic": derive_op_statistic, "step_trace": derive_step_trace}
_SUMMARY_HOTSPOTS = 8


class Profile:
    """One capture of one process. Get it from `load`, `sample`, `record` or the magic.

    It displays as a summary. Each table is read when first asked for, and totals the whole capture. You get a copy,
    which you may change. Asking for something that was not recorded raises `MissingDataError`.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self._derived: dict[str, pd.DataFrame] = {}

    @cached_property
    def info(self) -> Info:
        """What was captured: format, device, rank, versions, steps and level."""
        info = self._source.info()
        if info.steps is not None:
            return info
        steps = summary.count_steps(self._source.table("step_trace")) or summary.count_steps(self._find("kernels"))
        return replace(info, steps=steps)

    @property
    def notes(self) -> list[str]:
        """What is missing, skipped or repaired."""
        return list(self._summarize().notes)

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

    def hotspots(self, by: str = "type", top: int | None = None) -> pd.DataFrame:
        """Compute kernels of the whole capture, grouped and sorted by their total time.

        Parameters
        ----------
        by
            ``type``, ``name``, ``shape``, ``category`` or ``core``.
        top
            Keep only this many rows. Shares stay those of all compute time.

        Returns
        -------
        DataFrame
            The column named by `by`, then count, total_us, mean_us and share.
        """
        if self._find("kernels") is None and (statistic := self._find("op_statistic")) is not None:
            return hotspots_from_statistic(statistic, by, top)
        return hotspots(self._need("kernels"), by, top)

    @property
    def plot(self) -> Plots:
        """The plots: ``breakdown()``, ``hotspots()`` and ``steps()``."""
        return Plots(self)

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, as ``npuprof summary --json`` prints it."""
        return summary_view.as_data(self._summarize())

    def __repr__(self) -> str:
        return summary_view.as_text(self._summarize())

    def _repr_html_(self) -> str:
        return summary_view.as_html(self._summarize())

    def _find(self, name: str) -> pd.DataFrame | None:
        """A table from the files, else derived, else None. It is shared, so callers must not change it."""
        table = self._source.table(name)
        if table is None and name in _DERIVED and (kernels := self._source.table("kernels")) is not None:
            if name not in self._derived:
                self._derived[name] = _DERIVED[name](kernels)
            return self._derived[name]
        return table

    def _need(self, name: str) -> pd.DataFrame:
        table = self._find(name)
        if table is None:
            raise MissingDataError(f"{self._source.info().path} holds no {TABLES[name].holds}. {TABLES[name].remedy}")
        return table

    def _copy(self, name: str) -> pd.DataFrame:
        # From version 3, pandas copies on write, and a shallow copy is enough.
        return self._need(name).copy(deep=pd.__version__.startswith("2."))

    def _summarize(self) -> summary.Summary:
        info, kernels = self.info, self._find("kernels")
        notes = [] if kernels is None else coverage.kernel_notes(info, kernels)
        try:
            step_trace = self._find("step_trace")
        except MissingDataError as error:
            step_trace = None
            notes.append(str(error))
        statistic = self._find("op_statistic") if kernels is None else None
        if kernels is None:
            notes.append(coverage.NO_KERNELS if step_trace is None and statistic is None else coverage.NO_KERNEL_TABLE)
        host_step_us = self._source.host_step_us()
        absences = wording.absences(coverage.not_recorded(info, kernels, self._source.recorded()))
        return summary.Summary(
            info=info,
            devices=summary.count_devices(step_trace),
            kernel_counts=None if kernels is None else summary.count_kernels(kernels),
            split=None if step_trace is None else summary.split_per_step(step_trace, info.steps),
            steps=None if step_trace is None else summary.each_step(step_trace),
            host_step_us=host_step_us,
            hotspots=summary.hotspots_per_step(kernels, statistic, info.steps, top=_SUMMARY_HOTSPOTS),
            notes=[*self._source.notes(), *notes, *absences],
        )


class Plots:
    """The plots of a profile, per step. Each draws on `ax` or a new figure, and returns the matplotlib Axes."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    def breakdown(self, *, ax: Axes | None = None) -> Axes:
        """The mean step's computing, exposed communication and free time."""
        from npuprof_nb.views import plots

        return plots.breakdown(self._split(), self._profile.info, self._devices(), ax)

    def hotspots(self, by: str = "type", top: int | None = 10, *, ax: Axes | None = None) -> Axes:
        """The groups of compute kernels that take the most time. `by` and `top` are as in `Profile.hotspots`."""
        from npuprof_nb.views import plots

        profile = self._profile
        kernels = profile._find("kernels")
        statistic = profile._need("op_statistic") if kernels is None else None
        table = summary.hotspots_per_step(kernels, statistic, profile.info.steps, by, top)
        return plots.hotspots(table, profile.info, summary.count_devices(kernels), ax)

    def steps(self, *, ax: Axes | None = None) -> Axes:
        """The split of each step. Without step ids there is one bar, for the mean step or the whole capture."""
        from npuprof_nb.views import plots

        info, split = self._profile.info, self._split()
        table = summary.each_step(self._profile._need("step_trace"))
        labels = table["step"].astype(str).tolist()
        if table.empty:
            table = pd.DataFrame([asdict(split) | {"step_us": split.step_us}])
            labels = [f"{wording.basis(info)} (no step ids)"]
        return plots.steps(table, labels, "Time" if self._devices() == 1 else "Mean time per device", info, ax)

    def _devices(self) -> int:
        return summary.count_devices(self._profile._need("step_trace"))

    def _split(self) -> summary.Split:
        split = summary.split_per_step(self._profile._need("step_trace"), self._profile.info.steps)
        if split is None:
            raise MissingDataError(f"There is no step to plot. {coverage.NO_KERNELS}")
        return split


def load(path: str | os.PathLike[str], rank: int | None = None) -> Profile:
    """Open a profile. Nothing is written, and tables are read when first asked for.

    Parameters
    ----------
    path
        A capture's folder, a folder above it, or one of its files.
    rank
        Which rank to open, where `path` holds several.

    Examples
    --------
    >>> p = load("npu-profiling/20260115-093000")  # doctest: +SKIP
    >>> p.hotspots(top=5)  # doctest: +SKIP
    """
    return Profile(open_source(existing_path(path), None if rank is None else whole_number("rank", rank, 0)))


def sample(name: str = DEFAULT_SAMPLE) -> Profile:
    """A bundled profile with simulated figures: ``transformer`` (L2) or ``transformer-l0``."""
    return load(sample_path(name))


def _read(table: str, file: str | os.PathLike[str]) -> pd.DataFrame:
    notes: list[str] = []
    frame = conform(table, read_table(table, existing_path(file), notes.append))
    for note in notes:
        if note != TYPES_INFERRED:
            warnings.warn(note, stacklevel=3)
    return frame


def read_kernel_details(file: str | os.PathLike[str]) -> pd.DataFrame:
    """A kernel_details.csv or op_summary CSV, with the columns of `Profile.kernels`."""
    return _read("kernels", file)


def read_op_statistic(file: str | os.PathLike[str]) -> pd.DataFrame:
    """An op_statistic.csv, with the columns of `Profile.op_statistic`."""
    return _read("op_statistic", file)


def read_step_trace(file: str | os.PathLike[str]) -> pd.DataFrame:
    """A step_trace_time.csv, with the columns of `Profile.step_trace`."""
    return _read("step_trace", file)
