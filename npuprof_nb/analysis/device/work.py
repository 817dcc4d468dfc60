"""The arithmetic and the memory traffic of one kernel, from its shapes and dtypes. Unknown is None."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from itertools import zip_longest

from npuprof_nb.model.families import Formula

Shape = tuple[int, ...]

# The bytes of an element, and the pattern that finds it in a dtype's name in lower case. The first match wins.
_WIDTHS = [
    (16, r"complex.*(128|double)"),
    (8, r"double|64|long"),
    (2, r"16|half|short"),
    (1, r"8|bool|char|byte"),
    (4, r"^(dt_)?float$|32|^int$"),
]
# How many tensors each operator reads. It lists one more after them if it was given ``out=``.
_MATMUL_OPERANDS = {"aten::mm": 2, "aten::bmm": 2, "aten::addmm": 3, "aten::baddbmm": 3}
_POINTWISE_OPERANDS = {
    **dict.fromkeys(["neg", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "gelu", "relu"], 1),
    **dict.fromkeys(["add", "sub", "mul", "div", "pow", "clamp_min"], 2),
}
_ATTENTION_OPERATORS = re.compile(r"aten::\w*(flash|efficient|cudnn)_attention")
_FLOPS_PER_MULTIPLY_ADD = 2.0
# Attention is two matmuls forward and five backward, each with a multiply-add for each query element and key.
_FORWARD_ATTENTION_FLOPS = 2 * _FLOPS_PER_MULTIPLY_ADD
_BACKWARD_ATTENTION_FLOPS = 5 * _FLOPS_PER_MULTIPLY_ADD
# A larger shape is damage, since sizes are 64-bit numbers.
_MOST_ELEMENTS = 2**63
# A gated activation reads two elements for each that it writes.
_MOST_INPUTS_PER_RESULT = 2
# A longer axis of attention's inputs is the sequence.
_MOST_HEADS = 128
_MATRIX_AXES = 2
_FRACTAL_MATRIX_AXES = 4


@dataclass(frozen=True)
class Work:
    """The floating-point operations of a kernel, and the bytes that it reads and writes.

    With `is_masked`, the kernel may skip what a mask hides, so that `flops` is only the most that it can have done.
    """

    flops: float | None = None
    bytes: float | None = None
    is_masked: bool = False


@dataclass(frozen=True)
class Tensors:
    """The slots of a kernel's inputs or outputs. A scalar or an unused slot has the shape ().

    There is a dtype and a format for every shape, which is empty where it is unknown.
    """

    shapes: list[Shape]
    dtypes: list[str]
    formats: list[str]

    @classmethod
    def parse(cls, shapes: object, dtypes: object, formats: object) -> Tensors:
        """Read a kernel's cells, such as ``8,64;64`` and ``FLOAT;FLOAT``. Each may be NA or None."""
        if not isinstance(shapes, str) or not re.fullmatch(r"(\d{0,18}[,;])*\d{0,18}", shapes):
            return cls([], [], [])
        parsed = [_parse_shape(slot) for slot in shapes.split(";")]
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in parsed):
            return cls([], [], [])
        return cls(parsed, _parse_slots(dtypes, len(parsed)), _parse_slots(formats, len(parsed)))

    def without_scalars(self) -> list[tuple[Shape, str]]:
        """Return the shape and the dtype of each slot that holds a tensor."""
        return [(shape, dtype) for shape, dtype in zip(self.shapes, self.dtypes, strict=True) if shape]

    def first(self, count: int) -> Tensors:
        """Return only the first slots."""
        return Tensors(self.shapes[:count], self.dtypes[:count], self.formats[:count])

    def first_width(self) -> int | None:
        """Return the bytes of one element of the first slot."""
        if not self.shapes:
            return None
        return width(self.dtypes[0])

    def size(self) -> int | None:
        """Return the bytes of all tensors, or None if there is none or a dtype is unknown."""
        tensors = self.without_scalars()
        if not tensors:
            return None
        total = 0
        for shape, dtype in tensors:
            element_bytes = width(dtype)
            if element_bytes is None:
                return None
            total += math.prod(shape) * element_bytes
        return total


def _parse_shape(slot: str) -> Shape:
    return tuple(int(length) for length in slot.split(",") if length)


def _parse_slots(cell: object, count: int) -> list[str]:
    """Return exactly `count` slots of a cell, with empty ones for those that it lacks."""
    blanks = [""] * count
    if not isinstance(cell, str):
        return blanks
    return [*cell.split(";"), *blanks][:count]


def width(dtype: str) -> int | None:
    """Return the bytes of one element of a dtype, as CANN or PyTorch names it."""
    if not re.search("[a-zA-Z]", dtype):  # CANN can write a bare number here.
        return None
    for element_bytes, pattern in _WIDTHS:
        if re.search(pattern, dtype.lower()):
            return element_bytes
    return None


def on_ascend(kernel_type: str, formula: Formula | None, inputs: Tensors, outputs: Tensors) -> Work:
    """Return the work of a kernel whose outputs are recorded, by the formula of its family."""
    if formula is None or not inputs.shapes or not outputs.shapes:
        return Work()
    if formula == "traffic":
        return Work(bytes=_traffic(inputs, outputs))
    if formula == "matmul":
        flops = _matmul_flops(inputs, outputs)
    elif formula == "convolution":
        flops = _convolution_flops(kernel_type, inputs, outputs)
    elif formula == "attention":
        flops = _flash_attention_flops(kernel_type, inputs, outputs)
    else:
        flops = _pointwise_flops(inputs, outputs)
    if flops is None:  # The shapes do not fit the formula, so some of them may be of a pool or a buffer.
        return Work()
    return Work(flops, _traffic(inputs, outputs), is_masked=formula == "attention" and _has_mask(inputs))


def _traffic(inputs: Tensors, outputs: Tensors) -> int | None:
    """Return the bytes of a kernel that reads all of its inputs and writes all of its outputs."""
    read_bytes = inputs.size()
    written_bytes = outputs.size()
    if read_bytes is None or written_bytes is None:
        return None
    return read_bytes + written_bytes


def _pointwise_flops(inputs: Tensors, outputs: Tensors) -> float | None:
    """Return one operation for each element of the result, or None if an input is a table that is read in part."""
    elements = math.prod(outputs.shapes[0])
    largest_input = max(math.prod(shape) for shape in inputs.shapes)
    if largest_input > _MOST_INPUTS_PER_RESULT * elements:
        return None
    return elements


@dataclass(frozen=True)
class _Matrix:
    """A tensor whose last axes hold a matrix, and whose others count a batch."""

    shape: Shape
    format: str

    @property
    def is_fractal(self) -> bool:
        """Whether it is stored in tiles, whose axes are not the matrix's own."""
        return "NZ" in self.format

    @property
    def axes(self) -> int:
        """How many of the last axes hold the matrix."""
        if self.is_fractal:
            return _FRACTAL_MATRIX_AXES
        return _MATRIX_AXES

    @property
    def elements(self) -> int:
        """The number of elements in one matrix of the batch."""
        return math.prod(self.shape[-self.axes :])

    def may_have_axis(self, length: int) -> bool:
        """Tell whether one of the matrix's two axes can have this length."""
        return self.is_fractal or length in self.shape[-_MATRIX_AXES:]


def _matmul_flops(inputs: Tensors, outputs: Tensors) -> float | None:
    """Return the FLOPs of a matmul.

    Whatever is transposed, the three matrices have M x K, K x N and M x N elements, which gives the depth K.
    """
    if len(inputs.shapes) < 2:
        return None
    left = _Matrix(inputs.shapes[0], inputs.formats[0])
    right = _Matrix(inputs.shapes[1], inputs.formats[1])
    result = _Matrix(outputs.shapes[0], outputs.formats[0])
    if any(len(matrix.shape) < matrix.axes for matrix in (left, right, result)):
        return None
    depth = 0
    if result.elements:
        depth = math.isqrt(left.elements * right.elements // result.elements)
    if depth * depth * result.elements != left.elements * right.elements:
        return None
    if not left.may_have_axis(depth) or not right.may_have_axis(depth):
        return None
    is_batched = len(left.shape) > left.axes or len(right.shape) > right.axes
    if is_batched:
        return _FLOPS_PER_MULTIPLY_ADD * depth * math.prod(result.shape)
    return _FLOPS_PER_MULTIPLY_ADD * depth * result.elements


def _convolution_flops(kernel_type: str, inputs: Tensors, outputs: Tensors) -> float | None:
    """Return the FLOPs of a 2D convolution or of its backward pass.

    Every weight is used once for each position of the output, or of its gradient.
    """
    if kernel_type in ("Conv2D", "Conv2DV2") and len(inputs.shapes) >= 2:
        weight = inputs.shapes[1]
        image = outputs.shapes[0]
        image_format = outputs.formats[0]
    elif kernel_type.startswith("Conv2DBackprop") and len(inputs.shapes) >= 3:
        weight = inputs.shapes[1]
        if "Filter" in kernel_type:  # Its result is the weight's gradient.
            weight = outputs.shapes[0]
        image = inputs.shapes[2]
        image_format = inputs.formats[2]
    else:
        return None
    if len(image) < 4:
        return None
    if image_format == "NHWC":
        batch, rows, columns = image[:3]
    else:
        batch, _, rows, columns = image[:4]
    return _FLOPS_PER_MULTIPLY_ADD * math.prod(weight) * batch * (rows * columns)


def _flash_attention_flops(kernel_type: str, inputs: Tensors, outputs: Tensors) -> float | None:
    if len(inputs.shapes) < 2:
        return None
    key_length = _key_length(inputs, outputs)
    if key_length is None:
        return None
    if "Grad" in kernel_type:
        return _BACKWARD_ATTENTION_FLOPS * math.prod(inputs.shapes[0]) * key_length
    return _FORWARD_ATTENTION_FLOPS * math.prod(inputs.shapes[0]) * key_length


def _has_mask(inputs: Tensors) -> bool:
    """Tell whether attention has a mask after its query, key and value: a matrix, or a stack of matrices of flags."""
    for shape, dtype in zip(inputs.shapes[3:], inputs.dtypes[3:], strict=True):
        if len(shape) == _MATRIX_AXES or (len(shape) > _MATRIX_AXES and width(dtype) in (1, None)):
            return True
    return False


def _key_length(inputs: Tensors, outputs: Tensors) -> int | None:
    """Return the length of the keys' sequence, where the shapes leave no doubt.

    The softmax statistics, of shape (batch, heads, sequence, 8), tell which axis is the sequence.
    """
    query, key = inputs.shapes[:2]
    statistics = [shape for shape in (*outputs.shapes, *inputs.shapes[3:]) if len(shape) == 4 and shape[3] == 8]
    if not statistics:
        if len(key) == 4 and query == key and max(key[1:3]) > _MOST_HEADS:
            return max(key[1:3])
        return None
    query_length = statistics[0][2]
    candidates = {in_key for in_query, in_key in zip(query[:-1], key, strict=False) if in_query == query_length}
    if len(candidates) != 1:
        return None
    return candidates.pop()


def of_operator(operator: str, inputs: Tensors) -> Work:
    """Return the work of one call of a PyTorch operator, of which only the inputs are recorded."""
    if not inputs.without_scalars():
        return Work()
    if operator in _MATMUL_OPERANDS:
        return _of_matmul(inputs.first(_MATMUL_OPERANDS[operator]))
    if _ATTENTION_OPERATORS.match(operator):
        return _of_attention(operator, inputs)
    if operator == "aten::copy_":
        return Work(bytes=inputs.size())  # Its target is among the inputs.
    function = operator.removeprefix("aten::").removesuffix("_")
    if function in _POINTWISE_OPERANDS:
        return _of_pointwise(inputs.first(_POINTWISE_OPERANDS[function]))
    return Work()


def _bytes_with_result(operands: Tensors, written_elements: int) -> int | None:
    """Return the bytes of the operands and of a result that has the dtype of the first."""
    read_bytes = operands.size()
    if read_bytes is None:
        return None
    _, first_dtype = operands.without_scalars()[0]
    return read_bytes + written_elements * (width(first_dtype) or 0)


def _of_matmul(operands: Tensors) -> Work:
    """Return the work of a matmul, whose factors are its last two operands."""
    if len(operands.shapes) < 2:
        return Work()
    left, right = operands.shapes[-2:]
    if min(len(left), len(right)) < _MATRIX_AXES or left[-1] != right[-2]:
        return Work()
    written_elements = math.prod(left[:-1]) * right[-1]
    return Work(_FLOPS_PER_MULTIPLY_ADD * written_elements * left[-1], _bytes_with_result(operands, written_elements))


def _of_pointwise(operands: Tensors) -> Work:
    """Return the work of an operator with one operation for each element to which its operands broadcast."""
    if not operands.without_scalars():
        return Work()
    lengths_by_axis = zip_longest(*(reversed(shape) for shape in operands.shapes), fillvalue=1)
    elements = math.prod(max(lengths) for lengths in lengths_by_axis)
    return Work(float(elements), _bytes_with_result(operands, elements))


def _of_attention(operator: str, inputs: Tensors) -> Work:
    """Return the traffic of fused attention. Its shapes do not say whether it is causal, which halves its FLOPs."""
    shapes = [shape for shape, _ in inputs.without_scalars()]
    if len(shapes) < 3 or any(len(shape) != 4 for shape in shapes[:3]):
        return Work()
    if "backward" in operator:  # The output's gradient comes first, and those of the query, key and value are written.
        written_elements = sum(math.prod(shape) for shape in shapes[1:4])
    else:
        written_elements = math.prod(shapes[0])
    return Work(bytes=_bytes_with_result(inputs, written_elements))
