"""Results of a large profile that take all of its trace to work out, and are kept in the cache beside that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pandas as pd

from npuprof_nb.model.language import language
from npuprof_nb.model.notes import AddNote
from npuprof_nb.readers.cache import TraceTables
from npuprof_nb.readers.source import Source

# These notes tell of the present process, and not of the files.
_PASSING_NOTES = ("trace_skipped", "not_cached")
_TABLE = "table"


class KeptResults:
    """The kept results of one source, each under a name. Nothing is kept for a source without a `large_trace`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._first_language = language()
        self._found: dict[tuple[str, str], tuple[pd.DataFrame | None, dict[str, Any]]] = {}

    def table(self, name: str, build: Callable[[], pd.DataFrame | None]) -> Any:
        """Return a table from the cache, or else build it and keep it there. Its rows must be numbered from 0."""
        table, _ = self.table_and_facts(name, lambda: (build(), {}))
        return table

    def facts(self, name: str, build: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return facts that JSON can hold from the cache, or else build them and keep them there."""
        _, facts = self.table_and_facts(name, lambda: (None, build()))
        return facts

    def table_and_facts(
        self, name: str, build: Callable[[], tuple[pd.DataFrame | None, dict[str, Any]]]
    ) -> tuple[Any, dict[str, Any]]:
        """Return both from the cache, or else build them and keep them there."""
        trace = self._source.large_trace()
        if trace is None:
            return build()

        def build_entry(note: AddNote) -> TraceTables:
            table, facts = build()
            for each in self._source.notes():  # Whoever finds the result does not read the files.
                if each.code not in _PASSING_NOTES:
                    note(each)
            # A file that could not be read, for want of memory say, may be read the next time.
            is_whole = self._source.large_trace() is not None
            # After a change of language, some of the notes are in the earlier one.
            return TraceTables({_TABLE: table}, facts, is_lasting=is_whole and language() == self._first_language)

        key = name, language()  # Some facts are words.
        if key not in self._found:
            entry = trace.further(name, build_entry)
            self._found[key] = entry.table(_TABLE), entry.facts
        return self._found[key]
