"""``npuprof run`` on unmodified programs."""

import json
import os
import signal
import socket
import subprocess
import sys

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from tests.builders import database, strings
from tests.capture.training import sines
from tests.conftest import REPOSITORY, SAMPLE_OUTPUT

TRAIN = """
import os, sys, time, torch
from tests.capture.training import Counting
model = Counting()
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(torch.ones(5, 4), num_workers=int("RANK" not in os.environ)):
    model(batch).backward()
    optimizer.step()
    time.sleep(0.004)
print("trained with", os.environ.get("TASK_QUEUE_ENABLE"), os.environ.get("CPU_AFFINITY_CONF"), sys.argv[1:])
"""
SHOW = [sys.executable, "-c", "import os; print('has', os.getenv('TASK_QUEUE_ENABLE'), os.getenv('CPU_AFFINITY_CONF'))"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TASK_QUEUE_ENABLE", "CPU_AFFINITY_CONF"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    (tmp_path / "train.py").write_text(TRAIN)
    return lambda flags, *command: main(["run", "--dir", "runs", *flags.split(), "--", *map(str, command)])


def test_a_script_is_profiled_and_its_output_and_status_passed_on(run, tmp_path, capsys):
    (tmp_path / "train.py").write_text(TRAIN + "sys.exit(7)")
    assert run("--backend cpu --level L2 --active 3 --modules", sys.executable, "train.py", "--", "--level") == 7
    printed = capsys.readouterr().out
    assert printed.index("trained with 2 1 ['--', '--level']") < printed.index("3 steps")
    profile = npuprof_nb.load("runs")
    assert sines(profile) == {1: 2, 2: 3, 3: 4}
    assert "layers.0" in set(profile.events["attribute"].dropna())


def test_a_two_process_gloo_job(run, capsys, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    assert (
        run("--backend cpu --level L1 --skip-first 1 --active 2 --json", *torchrun, "--nproc-per-node=2", "train.py")
        == 0
    )
    assert json.loads(capsys.readouterr().out)["summary"]["info"]["rank"] == 0
    for rank in (0, 1):
        profile = npuprof_nb.load("runs", rank=rank)
        assert (profile.info.rank, profile.info.world_size, sines(profile)) == (rank, 2, {2: 3, 3: 4})
        assert "c10d::allreduce_" in set(profile.kernels["name"])


def test_children_of_multiprocessing_and_a_crash_leave_their_captures(run, tmp_path):
    child = "def work(): import train; 1 / 0\nif __name__ == '__main__':\n"
    child += (
        "    import multiprocessing; p = multiprocessing.get_context('fork').Process(target=work); p.start(); p.join()"
    )
    (tmp_path / "parent.py").write_text(child)
    assert run("--backend cpu", sys.executable, "parent.py") == 0
    assert npuprof_nb.load("runs").info.steps == 5


def test_a_program_that_is_too_short_fails_with_the_counts(run, capsys):
    assert run("--backend cpu --skip-first 20", sys.executable, "train.py") == 1
    assert "ran 5 steps, and the schedule needs 22" in capsys.readouterr().err


def test_on_the_npu_the_launcher_parses(run, standin, monkeypatch):
    for name, value in standin().items():
        monkeypatch.setenv(name, value + (f"{os.pathsep}{REPOSITORY}" if name == "PYTHONPATH" else ""))
    assert run("--level L1 --active 3", sys.executable, "train.py") == 0
    profile = npuprof_nb.load("runs")
    assert (profile.info.format, profile.steps["step"].tolist()) == ("ascend-text", [1, 2, 3])
    assert not any("TASK_QUEUE_ENABLE" in note for note in profile.notes)


@pytest.mark.parametrize(
    ("flags", "preset", "printed"),
    [
        ("--no-tuning", {}, "has None None"),
        ("", {"TASK_QUEUE_ENABLE": "1"}, "has 1 1"),
        ("--env CPU_AFFINITY_CONF=2", {}, "has 2 2"),
    ],
)
def test_the_users_variables_win(run, monkeypatch, capsys, flags, preset, printed):
    for name, value in preset.items():
        monkeypatch.setenv(name, value)
    assert run(flags, *SHOW) == 1
    said = capsys.readouterr()
    assert (said.out.strip(), "Nothing was recorded" in said.err) == (printed, True)


def test_the_users_sitecustomize_still_runs(run, tmp_path, monkeypatch, capsys):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('mine')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    run("", *SHOW)
    assert capsys.readouterr().out.startswith("mine")


def test_output_streams_and_an_interrupt_keeps_the_capture(run, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN + "time.sleep(200)")
    command = [sys.executable, "-m", "npuprof_nb", "run", "--backend", "cpu", "--", sys.executable, "train.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        next(line for line in process.stdout if "trained" in line)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(100) == 130
    assert npuprof_nb.load("npu-profiling").info.steps == 5


@pytest.mark.parametrize(
    ("tool", "arguments", "writes"),
    [
        (
            "msprof",
            "--output=",
            f"mkdir $out/PROF_1 && cp {SAMPLE_OUTPUT}/kernel_details.csv $out/PROF_1/op_summary.csv",
        ),
        (
            "nsys",
            "profile --trace=cuda,nvtx --export=sqlite --output=",
            "touch $out.nsys-rep && cp made.sqlite $out.sqlite",
        ),
    ],
)
def test_outside_tools_wrap_the_program(run, tmp_path, monkeypatch, capsys, tool, arguments, writes):
    """The tools are mocks, since neither runs without its hardware."""
    database(
        tmp_path / "made.sqlite",
        StringIds=strings("k"),
        CUPTI_ACTIVITY_KIND_KERNEL=[{"start": 0, "end": 5, "demangledName": 0}],
    )
    mock = '#!/bin/sh\necho "got $*"\nuntil [ "${1#--output=}" != "$1" ]; do shift; done\n'
    mock += f'out=${{1#--output=}}; shift\n{writes}\n"$@"'
    (tmp_path / tool).write_text(mock)
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert run(f"--tool {tool}", "sh", "-c", "exit 3") == 3
    printed = capsys.readouterr().out
    assert printed.startswith(f"got {arguments}{tmp_path}/runs/")
    assert "Computing bounds" in printed


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ("", [], "Give the program after --"),
        ("", ["train.py"], "Write `python` before"),
        ("--step manual", SHOW, "never step"),
        ("--tool nsys --active 3", SHOW, "cannot follow --active"),
        ("--env X", SHOW, "NAME=VALUE"),
    ],
)
def test_bad_requests_start_nothing(run, capsys, flags, command, message):
    assert run(flags, *command) == (1 if command == ["train.py"] else 2)
    said = capsys.readouterr()
    assert (message in said.err, said.out) == (True, "")
