"""``npuprof watch`` on unmodified programs, and on folders of logs."""

import io
import json
import signal
import socket
import sys
import threading
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from tests.conftest import REPOSITORY
from tests.watch_logs import BEGAN_NS, noisy, write_log

JOB = """
import gc; gc.disable()
import os, sys, time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(50):
    if torch.distributed.get_rank() == 2:
        time.sleep(0.03)
    model(torch.ones(4)).sum().backward()
    optimizer.step()
torch.distributed.barrier()
os.write(1, f"has pandas: {'pandas' in sys.modules}\\n".encode())
os._exit(0)  # It spares the seconds that Python takes to let go of torch.
"""
# It stands in for a Python that has torch, but not the kit.
WITHOUT_THE_KIT = "import sys; sys.modules['npuprof_nb'] = None; import torch"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def watch(*words):
    return main(["watch", *map(str, words)])


def python(code):
    return ["--", sys.executable, "-c", code]


def test_the_slow_one_of_four_ranks_is_named(capsys):
    Path("train.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node", 4, *address, "train.py"]
    assert watch("--json", "--env", "GLOO_SOCKET_IFNAME=lo", "--", *torchrun) == 0
    said = capsys.readouterr()
    printed = json.loads(said.out)
    (folder,) = Path("npu-profiling").resolve().iterdir()
    assert (printed["status"], printed["folder"], printed["summary"]["state"]) == (0, str(folder), "finished")
    assert said.err.index(f"npuprof watch {folder}") < said.err.index("has pandas")
    assert said.err.count("has pandas: False") == 4
    assert len(list(folder.iterdir())) == 4  # The launcher has no log.
    run = npuprof_nb.load_watch(folder)
    by_rank = run.steps.groupby("rank")["step_us"]
    assert by_rank.size().tolist() == [50] * 4
    assert 30e3 < by_rank.median().min() > 0.85 * by_rank.median().max()
    assert run.incidents().query("kind == 'slow rank'")["rank"].tolist() == [2]


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """The command's status and output, and by scene its exit code and what the one log of its rank holds."""
    folder = tmp_path_factory.mktemp("scenes")
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.chdir(folder)
        scenes = [sys.executable, "-m", "tests.live.scenes", "played.json"]
        status = watch("--dir", "logs", "--env", f"PYTHONPATH={REPOSITORY}", "--", *scenes)
    scenes = json.loads((folder / "played.json").read_text())
    scenes["raises"] = {"rank": len(scenes), "code": status}
    for scene in scenes.values():
        scene["logs"] = [npuprof_nb.load_watch(log) for log in folder.glob(f"logs/rank{scene['rank']}-*")]
    return scenes | {"output": output.getvalue(), "folder": folder}


@pytest.mark.parametrize(
    ("name", "code", "steps", "state", "error"),
    [
        ("with_a_loaders_worker", 0, 8, "finished", None),
        ("launches_a_worker", 0, 3, "finished", None),
        ("spawns_a_worker_that_fails", 1, 4, "failed", "ZeroDivisionError"),
        ("exits_for_an_error", 1, 2, "failed", "ZeroDivisionError"),
        ("catches_its_exit", 0, 3, "finished", None),
        ("exits_at_once", 5, 3, "failed", "SystemExit"),
        ("terminated", -signal.SIGTERM, 4, "failed", "SIGTERM"),
        ("killed", -signal.SIGKILL, 6, "killed", None),
        ("watches_itself", 0, 5, "finished", None),
        ("watches_itself_after_a_trial_run", 0, 2, "finished", None),
        ("raises", 1, 2, "failed", "KeyError"),
    ],
)
def test_only_the_process_that_trains_has_a_log_and_that_tells_how_it_ended(played, name, code, steps, state, error):
    scene = played[name]
    (run,) = scene["logs"]
    assert (scene["code"], len(run.steps), run.state, run.to_dict()["error"]) == (code, steps, state, error)
    assert run.steps["tokens_per_s"].notna().all() == name.startswith("watches_itself")


def test_the_page_is_printed_at_the_end(played, monkeypatch):
    monkeypatch.chdir(played["folder"])
    assert played["output"] == f"\n{npuprof_nb.load_watch(played['folder'] / 'logs')}\n"


def test_a_program_without_steps_keeps_its_output_and_status_and_leaves_no_folder(capsys):
    assert watch(*python("import sys; print(sys.argv[1:])"), "--", "--once") == 0
    said = capsys.readouterr()
    assert said.out == "['--', '--once']\n"
    assert "No step was seen. The watch starts when" in said.err
    assert list(Path("npu-profiling").iterdir()) == []


def test_an_earlier_run_in_the_folder_does_not_pass_for_this_one(tmp_path, capsys):
    write_log(tmp_path / "logs", noisy(30))
    assert watch("--dir", "logs", "--json", *python("raise SystemExit(3)")) == 3
    said = capsys.readouterr()
    assert json.loads(said.out) == {"status": 3, "folder": str(tmp_path / "logs"), "summary": None}
    assert "the program ended before its first step" in said.err


def test_a_python_without_the_kit_is_named(capsys):
    Path("torch.py").touch()
    assert watch(*python(WITHOUT_THE_KIT)) == 0
    assert "cannot load npuprof_nb" in capsys.readouterr().err


def test_sigterm_reaches_the_program():
    code = "import os, signal, time; os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)"
    assert watch(*python(code)) == 128 + signal.SIGTERM


def test_an_unwritable_folder_is_refused_before_the_program_starts(capsys):
    Path("file").touch()
    assert watch("--dir", "file/logs", *python("open('started', 'w')")) == 1
    assert "file/logs: Not a directory. Nothing was started" in capsys.readouterr().err
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give the folder of a run's logs, or a program"),
        ("--", "Give the folder of a run's logs, or a program"),
        ("train.py", "A program goes after --"),
        ("logs -- true", "write --dir logs"),
        ("--once -- true", "--once applies to `npuprof watch DIR`"),
        ("--run 0 -- true", "--run applies to `npuprof watch DIR`"),
        ("logs --capture-slow", "--capture-slow applies to `npuprof watch -- COMMAND`"),
        ("logs --prometheus-port 0", "--prometheus-port applies to `npuprof watch -- COMMAND`"),
        ("logs -o run.txt", "must end in one of .html"),
        ("--step manual -- true", "would never step"),
    ],
)
def test_what_cannot_be_meant_is_refused(capsys, words, message):
    assert watch(*words.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("words", ["python train.py", "torchrun --nproc-per-node 4 train.py"])
def test_a_program_without_the_dashes_is_pointed_out(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        watch(*words.split())
    assert "npuprof watch -- python train.py" in capsys.readouterr().err


def test_a_folder_is_shown_as_text_as_json_and_as_a_report(tmp_path, capsys):
    write_log(tmp_path / "logs", noisy(30))
    write_log(tmp_path / "logs", noisy(40), began_ns=BEGAN_NS + 10**12)
    for flags in ([], ["--once"]):
        assert watch("logs", *flags) == 0
        assert "Finished after 40 steps" in capsys.readouterr().out
    assert watch("logs", "--run", 0, "--json", "-o", "run.html") == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 30
    assert "30 steps" in Path("run.html").read_text()


def test_following_waits_for_the_first_log_of_an_empty_folder(tmp_path, capsys):
    Path("logs").mkdir()
    assert watch("logs", "--once") == 1
    log = write_log(tmp_path, noisy(30))
    threading.Timer(0.1, log.rename, [tmp_path / "logs" / log.name]).start()
    assert watch("logs") == 0
    assert "Finished after 30 steps" in capsys.readouterr().out
