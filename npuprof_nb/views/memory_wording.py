"""A summary of memory in sentences."""

from __future__ import annotations

from npuprof_nb.analysis.memory.failure import Failure
from npuprof_nb.analysis.memory.fragmentation import Fragmentation
from npuprof_nb.analysis.memory.loops import FEWEST_STEPS
from npuprof_nb.analysis.memory.summary import MemorySummary
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.units import size
from npuprof_nb.views import wording

SOURCE_WIDTH = 60
_CAUSES = {"size": "size", "leak": "a leak", "fragmentation": "fragmentation"}
_STEPS_TOLD_BY = {
    "optimizer": "a run of the optimizer",
    "backward": "a backward pass",
    "repetition": "a round of the outermost lines that repeat",
}


def line(source: str) -> str:
    """Return a line of code with as much of its path as fits."""
    return wording.short_path(source, SOURCE_WIDTH)


def caveats(info: Info) -> list[str]:
    """Return the caveats that bear on memory."""
    return [caveat for caveat in wording.caveats(info) if caveat != wording.ON_CPU]


def verdict(memory: MemorySummary) -> str:
    """Return the cause of running out of memory, or else the peak and whether anything leaks."""
    failure = memory.failure
    if failure is None:
        return f"{_on_the_peak(memory)} {_on_leaks(memory)}".strip()
    if failure.went_on:
        return f"A request for memory failed, and the program went on. The cause is {_CAUSES[failure.cause]}."
    return f"Out of memory. The cause is {_CAUSES[failure.cause]}."


def _on_the_peak(memory: MemorySummary) -> str:
    if not memory.peak_bytes:
        return "No memory was allocated."
    of_the_card = "" if memory.usable_bytes is None else f", of {size(memory.usable_bytes)} that the process can have"
    if not memory.has_history:
        return f"{size(memory.peak_bytes)} are allocated{of_the_card}."
    return f"Allocated memory peaks at {size(memory.peak_bytes)}{of_the_card}."


def _on_leaks(memory: MemorySummary) -> str:
    if memory.leaks is None:
        return ""
    if memory.leaks.empty:
        return f"Nothing leaks over {memory.steps:,} steps."
    source, rate = memory.leaks.iloc[0][["source", "bytes_per_step"]]
    text = f"{size(rate)} a step leak at {line(source)}"
    if len(memory.leaks) > 1:
        text += f", and more at {wording.counted(len(memory.leaks) - 1, 'other line')}"
    if memory.steps_left is not None and (memory.failure is None or memory.failure.went_on):
        text += f". At most {wording.counted(memory.steps_left, 'more step')} will fit"
    return f"{text}."


def on_the_failure(memory: MemorySummary, failure: Failure) -> list[str]:
    """Return what was asked for, what was free, and why that was not enough."""
    asked = "More memory was" if failure.requested_bytes is None else f"{size(failure.requested_bytes)} were"
    where = "" if failure.source is None else f" at {line(failure.source)}"
    lines = [f"{asked} asked for{where}, while {size(failure.allocated_bytes)} were allocated."]
    if free := _what_was_free(failure):
        lines.append(free)
    if failure.cause == "fragmentation":
        lines.append("The free pieces would have been enough together, but none was alone.")
        if failure.leaked_bytes:
            lines.append(f"Besides, {_on_leaks(memory)}")
    elif failure.cause == "leak":
        lines.append(f"{_on_leaks(memory)} That had come to {size(failure.leaked_bytes)}.")
    elif failure.missing_bytes:
        lines.append(f"Even with all that was free, {size(failure.missing_bytes)} were missing.")
    return lines


def _what_was_free(failure: Failure) -> str:
    parts = []
    if failure.unreserved_bytes is not None:
        place = "within the process's limit" if failure.is_limited else "on the card"
        parts.append(f"{size(failure.unreserved_bytes)} {place}")
    if failure.cached_bytes is not None:
        cached = f"{size(failure.cached_bytes)} in the allocator's segments"
        if failure.largest_free_bytes:
            cached += f", in pieces of at most {size(failure.largest_free_bytes)}"
        parts.append(cached)
    text = f"Free were {' and '.join(parts)}." if parts else ""
    if failure.is_limited:
        text += " The card had more room, but the process is limited, as by set_per_process_memory_fraction."
    return text.strip()


def on_segments(found: Fragmentation) -> str:
    """Return what was reserved, allocated and requested when the snapshot was taken."""
    kind = "expandable segment" if found.is_expandable else "segment"
    text = (
        f"In the end {size(found.reserved_bytes)} are reserved in {wording.counted(found.segments, kind)}, "
        f"{size(found.allocated_bytes)} allocated and {size(found.requested_bytes)} requested. "
    )
    text += (
        f"The largest free block has {size(found.largest_free_bytes)}." if found.largest_free_bytes else "None is free."
    )
    if found.requested_bytes > found.allocated_bytes:
        text += " What is requested includes blocks that were freed, and still wait for another stream."
    return text


def notes(memory: MemorySummary) -> list[Note]:
    """Return what the figures leave out, and what was inferred."""
    found = []
    if len(memory.devices) > 1:
        text = (
            f"These figures are of device {memory.device}, one of {len(memory.devices)}. select(device=) gives another."
        )
        found.append(Note("memory_of_one_device", text))
    if memory.leaks is None and memory.has_history:
        text = (
            f"Leaks were not looked for: that takes {FEWEST_STEPS} whole steps, and {memory.steps} can be told. "
            "Where no optimizer ends a step, call prof.step()."
        )
        found.append(Note("leaks_not_checked", text))
    elif memory.leaks is not None and memory.steps_told_by in _STEPS_TOLD_BY:
        text = f"No steps were marked. For leaks, a step is taken to be {_STEPS_TOLD_BY[memory.steps_told_by]}."
        found.append(Note("memory_steps_inferred", text))
    if memory.untracked_bytes > memory.peak_bytes / 10:
        text = (
            f"{size(memory.untracked_bytes)} are from before the recording and count as other, though they may be "
            "weights or an optimizer's state."
        )
        found.append(Note("memory_untracked", text))
    if memory.is_of_the_host:
        text = (
            "On the CPU, the figures cover what the capture allocated, and the weights, gradients and optimizer state "
            "that the kit found before it."
        )
        found.append(Note("host_memory", text))
    return found
