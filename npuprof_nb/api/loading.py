"""The functions that open a profile, or one file of it."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping

import pandas as pd

from npuprof_nb.api.categorised import Categorised, checked_categories
from npuprof_nb.api.profile import Profile
from npuprof_nb.model.arguments import whole_number
from npuprof_nb.model.kinds import with_lone_carriers_as_collectives
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.locate import existing_path, open_source
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.formats.ascend.csv_tables import read_table
from npuprof_nb.readers.samples import DEFAULT_SAMPLE, sample_path

# The codes of the notes that are worth no warning when one file is read.
_QUIET_NOTES = ("types_inferred", "encoding_given")


def load(
    path: str | os.PathLike[str],
    rank: int | None = None,
    *,
    encoding: str | None = None,
    categories: Mapping[str, str] | Mapping[re.Pattern[str], str] | None = None,
) -> Profile:
    """Open a profile. Nothing is written beside it, and tables are read when first asked for.

    It reads what torch_npu, msprof and torch.profiler write, the SQLite export of Nsight Systems, snapshots of
    PyTorch's allocator, and the files of `Profile.save` and `Profile.to_perfetto`. A snapshot is a pickle, of which no
    code is ever run.

    Parameters
    ----------
    path : str or path
        A capture's folder, a folder above it, one of its files, or a zip or tar archive of it.
    rank : int, optional
        Which rank to open, where `path` holds several. By default it must hold only one profile.
    encoding : str, optional
        The encoding of its CSV files, such as ``gb18030``. By default each file's is judged from its bytes.
    categories : dict, optional
        Your own categories of kernels, such as ``{"^my_attn": "attention", "ring_exchange": "communication"}``. A key
        is a regular expression that is searched for in each kernel's name and type, and the first that is found wins.
        Its value is one of the kit's categories, a new one, or ``communication`` for a kernel that waits for other
        ranks. Copies, and the collectives of HCCL or NCCL, stay as they are.

    Returns
    -------
    Profile
        It displays as its summary.

    Raises
    ------
    ReadError
        If `path` holds no profile, a damaged one, or several. The message lists those that it holds.
    OptionError
        If `rank` is no whole number from 0 up, there is no such encoding, or `categories` has a bad key or value.

    See Also
    --------
    load_cluster : Open all ranks of a job.

    Examples
    --------
    The folder of a bundled sample stands in for your own, such as ``"npu-profiling/20260115-093000"``.

    >>> import npuprof_nb
    >>> folder = npuprof_nb.sample().info.path
    >>> p = npuprof_nb.load(folder)
    >>> p.to_dict()["verdict"]
    'Computing bounds the step: the device computes for 75% of its 48.2 ms.'
    >>> p = npuprof_nb.load(folder, categories={"Grad$": "gradients"})
    >>> "gradients" in p.hotspots(by="category")["category"].tolist()
    True
    """
    location = existing_path(path)
    if rank is not None:
        rank = whole_number("rank", rank, 0)
    given = checked_categories(categories)
    source = open_source(location, rank, ReadOptions(checked_encoding(encoding)))
    return Profile(Categorised(source, given))


def sample(name: str = DEFAULT_SAMPLE) -> Profile:
    """Open a bundled profile, to try the kit without a device. Its figures are simulated, not measured.

    Parameters
    ----------
    name : str, default "transformer"
        ``transformer`` is three steps of a two-layer transformer on an NPU, at L2. ``transformer-l0`` is the same at
        L0, without types, shapes or step ids. ``transformer-gpu`` is its port to a GPU, as a torch.profiler trace.
        ``moe-serving`` is rank 0 of a server of a mixture of experts, with kernels and no marks.
        ``moe-serving-unfused`` is the same under an older engine, with three kernels in place of a fused one.

    Returns
    -------
    Profile
        It displays as its summary.

    Raises
    ------
    OptionError
        If there is no such sample.

    Examples
    --------
    >>> import npuprof_nb
    >>> p = npuprof_nb.sample("transformer-l0")
    >>> p.info.level, p.info.simulated
    ('L0', True)
    """
    return load(sample_path(name))


def read_kernel_details(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """Read one file of kernels as the table `Profile.kernels`. What was skipped or repaired comes as warnings.

    Parameters
    ----------
    file : str or path
        torch_npu's kernel_details.csv, or msprof's op_summary CSV. It may have been saved again by a spreadsheet.
    encoding : str, optional
        The file's encoding, such as ``gb18030``. By default it is judged from the bytes.

    Returns
    -------
    DataFrame
        A row for each kernel. What the file does not say is NA. The vendor's other columns follow these, in snake case.

        - step, device, stream: the ids of the step, the device and the stream that it ran in.
        - name, type: the kernel's own name, and its type, which is inferred from the name where it was not recorded.
        - core: the kind of core that ran it, such as ``AI_CORE``.
        - kind: ``compute``, ``communication`` or ``copy``.
        - category: its family, judged from the type, such as ``matmul``. `Profile.hotspots` lists them.
        - start_ns: when it began, in nanoseconds.
        - duration_us, wait_us: how long it ran, and the vendor's wait before it, in microseconds.
        - input_shapes, output_shapes: the shapes of its tensors, as in ``32,1024;1024``, where ``;`` separates tensors.
        - input_dtypes: the data types of its inputs.
        - window: which of a schedule's `repeat` windows it belongs to. One file holds only one.

    Raises
    ------
    ReadError
        If the file does not exist, is no such table, or is damaged.

    Examples
    --------
    >>> import npuprof_nb
    >>> file = next(npuprof_nb.sample().info.path.rglob("kernel_details.csv"))
    >>> kernels = npuprof_nb.read_kernel_details(file)
    >>> len(kernels)
    420
    >>> kernels.nlargest(1, "duration_us")["type"].tolist()
    ['MatMulV3']
    """
    return with_lone_carriers_as_collectives(_read_one_file("kernels", file, encoding))


def read_op_statistic(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """Read one file of statistics as the table `Profile.op_statistic`. What was repaired comes as warnings.

    Parameters
    ----------
    file : str or path
        An op_statistic.csv. It may have been saved again by a spreadsheet.
    encoding : str, optional
        The file's encoding, such as ``gb18030``. By default it is judged from the bytes.

    Returns
    -------
    DataFrame
        A row for each type of kernel and kind of core. Communication is left out.

        - type, core: the kernels' type, and the kind of core that ran them.
        - count: how many ran.
        - total_us, min_us, mean_us, max_us: their total, shortest, mean and longest time, in microseconds.
        - share: their part of all compute time, from 0 to 1.
        - device: the device's id, where the file has such a column.

    Raises
    ------
    ReadError
        If the file does not exist, is no such table, or is damaged.

    Examples
    --------
    >>> import npuprof_nb
    >>> file = next(npuprof_nb.sample().info.path.rglob("op_statistic.csv"))
    >>> npuprof_nb.read_op_statistic(file)[["type", "count", "total_us"]].head(2)
               type  count   total_us
    0      MatMulV3     81  69686.443
    1  ApplyAdamWV2     30  10983.793
    """
    return _read_one_file("op_statistic", file, encoding)


def read_step_trace(file: str | os.PathLike[str], *, encoding: str | None = None) -> pd.DataFrame:
    """Read one file of step times as the table `Profile.step_trace`. What was repaired comes as warnings.

    Parameters
    ----------
    file : str or path
        A step_trace_time.csv. It may have been saved again by a spreadsheet.
    encoding : str, optional
        The file's encoding, such as ``gb18030``. By default it is judged from the bytes.

    Returns
    -------
    DataFrame
        A row for each device and step, with times in microseconds. The vendor's other columns follow these.

        - device, step: their ids, or NA where the file has none.
        - step_us: the sum of computing_us, exposed_communication_us and free_us.
        - computing_us, communication_us: the time in which any compute kernel runs, and any communication.
        - overlapped_us, exposed_communication_us: the communication that computing hides, and the rest of it.
        - free_us: the time in which nothing runs.
        - bubble_us, stage_us: the time spent receiving from another pipeline stage, and the step without that.
        - preparing_us: the vendor's time from the start of the step to its first kernel.
        - communication_not_overlapped_and_exclude_receive_us: the exposed communication without the receiving.

    Raises
    ------
    ReadError
        If the file does not exist, is no such table, or is damaged.

    Examples
    --------
    >>> import npuprof_nb
    >>> file = next(npuprof_nb.sample().info.path.rglob("step_trace_time.csv"))
    >>> npuprof_nb.read_step_trace(file)[["step", "computing_us", "free_us"]]
       step  computing_us    free_us
    0     6     35777.920  10175.570
    1     7     36161.938   8289.823
    2     8     36010.779    179.125
    """
    return _read_one_file("step_trace", file, encoding)


def _read_one_file(table: str, file: str | os.PathLike[str], encoding: str | None) -> pd.DataFrame:
    """Read a file as this table, and give its notes as warnings at the line that called the public function."""
    notes: list[Note] = []
    frame = read_table(table, existing_path(file), notes.append, checked_encoding(encoding))
    for note in notes:
        if note.code not in _QUIET_NOTES:
            warnings.warn(str(note), stacklevel=3)
    return conform(table, frame)
