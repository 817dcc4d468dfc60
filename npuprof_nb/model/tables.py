"""The canonical tables: their columns, their dtypes, and how to get each recorded."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.model.columns import INTEGER, REAL, TEXT, as_text

IN_A_GRAPH = "kernel(s) ran in a graph, which hides their modules and operators. Run eagerly to see them."
CLOCK = "AI Core Freq"  # Among the counters


@dataclass(frozen=True)
class Table:
    """One table: what it holds in words, how to capture that, and its columns in order."""

    holds: str
    remedy: str
    columns: dict[str, object]


def _columns(names: str, *, integers: str = "", reals: str = "") -> dict[str, object]:
    """Dtypes follow the unit at the end of a name. A name without one is text unless it is listed."""

    def dtype(name: str) -> object:
        if name.endswith(("_ns", "_bytes")) or name in ("step", "device", "count", *integers.split()):
            return INTEGER
        return REAL if name.endswith(("_us", "_gb_s")) or name in reals.split() else TEXT

    return {name: dtype(name) for name in names.split()}


_DEVICE_DATA = (
    "Every level records device data, so either its files (kernel_details.csv, or a trace) were left out, "
    "or the profiled process ran nothing on the device."
)
_HOST_DATA = "Capture with --level L1 (CPU activity), and keep the trace with the other files."
_MEMORY_DATA = "Capture with --level L2 (profile_memory=True)."

TABLES = {
    "kernels": Table(
        "kernels",
        _DEVICE_DATA,
        _columns(
            "step device stream name type core kind category start_ns duration_us wait_us "
            "input_shapes input_dtypes output_shapes window",
            integers="stream window",
        ),
    ),
    "op_statistic": Table(
        "kernel statistics",
        _DEVICE_DATA,
        _columns("type core count total_us min_us mean_us max_us share", reals="share"),
    ),
    "step_trace": Table(
        "step times",
        _DEVICE_DATA,
        _columns(
            "device step step_us computing_us communication_us overlapped_us exposed_communication_us free_us "
            "stage_us bubble_us preparing_us"
        ),
    ),
    "events": Table(
        "host events",
        _HOST_DATA,
        _columns(
            "id parent process thread kind name start_ns duration_us forward module attribute input_shapes level",
            integers="id parent process thread forward",
        )
        | {"call_stack": "category"},  # A few long texts, each repeated many times
    ),
    "launches": Table(
        "links from kernels to the host events that launched them",
        _HOST_DATA,
        _columns("kernel event", integers="kernel event"),
    ),
    "operators": Table(
        "host operators",
        _HOST_DATA,
        _columns("name input_shapes call_stack host_self_us host_total_us device_self_us device_total_us"),
    ),
    "api_statistic": Table(
        "runtime API calls", _HOST_DATA, _columns("level name count total_us min_us mean_us max_us")
    ),
    "memory": Table(
        "memory records", _MEMORY_DATA, _columns("device component time_ns allocated_bytes reserved_bytes")
    ),
    "component_memory": Table(
        "memory of CANN's components",
        "It is npu_module_mem.csv, which CANN writes for an NPU capture with --level L2 (profile_memory=True).",
        _columns("device component time_ns reserved_bytes"),
    ),
    "operator_memory": Table("allocations", _MEMORY_DATA, _columns("device name size_bytes allocated_ns released_ns")),
    "collectives": Table(
        "collectives",
        _DEVICE_DATA,
        _columns("step name type group start_ns duration_us transit_us wait_us idle_us size_bytes"),
    ),
    "links": Table(
        "traffic per link",
        "On an NPU, capture with --level L1.",
        _columns(
            "step type group source_rank target_rank transport size_bytes transit_us bandwidth_gb_s",
            integers="source_rank target_rank",
        ),
    ),
    "l2_cache": Table(
        "L2 cache rates",
        "On an NPU, capture with --l2-cache (l2_cache=True) and the text export.",
        _columns("stream task_id name hit_rate victim_rate", integers="stream task_id", reals="hit_rate victim_rate"),
    ),
    "counters": Table(
        "sampled counters",
        "An Ascend capture has them in trace_view.json or its database.",
        _columns("device name metric time_ns value", reals="value"),
    ),
}


def conform(name: str, frame: pd.DataFrame | None = None) -> pd.DataFrame:
    """`frame` as the table `name`: its columns first, typed, NA where absent, and any others after them."""
    frame = pd.DataFrame() if frame is None else frame
    if not frame.index.equals(pd.RangeIndex(len(frame))) or not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(drop=True)
    columns = {
        column: _typed(frame[column] if column in frame else pd.Series(index=frame.index, dtype=dtype), dtype)
        for column, dtype in TABLES[name].columns.items()
    }
    others = {column: frame[column] for column in frame if column not in columns}
    return pd.DataFrame(columns | others, copy=False)


def _typed(column: pd.Series, dtype: object) -> pd.Series:
    """Before version 3, pandas copies a column even to the dtype that it has."""
    if dtype == "category":
        stacks = column.astype(dtype)
        return stacks.cat.rename_categories(stacks.cat.categories.astype(TEXT))
    return as_text(column) if dtype is TEXT else column if column.dtype == dtype else column.astype(dtype)
