"""GPU kernels joined to the host through correlation ids, which Kineto and Nsight share."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.model.notes import AddNote, ran_in_a_graph
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.kernel_names import classify, function_name


def link_kernels(tasks: pd.DataFrame, events: pd.DataFrame, note: AddNote) -> tuple[pd.DataFrame, pd.Series]:
    """Return the kernels table, and the id of the call that launched each kernel.

    `tasks` has the kernels' own columns, `correlation` and `is_copy`. Shapes are those of the operator around the call.
    """
    tasks = tasks.sort_values("start_ns", kind="stable", ignore_index=True)
    calls = _launching_calls(events, tasks.pop("correlation"))
    shapes = events.set_index("id").filter(["input_shapes", "input_dtypes"]).reindex(calls["operator"])
    if replayed := int(calls["name"].str.contains("GraphLaunch", regex=False).sum()):
        note(ran_in_a_graph(replayed))
    if calls["collective"].notna().any():
        tasks["collective"] = calls["collective"].astype(TEXT).fillna(tasks.get("collective", pd.NA))
    copies = tasks.pop("is_copy")
    kernels = pd.concat([tasks, shapes.reset_index(drop=True)], axis=1).assign(
        type=map_distinct(tasks["name"], function_name),
        step=host_events.launching_step(events, calls["id"]),
        window=0,
    )
    return classify(kernels, copies=copies), calls["id"]


def _launching_calls(events: pd.DataFrame, correlations: pd.Series) -> pd.DataFrame:
    """Return a row for each correlation id, which is NA where no runtime call has it.

    Its columns are the call's `id` and `name`, the id of the `operator` around it, and the name of its `collective`.
    """
    calls = events[events["kind"] == "runtime"].dropna(subset="correlation").drop_duplicates("correlation")
    operator = host_events.enclosing(host_events.of_kind(events, "operator"), calls)
    # NCCL runs all-to-all with its send and receive kernel. PyTorch's range around the call tells which it is.
    nccl_range = host_events.enclosing(events[events["name"].str.startswith("nccl:")], calls)
    calls = calls[["correlation", "id", "name"]].assign(operator=operator, collective=nccl_range.map(events["name"]))
    return calls.set_index("correlation").reindex(correlations).reset_index(drop=True)
