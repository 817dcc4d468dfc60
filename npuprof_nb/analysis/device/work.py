"""The arithmetic and the memory traffic of one kernel, from its shapes and dtypes. Unknown is None."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

Shape = tuple[int, ...]

# The bytes of an element, and the pattern that finds it in a dtype's name in lower case. The first match wins.
_WIDTHS = [
    (8, r"double|64|long"),
    (2, r"16|half|short"),
    (1, r"8|bool|char|byte"),
    (4, r"^(dt_)?float$|32|^int$"),
]
_MATMUL_OPERATORS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")
_ATTENTION_OPERATORS = re.compile(r"(flash|efficient|cudnn)_attention")
_POINTWISE_OPERATORS = re.compile(
    r"aten::(add|sub|mul|div|pow|neg|r?sqrt|exp|log|sin|cos|tanh|sigmoid|silu|gelu|relu|clamp_min|copy)_?"
)
_FLOPS_PER_MULTIPLY_ADD = 2.0
# Attention is two matmuls forward and five backward, each with a multiply-add for each query element and key.
_FORWARD_ATTENTION_FLOPS = 2 * _FLOPS_PER_MULTIPLY_ADD
_BACKWARD_ATTENTION_FLOPS = 5 * _FLOPS_PER_MULTIPLY_ADD
_MATRIX_AXES = 2
_FRACTAL_MATRIX_AXES = 4


@dataclass(frozen=True)
class Work:
    """The floating-point operations of a kernel, and the bytes that it reads and writes."""

    flops: float | None = None
    bytes: float | None = None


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
        if not isinstance(shapes, str) or not re.fullmatch(r"[\d,;]*", shapes):
            return cls([], [], [])
        parsed = [_parse_shape(slot) for slot in shapes.split(";")]
        return cls(parsed, _parse_slots(dtypes, len(parsed)), _parse_slots(formats, len(parsed)))

    def without_scalars(self) -> list[tuple[Shape, str]]:
        """Return the shape and the dtype of each slot that holds a tensor."""
        return [(shape, dtype) for shape, dtype in zip(self.shapes, self.dtypes, strict=True) if shape]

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


def on_ascend(kernel_type: str, category: str, inputs: Tensors, outputs: Tensors) -> Work:
    """Return the work of a kernel whose outputs are recorded."""
    if not inputs.shapes or not outputs.shapes:
        return Work()
    if category == "matmul":
        flops = _matmul_flops(inputs, outputs)
    elif category == "convolution":
        flops = _convolution_flops(kernel_type, inputs, outputs)
    elif category == "attention":
        flops = _flash_attention_flops(kernel_type, inputs, outputs)
    elif category == "elementwise":
        flops = math.prod(outputs.shapes[0])
    elif category in ("layout", "normalization"):
        flops = None
    else:  # The rest need not touch all of their inputs.
        return Work()
    read_bytes = inputs.size()
    written_bytes = outputs.size()
    if read_bytes is None or written_bytes is None:
        return Work(flops)
    return Work(flops, read_bytes + written_bytes)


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
    if not kernel_type.startswith("FlashAttentionScore") or len(inputs.shapes) < 2:
        return None
    key_length = _key_length(inputs, outputs)
    if key_length is None:
        return None
    return _attention_flops(inputs.shapes[0], key_length, is_backward="Grad" in kernel_type)


def _key_length(inputs: Tensors, outputs: Tensors) -> int | None:
    """Return the length of the keys' sequence, where the shapes leave no doubt.

    The softmax statistics, of shape (batch, heads, sequence, 8), tell which axis is the sequence.
    """
    query, key = inputs.shapes[:2]
    statistics = [shape for shape in (*outputs.shapes, *inputs.shapes[3:]) if len(shape) == 4 and shape[3] == 8]
    if not statistics:
        if len(key) == 4 and query == key:
            return max(key[1:3])
        return None
    query_length = statistics[0][2]
    candidates = {in_key for in_query, in_key in zip(query[:-1], key, strict=False) if in_query == query_length}
    if len(candidates) != 1:
        return None
    return candidates.pop()


def _attention_flops(query: Shape, key_length: int, *, is_backward: bool) -> float:
    if is_backward:
        return _BACKWARD_ATTENTION_FLOPS * math.prod(query) * key_length
    return _FORWARD_ATTENTION_FLOPS * math.prod(query) * key_length


@dataclass(frozen=True)
class _Arithmetic:
    """What an operator computes, and how many elements it writes besides its inputs."""

    flops: float | None
    written_elements: int


def of_operator(operator: str, inputs: Tensors) -> Work:
    """Return the work of one call of a PyTorch operator, of which only the inputs are recorded."""
    tensors = inputs.without_scalars()
    if not tensors:
        return Work()
    arithmetic = _operator_arithmetic(operator, [shape for shape, _ in tensors])
    if arithmetic is None:
        return Work()
    read_bytes = inputs.size()
    _, first_dtype = tensors[0]
    element_bytes = width(first_dtype)
    if read_bytes is None or element_bytes is None:
        return Work(arithmetic.flops)
    return Work(arithmetic.flops, read_bytes + arithmetic.written_elements * element_bytes)


def _operator_arithmetic(operator: str, shapes: list[Shape]) -> _Arithmetic | None:
    if operator in _MATMUL_OPERATORS:
        return _matmul_arithmetic(shapes)
    if _ATTENTION_OPERATORS.search(operator):
        return _attention_arithmetic(operator, shapes)
    if operator == "aten::copy_":
        return _Arithmetic(flops=None, written_elements=0)  # Its target is among the inputs.
    if _POINTWISE_OPERATORS.fullmatch(operator):
        elements = max(math.prod(shape) for shape in shapes)
        return _Arithmetic(flops=float(elements), written_elements=elements)
    return None


def _matmul_arithmetic(shapes: list[Shape]) -> _Arithmetic | None:
    """Return the arithmetic of a matmul, whose factors are its last two tensors."""
    if len(shapes) < 2:
        return None
    left, right = shapes[-2:]
    if len(left) < _MATRIX_AXES:
        return None
    written_elements = math.prod(left[:-1]) * right[-1]
    return _Arithmetic(_FLOPS_PER_MULTIPLY_ADD * written_elements * left[-1], written_elements)


def _attention_arithmetic(operator: str, shapes: list[Shape]) -> _Arithmetic | None:
    """Return the arithmetic of fused attention, whose first three tensors must have four axes."""
    if len(shapes) < 3 or any(len(shape) != 4 for shape in shapes[:3]):
        return None
    is_backward = "backward" in operator
    if is_backward:  # The output's gradient comes first, and those of the query, key and value are written.
        query, key = shapes[1:3]
        written_elements = 3 * math.prod(query)
    else:
        query, key = shapes[:2]
        written_elements = math.prod(query)
    has_heads_first = "scaled_dot_product" in operator
    key_length = key[2] if has_heads_first else key[1]
    return _Arithmetic(_attention_flops(query, key_length, is_backward=is_backward), written_elements)
