"""A snapshot with the shape of the real ones: each event has its own list of frames, which the lists share."""

from __future__ import annotations

import pickle
import random
from itertools import accumulate
from pathlib import Path
from typing import Any

# What each step allocates, and then frees in the opposite order
BLOCK_SIZES = [512 * (1 + number * 37 % 9000) for number in range(2000)]
_FRAMES = 300
_DEPTH = 20
_FIRST_ADDRESS = 0x12C0_0000_0000
_STREAM = 1_815_786_048
_PACKAGES = "/opt/conda/lib/python3.11/site-packages"


def write_snapshot(path: Path, steps: int) -> Path:
    """Write a snapshot of so many steps, in which each block of a step has a stack of its own."""
    frames = [
        {
            "name": f"call_{number}" if number % 3 else "forward",
            "filename": f"{_PACKAGES}/m{number % 40}.py",
            "line": number,
        }
        for number in range(_FRAMES)
    ]
    chance = random.Random(0)
    addresses = accumulate(BLOCK_SIZES, initial=_FIRST_ADDRESS)
    blocks = [(next(addresses), size, chance.sample(frames, _DEPTH)) for size in BLOCK_SIZES]
    events = []
    for _ in range(steps):
        events += [_event("alloc", *block) for block in blocks]
        events += [_event(action, *block) for block in blocks[::-1] for action in ("free_requested", "free_completed")]
    free = {"address": _FIRST_ADDRESS, "size": sum(BLOCK_SIZES), "requested_size": 0, "state": "inactive", "frames": []}
    segment = {"device": 0, "address": _FIRST_ADDRESS, "total_size": free["size"], "segment_type": "large"}
    path.write_bytes(pickle.dumps({"segments": [segment | {"blocks": [free]}], "device_traces": [events]}, 4))
    return path


def _event(action: str, address: int, size: int, stack: list[dict[str, Any]]) -> dict[str, Any]:
    return {"action": action, "addr": address, "size": size, "stream": _STREAM, "frames": list(stack)}
