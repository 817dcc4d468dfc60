"""The incidents of one process, planted in made-up logs."""

import time

import numpy as np
import pytest

import npuprof_nb
from tests import watch_logs as logs
from tests.watch_logs import BEGAN_NS, event, noisy, write_log

MIB = 2**20


@pytest.fixture
def opened(tmp_path):
    """Return a function that writes the log of a run on a device, and opens it."""

    def write_and_open(step_ms, **columns):
        write_log(tmp_path, step_ms, **{"device_ms": step_ms} | columns)
        return npuprof_nb.load_watch(tmp_path)

    return write_and_open


def found(run):
    return [tuple(row) for row in run.incidents()[["kind", "step", "last_step"]].to_numpy().tolist()]


def added(count, where, ms):
    values = np.zeros(count)
    values[where] = ms
    return values


@pytest.mark.parametrize("noise", [0, 0.02, 0.1, 0.3])
@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_run_has_no_incident(opened, noise, seed):
    assert found(opened(noisy(3000, noise=noise, seed=seed))) == []


@pytest.mark.parametrize("count", range(14))
def test_a_run_of_few_steps_opens(opened, count):
    run = opened(noisy(count))
    assert (len(run.steps), found(run)) == (count, [])
    assert list(run.incidents())[:6] == ["kind", "rank", "step", "lost_us", "evidence", "profile"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [("data_ms", "data loading"), ("gc_ms", "garbage collection"), ("preempted_ms", "other processes")],
)
def test_a_spike_has_its_cost_and_its_cause(opened, column, cause):
    extra = added(500, 321, 700)
    (spike,) = opened(noisy(500) + extra, **{column: 1 + extra}).incidents().itertuples()
    assert (spike.kind, spike.rank, spike.step, spike.cause) == ("spike", 0, 321, cause)
    assert spike.lost_us == pytest.approx(700e3, rel=0.02)


def test_a_spike_on_a_device_has_no_cause_where_no_figure_tells(opened):
    extra = added(200, 100, 700)
    incidents = opened(noisy(200) + extra, data_ms=1, gc_ms=0, cpu_ms=50 + extra).incidents()
    assert incidents["cause"].isna().tolist() == [True]


def test_a_few_slow_steps_are_one_spike(opened):
    run = opened(noisy(300) + added(300, slice(150, 156), 200))
    assert found(run) == [("spike", 150, 155)]
    assert run.incidents()["lost_us"][0] == pytest.approx(6 * 200e3, rel=0.02)


@pytest.mark.parametrize(("start", "stop", "ms"), [(200, 212, 300), (40, 1000, 100), (250, 700, 20), (510, 530, 90)])
def test_a_slowdown_has_its_span_and_its_cost(opened, start, stop, ms):
    extra = added(1000, slice(start, stop), ms)
    run = opened(noisy(1000) + extra, data_ms=2 + extra)
    (slowdown,) = run.incidents().itertuples()
    assert (slowdown.kind, slowdown.cause) == ("slowdown", "data loading")
    assert (slowdown.step, slowdown.last_step) == pytest.approx((start, stop - 1), abs=1)
    assert slowdown.lost_us == pytest.approx((stop - start) * ms * 1e3, rel=0.05)


def test_a_mild_slowdown_shows_through_much_noise(opened):
    (slowdown,) = opened(noisy(3000, noise=0.2) * (1 + added(3000, slice(1500, None), 0.3))).incidents().itertuples()
    assert (slowdown.kind, slowdown.last_step) == ("slowdown", 2999)
    assert slowdown.step == pytest.approx(1500, abs=20)


def test_a_second_slowdown_is_found_after_a_long_first_one_and_a_spike_within_it(opened):
    extra = added(900, slice(60, 400), 100) + added(900, slice(450, 500), 100) + added(900, 200, 5000)
    run = opened(noisy(900) + extra)
    assert found(run) == [("slowdown", 60, 399), ("spike", 200, 200), ("slowdown", 450, 499)]
    assert run.incidents()["lost_us"].tolist() == pytest.approx([34e6, 5e6, 5e6], rel=0.03)


def test_a_slow_creep_is_a_slowdown(opened):
    incidents = opened(noisy(20_000) * np.linspace(1, 1.5, 20_000)).incidents()
    assert set(incidents["kind"]) == {"slowdown"}
    assert incidents["last_step"].max() == 19_999


def test_a_run_that_speeds_up_has_no_incident(opened):
    assert found(opened(noisy(1500) * (1 + added(1500, slice(700), 0.4)))) == []


@pytest.mark.parametrize("workers", [2, 3, 4, 8, 16])
def test_a_loader_whose_workers_fall_behind_is_one_slowdown(opened, workers):
    extra = added(800, slice(400, None, workers), 150 * workers)
    (slowdown,) = opened(noisy(800) + extra, data_ms=1 + extra).incidents().itertuples()
    assert (slowdown.kind, slowdown.cause) == ("slowdown", "data loading")
    assert slowdown.step == pytest.approx(400, abs=2)
    assert slowdown.lost_us == pytest.approx(extra.sum() * 1e3, rel=0.05)


def test_bursts_that_were_always_there_are_one_series_of_spikes_until_they_grow(opened):
    extra = added(1600, slice(0, None, 8), 400) + added(1600, slice(800, None, 8), 400)
    assert found(opened((noisy(1600) + extra)[:800], data_ms=extra[:800])) == [("spike", 8, 792)]
    _, slowdown = opened(noisy(1600) + extra, data_ms=extra).incidents().itertuples()
    assert slowdown.step == pytest.approx(800, abs=16)
    assert slowdown.lost_us == pytest.approx(100 * 400e3, rel=0.05)


def test_a_core_that_is_slower_for_a_while_is_no_incident_but_a_sleep_as_long_is(opened):
    step_ms = noisy(1000, 4) * (1 + added(1000, slice(400, 600), 0.6))
    assert found(opened(step_ms, device_ms=np.nan, cpu_ms=step_ms, preempted_ms=0)) == []
    slower = opened(2 * step_ms, device_ms=np.nan, cpu_ms=2 * step_ms, preempted_ms=0)
    assert (found(slower), [note.code for note in slower.notes]) == ([], ["slowdown_doubted"])
    asleep = opened(step_ms, device_ms=np.nan, cpu_ms=noisy(1000, 4), preempted_ms=0)
    assert found(asleep) == [("slowdown", 400, 599)]
    assert asleep.incidents()["cause"][0] == "blocked"


def test_the_devices_clock_rules_where_the_host_runs_ahead(opened):
    host_ms = 10 + added(400, [50, 61, 140, 333], 900)
    assert found(opened(host_ms, device_ms=noisy(400) + added(400, 200, 500))) == [("spike", 200, 200)]


@pytest.mark.parametrize("warm_up_ms", [[9000], [9000, 100, 3000], [5000, *np.linspace(900, 200, 60)]])
def test_warm_up_is_recognised(opened, warm_up_ms):
    run = opened([*warm_up_ms, *noisy(400)])
    (routine,) = run.routine().itertuples()
    assert (found(run), routine.what, routine.count) == ([], "warm-up", len(warm_up_ms))
    assert routine.total_us == pytest.approx((sum(warm_up_ms) - 100 * len(warm_up_ms)) * 1e3, rel=0.01)


def test_evaluations_and_checkpoints_are_routine_from_the_first_unless_one_is_far_longer(opened):
    marks = added(1000, slice(100, None, 100), logs.EVALUATION) + added(1000, 250, logs.CHECKPOINT)
    run = opened(noisy(1000) + 2000 * (marks > 0) + added(1000, 700, 30_000), marks=marks)
    routine = run.routine().set_index("what")
    assert routine.loc["evaluation", ["step", "count", "every_steps"]].tolist() == [100, 8, 100]
    assert routine.loc["checkpoint", "total_us"] == pytest.approx(2e6, rel=0.01)
    assert found(run) == [("spike", 700, 700)]


def test_a_mark_on_every_step_excuses_nothing(opened):
    assert found(opened(noisy(300) + added(300, 99, 900), marks=logs.EVALUATION)) == [("spike", 99, 99)]


def test_unmarked_pauses_at_two_periods_are_routine_and_a_stray_one_is_not(opened):
    extra = added(2000, slice(99, None, 100), 800) + added(2000, slice(249, None, 250), 9000) + added(2000, 1234, 900)
    run = opened(noisy(2000) + extra)
    assert sorted(run.routine()["every_steps"].dropna()) == [100, 250]
    assert found(run) == [("spike", 1234, 1234)]


@pytest.mark.parametrize("period", [5, 10, 20, 50])
def test_a_frequent_regular_pause_is_routine(opened, period):
    run = opened(noisy(200) + added(200, slice(period - 1, None, period), 500))
    assert (found(run), run.routine()["every_steps"].dropna().tolist()) == ([], [period])


def test_a_pause_that_comes_by_the_clock_is_routine(opened):
    assert found(opened(noisy(5500) + added(5500, [970, 1980, 2930, 3950, 4910], 9000))) == []


def test_regular_collections_and_compilations_are_incidents(opened):
    collecting, compiling = added(400, slice(50, None, 100), 500), added(400, 222, 1)
    run = opened(noisy(400) + collecting + 1500 * compiling, gc_ms=collecting, marks=logs.COMPILED * compiling)
    assert run.incidents()["cause"].value_counts().to_dict() == {"garbage collection": 4, "compilation": 1}


def test_long_steps_that_are_common_are_how_the_run_is(opened):
    is_long = np.random.default_rng(1).random(2000) < 0.1
    run = opened(noisy(2000) + 200 * is_long)
    assert found(run) == []
    assert "uneven steps" in set(run.routine()["what"])


@pytest.mark.parametrize(("ms", "columns"), [(1500, {}), (200, {"data_ms": 1})])
def test_frequent_hangs_and_waits_for_data_are_one_series_of_spikes(opened, ms, columns):
    extra = ms * (np.random.default_rng(1).random(2000) < 0.08)
    run = opened(noisy(2000) + extra, **dict.fromkeys(columns, extra))
    (series,) = run.incidents().itertuples()
    assert (series.kind, series.lost_us) == ("spike", pytest.approx(extra[5:].sum() * 1e3, rel=0.02))
    assert "regular pause" not in set(run.routine()["what"])


def test_hiccups_that_begin_at_some_step_are_one_slowdown(opened):
    extra = added(1500, slice(500, None), 1500) * (np.random.default_rng(3).random(1500) < 0.08)
    (slowdown,) = opened(noisy(1500) + extra).incidents().itertuples()
    assert (slowdown.kind, slowdown.lost_us) == ("slowdown", pytest.approx(extra.sum() * 1e3, rel=0.03))


def test_batches_that_are_sorted_by_length_in_groups_are_no_slowdowns(opened):
    run = opened(noisy(500) * np.tile(np.linspace(3, 1, 50), 10))
    assert found(run) == []
    assert run.routine().query("what == 'uneven steps'")["every_steps"].tolist()[0] == 50


def test_slowdowns_at_one_period_are_still_slowdowns(opened):
    run = opened(noisy(800) * np.tile(np.repeat([1, 3], 100), 4))
    assert found(run) == [("slowdown", step, step + 99) for step in (100, 300, 500, 700)]


def test_checkpoints_that_have_become_slow_are_spikes_however_many(opened):
    places = np.arange(40, 300, 40)
    run = opened(noisy(300) + added(300, places[3:], 3000), marks=added(300, places, logs.CHECKPOINT))
    assert found(run) == [("spike", step, step) for step in places[3:]]


def test_a_new_epoch_excuses_only_its_wait_for_data(opened):
    marks, extra = added(300, [100, 200], logs.NEW_EPOCH), added(300, [100, 200], 900)
    run = opened(noisy(300) + extra, marks=marks, data_ms=added(300, 100, 900))
    assert (found(run), run.routine()["what"].tolist()) == ([("spike", 200, 200)], ["new epoch"])


def test_faults_in_the_first_steps_are_no_warm_up(opened):
    assert found(opened(noisy(200) + added(200, 3, 4000))) == [("spike", 3, 3)]
    assert found(opened(noisy(200) + added(200, slice(8, None), 300))) == [("slowdown", 8, 199)]


def test_only_the_costliest_spikes_are_listed(opened):
    places = 50 + np.random.default_rng(2).integers(80, 300, 130).cumsum()
    run = opened(noisy(places[-1] + 9) + added(places[-1] + 9, places, np.arange(130) * 10 + 500))
    assert run.incidents()["step"].tolist() == places[30:].tolist()
    assert [note.code for note in run.notes] == ["more_spikes"]


def test_profiled_steps_are_not_judged_but_count_in_a_slowdown(opened):
    profiled = added(400, [30, 31, 32, 220, 221, 222], 1)
    run = opened(noisy(400) + 900 * profiled + added(400, slice(200, None), 100), marks=logs.PROFILED * profiled)
    assert found(run) == [("slowdown", 200, 399)]
    assert run.incidents()["lost_us"][0] == pytest.approx(200 * 100e3, rel=0.02)


@pytest.mark.parametrize("column", ["allocated_bytes", "host_bytes"])
@pytest.mark.parametrize("start", [0, 1700])
def test_memory_that_keeps_growing(opened, column, start):
    steps = np.arange(2000)
    sizes = 4000 * MIB + np.maximum(steps - start, 0) * MIB + steps % 4 * 300 * MIB
    (growth,) = opened(noisy(2000), **{column: sizes}).incidents().itertuples()
    assert (growth.kind, growth.rank, growth.lost_us) == ("memory growth", 0, 0)
    assert growth.step == pytest.approx(start, abs=40)
    assert "1.0 MiB a step" in growth.evidence


@pytest.mark.parametrize(
    "mib",
    [
        np.minimum(np.arange(2000), 900),
        900 * (np.arange(2000) > 1900),
        np.arange(2000) % 250,
        900 * (1 - np.exp(-np.arange(2000) / 300)),
        np.random.default_rng(0).integers(0, 900, 2000),
    ],
    ids=["a cache that fills", "one jump", "a saw", "levelling off", "uneven batches"],
)
def test_memory_that_does_not_keep_growing(opened, mib):
    assert found(opened(noisy(2000), host_bytes=(4000 + mib) * MIB)) == []


def stuck(step, since_ns, seconds, **fields):
    fields = {"frames": ["data.py(7): read", "train.py(3): main"], "stacks": "Thread MainThread"} | fields
    return event("stuck", since_ns + seconds * 10**9, step=step, since_ns=since_ns, **fields)


def test_a_stall_that_ended_has_its_stack(opened):
    (stall,) = opened(noisy(99) + added(99, 50, 9000), events=[stuck(50, BEGAN_NS, 8)]).incidents().itertuples()
    assert (stall.kind, stall.step, stall.ongoing, stall.stacks) == ("stall", 50, False, "Thread MainThread")
    assert stall.lost_us == pytest.approx(9e6, rel=0.01)
    assert "data.py(7): read, called from train.py(3): main" in stall.evidence


@pytest.mark.parametrize(("marks", "seconds", "is_stall"), [(0, 5, True), (1, 50, False), (1, 700, True)])
def test_a_step_that_is_stuck_now(opened, marks, seconds, is_stall):
    since_ns = time.time_ns() - seconds * 10**9
    events = [stuck(99, since_ns, seconds, marks=marks)]
    incidents = opened(noisy(99), began_ns=since_ns - 10**10, events=events, ended=False).incidents()
    assert incidents[["kind", "step", "ongoing"]].to_numpy().tolist() == [["stall", 99, True]] * is_stall
    assert (incidents["lost_us"] >= seconds * 1e6).all()


def test_what_follows_the_loop_is_no_stall_unless_an_error_ends_it(opened):
    events = [stuck(99, BEGAN_NS + 10**10, 5)]
    assert found(opened(noisy(99), events=events)) == []
    failed = opened(noisy(99), events=[*events, event("ended", BEGAN_NS + 40 * 10**9, error="Timeout")], ended=False)
    assert failed.incidents()[["kind", "lost_us"]].to_numpy().tolist() == [["stall", 30e6]]
