"""msprof's older layout, and traces that stand in for the CSV files."""

import copy
import pickle

import pytest

import npuprof_nb
from tests.builders import cells, span, write_csv
from tests.readers.formats.sources import (
    CANN,
    COLLECTIVES_TRACK,
    HARDWARE,
    HCCL,
    OVERLAP,
    ascend_trace,
    note_codes,
    on_hardware,
    source,
)

OP_SUMMARY = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)", "Input Shapes"]


def test_real_iterations_are_steps_with_the_files_own_split(real):
    profile = npuprof_nb.load(real / "ascend/mindspore-2023")
    assert profile.kernels.groupby(["kind", "step"]).size().tolist() == [1, 1, 1, 139, 139, 139]
    assert cells(profile.step_trace, "device", "step", "computing_us", "exposed_communication_us", "free_us") == [
        pytest.approx([0, 1, 5914.58, 41534.30, 113.63]),
        pytest.approx([0, 2, 5928.10, 9303.05, 114.64]),
        pytest.approx([0, 3, 5946.60, 9213.81, 120.80]),
    ]
    assert profile.collectives["type"].tolist() == ["allreduce"] * 3
    assert (profile.kernels["type"][0], profile.info.format) == ("Cast", "msprof")


def test_one_real_file_is_its_iteration(real):
    opened = source(next((real / "ascend/mindspore-2023").rglob("msprof_0_2_2.json")))
    assert cells(opened.table("step_marks"), "step", "start_ns", "duration_us") == [[2, 56635944370310, 15369.16]]
    assert opened.table("kernels")["step"].tolist() == [2] * 140


def test_a_real_level0_trace_has_its_kernels_and_the_vendors_split(real):
    opened = source(real / "ascend/trace-2024")
    assert len(opened.table("kernels")) == 274
    assert cells(opened.table("step_trace"), "computing_us", "free_us") == [
        pytest.approx([1788.251, 9481.667], abs=0.1)
    ]


def test_the_vendors_split_is_not_taken_from_a_trace_that_is_cut_off(tmp_path):
    computing = [span(None, "Computing", ts, 10, pid=OVERLAP) for ts in (0, 20)]
    file = ascend_trace(tmp_path / "t.json", [on_hardware("Cast_1", 0, 10), on_hardware("Cast_2", 20, 10), *computing])
    file.write_text(file.read_text()[:-20])
    profile = npuprof_nb.load(file)
    assert (profile.step_trace["computing_us"].tolist(), profile.info.cut_off) == ([20], True)


def launched_kernel(ts, dur):
    flow = {"cat": "HostToDevice", "name": "flow", "id": ts}
    return [
        span(None, f"launch at {ts}", ts - 5, 2, pid=CANN),
        flow | {"ph": "s", "pid": CANN, "tid": 1, "ts": ts - 4},
        flow | {"ph": "f", "pid": HARDWARE, "tid": 2, "ts": ts},
        on_hardware("Default/net/MatMul-op1", ts, dur),
    ]


def test_devices_slices_and_models(tmp_path):
    shared_call = span(None, "GE@Infer", 0, 50, pid=CANN)
    all_reduce = span(None, "Default/grad_reducer/AllReduce-op2_0", 250, 30, pid=HCCL, tid=COLLECTIVES_TRACK)
    files = {
        "device_0/timeline/msprof_0_1_1.json": [on_hardware("Default/Init-op0", 0, 1)],
        "device_0/timeline/msprof_0_2_1.json": [shared_call, *launched_kernel(10, 11)],
        "device_0/timeline/msprof_0_2_10_slice_0.json": launched_kernel(200, 12),
        "device_0/timeline/msprof_0_2_10_slice_1.json": [all_reduce],
        "device_1/timeline/msprof_1_2_1.json": [shared_call, *launched_kernel(20, 13)],
    }
    for name, spans in files.items():
        ascend_trace(tmp_path / "PROF_1" / name, spans)
    profile = pickle.loads(pickle.dumps(copy.deepcopy(source(tmp_path))))
    kernels, events = profile.table("kernels"), profile.table("events")
    assert cells(kernels, "device", "step", "duration_us") == [[0, 1, 11], [1, 1, 13], [0, 10, 12], [0, 10, 30]]
    launched_by = events["name"][profile.table("launches")["event"]]
    assert (launched_by.tolist(), len(events)) == (["launch at 10", "launch at 20", "launch at 200"], 4)
    assert profile.table("step_marks", missing_ok=True) is None
    assert "files_left_aside" in note_codes(profile)
    assert npuprof_nb.load(tmp_path / "PROF_1/device_0").collectives["type"].tolist() == ["allreduce"]


@pytest.mark.parametrize(("tasks", "shapes"), [(1, ["2,3"]), (2, [None, None])], ids=["whole", "lacking a task"])
def test_op_summary_is_read_where_it_has_all_tasks(tmp_path, tasks, shapes):
    rows = [OP_SUMMARY, ["Cast_0", "Cast", "AI_CORE", "0.125", 5, '"2,3"']]
    write_csv(tmp_path / "device_3/summary/op_summary_3_1_7.csv", rows)
    spans = [on_hardware(f"Cast_{number}", 10 * number + 0.125, 5) for number in range(tasks)]
    ascend_trace(tmp_path / "device_3/timeline/msprof_3_1_7.json", spans)
    kernels = npuprof_nb.load(tmp_path).kernels
    assert cells(kernels, "device", "step", "input_shapes") == [[3, 7, each] for each in shapes]
