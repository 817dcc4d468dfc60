"""Which of the host's events are waits, told by their names."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model import ancestry
from npuprof_nb.model.columns import Integers, retyped
from npuprof_nb.model.text_codes import text_codes
from npuprof_nb.model.timelines import end_ns

# What a call does
DEVICE_SYNC = "device sync"
STREAM_SYNC = "stream sync"
EVENT_SYNC = "event sync"
BLOCKING_COPY = "blocking copy"  # It follows the work on its stream.
DIRECT_COPY = "direct copy"  # It blocks, but on no stream.
ASYNC_COPY = "async copy"  # It blocks only with pageable memory.
FREE = "free"  # It waits for the device only if it has something to free.
STREAM_WAIT = "stream wait"
RECORD = "record"
READ = "read"  # An operator that waits only if its tensor is on the device
_QUEUED_WAIT = "queued wait"
_ARITHMETIC = "arithmetic"
_COLLECTIVE = "collective"
_BEGINS_A_GRAPH = "begins a graph"
_ENDS_A_GRAPH = "ends a graph"
_OTHER_CALL = "other call"

_GPU = "(cuda|cu|hip)"
# CANN's runtime layer has names without a prefix. The first pattern that matches a name's start wins.
_ROLES_OF_CALLS = {
    rf"({_GPU}|rt)?(Device|Thread|Ctx)Synchronize|aclrtSynchronizeDevice": DEVICE_SYNC,
    rf"({_GPU}|rt)?StreamSynchronize|aclrtSynchronizeStream": STREAM_SYNC,
    rf"({_GPU}|rt)?EventSynchronize|aclrtSynchronizeEvent": EVENT_SYNC,
    rf"({_GPU}|rt|aclrt)?StreamWaitEvent": STREAM_WAIT,
    rf"({_GPU}|rt)?EventRecord|aclrtRecordEvent": RECORD,
    rf"{_GPU}Memcpy\w*Async": ASYNC_COPY,
    rf"{_GPU}Memcpy": BLOCKING_COPY,
    r"aclrtMemcpy(2d|Batch)?$|(rt)?MemCopySync": DIRECT_COPY,
    r"(cuda|hip)Free$": FREE,
    rf"{_GPU}StreamBeginCapture|aclmdlRICaptureBegin": _BEGINS_A_GRAPH,
    rf"{_GPU}StreamEndCapture|aclmdlRICaptureEnd": _ENDS_A_GRAPH,
    rf"({_GPU}[A-Z]|aclrt)": _OTHER_CALL,
}
_ROLES_OF_OPERATORS = {
    "aten::_local_scalar_dense$": READ,
    "wait_event$": _QUEUED_WAIT,
    "aten::(add|r?sub|mul|div|pow)_?$": _ARITHMETIC,
}
_ROLES_OF_RANGES = {"[nr]ccl:": _COLLECTIVE}
_ROLES_BY_KIND = {
    ("runtime",): _ROLES_OF_CALLS,
    ("operator",): _ROLES_OF_OPERATORS,
    ("operator", "range"): _ROLES_OF_RANGES,
}
_WAITS = (DEVICE_SYNC, STREAM_SYNC, EVENT_SYNC, BLOCKING_COPY, DIRECT_COPY, ASYNC_COPY, FREE, STREAM_WAIT)
_COLUMNS = ["name", "process", "thread", "start_ns", "duration_us"]
_NO_ROLE = ""


class NamedCalls:
    """The events whose names tell that they wait, or that they bear on a wait."""

    def __init__(self, events: pd.DataFrame) -> None:
        self._events = events
        self._rows_by_role: dict[str, Integers] = {}
        name_codes, names = text_codes(events["name"])
        kind_codes, all_kinds = text_codes(events["kind"])
        for kinds, roles in _ROLES_BY_KIND.items():
            is_of_the_kind = np.append(all_kinds.isin(kinds), False)[kind_codes]
            rows = np.flatnonzero(is_of_the_kind & (name_codes >= 0))
            self._rows_by_role |= _rows_by_role(rows, name_codes[rows], names, roles)

    def rows(self, *roles: str) -> Integers:
        """Return the ids of the events that have one of these roles, in order."""
        return np.sort(np.concatenate([self._rows_by_role[role] for role in roles]))

    def waits(self) -> pd.DataFrame:
        """Return a row for each call that may wait, however many layers it passes through.

        `event` is the innermost layer, which gives the name and the times. `outer` is the outermost, which gives the
        `role`. `issued_ns` is when the program asked for the wait, on the `process` and `thread` of the row.
        """
        if len(self.rows(*set(_ROLES_OF_CALLS.values()))):
            outer = np.unique(self.outermost(self.rows(*_WAITS)))
            calls = self._described(self._innermost(outer), outer)
        else:
            reads = self._reads()
            calls = self._described(reads, reads)
        calls = self._with_queued_waits(calls)
        is_in_a_graph = self._are_in_a_graph(calls["start_ns"].to_numpy("int64"))
        return calls[~(is_in_a_graph & (calls["role"] == STREAM_WAIT))].reset_index(drop=True)

    def outermost(self, ids: Integers) -> Integers:
        """Return for each event the outermost call that may wait among it and those directly around it."""
        parent = np.append(ancestry.positions(self._events["parent"]), -1)
        may_wait = np.zeros(len(parent), bool)
        may_wait[self.rows(*_WAITS)] = True
        while (has_outer_layer := may_wait[parent[ids]] & may_wait[ids]).any():
            ids = np.where(has_outer_layer, parent[ids], ids)
        return ids

    def are_inside_a_collective(self, ids: Integers) -> npt.NDArray[np.bool_]:
        """Tell which events lie in the range that PyTorch opens around its call of NCCL."""
        is_collective = np.zeros(len(self._events), bool)
        is_collective[self.rows(_COLLECTIVE)] = True
        return ancestry.nearest(self._events, pd.Series(is_collective))[ids] >= 0

    def _reads(self) -> Integers:
        """Return the operators that read a number, less those by which arithmetic reads a constant on the host."""
        reads = self.rows(READ)
        parent = np.append(ancestry.positions(self._events["parent"]), -1)
        return reads[~np.isin(parent[parent[reads]], self.rows(_ARITHMETIC))]  # aten::item lies between the two.

    def _innermost(self, outer: Integers) -> Integers:
        """Return the innermost layer of each of these sorted calls. Of several, it is the longest."""
        layers = self.rows(*_WAITS)
        inner = layers[~np.isin(layers, ancestry.positions(self._events["parent"])[layers])]
        longest_last = inner[np.argsort(self._events["duration_us"].to_numpy()[inner], kind="stable")]
        innermost = outer.copy()
        innermost[np.searchsorted(outer, self.outermost(longest_last))] = longest_last
        return innermost

    def _described(self, inner: Integers, outer: Integers) -> pd.DataFrame:
        calls = self._events[_COLUMNS].take(inner).reset_index(drop=True).fillna({"process": -1, "thread": -1})
        calls = retyped(calls, process="int64", thread="int64", start_ns="int64")
        roles = [*_WAITS, READ, _QUEUED_WAIT]
        role_code = np.select([np.isin(outer, self._rows_by_role[role]) for role in roles], range(len(roles)))
        role = pd.Categorical.from_codes(role_code, roles)
        return calls.assign(event=inner, outer=outer, role=role, issued_ns=calls["start_ns"], end_ns=end_ns(calls))

    def _with_queued_waits(self, calls: pd.DataFrame) -> pd.DataFrame:
        """Give the waits of streams the place of the operators that put them into Ascend's task queue.

        The queue's thread makes the calls, in the operators' order. Where they do not pair up, the operators stand in.
        """
        operators = self.rows(_QUEUED_WAIT)
        if not len(operators):
            return calls
        queued = self._described(operators, operators)
        queued.loc[:, "role"] = STREAM_WAIT
        is_stream_wait = calls["role"] == STREAM_WAIT
        if is_stream_wait.sum() == len(queued):
            place = {column: queued[column].to_numpy() for column in ("process", "thread", "issued_ns")}
            queued = calls[is_stream_wait].assign(**place)
        if is_stream_wait.all():
            return queued
        return pd.concat([calls[~is_stream_wait], queued], ignore_index=True)

    def _are_in_a_graph(self, instants: Integers) -> npt.NDArray[np.bool_]:
        """Tell whether a graph is being recorded at each instant. A call then only adds to the graph."""
        begun = np.searchsorted(self.starts_ns(_BEGINS_A_GRAPH), instants)
        ended = np.searchsorted(self.starts_ns(_ENDS_A_GRAPH), instants)
        return begun > ended

    def starts_ns(self, role: str) -> Integers:
        """Return when each call with this role began, in order."""
        return np.sort(self._events["start_ns"].take(self.rows(role)).to_numpy("int64"))


def _rows_by_role(
    rows: Integers, name_codes: Integers, names: pd.Index, roles: Mapping[str, str]
) -> dict[str, Integers]:
    """Return which of these rows have each role. `roles` has the role for each pattern of names."""
    role_of_name = np.full(len(names), _NO_ROLE, object)
    for code in np.flatnonzero(np.bincount(name_codes)).tolist():
        name = names[code]
        role_of_name[code] = next((role for pattern, role in roles.items() if re.match(pattern, name)), _NO_ROLE)
    return {role: rows[(role_of_name == role)[name_codes]] for role in roles.values()}
