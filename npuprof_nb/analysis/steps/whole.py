"""The table of whole steps, from which every figure per step comes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis.steps import flaws, tiling
from npuprof_nb.analysis.steps.host import HostTimes
from npuprof_nb.analysis.steps.narrowing import span_us
from npuprof_nb.analysis.steps.vendor_steps import from_step_trace
from npuprof_nb.analysis.steps.work import UNKNOWN, measured
from npuprof_nb.model.columns import (
    INTEGER,
    REAL,
    TEXT,
    Flags,
    Integers,
    Values,
    factorized,
    reals_of,
    typed_frame,
    unknown,
    values_of,
)
from npuprof_nb.model.membership import among
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.model.timelines import end_ns

# The parts that add up to a step.
PARTS = ("computing_us", "exposed_communication_us", "free_us")
_BOUNDS = {"computing_us": "computing", "exposed_communication_us": "communication", "free_us": "idle"}
SERVING_PHASES = ("prefill", "mixed", "decode")
# The source of steps that nobody marked. The ids in other tables are not theirs.
INFERRED = "inferred"
_NO_ROW = -1
# What a row holds beside the public columns.
_PRIVATE_COLUMNS = {"window": INTEGER, "flaw": TEXT, "start_is_seen": "bool", "wait_us": REAL, "unrecorded_us": REAL}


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

    @property
    def bound(self) -> str:
        """What most of the step goes to: ``computing``, ``communication`` or ``idle``."""
        return _BOUNDS[self.largest]


@dataclass(frozen=True)
class Steps:
    """A profile's steps.

    `rows` is the table ``steps``, with each row's window, its flaw, whether its start was seen, and if it is inferred,
    its `wait_us` before its first kernel and its `unrecorded_us`.

    Unless `are_counted`, the number of steps is unknown, and the rows together are one whole. Where
    the steps are of several `phases`, the means are of one: the `chosen_phase`, or else that with the most time.
    """

    rows: pd.DataFrame
    are_counted: bool
    chosen_phase: str | None = None

    @classmethod
    def of_kernels(cls, work: pd.DataFrame, host: HostTimes, count: int | None) -> Steps:
        """Measure the steps on `work_of` the kernels. `count` is their number, for kernels without step ids."""
        work = tiling.with_unlinked_streams(tiling.with_marked_steps(work, host))
        if work.empty:
            return cls(_finished(_columns_of(conform("steps"))), are_counted=False)
        has_ids = bool((work["step"] != UNKNOWN).any())
        if has_ids:
            rows = measured(tiling.by_step_ids(work, host), work)
            rows["flaw"] = flaws.flaws(rows, host)
        else:
            if count is None and host.marks is not None:
                count = tiling.count_marked_steps(host.marks)
            rows = measured(tiling.evenly(work, host, count), work)
        return cls.of_rows(rows, are_counted=has_ids or count is not None)

    @classmethod
    def of_rows(cls, rows: pd.DataFrame, *, are_counted: bool) -> Steps:
        """Take the steps from rows of `tiling` that have been measured."""
        ids = {name: rows[name].astype(INTEGER) for name in ("device", "step")}
        known_ids = {name: each.mask(each == UNKNOWN).array for name, each in ids.items()}
        return cls(_finished(_columns_of(rows) | known_ids), are_counted)

    @classmethod
    def of_step_trace(cls, step_trace: pd.DataFrame, count: int | None, host_step_us: float | None = None) -> Steps:
        """Take the steps from the vendor's table. `count` is their number, for a table without step ids."""
        columns = from_step_trace(step_trace, count, host_step_us)
        return cls(_finished(columns), are_counted=count is not None or not pd.isna(columns["step"]).all())

    @classmethod
    def untimed(cls, kernels: pd.DataFrame | None, count: int | None) -> Steps:
        """List the steps of a profile without a timeline, so that its totals can be divided by them."""
        ids = conform("steps")[["device", "step"]]
        if kernels is not None:
            ids = kernels.loc[kernels["kind"] != "copy", ["device", "step"]].drop_duplicates()
        if ids["step"].notna().any():
            return cls(_finished(_columns_of(ids.dropna(subset="step"))), are_counted=True)
        devices = ids[["device"]].reset_index(drop=True).reindex(range(max(len(ids), 1)))
        rows = devices.loc[devices.index.repeat(count or 1)]
        return cls(_finished(_columns_of(rows)), are_counted=count is not None)

    @property
    def table(self) -> pd.DataFrame:
        """The public columns of the rows."""
        return self.rows[list(TABLES["steps"].columns)]

    @property
    def unrecorded_us(self) -> pd.Series:
        """For each row, the free time in which the device likely ran work from before the capture."""
        return self.rows.reindex(columns=["unrecorded_us"])["unrecorded_us"].astype("float64").fillna(0)

    def with_columns(self, **columns: object) -> Steps:
        """Return the same steps with other values in some columns."""
        return replace(self, rows=conform("steps", self.rows.assign(**columns)))

    @cached_property
    def _whole(self) -> pd.DataFrame:
        """The complete rows, or else the selected parts of complete ones, or else all on a used device."""
        is_complete = self.rows["complete"].to_numpy()
        if is_complete.all():
            return self.rows
        if is_complete.any():
            return self.rows[is_complete]
        if (is_cut := self._has_flaw(flaws.CUT)).any():
            return self.rows[is_cut]
        return self.rows[~self._has_flaw(flaws.UNUSED_DEVICE)]

    def _has_flaw(self, *some: str) -> Flags:
        return among(self.rows["flaw"], some)

    @cached_property
    def phases(self) -> list[str]:
        """The known phases of the whole steps, that with the most time first."""
        if self.rows["phase"].array.isna().all():
            return []
        return self._whole.groupby("phase")["step_us"].sum().sort_values(ascending=False).index.tolist()

    @property
    def phase(self) -> str | None:
        """The phase of the steps in the means, or None if that is unknown."""
        return self.chosen_phase or next(iter(self.phases), None)

    @cached_property
    def serves(self) -> bool:
        """Whether any whole step is one of prefill or decode."""
        return any(phase in SERVING_PHASES for phase in self.phases)

    @cached_property
    def averaged(self) -> pd.DataFrame:
        """The rows of which the means are taken: the whole steps, and in serving only those of one `phase`."""
        if self.serves:
            return self._whole[self._whole["phase"].isin([self.phase])]
        return self._whole

    @cached_property
    def in_any_phase(self) -> Steps:
        """The same steps, with all whole ones in the means."""
        return self.with_columns(phase=pd.NA) if self.serves else self

    @cached_property
    def are_inferred(self) -> bool:
        """Whether nobody marked the steps, so that only its time tells the step of a kernel."""
        return bool(among(self.rows["source"], [INFERRED]).any())

    @cached_property
    def has_ids(self) -> bool:
        """Whether each row is one step that was told from the others, so that their spread means something."""
        return not self.rows["step"].array.isna().all()

    @cached_property
    def devices(self) -> int:
        """The number of devices in the means."""
        codes, _ = factorized(self.averaged["device"])
        return max(len(np.unique(codes)), 1)

    @property
    def count(self) -> int | None:
        """The number of steps in the means, or None where that is unknown."""
        if not self.are_counted:
            return None
        return max(round(len(self.averaged) / self.devices), 1)

    @property
    def recorded(self) -> int | None:
        """The number of steps that have all of their kernels, whether or not all of their time was seen."""
        if self.count is None:
            return None
        unseen = int(self._has_flaw(flaws.START_UNSEEN, flaws.END_UNSEEN, flaws.WAITS_FOR_EARLIER_WORK).sum())
        return max(round(len(self._whole) / self.devices), 1) + round(unseen / self.devices)

    @property
    def divisor(self) -> int:
        """The number that turns a total over the `covered` rows of a table into a figure per step and device."""
        if not self.are_counted:
            return self.devices
        return max(len(self.averaged), 1)

    @property
    def divisor_of_all(self) -> float:
        """The same for a total of all compute kernels, which also holds those of the steps that are not whole."""
        averaged_us = self.averaged["computing_us"].sum()
        if not averaged_us:
            return self.divisor
        return self.divisor * self.rows["computing_us"].sum() / averaged_us

    @cached_property
    def split(self) -> Split | None:
        """The split of the mean step and device, or None if it has no time in it."""
        split = Split(**{part: _total(self.averaged[part]) / self.divisor for part in (*PARTS, "overlapped_us")})
        if split.step_us > 0:
            return split
        return None

    def on_device(self, device: int) -> Steps:
        """Return the steps of one device, which count however little it does."""
        rows = self.rows[self.rows["device"].isin([device])]
        flaw = rows["flaw"].mask(rows["flaw"].isin([flaws.UNUSED_DEVICE]))
        return replace(self, rows=rows.assign(flaw=flaw, complete=flaw.isna()))

    def each(self) -> pd.DataFrame:
        """Return each step that has an id: its split as a mean over devices, whether it is complete, and its phase."""
        used = self.rows[~self._has_flaw(flaws.UNUSED_DEVICE)]
        by_step = used.groupby("step")
        each = by_step[["step_us", *PARTS]].mean()
        return each.assign(complete=by_step["complete"].all(), phase=by_step["phase"].first()).reset_index()

    @cached_property
    def each_averaged(self) -> pd.DataFrame:
        """By its id, the split of each step in the means, as a mean over devices."""
        return self.averaged.groupby("step")[["step_us", *PARTS]].mean()

    def step_of(self, table: pd.DataFrame, time_column: str = "start_ns") -> pd.Series:
        """Return the step of each row of another table: its own id, or else that of the step in which it begins."""
        if "step" in table and not self.are_inferred:
            step = table["step"]
        else:
            step = pd.Series(index=table.index, dtype=INTEGER)
        lacks_id = step.array.isna()
        if not lacks_id.any() or time_column not in table or not self.has_ids:
            return step
        places = table.filter(["device", "window", time_column])[lacks_id]
        by_time = self.rows["step"].array.take(self._row_at(places, time_column), allow_fill=True)
        return step.fillna(pd.Series(by_time, index=places.index))

    def covers(self, table: pd.DataFrame, time_column: str = "start_ns") -> pd.Series:
        """Tell which rows of another table the figures per step cover: those of the `averaged` steps and devices."""
        is_covered = np.ones(len(table), bool)
        if self.has_ids:
            step = self.step_of(table, time_column).to_numpy("int64", na_value=UNKNOWN)
            if (step != UNKNOWN).any() or self._can_place(table, time_column):
                is_covered = np.isin(step, self._averaged_ids)
        if len(self._unused_devices) and "device" in table:
            is_covered &= ~table["device"].isin(self._unused_devices).to_numpy(bool)
        return pd.Series(is_covered, index=table.index)

    @cached_property
    def _averaged_ids(self) -> Integers:
        return self.averaged["step"].array.dropna().to_numpy("int64")

    @cached_property
    def _unused_devices(self) -> Integers:
        return self.rows["device"].array[self._has_flaw(flaws.UNUSED_DEVICE)].dropna().to_numpy("int64")

    def covered(self, table: pd.DataFrame, time_column: str = "start_ns") -> pd.DataFrame:
        """Return the rows that the figures per step cover. If that is all of them, the table is not copied."""
        is_covered = self.covers(table, time_column)
        if is_covered.all():
            return table
        return table[is_covered]

    def _can_place(self, table: pd.DataFrame, time_column: str) -> bool:
        """Return whether the rows of a table can be set against the steps in time."""
        return time_column in table and table[time_column].notna().any() and self.rows["start_ns"].notna().any()

    def _row_at(self, table: pd.DataFrame, time_column: str) -> Integers:
        """Return the position of the step under way at each row's time, on its device and in its window, or -1."""
        found = np.full(len(table), _NO_ROW)
        times = table[time_column].to_numpy("int64", na_value=np.iinfo("int64").min)
        timed = self.rows.assign(position=np.arange(len(self.rows))).dropna(subset="start_ns")
        for (device, window), steps in timed.groupby(["device", "window"], dropna=False):
            steps = steps.sort_values("start_ns", kind="stable")
            nearest = np.searchsorted(steps["start_ns"].to_numpy("int64"), times, side="right") - 1
            end = end_ns(steps.assign(duration_us=span_us(steps)))
            fits = (nearest >= 0) & (times < end[nearest]) & (found == _NO_ROW)
            for column, value in (("device", device), ("window", window)):
                if column in table and pd.notna(value):
                    fits &= (table[column] == value).fillna(True).to_numpy(bool)
            found[fits] = steps["position"].to_numpy()[nearest[fits]]
        return found


def _total(times_us: pd.Series) -> float:
    """Return the sum of the known times, or NaN if none is known."""
    values = reals_of(times_us)
    if np.isnan(values).all():
        return np.nan
    return float(np.nansum(values))


def _columns_of(rows: pd.DataFrame) -> dict[str, Values]:
    return {name: values_of(column).copy() for name, column in rows.items()}


def _finished(measured_columns: Mapping[str, Values]) -> pd.DataFrame:
    """Return the columns of measured rows as the table ``steps``, with its private columns."""
    dtypes = {**TABLES["steps"].columns, **_PRIVATE_COLUMNS}
    columns = {name: values for name, values in measured_columns.items() if name in dtypes}
    count = len(columns["device"])
    flaw = columns["flaw"] if "flaw" in columns else unknown(TEXT, count)
    if "step_us" in columns:
        is_unused = flaws.is_of_an_unused_device(columns["device"], columns["step_us"] - columns["free_us"])
        if is_unused.any():
            flaw = pd.Series(flaw, dtype=TEXT).mask(is_unused, flaws.UNUSED_DEVICE).array
    return typed_frame(
        {"start_is_seen": np.ones(count, bool), **columns, "flaw": flaw, "complete": pd.isna(flaw)}, dtypes, count
    )
