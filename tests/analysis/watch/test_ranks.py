"""The incidents of a job, in which all ranks' steps take equally long."""

import numpy as np
import pandas as pd
import pytest

import npuprof_nb
from tests.analysis.watch.test_incidents import added, stuck
from tests.watch_logs import BEGAN_NS, CHECKPOINT, event, noisy, write_job, write_log


def own_times(ranks, steps, noise=0.02):
    return np.array([noisy(steps, noise=noise, seed=rank) for rank in range(ranks)])


def blamed(folder):
    incidents = npuprof_nb.load_watch(folder).incidents()
    return [(row.kind, None if row.rank is pd.NA else row.rank) for row in incidents.itertuples()]


@pytest.mark.parametrize(("ranks", "noise"), [(2, 0.02), (2, 0.2), (4, 0.1), (32, 0.2)])
def test_a_healthy_job_has_no_incident(tmp_path, ranks, noise):
    write_job(tmp_path, own_times(ranks, 1500, noise))
    assert blamed(tmp_path) == []


@pytest.mark.parametrize(("ranks", "steps", "ms"), [(2, 200, 30), (4, 20, 50), (16, 200, 15)])
def test_the_rank_that_the_others_wait_for_is_named(tmp_path, ranks, steps, ms):
    own, data = own_times(ranks, steps), np.ones((ranks, steps))
    own[1] += ms
    data[1] += ms
    write_job(tmp_path, own, data_ms=data)
    (slow,) = npuprof_nb.load_watch(tmp_path).incidents().itertuples()
    assert (slow.kind, slow.rank, slow.step, slow.last_step, slow.cause) == (
        "slow rank",
        1,
        1,
        steps - 1,
        "data loading",
    )
    assert slow.lost_us == pytest.approx((own[1] - np.delete(own, 1, 0).max(axis=0))[1:].sum() * 1e3, rel=0.01)


def test_a_rank_that_turns_slow_is_also_behind_the_jobs_slowdown(tmp_path):
    own = own_times(4, 600)
    own[3, 200:400] += 60
    write_job(tmp_path, own)
    incidents = npuprof_nb.load_watch(tmp_path).incidents()
    assert incidents[["kind", "rank", "step", "last_step"]].to_numpy().tolist() == [
        ["slowdown", 3, 200, 399],
        ["slow rank", 3, 200, 399],
    ]


def test_two_slow_ranks_and_waits_that_are_known_for_every_eighth_step(tmp_path):
    own = own_times(8, 400)
    own[[2, 5]] += 40
    step_ms = own.max(axis=0) + 1
    for rank in range(8):
        wait_ms = np.where(np.arange(400) % 8, np.nan, step_ms - own[rank])
        write_log(tmp_path, step_ms, rank=rank, world_size=8, device_ms=step_ms, wait_ms=wait_ms)
    assert sorted(blamed(tmp_path)) == [("slow rank", 2), ("slow rank", 5)]


def test_a_spike_on_one_rank_is_one_incident(tmp_path):
    own = own_times(4, 200)
    own[2, 77] += 900
    write_job(tmp_path, own)
    assert blamed(tmp_path) == [("spike", 2)]


@pytest.mark.parametrize("has_waits", [True, False])
def test_a_delay_after_the_collective_is_counted_once(tmp_path, has_waits):
    for rank in range(4):
        wait_ms = 5 + added(200, 78, 900 * (rank != 2))
        step_ms = noisy(200, noise=0.001, seed=rank) + wait_ms + added(200, 77, 900 * (rank == 2))
        write_log(tmp_path, step_ms, rank=rank, world_size=4, wait_ms=wait_ms if has_waits else np.nan)
    (spike,) = npuprof_nb.load_watch(tmp_path).incidents().itertuples()
    assert (spike.rank, spike.step, spike.last_step) == (2, 77, 77)
    assert spike.lost_us == pytest.approx(900e3, rel=0.01)


def test_a_slow_network_is_no_ranks_fault(tmp_path):
    write_job(tmp_path, own_times(4, 300), transfer_ms=5 + added(300, slice(150, None), 80))
    assert blamed(tmp_path) == [("slowdown", None)]
    assert npuprof_nb.load_watch(tmp_path).incidents()["cause"][0] == "communication"


def test_a_checkpoint_on_one_rank_is_routine_for_the_job(tmp_path):
    own, marks = own_times(4, 200), np.zeros((4, 200))
    own[0, 100] += 3000
    marks[0, 100] = CHECKPOINT
    write_job(tmp_path, own, marks=marks)
    assert blamed(tmp_path) == []


def test_another_ranks_pauses_are_no_routine_however_regular_or_whatever_rank_0_does(tmp_path):
    own, marks = own_times(4, 600), np.zeros((4, 600))
    own[2, 49::50] += 900
    own[1, 333] += 1900
    marks[0, 333] = CHECKPOINT
    write_job(tmp_path, own, marks=marks)
    assert blamed(tmp_path) == [("spike", 2), ("spike", 1)]


def test_a_rank_that_is_slow_at_first_is_no_warm_up(tmp_path):
    own = own_times(4, 70)
    own[1, :30] += 100
    write_job(tmp_path, own)
    assert blamed(tmp_path) == [("slow rank", 1)]


def test_a_rank_that_is_slow_only_in_the_steps_whose_waits_are_timed_is_charged_for_those(tmp_path):
    own, is_timed = own_times(4, 700, noise=0.001), np.arange(700) % 7 == 0
    own[2, is_timed] += 40
    step_ms = own.max(axis=0) + 1
    for rank in range(4):
        wait_ms = np.where(is_timed, step_ms - own[rank], np.nan)
        write_log(tmp_path, step_ms, rank=rank, world_size=4, device_ms=step_ms, wait_ms=wait_ms)
    assert npuprof_nb.load_watch(tmp_path).incidents()["lost_us"].tolist() == [pytest.approx(99 * 40e3, rel=0.03)]


def test_without_waits_no_rank_is_called_slow_and_a_note_says_so(tmp_path):
    for rank in range(3):
        write_log(tmp_path, noisy(100, 100 + 50 * rank), rank=rank, world_size=3)
    assert blamed(tmp_path) == []
    assert [note.code for note in npuprof_nb.load_watch(tmp_path).notes] == ["waits_unseen"]


@pytest.mark.parametrize("on_a_device", [False, True])
def test_a_hung_job_names_the_rank_that_is_elsewhere(tmp_path, on_a_device):
    for rank in range(4):
        place = {"frames": ["train.py(9): main"], "is_waiting_for_ranks": not on_a_device} if rank != 1 else {}
        events = [stuck(50, BEGAN_NS + 5 * 10**9, 4, **place), event("ended", BEGAN_NS + 10**10, error="Timeout")]
        write_log(tmp_path, noisy(50), rank=rank, world_size=4, events=events, ended=False, wait_ms=1)
    (stall,) = npuprof_nb.load_watch(tmp_path).incidents().itertuples()
    assert (stall.kind, stall.rank, stall.step) == ("stall", 1, 50)
    assert "Rank 1 was at data.py(7): read" in stall.evidence
