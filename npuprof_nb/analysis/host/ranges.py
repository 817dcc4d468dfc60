"""Time by the user's own ranges. A kernel belongs to the ranges in which it was launched, however late it runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.analysis import stretches
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.host.launching_threads import THREAD, launches_by_thread
from npuprof_nb.analysis.host.range_calls import no_ranges, range_calls
from npuprof_nb.analysis.steps.host import CLOCK_TOLERANCE_US, NO_EVENT, Launches, events_named
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model import intervals
from npuprof_nb.model.columns import Integers, typed_columns, with_columns
from npuprof_nb.model.intervals import spread
from npuprof_nb.model.timelines import spans

_COLUMNS = typed_columns("name calls host_us device_us free_us", integers="calls")
# vLLM gives each step's range another name, so these are listed last.
_MARK_OF_AN_ENGINE = re.compile(r"step\[[A-Z_]+ |execute_.*context_\d")
_REPLAYS_A_GRAPH = r"GraphLaunch|^aclmdl(?:RI)?Execute|ModelExecute"
# Up to this share of the compute time, kernels without a known launch are a trifle.
_UNLINKED_SHARE = 0.05
# Ranges that overlap each count the same kernels. So many pairs of a range and a kernel are handled at once.
_PAIRS_AT_ONCE = 2_000_000
# One wait of a queued kernel is in doubt from this length, and this share of the device's time.
_LONG_WAIT_NS = 1_000_000
_LONG_WAIT_SHARE = 0.25
_NEVER = np.iinfo("int64").max


def ranges(analyses: Analyses) -> pd.DataFrame:
    """Return the name, calls, host_us, device_us and free_us of each of the user's ranges, longest first."""
    all_calls = range_calls(analyses)
    calls = all_calls[all_calls["is_users"]]
    if calls.empty:
        raise no_ranges(analyses.stated)
    codes, names = pd.factorize(calls["name"])
    calls = calls.assign(name=codes)
    outermost = stretches.merged(calls, ["name", *THREAD])
    table = pd.DataFrame({"name": names, "calls": np.bincount(codes), "host_us": _total_us(outermost)})

    launched = Launched.of(analyses, all_calls)
    if launched is not None:
        times = pd.concat([launched.times(part) for part in launched.in_parts(outermost)])
        table = table.join(times.drop(launched.unknown(calls)))
    table = with_columns(table, _COLUMNS)
    is_mark = [bool(_MARK_OF_AN_ENGINE.match(name)) for name in names]
    order = np.lexsort((-table[["host_us", "device_us"]].max(axis=1), is_mark))
    return table.take(order).reset_index(drop=True)


def _total_us(rows: pd.DataFrame) -> pd.Series:
    """Return by name the total length of stretches."""
    return (rows["end"] - rows["start"]).groupby(rows["name"]).sum() / 1000


@dataclass(frozen=True)
class Launched:
    """What the calls of ranges launched.

    Its methods take calls with a name, process, thread, start and end. `by_thread` is `launches_by_thread`.
    """

    analyses: Analyses
    launches: Launches
    by_thread: pd.DataFrame

    @classmethod
    def of(cls, analyses: Analyses, all_calls: pd.DataFrame) -> Launched | None:
        """Return it for the `range_calls` of a profile, or None if its kernels lack their launches or their times."""
        launches = analyses.launches
        if launches is None or launches.kernels["start_ns"].hasnans:
            return None
        calls = all_calls[all_calls["is_users"]]
        by_thread = launches_by_thread(launches, calls, queues=analyses.backend.runs_on_cann)
        return cls(analyses, launches, by_thread.sort_values(THREAD, kind="stable", ignore_index=True))

    @property
    def clocks_agree(self) -> bool:
        """Whether the host's times can be set against the device's."""
        return self.launches.clock_lead_us <= CLOCK_TOLERANCE_US

    def tasks(self, calls: pd.DataFrame) -> tuple[Integers, Integers]:
        """Return pairs of a call's position and the row of a kernel or a copy that it launched."""
        row, call = spread(*self._rows_of(calls))
        return call, self.by_thread["kernel"].to_numpy()[row]

    def kernels(self, calls: pd.DataFrame) -> pd.DataFrame:
        """Return the device, start and end of each call's kernels but for copies, with the `call` as a position."""
        call, task = self.tasks(calls)
        work = self.analyses.work[["device", "start", "end"]]
        position = np.full(len(self.launches.kernels), -1)
        position[work.index] = np.arange(len(work))
        is_work = position[task] >= 0
        return work.take(position[task[is_work]]).assign(call=call[is_work])

    def _rows_of(self, calls: pd.DataFrame) -> tuple[Integers, Integers]:
        """Return for each call the first row of `by_thread` that lies in it, and the row after the last."""
        first, stop = np.zeros((2, len(calls)), "int64")
        for thread, at in calls.groupby(THREAD).indices.items():
            if (rows := self._rows_by_thread.get(thread)) is not None:
                times = self.by_thread["time"].to_numpy()[rows]
                first[at] = rows[0] + np.searchsorted(times, calls["start"].to_numpy()[at])
                stop[at] = rows[0] + np.searchsorted(times, calls["end"].to_numpy()[at])
        return first, stop

    @cached_property
    def _rows_by_thread(self) -> dict[tuple[int, int], Integers]:
        return self.by_thread.groupby(THREAD).indices

    def in_parts(self, calls: pd.DataFrame) -> list[pd.DataFrame]:
        """Split calls by their names into parts whose kernels fit in memory."""
        first, stop = self._rows_of(calls)
        part_of_name = np.bincount(calls["name"], stop - first).cumsum() // _PAIRS_AT_ONCE
        return [part for _, part in calls.groupby(part_of_name[calls["name"]])]

    def times(self, calls: pd.DataFrame) -> pd.DataFrame:
        """Return by name the time for which the calls' kernels ran, and that for which the device was free."""
        kernels = self.kernels(calls)
        named = kernels.assign(name=calls["name"].to_numpy()[kernels["call"]])
        device_us = _total_us(stretches.merged(named, ["name", "device"]))
        table = pd.DataFrame({"device_us": device_us.reindex(calls["name"].unique(), fill_value=0.0)})
        if not self.clocks_agree:
            return table
        turns = self.turns(calls, kernels)
        free_us = pd.Series(self._free_ns(turns)).groupby(turns["name"]).sum() / 1000
        is_in_doubt = table.index.isin(stretches.clipped(turns, self._doubtful_waits)["name"])
        return table.assign(free_us=free_us.reindex(table.index, fill_value=0.0).mask(is_in_doubt))

    def turns(self, calls: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
        """Return when it was each name's turn on each device: name, device, start and end, without overlaps.

        As with a step, a turn starts at the later of the call's start and the end of what was launched before, and
        ends at the later of the call's end and that of its own `kernels`. A call without any has its turn on the
        device for which its process launched most.
        """
        own = kernels.groupby(["call", "device"]).agg(first=("start", "min"), last=("end", "max")).reset_index()
        idle = np.setdiff1d(np.arange(len(calls)), own["call"])
        usual = self._usual_devices.reindex(calls["process"].to_numpy()[idle], fill_value=self._usual_device)
        own = pd.concat([own, pd.DataFrame({"call": idle, "device": usual.to_numpy(), "first": _NEVER, "last": 0})])
        turns = calls[["name", "start", "end"]].take(own["call"]).assign(device=own["device"].to_numpy())
        start, end = own["first"].to_numpy(), own["last"].to_numpy()
        if self.clocks_agree:
            start = np.minimum(start, np.maximum(turns["start"].to_numpy(), self._earlier_work_ends(turns)))
            end = np.maximum(end, turns["end"].to_numpy())
        turns = turns.assign(start=start, end=end)
        return stretches.merged(turns[turns["end"] > turns["start"]], ["name", "device"])

    @cached_property
    def _usual_devices(self) -> pd.Series:
        """By process, the device for which it launched the most kernels."""
        device = self.launches.kernels["device"].to_numpy("int64", na_value=UNKNOWN)
        devices = self.by_thread[["process"]].assign(device=device[self.by_thread["kernel"]])
        return devices.value_counts().reset_index().drop_duplicates("process").set_index("process")["device"]

    @property
    def _usual_device(self) -> int:
        """The device of a process that launched nothing: another's, or else the first that has steps."""
        return int(next(iter([*self._usual_devices, *self.analyses.basis.rows["device"].dropna()]), UNKNOWN))

    def _earlier_work_ends(self, turns: pd.DataFrame) -> Integers:
        """Return when each row's device was done with all that was launched before the row's start, or 0."""
        work = self.analyses.work
        # A kernel without a known launch was launched by the time that it starts.
        began = self.launches.began_ns.to_numpy("int64", na_value=_NEVER)[work.index]
        work = work[["device", "start", "end"]].assign(began=np.minimum(began, work["start"]))
        ends = np.zeros(len(turns), "int64")
        for device, at in turns.groupby("device").indices.items():
            own = work[work["device"] == device]
            queued = own.sort_values("began")
            reach = np.maximum.accumulate(np.append(self._unrecorded_work_end(own), queued["end"]))
            ends[at] = reach[np.searchsorted(queued["began"].to_numpy(), turns["start"].to_numpy()[at])]
        return ends

    def _unrecorded_work_end(self, work: pd.DataFrame) -> int:
        """Return when a device's first kernel starts if that was long queued behind unrecorded work, and else 0."""
        if self.analyses.is_selection:
            return 0
        first = work.iloc[:1]
        began, start = first["began"].to_numpy(), first["start"].to_numpy()
        was_queued = self.launches.was_queued(self.launches.event_of_kernel[first.index], began, start)
        return int(start[was_queued & (start - began > _LONG_WAIT_NS)].max(initial=0))

    @cached_property
    def _doubtful_waits(self) -> pd.DataFrame:
        """The device, start and end of each wait of a queued kernel in which unrecorded work may have run."""
        waits = [pd.DataFrame(columns=["device", "start", "end"], dtype="int64")]
        if not self.analyses.backend.has_device:
            return waits[0]
        for device, work in self.analyses.work.groupby("device"):
            start, end = work["start"].to_numpy(), work["end"].to_numpy()
            length_ns, _ = intervals.gaps(start, end)
            least_ns = max(_LONG_WAIT_NS, _LONG_WAIT_SHARE * (end.max() - start[0]))
            at = 1 + np.flatnonzero(length_ns > least_ns)
            began = start[at] - length_ns[at - 1]
            queued = self.launches.was_queued(self.launches.event_of_kernel[work.index[at]], began, start[at])
            long = pd.DataFrame({"device": device, "start": began, "end": start[at]})[queued]
            waits.append(long[self._free_ns(long) > least_ns])
        return pd.concat(waits, ignore_index=True)

    def _free_ns(self, turns: pd.DataFrame) -> Integers:
        """Return for how long no kernel ran in each turn. A selection lacks some kernels, so its gaps tell that."""
        free_ns = np.zeros(len(turns), "int64")
        for device, at in turns.groupby("device").indices.items():
            own = turns.iloc[at]
            if self.analyses.is_selection:
                gaps = self.analyses.gaps[self.analyses.gaps["device"].fillna(UNKNOWN) == device]
                start, end = spans(gaps.sort_values("start_ns"))
                free_ns[at] = stretches.covered(own, pd.DataFrame({"start": start, "end": end}))
            else:
                work = self.analyses.work[self.analyses.work["device"] == device]
                free_ns[at] = own["end"] - own["start"] - stretches.covered(own, work)
        return free_ns

    def unknown(self, calls: pd.DataFrame) -> np.ndarray:
        """Return the names whose kernels cannot be told, since their calls are not placed or launches are unknown.

        Where graphs were replayed, the kernels without a launch are taken to be theirs.
        """
        is_unknown = ~calls["is_placed"].to_numpy(bool)
        if self._unlinked_share() > _UNLINKED_SHARE:
            start, _ = spans(events_named(self.launches.events[["name", "start_ns", "duration_us"]], _REPLAYS_A_GRAPH))
            replays = pd.DataFrame({"start": start, "end": start + 1})
            is_unknown |= replays.empty | (stretches.covered(calls, replays) > 0)
        return calls.loc[is_unknown, "name"].unique()

    def _unlinked_share(self) -> float:
        """Return the share of the compute time whose launch is unknown, but for what was queued before the capture."""
        work = self.analyses.work
        is_linked = pd.Series(self.launches.event_of_kernel[work.index] != NO_EVENT, index=work.index)
        if is_linked.all():
            return 0.0
        streams = is_linked.groupby([work["device"], work["window"], work["stream"]])
        was_queued = ~streams.cummax() & streams.transform("any")
        length = (work["end"] - work["start"]) * work["is_compute"]
        return float(length[~is_linked & ~was_queued].sum() / max(length.sum(), 1))
