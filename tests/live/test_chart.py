"""The live chart, with stand-ins for the cell and for the process that draws. tests/browser has the real ones."""

import json
import os
import subprocess
import sys
import time

import pytest

import npuprof_nb
from npuprof_nb.live import chart, chart_process
from npuprof_nb.live.watcher import Watcher
from npuprof_nb.views.plots import canvas

FRAME = {"text/plain": "a frame"}


@pytest.fixture
def shown(monkeypatch):
    """The text of each frame that an unattended cell is given."""
    frames = []
    monkeypatch.setattr("npuprof_nb.live.watch.is_in_kernel", lambda: True)
    monkeypatch.setattr(chart, "is_watched", lambda: False)
    monkeypatch.setattr(chart.Redrawn, "show", lambda _, bundle: frames.append(bundle["text/plain"]))
    monkeypatch.setattr(canvas, "pictures", lambda *plots: [])
    return frames


def attend(monkeypatch, program):
    """Have a person watch the cell, and a program stand in for the helper. Return the list that will hold it."""
    started = []

    def start(*_, **streams):
        started.append(subprocess.Popen([sys.executable, "-S", "-c", program], **streams))
        return started[0]

    monkeypatch.setattr(chart, "is_watched", lambda: True)
    monkeypatch.setattr(chart, "start_in_background", start)
    return started


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run(folder, steps=3):
    with npuprof_nb.watch(folder, step="manual") as w:
        for _ in range(steps):
            w.step()
    return w


def test_frames_are_passed_on_and_the_helper_is_reaped(shown, monkeypatch, tmp_path):
    started = attend(monkeypatch, f"print({json.dumps(FRAME)!r}, flush=True); input()")
    with npuprof_nb.watch(tmp_path) as w:
        w.step()
        wait_until(lambda: len(shown) == 2)
        assert not Watcher.running.tells_slowdowns
    assert [text.split(".")[0] for text in shown] == ["Watching", "a frame", "Finished after 1 step"]
    assert started[0].returncode is not None


def test_a_helper_that_dies_costs_only_the_live_frames(shown, monkeypatch, tmp_path, capsys):
    attend(monkeypatch, "print('{\"torn', end=''); raise SystemExit(3)")
    with npuprof_nb.watch(tmp_path) as w:
        wait_until(lambda: Watcher.running.tells_slowdowns)
        w.step()
    assert "ended with status 3" in capsys.readouterr().err
    assert [text.split(".")[0] for text in shown] == ["Watching", "Finished after 1 step"]


def test_an_unattended_cell_gets_one_frame_of_the_newest_steps(shown, monkeypatch, tmp_path):
    monkeypatch.setattr(chart, "MOST_STEPS", 4)
    w = run(tmp_path, steps=10)
    assert len(shown) == 1
    assert "Only the last 4 steps" in shown[0]
    assert len(w.steps) == 10


def test_the_last_frame_needs_no_log_on_disk(shown, tmp_path):
    (tmp_path / "file").touch()
    run(tmp_path / "file" / "logs")
    assert shown[0].startswith("Finished after 3 steps.")


def test_a_fault_of_the_chart_does_not_hide_the_error_of_the_loop(shown, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(chart, "is_watched", lambda: True)
    monkeypatch.setattr(chart.Redrawn, "show", lambda *_: 1 / 0)
    with pytest.raises(KeyError), npuprof_nb.watch(tmp_path):
        raise KeyError
    assert capsys.readouterr().err.count("and the program goes on. ZeroDivisionError") == 2


def test_other_ranks_draw_nothing(shown, monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "1")
    run(tmp_path)
    assert shown == []


@pytest.mark.parametrize("parent_is_there", [True, False])
def test_the_helper_ends_when_the_pipe_closes_or_else_when_its_parent_is_gone(monkeypatch, parent_is_there):
    reading, writing = os.pipe()
    monkeypatch.setattr(os, "_exit", sys.exit)
    monkeypatch.setattr(chart_process, "_LOOK_FOR_PARENT_S", 0)
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as parents_end:
        monkeypatch.setattr(sys, "stdin", stdin)
        if parent_is_there:
            parents_end.close()
        with pytest.raises(SystemExit):
            chart_process._end_with(os.getppid() if parent_is_there else -1)
