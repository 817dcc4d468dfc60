"""Selecting by phase, range and time, and among steps that nobody marked."""

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError
from tests.analysis.host.traces import Trace, training
from tests.builders import cells, kernel_file
from tests.received import as_received
from tests.samples import shared_sample

SPLIT = ("step", "step_us", "computing_us", "exposed_communication_us", "free_us", "complete")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return training().load(tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A host that launches a prefill and three decodes within 400 us, and a device that takes 2100 us over them."""
    trace = Trace()
    names = ["step[DECODE bs=2]", "step[EXTEND bs=1 toks=64]", "step[DECODE bs=3]", "step[DECODE bs=3]"]
    for step, (name, start, end) in enumerate(zip(names, (20, 500, 1500, 1800), (500, 1500, 1800, 2100), strict=True)):
        t = 100 * step
        trace.range(name, t, t + 90).module("Model_0", t + 5, t + 50).range("sample", t + 60, t + 80)
        trace.launch(t + 10, (start, end - 50), name="gemm").launch(t + 70, (end - 40, end), name="argmax")
    return trace.load(tmp_path_factory.mktemp("served"))


def codes(profile):
    return [note.code for note in profile.notes]


def test_a_range_has_its_kernels_and_its_free_time_in_each_step(trained):
    forward = trained.select(range="forward")
    assert cells(forward.steps, *SPLIT) == [[step, 300, 240, 0, 60, False] for step in range(3)]
    assert cells(forward.hotspots(), "type", "total_us") == [["relu", 420], ["gemm", 300]]
    assert forward.gaps()["duration_us"].tolist() == [50, 10] * 3
    assert cells(forward.ranges(), "name", "calls", "device_us", "free_us") == [["forward", 3, 720, 180]]
    assert forward.collectives.empty
    summary = forward.to_dict()
    assert (summary["confidence"], summary["host_step_us"], summary["split"]["step_us"]) == ("doubtful", None, 300)
    assert "part_of_steps" in codes(forward)
    with pytest.raises(MissingDataError, match="before select"):
        _ = forward.step_trace


def test_a_backward_range_keeps_its_modules_and_collectives(trained):
    backward = trained.select(range="backward", steps=[0, 2])
    assert cells(backward.steps, *SPLIT) == [[step, 550, 500, 50, 0, False] for step in (0, 2)]
    assert ["Linear", "backward", 1000] in cells(backward.modules(), "path", "phase", "self_us")
    assert backward.collectives["duration_us"].tolist() == [150, 150]
    assert backward.ranges()["name"].tolist() == ["backward"]


def test_a_range_without_kernels_is_all_free(trained):
    assert cells(trained.select(range="load", steps=1).steps, *SPLIT) == [[1, 100, 0, 0, 100, False]]


def test_the_time_between_a_ranges_calls_is_not_its_own(tmp_path):
    trace = Trace()
    for step in range(2):
        t = 1000 * step
        trace.range(f"ProfilerStep#{step}", t, t + 1000)
        for at in (t + 100, t + 600):
            trace.range("attend", at, at + 50).launch(at + 5, (at + 10, at + 80)).launch(at + 60, (at + 90, at + 300))
    attend = trace.load(tmp_path).select(range="attend")
    assert cells(attend.steps, *SPLIT) == [[step, 160, 140, 0, 20, False] for step in range(2)]
    assert cells(attend.select(steps=1).hotspots(), "count", "total_us") == [[2, 140]]
    with pytest.raises(MissingDataError, match="leaves out work between"):
        attend.layers()
    # The first call ends at 180 us on the first axis, which this one shares.
    assert cells(attend.select(start_us=150, end_us=650).steps, *SPLIT) == [[0, 80, 70, 0, 10, False]]


def test_the_part_of_a_step_that_lost_kernels_stays_out_of_the_means(tmp_path):
    trace = training().range("ProfilerStep#3", 3000, 3300).range("forward", 3100, 3140)
    forward = trace.launch(3110, (3150, 3160)).launch(3120).load(tmp_path).select(range="forward")
    assert (len(forward.steps), forward.to_dict()["split"]["step_us"]) == (4, 300)


def test_a_range_outside_the_steps_has_no_step(tmp_path):
    trace = training().range("evaluate", 3500, 3600).range("evaluate", 3800, 3900)
    evaluate = trace.launch(3510, (3520, 3550)).launch(3810, (3820, 3850)).load(tmp_path).select(range="evaluate")
    assert cells(evaluate.steps, *SPLIT) == [[None, 200, 60, 0, 140, False]]
    assert (evaluate.info.steps, evaluate.gaps()["duration_us"].sum()) == (None, 140)
    assert "only a part of the capture is selected" in evaluate.to_dict()["verdict"]
    with pytest.raises(OptionError, match="cannot be given for a selection"):
        npuprof_nb.diff(evaluate, evaluate, steps=2).to_dict()


def test_a_time_cuts_the_steps_at_its_ends_out_of_the_means(trained):
    middle = trained.select(start_us=850, end_us=2200)
    assert cells(middle.steps, *SPLIT) == [
        [0, 150, 90, 50, 10, False],
        [1, 1000, 780, 50, 170, True],
        [2, 200, 50, 0, 150, False],
    ]
    assert middle.kernels["name"].tolist()[:2] == ["adam", "gemm"]
    assert (len(middle.kernels), len(middle.launches), middle.gaps()["duration_us"].sum()) == (7, 7, 330)
    summary = middle.to_dict()
    assert (summary["split"]["step_us"], summary["hotspots"][0]["total_us"], middle.info.steps) == (1000, 500, 1)
    assert middle.step_trace["step"].tolist() == [1]
    assert {"part_of_steps", "incomplete_steps"} <= set(codes(middle))


def test_a_time_around_a_step_is_that_step(trained):
    by_time, by_id = trained.select(start_us=1000, end_us=2000), trained.select(steps=1)
    assert by_time.to_dict() == by_id.to_dict()


def test_times_are_on_the_timelines_axis(tmp_path):
    kernels = [("", name, 500 + 100 * number, 60) for number, name in enumerate("abcd")]
    whole = npuprof_nb.load(kernel_file(tmp_path / "k.csv", kernels))
    part = whole.select(start_us=100, end_us=290)
    assert (part.kernels["name"].tolist(), cells(part.steps, *SPLIT)) == (["b", "c"], [[None, 190, 120, 0, 70, False]])
    for call in (whole.select, whole.plot.timeline):
        with pytest.raises(OptionError, match="from 0 to 360"):
            call(start_us=361)


def test_a_phase_keeps_its_steps_and_the_events_that_launched_them(served):
    decode = served.select(phase="decode")
    assert cells(decode.steps, "step", "phase", "batch", "tokens") == [
        [0, "decode", 2, 2],
        [2, "decode", 3, 3],
        [3, "decode", 3, 3],
    ]
    prefill = served.select(phase="prefill")
    assert cells(prefill.steps, *SPLIT) == [[1, 1000, 990, 0, 10, True]]
    assert prefill.events["name"].tolist() == [
        *("step[EXTEND bs=1 toks=64]", "nn.Module: Model_0", "aten::mul", "cudaLaunchKernel"),
        *("sample", "aten::mul", "cudaLaunchKernel"),
    ]
    assert cells(prefill.modules(), "path", "calls", "self_us")[0] == ["Model", 1, 950]
    assert cells(prefill.ranges(), "name", "device_us", "free_us")[0] == ["sample", 40, 10]
    assert cells(decode.select(steps=3).gaps(), "step", "duration_us") == [[3, 10]]
    assert decode.step_trace["free_us"].tolist() == [10, 10, 10]


def test_the_parts_of_prefill_and_decode_are_not_averaged_together(served):
    sample = served.select(range="sample")
    assert sample.steps["phase"].tolist() == ["decode", "prefill", "decode", "decode"]
    assert sample.to_dict()["hotspots"][0]["count"] == 1
    assert served.select(range="sample", phase="prefill").steps["step"].tolist() == [1]


def test_the_phases_of_a_lone_csv_keep_their_layers():
    whole = shared_sample("moe-serving")
    prefill = whole.select(phase="prefill")
    assert cells(prefill.steps, "step", "batch", "tokens") == [[3, 4, 512], [7, 4, 512]]
    layers = whole.layers().query("phase == 'prefill'").reset_index(drop=True)
    pd.testing.assert_frame_equal(prefill.layers(), layers)
    assert prefill.gaps()["duration_us"].sum() == pytest.approx(prefill.steps["free_us"].sum())


@pytest.mark.parametrize("choice", [{"phase": "decode"}, {"range": "sample"}, {"start_us": 300, "end_us": 1900}])
def test_a_selection_is_saved_whole(served, choice, tmp_path):
    part = served.select(**choice)
    again = npuprof_nb.load(part.save(tmp_path / "part.npuprof"))
    assert repr(again) == repr(as_received(part))
    for table in (lambda p: p.steps, lambda p: p.gaps(), lambda p: p.ranges(), lambda p: p.hotspots()):
        pd.testing.assert_frame_equal(table(again), table(part))


def test_a_diff_of_two_ranges_is_of_their_parts_and_says_so(trained):
    diff = npuprof_nb.diff(trained.select(range="backward"), trained.select(range="forward"))
    assert diff.overall["delta_us"].iloc[0] == 550 - 300
    assert "no_whole_step" in [note.code for note in diff.notes]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"phase": "decoding"}, "Did you mean decode"),
        ({"phase": "mixed"}, "Its phases are decode, prefill"),
        ({"phase": "prefill", "steps": 0}, "No step has"),
        ({"range": "sampel"}, "Did you mean sample"),
        ({"range": 3}, "must be a text"),
        ({"range": "sample", "end_us": 100}, "Nothing is left"),
        ({"start_us": 5, "end_us": 5}, "later than start_us"),
        ({"start_us": float("nan")}, "must be a number"),
        ({"steps": 3, "end_us": 100}, "Nothing is left"),
    ],
)
def test_bad_choices(served, choice, message):
    with pytest.raises(OptionError, match=message):
        served.select(**choice)


def test_what_was_not_recorded(tmp_path):
    lone = npuprof_nb.load(kernel_file(tmp_path / "k.csv", [("", "a", 0, 10)]))
    with pytest.raises(MissingDataError, match="phase"):
        lone.select(phase="decode")
    with pytest.raises(MissingDataError, match="record_function"):
        lone.select(range="forward")
