"""How PyTorch's caching allocator rounds a request, and which frames of its stacks are modules."""

from __future__ import annotations

import re
from collections.abc import Sequence

from npuprof_nb.model.columns import Integers

# The allocator asks the card for up to this much more than the request.
SEGMENT_ROUNDING_BYTES = 20 * 2**20
_BLOCK_BYTES = 512
FORWARD = "): forward"
# The caller of an autograd Function's forward, which is no module's
_APPLY = re.compile(r"autograd[\\/]function\.py\(\d+\): apply$")


def rounded_to_blocks(requested_bytes: Integers) -> Integers:
    """Return the least that the allocator hands out for each request."""
    return -(-requested_bytes // _BLOCK_BYTES) * _BLOCK_BYTES


def module_frames(outermost_first: Sequence[str]) -> list[int]:
    """Return the positions of the frames that are a module's forward method."""
    calls = enumerate(zip(["", *outermost_first], outermost_first, strict=False))
    return [position for position, (caller, frame) in calls if frame.endswith(FORWARD) and not _APPLY.search(caller)]
