"""The arithmetic and the memory traffic of one kernel, from its shapes and dtypes. Unknown is None."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

Shape = tuple[int, ...]

_WIDTHS = [
    (8, r"double|64|long"),
    (2, r"16|half|short"),
    (1, r"8|bool|char|byte"),
    (4, r"^(dt_)?float$|32|^int$"),
]
_POINTWISE = re.compile(
    r"aten::(add|sub|mul|div|pow|neg|r?sqrt|exp|log|sin|cos|tanh|sigmoid|silu|gelu|relu|clamp_min|copy)_?"
)


@dataclass(frozen=True)
class Tensors:
    """The slots of a kernel's inputs or outputs. A scalar or an unused slot has the shape ()."""

    shapes: list[Shape]
    dtypes: list[str]
    formats: list[str]

    @classmethod
    def parse(cls, shapes: object, dtypes: object, formats: object) -> Tensors:
        slots = shapes.split(";") if isinstance(shapes, str) and re.fullmatch(r"[\d,;]*", shapes) else []
        padded = (
            [*text.split(";"), *[""] * len(slots)] if isinstance(text, str) else [""] * len(slots)
            for text in (dtypes, formats)
        )
        return cls([tuple(map(int, filter(None, slot.split(",")))) for slot in slots], *padded)

    def size(self) -> int | None:
        """The bytes of all tensors."""
        sizes = [
            (math.prod(shape), width(dtype)) for shape, dtype in zip(self.shapes, self.dtypes, strict=False) if shape
        ]
        return (
            None
            if not sizes or any(each is None for _, each in sizes)
            else sum(count * (each or 0) for count, each in sizes)
        )


def width(dtype: str) -> int | None:
    if not re.search("[a-zA-Z]", dtype):  # CANN can write a bare number here.
        return None
    return next((size for size, pattern in _WIDTHS if re.search(pattern, dtype.lower())), None)


def on_ascend(type: str, category: str, inputs: Tensors, outputs: Tensors) -> tuple[float | None, float | None]:
    """FLOPs and bytes, for a kernel whose outputs are recorded."""
    if not (inputs.shapes and outputs.shapes):
        return None, None
    flops: float | None = None
    if category == "matmul":
        flops = _matmul(inputs, outputs)
    elif category == "convolution":
        flops = _convolution(type, inputs, outputs)
    elif category == "attention":
        flops = _attention(type, inputs, outputs)
    elif category == "elementwise":
        flops = math.prod(outputs.shapes[0])
    elif category not in ("layout", "normalization"):  # The rest need not touch all of their inputs.
        return None, None
    read, written = inputs.size(), outputs.size()
    return flops, None if read is None or written is None else read + written


def _matmul(inputs: Tensors, outputs: Tensors) -> float | None:
    """Whatever is transposed, the three matrices have M x K, K x N and M x N elements, which gives K."""
    tensors = [*zip(inputs.shapes[:2], inputs.formats, strict=False), (outputs.shapes[0], outputs.formats[0])]
    ranks = [4 if "NZ" in format else 2 for _, format in tensors]  # A fractal matrix has four axes.
    if len(tensors) < 3 or any(len(shape) < rank for (shape, _), rank in zip(tensors, ranks, strict=True)):
        return None
    left, right, out = (math.prod(shape[-rank:]) for (shape, _), rank in zip(tensors, ranks, strict=True))
    depth = math.isqrt(left * right // out) if out else 0
    if depth * depth * out != left * right or not all(
        rank == 4 or depth in shape[-2:] for (shape, _), rank in zip(tensors[:2], ranks, strict=False)
    ):
        return None
    batched = any(len(shape) > rank for (shape, _), rank in zip(tensors[:2], ranks, strict=False))
    return 2.0 * depth * (math.prod(outputs.shapes[0]) if batched else out)


def _convolution(type: str, inputs: Tensors, outputs: Tensors) -> float | None:
    """Every weight is used once for each position of the output, or of its gradient."""
    tensors = [*zip(inputs.shapes, inputs.formats, strict=False)][:3]
    result = (outputs.shapes[0], outputs.formats[0])
    if type in ("Conv2D", "Conv2DV2") and len(tensors) >= 2:
        weight, (positions, format) = tensors[1][0], result
    elif type.startswith("Conv2DBackprop") and len(tensors) == 3:
        weight, (positions, format) = result[0] if "Filter" in type else tensors[1][0], tensors[2]
    else:
        return None
    if len(positions) < 4:
        return None
    return 2.0 * math.prod(weight) * positions[0] * math.prod(positions[1:3] if format == "NHWC" else positions[2:4])


def _attention(type: str, inputs: Tensors, outputs: Tensors) -> float | None:
    """The softmax statistics, of shape (batch, heads, sequence, 8), tell which axis is the sequence."""
    statistics = [shape for shape in (*outputs.shapes, *inputs.shapes[3:]) if len(shape) == 4 and shape[3] == 8]
    if not type.startswith("FlashAttentionScore") or len(inputs.shapes) < 2:
        return None
    query, key = inputs.shapes[:2]
    if statistics:
        lengths = {keys for queries, keys in zip(query[:-1], key, strict=False) if queries == statistics[0][2]}
    else:
        lengths = {max(key[1:3])} if len(key) == 4 and query == key else set()
    return (10.0 if "Grad" in type else 4.0) * math.prod(query) * lengths.pop() if len(lengths) == 1 else None


def of_operator(operator: str, inputs: Tensors) -> tuple[float | None, float | None]:
    """FLOPs and bytes of one call of a PyTorch operator, of which only the inputs are recorded."""
    shapes = [shape for shape in inputs.shapes if shape]
    read, each = (
        inputs.size(),
        next((width(dtype) for shape, dtype in zip(inputs.shapes, inputs.dtypes, strict=False) if shape), None),
    )
    if (
        operator in ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")
        and len(shapes) >= 2
        and len(shapes[-2]) >= 2
    ):
        written = math.prod(shapes[-2][:-1]) * shapes[-1][-1]
        flops = 2.0 * written * shapes[-2][-1]
    elif (
        re.search(r"(flash|efficient|cudnn)_attention", operator)
        and len(shapes) >= 3
        and {len(shape) for shape in shapes[:3]} == {4}
    ):
        backward = "backward" in operator  # Then the output's gradient comes first.
        query, key = shapes[backward : backward + 2]
        written = math.prod(query) * (3 if backward else 1)
        flops = (10.0 if backward else 4.0) * math.prod(query) * key[2 if "scaled_dot_product" in operator else 1]
    elif _POINTWISE.fullmatch(operator) and shapes:
        flops = float(max(map(math.prod, shapes)))
        written = 0 if operator == "aten::copy_" else int(flops)  # Its target is among the inputs.
    else:
        return None, None
    return None if operator == "aten::copy_" else flops, None if read is None or each is None else read + written * each
