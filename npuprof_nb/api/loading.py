"""The functions that open a profile, or one file of it."""

from __future__ import annotations

import os
import warnings

import pandas as pd

from npuprof_nb.api.profile import Profile
from npuprof_nb.model.arguments import whole_number
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.discovery.locate import existing_path, open_source
from npuprof_nb.readers.formats.ascend.csv_tables import TYPES_INFERRED, read_table
from npuprof_nb.readers.samples import DEFAULT_SAMPLE, sample_path


def load(path: str | os.PathLike[str], rank: int | None = None) -> Profile:
    """Open a profile. Nothing is written beside it, and tables are read when first asked for.

    Parameters
    ----------
    path
        A capture's folder, a folder above it, one of its files, or a zip or tar archive of it.
    rank
        Which rank to open, where `path` holds several.

    Examples
    --------
    >>> p = load("npu-profiling/20260115-093000")  # doctest: +SKIP
    >>> p.hotspots(top=5)  # doctest: +SKIP
    """
    return Profile(open_source(existing_path(path), None if rank is None else whole_number("rank", rank, 0)))


def sample(name: str = DEFAULT_SAMPLE) -> Profile:
    """A bundled profile with simulated figures: ``transformer`` (L2), ``transformer-l0`` or ``transformer-gpu``."""
    return load(sample_path(name))


def _read(table: str, file: str | os.PathLike[str]) -> pd.DataFrame:
    notes: list[str] = []
    frame = conform(table, read_table(table, existing_path(file), notes.append))
    for note in notes:
        if note != TYPES_INFERRED:
            warnings.warn(note, stacklevel=3)
    return frame


def read_kernel_details(file: str | os.PathLike[str]) -> pd.DataFrame:
    """A kernel_details.csv or op_summary CSV, with the columns of `Profile.kernels`."""
    return _read("kernels", file)


def read_op_statistic(file: str | os.PathLike[str]) -> pd.DataFrame:
    """An op_statistic.csv, with the columns of `Profile.op_statistic`."""
    return _read("op_statistic", file)


def read_step_trace(file: str | os.PathLike[str]) -> pd.DataFrame:
    """A step_trace_time.csv, with the columns of `Profile.step_trace`."""
    return _read("step_trace", file)
