"""``npuprof run --tool``. The tools are mocks, since neither runs without its hardware."""

import argparse
import io
import os

import pytest

import npuprof_nb
from npuprof_nb.capture.launch import program
from npuprof_nb.cli import main
from tests.builders import database, strings
from tests.conftest import SAMPLE_OUTPUT

# As msprof does, it drops empty arguments, and succeeds whatever became of the program.
MOCK = """#!/bin/sh
for word; do
    case $word in --output=*) out=${word#--output=};; --*|profile) echo $word >> flags;; *) break;; esac
    shift
done
$*
"""
WRITES = {
    "msprof": f"mkdir $out/PROF_1 && cp {SAMPLE_OUTPUT}/kernel_details.csv $out/PROF_1/op_summary.csv",
    "nsys": "touch $out.nsys-rep && cp made.sqlite $out.sqlite",
}


@pytest.fixture(autouse=True)
def mocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernels = [{"start": 0, "end": 5, "demangledName": 0}]
    database(tmp_path / "made.sqlite", StringIds=strings("k"), CUPTI_ACTIVITY_KIND_KERNEL=kernels)
    for tool, writes in WRITES.items():
        (tmp_path / tool).write_text(MOCK + writes)
        (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


def launched(flags, command, **settings):
    parser = argparse.ArgumentParser()
    program.add_run_flags(parser)
    launch = program.Launch.from_flags(vars(parser.parse_args(flags.split())), command, **settings)
    return program.run(launch, io.StringIO())


@pytest.mark.parametrize(
    ("tool", "flags", "level"),
    [("msprof", ["--task-time=l0"], "L0"), ("nsys", ["profile", "--trace=cuda,nvtx", "--export=sqlite"], None)],
)
def test_the_program_keeps_its_arguments_its_status_and_its_name(tmp_path, capsys, tool, flags, level):
    command = ["sh", "-c", 'printf "<%s>" "$@"; exit 3', "sh", "", "a b"]
    assert main(["run", "--tool", tool, "--name", "first try", "--", *command]) == 3
    printed = capsys.readouterr().out
    assert printed.startswith("<><a b>")
    assert "Computing bounds" in printed
    assert (tmp_path / "flags").read_text().split() == flags
    info = npuprof_nb.load("npu-profiling").info
    assert (info.name, info.level) == ("first try", level)


@pytest.mark.parametrize(
    ("given", "flags", "is_noted"),
    [
        ("--level L1 --metrics Memory --l2-cache", "--task-time=l1 --aic-metrics=Memory --l2=on", False),
        ("--profiler-level Level2 --modules", "--task-time=l1 --runtime-api=on --aicpu=on --msproftx=on", False),
        ("--level L2", "--task-time=l1 --task-memory=on", True),
    ],
)
def test_msprof_follows_the_level_and_what_it_lacks_is_noted(tmp_path, given, flags, is_noted):
    notes = launched(f"--tool msprof {given}", ["true"]).profile.notes
    assert (tmp_path / "flags").read_text().split() == flags.split()
    assert ("setting_not_followed" in [note.code for note in notes]) == is_noted


def test_a_snapshot_is_refused():
    with pytest.raises(npuprof_nb.OptionError, match="cannot follow --snapshot"):
        launched("--tool msprof --snapshot", ["true"])


def test_defaults_are_followed_or_noted(tmp_path):
    result = launched("--tool msprof", ["true"], defaults={"level": "L1", "active": 3, "dir": "mine"})
    assert (result.folder.parent, (tmp_path / "flags").read_text()) == (tmp_path / "mine", "--task-time=l1\n")
    assert any("what %config sets for active." in note for note in npuprof_nb.load("mine").notes)


def test_sigterm_ends_the_program_and_the_tool_still_writes():
    # The kit knows the program's id once the script that keeps its status has written that down.
    is_known = 'test -e "$(tr "\\0" "\\n" < /proc/$PPID/cmdline | tail -1)/pid"'
    script = f"until {is_known}; do sleep 0.01; done; kill -TERM {os.getpid()}; exec sleep 200"
    result = launched("--tool msprof", ["sh", "-c", script])
    assert (result.ending.status, result.profile.info.backend) == (143, "npu")


def test_a_tool_that_never_starts_the_program_is_a_failure(tmp_path, capsys):
    (tmp_path / "msprof").write_text("#!/bin/sh\n")
    assert main(["run", "--tool", "msprof", "--", "true"]) == 1
    assert "before the program had run" in capsys.readouterr().err
