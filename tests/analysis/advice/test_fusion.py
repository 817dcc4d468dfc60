"""An operator is found however it is written out, and its lookalikes are not."""

import pytest

from npuprof_nb.analysis.advice import fusion
from tests.analysis.scenes import Scene


@pytest.mark.parametrize(
    ("rule", "types", "replaced"),
    [
        (fusion.swiglu, "MatMul Swish MatMul Mul MatMul", 2),
        (fusion.swiglu, "MatMulV2 MatMulV2 Sigmoid Mul Mul MatMulV2", 3),
        (fusion.swiglu, "Sigmoid Mul QuantBatchMatmulV3 Mul", 3),
        (fusion.swiglu, "GroupedMatmul Slice Swish Slice Mul", 3),
        (fusion.swiglu, "Neg Exp Adds RealDiv Mul", 5),
        (fusion.swiglu, "Conv2D Sigmoid Mul Conv2D", 0),
        (fusion.rms_norm, "Mul ReduceMeanD Add Sqrt Reciprocal Mul Mul", 7),
        (fusion.rms_norm, "Square ReduceSum RealDiv Adds Rsqrt Mul", 6),
        (fusion.rms_norm, "ReduceMean Sub Pows ReduceMean Adds Sqrt RealDiv Mul Add", 0),
        (fusion.rotary_embedding, "Neg Pack Mul Mul Add", 5),
        (fusion.rotary_embedding, "Mul Mul Sub Mul Mul Add ConcatD", 7),
        (fusion.flash_attention, "BatchMatMul RealDiv Select Softmax Cast BatchMatMulV3", 6),
        (fusion.flash_attention, "MatMul SoftmaxV2 MatMul", 0),
    ],
)
def test_spellings(rule, types, replaced):
    finding = rule(Scene().run(types).profile()._results.analyses())
    assert (finding.at_stake_us if finding else 0) == 100 * replaced
