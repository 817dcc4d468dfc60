"""Captures by the real torch-npu wheels over stand-in CANN libraries, in a real kernel.

Device kernels are invented, and each takes 10 us. A capture of the device alone has twelve. One `work()` launches two
products, three sums (that of all elements calls another), and two additions to the gradients.
"""

import json
import os
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import npuprof_nb
from npuprof_nb.readers.memory_record import read_memory_record
from tests.builders import cells, read_csv
from tests.kernel import started

OUTPUT = "ASCEND_PROFILER_OUTPUT"


def loop(iterations):
    return f"for _ in range({iterations}):\n    work()\n    prof.step()\n"


@pytest.fixture(scope="module")
def kernel(standin, tmp_path_factory):
    with started(
        tmp_path_factory.mktemp("npu"), standin() | {"STANDIN_LOG": str(tmp_path_factory.getbasetemp() / "cann.log")}
    ) as running:
        yield running


@pytest.fixture
def msprof(kernel):
    """Sets how the stand-in msprof misbehaves."""
    yield lambda mode: kernel.ok(f"os.environ['STANDIN_MSPROF'] = {mode!r}")
    kernel.ok("os.environ['STANDIN_MSPROF'] = ''")


def capture(kernel, folder, flags, body):
    """The reply, and the profile as a colleague would load it."""
    reply = kernel.ok(f"%%npu_profile --dir {folder} {flags}\n{body}")
    return reply, npuprof_nb.load(folder)


def configuration(folder):
    config = json.loads(next(folder.rglob("profiler_info.json")).read_text())["config"]
    common, experimental = config["common_config"], config["experimental_config"]
    return (
        sorted(name.split(".")[1] for name in common["activities"]),
        [name for name in ("record_shapes", "with_stack", "profile_memory", "with_modules") if common[name]],
        experimental["_profiler_level"],
        experimental["_aic_metrics"],
    )


def kernels_of_linear(profile):
    """Its backward pass includes the sum for the bias, which lies beside the backward operator and not within."""
    modules = profile.modules()
    return dict(cells(modules[modules["path"].str.endswith("Linear")], "phase", "kernels"))


def test_a_three_step_level0_capture_divides_by_three(kernel, tmp_path):
    reply, profile = capture(kernel, tmp_path, "--skip-first 1 --active 3", loop(6))
    assert configuration(tmp_path) == (["NPU"], [], "Level0", "ACL_AICORE_NONE")
    rows = read_csv(next(tmp_path.rglob("kernel_details.csv")))
    assert "Step Id" not in rows[0]
    assert not list(tmp_path.rglob("op_statistic.csv"))
    summary = profile.to_dict()
    assert summary["split"]["computing_us"] == summary["hotspots"][0]["total_us"] == 40
    assert profile.op_statistic[["type", "count"]].to_numpy().tolist() == [["MatMulV2", 12]]
    info = profile.info
    assert (info.backend, info.device, info.steps, info.level, info.profiler_level) == (
        "npu",
        "Ascend910B3",
        3,
        "L0",
        "Level0",
    )
    assert reply.displays[0]["text/plain"] == repr(profile)
    assert reply.stdout == ""
    assert "Parsing" in reply.stderr
    assert "TASK_QUEUE_ENABLE=0" in profile.notes[0]


def test_level1_with_two_windows_gives_one_profile(kernel, tmp_path):
    reply, profile = capture(kernel, tmp_path, "--level L1 --wait 1 --active 2 --repeat 2 --quiet", loop(9))
    assert configuration(tmp_path) == (["CPU", "NPU"], ["record_shapes"], "Level1", "ACL_AICORE_PIPE_UTILIZATION")
    assert (profile.step_trace["step"].tolist(), profile.info.steps) == ([2, 3, 6, 7], 4)
    assert len(profile.kernels) == 28
    assert sorted(cells(profile.op_statistic, "type", "count")) == [["Add", 8], ["MatMulV2", 8], ["ReduceSum", 12]]
    assert (reply.stdout, reply.stderr, reply.displays) == ("", "", [])


def test_optimizer_steps_give_three_ids_and_modules_come_back(kernel, tmp_path, tmp_path_factory):
    kernel.ok("net = torch.nn.Sequential(model); optimizer = torch.optim.SGD(model.parameters(), lr=0.1)")
    body = (
        "for _ in range(4):\n    work()\n    with torch.profiler.record_function('update'):\n        optimizer.step()"
    )
    _, profile = capture(kernel, tmp_path, "--modules --active 3 --quiet", body)
    assert configuration(tmp_path)[:3] == (["CPU", "NPU"], [], "Level0")
    rows = read_csv(next(tmp_path.rglob("kernel_details.csv")))
    assert {row["Step Id"] for row in rows} - {""} == {"1", "2", "3"}
    assert cells(profile.events.query("kind == 'module'"), "module", "attribute") == [["Linear", "0"]] * 3
    assert kernels_of_linear(profile) == {"forward": 3, "backward": 6}
    calls = (tmp_path_factory.getbasetemp() / "cann.log").read_text()
    assert (
        calls.count("domain=Module stream=0 Linear (0)")
        == len(re.findall(r"rangeEnd id=\d+ domain=Module", calls))
        == 3
    )


def test_every_experimental_option_reaches_torch_npu_and_the_database_loads(kernel, tmp_path):
    flags = "--profiler-level Level2 --metrics Memory --l2-cache --record-op-args --gc-detect-threshold 2 --op-attr"
    flags += " --export both --no-data-simplification --with-flops --modules --active 2 --quiet"
    _, profile = capture(kernel, tmp_path, flags, loop(3))
    from_database = npuprof_nb.load(next(tmp_path.rglob("ascend_pytorch_profiler.db")))
    assert (from_database.info.format, from_database.info.steps) == ("ascend-db", 2)
    columns = ("name", "step", "start_ns", "duration_us")
    assert cells(from_database.kernels, *columns) == cells(profile.kernels, *columns)
    assert kernels_of_linear(from_database) == kernels_of_linear(profile) == {"forward": 2, "backward": 4}
    ranges = read_csv(next(tmp_path.rglob("msprof_tx_*.csv")))
    assert [row["message"].split()[0] for row in ranges if row["domain"] == "Module"] == ["Linear"] * 2
    config = json.loads(next(tmp_path.rglob("profiler_info.json")).read_text())["config"]
    expected = {
        "_profiler_level": "Level2",
        "_aic_metrics": "ACL_AICORE_MEMORY_BANDWIDTH",
        "_l2_cache": True,
        "record_op_args": True,
        "_gc_detect_threshold": 2,
        "_op_attr": True,
        "_data_simplification": False,
        "with_flops": True,
    }
    found = config["experimental_config"] | config["common_config"]
    assert {name: found[name] for name in expected} == expected
    assert sorted(found["_export_type"]) == ["db", "text"]


def test_npu_run_does_not_pass_on_the_notebooks_task_queue_setting(kernel):
    assert kernel.value("os.environ['TASK_QUEUE_ENABLE']") == "0"
    assert kernel.run("%npu_run -- sh -c 'printenv TASK_QUEUE_ENABLE || echo unset'").stdout == "unset\n"


def test_level2_that_ends_in_the_window(kernel, tmp_path):
    _, profile = capture(kernel, tmp_path, "--level L2 --modules --with-modules --active 5 --quiet", loop(3) + "work()")
    assert configuration(tmp_path)[1:3] == (["record_shapes", "with_stack", "profile_memory", "with_modules"], "Level1")
    assert (profile.step_trace["step"].tolist(), profile.info.steps) == ([1, 2], 2)
    assert 64 * 64 * 4 in profile.operator_memory["size_bytes"].tolist()  # The weight's gradient
    assert any("2 of 5 active steps" in note for note in profile.notes)


def test_an_error_in_a_cell_without_steps_leaves_a_whole_window(kernel, tmp_path):
    assert kernel.run(f"%%npu_profile --level L1 --dir {tmp_path}\nwork()\n1 / 0").error == "ZeroDivisionError"
    profile = npuprof_nb.load(tmp_path)
    assert profile.info.steps is None
    assert profile.step_trace["step"].isna().tolist() == [True]
    assert profile.step_trace["computing_us"].sum() == profile.hotspots()["total_us"].sum() > 0


@pytest.mark.parametrize("iterations", [1, 3], ids=["in skip", "in warmup"])
def test_a_loop_that_is_too_short(kernel, tmp_path, iterations):
    reply = kernel.run(f"%%npu_profile --dir {tmp_path} --skip-first 2 --warmup 2\n{loop(iterations)}")
    assert f"ran {iterations} step" in reply.message
    assert "needs 5" in reply.message


def test_a_failed_parse_quotes_the_log_and_can_be_retried_without_loss(kernel, msprof, tmp_path):
    msprof("fail")
    reply = kernel.run(f"%%npu_profile --dir {tmp_path}\nwork()")
    assert reply.error == "CaptureError"
    assert "[ERROR]" in reply.message
    (folder,) = tmp_path.glob("*/*_ascend_pt")
    (folder / OUTPUT).mkdir()
    (folder / OUTPUT / "mine.txt").write_text("earlier")
    msprof("")
    assert kernel.value(f"[str(path) for path in npuprof_nb.parse({str(tmp_path)!r})]") == [str(folder)]
    assert len(npuprof_nb.load(tmp_path).kernels) == 12
    assert (folder / f"{OUTPUT}.earlier1" / "mine.txt").read_text() == "earlier"
    assert kernel.value(f"npuprof_nb.parse({str(tmp_path)!r})") == []


def test_a_capture_without_kernels_says_so(kernel, msprof, tmp_path):
    msprof("idle")
    reply = kernel.run(f"%%npu_profile --level L1 --dir {tmp_path}\nwork()")
    said = (reply.message or reply.displays[0]["text/plain"]).lower()
    assert "no kernel was recorded" in said
    assert "subprocess" in said


def ends_soon(pid):
    """A killed process ends only once it gets a core. Left alone, the stand-in msprof hangs for 300 s."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


def test_an_interrupted_parse_ends_the_parser_and_spoils_nothing(kernel, standin, msprof, tmp_path):
    pid_file = tmp_path / "pid"
    msprof(f"hang={pid_file}")
    cell = f"%%npu_profile --dir {tmp_path / 'cut'}\nwork()"
    reply = kernel.run(cell, interrupt_on=lambda _: pid_file.exists() and pid_file.read_text())
    assert reply.error == "KeyboardInterrupt"
    assert "npuprof_nb.parse" in reply.stderr
    assert ends_soon(pid_file.read_text())
    assert not list(tmp_path.rglob(".parsing-*"))

    command = [sys.executable, "-m", "npuprof_nb", "parse", tmp_path / "cut"]
    variables = os.environ | standin(quick_parser=False)  # Here alone the parser imports all that it does for users.
    assert subprocess.check_output(command, env=variables, text=True).startswith("Parsed")
    assert len(npuprof_nb.load(tmp_path / "cut").kernels) == 12
    msprof("")
    assert len(capture(kernel, tmp_path / "again", "--quiet", "work()")[1].kernels) == 12


def test_an_error_that_torch_npu_swallows_is_raised(kernel, tmp_path):
    kernel.ok(
        "from unittest import mock\nfrom torch_npu.profiler.profiler_interface import _ProfInterface as Interface\n"
        "patch = mock.patch.object(Interface, 'init_trace', side_effect=RuntimeError('no driver'))\npatch.start()"
    )
    kernel.ok(
        "more = mock.patch.multiple(Interface, stop_trace=mock.DEFAULT, finalize_trace=mock.DEFAULT)\nmore.start()"
    )
    reply = kernel.run(f"%%npu_profile --dir {tmp_path}\nwork()")
    kernel.ok("patch.stop(); more.stop()")
    assert reply.error == "CaptureError"
    assert "no driver" in reply.message


def test_a_missing_msprof_is_refused_before_the_cell(kernel):
    kernel.ok("path, os.environ['PATH'] = os.environ['PATH'], ''")
    reply = kernel.run("%%npu_profile\nprint('ran')")
    kernel.ok("os.environ['PATH'] = path")
    assert ("msprof is not on PATH" in reply.message, reply.stdout) == (True, "")


def test_a_profiler_that_the_environment_turns_off_is_refused(kernel):
    forget = "vars(check_msprof_env).clear()"  # torch_npu looks at the environment only once.
    kernel.ok("from torch_npu.profiler.analysis.prof_common_func._utils import check_msprof_env")
    kernel.ok(f"os.environ['PROFILING_MODE'] = 'dynamic'; {forget}")
    reply = kernel.run("%%npu_profile\nprint('ran')")
    kernel.ok(f"del os.environ['PROFILING_MODE']; {forget}")
    assert ("PROFILING_MODE" in reply.message, reply.stdout) == (True, "")


# Each step makes two allocations, and keeps one of 12 MiB. With its padding, that takes a segment of 14 MiB.
LEAKING = "kept = []\nfor _ in range({}):\n    torch.empty(8, device='npu')\n{}    prof.step()\n"
KEEP = "    kept.append(torch.empty(12 * 2**20, dtype=torch.uint8, device='npu'))\n"


def snapshot_in(folder):
    """The allocations in the history of a capture's one card, and the kit's record."""
    (file,) = folder.glob("*/snapshot.pickle")
    (events,) = pickle.loads(file.read_bytes())["device_traces"]
    return [event for event in events if event["action"] == "alloc"], read_memory_record(file.parent)


def test_a_snapshot_outlasts_the_schedule_and_a_failed_parse(kernel, msprof, tmp_path):
    msprof("fail")
    kernel.ok(f"%%npu_profile --snapshot --dir {tmp_path} --active 1 -o p\n{LEAKING.format(5, KEEP)}del kept")
    allocations, record = snapshot_in(tmp_path)
    assert (len(allocations), record.cards[0].allocations_after_steps) == (10, [8, 6, 4, 2, 0])
    assert record.cards[0].releases_after_steps == [4 + 5, 3 + 5, 2 + 5, 1 + 5, 5]  # The leak is freed after the loop.
    assert kernel.value("(p.info.format, p.leaks().bytes_per_step.tolist())") == ("snapshot", [12 * 2**20])
    assert (record.note_codes, len(list(tmp_path.glob("*/*_ascend_pt")))) == (["snapshot_alone"], 1)
    assert not kernel.value("any(torch.npu.memory._snapshot()['device_traces'])")


@pytest.mark.parametrize("magic", ["npu_memory", "npu_profile --snapshot --skip-first 50"])
def test_running_out_of_memory_is_explained_and_still_fails_the_cell(kernel, tmp_path, magic):
    kernel.ok("torch.npu.empty_cache(); torch.npu.set_per_process_memory_fraction(80 / 8192)")  # Five segments fit.
    reply = kernel.run(f"%%{magic} --dir {tmp_path} -o p\n{LEAKING.format(9, KEEP)}")
    kernel.ok("del kept; torch.npu.set_per_process_memory_fraction(1.0)")
    assert (reply.error, kernel.value("p is npuprof_nb.last()")) == ("OutOfMemoryError", True)
    (summary,) = reply.displays
    assert all("leak" in summary[form] and "line 5" in summary[form] for form in ("text/plain", "text/html"))
    _, record = snapshot_in(tmp_path)
    assert record.cards[0].allocations_after_steps == [9, 7, 5, 3, 1]
    assert (record.failure.device, record.failure.requested_bytes) == (0, 14 * 2**20)
    assert not list(tmp_path.glob("*/*/"))


def test_the_programs_own_history_stays_on_and_a_reset_costs_only_the_steps(kernel, tmp_path):
    kernel.ok("torch.npu.memory._record_memory_history(stacks='python'); held = torch.empty(8, device='npu')")
    body = LEAKING.format(3, "    torch.npu.reset_accumulated_memory_stats()\n") + "held = torch.empty(8, device='npu')"
    kernel.ok(f"%%npu_memory --quiet --dir {tmp_path}\n{body}")
    is_on = kernel.value("any(torch.npu.memory._snapshot()['device_traces'])")
    kernel.ok("del held; torch.npu.memory._record_memory_history(None)")
    allocations, record = snapshot_in(tmp_path)
    assert (is_on, len(allocations), record.cards[0].allocations_after_steps) == (True, 1 + 3 + 1, [])
    assert record.note_codes == ["history_was_on", "history_without_steps"]


WATCHED = """
held = [torch.empty(1000, device="npu")]
with npuprof_nb.watch({!r}, capture_slow=True) as watched:
    for step in range(85):
        work()
        held.append(torch.empty(100_000, device="npu"))
        if step >= 55:
            time.sleep(0.03)
        watched.step()
del held
"""


def test_a_watch_reads_the_cards_events_and_allocator_and_waits_for_it_only_in_a_capture(
    kernel, tmp_path, tmp_path_factory
):
    """The stand-in's events hold the host's time."""
    calls = tmp_path_factory.getbasetemp() / "cann.log"
    calls.touch()
    before = calls.read_text()
    assert kernel.run(WATCHED.format(str(tmp_path)), attended=False).status == "ok"
    assert "waits for card" not in calls.read_text().removeprefix(before).partition("aclprofInit")[0]
    run = npuprof_nb.load_watch(tmp_path)
    steps, incidents = run.steps, run.incidents().set_index("kind")
    assert steps["device_us"].sum() == pytest.approx(steps["step_us"].sum(), rel=0.05)
    assert set(steps["allocated_bytes"].diff().dropna()) == {400_384}  # 400,000 and 32 of padding, in blocks of 512
    assert "on the device grows by 0.4 MiB a step" in incidents.loc["memory growth", "evidence"]
    assert "line 7 (`time.sleep(0.03)`). Under the profiler" in incidents.loc["slowdown", "evidence"]
    assert npuprof_nb.load(incidents.loc["slowdown", "profile"]).info.format == "ascend-text"


def test_the_npu_is_chosen_although_transfer_to_npu_fakes_cuda(kernel, tmp_path):
    """That cannot be undone, so only tests that want it follow in this kernel."""
    kernel.ok("from torch_npu.contrib import transfer_to_npu")
    assert kernel.value("torch.cuda.is_available()")
    assert capture(kernel, tmp_path, "--quiet", "work()")[1].info.format == "ascend-text"
    for backend in ("cuda", "cpu"):
        assert "transfer_to_npu" in kernel.run(f"%%npu_profile --backend {backend}\nwork()").message


def test_a_snapshot_under_transfer_to_npu(kernel, tmp_path):
    kernel.ok("from torch_npu.contrib import transfer_to_npu")
    kernel.ok(f"%%npu_memory --quiet --dir {tmp_path}\n{LEAKING.format(3, '').replace('npu', 'cuda')}")
    _, record = snapshot_in(tmp_path)
    assert (record.backend, record.cards[0].allocations_after_steps) == ("npu", [2, 1, 0])


def test_an_experiment_asks_the_card_for_its_peak_and_puts_its_switches_back(kernel):
    kernel.ok(
        "from torch_npu.contrib import transfer_to_npu\n"
        "ones = torch.ones(256, 256).npu()\n"
        "def rounding():\n    torch.npu.matmul.allow_hf32 = True\n    torch.empty(1000)\n"
        "e = npuprof_nb.experiment({'card': lambda: ones + ones, 'host': rounding}, state=[ones], seconds=0.01)"
    )
    on_card, on_host = kernel.value("e.table.peak_bytes.tolist()")
    held = kernel.value("torch.npu.memory_allocated()")
    assert on_card == pytest.approx(held + 256 * 256 * 4, abs=512)  # The allocator pads a block.
    assert (on_host, kernel.value("torch.npu.matmul.allow_hf32")) == (4000, False)
    assert kernel.value("e.to_dict()['facts']") == ["Ascend910B3"]


@pytest.fixture(scope="module")
def kernel_with(tmp_path_factory):
    """A function that gives a kernel the variables for another torch_npu. None of these loads native code."""

    def change_wheel(variables):
        running.ok(f"""
            os.environ.update({variables!r})
            sys.path[:] = os.environ["PYTHONPATH"].split(os.pathsep) + plain_path
            for name in [name for name in sys.modules if name.startswith("torch_npu")]:
                del sys.modules[name]
        """)
        return running

    with started(tmp_path_factory.mktemp("other_wheels")) as running:
        running.ok("import sys; plain_path = sys.path.copy()")
        yield change_wheel


def test_a_torch_npu_that_cannot_be_imported_is_no_reason_to_fall_back(standin, kernel_with):
    kernel = kernel_with({"PYTHONPATH": standin()["PYTHONPATH"]})
    assert "set_env.sh" in kernel.run("%%npu_profile\nwork()").message


@pytest.mark.parametrize("version", ["2.1.0.post10", "2.7.1"])
def test_older_generations(standin, kernel_with, tmp_path, version):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    kernel = kernel_with(standin(version))
    _, profile = capture(kernel, tmp_path / "link", "--active 3 --quiet", loop(4))
    assert (profile.info.steps, profile.info.versions["torch_npu"]) == (3, version)
    assert profile.to_dict()["split"]["computing_us"] == 40
    assert not any("reported" in note for note in profile.notes)

    _, profile = capture(kernel, tmp_path / "l2", "--level L2 --modules --quiet", "work()")
    assert configuration(tmp_path / "l2")[2:] == ("Level1", "ACL_AICORE_PIPE_UTILIZATION")
    assert profile.kernels["input_shapes"].iloc[0] == "4,64;64,64"
    assert list(tmp_path.glob("l2/*/*/FRAMEWORK"))

    if version == "2.1.0.post10":
        assert "only one export" in kernel.run("%%npu_profile --export both\nwork()").message
        assert "no counter group" in kernel.run("%%npu_profile --level L1 --metrics MemoryAccess\nwork()").message

    reply = kernel.run("%%npu_profile --dir 'run@(1)'\nprint('ran')")
    assert ("refuses the folder" in reply.message, reply.stdout) == (True, "")


@pytest.mark.parametrize(("task_time", "core"), [("l0", None), ("l1", "AI_CORE")])
def test_the_stand_in_msprof_wraps_a_program_and_hides_its_status(standin, tmp_path, task_time, core):
    def msprof(*words):
        command = ["msprof", f"--output={tmp_path}", *words]
        return subprocess.run(command, env=os.environ | standin(), capture_output=True, text=True)

    assert "--task-time=L1" in msprof("--task-time=L1", "true").stderr
    done = msprof(f"--task-time={task_time}", "sh", "-c", "echo ran; exit 3")
    assert (done.returncode, done.stdout.split()[0]) == (0, "ran")
    assert cells(npuprof_nb.load(tmp_path).kernels, "core") == [[core]] * 12
