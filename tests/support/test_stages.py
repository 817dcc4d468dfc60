import json
import logging
import re
import shutil

import pytest

import npuprof_nb
from npuprof_nb.cli import main


def test_nothing_is_logged_unless_asked_for(sample_copy, capsys, caplog):
    assert main(["summary", str(sample_copy)]) == 0
    assert (capsys.readouterr().err, caplog.messages) == ("", [])


@pytest.mark.parametrize("words", [["-v", "summary"], ["summary", "--verbose"]])
def test_verbose_names_the_files_and_times_the_stages_apart_from_the_result(sample_copy, capsys, words):
    assert main([*words, str(sample_copy), "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["bound"] == "computing"
    assert f"Chose for kernels: '{sample_copy}/ASCEND_PROFILER_OUTPUT/kernel_details.csv'" in printed.err
    timed = re.findall(r"^npuprof: (.*): \d+\.\d{3} s$", printed.err, re.M)
    assert {f"Searching '{sample_copy}'", "Reading kernels", "The whole command"} <= set(timed)

    assert main(["summary", str(sample_copy)]) == 0
    assert capsys.readouterr().err == ""


def test_the_stages_after_reading_are_timed_too(sample_copy, tmp_path, capsys):
    archive = shutil.make_archive(tmp_path / "packed", "zip", sample_copy)
    assert main(["-v", "report", archive, "-o", str(tmp_path / "r.html")]) == 0
    timed = re.findall(r"^npuprof: (.*): \d+\.\d{3} s$", capsys.readouterr().err, re.M)
    assert timed[0].startswith(f"Unpacking '{archive}'")
    assert {"Summing up", "Drawing", f"Writing '{tmp_path}/r.html'"} <= set(timed)


def test_a_program_gets_the_log_through_the_standard_module(sample_copy, caplog):
    with caplog.at_level(logging.INFO, logger="npuprof_nb"):
        npuprof_nb.load(sample_copy).hotspots()
    assert f"Opening '{sample_copy}'" in caplog.messages


def test_each_rank_of_a_job_is_named_whichever_process_reads_it(caplog):
    with caplog.at_level(logging.INFO, logger="npuprof_nb"):
        paths = npuprof_nb.sample_cluster().ranks["path"]
    assert f"Rank 13 is at '{paths[13]}'" in caplog.messages


def test_a_file_name_cannot_steer_the_terminal_or_the_format(sample_copy, capsys):
    folder = sample_copy.rename(sample_copy.with_name("100%s\x1b[2J"))
    assert main(["-v", "summary", str(folder)]) == 0
    log = capsys.readouterr().err
    assert r"100%s\x1b[2J" in log
    assert "\x1b" not in log
