"""The methods of `Profile` on how well it uses the chip."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.device.peak import check_positive, peak_of
from npuprof_nb.analysis.device.utilization import has_shapes, utilization
from npuprof_nb.analysis.memory.books import is_only_memory
from npuprof_nb.analysis.steps.coverage import no_kernels
from npuprof_nb.analysis.steps.summary import Summary
from npuprof_nb.api.results import Results
from npuprof_nb.api.summarizing import summarize
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs
from npuprof_nb.model.language import sentences, tr
from npuprof_nb.model.recordable import bare_profiler
from npuprof_nb.model.remedies import remedy_or_else
from npuprof_nb.views import utilization_wording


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
            A row for each type and shape, with the most time lost first. Those for which that is unknown follow, with
            the most time first.

            - type, input_shapes: what its kernels have in common.
            - count, total_us: their number and their time in the whole capture.
            - bound: the busiest pipe by the chip's counters, ``cube``, ``vector``, ``memory`` or ``scalar``, or
              ``latency`` where none is busy half of the time. It is NA without counters, as on a GPU.
            - tflops, bandwidth_gb_s: the work that the shapes imply over the time, in TFLOP/s and GB/s. They are NA
              where the shapes do not tell the work, and where they would be above the chip's.
            - peak_share: the share of the peak TFLOP/s for matmuls, convolutions and attention, and of the peak
              bandwidth for the rest. It is NA where the peak is unknown, and where it would be above 1.
            - lost_us: the part of total_us that is above the roofline, the least time for the arithmetic and the
              traffic at the peak rates. It is NA where the work or the peak for it is unknown.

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
        >>> efficiency[["type", "input_shapes", "bound", "tflops", "peak_share", "lost_us"]].head(2).round(2)
               type           input_shapes   bound  tflops  peak_share  lost_us
        0  MatMulV3   4096,32003;4096,2048  memory  121.78        0.41  7765.46
        1  MatMulV3  4096,32003;32003,2048  memory  122.35        0.41  7702.87
        """
        return self._results.analyses().efficiency(peak_of(self._results.info.device, peak_tflops, peak_gb_s))

    def utilization(self, peak_tflops: float | None = None, flops_per_step: float | None = None) -> pd.Series:
        """Measure the share of the chip's peak that a whole step reaches, as MFU and HFU.

        The figures are of the mean whole step on one device, over its wall time. In serving they are of the phase with
        the most time, and ``select(phase=)`` gives another's. Without steps they are of the whole capture.

        Parameters
        ----------
        peak_tflops : float, optional
            One device's peak rate in TFLOP/s. By default it is the chip's 16-bit peak, from its counters or its name,
            and twice that for 8-bit work.
        flops_per_step : float, optional
            The model's floating-point operations in one step on one device, without recomputation. By default they
            are those of the matmuls, convolutions and attention that ran, by their shapes.

        Returns
        -------
        Series
            Whatever is unknown is NA. ``attrs["notes"]`` says why, and what is assumed.

            - flops_per_step, tflops: the model's work, counted once, and its rate over the step.
            - peak_tflops: the peak that the shares are of.
            - mfu: tflops over peak_tflops. It is NA where it would be above 1.
            - hfu: the same with what is recomputed, by checkpointing and in fused attention's backward pass.
            - coverage: the share of the time in matmuls, convolutions and attention whose work the kernels tell. Below
              1, what is counted from them is a floor, and below 0.9 it is NA.

        Raises
        ------
        MissingDataError
            If the profile has no shapes and `flops_per_step` is not given, or if it is given for a profile that has no
            steps.
        OptionError
            If an argument is no number above 0, or if `flops_per_step` is given for a selection of parts of steps.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample().utilization()[["tflops", "peak_tflops", "mfu", "coverage"]].round(2).to_dict()
        {'tflops': 89.2, 'peak_tflops': 294.91, 'mfu': 0.3, 'coverage': 1.0}
        >>> used = npuprof_nb.sample("transformer-l0").utilization(peak_tflops=300, flops_per_step=4.3e12)
        >>> f"{used['mfu']:.0%}"
        '30%'
        """
        check_positive("peak_tflops", peak_tflops)
        analyses = self._results.analyses(quick=True)
        if is_only_memory(analyses):
            raise MissingDataError(no_kernels(analyses.stated))
        if has_shapes(analyses):  # The host's trace then tells what is recomputed.
            analyses = self._results.analyses()
        elif flops_per_step is None:
            remedy = tr("Give flops_per_step.")
            if bare_profiler(analyses.stated) is None:
                remedy = remedy_or_else(
                    analyses.stated,
                    needs.SHAPES,
                    usual=tr("Give flops_per_step, or capture with --level L1, which records them."),
                    otherwise=tr("flops_per_step can stand in for them."),
                )
            raise MissingDataError(sentences(tr("This profile has no shapes, which tell the kernels' work."), remedy))
        used = utilization(analyses, peak_tflops, flops_per_step)
        doubts = [str(note) for note in self._results.audit(quick=True).notes]
        figures = used.as_series()
        figures.attrs["notes"] = [*doubts, *utilization_wording.caveats(used), *utilization_wording.assumptions(used)]
        return figures

    def _summary(
        self, peak_tflops: float | None, flops_per_step: float | None, *, with_memory: bool = False
    ) -> Summary:
        """Return the summary, with the utilization that these arguments give."""
        return summarize(self._results, peak_tflops, flops_per_step, with_memory=with_memory)
