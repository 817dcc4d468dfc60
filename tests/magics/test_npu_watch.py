"""``%%npu_watch`` in a shell of its own."""

import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import npuprof_nb

LOOP = "for _ in range(3):\n    {}.step()\n"


@pytest.fixture(scope="module")
def loaded_shell():
    shell = InteractiveShell()
    npuprof_nb.load_ipython_extension(shell)
    return shell


@pytest.fixture
def shell(loaded_shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("w", "_watch", "run"):
        loaded_shell.user_ns.pop(name, None)
    return loaded_shell


def watched(shell, line, cell):
    return shell.run_cell_magic("npu_watch", line, cell)


def test_the_cell_steps_with_w_and_its_flags_are_followed(shell, tmp_path, capsys):
    shell.user_ns["folder"] = "my logs"
    assert watched(shell, "--dir {folder} --tokens-per-step 8", LOOP.format("w") + "6 * 7") == 42
    w = shell.user_ns["w"]
    assert w.folder == tmp_path / "my logs"
    assert (w.steps["tokens_per_s"] * w.steps["step_us"]).tolist() == pytest.approx([8e6] * 3)
    assert capsys.readouterr().out.startswith("Finished after 3 steps.")


@pytest.mark.parametrize("name", ["w", "run"])
def test_a_named_watch_leaves_the_earlier_one(shell, name):
    watched(shell, "", "w.step()")
    watched(shell, "-o run", LOOP.format(name))
    assert [len(shell.user_ns[each].steps) for each in ("w", "run")] == [1, 3]


def test_weights_that_are_called_w_are_left_alone(shell, capsys):
    shell.user_ns["w"] = 5
    assert watched(shell, "", "w + 1") == 6
    assert (shell.user_ns["w"], shell.user_ns["_watch"].state) == (5, "finished")
    assert "the watch is in _watch" in capsys.readouterr().err
    with pytest.raises(UsageError, match=r"-o run, and call run\.step"):
        watched(shell, "", LOOP.format("w"))


def test_a_cell_that_assigns_w_and_fails_keeps_both(shell):
    with pytest.raises(ZeroDivisionError):
        watched(shell, "", "w = 5\n1 / 0")
    assert (shell.user_ns["w"], shell.user_ns["_watch"].to_dict()["error"]) == (5, "ZeroDivisionError")


@pytest.mark.parametrize(
    ("line", "message"),
    [("--capture-slo", "did you mean --capture-slow"), ("--tokens-per-step 0", "tokens_per_step"), ("-o 1", "-o")],
)
def test_a_bad_flag_is_refused_before_anything_runs(shell, tmp_path, line, message):
    with pytest.raises(UsageError, match=message):
        watched(shell, line, "1 / 0")
    assert list(tmp_path.iterdir()) == []


def test_flags_are_completed_and_in_the_help(shell):
    with provisionalcompleter():
        line = "%%npu_watch --step m"
        assert [each.text for each in shell.Completer.completions(line, len(line))] == ["manual"]
    assert "--prometheus-port PORT" in shell.find_cell_magic("npu_watch").__doc__
