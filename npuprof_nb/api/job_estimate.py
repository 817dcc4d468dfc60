"""`JobEstimate`, the facade over a prediction for a whole job."""

from __future__ import annotations

from typing import Any

import pandas as pd

from npuprof_nb.analysis.cluster.estimates import JobPrediction
from npuprof_nb.api.estimate import Estimate
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import speaking
from npuprof_nb.views.pages import cluster as cluster_view
from npuprof_nb.views.pages import estimate as view
from npuprof_nb.views.pages.page import Page


class JobEstimate(Estimate):
    """An `Estimate` for a job with uneven work evened out, and who causes how much. Get it from `Cluster.what_if`.

    Its `speedup` is the job's slowdown against the even one.

    Examples
    --------
    >>> import npuprof_nb
    >>> estimate = npuprof_nb.sample_cluster().what_if([13])
    >>> estimate.causes["where"].tolist()
    ['rank 13']
    """

    def __init__(self, predicted: JobPrediction, info: Info) -> None:
        super().__init__(predicted.prediction, info)
        self._predicted = predicted

    @property
    def causes(self) -> pd.DataFrame:
        """The causes that the change removes, the costliest first. Their delays overlap, and do not add up.

        Columns
        -------
        rule, where
            As in `Cluster.advise`, but with a row for each straggler.
        rank
            The straggler, or NA where the cause is not one rank.
        delay_us
            The microseconds by which this cause alone makes the step longer, as in `Cluster.stragglers`.
        """
        return self._predicted.causes.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return the estimate as plain data.

        Returns
        -------
        dict
            What `Estimate.to_dict` gives, and the rows of ``causes``.

        Examples
        --------
        >>> import npuprof_nb
        >>> [row["rule"] for row in npuprof_nb.sample_cluster().what_if("stages").to_dict()["causes"]]
        ['unequal_stages']
        """
        with speaking(self._language):
            return cluster_view.estimate_as_data(self._predicted, self._info)

    def _page(self) -> Page:
        return view.page(self._prediction, self._info, cluster_view.causes(self._predicted.causes))
