"""profiler_info.json, which torch_npu writes beside every capture."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from npuprof_nb.errors import ReadError
from npuprof_nb.info import Info
from npuprof_nb.readers.files import read_json
from npuprof_nb.readers.layouts import Note

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"


def _section(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def read_info(path: Path, format: str, folder: Path | None, note: Note) -> Info:
    """What the capture folder says of itself. The tables do not depend on it, so damage gives only a note."""
    content: dict[str, Any] = {}
    if folder and (file := min(folder.glob("profiler_info*.json"), default=None)):
        try:
            content = read_json(file)
        except ReadError as error:
            note(f"The rank, level and versions are unknown. {error}")
    rank = str(content.get("rank_id"))
    level = _section(content, "config", "experimental_config", "_profiler_level")
    versions = {name: content.get(f"{name}_version") for name in ("torch_npu", "cann")}
    return Info(
        path=path,
        format=format,
        backend="npu",
        rank=int(rank) if rank.isdecimal() else None,
        versions={name: str(version) for name, version in versions.items() if version and version != "not known"},
        profiler_level=level if isinstance(level, str) else None,
    )
