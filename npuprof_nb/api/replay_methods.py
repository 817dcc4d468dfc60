"""The methods of `Profile` on what its steps depend on: their critical path, and what a change would gain."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from npuprof_nb.analysis.replay.critical_path import critical_path
from npuprof_nb.analysis.replay.replaying import replay_of
from npuprof_nb.analysis.replay.speedups import checked_speedups
from npuprof_nb.analysis.replay.what_if import what_if
from npuprof_nb.api.estimate import Estimate
from npuprof_nb.api.results import Results
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.views import wording


class ReplayMethods:
    """A part of `Profile`."""

    _results: Results

    def critical_path(self) -> pd.DataFrame:
        """List the chain of work that sets the length of each step. Only a change to it can shorten the step.

        Returns
        -------
        DataFrame
            A row for each stretch, in order of time. Those of a step and device sum to its step_us in `steps`.

            - step, start_ns, duration_us: its step, when it began, and how long it lasted.
            - side: ``host`` or ``device``.
            - kind: on the device ``compute``, ``communication`` or ``copy``, or what comes before a kernel: ``launch``,
              ``back-to-back overhead``, ``stream wait`` or an unexplained ``device wait``. On the host ``operator``,
              ``runtime``, ``python``, ``task queue``, ``data loading``, ``garbage collection``, ``compilation`` or
              ``memory allocation``. Without the host's trace, gaps are ``unknown``.
            - name, module, source: the kernel, operator or range, its module and your line, where those are known.
            - device: the device whose step it is.

        Raises
        ------
        MissingDataError
            If the kernels or their start times are missing, or the profile was selected by range or by time.

        Examples
        --------
        >>> import npuprof_nb
        >>> path = npuprof_nb.sample().critical_path()
        >>> path.groupby("kind")["duration_us"].sum().nlargest(3).index.tolist()
        ['compute', 'data loading', 'communication']
        """
        return critical_path(self._results.analyses()).drop(columns="row")

    def what_if(self, faster: Mapping[str, float]) -> Estimate:
        """Predict the mean step with some work faster or gone, by replaying what depends on what.

        So faster kernels gain nothing while the host bounds the step, and hidden communication gains nothing at all.

        Parameters
        ----------
        faster : dict
            How many times faster each kind of work becomes: 2 halves it, ``math.inf`` removes it, and 0.5 doubles it.
            Work that several keys fit takes the highest. A key is one of these:

            - A kernel category or type, as in `hotspots`, or ``communication``: those kernels' time on the device.
            - A module's class, path or instance, a range or an operator: its time on the host and its kernels. A
              module includes its backward pass.
            - A cause, as in `gaps`, such as ``data loading`` or ``synchronisation``.
            - ``host``: all of the host's work. On the CPU that is the time between operators.

        Returns
        -------
        Estimate
            It has baseline_us, step_us, gain_us, speedup, replay_error and notes, and displays as a sentence.

        Raises
        ------
        OptionError
            If a key names nothing in the profile, or a value is no number above 0.
        MissingDataError
            As in `critical_path`, or if a key needs the host's trace and there is none.

        Examples
        --------
        >>> import math
        >>> import npuprof_nb
        >>> estimate = npuprof_nb.sample().what_if({"matmul": 2, "data loading": math.inf})
        >>> round(estimate.baseline_us), round(estimate.speedup, 1)
        (48246, 1.7)
        """
        speedups = checked_speedups(faster)
        results = self._results
        analyses = results.analyses()
        prediction = what_if(analyses, replay_of(analyses), speedups)
        audit = results.audit(quick=True)
        if reasons := wording.reasons(audit, "failed") or wording.reasons(audit, "doubt"):
            doubt = Note(
                "profile_in_doubt",
                tr("The profile itself is in doubt, since {reasons}. See p.audit().", reasons=reasons),
            )
            prediction = replace(prediction, notes=[doubt, *prediction.notes])
        return Estimate(prediction, analyses.info)
