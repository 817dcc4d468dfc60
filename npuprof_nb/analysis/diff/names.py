"""What the class names of modules tell: which are wrappers, and how alike two are."""

from __future__ import annotations

import re

from Levenshtein import distance

_WRAPPERS = re.compile(
    r"(Distributed|FullySharded)?DataParallel|DDP|FSDP|FlattenParamsWrapper|DeepSpeedEngine|Float16Module"
    r"|(Checkpoint|Offload|Activation|ACLGraph|CUDAGraph)Wrapper|OptimizedModule"
)
_BACKEND_WORDS = re.compile(
    r"(Ascend|NPU|Npu|CUDA|Cuda|GPU|Gpu|ROCm|Rocm|Fused|Triton|Apex|Liger|MindSpeed|FSDP|Sdpa|Flash)(?![a-z])"
    r"|^TE(?=[A-Z][a-z]|RMS)|(?<=FlashAttention)\d$|^(npu|ascend|cuda|fused)(?=_)|_(npu|ascend|cuda)$|_"
)


def is_known_wrapper(name: str) -> bool:
    """Return whether this class only wraps a model or a layer, as DDP and checkpointing do."""
    return bool(_WRAPPERS.fullmatch(name))


def without_backend(name: str) -> str:
    """Return ``RMSNorm`` for ``AscendRMSNorm``. Underscores go too, and a name of nothing else stays whole."""
    return _BACKEND_WORDS.sub("", name) or name


def similarity(one: str, other: str) -> float:
    """Return how alike two names are spelt, from 0 to 1."""
    return 1 - distance(one, other) / max(len(one), len(other), 1)


def are_opposite_halves(one: str, other: str) -> bool:
    """Return whether these are the two halves of a tensor-parallel block: spelt alike, but never the same layer."""
    return ("Column" in one and "Row" in other) or ("Column" in other and "Row" in one)
