"""Refusing a command that cannot run, before anything is started. Whatever is in doubt is let through."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from npuprof_nb.errors import CaptureError

_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
# Python's switches, perhaps followed by a letter that takes a value, and by that value
_PYTHON_OPTION = re.compile(r"-(?P<switches>[bBdEiIOPqRsSuvx]*)(?:(?P<letter>[cmWX])(?P<value>.*))?", re.DOTALL)
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
# Those of torchrun's options that take no value, in torch 2.13. Underscores count as dashes.
_TORCHRUN_SWITCHES = {
    *("--standalone", "-m", "--module", "--no-python", "--run-path", "--virtual-local-rank", "--use-env"),
}
# The words that begin other launchers' commands. Of their scripts, only one that ends in .py is looked for.
_OTHER_LAUNCHERS = (["deepspeed"], ["msrun"], ["accelerate", "launch"])
_NO_SUCH_MODULE = 97
_LONGEST_PROBE_S = 20
# It imports nothing of the program's. A package that may conjure up its modules is taken to have them all.
_FIND_MODULE = f"""
import importlib.machinery, importlib.util, sys
first, *others = sys.argv[1].split(".")
spec = importlib.util.find_spec(first)
for name in others:
    if spec is None or not spec.submodule_search_locations:
        break
    if spec.has_location:
        source = spec.loader.get_source(spec.name)
        if source is None or any(word in source for word in ("__path__", "meta_path", "sys.modules[__name__")):
            break
    spec = importlib.machinery.PathFinder.find_spec(name, list(spec.submodule_search_locations))
sys.exit({_NO_SUCH_MODULE} if spec is None else 0)
"""


def require_runnable(command: list[str], variables: Mapping[str, str]) -> None:
    """Raise CaptureError if a command is missing, or the script or module that it is to run."""
    executable = require_command(command[0], variables)
    name = Path(command[0]).name
    arguments = command[1:]
    if _PYTHON.fullmatch(name):
        _check_python(executable, arguments, variables)
    elif name == "torchrun":
        _check_torchrun(_interpreter_of(executable), arguments, variables)
    elif name == "env":
        _check_env(arguments, variables)
    elif name in ("sh", "bash"):
        _check_shell(arguments, variables)
    for launcher in _OTHER_LAUNCHERS:
        if [name, *arguments][: len(launcher)] == launcher:
            _, script = _split_at_script(command[len(launcher) :])
            if script and script[0].endswith(".py") and not _is_found_elsewhere(command):
                _require_script(script[0])


def require_command(name: str, variables: Mapping[str, str]) -> str:
    """Return the path of a command, or raise CaptureError."""
    if path := shutil.which(name, path=variables.get("PATH")):
        return path
    remedy = "Install it, or mend PATH."
    if name.endswith(".py"):
        remedy = "Write `python` before a script."
    elif _ASSIGNMENT.fullmatch(name):
        remedy = "No shell is involved, so set a variable with --env, before the --."
    raise CaptureError(f"The command {name} was not found, or is not executable. {remedy}")


def _require_script(name: str) -> None:
    is_in_a_zip = any(map(os.path.isfile, Path(name).parents))  # Python also runs a folder within one.
    if os.access(name, os.F_OK) or is_in_a_zip:
        return
    remedy = "Mend its name or its path."
    if name.startswith("~"):
        remedy = "No shell is involved, so write the home folder out."
    raise CaptureError(f"The script {name} was not found from {Path.cwd()}, so nothing was started. {remedy}")


def _require_module(python: list[str], name: str, variables: Mapping[str, str]) -> None:
    """Ask the program's own Python for a module, since its path may differ from this one's."""
    probe = [*python, "-c", _FIND_MODULE, name]
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            probe, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=_LONGEST_PROBE_S, check=False
        )
        if done.returncode == _NO_SUCH_MODULE:
            raise CaptureError(
                f"{python[0]} has no module {name}, so nothing was started. Mend its name, or install it there."
            )


def _check_python(executable: str, arguments: list[str], variables: Mapping[str, str]) -> None:
    """Check the script or the module that follows Python's own options."""
    python = [executable]
    words = list(arguments)
    while words and words[0].startswith("-"):
        word = words.pop(0)
        option = _PYTHON_OPTION.fullmatch(word)
        if word == "-" or option is None or option["letter"] == "c":
            return
        if option["switches"]:
            python.append(f"-{option['switches']}")
        if option["letter"] is None:
            continue
        if not option["value"] and not words:
            return
        value = option["value"] or words.pop(0)
        if option["letter"] == "m":
            _require_module(python, value, variables)
            if value in _TORCHRUN_MODULES:
                _check_torchrun(executable, words, variables)
            return
    if words:
        _require_script(words[0])


def _check_torchrun(python: str | None, arguments: list[str], variables: Mapping[str, str]) -> None:
    """Check what torchrun is to start. `python` is the interpreter that runs it, if that is known."""
    options, script = _split_at_script(arguments)
    if not script or any(_abbreviates_a_switch(option) for option in options):
        return
    if "--no-python" in options:
        require_runnable(script, variables)
    elif options & {"-m", "--module"}:
        if python and "PYTHON_EXEC" not in variables:
            _require_module([python], script[0], variables)
    elif not variables.keys() & {"PET_MODULE", "PET_NO_PYTHON"}:  # torchrun also takes its options from variables.
        _require_script(script[0])


def _split_at_script(arguments: list[str]) -> tuple[set[str], list[str]]:
    """Return a launcher's options, and the words from its script on.

    An option that is no known switch is taken to have a value, unless the next word is an option or ends in .py.
    """
    options = set()
    awaits_value = False
    for position, word in enumerate(arguments):
        if word.startswith("-"):
            option = word.replace("_", "-")
            options.add(option)
            awaits_value = "=" not in option and option not in _TORCHRUN_SWITCHES and not _has_short_value(option)
        elif awaits_value and not word.endswith(".py"):
            awaits_value = False
        else:
            return options, arguments[position:]
    return options, []


def _has_short_value(option: str) -> bool:
    """Return whether this is a short option with its value attached, such as -r3."""
    return not option.startswith("--") and len(option) > len("-r")


def _abbreviates_a_switch(option: str) -> bool:
    return option not in _TORCHRUN_SWITCHES and any(switch.startswith(option) for switch in _TORCHRUN_SWITCHES)


def _is_found_elsewhere(command: list[str]) -> bool:
    """Return whether a launcher is told to run a module or a command, which need be no file here."""
    return any(word.replace("_", "-") in ("-m", "--module", "--no-python") for word in command)


def _check_shell(arguments: list[str], variables: Mapping[str, str]) -> None:
    """Check a script that directly follows the shell's name. A shell also looks for it along PATH."""
    if not arguments or arguments[0].startswith(("-", "+")):
        return
    if not shutil.which(arguments[0], os.F_OK, variables.get("PATH")):
        _require_script(arguments[0])


def _check_env(arguments: list[str], variables: Mapping[str, str]) -> None:
    """Check the command that follows the assignments of ``env``. Its options, such as a change of folder, are not."""
    words = list(arguments)
    assigned = dict(variables)
    while words and "=" in words[0] and not words[0].startswith("-"):
        name, _, value = words.pop(0).partition("=")
        assigned[name] = value
    if words and not words[0].startswith("-"):
        require_runnable(words, assigned)


def _interpreter_of(script: str) -> str | None:
    """Return the Python that a script's first line names, if it names one by its path alone."""
    with suppress(OSError), Path(script).open("rb") as file:
        first_line = os.fsdecode(file.readline()).strip()
        if first_line.startswith("#!/") and " " not in first_line and _PYTHON.fullmatch(Path(first_line).name):
            return first_line.removeprefix("#!")
    return None
