"""Looks a kernel up among the families, for its kind, its category and its type of collective."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from npuprof_nb.model.families import (
    BY_NAME,
    CARRIERS,
    COMMUNICATION,
    FAMILIES,
    FUSED_COMMUNICATION,
    HCCL_COLLECTIVES,
    LIBRARY_COLLECTIVES,
    KernelFamily,
)
from npuprof_nb.model.words import Terms, phrases

OTHER = KernelFamily("other", "")
_COMPUTING = [family for family in FAMILIES if family.kind != COMMUNICATION]
# The categories of compute kernels.
CATEGORIES = (*sorted({family.category for family in _COMPUTING}), OTHER.category)
# The matrix unit bounds these, so they are rated in FLOP/s and not in bytes.
ON_THE_CUBE = ("matmul", "convolution", "attention", FUSED_COMMUNICATION)

_REMEMBERED_NAMES = 1 << 16
# These functions only launch their template argument, whose start says what it is.
_LAUNCHERS = Terms.parse("^kernel$ ^devicekernel$ ^globalkernel$ ^kentry ^trampolinekernel ^enable")
_TELLING_CHARACTERS = 160
# Of two that begin at the same place, the first wins.
_COLLECTIVE_TYPES = re.compile(
    r"allreduce|reducescatter|allgather|alltoall(vc|v)?|(batch)?sendrecv|broadcast|barrier|dispatch|combine"
    r"|reduce|scatter|gather|send|receive|recv"
)


def family_of(name: str, kernel_type: str | None = None) -> KernelFamily:
    """Return the family of a device's kernel, or `OTHER`. Its name stands in where its type is unknown."""
    return _family_of(_unnumbered(name), _unnumbered(kernel_type or name))


def family_of_operator(name: str) -> KernelFamily:
    """Return the family of an operator that stands in for a kernel, on a backend without a device.

    One such as ``c10d::allreduce_`` only hands its collective to the library, whose own range does the waiting.
    """
    if is_library_kernel(name):
        return LIBRARY_COLLECTIVES
    if family_of(name).kind == COMMUNICATION:
        return OTHER
    if name == "aten::select":  # A view, whereas CANN's Select is torch.where.
        return family_of("view")
    return family_of(name)


def is_library_kernel(name: str) -> bool:
    """Tell whether a name is that of a collective of HCCL, NCCL or their like, or of a kernel that carries one out."""
    return _by_name(_qualified(_unnumbered(name))) in (HCCL_COLLECTIVES, CARRIERS, LIBRARY_COLLECTIVES)


def collective_type(name: str) -> str:
    """Return the type of collective that a name spells, or ``other``.

    It is ``allreduce`` for ``hcom_allReduce__868_0_1``, ``ncclDevKernel_AllReduce_Sum`` and ``gloo:all_reduce``.
    """
    return _collective_type(_unnumbered(name))


@lru_cache(maxsize=_REMEMBERED_NAMES)
def _collective_type(name: str) -> str:
    if stated := _by_type(_function(name)).collective:
        return stated
    for text in (_function(name), _qualified(name)):
        squeezed = text.lower().replace("_", "").replace("all2all", "alltoall")
        if spelt := _COLLECTIVE_TYPES.search(squeezed):
            return spelt[0]
    return "other"


def _unnumbered(name: str) -> str:
    """Return a name without a running number such as ``__868_0_1``, so that all of its calls are looked up once."""
    stem = name.rstrip("0123456789_")
    if stem.endswith("V"):  # Only its digit tells a version from the end of an acronym.
        return name[: len(stem) + 1]
    return stem


@lru_cache(maxsize=_REMEMBERED_NAMES)
def _family_of(name: str, kernel_type: str) -> KernelFamily:
    for text in (name, kernel_type):
        if (family := _by_name(_qualified(text))) is not OTHER:
            return family
    function = _function(kernel_type)
    if (family := _by_type(function)) is not OTHER:
        return family
    if _LAUNCHERS.are_in(phrases(function)):
        return _first_match(_COMPUTING, name[:_TELLING_CHARACTERS])
    if "::" in name:
        return _first_match(FAMILIES, _qualified(name))
    return OTHER


@lru_cache(maxsize=_REMEMBERED_NAMES)
def _by_name(qualified: str) -> KernelFamily:
    return _first_match(BY_NAME, qualified)


@lru_cache(maxsize=_REMEMBERED_NAMES)
def _by_type(function: str) -> KernelFamily:
    return _first_match(FAMILIES, function)


def _first_match(families: Iterable[KernelFamily], text: str) -> KernelFamily:
    found = phrases(text)
    return next((family for family in families if family.terms.are_in(found)), OTHER)


def _function(name: str) -> str:
    """Return a kernel's own name, without its namespaces."""
    return _qualified(name).rpartition("::")[2]


@lru_cache(maxsize=_REMEMBERED_NAMES)
def _qualified(name: str) -> str:
    """Return a kernel's name with its namespaces, but without its return type, its arguments or a graph's scopes."""
    if name.startswith("_Z"):
        return "::".join(mangled_identifiers(name)) or name
    bare = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    qualified, _, _ = without_template_arguments(bare).partition("(")
    return qualified.rpartition("/")[2]


def without_template_arguments(name: str) -> str:
    """Return a C++ name without all that stands in angle brackets."""
    while True:  # Each pass removes the innermost ones.
        name, removed = re.subn(r"<[^<>]*>", "", name)
        if not removed:
            return name


def mangled_identifiers(name: str) -> list[str]:
    """Return the length-prefixed identifiers with which a mangled name begins: its namespaces, and its function."""
    has_namespaces = name.startswith("_ZN")
    identifiers = []
    rest = re.sub(r"^_ZN?L?", "", name)
    while length := re.match(r"\d{1,9}", rest):
        end = length.end() + int(length[0])
        identifiers.append(rest[length.end() : end])
        rest = rest[end:]
        if not has_namespaces:
            break
    return identifiers
