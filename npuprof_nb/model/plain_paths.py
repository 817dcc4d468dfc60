"""The paths that every release of torch_npu takes for its output."""

from __future__ import annotations

import re

_PLAIN_PATH = re.compile(r"[-./_~\s0-9a-zA-Z\u4e00-\u9fa5]+")


def is_plain_path(path: str) -> bool:
    """Return whether a path has only letters, digits, Chinese characters and a little punctuation."""
    return _PLAIN_PATH.fullmatch(path) is not None
