"""``npuprof run`` on unmodified programs."""

import json
import os
import pty
import signal
import socket
import sys

import pytest

import npuprof_nb
from npuprof_nb.capture.launch.process import run_streaming
from npuprof_nb.capture.launch.process_tree import is_alive
from npuprof_nb.cli import main
from tests.capture.training import sines
from tests.conftest import REPOSITORY

TRAIN = """
import gc; gc.disable()
import os, signal, sys, time, torch
from tests.capture.training import Counting
model = Counting()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
for batch in torch.utils.data.DataLoader(torch.ones(5, 4), num_workers=int("RANK" not in os.environ)):
    model(batch).backward()
    optimizer.step()
    time.sleep(0.004)
if "RANK" in os.environ:  # Threads of gloo that outlive the program can abort its exit.
    del model
    torch.distributed.destroy_process_group()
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


def test_a_script_is_profiled_and_keeps_its_steps_when_the_command_is_terminated(run, tmp_path, capsys):
    (tmp_path / "train.py").write_text(TRAIN + "os.kill(os.getppid(), signal.SIGTERM)\nwhile True: time.sleep(0.1)")
    flags = "--backend cpu --level L2 --skip-first 1 --active 4 --modules"
    assert run(flags, sys.executable, "train.py", "--", "--level", "") == 128 + signal.SIGTERM
    printed = capsys.readouterr().out
    assert printed.index("trained with None None ['--', '--level', '']") < printed.index("3 steps")
    profile = npuprof_nb.load("runs")
    assert sines(profile) == {2: 3, 3: 4, 4: 5}
    assert "The capture was cut short by SIGTERM." in profile.notes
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


def test_on_the_npu_the_launcher_parses(run, standin, monkeypatch):
    for name, value in standin().items():
        monkeypatch.setenv(name, value + (f"{os.pathsep}{REPOSITORY}" if name == "PYTHONPATH" else ""))
    # The launcher's module must not make the kit open the NPU, or its forked worker could not use that.
    launcher = "import multiprocessing, torch\ntorch.nn.Linear(1, 1)(torch.ones(1))\n"
    launcher += "multiprocessing.get_context('fork').Process(target=__import__, args=['train']).start()"
    assert run("--level L1 --active 3", sys.executable, "-c", launcher) == 0
    profile = npuprof_nb.load("runs")
    assert (profile.info.format, profile.info.steps, profile.steps["step"].tolist()) == ("ascend-text", 3, [1, 2, 3])
    assert not any("TASK_QUEUE_ENABLE" in note for note in profile.notes)


@pytest.mark.parametrize(
    ("flags", "preset", "printed"),
    [
        ("", {}, "has None None"),
        ("--no-tuning", {}, "has None None"),
        ("--tuning", {}, "has 2 1"),
        ("--tuning", {"TASK_QUEUE_ENABLE": "1"}, "has 1 1"),
        ("--tuning --env CPU_AFFINITY_CONF=2", {}, "has 2 2"),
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


def test_the_program_gets_two_variables_and_keeps_its_stderr(run, tmp_path, monkeypatch, capfd):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    show = (
        "import json, os, sys; print(json.dumps([dict(os.environ), sys.path])); print('oh', file=sys.stderr); exit(7)"
    )
    assert run("", sys.executable, "-c", show) == 7
    said = capfd.readouterr()
    variables, path = json.loads(said.out)
    assert {name for name, value in variables.items() if os.environ.get(name) != value} == {"NPUPROF_RUN", "PYTHONPATH"}
    assert [entry for entry in path if "startup" in entry] == []
    assert said.err.startswith("oh\n")
    assert list((tmp_path / "runs").iterdir()) == []


def test_a_terminal_stays_one():
    controller, terminal = pty.openpty()
    with os.fdopen(controller, "rb"), os.fdopen(terminal, "w") as output:
        assert run_streaming(["sh", "-c", "test -t 1"], dict(os.environ), output, in_notebook=False).status == 0


def test_a_python_that_cannot_load_the_kit_runs_to_its_end(run, tmp_path, capsys):
    (tmp_path / "torch.py").touch()
    (tmp_path / "npuprof_nb.py").write_text("raise ImportError('too old')")
    assert run("", sys.executable, "-c", "import torch; print('finished')") == 1
    said = capsys.readouterr()
    assert (said.out, "cannot load npuprof_nb (too old)" in said.err) == ("finished\n", True)


def test_sigterm_is_passed_on_and_then_reaches_what_the_program_leaves_running(run, capsys):
    script = "trap 'exit 9' TERM; sleep 200 & echo $!; kill -TERM $PPID; wait"
    assert run("", "sh", "-c", script) == 9
    assert not is_alive(int(capsys.readouterr().out))


def test_an_interrupt_ends_the_command_as_in_a_shell_after_saying_what_was_kept(run, capsys):
    # That is more output than can wait unread, so the interrupt comes while the command is copying.
    assert run("", "sh", "-c", "head -c 2000000 /dev/zero; kill -INT $PPID") == 130
    assert "Nothing was recorded" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ("", [], "Give the program after --"),
        ("", ["train.py"], "Write `python` before"),
        ("--step manual", SHOW, "never step"),
        ("--tool nsys --active 3", SHOW, "cannot follow --active"),
        ("--tuning --no-tuning", SHOW, "contradict"),
        ("--tool nsys --level L1", SHOW, "cannot follow --level"),
        ("--env X", SHOW, "NAME=VALUE"),
    ],
)
def test_bad_requests_start_nothing(run, capsys, flags, command, message):
    assert run(flags, *command) == (1 if command == ["train.py"] else 2)
    said = capsys.readouterr()
    assert (message in said.err, said.out) == (True, "")
