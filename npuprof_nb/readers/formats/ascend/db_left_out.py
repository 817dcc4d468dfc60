"""Why each of the other rows of an Ascend database's TASK table is not a kernel."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.readers.build import left_out
from npuprof_nb.readers.decode.database import Database, Lookup
from npuprof_nb.readers.formats.ascend import task_types
from npuprof_nb.readers.formats.ascend.task_types import beside, overlaps

_TABLES_OF_PARTS = ("COMMUNICATION_TASK_INFO", "COMMUNICATION_SCHEDULE_TASK_INFO")
_PLACE_IN_A_STREAM = ["deviceId", "streamId", "taskId"]


def reasons(database: Database, strings: Lookup, runs: pd.DataFrame, tasks: pd.DataFrame) -> pd.Series:
    """Return the reason for each of the `runs` that have no description as a kernel. `tasks` are those that are kept.

    A kernel or a collective that runs as sub-tasks has one more run around them, with the type of a kernel.
    """
    sort = task_types.sorts(strings(runs["taskType"]))
    could_wrap = sort.isin([task_types.KERNEL, task_types.WRAPPER])
    is_collective = tasks["taskType"].isin(["COMMUNICATION"])
    collectives, kernels = tasks[is_collective], tasks[~is_collective]

    listed = pd.concat([database.read(table, "globalTaskId")["globalTaskId"] for table in _TABLES_OF_PARTS])
    is_transfer = runs["globalTaskId"].isin(listed.dropna()) | sort.isin([task_types.TRANSFER])
    shares_a_connection = runs["connectionId"].isin(collectives["connectionId"].dropna())
    wrapping = runs.loc[could_wrap, _PLACE_IN_A_STREAM]
    has_a_kernels_place = pd.MultiIndex.from_frame(wrapping).isin(pd.MultiIndex.from_frame(kernels[_PLACE_IN_A_STREAM]))
    is_around_a_kernel = pd.Series(has_a_kernels_place, wrapping.index).reindex(runs.index, fill_value=False)
    is_a_mark = runs["connectionId"].isin(database.read("MSTX_EVENTS", "connectionId")["connectionId"].dropna())
    cases = [
        (left_out.COLLECTIVE_PARTS, beside(runs, is_transfer | shares_a_connection, collectives)),
        (left_out.WRAPPERS, overlaps(runs, is_around_a_kernel, kernels)),
        (left_out.NO_COLLECTIVE, is_transfer),
        (left_out.CONTROL, sort.isin([task_types.CONTROL])),
        (left_out.COPIES, sort.isin([task_types.COPY])),
        (left_out.UNDESCRIBED, could_wrap),
        (left_out.ANNOTATIONS, is_a_mark),
        (left_out.UNKNOWN_KIND, ~could_wrap),
    ]
    return left_out.first_reason(runs.index, cases)
