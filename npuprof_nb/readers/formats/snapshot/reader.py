"""A snapshot of the allocator, as ``_dump_snapshot`` writes it."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

import pandas as pd

from npuprof_nb.model.info import Info
from npuprof_nb.readers.build.module_paths import module_paths
from npuprof_nb.readers.decode.json_text import first_bytes
from npuprof_nb.readers.decode.plain_pickle import PICKLE_START
from npuprof_nb.readers.format import DiscoveredProfile, Format, ReadOptions
from npuprof_nb.readers.formats.snapshot.content import read_content
from npuprof_nb.readers.source import Source

_KEYS = re.compile(rb"device_traces|segment_type")


class Snapshot(Source):
    """The profile in one snapshot."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._content = read_content(path)
        for note in self._content.notes:
            self.note(note)

    def info(self) -> Info:
        return Info(path=self._path, format="snapshot", backend=self._content.backend)

    def read(self, name: str) -> pd.DataFrame | None:
        content = self._content
        if name == "history":
            return content.history.assign(module=module_paths(content.history["call_stack"]))
        tables = {"reserves": content.reserves, "segment_blocks": content.segment_blocks, "failures": content.failures}
        return tables.get(name)

    def recorded(self) -> set[str]:
        return {"memory"}


def in_file(file: Path, options: ReadOptions) -> list[DiscoveredProfile]:
    """Return the profile in a pickle that has a snapshot's keys."""
    start = first_bytes(file)
    if not (PICKLE_START.match(start) and _KEYS.search(start)):
        return []
    return [DiscoveredProfile(file, partial(Snapshot, file))]


FORMAT = Format(description="a snapshot of the allocator", suffixes=(".pickle", ".pkl", ".gz"), in_file=in_file)
