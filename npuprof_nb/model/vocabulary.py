"""The families of kernels and the types of collectives, as their names spell them."""

from __future__ import annotations

import re
from functools import lru_cache

# The first match wins. Patterns see lower case without underscores, so one serves MatMulV2, aten::mm and sgemm.
_CATEGORIES = {
    "fused communication": r"moedistribute|allgathermatmul|matmul(allreduce|reducescatter|al+toall)",
    "attention": r"attention|attn|flash(fwd|bwd)|fmha|sdpa",
    "convolution": r"conv(?!ert)|fprop|(xmma|cudnn|tensorop|simt).*[dw]grad|^[dw]grad"
    r"|scudnn|bwd(weight|data)|winograd|im2col|col2im|^igemm|implicitgemm",
    "matmul": r"matmul|gemm|gemv|nvjet|^cijk|splitkreduce|^aten::(mm|bmm|addmm|baddbmm|mv|addmv|linear)$",
    "layout": r"^cast$|transdata|transpose|nchwtonhwc|nhwctonchw|^aten::(to|tocopy|t|permute|contiguous)$",
    "optimizer": r"adam|foreach|multitensorapply|^apply(?!rotary)|sgd",
    "normalization": r"(layer|rms|batch|group|instance)norm|^bn|softmax",
    "random": r"dropout|genbitmask|random|distribution|bernoulli|^aten::(rand|normal|uniform)",
    "pooling": r"pool",
    "indexing": r"index|gather|scatter|(?<!position)embedding|nonzero|maskedselect|sort|topk|unique",
    "reduction": r"reduce|arg(max|min)|loss|cumsum|(lp|vector)norm|^aten::(sum|mean|max|min|var|std|prod|any|all)$",
    "memory": r"tensormove|memset|memcpy|concat|catarray|slice|^split|broadcastto|^tile|^pad|^pack|fill|copy"
    r"|(zeros|ones)like|^aten::(cat|stack|clone|empty|zero|ones|view|reshape|expand|asstrided|select|resize|detach)",
    "elementwise": r"elementwise|rotary|gelu|relu|silu|swish|swiglu|sigmoid|tanh|threshold"
    r"|^(aten::)?(add|sub(?!tensor)|mul(?!ti)|(real)?div|pow|r?sqrt|square|exp|log|neg|abs|sin|cos|clip|clamp|lerp"
    r"|select|where|reciprocal|maximum|minimum|(not)?equal|greater|less)(?!.*backward\d)",
}
CATEGORIES = (*_CATEGORIES, "other")
_COLLECTIVES = (
    r"allreduce|reducescatter|allgather|alltoall(vc|v)?|(batch)?sendrecv|broadcast|barrier"
    r"|reduce|scatter|gather|send|receive|recv"
)


@lru_cache(maxsize=1 << 16)
def collective_type(name: str) -> str:
    """``allreduce`` from ``hcom_allReduce__868_0_1``, ``ncclDevKernel_AllReduce_Sum`` or ``gloo:all_reduce``."""
    found = re.search(_COLLECTIVES, name.lower().replace("_", ""))
    return found[0] if found else "other"


def category(name: str) -> str:
    key = name.lower().replace("_", "")
    return next((label for label, pattern in _CATEGORIES.items() if re.search(pattern, key)), "other")
