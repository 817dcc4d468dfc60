"""profiler_info.json and profiler_metadata.json, which torch_npu writes beside every capture."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from npuprof_nb.errors import ReadError
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import read_json


def _section(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def _optional_json(folder: Path | None, pattern: str, note: AddNote) -> dict[str, Any]:
    """The tables do not depend on these files, so damage gives only a note."""
    file = min(folder.glob(pattern), default=None) if folder else None
    try:
        return read_json(file) if file else {}
    except ReadError as error:
        note(Note("info_unreadable", f"What this file says of the capture is unknown: {error}"))
        return {}


def rank_in_name(file: Path) -> int | None:
    found = re.fullmatch(r"(?:profiler_info|ascend_\w+_profiler)_(\d+)\.(?:json|db)", file.name)
    return int(found[1]) if found else None


def read_info(
    path: Path, format: str, folder: Path | None, note: AddNote, metadata: dict[str, Any] | None = None
) -> Info:
    """What the capture folder says of itself. `metadata` is what a database holds in place of a file."""
    content = _optional_json(folder, "profiler_info*.json", note)
    metadata = (metadata or {}) | _optional_json(folder, "profiler_metadata.json", note)
    rank, world_size = str(content.get("rank_id")), _section(metadata, "distributed_args", "world_size")
    level = _section(content, "config", "experimental_config", "_profiler_level")
    versions = {name: content.get(f"{name}_version") for name in ("torch_npu", "cann")}
    return Info(
        path=path,
        format=format,
        backend="npu",
        rank=int(rank) if rank.isdecimal() else None,
        world_size=world_size if isinstance(world_size, int) else None,
        versions={name: str(version) for name, version in versions.items() if version and version != "not known"},
        profiler_level=level if isinstance(level, str) else None,
        metadata=metadata,
    )


def pipeline_of(metadata: dict[str, Any]) -> tuple[list[int] | None, int | None]:
    """The ranks of this rank's pipeline group, and the number of stages, as far as Megatron or MindSpeed wrote them."""
    groups = _section(metadata, "parallel_group_info")
    named = (
        [group for group in groups.values() if _section(group, "group_name") == "pp"]
        if isinstance(groups, dict)
        else []
    )
    members = named[0].get("global_ranks") if named else None
    count = _section(metadata, "distributed_args", "pipeline_model_parallel_size")
    return (
        members if isinstance(members, list) and all(isinstance(rank, int) for rank in members) else None,
        count if isinstance(count, int) and count > 0 else None,
    )
