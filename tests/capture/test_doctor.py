import json
import os
import platform
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from npuprof_nb.cli import main


@pytest.fixture
def doctor(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9e9 if os.getenv("FULL") else 11e9))

    def examine(*flags):
        status = main(["doctor", "--json", "--dir", str(tmp_path / "runs"), *flags])
        return status, {check["name"]: check for check in json.loads(capsys.readouterr().out)["checks"]}

    return examine


def having(checks, status):
    return [name for name, check in checks.items() if check["status"] == status]


def test_a_machine_with_nothing_is_told_what_to_do(doctor, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": "", "FULL": "1", "ASCEND_LAUNCH_BLOCKING": "1"})
    monkeypatch.setattr("importlib.metadata.version", {"torch": "2.1.0+cpu", "torch_npu": "2.7.1.post2"}.get)
    status, checks = doctor("--dir", "/dev/null/runs")
    assert (status, having(checks, "failed")) == (1, ["CANN", "npu-smi", "msprof", "packages", "disk", "folder"])
    assert (having(checks, "warning"), having(checks, "skipped")) == (["variables"], ["tensor", "trial capture"])
    assert "do not match" in checks["packages"]["found"]
    assert all(checks[name]["remedy"] for name in having(checks, "failed"))


def test_the_cpu_passes_with_a_real_trial_capture_and_leaves_nothing(doctor, tmp_path):
    status, checks = doctor("--device", "cpu")
    assert (status, having(checks, "ok")) == (0, ["packages", "variables", "disk", "folder", "tensor", "trial capture"])
    assert having(checks, "info") == ["Python"]
    assert checks["Python"]["found"].startswith(platform.python_version())
    assert list(tmp_path.iterdir()) == []


def test_an_absent_device_fails_the_tensor_check(doctor):
    status, checks = doctor("--device", "cuda:63")
    assert (status, having(checks, "failed"), having(checks, "skipped")) == (1, ["tensor"], ["trial capture"])


def test_the_real_wheel_over_the_stand_in(standin, tmp_path):
    command = [sys.executable, "-m", "npuprof_nb", "doctor", "--json", "--dir", tmp_path]
    printed = subprocess.run(command, env=os.environ | standin(), capture_output=True, text=True).stdout
    checks = {check["name"]: check for check in json.loads(printed)["checks"]}
    assert {"CANN", "msprof", "packages", "tensor", "trial capture"} <= set(having(checks, "ok")), checks
    assert "npu-smi" in having(checks, "failed")
