"""The host's marks of steps, such as ``ProfilerStep#3``, apart from its other events."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.model.columns import INTEGER


def derive_step_marks(events: pd.DataFrame) -> pd.DataFrame:
    """Return the step, start_ns and duration_us of each mark, in order of time."""
    marks = events.loc[events["kind"] == "step", ["name", "start_ns", "duration_us"]]
    step = marks.pop("name").str.replace(r".*#", "", regex=True).astype(INTEGER)
    return marks.assign(step=step).sort_values("start_ns", kind="stable", ignore_index=True)
