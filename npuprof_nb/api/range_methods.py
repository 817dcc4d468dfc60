"""The methods of `Profile` on stretches of its work: the user's ranges, and runs of small kernels."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.device.fusion_candidates import fusion_candidates
from npuprof_nb.analysis.host.ranges import ranges
from npuprof_nb.api.results import Results


class RangeMethods:
    """A part of `Profile`."""

    _results: Results

    def ranges(self) -> pd.DataFrame:
        """Total the time of the whole capture by your own ranges: those of ``record_function``, MSTX and NVTX.

        A kernel counts for each range in which it was launched, however much later it runs, and also where autograd's
        thread launched it. So a range includes those within it. PyTorch's and the kit's own ranges are left out.

        Returns
        -------
        DataFrame
            A row for each name, longest first. A serving engine's marks of its steps come last.

            - name, calls: the range's name, and how often it was entered.
            - host_us: the time that the host spent in it.
            - device_us: the time for which its kernels and collectives ran, without copies. Where they overlap each
              other it counts once. On the CPU it is the time in operators. It is NA where the launches are unknown.
            - free_us: the time for which the device was idle, from when it was done with earlier work until both the
              range and its kernels had ended.

        Raises
        ------
        MissingDataError
            If the profile has no such range. Those of ``record_function`` need L1.

        Examples
        --------
        >>> import torch
        >>> import npuprof_nb
        >>> with npuprof_nb.record(backend="cpu") as recorder:
        ...     for _ in range(3):
        ...         with torch.profiler.record_function("square"):
        ...             product = torch.ones(64, 64) @ torch.ones(64, 64)
        >>> recorder.result.ranges()[["name", "calls"]]
             name  calls
        0  square      3
        """
        return ranges(self._results.analyses())

    def fusion_candidates(self) -> pd.DataFrame:
        """Find the runs of small kernels that repeat, each of which one fused kernel could replace.

        A run is 2 to 10 kernels that follow each other on one stream and in one step. It is listed if it comes at least
        5 times, and with its gaps takes 1% of the time of the steps, or of one phase's. No kernel is in two rows.

        Returns
        -------
        DataFrame
            A row for each run, with the most time first. It is empty if there is none.

            - kernels: their types in order, joined by `` > ``.
            - count: how often the run comes in the whole capture.
            - total_us, gap_us: the time of its kernels, and that between them. Fusing saves the gaps and some of the
              rest.
            - where: the module and the line that launch it, or else its place in the layer or among the kernels.

        Raises
        ------
        MissingDataError
            If the profile has no kernels, or they lack their start times.

        Examples
        --------
        >>> import npuprof_nb
        >>> run = npuprof_nb.sample().fusion_candidates().iloc[0]
        >>> run["kernels"], int(run["count"])
        ('Cast > Pows > ReduceMean > Add > Rsqrt > Mul > Cast > Mul', 15)
        """
        return fusion_candidates(self._results.analyses())
