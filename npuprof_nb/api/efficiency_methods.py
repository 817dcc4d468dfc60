"""The methods of `Profile` on how well it uses the chip."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.device.efficiency import peak_of
from npuprof_nb.api.results import Results


class EfficiencyMethods:
    """A part of `Profile`."""

    _results: Results

    def efficiency(self, peak_tflops: float | None = None, peak_gb_s: float | None = None) -> pd.DataFrame:
        """Measure how well each type and shape of compute kernel uses the chip.

        Parameters
        ----------
        peak_tflops : float, optional
            The chip's peak rate in TFLOP/s. Give it for a chip that the kit does not know, or for kernels that are not
            16-bit. By default it is the chip's 16-bit peak, if known.
        peak_gb_s : float, optional
            The chip's memory bandwidth in GB/s. By default it is the chip's, if known.

        Returns
        -------
        DataFrame
            A row for each type and shape, with the most time first.

            - type, input_shapes: what its kernels have in common.
            - count, total_us: their number and their time in the whole capture.
            - bound: the busiest pipe by the chip's counters, ``cube``, ``vector``, ``memory`` or ``scalar``, or
              ``latency`` where none is busy half of the time. It is NA without counters, as on a GPU.
            - tflops, bandwidth_gb_s: the work that the shapes imply over the time, in TFLOP/s and GB/s. They are NA
              where the shapes do not tell the work, and where they would be above the chip's.
            - peak_share: the share of the peak TFLOP/s for matmuls, convolutions and attention, and of the peak
              bandwidth for the rest. It is NA where the peak is unknown, and where it would be above 1.

        Raises
        ------
        MissingDataError
            If the profile has neither shapes nor counters. Capture at L1.
        OptionError
            If a peak is no number above 0.

        Examples
        --------
        >>> import npuprof_nb
        >>> efficiency = npuprof_nb.sample().efficiency()
        >>> efficiency[["type", "input_shapes", "bound", "tflops", "peak_share"]].head(2).round(2)
               type           input_shapes   bound  tflops  peak_share
        0  MatMulV3   4096,32003;4096,2048  memory  121.78        0.41
        1  MatMulV3  4096,32003;32003,2048  memory  122.35        0.41
        """
        return self._results.analyses().efficiency(peak_of(self._results.info.device, peak_tflops, peak_gb_s))
