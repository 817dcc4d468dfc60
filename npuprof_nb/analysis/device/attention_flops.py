"""The arithmetic of fused attention. It is None where what was recorded does not tell it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from npuprof_nb.analysis.device.arithmetic import FLOPS_PER_MULTIPLY_ADD, Arithmetic
from npuprof_nb.analysis.device.tensors import Shape, Tensors, width

# A longer axis of attention's inputs is the sequence.
_MOST_HEADS = 128
_MATRIX_AXES = 2
_PACKED_AXES = 3
_BATCHED_AXES = 4
# The softmax statistics hold each number this many times, along their last axis.
_STATISTICS_WIDTH = 8
# With less work than this many keys for each query, most of the packed tokens are an unused buffer.
_LEAST_KEYS = 16
# With fewer queries for each request, as in decoding, the cube works mostly on padding.
_LEAST_QUERIES_PER_REQUEST = 128


@dataclass(frozen=True)
class _Signature:
    """Where an operator has what its work depends on.

    `sequence_axis` is an axis of its query and key. `causal` is the position of the argument that says whether it is
    causal, and `limits` are those of the arguments that shorten its keys if they are given.
    """

    sequence_axis: int
    causal: int
    limits: tuple[int, ...] = ()


_SIGNATURES = {
    "aten::_flash_attention_forward": _Signature(1, 8, (11, 12, 13, 15)),
    "aten::_flash_attention_backward": _Signature(1, 11, (15, 16)),
    "aten::_efficient_attention_forward": _Signature(1, 9, (4, 5, 12, 13)),
    "aten::_efficient_attention_backward": _Signature(1, 14, (6, 7, 18)),
    "aten::_cudnn_attention_forward": _Signature(2, 10),
    "aten::_cudnn_attention_backward": _Signature(2, 14),
    "aten::_scaled_dot_product_cudnn_attention": _Signature(2, 6),
    "aten::_scaled_dot_product_cudnn_attention_backward": _Signature(2, 14),
    "aten::_scaled_dot_product_flash_attention_for_cpu": _Signature(2, 4),
    "aten::_scaled_dot_product_flash_attention_for_cpu_backward": _Signature(2, 7),
}
_IS_CAUSAL = {"False": False, "0": False, "True": True, "1": True, "2": True}


def _over_keys(query: Shape, key: Shape, value: Shape, keys: float, *, is_backward: bool) -> Arithmetic:
    """Return the FLOPs of queries that each see this many keys.

    Forward, one matmul gives the scores and one weighs the values. Backward, each has two gradients, and the scores are
    worked out again. A value may be narrower than a key.
    """
    scores = FLOPS_PER_MULTIPLY_ADD * math.prod(query) * keys
    weighing = scores
    if key and value and 0 < value[-1] < key[-1]:
        weighing = scores * value[-1] / key[-1]
    if not is_backward or not scores:
        return Arithmetic(scores + weighing)
    flops = 3 * scores + 2 * weighing
    return Arithmetic(flops, repeated_share=scores / flops)


def in_training(kernel_type: str, inputs: Tensors, outputs: Tensors) -> Arithmetic | None:
    """Return the FLOPs of FlashAttentionScore or its gradient: at most, with a mask or with packed sequences."""
    if len(inputs.shapes) < 2:
        return None
    query, key, value = [*inputs.shapes, ()][:3]
    is_packed = _is_packed(inputs, outputs)
    keys = key[0] if is_packed else _key_length(inputs, outputs)
    if keys is None:
        return None
    arithmetic = _over_keys(query, key, value, keys, is_backward="Grad" in kernel_type)
    if is_packed:
        return replace(arithmetic, is_a_bound=True, least_flops=FLOPS_PER_MULTIPLY_ADD * math.prod(query) * _LEAST_KEYS)
    return replace(arithmetic, is_a_bound=_has_mask(inputs))


def _is_packed(inputs: Tensors, outputs: Tensors) -> bool:
    """Tell whether the layout is TND, in which the softmax statistics have the shape (tokens, heads, 8)."""
    query, key = inputs.shapes[:2]
    if len(query) != _PACKED_AXES or len(key) != _PACKED_AXES:
        return False
    return (*query[:2], _STATISTICS_WIDTH) in (*outputs.shapes[:2], *inputs.shapes[4:])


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
    statistics = [
        shape for shape in (*outputs.shapes, *inputs.shapes[3:]) if len(shape) == 4 and shape[3] == _STATISTICS_WIDTH
    ]
    if not statistics:
        if len(key) == 4 and query == key and max(key[1:3]) > _MOST_HEADS:
            return max(key[1:3])
        return None
    query_length = statistics[0][2]
    candidates = {in_key for in_query, in_key in zip(query[:-1], key, strict=False) if in_query == query_length}
    if len(candidates) != 1:
        return None
    return candidates.pop()


def in_inference(inputs: Tensors) -> Arithmetic | None:
    """Return the most FLOPs of FusedInferAttentionScore in prefill. In decoding, not even the counters tell them."""
    if len(inputs.shapes) < 3:
        return None
    query, key, value = inputs.shapes[:3]
    if min(len(query), len(key)) < _PACKED_AXES:
        return None
    requests = _paged_requests(inputs)
    if requests is None:
        is_prefill = _has_a_query_for_each_key(query, key)
    else:  # Only with packed sequences is the first axis longer than the batch.
        is_prefill = query[0] >= _LEAST_QUERIES_PER_REQUEST * requests
    if not is_prefill:
        return None
    return replace(_over_keys(query, key, value, math.prod(key[:-1]), is_backward=False), is_a_bound=True)


def _paged_requests(inputs: Tensors) -> int | None:
    """Return the rows of the table of each request's blocks in a paged cache, or None where there is no such table."""
    for shape, dtype in zip(inputs.shapes[3:], inputs.dtypes[3:], strict=True):
        if len(shape) == _MATRIX_AXES and "INT32" in dtype.upper():
            return shape[0]
    return None


def _has_a_query_for_each_key(query: Shape, key: Shape) -> bool:
    """Tell whether the keys are the queries' own tokens, and no cache. Whatever the layout, no axis is then longer."""
    if len(query) != len(key) or query[0] != key[0] or max(key[:-1]) < _LEAST_QUERIES_PER_REQUEST:
        return False
    if len(key) == _PACKED_AXES and key[1] == 1 and key[2] > 2 * _MOST_HEADS:  # One token for each of a batch
        return False
    return all(in_key <= in_query for in_query, in_key in zip(query, key, strict=True))


def of_operator(operator: str, inputs: Tensors, values: list[str]) -> Arithmetic | None:
    """Return the FLOPs of PyTorch's fused attention. `values` are its arguments that are no tensors, slot by slot."""
    signature = _SIGNATURES.get(operator)
    if signature is None or len(values) != len(inputs.shapes) or len(values) <= signature.causal:
        return None
    is_causal = _IS_CAUSAL.get(values[signature.causal])
    limits = [position for position in signature.limits if position < len(values)]
    if is_causal is None or any(inputs.shapes[limit] or values[limit] not in ("", "-1") for limit in limits):
        return None
    is_backward = operator.endswith("backward")
    query, key, value = inputs.shapes[1:4] if is_backward else inputs.shapes[:3]
    if any(len(shape) != _BATCHED_AXES for shape in (query, key, value)):
        return None
    keys = key[signature.sequence_axis]
    if not is_causal:
        return _over_keys(query, key, value, keys, is_backward=is_backward)
    if query[signature.sequence_axis] != keys:  # Operators differ in the corner at which the triangle then begins.
        return None
    return _over_keys(query, key, value, keys / 2, is_backward=is_backward)
