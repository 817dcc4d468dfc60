"""A model of the caching allocator, which writes snapshots as PyTorch does.

    card = Allocator()
    weights = card.alloc(4 * MIB, "train.py(3): <module>")
    card.free(card.alloc(MIB, "model.py(9): forward", "train.py(7): <module>"))
    card.oom(64 * MIB, device_free=MIB)
    npuprof_nb.load(write_snapshot(tmp_path / "a.pickle", card))

Frames are given innermost first. A block is rounded up to 512 bytes, and takes the first free one that fits. Where
none does, a new segment is reserved, rounded up to 2 MiB. There are no pools by size.
"""

import pickle
import re
from functools import cache

MIB = 1 << 20
BLOCK_BYTES = 512
SEGMENT_BYTES = 2 * MIB
FIRST_ADDRESS = 0x7F00_0000_0000
_FRAME = re.compile(r"(.*)\((\d+)\): (.*)")


@cache
def frame(text):
    """Return the dictionary of a frame ``file(line): function``. Stacks share it, as in a real snapshot."""
    file, line, name = _FRAME.fullmatch(text).groups()
    return {"name": name, "filename": file, "line": int(line)}


def _rounded(size, unit):
    return -(-size // unit) * unit


class Allocator:
    """One device's allocator. With `timed`, its events are 1 us apart from 1,000 us, as CUDA's have times."""

    def __init__(self, device=0, *, expandable=False, timed=False):
        self.device = device
        self.expandable = expandable
        self.segments = []
        self.events = []
        self._time_us = 1000 if timed else None
        self._next_address = FIRST_ADDRESS + (device << 40)

    def event(self, action, *stack, **fields):
        """Add an event to the history, and change nothing."""
        event = {"action": action, "stream": 0, **fields, "frames": [frame(text) for text in stack]}
        if self._time_us is not None:
            event["time_us"] = self._time_us
            self._time_us += 1
        self.events.append(event)

    def reserve(self, size, *stack, pool_id=(0, 0), stream=0):
        """Add a free segment, or map more of the expandable one, and return the address of the new memory."""
        address = self._next_address
        self._next_address += size
        self.event("segment_map" if self.expandable else "segment_alloc", *stack, addr=address, size=size)
        block = {"address": address, "size": size, "requested_size": 0, "state": "inactive", "frames": []}
        if self.expandable and self.segments:
            self.segments[-1]["total_size"] += size
            self.segments[-1]["blocks"].append(block)
            self._merge()
        else:
            segment = {"device": self.device, "address": address, "total_size": size, "stream": stream}
            kind = "small" if size <= SEGMENT_BYTES else "large"
            segment |= {"segment_type": kind, "segment_pool_id": pool_id, "is_expandable": self.expandable}
            self.segments.append(segment | {"frames": [], "blocks": [block]})
        return address

    def alloc(self, size, *stack):
        """Allocate a block, and return its address."""
        rounded = _rounded(size, BLOCK_BYTES)
        if not self._fitting(rounded):
            self.reserve(_rounded(rounded, SEGMENT_BYTES), *stack)
        blocks, block = self._fitting(rounded)
        if block["size"] > rounded:
            rest = block | {"address": block["address"] + rounded, "size": block["size"] - rounded}
            blocks.insert(blocks.index(block) + 1, rest)
        frames = [frame(text) for text in stack]
        block.update(size=rounded, requested_size=size, state="active_allocated", frames=frames)
        self.event("alloc", *stack, addr=block["address"], size=size)
        return block["address"]

    def free(self, address, *stack, pending=False):
        """Free a block. A `pending` one waits for another stream, until it is freed once more."""
        block = next(block for _, block in self._blocks() if block["address"] == address)
        if block["state"] == "active_allocated":
            self.event("free_requested", *stack, addr=address, size=block["requested_size"])
            block["state"] = "active_pending_free"
        if not pending:
            self.event("free_completed", *stack, addr=address, size=block["requested_size"])
            block.update(state="inactive", frames=[])
            self._merge()

    def empty_cache(self):
        """Give back the segments that are all free."""
        for segment in list(self.segments):
            if all(block["state"] == "inactive" for block in segment["blocks"]):
                action = "segment_unmap" if self.expandable else "segment_free"
                self.event(action, addr=segment["address"], size=segment["total_size"])
                self.segments.remove(segment)

    def oom(self, size, *stack, device_free=0):
        """Record a request that could not be met."""
        self.event("oom", *stack, size=size, device_free=device_free)

    def forget(self):
        """Drop the history so far, as if its recording began now."""
        self.events.clear()

    def _blocks(self):
        return ((segment["blocks"], block) for segment in self.segments for block in segment["blocks"])

    def _fitting(self, size):
        free = (pair for pair in self._blocks() if pair[1]["state"] == "inactive" and pair[1]["size"] >= size)
        return next(free, None)

    def _merge(self):
        for segment in self.segments:
            merged = []
            for block in segment["blocks"]:
                if merged and merged[-1]["state"] == block["state"] == "inactive":
                    merged[-1]["size"] += block["size"]
                else:
                    merged.append(block)
            segment["blocks"] = merged


def snapshot_of(*allocators):
    """Return what ``_snapshot()`` would for these devices."""
    traces = [[] for _ in range(max(each.device for each in allocators) + 1)]
    for each in allocators:
        traces[each.device] = each.events
    return {"segments": [segment for each in allocators for segment in each.segments], "device_traces": traces}


def write_snapshot(path, *allocators, protocol=4, **further_keys):
    """Write the snapshot of these devices, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(snapshot_of(*allocators) | further_keys, protocol))
    return path
