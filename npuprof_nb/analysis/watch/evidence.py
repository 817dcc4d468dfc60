"""The sentences that say what was seen in an incident."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuprof_nb.analysis.watch import causes
from npuprof_nb.analysis.watch.causes import Change
from npuprof_nb.analysis.watch.episodes import Episode
from npuprof_nb.analysis.watch.pace import NO_RANK
from npuprof_nb.model.language import sentences, tr, translatable
from npuprof_nb.model.units import duration, ranks_in_words, size
from npuprof_nb.model.watching import Captured

if TYPE_CHECKING:  # The watcher words a slowdown in the training process, which need not import pandas.
    from npuprof_nb.analysis.watch.growth import Growth
    from npuprof_nb.analysis.watch.slow_ranks import SlowRank
    from npuprof_nb.analysis.watch.stalls import Stall

_CAUSES = {
    causes.DATA: translatable("The wait for data is {time} longer."),
    causes.GC: translatable("Garbage collection takes {time} more."),
    causes.COMMUNICATION: translatable("Communication takes {time} more."),
    causes.OTHER_PROCESSES: translatable(
        "The loop waits {time} more for a core, which other threads or processes hold."
    ),
    causes.COMPUTING: translatable("The loop computes for {time} more: it has more to do, or its core is slower."),
    causes.BLOCKED: translatable(
        "The loop is blocked for {time} more, as by a file, a lock, a sleep or another thread."
    ),
    causes.COMPILATION: translatable("torch.compile made a new graph."),
    causes.ALLOCATOR: translatable("The allocator ran out of memory, emptied its cache and tried again."),
}
# By the state of the run, which is None where the step has ended
_STALLS = {
    None: translatable("Step {step:,} was stuck for {time}"),
    "running": translatable("Step {step:,} has been stuck for {time}"),
    "silent": translatable("Step {step:,} had been stuck for {time} when its log fell silent"),
    "killed": translatable("Step {step:,} had been stuck for {time} or more when the process was killed"),
    "failed": translatable("Step {step:,} had been stuck for {time} when an error or an interrupt ended it"),
}
_MOST_FRAMES = 4


def of_spike(spike: Episode, *, is_job: bool) -> str:
    """Return what was seen in a spike."""
    change = spike.change
    times = {"time": duration(change.time), "usual": duration(change.usual)}
    if spike.spikes > 1:
        span = _span(spike.step, spike.last_step, is_open=False)
        text = tr(
            "{span} there were {count:,} spikes, whose steps took {time} on average, against {usual}.",
            span=span,
            count=spike.spikes,
            **times,
        )
    elif spike.last_step > spike.step:
        text = tr(
            "Steps {first:,} to {last:,} took {time} each, against {usual}.",
            first=spike.step,
            last=spike.last_step,
            **times,
        )
    else:
        text = tr("Step {step:,} took {time}, against {usual}.", step=spike.step, **times)
    if spike.unlike:
        text = sentences(text, tr("Its {routine} took far longer than the first ones did.", routine=tr(spike.unlike)))
    return sentences(text, _waited_for(spike.rank, is_job), _cause(change))


def of_slowdown(slowdown: Episode, captured: str = "", *, is_job: bool, is_running: bool) -> str:
    """Return what was seen in a slowdown. `captured` is what `of_capture` has given."""
    change = slowdown.change
    text = tr(
        "{span} a step takes {time}, {ratio:.2f} times the {usual} before.",
        span=_span(slowdown.step, slowdown.last_step, is_open=slowdown.is_ongoing and is_running),
        time=duration(change.time),
        ratio=change.time / change.usual,
        usual=duration(change.usual),
    )
    if slowdown.comes_in_bursts:
        text = sentences(text, tr("That is a mean, since only every few steps are long."))
    return sentences(text, _waited_for(slowdown.rank, is_job), _cause(change, captured))


def of_capture(capture: Captured, explanation: str | None) -> str:
    """Return what a capture adds, which may be nothing."""
    text = ""
    if capture.line:
        line = capture.line
        if capture.code:
            line = tr("{line} (`{code}`)", line=line, code=capture.code)
        text = tr("The loop spends {time} more a step at {line}.", time=duration(capture.line_us), line=line)
    if capture.folder:
        text = sentences(text, explanation or tr("Its profile has not been read yet."))
    return text


def of_slow_rank(slow: SlowRank, captured: str = "", *, is_running: bool) -> str:
    """Return what was seen of a slow rank. `captured` is what `of_capture` has given."""
    text = tr(
        "{span} rank {rank} works for {time} a step, and a typical rank for {usual}. The others wait {others_wait} a "
        "step, and it waits {own_wait}.",
        span=_span(slow.step, slow.last_step, is_open=slow.is_ongoing and is_running),
        rank=slow.rank,
        time=duration(slow.change.time),
        usual=duration(slow.change.usual),
        others_wait=duration(slow.others_wait_us),
        own_wait=duration(slow.own_wait_us),
    )
    return sentences(text, _cause(slow.change, captured))


def of_growth(fastest: Growth, ranks: list[int], *, is_job: bool) -> str:
    """Return what was seen of memory that grows on these ranks."""
    rate = size(fastest.bytes_per_step)
    if fastest.column == "allocated_bytes":
        growth = tr("The memory allocated on the device grows by {size} a step.", size=rate)
        remedy = tr("%%npu_memory names the line whose tensors are kept.")
    else:
        growth = tr("The process's memory on the host grows by {size} a step.", size=rate)
        remedy = tr("Look for a list or a cache that keeps something of every step.")
    floor = tr(
        "Its floor rose from {first} at step {first_step:,} to {last} at step {last_step:,}.",
        first=size(fastest.first_bytes),
        first_step=fastest.step,
        last=size(fastest.last_bytes),
        last_step=fastest.last_step,
    )
    parts = [growth, floor]
    if is_job:
        parts.append(tr("That is on rank {rank}.", rank=fastest.rank))
    if len(ranks) > 1:
        parts.append(tr("It grows on {ranks}.", ranks=ranks_in_words(ranks)))
    return sentences(*parts, remedy)


def of_stall(stall: Stall, *, is_job: bool) -> str:
    """Return what was seen in a stall."""
    stuck = tr(_STALLS.get(stall.state, _STALLS[None]), step=stall.step, time=duration(stall.lost_us))
    if is_job:
        text = tr("{stall}, on {ranks}.", stall=stuck, ranks=ranks_in_words(stall.ranks))
    else:
        text = tr("{stall}.", stall=stuck)
    if is_job and stall.rank not in (NO_RANK, *stall.ranks):
        text = sentences(text, tr("Rank {rank} had ended or fallen silent.", rank=stall.rank))
    elif len(stall.ranks) > 1:
        text = sentences(text, _waited_for(stall.rank, is_job))
    return sentences(text, _where_stuck(stall, is_job))


def _where_stuck(stall: Stall, is_job: bool) -> str:
    if not stall.stuck.frames:
        return ""
    frames = tr(", called from ").join(stall.stuck.frames[:_MOST_FRAMES])
    if is_job and stall.stuck.is_waiting_for_ranks:
        return tr("Rank {rank} waited for other ranks at {frames}.", rank=stall.stuck_rank, frames=frames)
    if is_job:
        return tr("Rank {rank} was at {frames}.", rank=stall.stuck_rank, frames=frames)
    if stall.stuck.is_waiting_for_ranks:
        return tr("The loop waited for other ranks at {frames}.", frames=frames)
    return tr("The loop was at {frames}.", frames=frames)


def _span(step: int, last_step: int, *, is_open: bool) -> str:
    if is_open:
        return tr("Since step {step:,}", step=step)
    return tr("From step {first:,} to {last:,}", first=step, last=last_step)


def _waited_for(rank: int, is_job: bool) -> str:
    if not is_job or rank == NO_RANK:
        return ""
    return tr("Rank {rank} held the job up.", rank=rank)


def _cause(change: Change, captured: str = "") -> str:
    """Return the cause, and what a capture shows, which may tell what the figures do not."""
    cause, time_us = change.cause
    if cause is None:
        return captured or tr("The watcher's figures do not tell why.")
    return sentences(tr(_CAUSES[cause], time=duration(time_us)), captured)
