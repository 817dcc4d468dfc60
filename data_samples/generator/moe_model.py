"""The kernels of one step of a mixture-of-experts model, as vllm-ascend launches them on one rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .kernels import BYTES_PER_US, CUBE_CORES, PEAK_FLOP_PER_US, VECTOR_CORES, Kernel, Tensor, matmul_flop, vector

TRITON_KERNEL = "split_qkv_rmsnorm_rope_kernel"
DISPATCH = "MoeDistributeDispatchV2"
COMBINE = "MoeDistributeCombineV2"
EXPERT_MATMUL = "GroupedMatmul"

_HIDDEN = 2048
_HEADS = 32
_KV_HEADS = 4
_HEAD_SIZE = 128
_DENSE_WIDTH = 6144
_EXPERT_WIDTH = 768
_EXPERTS_PER_RANK = 32
_EXPERTS_PER_TOKEN = 8
_VOCABULARY = 32000
_POOL = Tensor((3238, 128, _KV_HEADS * _HEAD_SIZE))
_CONTEXT_TOKENS = 1024  # What a request in decode reads of the pool
_CUBE_START_US = 4.0
_EXCHANGE_START_US = 36.0
_EXCHANGE_BYTES_PER_US = 150e3


@dataclass(frozen=True)
class Step:
    """What one rank does in one step: its phase, ``prefill`` or ``decode``, its requests and their tokens."""

    phase: str
    batch: int
    tokens: int


def decode(batch: int) -> Step:
    """Return a step that makes one token for each of `batch` requests."""
    return Step("decode", batch, batch)


def prefill(batch: int, tokens: int) -> Step:
    """Return a step that reads the prompts of `batch` requests, of `tokens` in all."""
    return Step("prefill", batch, tokens)


def embedding(step: Step) -> Iterator[Kernel]:
    """Yield what precedes the layers."""
    table, ids = Tensor((_VOCABULARY, _HIDDEN)), Tensor((step.tokens,), "INT64")
    yield _reading_a_part("aclnnEmbedding", "GatherV2", _hidden(step), table, ids)


def first_norm(step: Step) -> Kernel:
    """Return the norm that only the first layer has. Each later layer's is fused with the sum that precedes it."""
    return _vector("RmsNorm", _hidden(step), _hidden(step), Tensor((_HIDDEN,)))


def attention_block(step: Step, *, fused: bool) -> Iterator[Kernel]:
    """Yield a layer's kernels up to the norm before its MLP or experts."""
    query = Tensor((step.tokens, _HEADS, _HEAD_SIZE))
    key = Tensor((step.tokens, _KV_HEADS, _HEAD_SIZE))
    yield _linear(_hidden(step), (_HEADS + 2 * _KV_HEADS) * _HEAD_SIZE)
    if fused:
        yield replace(_vector(TRITON_KERNEL, query, query, key, key), inputs=())
    else:
        yield _vector("RmsNorm", query, query, Tensor((_HEAD_SIZE,)))
        yield _vector("RmsNorm", key, key, Tensor((_HEAD_SIZE,)))
        yield _vector("ApplyRotaryPosEmb", query, query, key)
    yield replace(_vector("ScatterPaKvCache", key, key), inputs=(key, _POOL), output=_POOL)
    yield _attention(step, query, key)
    yield _linear(Tensor((step.tokens, _HEADS * _HEAD_SIZE)), _HIDDEN)
    yield _add_and_norm(step)


def dense_block(step: Step) -> Iterator[Kernel]:
    """Yield the rest of a dense layer."""
    activated = Tensor((step.tokens, _DENSE_WIDTH))
    yield _linear(_hidden(step), 2 * _DENSE_WIDTH)
    yield _vector("SwiGlu", activated, Tensor((step.tokens, 2 * _DENSE_WIDTH)))
    yield _linear(activated, _HIDDEN)
    yield _add_and_norm(step)


def expert_block(step: Step, ranks: int) -> Iterator[Kernel]:
    """Yield the rest of an MoE layer, with its times for an even load and without waiting."""
    rows = step.tokens * _EXPERTS_PER_TOKEN
    capacity = rows * ranks
    received = Tensor((capacity, _HIDDEN))
    chosen = Tensor((step.tokens, _EXPERTS_PER_TOKEN))
    gate = _linear(_hidden(step), ranks * _EXPERTS_PER_RANK)
    yield gate
    yield _vector("MoeGatingTopK", chosen, gate.output)
    yield _exchange(DISPATCH, rows, received, _hidden(step))
    up = _grouped_matmul(received, 2 * _EXPERT_WIDTH, rows)
    yield up
    yield _vector("SwiGlu", Tensor((capacity, _EXPERT_WIDTH)), up.output)
    yield _grouped_matmul(Tensor((capacity, _EXPERT_WIDTH)), _HIDDEN, rows)
    yield _vector("Cast", Tensor(chosen.shape, "FLOAT"), chosen)
    yield _exchange(COMBINE, rows, _hidden(step), received)
    yield _add_and_norm(step)


def sampler(step: Step) -> Iterator[Kernel]:
    """Yield what follows the layers. It has a row for each request."""
    last_tokens = Tensor((step.batch, _HIDDEN))
    logits = Tensor((step.batch, _VOCABULARY), "FLOAT")
    yield _reading_a_part("aclnnIndex", "Index", last_tokens, _hidden(step), Tensor((step.batch,), "INT64"))
    yield _linear(last_tokens, _VOCABULARY)
    yield _vector("Cast", logits, Tensor(logits.shape))
    yield _vector("ArgMaxV2", Tensor((step.batch,), "INT64"), logits)


def _hidden(step: Step) -> Tensor:
    return Tensor((step.tokens, _HIDDEN))


def _vector(type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    return replace(vector("", type, output, *inputs), name=type)


def _reading_a_part(api: str, type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    """Return a kernel that reads only as much of its inputs as it writes."""
    return replace(vector(api, type, output, output), inputs=inputs)


def _add_and_norm(step: Step) -> Kernel:
    return _vector("AddRmsNormBias", _hidden(step), _hidden(step), _hidden(step), Tensor((_HIDDEN,)))


def _cube_us(flop: float, size_bytes: float) -> float:
    """Return the time of a kernel that the cube or the memory bounds, whichever is slower."""
    return _CUBE_START_US + max(flop / (0.8 * PEAK_FLOP_PER_US), size_bytes / BYTES_PER_US)


def _linear(rows: Tensor, width: int) -> Kernel:
    weight = Tensor((width, rows.shape[1]))
    output = Tensor((rows.shape[0], width))
    duration_us = _cube_us(matmul_flop(rows, weight, output), rows.size + weight.size + output.size)
    name = "aclnnMatmul_MatMulCommon_MatMulV2"
    return Kernel(name, "MatMulV2", "AI_CORE", (rows, weight), output, duration_us, CUBE_CORES)


def _attention(step: Step, query: Tensor, key: Tensor) -> Kernel:
    if step.phase == "decode":
        keys, context = _POOL, _CONTEXT_TOKENS
    else:
        keys, context = key, step.tokens // step.batch
    flop = 4 * step.tokens * context * _HEADS * _HEAD_SIZE
    duration_us = 2 * _cube_us(flop, 2 * step.batch * context * key.size / step.tokens)
    type = "FusedInferAttentionScore"
    return Kernel(type, type, "MIX_AIC", (query, keys, keys), query, duration_us, CUBE_CORES)


def _grouped_matmul(buffer: Tensor, width: int, rows: int) -> Kernel:
    """Return the experts' matmul on `rows` of a buffer. Its shapes give the buffer's capacity."""
    weights = Tensor((_EXPERTS_PER_RANK, buffer.shape[1], width))
    duration_us = _cube_us(2 * rows * buffer.shape[1] * width, weights.size)
    output = Tensor((buffer.shape[0], width))
    return Kernel(EXPERT_MATMUL, EXPERT_MATMUL, "AI_CORE", (buffer, weights), output, duration_us, CUBE_CORES)


def _exchange(type: str, rows: int, output: Tensor, sent: Tensor) -> Kernel:
    duration_us = _EXCHANGE_START_US + Tensor((rows, _HIDDEN)).size / _EXCHANGE_BYTES_PER_US
    return Kernel(type, type, "AI_VECTOR_CORE", (sent,), output, duration_us, VECTOR_CORES)
