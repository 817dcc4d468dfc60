"""The monitor's calls and marks as events, and the call that launched each of the device's tasks."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import TEXT
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.formats.msmonitor.records import Records

_COLUMNS = ["name", "process", "thread", "start_ns", "duration_us"]


def read_events(records: Records, note: AddNote) -> pd.DataFrame:
    """Return the events table with a column `correlation`. The marks of steps are still ranges in it."""
    calls = records.calls[[*_COLUMNS, "level", "correlation"]].assign(kind="runtime")
    shares_its_start = calls["start_ns"].duplicated(keep=False)
    calls = calls.drop(calls.index[shares_its_start][calls[shares_its_start].duplicated()])  # As API and as NodeAPI
    marks = records.host_marks
    ranges = marks[[*_COLUMNS, "domain"]].assign(
        kind=marks["domain"].isin(["Module"]).map({True: "module", False: "range"})
    )
    raw = pd.concat([part.astype({"kind": TEXT}) for part in (calls, ranges)], ignore_index=True)
    return host_events.checked_events(raw.fillna({"process": 0, "thread": 0}), note)


def launchers(tasks: pd.DataFrame, events: pd.DataFrame) -> pd.Series:
    """Return for each task the id of the call that launched it, or NA.

    Only calls at the node level count: any call carries its thread's latest id, even one that launches nothing. A
    graph's kernels keep the id of their capture in each replay, so tasks that recur with one id get no launch.
    """
    calls = events.loc[
        events["level"].isin(["node"]) & (events["correlation"] > 0).fillna(False), ["correlation", "id"]
    ]
    id_by_correlation = calls.drop_duplicates("correlation").set_index("correlation")["id"]
    ids = id_by_correlation.reindex(tasks["correlation"]).set_axis(tasks.index)
    return ids.mask(tasks.duplicated(["correlation", "name"], keep=False))
