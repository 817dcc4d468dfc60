"""The arithmetic of Ascend's matmuls, from their shapes. It is None where those do not fit."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuprof_nb.analysis.device.arithmetic import FLOPS_PER_MULTIPLY_ADD, Arithmetic
from npuprof_nb.analysis.device.tensors import Shape, Tensors

_MATRIX_AXES = 2
_FRACTAL_MATRIX_AXES = 4
# The cube pads each expert's rows to a multiple of 16. From this many rows on, that adds a sixteenth on average.
_LEAST_ROWS_PER_EXPERT = 128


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


def on_ascend(inputs: Tensors, outputs: Tensors) -> Arithmetic | None:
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
        return Arithmetic(FLOPS_PER_MULTIPLY_ADD * depth * math.prod(result.shape))
    return Arithmetic(FLOPS_PER_MULTIPLY_ADD * depth * result.elements)


def grouped_on_ascend(inputs: Tensors, outputs: Tensors) -> Arithmetic | None:
    """Return the most FLOPs of a grouped matmul with stacked weights, or of those weights' gradient.

    Each row of the first input meets one expert. It may be a buffer, though, of which only some rows are filled.
    """
    if len(inputs.shapes) < 2:
        return None
    rows, result = inputs.shapes[0], outputs.shapes[0]
    if len(rows) != _MATRIX_AXES or len(result) < _MATRIX_AXES or "NZ" in outputs.formats[0]:
        return None
    if len(result) > _MATRIX_AXES:  # The gradient has a matrix for each expert.
        weights = math.prod(result)
    elif len(inputs.shapes[1]) > _MATRIX_AXES and rows[0] == result[0]:
        weights = inputs.shapes[1][0] * rows[1] * result[1]
    else:
        return None
    return Arithmetic(
        FLOPS_PER_MULTIPLY_ADD * math.prod(rows) * result[-1],
        is_a_bound=True,
        least_flops=FLOPS_PER_MULTIPLY_ADD * weights * _LEAST_ROWS_PER_EXPERT,
    )
