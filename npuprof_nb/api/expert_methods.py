"""The methods of `Profile` on a mixture of experts."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.serving.experts import experts
from npuprof_nb.api.results import Results


class ExpertMethods:
    """A part of `Profile`."""

    _results: Results

    def experts(self) -> pd.DataFrame:
        """Show what each layer's experts take, and how much of their dispatch and combine is waiting.

        What an exchange takes beyond the least time of those like it is waiting for other ranks. The figures are per
        step, of the phase with the most time. ``select(phase=)`` gives those of another.

        Returns
        -------
        DataFrame
            A row for each layer with experts, with times in microseconds. Without exchanges, their columns are NaN.
            ``attrs["phase"]`` is the phase.

            - layer: its number from 0. It is NA for experts outside the layers that were found.
            - dispatch_us, combine_us: sending the tokens to the experts' ranks, and bringing the results back.
            - expert_us: the experts' matmuls, and the activation between them.
            - wait_us: the part of dispatch and combine that is waiting.
            - dispatch_transfer_us, dispatch_wait_us, combine_transfer_us, combine_wait_us: the two parts of each.

        Raises
        ------
        MissingDataError
            If the profile runs no experts, or one kernel fuses them with their exchanges.

        See Also
        --------
        Cluster.experts : The same over all ranks, with the rank that the others wait for.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample("moe-serving")
        >>> p.experts()[["layer", "dispatch_us", "expert_us", "combine_us", "wait_us"]].round()
           layer  dispatch_us  expert_us  combine_us  wait_us
        0      1         75.0      274.0        42.0     39.0
        1      2         40.0      274.0        42.0      5.0
        2      3         40.0      140.0       582.0    545.0
        3      4         40.0      275.0        42.0      5.0
        4      5         40.0      276.0        41.0      4.0
        """
        return experts(self._results.analyses(quick=True))
