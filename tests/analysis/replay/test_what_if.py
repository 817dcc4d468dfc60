"""Each program is traced as it is and run again with the change, and the prediction must be that second run."""

import json
import math
import random

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError
from tests.analysis.replay.machine import ADD, ALL_REDUCE, COMPUTE, GEMM, SIDE, Machine
from tests.builders import kernel_file, kineto_file, launched, span


def codes(estimate):
    return [note.code for note in estimate.notes]


def ten_kernels(host_us, kernel_us):
    def step(machine):
        for _ in range(10):
            machine.work(host_us)
            machine.launch(GEMM, kernel_us)
        machine.synchronise()

    return step


def test_faster_kernels_gain_their_time_while_the_device_bounds_the_step(tmp_path):
    estimate = Machine().run(ten_kernels(8, 1000), 3).profile(tmp_path).what_if({"matmul": 2})
    # The first launch, ten kernels with nine gaps, and the return of the wait.
    assert (estimate.baseline_us, estimate.step_us) == (13 + 10_009 + 2, 13 + 5009 + 2)
    assert (estimate.gain_us, estimate.speedup) == (5000, pytest.approx(10_024 / 5024))
    assert (estimate.replay_error, estimate.notes) == (0, [])


def test_faster_kernels_gain_only_the_last_ones_time_while_the_host_bounds_it(tmp_path):
    estimate = Machine().run(ten_kernels(998, 100), 3).profile(tmp_path).what_if({"matmul": 2})
    assert estimate.gain_us == 50
    assert codes(estimate) == ["profiler_overhead"]


def test_the_gain_ends_where_the_host_takes_over(tmp_path):
    p = Machine().run(ten_kernels(598, 1000), 3).profile(tmp_path)
    assert p.what_if({"matmul": 10}).step_us == 10 * 600 + 3 + 100 + 2
    assert p.what_if({"matmul": math.inf, "host": 2}).step_us == pytest.approx(10 * 300 + 3 + 1)


def test_host_work_that_happens_to_end_with_the_device_is_no_wait(tmp_path):
    def step(machine):
        machine.launch(GEMM, 10_000)
        machine.work(10_050, "train.py(10): tokenize", "python_function")
        machine.launch(ADD, 20)
        machine.synchronise()

    assert Machine().run(step, 2).profile(tmp_path).what_if({"matmul": 2}).gain_us == 0


def test_a_mark_that_ends_with_its_last_kernel_is_taken_to_wait_for_it(tmp_path):
    events = [span("user_annotation", "ProfilerStep#1", 0, 1010), *launched(GEMM, 0, 5, 1000, 1)]
    estimate = npuprof_nb.load(kineto_file(tmp_path / "trace.json", events)).what_if({"matmul": 2})
    assert (estimate.gain_us, codes(estimate)) == (500, ["host_waits_assumed"])


def test_a_step_that_starts_with_its_kernel_keeps_that_start(tmp_path):
    p = Machine().run(loading(1500, synchronises=False)).profile(tmp_path)
    assert [p.what_if(faster).gain_us for faster in ({"matmul": 2}, {"device wait": math.inf})] == [500, 0]


def test_a_device_whose_clock_is_late_is_replayed_alone(tmp_path):
    machine = Machine().run(lambda machine: (machine.launch(GEMM, 2000), machine.synchronise(), machine.work(500)), 4)
    for event in machine.events:
        event["ts"] += 300 * (event["cat"] == "kernel")
    estimate = machine.profile(tmp_path).what_if({"matmul": 2})
    assert (estimate.gain_us, codes(estimate)) == (1000, ["streams_alone"])


def test_code_that_is_gone_takes_its_wait_along(tmp_path):
    def step(machine):
        loading(600, synchronises=False)(machine)
        with machine.within("aten::item", "cpu_op"):
            machine.synchronise()

    p = Machine().run(step, 4).profile(tmp_path)
    assert p.what_if({"aten::item": math.inf}).step_us == Machine().run(loading(600, synchronises=False), 4).step_us
    assert p.what_if({"aten::item": 2}).gain_us == 1


@pytest.mark.parametrize("name", ["GC", "Python GC", "<built-in function collect>"])
def test_each_record_of_a_garbage_collection_is_known(tmp_path, name):
    def step(machine):
        machine.work(700, name, "python_function")
        ten_kernels(8, 100)(machine)

    assert Machine().run(step).profile(tmp_path).what_if({"garbage collection": math.inf}).gain_us == 700


def test_slower_work_has_a_negative_gain(tmp_path):
    estimate = Machine().run(ten_kernels(8, 1000)).profile(tmp_path).what_if({GEMM: 0.5})
    assert estimate.gain_us == -10_000
    assert "10.0 ms more" in repr(estimate)


def with_all_reduce(*, reduce_us, cover_us):
    def step(machine):
        machine.launch(GEMM, 500)
        machine.launch_after(COMPUTE, ALL_REDUCE, reduce_us, SIDE)
        machine.launch(GEMM, cover_us)
        machine.launch_after(SIDE, ADD, 100, COMPUTE)
        machine.synchronise()

    return step


@pytest.mark.parametrize(("reduce_us", "gain_us"), [(900, 0), (1000, 0), (1700, 700)])
def test_communication_gains_only_its_exposed_part(tmp_path, reduce_us, gain_us):
    p = Machine().run(with_all_reduce(reduce_us=reduce_us, cover_us=1000), 2).profile(tmp_path)
    estimate = p.what_if({"communication": math.inf})
    assert estimate.gain_us == gain_us
    assert codes(estimate) == ["stream_waits_inferred", "other_ranks"]


@pytest.mark.parametrize("host", [True, False])
def test_faster_kernels_expose_the_communication_that_they_hid(tmp_path, host):
    exposed = Machine().run(with_all_reduce(reduce_us=1200, cover_us=1000)).profile(tmp_path, host=host)
    assert exposed.what_if({"matmul": 2}).gain_us == 250
    if host:  # Only the wait shows that the last kernel needs an all-reduce which was long over.
        hidden = Machine().run(with_all_reduce(reduce_us=900, cover_us=1000)).profile(tmp_path)
        assert hidden.what_if({"matmul": 2}).gain_us == pytest.approx(250 + 100, abs=1)


def loading(load_us, *, synchronises):
    def step(machine):
        machine.load(load_us)
        machine.launch(GEMM, 1000)
        machine.launch(ADD, 200)
        if synchronises:
            machine.synchronise()

    return step


def test_loading_gains_only_where_no_kernel_hides_it(tmp_path):
    exposed = Machine().run(loading(600, synchronises=True), 4).profile(tmp_path)
    hidden = Machine().run(loading(600, synchronises=False), 4).profile(tmp_path)
    assert exposed.what_if({"data loading": math.inf}).gain_us == 600
    assert exposed.what_if({"data loading": 3}).gain_us == 400
    assert hidden.what_if({"data loading": math.inf}).gain_us == 0


def test_without_synchronisation_the_host_runs_ahead(tmp_path):
    p = Machine().run(loading(600, synchronises=True), 4).profile(tmp_path)
    gain_us = p.what_if({"synchronisation": math.inf}).gain_us
    assert p.what_if({}).step_us - gain_us == Machine().run(loading(600, synchronises=False), 4).step_us
    assert p.what_if({"synchronisation": 2}).gain_us == pytest.approx(gain_us / 2)


def test_a_host_that_waits_for_room_in_the_queue_is_not_taken_for_a_slow_one(tmp_path):
    def step(length_us):
        return lambda machine: [machine.launch(GEMM, length_us) for _ in range(1500)]

    estimate = Machine(depth=512).run(step(100)).profile(tmp_path).what_if({"matmul": 4})
    assert estimate.step_us == Machine(depth=512).run(step(25)).step_us


def test_the_main_thread_waits_for_the_backward_thread(tmp_path):
    def step(backward_us):
        def run(machine):
            machine.launch(GEMM, 10)
            with machine.within("my backward"), machine.backward():
                machine.work(backward_us)
                machine.launch(GEMM, 10)
            machine.work(300)
            machine.launch(ADD, 10)
            machine.synchronise()

        return run

    p = Machine().run(step(1000), 2).profile(tmp_path)
    assert p.what_if({"aten::op": 2}).gain_us == 650
    assert p.what_if({"my backward": 2}).gain_us == 501


def test_modules_and_ranges_take_their_kernels_and_their_host_time(tmp_path):
    def step(machine):
        for number, length_us in enumerate([1000, 3000]):
            with machine.within(f"nn.Module: Block_{number}", "python_function"):
                with machine.within(f"nn.Module: Linear_{number}", "python_function"):
                    machine.work(10)
                    machine.launch(GEMM, length_us)
                machine.launch(ADD, 200)
        with machine.within("attention"):
            machine.launch(ADD, 700)
        machine.synchronise()

    p = Machine().run(step).profile(tmp_path)
    gains = {key: p.what_if({key: 2}).gain_us for key in ["Linear", "Block/Linear", "Block", "Block_1", "attention"]}
    assert gains == {"Linear": 2006, "Block/Linear": 2006, "Block": 2206, "Block_1": 1600, "attention": 350}
    assert p.what_if({"Block": 2, "matmul": 4}).gain_us == 3000 + 200 + 6


def test_a_range_that_is_named_like_a_category_has_a_prefix(tmp_path):
    def step(machine):
        machine.launch(GEMM, 1000)
        with machine.within("matmul"):
            machine.launch(ADD, 200)
        machine.synchronise()

    p = Machine().run(step).profile(tmp_path)
    assert (p.what_if({"matmul": 2}).gain_us, codes(p.what_if({"matmul": 2}))) == (500, ["key_is_also_a_range"])
    assert p.what_if({"range:matmul": 2}).gain_us == 100


def random_program(seed, matmul=1, communication=1, load=1):
    def step(machine):
        draw = random.Random(seed)
        machine.load(draw.choice([40, 2000]) / load)
        for _ in range(25):
            machine.work(draw.choice([4, 30, 400]))
            machine.launch(GEMM, draw.choice([20, 200, 800]) / matmul)
            machine.launch(ADD, draw.choice([5, 50]))
            if draw.random() < 0.2:
                machine.launch_after(COMPUTE, ALL_REDUCE, draw.choice([100, 1500]) / communication, SIDE)
                machine.launch(GEMM, draw.choice([200, 800]) / matmul)
                machine.launch_after(SIDE, ADD, 30, COMPUTE)
            if draw.random() < 0.1:
                machine.synchronise()

    return step


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_is_predicted(tmp_path, seed):
    p = Machine().run(random_program(seed), 3).profile(tmp_path)
    assert p.critical_path().groupby("step")["duration_us"].sum().tolist() == pytest.approx(p.steps["step_us"].tolist())
    for matmul, communication, load in [(4, 1, 1), (1, 10, 1), (0.5, 1, 4), (2, 2, 2)]:
        estimate = p.what_if({"matmul": matmul, "communication": communication, "data loading": load})
        changed = Machine().run(random_program(seed, matmul, communication, load), 3)
        assert estimate.step_us == pytest.approx(changed.step_us, rel=0.002)


def test_the_error_shows_a_delay_that_nothing_explains(tmp_path):
    events = [span("user_annotation", "ProfilerStep#1", 0, 50)]
    for number, start in enumerate([4, 105, 206, 707, 808]):  # The fourth kernel is 400 late.
        events += launched(GEMM, 2 * number, start, 100, number + 1)
    estimate = npuprof_nb.load(kineto_file(tmp_path / "trace.json", events)).what_if({"matmul": 2})
    assert estimate.replay_error == pytest.approx(400 / 908)
    assert estimate.gain_us == 250
    assert {"replay_inexact", "unexplained_waits"} <= set(codes(estimate))


def test_a_lead_from_before_the_capture_does_not_hide_the_host(tmp_path):
    machine = Machine()
    machine.free[COMPUTE] = 5000
    p = machine.run(lambda machine: (machine.work(498), machine.launch(GEMM, 1000)), 6).profile(tmp_path)
    assert p.what_if({"matmul": 10}).step_us == pytest.approx(500)


def test_a_selected_step_is_replayed_alone(tmp_path):
    lengths = iter([1000, 3000, 5000])
    p = Machine().run(lambda machine: ten_kernels(8, next(lengths))(machine), 3).profile(tmp_path)
    assert p.select(steps=2).what_if({"matmul": 2}).gain_us == 15_000
    assert p.select(steps=[1, 3]).what_if({"matmul": 2}).gain_us == 15_000
    with pytest.raises(MissingDataError, match="Select by steps"):
        p.select(start_us=100, end_us=5000).what_if({"matmul": 2})


def test_without_a_host_trace_gaps_keep_their_length_and_a_note_says_so(tmp_path):
    kernels = [(1, "MatMul", 0, 1000), (1, "Add", 1000, 200), (1, "MatMul", 1500, 1000)]
    p = npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", kernels))
    estimate = p.what_if({"matmul": 2})
    assert (estimate.gain_us, "streams_alone" in codes(estimate)) == (1000, True)
    assert p.what_if({"host": 3}).gain_us == 200
    with pytest.raises(MissingDataError, match="--level L1"):
        p.what_if({"data loading": 2})


def test_without_a_host_trace_many_long_gaps_show_that_the_host_sets_the_pace(tmp_path):
    kernels = [(1, "MatMul", 100 * number, 10) for number in range(20)]
    p = npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", kernels))
    assert p.what_if({"matmul": 2}).gain_us == 5
    assert p.what_if({"host": 2}).gain_us == pytest.approx(950)


def on_the_cpu(tmp_path, reduce_until):
    """An all-reduce begins at 1,010 beside a matmul that ends at 3,020. The program then waits for it."""
    resumed = max(reduce_until + 10, 3020)
    events = [
        span("user_annotation", "ProfilerStep#1", 0, resumed + 500),
        span("cpu_op", "aten::mm", 0, 1000),
        span("cpu_op", "c10d::allreduce_", 1000, 10),
        span("user_annotation", "gloo:all_reduce", 1010, reduce_until - 1010, tid=2),
        span("cpu_op", "aten::mm", 1020, 2000),
        span("user_annotation", "Optimizer.step#SGD.step", resumed, 500),
        span("cpu_op", "aten::add_", resumed, 500),
    ]
    return npuprof_nb.load(kineto_file(tmp_path / f"trace{reduce_until}.json", events))


def test_on_the_cpu_an_all_reduce_is_exposed_or_hidden(tmp_path):
    exposed, hidden = on_the_cpu(tmp_path, 5020), on_the_cpu(tmp_path, 2510)
    assert exposed.what_if({"communication": math.inf}).gain_us == 2000
    assert exposed.what_if({"matmul": 2}).gain_us == 500
    assert hidden.what_if({"communication": math.inf}).gain_us == 0
    assert hidden.what_if({"matmul": 2}).gain_us == 500 + 510
    assert hidden.what_if({"optimizer": 2}).gain_us == 250
    assert hidden.what_if({"host": math.inf}).gain_us == 10  # The time between two operators


def test_on_the_cpu_an_all_reduce_can_seem_to_end_after_the_program_went_on(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 12_000),
        span("cpu_op", "c10d::allreduce_", 0, 10),
        span("user_annotation", "gloo:all_reduce", 10, 10_490, tid=2),
        span("cpu_op", "aten::mm", 10_000, 2000),
    ]
    p = npuprof_nb.load(kineto_file(tmp_path / "trace.json", events))
    assert p.what_if({"communication": math.inf}).step_us == 2010


@pytest.mark.parametrize(
    ("faster", "message"),
    [
        ({"matmull": 2}, "Did you mean 'matmul'"),
        ({"matmul": 0}, "above 0"),
        ({"matmul": -2}, "above 0"),
        ({"matmul": math.nan}, "above 0"),
        ({"matmul": "2"}, "above 0"),
        ({"matmul": True}, "above 0"),
        ({3: 2}, "must be a name"),
        ("matmul", "takes a dict"),
    ],
)
def test_a_bad_question_is_refused(tmp_path, faster, message):
    with pytest.raises(OptionError, match=message):
        Machine().run(ten_kernels(8, 100)).profile(tmp_path).what_if(faster)


def test_work_that_the_profile_lacks_changes_nothing(tmp_path):
    estimate = Machine().run(ten_kernels(8, 1000)).profile(tmp_path).what_if({"communication": 10**400})
    assert (estimate.gain_us, codes(estimate)) == (0, ["no_such_work"])


def test_an_estimate_is_plain_data_and_its_keys_stay_text(tmp_path):
    def step(machine):
        with machine.within("<b>"):
            ten_kernels(8, 1000)(machine)

    estimate = Machine().run(step).profile(tmp_path).what_if({"<b>": 2})
    assert "With &lt;b&gt; 2 times as fast" in estimate._repr_html_()
    assert json.loads(json.dumps(estimate.to_dict(), allow_nan=False))["gain_us"] == 5000 + 5 + 1
