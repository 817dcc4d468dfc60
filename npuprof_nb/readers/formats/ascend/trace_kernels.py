"""An Ascend profile whose trace stands in for the CSV files: for the kernels, their steps, and the split."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from npuprof_nb.model.derived.step_marks import with_the_pauses_before
from npuprof_nb.model.derived.step_trace import derive_step_trace
from npuprof_nb.model.info import Info
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.formats.ascend.text_export import AscendText

# The column of ``step_trace`` for each name of a span in the vendor's Overlap Analysis.
_OVERLAP_COLUMNS = {
    "Computing": "computing_us",
    "Communication": "communication_us",
    "Communication(Not Overlapped)": "exposed_communication_us",
    "Free": "free_us",
}
_UNKNOWN_DEVICE = -1
# The vendor's spans and the kernels go through floats apart, so that one start can differ this much between them.
_TOLERANCE_NS = 2


class AscendTrace(AscendText):
    """The text files of a capture in which the trace gives what kernel_details.csv and step_trace_time.csv would."""

    def info(self) -> Info:
        """Return what the folder says of the capture, and whether the trace that gives the kernels ends early."""
        info = super().info()
        if "kernels" in self._files or self.is_slow("kernels") or self._trace is None:
            return info
        return replace(info, cut_off=self._trace.facts["cut_off"])

    def read(self, name: str) -> pd.DataFrame | None:
        """Read a table as `AscendText` does, and complete it from the trace's iterations and Overlap Analysis."""
        table = super().read(name)
        if name == "kernels" and "kernels" not in self._files:
            left_out.note_damage(self._from_trace("left_out"), self.note)
        if name == "kernels" and table is not None and table["step"].isna().all():
            return self._in_iterations(table)
        if name == "step_marks" and table is None:
            return with_the_pauses_before(self._from_trace("iterations"))
        if name == "step_trace" and table is None and not self.is_slow("kernels"):
            return self._vendors_split()
        return table

    def task_count(self) -> int:
        """Return how many kernels and collectives the trace itself has."""
        tasks = self._from_trace("tasks")
        if tasks is None:
            return 0
        return len(tasks)

    def _in_iterations(self, kernels: pd.DataFrame) -> pd.DataFrame:
        """Give each kernel the iteration of the graph in which it started, where the trace marks those."""
        iterations = self._from_trace("iterations")
        if iterations is None:
            return kernels
        start = kernels["start_ns"].to_numpy("int64", na_value=np.iinfo("int64").min)
        position = np.searchsorted(iterations["start_ns"].to_numpy("int64"), start, side="right") - 1
        position[start > end_ns(iterations)[position]] = -1
        return kernels.assign(step=iterations["step"].array.take(position, allow_fill=True))

    def _vendors_split(self) -> pd.DataFrame | None:
        """Return ``step_trace`` from the Overlap Analysis, unless the trace lacks it or may lack a part of it."""
        spans, kernels = self._from_trace("overlap"), self.table("kernels", missing_ok=True)
        if spans is None or kernels is None or kernels.empty or kernels["start_ns"].hasnans:
            return None
        if self._trace is None or self._trace.facts["cut_off"]:
            return None
        return _split_by_step(spans, kernels)


def _split_by_step(spans: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame | None:
    """Total the spans for each device and step. A span is of the step of the latest kernel to have started."""
    derived = derive_step_trace(kernels)
    if derived.empty:
        return None
    keys = ["device", "step"]
    kernels = kernels[[*keys, "start_ns", "duration_us"]].sort_values("start_ns")
    if spans["device"].isna().all() and kernels["device"].nunique() == 1:
        spans = spans.assign(device=kernels["device"].max())
    # Free time around the kernels lasts to the profiler's own tasks, and the vendor's table has none of it either.
    is_around = (spans["start_ns"] < kernels["start_ns"].min()) | (
        spans["start_ns"] + _TOLERANCE_NS >= end_ns(kernels).max()
    )
    spans = spans[~(is_around & (spans["name"] == "Free"))]
    spans = spans.assign(start_ns=spans["start_ns"] + _TOLERANCE_NS).sort_values("start_ns")
    placed = pd.merge_asof(_as_keys(spans), _as_keys(kernels[[*keys, "start_ns"]]), on="start_ns", by="device")
    placed["device"] = placed["device"].astype("Int64").mask(placed["device"] == _UNKNOWN_DEVICE)
    times = {
        column: placed["duration_us"].where(placed["name"] == name, 0) for name, column in _OVERLAP_COLUMNS.items()
    }
    totals = placed[keys].assign(**times).groupby(keys, dropna=False).sum().reset_index()
    steps = derived[[*keys, "bubble_us"]].merge(totals, on=keys)
    if len(steps) < len(derived):
        return None
    steps["step_us"] = steps["computing_us"] + steps["exposed_communication_us"] + steps["free_us"]
    steps["overlapped_us"] = (steps["communication_us"] - steps["exposed_communication_us"]).clip(lower=0)
    steps["stage_us"] = steps["step_us"] - steps["bubble_us"]
    return steps.round(3)


def _as_keys(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with a device and a start that `merge_asof` can match."""
    return rows.fillna({"device": _UNKNOWN_DEVICE}).astype({"device": "int64", "start_ns": "int64"})
