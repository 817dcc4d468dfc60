"""A watched run as a page and as plain data."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from npuprof_nb.analysis.watch.incidents import MEMORY_GROWTH, SLOW_RANK, SPIKE, STALL
from npuprof_nb.analysis.watch.slowdowns import FEWEST_STEPS
from npuprof_nb.analysis.watch.standouts import lost_in_pauses_us, most_pressing_first
from npuprof_nb.analysis.watch.summary import RunSummary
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

_STATES = {"running": "Running", "finished": "Finished", "failed": "Failed", "killed": "Killed", "silent": "Silent"}
_SHARES = {"data": "waiting for data", "gc": "garbage collection", "wait": "waiting for ranks"}
_MEMORY = {"allocated_bytes": "allocated", "reserved_bytes": "reserved", "host_bytes": "on the host"}
_HOW_A_STEP_ENDS = "A step ends after each step of an optimizer, or where the loop calls the watch's step()."
_SILENCE = "Its log has not grown for over a minute. The process may be gone, or frozen, or unable to write."
_WHERE_STACKS_ARE = 'The stack of every thread is under "stacks", in incidents() and in the JSON.'


def verdict(summary: RunSummary) -> str:
    """Return how the run stands, and its most pressing incident. Only lost times that cannot overlap are added."""
    state = _STATES[summary.state]
    if summary.state == "failed" and summary.error:
        state += f" with {wording.shorten(summary.error, _NAME_WIDTH)}"
    if summary.state == "killed" and len(summary.killed_ranks) < summary.ranks:
        state += f" on {ranks_in_words(summary.killed_ranks)}"
    if summary.state == "running":
        text = f"{state}, {wording.counted(summary.steps, 'step')} so far."
    else:
        text = f"{state} after {wording.counted(summary.steps, 'step')}."
    if not summary.steps:
        text = (
            "Running, and no step has ended yet." if summary.state == "running" else f"{state} before any step ended."
        )
    if len(summary.incidents):
        return f"{text} {_most_pressing(summary.incidents, is_job=summary.ranks > 1)}"
    if not summary.steps:
        return text
    if not summary.is_judged:
        return f"{text} That is too few steps to judge."
    if summary.routine_share >= _LARGE_SHARE:
        return f"{text} No incident, but routine takes {wording.percent(summary.routine_share)} of the time."
    return f"{text} No incident."


def _most_pressing(incidents: pd.DataFrame, *, is_job: bool) -> str:
    incident = next(most_pressing_first(incidents).itertuples())
    text = _what_happened(incident)
    details = [incident.cause] if pd.notna(incident.cause) else []
    if is_job and pd.notna(incident.rank) and incident.kind != SLOW_RANK:
        details.insert(0, f"rank {incident.rank}")
    if details:
        text += f" ({', '.join(details)})"
    if incident.lost_us > 0:
        text += f", which {'has lost' if incident.ongoing else 'lost'} {_span(incident.lost_us)}"
    if len(incidents) > 1:
        text += f". {wording.counted(len(incidents) - 1, 'other incident')}"
    if (all_pauses_us := lost_in_pauses_us(incidents)) > 2 * incident.lost_us > 0:
        text += f". All spikes and stalls have lost {_span(all_pauses_us)}"
    return f"{text}."


def _what_happened(incident: Any) -> str:
    """Return an incident's kind and its steps, as in ``A slowdown since step 200``."""
    what = f"A {incident.kind}"
    if incident.kind == SPIKE and incident.last_step - incident.step >= FEWEST_STEPS:
        what = "Spikes"
    if incident.kind == MEMORY_GROWTH:
        what = "Memory growth"
    if incident.kind == SLOW_RANK:
        what = f"Rank {incident.rank} {'is' if incident.ongoing else 'was'} slow"
    if incident.kind == STALL and incident.ongoing:
        return f"Stuck in step {incident.step:,}"
    if incident.ongoing:
        return f"{what} since step {incident.step:,}"
    if incident.last_step > incident.step:
        return f"{what} from step {incident.step:,} to {incident.last_step:,}"
    return f"{what} at step {incident.step:,}"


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
    facts = [f"watched for {_span(summary.elapsed_us)}"]
    if summary.ranks > 1:
        facts.insert(0, wording.counted(summary.ranks, "rank"))
    if summary.step_us is not None:
        facts.append(f"median step {duration(summary.step_us)}")
    if summary.recent_us is not None:
        facts.append(f"last steps {duration(summary.recent_us)}")
    if summary.tokens_per_s is not None:
        decimals = 0 if summary.tokens_per_s >= 100 else 2
        facts.append(f"{summary.tokens_per_s:,.{decimals}f} tokens/s")
    return facts


def _figures(summary: RunSummary) -> list[str]:
    """Return a sentence each on the shares of the time and on the memory, where they were measured."""
    lines = []
    if summary.state == "silent":
        lines.append(_SILENCE)
    if not summary.steps:
        lines.append(_HOW_A_STEP_ENDS)
    if summary.shares:
        shares = (f"{wording.percent(share)} {_SHARES[part]}" for part, share in summary.shares.items())
        lines.append(f"Of the time: {', '.join(shares)}.")
    if summary.memory:
        sizes = (f"{size(held)} {_MEMORY[name]}" for name, held in summary.memory.items())
        lines.append(f"Memory{' of the fullest rank' if summary.ranks > 1 else ''}: {', '.join(sizes)}.")
    return lines


def _incident_row(incident: Any) -> dict[str, str]:
    stake = incident.kind.capitalize()
    if incident.ongoing:
        stake += ", ongoing"
    if incident.lost_us > 0:
        stake += f": {_span(incident.lost_us)} lost"
    return {
        "stake": f"{stake}.",
        "finding": wording.shorten(incident.evidence, _SENTENCES_WIDTH),
        "action": _WHERE_STACKS_ARE if _has_stacks(incident) else "",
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
    return [f"{row['stake']} {row['finding']}" for row in map(_incident_row, incidents.itertuples())]


def _incident_parts(incidents: pd.DataFrame) -> list[Part]:
    shown = list(most_pressing_first(incidents).head(_MOST_INCIDENTS).itertuples())
    parts: list[Part] = [Findings([_incident_row(incident) for incident in shown], title="Incidents")]
    if more := len(incidents) - len(shown):
        parts.append(Lines([f"And {wording.counted(more, 'more incident')}, which incidents() lists."]))
    for stall in filter(_has_stacks, shown):
        stacks = "\n".join(map(wording.printable, stall.stacks[:_STACKS_WIDTH].splitlines()))
        parts.append(Listing(stacks, folded=f"The stacks of the stall in step {stall.step:,}"))
    return parts


def _routine_parts(routine: pd.DataFrame) -> list[Part]:
    rows = []
    for each in routine.itertuples():
        when = f"from step {each.step:,}"
        if pd.notna(each.every_steps):
            when = f"every {wording.counted(each.every_steps, 'step')} {when}"
        rows.append(Row(each.what, [when, f"{each.count:,}", _span(each.total_us), _span(each.longest_us)]))
    if not rows:
        return []
    return [Grid("Routine", ["when", "count", "added", "longest"], rows, texts=[0])]


def _closing_lines(summary: RunSummary) -> list[str]:
    lines = [wording.shorten(note, _SENTENCES_WIDTH) for note in summary.notes[:_MOST_NOTES]]
    if more := len(summary.notes) - len(lines):
        lines.append(f"And {wording.counted(more, 'more note')}.")
    return [*lines, f"The logs' folder is {wording.printable(_from_here(summary.folder))}"]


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
    return Page("Watching.", ["The chart appears in a moment."], [])


def as_data(summary: RunSummary) -> dict[str, Any]:
    """Return the run as values that JSON can hold, with None for whatever is unknown."""
    return {
        "verdict": verdict(summary),
        "state": summary.state,
        "error": summary.error,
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
