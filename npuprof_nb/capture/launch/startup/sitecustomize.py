"""Python imports this from PYTHONPATH at the start of each process of ``npuprof run``, ``watch`` or ``try``.

It waits for the program to import torch, and uses only the standard library until then.
"""

import importlib.abc
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

_HERE = Path(__file__).resolve().parent
# As in npuprof_nb.capture.launch.reports, which this Python may be unable to import
_SETTINGS_VARIABLE = "NPUPROF_RUN"
_REPORTS_FOLDER = ".processes"
_CAPTURE_MODULE = "npuprof_nb.capture.launch.in_program"


class _AfterTorch(importlib.abc.MetaPathFinder):
    """An import hook that arms the capture once torch has been imported, and then removes itself."""

    _searching = False

    def find_spec(self, name: str, *_: Any) -> Any:
        """Return torch's own spec, with a loader that arms the capture afterwards. Other modules are left alone."""
        if name != "torch" or self._searching:
            return None
        self._searching = True  # The search asks every finder, this one included.
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_arm(module: Any) -> None:
                execute(module)
                if self in sys.meta_path:
                    sys.meta_path.remove(self)
                    _arm()

            spec.loader.exec_module = execute_and_arm
        return spec


def _arm() -> None:
    """Arm the capture, or the module that the settings name. If that fails, the program runs without it."""
    if _SETTINGS_VARIABLE not in os.environ:
        return
    try:
        import json

        module = json.loads(os.environ[_SETTINGS_VARIABLE]).get("module_to_arm", _CAPTURE_MODULE)
        importlib.import_module(module).arm()
    except Exception as error:
        _report(f"{sys.executable} cannot load npuprof_nb ({error}). Install the same release of it there too.")


def _report(problem: str) -> None:
    """Leave a problem for the launching process to tell."""
    import contextlib
    import json

    with contextlib.suppress(OSError):
        folder = Path(json.loads(os.environ[_SETTINGS_VARIABLE])["dir"], _REPORTS_FOLDER)
        folder.mkdir(exist_ok=True)
        draft = folder / str(os.getpid())
        draft.write_text(json.dumps({"problem": problem}))
        draft.replace(draft.with_suffix(".json"))


def _print_line_by_line() -> None:
    """Have output appear as it does in a terminal. Into a pipe, Python would hold it back for thousands of bytes."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)


def _run_the_one_this_hides() -> None:
    """Take this folder off the path, and run the environment's own ``sitecustomize`` if it has one."""
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
    _print_line_by_line()
    _run_the_one_this_hides()
