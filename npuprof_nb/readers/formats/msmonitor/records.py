"""The monitor's records, in one form for both of its exports."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.errors import ReadError
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import AddNote, Note
from npuprof_nb.readers.decode.files import check_depth

GROUPS = "parallel_group_info"


@dataclass(frozen=True)
class Records:
    """One recording. Each table has start_ns and duration_us, which may be impossible, and all but `unknown` a name.

    Attributes
    ----------
    kernels, collectives
        With device, stream and correlation. A kernel also has its task_type, and a collective its group_name,
        data_type, element_count and algorithm.
    calls
        CANN's calls, with process, thread, level and correlation.
    host_marks, device_marks
        MSTX marks and ranges, with their domain. The host's have process and thread, and the others a device.
    unknown
        The device's tasks of a kind that the kit does not know.
    may_lack_start, may_lack_end
        Whether records from before the first, or after the last, may have been lost.
    """

    kernels: pd.DataFrame
    collectives: pd.DataFrame
    calls: pd.DataFrame
    host_marks: pd.DataFrame
    device_marks: pd.DataFrame
    unknown: pd.DataFrame
    metadata: dict[str, Any]
    may_lack_start: bool = False
    may_lack_end: bool = False


def parallel_groups(file: Path, text: Any, note: AddNote) -> dict[str, Any]:
    """Return the metadata's entry on the job's groups, which the monitor stores as JSON within a text."""
    if not text:
        return {}
    with suppress(TypeError, ValueError, RecursionError, ReadError):
        groups = json.loads(text)
        check_depth(file, [groups])
        if isinstance(groups, dict):
            return {GROUPS: groups}
    note(Note("info_unreadable", tr("What {file} says of the job's parallel groups cannot be read.", file=file.name)))
    return {}
