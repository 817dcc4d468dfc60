"""Whose allocator wrote a snapshot, which the file does not state."""

from __future__ import annotations

import re
from collections.abc import Iterable

import pandas as pd

from npuprof_nb.readers.formats.snapshot.stacks import Frame

# No backend has this name, so advice on such a snapshot is that for any accelerator.
UNKNOWN = "accelerator"
# The NPU comes first, since under transfer_to_npu a program also has frames of torch.cuda.
_MARKS = {
    "npu": re.compile(r"torch_npu[\\/.]|c10_npu::|at_npu::|PYTORCH_NPU_"),
    "cuda": re.compile(r"c10::(?:cuda|hip)::|(?:CUDA|HIP)CachingAllocator|torch[\\/]cuda[\\/]|PYTORCH_(?:CUDA|HIP)_"),
}
_SEARCHED_CHARACTERS = 500
# The device memory of every real Ascend snapshot at hand lies here.
_ASCEND_ADDRESSES = (0x1200_0000_0000, 0x1300_0000_0000)


def judge_backend(frames: Iterable[Frame], settings: object, addresses: pd.Series) -> str:
    """Return the backend that a snapshot's frames, its allocator's settings or its addresses point to."""
    texts = {text for file, _, function in frames for text in (file, function)}
    if isinstance(settings, dict):
        texts.update(key for key in settings if isinstance(key, str))
    for backend, mark in _MARKS.items():
        if any(mark.search(text, 0, _SEARCHED_CHARACTERS) for text in texts):
            return backend
    if len(addresses) and addresses.between(*_ASCEND_ADDRESSES).all():
        return "npu"
    return UNKNOWN
