"""The peak rates of the chips that the kit knows, one row for each."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import filter as matching

from npuprof_nb.model.words import phrases

# The 16-bit arithmetic of one cube core of an Ascend chip.
FLOPS_PER_CUBE_CYCLE = 8192
# Ascend's bandwidths are given in units of 2^40 bytes a second.
_GB_PER_TIB = 2**40 / 1e9


@dataclass(frozen=True)
class Chip:
    """A chip, with its dense 16-bit TFLOP/s and its memory's GB/s.

    `names` has commas between the names that it goes by. Each is whole words of a device's name, and ``?`` stands for
    any one character.
    """

    names: str
    tflops: float | None = None
    gb_s: float | None = None


def _cubes(cores: int, mhz: int) -> float:
    """Return the TFLOP/s of this many cube cores."""
    return cores * mhz * FLOPS_PER_CUBE_CYCLE / 1e6


CHIPS = [
    Chip("910A", tflops=_cubes(32, 1000)),
    Chip("910B1, 910_939?", tflops=_cubes(24, 1850)),
    Chip("910B2, 910_938?", tflops=_cubes(24, 1800), gb_s=1.6 * _GB_PER_TIB),
    Chip("910B3, 910_9372", tflops=_cubes(20, 1800), gb_s=1.6 * _GB_PER_TIB),
    Chip("910B4, 910_936?", tflops=_cubes(20, 1500)),  # Its bandwidth depends on how much memory it has.
    Chip("957?", tflops=_cubes(28, 1650), gb_s=1.4 * _GB_PER_TIB),  # These three are the 950.
    Chip("958?", tflops=432.5),
    Chip("959?", tflops=530.8),
    Chip("310P3", tflops=_cubes(8, 1060)),
    Chip("H100 80GB HBM3", tflops=989, gb_s=3350),
    Chip("A100", tflops=312),
    Chip("MI300X", tflops=1307, gb_s=5300),
]
UNKNOWN_CHIP = Chip("")
# Round figures above those of every chip, for one whose own are unknown.
ANY_CHIP_TFLOPS = 3000
ANY_CHIP_GB_S = 10_000


def chip_named(device: str | None) -> Chip:
    """Return the first chip that fits a device's name, or one without rates."""
    found = [phrase for phrase in phrases(device or "") if phrase.isalnum()]
    for chip in CHIPS:
        for name in chip.names.lower().split(","):
            if matching(found, re.sub(r"[ _-]", "", name)):
                return chip
    return UNKNOWN_CHIP
