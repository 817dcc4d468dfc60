"""The arithmetic and the memory traffic of one kernel, from its shapes and dtypes. Unknown is None."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from npuprof_nb.analysis.device import attention_flops, convolution_flops, matmul_flops
from npuprof_nb.analysis.device.arithmetic import FLOPS_PER_MULTIPLY_ADD, Arithmetic
from npuprof_nb.analysis.device.tensors import Shape, Tensors, width
from npuprof_nb.model.families import Formula

# How many tensors each operator reads. It lists one more after them if it was given ``out=``.
_MATMUL_OPERANDS = {
    **dict.fromkeys(["aten::mm", "aten::bmm", "aten::_scaled_mm", "aten::_int_mm"], 2),
    **dict.fromkeys(["aten::addmm", "aten::addmm_", "aten::baddbmm", "aten::baddbmm_", "aten::_addmm_activation"], 3),
}
# Their result is wider than their factors, and its dtype is not recorded.
_QUANTIZED_MATMULS = ("aten::_scaled_mm", "aten::_int_mm")
_POINTWISE_OPERANDS = {
    **dict.fromkeys(["neg", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "gelu", "relu"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "clamp_min"], 2),
}
_ATTENTION_OPERATORS = re.compile(r"aten::\w*(flash|efficient|cudnn)_attention")
# A gated activation reads two elements for each that it writes.
_MOST_INPUTS_PER_RESULT = 2
_MATRIX_AXES = 2


@dataclass(frozen=True)
class Work:
    """The floating-point operations of a kernel, and the bytes that it reads and writes.

    `written_bytes` are a part of `bytes`, and `arithmetic` says more of the `flops` of a kernel on the cube.
    """

    flops: float | None = None
    bytes: float | None = None
    written_bytes: float | None = field(default=None, compare=False)
    arithmetic: Arithmetic = field(default=Arithmetic(0), compare=False)

    def with_arithmetic(self, arithmetic: Arithmetic | None) -> Work:
        """Return the same traffic with the FLOPs that a formula gave, if it gave any."""
        if arithmetic is None:
            return self
        return replace(self, flops=arithmetic.flops, arithmetic=arithmetic)


def on_ascend(
    kernel_type: str, formula: Formula | None, inputs: Tensors, outputs: Tensors, unpadded: Mapping[Shape, int]
) -> Work:
    """Return the work of a kernel whose outputs are recorded, by the formula of its family.

    `unpadded` has the true number of elements for shapes in a padded format.
    """
    if formula is None or not inputs.shapes or not outputs.shapes:
        return Work()
    # These read only a part of the weights or of the cache that they list.
    if formula == "grouped matmul":
        return Work().with_arithmetic(matmul_flops.grouped_on_ascend(inputs, outputs))
    if formula == "cached attention":
        return Work().with_arithmetic(attention_flops.in_inference(inputs))

    traffic = _traffic(inputs.size(), outputs.size())
    if formula == "traffic":
        return traffic
    if formula == "matmul":
        arithmetic = matmul_flops.on_ascend(inputs, outputs)
    elif formula == "convolution":
        arithmetic = convolution_flops.on_ascend(kernel_type, inputs, outputs, unpadded)
    elif formula == "attention":
        arithmetic = attention_flops.in_training(kernel_type, inputs, outputs)
    else:
        arithmetic = _pointwise_flops(inputs, outputs)
    if arithmetic is None:  # The shapes do not fit the formula, so some of them may be of a pool or a buffer.
        return Work()
    return traffic.with_arithmetic(arithmetic)


def _traffic(read_bytes: int | None, written_bytes: int | None) -> Work:
    """Return the work of moving these bytes, which is unknown unless both are known."""
    if read_bytes is None or written_bytes is None:
        return Work()
    return Work(bytes=read_bytes + written_bytes, written_bytes=written_bytes)


def _pointwise_flops(inputs: Tensors, outputs: Tensors) -> Arithmetic | None:
    """Return one operation for each element of the result, or None if an input is a table that is read in part."""
    elements = math.prod(outputs.shapes[0])
    largest_input = max(math.prod(shape) for shape in inputs.shapes)
    if largest_input > _MOST_INPUTS_PER_RESULT * elements:
        return None
    return Arithmetic(elements)


def of_operator(operator: str, inputs: Tensors, values: str = "") -> Work:
    """Return the work of one call of a PyTorch operator, of which only the inputs are recorded.

    `values` has those of its arguments that are no tensors, with ``;`` between the slots.
    """
    if not inputs.without_scalars():
        return Work()
    if operator in _QUANTIZED_MATMULS:
        return Work(_of_matmul(inputs.first(_MATMUL_OPERANDS[operator])).flops)
    if operator in _MATMUL_OPERANDS:
        return _of_matmul(inputs.first(_MATMUL_OPERANDS[operator]))
    if operator in convolution_flops.OPERATORS:
        return Work().with_arithmetic(convolution_flops.of_operator(operator, inputs, values.split(";")))
    if _ATTENTION_OPERATORS.match(operator):
        arithmetic = attention_flops.of_operator(operator, inputs, values.split(";"))
        return _attention_traffic(operator, inputs).with_arithmetic(arithmetic)
    if operator == "aten::copy_" and inputs.size() is not None:  # Its target is the first of its inputs.
        return Work(bytes=inputs.size(), written_bytes=inputs.first(1).size() or 0)
    function = operator.removeprefix("aten::").removesuffix("_")
    if function in _POINTWISE_OPERANDS:
        return _of_pointwise(inputs.first(_POINTWISE_OPERANDS[function]))
    return Work()


def _traffic_with_result(operands: Tensors, written_elements: int) -> Work:
    """Return the traffic of the operands and of a result that has the dtype of the first."""
    _, first_dtype = operands.without_scalars()[0]
    return _traffic(operands.size(), written_elements * (width(first_dtype) or 0))


def _of_matmul(operands: Tensors) -> Work:
    """Return the work of a matmul, whose factors are its last two operands."""
    if len(operands.shapes) < 2:
        return Work()
    left, right = operands.shapes[-2:]
    if min(len(left), len(right)) < _MATRIX_AXES or left[-1] != right[-2]:
        return Work()
    written_elements = math.prod(left[:-1]) * right[-1]
    flops = FLOPS_PER_MULTIPLY_ADD * written_elements * left[-1]
    return replace(_traffic_with_result(operands, written_elements), flops=flops)


def _of_pointwise(operands: Tensors) -> Work:
    """Return the work of an operator with one operation for each element to which its operands broadcast."""
    if not operands.without_scalars():
        return Work()
    lengths_by_axis = zip_longest(*(reversed(shape) for shape in operands.shapes), fillvalue=1)
    elements = math.prod(max(lengths) for lengths in lengths_by_axis)
    return replace(_traffic_with_result(operands, elements), flops=float(elements))


def _attention_traffic(operator: str, inputs: Tensors) -> Work:
    """Return the traffic of fused attention."""
    shapes = [shape for shape, _ in inputs.without_scalars()]
    if len(shapes) < 3 or any(len(shape) != 4 for shape in shapes[:3]):
        return Work()
    if "backward" in operator:  # The output's gradient comes first, and those of the query, key and value are written.
        written_elements = sum(math.prod(shape) for shape in shapes[1:4])
    else:
        written_elements = math.prod(shapes[0])
    return _traffic_with_result(inputs, written_elements)
