"""Layers written out by hand, and which of their kernels must stand against which."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npuprof_nb.analysis.diff.alignment import Kernel, aligned
from npuprof_nb.model.vocabulary import family_of

ROLES = {
    "a": "attention",
    "p": "attention projection",
    "m": "mlp",
    "e": "experts",
    "n": "norm",
    "c": "communication",
    "o": "other",
}
ATTENTION = "p:MatMul a:FlashAttention p:MatMul"
MLP = "m:MatMul m:SwiGlu m:MatMul"
NPU = (
    "p:MatMulV2 n:split_qkv_rmsnorm_rope_kernel a:ScatterPaKvCache a:FusedInferAttentionScore p:MatMulV2 "
    "n:AddRmsNormBias e:MatMulV2 e:MoeGatingTopK c:MoeDistributeDispatchV2 e:GroupedMatmul e:SwiGlu e:GroupedMatmul "
    "e:Cast c:MoeDistributeCombineV2 n:AddRmsNormBias"
)
GPU = (
    "o:add n:rms_norm p:nvjet_q p:nvjet_k p:nvjet_v n:rms_norm n:rms_norm a:rotary a:reshape_and_cache a:flash_fwd "
    "a:flash_fwd_combine p:nvjet_o p:splitKreduce o:add n:rms_norm e:nvjet_r e:topk_softmax c:deep_ep::notify "
    "c:deep_ep::dispatch e:fused_moe_kernel e:act_and_mul e:fused_moe_kernel e:moe_sum c:deep_ep::combine"
)


def layer(text):
    """Each word is the letter of a role and a kernel's name."""
    words = [word.split(":", 1) for word in text.split()]
    return [
        Kernel(position, name, family_of(name).category, ROLES[role], 1.0, 1 / len(words))
        for position, (role, name) in enumerate(words)
    ]


def rows(ours, theirs):
    matches = aligned(layer(ours), layer(theirs))
    return [" | ".join(" ".join(kernel.name for kernel in side) for side in match).strip() for match in matches]


def changed(ours, theirs):
    return [row for row in rows(ours, theirs) if len({side.strip() for side in row.split("|")}) > 1]


@pytest.mark.parametrize("cut", range(len(GPU.split())))
def test_an_npu_against_a_gpu_wherever_the_layer_is_cut(cut):
    words = GPU.split()
    assert rows(NPU, " ".join(words[cut:] + words[:cut])) == [
        "MatMulV2 | nvjet_q nvjet_k nvjet_v",
        "split_qkv_rmsnorm_rope_kernel | rms_norm rms_norm rotary",
        "ScatterPaKvCache | reshape_and_cache",
        "FusedInferAttentionScore | flash_fwd flash_fwd_combine",
        "MatMulV2 | nvjet_o splitKreduce",
        "AddRmsNormBias | add rms_norm",
        "MatMulV2 | nvjet_r",
        "MoeGatingTopK | topk_softmax",
        "MoeDistributeDispatchV2 | deep_ep::notify deep_ep::dispatch",
        "GroupedMatmul | fused_moe_kernel",
        "SwiGlu | act_and_mul",
        "GroupedMatmul | fused_moe_kernel",
        "Cast | moe_sum",
        "MoeDistributeCombineV2 | deep_ep::combine",
        "AddRmsNormBias | add rms_norm",
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        pytest.param(
            f"{ATTENTION} n:AddRmsNorm {MLP} o:Cast n:AddRmsNorm",
            f"n:RmsNorm {ATTENTION} o:Add n:RmsNorm {MLP} o:Add",
            ["AddRmsNorm | Add RmsNorm", "Cast AddRmsNorm | Add RmsNorm"],
            id="add and norm, across the cut",
        ),
        pytest.param(
            f"n:RmsNorm {ATTENTION} {MLP}",
            f"n:RmsNorm p:MatMul p:MatMul {ATTENTION} {MLP}",
            ["MatMul | MatMul MatMul MatMul"],
            id="one matmul for three of its name",
        ),
        pytest.param(
            f"{ATTENTION} {MLP}",
            f"{ATTENTION} m:MatMul m:Silu m:MatMul m:Mul m:MatMul",
            ["MatMul SwiGlu MatMul | MatMul Silu MatMul Mul MatMul"],
            id="gate and up as one",
        ),
        pytest.param(
            f"{ATTENTION} e:GroupedMatmulSwigluQuant e:GroupedMatmul",
            f"{ATTENTION} e:GroupedMatmul e:SwiGlu e:DynamicQuant e:GroupedMatmul",
            ["GroupedMatmulSwigluQuant | GroupedMatmul SwiGlu DynamicQuant"],
            id="into a matmul",
        ),
        pytest.param(
            f"p:MatMul a:FlashAttention p:MatmulAllReduce n:RmsNorm {MLP}",
            f"{ATTENTION} c:hcom_allReduce n:RmsNorm {MLP}",
            ["MatmulAllReduce | MatMul hcom_allReduce"],
            id="a matmul and its collective",
        ),
        pytest.param(
            f"{ATTENTION} c:allreduce_fusion_kernel {MLP}",
            f"{ATTENTION} c:ncclAllReduce o:add n:rms_norm {MLP}",
            ["allreduce_fusion_kernel | ncclAllReduce add rms_norm"],
            id="a collective and its norm",
        ),
        pytest.param(
            f"p:MatMul a:MlaPreprocess a:FlashAttention p:MatMul {MLP}",
            f"p:MatMul n:RmsNorm a:Rope a:FlashAttention p:MatMul {MLP}",
            ["MlaPreprocess | RmsNorm Rope"],
            id="into a kernel of another role",
        ),
        pytest.param(
            f"{ATTENTION} n:RmsNorm {MLP}",
            f"{ATTENTION} o:Cast n:RmsNorm {MLP}",
            ["| Cast"],
            id="a kernel that was dropped",
        ),
        pytest.param(
            f"{ATTENTION} c:hcom_allReduce n:AddRmsNorm {MLP}",
            f"{ATTENTION} o:add n:rms_norm {MLP}",
            ["hcom_allReduce |", "AddRmsNorm | add rms_norm"],
            id="communication on one side",
        ),
        pytest.param(
            f"c:hcom_allGather {ATTENTION} n:RmsNorm {MLP}",
            f"{ATTENTION} n:RmsNorm m:MatMul c:ncclAllGather m:SwiGlu m:MatMul",
            ["hcom_allGather | ncclAllGather"],
            id="communication on a second stream",
        ),
        pytest.param(
            f"{ATTENTION} n:RmsNorm m:SharedMatmul e:GroupedMatmul e:GroupedMatmul n:RmsNorm",
            f"{ATTENTION} n:RmsNorm e:GroupedMatmul e:GroupedMatmul m:gemm n:RmsNorm",
            ["SharedMatmul | gemm"],
            id="a shared expert first or last",
        ),
        pytest.param(
            "o:Conv2D n:BatchNorm o:Relu o:Conv2D n:BatchNorm o:Add o:Relu",
            "o:Conv2D n:BatchNorm o:AddRelu o:Conv2D n:BatchNorm o:Relu",
            ["Add Relu | AddRelu"],
            id="without roles",
        ),
        pytest.param(
            "m:MatMul m:MatMul m:Mul m:ReduceSum m:MatMul p:MatMul a:FlashAttention p:MatMul p:MatMul o:Add",
            "m:MatMul m:MatMul n:RmsNormGrad p:MatMul p:MatMul a:FlashAttention p:MatMul p:MatMul o:Add",
            ["Mul ReduceSum | RmsNormGrad"],
            id="with a mistaken role",
        ),
    ],
)
def test_what_was_fused_stands_against_what_it_replaced(ours, theirs, expected):
    assert changed(ours, theirs) == expected


layers = st.lists(st.sampled_from([*NPU.split(), *GPU.split(), *MLP.split(), "p:MatmulAllReduce"]), max_size=30)


@given(layers, layers)
def test_every_kernel_is_in_one_match(ours, theirs):
    sides = layer(" ".join(ours)), layer(" ".join(theirs))
    matches = aligned(*sides)
    for number, side in enumerate(sides):
        assert sorted(kernel.position for match in matches for kernel in match[number]) == list(range(len(side)))


@given(layers)
def test_a_layer_against_itself_pairs_each_kernel_with_itself(words):
    kernels = layer(" ".join(words))
    assert aligned(kernels, kernels) == [([kernel], [kernel]) for kernel in kernels]
