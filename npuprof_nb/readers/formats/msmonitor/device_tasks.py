"""The monitor's kernels and collectives as one table, in which no time counts twice."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import TEXT, Flags, distinct_rows, map_distinct
from npuprof_nb.model.families import FUSED_COMMUNICATION
from npuprof_nb.model.kinds import is_of_the_library
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.timelines import covered_ns, spans
from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.build.groups import group_id
from npuprof_nb.readers.build.impossible_times import task_faults
from npuprof_nb.readers.build.kernel_names import ascend_type, classify
from npuprof_nb.readers.formats.msmonitor.records import Records

COLLECTIVE_CORE = "COMMUNICATION"
# The profiler's word for each of the runtime's types of task, where that is more than dropping the prefix.
_CORES = {"AICORE": "AI_CORE", "AIVEC": "AI_VECTOR_CORE", "SIMT": "AI_VECTOR_CORE", "AICPU": "AI_CPU"}
_BINARYS_NAME = re.compile(r"([A-Z][A-Za-z0-9]+)_.*")  # MatMulV2_ND_ND_FP16_FP16_false_true_all_98513
_COLUMNS = ["name", "device", "stream", "start_ns", "duration_us", "correlation"]
_UNNAMED = "(unnamed)"


def device_tasks(records: Records, note: AddNote) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the classified tasks in order of time, each with its `correlation`, and the table ``left_out``."""
    tasks = _described(records, note)
    reasons = task_faults(tasks, ["name", "device", "stream", "correlation", "core"])
    sound = classify(tasks[reasons.isna()].sort_values("start_ns", kind="stable", ignore_index=True))
    is_part = _is_part_of_a_collective(sound)
    by_reason = left_out.totals(
        (reasons, tasks["duration_us"]),
        _all_for(left_out.COLLECTIVE_PARTS, sound[is_part]),
        _all_for(left_out.ANNOTATIONS, records.device_marks),
        _all_for(left_out.UNKNOWN_KIND, records.unknown),
    )
    table = left_out.as_table(by_reason)
    left_out.note_damage(table, note)
    return sound[~is_part].reset_index(drop=True), table


def _all_for(reason: str, tasks: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return tasks that are left out for one reason, as `left_out.totals` takes them."""
    return pd.Series(reason, index=tasks.index, dtype=TEXT), tasks["duration_us"]


def _described(records: Records, note: AddNote) -> pd.DataFrame:
    """Return the kernels and the collectives together, each with a name, a type and a core."""
    tasks = records.kernels[_COLUMNS].assign(core=map_distinct(records.kernels["task_type"], _core))
    if len(collectives := records.collectives):
        collectives = collectives[[*_COLUMNS, "data_type", "element_count", "algorithm"]].assign(
            core=pd.Series(COLLECTIVE_CORE, index=collectives.index, dtype=TEXT),
            group=map_distinct(collectives["group_name"], group_id),
        )
        tasks = pd.concat([tasks, collectives], ignore_index=True) if len(tasks) else collectives
    has_no_name = tasks["name"].fillna("") == ""
    if count := has_no_name.sum():
        text = tr_count(
            count, "{count:,} kernel or collective lacks its name.", "{count:,} kernels or collectives lack their name."
        )
        note(Note("fields_missing", text))
    if count := tasks["device"].isna().sum():
        text = tr_count(
            count,
            "{count:,} kernel or collective lacks its device.",
            "{count:,} kernels or collectives lack their device.",
        )
        note(Note("fields_missing", text))
    tasks["name"] = tasks["name"].mask(has_no_name, _UNNAMED)
    if len(devices := tasks["device"].dropna().unique()) == 1:
        tasks["device"] = tasks["device"].fillna(devices[0])
    return tasks.assign(type=map_distinct(tasks["name"], _operator_type))


def _core(task_type: str) -> str | None:
    bare = task_type.removeprefix("KERNEL_")
    return _CORES.get(bare, bare) or None


def _operator_type(name: str) -> str:
    """Return the operator type in a kernel's name, or else the name."""
    if spelt := ascend_type(name):
        return spelt
    if match := _BINARYS_NAME.fullmatch(name):
        return match[1]
    return name


def _is_part_of_a_collective(tasks: pd.DataFrame) -> Flags:
    """Tell which kernels only carry out a collective that has its own record.

    Such a kernel runs during the collective, and either has a name of HCCL's or is on the collective's stream.
    """
    is_collective = tasks["core"].isin([COLLECTIVE_CORE]).to_numpy(bool)
    if not is_collective.any():
        return is_collective
    is_plain_kernel = ~is_collective & ~tasks["category"].isin([FUSED_COMMUNICATION]).to_numpy(bool)
    by_name = _during(tasks, is_plain_kernel & is_of_the_library(tasks).to_numpy(bool), is_collective, ["device"])
    has_stream = tasks["stream"].notna().to_numpy(bool)
    return by_name | _during(tasks, is_plain_kernel & has_stream, is_collective, ["device", "stream"])


def _during(tasks: pd.DataFrame, is_asked: Flags, is_collective: Flags, shared: list[str]) -> Flags:
    """Tell which of the tasks asked about lie mostly within collectives that agree with them in some columns."""
    places, _ = distinct_rows(tasks[column] for column in shared)
    times = tasks[["start_ns", "duration_us"]]
    is_during = np.zeros(len(tasks), bool)
    for place in np.intersect1d(places[is_asked], places[is_collective]):
        asked = is_asked & (places == place)
        start, end = spans(times[asked])
        is_during[asked] = 2 * covered_ns(times[is_collective & (places == place)], start, end) > end - start
    return is_during
