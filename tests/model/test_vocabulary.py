import pytest

from npuprof_nb.model.chips import chip_named
from npuprof_nb.model.families import BY_NAME, FAMILIES
from npuprof_nb.model.vocabulary import CATEGORIES, collective_type, family_of, family_of_operator
from npuprof_nb.readers.build.kernel_names import function_name
from tests.conftest import REPOSITORY

TYPES = {
    "matmul": "MatMulV3 BatchMatMulV2 aten::addmm ampere_sgemm_32x32_tn GroupedMatmulSwigluQuant QuantBatchMatmulV3 "
    "nvjet_tst_96x64 Cijk_Alik_Bljk_BBS cutlass_80_tensorop_s1688gemm_64x64 splitKreduce_kernel fused_moe_kernel "
    "Marlin triton_tem_fused_mm_0 GroupedMatmulFinalizeRouting bgmv_expand",
    "convolution": "Conv2DBackpropFilter Conv2DTranspose sm80_xmma_fprop_implicit_gemm ampere_scudnn_128x64_relu "
    "CausalConv1d igemm_fwd_gtcx3",
    "attention": "FlashAttentionScoreGrad flash_fwd_kernel BatchPrefillWithPagedKVCacheKernel FusedInferAttentionScore "
    "MlaPrologV3 LightningIndexer RecurrentGatedDeltaRule fmhaSm100fKernel triton_tem_fused_flex_attention_0",
    "normalization": "AddRmsNormBias GemmaRmsNorm RMSNormKernel split_qkv_rmsnorm_rope_kernel BNTrainingReduce "
    "triton_per_fused_native_layer_norm_0 triton_red_fused_add_mean_mul_pow_rsqrt_0 dgemma_fused_norm_rope",
    "elementwise": "Add Muls RotaryPositionEmbedding SwiGluGrad rotary_embedding_kernel ApplyRotaryPosEmb SelectV2 "
    "act_and_mul_kernel triton_poi_fused_all_reduce_0 triton_poi_fused_addmm_relu_1 triton_unk_fused_add_0",
    "reduction": "ArgMaxV2 ReduceMeanD ReduceAll NLLLossGrad triton_red_fused_sum_3 triton_per_2 aten::sum",
    "indexing": "EmbeddingDenseGradV2 IndexPutV2 TopKV2 ScatterReduce fbgemm::dense_embedding_codegen_lookup_function "
    "split_embedding_backward_codegen_adagrad_unweighted_kernel topKPerRowPrefill",
    "pooling": "AdaptiveAvgPool3dGrad MaxPoolWithArgmaxV1 UpSampleNearest2d",
    "random": "DropOutDoMask DSAGenBitMask",
    "optimizer": "ApplyAdamWV2 FusedMulApplyMomentum aten::_foreach_add_ triton_for_fused_0",
    "layout": "Cast TransData Transpose",
    "memory": "BroadcastTo TensorMove ConcatD MaskedFill all_gather_copy_in",
    "quantization": "DynamicQuant DequantSwigluQuant triton_per_token_quant_fp8",
    "routing": "MoeGatingTopKSoftmax MoeInitRoutingV3 moe_align_block_size_kernel DispatchLayout",
    "kv cache": "ScatterPaKvCache reshape_and_cache_flash_kernel concat_and_cache_mla_kernel store_kvcache",
    "sampling": "ApplyTopKTopP Multinomial TopKTopPSamplingFromProbKernel apply_all_penalties",
    "fused communication": "MatmulAllReduce AllGatherMatmul GroupedMatMulAlltoAllv DispatchFFNCombine FusedDeepMoe",
    "carrier": "AivKernel allreduceAicpuKernel reduce_scatterAicpuKernel HcclLaunchAicpuKernel",
    "other": "Prefill convert_tensor Spool gemma_kernel Address MyAicpuKernel triton__0d1d2d _ 7",
}


@pytest.mark.parametrize("expected", TYPES)
def test_a_category_comes_from_whole_words(expected):
    assert {type: family_of(type).category for type in TYPES[expected].split()} == dict.fromkeys(
        TYPES[expected].split(), expected
    )


@pytest.mark.parametrize(
    ("name", "type"),
    [
        ("hcom_allGather_AicpuKernel_612_0_1", "allgather"),
        ("hcom_batchSendRecv__1_0_1", "batchsendrecv"),
        ("ncclDevKernel_ReduceScatter_Sum_f32(ncclDevKernelArgsStorage<4096ul>)", "reducescatter"),
        ("MoeDistributeDispatchV2", "dispatch"),
        ("MoeDistributeCombineAddRmsNorm", "combine"),
        ("CamMoeDispatchNormal", "dispatch"),
        ("MoeLowLatencyCombineV2", "combine"),
        ("DistributeBarrier", "barrier"),
        ("void deep_ep::intranode::notify_dispatch<8>(int const*)", "dispatch"),
        ("_ZN7deep_ep9intranode7combineILi8EEEvPv", "combine"),
        ("void dpsk::ep::internode::combine_ll<false, 4>(int4*)", "combine"),
        ("void vllm::cross_device_reduce_2stage<__nv_bfloat16, 4>(vllm::RankData*)", "allreduce"),
        ("void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)", "allreduce"),
        ("void flashinfer::trtllm_mnnvl_allreduce::oneshotAllreduceFusionKernel<8>(int)", "allreduce"),
    ],
)
def test_what_waits_for_other_ranks_is_a_collective(name, type):
    assert (family_of(name, function_name(name)).category, collective_type(name)) == ("communication", type)


@pytest.mark.parametrize(
    ("name", "type", "expected"),
    [
        ("void deep_ep::layout::get_dispatch_layout<256>(long const*)", "get_dispatch_layout", "routing"),
        ("void deep_gemm::transpose_fp32<512>(float*)", "transpose_fp32", "layout"),
        ("void at::native::reduce_kernel<AllReduceOp>(int)", "reduce_kernel", "reduction"),
        ("void mine::shuffle<cute::Copy_Atom>(int)", "shuffle", "other"),
        ("void flashinfer::sampling::Renormalise<8>(float*)", "Renormalise", "sampling"),
        ("_ZN7ck_tile6kentryILi1ENS_12Rmsnorm2dFwdIfEEEEvv", "kentry", "normalization"),
        ("aclnnMoeDistributeDispatchV2_CastAiCore_Cast", "Cast", "layout"),
        ("Default/network/attention-Attention/Add-op12", None, "elementwise"),
    ],
)
def test_what_surrounds_a_type_counts_only_where_the_type_tells_nothing(name, type, expected):
    assert family_of(name, type).category == expected


def test_an_operator_that_only_hands_over_a_collective_is_not_a_second_one():
    kinds = [family_of_operator(name).kind for name in ("gloo:all_reduce", "c10d::allreduce_", "vllm::all_gather")]
    assert kinds == ["communication", "compute", "compute"]


def test_every_term_can_match():
    for family in (*BY_NAME, *FAMILIES):
        for phrase in family.words.replace("+", " ").replace("|", " ").split():
            assert phrase.removeprefix("^").removesuffix("$").isalnum()
            assert phrase.islower()
        assert not any("|" in term for term in family.terms.alone)


def test_the_manual_lists_every_category():
    section = (REPOSITORY / "docs/kernels.md").read_text(encoding="utf-8").split("\n## ")[1]
    listed = [line.split("`")[1] for line in section.splitlines() if line.startswith("| `")]
    assert sorted(listed) == sorted(CATEGORIES) == sorted(set(TYPES) - {"carrier"})


@pytest.mark.parametrize(
    ("device", "tflops"),
    [
        ("Ascend910A", 262.1),
        ("Ascend910B2C", 353.9),
        ("Ascend910B4-1", 245.8),
        ("Ascend910_9391", 363.7),
        ("Ascend910_9372", 294.9),
        ("Ascend950PR_9579", 378.5),
        ("Ascend310P3", 69.5),
        ("NVIDIA A100-SXM4-80GB", 312),
        ("AMD Instinct MI300X VF", 1307),
        *((name, None) for name in ("NVIDIA RTX A1000", "Ascend910B", "NVIDIA H100 PCIe", "AMD MI300A", "", None)),
    ],
)
def test_a_chip_is_found_by_whole_words(device, tflops):
    assert chip_named(device).tflops == pytest.approx(tflops, abs=0.05)
