"""A rough cost model of a 20-core Ascend 910B: each kernel's duration and pipe counters."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

PEAK_FLOP_PER_US = 20 * 1800 * 8192
BYTES_PER_US = 1.15e6
CUBE_CORES, VECTOR_CORES = 20, 40
WIDTHS = {"DT_BF16": 2, "FLOAT": 4, "INT64": 8, "BOOL": 1}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "DT_BF16"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * WIDTHS[self.dtype]


@dataclass(frozen=True)
class Kernel:
    name: str
    type: str
    core: str
    inputs: tuple[Tensor, ...]
    output: Tensor
    duration_us: float
    blocks: int
    ratios: dict[str, float] = field(default_factory=dict)


def vector(api: str, type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    """A kernel that streams its tensors through the vector cores."""
    transfer_us = sum(tensor.size for tensor in (output, *inputs)) / BYTES_PER_US
    busy = transfer_us / (transfer_us + 2.2)
    ratios = {"aiv_vec": 0.21 * busy, "aiv_scalar": 0.55 - 0.5 * busy, "aiv_mte2": 0.93 * busy, "aiv_mte3": 0.38 * busy}
    blocks = min(VECTOR_CORES, math.ceil(max(tensor.size for tensor in (output, *inputs)) / 4096))
    return Kernel(
        f"{api}_{type}AiCore_{type}", type, "AI_VECTOR_CORE", inputs, output, transfer_us + 2.2, blocks, ratios
    )


def matmul(left: Tensor, right: Tensor, output: Tensor) -> Kernel:
    """The cube runs at half its usual rate where an inner axis is not a multiple of 256 bytes."""
    depth = math.prod(left.shape) * math.prod(right.shape) // math.prod(output.shape)
    flop = 2 * math.prod(output.shape) * math.isqrt(depth)
    aligned = all(tensor.shape[-1] % 128 == 0 for tensor in (left, right, output))
    mac = 0.86 if aligned else 0.43
    ratios = {"aic_mac": mac, "aic_scalar": 0.3, "aic_mte1": 0.75 * mac, "aic_mte2": 0.78 if aligned else 0.97}
    duration_us = flop / (PEAK_FLOP_PER_US * mac * 0.97)
    name = "aclnnMatmul_MatMulV3Common_MatMulV3"
    return Kernel(
        name, "MatMulV3", "AI_CORE", (left, right), output, duration_us, CUBE_CORES, ratios | {"aic_fixpipe": 0.08}
    )


def attention(query: Tensor, *, backward: bool) -> Kernel:
    """Flash attention over a (batch, heads, sequence, head size) query."""
    type = "FlashAttentionScoreGrad" if backward else "FlashAttentionScore"
    flop = (10 if backward else 4) * math.prod(query.shape) * query.shape[2]
    ratios = {"aic_mac": 0.41, "aic_scalar": 0.47, "aic_mte1": 0.33, "aic_mte2": 0.56, "aic_fixpipe": 0.44}
    ratios |= {"aiv_vec": 0.71, "aiv_scalar": 0.36, "aiv_mte2": 0.4, "aiv_mte3": 0.22}
    duration_us = flop / (PEAK_FLOP_PER_US * 0.4)
    inputs = (query,) * (4 if backward else 3)
    return Kernel(f"aclnn{type}_{type}_{type}", type, "MIX_AIC", inputs, query, duration_us, CUBE_CORES, ratios)


def on_ai_cpu(api: str, type: str, output: Tensor, *inputs: Tensor) -> Kernel:
    return Kernel(f"{api}_{type}AiCpu_{type}", type, "AI_CPU", inputs, output, 90 + 0.3 * math.prod(output.shape), 1)
