"""Text as an array of bytes: flags packed into bits, what lies within quotes, and stretches as Arrow columns."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from npuprof_nb.model.columns import Flags, Integers

Bytes: TypeAlias = npt.NDArray[np.uint8]
# One bit for each byte of a text, the first of them in the lowest bit of the first word.
Bits: TypeAlias = npt.NDArray[np.uint64]

_WORD_BYTES = 8
_LAST_BIT = np.uint64(63)


def as_bits(flags: Flags) -> Bits:
    """Return flags as bits, with zeros to the end of the last word."""
    packed = np.packbits(flags, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % _WORD_BYTES, "uint8")).view("<u8")


def within_quotes(is_quote: Flags) -> Bits:
    """Return a bit for each byte, which is set where an odd number of quotes has been passed."""
    bits = as_bits(is_quote)
    for shift in (1, 2, 4, 8, 16, 32):  # Each bit becomes the parity of itself and those below it in its word.
        bits ^= bits << np.uint64(shift)
    ends_within = np.bitwise_xor.accumulate(bits >> _LAST_BIT)
    bits[1:] ^= np.negative(ends_within[:-1])  # The negative of 1 has all bits set.
    return bits


class Stretches:
    """The bytes from each of some starts to its end. The stretches follow each other."""

    def __init__(self, data: Bytes, starts: Integers, ends: Integers) -> None:
        self._data = data
        # These cut the text into the stretches, in turns with what lies between them.
        self._offsets = np.empty(2 * len(starts) + 1, "int32")
        self._offsets[:-1:2] = starts
        self._offsets[1::2] = ends
        self._offsets[-1] = len(data)

    def copied(self) -> pa.Array:
        """Return them as a column."""
        return cut_at(self._data, self._offsets).take(np.arange(0, len(self._offsets) - 1, 2))

    def distinct(self) -> tuple[pa.Array, npt.NDArray[np.int32]]:
        """Return the distinct ones, and the position of each among those. What lies between counts as null."""
        length = len(self._offsets) - 1
        every_other = np.full(length // 8 + 1, 0b01010101, "uint8")
        buffers = list(map(pa.py_buffer, (every_other, self._offsets, self._data)))
        encoded = pc.dictionary_encode(pa.Array.from_buffers(pa.binary(), length, buffers, null_count=length // 2))
        return encoded.dictionary, np.frombuffer(encoded.buffers()[1] or b"", "int32", length)[::2]


def cut_at(data: Bytes, offsets: npt.NDArray[np.integer]) -> pa.Array:
    """Return the bytes from each offset to the next, without copying them."""
    buffers = [None, pa.py_buffer(offsets.astype("int32", copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
