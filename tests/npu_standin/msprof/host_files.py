"""The files in which torch_npu records the host, and what a card would have added to them.

The tests' models are on the CPU, so they put no task in torch_npu's queue and take no memory on the card. When a
capture stops, the stand-in library runs `main`, which makes up for both.
"""

import os
import struct
import sys
from pathlib import Path
from typing import NamedTuple

# The operators that launch a kernel, each with the function of CANN that it calls.
CALLS = {
    **dict.fromkeys(("aten::addmm", "aten::mm", "aten::bmm"), "aclnnAddmm"),
    **dict.fromkeys(("aten::add", "aten::add_"), "aclnnAdd"),
    **dict.fromkeys(("aten::mul", "aten::mul_"), "aclnnMul"),
    "aten::gelu": "aclnnGelu",
    "aten::relu": "aclnnRelu",
    "aten::sum": "aclnnReduceSum",
}
# A call comes this long before its operator's end, and so after the operators within that one.
_BEFORE_THE_END_NS = 20

# A file is a run of fields, each a record. That has a fixed part, which further fields may follow.
_FIELD_HEADER = struct.Struct("<HI")
_OPERATOR = struct.Struct("<3q4QB?")
_OPERATOR_NAME = 2
_QUEUE_RECORD = 2
_QUEUE_EVENT = struct.Struct("<q4Q")
_TASK_NAME = 1
_ENQUEUE_BEGINS, _ENQUEUE_ENDS, _DEQUEUE_BEGINS, _DEQUEUE_ENDS = range(4)
_MEMORY = struct.Struct("<7q2b3B2Q")
_CPU, _NPU = 0, 20
_MALLOC, _FREE, _BLOCK_FREE = range(3)
_SEGMENT_BYTES = 2 << 20


class Call(NamedTuple):
    """A call of CANN. Its time is on the monotonic clock."""

    time_ns: int
    pid: int
    tid: int
    name: str


def main():
    folder, card = Path(sys.argv[1]), int(sys.argv[2])
    _move_memory_to_the_card(folder / "torch.memory_usage", card)
    uses_the_queue = os.environ.get("TASK_QUEUE_ENABLE") != "0" or (folder / "torch.op_mark").exists()
    if uses_the_queue and not _dequeued_calls(folder):
        _queue(folder / "torch.op_mark", _operators_calls(folder))


def calls(folder):
    """Return the calls that launch a kernel, in order of time: those of the queue's thread, or else the operators'."""
    return _dequeued_calls(folder) or _operators_calls(folder)


def _fields(data):
    position = 0
    while position < len(data):
        type, length = _FIELD_HEADER.unpack_from(data, position)
        position += _FIELD_HEADER.size + length
        yield type, data[position - length : position]


def _field(type, data):
    return _FIELD_HEADER.pack(type, len(data)) + data


def _records(file, fixed, name_field):
    """Yield the fixed part and the name of each record of a file, which need not exist."""
    if file.exists():
        for _, record in _fields(file.read_bytes()):
            name = dict(_fields(record[fixed.size :])).get(name_field, b"")
            yield fixed.unpack_from(record), name.decode(errors="replace")


def _operators_calls(folder):
    return sorted(
        Call(end_ns - _BEFORE_THE_END_NS, pid, tid, CALLS[name])
        for (_, end_ns, _, pid, tid, *_), name in _records(folder / "torch.op_range", _OPERATOR, _OPERATOR_NAME)
        if name in CALLS
    )


def _dequeued_calls(folder):
    return sorted(
        Call(time_ns + 2, pid, tid, name)
        for (time_ns, event, _, tid, pid), name in _records(folder / "torch.op_mark", _QUEUE_EVENT, _TASK_NAME)
        if event == _DEQUEUE_BEGINS and not name.startswith("mstx_")
    )


def _queue(file, queued):
    """Write the queue's events for these calls, each of which another thread takes at once."""
    records = []
    for number, (time_ns, pid, tid, name) in enumerate(queued):
        events = [(0, _ENQUEUE_BEGINS, tid), (2, _ENQUEUE_ENDS, tid), (4, _DEQUEUE_BEGINS, 1), (10, _DEQUEUE_ENDS, 1)]
        for later_ns, event, thread in events:
            fixed = _QUEUE_EVENT.pack(time_ns + later_ns, event, number, thread, pid)
            records.append(_field(_QUEUE_RECORD, fixed + _field(_TASK_NAME, name.encode())))
    if records:
        file.write_bytes(b"".join(records))


def _move_memory_to_the_card(file, card):
    """Rewrite the host's allocations as the card's, unless that has some of its own. The parser drops the host's."""
    if not file.exists():
        return
    records = []
    reserved = 0
    for type, record in _fields(file.read_bytes()):
        address, time_ns, size, allocated, _, _, stream, device_type, *_, tid, pid = _MEMORY.unpack(record)
        if device_type != _CPU:
            return
        reserved = max(reserved, -(-allocated // _SEGMENT_BYTES) * _SEGMENT_BYTES)
        amounts = (size, allocated, reserved, allocated)
        for action in [_MALLOC] if size > 0 else [_BLOCK_FREE, _FREE]:
            fixed = _MEMORY.pack(address, time_ns, *amounts, stream, _NPU, card, 0, action, 0, tid, pid)
            records.append(_field(type, fixed))
    file.write_bytes(b"".join(records))
