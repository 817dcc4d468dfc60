"""The functions that open a profile, or one file of it."""

from __future__ import annotations

import os
import warnings

import pandas as pd

from npuprof_nb.api.profile import Profile
from npuprof_nb.model.arguments import whole_number
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.locate import existing_path, open_source
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.formats.ascend.csv_tables import read_table
from npuprof_nb.readers.samples import DEFAULT_SAMPLE, sample_path


def load(path: str | os.PathLike[str], rank: int | None = None, *, encoding: str | None = None) -> Profile:
    """Open a profile. Nothing is written beside it, and tables are read when first asked for.

    Parameters
    ----------
    path
        A capture's folder, a folder above it, one of its files, or a zip or tar archive of it.
    rank
        Which rank to open, where `path` holds several.
    encoding
        The encoding of its CSV files, such as ``gb18030``. By default each file's is judged from its bytes.

    Examples
    --------
    >>> p = load("npu-profiling/20260115-093000")  # doctest: +SKIP
    >>> p.hotspots(top=5)  # doctest: +SKIP
    """
    location = existing_path(path)
    if rank is not None:
        rank = whole_number("rank", rank, 0)
    return Profile(open_source(location, rank, ReadOptions(checked_encoding(encoding))))


def sample(name: str = DEFAULT_SAMPLE) -> Profile:
    """A bundled profile with simulated figures: ``transformer`` (L2), ``transformer-l0`` or ``transformer-gpu``."""
    return load(sample_path(name))


def _read(table: str, file: str | os.PathLike[str], encoding: str | None) -> pd.DataFrame:
    notes: list[Note] = []
    frame = conform(table, read_table(table, existing_path(file), notes.append, checked_encoding(encoding)))
    for note in notes:
        if note.code not in ("types_inferred", "encoding_given"):
            warnings.warn(str(note), stacklevel=3)
    return frame


def read_kernel_details(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """A kernel_details.csv or op_summary CSV, with the columns of `Profile.kernels`."""
    return _read("kernels", file, encoding)


def read_op_statistic(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """An op_statistic.csv, with the columns of `Profile.op_statistic`."""
    return _read("op_statistic", file, encoding)


def read_step_trace(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """A step_trace_time.csv, with the columns of `Profile.step_trace`."""
    return _read("step_trace", file, encoding)
