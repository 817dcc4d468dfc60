"""The traces of a CPU capture's windows, read as the slices of one.

Reading a small trace costs many calls of pandas, whatever it holds, so a hundred are hardly dearer than one if they are
read together. That must give the rows that each gives alone. Wherever it might not, no tables are given.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.model.columns import Integers
from npuprof_nb.model.membership import among
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build.marks import STEP_PREFIX
from npuprof_nb.readers.cache import TraceTables
from npuprof_nb.readers.decode.json_text import text_start
from npuprof_nb.readers.decode.trace_table import Trace
from npuprof_nb.readers.formats.kineto.reader import read_kineto, tables_of

# The fact that lists when each trace begins
STARTS = "window_starts_ns"
_REFUSED = TraceTables({}, {})
_TABLES = {"events", "kernels", "launches"}
_TIME_BASE = re.compile(rb'"baseTimeNanoseconds"\s*:\s*([^,}]*)')
# In a longer trace, some events could count as far outside it.
_LONGEST_WINDOW_NS = 60 * 10**9


def derive_jointly(paths: Sequence[Path], backend: str, _: AddNote) -> TraceTables:
    """Return the tables of these traces, one after the other, or else no tables and no facts."""
    if len({tuple(_TIME_BASE.findall(text_start(path))) for path in paths}) > 1:
        return _REFUSED
    notes: list[Note] = []
    trace = read_kineto(paths, notes.append)
    starts_ns = _starts_of_files(trace, len(paths))
    if starts_ns is None:
        return _REFUSED
    derived = tables_of(trace, backend, notes.append)
    tables = {name: table for name, table in derived.tables.items() if table is not None}
    if notes or trace.cut_off or tables.keys() != _TABLES:
        return _REFUSED
    if not _Windows(starts_ns, tables["events"], tables["kernels"], trace.flows).are_independent():
        return _REFUSED
    return TraceTables(derived.tables, derived.facts | {STARTS: starts_ns.tolist()})


def window_at(starts_ns: Integers, instants: pd.Series) -> Integers:
    """Return the position of the window in which each instant lies, given when the windows begin."""
    return np.searchsorted(starts_ns, instants.to_numpy("int64"), side="right") - 1


def _starts_of_files(trace: Trace, count: int) -> Integers | None:
    """Return when each file begins, or None unless each is short and ends before the next.

    The profiler ends each file's spans with one of its own.
    """
    spans = trace.spans
    stops = np.flatnonzero(spans["cat"].isin(["Trace"])) + 1
    if len(stops) != count or stops[-1] != len(spans):
        return None
    if spans["start_ns"].hasnans or not spans["duration_us"].between(0, _LONGEST_WINDOW_NS / 1000).all():
        return None
    firsts = np.append(0, stops[:-1])
    starts = np.minimum.reduceat(spans["start_ns"].to_numpy("int64"), firsts)
    ends = np.maximum.reduceat(end_ns(spans), firsts)
    if starts[0] > trace.zero_ns and (starts[1:] > ends[:-1]).all() and (ends - starts < _LONGEST_WINDOW_NS).all():
        return starts
    return None


@dataclass(frozen=True)
class _Windows:
    """The tables of windows that were read together."""

    starts_ns: Integers
    events: pd.DataFrame
    kernels: pd.DataFrame
    flows: pd.DataFrame

    def are_independent(self) -> bool:
        """Return whether nothing in one window can have changed the rows of another."""
        return self._are_of_one_thread() and self._are_alike() and self._link_within() and self._step_within()

    @cached_property
    def _of_events(self) -> Integers:
        return window_at(self.starts_ns, self.events["start_ns"])

    @cached_property
    def _of_kernels(self) -> Integers:
        return window_at(self.starts_ns, self.kernels["start_ns"])

    def _are_of_one_thread(self) -> bool:
        """With more processes or threads of operators, or ids that are words, the whole trace tells what each is."""
        threads = self.events["thread"][among(self.events["kind"], ["operator"])]
        are_numbers = self.events["process"].min() >= 0 and self.events["thread"].min() >= 0
        return bool(are_numbers and self.events["process"].nunique() == 1 and threads.nunique() == 1)

    def _are_alike(self) -> bool:
        """Whether a trace has any modules, gradients or values of arguments decides what all of its rows get."""
        has_values = self.kernels.filter(["input_values"]).notna().any(axis=1).to_numpy(bool)
        found = [
            self._of_events[among(self.events["kind"], ["module"])],
            self._of_events[self.events["with_grad"].to_numpy(bool, na_value=False)],
            self._of_kernels[has_values],
        ]
        if self.events["with_grad"].notna().any() and not len(found[1]):
            return False
        return all(len(np.unique(windows)) in (0, len(self.starts_ns)) for windows in found)

    def _link_within(self) -> bool:
        """Return whether each backward operator is linked within its window.

        The ids of flows begin anew in each trace. They pair up in order, so a window must finish all that it starts.
        """
        is_linked = self.events["forward"].notna().to_numpy()
        forward = self.events["forward"][is_linked].to_numpy("int64")
        balance = pd.Series(np.where(self.flows["ph"] == "s", 1, -1), index=self.flows.index)
        keys = [window_at(self.starts_ns, self.flows["start_ns"]), self.flows["id"], self.flows["cat"].cat.codes]
        are_paired = not balance.groupby(keys).sum().any()
        return are_paired and bool((self._of_events[forward] == self._of_events[is_linked]).all())

    def _step_within(self) -> bool:
        """Return whether no step is marked twice, and each kernel with a step lies among its own window's marks."""
        ranges = self.events["name"][among(self.events["kind"], ["range"])]
        is_mark = among(self.events["kind"], ["step"])
        marks, of_marks = self.events[is_mark], self._of_events[is_mark]
        _, firsts = np.unique(of_marks, return_index=True)
        if len(firsts) < len(self.starts_ns) or ranges.str.startswith(STEP_PREFIX).any():
            return False
        earliest = marks["start_ns"].to_numpy("int64")[firsts]
        latest = end_ns(marks)[np.append(firsts[1:], len(marks)) - 1]
        has_step = self.kernels["step"].notna().to_numpy()
        start, window = self.kernels["start_ns"].to_numpy("int64")[has_step], self._of_kernels[has_step]
        return bool(((start >= earliest[window]) & (start <= latest[window])).all())
