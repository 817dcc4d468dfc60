"""The memory tables, from the ``[memory]`` events of a Kineto trace."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.trace_table import integer_column

ARGUMENTS = ["Bytes", "Addr", "Device Type", "Device Id", "Total Allocated", "Total Reserved"]
_CPU = 0  # As a "Device Type"


def memory_tables(marks: pd.DataFrame, events: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the tables ``memory`` and ``operator_memory``, from marks that are each one allocation or release.

    Those in host memory have the component ``CPU`` and no device.
    """
    marks = marks.sort_values("start_ns", kind="stable", ignore_index=True)
    on_host = integer_column(marks["Device Type"]).isin([_CPU])
    device = integer_column(marks["Device Id"]).mask(on_host)
    memory = pd.DataFrame(
        {
            "device": device,
            "component": on_host.map({True: "CPU", False: "PyTorch"}),
            "time_ns": marks["start_ns"],
            "allocated_bytes": integer_column(marks["Total Allocated"]),
            "reserved_bytes": integer_column(marks["Total Reserved"]).mask(on_host),
        }
    )
    return {"memory": memory, "operator_memory": _blocks(marks, device, events)}


def _blocks(marks: pd.DataFrame, device: pd.Series, events: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each allocation, and one for each release of a block whose allocation was not recorded."""
    time = marks["start_ns"]
    size = integer_column(marks["Bytes"]).fillna(0)
    allocates = size > 0
    address = [device.fillna(-1), integer_column(marks["Addr"])]
    released_next = (size.groupby(address).shift(-1) < 0).fillna(False)
    allocated_before = (size.groupby(address).shift(1) > 0).fillna(False)
    next_release = time.groupby(address).shift(-1).where(released_next)
    operator = host_events.enclosing(host_events.of_kind(events, "operator"), marks)
    blocks = pd.DataFrame(
        {
            "device": device,
            "name": operator.map(events["name"]).where(allocates),
            "size_bytes": size.abs(),
            "allocated_ns": time.where(allocates),
            "released_ns": next_release.where(allocates, time),
        }
    )
    is_lone_release = (size < 0) & ~allocated_before
    return blocks[allocates | is_lone_release]
