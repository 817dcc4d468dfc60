"""Layers of made-up models, against the layer that each kernel was planted in."""

import random
from dataclasses import replace

import pytest

from npuprof_nb import MissingDataError, OptionError
from tests.analysis.layers import planted
from tests.analysis.layers.planted import DENSE, LINEAR, MOE, found_places, load, run, serving_step, true_places
from tests.builders import cells

UNKNOWN = DENSE.replace("FusedInferAttentionScore", "Zorblax")
CROSS = "MatMulV2 FlashAttentionScore MatMulV2 AddRmsNorm " + DENSE
PARALLEL = "MatMulV2 FlashAttentionScore MatMulV2 MatMulV2 Gelu MatMulV2 AddRmsNorm"
MODELS = {
    "dense": ([DENSE] * 4, ["dense"] * 4),
    "dense before experts": ([DENSE] * 2 + [MOE] * 3, ["dense"] * 2 + ["moe"] * 3),
    "experts in every other": ([DENSE, MOE] * 3, ["dense", "moe"] * 3),
    "three linear to one full": ([LINEAR] * 3 + [DENSE] + [LINEAR] * 3 + [DENSE], (["dense"] * 3 + ["dense 2"]) * 2),
    "attention of unknown name": ([UNKNOWN] * 5, ["dense"] * 5),
    "every other of unknown name": ([DENSE, UNKNOWN] * 3, ["dense", "dense 2"] * 3),
    "cross-attention": ([CROSS] * 3, ["dense"] * 3),
    "attention beside the MLP": ([PARALLEL] * 4, ["dense"] * 4),
    "no activation of its own": ([DENSE.replace("SwiGlu ", "")] * 4, ["dense"] * 4),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("steps", [1, 3])
def test_each_kernel_is_in_its_step_and_layer(tmp_path, model, steps):
    layers, kinds = MODELS[model]
    kernels = [kernel for step in range(steps) for kernel in serving_step(layers, step)]
    profile = load(tmp_path, kernels)
    assert found_places(profile, kernels) == true_places(kernels)
    assert profile.layers()["kind"].dropna().tolist() == kinds * steps


@pytest.mark.parametrize(
    ("head", "tail"), [("", "ArgMaxV2"), ("GatherV2", "MatMulV2"), ("Cast GatherV2", "MatMulV2 ApplyTopKTopP Cast")]
)
def test_steps_show_whatever_lies_between_them(tmp_path, head, tail):
    kernels = [kernel for step in range(3) for kernel in serving_step([MOE] * 3, step, head=head, tail=tail)]
    assert found_places(load(tmp_path, kernels), kernels) == true_places(kernels)


def test_a_last_layer_that_does_more_is_still_one(tmp_path):
    last = DENSE.replace("MatMulV2 SwiGlu", "GatherV2 Cast MatMulV2 SwiGlu")
    kernels = [kernel for step in range(2) for kernel in serving_step([DENSE] * 3 + [last], step)]
    assert found_places(load(tmp_path, kernels), kernels) == true_places(kernels)


@pytest.mark.parametrize("cut", [1, 3, 6, 12, 17, 27, 38, 47, 54])
def test_a_capture_that_begins_and_ends_within_a_step_keeps_the_true_numbers(tmp_path, cut):
    layers = [DENSE] + [MOE] * 3
    first, *whole, last = (serving_step(layers, step) for step in range(4))
    kernels = [*first[cut:], *whole[0], *whole[1], *last[: min(cut, 50)]]
    profile = load(tmp_path, kernels)
    rows = profile.layers().dropna(subset="layer")
    assert rows[rows["complete"]]["layer"].tolist() == [0, 1, 2, 3] * 2
    for (_, found), kernel in zip(found_places(profile, kernels), kernels, strict=True):
        assert found in (kernel.layer, None)


def test_a_second_stream_moves_no_layer(tmp_path):
    kernels = [kernel for step in range(3) for kernel in serving_step([MOE] * 4, step)]
    chance = random.Random(1)
    beside = [
        (start + 3, planted.Planted(chance.choice(["MatMulV2", "RmsNorm", "Gelu", "ArgMaxV2"]), duration=2, stream=9))
        for start in chance.sample(planted.starts(kernels), 40)
    ]
    profile = load(tmp_path, kernels, beside)
    assert found_places(profile, kernels) == true_places(kernels)
    assert profile.layers()["kernels"].sum() == len(kernels) + 40


def test_a_shared_expert_on_another_stream_is_an_expert(tmp_path):
    kernels = serving_step([MOE] * 3, 0)
    timed = zip(planted.starts(kernels), kernels, strict=True)
    shared = planted.Planted("BatchMatMulV2", duration=5, stream=9)
    profile = load(tmp_path, kernels, [(start + 2, shared) for start, kernel in timed if "Dispatch" in kernel.type])
    assert profile.typical_layer().query("name == 'BatchMatMulV2'")["role"].tolist() == ["experts"]


def test_a_graph_in_pieces_on_many_streams_is_one_model(tmp_path):
    kernels = [kernel for step in range(2) for kernel in serving_step([DENSE] * 4, step)]
    pieces, piece = [], 10
    for kernel in kernels:
        is_attention = kernel.type == "FusedInferAttentionScore"
        piece = 10 if kernel.type == "GatherV2" else piece + is_attention
        pieces.append(kernel if is_attention else replace(kernel, stream=piece))
    assert found_places(load(tmp_path, pieces), kernels) == true_places(kernels)


@pytest.mark.parametrize("micro_batches", [1, 2])
@pytest.mark.parametrize("update", ["ApplyAdamW ApplyAdamW", "Mul Add " * 10])
def test_training_has_its_layers_both_ways(tmp_path, micro_batches, update):
    kernels = [kernel for step in range(3) for kernel in planted.training_step(3, step, micro_batches, update)]
    profile = load(tmp_path, kernels)
    assert found_places(profile, kernels) == true_places(kernels)
    assert profile.steps["phase"].tolist() == ["train"] * 3
    one_way = [[0, "forward"], [1, "forward"], [2, "forward"], [2, "backward"], [1, "backward"], [0, "backward"]]
    assert cells(profile.layers().query("step == 1").dropna(subset="layer"), "layer", "direction") == (
        one_way * micro_batches
    )
    roles = profile.typical_layer("dense backward")["role"].tolist()
    assert roles == [
        *["mlp"] * 5,
        *["norm", "other", "attention projection", "attention projection", "attention"],
        *["attention projection", "attention projection", "norm", "other"],
    ]


def test_rows_tile_the_steps_and_say_what_they_explain(tmp_path):
    profile = load(tmp_path, serving_step([MOE] * 3, 0) + serving_step([MOE] * 3, 1))
    rows = profile.layers()
    assert rows.groupby("step")["duration_us"].sum().tolist() == pytest.approx(profile.steps["step_us"].tolist())
    # A layer has 12 compute kernels and 2 that communicate, each of 10 us and followed by 1 us.
    middle = rows.query("step == 1 and layer == 1")
    assert cells(middle, "duration_us", "computing_us", "communication_us", "free_us", "kernels") == [
        [154, 120, 20, 14, 14]
    ]
    assert rows.attrs["explained"] == pytest.approx(37 / 40)


def test_the_typical_layer_has_medians_and_roles(tmp_path):
    kernels = serving_step([DENSE] + [MOE] * 5, 0)
    stalled = [replace(kernel, duration=900) if kernel.layer == 2 else kernel for kernel in kernels]
    profile = load(tmp_path, stalled)
    typical = profile.typical_layer()
    assert typical["name"].tolist() == MOE.split()
    assert typical["role"].tolist() == [
        *["attention projection", "attention", "attention", "attention", "attention projection", "norm"],
        *["experts", "experts", "communication", "experts", "experts", "experts", "communication", "norm"],
    ]
    assert set(typical["median_us"]) == {10}
    assert typical["share"].tolist() == pytest.approx([1 / 14] * 14)
    assert profile.typical_layer("dense")["role"].tolist()[-4:] == ["mlp", "mlp", "mlp", "norm"]
    with pytest.raises(OptionError, match="moe"):
        profile.typical_layer("sparse")


def test_blocks_without_attention_are_found_as_exact_repeats(tmp_path):
    block = "Conv2D LayerNorm MatMulV2 Gelu MatMulV2 Add"
    kernels = run("Cast", 0) + planted.stack([block] * 5, 0) + run("ReduceMean Softmax", 0)
    assert [layer for _, layer in found_places(load(tmp_path, kernels), kernels)] == [k.layer for k in kernels]


@pytest.mark.parametrize("seed", range(4))
def test_kernels_in_no_order_are_refused(tmp_path, seed):
    types = random.Random(seed).choices([*sorted(set(MOE.split())), "Cast", "Mul"], k=600)
    with pytest.raises(MissingDataError, match="layers"):
        load(tmp_path, run(" ".join(types))).layers()


def test_layers_that_cannot_be_told_apart_are_refused(tmp_path):
    hidden = "MatMulV2 Mul MatMulV2 AddRmsNorm MatMulV2 SwiGlu MatMulV2 AddRmsNorm"
    with pytest.raises(MissingDataError, match="cannot be told apart"):
        load(tmp_path, serving_step([DENSE, hidden] * 4, 0)).layers()
