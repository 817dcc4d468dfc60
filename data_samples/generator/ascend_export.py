"""A simulated timeline as the folder that torch_npu and the kit leave behind."""

from __future__ import annotations

import csv
import json
from pathlib import Path

from . import ascend_json, ascend_tables
from .timeline import Timeline

_VARIABLES = (
    "ASCEND_GLOBAL_LOG_LEVEL",
    "ACLNN_CACHE_LIMIT",
    "HOST_CACHE_CAPACITY",
    "PYTORCH_NPU_ALLOC_CONF",
    "ASCEND_LAUNCH_BLOCKING",
)


def export(timeline: Timeline, folder: Path, name: str, level: str) -> None:
    """Write the files of a capture at the level ``L0`` or ``L2``. `name` becomes its id."""
    level0 = level == "L0"
    timeline.tasks.sort(key=lambda task: task.start)
    output = folder / "ASCEND_PROFILER_OUTPUT"
    output.mkdir(parents=True, exist_ok=True)
    tables = {
        "kernel_details": ascend_tables.kernel_details(timeline.tasks, level0=level0),
        "step_trace_time": ascend_tables.step_trace_time(timeline, level0=level0),
    }
    documents: dict[str, object] = {"trace_view": ascend_json.trace_view(timeline, level0=level0)}
    if not level0:
        tables["op_statistic"] = ascend_tables.op_statistic(timeline.tasks)
        tables["operator_details"] = ascend_tables.operator_details(timeline)
        tables["memory_record"] = ascend_tables.memory_record(timeline)
        tables["operator_memory"] = ascend_tables.operator_memory(timeline)
        documents["communication"] = ascend_json.communication(timeline.tasks)
        documents["communication_matrix"] = ascend_json.communication_matrix(timeline.tasks)
    for file, rows in tables.items():
        with (output / f"{file}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
    for file, content in documents.items():
        (output / f"{file}.json").write_bytes(json.dumps(content).encode())
    for file, content in _descriptions(timeline, name, level).items():
        (folder / f"{file}.json").write_bytes(json.dumps(content, indent=4).encode())


def _descriptions(timeline: Timeline, name: str, level: str) -> dict[str, object]:
    """Return the content of the JSON files beside the output folder, by the stem of their names."""
    steps = timeline.steps
    first_step = timeline.tasks[0].step
    schedule = {"wait": 0, "active": len(steps), "warmup": 1, "repeat": 1, "skip_first": first_step - 1}
    return {
        "profiler_info_0": {
            "config": _config(schedule, level0=level == "L0"),
            "end_info": {"collectionTimeEnd": timeline.now},
            "rank_id": 0,
        },
        "profiler_metadata": {"ENV_VARIABLES": dict.fromkeys(_VARIABLES, "")},
        "npuprof_record": {
            "format_version": 1,
            "capture": name,
            "window": 0,
            "backend": "npu",
            "level": level,
            "device": "Ascend910B3",
            "schedule": schedule,
            "first_step": first_step,
            "steps": len(steps),
            "steps_us": sum(step.duration for step in steps) / 1000,
            "simulated": True,
        },
    }


def _config(schedule: dict[str, int], *, level0: bool) -> dict[str, object]:
    """Return the profiler's settings, as it stores them."""
    if level0:
        activities = ["ProfilerActivity.NPU"]
        profiler_level = "Level0"
        metrics = "ACL_AICORE_NONE"
    else:
        activities = ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]
        profiler_level = "Level1"
        metrics = "ACL_AICORE_PIPE_UTILIZATION"
    return {
        "common_config": {
            "activities": activities,
            "schedule": schedule,
            **dict.fromkeys(("record_shapes", "profile_memory", "with_stack"), not level0),
            **dict.fromkeys(("with_flops", "with_modules"), False),
        },
        "experimental_config": {"_profiler_level": profiler_level, "_aic_metrics": metrics, "_export_type": ["text"]},
    }
