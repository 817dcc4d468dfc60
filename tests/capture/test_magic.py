"""``%%npu_profile`` in a real kernel, over the real torch.profiler."""

import pytest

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


def test_top_level_await(kernel):
    body = "import asyncio\nz = await asyncio.sleep(0.01, 6)\nwork()\nawait asyncio.sleep(0, z * 7)"
    reply = kernel.ok(f"{MAGIC} -o p\n{body}")
    assert (reply.value, kernel.value("z")) == ("42", 6)
    assert "aten::addmm" in reply.displays[0]["text/plain"]


@pytest.mark.parametrize("first", ["pass", "await __import__('asyncio').sleep(0)"])
def test_an_error_fails_the_cell_and_points_into_it(kernel, first):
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


@pytest.mark.parametrize("wait", ["time.sleep(100)", "await __import__('asyncio').sleep(100)"])
def test_an_interrupt_fails_the_cell_and_a_rerun_works(kernel, wait):
    cell = f"{MAGIC} --active 9 -o cut\n{LOOP}print('waiting', flush=True)\n{wait}"
    reply = kernel.run(cell, interrupt_on=lambda reply: "waiting" in reply.stdout)
    assert reply.status == "error"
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
    assert [flag for flag in flags if flag not in page["data"]["text/plain"]] == []
