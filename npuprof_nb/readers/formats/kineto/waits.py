"""The ``cuda_sync`` events, which say on which streams a call waited. They are there only if they were enabled."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.readers.build.wait_calls import wait_calls
from npuprof_nb.readers.decode.trace_table import Trace, integer_column

# The argument for each column that `wait_calls` takes
ARGUMENTS = {
    "correlation": "correlation",
    "device": "device",
    "stream": "stream",
    "record_stream": "wait_on_stream",
    "record_correlation": "wait_on_cuda_event_record_corr_id",
}


def read(trace: Trace, events: pd.DataFrame) -> pd.DataFrame | None:
    """Return the table ``wait_calls``, or None if the trace has no such events."""
    is_sync = trace.spans["cat"].isin(["cuda_sync"])
    if not is_sync.any():
        return None
    spans = trace.spans[is_sync]
    return wait_calls(pd.DataFrame({column: integer_column(spans[name]) for column, name in ARGUMENTS.items()}), events)
