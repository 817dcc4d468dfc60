"""The peak rates of the chips that the kit knows, one row for each."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    """A chip, found by a part of the device's name, with its dense 16-bit TFLOP/s and its memory's GB/s."""

    name_contains: str
    tflops: float | None = None
    gb_s: float | None = None


CHIPS = [
    Chip("910B3", tflops=20 * 1800e6 * 8192 / 1e12),  # AI Cores x clock x 8,192 FLOP a cycle
    Chip("H100 80GB HBM3", tflops=989, gb_s=3350),
    Chip("A100", tflops=312),
    Chip("MI300X", tflops=1307, gb_s=5300),
]


def chip_named(device: str | None) -> Chip:
    """Return the first chip that fits a device's name, or one without rates."""
    for chip in CHIPS:
        if device and chip.name_contains in device:
            return chip
    return Chip("")
