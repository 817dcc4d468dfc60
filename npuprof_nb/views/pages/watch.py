"""A watched run as a page and as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.watch.incidents import MEMORY_GROWTH, SLOW_RANK, SLOWDOWN, SPIKE, STALL
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS
from npuprof_nb.analysis.watch.standouts import lost_in_pauses_us, most_pressing_first
from npuprof_nb.analysis.watch.summary import RunSummary
from npuprof_nb.model.language import listed, sentences, tr, tr_count, translatable
from npuprof_nb.model.units import duration, ranks_in_words, size
from npuprof_nb.views import wording
from npuprof_nb.views.pages import frames
from npuprof_nb.views.pages.page import Findings, Grid, Lines, Listing, Page, Part, Row

_MOST_INCIDENTS = 10
_MOST_NOTES = 12
# Text from a log can be of any length, and a page must stay bounded. Widths are in characters.
_NAME_WIDTH = 60
_SENTENCES_WIDTH = 1500
_STACKS_WIDTH = 20_000
# From this many seconds, a time is given in minutes or hours.
_MINUTES_FROM_S = 120
_LARGE_SHARE = 0.2

_ENDS = {
    "finished": translatable("Finished"),
    "failed": translatable("Failed"),
    "killed": translatable("Killed"),
    "silent": translatable("Silent"),
}
_SHARES = {
    "data": translatable("{share} waiting for data"),
    "gc": translatable("{share} garbage collection"),
    "wait": translatable("{share} waiting for ranks"),
}
_MEMORY = {
    "allocated_bytes": translatable("{size} allocated"),
    "reserved_bytes": translatable("{size} reserved"),
    "host_bytes": translatable("{size} on the host"),
}
_KINDS = {
    SPIKE: translatable("Spike"),
    SLOWDOWN: translatable("Slowdown"),
    MEMORY_GROWTH: translatable("Memory growth"),
    STALL: translatable("Stall"),
    SLOW_RANK: translatable("Slow rank"),
}
_ONE_OF_A_KIND = _KINDS | {
    SPIKE: translatable("A spike"),
    SLOWDOWN: translatable("A slowdown"),
    STALL: translatable("A stall"),
}
_HOW_A_STEP_ENDS = translatable(
    "A step ends after each step of an optimizer, or where the loop calls the watch's step()."
)
_SILENCE = translatable(
    "Its log has not grown for over a minute. The process may be gone, or frozen, or unable to write."
)
_WHERE_STACKS_ARE = translatable('The stack of every thread is under "stacks", in incidents() and in the JSON.')


def verdict(summary: RunSummary) -> str:
    """Return how the run stands, and its most pressing incident. Only lost times that cannot overlap are added."""
    text = _how_it_stands(summary)
    if len(summary.incidents):
        return sentences(text, _most_pressing(summary.incidents, is_job=summary.ranks > 1))
    if not summary.steps:
        return text
    if not summary.is_judged:
        return sentences(text, tr("That is too few steps to judge."))
    if summary.routine_share >= _LARGE_SHARE:
        share = wording.percent(summary.routine_share)
        return sentences(text, tr("No incident, but routine takes {share} of the time.", share=share))
    return sentences(text, tr("No incident."))


def _how_it_stands(summary: RunSummary) -> str:
    steps = wording.counted(summary.steps, "step")
    if summary.state == "running" and summary.steps:
        return tr("Running, {steps} so far.", steps=steps)
    if summary.state == "running":
        return tr("Running, and no step has ended yet.")
    if summary.steps:
        return tr("{end} after {steps}.", end=_how_it_ended(summary), steps=steps)
    return tr("{end} before any step ended.", end=_how_it_ended(summary))


def _how_it_ended(summary: RunSummary) -> str:
    if summary.state == "failed" and summary.error:
        error = wording.shorten(summary.error, _NAME_WIDTH)
        if summary.error_rank is None:
            return tr("Failed with {error}", error=error)
        return tr("Failed with {error} on rank {rank}", error=error, rank=summary.error_rank)
    if summary.state == "killed" and len(summary.killed_ranks) < summary.ranks:
        return tr("Killed on {ranks}", ranks=ranks_in_words(summary.killed_ranks))
    return tr(_ENDS[summary.state])


def _most_pressing(incidents: pd.DataFrame, *, is_job: bool) -> str:
    incident = next(most_pressing_first(incidents).itertuples())
    text = _what_happened(incident)
    details = [tr(incident.cause)] if pd.notna(incident.cause) else []
    if is_job and pd.notna(incident.rank) and incident.kind != SLOW_RANK:
        details.insert(0, f"rank {incident.rank}")
    if details:
        text = tr("{incident} ({details})", incident=text, details=listed(details))
    parts = [_with_its_loss(text, incident)]
    if len(incidents) > 1:
        parts.append(tr_count(len(incidents) - 1, "{count:,} other incident.", "{count:,} other incidents."))
    if (all_pauses_us := lost_in_pauses_us(incidents)) > 2 * incident.lost_us > 0:
        parts.append(tr("All spikes and stalls have lost {time}.", time=_span(all_pauses_us)))
    return sentences(*parts)


def _with_its_loss(what: str, incident: Any) -> str:
    """Return a sentence of what happened and of the time that it lost, if any."""
    if not incident.lost_us > 0:
        return tr("{incident}.", incident=what)
    if incident.ongoing:
        return tr("{incident}, which has lost {time}.", incident=what, time=_span(incident.lost_us))
    return tr("{incident}, which lost {time}.", incident=what, time=_span(incident.lost_us))


def _what_happened(incident: Any) -> str:
    """Return an incident's kind and its steps, as in ``A slowdown since step 200``."""
    if incident.kind == STALL and incident.ongoing:
        return tr("Stuck in step {step:,}", step=incident.step)
    what = _kind_in_words(incident)
    if incident.ongoing:
        return tr("{incident} since step {step:,}", incident=what, step=incident.step)
    if incident.last_step > incident.step:
        return tr(
            "{incident} from step {first:,} to {last:,}", incident=what, first=incident.step, last=incident.last_step
        )
    return tr("{incident} at step {step:,}", incident=what, step=incident.step)


def _kind_in_words(incident: Any) -> str:
    if incident.kind == SPIKE and incident.last_step - incident.step >= FEWEST_STEPS:
        return tr("Spikes")
    if incident.kind == SLOW_RANK and incident.ongoing:
        return tr("Rank {rank} is slow", rank=incident.rank)
    if incident.kind == SLOW_RANK:
        return tr("Rank {rank} was slow", rank=incident.rank)
    return tr(_ONE_OF_A_KIND[incident.kind])


def _span(us: float) -> str:
    """Return a time that may be as long as a run, such as ``3 h 05 min``."""
    if us < 1e6:
        return duration(us)
    if us < _MINUTES_FROM_S * 1e6:
        return f"{us / 1e6:.1f} s"
    minutes, seconds = divmod(round(us / 1e6), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes:02} min"
    return f"{minutes} min {seconds:02} s"


def _facts(summary: RunSummary) -> list[str]:
    facts = [tr("watched for {time}", time=_span(summary.elapsed_us))]
    if summary.ranks > 1:
        facts.insert(0, wording.counted(summary.ranks, "rank"))
    if summary.step_us is not None:
        facts.append(tr("median step {time}", time=duration(summary.step_us)))
    if summary.recent_us is not None:
        facts.append(tr("last steps {time}", time=duration(summary.recent_us)))
    if summary.tokens_per_s is not None:
        decimals = 0 if summary.tokens_per_s >= 100 else 2
        facts.append(f"{summary.tokens_per_s:,.{decimals}f} tokens/s")
    return facts


def _figures(summary: RunSummary) -> list[str]:
    """Return a sentence each on the shares of the time and on the memory, where they were measured."""
    lines = []
    if summary.state == "silent":
        lines.append(tr(_SILENCE))
    if not summary.steps:
        lines.append(tr(_HOW_A_STEP_ENDS))
    if summary.shares:
        shares = listed(tr(_SHARES[part], share=wording.percent(share)) for part, share in summary.shares.items())
        lines.append(tr("Of the time: {shares}.", shares=shares))
    sizes = listed(tr(_MEMORY[name], size=size(held)) for name, held in summary.memory.items())
    if sizes and summary.ranks > 1:
        lines.append(tr("Memory of the fullest rank: {sizes}.", sizes=sizes))
    elif sizes:
        lines.append(tr("Memory: {sizes}.", sizes=sizes))
    return lines


def _stake(incident: Any) -> str:
    kind = tr(_KINDS[incident.kind])
    if incident.ongoing:
        kind = tr("{incident}, ongoing", incident=kind)
    if incident.lost_us > 0:
        return tr("{incident}: {time} lost.", incident=kind, time=_span(incident.lost_us))
    return tr("{incident}.", incident=kind)


def _incident_row(incident: Any) -> dict[str, str]:
    return {
        "stake": _stake(incident),
        "finding": wording.shorten(incident.evidence, _SENTENCES_WIDTH),
        "action": tr(_WHERE_STACKS_ARE) if _has_stacks(incident) else "",
        "where": wording.shorten(_from_here(incident.profile), _SENTENCES_WIDTH) if pd.notna(incident.profile) else "",
    }


def _from_here(folder: str | Path) -> str:
    """Return a folder as it is named from the working one, if it lies below that."""
    with suppress(ValueError, OSError):
        if Path(folder) != Path.cwd():
            return str(Path(folder).relative_to(Path.cwd()))
    return str(folder)


def _has_stacks(incident: Any) -> bool:
    return pd.notna(incident.stacks) and bool(incident.stacks)


def incident_lines(incidents: pd.DataFrame) -> list[str]:
    """Return a line for each incident, for a log."""
    return [sentences(row["stake"], row["finding"]) for row in map(_incident_row, incidents.itertuples())]


def _incident_parts(incidents: pd.DataFrame) -> list[Part]:
    shown = list(most_pressing_first(incidents).head(_MOST_INCIDENTS).itertuples())
    parts: list[Part] = [Findings([_incident_row(incident) for incident in shown], title=tr("Incidents"))]
    if more := len(incidents) - len(shown):
        text = tr_count(
            more,
            "And {count:,} more incident, which incidents() lists.",
            "And {count:,} more incidents, which incidents() lists.",
        )
        parts.append(Lines([text]))
    for stall in filter(_has_stacks, shown):
        stacks = "\n".join(map(wording.printable, stall.stacks[:_STACKS_WIDTH].splitlines()))
        parts.append(Listing(stacks, folded=tr("The stacks of the stall in step {step:,}", step=stall.step)))
    return parts


def _routine_parts(routine: pd.DataFrame) -> list[Part]:
    rows = []
    for each in routine.itertuples():
        when = tr("from step {step:,}", step=each.step)
        if pd.notna(each.every_steps):
            period = wording.counted(each.every_steps, "step")
            when = tr("every {steps} from step {step:,}", steps=period, step=each.step)
        rows.append(Row(tr(each.what), [when, f"{each.count:,}", _span(each.total_us), _span(each.longest_us)]))
    if not rows:
        return []
    header = [tr("when"), tr("count"), tr("added"), tr("longest")]
    return [Grid(tr("Routine"), header, rows, texts=[0])]


def _closing_lines(summary: RunSummary) -> list[str]:
    lines = [wording.shorten(note, _SENTENCES_WIDTH) for note in summary.notes[:_MOST_NOTES]]
    if more := len(summary.notes) - len(lines):
        lines.append(tr_count(more, "And {count:,} more note.", "And {count:,} more notes."))
    return [*lines, tr("The logs' folder is {folder}", folder=wording.printable(_from_here(summary.folder)))]


def page(summary: RunSummary, charts: Sequence[Part] = ()) -> Page:
    """Lay out the verdict, the figures, any `charts`, the incidents, the routine, the notes and the folder."""
    parts = [
        Lines(_figures(summary)),
        *charts,
        *_incident_parts(summary.incidents),
        *_routine_parts(summary.routine),
        Lines(_closing_lines(summary), bullets=True),
    ]
    return Page(verdict(summary), _facts(summary), parts)


def page_before_steps() -> Page:
    """Return what a live chart shows until its first frame."""
    return Page(tr("Watching."), [tr("The chart appears in a moment.")], [])


def as_data(summary: RunSummary) -> dict[str, Any]:
    """Return the run as values that JSON can hold, with None for whatever is unknown."""
    error = summary.error
    if summary.error_rank is not None:
        error = f"{error} on rank {summary.error_rank}"
    return {
        "verdict": verdict(summary),
        "state": summary.state,
        "error": error,
        "folder": str(summary.folder),
        "ranks": summary.ranks,
        "steps": summary.steps,
        "is_judged": summary.is_judged,
        "elapsed_us": summary.elapsed_us,
        "step_us": summary.step_us,
        "recent_us": summary.recent_us,
        "tokens_per_s": summary.tokens_per_s,
        "shares": {part: summary.shares.get(part) for part in _SHARES},
        "memory": {name: summary.memory.get(name) for name in _MEMORY},
        "incidents": frames.records(summary.incidents),
        "routine": frames.records(summary.routine),
        "notes": [str(note) for note in summary.notes],
    }
