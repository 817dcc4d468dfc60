"""Why a request for memory failed: by size, by a leak, or by fragmentation."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.memory.books import last_failure, ledger_of, moment_of
from npuprof_nb.analysis.memory.fragmentation import largest_free_at, segment_blocks
from npuprof_nb.analysis.memory.leaks import leaks
from npuprof_nb.analysis.memory.ledger import Ledger
from npuprof_nb.analysis.memory.levels import on_device
from npuprof_nb.analysis.memory.stacks import phase_of, source_of
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.allocator import SEGMENT_ROUNDING_BYTES

# The free pieces, or a leak, are to blame only from these shares of the memory. Below them the card is simply full.
_BLAMED_FREE_SHARE = 0.05
_BLAMED_LEAKED_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A request that failed, and the state of the memory then. What is unknown is None.

    Attributes
    ----------
    cause
        ``size``, ``leak`` or ``fragmentation``.
    unreserved_bytes
        What the process could still have reserved of the card.
    is_limited
        True where the card had room, so that a limit on the process refused the request.
    cached_bytes, largest_free_bytes
        What was reserved and not allocated, and the largest piece of that.
    missing_bytes
        By how much the request exceeds all that was free.
    went_on
        True if the program went on after it.
    """

    cause: str
    moment: int
    source: str | None
    requested_bytes: int | None
    allocated_bytes: int
    unreserved_bytes: int | None
    is_limited: bool
    cached_bytes: int | None
    largest_free_bytes: int | None
    missing_bytes: int | None
    leaked_bytes: int
    went_on: bool


def usable_bytes(analyses: Analyses, ledger: Ledger) -> int | None:
    """Return the most that the process could hold on the ledger's card, or else the card's size, if either is known."""
    cards = analyses.usable("cards")
    if cards is None or ledger.is_of_the_host:
        return None
    card = on_device(cards, ledger.device)
    sizes = card["usable_bytes"].fillna(card["total_bytes"]).dropna()
    return int(sizes.min()) if len(sizes) else None


def failure_of(analyses: Analyses) -> Failure | None:
    """Return the request that ended the recorded code, or else the last that failed, or None if none did."""
    request = last_failure(analyses)
    if request is None:
        return None
    ledger = ledger_of(analyses)
    moment = moment_of(request, "event" if ledger.counts_events else "time_ns", ledger.levels)
    requested, card_free = (_whole_or_none(request[column]) for column in ("requested_bytes", "device_free_bytes"))
    allocated, reserved = ledger.allocated_at(moment), ledger.reserved_at(moment)
    cached = None if reserved is None else max(reserved - allocated, 0)

    unreserved, is_limited = card_free, False
    if requested is not None and card_free is not None and card_free >= requested + SEGMENT_ROUNDING_BYTES:
        within_the_limit = (usable_bytes(analyses, ledger) or 0) - (reserved or 0)
        is_limited = True
        unreserved = within_the_limit if 0 <= within_the_limit < card_free else None
    missing = None
    if requested is not None and cached is not None:
        missing = max(requested - cached - (unreserved or 0), 0)

    leaked, largest_free = _leaked_by(ledger, moment), None
    if ledger.counts_events:
        largest_free = largest_free_at(ledger, segment_blocks(analyses, ledger), moment)
    call_stack = "" if pd.isna(request["call_stack"]) else request["call_stack"]
    cause = "size"
    if phase_of(call_stack) != "setup":  # A model that does not even load needs more than the next piece.
        cause = _cause(requested, missing, allocated, cached or 0, leaked)
    return Failure(
        cause=cause,
        moment=moment,
        source=source_of(call_stack),
        requested_bytes=requested,
        allocated_bytes=allocated,
        unreserved_bytes=unreserved,
        is_limited=is_limited,
        cached_bytes=cached,
        largest_free_bytes=largest_free,
        missing_bytes=None if unreserved is None else missing,
        leaked_bytes=leaked,
        went_on=ledger.ran_out_at is None,
    )


def _leaked_by(ledger: Ledger, moment: int) -> int:
    """Return what had leaked by a moment, which is nothing where there are too few steps to tell."""
    try:
        found = leaks(ledger)
    except MissingDataError:
        return 0
    later_steps = int((ledger.steps.moments[1:] > moment).sum())
    return max(int(found["size_bytes"].sum() - later_steps * found["bytes_per_step"].sum()), 0)


def _whole_or_none(value: object) -> int | None:
    return None if pd.isna(value) else int(value)  # type: ignore[call-overload]


def _cause(requested: int | None, missing: int | None, allocated: int, cached: int, leaked: int) -> str:
    """Blame the free pieces if together they would have met the request, and a leak if its memory would have.

    Where both would, a leak comes first if it is as large as the request or as the pieces. All sizes are in bytes.
    """
    held = allocated + cached
    needed = (requested if missing is None else missing) or 0
    leak_suffices = leaked >= max(_BLAMED_LEAKED_SHARE * held, needed, 1)
    pieces_suffice = missing == 0 and cached >= max(_BLAMED_FREE_SHARE * held, 1)
    if leak_suffices and (not pieces_suffice or leaked >= min(requested or 0, cached)):
        return "leak"
    if pieces_suffice:
        return "fragmentation"
    return "size"
