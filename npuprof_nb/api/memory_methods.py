"""The methods of `Profile` on memory."""

from __future__ import annotations

from numbers import Real

import pandas as pd

from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.failure import usable_bytes
from npuprof_nb.analysis.memory.holders import GROUPINGS, holders
from npuprof_nb.analysis.memory.leaks import leaks, steps_left
from npuprof_nb.analysis.memory.ledger import Ledger
from npuprof_nb.api.results import Results
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import choose, shown, whole_number
from npuprof_nb.model.language import tr


class MemoryMethods:
    """What holds the memory, and what leaks."""

    _results: Results

    def peak_memory(self, by: str | None = None) -> pd.DataFrame:
        """List what was alive when the framework's allocated memory peaked. The rows sum to the peak.

        Of several devices it takes the one that ran out of memory, or else the fullest. `select` chooses another.

        Parameters
        ----------
        by : {"source", "module", "role"}, optional
            Total the allocations by your line that made them, by their module, or by what they are for: ``weights``,
            ``gradients``, ``optimizer`` (its state), ``activations`` or ``other``. By default each has its own row.

        Returns
        -------
        DataFrame
            The largest first. ``(untracked)`` is from before the capture, and its role is ``other``. A capture by the
            kit tells the weights, gradients and state in that. On the CPU the rest is unknown, and no part of the peak.

            - name: without `by`, the operator that made the allocation, or in a snapshot the function.
            - size_bytes, share: the size, and its part of the peak.
            - allocated_ns, released_ns: without `by`, when it was made and freed, or NA where that is not recorded.
            - source, module, role: all three, or the one that `by` names.
            - count: with `by`, the number of allocations.

        Raises
        ------
        MissingDataError
            If memory was not recorded, or the stacks that `by` needs. Capture with ``%%npu_memory`` or at L2.

        Examples
        --------
        >>> import npuprof_nb
        >>> p = npuprof_nb.sample()
        >>> p.peak_memory()[["name", "size_bytes", "share"]].head(2).round(3)
                  name  size_bytes  share
        0  (untracked)  3720000000  0.680
        1     aten::mm   262168576  0.048
        >>> p.peak_memory(by="source").head(2).round(3)
                          source  size_bytes  count  share
        0            (untracked)  3720000000   <NA>  0.680
        1  model.py(14): forward   671334400     40  0.123
        """
        by = _grouping(by)
        ledger = ledger_of(self._results.analyses())
        return holders(ledger, ledger.peak_moment, by)

    def memory_at(
        self, by: str | None = None, *, event: int | None = None, time_us: float | None = None
    ) -> pd.DataFrame:
        """List what was alive at one moment, as `peak_memory` does for the peak.

        Parameters
        ----------
        by : {"source", "module", "role"}, optional
            As in `peak_memory`.
        event : int, optional
            With a snapshot: the moment after this event of its history, counted from 0. By default it is the end.
        time_us : float, optional
            Without a snapshot: the microseconds since the first record of memory. By default it is the end.

        Returns
        -------
        DataFrame
            The largest first, summing to what was allocated then.

            - name, size_bytes, allocated_ns, released_ns, share, source, module, role, count: as in `peak_memory`.

        Raises
        ------
        MissingDataError
            As `peak_memory` does.
        OptionError
            If the moment is of the wrong kind for this profile.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample().memory_at("role", time_us=5000)["role"].tolist()
        ['other', 'activations']
        """
        by = _grouping(by)
        ledger = ledger_of(self._results.analyses())
        return holders(ledger, _moment(ledger, event, time_us), by)

    def leaks(self) -> pd.DataFrame:
        """Find the lines whose live memory grows from step to step, steadily or now and then.

        A cache that has stopped growing is no leak, and neither is growth of up to 1 KiB a step.

        Returns
        -------
        DataFrame
            A row for each line, the fastest first, and none for a healthy loop. ``attrs["steps"]`` is the number of
            steps that were judged. ``attrs["steps_left"]`` is how many more fit at most, or None without a leak or
            without the card's size.

            - source: the line that allocates the memory. Whatever keeps it alive may be on another.
            - bytes_per_step: the mean growth.
            - size_bytes, count: the size and the number of the line's allocations that were alive in the end.

        Raises
        ------
        MissingDataError
            If memory was not recorded, or for fewer than three steps.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample().leaks().empty
        True
        """
        analyses = self._results.analyses()
        ledger = ledger_of(analyses)
        found = leaks(ledger)
        found.attrs["steps"] = ledger.steps.count
        found.attrs["steps_left"] = steps_left(ledger, found, usable_bytes(analyses, ledger))
        return found


def _grouping(by: object) -> str | None:
    return None if by is None else choose("by", by, GROUPINGS)


def _moment(ledger: Ledger, event: object, time_us: object) -> int:
    """Return the ledger's moment that the user names, or its last."""
    if ledger.counts_events and time_us is not None:
        raise OptionError("The moments of a snapshot are the events of its history. Give event in place of time_us.")
    if not ledger.counts_events and event is not None:
        raise OptionError("This profile has no snapshot, and so no events of one. Give time_us in place of event.")
    if ledger.levels.empty:
        raise MissingDataError(tr("Memory was recorded, but nothing was allocated during the capture."))
    first, last = ledger.span
    if event is not None:
        return min(whole_number("event", event, 0), last)
    if time_us is None:
        return last
    if isinstance(time_us, bool) or not isinstance(time_us, Real) or not float(time_us) >= 0:
        raise OptionError(f"time_us must be a number from 0 up, not {shown(time_us)}.")
    return first + round(min(float(time_us) * 1000, last - first))
