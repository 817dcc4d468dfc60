import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb.analysis.device.repeats import repeats
from tests.analysis.scenes import Scene
from tests.builders import cells, kernel_file, kineto_file, span


def found(profile):
    return cells(profile.fusion_candidates(), "kernels", "count", "total_us", "gap_us")


def repeated(times, *runs, between="MatMulV2", length=100):
    """Each run of kernels of 4 us, with gaps of 2 us, follows one kernel of another kind."""
    scene = Scene()
    for _ in range(times):
        for run in runs:
            scene.run(between, length).run(run, length=4, gap=2)
    return scene


def test_a_run_is_listed_once_without_its_parts():
    assert found(repeated(6, "Cast Mul Add").profile()) == [["Cast > Mul > Add", 6, 72, 24]]


def test_runs_that_share_a_part_and_a_first_one_that_is_longer():
    scene = repeated(8, "Cast Mul Add Exp", "Cast Mul Neg").run("MatMulV2").run("Abs Cast Mul Neg", 4, gap=2)
    assert found(scene.profile()) == [["Cast > Mul > Add > Exp", 8, 128, 48], ["Cast > Mul > Neg", 9, 108, 36]]


@pytest.mark.parametrize("times", [2, 4, 30])
def test_a_run_that_comes_in_a_row_is_not_rotated(times):
    assert [row[:2] for row in found(repeated(5, "Cast Mul Add " * times).profile())] == [
        ["Cast > Mul > Add", 5 * times]
    ]


def test_a_long_run_is_cut_after_ten():
    rows = found(repeated(5, "A B C D E F G H I J K L M").profile())
    assert [row[:2] for row in rows] == [[" > ".join("ABCDEFGHIJ"), 5], ["K > L > M", 5]]


def test_too_few_and_too_little():
    assert found(repeated(4, "Cast Mul").profile()) == []
    assert found(repeated(5, "Cast Mul", length=980).profile()) == [["Cast > Mul", 5, 40, 10]]
    assert found(repeated(5, "Cast Mul", length=1000).profile()) == []


@pytest.mark.parametrize(
    ("between", "length"), [("Softmax", 300), ("MatMulV2", 4), ("hcom_allReduce_1", 4), ("Memcpy", 4)]
)
def test_what_ends_a_run(between, length):
    rows = found(repeated(5, "Cast Mul", "Add Exp", between=between, length=length).profile())
    assert [row[:2] for row in rows] == [["Cast > Mul", 5], ["Add > Exp", 5]]


def test_a_run_stays_on_its_stream_and_in_its_step():
    scene = Scene()
    for scene.step in range(6):
        scene.run("Exp", 4, stream=1).run("MatMulV2", stream=1).run("Cast", 4, stream=1)
        scene.run("Neg", 4, stream=2).run("Mul", 4, stream=1)
    assert found(scene.profile()) == [["Cast > Mul", 6, 48, 24]]


def test_a_wait_for_a_collective_and_a_stall_are_no_gaps_to_fuse():
    scene = Scene()
    for _ in range(5):
        scene.run("MatMulV2", stream=1).run("Cast", 4, stream=1).run("hcom_allReduce_1", 200, stream=2)
        scene.run("Mul", 4, stream=1).run("Add", 4, gap=5000, stream=1)
    assert found(scene.profile()) == []


def test_a_lone_csv_gives_the_place_in_the_layer(tmp_path):
    layer = "RmsNorm MatMulV2 Cast Mul FusedInferAttentionScore MatMulV2 AddRmsNorm MatMulV2 SwiGlu MatMulV2"
    kernels = [("", f"aclnnOp_{name}_{name}", 11 * number, 10) for number, name in enumerate(layer.split() * 8)]
    [row] = npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", kernels)).fusion_candidates().itertuples()
    assert (row.kernels, row.count, row.total_us, row.gap_us) == ("Cast > Mul", 8, 160, 8)
    assert row.where.startswith("dense layer, attention")
    assert row.where.endswith("after MatMulV2")


def test_the_samples_norm_is_found_in_its_module():
    first = npuprof_nb.sample().fusion_candidates().iloc[0]
    assert "Pows > ReduceMean > Add > Rsqrt > Mul" in first["kernels"]
    assert first["count"] == 3 * (2 * 2 + 1)  # Three steps of two blocks and a final norm
    assert first["where"].startswith("Transformer/Block/RMSNorm, model.py(14)")


def test_on_the_cpu_the_calls_within_an_operator_and_views_do_not_count(tmp_path):
    calls = [
        ("linear", 0, 20),
        ("addmm", 2, 15),
        ("mean", 30, 10),
        ("sum", 32, 4),
        ("transpose", 42, 1),
        ("rsqrt", 45, 5),
    ]
    events = [span("cpu_op", f"aten::{name}", 60 * turn + at, us) for turn in range(5) for name, at, us in calls]
    assert found(npuprof_nb.load(kineto_file(tmp_path / "cpu.json", events))) == [
        ["aten::mean > aten::rsqrt", 5, 75, 25]
    ]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), max_size=150))
def test_no_item_is_in_two_runs(drawn):
    items = np.array([item for item, _ in drawn], "int64")
    follows = np.array([position > 0 and chance > 0 for position, (_, chance) in enumerate(drawn)], bool)
    used = []
    for repeat in repeats(items, follows, lambda starts, length, kinds, count: np.bincount(kinds, minlength=count) > 1):
        runs = [range(start, start + repeat.length) for start in repeat.starts]
        assert len(runs) > 1
        assert len({tuple(items[run]) for run in runs}) == 1
        assert all(follows[run[1:]].all() for run in runs)
        used += [position for run in runs for position in run]
    assert len(used) == len(set(used))
