"""A rough cost model of a 20-core Ascend 910B: each kernel's duration and pipe counters."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

CUBE_CORES = 20
VECTOR_CORES = 40
CYCLES_PER_US = 1800
FLOP_PER_CYCLE = 8192
PEAK_FLOP_PER_US = CUBE_CORES * CYCLES_PER_US * FLOP_PER_CYCLE
BYTES_PER_US = 1.15e6
BUSY_SHARE = 0.97  # Of a kernel's duration, the share in which its cores work
WIDTHS = {"DT_BF16": 2, "FLOAT": 4, "INT64": 8, "BOOL": 1}
_VECTOR_START_US = 2.2
_BYTES_PER_BLOCK = 4096
_ALIGNED_ELEMENTS = 128  # 256 bytes of bfloat16
_AI_CPU_START_US = 90
_AI_CPU_US_PER_ELEMENT = 0.3


@dataclass(frozen=True)
class Tensor:
    """A tensor's shape, and its data type as CANN names it."""

    shape: tuple[int, ...]
    dtype: str = "DT_BF16"

    @property
    def size(self) -> int:
        """Its size in bytes."""
        return math.prod(self.shape) * WIDTHS[self.dtype]


@dataclass(frozen=True)
class Kernel:
    """A kernel and its cost. `ratios` has the busy share of each pipe, and is empty if it uses no AI core."""

    name: str
    type: str
    core: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    duration_us: float
    blocks: int
    ratios: dict[str, float] = field(default_factory=dict)


def vector(api: str, type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    """Return a kernel that streams its tensors through the vector cores."""
    sizes = [tensor.size for tensor in (output, *inputs)]
    transfer_us = sum(sizes) / BYTES_PER_US
    duration_us = transfer_us + _VECTOR_START_US
    busy = transfer_us / duration_us
    ratios = {"aiv_vec": 0.21 * busy, "aiv_scalar": 0.55 - 0.5 * busy, "aiv_mte2": 0.93 * busy, "aiv_mte3": 0.38 * busy}
    blocks = min(VECTOR_CORES, math.ceil(max(sizes) / _BYTES_PER_BLOCK))
    return Kernel(f"{api}_{type}AiCore_{type}", type, "AI_VECTOR_CORE", inputs, output, duration_us, blocks, ratios)


def matmul_flop(left: Tensor, right: Tensor, output: Tensor) -> int:
    """Return the operations of a product of two matrices, whichever of them are transposed."""
    depth_squared = math.prod(left.shape) * math.prod(right.shape) // math.prod(output.shape)
    return 2 * math.prod(output.shape) * math.isqrt(depth_squared)


def matmul(left: Tensor, right: Tensor, output: Tensor) -> Kernel:
    """Return a matmul. The cube runs at half its usual rate where an inner axis is not a multiple of 256 bytes."""
    if all(tensor.shape[-1] % _ALIGNED_ELEMENTS == 0 for tensor in (left, right, output)):
        mac, mte2 = 0.86, 0.78
    else:
        mac, mte2 = 0.43, 0.97
    ratios = {"aic_mac": mac, "aic_scalar": 0.3, "aic_mte1": 0.75 * mac, "aic_mte2": mte2, "aic_fixpipe": 0.08}
    duration_us = matmul_flop(left, right, output) / (PEAK_FLOP_PER_US * mac * BUSY_SHARE)
    name = "aclnnMatmul_MatMulV3Common_MatMulV3"
    return Kernel(name, "MatMulV3", "AI_CORE", (left, right), output, duration_us, CUBE_CORES, ratios)


def attention(query: Tensor, *, backward: bool) -> Kernel:
    """Return flash attention over a (batch, heads, sequence, head size) query. It runs at 40% of the peak rate."""
    flop_per_matmul = 2 * math.prod(query.shape) * query.shape[2]
    if backward:
        type = "FlashAttentionScoreGrad"
        inputs: tuple[Tensor, ...] = (query, query, query, query)
        flop = 5 * flop_per_matmul
    else:
        type = "FlashAttentionScore"
        inputs = (query, query, query)
        flop = 2 * flop_per_matmul
    ratios = {"aic_mac": 0.41, "aic_scalar": 0.47, "aic_mte1": 0.33, "aic_mte2": 0.56, "aic_fixpipe": 0.44}
    ratios |= {"aiv_vec": 0.71, "aiv_scalar": 0.36, "aiv_mte2": 0.4, "aiv_mte3": 0.22}
    duration_us = flop / (PEAK_FLOP_PER_US * 0.4)
    return Kernel(f"aclnn{type}_{type}_{type}", type, "MIX_AIC", inputs, query, duration_us, CUBE_CORES, ratios)


def on_ai_cpu(api: str, type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    """Return a kernel that runs on the AI CPU, one element at a time."""
    duration_us = _AI_CPU_START_US + _AI_CPU_US_PER_ELEMENT * math.prod(output.shape)
    return Kernel(f"{api}_{type}AiCpu_{type}", type, "AI_CPU", inputs, output, duration_us, blocks=1)
