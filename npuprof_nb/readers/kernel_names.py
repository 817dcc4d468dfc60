"""What a kernel's name tells: its type, its kind and its category."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache

import pandas as pd

from npuprof_nb.tables import as_text, coded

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
_COMMUNICATION = re.compile(
    r"^(void )?(hcom_|hccl|lccl|aivkernel|nccl|rccl|msccl|gloo:)|nccl(dev)?kernel", re.IGNORECASE
)

_COLLECTIVES = (
    r"allreduce|reducescatter|allgather|alltoall(vc|v)?|(batch)?sendrecv|broadcast|barrier"
    r"|reduce|scatter|gather|send|receive|recv"
)

_ASCEND_TYPES = [
    re.compile(pattern)
    for pattern in (
        r"(hcom_[A-Za-z]+_)_.*",  # hcom_allReduce__868_0_1
        r"aclnn[A-Za-z0-9]+_\w+_([A-Z][A-Za-z0-9]*)",  # aclnnAddmm_MatMulCommon_MatMulV2
        r"trans_([A-Z][A-Za-z0-9]*)_\d+",  # trans_Cast_10
        r"\w+_(MemSet|AtomicAddrClean)",  # Conv2DBackpropFilter6_MemSet
        r"([A-Z][A-Za-z0-9]*)_\d+",  # MatMul_3
        r"(Relu6|Atan2|Expm1|Exp2|Log2|Log10)",  # Types that end in a digit
        r"([A-Z][A-Za-z0-9]*V\d)\d*",  # MatMulV2, with or without a running number
        r"([A-Z][A-Za-z0-9]*?)\d*",  # Conv2D1
    )
]


def recode(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """Apply `function` once per distinct value, however long the column. The result is categorical."""
    codes, distinct = pd.factorize(values)
    return pd.Series(coded([function(value) for value in distinct.tolist()], codes), index=values.index)


def map_distinct(values: pd.Series, function: Callable[[str], str | None]) -> pd.Series:
    """As `recode`, but the result is text."""
    return as_text(recode(values, function))


def ascend_type(name: str) -> str | None:
    """The operator type that an Ascend kernel's name spells out, if it follows one of CANN's patterns."""
    return next((found[1] for pattern in _ASCEND_TYPES if (found := pattern.fullmatch(name))), None)


def function_name(name: str) -> str:
    """A C++ kernel's name without return type, namespaces, template arguments and parameters."""
    bare = name.replace("(anonymous namespace)::", "")
    if wrapped := re.match(r"(?:void )?cutlass::(?:Kernel2?|device_kernel)<([\w:]+)", bare):
        bare = wrapped[1]  # These only launch their first template argument.
    elif bare.startswith("_Z"):
        return _mangled_function(bare)
    removed = 1
    while removed:
        bare, removed = re.subn(r"<[^<>]*>", "", bare)
    return bare.removeprefix("void ").partition("(")[0].rpartition("::")[2].strip() or name


def _mangled_function(name: str) -> str:
    """The last of the length-prefixed identifiers with which a mangled name begins."""
    function, rest = name, re.sub(r"^_ZN?L?", "", name)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        function, rest = rest[length.end() : end], rest[end:]
        if not name.startswith("_ZN"):
            break
    return function or name


@lru_cache(maxsize=1 << 16)
def collective_type(name: str) -> str:
    """``allreduce`` from ``hcom_allReduce__868_0_1``, ``ncclDevKernel_AllReduce_Sum`` or ``gloo:all_reduce``."""
    found = re.search(_COLLECTIVES, name.lower().replace("_", ""))
    return found[0] if found else "other"


def category(name: str) -> str:
    key = name.lower().replace("_", "")
    return next((label for label, pattern in _CATEGORIES.items() if re.search(pattern, key)), "other")


def classify(kernels: pd.DataFrame, *, copies: pd.Series | None = None) -> pd.DataFrame:
    """Add `kind` and `category` to kernels that have a name, a type and perhaps a core."""
    kind = map_distinct(kernels["name"], lambda name: "communication" if _COMMUNICATION.search(name) else "compute")
    if "core" in kernels:
        kind = kind.mask(kernels["core"].isin(["HCCL", "COMMUNICATION"]), "communication")
    if copies is not None:
        kind = kind.mask(copies, "copy")
    kind = kind.fillna("compute")
    categories = map_distinct(kernels["type"].fillna(kernels["name"]), category)
    return kernels.assign(kind=kind, category=categories.where(kind == "compute", kind))
