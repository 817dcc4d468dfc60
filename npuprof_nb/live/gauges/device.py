"""A card's own clock and its allocator. An event is read only once the card has passed it, so nothing waits for it."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from npuprof_nb.capture.backends import BACKENDS
from npuprof_nb.capture.backends.cards import fullest_card
from npuprof_nb.model.watching import UNKNOWN, StepRow

if TYPE_CHECKING:
    from npuprof_nb.live.gauges.waits import EventPair

# To read an event, torch_npu first lets its queue of launches run empty. So events are read in batches.
_READING_INTERVAL_NS = 100_000_000
_BATCH_STEPS = 64
# Beyond this many unread steps, the oldest go without a device time. A card has only so many events.
_MOST_PENDING_STEPS = 512
_NS_PER_MS = 1_000_000


class _Pending(NamedTuple):
    row: StepRow
    began: Any
    ended: Any
    waits: Sequence[EventPair]


class DeviceGauge:
    """Holds each step's row until its events can be read, and then hands it to `emit`, in order.

    Only `release` may be called from another thread than the loop's.
    """

    def __init__(self, devices: Any, card: int, emit: Callable[[StepRow], None]) -> None:
        self._devices = devices
        self._card = card
        self._emit = emit
        self._stream = devices.current_stream(card)
        self._spare_events: list[Any] = []
        self._pending: deque[_Pending] = deque()
        self._lock = threading.RLock()
        self._read_at_ns = 0
        self._retries = self._statistics().get("num_alloc_retries", 0)
        self._boundary = self._record(self._stream)

    @classmethod
    def of_the_model(cls, emit: Callable[[StepRow], None]) -> DeviceGauge | None:
        """Return the gauge of the card that holds most of this process's tensors, if any does. Asking opens none."""
        for name, backend in BACKENDS.items():
            devices = getattr(sys.modules.get("torch"), name, None)
            if backend.traits.has_device and devices is not None and devices.is_initialized():
                card = fullest_card(devices)
                if card is not None and not devices.is_current_stream_capturing():
                    return cls(devices, card, emit)
        return None

    def record_event(self) -> Any:
        """Record an event on the card's current stream and return it, or None while a graph is being captured."""
        return self._record(self._devices.current_stream(self._card))

    def _record(self, stream: Any) -> Any:
        if self._devices.is_current_stream_capturing():
            return None
        event = self._spare_events.pop() if self._spare_events else self._devices.Event(enable_timing=True)
        event.record(stream)
        return event

    def memory(self) -> tuple[int, int, bool]:
        """Return the bytes allocated and reserved, and whether the allocator has had to retry since the last call."""
        statistics = self._statistics()
        if not statistics:
            return UNKNOWN, UNKNOWN, False
        retries, self._retries = self._retries, statistics["num_alloc_retries"]
        sizes = [statistics[name]["all"]["current"] for name in ("allocated_bytes", "reserved_bytes")]
        return sizes[0], sizes[1], self._retries > retries

    def _statistics(self) -> dict[str, Any]:
        return self._devices.memory_stats_as_nested_dict(self._card)

    def end_step(self, row: StepRow, waits: Sequence[EventPair], now_ns: int) -> None:
        """Mark the end of a step on the card, and read the earlier steps if that is due."""
        with self._lock:
            began, self._boundary = self._boundary, None
            try:
                self._boundary = self._record(self._stream)
            finally:  # A fault must not lose the step.
                self._pending.append(_Pending(row, began, self._boundary, waits))
            if now_ns - self._read_at_ns >= _READING_INTERVAL_NS or len(self._pending) % _BATCH_STEPS == 0:
                self._read_at_ns = now_ns
                self.read()

    def read(self) -> None:
        """Hand on the steps that the card has finished."""
        if self._devices.is_current_stream_capturing():  # Asking about an event would spoil the capture.
            return
        with self._lock:
            self._stream = self._devices.current_stream(self._card)
            while self._pending:
                step = self._pending[0]
                events = [step.began, step.ended, *(last for _, last in step.waits)]
                if all(event is not None and event.query() for event in events):
                    row = _timed(step)
                    self._spare_events += [step.began, *(event for pair in step.waits for event in pair)]
                elif any(event is None for event in events) or len(self._pending) > _MOST_PENDING_STEPS:
                    row = _untimed(step)
                else:
                    return
                self._pending.popleft()
                self._emit(row)

    def release(self) -> None:
        """Hand on all steps that are held, without a device time. It does nothing while the loop is in the gauge."""
        if self._lock.acquire(blocking=False):
            try:
                while self._pending:
                    self._emit(_untimed(self._pending.popleft()))
            finally:
                self._lock.release()


def _timed(step: _Pending) -> StepRow:
    row = step.row._replace(device_ns=_between(step.began, step.ended))
    if not step.waits:
        return row
    return row._replace(wait_ns=max(row.wait_ns, sum(_between(*pair) for pair in step.waits)))


def _untimed(step: _Pending) -> StepRow:
    return step.row._replace(wait_ns=UNKNOWN) if step.waits else step.row


def _between(first: Any, last: Any) -> int:
    """Return the nanoseconds between two events, or UNKNOWN if the card has given no time."""
    elapsed_ms = first.elapsed_time(last)
    return round(elapsed_ms * _NS_PER_MS) if elapsed_ms > 0 else UNKNOWN
