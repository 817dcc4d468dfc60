"""What a set of capture options will do, in words, as a strip of steps and as code to copy."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import chain

from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.schedule import Schedule
from npuprof_nb.model.settings import as_flags, keywords_of
from npuprof_nb.views.templating import render

_COLOURS = {"skipped": "#c9ccd1", "warm-up": "#f6b566", "recorded": "#7db4f2"}
_DRAWN_WINDOWS = 4
_DRAWN_STEPS = 6


@dataclass(frozen=True)
class Block:
    phase: str
    label: str


def _blocks(schedule: Schedule) -> list[Block]:
    """One block for each step, or for a long run of like steps."""
    window = [("skipped", schedule.wait), ("warm-up", schedule.warmup), ("recorded", schedule.active)]
    drawn = min(schedule.repeat or 2, _DRAWN_WINDOWS)
    blocks, step = [], 0
    for phase, count in chain([("skipped", schedule.skip_first)], window * drawn):
        labels = map(str, range(step, step + count)) if count <= _DRAWN_STEPS else [f"{step} to {step + count - 1}"]
        blocks += [Block(phase, label) for label in labels]
        step += count
    return blocks + [Block("recorded", "and so on")] * (drawn != schedule.repeat)


def sentence(schedule: Schedule | None, loop: bool) -> str:
    if schedule is None:
        return "The whole cell is recorded."
    runs = "The cell runs {} times" if loop else "The loop needs {} steps"
    if schedule.repeat == 0:
        return runs.format(f"at least {schedule.steps_needed}") + ", and windows repeat until it ends."
    return runs.format(schedule.steps_needed) + f", of which {schedule.active * schedule.repeat} will be recorded."


def magic_line(options: CaptureOptions, loop: bool) -> str:
    flags = as_flags(options).replace("{", "{{").replace("}", "}}").replace("$", "$$")
    return " ".join(filter(None, ["%%npu_profile", flags, "--loop" * loop]))


def script(options: CaptureOptions, loop: bool) -> str:
    keywords = {name: repr(value) for name, value in keywords_of(options).items()}
    if options.schedule:
        numbers = {
            name: value
            for name, value in asdict(options.schedule).items()
            if value != getattr(Schedule, name) or name == "active"
        }
        keywords["schedule"] = f"npuprof_nb.Schedule({', '.join(f'{name}={value}' for name, value in numbers.items())})"
    body = ["for batch in loader:", "    train_step(batch)"]
    if loop and options.schedule:
        body = [f"for _ in range({options.schedule.steps_needed}):", "    model(batch)", "    prof.step()"]
    elif options.step == "manual":
        body.append("    prof.step()")
    arguments = "".join(f"\n    {name}={value}," for name, value in keywords.items()) + "\n" * bool(keywords)
    call = f"with npuprof_nb.record({arguments}) as prof:"
    return "\n".join(["import npuprof_nb", "", call, *(f"    {line}" for line in body), "print(prof.result)"])


def as_html(options: CaptureOptions, loop: bool) -> str:
    return render(
        "schedule.html",
        problem="",
        blocks=_blocks(options.schedule) if options.schedule else [],
        colours=_COLOURS,
        sentence=sentence(options.schedule, loop),
        snippets={"In a notebook:": magic_line(options, loop), "In a script:": script(options, loop)},
    )


def problem_as_html(problem: str) -> str:
    return render("schedule.html", problem=problem)
