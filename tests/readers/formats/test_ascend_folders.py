"""Ascend traces, and the folders of msprof and MindSpore."""

import json
import shutil

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from tests.builders import EPOCH_US, cells, read_csv, write_csv

OUTPUT = "ASCEND_PROFILER_OUTPUT"
OP_SUMMARY = ["Stream ID", "Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]


def at(ns):
    return f"{EPOCH_US + ns // 1000}.{ns % 1000:03d}"


def op_summary(path, *kernels):
    return write_csv(
        path, [OP_SUMMARY, *([stream, name, "Add", "AI_CORE", f"{at(ns)}\t", 0.001] for name, ns, stream in kernels)]
    )


def launch(name, host_ns, device_ns, stream):
    flow = {"cat": "async_npu", "name": "torch_to_npu", "id": EPOCH_US * 1000 + device_ns}
    return [
        {"ph": "f", **flow, "pid": 2, "tid": stream, "ts": at(device_ns)},
        {"ph": "X", "cat": "cpu_op", "name": name, "pid": 1, "tid": 1, "ts": at(host_ns), "dur": 0.01},
        {"ph": "s", **flow, "pid": 1, "tid": 1, "ts": at(host_ns)},
    ]


def test_flows_whose_ids_differ_by_one_or_not_at_all_stay_apart(tmp_path):
    kernels = [("a", 900, 2), ("b", 901, 2), ("c", 5000, 3), ("d", 5000, 2), ("unlinked", 7000, 2)]
    op_summary(tmp_path / "kernel_details.csv", *kernels)
    events = [
        event
        for n, (name, ns, stream) in enumerate(kernels[:4])
        for event in launch(f"op {name}", 100 - 10 * n, ns, stream)
    ]
    (tmp_path / "trace_view.json").write_text(json.dumps(events))
    profile = npuprof_nb.load(tmp_path)
    joined = profile.sql("SELECT e.name FROM launches JOIN events e ON e.id = event ORDER BY kernel")
    assert joined["name"].tolist() == ["op a", "op b", "op c", "op d"]


def test_a_trace_without_flows_has_events_but_no_launches(tmp_path):
    op_summary(tmp_path / "kernel_details.csv", ("a", 900, 2))
    (tmp_path / "trace_view.json").write_text(json.dumps([launch("aten::add", 0, 900, 2)[1] | {"ts": EPOCH_US}]))
    profile = npuprof_nb.load(tmp_path)
    assert cells(profile.operators, "name", "host_self_us", "device_self_us") == [["aten::add", 0.01, None]]
    with pytest.raises(MissingDataError):
        _ = profile.launches


def test_a_damaged_trace_does_not_cost_the_summary(sample_copy):
    (sample_copy / "npuprof_record.json").unlink()
    (sample_copy / OUTPUT / "trace_view.json").write_text("")
    profile = npuprof_nb.load(sample_copy)
    assert "skips the trace" in repr(profile)
    with pytest.raises(ReadError, match=r"trace_view\.json"):
        _ = profile.events


def test_msprof_slices_are_joined_and_an_earlier_export_is_left_aside(tmp_path):
    output = tmp_path / "PROF_000001_x" / "mindstudio_profiler_output"
    op_summary(output / "op_summary_20260101120000.csv", ("old", 0, 2))
    for number in (10, 2):
        op_summary(output / f"op_summary_slice_{number}_202601011300{number:02d}.csv", (f"slice {number}", number, 2))
    header = "Device_id,pid,tid,Start_time(us),End_time(us),message,domain"
    write_csv(
        output / "msprof_tx_20260101130000.csv", [header.split(","), [0, 5, 6, at(0), at(1500), "Linear", "Module"]]
    )
    for path in (tmp_path, output, output / "op_summary_slice_2_20260101130002.csv"):
        profile = npuprof_nb.load(path)
        assert (profile.info.format, profile.kernels["name"].tolist()) == ("msprof", ["slice 2", "slice 10"])
        assert "op_summary_20260101120000.csv" in profile.notes[0]
    assert cells(profile.events, "kind", "name", "duration_us") == [["module", "Linear", 1.5]]
    assert npuprof_nb.load(output / "op_summary_20260101120000.csv").kernels["name"].tolist() == ["old"]


def test_raw_msprof_data_names_the_export_command(tmp_path):
    (tmp_path / "PROF_000001_x" / "host").mkdir(parents=True)
    with pytest.raises(ReadError, match="msprof --export=on"):
        npuprof_nb.load(tmp_path)


def test_a_mindspore_folder(sample_copy, tmp_path):
    shutil.copytree(sample_copy / OUTPUT, tmp_path / "ms" / "host_1_2_ascend_ms" / OUTPUT)
    assert len(npuprof_nb.load(tmp_path / "ms").kernels) == 420


def test_a_rank_without_output_is_named(sample_copy):
    (sample_copy.with_name("other_ascend_pt") / "FRAMEWORK").mkdir(parents=True)
    with pytest.raises(ReadError, match=r"other_ascend_pt  \(unparsed\)"):
        npuprof_nb.load(sample_copy.parent)


@pytest.mark.parametrize("content", ["", "[1]", '{"step1": 5}', '{"step1": {"p2p": {"a@1": {}}}}', '{"step1": {'])
def test_a_bad_communication_file_is_named(sample_copy, content):
    (sample_copy / OUTPUT / "communication.json").write_text(content)
    with pytest.raises(ReadError, match=r"communication\.json"):
        _ = npuprof_nb.load(sample_copy).collectives


def test_communication_without_step_numbers(sample_copy):
    file = sample_copy / OUTPUT / "communication.json"
    file.write_text(json.dumps({"step": json.loads(file.read_text())["step6"]}))
    assert cells(npuprof_nb.load(file).collectives, "step", "type") == [[None, "allreduce"]] * 3


def test_a_missing_slice_is_pointed_out(tmp_path):
    for number in (0, 2):
        op_summary(tmp_path / f"op_summary_slice_{number}_20260101130000.csv", ("a", number, 2))
    assert "Slice 1 of op_summary is missing" in npuprof_nb.load(tmp_path).notes[0]


def test_times_that_went_through_a_float_give_no_false_launches(sample_copy):
    file = sample_copy / OUTPUT / "kernel_details.csv"
    pd.read_csv(file).to_csv(file, index=False)
    profile = npuprof_nb.load(sample_copy)
    with pytest.raises(MissingDataError, match="rounded"):
        _ = profile.launches
    operators = profile.select(steps=6).operators
    assert 3 * len(operators) == len(read_csv(sample_copy / OUTPUT / "operator_details.csv"))
    assert operators["device_self_us"].isna().all()


def test_a_step_table_without_rows_is_derived(sample_copy):
    file = sample_copy / OUTPUT / "step_trace_time.csv"
    file.write_text(file.read_text().splitlines()[0])
    assert npuprof_nb.load(sample_copy).step_trace["step"].tolist() == [6, 7, 8]


def test_repeated_rows_are_pointed_out(tmp_path):
    profile = npuprof_nb.load(op_summary(tmp_path / "k.csv", ("a", 1, 2), ("a", 1, 3), ("a", 1, 2)))
    assert len(profile.kernels) == 2
    assert profile.notes[0].code == "repeats_set_aside"
