import json
import os
import signal
import subprocess
import sys
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from pandas.testing import assert_frame_equal

import npuprof_nb
from data_samples.generator.job import Job
from npuprof_nb.api import rank_pool, reduction
from npuprof_nb.cli import main


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(dp=3, slow_cards={7: 1.3}).write(tmp_path_factory.mktemp("job"))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": tmp_path_factory.mktemp("dask"),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def assert_as_local(found, local):
    for name in ("ranks", "step_trace", "collectives", "links"):
        assert_frame_equal(getattr(found, name), getattr(local, name))
    assert found.to_dict() == local.to_dict()
    assert found.stragglers()["rank"].tolist() == [7]


class DiesMidway(WorkerPlugin):
    """The first worker to begin its fourth task is killed."""

    def __init__(self, marker):
        self.marker, self.begun = marker, 0

    def transition(self, key, start, finish, **_):
        self.begun += finish == "executing"
        if self.begun == 4 and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def test_dask_gives_the_same_through_the_command_and_when_a_worker_is_killed(job, client, tmp_path, capsys):
    with ThreadPoolExecutor(1) as pool:
        local = npuprof_nb.load_cluster(job, pool)
    assert_as_local(npuprof_nb.load_cluster(job, client), local)
    assert main(["cluster", str(job), "--json", "--scheduler", client.scheduler.address]) == 0
    assert json.loads(capsys.readouterr().out)["loaded"] == 12
    client.register_plugin(DiesMidway(tmp_path / "killed"))
    assert_as_local(npuprof_nb.load_cluster(job, client), local)
    assert (tmp_path / "killed").exists()


def test_the_local_pool_does_not_run_a_script_again(job, tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(f"import npuprof_nb\nprint('began')\nprint(len(npuprof_nb.load_cluster({str(job)!r})))")
    assert subprocess.check_output([sys.executable, script], text=True).split() == ["began", "12"]


@pytest.mark.parametrize("tasks", [12, 3])
def test_a_worker_that_fails_loses_only_its_rank(job, tasks, monkeypatch):
    class Faulty(ThreadPoolExecutor):
        def submit(self, function, places):
            is_doomed = isinstance(places, list) and 3 in [place.rank for place in places]
            return super().submit(bytearray if is_doomed else function, places)

    monkeypatch.setattr(reduction, "_SMALL_JOB", 1)
    monkeypatch.setattr(reduction, "_ENOUGH_TASKS", tasks)
    with Faulty(1) as pool:
        c = npuprof_nb.load_cluster(job, pool)
    assert (len(c), c.ranks["status"][3]) == (11, "failed")
    with pytest.raises(npuprof_nb.OptionError, match="takes no work"):
        npuprof_nb.load_cluster(job, pool)
    with pytest.raises(npuprof_nb.OptionError, match="Dask client"):
        npuprof_nb.load_cluster(job, 4)


def test_a_result_that_is_lost_once_loses_no_rank(job):
    handed_out = []

    class Forgetful(ThreadPoolExecutor):
        def submit(self, function, places):
            handed_out.extend(place.rank for place in places)
            is_lost = places[0].rank == 2 and handed_out.count(2) == 1
            return super().submit(bytearray if is_lost else function, places)

    with Forgetful(1) as pool:
        assert_as_local(npuprof_nb.load_cluster(job, pool), npuprof_nb.load_cluster(job))
    assert sorted(handed_out) == sorted([*range(12), 2])


def test_batches_give_the_same_as_single_ranks_with_few_tasks_under_way(job, monkeypatch):
    futures, under_way = [], []

    class Counting(ThreadPoolExecutor):
        def submit(self, function, places):
            futures.append(super().submit(function, places))
            under_way.append(sum(not future.done() for future in futures))
            return futures[-1]

    monkeypatch.setattr(reduction, "_SMALL_JOB", 1)
    singly = npuprof_nb.load_cluster(job)
    monkeypatch.setattr(reduction, "_ENOUGH_TASKS", 4)
    monkeypatch.setattr(reduction, "_MOST_TASKS_UNDER_WAY", 2)
    with Counting(2) as pool:
        assert_as_local(npuprof_nb.load_cluster(job, pool), singly)
    assert len(futures) == 1 + 4  # The first looks for experts.
    assert max(under_way) <= 2


def test_a_pool_that_breaks_keeps_the_ranks_that_are_done(job):
    class Breaking(ThreadPoolExecutor):
        def submit(self, function, places):
            if places[0].rank >= 10:
                raise BrokenExecutor("A process ended.")
            return super().submit(function, places)

    with Breaking(1) as pool:
        assert npuprof_nb.load_cluster(job, pool).ranks["status"].tolist() == ["ok"] * 10 + ["failed"] * 2


@pytest.mark.parametrize(("task_s", "handed_over"), [(0.01, 0), (0.1, 61)])
def test_workers_start_only_for_work_that_is_worth_it(task_s, handed_over, monkeypatch):
    clock, workers = SimpleNamespace(now=0.0), Mock()

    def task():
        clock.now += task_s

    monkeypatch.setattr(rank_pool, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(rank_pool, "cores", lambda: 2)
    monkeypatch.setattr(rank_pool, "processes", lambda: nullcontext(workers))
    with rank_pool.HereUntilSlow(64) as pool:
        for _ in range(64):
            pool.submit(task)
    assert workers.submit.call_count == handed_over


@pytest.mark.parametrize("few_ranks", [16, 1])
def test_a_bad_cap_on_cores_is_not_blamed_on_the_ranks(job, few_ranks, monkeypatch):
    monkeypatch.setattr(reduction, "_FEW_RANKS", few_ranks)
    monkeypatch.setenv("NPUPROF_CORES", "all")
    with pytest.raises(npuprof_nb.OptionError, match="NPUPROF_CORES"):
        npuprof_nb.load_cluster(job)


INTERRUPTED_AS_THE_WORKERS_START = """
import os, signal, sys, time
import npuprof_nb
from npuprof_nb.api import rank_pool, reduction

def interrupt(*tasks, **options):
    time.sleep(0.05)
    os.killpg(0, signal.SIGINT)
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
reduction._FEW_RANKS, reduction.wait = 1, interrupt
rank_pool.HereUntilSlow._are_workers_worth_it = lambda self: True
try:
    npuprof_nb.load_cluster(sys.argv[1])
except KeyboardInterrupt:
    time.sleep(0.2)
    print("interrupted")
"""


def test_ctrl_c_ends_the_workers_without_a_word(job):
    words = [sys.executable, "-c", INTERRUPTED_AS_THE_WORKERS_START, job]
    ended = subprocess.run(words, capture_output=True, text=True, start_new_session=True, check=True)
    assert (ended.stdout, ended.stderr) == ("interrupted\n", "")
