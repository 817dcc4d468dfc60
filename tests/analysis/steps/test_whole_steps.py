"""Which time belongs to which step, and which steps are whole. Times are in microseconds."""

import time

import pytest
from pytest import approx  # noqa: PT013

import npuprof_nb
from npuprof_nb import load
from tests.builders import cells, record_file
from tests.runs import (
    EPOCH,
    GEMM,
    MS,
    Trace,
    ascend,
    codes,
    compiled_on_the_cpu,
    loading_then_computing,
    split,
    steady,
    task,
    write_csv,
)


def in_format(trace, tmp_path, format):
    return load(trace.kineto(tmp_path / "t.json") if format == "kineto" else trace.ascend(tmp_path / "run"))


@pytest.mark.parametrize("steps", [1, 3, 8])
@pytest.mark.parametrize("format", ["kineto", "ascend"])
def test_the_split_does_not_depend_on_the_number_of_steps(tmp_path, format, steps):
    profile = in_format(loading_then_computing(steps, 650 * MS, 500 * MS), tmp_path, format)
    summary = profile.to_dict()
    assert (summary["split"]["step_us"], summary["split"]["computing_us"]) == (1150 * MS, 500 * MS)
    assert (summary["bound"], summary["confidence"]) == ("idle", "sure")
    assert cells(profile.advise().head(1), "rule", "at_stake_us") == [["data_loading", 650 * MS]]
    assert profile.step_trace["free_us"].sum() == 650 * MS * (steps - 1)


def test_the_columns_and_sql(tmp_path):
    profile = load(steady(2).kineto(tmp_path / "t.json"))
    assert cells(profile.steps, *profile.steps) == [
        [0, 1, EPOCH * 1000, 1000, 600, 0, 0, 400, True, "marks", None, None, None],
        [0, 2, (EPOCH + 1000) * 1000, 1000, 600, 0, 0, 400, True, "marks", None, None, None],
    ]
    assert profile.sql("SELECT sum(free_us) AS free FROM steps WHERE complete")["free"].tolist() == [800]


def with_stub(trace):
    trace.step(4, 3000, 10)
    trace.launch("fill_kernel", 3007, 2)


def with_empty_mark(trace):
    trace.step(4, 3000, 9000)


def with_half_a_step(trace):
    trace.step(4, 3000, 700)
    for number in range(7):
        trace.launch(GEMM, 3030 + 100 * number, 60)


@pytest.mark.parametrize("spoil", [with_stub, with_empty_mark, with_half_a_step])
@pytest.mark.parametrize("format", ["kineto", "ascend"])
def test_a_last_step_that_is_not_whole_is_listed_and_left_out(tmp_path, format, spoil):
    trace = steady()
    spoil(trace)
    profile = in_format(trace, tmp_path, format)
    assert profile.steps["complete"].tolist() == [True, True, True, False]
    summary = profile.to_dict()
    assert (summary["split"]["step_us"], summary["split"]["computing_us"]) == (1000, 600)
    assert [row["total_us"] for row in summary["hotspots"]] == [600]
    assert npuprof_nb.diff(profile, profile).operators["total_us"].tolist() == [600]
    assert (profile.info.steps, summary["confidence"], "incomplete_steps" in codes(profile)) == (3, "sure", True)


@pytest.mark.parametrize(
    ("format", "lost"), [("kineto", slice(0, 8)), ("ascend", slice(0, 8)), ("kineto", slice(12, 15))]
)
def test_a_step_that_lost_kernels_is_left_out(tmp_path, format, lost):
    trace = steady()
    del trace.kernels[lost]
    profile = in_format(trace, tmp_path, format)
    assert (profile.steps["complete"].sum(), split(profile)["computing_us"]) == (2, 600)


def test_a_short_last_step_that_stalls_stays_in_the_mean(tmp_path):
    trace = steady()
    trace.step(4, 3000, 9000)
    trace.launch(GEMM, 11_000, 60)
    profile = load(trace.kineto(tmp_path / "t.json"))
    assert (split(profile)["step_us"], profile.to_dict()["confidence"]) == (12_000 / 4, "doubtful")


def test_a_device_that_lags_is_not_charged_with_the_step_before_the_capture(tmp_path):
    """The host takes 100 us to queue a step of 1,000, and the device is 900 us behind when the capture begins."""
    trace = Trace()
    trace.launch(GEMM, 0, 900, at=-500)
    for step in range(2):
        trace.step(step + 1, 100 * step, 100)
        trace.launch(GEMM, 900 + 1000 * step, 1000, at=100 * step + 10)
    profile = load(trace.kineto(tmp_path / "t.json"))
    assert cells(profile.steps, "step_us", "computing_us") == [[1000, 1000], [1000, 1000]]


def test_a_kernel_without_a_launch_belongs_to_the_step_in_which_it_ran(tmp_path):
    trace = loading_then_computing(1, 650 * MS, 500 * MS)
    trace.kernels[0]["args"]["correlation"] = 999
    trace.events = [event for event in trace.events if event["args"].get("correlation") != 3]
    profile = load(trace.kineto(tmp_path / "t.json"))
    for each in (profile, profile.select(steps=1)):
        assert (split(each)["step_us"], each.to_dict()["hotspots"][0]["total_us"]) == (1150 * MS, 500 * MS)


def test_two_devices_in_turn_each_have_the_whole_step_and_a_stray_one_none(tmp_path):
    trace = Trace()
    for step in range(2):
        trace.step(step + 1, step * 1000, 1000)
        trace.launch(GEMM, step * 1000 + 10, 490)
        trace.launch(GEMM, step * 1000 + 500, 490, device=1)
    trace.launch("fill_kernel", 1200, 1, device=2)
    profile = load(trace.kineto(tmp_path / "t.json"))
    assert (split(profile)["step_us"], split(profile)["computing_us"]) == (1000, 490)
    assert "device_unused" in codes(profile)
    assert split(profile.select(device=2))["computing_us"] == 1 / 2


def kernels_of_three_steps(**more):
    return [task("MatMulV2", 650 + 1150 * step, 500, **{"step": step + 1} | more) for step in range(3)]


def test_without_host_times_a_first_step_that_lacks_a_long_wait_is_left_out(tmp_path):
    profile = load(ascend(tmp_path, kernels_of_three_steps()))
    assert cells(profile.steps, "step_us", "complete", "source") == [
        [500, False, "kernels"],
        [1150, True, "kernels"],
        [1150, True, "kernels"],
    ]
    assert (split(profile)["step_us"], profile.info.steps) == (1150, 3)


def test_such_a_step_stays_with_a_doubt_if_the_others_cannot_stand_for_it(tmp_path):
    tasks = [task("MatMulV2", 250, 900, step=1), *kernels_of_three_steps()[1:]]
    profile = load(ascend(tmp_path, tasks))
    assert split(profile)["step_us"] == approx((900 + 2 * 1150) / 3)
    assert any("216.7 us more free time" in note for note in profile.notes)  # 650 / 3


def test_one_step_without_host_times_says_what_it_cannot_see(tmp_path):
    assert "host_times_unseen" in codes(load(ascend(tmp_path, kernels_of_three_steps()[:1])))


@pytest.mark.parametrize("has_kernels", [True, False])
def test_the_vendors_preparing_time_stands_in_for_the_host(tmp_path, has_kernels):
    if has_kernels:
        ascend(tmp_path, kernels_of_three_steps())
    rows = [
        {"Step": step, "Computing": 500, "Communication(Not Overlapped)": 0, "Overlapped": 0, "Communication": 0}
        | {"Free": free, "Preparing": 640}
        for step, free in ((1, 650), (2, 650), (3, 0))
    ]
    write_csv(tmp_path / "ASCEND_PROFILER_OUTPUT/step_trace_time.csv", rows)
    # The last 10 us of the host's last step are not in the files.
    assert split(load(tmp_path))["step_us"] == approx((3 * 1150 - 10) / 3)


def test_the_first_allocation_shows_that_the_host_had_begun(tmp_path):
    block = {"Name": "aten::empty", "Size(KB)": 1, "Allocation Time(us)": f"{EPOCH + 50}.125\t", "Release Time(us)": ""}
    write_csv(tmp_path / "ASCEND_PROFILER_OUTPUT/operator_memory.csv", [block])
    profile = load(ascend(tmp_path, kernels_of_three_steps()[:1]))
    assert (split(profile)["free_us"], "host_times_unseen" in codes(profile)) == (599.875, True)


def test_a_first_step_that_was_queued_whole_starts_with_its_first_kernel(tmp_path):
    trace = Trace()
    trace.step(1, 0, 100)
    trace.launch(GEMM, 9000, 1000, at=10)
    profile = load(trace.kineto(tmp_path / "t.json"))
    assert (split(profile)["step_us"], "host_times_unseen" in codes(profile)) == (1000, True)


@pytest.mark.parametrize("ids", [True, False])
def test_the_record_gives_the_time_that_the_kernels_do_not_span(tmp_path, ids):
    ascend(tmp_path, kernels_of_three_steps() if ids else kernels_of_three_steps(step=""))
    record_file(tmp_path, steps=3, steps_us=3 * 1150)
    profile = load(tmp_path)
    assert cells(profile.steps, "step_us", "computing_us", "source") == [[1150, 500, "record"]] * 3
    assert profile.gaps()["duration_us"].tolist() == [650] * 3


def test_launches_give_the_steps_of_kernels_without_ids(tmp_path):
    folder = loading_then_computing(2, 650 * MS, 500 * MS).ascend(tmp_path)
    file = folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv"
    file.write_text("".join(line.partition(",")[2] for line in file.read_text().splitlines(keepends=True)))
    assert cells(load(folder).steps, "step", "step_us") == [[1, 1150 * MS], [2, 1150 * MS]]


@pytest.mark.parametrize(("launched", "length"), [(4990, 6000), (100, 1000)])
def test_a_capture_without_steps_begins_with_the_program_unless_the_device_was_busy(tmp_path, launched, length):
    trace = Trace()
    trace.host("aten::empty", 0, 5)
    trace.launch(GEMM, 5000, 1000, at=launched)
    assert cells(load(trace.kineto(tmp_path / "t.json")).steps, "step", "step_us") == [[None, length]]


@pytest.mark.parametrize("format", ["kineto", "ascend"])
def test_a_gap_with_the_next_kernel_queued_is_not_the_hosts(tmp_path, format):
    trace = Trace()
    trace.step(1, 0, 10_200)
    trace.launch(GEMM, 10, 90)
    trace.launch(GEMM, 10_100, 100, at=140)
    trace.range("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", 200, 9000)
    profile = in_format(trace, tmp_path, format)
    assert cells(profile.advise().head(1), "rule", "at_stake_us") == [["device_wait", 10_000]]
    assert "unrecorded_work" in codes(profile)


def test_copies_that_hold_up_the_kernels_get_a_finding(tmp_path):
    trace = steady(1)
    for number in range(9):
        trace.launch("Memcpy HtoD", 100 * number + 92, 36)["name"] = "cudaMemcpyAsync"
        trace.kernels[-1]["cat"] = "gpu_memcpy"
    assert cells(load(trace.kineto(tmp_path / "t.json")).advise().head(1), "rule", "at_stake_us") == [["copies", 360]]


def test_compiling_on_the_cpu_gets_a_finding(tmp_path):
    trace = compiled_on_the_cpu([0, 900 * MS, 0], 10 * MS, ["dynamo", "_compile.compile_inner (dynamo_timed)"])
    findings = load(trace.kineto(tmp_path / "t.json")).advise().set_index("rule")
    assert findings["at_stake_us"]["compilation"] == approx(300 * MS, abs=1)


@pytest.mark.parametrize("active", [1, 3])
def test_a_live_capture_counts_the_wait_before_its_first_operator(tmp_path, active):
    torch = pytest.importorskip("torch")
    with npuprof_nb.record(
        backend="cpu", dir=tmp_path, schedule=npuprof_nb.Schedule(warmup=1, active=active)
    ) as capture:
        for _ in range(1 + active):
            time.sleep(0.03)
            torch.ones(8).sum()
            capture.step()
    steps = capture.result.steps
    assert (len(steps), steps["complete"].all(), (steps["free_us"] >= 30 * MS).all()) == (active, True, True)
