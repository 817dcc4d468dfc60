"""A window closes only once Gloo's workers have ended their ranges."""

import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from npuprof_nb import Schedule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the states of threads")


@pytest.fixture
def worker_name(monkeypatch):
    """The name that the real Gloo gives its workers, while a job of one process runs."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    torch.distributed.barrier()
    names = {path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")}
    yield next(name for name in names if "gloo_runloop" in name)
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("schedule", [Schedule(warmup=0), None])
def test_a_window_does_not_close_under_a_busy_worker(record, worker_name, monkeypatch, schedule):
    values = np.ones(8_000_000)

    def work():
        Path("/proc/thread-self/comm").write_text(worker_name)
        np.sin(values, out=values)  # It runs without Python's lock, and its progress shows in the array.

    def is_busy():
        return values[-1] == 1

    busy_at_stop = []
    stop_trace = torch.profiler.profile.stop_trace
    monkeypatch.setattr(
        torch.profiler.profile, "stop_trace", lambda self: (busy_at_stop.append(is_busy()), stop_trace(self))
    )
    worker = threading.Thread(target=work)
    with record(schedule=schedule) as prof:
        torch.ones(2).sin()
        worker.start()
        while values[0] == 1 and worker.is_alive():
            time.sleep(0.001)
        prof.step()
    worker.join()
    assert busy_at_stop == [False]
