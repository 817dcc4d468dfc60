"""What the gate must not let through. Times are in microseconds."""

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, RegressionError, diff
from tests.runs import GEMM, Trace, steady


def stalling(path, stalls, kernel_us=500):
    """Steps of one kernel each, which first wait on the host for these times."""
    trace, now = Trace(), 0
    for step, stall in enumerate(stalls):
        trace.step(step, now, stall + kernel_us + 10)
        trace.launch(GEMM, now + stall + 10, kernel_us)
        now += stall + kernel_us + 10
    return trace.kineto(path)


@pytest.mark.parametrize(
    "stalls",
    [
        (10**7, 0, 0, 0),
        (0, 0, 0, 10**7),
        (0, 200, 0, 0),
        (10**7, 0),
        (100, 250, 400),
        (10**7, 0, 10**7, 10**7),
        (0, 10**6, 10**7),
    ],
)
def test_a_stall_does_not_pass_the_gate_as_noise(tmp_path, stalls):
    compared = diff(stalling(tmp_path / "a.json", stalls), stalling(tmp_path / "b.json", (0, 4, 8, 2)))
    with pytest.raises(RegressionError, match="The limit is 5%"):
        compared.check(0.05)


def test_a_stall_in_the_baseline_does_not_hide_slower_steps(tmp_path):
    baseline = stalling(tmp_path / "b.json", (0, 10**7, 0, 0))
    diff(stalling(tmp_path / "same.json", (0, 0, 0, 0)), baseline).check(0.05)
    with pytest.raises(RegressionError, match=r"Stalls aside, the slowest device's step takes 100\.0% longer"):
        diff(stalling(tmp_path / "slow.json", (0, 0, 0, 0), kernel_us=1010), baseline).check(0.05)


@pytest.mark.parametrize("side", ["profile", "baseline"])
def test_the_gate_fails_on_a_side_that_is_cut_off(tmp_path, side):
    paths = {name: steady().kineto(tmp_path / f"{name}.json") for name in ("profile", "baseline")}
    paths[side].write_bytes(paths[side].read_bytes()[:-2000])
    compared = diff(*paths.values())
    assert compared.to_dict()["verdict"].startswith(f"There is no verdict, since in the {side} the trace is cut off")
    with pytest.raises(RegressionError, match=f"The {side} is damaged.*cut off"):
        compared.check(10)


def test_steps_that_lost_their_kernels_do_not_just_drop_out(tmp_path):
    trace = steady(5)
    del trace.kernels[10::2]
    with pytest.raises(RegressionError, match=r"The profile is damaged.* launches have no kernel"):
        diff(trace.kineto(tmp_path / "a.json"), steady(5).kineto(tmp_path / "b.json")).check()


def test_a_profile_that_only_copies_is_no_faster(tmp_path):
    trace = steady()
    for kernel in trace.kernels:
        kernel["cat"] = "gpu_memcpy"
    path = trace.kineto(tmp_path / "a.json")
    compared = diff(path, steady().kineto(tmp_path / "b.json"))
    assert compared.to_dict()["verdict"] == "There is no verdict, since in the profile no kernel was recorded."
    with pytest.raises(RegressionError, match="No kernel was recorded"):
        compared.check()
    with pytest.raises(MissingDataError, match="Neither side has a compute kernel"):
        diff(path, path).to_dict()


def test_one_step_does_not_pass_against_a_whole_capture(tmp_path):
    unmarked = steady(4)
    unmarked.events = [event for event in unmarked.events if event["cat"] != "user_annotation"]
    paths = steady().kineto(tmp_path / "a.json"), unmarked.kineto(tmp_path / "b.json")
    assert diff(*paths).to_dict()["confidence"] == "doubtful"
    with pytest.raises(RegressionError, match=r"4\.0 times as often.*baseline_steps="):
        diff(*paths).check()
    diff(*paths, baseline_steps=4).check()


def test_a_device_that_falls_behind_is_not_averaged_away(tmp_path):
    def four_devices(name, slowest_us):
        trace = Trace()
        for step in range(4):
            trace.step(step, 100 * step, 100)
            for device, length in enumerate([1000, 1000, 1000, slowest_us]):
                trace.launch(GEMM, 50 + step * length, length, at=100 * step + 10 * device, device=device)
        return npuprof_nb.load(trace.kineto(tmp_path / name))

    lagging = four_devices("a.json", 1180)
    assert "devices_differ" in [note.code for note in lagging.notes]
    with pytest.raises(RegressionError, match=r"slowest device's step takes 17\.8% longer"):  # 4,770 against 4,050
        diff(lagging, four_devices("b.json", 1000)).check()
