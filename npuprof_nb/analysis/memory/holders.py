"""Who holds the memory at one moment, such as the peak, and over time."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npuprof_nb.analysis.memory.ledger import UNTRACKED, Ledger
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.columns import INTEGER, TEXT, typed_columns, with_columns
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.remedies import remedy

GROUPINGS = ("source", "module", "role")
_BLOCK_COLUMNS = typed_columns("name size_bytes allocated_ns released_ns share source module role", reals="share")
_UNTRACKED_LABELS = {"name": UNTRACKED, "source": UNTRACKED, "module": UNTRACKED, "role": "other"}
_NEEDS = {
    "source": translatable("call stacks"),
    "module": translatable("call stacks or module ranges"),
    "role": translatable("call stacks or host operators"),
}


def holders(ledger: Ledger, moment: int, by: str | None = None) -> pd.DataFrame:
    """Return the blocks alive at a moment, or their totals by one of `GROUPINGS`, largest first.

    They sum to what was allocated then. Of the host's memory the untracked rest is unknown: the blocks end in a row
    whose size is NA, and the totals leave it out.
    """
    allocated_bytes = ledger.allocated_at(moment)
    alive = with_columns(ledger.blocks[ledger.is_alive(moment)], _BLOCK_COLUMNS)[list(_BLOCK_COLUMNS)]
    rest_bytes = None if ledger.is_of_the_host else allocated_bytes - int(alive["size_bytes"].sum())
    rest = with_columns(pd.DataFrame([_UNTRACKED_LABELS | {"size_bytes": rest_bytes}]), _BLOCK_COLUMNS)
    has_rest = len(ledger.levels) and (rest_bytes or (by is None and not ledger.counts_events))
    rows = pd.concat([alive.assign(count=1), rest], ignore_index=True) if has_rest else alive.assign(count=1)
    if by is None:
        unknown = {column: pd.array([None] * len(rows), TEXT) for column in GROUPINGS if column not in ledger.known}
        table = rows.drop(columns="count").assign(**unknown)
    else:
        require_known(ledger, by)
        table = rows.astype({"count": INTEGER}).groupby(by, as_index=False)[["size_bytes", "count"]].sum(min_count=1)
    table["share"] = table["size_bytes"].astype("float64") / (allocated_bytes or np.nan)
    return table.sort_values("size_bytes", ascending=False, kind="stable", ignore_index=True)


def require_known(ledger: Ledger, by: str) -> None:
    """Raise MissingDataError unless the blocks can be told apart by this one of `GROUPINGS`."""
    if by in ledger.known:
        return
    if ledger.counts_events:
        absence = tr("This snapshot has no stacks, which tell a block's {by}.", by=by)
        own = tr(
            "Capture with %%npu_memory or --snapshot, or call _record_memory_history before the memory is allocated."
        )
        raise MissingDataError(sentences(absence, own_or_asked(ledger.info, own, received.SNAPSHOT)))
    absence = tr("This profile has no {what}, which tell a block's {by}.", what=tr(_NEEDS[by]), by=by)
    raise MissingDataError(sentences(absence, remedy(ledger.info, needs.MODULES if by == "module" else needs.STACKS)))
