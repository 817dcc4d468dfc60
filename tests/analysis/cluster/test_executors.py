import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from pandas.testing import assert_frame_equal

import npuprof_nb
from data_samples.generator.job import Job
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


def test_a_worker_that_fails_loses_only_its_rank(job):
    class Faulty(ThreadPoolExecutor):
        def submit(self, function, place):
            return super().submit(bytearray if place.rank == 3 else function, place)

    with Faulty(1) as pool:
        c = npuprof_nb.load_cluster(job, pool)
    assert (len(c), c.ranks["status"][3]) == (11, "failed")
    with pytest.raises(npuprof_nb.OptionError, match="takes no work"):
        npuprof_nb.load_cluster(job, pool)
    with pytest.raises(npuprof_nb.OptionError, match="Dask client"):
        npuprof_nb.load_cluster(job, 4)
