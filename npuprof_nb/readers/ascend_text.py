"""An Ascend text profile: the files that torch_npu exports to ASCEND_PROFILER_OUTPUT."""

from __future__ import annotations

import re
from pathlib import Path

import pandas as pd

from npuprof_nb.info import Info
from npuprof_nb.readers.ascend_info import read_info
from npuprof_nb.readers.ascend_tables import LAYOUTS, read_table
from npuprof_nb.readers.files import head
from npuprof_nb.readers.source import Source


def files_in(output: Path) -> dict[str, Path]:
    """The tables in a folder that have the vendor's file names."""
    files = {name: output / f"{layout.file}.csv" for name, layout in LAYOUTS.items()}
    return {name: file for name, file in files.items() if file.is_file()}


class AscendText(Source):
    def __init__(self, path: Path, files: dict[str, Path], output: Path | None, folder: Path | None) -> None:
        super().__init__()
        self._path = path
        self._files = files
        self._output = output
        self._folder = folder

    def info(self) -> Info:
        return read_info(self._path, "ascend-text", self._folder, self.note)

    def read(self, name: str) -> pd.DataFrame | None:
        return read_table(name, self._files[name], self.note) if name in self._files else None

    def recorded(self) -> set[str]:
        found = set()
        if self._output and (operators := self._output / "operator_details.csv").is_file():
            found.add("host")
            if re.search(rb"\(\d+\): ", head(operators)):
                found.add("stacks")
        if self._output and (self._output / "memory_record.csv").is_file():
            found.add("memory")
        return found
