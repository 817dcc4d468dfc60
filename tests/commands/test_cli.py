import json
import subprocess
import sys

import npuprof_nb
from npuprof_nb.cli import main


def test_summary_prints_what_a_notebook_shows(sample_copy, capsys):
    assert main(["summary", str(sample_copy)]) == 0
    assert capsys.readouterr().out == f"{npuprof_nb.sample()!r}\n"


def test_json(sample_copy, capsys):
    assert main(["summary", str(sample_copy), "--rank", "0", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["bound"], summary["kernels"]) == ("computing", {"compute": 411, "communication": 9, "copy": 0})


def test_failure_is_one_line_and_a_nonzero_status(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "npuprof_nb", "summary", tmp_path / "x"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert "does not exist" in result.stderr
