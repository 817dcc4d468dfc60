"""``%%npu_profile`` in a real kernel, over the real torch.profiler."""

import re

import pytest

import npuprof_nb
from tests.kernel import started

MAGIC = "%%npu_profile --backend cpu"
LOOP = "for _ in range(4):\n    work()\n    prof.step()\n"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with started(tmp_path_factory.mktemp("magic")) as running:
        yield running


def test_a_loop_gives_a_summary_and_a_variable(kernel):
    reply = kernel.ok(f"{MAGIC} --level L1 --skip-first 1 --active 2 -o p\n{LOOP}")
    (summary,) = reply.displays
    assert "CPU | L1 | 2 steps" in summary["text/plain"]
    assert "aten::addmm" in summary["text/html"]
    assert (reply.value, reply.stdout, reply.stderr) == (None, "", "")
    assert kernel.value("(p.step_trace.step.tolist(), p is npuprof_nb.last())") == ([2, 3], True)


def test_variables_persist_and_the_last_expression_shows(kernel):
    reply = kernel.ok(
        f"{MAGIC} --quiet\nwork()\nx = 20\ndef f(): return x\ntext = '''a\n  b'''\nprint('hi')\n[f() + 1 for _ in 'a']"
    )
    assert (reply.value, reply.stdout, reply.displays) == ("[21]", "hi\n", [])
    assert kernel.value("(f(), text)") == (20, "a\n  b")
    assert kernel.ok(f"{MAGIC} --quiet\nwork()\nx;").value is None


@pytest.mark.parametrize(
    "body", ["%time y = work() or 1", "%%time\ny = work() or 1", "work()\nlines = !echo a\ny = len(lines)"]
)
def test_nested_magics(kernel, body):
    kernel.ok("y = None")
    assert "aten::addmm" in kernel.ok(f"{MAGIC}\n{body}").displays[0]["text/plain"]
    assert kernel.value("y") == 1


def test_a_watched_cell_may_await(kernel):
    body = "import asyncio\nawait asyncio.sleep(0)\nawaited.step()"
    assert kernel.run(f"%%npu_watch -o awaited\n{body}", attended=False).status == "ok"
    assert kernel.value("len(awaited.steps)") == 1


def test_top_level_await(kernel):
    body = "import asyncio\nz = await asyncio.sleep(0.01, 6)\nwork()\nawait asyncio.sleep(0, z * 7)"
    reply = kernel.ok(f"{MAGIC} -o p\n{body}")
    assert (reply.value, kernel.value("z")) == ("42", 6)
    assert "aten::addmm" in reply.displays[0]["text/plain"]


@pytest.mark.parametrize("first", ["pass", "await __import__('asyncio').sleep(0)"])
def test_an_error_fails_the_cell_and_points_into_it(kernel, first):
    kernel.ok("failed = None")  # The cases share the kernel.
    reply = kernel.run(f"{MAGIC} -o failed\n\n{first}\nwork()\nprof.step()\n1 / 0\n")
    assert (reply.status, reply.error) == ("error", "ZeroDivisionError")
    (traceback,) = reply.tracebacks
    assert "----> 6 1 / 0" in traceback
    assert "npuprof_nb/" not in traceback
    assert kernel.value("failed.info.steps") == 1


def test_a_syntax_error_starts_no_capture(kernel):
    reply = kernel.run(f"{MAGIC} --dir unused\nwork()\nif True print()")
    assert reply.error == "SyntaxError"
    assert "line 3" in reply.tracebacks[0]
    assert not (kernel.folder / "unused").exists()


@pytest.mark.parametrize("wait", ["time.sleep(100)", "for _ in range(999): await __import__('asyncio').sleep(0.1)"])
def test_an_interrupt_fails_the_cell_and_a_rerun_works(kernel, wait):
    kernel.ok("cut = None")  # The cases share the kernel.
    cell = f"{MAGIC} --active 9 -o cut\n{LOOP}print('waiting', flush=True)\n{wait}"
    reply = kernel.run(cell, interrupt_on=lambda reply: "waiting" in reply.stdout)
    assert reply.status == "error"
    assert reply.error in ("KeyboardInterrupt", "CancelledError")
    assert kernel.value("cut.info.steps") == 3
    assert "1 step" in kernel.ok(f"{MAGIC} --active 1\n{LOOP}").displays[0]["text/plain"]


def test_a_loop_that_is_too_short_fails_the_cell_in_one_line(kernel):
    reply = kernel.run(f"{MAGIC} --skip-first 20 --wait 1\n{LOOP}")
    assert reply.error == "CaptureError"
    assert reply.tracebacks[0].startswith(
        "CaptureError: Nothing was recorded: the loop ran 4 steps, and the schedule needs 23"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--levle L1", "did you mean --level"),
        ("--level L5", "level must be one of L0, L1, L2"),
        ("--active 0", "at least 1"),
        ("--active many", "invalid int value"),
        ("--wait", "expected one argument"),
        ("-o 1p", "name of a variable"),
        ("--dir {nowhere}", "nowhere"),
        ("--dir 'open", "No closing quotation"),
        ("--dir /dev/null/runs", "--dir"),
    ],
)
def test_bad_flags_are_refused_before_the_cell_runs(kernel, flags, message):
    reply = kernel.run(f"{MAGIC} {flags}\nprint('ran')")
    assert (reply.status, reply.stdout) == ("error", "")
    assert message in reply.message


def test_values_expand_one_word_at_a_time(kernel):
    kernel.ok("where, count = 'my runs', 2")
    kernel.ok(f"{MAGIC} --dir {{where}}/a --active $count -o p  # it's a comment\n{LOOP}")
    assert kernel.value("(str(p.info.path.parent), p.info.steps)") == (str(kernel.folder / "my runs/a"), 2)


def test_the_users_own_prof_is_given_back(kernel):
    kernel.ok("prof = 'mine'")
    kernel.ok(f"{MAGIC} --quiet\n{LOOP}")
    assert kernel.value("prof") == "mine"
    kernel.ok("del prof")


def test_the_magic_cannot_be_nested(kernel):
    assert "cannot be nested" in kernel.run(f"{MAGIC}\n{MAGIC}\nwork()").message
    assert kernel.ok(f"{MAGIC}\nwork()").displays


def test_work_in_a_subprocess_is_reported_as_not_recorded(kernel):
    assert "subprocess" in kernel.ok(f"{MAGIC}\n!true").displays[0]["text/plain"]
    assert "No kernel was recorded" in kernel.ok(f"{MAGIC} --quiet\n!true").stderr


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("--lev", ["--level"]),
        ("--skip-f", ["--skip-first"]),
        ("--wait 1 --wa", ["--wait 1 --warmup"]),
        ("--level ", ["--level L0", "--level L1", "--level L2"]),
        ("--backend c", ["--backend cpu", "--backend cuda"]),
    ],
)
def test_tab_completion(kernel, typed, completed):
    assert sorted(kernel.complete(f"%%npu_profile {typed}")) == [f"%%npu_profile {line}" for line in completed]


def test_help_lists_every_flag_also_after_a_reload(kernel):
    kernel.ok("%reload_ext npuprof_nb")
    (page,) = kernel.client.execute_interactive("%%npu_profile?", timeout=60)["content"]["payload"]
    flags = [
        "--level",
        "--backend",
        "--dir",
        "--skip-first",
        "--wait",
        "--warmup",
        "--active",
        "--repeat",
        "-o",
        "--quiet",
    ]
    listed = re.findall(r"(?m)^ +(-[\w-]+)", page["data"]["text/plain"])  # The usage example has flags too.
    assert [flag for flag in flags if flag not in listed] == []


def test_the_optimizer_steps_a_cell_without_prof_step(kernel):
    kernel.ok("optimizer = torch.optim.SGD(model.parameters(), lr=0.1)")
    kernel.ok(f"{MAGIC} --active 3 -o p\nfor _ in range(4):\n    work()\n    optimizer.step()")
    assert kernel.value("p.step_trace.step.tolist()") == [1, 2, 3]
    kernel.ok(f"{MAGIC} -o p\n%%time\nfor _ in range(2):\n    optimizer.step(); optimizer.step(); work(); prof.step()")
    assert kernel.value("p.info.steps") == 2


def test_loop_runs_the_cell_once_for_each_step(kernel):
    kernel.ok("runs = 0")
    reply = kernel.ok(f"{MAGIC} --loop --skip-first 1 --active 3 -o p\nruns += 1\nwork()\nruns")
    assert (reply.value, kernel.value("p.step_trace.step.tolist()")) == ("5", [2, 3, 4])
    assert "Remove prof.step()" in kernel.run(f"{MAGIC} --loop\n{LOOP}").message
    assert "never end" in kernel.run(f"{MAGIC} --loop --repeat 0\nwork()").message


def test_paths_start_at_the_notebooks_models(kernel):
    kernel.ok("net = torch.nn.ModuleDict({'encoder': torch.nn.ReLU()})")
    kernel.ok(f"{MAGIC} --modules -o p\nnet['encoder'](torch.ones(1))")
    assert kernel.value("p.events.attribute.dropna().tolist()") == ["encoder"]


def test_flags_win_over_a_schedule_or_panel_and_those_over_config(kernel):
    def recorded(flags):
        kernel.ok(f"{MAGIC} -o p {flags}\n{LOOP}")
        return kernel.value("(p.info.level, p.step_trace.step.tolist())")

    kernel.ok("%config NpuProfile.level = 'L2'\n%config NpuProfile.active = 3\nplan = npuprof_nb.Schedule(active=2)")
    try:
        assert recorded("") == ("L2", [1, 2, 3])
        assert recorded("--schedule plan") == ("L2", [1, 2])
        assert recorded("--schedule plan --skip-first 1 --level L1") == ("L1", [2, 3])
        assert "%%npu_profile --level L2 --active 3\n" in kernel.ok("%npu_panel -o panel").displays[-1]["text/plain"]
        kernel.ok("panel.controls['level'].value = 'L0'")
        assert recorded("--schedule panel --active 1") == ("L0", [1])
        assert "no such variable" in kernel.run(f"{MAGIC} --schedule absent\nwork()").message
    finally:
        kernel.ok("%config NpuProfile.level = None\n%config NpuProfile.active = None")


def test_an_interrupted_npu_run_keeps_its_steps_and_says_so_even_when_quiet(kernel):
    (kernel.folder / "job.py").write_text(
        "import gc; gc.disable()\n"
        "import sys, time, torch\n"
        "model = torch.nn.Linear(1, 1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "for _ in range(3):\n"
        "    model(torch.ones(1)).backward()\n"
        "    optimizer.step()\n"
        "print(sys.argv[1:])\n"
        "while True: time.sleep(0.1)"
    )
    kernel.ok("import sys; name = 'two words'")
    line = """%npu_run --quiet --backend cpu --active 5 -o ran -- {sys.executable} job.py {name} '{"a": 1}'"""
    reply = kernel.run(line, interrupt_on=lambda reply: "]\n" in reply.stdout)
    assert (reply.error, reply.displays) == ("KeyboardInterrupt", [])
    assert reply.stdout.startswith("""['two words', '{"a": 1}']\n""")
    assert "2 of 5 active steps" in reply.stderr
    assert "Interrupted. What was recorded until then is in ran" in reply.stderr
    assert kernel.value("(ran.info.steps, ran is npuprof_nb.last())") == (2, True)


def test_npu_run_fails_with_a_program_that_recorded_nothing_and_leaves_the_variable(kernel):
    kernel.ok("ran = 'earlier'")
    reply = kernel.run("%npu_run -o ran -- sh -c 'echo oh >&2; exit 4'")
    assert (reply.stdout, kernel.value("ran")) == ("oh\n", "earlier")
    assert reply.message.startswith("The program ended with exit status 4. Nothing was recorded.")


def test_npu_run_refuses_a_plan_that_it_cannot_follow(kernel):
    kernel.ok("plan = npuprof_nb.Schedule(active=3)\nlooping = npuprof_nb.panel()")
    kernel.ok("looping.controls['loop'].value = True")
    assert "part of a schedule" in kernel.run("%npu_run --tool msprof --schedule plan -- true").message
    assert "Turn its loop off" in kernel.run("%npu_run --schedule looping -- true").message


def test_a_half_filled_window_is_told_when_quiet_and_a_full_one_is_not(kernel):
    assert "3 of 5 active steps" in kernel.ok(f"{MAGIC} --quiet --active 5\n{LOOP}").stderr
    assert kernel.ok(f"{MAGIC} --quiet --active 3\n{LOOP}").stderr == ""


def test_sources_are_named_by_their_cells_also_for_a_colleague(kernel, tmp_path):
    earlier = int(kernel.ok("print(len(In) - 1)\ndef square(x):\n    return x @ x").stdout)
    body = "def wave(x):\n    return x.sin()\nfor _ in range(3):\n    wave(square(torch.ones(8, 8)))\n    prof.step()"
    kernel.ok(f"{MAGIC} --quiet --stack --active 2 --dir {tmp_path}\n{body}")
    profile = npuprof_nb.load(tmp_path)
    sources = {
        f"cell {earlier}, line 2: square",
        f"cell {earlier + 1}, line 2: wave",
        f"cell {earlier + 1}, line 1: <module>",
    }
    assert set(profile.hotspots("source")["source"]) == sources
    assert (
        set(npuprof_nb.load(profile.save(tmp_path / "p.npuprof", redact=True)).hotspots("source")["source"]) == sources
    )
    texts = [*profile.events["name"], *profile.operators["call_stack"].dropna()]
    assert [text for text in texts if re.search(r"ipykernel_\d", text)] == []


def test_npu_memory_on_the_cpu_shows_memory_and_keeps_it_when_that_runs_out(kernel):
    body = "kept = torch.ones(2**18)\nawait __import__('asyncio').sleep(0, 7)"
    reply = kernel.ok(f"%%npu_memory --backend cpu -o p\n{body}")
    (summary,) = reply.displays
    assert (reply.value, "1.0 MiB" in summary["text/html"]) == ("7", True)
    assert "no_allocator_history" in kernel.value("[note.code for note in p.notes]")

    reply = kernel.run("%%npu_memory --backend cpu -o p\nkept = torch.ones(2**18)\ntorch.empty(2**50)")
    assert (reply.error, kernel.value("p is npuprof_nb.last()")) == ("RuntimeError", True)
    assert reply.displays[0]["text/plain"].startswith("Out of memory")
    assert "npuprof_nb/" not in reply.tracebacks[0]

    assert "%%npu_profile --snapshot" in kernel.run("%%npu_memory --active 3\npass").stderr
    assert kernel.complete("%%npu_memory --st") == ["%%npu_memory --step"]


def test_npu_doctor_shows_a_table(kernel):
    assert kernel.ok("%npu_doctor --device cuda:63").value.startswith("Not ready to capture on cuda:63")
