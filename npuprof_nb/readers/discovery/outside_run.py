"""What msprof or nsys recorded under ``npuprof run``, completed by the kit's record of that run."""

from __future__ import annotations

from pathlib import Path

from npuprof_nb.readers.labelled import Labelled
from npuprof_nb.readers.record import read_run_record
from npuprof_nb.readers.source import Source


def with_run_record(source: Source, path: Path) -> Source:
    """Return the source that was found at `path`, completed by the record of a run if one lies beside that."""
    record = read_run_record(path.parent)
    if record is None:
        return source
    return Labelled(source, record.coded_notes(), name=record.name, level=record.level)
