"""The CSV tables of torch_npu and msprof, in each of their dialects."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.readers.kernel_names import ascend_type, classify, map_distinct
from npuprof_nb.readers.layouts import Field, Layout, Note, read_layout
from npuprof_nb.readers.sheet import read_header
from npuprof_nb.tables import conform

TYPES_INFERRED = "Kernel types were not recorded, and are inferred from the kernels' names. --level L1 records them."

_NO_MODEL = 4294967295
_DEVICE = Field("Device_id", "integer")

LAYOUTS = {
    "kernels": Layout(
        "kernel_details",
        {
            "step": Field("Step Id", "integer"),
            "device": _DEVICE,
            "stream": Field("Stream ID", "integer"),
            "name": Field("Name|Op Name", required=True),
            "type": Field("Type|OP Type"),
            "core": Field("Accelerator Core|Task Type"),
            "start_ns": Field("Start Time(us)|Task Start Time(us)", "instant", required=True),
            "duration_us": Field("Duration(us)|Task Duration(us)", "real", required=True),
            "wait_us": Field("Wait Time(us)|Task Wait Time(us)", "real"),
            "input_shapes": Field("Input Shapes"),
            "input_dtypes": Field("Input Data Types"),
            "output_shapes": Field("Output Shapes"),
            "output_dtypes": Field("Output Data Types"),
            "input_formats": Field("Input Formats"),
            "output_formats": Field("Output Formats"),
            "model_id": Field("Model ID", "integer"),
            "task_id": Field("Task ID", "integer"),
            "context_id": Field("Context ID", "integer"),
            "block_dim": Field("Block Dim|Block Num", "integer"),
            "mix_block_dim": Field("Mix Block Dim|Mix Block Num", "integer"),
            "op_state": Field("OP State"),
            "hf32_eligible": Field("HF32 Eligible"),
        },
    ),
    "op_statistic": Layout(
        "op_statistic",
        {
            "device": _DEVICE,
            "type": Field("OP Type", required=True),
            "core": Field("Core Type"),
            "count": Field("Count", "integer", required=True),
            "total_us": Field("Total Time(us)", "real", required=True),
            "min_us": Field("Min Time(us)", "real"),
            "mean_us": Field("Avg Time(us)", "real"),
            "max_us": Field("Max Time(us)", "real"),
            "share": Field("Ratio(%)", "percent"),
        },
    ),
    "step_trace": Layout(
        "step_trace_time",
        {
            "device": _DEVICE,
            "step": Field("Step", "integer"),
            "computing_us": Field("Computing", "real", required=True),
            "exposed_communication_us": Field("Communication(Not Overlapped)", "real", required=True),
            "overlapped_us": Field("Overlapped", "real"),
            "communication_us": Field("Communication", "real"),
            "free_us": Field("Free", "real", required=True),
            "stage_us": Field("Stage", "real"),
            "bubble_us": Field("Bubble", "real"),
            "preparing_us": Field("Preparing", "real"),
            "communication_not_overlapped_and_exclude_receive_us": Field(
                "Communication(Not Overlapped and Exclude Receive)", "real"
            ),
        },
    ),
}


def table_in(path: Path) -> str | None:
    """Which table a file holds, judged by its header."""
    header = read_header(path, lambda cells: any(layout.is_header(cells) for layout in LAYOUTS.values()))
    return next((name for name, layout in LAYOUTS.items() if header and layout.is_header(header)), None)


def read_table(name: str, path: Path, note: Note) -> pd.DataFrame:
    frame = conform(name, read_layout(path, LAYOUTS[name], note))
    if name == "kernels" and (nameless := frame["name"].isna() & frame["type"].isna() & frame["core"].isna()).any():
        raise ReadError(
            f"{path}, data row {int(nameless.idxmax()) + 1} has a duration but names no kernel. "
            "If it is a totals row, remove it."
        )
    return _FINISH[name](frame, note) if name in _FINISH else frame


def finish_kernels(kernels: pd.DataFrame, note: Note) -> pd.DataFrame:
    """Clean the vendor's cells, and add what the names tell."""
    for column in ("input_shapes", "output_shapes"):
        kernels[column] = map_distinct(kernels[column], lambda shapes: shapes.strip('"') or None)
    if "model_id" in kernels:
        kernels["model_id"] = kernels["model_id"].mask(kernels["model_id"].isin([_NO_MODEL]))
    if (untyped := kernels["type"].isna()).any():
        kernels["type"] = kernels["type"].fillna(map_distinct(kernels["name"], ascend_type))
        if untyped.all():
            note(TYPES_INFERRED)
    return classify(kernels).assign(window=0)


def finish_step_trace(steps: pd.DataFrame, note: Note) -> pd.DataFrame:
    return steps.assign(
        device=steps["device"].mask(steps["device"].isin([-1])),  # torch_npu's word for "unknown"
        step_us=steps["computing_us"] + steps["exposed_communication_us"] + steps["free_us"],
    )


_FINISH: dict[str, Callable[[pd.DataFrame, Note], pd.DataFrame]] = {
    "kernels": finish_kernels,
    "step_trace": finish_step_trace,
}
