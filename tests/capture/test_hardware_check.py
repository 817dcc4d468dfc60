import json
import subprocess
import sys

from tests.conftest import REPOSITORY


def test_it_reports_what_works_and_what_fails_without_naming_folders(tmp_path):
    command = [sys.executable, REPOSITORY / "tools/check_hardware.py", "--device", "cpu", "--only", "L2", "npu-attach"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[:4]) == (1, ["L2", "ok", "npu-attach", "FAILED"])
    text = (tmp_path / "npuprof_check.json").read_text()
    assert "PROF_CONFIG_PATH" in json.loads(text)["npu-attach"]["error"][-1]
    assert ".../check_hardware.py" in text
    assert str(REPOSITORY) not in text
