"""Runs with streams, devices, stalls and windows give their known steps in every format."""

import pytest

import npuprof_nb
from tests.analysis.steps import drawn

COLUMNS = ["device", "step", "step_us", "computing_us", "exposed_communication_us", "overlapped_us", "free_us"]


def assert_true_to(profile, run):
    expected = drawn.truth(run)
    steps = profile.steps
    assert sorted(steps[COLUMNS].to_numpy().tolist()) == expected
    assert steps["complete"].all()
    summary = profile.to_dict()
    assert summary["split"]["step_us"] == pytest.approx(sum(row[2] for row in expected) / len(expected))
    computing_us = sum(kernel.length for window in run for kernel in window.kernels if not kernel.communicates)
    assert sum(row["total_us"] for row in summary["hotspots"]) == pytest.approx(computing_us / len(expected))
    assert {row["check"] for row in summary["audit"] if row["status"] in ("doubt", "failed")} <= {"steps_alike"}
    free_us = profile.gaps().groupby(["device", "step"])["duration_us"].sum().to_dict()
    assert free_us == {(row[0], row[1]): row[6] for row in expected if row[6]}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("write", [drawn.kineto, drawn.ascend_text, drawn.ascend_database, drawn.nsight])
def test_one_window(tmp_path, write, seed):
    run = drawn.draw(seed)
    assert_true_to(npuprof_nb.load(write(tmp_path, run[0])), run)


@pytest.mark.parametrize("seed", range(5, 7))
@pytest.mark.parametrize("write", [drawn.kineto, drawn.ascend_text])
def test_several_windows_and_their_copies(tmp_path, write, seed):
    run = drawn.draw(seed, windows=2)
    profile = npuprof_nb.load(drawn.as_a_capture(tmp_path / "run", run, write))
    assert_true_to(profile, run)
    assert_true_to(npuprof_nb.load(profile.save(tmp_path / "run.npuprof")), run)
    assert_true_to(npuprof_nb.load(profile.to_perfetto(tmp_path / "run.json")), run)
    assert_true_to(profile.select(steps=run[1].marks), run[1:])
