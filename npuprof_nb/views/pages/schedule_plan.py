"""What a set of capture options will do, in words, as a strip of steps and as code to copy.

Throughout, `loop` says whether the magic runs the cell once for each step, as with ``--loop``, and `defaults`
are the settings that ``%config`` holds.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from npuprof_nb.model.language import tr, tr_count, translatable
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import are_changed_by, as_flags, keywords_of
from npuprof_nb.views.snippets.request import Snippet
from npuprof_nb.views.templating import render

_COLOURS = {translatable("skipped"): "#c9ccd1", translatable("warm-up"): "#f6b566", translatable("recorded"): "#7db4f2"}
# What IPython takes for the start of a variable unless it is doubled. It passes over a dollar within single quotes.
_EXPANDED = re.compile(r"[{}]|\$(?=[\w.](?:[^']*'[^']*')*[^']*$)")
_MOST_WINDOWS_DRAWN = 4
_ENDLESS_WINDOWS_DRAWN = 2
# A longer run of like steps is drawn as one block.
_MOST_STEPS_DRAWN = 6


@dataclass(frozen=True)
class Block:
    """One box of the strip: a step, or a long run of like steps. `phase` is a key of `_COLOURS`."""

    phase: str
    label: str


def sentence(options: CaptureOptions, loop: bool) -> str:
    """Say how many steps must run, and how many of them are recorded."""
    schedule = options.schedule
    if schedule is None:
        return tr("The whole cell is recorded.")
    needed = schedule.steps_needed
    if schedule.repeat == 0:
        return _endless_sentence(needed, options.step)
    recorded = schedule.active * schedule.repeat
    if loop:
        return tr_count(
            needed,
            "The cell runs once, and is recorded.",
            "The cell runs {count} times, of which {recorded} will be recorded.",
            recorded=recorded,
        )
    if options.step == "forward":
        return tr_count(
            needed,
            "The model must be called once, and that call is recorded.",
            "The model must be called {count} times, of which {recorded} will be recorded.",
            recorded=recorded,
        )
    return tr_count(
        needed,
        "The loop needs 1 step, which will be recorded.",
        "The loop needs {count} steps, of which {recorded} will be recorded.",
        recorded=recorded,
    )


def magic_line(options: CaptureOptions, loop: bool, defaults: Mapping[str, Any]) -> str:
    """Return the first line of a cell that captures with these options."""
    words = ["%%npu_profile"]
    words += [shlex.quote(_EXPANDED.sub(r"\g<0>\g<0>", word)) for word in shlex.split(as_flags(options))]
    if loop:
        words.append("--loop")
    if are_changed_by(options, defaults):
        words.append("--no-config")
    return " ".join(words)


def script(options: CaptureOptions, loop: bool) -> str:
    """Return the outline of a program that captures with these options."""
    lines = ["import npuprof_nb", "", f"with {_record_call(options)} as prof:"]
    lines += [f"    {line}" for line in _training_loop(options, loop)]
    lines.append("print(prof.result)")
    return "\n".join(lines)


def as_html(options: CaptureOptions, loop: bool, defaults: Mapping[str, Any]) -> str:
    """Return the plan: the strip of steps, the sentence, and the code for a notebook and for a script."""
    return render(
        "schedule.html",
        problems=[],
        blocks=_blocks(options.schedule),
        colours=_COLOURS,
        sentence=sentence(options, loop),
        snippets={tr("In a notebook:"): magic_line(options, loop, defaults), tr("In a script:"): script(options, loop)},
    )


def snippet_as_html(snippet: Snippet) -> str:
    """Return a framework's configuration to copy, with the remarks on it."""
    return render("snippet.html", snippet=snippet)


def problems_as_html(problems: Sequence[str]) -> str:
    """Return the lines that say what is wrong, beside a field or in place of the plan."""
    return render("schedule.html", problems=problems)


def _endless_sentence(needed: int, step: str) -> str:
    if step == "forward":
        return tr_count(
            needed,
            "The model must be called at least once, and windows repeat until it ends.",
            "The model must be called at least {count} times, and windows repeat until it ends.",
        )
    return tr_count(
        needed,
        "The loop needs at least 1 step, and windows repeat until it ends.",
        "The loop needs at least {count} steps, and windows repeat until it ends.",
    )


def _blocks(schedule: Schedule | None) -> list[Block]:
    """Return one block for each step, or for a long run of like steps."""
    if schedule is None:
        return []
    windows_drawn = min(schedule.repeat or _ENDLESS_WINDOWS_DRAWN, _MOST_WINDOWS_DRAWN)
    runs = [("skipped", schedule.skip_first)]
    for _ in range(windows_drawn):
        runs += [("skipped", schedule.wait), ("warm-up", schedule.warmup), ("recorded", schedule.active)]

    blocks = []
    first = 0
    for phase, count in runs:
        if count <= _MOST_STEPS_DRAWN:
            blocks += [Block(phase, str(step)) for step in range(first, first + count)]
        else:
            blocks.append(Block(phase, tr("{first} to {last}", first=first, last=first + count - 1)))
        first += count
    if windows_drawn != schedule.repeat:
        blocks.append(Block("recorded", tr("and so on")))
    return blocks


def _record_call(options: CaptureOptions) -> str:
    """Return the source of the call to `record`, with one keyword a line."""
    keywords = {name: repr(value) for name, value in keywords_of(options).items()}
    if options.schedule:
        keywords["schedule"] = _schedule_call(options.schedule)
    if not keywords:
        return "npuprof_nb.record()"
    arguments = "".join(f"    {name}={value},\n" for name, value in keywords.items())
    return f"npuprof_nb.record(\n{arguments})"


def _schedule_call(schedule: Schedule) -> str:
    """Return the source of a Schedule, with `active` and whichever other numbers are not the default."""
    defaults = asdict(Schedule())
    arguments = []
    for name, value in asdict(schedule).items():
        if name == "active" or value != defaults[name]:
            arguments.append(f"{name}={value}")
    return f"npuprof_nb.Schedule({', '.join(arguments)})"


def _training_loop(options: CaptureOptions, loop: bool) -> list[str]:
    """Return the lines that stand for the user's own work."""
    if loop and options.schedule:
        return [f"for _ in range({options.schedule.steps_needed}):", "    model(batch)", "    prof.step()"]
    if options.step == "forward":
        comment = tr("Or any code that calls the model. Each call is a step.")
        return [f"model.generate(**inputs)  # {comment}"]
    lines = ["for batch in loader:", "    train_step(batch)"]
    if options.step == "manual":
        lines.append("    prof.step()")
    return lines
