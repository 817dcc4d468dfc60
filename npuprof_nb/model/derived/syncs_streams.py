"""The work that was queued on each stream, and which kernel a wait at some instant would be for, or would hold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Integers
from npuprof_nb.model.timelines import end_ns

NONE = -1  # In place of a row, a stream or a device
LONG_AGO_NS = -(2**62)
STREAM = ["device", "stream"]
DEVICE = ["device"]
THREAD = ["process", "thread"]
# Old traces have whole microseconds, so that a start and a duration can each be rounded.
ROUNDING_NS = 1_000
# Profilers line the device's clock up with the host's to within this.
_MOST_CLOCK_ERROR_NS = 100_000
_MOST_DRIFT = 50e-6  # As a share of the time that passes
_UNNAMED_COMMUNICATION = -2  # The stream of collectives that name none


@dataclass(frozen=True)
class Queue:
    """The work of one stream or device, in the order of its launches.

    Attributes
    ----------
    key
        The device and the stream, or the device alone.
    processes
        Those that are known to have launched any of it.
    launched_ns
        When each piece was launched.
    last, done_ns
        For each number of pieces from 0, the kernel that was the last of so many to end, and when it did.
    """

    key: tuple[int, ...]
    processes: Integers
    launched_ns: Integers
    last: Integers
    done_ns: Integers

    def launched_before(self, instants: Integers) -> Integers:
        """Return how many pieces were launched before each instant."""
        return np.searchsorted(self.launched_ns, instants)

    def done_by(self, instants: Integers) -> Integers:
        """Return how many pieces had ended by each instant, together with all before them."""
        return np.searchsorted(self.done_ns[1:], instants, side="right")


class Work:
    """The kernels that have times, with the thread that launched each and when.

    `rows` has kernel, device, stream, window, process, thread, launcher, launched_ns, start_ns and end_ns, with NONE
    for what is unknown. `host_waits` are the calls in which the host waited, in order of their start.
    """

    def __init__(
        self, kernels: pd.DataFrame, events: pd.DataFrame, launches: pd.DataFrame, host_waits: pd.DataFrame
    ) -> None:
        self._kernel_count = len(kernels)
        rows = _with_launchers(_timed(kernels), events, launches, len(kernels))
        self.rows = _with_all_launch_times(rows, host_waits).sort_values(["launched_ns", "start_ns"], kind="stable")
        self._by_kernel: dict[str, Integers] = {}

    def of(self, kernel: Integers, column: str) -> Integers:
        """Return a column of `rows` for these kernels. For NONE, a time is LONG_AGO_NS and anything else is NONE."""
        if column not in self._by_kernel:
            values = np.full(self._kernel_count + 1, LONG_AGO_NS if column.endswith("_ns") else NONE)
            values[self.rows["kernel"].to_numpy()] = self.rows[column].to_numpy()
            self._by_kernel[column] = values
        return self._by_kernel[column][kernel]

    @cached_property
    def clock_error_ns(self) -> int:
        """How long after the host saw a kernel's end that end can seem to be.

        The device's clock is ahead by no more than the shortest time from a launch to its kernel's start, and then
        drifts.
        """
        launched = self.rows[self.rows["launcher"] != NONE]
        if launched.empty:
            return ROUNDING_NS
        shortest_ns = (launched["start_ns"] - launched["launched_ns"]).min()
        drift_ns = _MOST_DRIFT * (launched["end_ns"].max() - launched["start_ns"].min())
        return int(np.clip(abs(shortest_ns) + drift_ns, ROUNDING_NS, _MOST_CLOCK_ERROR_NS))

    def queues(self, keys: list[str], passed_on: pd.DataFrame | None = None) -> Iterator[Queue]:
        """Yield the queue of each STREAM or DEVICE.

        `passed_on` are waits of streams, each of which puts its awaited kernel into the queue of the stream that waits.
        """
        rows = self.rows[[*STREAM, "process", "kernel", "launched_ns"]]
        if passed_on is not None and len(passed_on):
            waits = passed_on.rename(columns={"awaited_kernel": "kernel", "issued_ns": "launched_ns"})
            rows = pd.concat([rows, waits[rows.columns]]).sort_values("launched_ns", kind="stable")
        kernel, process, launched_ns = (rows[column].to_numpy() for column in ("kernel", "process", "launched_ns"))
        for key, positions in rows.groupby(keys).indices.items():
            in_order = np.append(NONE, kernel[positions])
            ends = self.of(in_order, "end_ns")
            done_ns = np.maximum.accumulate(ends)
            last = in_order[np.maximum.accumulate(np.where(ends == done_ns, np.arange(len(ends)), 0))]
            processes = np.setdiff1d(pd.unique(process[positions]), [NONE])
            yield Queue(tuple(np.atleast_1d(key).tolist()), processes, launched_ns[positions], last, done_ns)

    def next_launch(self, waits: pd.DataFrame, keys: list[str]) -> Integers:
        """Return the first kernel that was launched after each wait was issued, on its STREAM or by its THREAD."""
        return self._nearest_launch(waits, keys, "forward")

    def previous_launch(self, waits: pd.DataFrame, keys: list[str]) -> Integers:
        """Return the last kernel that was launched before each wait was issued, on its STREAM or by its THREAD."""
        return self._nearest_launch(waits, keys, "backward")

    def _nearest_launch(self, waits: pd.DataFrame, keys: list[str], direction: str) -> Integers:
        order = np.argsort(waits["issued_ns"].to_numpy(), kind="stable")
        found = pd.merge_asof(
            waits[[*keys, "issued_ns"]].take(order),
            self.rows[[*keys, "launched_ns", "kernel"]],
            left_on="issued_ns",
            right_on="launched_ns",
            by=keys,
            direction=direction,
            allow_exact_matches=direction == "forward",
        )
        kernel = np.full(len(waits), NONE)
        kernel[order] = found["kernel"].fillna(NONE).to_numpy("int64")
        return kernel


def _timed(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the row, the stream and the times of each kernel that has times."""
    timed = kernels[[*STREAM, "window", "kind", "start_ns", "duration_us"]].dropna(subset=["start_ns", "duration_us"])
    stream = timed["stream"].to_numpy("int64", na_value=NONE)
    is_unnamed_communication = (stream == NONE) & timed["kind"].isin(["communication"]).to_numpy(bool)
    columns = {
        "kernel": timed.index.to_numpy("int64"),
        "device": timed["device"].to_numpy("int64", na_value=NONE),
        "stream": np.where(is_unnamed_communication, _UNNAMED_COMMUNICATION, stream),
        "window": timed["window"].to_numpy("int64", na_value=NONE),
        "start_ns": timed["start_ns"].to_numpy("int64"),
        "end_ns": end_ns(timed),
    }
    return pd.DataFrame(columns)


def _with_launchers(
    rows: pd.DataFrame, events: pd.DataFrame, launches: pd.DataFrame, kernel_count: int
) -> pd.DataFrame:
    """Add the event that launched each kernel, with its process, thread and start."""
    launcher_of_kernel = np.full(kernel_count, NONE)
    launcher_of_kernel[ancestry.positions(launches["kernel"])] = ancestry.positions(launches["event"])
    launcher = launcher_of_kernel[rows["kernel"].to_numpy()]

    def of_launcher(column: str) -> Integers:
        return events[column].array.take(launcher, allow_fill=True).to_numpy("int64", na_value=NONE)

    return rows.assign(
        launcher=launcher,
        process=of_launcher("process"),
        thread=of_launcher("thread"),
        launched_ns=of_launcher("start_ns"),
    )


def _with_all_launch_times(rows: pd.DataFrame, host_waits: pd.DataFrame) -> pd.DataFrame:
    """Give each kernel without a launcher the latest time at which it can have been launched.

    That is before it starts, before the wait of the host in which it starts, and before the next on its stream.
    """
    is_unlinked = rows["launcher"] == NONE
    if not is_unlinked.any():
        return rows
    rows = rows.sort_values("start_ns", ascending=False, kind="stable")
    start = rows["start_ns"].to_numpy()
    wait_start, wait_end = (np.append(LONG_AGO_NS, host_waits[column]) for column in ("start_ns", "end_ns"))
    latest_wait = np.searchsorted(wait_start, start, side="right") - 1
    latest_ns = np.where(start < wait_end[latest_wait], wait_start[latest_wait] - 1, start)
    rows["launched_ns"] = rows["launched_ns"].mask(is_unlinked, latest_ns)
    return rows.assign(launched_ns=rows["launched_ns"].mask(is_unlinked, rows.groupby(STREAM)["launched_ns"].cummin()))
