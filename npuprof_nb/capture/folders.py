"""A fresh folder for each capture."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from npuprof_nb.errors import CaptureError

# Older torch_npu refuses a folder with other characters than these.
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_]+")


def fresh_folder(parent: str | os.PathLike[str], name: str | None = None) -> Path:
    """Create a folder named by the time and by the plain words of the capture's name, and return its path.

    The path is absolute and has no links in it, since older torch_npu refuses those.
    """
    root = Path(parent).expanduser().resolve()
    words = [time.strftime("%Y%m%d-%H%M%S"), *_PLAIN_WORD.findall(name or "")]
    try:
        root.mkdir(parents=True, exist_ok=True)
        return _create_numbered(root, "-".join(words))
    except OSError as error:
        raise CaptureError(
            f"The capture cannot be written under {root}: {error.strerror}. Name a writable folder with --dir (dir=)."
        ) from error


def _create_numbered(root: Path, name: str) -> Path:
    """Create the first of ``name``, ``name-2``, ``name-3`` and so on that no other capture has taken."""
    folder = root / name
    number = 1
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            number += 1
            folder = root / f"{name}-{number}"
        else:
            return folder
