"""The sentences that say what was seen in an incident."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuprof_nb.analysis.watch import causes
from npuprof_nb.analysis.watch.causes import Change
from npuprof_nb.analysis.watch.episodes import Episode
from npuprof_nb.analysis.watch.pace import NO_RANK
from npuprof_nb.model.units import duration, ranks_in_words, size
from npuprof_nb.model.watching import Captured

if TYPE_CHECKING:  # The watcher words a slowdown in the training process, which need not import pandas.
    from npuprof_nb.analysis.watch.growth import Growth
    from npuprof_nb.analysis.watch.slow_ranks import SlowRank
    from npuprof_nb.analysis.watch.stalls import Stall

_CAUSES = {
    causes.DATA: "The wait for data is {} longer.",
    causes.GC: "Garbage collection takes {} more.",
    causes.COMMUNICATION: "Communication takes {} more.",
    causes.OTHER_PROCESSES: "The loop waits {} more for a core, which other threads or processes hold.",
    causes.COMPUTING: "The loop computes for {} more: it has more to do, or its core is slower.",
    causes.BLOCKED: "The loop is blocked for {} more, as by a file, a lock, a sleep or another thread.",
    causes.COMPILATION: "torch.compile made a new graph.",
    causes.ALLOCATOR: "The allocator ran out of memory, emptied its cache and tried again.",
}
_NO_CAUSE = "The watcher's figures do not tell why."
_STALL_ENDS = {
    "running": "has been stuck for {}",
    "silent": "had been stuck for {} when its log fell silent",
    "killed": "had been stuck for {} or more when the process was killed",
    "failed": "had been stuck for {} when an error or an interrupt ended it",
}
_MOST_FRAMES = 4


def of_spike(spike: Episode, *, is_job: bool) -> str:
    """Return what was seen in a spike."""
    change = spike.change
    text = f"Step {spike.step:,} took {duration(change.time)}"
    if spike.spikes > 1:
        span = _span(spike.step, spike.last_step, is_open=False)
        text = f"{span} there were {spike.spikes:,} spikes, whose steps took {duration(change.time)} on average"
    elif spike.last_step > spike.step:
        text = f"Steps {spike.step:,} to {spike.last_step:,} took {duration(change.time)} each"
    text += f", against {duration(change.usual)}."
    if spike.unlike:
        text += f" Its {spike.unlike} took far longer than the first ones did."
    return f"{text}{_waited_for(spike.rank, is_job)} {_cause(change)}"


def of_slowdown(slowdown: Episode, *, is_job: bool, is_running: bool) -> str:
    """Return what was seen in a slowdown."""
    change = slowdown.change
    span = _span(slowdown.step, slowdown.last_step, is_open=slowdown.is_ongoing and is_running)
    ratio = change.time / change.usual
    text = f"{span} a step takes {duration(change.time)}, {ratio:.2f} times the {duration(change.usual)} before."
    if slowdown.comes_in_bursts:
        text += " That is a mean, since only every few steps are long."
    return f"{text}{_waited_for(slowdown.rank, is_job)} {_cause(change)}"


def with_capture(text: str, captured: str) -> str:
    """Return the evidence of an incident with what `of_capture` has given, which may tell what the figures do not."""
    if not captured:
        return text
    return text.removesuffix(f" {_NO_CAUSE}") + captured


def of_capture(capture: Captured, explanation: str | None) -> str:
    """Return what a capture adds, with a space before it."""
    text = ""
    if capture.line:
        code = f" (`{capture.code}`)" if capture.code else ""
        text = f" The loop spends {duration(capture.line_us)} more a step at {capture.line}{code}."
    if capture.folder:
        text += f" {explanation or 'Its profile has not been read yet.'}"
    return text


def of_slow_rank(slow: SlowRank, *, is_running: bool) -> str:
    """Return what was seen of a slow rank."""
    span = _span(slow.step, slow.last_step, is_open=slow.is_ongoing and is_running)
    return (
        f"{span} rank {slow.rank} works for {duration(slow.change.time)} a step, and a typical rank for "
        f"{duration(slow.change.usual)}. The others wait {duration(slow.others_wait_us)} a step, and it waits "
        f"{duration(slow.own_wait_us)}. {_cause(slow.change)}"
    )


def of_growth(fastest: Growth, ranks: list[int], *, is_job: bool) -> str:
    """Return what was seen of memory that grows on these ranks."""
    what = "The process's memory on the host"
    remedy = "Look for a list or a cache that keeps something of every step."
    if fastest.column == "allocated_bytes":
        what = "The memory allocated on the device"
        remedy = "%%npu_memory names the line whose tensors are kept."
    text = (
        f"{what} grows by {size(fastest.bytes_per_step)} a step. Its floor rose from {size(fastest.first_bytes)} "
        f"at step {fastest.step:,} to {size(fastest.last_bytes)} at step {fastest.last_step:,}."
    )
    if is_job:
        text += f" That is on rank {fastest.rank}."
    if len(ranks) > 1:
        text += f" It grows on {ranks_in_words(ranks)}."
    return f"{text} {remedy}"


def of_stall(stall: Stall, *, is_job: bool) -> str:
    """Return what was seen in a stall."""
    how_long = _STALL_ENDS.get(stall.state or "", "was stuck for {}").format(duration(stall.lost_us))
    text = f"Step {stall.step:,} {how_long}"
    who = "The loop"
    if is_job:
        text += f", on {ranks_in_words(stall.ranks)}"
        who = f"Rank {stall.stuck_rank}"
    text += "."
    if is_job and stall.rank not in (NO_RANK, *stall.ranks):
        text += f" Rank {stall.rank} had ended or fallen silent."
    elif len(stall.ranks) > 1:
        text += _waited_for(stall.rank, is_job)
    if frames := stall.stuck.frames[:_MOST_FRAMES]:
        doing = "waited for other ranks" if stall.stuck.is_waiting_for_ranks else "was"
        text += f" {who} {doing} at {', called from '.join(frames)}."
    return text


def _span(step: int, last_step: int, *, is_open: bool) -> str:
    if is_open:
        return f"Since step {step:,}"
    return f"From step {step:,} to {last_step:,}"


def _waited_for(rank: int, is_job: bool) -> str:
    if not is_job or rank == NO_RANK:
        return ""
    return f" Rank {rank} held the job up."


def _cause(change: Change) -> str:
    cause, time_us = change.cause
    if cause is None:
        return _NO_CAUSE
    return _CAUSES[cause].format(duration(time_us))
