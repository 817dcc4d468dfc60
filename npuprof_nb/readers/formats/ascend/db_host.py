"""The host's side of an Ascend database: events, steps, and the connections that lead from them to kernels."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import INTEGER, TEXT, coded, recode, retyped
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.build import host_events
from npuprof_nb.readers.build.impossible_times import possible_events
from npuprof_nb.readers.build.joining import joined, same_text
from npuprof_nb.readers.decode.database import Database, Lookup, microseconds_between
from npuprof_nb.readers.decode.sqlite.conditions import among, not_null
from npuprof_nb.readers.formats.ascend import step_ids
from npuprof_nb.readers.formats.ascend.csv_tables import plain_shapes
from npuprof_nb.readers.formats.ascend.trace_view import marked_ranges

# The kind of event for each `type` in PYTORCH_API. Any other type is a range.
_OPERATOR = 50001
_KINDS = {_OPERATOR: "operator", 50002: "runtime", 50003: "python", 50004: "operator"}
_THREAD_BITS = 32  # A global thread id holds the process id above the thread's own.
# The columns that say when and where an event ran.
_WHEN_AND_WHERE = "startNs endNs globalTid"


def operator_connections(database: Database) -> pd.DataFrame:
    """Read the connections of all operators, in order of time.

    A row has the operator's `rowid` and `startNs`, the `connectionId`, and whether that is `shared` with another
    operator. A shared connection joins a forward operator to its backward one. Any other leads to a device task.
    """
    wanted = [not_null("connectionId")]
    if database.has("PYTORCH_API", "type"):
        wanted.append(among("type", [_OPERATOR]))
    operators = database.read("PYTORCH_API", "rowid startNs connectionId", where=wanted)
    # An operator's connectionId is no connection itself, but the id of its rows in CONNECTION_IDS.
    operators = operators.rename(columns={"connectionId": "id"})
    links = operators.merge(database.read("CONNECTION_IDS", "id connectionId").dropna(), on="id")
    links = links.sort_values("startNs", kind="stable", ignore_index=True)
    return links.assign(shared=links.duplicated("connectionId", keep=False))


def read_steps(database: Database, strings: Lookup, note: AddNote) -> pd.DataFrame:
    """Read the step events alone, which cost far less than all events.

    STEP_TIME lacks those that begin inside another range, so they are also looked for among the operators.
    """
    listed = database.read("STEP_TIME", f"id {_WHEN_AND_WHERE}")
    wanted = [among("name", _names_of_marks(database))]
    marked = database.read("PYTORCH_API", f"name {_WHEN_AND_WHERE}", where=wanted)
    listed["name"] = "ProfilerStep#" + listed.pop("id").astype(TEXT)
    marked["name"] = strings(marked["name"])
    rows = pd.concat([listed, marked[~marked["name"].isin(listed["name"].dropna())]], ignore_index=True)
    is_numbered = rows["name"].str.fullmatch(r"ProfilerStep#\d{1,18}").fillna(False)
    steps = retyped(_raw_events(rows, name=rows["name"], kind="step"), name=TEXT, kind=TEXT)
    steps = possible_events(steps[is_numbered], note)
    return step_ids.ended_by_the_next(steps.sort_values("start_ns").drop_duplicates("name"))


def _names_of_marks(database: Database) -> list[int]:
    """Return the ids of the texts by which an operator would mark a step."""
    if not database.has("PYTORCH_API"):
        return []
    return database.read("STRING_IDS", "id", where="value GLOB 'ProfilerStep#[0-9]*'")["id"].dropna().tolist()


def kernel_steps(database: Database, connections: pd.Series, links: pd.DataFrame, steps: pd.DataFrame) -> pd.Series:
    """Return the step that launched each kernel, given each kernel's connection and the `operator_connections`.

    CANN's call can run later than its operator, on the queue's thread. So it tells the step only of a kernel, such as
    one of a graph, that has no operator and whose neighbours share no step.
    """
    launched_ns = _of_launching_operator(connections, links, "startNs")
    step = step_ids.of_launches(steps, launched_ns)
    if steps.empty or not (step.isna() & launched_ns.isna()).any():
        return step
    calls = database.read("CANN_API", "connectionId startNs").dropna().sort_values("startNs")
    called_ns = calls.drop_duplicates("connectionId").set_index("connectionId")["startNs"].reindex(connections)
    return step.fillna(step_ids.of_launches(steps, launched_ns.fillna(called_ns.set_axis(connections.index))))


def launchers(connections: pd.Series, events: pd.DataFrame, links: pd.DataFrame) -> pd.Series:
    """Return for each kernel the id of the operator that launched it, or else of CANN's launch call."""
    operators = _event_ids(events, "source_row", _of_launching_operator(connections, links, "rowid"))
    return operators.fillna(_event_ids(events, "connection", connections))


def _of_launching_operator(connections: pd.Series, links: pd.DataFrame, column: str) -> pd.Series:
    """Return for each kernel's connection a column of the operator that it comes from."""
    by_connection = links[~links["shared"]].set_index("connectionId")[column]
    return by_connection.reindex(connections).set_axis(connections.index)


def _event_ids(events: pd.DataFrame, column: str, keys: pd.Series) -> pd.Series:
    """Return for each key the id of the first event that has it in `column`."""
    matching = events.loc[events[column].isin(keys.dropna()), [column, "id"]]
    by_key = matching.drop_duplicates(column).set_index(column)["id"]
    return by_key.reindex(keys).set_axis(keys.index)


def read_events(database: Database, strings: Lookup, note: AddNote) -> pd.DataFrame:
    """Read all events, with `source_row` for those of PyTorch and `connection` for those of CANN."""
    return host_events.checked_events(_all_raw_events(database, strings), note)


def _all_raw_events(database: Database, strings: Lookup) -> pd.DataFrame:
    parts = [
        _pytorch_events(database, strings),
        _cann_events(database, strings),
        _raw_events(database.read("GC_RECORD", _WHEN_AND_WHERE), name="GC", kind="python"),
        _mstx_ranges(database, strings),
    ]
    return joined(parts, ["name", "kind"])


def _raw_events(rows: pd.DataFrame, **columns: object) -> pd.DataFrame:
    """Return rows as events that are not yet nested, with these further columns."""
    global_thread = rows["globalTid"].to_numpy("int64", na_value=0)
    when_and_where = {
        "process": pd.array(global_thread >> _THREAD_BITS, INTEGER, copy=False),
        "thread": pd.array(global_thread & (2**_THREAD_BITS - 1), INTEGER, copy=False),
        "start_ns": rows["startNs"],
        "duration_us": microseconds_between(rows["startNs"], rows["endNs"]),
    }
    return pd.DataFrame(when_and_where | columns, copy=False)


def _pytorch_events(database: Database, strings: Lookup) -> pd.DataFrame:
    rows = database.read(
        "PYTORCH_API",
        f"rowid {_WHEN_AND_WHERE} name type sequenceNumber fwdThreadId inputShapes inputDtypes callchainId",
    )
    return _raw_events(
        rows,
        name=strings.coded(rows["name"]),
        kind=_kinds(rows["type"]),
        input_shapes=_shapes(strings.coded(rows["inputShapes"]), strings.coded(rows["inputDtypes"])),
        call_stack=_call_stacks(database, strings, rows["callchainId"]),
        sequence=rows["sequenceNumber"],
        forward_thread=rows["fwdThreadId"],
        source_row=rows["rowid"],
    )


def _kinds(types: pd.Series) -> pd.Categorical:
    codes, distinct = pd.factorize(types.fillna(_OPERATOR))
    return coded([_KINDS.get(each, "range") for each in distinct], codes)


def _cann_events(database: Database, strings: Lookup) -> pd.DataFrame:
    rows = database.read("CANN_API", f"{_WHEN_AND_WHERE} name type connectionId")
    levels = database.lookup("ENUM_API_TYPE", "id", "name")
    return _raw_events(
        rows,
        name=strings.coded(rows["name"]),
        kind=same_text("runtime", rows),
        level=levels.coded(rows["type"]),
        connection=rows["connectionId"],
    )


def _mstx_ranges(database: Database, strings: Lookup) -> pd.DataFrame:
    rows = database.read("MSTX_EVENTS", f"{_WHEN_AND_WHERE} message domainId")
    rows["endNs"] = rows["endNs"].fillna(rows["startNs"])  # A mark has no end.
    ranges = _raw_events(
        rows, name=strings(rows["message"]), kind="range", end_ns=rows["endNs"], domain=strings(rows["domainId"])
    )
    return marked_ranges(ranges)


def link_backward_operators(events: pd.DataFrame, links: pd.DataFrame) -> None:
    """Set `forward` in place: of the operators that share a connection, the first is forward and the last backward."""
    rows_by_connection = links[links["shared"]].groupby("connectionId")["rowid"]
    rows = pd.concat([rows_by_connection.first(), rows_by_connection.last()], ignore_index=True)
    forward, backward = _event_ids(events, "source_row", rows).array.reshape(2, -1)
    host_events.set_forward(events, pd.Series(forward), pd.Series(backward))


def _shapes(shapes: pd.Series, dtypes: pd.Series) -> pd.Series:
    """Return the input shapes, from whichever of the two columns holds them.

    Some releases of torch_npu write these two columns the wrong way round.
    """
    if _has_letters(shapes) and not _has_letters(dtypes):
        return recode(dtypes, plain_shapes)
    return recode(shapes, plain_shapes)


def _has_letters(texts: pd.Series) -> bool:
    return bool(texts.cat.categories.str.contains("[A-Za-z]").any())


def _call_stacks(database: Database, strings: Lookup, chain_ids: pd.Series) -> pd.Series:
    """Return the call stack of each chain id, one frame a line, as categorical text."""
    frames = database.read("PYTORCH_CALLCHAINS", "id stack stackDepth").dropna().sort_values(["id", "stackDepth"])
    stacks = strings(frames["stack"]).fillna("?").groupby(frames["id"]).agg("\n".join)
    stacks = stacks.astype("category")
    return pd.Series(stacks.array.take(stacks.index.get_indexer(chain_ids), allow_fill=True), index=chain_ids.index)
