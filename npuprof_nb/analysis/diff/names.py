"""What the class names of modules tell: which are wrappers, and how alike two are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import repeat

import numpy as np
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


def similarities(ours: Sequence[str], theirs: Sequence[str]) -> np.ndarray:
    """Return the `similarity` of each of our names (rows) to each of theirs (columns)."""
    distances = np.array([np.fromiter(map(distance, repeat(name), theirs), "int32", len(theirs)) for name in ours])
    longer = np.maximum.outer([len(name) for name in ours], [max(len(name), 1) for name in theirs])
    return 1 - distances / longer


def opposite_halves(ours: Sequence[str], theirs: Sequence[str]) -> np.ndarray:
    """Return `are_opposite_halves` for each of our names (rows) and each of theirs (columns)."""

    def spell(our_word: str, their_word: str) -> np.ndarray:
        return np.outer([our_word in name for name in ours], [their_word in name for name in theirs])

    return spell("Column", "Row") | spell("Row", "Column")


def are_opposite_halves(one: str, other: str) -> bool:
    """Return whether these are the two halves of a tensor-parallel block: spelt alike, but never the same layer."""
    return ("Column" in one and "Row" in other) or ("Column" in other and "Row" in one)
