"""Keeps Python's collector of cycles from searching a command's modules, over and over."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def first_imports() -> Iterator[None]:
    """Import pandas and the analyses in a block, whose objects are then never searched for garbage.

    A process that has pandas already is not a command's own, and is left as it is.
    """
    if "pandas" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
