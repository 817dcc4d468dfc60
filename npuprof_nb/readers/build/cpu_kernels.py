"""Operator calls as kernels, for a backend that has no device."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import as_text
from npuprof_nb.model.timelines import INCLUSIVE
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.kernel_names import classify


def operators_as_kernels(events: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return a kernels table for the CPU, and the id of the event that each row stands for.

    Each operator call stands in for a kernel, with its self time. Gloo's ranges are communication.
    """
    is_call = (events["kind"] == "operator") | events["name"].str.startswith("gloo:")
    calls = events[is_call].reset_index(drop=True)
    inputs = {name: as_text(column) for name, column in calls.filter(like="input_").items()}
    kernels = calls[["name", "start_ns"]].assign(
        **inputs,
        step=host_events.launching_step(events, calls["id"]),
        stream=calls["thread"],
        type=calls["name"],
        duration_us=host_events.self_time_us(calls),
        window=0,
    )
    kernels[INCLUSIVE] = calls["duration_us"]
    return classify(kernels), calls["id"]
