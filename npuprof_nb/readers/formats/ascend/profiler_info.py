"""profiler_info.json and profiler_metadata.json, which torch_npu or MindSpore writes beside every capture.

The raw data's info.json adds the chip's cores and clock.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, TypeVar

from npuprof_nb.errors import ReadError
from npuprof_nb.model.chips import DEVICE_INFO
from npuprof_nb.model.folders import MINDSPORE_SUFFIX
from npuprof_nb.model.info import Info, Origin
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import read_json

_Value = TypeVar("_Value")
# The profiler's arguments, by their names in `Origin.settings`
_SWITCHES = {"shapes": "record_shapes", "stacks": "with_stack", "memory": "profile_memory", "l2_cache": "l2_cache"}


def rank_in_name(file: Path) -> int | None:
    """Return the rank that ends the name of a profiler_info file or of a database, if there is one."""
    if found := re.fullmatch(r"(?:profiler_info|ascend_\w+_profiler)_(\d+)\.(?:json|db)", file.name):
        return int(found[1])
    return None


def read_info(
    path: Path, format: str, folder: Path | None, note: AddNote, metadata: dict[str, Any] | None = None
) -> Info:
    """Read what the capture's folder says of itself. `metadata` is what a database holds in place of a file."""
    content = _optional_json(folder, "profiler_info*.json", note)
    metadata = (metadata or {}) | _optional_json(folder, "profiler_metadata.json", note) | _device_info(folder)
    level = _value_at(content, "config", "experimental_config", "_profiler_level", of_type=str)
    return Info(
        path=path,
        format=format,
        backend="npu",
        rank=_rank(content),
        world_size=_value_at(metadata, "distributed_args", "world_size", of_type=int),
        versions=_versions(content) | _mindspore_version(path, content),
        profiler_level=level or _value_at(content, "profiler_parameters", "profiler_level", of_type=str),
        metadata=metadata,
        origin=Origin(settings=_settings(content)),
    )


def _settings(content: dict[str, Any]) -> dict[str, bool]:
    """Return `Origin.settings`. torch_npu lists its arguments in two groups, and MindSpore in one."""
    experimental = _value_at(content, "config", "experimental_config", of_type=dict) or {}
    given = {
        **(_value_at(content, "profiler_parameters", of_type=dict) or {}),
        **(_value_at(content, "config", "common_config", of_type=dict) or {}),
        **{name.removeprefix("_"): value for name, value in experimental.items()},
    }
    settings = {key: given[name] for key, name in _SWITCHES.items() if isinstance(given.get(name), bool)}
    if isinstance(given.get("activities"), list):
        settings["host"] = any("CPU" in str(activity) for activity in given["activities"])
    if isinstance(given.get("aic_metrics"), str):
        settings["metrics"] = "PIPE" in given["aic_metrics"].upper()
    return settings


def _device_info(folder: Path | None) -> dict[str, Any]:
    """Return the entry of the metadata with the chip's cube cores and their MHz, or nothing if no file has them."""
    if folder is None:
        return {}
    files = [*folder.glob("device_*/info.json*"), *folder.glob("PROF_*/device_*/info.json*")]
    file = min((file for file in files if re.fullmatch(r"info\.json(\.\d+)?", file.name)), default=None)
    if file is None:
        return {}
    try:
        devices = _value_at(read_json(file), "DeviceInfo", of_type=list) or [{}]
        return {DEVICE_INFO: {key: int(float(devices[0][key])) for key in ("ai_core_num", "aic_frequency")}}
    except (ReadError, KeyError, TypeError, ValueError, OverflowError):  # The peak is then told in another way.
        return {}


def scheduled_steps(folder: Path | None, note: AddNote) -> int | None:
    """Return the number of steps that the schedule had in a window, or None if the folder does not say."""
    content = _optional_json(folder, "profiler_info*.json", note)
    return _value_at(content, "config", "common_config", "schedule", "active", of_type=int)


def pipeline_of(metadata: dict[str, Any]) -> tuple[list[int] | None, int | None]:
    """Return the ranks of this rank's pipeline group, and the number of stages.

    Each is None unless Megatron or MindSpeed wrote it.
    """
    stages = _value_at(metadata, "distributed_args", "pipeline_model_parallel_size", of_type=int)
    if stages is not None and stages <= 0:
        stages = None
    return _pipeline_ranks(metadata), stages


def _pipeline_ranks(metadata: dict[str, Any]) -> list[int] | None:
    groups = _value_at(metadata, "parallel_group_info", of_type=dict) or {}
    pipelines = [group for group in groups.values() if _value_at(group, "group_name", of_type=str) == "pp"]
    if not pipelines:
        return None
    ranks = pipelines[0].get("global_ranks")
    if isinstance(ranks, list) and all(isinstance(rank, int) for rank in ranks):
        return ranks
    return None


def _optional_json(folder: Path | None, pattern: str, note: AddNote) -> dict[str, Any]:
    """Return the content of the first file whose name fits, or an empty dict.

    The tables do not depend on these files, so damage gives only a note.
    """
    if folder is None:
        return {}
    file = min(folder.glob(pattern), default=None)
    if file is None:
        return {}
    try:
        return read_json(file)
    except ReadError as error:
        note(Note("info_unreadable", tr("What this file says of the capture is unknown: {error}", error=error)))
        return {}


def _value_at(content: Any, *keys: str, of_type: type[_Value]) -> _Value | None:
    """Return what nested JSON objects hold under these keys, or None if it is absent or of another type."""
    for key in keys:
        if not isinstance(content, dict):
            return None
        content = content.get(key)
    if isinstance(content, of_type):
        return content
    return None


def _rank(content: dict[str, Any]) -> int | None:
    rank = str(content.get("rank_id", _value_at(content, "ms_profiler_info", "rank_id", of_type=str)))
    if re.fullmatch(r"[0-9]{1,9}", rank):
        return int(rank)
    return None


def _mindspore_version(path: Path, content: dict[str, Any]) -> dict[str, str]:
    """Return the entry by which rules know a profile of MindSpore's, also where only a name tells that."""
    if version := _value_at(content, "ms_version", of_type=str):
        return {"mindspore": version}
    is_in_its_folder = any(name.endswith(MINDSPORE_SUFFIX) for name in path.parts[-3:])
    if "torch_npu_version" not in content and (is_in_its_folder or path.name.startswith("ascend_mindspore_profiler")):
        return {"mindspore": "unknown"}
    return {}


def _versions(content: dict[str, Any]) -> dict[str, str]:
    versions = {}
    for name in ("torch_npu", "cann"):
        version = content.get(f"{name}_version")
        if version and version != "not known":
            versions[name] = str(version)
    return versions
