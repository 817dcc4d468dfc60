"""Windows that are read together must give what they give one by one, or else be read one by one."""

import json

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.readers.discovery import joint_windows
from tests.builders import record_file, span

WINDOWS = 3
BASE_NS = 1_700_000_000_000_000_000


def flow(phase, ts):
    return {"ph": phase, "cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": 1, "tid": 1, "ts": ts}


def operator(name, ts, dur, sequence, forward_thread=0):
    return span("cpu_op", name, ts, dur, **{"Sequence number": sequence, "Fwd thread id": forward_thread})


def trace_of(window):
    """Step 1, 3 or 5, of 100 us, with a forward operator of 10 us and a backward one of 20 us."""
    start = 1000 * (window + 1)
    events = [
        span("user_annotation", f"ProfilerStep#{2 * window + 1}", start, 100),
        operator("aten::mm", start + 10, 10, window),
        flow("s", start + 10),
        operator("MmBackward0", start + 50, 20, window, forward_thread=1),
        flow("f", start + 50),
        span("Trace", "PyTorch Profiler (0)", start - 5, 200, pid="Spans", tid="PyTorch Profiler"),
    ]
    return {"schemaVersion": 1, "baseTimeNanoseconds": BASE_NS, "traceEvents": events}


def added(event):
    return lambda trace: trace["traceEvents"].insert(1, event)


def needs_an_earlier_forward(trace):
    trace["traceEvents"][1:5] = [operator("aten::mm", 2010, 10, 9), operator("MmBackward0", 2050, 20, 0, 1)]


# What is done to the second trace, and whether the windows can still be read together
CHANGES = {
    "nothing": (lambda _: None, True),
    "an unfinished step": (added(span("user_annotation", "ProfilerStep#4", 2110, 9)), True),
    "another time base": (lambda trace: trace.update(baseTimeNanoseconds=BASE_NS + 7), False),
    "an overlap": (added(span("cpu_op", "aten::add", 1020, 5)), False),
    "no end": (lambda trace: trace["traceEvents"].pop(), False),
    "an unfinished flow": (added(flow("s", 2001)), False),
    "an earlier forward": (needs_an_earlier_forward, False),
    "a mark again": (added(span("user_annotation", "ProfilerStep#1", 2110, 9)), False),
    "a module": (added(span("python_function", "nn.Module: Linear_0", 2005, 30)), False),
    "a thread": (added(span("cpu_op", "aten::add", 2020, 5, tid=2)), False),
    "a repeat": (added(span("user_annotation", "ProfilerStep#3", 2000, 100)), False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_together_gives_what_one_by_one_gives(name, tmp_path, monkeypatch):
    change, fits = CHANGES[name]
    for window in range(WINDOWS):
        trace = trace_of(window)
        if window == 1:
            change(trace)
        folder = tmp_path / f"window_{window}"
        folder.mkdir()
        (folder / "trace.json").write_text(json.dumps(trace))
        record_file(folder, backend="cpu", window=window, first_step=2 * window + 1, steps_us=100.0)
    together = npuprof_nb.load(tmp_path)
    assert together._results.source._inner._joint.fits() is fits
    if not fits:
        return
    assert together.kernels[["window", "step", "duration_us"]].to_numpy().tolist() == [
        [window, 2 * window + 1, duration_us] for window in range(WINDOWS) for duration_us in (10, 20)
    ]
    monkeypatch.setattr(joint_windows, "_FEWEST_WINDOWS", WINDOWS + 1)
    one_by_one = npuprof_nb.load(tmp_path)
    for table in ("kernels", "events", "launches", "step_marks"):
        assert_frame_equal(together._results.table(table), one_by_one._results.table(table))
    assert together.info == one_by_one.info
    assert together._results.source.host_step_us() == 100
