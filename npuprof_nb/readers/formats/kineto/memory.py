"""The memory tables, from the ``[memory]`` events of a Kineto trace."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.trace_table import integers

ARGUMENTS = ["Bytes", "Addr", "Device Type", "Device Id", "Total Allocated", "Total Reserved"]


def memory_tables(marks: pd.DataFrame, events: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each mark is one allocation or release. Those in host memory have the component ``CPU`` and no device."""
    marks = marks.sort_values("start_ns", kind="stable", ignore_index=True)
    on_host = integers(marks["Device Type"]).isin([0])
    device, size, time = (
        integers(marks["Device Id"]).mask(on_host),
        integers(marks["Bytes"]).fillna(0),
        marks["start_ns"],
    )
    memory = pd.DataFrame(
        {
            "device": device,
            "component": on_host.map({True: "CPU", False: "PyTorch"}),
            "time_ns": time,
            "allocated_bytes": integers(marks["Total Allocated"]),
            "reserved_bytes": integers(marks["Total Reserved"]).mask(on_host),
        }
    )
    address = [device.fillna(-1), integers(marks["Addr"])]
    released_next = (size.groupby(address).shift(-1) < 0).fillna(False)
    allocated_before = (size.groupby(address).shift(1) > 0).fillna(False)
    operator = host_events.enclosing(host_events.of_kind(events, "operator"), marks)
    blocks = pd.DataFrame(
        {
            "device": device,
            "name": operator.map(events["name"]).where(size > 0),
            "size_bytes": size.abs(),
            "allocated_ns": time.where(size > 0),
            "released_ns": time.groupby(address).shift(-1).where(released_next).where(size > 0, time),
        }
    )
    return {"memory": memory, "operator_memory": blocks[(size > 0) | ((size < 0) & ~allocated_before)]}
