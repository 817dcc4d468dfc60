"""The environment variables of a program that is to be profiled."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npuprof_nb.capture.launch.reports import SETTINGS_VARIABLE
from npuprof_nb.errors import OptionError

TUNING = {"TASK_QUEUE_ENABLE": "2", "CPU_AFFINITY_CONF": "1"}


def parse_assignments(assignments: list[str]) -> dict[str, str]:
    """Return the variables that the values of ``--env`` set."""
    variables = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise OptionError(f"--env takes NAME=VALUE, not {assignment!r}.")
        variables[name] = value
    return variables


def users_variables(given: Mapping[str, str], *, tuning: bool) -> dict[str, str]:
    """Return the environment that the user has asked for. Variables that are set win over `TUNING`, and `given` too."""
    variables = _without_the_notebooks(dict(os.environ))
    if tuning:
        variables = TUNING | variables
    return variables | dict(given)


def with_the_kit(variables: Mapping[str, str], settings: Mapping[str, Any]) -> dict[str, str]:
    """Return the environment in which each Python process runs the kit's ``sitecustomize``, with these settings."""
    python_path = str(Path(__file__).with_name("startup"))
    if variables.get("PYTHONPATH"):
        python_path += os.pathsep + variables["PYTHONPATH"]
    return {**variables, "PYTHONPATH": python_path, SETTINGS_VARIABLE: json.dumps(settings)}


def _without_the_notebooks(variables: dict[str, str]) -> dict[str, str]:
    """Undo what a kernel and torch_npu have set for an interactive Python, and a script would not have."""
    if "matplotlib_inline" in variables.get("MPLBACKEND", ""):  # It fails outside a kernel.
        del variables["MPLBACKEND"]
    name = "TASK_QUEUE_ENABLE"
    is_interactive = hasattr(sys, "ps1")
    if "torch_npu" in sys.modules and is_interactive and variables.get(name) == "0":
        del variables[name]
        at_start = _variables_at_start()
        if name in at_start:
            variables[name] = at_start[name]
    return variables


def _variables_at_start() -> dict[str, str]:
    """Return the environment with which this process was started, or nothing where the system does not tell."""
    try:
        entries = Path("/proc/self/environ").read_text(errors="replace").split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)
