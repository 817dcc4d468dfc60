import os
import subprocess
import sys
from concurrent.futures import BrokenExecutor, Executor, Future

import pytest

import npuprof_nb
from npuprof_nb.support.workers import cores
from npuprof_nb.views.plots.painter import Painter

REPORT_WITHOUT_MATPLOTLIB = """
import sys
from npuprof_nb.cli import main
sys.exit(main() or "matplotlib" in sys.modules)
"""


@pytest.mark.skipif(cores() == 1, reason="a worker needs a second core")
def test_the_command_leaves_its_plots_to_a_worker_and_gets_the_same(sample_copy, tmp_path):
    words = [sys.executable, "-c", REPORT_WITHOUT_MATPLOTLIB, "report", sample_copy, "-o", tmp_path / "apart.html"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, env=os.environ | {"NPUPROF_CACHE_MB": "0"}) as command:
        expected = npuprof_nb.load(sample_copy).report(tmp_path / "here.html").read_text()
        assert command.stderr.read() == b""
    assert command.returncode == 0
    assert (tmp_path / "apart.html").read_text() == expected


class DeadWorker(Executor):
    def submit(self, *task):
        raise BrokenExecutor


class DyingWorker(Executor):
    def submit(self, *task):
        future = Future()
        future.set_exception(BrokenExecutor())
        return future


@pytest.mark.parametrize("worker", [DeadWorker(), DyingWorker()])
def test_the_plots_of_a_worker_that_dies_are_drawn_here(worker):
    def drawing(ax):
        ax.set_axis_off()
        ax.set_title("Nothing", loc="left")
        return ax

    assert len(Painter(worker).begin([drawing]).pictures()) == 1
