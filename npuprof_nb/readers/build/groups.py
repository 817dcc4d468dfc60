"""The ids of HCCL's communication groups."""

from __future__ import annotations


def group_id(name: str) -> str:
    """Return the number by which CANN's files know a communication group: two 32-bit polynomial hashes of its name."""
    high = _polynomial_hash(name, base=29)
    low = _polynomial_hash(name, base=131)
    return str(high << 32 | low)


def _polynomial_hash(text: str, base: int) -> int:
    value = 0
    for character in text:
        value = (value * base + ord(character)) % 2**32
    return value
