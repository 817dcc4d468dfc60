"""Why a reader keeps a device's task out of the kernels, and the table that counts such tasks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import TEXT, coded
from npuprof_nb.model.language import tr_count, translatable
from npuprof_nb.model.notes import AddNote, Note

# The table holds these in English, and they are translated where they are shown.
# These do no work, or their work is among the kernels already.
CONTROL = translatable("waits, event records and other control tasks")
ANNOTATIONS = translatable("annotations on the device's tracks")
COPIES = translatable("copies")
COLLECTIVE_PARTS = translatable("sub-tasks of collectives")
WRAPPERS = translatable("tasks that wrap a kernel")
OTHER_PROCESSES = translatable("tasks of other processes")
REPEATS = translatable("exact repeats of a task")
# These may be work that the figures lack.
NO_TIMES = translatable("tasks without a valid start and end")
FAR_OUTSIDE = translatable("tasks stamped far outside the capture")
UNKNOWN_KIND = translatable("tasks of an unknown kind")
UNDESCRIBED = translatable("kernels without a description")
NO_COLLECTIVE = translatable("transfers outside every collective")
NO_PROCESS = translatable("tasks of no process")
_LOST = (NO_TIMES, FAR_OUTSIDE, UNKNOWN_KIND, UNDESCRIBED, NO_COLLECTIVE, NO_PROCESS)

# A longer duration is itself the damage, and adds to no total.
_LONGEST_BELIEVED_US = 24 * 3600e6

_Mask: TypeAlias = pd.Series | npt.NDArray[np.bool_]


def first_reason(index: pd.Index, cases: Iterable[tuple[str | None, _Mask]]) -> pd.Series:
    """Return for each row the reason of the first case that holds. It is NA for a row to keep.

    A case with the reason None keeps its rows, whatever later cases say.
    """
    reasons, masks = zip(*cases, strict=True)
    codes = np.select([np.asarray(mask, bool) for mask in masks], list(range(len(masks))), default=-1)
    return pd.Series(coded(reasons, codes), index=index)


def totals(*groups: tuple[pd.Series, pd.Series]) -> dict[str, tuple[int, float]]:
    """Return the count and the time for each reason, from pairs of tasks' reasons and their durations."""
    reasons = pd.concat([reason.dropna().astype(TEXT) for reason, _ in groups], ignore_index=True)
    durations = pd.concat([duration[reason.notna()] for reason, duration in groups], ignore_index=True)
    by_reason = durations.where(durations.between(0, _LONGEST_BELIEVED_US)).groupby(reasons)
    total_us = by_reason.sum(min_count=1)
    return {str(reason): (int(count), float(total_us[reason])) for reason, count in by_reason.size().items()}


def as_table(by_reason: Mapping[str, tuple[int, float]]) -> pd.DataFrame | None:
    """Return the table ``left_out`` from the count and the time for each reason, or None if it would be empty."""
    rows = [
        (reason, _effect(reason), count, round(total_us, 3)) for reason, (count, total_us) in by_reason.items() if count
    ]
    if not rows:
        return None
    return pd.DataFrame(rows, columns=["reason", "effect", "count", "total_us"])


def _effect(reason: str) -> str:
    if reason in _LOST:
        return "lost"
    return "none"


def note_damage(table: pd.DataFrame | None, note: AddNote) -> None:
    """Tell the user of the tasks in the table ``left_out`` whose times were impossible."""
    if table is None:
        return
    counts = dict(zip(table["reason"], table["count"], strict=True))
    if count := counts.get(NO_TIMES):
        text = tr_count(
            count,
            "Left out {count:,} kernel without a valid start and end.",
            "Left out {count:,} kernels without a valid start and end.",
        )
        note(Note("kernels_left_out", text))
    if count := counts.get(FAR_OUTSIDE):
        text = tr_count(
            count,
            "Left out {count:,} kernel stamped at zero or far outside the capture.",
            "Left out {count:,} kernels stamped at zero or far outside the capture.",
        )
        note(Note("kernels_left_out", text))
    if count := counts.get(REPEATS):
        text = tr_count(
            count,
            "Left out {count:,} exact repeat of a kernel. Was the file joined twice?",
            "Left out {count:,} exact repeats of a kernel. Was the file joined twice?",
        )
        note(Note("repeats_left_out", text))
