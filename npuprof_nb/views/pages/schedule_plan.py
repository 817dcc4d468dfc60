"""What a set of capture options will do, in words, as a strip of steps and as code to copy.

Throughout, `loop` says whether the magic runs the cell once for each step, as with ``--loop``, and `defaults`
are the settings that ``%config`` holds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import are_changed_by, as_flags, keywords_of
from npuprof_nb.views.snippets.request import Snippet
from npuprof_nb.views.templating import render

_COLOURS = {"skipped": "#c9ccd1", "warm-up": "#f6b566", "recorded": "#7db4f2"}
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
        return "The whole cell is recorded."
    if schedule.repeat == 0:
        needed = f"at least {schedule.steps_needed}"
        outcome = "and windows repeat until it ends"
    else:
        needed = str(schedule.steps_needed)
        outcome = f"of which {schedule.active * schedule.repeat} will be recorded"
    if loop:
        return f"The cell runs {needed} times, {outcome}."
    if options.step == "forward":
        return f"The model must be called {needed} times, {outcome}."
    return f"The loop needs {needed} steps, {outcome}."


def magic_line(options: CaptureOptions, loop: bool, defaults: Mapping[str, Any]) -> str:
    """Return the first line of a cell that captures with these options."""
    words = ["%%npu_profile"]
    if flags := as_flags(options):
        # IPython would take {name} and $name for variables.
        words.append(flags.replace("{", "{{").replace("}", "}}").replace("$", "$$"))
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
        problem="",
        blocks=_blocks(options.schedule),
        colours=_COLOURS,
        sentence=sentence(options, loop),
        snippets={"In a notebook:": magic_line(options, loop, defaults), "In a script:": script(options, loop)},
    )


def snippet_as_html(snippet: Snippet) -> str:
    """Return a framework's configuration to copy, with the remarks on it."""
    return render("snippet.html", snippet=snippet)


def problem_as_html(problem: str) -> str:
    """Return what stands in place of the plan where the options conflict."""
    return render("schedule.html", problem=problem)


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
            blocks.append(Block(phase, f"{first} to {first + count - 1}"))
        first += count
    if windows_drawn != schedule.repeat:
        blocks.append(Block("recorded", "and so on"))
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
        return ["model.generate(**inputs)  # Or any code that calls the model. Each call is a step."]
    lines = ["for batch in loader:", "    train_step(batch)"]
    if options.step == "manual":
        lines.append("    prof.step()")
    return lines
