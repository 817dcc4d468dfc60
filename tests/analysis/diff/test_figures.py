import itertools
import math

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, RegressionError, diff
from tests.analysis.diff.models import M, nsight, op
from tests.builders import cells, kernel_file, kineto_file, launched, span


def steps(*lengths):
    return [[M("Net", us)] for us in lengths]


def notes(d):
    return " ".join(d.notes)


def test_figures_are_per_step(traced):
    d = diff(traced(*steps(30, 30, 30, 30)), traced(*steps(20)))
    assert cells(d.modules.head(1), "self_us", "baseline_self_us", "calls", "baseline_calls") == [[30, 20, 1, 1]]
    assert cells(d.operators, "count", "total_us", "kernels") == [[1, 30, "gemm"]]
    assert "call counts" not in notes(d)


def test_unknown_steps_are_warned_of_and_can_be_given(traced, tmp_path):
    export = nsight(tmp_path / "a.sqlite", [M("Net", 20)] * 3)
    assert "steps in the baseline is unknown" in notes(diff(traced(*steps(30)), export))
    assert "Net runs once a step, against 3" in notes(diff(traced(*steps(30)), export))
    told = diff(traced(*steps(30)), export, baseline_steps=3)
    assert told.modules["ratio"][0] == 1.5
    assert told.overall.set_index("metric")["baseline_time_us"]["computing"] == 20


def test_unlike_shapes_and_levels_are_warned_of(traced):
    small, large = (traced([op(30, shape=(batch, 64))]) for batch in (8, 16))
    assert "aten::mm on 8,64, and only the baseline on 16,64" in notes(diff(small, large))
    assert "shapes" not in notes(diff(small, small))
    assert "levels (L2 against L0)" in notes(diff(npuprof_nb.sample(), npuprof_nb.sample("transformer-l0")))


def test_the_split_adds_up_with_kernels_that_run_at_once(tmp_path):
    ours = kernel_file(
        tmp_path / "a.csv",
        [(1, "MatMul_1", 0, 100), (1, "Add_1", 80, 40), (1, "hcom_allReduce__1", 110, 50), (1, "Add_2", 170, 10)],
    )
    theirs = kernel_file(tmp_path / "b.csv", [(1, "MatMul_1", 0, 50), (1, "hcom_allGather__1", 50, 5)])
    d = diff(ours, theirs)
    assert cells(d.overall, "metric", "part_of", "time_us", "baseline_time_us") == [
        ["step", None, 180, 55],
        ["computing", "step", 130, 50],
        ["exposed_communication", "step", 40, 5],
        ["free", "step", 10, 0],
        ["elementwise", "computing", 50, 0],
        ["matmul", "computing", 100, 50],
        ["(concurrent kernels)", "computing", -20, 0],
    ]
    assert cells(d.communication, "type", "total_us", "exposed_us", "baseline_total_us", "delta_us") == [
        ["allreduce", 50, 40, None, 50],
        ["allgather", None, None, 5, -5],
    ]
    assert cells(d.operators, "name", "count", "ratio") == [["Add", 2, None], ["MatMul", 1, 2]]
    assert [bar.get_width() for bar in d.plot.waterfall().patches] == [55, 50, 50, 35, 10, 20, 180]
    with pytest.raises(MissingDataError, match=r"The profile holds no memory.*L2"):
        _ = d.memory


def test_operators_meet_at_the_innermost_name_that_both_sides_have(tmp_path):
    def trace(inner, us):
        operators = [
            span("cpu_op", name, depth, 20 - 2 * depth)
            for depth, name in enumerate(["aten::conv2d", "aten::_convolution", inner])
        ]
        return kineto_file(
            tmp_path / f"{us}.json", [*operators, *launched("a", 5, 100, us, 1), *launched("b", 7, 200, 1, 2)]
        )

    d = diff(trace("aten::cudnn_convolution", 29), trace("aten::miopen_convolution", 9))
    assert cells(d.operators, "name", "count", "ratio", "kernels") == [["aten::_convolution", 1, 3, "a, b"]]


def test_memory(tmp_path):
    def trace(size):
        sizes = {"Bytes": size, "Total Allocated": size + 100, "Total Reserved": 4000}
        mark = {
            "ph": "i",
            "name": "[memory]",
            "pid": 1,
            "tid": 1,
            "ts": 2,
            "args": sizes | {"Addr": 8, "Device Type": 1, "Device Id": 0},
        }
        return kineto_file(
            tmp_path / f"{size}.json", [span("cpu_op", "aten::mm", 0, 9), mark, *launched("k", 3, 20, 5, 1)]
        )

    assert cells(diff(trace(900), trace(400)).memory, "scope", "name", "ratio", "delta_bytes") == [
        ["overall", "peak allocated", 2, 500],
        ["overall", "peak reserved", 1, 0],
        ["operator", "aten::mm", 2.25, 500],
        ["role", "other", 2, 500],
    ]


def test_the_interval_is_welchs(traced):
    d = diff(traced(*steps(110, 120, 130), gap=0), traced(*steps(90, 100, 110), gap=0))
    expected = 2.776 * math.sqrt(100 / 3 + 100 / 3)  # Four degrees of freedom
    for row in (d.modules.iloc[0], d.operators.iloc[0], d.overall.iloc[0]):
        assert (row["delta_us"], row["noise_us"], row["within_noise"]) == (
            pytest.approx(20),
            pytest.approx(expected),
            True,
        )
    assert "within noise" in repr(d)


def test_check_fails_only_on_a_real_regression(traced, capsys):
    baseline = traced(*steps(100, 101, 99), gap=50)
    slower = diff(traced(*steps(120, 121, 119), gap=50), baseline)
    with pytest.raises(RegressionError, match=r"13.3% longer.*Net, \+20.0 us.*limit is 5%"):
        slower.check()
    slower.check(max_slowdown=0.16)
    diff(baseline, traced(*steps(120, 121, 119), gap=50)).check(max_slowdown=0)
    assert not capsys.readouterr().err
    diff(traced(*steps(80, 170, 110), gap=0), traced(*steps(100, 101, 99), gap=0)).check()
    assert "not proven" in capsys.readouterr().err
    with pytest.raises(RegressionError):
        diff(traced(*steps(120)), traced(*steps(100))).check()


@pytest.mark.parametrize("short", [1, 2])
def test_a_longer_capture_of_the_same_job_is_no_regression(traced, short):
    d = diff(traced(*steps(100) * 10, gap=50), traced(*steps(100) * short, gap=50))
    assert (d.to_dict()["ratio"], "was not recorded" in notes(d)) == ((1, False) if short > 1 else (1.5, True))
    with pytest.raises(RegressionError):
        diff(traced(*steps(130) * 10, gap=50), traced(*steps(100) * short, gap=50)).check()


def test_a_large_change_that_the_steps_cannot_prove_is_not_called_the_same(traced):
    verdict = diff(traced(*steps(100, 190), gap=0), traced(*steps(80, 120), gap=0)).to_dict()["verdict"]
    assert "45.0% longer" in verdict
    assert "within noise. Record more steps" in verdict


def test_computing_counts_as_a_whole_against_free_time(tmp_path):
    ours = kernel_file(tmp_path / "a.csv", [(1, "MatMul_1", 0, 40), (1, "Add_1", 80, 40)])
    theirs = kernel_file(tmp_path / "b.csv", [(1, "MatMul_1", 0, 10), (1, "Add_1", 10, 15)])
    assert diff(ours, theirs).to_dict()["verdict"].endswith("The largest cause is computing, +55.0 us in all.")


def test_a_small_proven_change_is_not_the_cause_beside_a_large_unproven_one(tmp_path):
    def steps(name, matmuls, add):
        ends = itertools.accumulate(matmul + add for matmul in matmuls)
        kernels = [
            kernel
            for step, (matmul, end) in enumerate(zip(matmuls, ends, strict=True))
            for kernel in ((step, "MatMul_1", end - matmul - add, matmul), (step, "Add_1", end - add, add))
        ]
        return kernel_file(tmp_path / name, kernels)

    verdict = diff(steps("a.csv", [100, 100, 5100, 100, 100], 30), steps("b.csv", [100] * 5, 10)).to_dict()["verdict"]
    assert "The largest cause is computing, +1.02 ms in all." in verdict


def test_parts_that_cancel_are_named(tmp_path):
    slow = kernel_file(tmp_path / "a.csv", [(1, "MatMul_1", 0, 90), (1, "hcom_allReduce__1", 90, 10)])
    waiting = kernel_file(tmp_path / "b.csv", [(1, "MatMul_1", 0, 60), (1, "hcom_allReduce__1", 60, 40)])
    assert diff(slow, waiting).to_dict()["verdict"].endswith("computing +30.0 us, exposed communication -30.0 us.")
