"""All tables of a profile: those in its files, and those that the registry derives from them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pandas as pd

from npuprof_nb.errors import NpuprofError, ReadError
from npuprof_nb.model.access import TableHolder
from npuprof_nb.model.derived.step_trace import count_steps
from npuprof_nb.model.info import Info
from npuprof_nb.model.parts import WITHOUT_HOST, Part
from npuprof_nb.model.tables import TABLES, Derivation, conform
from npuprof_nb.readers.source import Source
from npuprof_nb.support.stages import stage


class Catalog(TableHolder):
    """The tables of a source, completed by those that can be derived."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._derived: dict[str, pd.DataFrame | None] = {}
        self._asked_for: set[str] = set()

    @property
    def without_waiting(self) -> TableHolder:
        """The same tables, of which those that would need a large, unread trace count as not recorded."""
        return _WithoutWaiting(self)

    @cached_property
    def info(self) -> Info:
        """The source's Info, with the number of steps counted from the step ids where the files do not state it."""
        with stage("Reading what was captured"):
            info = self.source.info()
        if info.steps is not None:
            return info
        steps = None
        with suppress(ReadError):  # A damaged file spoils only its own table.
            steps = count_steps(self._from_files("step_trace", None))
        if steps is None:
            with suppress(ReadError):
                steps = count_steps(self.without_waiting.table("kernels", missing_ok=True))
        return replace(info, steps=steps)

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        recorded = self._from_files(name, part)
        derivation = TABLES[name].derivation
        if derivation is None:
            return recorded
        if recorded is not None and not (derivation.replaces_empty and recorded.empty):
            return recorded
        if name not in self._derived:
            self._derived[name] = self._derive(name, derivation)
        if self._derived[name] is None:
            return recorded
        return self._derived[name]

    def _from_files(self, name: str, part: Part | None) -> pd.DataFrame | None:
        """Ask the source for a table, and log how long that takes the first time."""
        if name in self._asked_for:
            return self.source.table(name, part, missing_ok=True)
        with stage("Reading %s", name) as reading:
            table = self.source.table(name, part, missing_ok=True)
            if table is None:
                reading.discard()
        if part is None:
            self._asked_for.add(name)
        return table

    def _derive(self, name: str, derivation: Derivation) -> pd.DataFrame | None:
        basis = self.table(derivation.basis, missing_ok=True)
        if basis is None and (derivation.or_else is None or self._if_usable(derivation.or_else) is None):
            return None
        names = [derivation.basis, *derivation.helped_by]
        tables = [basis, *map(self._if_usable, derivation.helped_by)]
        if derivation.or_else is not None:
            tables = [conform(other) if table is None else table for other, table in zip(names, tables, strict=True)]
        with stage("Deriving %s from %s", name, derivation.basis):
            derived = derivation.derive(*tables)
        if derived is None:
            return None
        return conform(name, derived)

    def _if_usable(self, name: str) -> pd.DataFrame | None:
        try:
            return self.table(name, missing_ok=True)
        except NpuprofError:
            return None

    def _stated(self) -> Info:
        return self.source.info()


class _WithoutWaiting(TableHolder):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def _look_up(self, name: str, part: Part | None) -> pd.DataFrame | None:
        source, entry = self._catalog.source, TABLES[name]
        if source.is_slow(name):
            if WITHOUT_HOST in entry.parts:
                return source.table(name, WITHOUT_HOST, missing_ok=True)
            return None
        if entry.derivation and source.is_slow(entry.derivation.basis):
            return source.table(name, part, missing_ok=True)
        return self._catalog.table(name, part, missing_ok=True)

    def _stated(self) -> Info:
        return self._catalog.info
