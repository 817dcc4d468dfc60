"""What the header of a Kineto trace says of the capture."""

from __future__ import annotations

from typing import Any

import pandas as pd

from npuprof_nb.model.backends import traits_of

_VERSIONS = ("cuda_runtime", "cuda_driver", "cupti", "hip_runtime", "hip_driver", "roctracer")
# How Megatron and a DeviceMesh describe the process group of a pipeline.
_PIPELINE_GROUPS = ("PIPELINE_MODEL_PARALLEL_GROUP", "mesh_pp")


def info_fields(backend: str, header: dict[str, Any], kernels: pd.DataFrame) -> dict[str, Any]:
    """Return the fields of Info. The rest of the header can hold the machine's environment, and is never kept."""
    fields: dict[str, Any] = {"backend": backend, "device": None}
    if traits_of(backend).has_device:
        fields["device"] = _device_name(header, kernels)
    job = header.get("distributedInfo")
    if isinstance(job, dict):
        fields |= {key: job[key] for key in ("rank", "world_size") if isinstance(job.get(key), int)}
    fields["metadata"] = {key: header[key] for key in ("host_name", "traceName") if isinstance(header.get(key), str)}
    if isinstance(job, dict) and (pipeline := _pipeline_ranks(job.get("pg_config"))):
        # That is the form in which torch_npu lists the same group.
        fields["metadata"]["parallel_group_info"] = {"pipeline": {"group_name": "pp", "global_ranks": pipeline}}
    versions = {name: header.get(f"{name}_version") for name in _VERSIONS}
    fields["versions"] = {name: str(value) for name, value in versions.items() if isinstance(value, str | int | float)}
    return fields


def cards(header: dict[str, Any]) -> pd.DataFrame | None:
    """Return the table ``cards``, with the sizes that the header lists, or None if it lists none."""
    properties = header.get("deviceProperties")
    if not isinstance(properties, list):
        return None
    listed = [(device.get("id"), device.get("totalGlobalMem")) for device in properties if isinstance(device, dict)]
    sizes = [pair for pair in listed if all(isinstance(number, int) and 0 <= number < 2**63 for number in pair)]
    if not sizes:
        return None
    return pd.DataFrame(sizes, columns=["device", "total_bytes"])


def _pipeline_ranks(groups: Any) -> list[int] | None:
    """Return the ranks of the process group that is described as this rank's pipeline, if one is."""
    if not isinstance(groups, list):
        return None
    for group in groups:
        if isinstance(group, dict) and group.get("pg_desc") in _PIPELINE_GROUPS:
            ranks = group.get("ranks")
            if isinstance(ranks, list) and all(isinstance(rank, int) for rank in ranks):
                return ranks
    return None


def _device_name(header: dict[str, Any], kernels: pd.DataFrame) -> str | None:
    """Return the name of the devices on which the kernels ran, if they all have the same one."""
    properties = header.get("deviceProperties")
    if not isinstance(properties, list):
        return None
    listed = [device for device in properties if isinstance(device, dict)]
    used_ids = kernels["device"].dropna().unique().tolist()
    used = [device for device in listed if device.get("id") in used_ids]
    # ROCm numbers its kernels' devices differently from this list, which then tells the name only if all are alike.
    names = {str(device.get("name") or "") for device in used or listed}
    if len(names) != 1:
        return None
    return names.pop() or None
