"""The figures of a summary of memory."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.failure import Failure, failure_of, usable_bytes
from npuprof_nb.analysis.memory.fragmentation import Fragmentation, fragmentation, segment_blocks
from npuprof_nb.analysis.memory.holders import holders
from npuprof_nb.analysis.memory.leaks import leaks, steps_left
from npuprof_nb.analysis.memory.ledger import UNTRACKED
from npuprof_nb.errors import MissingDataError


@dataclass(frozen=True, kw_only=True)
class MemorySummary:
    """What is known of one device's memory. Whatever was not recorded is None.

    Attributes
    ----------
    devices
        All devices that hold memory, of which the figures are of `device`.
    by_source, by_role
        Who held the memory when the `failure` came, or without one at the peak.
    untracked_bytes
        The part of that which is from before the capture, and of no known role.
    steps, steps_told_by
        The number of steps in which `leaks` were looked for, and `StepBounds.told_by`.
    """

    device: int | None
    devices: list[int]
    is_of_the_host: bool
    has_history: bool
    peak_bytes: int
    peak_reserved_bytes: int | None
    usable_bytes: int | None
    by_source: pd.DataFrame | None
    by_role: pd.DataFrame | None
    untracked_bytes: int
    steps: int
    steps_told_by: str
    leaks: pd.DataFrame | None
    steps_left: int | None
    fragmentation: Fragmentation | None
    failure: Failure | None

    @property
    def ran_out(self) -> bool:
        """Whether a failed request ended the recorded code."""
        return self.failure is not None and not self.failure.went_on


def summarize_memory(analyses: Analyses) -> MemorySummary:
    """Gather the figures, or raise MissingDataError if memory was not recorded."""
    ledger, failure = ledger_of(analyses), failure_of(analyses)
    moment = ledger.peak_moment if failure is None else failure.moment
    held = {by: holders(ledger, moment, by) for by in ("source", "role") if by in ledger.known}
    untracked_bytes = 0
    if "source" in held:
        untracked_bytes = int(held["source"].set_index("source")["size_bytes"].get(UNTRACKED, 0))
    usable = usable_bytes(analyses, ledger)
    found = left = None
    with suppress(MissingDataError):
        found = leaks(ledger)
        left = steps_left(ledger, found, usable)
    reserved = ledger.levels["reserved_bytes"].dropna()
    devices = analyses.table("history" if ledger.counts_events else "memory")["device"].dropna().unique()
    return MemorySummary(
        device=ledger.device,
        devices=sorted(map(int, devices)),
        is_of_the_host=ledger.is_of_the_host,
        has_history=ledger.has_history,
        peak_bytes=ledger.peak_bytes,
        peak_reserved_bytes=int(reserved.max()) if len(reserved) else None,
        usable_bytes=usable,
        by_source=held.get("source"),
        by_role=held.get("role"),
        untracked_bytes=untracked_bytes,
        steps=ledger.steps.count,
        steps_told_by=ledger.steps.told_by,
        leaks=found,
        steps_left=left,
        fragmentation=fragmentation(segment_blocks(analyses, ledger)) if ledger.counts_events else None,
        failure=failure,
    )
