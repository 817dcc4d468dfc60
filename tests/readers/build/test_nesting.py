"""Host events whose ends cross, and processes whose correlation ids collide."""

import pytest

import npuprof_nb
from tests.builders import cells, kineto_file, launched, span


def frame(name, ts, dur, pid=1):
    return span("python_function", name, ts, dur, pid=pid)


def own_times(profile):
    return profile.modules().set_index("path")["self_us"].to_dict()


def test_frames_that_never_closed_end_with_their_caller(tmp_path):
    events = [
        frame("train.py(5): main", 0, 500),
        frame("train.py(40): report", 2, 10),
        frame("meters.py(7): write", 4, 10**9),
        frame("meters.py(9): flush", 5, 10**9 - 1),
        *launched("gemm", 100, 110, 50, correlation=1),
    ]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    assert cells(profile.events, "parent", "duration_us") == [[None, 500], [0, 10], [1, 8], [2, 7], [0, 1]]
    assert profile.hotspots(by="source")["source"].tolist() == ["train.py(5): main"]
    assert "frames_left_open" in {note.code for note in profile.notes}


@pytest.mark.parametrize(("operator_us", "launch_us"), [(4, 6), (7, 2)], ids=["the launch", "its operator"])
def test_what_ends_after_its_module_stays_in_it(tmp_path, operator_us, launch_us):
    call, kernel = launched("gemm", 6, 20, 200, correlation=1)
    events = [frame("nn.Module: Linear_0", 0, 10), span("cpu_op", "aten::mm", 5, operator_us)]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", [*events, call | {"dur": launch_us}, kernel]))
    assert cells(profile.events, "parent") == [[None], [0], [1]]
    assert own_times(profile)["Linear"] == 200


def rank(pid, device, module, launch_ts, ts, dur, step=1):
    return [
        span("user_annotation", f"ProfilerStep#{step}", launch_ts - 2, 50, pid=pid),
        frame(f"nn.Module: {module}_0", launch_ts - 1, 5, pid),
        span("cuda_runtime", "cudaLaunchKernel", launch_ts, 1, pid=pid, correlation=1),
        span("kernel", "gemm", ts, dur, pid=device, tid=7, device=device, correlation=1),
    ]


def test_times_tell_which_of_two_merged_processes_launched_a_kernel(tmp_path):
    events = rank(200, 1, "Decoder", 500, 520, 900) + rank(100, 0, "Encoder", 10, 20, 100)
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    assert own_times(profile) == {"Encoder": 100, "Decoder": 900, "(outside modules)": 0}
    assert profile.kernels["step"].tolist() == [1, 1]


def test_a_launch_that_either_process_could_have_made_is_left_unknown(tmp_path):
    events = rank(100, 0, "Encoder", 10, 20, 100) + rank(200, 1, "Decoder", 11, 21, 900)
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    assert profile.kernels["step"].tolist() == [1, 1]
    assert "launches_ambiguous" in {note.code for note in profile.notes}
    with pytest.raises(npuprof_nb.MissingDataError):
        profile.modules()
