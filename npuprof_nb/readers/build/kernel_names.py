"""What a kernel's name tells: its type, its kind and its category."""

from __future__ import annotations

import re

import pandas as pd

from npuprof_nb.model.columns import map_distinct
from npuprof_nb.model.vocabulary import category

_COMMUNICATION = re.compile(
    r"^(void )?(hcom_|hccl|lccl|aivkernel|nccl|rccl|msccl|gloo:)|nccl(dev)?kernel", re.IGNORECASE
)
# The first that fits wins, and its group is the type.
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


def ascend_type(name: str) -> str | None:
    """Return the operator type that an Ascend kernel's name spells out, if it follows one of CANN's patterns."""
    for pattern in _ASCEND_TYPES:
        if match := pattern.fullmatch(name):
            return match[1]
    return None


def function_name(name: str) -> str:
    """Return a C++ kernel's name without return type, namespaces, template arguments and parameters."""
    bare = name.replace("(anonymous namespace)::", "")
    if wrapped := re.match(r"(?:void )?cutlass::(?:Kernel2?|device_kernel)<([\w:]+)", bare):
        bare = wrapped[1]  # These only launch their first template argument.
    elif bare.startswith("_Z"):
        return _mangled_function(bare)
    qualified, _, _ = _without_template_arguments(bare).removeprefix("void ").partition("(")
    _, _, function = qualified.rpartition("::")
    return function.strip() or name


def _without_template_arguments(name: str) -> str:
    while True:  # Each pass removes the innermost ones.
        name, removed = re.subn(r"<[^<>]*>", "", name)
        if not removed:
            return name


def _mangled_function(name: str) -> str:
    """Return the last of the length-prefixed identifiers with which a mangled name begins."""
    has_namespaces = name.startswith("_ZN")
    function = name
    rest = re.sub(r"^_ZN?L?", "", name)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        function, rest = rest[length.end() : end], rest[end:]
        if not has_namespaces:
            break
    return function or name


def _kind_by_name(name: str) -> str:
    if _COMMUNICATION.search(name):
        return "communication"
    return "compute"


def classify(kernels: pd.DataFrame, *, copies: pd.Series | None = None) -> pd.DataFrame:
    """Add `kind` and `category` to kernels that have a name, a type and perhaps a core."""
    kind = map_distinct(kernels["name"], _kind_by_name)
    if "core" in kernels:
        kind = kind.mask(kernels["core"].isin(["HCCL", "COMMUNICATION"]), "communication")
    if copies is not None:
        kind = kind.mask(copies, "copy")
    kind = kind.fillna("compute")
    categories = map_distinct(kernels["type"].fillna(kernels["name"]), category)
    return kernels.assign(kind=kind, category=categories.where(kind == "compute", kind))
