"""The shapes, dtypes and formats of a kernel's inputs or outputs."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

Shape = tuple[int, ...]

# The bytes of an element, and the pattern that finds it in a dtype's name in lower case. The first match wins.
_WIDTHS = [
    (16, r"complex.*(128|double)"),
    (8, r"double|64|long"),
    (2, r"16|half|short"),
    (1, r"8|bool|char|byte"),
    (4, r"^(dt_)?float$|32|^int$"),
]
# A larger shape is damage, since sizes are 64-bit numbers.
_MOST_ELEMENTS = 2**63


@dataclass(frozen=True)
class Tensors:
    """The slots of a kernel's inputs or outputs. A scalar or an unused slot has the shape ().

    There is a dtype and a format for every shape, which is empty where it is unknown.
    """

    shapes: list[Shape]
    dtypes: list[str]
    formats: list[str]

    @classmethod
    def parse(cls, shapes: object, dtypes: object, formats: object) -> Tensors:
        """Read a kernel's cells, such as ``8,64;64`` and ``FLOAT;FLOAT``. Each may be NA or None."""
        if not isinstance(shapes, str) or not re.fullmatch(r"(\d{0,18}[,;])*\d{0,18}", shapes):
            return cls([], [], [])
        parsed = [_parse_shape(slot) for slot in shapes.split(";")]
        if any(math.prod(shape) > _MOST_ELEMENTS for shape in parsed):
            return cls([], [], [])
        return cls(parsed, _parse_slots(dtypes, len(parsed)), _parse_slots(formats, len(parsed)))

    def without_scalars(self) -> list[tuple[Shape, str]]:
        """Return the shape and the dtype of each slot that holds a tensor."""
        return [(shape, dtype) for shape, dtype in zip(self.shapes, self.dtypes, strict=True) if shape]

    def first(self, count: int) -> Tensors:
        """Return only the first slots."""
        return Tensors(self.shapes[:count], self.dtypes[:count], self.formats[:count])

    def first_width(self) -> int | None:
        """Return the bytes of one element of the first slot."""
        if not self.shapes:
            return None
        return width(self.dtypes[0])

    def size(self) -> int | None:
        """Return the bytes of all tensors, or None if there is none or a dtype is unknown."""
        tensors = self.without_scalars()
        if not tensors:
            return None
        total = 0
        for shape, dtype in tensors:
            element_bytes = width(dtype)
            if element_bytes is None:
                return None
            total += math.prod(shape) * element_bytes
        return total


def _parse_shape(slot: str) -> Shape:
    return tuple(int(length) for length in slot.split(",") if length)


def _parse_slots(cell: object, count: int) -> list[str]:
    """Return exactly `count` slots of a cell, with empty ones for those that it lacks."""
    blanks = [""] * count
    if not isinstance(cell, str):
        return blanks
    return [*cell.split(";"), *blanks][:count]


def width(dtype: str) -> int | None:
    """Return the bytes of one element of a dtype, as CANN or PyTorch names it."""
    if not re.search("[a-zA-Z]", dtype):  # CANN can write a bare number here.
        return None
    for element_bytes, pattern in _WIDTHS:
        if re.search(pattern, dtype.lower()):
            return element_bytes
    return None
