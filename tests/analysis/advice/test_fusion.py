"""An operator is found however it is written out, and its lookalikes are not."""

import pytest

import npuprof_nb
from npuprof_nb.analysis.advice import fusion
from tests.analysis.scenes import Scene
from tests.builders import kineto_file, span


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


def test_on_the_cpu_an_operator_stands_for_those_that_it_calls(tmp_path):
    """The nesting is that of torch 2.13. Each call takes 10 us of its own."""
    mean = ("mean", ("sum", ("fill_",)), ("div_", ("div_", ("to", ("copy_",)))))
    written_out = [("pow", ("to",)), mean, ("add", ("to", ("copy_",))), ("rsqrt",), ("mul",), ("mul",)]
    softmax = [("div",), ("masked_fill", ("clone", ("copy_",)), ("masked_fill_",)), ("softmax", ("_softmax",))]
    events = []

    def call(start, name, *inner):
        end = start + 5
        for each in inner:
            end = call(end, *each)
        events.append(span("cpu_op", f"aten::{name}", start, end + 5 - start))
        return end + 5

    now = 0
    for each in [*written_out, ("rms_norm", *written_out), *softmax]:
        now = call(now, *each)
    findings = npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).advise().set_index("rule")
    assert findings["at_stake_us"].to_dict() == {"rms_norm": 10 * (2 + 7 + 3 + 3), "scaled_masked_softmax": 10 * 7}
    assert findings["action"]["rms_norm"].startswith("Use torch.compile")
