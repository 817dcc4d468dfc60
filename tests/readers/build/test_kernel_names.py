import pytest

from npuprof_nb.readers.build.kernel_names import ascend_type, function_name


@pytest.mark.parametrize(
    ("name", "type"),
    [
        ("Conv2D12", "Conv2D"),
        ("Conv2DBackpropFilter6_MemSet", "MemSet"),
        ("MatMulV2", "MatMulV2"),
        ("MatMulV217", "MatMulV2"),
        ("Relu6", "Relu6"),
        ("QuantBatchMatmulV3_ND_NZ_int8_high_performance_24", "QuantBatchMatmulV3"),
        ("_Z6kernelPv", None),
        ("triton_poi_fused_add_0", None),
    ],
)
def test_ascend_type(name, type):
    assert ascend_type(name) == type


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("void at::native::(anonymous namespace)::reduce_kernel<4, F<int(float)> >(int, F<a>)", "reduce_kernel"),
        ("void cutlass::Kernel2<cutlass_80_gemm_bf16>(cutlass_80_gemm_bf16::Params)", "cutlass_80_gemm_bf16"),
        ("_ZN5outer9my_kernelIfEEvPT_", "my_kernel"),
        ("ampere_sgemm_32x32_tn", "ampere_sgemm_32x32_tn"),
    ],
)
def test_function_name(name, short):
    assert function_name(name) == short
