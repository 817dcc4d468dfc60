import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from tests.analysis.replay.machine import ADD, ALL_REDUCE, COMPUTE, GEMM, SIDE, Machine
from tests.builders import cells, kernel_file, kineto_file, span, write_csv


def test_the_path_follows_what_each_piece_waited_for(tmp_path):
    def step(machine):
        machine.load(300)
        machine.launch(GEMM, 500)
        machine.launch_after(COMPUTE, ALL_REDUCE, 900, SIDE)
        machine.launch(GEMM, 400)  # The all-reduce hides it.
        machine.launch_after(SIDE, ADD, 100, COMPUTE)
        machine.synchronise()
        machine.work(50, "aten::item")

    path = Machine().run(step, 2).profile(tmp_path).critical_path()
    assert list(path) == ["step", "start_ns", "duration_us", "side", "kind", "name", "module", "source", "device"]
    one_step = [
        ["host", "data loading", 300],
        ["host", "runtime", 2],
        ["device", "launch", 3],
        ["device", "compute", 500],
        ["device", "stream wait", 1],
        ["device", "communication", 900],
        ["device", "stream wait", 1],
        ["device", "compute", 100],
        ["host", "runtime", 2],
        ["host", "operator", 50],
    ]
    assert cells(path, "side", "kind", "duration_us") == 2 * one_step
    assert path["step"].tolist() == [1] * 10 + [2] * 10
    assert (path["start_ns"].diff().dropna() == 1000 * path["duration_us"].shift().dropna()).all()


def test_a_step_that_was_launched_ahead_is_all_on_the_device(tmp_path):
    path = Machine().run(lambda machine: machine.launch(GEMM, 1000), 3).profile(tmp_path).critical_path()
    assert cells(path[path["step"] == 3], "kind", "duration_us") == [["back-to-back overhead", 1], ["compute", 1000]]


def test_each_device_has_its_own_path(tmp_path):
    events = [span("user_annotation", "ProfilerStep#1", 0, 20)]
    for device, length_us in enumerate([1000, 700]):
        events += [
            span("cuda_runtime", "cudaLaunchKernel", 10 * device, 2, correlation=device + 1),
            span(
                "kernel", GEMM, 10 * device + 2, length_us, 7, device, device=device, stream=7, correlation=device + 1
            ),
        ]
    p = npuprof_nb.load(kineto_file(tmp_path / "trace.json", events))
    assert p.critical_path().groupby("device")["duration_us"].sum().tolist() == [1002, 712]
    estimate = p.what_if({"matmul": 2})
    assert estimate.speedup == pytest.approx(1002 / 502)  # That of the slower device
    assert "several_devices" in [note.code for note in estimate.notes]


def test_without_a_host_trace_gaps_are_unknown(tmp_path):
    kernels = [(1, "MatMul", 0, 100), (1, "hcom_allReduce_", 100, 300), (1, "Add", 101, 50), (1, "Add", 600, 20)]
    path = npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", kernels)).critical_path()
    assert cells(path, "kind", "duration_us") == [
        ["compute", 100],
        ["communication", 300],
        ["unknown", 200],
        ["compute", 20],
    ]


def test_the_vendors_totals_alone_have_no_path(tmp_path):
    header = ["Step", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free"]
    p = npuprof_nb.load(write_csv(tmp_path / "step_trace_time.csv", [header, [1, 100, 0, 0, 0, 900]]))
    with pytest.raises(MissingDataError, match="kernel"):
        p.critical_path()
    assert cells(p.advise().head(1), "rule", "at_stake_us", "gain_us") == [["idle_device", 900, None]]
    assert "Up to 900.0 us." in repr(p)
