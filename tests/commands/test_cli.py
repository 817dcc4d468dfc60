import json
import os
import subprocess
import sys
from contextlib import redirect_stdout

import pytest

import npuprof_nb
from npuprof_nb.cli import main


def test_summary_prints_what_a_notebook_shows(sample_copy, capsys):
    assert main(["summary", str(sample_copy)]) == 0
    assert capsys.readouterr().out == f"{npuprof_nb.sample()!r}\n"


def test_help_on_one_command_imports_neither_pandas_nor_another_command():
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import npuprof_nb.__main__"
    printed = subprocess.check_output([sys.executable, "-c", program, "report", "--help"], text=True).split()
    assert "npuprof_nb.commands.report" in printed
    assert not {"pandas", "npuprof_nb.commands.diff"} & set(printed)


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


@pytest.mark.parametrize("words", [["--help"], ["summary", "{}"], ["summary", "{}", "--json"]])
def test_a_closed_pipe_is_silent_and_no_success(sample_copy, capsys, words):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, redirect_stdout(pipe):
        assert main([word.format(sample_copy) for word in words]) == 141
    assert capsys.readouterr().err == ""


def test_a_backward_range_of_ranks_is_refused(capsys):
    assert main(["run", "--backend", "cpu", "--ranks", "0,7-4", "--", "true"]) == 2
    assert "Write 4-7" in capsys.readouterr().err
