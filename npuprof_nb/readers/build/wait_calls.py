"""The table ``wait_calls``, from CUPTI's records of synchronisation, which Kineto and Nsight share."""

from __future__ import annotations

import pandas as pd

_NO_STREAM = (-1, 2**32 - 1)
_MAKES_A_STREAM_WAIT = "StreamWaitEvent"
_WAITS_FOR_A_STREAM = "StreamSynchronize"


def wait_calls(records: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame | None:
    """Return the table, or None if no record has its call among the events.

    A record has the `correlation` of its call, a `device` and a `stream`. One that is for a CUDA event also has the
    `record_correlation` and the `record_stream` of the call that recorded it. The call's name tells what kind of wait
    it is, since some exports of Nsight number the kinds wrongly.
    """
    if records.empty:
        return None
    calls = events.loc[events["kind"] == "runtime", ["id", "name", "correlation"]]
    calls = calls[
        calls["correlation"].isin(pd.concat([records["correlation"], records["record_correlation"]]).dropna())
    ]
    calls = calls.drop_duplicates("correlation", keep=False).set_index("correlation")  # Merged processes share ids.
    own_call = calls.reindex(records["correlation"]).set_axis(records.index)
    makes_a_stream_wait, waits_for_a_stream = (
        own_call["name"].str.contains(name).fillna(False).astype(bool)
        for name in (_MAKES_A_STREAM_WAIT, _WAITS_FOR_A_STREAM)
    )
    stream, record_stream = (records[name].mask(records[name].isin(_NO_STREAM)) for name in ("stream", "record_stream"))
    table = records[["device"]].assign(
        event=own_call["id"],
        stream=stream.where(makes_a_stream_wait),
        awaited_stream=record_stream.mask(waits_for_a_stream, stream),
        record=calls["id"].reindex(records["record_correlation"]).array,
    )
    table = table.dropna(subset="event")
    if table.empty:
        return None
    return table
