"""Serving the figures of one watched process to Prometheus. A figure that was never measured has no series."""

from __future__ import annotations

import errno
import os
import socket
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from time import perf_counter_ns

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from npuprof_nb.errors import CaptureError
from npuprof_nb.live.meter import Meter
from npuprof_nb.model.watch_options import WatchOptions
from npuprof_nb.model.watching import UNKNOWN, Event, Ranked, Restarted, StepRow
from npuprof_nb.support.progress import tell

# The port that has the system choose a free one
_ANY_PORT = 0
_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0)
# The name and the help of each metric that is a field of the rows, by field. Times are added up.
_TIMES = {
    "device_ns": ("npuprof_device_seconds_total", "The steps' time on the card's clock, idle time included."),
    "data_ns": ("npuprof_data_seconds_total", "The loop's time in a DataLoader."),
    "gc_ns": ("npuprof_gc_seconds_total", "The process's time in garbage collection."),
    "wait_ns": ("npuprof_wait_seconds_total", "The time in collectives, or at the end of DDP's backward pass."),
}
_SIZES = {
    "allocated_bytes": ("npuprof_allocated_bytes", "The card's memory that tensors take."),
    "reserved_bytes": ("npuprof_reserved_bytes", "The card's memory that the allocator holds."),
    "host_bytes": ("npuprof_host_bytes", "The process's resident size, without files and shared memory."),
}


class Exporter:
    """Serves the figures over HTTP from its creation until `close`, or raises CaptureError if it cannot listen.

    Attributes
    ----------
    port
        The port on which it listens.
    """

    def __init__(
        self, options: WatchOptions, rank: int, meter: Meter, count_incidents: Callable[[], dict[str, int]]
    ) -> None:
        self._figures = _Figures(rank, options.tokens_per_step, meter, count_incidents)
        registry = CollectorRegistry()  # The global one is the program's.
        registry.register(self._figures)
        host, port = options.prometheus_host, _port_of_this_process(options.prometheus_port or _ANY_PORT, rank)
        try:
            self._server, self._thread = start_http_server(port, host, registry)
        except (OSError, OverflowError, UnicodeError) as error:
            raise CaptureError(_why_not_served(host, port, error)) from error
        self.port = self._server.server_port
        if port == _ANY_PORT:
            tell(f"The figures of rank {rank} are served on port {self.port} of {host}.")

    def add(self, entries: Iterable[StepRow | Event]) -> None:
        """Take in what the watcher has written to its log."""
        self._figures.add(entries)

    def close(self) -> None:
        """Stop serving, and free the port."""
        # This wakes the server, which would sleep for half a second. And forked workers can then hold the port no more.
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()


def _port_of_this_process(first_port: int, rank: int) -> int:
    """Return the port plus ``LOCAL_RANK``, or plus the rank where that is unset, as under ``mp.spawn``."""
    if first_port == _ANY_PORT:
        return first_port
    local_rank = os.environ.get("LOCAL_RANK", "")
    if local_rank.isdecimal():
        return first_port + int(local_rank)
    return first_port + rank


def _why_not_served(host: str, port: int, error: Exception) -> str:
    if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
        return (
            f"Port {port} of {host} is in use. End what listens there, or give another prometheus_port "
            "(--prometheus-port). Each rank adds its LOCAL_RANK to that."
        )
    return (
        f"Port {port} of {host} cannot be opened: {getattr(error, 'strerror', None) or error}. Give a prometheus_port "
        "(--prometheus-port) from 1024 to 65535, less LOCAL_RANK, and a prometheus_host that is this machine's."
    )


class _Steps:
    """What the steps so far add up to. `times_ns` and `sizes` have only the fields that some step has measured."""

    def __init__(self) -> None:
        self.count = self.total_ns = self.last_ns = 0
        self.bucket_counts = [0] * (len(_BUCKETS_S) + 1)
        self.times_ns: dict[str, int] = {}
        self.sizes: dict[str, int] = {}

    def add(self, row: StepRow) -> None:
        self.count += 1
        self.total_ns += row.step_ns
        self.last_ns = row.step_ns
        self.bucket_counts[bisect_left(_BUCKETS_S, row.step_ns / 1e9)] += 1
        for field in _TIMES:
            if (time_ns := getattr(row, field)) != UNKNOWN:
                self.times_ns[field] = self.times_ns.get(field, 0) + time_ns
        for field in _SIZES:
            if (size := getattr(row, field)) != UNKNOWN:
                self.sizes[field] = size


class _Figures(Collector):
    """Takes in entries on the writer's thread, and gives metrics on those of the server."""

    def __init__(
        self, rank: int, tokens_per_step: float | None, meter: Meter, count_incidents: Callable[[], dict[str, int]]
    ) -> None:
        self._rank = str(rank)
        self._tokens_per_step = tokens_per_step
        self._meter = meter
        self._count_incidents = count_incidents
        self._steps = _Steps()
        self._lock = threading.Lock()

    def add(self, entries: Iterable[StepRow | Event]) -> None:
        with self._lock:
            for entry in entries:
                if isinstance(entry, StepRow):
                    self._steps.add(entry)
                elif isinstance(entry, Restarted):
                    self._steps = _Steps()
                elif isinstance(entry, Ranked):
                    self._rank = str(entry.rank)

    def collect(self) -> list[Metric]:
        """Return the metrics as they now are. prometheus-client calls this at each scrape."""
        with self._lock:
            return [*self._of_the_steps(), self._step_histogram(), self._since_the_last_step(), self._incidents()]

    def _of_the_steps(self) -> Iterator[Metric]:
        steps = self._steps
        yield self._counter("npuprof_steps_total", "The steps that have ended.", steps.count)
        if steps.count:
            yield self._gauge("npuprof_last_step_seconds", "The last step's time on the host.", steps.last_ns / 1e9)
        if self._tokens_per_step:
            tokens = steps.count * self._tokens_per_step
            yield self._counter("npuprof_tokens_total", "The tokens or samples that this rank has taken.", tokens)
        for field, time_ns in steps.times_ns.items():
            yield self._counter(*_TIMES[field], time_ns / 1e9)
        for field, size in steps.sizes.items():
            yield self._gauge(*_SIZES[field], size)

    def _step_histogram(self) -> Metric:
        metric = HistogramMetricFamily("npuprof_step_seconds", "The steps' times on the host.", labels=["rank"])
        buckets = zip([*map(str, _BUCKETS_S), "+Inf"], accumulate(self._steps.bucket_counts), strict=True)
        metric.add_metric([self._rank], list(buckets), self._steps.total_ns / 1e9)
        return metric

    def _since_the_last_step(self) -> Metric:
        _, began_ns = self._meter.current
        text = "The time since the last step ended, or since the watch began. It keeps growing in a stall."
        return self._gauge("npuprof_since_last_step_seconds", text, (perf_counter_ns() - began_ns) / 1e9)

    def _incidents(self) -> Metric:
        text = "The incidents that this rank has noticed as they began."
        metric = CounterMetricFamily("npuprof_incidents_total", text, labels=["rank", "kind"])
        for kind, count in self._count_incidents().items():
            metric.add_metric([self._rank, kind], count)
        return metric

    def _counter(self, name: str, text: str, value: float) -> Metric:
        metric = CounterMetricFamily(name, text, labels=["rank"])
        metric.add_metric([self._rank], value)
        return metric

    def _gauge(self, name: str, text: str, value: float) -> Metric:
        metric = GaugeMetricFamily(name, text, labels=["rank"])
        metric.add_metric([self._rank], value)
        return metric
