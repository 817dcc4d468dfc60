"""GPU kernels joined to the host through correlation ids, which Kineto and Nsight share."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.ancestry import positions
from npuprof_nb.model.columns import TEXT, as_text, map_distinct
from npuprof_nb.model.language import tr_count
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote, Note, ran_in_a_graph
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.correlation import possible_launches
from npuprof_nb.readers.build.kernel_names import classify, function_name


def link_kernels(tasks: pd.DataFrame, events: pd.DataFrame, note: AddNote) -> tuple[pd.DataFrame, pd.Series]:
    """Return the kernels table, and the id of the call that launched each kernel.

    `tasks` has the kernels' own columns, `correlation` and `is_copy`. Shapes are those of the operator around the call.
    """
    tasks = _in_order(tasks)
    runtime_calls = events.take(np.flatnonzero(among(events["kind"], ["runtime"]))).dropna(subset="correlation")
    pairs = possible_launches(tasks, runtime_calls)
    is_ambiguous = pairs["task"].duplicated(keep=False)
    if ambiguous := pairs.loc[is_ambiguous, "task"].nunique():
        text = tr_count(
            ambiguous,
            "The trace merges processes whose correlation ids collide, so the launch and the module of "
            "{count:,} kernel are unknown. Load each process's own trace.",
            "The trace merges processes whose correlation ids collide, so the launch and the module of "
            "{count:,} kernels are unknown. Load each process's own trace.",
        )
        note(Note("launches_ambiguous", text))
    launchers = pairs[~is_ambiguous].set_index("task")["id"].reindex(tasks.index)
    calls = _launching_calls(events, runtime_calls, launchers)
    shapes = events.filter(["input_shapes", "input_dtypes", "input_values"]).reindex(positions(calls["operator"]))
    shapes = pd.DataFrame({name: as_text(column) for name, column in shapes.items()}, index=shapes.index)
    if replayed := int(calls["name"].str.contains("GraphLaunch", regex=False).sum()):
        note(ran_in_a_graph(replayed))
    if calls["collective"].notna().any():
        tasks["collective"] = calls["collective"].astype(TEXT).fillna(tasks.get("collective", pd.NA))
    steps = _agreed_steps(events, pairs).reindex(tasks.index)
    return _described(pd.concat([tasks, shapes.reset_index(drop=True)], axis=1).assign(step=steps)), calls["id"]


def unlinked_kernels(tasks: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels table that `link_kernels` would, without the columns that come from the host."""
    return _described(_in_order(tasks))


def _in_order(tasks: pd.DataFrame) -> pd.DataFrame:
    return tasks.sort_values("start_ns", kind="stable", ignore_index=True)


def _described(tasks: pd.DataFrame) -> pd.DataFrame:
    """Return the tasks as kernels, with what their names tell."""
    kernels = tasks.drop(columns=["is_copy", "correlation"])
    kernels = kernels.assign(name=as_text(tasks["name"]), type=map_distinct(tasks["name"], function_name), window=0)
    return classify(kernels, copies=tasks["is_copy"])


def _agreed_steps(events: pd.DataFrame, pairs: pd.DataFrame) -> pd.Series:
    """Return the step of each task, by its row, if all the calls that may have launched it lie in the same one."""
    steps = host_events.launching_step(events, pairs["id"]).set_axis(pairs["task"])
    if steps.index.is_unique:
        return steps
    by_task = steps.groupby(level=0)
    return by_task.first().where(by_task.nunique(dropna=False) == 1)


def _launching_calls(events: pd.DataFrame, calls: pd.DataFrame, launchers: pd.Series) -> pd.DataFrame:
    """Return a row for each of the ids of calls in `launchers`, which is NA where the id is.

    Its columns are the call's `id` and `name`, the id of the `operator` around it, and the name of its `collective`.
    """
    calls = calls[calls["id"].isin(launchers)]
    operator = host_events.enclosing(host_events.of_kind(events, "operator"), calls)
    # NCCL runs all-to-all with its send and receive kernel. PyTorch's range around the call tells which it is.
    nccl_range = host_events.enclosing(events.take(np.flatnonzero(events["name"].str.startswith("nccl:"))), calls)
    calls = calls[["id", "name"]].assign(
        operator=operator, collective=events["name"].array.take(positions(nccl_range), allow_fill=True)
    )
    return calls.set_axis(calls["id"].array).reindex(launchers.array).reset_index(drop=True)
