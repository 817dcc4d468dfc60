"""What a kernel's name tells: its type, its kind and its category."""

from __future__ import annotations

import re

import pandas as pd

from npuprof_nb.model.columns import as_text, coded, distinct_rows
from npuprof_nb.model.families import COMMUNICATION, LIBRARY_COLLECTIVES, KernelFamily
from npuprof_nb.model.kinds import COMMUNICATION_CORES
from npuprof_nb.model.timelines import INCLUSIVE
from npuprof_nb.model.vocabulary import family_of, family_of_operator, mangled_identifiers, without_template_arguments

# The first that fits wins, and its group is the type.
_ASCEND_TYPES = [
    re.compile(pattern)
    for pattern in (
        r"(hcom_[A-Za-z]+_)_.*",  # hcom_allReduce__868_0_1
        r"aclnn[A-Za-z0-9]+_\w+_([A-Z][A-Za-z0-9]*)",  # aclnnAddmm_MatMulCommon_MatMulV2
        r"trans_([A-Z][A-Za-z0-9]*)_\d+",  # trans_Cast_10
        r"\w+_(MemSet|AtomicAddrClean)",  # Conv2DBackpropFilter6_MemSet
        r"([A-Z][A-Za-z0-9]*)_\d+",  # MatMul_3
        r"([A-Z][A-Za-z0-9]*)_\w+_high_(?:performance|precision)\w*",  # A binary's: Sub_3fa0_high_performance_2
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
        return "".join(mangled_identifiers(bare)[-1:]) or name
    qualified, _, _ = without_template_arguments(bare).removeprefix("void ").partition("(")
    _, _, function = qualified.rpartition("::")
    return function.strip() or name


def classify(kernels: pd.DataFrame, *, copies: pd.Series | None = None) -> pd.DataFrame:
    """Add `kind` and `category` to kernels that have a name, a type and perhaps a core.

    Names alone cannot tell whether a carrier has a collective beside it. `kinds` settles that by their times.
    """
    described = kernels.reindex(columns=["name", "type", "core"])
    numbers, first_rows = distinct_rows(column for _, column in described.items())
    names, types, cores = (as_text(column.iloc[first_rows]).fillna("").tolist() for _, column in described.items())
    if INCLUSIVE in kernels:
        families = list(map(family_of_operator, names))
    else:
        families = list(map(_family_of_task, names, types, cores))
    columns = {}
    for column in ("kind", "category"):
        texts = [getattr(family, column) for family in families]
        columns[column] = as_text(pd.Series(coded(texts, numbers), index=kernels.index))
        if copies is not None:
            columns[column] = columns[column].mask(copies, "copy")
    return kernels.assign(**columns)


def _family_of_task(name: str, kernel_type: str, core: str) -> KernelFamily:
    """Return a device task's family. One that the profiler calls communication is that, whatever its name."""
    family = family_of(name, kernel_type)
    if core in COMMUNICATION_CORES and family.kind != COMMUNICATION:
        return LIBRARY_COLLECTIVES
    return family
