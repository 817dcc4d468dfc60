"""Tells from this Python's own build settings whether it has LTO and PGO."""

from __future__ import annotations

import platform
import re
import sys
import sysconfig
from pathlib import Path

from npuprof_nb.model.python_build import PythonBuild

_SETTINGS = ("CONFIG_ARGS", "PY_CORE_CFLAGS", "PY_CORE_LDFLAGS")
# The option of configure, or the compiler's own flag.
_LTO = re.compile(r"--with-lto(?!=no)|-flto")
_PGO = re.compile(r"--enable-optimizations(?!=no)|-fprofile-(?:instr-)?use")


def this_python() -> PythonBuild:
    """Return the build of the running Python. What its settings lack is unknown, unless they tell the whole story."""
    settings = " ".join(str(sysconfig.get_config_var(name)) for name in _SETTINGS)
    return PythonBuild(platform.python_version(), lto=_has(_LTO, settings), pgo=_has(_PGO, settings))


def _has(optimisation: re.Pattern[str], settings: str) -> bool | None:
    if optimisation.search(settings):
        return True
    if _settings_are_complete():
        return False
    return None


def _settings_are_complete() -> bool:
    """Return whether sysconfig describes how the running interpreter was compiled.

    Packagers build Python several times over, or edit its settings afterwards: Debian's describe the shared library,
    which its interpreter does not use. Without configure, as on Windows, there are none.
    """
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("CONFIG_ARGS") is None:
        return False
    is_the_systems = sysconfig.get_config_var("prefix") == "/usr"
    is_condas = Path(sys.base_prefix, "conda-meta").is_dir()
    return not (is_the_systems or is_condas)
