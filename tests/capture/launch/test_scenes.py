"""What ``npuprof run`` makes of programs that fork, compile, are terminated or break its profiler. One run has all."""

import io
import json
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from tests.capture.training import sines
from tests.conftest import REPOSITORY

TWO_STEPS = {1: 2, 2: 3}
THREE_STEPS = {1: 2, 2: 3, 3: 4}
EVERY_STEP = ["0", "1", "2", "3", "4"]


@dataclass
class Played:
    folder: Path
    scenes: dict
    told: str

    def ending(self, name):
        return self.scenes[name]["code"], self.scenes[name]["said"]

    def profile(self, name):
        """The scene's profile. This fails if a launcher or a helper has left a second one of its rank."""
        return npuprof_nb.load(self.folder / "runs", rank=self.scenes[name]["rank"])


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    flags = ["--dir", str(folder / "runs"), "--backend", "cpu", "--active", "3", "--env", f"PYTHONPATH={REPOSITORY}"]
    program = [sys.executable, str(Path(__file__).with_name("scenes.py")), "played.json"]
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as told:
        patch.chdir(folder)
        assert main(["run", *flags, "--", *program]) == 0
    return Played(folder, json.loads((folder / "played.json").read_text()), told.getvalue())


@pytest.mark.parametrize(
    ("name", "code", "said", "steps"),
    [
        ("forked_by_multiprocessing", 0, [], TWO_STEPS),
        ("forked_while_the_launcher_records", 0, [], THREE_STEPS),
        ("with_helpers", 0, [], THREE_STEPS),
        ("compiled_in_place", 0, ["1"], {1: 1, 2: 1}),
        ("compiled_module", 0, ["1"], {1: 1, 2: 1}),
        ("compiled_function", 0, ["1"], {1: 1, 2: 1}),
        ("infers", 0, [], THREE_STEPS),
        ("traced_first", 0, ["False"], THREE_STEPS),
        ("terminated", -signal.SIGTERM, [], TWO_STEPS),
        ("terminated_while_the_window_is_written", -signal.SIGTERM, [], THREE_STEPS),
        ("terminated_with_a_handler_that_raises_the_signal_again", -signal.SIGTERM, ["handled"], TWO_STEPS),
        ("terminated_with_a_late_handler_that_carries_on", 0, ["SIG_DFL", "SIG_DFL", "handled"], THREE_STEPS),
        ("exits_at_once", 5, [], TWO_STEPS),
        ("starts_its_own_profiler", 0, ["1"], TWO_STEPS),
    ],
)
def test_the_program_is_unchanged_and_its_steps_are_kept(played, name, code, said, steps):
    assert played.ending(name) == (code, said)
    assert sines(played.profile(name)) == steps


@pytest.mark.parametrize(
    ("name", "code", "said", "reason"),
    [
        ("killed", -signal.SIGKILL, [], "a window that was open is lost"),
        ("cannot_start", 0, EVERY_STEP, "could not start. OSError: prepare_trace is broken"),
        ("cannot_write", 0, EVERY_STEP, "export_chrome_trace is broken"),
        ("has_its_own_profiler_waiting", 0, ["4"], "has a profiler of its own"),
    ],
)
def test_a_capture_that_fails_is_reported_afterwards(played, name, code, said, reason):
    assert played.ending(name) == (code, said)
    assert reason in played.told
    with pytest.raises(npuprof_nb.ReadError, match="no profile of rank"):
        played.profile(name)


def test_launchers_are_named_and_only_a_loop_that_is_too_short_is_called_so(played):
    assert played.told.count("was only the launcher") == 2
    assert played.told.count("Its own capture is in") == 1
    assert played.told.count("the loop ran") == played.told.count("the loop ran 1 step, and the schedule needs 4") == 1
    assert "They hold from 2 to 3 steps" in played.told


@pytest.mark.parametrize(
    ("name", "code"), [("steps_other_optimizers", "other_optimizers"), ("starts_its_own_profiler", "capture_cut_short")]
)
def test_notes_reach_the_record(played, name, code):
    assert code in [note.code for note in played.profile(name).notes]
