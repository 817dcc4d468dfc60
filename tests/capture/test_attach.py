"""`attach` against a job that runs the real dynamic_profile over stand-in CANN libraries."""

import json
import os
import subprocess
import sys
import time

import pytest

import npuprof_nb
from npuprof_nb import CaptureError, OptionError
from tests.builders import read_csv

# It steps from within a range, as torch_npu does for a job that was started with PROF_CONFIG_PATH.
JOB = """
import gc; gc.set_threshold(50_000)
import os, sys, time, torch
from torch_npu.profiler import dynamic_profile
dynamic_profile.init(sys.argv[1])
print("running", flush=True)
deadline = time.time() + 240
while time.time() < deadline and not os.path.exists(sys.argv[1] + "/stop"):
    torch.ones(4, 4) @ torch.ones(4, 4)
    time.sleep(0.02)
    with torch.profiler.record_function("Optimizer.step#SGD.step"):
        dynamic_profile.step()
"""


def test_two_captures_from_a_running_job_and_one_that_it_does_not_finish(standin, tmp_path, monkeypatch):
    for name, value in standin().items():
        monkeypatch.setenv(name, value)
    with (
        (tmp_path / "job.log").open("w") as log,
        subprocess.Popen([sys.executable, "-c", JOB, tmp_path], stdout=log, stderr=log) as job,
    ):
        try:
            while "running" not in (tmp_path / "job.log").read_text():
                assert job.poll() is None
                time.sleep(0.2)
            config = json.loads((tmp_path / "profiler_config.json").read_text())
            attached = npuprof_nb.attach(tmp_path)

            profile = attached.capture(level="L1", steps=3, timeout=60)
            first, *others = profile.step_trace["step"]
            assert (others, profile.info.steps, profile.info.profiler_level) == ([first + 1, first + 2], 3, "Level1")
            assert {row["Step Id"] for row in read_csv(next(tmp_path.rglob("kernel_details.csv")))} == {str(first)}
            assert profile.steps["computing_us"].tolist() == [10, 10, 10]  # One product, of 10 us, in each step
            assert profile.steps["step_us"].min() > 20_000  # Its sleep
            assert json.loads((tmp_path / "profiler_config.json").read_text()) == config

            profile = attached.capture(steps=2, timeout=60)
            assert profile.to_dict()["split"]["computing_us"] == 60  # Twelve kernels without the host

            def stop_once_recording(seconds, sleep=time.sleep):
                if len(list(tmp_path.glob("captures/*/*_ascend_pt"))) == 3:
                    (tmp_path / "stop").touch()
                sleep(seconds)

            monkeypatch.setattr(time, "sleep", stop_once_recording)
            profile = attached.capture(steps=100_000, timeout=60)
            assert (profile.info.steps, "job ended" in profile.notes[0]) == (None, True)
        finally:
            (tmp_path / "stop").touch()  # A job that is killed leaves shared memory that blocks the next.
    assert len(list(tmp_path.glob("captures/*/*_ascend_pt"))) == 3


@pytest.fixture
def unwatched(tmp_path, monkeypatch):
    (tmp_path / "msprof").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "profiler_config.json").write_text(json.dumps({"mine": 1, "start_step": -1}))
    return npuprof_nb.attach(tmp_path)


def test_a_timeout_withdraws_the_request(unwatched, tmp_path):
    with pytest.raises(CaptureError, match="did not begin recording"):
        unwatched.capture(timeout=0.1)
    assert json.loads((tmp_path / "profiler_config.json").read_text()) == {"mine": 1, "start_step": 0}


def test_bad_requests(unwatched, tmp_path):
    for options in ({"steps": 0}, {"modules": True}, {"snapshot": True}, {"timeout": None}, {"level": "L9"}):
        with pytest.raises(OptionError, match=next(iter(options))):
            unwatched.capture(**options)
    (tmp_path / "profiler_config.json").write_text(json.dumps({"experimental_config": {"msprof_tx": False}}))
    with pytest.raises(CaptureError, match="start_step="):
        unwatched.capture()
    with pytest.raises(CaptureError, match="PROF_CONFIG_PATH"):
        npuprof_nb.attach(tmp_path / "elsewhere")
