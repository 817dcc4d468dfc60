"""The CSV files of torch_npu and msprof as canonical tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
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

# The model id of a kernel that belongs to no model: the largest 32-bit number.
_NO_MODEL = 4294967295
_UNKNOWN_DEVICE = -1  # As torch_npu writes it
# A row with none of these, among rows that have them, is a total that someone added, and would double every sum.
_FILLED_IN_EVERY_ROW = {
    "kernels": ["start_ns", "type", "core"],
    "op_statistic": ["core", "min_us"],
    "step_trace": ["step"],
}


def tables_in(path: Path, encoding: str | None) -> list[str]:
    """Return the names of the tables that a file holds, judged by their headers."""
    # A table that only nearly fits counts too, since reading it names the missing column.
    return _fitting(path, Layout.is_header, encoding) or _fitting(path, Layout.is_nearly_header, encoding)


def _fitting(path: Path, fits: Callable[[Layout, Sequence[str]], bool], encoding: str | None) -> list[str]:
    """Return the name of the first layout that `fits` each of a file's headers."""

    def layouts_for(cells: Sequence[str]) -> Iterator[str]:
        """Return the names of the layouts that fit a row."""
        return (name for name, layout in LAYOUTS.items() if fits(layout, cells))

    headers = read_headers(path, lambda cells: any(layouts_for(cells)), encoding)
    return [next(layouts_for(header)) for header in headers]


def read_table(name: str, path: Path, note: AddNote, encoding: str | None) -> pd.DataFrame:
    """Read a whole file as the table `name`, which is a key of `LAYOUTS`."""
    frame = _without_categoricals(read_coded(name, path, note, encoding))
    if name in TABLES:
        return conform(name, frame)
    return frame


def read_coded(
    name: str, path: Path, note: AddNote, encoding: str | None, only: Collection[str] | None = None
) -> pd.DataFrame:
    """Read a table with at least the columns `only`, or else all. Its text may be categorical."""
    always_filled = _FILLED_IN_EVERY_ROW.get(name, [])
    if only is not None:
        only = {*only, *always_filled}
    frame = read_layout(path, LAYOUTS[name], note, encoding, only)
    if name in TABLES:
        _add_absent_columns(frame, name, only)
    if "device_label" in frame:
        labelled_devices = _device_numbers(frame.pop("device_label"))
        frame["device"] = frame["device"].fillna(labelled_devices)
    if always_filled:
        _refuse_totals_row(frame, always_filled, path)
    if name in _FINISH:
        return _FINISH[name](frame, note)
    return frame


def _add_absent_columns(frame: pd.DataFrame, name: str, only: Collection[str] | None) -> None:
    """Add, as NA, each wanted column that both the table and its layout have, but the file does not."""
    for column, dtype in TABLES[name].columns.items():
        is_wanted = only is None or column in only
        if is_wanted and column in LAYOUTS[name].fields and column not in frame:
            frame[column] = pd.Series(index=frame.index, dtype=dtype)


def _device_numbers(labels: pd.Series) -> pd.Series:
    """Return the number that ends each label such as ``NPU:0``, or NA."""
    digits = recode(labels, _final_digits).array
    by_code = to_series(to_integers(pa.array(digits.categories)))
    return pd.Series(by_code.array.take(digits.codes, allow_fill=True))


def _final_digits(label: str) -> str | None:
    if digits := re.search(r"\d{1,9}$", label):
        return digits[0]
    return None


def _refuse_totals_row(frame: pd.DataFrame, always_filled: list[str], path: Path) -> None:
    """Raise a ReadError if some rows, but not all, have none of these columns filled."""
    is_blank = frame[always_filled].isna().all(axis=1)
    if is_blank.any() and not is_blank.all():
        raise ReadError(
            f"{path}, data row {int(is_blank.idxmax()) + 1}, has times but, unlike the other rows, no "
            f"{always_filled[0]}. If it is a totals row, remove it."
        )


def _without_categoricals(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its categorical columns as plain text. The others are not copied."""
    categoricals = {name: column for name, column in frame.items() if isinstance(column.dtype, pd.CategoricalDtype)}
    texts = dict(zip(categoricals, in_threads(as_text, categoricals.values()), strict=True))
    return pd.DataFrame(dict(frame.items()) | texts, copy=False)


def plain_shapes(shapes: str) -> str | None:
    """Return shapes without the vendor's quotes and line breaks, or None if nothing is left."""
    return "".join(shapes.strip('"').split()) or None


def plain_stack(stack: str) -> str | None:
    """Return a call stack with one frame a line, innermost first, or None if it is empty."""
    return "\n".join(frame.strip().removesuffix(";") for frame in stack.splitlines()) or None


def finish_kernels(kernels: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    """Clean the vendor's cells, and add what the names tell, in place. The text that this sets is categorical."""
    for column in {"input_shapes", "output_shapes"}.intersection(kernels):
        kernels[column] = recode(kernels[column], plain_shapes)
    if "model_id" in kernels:
        has_no_model = (kernels["model_id"] == _NO_MODEL).fillna(False)
        kernels["model_id"] = kernels["model_id"].mask(has_no_model)
    # Kernels that agree in these three columns are classified only once.
    described = kernels[["name", "type", "core"]]
    numbers, first_rows = distinct_rows(column for _, column in described.items())
    classified = _classify(described.iloc[first_rows].astype(TEXT), note)
    for column in ("type", "kind", "category"):
        kernels[column] = coded(classified[column].array, numbers)
    kernels["window"] = 0
    return kernels


def _classify(kernels: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    """Add each kernel's kind and category, and infer its type from its name where none was recorded."""
    has_no_type = kernels["type"].isna()
    if has_no_type.any():
        kernels["type"] = kernels["type"].fillna(map_distinct(kernels["name"], ascend_type))
        if has_no_type.all():
            note(_TYPES_INFERRED)
    return classify(kernels)


def finish_step_trace(steps: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    """Add each step's whole time, and make an unknown device NA."""
    return steps.assign(
        device=steps["device"].mask(steps["device"].isin([_UNKNOWN_DEVICE])),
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


# The last step of reading, for the tables that need one.
_FINISH: dict[str, Callable[[pd.DataFrame, AddNote], pd.DataFrame]] = {
    "kernels": finish_kernels,
    "step_trace": finish_step_trace,
    "operators": _finish_operators,
    "tasks": _tasks_as_kernels,
}
