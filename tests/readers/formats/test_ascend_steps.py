"""Steps that torch_npu's parser loses, because they begin inside another range.

Steps 7, 8 and 9 begin 1000 us apart. Each launches one kernel of 100 us at 200 us, and ends inside the optimizer.
"""

import json

import pytest

import npuprof_nb
from npuprof_nb.readers.formats.ascend import text_export
from tests.builders import EPOCH_US, cells, database, kernel_file, span, strings, write_csv
from tests.readers.formats.sources import HARDWARE, ascend_trace, on_hardware

STEPS = (7, 8, 9)
STEP_TRACE_HEADER = ["Step", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free"]


def begin(step):
    return 1000 * (step - STEPS[0])


def at(microseconds):
    return f"{EPOCH_US + microseconds}.900"


def text_capture(folder, ids, *, flows=True, in_optimizer=True, last_end=None, lag=10, active=None):
    """`ids` are those that the vendor gave the kernels. With `last_end`, every mark lasts until then."""
    events = []
    for step in STEPS:
        length = last_end - begin(step) if last_end else 1000
        events += [
            span("cpu_op", f"ProfilerStep#{step}", at(begin(step)), length),
            span("cpu_op", "aten::mm", at(begin(step) + 200), 5),
            on_hardware("MatMul", at(begin(step) + 200 + lag), 100),
        ]
        if in_optimizer and step != STEPS[-1]:
            events.append(span("cpu_op", "Optimizer.step#SGD.step", at(begin(step) + 900), 150))
        if flows:
            flow = {"cat": "async_npu", "name": "torch_to_npu", "id": step}
            events += [
                {"ph": "s", **flow, "pid": 1, "tid": 1, "ts": at(begin(step) + 200)},
                {"ph": "f", **flow, "pid": HARDWARE, "tid": 2, "ts": at(begin(step) + 200 + lag)},
            ]
    output = folder / "ASCEND_PROFILER_OUTPUT"
    ascend_trace(output / "trace_view.json", events)
    rows = [(id, "MatMul", begin(step) + 200 + lag, 100) for id, step in zip(ids, STEPS, strict=True)]
    kernel_file(output / "kernel_details.csv", rows)
    times = [[id, 100 * ids.count(id), 0, 0, 0, 900 * (ids.count(id) - 1)] for id in sorted(set(ids) - {""})]
    write_csv(output / "step_trace_time.csv", [STEP_TRACE_HEADER, *times])
    if active:
        config = {"common_config": {"schedule": {"active": active}}}
        (folder / "profiler_info.json").write_text(json.dumps({"config": config}))
    return npuprof_nb.load(folder)


def assert_three_true_steps(profile):
    assert cells(profile.steps, "step", "step_us", "computing_us", "complete") == [[n, 1000, 100, True] for n in STEPS]
    assert profile.to_dict()["confidence"] == "sure"
    assert "steps_renumbered" in {note.code for note in profile.notes}


@pytest.mark.parametrize(
    ("ids", "how"),
    [
        pytest.param([7, 7, 7], {}, id="with the task queue, all are the first's"),
        pytest.param([7, "", ""], {}, id="without it, the others have none"),
        pytest.param([7, 8, 8], {}, id="only the last is lost"),
        pytest.param([7, 7, 7], {"flows": False}, id="no flows"),
        pytest.param([7, 7, 7], {"in_optimizer": False, "last_end": 3000}, id="marks within marks"),
    ],
)
def test_the_text_export_follows_the_marks(tmp_path, ids, how):
    profile = text_capture(tmp_path, ids, **how)
    assert_three_true_steps(profile)
    assert profile.step_trace["computing_us"].sum() == 300


def test_a_kernel_that_runs_during_the_next_step_stays_in_its_own(tmp_path):
    assert text_capture(tmp_path, [7, 7, 7], lag=1100).kernels["step"].tolist() == [7, 8, 9]


def test_ids_that_disagree_for_no_known_reason_are_mended_and_doubted(tmp_path):
    profile = text_capture(tmp_path, [7, 7, 7], in_optimizer=False)
    assert profile.kernels["step"].tolist() == [7, 8, 9]
    assert profile.to_dict()["confidence"] != "sure"


def test_a_large_trace_is_read_only_if_the_schedule_had_more_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(text_export, "QUICK_TRACE_BYTES", 0)
    monkeypatch.setattr(text_export, "SMALL_CSV_BYTES", 0)
    assert_three_true_steps(text_capture(tmp_path / "lost", [7, 7, 7], active=3))
    whole = text_capture(tmp_path / "whole", [7, 8, 9], in_optimizer=False, active=3)
    assert (whole.info.steps, "trace_skipped" in {note.code for note in whole.notes}) == (3, True)


def test_the_database_follows_the_marks_that_its_table_of_steps_lacks(tmp_path):
    def times(start_us, length_us):
        return {"startNs": 1000 * (EPOCH_US + start_us), "endNs": 1000 * (EPOCH_US + start_us + length_us)}

    operator = {"globalTid": 1, "type": 50001}
    database(
        tmp_path / "ascend_pytorch_profiler.db",
        STRING_IDS=strings("MatMul", "aten::mm", *(f"ProfilerStep#{step}" for step in STEPS)),
        STEP_TIME=[{"id": 7, **times(0, 1000)}],
        PYTORCH_API=[
            *({**operator, **times(begin(step), 1000), "name": 2 + n} for n, step in enumerate(STEPS)),
            *({**operator, **times(begin(step) + 200, 5), "name": 1, "connectionId": step} for step in STEPS),
        ],
        CONNECTION_IDS=[{"id": step, "connectionId": step} for step in STEPS],
        TASK=[{**times(begin(n) + 210, 100), "deviceId": 0, "connectionId": n, "globalTaskId": n} for n in STEPS],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": step} for step in STEPS],
    )
    database(tmp_path / "analysis.db", StepTraceTime=[{"step": "7", "computing": 100, "free": 0}])
    profile = npuprof_nb.load(tmp_path)
    assert_three_true_steps(profile)
    assert profile.step_trace["step"].tolist() == [7, 8, 9]
