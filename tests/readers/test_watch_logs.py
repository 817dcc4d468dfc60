"""Reading watchers' logs: as they grow, when they are damaged, and when a folder holds several runs."""

import os
import random
import time

import pytest

import npuprof_nb
from npuprof_nb import OptionError, ReadError, load_watch
from npuprof_nb.readers.watch.folder import LogFolder
from npuprof_nb.support.processes import this_machine
from tests.watch_logs import BEGAN_NS, event, write_log

SECOND = 10**9


def codes(run):
    return [note.code for note in run.notes]


def test_the_columns(tmp_path):
    write_log(tmp_path, [4, 2], data_ms=[1, 0], allocated_bytes=[-1, 512], began={"tokens_per_step": 10})
    steps = load_watch(tmp_path).steps
    assert list(steps)[:9] == [
        *("rank", "step", "start_ns", "step_us", "device_us", "data_us", "gc_us", "allocated_bytes", "reserved_bytes")
    ]
    assert steps["start_ns"].tolist() == [BEGAN_NS, BEGAN_NS + 4_000_000]
    assert steps[["step_us", "data_us", "tokens_per_s"]].to_numpy().tolist() == [[4000, 1000, 2500], [2000, 0, 5000]]
    assert (steps["allocated_bytes"].isna().tolist(), steps["device_us"].isna().all()) == ([True, False], True)
    assert set(map(str, steps[["rank", "step", "start_ns", "allocated_bytes"]].dtypes)) == {"Int64"}


def test_a_log_that_grows_by_any_pieces_shows_its_whole_lines(tmp_path):
    path = write_log(tmp_path, range(1, 31), events=[event("noted", code="watcher_fault", text="#1, 名")])
    text = path.read_bytes()
    length = text.index(b"\n") + 1
    path.write_bytes(text[:length])
    run, choices = load_watch(tmp_path), random.Random(0)
    while length < len(text):
        length += choices.randint(1, 150)
        path.write_bytes(text[:length])
        whole_rows = min(text[:length].count(b"\n") - 1, 30)
        assert run.steps["step_us"].tolist() == [1000.0 * ms for ms in range(1, whole_rows + 1)]
    assert (run.state, run.notes) == ("finished", ["#1, 名"])


@pytest.mark.parametrize("junk", [b"7,1,", b"\0" * 99, b'#{"event": "stu', b"\xff\xfe,x", b"9" * 30 + b",1" * 12])
def test_a_damaged_line_is_left_out(tmp_path, junk):
    path = write_log(tmp_path, [1, 2, 3])
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([*lines[:2], junk, *lines[2:], b""]))
    run = load_watch(tmp_path)
    assert (run.steps["step_us"].tolist(), codes(run)) == ([1000, 2000, 3000], ["log_damaged"])


def test_a_log_that_windows_has_saved(tmp_path):
    path = write_log(tmp_path, [1, 2])
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    run = load_watch(path)
    assert (len(run.steps), run.state, run.notes) == (2, "finished", [])


def test_columns_are_taken_by_name_and_unknown_fields_are_passed_over(tmp_path):
    first = event("began", format_version=1, columns=["step_ns", "watts", "step", "start_ns"], later="field")
    (tmp_path / "a.npuwatch").write_text(f"{first}5000,300,0,17\n")
    assert load_watch(tmp_path).steps.loc[0, ["step", "start_ns", "step_us"]].tolist() == [0, 17, 5]


def test_steps_before_a_restart_are_void(tmp_path):
    write_log(tmp_path, [1, 2, 3], events=[event("restarted"), "0,5,9000" + ",-1" * 9 + ",0\n"])
    assert load_watch(tmp_path).steps["step_us"].tolist() == [9]


def test_what_cannot_be_opened(tmp_path):
    with pytest.raises(ReadError, match="does not exist"):
        load_watch(tmp_path / "absent")
    (tmp_path / "empty.npuwatch").touch()
    with pytest.raises(ReadError, match="holds no watcher's log"):
        load_watch(tmp_path)
    (tmp_path / "other.npuwatch").write_text("a,b\n")
    with pytest.raises(ReadError, match="does not begin as a watcher's log"):
        load_watch(tmp_path)
    write_log(tmp_path, [1])
    assert codes(load_watch(tmp_path)) == ["log_unreadable"]
    with pytest.raises(OptionError, match="holds only run 0"):
        load_watch(tmp_path, run=1)
    write_log(tmp_path, [1], rank=1, began={"format_version": 2})
    with pytest.raises(ReadError, match=r"format version 2.*Upgrade"):
        load_watch(tmp_path)


def test_load_says_what_a_log_is(tmp_path):
    path = write_log(tmp_path, [1])
    for given in (path, tmp_path):
        with pytest.raises(ReadError, match="is from a watch"):
            npuprof_nb.load(given)


@pytest.mark.parametrize(
    ("age_s", "began", "state"),
    [
        (1, {}, "running"),
        (900, {}, "silent"),
        (1, {"machine": this_machine(), "pid": os.getpid()}, "running"),
        (1, {"machine": this_machine(), "pid": 2**22 + 1}, "killed"),  # Above Linux's highest
    ],
)
def test_the_state_of_a_log_without_an_end(tmp_path, age_s, began, state):
    write_log(tmp_path, [1], began_ns=time.time_ns() - age_s * SECOND, began=began, ended=False)
    assert load_watch(tmp_path).state == state


def test_a_job_that_was_started_again_shows_its_newest_run(tmp_path):
    def write(rank, world_size, seconds, steps):
        write_log(tmp_path, [1] * steps, rank=rank, world_size=world_size, began_ns=BEGAN_NS + seconds * SECOND)

    for rank in range(3):
        write(rank, 3, rank, 5)
    write(1, 2, 100, 7)
    write(0, 2, 101, 7)
    run = load_watch(tmp_path)
    assert run.steps.groupby("rank").size().to_dict() == {0: 7, 1: 7}
    write(1, 2, 200, 2)
    assert run.steps.groupby("rank").size().to_dict() == {1: 2}
    assert codes(run) == ["other_runs", "watch_ranks_missing"]
    assert load_watch(tmp_path, run=0).steps.groupby("rank").size().to_dict() == {0: 5, 1: 5, 2: 5}


def test_a_helper_process_does_not_take_its_ranks_place(tmp_path):
    write_log(tmp_path, [1000] * 9)
    write_log(tmp_path, [1], began_ns=BEGAN_NS + 3 * SECOND)
    run = load_watch(tmp_path)
    assert (len(run.steps), codes(run)) == (9, ["logs_left_out"])


def test_a_rank_that_was_learnt_late(tmp_path):
    for rank in range(2):
        write_log(tmp_path, [1000], began_ns=BEGAN_NS + rank, events=[event("ranked", rank=rank, world_size=2)])
    assert load_watch(tmp_path).steps["rank"].tolist() == [0, 1]


def test_of_several_folders_the_last_written_is_opened(tmp_path):
    os.utime(write_log(tmp_path / "b", [1]), (1, 1))
    write_log(tmp_path / "a", [1, 2])
    assert load_watch(tmp_path).folder == tmp_path / "a"


def test_only_the_newest_steps_are_held_where_that_is_asked_for(tmp_path):
    write_log(tmp_path, [1] * 50)
    assert LogFolder(tmp_path, most_steps=3).read().ranks[0].columns["step"].tolist() == [47, 48, 49]
