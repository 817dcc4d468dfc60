"""The few keys of a what-if that are worth trying first on a profile."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.replay.graph import graph_of
from npuprof_nb.analysis.replay.host import HOST_ACTIVITIES
from npuprof_nb.analysis.replay.keys import COMMUNICATION, HOST, SYNCHRONISATION

_MOST_CATEGORIES = 4
_MOST_CAUSES = 3
# A category or a cause matters from this share of the step.
_LEAST_SHARE = 0.005
# The other causes of gaps are the host's time at large, which has its own key, or else nothing that a user can remove.
_CAUSES_ON_THE_HOST = (*HOST_ACTIVITIES, SYNCHRONISATION)
_CAUSES_ON_THE_DEVICE = ("copy", "back-to-back overhead")


def suggested_keys(analyses: Analyses) -> list[str]:
    """Return the largest kernel categories, ``communication`` if there is any, ``host``, and the gaps' main causes.

    It raises MissingDataError where the steps cannot be replayed.
    """
    graph = graph_of(analyses)
    least_us = _LEAST_SHARE * analyses.split.step_us * analyses.divisor
    keys = _largest(analyses.step_kernels, "category", least_us)[:_MOST_CATEGORIES]
    if analyses.kernels["kind"].isin([COMMUNICATION]).any():
        keys.append(COMMUNICATION)
    keys.append(HOST)

    removable: list[str] = []
    if analyses.backend.has_device:
        removable += _CAUSES_ON_THE_DEVICE
    if graph.host is not None:
        removable += _CAUSES_ON_THE_HOST
    gaps = analyses.step_gaps
    keys += _largest(gaps[gaps["cause"].isin(removable)], "cause", least_us)[:_MOST_CAUSES]
    return list(dict.fromkeys(keys))


def _largest(rows: pd.DataFrame, column: str, least_us: float) -> list[str]:
    """Return the values of a column whose rows last at least so long together, the longest first."""
    totals = rows.groupby(column, observed=True)["duration_us"].sum()
    return totals[totals >= least_us].sort_values(ascending=False, kind="stable").index.tolist()
