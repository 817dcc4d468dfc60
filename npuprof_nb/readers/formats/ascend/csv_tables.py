"""The CSV files of torch_npu and msprof as canonical tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from npuprof_nb.errors import ReadError
from npuprof_nb.model.columns import (
    TEXT,
    as_text,
    coded,
    distinct_rows,
    map_distinct,
    recode,
    to_series,
    typed_frame,
    values_of,
)
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.tables import TABLES, conform
from npuprof_nb.readers.build.kernel_names import ascend_type, classify
from npuprof_nb.readers.decode.faulty_rows import matching
from npuprof_nb.readers.decode.layouts import Layout, header_key, read_layout
from npuprof_nb.readers.decode.numbers import to_integers
from npuprof_nb.readers.decode.set_aside import SetAside
from npuprof_nb.readers.decode.sheet import read_headers
from npuprof_nb.readers.formats.ascend.csv_layouts import KERNEL_TASKS, LAYOUTS
from npuprof_nb.support.threads import in_threads

_TYPES_INFERRED = Note(
    "types_inferred",
    translatable("Kernel types were not recorded, and are inferred from the kernels' names. --level L1 records them."),
)
# The other tasks that are known to do no work of their own, and the copies, which the vendor counts as no kernels.
_IDLE_TASKS = r"(?i).*(EVENT|NOTIFY|WAIT|RECORD|PROFIL|PLACE_?HOLDER|LABEL|MODEL_|STREAM_|MAINT|MEM_?CPY|_VALUE|NOP).*"

# The model id of a kernel that belongs to no model: the largest 32-bit number.
_NO_MODEL = 4294967295
_UNKNOWN_DEVICE = -1  # As torch_npu writes it
# What a kernel's kind and category are judged from.
_DESCRIBING_COLUMNS = ("name", "type", "core")
# With these columns, a table of step times is that of the vendor's cluster tool.
_CLUSTER_COLUMNS = {"type", "index"}


@dataclass(frozen=True)
class LeftOut:
    """A row of the table ``left_out``."""

    reason: str
    effect: str
    count: int
    total_us: float | None = None


AddLeftOut = Callable[[LeftOut], None]


def _ignore(rows: LeftOut) -> None:
    """Stand in where nobody asks what was left out."""


def tables_in(path: Path, encoding: str | None) -> list[str]:
    """Return the names of the tables that a file holds, judged by their headers. A cluster's table is refused."""
    # A table that only nearly fits counts too, since reading it names the missing column.
    return _fitting(path, Layout.is_header, encoding) or _fitting(path, Layout.is_nearly_header, encoding)


def _fitting(path: Path, fits: Callable[[Layout, Sequence[str]], bool], encoding: str | None) -> list[str]:
    """Return the name of the first layout that `fits` each of a file's headers."""

    def layouts_for(cells: Sequence[str]) -> Iterator[str]:
        """Return the names of the layouts that fit a row."""
        return (name for name, layout in LAYOUTS.items() if fits(layout, cells))

    headers = read_headers(path, lambda cells: any(layouts_for(cells)), encoding)
    names = [next(layouts_for(header)) for header in headers]
    if names == ["step_trace"]:
        _refuse_a_clusters_table(path, headers[0])
    return names


def _refuse_a_clusters_table(path: Path, columns: Collection[str]) -> None:
    """Raise a ReadError if these are the columns of cluster_step_trace_time.csv, whose rows are ranks and stages."""
    if _CLUSTER_COLUMNS.issubset(map(header_key, columns)):
        raise ReadError(
            f"{path} holds the step times of a whole job, with rows for its ranks and stages, and not one profile. "
            "Open it with load_cluster (npuprof cluster)."
        )


def read_table(
    name: str, path: Path, note: AddNote, encoding: str | None, *, left_out: AddLeftOut = _ignore
) -> pd.DataFrame:
    """Read a whole file as the table `name`, which is a key of `LAYOUTS`."""
    frame = read_coded(name, path, note, encoding, left_out=left_out)
    if name == "step_trace":  # It is whole already.
        return frame
    frame = _without_categoricals(frame)
    if name in TABLES:
        return conform(name, frame)
    return frame


def read_coded(
    name: str,
    path: Path,
    note: AddNote,
    encoding: str | None,
    only: Collection[str] | None = None,
    *,
    left_out: AddLeftOut = _ignore,
) -> pd.DataFrame:
    """Read a table with at least the columns `only`, or else all. Its text may be categorical.

    `left_out` is told of the rows that the file has and the table does not.
    """
    if only is not None and name == "kernels":
        only = {*only, *_DESCRIBING_COLUMNS}
    frame = read_layout(path, LAYOUTS[name], note, encoding, only, lambda rows: left_out(_as_left_out(rows)))
    if name == "step_trace":
        _refuse_a_clusters_table(path, frame.columns)
        _refuse_ambiguous_steps(path, frame)
        return finish_step_trace(frame)
    if name in TABLES:
        _add_absent_columns(frame, name, only)
    if "device_label" in frame:
        labelled_devices = _device_numbers(frame.pop("device_label"))
        frame["device"] = frame["device"].fillna(labelled_devices)
    if name == "tasks":
        return _tasks_as_kernels(frame, note, left_out)
    if name in _FINISH:
        return _FINISH[name](frame, note)
    return frame


def _as_left_out(rows: SetAside) -> LeftOut:
    if rows.reason.may_be_work:
        return LeftOut(rows.reason.value, "lost", rows.count)
    return LeftOut(rows.reason.value, "none", rows.count)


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


def _refuse_ambiguous_steps(path: Path, steps: pd.DataFrame) -> None:
    """Raise a ReadError if a device has two rows for one step. Rows that are alike were set aside before."""
    if "step" not in steps:
        return
    _, first_rows = distinct_rows(steps[column] for column in ("step", "device") if column in steps)
    is_again = ~steps["step"].array.isna()
    is_again[first_rows] = False
    if is_again.any():
        raise ReadError(
            f"{path} has step {steps['step'][is_again].iloc[0]} of one device more than once, with different times. "
            "If files were joined, keep the rows of one."
        )


def _without_categoricals(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its categorical columns as plain text. The others are not copied."""
    columns = dict(frame.items())
    categoricals = {name: column for name, column in columns.items() if isinstance(column.dtype, pd.CategoricalDtype)}
    texts = dict(zip(categoricals, in_threads(as_text, categoricals.values()), strict=True))
    return pd.DataFrame(columns | texts, index=frame.index, copy=False)


def _without_categorical(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_text(column)
    return column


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
    described = kernels[list(_DESCRIBING_COLUMNS)]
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
            note(_TYPES_INFERRED.rewritten(tr))
    return classify(kernels)


def finish_step_trace(steps: pd.DataFrame) -> pd.DataFrame:
    """Return the whole table ``step_trace``, with each step's whole time, and with NA for an unknown device."""
    columns = {name: values_of(_without_categorical(column)) for name, column in steps.items()}
    columns["step_us"] = columns["computing_us"] + columns["exposed_communication_us"] + columns["free_us"]
    if "device" in columns:
        device = steps["device"].to_numpy("int64", na_value=_UNKNOWN_DEVICE, copy=True)
        columns["device"] = pd.arrays.IntegerArray(device, device == _UNKNOWN_DEVICE)
    return typed_frame(columns, TABLES["step_trace"].columns, len(steps))


def _finish_operators(operators: pd.DataFrame, note: AddNote) -> pd.DataFrame:
    return operators.assign(
        input_shapes=recode(operators["input_shapes"], plain_shapes),
        call_stack=recode(operators["call_stack"], plain_stack),
    )


def _tasks_as_kernels(tasks: pd.DataFrame, note: AddNote, left_out: AddLeftOut) -> pd.DataFrame:
    """Return the tasks that are kernels, and count the others by their type."""
    text = tr("The kernels come from task_time, which has no shapes, counters or collectives.")
    note(Note("kernels_from_task_time", text))
    tasks = conform("kernels", tasks)
    is_kernel = matching(tasks["core"], KERNEL_TASKS)
    others = tasks[~is_kernel]
    for task_type, durations in others["duration_us"].groupby(others["core"].fillna("unknown")):
        effect = "none" if re.fullmatch(_IDLE_TASKS, task_type) else "lost"
        left_out(LeftOut(f"{task_type} tasks", effect, len(durations), durations.sum()))
    return finish_kernels(tasks[is_kernel].reset_index(drop=True), note)


# The last step of reading, for the tables that need one.
_FINISH: dict[str, Callable[[pd.DataFrame, AddNote], pd.DataFrame]] = {
    "kernels": finish_kernels,
    "operators": _finish_operators,
}
