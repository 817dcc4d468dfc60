"""The CSV files of torch_npu and msprof as canonical tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import TEXT, as_text, coded, distinct_rows, map_distinct, recode, to_series
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.readers.build.kernel_names import ascend_type, classify
from npuprof_nb.readers.decode.layouts import Layout, read_layout
from npuprof_nb.readers.decode.numbers import to_integers
from npuprof_nb.readers.decode.sheet import read_headers
from npuprof_nb.readers.formats.ascend.csv_layouts import LAYOUTS
from npuprof_nb.support.threads import in_threads

_TYPES_INFERRED = Note(
    "types_inferred",
    "Kernel types were not recorded, and are inferred from the kernels' names. --level L1 records them.",
)
# The device tasks that are kernels, as against events, copies and the like.
KERNEL_TASKS = r"AI_?CORE|AI_VECTOR_CORE|MIX_AI[CV]|AI_?CPU|DSA(_SQE)?|KERNEL_\w+"

_NO_MODEL = 4294967295
# A row with none of these, among rows that have them, is a total that someone added, and would double every sum.
_FILLED_IN_EVERY_ROW = {
    "kernels": ["start_ns", "type", "core"],
    "op_statistic": ["core", "min_us"],
    "step_trace": ["step"],
}


def tables_in(path: Path, encoding: str | None) -> list[str]:
    """Which tables a file holds, judged by their headers."""
    # Reading a table that only nearly fits names the missing column.
    return _fitting(path, Layout.is_header, encoding) or _fitting(path, Layout.is_nearly_header, encoding)


def _fitting(path: Path, fits: Callable[[Layout, Sequence[str]], bool], encoding: str | None) -> list[str]:
    headers = read_headers(path, lambda cells: any(fits(layout, cells) for layout in LAYOUTS.values()), encoding)
    return [next(name for name, layout in LAYOUTS.items() if fits(layout, header)) for header in headers]


def read_table(name: str, path: Path, note: AddNote, encoding: str | None) -> pd.DataFrame:
    frame = _spelt_out(read_coded(name, path, note, encoding))
    return conform(name, frame) if name in TABLES else frame


def read_coded(
    name: str, path: Path, note: AddNote, encoding: str | None, only: Collection[str] | None = None
) -> pd.DataFrame:
    """A table whose text may be categorical, with at least the columns `only`, or else all."""
    telling = _FILLED_IN_EVERY_ROW.get(name, [])
    frame = read_layout(path, LAYOUTS[name], note, encoding, None if only is None else {*only, *telling})
    for column, dtype in TABLES[name].columns.items() if name in TABLES else ():
        if column not in frame and column in LAYOUTS[name].fields and (only is None or column in {*only, *telling}):
            frame[column] = pd.Series(index=frame.index, dtype=dtype)
    if "device_label" in frame:
        numbers = recode(frame.pop("device_label"), lambda label: "".join(re.findall(r"\d{1,9}$", label)) or None).array
        devices = to_series(to_integers(pa.array(numbers.categories))).array.take(numbers.codes, allow_fill=True)
        frame["device"] = frame["device"].fillna(pd.Series(devices))
    if telling:
        blank = frame[telling].isna().all(axis=1)
        if blank.any() and not blank.all():
            raise ReadError(
                f"{path}, data row {int(blank.idxmax()) + 1}, has times but, unlike the other rows, no "
                f"{telling[0]}. If it is a totals row, remove it."
            )
    return _FINISH[name](frame, note) if name in _FINISH else frame


def _spelt_out(frame: pd.DataFrame) -> pd.DataFrame:
    texts = {name: column for name, column in frame.items() if isinstance(column.dtype, pd.CategoricalDtype)}
    spelt = dict(zip(texts, in_threads(as_text, texts.values()), strict=True))
    return pd.DataFrame(dict(frame.items()) | spelt, copy=False)


def plain_shapes(shapes: str) -> str | None:
    """Shapes without the vendor's quotes and line breaks."""
    return "".join(shapes.strip('"').split()) or None


def plain_stack(stack: str) -> str | None:
    """One frame a line, innermost first."""
    return "\n".join(frame.strip().removesuffix(";") for frame in stack.splitlines()) or None


def finish_kernels(kernels: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    """Clean the vendor's cells, and add what the names tell. The columns that this sets are categorical."""
    for column in {"input_shapes", "output_shapes"}.intersection(kernels):
        kernels[column] = recode(kernels[column], plain_shapes)
    if "model_id" in kernels:
        kernels["model_id"] = kernels["model_id"].mask((kernels["model_id"] == _NO_MODEL).fillna(False))
    telling = kernels[["name", "type", "core"]]
    numbers, first = distinct_rows(column for _, column in telling.items())
    distinct = telling.iloc[first].astype(TEXT)
    if (untyped := distinct["type"].isna()).any():
        distinct["type"] = distinct["type"].fillna(map_distinct(distinct["name"], ascend_type))
        if untyped.all():
            note(_TYPES_INFERRED)
    distinct = classify(distinct)
    for column in ("type", "kind", "category"):
        kernels[column] = coded(distinct[column].array, numbers)
    kernels["window"] = 0
    return kernels


def finish_step_trace(steps: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    return steps.assign(
        device=steps["device"].mask(steps["device"].isin([-1])),  # torch_npu's word for "unknown"
        step_us=steps["computing_us"] + steps["exposed_communication_us"] + steps["free_us"],
    )


def _finish_operators(operators: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    return operators.assign(
        input_shapes=recode(operators["input_shapes"], plain_shapes),
        call_stack=recode(operators["call_stack"], plain_stack),
    )


def _tasks_as_kernels(tasks: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    note(
        Note("kernels_from_task_time", "The kernels come from task_time, which has no shapes, counters or collectives.")
    )
    is_kernel = as_text(tasks["core"]).str.fullmatch(KERNEL_TASKS).fillna(False)
    return finish_kernels(conform("kernels", tasks[is_kernel]), note)


_FINISH: dict[str, Callable[[pd.DataFrame, AddNote], pd.DataFrame]] = {
    "kernels": finish_kernels,
    "step_trace": finish_step_trace,
    "operators": _finish_operators,
    "tasks": _tasks_as_kernels,
}
