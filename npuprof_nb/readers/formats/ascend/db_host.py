"""The host's side of an Ascend database: events, steps, and the connections that lead from them to kernels."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import TEXT, map_distinct
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds
from npuprof_nb.readers.formats.ascend.csv_tables import plain_shapes
from npuprof_nb.readers.formats.ascend.trace_view import marked_ranges

_OPERATOR = 50001
_KINDS = {_OPERATOR: "operator", 50002: "runtime", 50003: "python", 50004: "operator"}
_THREADS = 1 << 32  # A global thread id holds the process id above the thread's own.


def _on_host(rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
    thread = rows["globalTid"].fillna(0)
    where = {"process": thread // _THREADS, "thread": thread % _THREADS}
    when = {"start_ns": rows["startNs"], "duration_us": microseconds(rows["startNs"], rows["endNs"])}
    return pd.DataFrame(where | when | columns).astype({"name": TEXT, "kind": TEXT}).query("duration_us >= 0")


def _only_operators(database: Database) -> str:
    return f"type = {_OPERATOR}" if database.has("PYTORCH_API", "type") else "1"


def operator_connections(database: Database) -> pd.DataFrame:
    """Each operator's connections: its row, its start, the connection, and whether another operator shares that.

    A shared connection joins a forward operator to its backward one. Any other leads to a device task.
    """
    wanted = f"connectionId IS NOT NULL AND {_only_operators(database)}"
    operators = database.read("PYTORCH_API", "rowid startNs connectionId", where=wanted).rename(
        columns={"connectionId": "id"}
    )
    links = operators.merge(database.read("CONNECTION_IDS", "id connectionId").dropna(), on="id")
    links = links.sort_values("startNs", kind="stable", ignore_index=True)
    return links.assign(shared=links.duplicated("connectionId", keep=False))


def _of_launcher(connections: pd.Series, links: pd.DataFrame, column: str) -> pd.Series:
    return links[~links["shared"]].set_index("connectionId")[column].reindex(connections).set_axis(connections.index)


def read_steps(database: Database, strings: Lookup) -> pd.DataFrame:
    """The step events alone, which cost far less than all events."""
    if database.has("STEP_TIME"):
        rows = database.read("STEP_TIME", "id startNs endNs globalTid")
        names = "ProfilerStep#" + rows["id"].astype(TEXT)
    else:
        wanted = "name IN (SELECT id FROM STRING_IDS WHERE value GLOB 'ProfilerStep#[0-9]*')"
        rows = database.read("PYTORCH_API", "name startNs endNs globalTid", where=wanted)
        names = strings(rows["name"])
    return _on_host(rows, name=names, kind="step").sort_values("start_ns")


def kernel_steps(connections: pd.Series, links: pd.DataFrame, steps: pd.DataFrame) -> pd.Series:
    """The step that launched each kernel. One with no known launch takes the step that its neighbours share."""
    launched = _of_launcher(connections, links, "startNs")
    step = host_events.step_at(steps, launched)
    between = step.ffill().where((step.ffill() == step.bfill()).fillna(False))
    return step.fillna(between.where(launched.isna()))


def launchers(connections: pd.Series, events: pd.DataFrame, links: pd.DataFrame) -> pd.Series:
    """For each kernel the id of the operator that launched it, or else of CANN's launch call."""

    def event_by(column: str, keys: pd.Series) -> pd.Series:
        return (
            events.dropna(subset=column)
            .drop_duplicates(column)
            .set_index(column)["id"]
            .reindex(keys)
            .set_axis(keys.index)
        )

    return event_by("source_row", _of_launcher(connections, links, "rowid")).fillna(event_by("connection", connections))


def read_events(database: Database, strings: Lookup, links: pd.DataFrame) -> pd.DataFrame:
    """All events, with `source_row` for those of PyTorch and `connection` for those of CANN."""
    times = "startNs endNs globalTid"
    torch = database.read(
        "PYTORCH_API", f"rowid {times} name type sequenceNumber fwdThreadId inputShapes inputDtypes callchainId"
    )
    cann = database.read("CANN_API", f"{times} name type connectionId")
    pauses = database.read("GC_RECORD", times)
    marks = database.read("MSTX_EVENTS", f"{times} message domainId")
    marks["endNs"] = marks["endNs"].fillna(marks["startNs"])
    marks = _on_host(
        marks, name=strings(marks["message"]), kind="range", end_ns=marks["endNs"], domain=strings(marks["domainId"])
    )
    parts = [
        _on_host(
            torch,
            name=strings(torch["name"]),
            kind=torch["type"].fillna(_OPERATOR).map(_KINDS).fillna("range"),
            input_shapes=_shapes(strings(torch["inputShapes"]), strings(torch["inputDtypes"])),
            call_stack=_call_stacks(database, strings, torch["callchainId"]),
            sequence=torch["sequenceNumber"],
            forward_thread=torch["fwdThreadId"],
            source_row=torch["rowid"],
        ),
        _on_host(
            cann,
            name=strings(cann["name"]),
            kind="runtime",
            level=database.lookup("ENUM_API_TYPE", "id", "name")(cann["type"]),
            connection=cann["connectionId"],
        ),
        _on_host(pauses, name="GC", kind="python"),
        marked_ranges(marks),
    ]
    events = host_events.build_events(pd.concat(parts, ignore_index=True))
    ids = events.dropna(subset="source_row").set_index("source_row")["id"]
    pairs = links[links["shared"]].groupby("connectionId")["rowid"]
    host_events.link_backward(
        events, *(ids.reindex(rows).reset_index(drop=True) for rows in (pairs.first(), pairs.last()))
    )
    return events


def _shapes(shapes: pd.Series, dtypes: pd.Series) -> pd.Series:
    """Some releases of torch_npu write these two columns the wrong way round."""
    swapped = shapes.str.contains("[A-Za-z]").any() and not dtypes.str.contains("[A-Za-z]").any()
    return map_distinct(dtypes if swapped else shapes, plain_shapes)


def _call_stacks(database: Database, strings: Lookup, chain_ids: pd.Series) -> pd.Series:
    frames = database.read("PYTORCH_CALLCHAINS", "id stack stackDepth").dropna().sort_values(["id", "stackDepth"])
    texts = strings(frames["stack"]).fillna("?").groupby(frames["id"]).agg("\n".join).astype("category")
    return texts.reindex(chain_ids).set_axis(chain_ids.index)
