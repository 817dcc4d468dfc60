"""verl's overrides, in Hydra's grammar. It takes a list of steps, which count from 1."""

from __future__ import annotations

import re
from collections.abc import Iterable

from npuprof_nb.errors import OptionError
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.views.snippets.request import ARRAY_IN_USE, Framework, Request, Snippet, bash_array

_ACTOR = "actor_rollout_ref.actor.profiler"
# Every step is listed on the command line.
_MOST_STEPS = 1000


def _overrides(request: Request) -> Snippet:
    """Return the overrides that record the actor's workers, with one capture for each run of steps."""
    windows = request.windows(most=_MOST_STEPS)
    if sum(map(len, windows)) > _MOST_STEPS:
        raise OptionError(
            tr("verl takes a list of every step to record. Ask for at most {most} steps.", most=_MOST_STEPS)
        )
    _add_notes(request, windows)
    preset = request.preset
    contents = {
        "npu": True,
        "cpu": True,
        "shapes": preset.shapes,
        "stack": preset.stack,
        "memory": preset.memory,
        "module": request.options.with_modules,
    }
    values = {
        "global_profiler.tool": "npu",
        "global_profiler.steps": _listed(step + 1 for window in windows for step in window),
        "global_profiler.profile_continuous_steps": True,
        "global_profiler.save_path": _quoted(request.folder),
        f"{_ACTOR}.enable": True,
        f"{_ACTOR}.all_ranks": request.ranks is None,
        f"{_ACTOR}.ranks": _listed(request.ranks or []),
        f"{_ACTOR}.tool_config.npu.level": f"level{request.level_number}",
        f"{_ACTOR}.tool_config.npu.contents": _listed(name for name, is_on in contents.items() if is_on),
        f"{_ACTOR}.tool_config.npu.analysis": True,
        f"{_ACTOR}.tool_config.npu.discrete": False,
    }
    where = tr("In the launch script. Add {array} to the arguments of verl.trainer.main_ppo.", array=ARRAY_IN_USE)
    lines = [[f"{key}={value}"] for key, value in values.items()]
    return request.answer("bash", where, bash_array("PROFILE_ARGS", lines))


def _add_notes(request: Request, windows: list[range]) -> None:
    request.note_limits_of_torch_npu(windows[0])
    request.note_that_the_host_is_recorded()
    notes = request.notes
    if request.options.export != "db":
        notes.append(tr("verl exports only the database, which loads as the text files do."))
    are_adjacent = len(windows) > 1 and windows[0].stop == windows[1].start
    if len(windows[0]) > 1 or are_adjacent:
        notes.append(tr("verl marks no steps, so figures may total the steps of a capture. --active 1 gives one step."))
    if len(windows) > 1 and not are_adjacent:
        notes.append(tr("Each window is a capture of its own. Opening the folder lists them, to choose from."))
    notes.append(tr("This records the actor's workers, and not the generation in the rollout engines."))
    notes.append(tr("When you resume from a checkpoint, add its step to each of the steps."))


def _listed(items: Iterable[object]) -> str:
    return f"[{','.join(map(str, items))}]"


def _quoted(text: str) -> str:
    """Return a text as a quoted value of Hydra's, in which only the backslashes before a quote are doubled."""
    if "${" in text:
        raise OptionError(
            tr("verl would take {mark} in a folder's name for a reference to another key. Change --dir.", mark="${")
        )
    doubled = re.sub(r'(\\+)(?="|$)', r"\1\1", text)
    return '"' + doubled.replace('"', '\\"') + '"'


FRAMEWORKS = [
    Framework(
        name="verl",
        title="verl",
        takes=translatable("overrides on the command line"),
        keys=("shapes", "stack", "memory", "with_modules", "export"),
        write=_overrides,
    )
]
