"""Telling that an error is one of running out of memory, and what its message and its traceback say."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from npuprof_nb.readers.memory_record import Failure, MemoryRecord, read_memory_record, write_memory_record

# 207001 is CANN's code for an allocation that failed outside torch's allocator.
_ON_A_CARD = re.compile(r"(?:NPU|CUDA|HIP)(?: error:)? out of memory|error code is 207001")
_ON_THE_HOST = re.compile(r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|host out of memory")
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_SIZE = rf"(?P<number>\d+\.?\d*) ?(?P<unit>{'|'.join(_UNITS)})"
_REQUESTED = re.compile(rf"(?:[Tt]ried to allocate|Unable to allocate|Requested size:) {_SIZE}")
_FREE = re.compile(rf"{_SIZE} (?:is )?free")
_CARD = re.compile(r"\b(?:NPU|GPU|device id:) (\d+)\b")
_LONGEST_MESSAGE = 2000  # Some go on with a native stack.


def failure_of(error: BaseException | None) -> Failure | None:
    """Return the record of an error of running out of memory, or of one that led to `error`. Others give None."""
    cause = next(filter(_is_out_of_memory, _with_causes(error)), None)
    if cause is None:
        return None
    message = str(cause).strip() or type(cause).__name__
    frames = [
        f"{frame.f_code.co_filename}({line}): {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(cause.__traceback__)
    ]
    failure = Failure(
        message=message[:_LONGEST_MESSAGE],
        requested_bytes=_bytes_in(_REQUESTED, message),
        device_free_bytes=_bytes_in(_FREE, message),
        call_stack="\n".join(reversed(frames)) or None,
    )
    if card := _CARD.search(message):
        failure.device = int(card[1])
    return failure


def is_on_a_card(failure: Failure) -> bool:
    """Return whether it was a card that ran out, although the message may not say which."""
    return failure.device is not None or bool(_ON_A_CARD.search(failure.message))


def failure_that_ends(snapshot: Mapping[str, Any]) -> Failure | None:
    """Return a request that the allocator refused, if the program allocated nothing on that card afterwards."""
    for card, events in enumerate(snapshot["device_traces"]):
        last = next((event for event in reversed(events) if event["action"] in ("alloc", "oom")), None)
        if last is None or last["action"] != "oom":
            continue
        frames = [f"{frame['filename']}({frame['line']}): {frame['name']}" for frame in last.get("frames", ())]
        return Failure(
            message="The program caught an error of running out of memory, and did no more work on the card.",
            device=card,
            requested_bytes=last["size"],
            device_free_bytes=last.get("device_free"),
            call_stack="\n".join(frames) or None,
        )
    return None


def store_failure(window: Path, failure: Failure) -> None:
    """Add a failure to what a window's folder says of memory."""
    record = read_memory_record(window) or MemoryRecord()
    record.failure = failure
    write_memory_record(window, record)


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then each that caused it or that was being handled when it came."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if error.__cause__ is None:
            error = error.__context__
        else:
            error = error.__cause__


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError):
        return True
    if not isinstance(error, RuntimeError):
        return False
    if any(kind.__name__ == "OutOfMemoryError" for kind in type(error).__mro__):  # Releases keep it in various places.
        return True
    return bool(_ON_A_CARD.search(str(error)) or _ON_THE_HOST.search(str(error)))


def _bytes_in(pattern: re.Pattern[str], message: str) -> int | None:
    size = pattern.search(message)
    if size is None:
        return None
    return round(float(size["number"]) * 1024 ** _UNITS.index(size["unit"]))
