"""The host's marks of steps, such as ``ProfilerStep#3``, apart from its other events."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import INTEGER
from npuprof_nb.model.timelines import end_ns


def derive_step_marks(events: pd.DataFrame) -> pd.DataFrame:
    """Return the step, start_ns and duration_us of each mark, in order of time."""
    marks = events.loc[events["kind"] == "step", ["name", "start_ns", "duration_us"]]
    step = marks.pop("name").str.replace(r".*#", "", regex=True).astype(INTEGER)
    return marks.assign(step=step).sort_values("start_ns", kind="stable", ignore_index=True)


def with_the_pauses_before(iterations: pd.DataFrame | None) -> pd.DataFrame | None:
    """Return a device's iterations, in order of time, as marks that each begin where the one before it ends.

    The device marks an iteration only once its data has come, and the wait for that is part of it.
    """
    if iterations is None:
        return None
    end = pd.Series(end_ns(iterations), index=iterations.index, dtype=INTEGER)
    follows = (iterations["step"].diff() == 1).fillna(False)
    start = iterations["start_ns"].mask(follows, end.shift())
    return iterations.assign(start_ns=start, duration_us=(end - start).astype("float64") / 1000)
