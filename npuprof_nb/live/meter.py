"""Reading all gauges as a step ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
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

# Memory is read at each of the first steps, at every few from then on, and at any that is slower than the one before.
_FIRST_STEPS = 128
_MEMORY_STEPS = 4
_SLOWER = 1.25
# No compilation is quicker, and no emptying of the allocator's cache.
_SHORTEST_UPSET_NS = 2_000_000
# A thread that has been off its core for less is not asked why. That time then counts for a later step.
_SHORTEST_PREEMPTION_NS = 100_000
_NO_SIZES = (UNKNOWN, UNKNOWN, UNKNOWN)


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
        self._epoch_ns = time.time_ns() - perf_counter_ns()
        self._cpu_total_ns = self._last_step_ns = self._last_batches = 0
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
        self._host.gc_ns = 0
        self._host.take_preempted_ns()
        self._cpu_total_ns = thread_time_ns()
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
        if self._waits:
            self._waits.look_for_functional_collectives()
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
        """End the current step, and return its length on the host in nanoseconds.

        This runs with cold caches, where each call costs a microsecond and each reading of a file several.
        """
        now, cpu_total_ns = perf_counter_ns(), thread_time_ns()
        step, began = self.current
        self.current = (step + 1, now)
        step_ns = now - began or 1
        cpu_ns, self._cpu_total_ns = cpu_total_ns - self._cpu_total_ns, cpu_total_ns
        gc_ns, self._host.gc_ns = self._host.gc_ns, 0
        marks, self._marks = self._marks, 0
        preempted_ns = self._host.no_preemption
        if step_ns - cpu_ns > _SHORTEST_PREEMPTION_NS:
            preempted_ns = self._host.take_preempted_ns()
        data_ns = wait_ns = UNKNOWN
        waits: Sequence[EventPair] = ()
        if loop := self._loop:
            data_ns, marks, loop.marks = loop.data_ns, marks | loop.marks, 0
            if data_ns > 0:
                if loop.batches > self._last_batches > 0:  # As after an update that a GradScaler has skipped
                    marks |= Mark.EXTRA_BATCHES
                self._last_batches, loop.batches, loop.data_ns = loop.batches, 0, 0
        if self._waits:
            wait_ns, waits = self._waits.end_step(step + 1)
        sizes = _NO_SIZES
        is_slower = step_ns > _SLOWER * self._last_step_ns + _SHORTEST_UPSET_NS
        self._last_step_ns = step_ns
        if step < _FIRST_STEPS or step % _MEMORY_STEPS == 0 or is_slower:
            sizes, upsets = self._read_memory()
            marks |= upsets
        # In the order of the row's fields. Its own constructor would be one more call.
        figures = (step, self._epoch_ns + began, step_ns, UNKNOWN, data_ns, gc_ns, wait_ns, cpu_ns, preempted_ns)
        row = tuple.__new__(StepRow, (*figures, *sizes, marks))
        if self._device:
            self._guarded(self._device.end_step, row, waits, now)
        else:
            self._emit(row)
        return step_ns

    def _read_memory(self) -> tuple[tuple[int, int, int], int]:
        """Return the row's three sizes, and the marks of a compilation or an allocator's retry since the last call."""
        allocated, reserved, has_retried = UNKNOWN, UNKNOWN, False
        if self._device and (memory := self._guarded(self._device.memory)):
            allocated, reserved, has_retried = memory
        marks = 0
        if has_retried:
            marks |= Mark.ALLOCATOR_RETRY
        graphs_before, self._graphs = self._graphs, self._count_graphs()
        if self._graphs > graphs_before:
            marks |= Mark.COMPILED
        return (allocated, reserved, self._host.host_bytes()), marks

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
