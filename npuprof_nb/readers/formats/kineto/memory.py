"""The memory tables, from the ``[memory]`` and ``[OutOfMemory]`` events of a Kineto trace."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.trace_table import integer_column

ARGUMENTS = ["Bytes", "Addr", "Device Type", "Device Id", "Total Allocated", "Total Reserved"]
_CPU = 0  # As a "Device Type"


def memory_tables(marks: pd.DataFrame, events: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the tables ``memory`` and ``operator_memory``, from marks that are each one allocation or release.

    Those in host memory have the component ``CPU`` and no device, and cover only what the capture itself allocated.
    PyTorch follows host memory only while it profiles. So its own total, and the size that it gives for an older
    block, may be of blocks from an earlier capture that are long gone.
    """
    marks = marks.sort_values("start_ns", kind="stable", ignore_index=True)
    on_host = integer_column(marks["Device Type"]).isin([_CPU])
    device = integer_column(marks["Device Id"]).mask(on_host)
    changes = _changes(marks, device)
    host_total = changes["growth"].where(on_host, 0).cumsum()
    memory = pd.DataFrame(
        {
            "device": device,
            "component": on_host.map({True: "CPU", False: "PyTorch"}),
            "time_ns": marks["start_ns"],
            "allocated_bytes": integer_column(marks["Total Allocated"]).mask(on_host, host_total),
            "reserved_bytes": integer_column(marks["Total Reserved"]).mask(on_host),
        }
    )
    return {"memory": memory, "operator_memory": _blocks(marks, changes, on_host, events)}


def failures(marks: pd.DataFrame) -> pd.DataFrame:
    """Return the table ``failures``, from the ``[OutOfMemory]`` marks."""
    marks = marks.sort_values("start_ns", kind="stable", ignore_index=True)
    on_host = integer_column(marks["Device Type"]).isin([_CPU])
    device = integer_column(marks["Device Id"]).mask(on_host)
    return pd.DataFrame(
        {"device": device, "time_ns": marks["start_ns"], "requested_bytes": integer_column(marks["Bytes"])}
    )


def _changes(marks: pd.DataFrame, device: pd.Series) -> pd.DataFrame:
    """Return each mark's `size`, and how it relates to the marks before and after it at the same address.

    `growth` is the change in what the capture's own blocks hold. An allocation ends any block at its address, whose
    release went unrecorded.
    """
    size = integer_column(marks["Bytes"]).fillna(0)
    address = integer_column(marks["Addr"])
    place = [device.fillna(-1), address]
    held_before = size.groupby(place).shift(1).fillna(0).clip(lower=0)
    return pd.DataFrame(
        {
            "device": device,
            "size": size,
            "held_before": held_before,
            "growth": (size.clip(lower=0) - held_before).mask(address.isna(), size),
            "next_size": size.groupby(place).shift(-1).fillna(0),
            "next_ns": marks["start_ns"].groupby(place).shift(-1),
        }
    )


def _blocks(marks: pd.DataFrame, changes: pd.DataFrame, on_host: pd.Series, events: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each allocation, and on a device one for each release of a block from before the capture."""
    time = marks["start_ns"]
    size = changes["size"]
    allocates = size > 0
    next_release = changes["next_ns"].where((changes["next_size"] < 0) | on_host)
    operator = host_events.enclosing(host_events.of_kind(events, "operator"), marks)
    blocks = pd.DataFrame(
        {
            "device": changes["device"],
            "name": operator.map(events["name"]).where(allocates),
            "size_bytes": size.abs(),
            "allocated_ns": time.where(allocates),
            "released_ns": next_release.where(allocates, time),
            "address": integer_column(marks["Addr"]),
        }
    )
    is_lone_release = (size < 0) & (changes["held_before"] == 0)
    return blocks[allocates | (is_lone_release & ~on_host)]
