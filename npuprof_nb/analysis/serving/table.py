"""The latency and throughput of each phase of serving."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.steps import flaws
from npuprof_nb.analysis.steps.whole import PARTS, SERVING_PHASES, Steps
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model import needs, received
from npuprof_nb.model.columns import typed_columns, with_columns
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.remedies import remedy_or_else

_COLUMNS = typed_columns(
    f"phase steps batch tokens median_us p99_us tokens_per_s step_us {' '.join(PARTS)}",
    integers="steps",
    reals="batch tokens tokens_per_s",
)
WHERE_A_PHASE_SHOWS = translatable("A phase shows in vLLM's or SGLang's ranges, or in the shapes of attention.")


def serving_table(steps: Steps, info: Info | None = None) -> pd.DataFrame:
    """Return a row for each phase of the complete steps, or raise MissingDataError if none serves."""
    rows = steps.rows[steps.rows["complete"] & steps.rows["phase"].isin(SERVING_PHASES)]
    if rows.empty:
        absence = tr("This profile has no whole step of prefill or decode.")
        raise MissingDataError(sentences(absence, _why_not(steps, info)))
    numbers = rows[["batch", "tokens", "step_us", *PARTS]].astype("float64")
    numbers[["step_us", "free_us"]] = numbers[["step_us", "free_us"]].sub(steps.unrecorded_us[rows.index], axis=0)
    each = numbers.groupby([rows["phase"], rows["step"]]).mean()  # Over the devices
    by_phase = each.groupby("phase")
    counted = each.dropna(subset="tokens").groupby("phase").sum()
    # A first step whose time is not all its own has still run whole.
    ran = steps.rows[
        steps.rows["complete"] | steps.rows["flaw"].isin([flaws.START_UNSEEN, flaws.WAITS_FOR_EARLIER_WORK])
    ]
    table = by_phase.mean().assign(
        steps=ran.groupby("phase")["step"].nunique(),
        median_us=by_phase["step_us"].median(),
        p99_us=by_phase["step_us"].quantile(0.99),
        tokens_per_s=1e6 * counted["tokens"] / counted["step_us"],
    )
    table = table.reindex([phase for phase in SERVING_PHASES if phase in table.index])
    return with_columns(table.reset_index()[list(_COLUMNS)], _COLUMNS)


def _why_not(steps: Steps, info: Info | None) -> str:
    rows = steps.rows
    if rows["flaw"].isin([flaws.RECORDS_A_GRAPH, flaws.WARMS_UP]).any():
        how = own_or_asked(info, tr("Profile it again once it serves requests."), received.LATER_STEPS)
        return sentences(tr("It holds the engine's warm-up or graph capture."), how)
    if rows["flaw"].isin([flaws.CUT]).any():
        return tr("The selection cuts its steps. Select by phase or by steps instead.")
    if rows["phase"].isin(SERVING_PHASES).any():
        how = own_or_asked(info, tr("Record for longer."), received.MORE_STEPS)
        return sentences(tr("The capture cut its steps off."), how)
    if rows["phase"].isin(["train"]).any():
        return tr("Its steps are training steps. See p.steps.")
    usual = tr("A phase shows in vLLM's or SGLang's ranges, or in the shapes of attention: capture with --level L1.")
    return remedy_or_else(info, needs.SHAPES, usual=usual, otherwise=tr(WHERE_A_PHASE_SHOWS))
