"""MindSpore's captures. Those in mindspore_cpu/ are real: tests/real_mindspore/make_sample.py writes them."""

import csv
import json
import shutil
from functools import partial
from pathlib import Path

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from npuprof_nb.analysis.steps.coverage import no_kernels
from npuprof_nb.capture.parsing import raw_captures
from npuprof_nb.readers.record import Record, write_record

SAMPLES = Path(__file__).with_name("mindspore_cpu")
CALLS = "FRAMEWORK/cpu_op_execute_timestamp_0.txt"
OUTPUT = "ASCEND_PROFILER_OUTPUT"
TRACE = f"{OUTPUT}/trace_view.json"
EPOCH_NS = 1_800_000_000_000_000_000


def totals(profile):
    rows = profile.hotspots(top=100)
    return {row.type: (row.count, row.total_us) for row in rows.itertuples()}


def mindspores_totals(capture):
    rows = csv.DictReader((capture / "FRAMEWORK/cpu_op_type_info_0.csv").read_text().splitlines())
    return {
        row["op_type"]: (int(row["type_occurrences"]), pytest.approx(float(row["total_compute_time"]) * 1000, rel=1e-4))
        for row in rows
    }


def codes(profile):
    return {note.code for note in profile.notes}


def written(tmp_path, text):
    """A capture with these lines of calls, in which each @ is followed by a start in whole milliseconds below 10."""
    capture = tmp_path / "a_ascend_ms"
    (capture / "FRAMEWORK").mkdir(parents=True)
    for ms in range(10):
        text = text.replace(f"@{ms}", str(EPOCH_NS + ms * 10**6))
    (capture / CALLS).write_text(text)
    return capture


@pytest.mark.parametrize("name", ["eager_ascend_ms", "jit_ascend_ms"])
def test_the_text_and_the_trace_give_mindspores_own_totals(tmp_path, name):
    capture = SAMPLES / name
    profile = npuprof_nb.load(capture)
    assert totals(profile) == mindspores_totals(capture)
    assert (profile.info.backend, profile.info.steps, "mindspore" in profile.info.versions) == ("cpu", 2, True)
    assert "--level L1" not in repr(profile)  # No level records more there.
    assert totals(npuprof_nb.load(shutil.copy(capture / TRACE, tmp_path / "renamed.json"))) == totals(profile)
    assert npuprof_nb.load(capture / TRACE).info.path == npuprof_nb.load(capture / CALLS).info.path == capture
    assert raw_captures(capture) == []


def test_no_remedy_names_an_option_that_would_not_help(tmp_path):
    profile = npuprof_nb.load(SAMPLES / "eager_ascend_ms")
    profile.save(tmp_path / "kept.npuprof")
    groupings = [partial(profile.hotspots, by=by) for by in ("source", "module", "shape", "core")]
    saved = npuprof_nb.load(tmp_path / "kept.npuprof")
    for ask in (profile.peak_memory, saved.peak_memory, profile.modules, profile.efficiency, *groupings):
        with pytest.raises(MissingDataError, match=r"^MindSpore on the CPU cannot record [^-]*$"):
            ask()
    assert "cannot record" in profile.advise().attrs["not_checked"]["garbage_collection"]
    assert "%npu_run" not in no_kernels(profile.info)


def test_memory_leaves_out_the_samples_of_earlier_windows(tmp_path):
    capture = written(tmp_path, "Add;HostCpuOps;@2,3,0 \n")
    lines = ["Timestamp(ns),Total Allocated(Byte),Total Reserved(Byte),Total Active(Byte)"]
    lines += [f"{EPOCH_NS + ms * 10**6},{size},4096,{size}" for ms, size in [(0, 2048), (3, 512), (4, 1024)]]
    (capture / "FRAMEWORK/cpu_ms_memory_record_0.txt").write_text("\n".join(lines) + "\n")
    assert npuprof_nb.load(capture).memory["allocated_bytes"].tolist() == [512, 1024]
    assert "file_damaged" not in codes(npuprof_nb.load(SAMPLES / "eager_ascend_ms"))


def test_the_kits_times_give_the_steps_and_calls_side_by_side_keep_their_time(tmp_path):
    capture = written(
        tmp_path, "Default/Grad_MatMul/Exp-op1;HostCpuOps;@1,2.5,0 @5,1,0 \nMatMul;HostCpuOps;@2,0.5,0 @7,2e-05,0 \n"
    )
    bounds = [(3, 0, 4), (4, 4, 9)]
    steps = [{"step": step, "start_ns": EPOCH_NS + a * 10**6, "end_ns": EPOCH_NS + b * 10**6} for step, a, b in bounds]
    (capture / "npuprof_steps.json").write_text(json.dumps({"format_version": 1, "steps": steps}))
    write_record(capture, Record(capture="a", window=0, backend="cpu", level="L0", first_step=3, steps=2))
    profile = npuprof_nb.load(tmp_path)
    assert totals(profile) == {"Exp": (2, 3500), "MatMul": (2, pytest.approx(500.02))}
    assert profile.steps[["step", "step_us", "computing_us"]].to_numpy().tolist() == [
        [3, 4000, 2500],
        [4, 5000, pytest.approx(1000.02)],
    ]
    assert profile.kernels["full_name"].iloc[0] == "Default/Grad_MatMul/Exp-op1"
    for content, message in [({"format_version": 2}, "Upgrade"), ({"steps": [{"step": -1}]}, "damaged")]:
        (capture / "npuprof_steps.json").write_text(json.dumps(content))
        with pytest.raises(ReadError, match=message):
            totals(npuprof_nb.load(tmp_path))


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("Exp;HostCpuOps;@3,nan,0 \n", "events_left_out"),
        ("Exp;HostCpuOps;99999999999999999999,1,0 \n", "events_left_out"),
        ("what?\n", "events_left_out"),
        ("Exp;HostCpuOps;@3,1", "table_cut_off"),
    ],
)
def test_damage_is_left_out_and_doubted(tmp_path, rest, code):
    profile = npuprof_nb.load(written(tmp_path, "Add;HostCpuOps;@1,1,0 \n" + rest))
    assert (totals(profile), code in codes(profile)) == ({"Add": (1, 1000)}, True)
    assert profile.to_dict()["confidence"] != "sure"


def test_a_file_without_a_call_is_refused(tmp_path):
    with pytest.raises(ReadError, match="holds no operator's call"):
        totals(npuprof_nb.load(written(tmp_path, "\0" * 64)))


def test_a_window_that_only_warmed_up_is_passed_over(tmp_path):
    written(tmp_path, "Add;HostCpuOps;@1,1,0 \n")
    (tmp_path / "b_ascend_ms/FRAMEWORK").mkdir(parents=True)
    assert totals(npuprof_nb.load(tmp_path)) == {"Add": (1, 1000)}


def test_operators_that_fell_back_to_the_cpu_do_not_pass_for_an_ascend_capture(tmp_path, sample_copy):
    capture = written(tmp_path, "Add;HostCpuOps;@1,1,0 \n")
    (capture / "PROF_000001_x").mkdir()
    with pytest.raises(ReadError, match="unparsed MindSpore capture"):
        npuprof_nb.load(capture)
    (capture / "PROF_000001_x").rmdir()
    shutil.copytree(sample_copy / OUTPUT, capture / OUTPUT)
    info = npuprof_nb.load(capture).info
    assert (info.backend, info.versions) == ("npu", {"mindspore": "unknown"})
