"""The figures that a watch serves to Prometheus, on loopback ports that the tests open themselves."""

import http.client
import os
import socket
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import npuprof_nb
from npuprof_nb import CaptureError
from npuprof_nb.live.prometheus import Exporter
from npuprof_nb.model.watch_options import WatchOptions
from npuprof_nb.model.watching import Alive, Ranked, Restarted, StepRow

MS = 10**6


@pytest.fixture(autouse=True)
def no_job(monkeypatch):
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def exporter_on(port, rank=0, **options):
    meter = SimpleNamespace(current=(0, time.perf_counter_ns() - 5000 * MS))
    incidents = {"slowdown": 2, "stall": 0}
    return closing(Exporter(WatchOptions(prometheus_port=port, **options), rank, meter, lambda: incidents))


def scrape(port, rank=0):
    """Each series' value, by its name without the prefix and by its other label. All must have the rank."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    figures = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            assert sample.labels.pop("rank") == str(rank)
            figures[" ".join([sample.name.removeprefix("npuprof_"), *sample.labels.values()])] = sample.value
    return figures


def test_times_add_up_and_sizes_are_the_last_known():
    first = StepRow(0, 0, 100 * MS, 90 * MS, 10 * MS, 0, 5 * MS, allocated_bytes=7, reserved_bytes=16, host_bytes=30)
    second = StepRow(1, 0, 300 * MS, 280 * MS, 20 * MS, 2 * MS, 15 * MS, allocated_bytes=9)
    with exporter_on(0, rank=3, tokens_per_step=512) as exporter:
        exporter.add([first, Alive(at_ns=0)])
        exporter.add([second])
        figures = scrape(exporter.port, rank=3)
    buckets = {name.split()[1]: figures.pop(name) for name in list(figures) if "bucket" in name}
    assert [buckets[bound] for bound in ("0.05", "0.1", "0.25", "0.5", "+Inf")] == [0, 1, 1, 2, 2]
    assert 5 <= figures.pop("since_last_step_seconds") < 60
    assert figures == {
        **{"steps_total": 2, "step_seconds_count": 2, "step_seconds_sum": 0.4, "last_step_seconds": 0.3},
        **{"device_seconds_total": 0.37, "data_seconds_total": 0.03, "gc_seconds_total": 0.002},
        **{"wait_seconds_total": 0.02, "tokens_total": 1024},
        **{"allocated_bytes": 9, "reserved_bytes": 16, "host_bytes": 30},
        **{"incidents_total slowdown": 2, "incidents_total stall": 0},
    }


def test_what_is_unknown_is_absent_also_after_a_restart():
    with exporter_on(0) as exporter:
        assert "last_step_seconds" not in scrape(exporter.port)
        exporter.add([StepRow(0, 0, 900 * MS, data_ns=MS, host_bytes=1), Restarted(at_ns=0)])
        exporter.add([StepRow(0, 0, 4 * MS, gc_ns=0), Ranked(at_ns=0, rank=5, world_size=8)])
        figures = scrape(exporter.port, rank=5)
    assert (figures["steps_total"], figures["step_seconds_sum"], figures["gc_seconds_total"]) == (1, 0.004, 0)
    assert [name for name in figures if name.startswith(("device", "data", "wait", "tokens")) or "bytes" in name] == []


def test_each_process_of_a_node_has_a_port_of_its_own(port, monkeypatch):
    with exporter_on(port - 2, rank=2) as exporter:
        assert exporter.port == port
    monkeypatch.setenv("LOCAL_RANK", "1")
    with exporter_on(port - 1, rank=9) as exporter:
        assert exporter._server.server_address == ("127.0.0.1", port)
    with pytest.raises(CaptureError, match=r"Port 65536 of 127\.0\.0\.1 cannot be opened"):
        exporter_on(65535)


def test_the_port_is_freed_at_once_though_a_forked_worker_has_it_too(port):
    with exporter_on(port) as exporter:
        inherited = os.dup(exporter._server.fileno())
        scrape(port)
        began = time.monotonic()
    assert time.monotonic() - began < 0.4  # The server looks up only every 0.5 s.
    with exporter_on(port):
        os.close(inherited)


def test_a_watch_serves_its_steps_and_the_next_has_the_same_port(tmp_path, port):
    for steps in (3, 2):
        with npuprof_nb.watch(tmp_path, prometheus_port=port, tokens_per_step=10) as w:
            for _ in range(steps):
                w.step()
            deadline = time.monotonic() + 10
            while (figures := scrape(port))["steps_total"] < steps and time.monotonic() < deadline:
                time.sleep(0.02)
        assert (figures["steps_total"], figures["tokens_total"]) == (steps, 10 * steps)
        assert "watcher_fault" not in [note.code for note in w.notes]


def test_a_port_in_use_is_a_message_and_a_note(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with npuprof_nb.watch(tmp_path, prometheus_port=port) as w:
            w.step()
    (note,) = [note for note in w.notes if note.code == "watcher_fault"]
    assert f"Port {port} of 127.0.0.1 is in use" in note
    assert "another prometheus_port" in note
    assert note in capsys.readouterr().err
    assert (w.state, len(w.steps)) == ("finished", 1)
