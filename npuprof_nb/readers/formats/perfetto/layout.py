"""What the kit's trace for Perfetto holds beside its slices: a header, and each row's other columns as arguments."""

from __future__ import annotations

import re
from pathlib import Path

import msgspec

from npuprof_nb.readers.decode.json_text import text_start

ARGUMENTS = {
    "events": ["id", "parent", "process", "thread", "forward", "module", "attribute", "input_shapes", "level"],
    "kernels": [
        *("kernel", "event", "step", "device", "stream", "type", "core"),
        *("category", "input_shapes", "input_dtypes", "window"),
    ],
}


class Header(msgspec.Struct):
    backend: str
    device: str | None
    rank: int | None
    steps: int | None
    step_ids: list[int]
    simulated: bool
    host_step_us: float | None
    origin_ns: int


def header_of(path: Path) -> Header | None:
    found = re.match(rb'\{"npuprof":(\{.*?\}),"displayTimeUnit"', text_start(path))
    try:
        return msgspec.json.decode(found[1], type=Header) if found else None
    except msgspec.DecodeError:
        return None
