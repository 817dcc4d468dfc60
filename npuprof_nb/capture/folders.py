"""A fresh folder for each capture."""

from __future__ import annotations

import itertools
import os
import time
from pathlib import Path

from npuprof_nb.errors import CaptureError


def fresh_folder(parent: str | os.PathLike[str]) -> Path:
    """Create a folder named by the time. Its path is absolute and has no links, which older torch_npu refuses."""
    root = Path(parent).expanduser().resolve()
    stamp = time.strftime("%Y%m%d-%H%M%S")
    try:
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = root / (stamp if number == 1 else f"{stamp}-{number}")
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    except OSError as error:
        raise CaptureError(
            f"The capture cannot be written under {root}: {error.strerror}. Name a writable folder with --dir (dir=)."
        ) from error
    return folder
