"""A summary of memory in sentences."""

from __future__ import annotations

from npuprof_nb.analysis.memory.failure import Failure
from npuprof_nb.analysis.memory.fragmentation import Fragmentation
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS
from npuprof_nb.analysis.memory.summary import MemorySummary
from npuprof_nb.model import received
from npuprof_nb.model.info import Info
from npuprof_nb.model.language import sentences, tr, tr_count, translatable
from npuprof_nb.model.notes import Note
from npuprof_nb.model.received import own_or_asked
from npuprof_nb.model.units import size
from npuprof_nb.views import wording

SOURCE_WIDTH = 60
_CAUSES = {
    "size": translatable("The cause is size."),
    "leak": translatable("The cause is a leak."),
    "fragmentation": translatable("The cause is fragmentation."),
}
_STEPS_TOLD_BY = {
    "optimizer": translatable("a run of the optimizer"),
    "backward": translatable("a backward pass"),
    "repetition": translatable("a round of the outermost lines that repeat"),
}


def line(source: str) -> str:
    """Return a line of code with as much of its path as fits."""
    return wording.short_path(source, SOURCE_WIDTH)


def caveats(info: Info) -> list[str]:
    """Return the caveats that bear on memory."""
    return [caveat for caveat in wording.caveats(info) if caveat != tr(wording.ON_CPU)]


def verdict(memory: MemorySummary) -> str:
    """Return the cause of running out of memory, or else the peak and whether anything leaks."""
    failure = memory.failure
    if failure is None:
        return sentences(_on_the_peak(memory), _on_leaks(memory))
    cause = tr(_CAUSES[failure.cause])
    if failure.went_on:
        return sentences(tr("A request for memory failed, and the program went on."), cause)
    return sentences(tr("Out of memory."), cause)


def _on_the_peak(memory: MemorySummary) -> str:
    if not memory.peak_bytes:
        return tr("No memory was allocated.")
    peak = size(memory.peak_bytes)
    if memory.usable_bytes is None:
        if memory.has_history:
            return tr("Allocated memory peaks at {peak}.", peak=peak)
        return tr("{peak} are allocated.", peak=peak)
    usable = size(memory.usable_bytes)
    if memory.has_history:
        return tr("Allocated memory peaks at {peak}, of {usable} that the process can have.", peak=peak, usable=usable)
    return tr("{peak} are allocated, of {usable} that the process can have.", peak=peak, usable=usable)


def _on_leaks(memory: MemorySummary) -> str:
    if memory.leaks is None:
        return ""
    if memory.leaks.empty:
        return tr("Nothing leaks over {steps:,} steps.", steps=memory.steps)
    source, rate = memory.leaks.iloc[0][["source", "bytes_per_step"]]
    if len(memory.leaks) > 1:
        others = wording.counted(len(memory.leaks) - 1, "other line")
        text = tr(
            "{size} a step leak at {line}, and more at {others}.", size=size(rate), line=line(source), others=others
        )
    else:
        text = tr("{size} a step leak at {line}.", size=size(rate), line=line(source))
    if memory.steps_left is not None and (memory.failure is None or memory.failure.went_on):
        return sentences(
            text,
            tr_count(
                memory.steps_left, "At most {count:,} more step will fit.", "At most {count:,} more steps will fit."
            ),
        )
    return text


def on_the_failure(memory: MemorySummary, failure: Failure) -> list[str]:
    """Return what was asked for, what was free, and why that was not enough."""
    lines = [_what_was_asked_for(failure)]
    if free := _what_was_free(failure):
        lines.append(free)
    if failure.cause == "fragmentation":
        lines.append(tr("The free pieces would have been enough together, but none was alone."))
        if failure.leaked_bytes:
            lines.append(tr("Besides, {leaks}", leaks=_on_leaks(memory)))
    elif failure.cause == "leak":
        lines.append(sentences(_on_leaks(memory), tr("That had come to {size}.", size=size(failure.leaked_bytes))))
    elif failure.missing_bytes:
        lines.append(tr("Even with all that was free, {size} were missing.", size=size(failure.missing_bytes)))
    return lines


def _what_was_asked_for(failure: Failure) -> str:
    allocated = size(failure.allocated_bytes)
    if failure.requested_bytes is None:
        if failure.source is None:
            return tr("More memory was asked for, while {allocated} were allocated.", allocated=allocated)
        return tr(
            "More memory was asked for at {line}, while {allocated} were allocated.",
            line=line(failure.source),
            allocated=allocated,
        )
    asked = size(failure.requested_bytes)
    if failure.source is None:
        return tr("{asked} were asked for, while {allocated} were allocated.", asked=asked, allocated=allocated)
    return tr(
        "{asked} were asked for at {line}, while {allocated} were allocated.",
        asked=asked,
        line=line(failure.source),
        allocated=allocated,
    )


def _what_was_free(failure: Failure) -> str:
    places = []
    if failure.unreserved_bytes is not None:
        free = size(failure.unreserved_bytes)
        places.append(
            tr("{size} within the process's limit" if failure.is_limited else "{size} on the card", size=free)
        )
    if failure.cached_bytes is not None:
        cached = size(failure.cached_bytes)
        if failure.largest_free_bytes:
            places.append(
                tr(
                    "{size} in the allocator's segments, in pieces of at most {largest}",
                    size=cached,
                    largest=size(failure.largest_free_bytes),
                )
            )
        else:
            places.append(tr("{size} in the allocator's segments", size=cached))
    text = ""
    if len(places) == 1:
        text = tr("Free were {free}.", free=places[0])
    elif places:
        text = tr("Free were {unreserved} and {cached}.", unreserved=places[0], cached=places[1])
    if failure.is_limited:
        return sentences(
            text, tr("The card had more room, but the process is limited, as by set_per_process_memory_fraction.")
        )
    return text


def on_segments(found: Fragmentation) -> str:
    """Return what was reserved, allocated and requested when the snapshot was taken."""
    segments = wording.counted(found.segments, "expandable segment" if found.is_expandable else "segment")
    lines = [
        tr(
            "In the end {reserved} are reserved in {segments}, {allocated} allocated and {requested} requested.",
            reserved=size(found.reserved_bytes),
            segments=segments,
            allocated=size(found.allocated_bytes),
            requested=size(found.requested_bytes),
        )
    ]
    if found.largest_free_bytes:
        lines.append(tr("The largest free block has {size}.", size=size(found.largest_free_bytes)))
    else:
        lines.append(tr("None is free."))
    if found.requested_bytes > found.allocated_bytes:
        lines.append(tr("What is requested includes blocks that were freed, and still wait for another stream."))
    return sentences(*lines)


def notes(memory: MemorySummary, info: Info) -> list[Note]:
    """Return what the figures leave out, and what was inferred."""
    found = []
    if len(memory.devices) > 1:
        text = tr(
            "These figures are of device {device}, one of {devices}. select(device=) gives another.",
            device=memory.device,
            devices=len(memory.devices),
        )
        found.append(Note("memory_of_one_device", text))
    if memory.leaks is None and memory.has_history:
        text = tr(
            "Leaks were not looked for: that takes {fewest} whole steps, and {steps} can be told.",
            fewest=FEWEST_STEPS,
            steps=memory.steps,
        )
        remedy = own_or_asked(info, tr("Where no optimizer ends a step, call prof.step()."), received.MORE_STEPS)
        found.append(Note("leaks_not_checked", sentences(text, remedy)))
    elif memory.leaks is not None and memory.steps_told_by in _STEPS_TOLD_BY:
        text = tr(
            "No steps were marked. For leaks, a step is taken to be {what}.",
            what=tr(_STEPS_TOLD_BY[memory.steps_told_by]),
        )
        found.append(Note("memory_steps_inferred", text))
    if memory.untracked_bytes > memory.peak_bytes / 10:
        text = tr(
            "{size} are from before the recording and count as other, though they may be weights or an "
            "optimizer's state.",
            size=size(memory.untracked_bytes),
        )
        found.append(Note("memory_untracked", text))
    if memory.is_of_the_host:
        text = tr(
            "On the CPU, the figures cover what the capture allocated, and the weights, gradients and optimizer "
            "state that the kit found before it."
        )
        found.append(Note("host_memory", text))
    return found
