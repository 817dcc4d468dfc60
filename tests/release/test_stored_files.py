"""Files that a release wrote, which every later one must open whole. They are never edited."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import npuprof_nb
from tests.builders import cells, kineto_file, span
from tests.release.surface import TABLES

HERE = Path(__file__).parent


def test_a_version_1_file_opens_whole():
    """It was saved from the simulated sample. The figures are those of that sample's CSV files."""
    profile = npuprof_nb.load(HERE / "version_1.npuprof")
    lengths = {}
    for name in TABLES:
        with suppress(npuprof_nb.MissingDataError):
            lengths[name] = len(getattr(profile, name))
    assert lengths == {
        "kernels": 420,
        "op_statistic": 21,
        "step_trace": 3,
        "events": 945,
        "launches": 420,
        "operators": 789,
        "api_statistic": 1,
        "memory": 726,
        "operator_memory": 180,
        "collectives": 9,
        "links": 21,
    }
    steps = [[6, 35777.92], [7, 36161.938], [8, 36010.779]]
    assert (profile.info.steps, profile.info.level, profile.info.simulated) == (3, "L2", True)
    assert cells(profile.step_trace, "step", "computing_us") == steps
    assert profile.modules()["self_us"].sum() == pytest.approx(sum(us for _, us in steps))


def test_a_version_1_record_opens_whole(tmp_path):
    """It is of a loop on the CPU that ended within step 4. Only the record says that this step is not whole."""
    window = shutil.copytree(HERE / "record_version_1", tmp_path / "window_0")
    steps = [span("user_annotation", f"ProfilerStep#{step}", 100 * step, 50) for step in (2, 3, 4)]
    operators = [span("cpu_op", "aten::mm", 100 * step + 10, 20) for step in (2, 3, 4)]
    kineto_file(window / "trace.json", steps + operators)

    profile = npuprof_nb.load(tmp_path)
    assert (profile.info.backend, profile.info.level, profile.info.steps) == ("cpu", "L1", 2)
    assert profile.info.versions == {"npuprof_nb": "0.1.0", "torch": "2.13.0+cpu"}
    assert cells(profile.kernels, "step") == [[2], [3], [None]]
    assert profile.to_dict()["host_step_us"] == pytest.approx(71.667 / 2, abs=0.001)
    assert profile.notes[0].startswith("The loop ended early, after 4 steps of the 5")


def test_a_version_1_log_of_a_watch_opens_whole():
    """It is made up: 40 steps of 100 ms, of which step 12 took 3 s more, and those from 20 on twice as long."""
    run = npuprof_nb.load_watch(HERE / "watch_version_1")
    assert run.steps.iloc[0].tolist() == [1, 0, 18 * 10**17, 1e5, 1e5, 1e3, 1, 512, 1024, 2048, 2, 1000]
    assert (len(run.steps), run.state, run.to_dict()["error"], run.notes[0]) == (40, "failed", "KeyError", "A note.")
    stall, slowdown = run.incidents().itertuples()
    assert (stall.kind, stall.step, stall.stacks) == ("stall", 12, "Thread MainThread")
    assert slowdown.evidence.endswith("100.0 ms more a step at train.py(7): load (`file.read()`). An explanation.")
