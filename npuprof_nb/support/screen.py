"""Redrawing in place: how often, and on a terminal."""

from __future__ import annotations

import os
import shutil
from typing import TextIO

_SHORTEST_ROUND_S = 1.0
_LONGEST_PAUSE_S = 60.0
# The pause after a frame is this many times as long as making the frame took.
_REST = 3
_WIDEST_TEXT = 100
_NARROWEST_TEXT = 20
_WRAPPING_OFF, _WRAPPING_ON, _LINE_UP, _ERASE_BELOW = "\x1b[?7l", "\x1b[?7h", "\x1b[A", "\x1b[J"


def pause_after(frame_s: float) -> float:
    """Return the seconds to wait after a frame that took so long: a frame a second, and fewer as they get slow."""
    return min(max(_SHORTEST_ROUND_S - frame_s, _REST * frame_s), _LONGEST_PAUSE_S)


class Screen:
    """A stream of text. If it `can_redraw`, whatever is written takes the place of the last draft."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._draft_lines = 0
        self.encoding = getattr(stream, "encoding", None) or "utf-8"
        self.can_redraw = stream.isatty() and os.environ.get("TERM") != "dumb"

    @property
    def width(self) -> int:
        """The number of columns to fill."""
        if not self.can_redraw:
            return _WIDEST_TEXT
        return min(max(shutil.get_terminal_size().columns - 1, _NARROWEST_TEXT), _WIDEST_TEXT)

    def draft(self, text: str) -> None:
        """Show as much of a text as fits the terminal, since what has scrolled away could not be replaced."""
        lines = text.splitlines()[: max(shutil.get_terminal_size().lines - 1, 1)]
        self._replace_draft(_WRAPPING_OFF + "".join(f"{line}\n" for line in lines) + _WRAPPING_ON, len(lines))

    def write(self, text: str) -> None:
        """Write a text that stays."""
        self._replace_draft(f"{text}\n", 0)

    def _replace_draft(self, text: str, draft_lines: int) -> None:
        if self._draft_lines:
            text = f"\r{_LINE_UP * self._draft_lines}{_ERASE_BELOW}{text}"
        self._draft_lines = draft_lines
        self._stream.write(text.encode(self.encoding, "replace").decode(self.encoding))
        self._stream.flush()
