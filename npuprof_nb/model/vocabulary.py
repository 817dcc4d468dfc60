"""The families of kernels and the types of collectives, as their names spell them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache


@dataclass(frozen=True)
class KernelFamily:
    """A category of kernels, and the regular expression that finds it in a kernel's type.

    `on_the_cube` is True where the matrix unit bounds it, so that it is rated in FLOP/s and not in bytes.
    """

    category: str
    pattern: str
    on_the_cube: bool = False


# The first match wins. Patterns see lower case without underscores, so one serves MatMulV2, aten::mm and sgemm.
FAMILIES = [
    KernelFamily("fused communication", r"moedistribute|allgathermatmul|matmul(allreduce|reducescatter|al+toall)"),
    KernelFamily("attention", r"attention|attn|flash(fwd|bwd)|fmha|sdpa", on_the_cube=True),
    KernelFamily(
        "convolution",
        r"conv(?!ert)|fprop|(xmma|cudnn|tensorop|simt).*[dw]grad|^[dw]grad"
        r"|scudnn|bwd(weight|data)|winograd|im2col|col2im|^igemm|implicitgemm",
        on_the_cube=True,
    ),
    KernelFamily(
        "matmul",
        r"matmul|gemm|gemv|nvjet|^cijk|splitkreduce|^aten::(mm|bmm|addmm|baddbmm|mv|addmv|linear)$",
        on_the_cube=True,
    ),
    KernelFamily(
        "layout", r"^cast$|transdata|transpose|nchwtonhwc|nhwctonchw|^aten::(to|tocopy|t|permute|contiguous)$"
    ),
    KernelFamily("optimizer", r"adam|foreach|multitensorapply|^apply(?!rotary)|sgd"),
    KernelFamily("normalization", r"(layer|rms|batch|group|instance)norm|^bn|softmax"),
    KernelFamily("random", r"dropout|genbitmask|random|distribution|bernoulli|^aten::(rand|normal|uniform)"),
    KernelFamily("pooling", r"pool"),
    KernelFamily("indexing", r"index|gather|scatter|(?<!position)embedding|nonzero|maskedselect|sort|topk|unique"),
    KernelFamily(
        "reduction", r"reduce|arg(max|min)|loss|cumsum|(lp|vector)norm|^aten::(sum|mean|max|min|var|std|prod|any|all)$"
    ),
    KernelFamily(
        "memory",
        r"tensormove|memset|memcpy|concat|catarray|slice|^split|broadcastto|^tile|^pad|^pack|fill|copy"
        r"|(zeros|ones)like|^aten::(cat|stack|clone|empty|zero|ones|view|reshape|expand|asstrided|select|resize|detach)",
    ),
    KernelFamily(
        "elementwise",
        r"elementwise|rotary|gelu|relu|silu|swish|swiglu|sigmoid|tanh|threshold"
        r"|^(aten::)?(add|sub(?!tensor)|mul(?!ti)|(real)?div|pow|r?sqrt|square|exp|log|neg|abs|sin|cos|clip|clamp|lerp"
        r"|select|where|reciprocal|maximum|minimum|(not)?equal|greater|less)(?!.*backward\d)",
    ),
]
CATEGORIES = (*dict.fromkeys(family.category for family in FAMILIES), "other")
ON_THE_CUBE = tuple(family.category for family in FAMILIES if family.on_the_cube)
_COLLECTIVES = (
    r"allreduce|reducescatter|allgather|alltoall(vc|v)?|(batch)?sendrecv|broadcast|barrier"
    r"|reduce|scatter|gather|send|receive|recv"
)


@lru_cache(maxsize=1 << 16)
def collective_type(name: str) -> str:
    """Return the type of collective that a name spells, or ``other``.

    It is ``allreduce`` for ``hcom_allReduce__868_0_1``, ``ncclDevKernel_AllReduce_Sum`` and ``gloo:all_reduce``.
    """
    if match := re.search(_COLLECTIVES, name.lower().replace("_", "")):
        return match[0]
    return "other"


def category(name: str) -> str:
    """Return the category of the first family that a kernel's type or name fits, or ``other``."""
    key = name.lower().replace("_", "")
    for family in FAMILIES:
        if re.search(family.pattern, key):
            return family.category
    return "other"
