"""Reading all gauges as a step ends."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter_ns, thread_time_ns
from typing import TYPE_CHECKING, Any

from npuprof_nb.capture.backends.base import has_process_group, world_size
from npuprof_nb.live.gauges.device import DeviceGauge
from npuprof_nb.live.gauges.host import HostGauges
from npuprof_nb.model.watching import UNKNOWN, Mark, StepRow

if TYPE_CHECKING:
    from npuprof_nb.live.gauges.loop import LoopGauges
    from npuprof_nb.live.gauges.waits import EventPair, WaitGauge

# Memory is read at each of the first steps. From then on, at most this often on the host and on the device.
_FIRST_STEPS = 100
_HOST_MEMORY_INTERVAL_NS = 2_000_000
_DEVICE_MEMORY_INTERVAL_NS = 20_000_000
# No compilation is quicker.
_SHORTEST_COMPILATION_NS = 10_000_000


class Meter:
    """Makes a row of each step and hands it to `emit`: at once, or on a device as soon as its events can be read.

    If the device's gauge fails, `on_device_fault` is told and the steps go on without it.

    Attributes
    ----------
    current
        The number of the step that is under way, and when it began by `perf_counter_ns`.
    """

    def __init__(self, emit: Callable[[StepRow], None], on_device_fault: Callable[[Exception], None]) -> None:
        self._emit = emit
        self._on_device_fault = on_device_fault
        self._hooks = ExitStack()
        self._host = HostGauges()
        self._loop: LoopGauges | None = None
        self._waits: WaitGauge | None = None
        self._device: DeviceGauge | None = None
        self._has_device_failed = False
        self._marks = 0
        self._graphs = 0
        self._count_graphs: Callable[[], int] = int
        self._host_read_ns = self._device_read_ns = 0
        self._epoch_ns = time.time_ns() - perf_counter_ns()
        self._totals = (0, 0, 0)
        self.current = (0, perf_counter_ns())

    def start(self, *, has_torch: bool) -> None:
        """Put the gauges in place, and begin step 0."""
        self._hooks.enter_context(self._host.measuring())
        if has_torch:
            from npuprof_nb.capture.compilations import graphs_compiled
            from npuprof_nb.capture.torch_patches import never_compiled
            from npuprof_nb.live.gauges.loop import LoopGauges

            never_compiled(HostGauges.on_collection)
            self._loop = LoopGauges(self._hooks)
            self._count_graphs = graphs_compiled
            self._graphs = graphs_compiled()
            self.look_around()
        self._totals = (self._host.gc_ns, thread_time_ns(), self._host.preempted_ns())
        self.current = (0, perf_counter_ns())

    def stop(self) -> None:
        """Take the gauges off, and hand on the steps that are held."""
        try:
            self.read_device()
            self.release()
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Take the gauges off."""
        self._device = None
        self._hooks.close()

    def look_around(self) -> None:
        """Add the gauges for what the program has set up meanwhile: a job, a card, or a library for saving."""
        if self._loop is None:
            return
        self._loop.look_for_savers()
        if self._waits is None and has_process_group() and (world_size() or 1) > 1:
            from npuprof_nb.live.gauges.waits import WaitGauge

            self._waits = WaitGauge(self._hooks)
        if self._device is None and not self._has_device_failed:
            self._device = self._guarded(DeviceGauge.of_the_model, self._emit)
        if self._waits and self._device:
            self._waits.record_event = self._record_event

    @property
    def marks(self) -> int:
        """What has happened so far in the current step."""
        return self._marks | (self._loop.marks if self._loop else 0)

    @property
    def is_waiting_for_ranks(self) -> bool:
        """Whether the loop is within a collective."""
        return self._waits is not None and self._waits.is_waiting

    def mark(self, mark: Mark) -> None:
        """Mark the current step."""
        self._marks |= int(mark)

    def since_epoch(self, counter_ns: int) -> int:
        """Return a moment of `perf_counter_ns` as the time since the epoch."""
        return self._epoch_ns + counter_ns

    def end_step(self) -> int:
        """End the current step, and return its length on the host in nanoseconds."""
        now = perf_counter_ns()
        step, began = self.current
        self.current = (step + 1, now)
        step_ns = max(now - began, 1)
        gc_before, cpu_before, preempted_before = self._totals
        gc_ns, cpu_ns, preempted_ns = self._totals = (self._host.gc_ns, thread_time_ns(), self._host.preempted_ns())
        marks, self._marks = self._marks, 0
        data_ns = wait_ns = allocated = reserved = host_bytes = UNKNOWN
        waits: list[EventPair] = []
        if loop := self._loop:
            data_ns, marks = loop.data_ns, marks | loop.marks
            loop.data_ns, loop.marks = min(data_ns, 0), 0
        if self._waits:
            wait_ns, waits = self._waits.end_step(step + 1)
        if step_ns > _SHORTEST_COMPILATION_NS and self._has_compiled():
            marks |= Mark.COMPILED
        if step < _FIRST_STEPS or now - self._host_read_ns >= _HOST_MEMORY_INTERVAL_NS:
            self._host_read_ns = now
            host_bytes = self._host.host_bytes()
        if self._device and (step < _FIRST_STEPS or now - self._device_read_ns >= _DEVICE_MEMORY_INTERVAL_NS):
            self._device_read_ns = now
            allocated, reserved, has_retried = self._guarded(self._device.memory) or (UNKNOWN, UNKNOWN, False)
            if has_retried:
                marks |= Mark.ALLOCATOR_RETRY
        row = StepRow(
            step,
            self._epoch_ns + began,
            step_ns,
            UNKNOWN,
            data_ns,
            gc_ns - gc_before,
            wait_ns,
            cpu_ns - cpu_before,
            UNKNOWN if preempted_ns == UNKNOWN else preempted_ns - preempted_before,
            allocated,
            reserved,
            host_bytes,
            marks,
        )
        if self._device:
            self._guarded(self._device.end_step, row, waits, now)
        else:
            self._emit(row)
        return step_ns

    def restart(self) -> None:
        """Make the current step step 0."""
        self.release()
        self.current = (0, self.current[1])

    def read_device(self) -> None:
        """Hand on the steps that the device has finished. Only the loop's thread may ask."""
        if self._device:
            self._guarded(self._device.read)

    def release(self) -> None:
        """Hand on the steps that are held for their device time, without it. Any thread may ask."""
        if device := self._device:
            device.release()

    def _has_compiled(self) -> bool:
        before, self._graphs = self._graphs, self._count_graphs()
        return self._graphs > before

    def _record_event(self) -> Any:
        return self._device and self._guarded(self._device.record_event)

    def _guarded(self, ask_the_device: Callable[..., Any], *arguments: Any) -> Any:
        """Return the device's answer. If it fails, give the gauge up and return None."""
        try:
            return ask_the_device(*arguments)
        except Exception as error:
            self.release()
            self._device = None
            self._has_device_failed = True
            self._on_device_fault(error)
            return None
