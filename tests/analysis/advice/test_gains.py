"""Findings are ranked by what a replay of their remedy gains."""

import pandas as pd
import pytest

import npuprof_nb
from tests.analysis.replay.machine import ALL_REDUCE, COMPUTE, GEMM, SIDE, Machine
from tests.analysis.scenes import Scene
from tests.builders import cells, kineto_file, span

RMS_NORM = "Pows ReduceMean Add Rsqrt Mul"


def row(profile, rule):
    return profile.advise().set_index("rule").loc[rule]


def test_a_fused_kernel_costs_as_much_as_the_longest_of_its_parts_where_sizes_are_unknown():
    scene = Scene().run("MatMul", 5000, lead=0)
    for kernel, length_us in zip(RMS_NORM.split(), [300, 200, 10, 10, 400], strict=True):
        scene.run(kernel, length_us, lead=4000)
    finding = row(scene.profile(), "rms_norm")
    assert (finding["at_stake_us"], finding["gain_us"]) == (920, pytest.approx(520))


def test_a_fused_kernel_costs_its_memory_traffic():
    def shapes(inputs, output):
        dtypes = ";".join(["FLOAT16"] * len(inputs.split(";")))
        return {"input_shapes": inputs, "input_dtypes": dtypes, "output_shapes": output, "output_dtypes": "FLOAT16"}

    scene = Scene().run("MatMul", 5000, lead=0)
    scene.run("Swish", 200, lead=4000, **shapes("1000,1000", "1000,1000"))
    scene.run("Mul", 300, lead=4000, **shapes("1000,1000;1000,1000", "1000,1000"))
    # Five tensors take 500. The fused kernel reads two and writes one.
    assert row(scene.profile(), "swiglu")["gain_us"] == pytest.approx(200)


def test_the_larger_bound_ranks_second_if_the_host_leaves_it_nothing_to_gain(tmp_path):
    def step(machine):
        machine.load(6000)
        machine.launch(GEMM, 3000)
        machine.launch_after(COMPUTE, ALL_REDUCE, 2000, SIDE)
        machine.launch_after(SIDE, GEMM, 1, COMPUTE)

    p = Machine().run(step, 4).profile(tmp_path).select(steps=[2, 3, 4])
    assert cells(p.advise(), "rule", "at_stake_us", "gain_us") == [
        ["data_loading", pytest.approx(1000, abs=15), pytest.approx(1000, abs=15)],
        ["exposed_communication", 2000, pytest.approx(0, abs=1)],
    ]
    assert "Gains about 1.0" in repr(p)
    assert "Gains nothing" in repr(p)


def test_a_kernel_whose_new_time_is_unknown_has_only_its_bound():
    scene = Scene().run("MatMul", 5000, lead=0).run("Sort", 2000, lead=4000, core="AI_CPU")
    assert pd.isna(row(scene.profile(), "ai_cpu")["gain_us"])
    assert "Up to 2.00 ms." in repr(scene.profile())


def test_but_it_gains_nothing_if_not_even_its_removal_would():
    scene = Scene().run("Sort", 2000, core="AI_CPU").run("MatMul", 100, gap=500)
    assert row(scene.profile(), "ai_cpu")["gain_us"] == 0


def test_a_padded_matmul_runs_at_the_rate_of_the_aligned_ones():
    def matmul(inner):
        inputs = {"input_shapes": f"1024,{inner};{inner},1024", "input_dtypes": "FLOAT16;FLOAT16"}
        return inputs | {"output_shapes": "1024,1024", "output_dtypes": "FLOAT16"}

    scene = Scene().run("MatMulV2", 1024, lead=0, **matmul(1024)).run("MatMulV2", 3000, lead=1000, **matmul(1001))
    assert row(scene.profile(), "misaligned_matmul")["gain_us"] == pytest.approx(3000 - 1001, rel=0.001)


def test_the_summary_of_a_large_profile_does_not_wait_for_gains(monkeypatch):
    monkeypatch.setattr("npuprof_nb.analysis.replay.graph.MOST_ROWS_IN_PASSING", 3)
    p = Scene().run("MatMul", 5000, lead=0).run("Cast", 2000, lead=4000).profile()
    assert [(each["at_stake_us"], each["gain_us"]) for each in p.to_dict()["findings"]] == [(2000, None)]
    assert "gains_skipped" in [note.code for note in p.notes]
    assert row(p, "cast")["gain_us"] == pytest.approx(2000)


def test_on_the_cpu_the_loaders_own_operators_are_at_stake_too(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 3000),
        span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 2000),
        span("cpu_op", "aten::stack", 500, 1500),
        span("cpu_op", "aten::mm", 2000, 1000),
    ]
    finding = row(npuprof_nb.load(kineto_file(tmp_path / "trace.json", events)), "data_loading")
    assert (finding["at_stake_us"], finding["gain_us"]) == (2000, 2000)
