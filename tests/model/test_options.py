import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import OptionError, Schedule
from npuprof_nb.model.schedule import position

SMALL = st.integers(0, 3)


@given(SMALL, SMALL, st.integers(1, 3), st.integers(1, 3), SMALL)
def test_phases_are_those_of_torchs_schedule(skip_first, wait, warmup, active, repeat):
    numbers = {"skip_first": skip_first, "wait": wait, "warmup": warmup, "active": active, "repeat": repeat}
    theirs = torch.profiler.schedule(**numbers)
    phases = {"NONE": "idle", "WARMUP": "warmup", "RECORD": "active", "RECORD_AND_SAVE": "active"}
    assert [position(Schedule(**numbers), step)[1] for step in range(40)] == [
        phases[theirs(step).name] for step in range(40)
    ]


def test_steps_needed():
    assert Schedule(skip_first=20, wait=1).steps_needed == 23
    assert Schedule(skip_first=2, active=3, repeat=2).steps_needed == 10


@pytest.mark.parametrize("numbers", [{"active": 0}, {"wait": -1}, {"warmup": 1.5}, {"repeat": True}, {"active": "3"}])
def test_bad_schedules_are_refused(numbers):
    with pytest.raises(OptionError, match=next(iter(numbers))):
        Schedule(**numbers)


@pytest.mark.parametrize(
    "options",
    [
        {"level": "L3"},
        {"backend": "tpu"},
        {"dir": ""},
        {"schedule": torch.profiler.schedule(wait=0, warmup=1, active=1)},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        npuprof_nb.record(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": False, "modules": True}, "--modules needs host activity"),
        ({"metrics": "Memory"}, "Add --level L1"),
        ({"level": "L1", "metrics": "Memroy"}, "Did you mean Memory"),
        ({"op_attr": True}, "--export db"),
        ({"backend": "cpu", "l2_cache": True}, "--l2-cache is only for an Ascend NPU"),
        ({"backend": "cpu", "host": False}, "record nothing"),
        ({"ranks": "0,x"}, "ranks must be"),
        ({"memory": "yes"}, "True or False"),
        ({"gc_detect_threshold": -1}, "milliseconds"),
        ({"moduels": True}, "Did you mean modules"),
        ({"active": 3}, r"Schedule\(active="),
    ],
)
def test_conflicts_are_refused_up_front(options, message):
    with pytest.raises(OptionError, match=message):
        npuprof_nb.record(**options)
