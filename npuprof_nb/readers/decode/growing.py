"""An array that is filled as the pieces of a file come, so that it is never held twice."""

from __future__ import annotations

import numpy as np


class GrowingArray:
    """An array of one dtype, to which about `piece_count` pieces will be added."""

    def __init__(self, dtype: str, piece_count: int) -> None:
        self._piece_count = piece_count
        self._room = np.empty(0, dtype)
        self._count = 0

    @property
    def values(self) -> np.ndarray:
        """The values so far, without a copy."""
        return self._room[: self._count]

    def extend(self, piece: np.ndarray) -> None:
        """Append a piece."""
        end = self._count + len(piece)
        if end > len(self._room):
            # Enough for a file of such pieces, and a quarter more. Room that stays unused costs no memory.
            whole_file = len(piece) * self._piece_count * 5 // 4
            grown = np.empty(max(2 * end, whole_file), self._room.dtype)
            grown[: self._count] = self.values
            self._room = grown
        self._room[self._count : end] = piece
        self._count = end
