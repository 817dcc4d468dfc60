"""Which step launched each kernel, also where torch_npu has lost steps.

Its parser knows only the marks of steps that begin outside every other range. With ``PROF_CONFIG_PATH``, or
``prof.step()`` in an optimizer's hook, that is just the first. The kernels of the others then get the first one's id,
or none, and the tables by step lack their rows.
"""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.model.language import translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.timelines import end_ns
from npuprof_nb.readers.build import host_events

RENUMBERED = Note(
    "steps_renumbered",
    translatable(
        "torch_npu's step ids disagree with the host's marks, as they do when a step begins inside another range "
        "(PROF_CONFIG_PATH steps from within the optimizer's). The steps here follow the marks."
    ),
)
# The events within which torch_npu's parser looks for no step.
_HIDING_KINDS = ["operator", "module", "range", "step"]
# Times in whole microseconds can make neighbours overlap by this much.
_ROUNDING_NS = 1000


def may_lack_steps(ids: pd.Series, scheduled: int | None) -> bool:
    """Return whether a table has step ids, but is not known to have as many as were `scheduled`."""
    found = ids.nunique()
    return found > 0 and (scheduled is None or found < scheduled)


def unlisted(marks: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Return the marks whose steps are not among these ids."""
    return marks[~marks["step"].isin(ids.dropna().unique())]


def any_begins_in_a_range(marks: pd.DataFrame, events: pd.DataFrame) -> bool:
    """Return whether any mark begins while an earlier event runs on, on whichever thread. Events are in order."""
    hiding = events.loc[events["kind"].isin(_HIDING_KINDS), ["start_ns", "duration_us"]]
    starts = marks["start_ns"].to_numpy("int64")
    last_before = np.searchsorted(hiding["start_ns"].to_numpy("int64"), starts) - 1
    latest_end = np.maximum.accumulate(end_ns(hiding))
    return bool(((last_before >= 0) & (latest_end[last_before] - starts > _ROUNDING_NS)).any())


def ended_by_the_next(steps: pd.DataFrame) -> pd.DataFrame:
    """Return step events that are in order, of which none lasts beyond the start of the next."""
    until_next_us = (steps["start_ns"].shift(-1) - steps["start_ns"]).astype("float64") / 1000
    return steps.assign(duration_us=np.fmin(steps["duration_us"], until_next_us))


def of_launches(steps: pd.DataFrame, launched_ns: pd.Series) -> pd.Series:
    """Return the step under way at each launch. A kernel with no known launch takes the one its neighbours share."""
    step = host_events.step_at(steps, launched_ns)
    step_before = step.ffill()
    neighbours_agree = (step_before == step.bfill()).fillna(False)
    shared_step = step_before.where(neighbours_agree)
    return step.fillna(shared_step.where(launched_ns.isna()))


def with_steps_of_kernels(collectives: pd.DataFrame, kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the collectives, each in the step of the one kernel that has its name, if there is such a kernel."""
    named = kernels[kernels["kind"] == "communication"].drop_duplicates("name", keep=False)
    step = named.set_index("name")["step"].reindex(collectives["name"]).set_axis(collectives.index)
    return collectives.assign(step=step.fillna(collectives["step"]))
