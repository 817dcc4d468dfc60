import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import REPOSITORY


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """tools/check_hardware.py as a module, in an empty folder."""
    spec = importlib.util.spec_from_file_location("check_hardware", REPOSITORY / "tools/check_hardware.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    monkeypatch.chdir(tmp_path)
    return module


def test_it_reports_what_fails_without_naming_folders_and_owns_up_to_the_stand_in(tool, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--only", "npu-msprof"])
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("ASCEND_HOME_PATH", raising=False)
    monkeypatch.setenv("NPU_STANDIN", "2.13.0")
    assert tool.main() == 1
    warning, verdict, ending = capsys.readouterr().out.splitlines()
    assert ("does not look ready" in warning, verdict.split()) == (True, ["npu-msprof", "FAILED"])
    text = Path("npuprof_check.json").read_text()
    content = json.loads(text)
    assert any("msprof" in line and "PATH" in line for line in content["npu-msprof"]["error"])
    assert {check["name"]: check["status"] for check in content["doctor"]["checks"]}["msprof"] == "failed"
    assert (content["standin"], "This was the stand-in" in ending) == (True, True)
    assert ".../check_hardware.py" in text
    assert str(REPOSITORY) not in text


def test_it_reports_what_works(tool, monkeypatch, capsys):
    def run_in_this_process(command, cwd, **_):  # Another would take seconds to import torch.
        with monkeypatch.context() as patch:
            patch.setattr(subprocess, "run", real_run)
            patch.setattr(sys, "argv", command[1:])
            patch.chdir(cwd)
            assert tool.main() == 0

    real_run = subprocess.run
    monkeypatch.setattr(subprocess, "run", run_in_this_process)
    monkeypatch.setattr(tool, "describe_machine", lambda device: {})
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--only", "L2"])
    assert (tool.main(), capsys.readouterr().out.split()[:2]) == (0, ["L2", "ok"])
    content = json.loads(Path("npuprof_check.json").read_text())
    assert (content["standin"], content["L2"]["ok"], content["L2"]["step"]) == (False, True, [2, 3, 4])
