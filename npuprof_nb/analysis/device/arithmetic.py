"""What a formula tells of a kernel's floating-point operations."""

from __future__ import annotations

from dataclasses import dataclass

FLOPS_PER_MULTIPLY_ADD = 2.0


@dataclass(frozen=True)
class Arithmetic:
    """The floating-point operations of a kernel.

    Attributes
    ----------
    is_a_bound
        Whether `flops` is only the most that the kernel can have done, so that the cubes' counters must tell the rest.
    least_flops
        Unless those counters show this much, the work is unknown: they hold too much padding, or the shapes a buffer.
    repeated_share
        The share of `flops` that the forward pass has done before.
    padding_share
        The share of `flops` that is spent on the zeros of a padded format.
    """

    flops: float
    is_a_bound: bool = False
    least_flops: float = 0
    repeated_share: float = 0
    padding_share: float = 0
