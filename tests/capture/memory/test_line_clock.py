"""The log of which line of the user's code ran when."""

import json
import os
import sys
import threading
import time
import weakref
from bisect import bisect
from pathlib import Path

import pytest
import torch

from npuprof_nb.capture.memory import line_clock
from npuprof_nb.capture.memory.line_clock import LineClock
from npuprof_nb.capture.session import Session
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.memory_record import read_memory_record

SCRIPT = """\
def halves(x):
    yield x.neg()
def double(x):
    y = x.exp()
    return y.sin()
session = start()
kept = [double(x).cos()]
for half in map(torch.tanh, halves(x)):
    kept.append(half.sqrt())
session.finish(None)
"""


@pytest.fixture(autouse=True)
def untraced():
    """Set a coverage tool's tracer aside, and check that the clock leaves none."""
    tracer = sys.gettrace()
    sys.settrace(None)
    yield
    left = sys.gettrace()
    sys.settrace(tracer)
    assert left is None


def frame_at(lines, moment_ns):
    number = lines.frame[bisect(lines.start_ns, moment_ns) - 1]
    return lines.frames[number] if number >= 0 else None


def test_each_operator_falls_on_its_line_at_the_top_level_and_after_a_return_or_a_yield(tmp_path):
    options = CaptureOptions(level="L2", backend="cpu", dir=tmp_path)
    names = {"torch": torch, "x": torch.ones(4096), "start": lambda: Session(options)}
    exec(compile(SCRIPT, "/home/ann/train.py", "exec"), names)
    (window,) = names["session"].windows
    lines = read_memory_record(window).lines
    trace = json.loads((window / "trace.json").read_text())
    found = {
        event["name"]: frame_at(lines, trace["baseTimeNanoseconds"] + round((event["ts"] + event["dur"] / 2) * 1000))
        for event in trace["traceEvents"]
        if event.get("cat") == "cpu_op" and event["tid"] == lines.thread
    }
    expected = {"exp": (4, "double"), "sin": (5, "double"), "neg": (2, "halves")}
    expected |= {"cos": (7, "<module>"), "tanh": (8, "<module>"), "sqrt": (9, "<module>")}
    for operator, (line, function) in expected.items():
        assert found[f"aten::{operator}"] == f"/home/ann/train.py({line}): {function}"


def test_values_die_when_they_would_without_it():
    during, after = torch.ones(1), torch.ones(1)
    references = [weakref.ref(during), weakref.ref(after)]
    len(sys._getframe().f_locals)  # Python now keeps a copy of the variables, which tracing would renew.
    clock = LineClock()
    del during
    was_dead = references[0]() is None
    clock.stop()
    del after
    assert was_dead
    assert references[1]() is None


def test_another_tracer_is_left_alone_whether_it_came_first_or_later():
    def debugger(*_):
        return None

    first = LineClock()
    sys.settrace(debugger)
    second = LineClock()
    lines = [first.stop(), second.stop()]
    tracer = sys.gettrace()
    sys.settrace(None)
    assert (tracer, lines[1]) == (debugger, None)
    assert lines[0] is None or lines[0].frame[-1] == -1
    assert [note.code for note in first.notes + second.notes] == ["lines_not_timed"] * 2


def test_beyond_the_cap_no_line_is_blamed(monkeypatch):
    monkeypatch.setattr(line_clock, "MOST_STRETCHES", 6)
    clock = LineClock()
    for _ in range(10):
        time.sleep(1e-5)
        time.sleep(1e-5)
    lines = clock.stop()
    assert len(lines.frame) < 6
    assert (lines.frame[-1], [note.code for note in clock.notes]) == (-1, ["lines_not_timed"])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_not_traced_and_another_thread_can_stop_it():
    clock = LineClock()
    child = os.fork()
    if not child:
        os._exit(sys.gettrace() is not None)
    stopper = threading.Thread(target=clock.stop)
    stopper.start()
    stopper.join()
    assert (os.waitpid(child, 0)[1], clock.notes) == (0, [])


def test_a_window_that_cannot_be_written_leaves_no_tracer(tmp_path):
    session = Session(CaptureOptions(level="L2", backend="cpu", dir=tmp_path))
    Path(session.folder, "window_0").touch()
    with pytest.raises(Exception, match="wrote 0 of 1"):
        session.finish(KeyboardInterrupt)
    assert sys._getframe().f_trace is None
