"""The line magics: ``%npu_run``, ``%npu_diff``, ``%npu_panel`` and ``%npu_doctor``."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

from npuprof_nb.capture.launch.program import Launch, RunResult, run
from npuprof_nb.errors import CaptureError, OptionError, RegressionError
from npuprof_nb.magics.parsing import PARSERS, documented, parse_line, scheduled_by
from npuprof_nb.magics.results import plain_errors, present
from npuprof_nb.support.progress import tell


@magics_class
class ToolMagics(Magics):
    """The line magics. `defaults` returns the settings that ``%config NpuProfile`` holds."""

    def __init__(self, shell: Any, defaults: Callable[[], dict[str, Any]]) -> None:
        super().__init__(shell)
        self._defaults = defaults

    @no_var_expand
    @line_magic
    @documented(PARSERS["%npu_run"])
    def npu_run(self, line: str) -> None:
        """Profile an unmodified program in processes of its own, with the timings of a script.

        Usage::

            %npu_run --level L1 --skip-first 20 -o p -- torchrun --nproc-per-node 8 train.py

        Steps follow the optimizer, or without one the outermost module. All ranks record unless --ranks says
        otherwise, and the lowest is shown. The program's arguments may use ``{name}`` or ``$name`` outside single
        quotes. After an interrupt or a failure, -o and ``npuprof_nb.last()`` hold what was recorded until then.
        """
        namespace = self.shell.user_ns
        with plain_errors():
            flags, command = parse_line("%npu_run", line, namespace)
            launch = self._launch(flags, command)
            outcome = run(launch, sys.stdout, in_notebook=True, progress=not flags["quiet"])
            if outcome.profile is not None:
                if flags["output"]:
                    namespace[flags["output"]] = outcome.profile
                memory_only = launch.history_only or outcome.ran_out_of_memory
                present(outcome.profile, quiet=flags["quiet"], memory_only=memory_only)
            _fail_with_the_program(outcome, flags["output"])

    def _launch(self, flags: dict[str, Any], command: list[str]) -> Launch:
        """Return the request that the flags make together with ``--schedule`` and ``%config``."""
        planned = scheduled_by(flags["schedule"], self.shell.user_ns)
        if planned.get("loop"):
            raise OptionError(
                f"The panel {flags['schedule']} is set to run a cell once for each step, which a program cannot "
                "follow. Turn its loop off."
            )
        defaults = self._defaults()
        if "panel" in planned:  # A panel states every option, so %config has nothing to add.
            defaults = {}
        return Launch.from_flags(flags, command, planned=planned, defaults=defaults)

    @no_var_expand
    @line_magic
    @documented(PARSERS["%npu_diff"])
    def npu_diff(self, line: str) -> None:
        """Compare a profile with a baseline, and write a workbook for each pair of ranks.

        Usage::

            %npu_diff runs/npu runs/gpu.sqlite -o d

        Either side is a path, or a variable that holds one or a Profile. The first pair is shown.
        """
        from npuprof_nb.api.diff_files import compare_ranks  # pandas is slow to import.

        namespace = self.shell.user_ns
        with plain_errors():
            flags, _ = parse_line("%npu_diff", line, namespace)
            for name in ("profiling_path", "baseline_profiling_path"):
                flags[name] = _profile_or_path(flags[name], namespace)
            flags["paths"] = [_profile_or_path(word, namespace) for word in flags["paths"]]
            regressions = []
            for number, compared in enumerate(compare_ranks(flags)):
                if number == 0:
                    if flags["output"]:
                        namespace[flags["output"]] = compared.diff
                    display(compared.diff)
                print(f"Wrote {', '.join(map(str, compared.files))}")
                if compared.regression:
                    regressions.append(f"Rank {compared.rank}: {compared.regression}")
            if regressions:
                raise RegressionError("\n".join(regressions))

    @no_var_expand
    @line_magic
    @documented(PARSERS["%npu_panel"])
    def npu_panel(self, line: str) -> Any:
        """Choose a capture's settings with widgets.

        Usage::

            %npu_panel -o plan

        Then use ``%%npu_profile --schedule plan``, or copy the line that the panel shows.
        """
        from npuprof_nb.views.widgets.panel import Panel, panel  # ipywidgets is slow to import.

        with plain_errors():
            flags, _ = parse_line("%npu_panel", line, self.shell.user_ns)
            defaults = self._defaults()
            if flags["preset"]:
                new_panel = panel(flags["preset"])
            elif defaults:
                new_panel = Panel(defaults)
            else:
                new_panel = panel()
        if flags["output"]:
            self.shell.user_ns[flags["output"]] = new_panel
        return new_panel

    @no_var_expand
    @line_magic
    @documented(PARSERS["%npu_doctor"])
    def npu_doctor(self, line: str) -> Any:
        """Check that a capture would work on this machine, and say what to do where it would not."""
        from npuprof_nb.capture.doctor import examine

        with plain_errors():
            flags, _ = parse_line("%npu_doctor", line, self.shell.user_ns)
            return examine(flags["device"], flags["dir"] or self._defaults().get("dir"))


def _fail_with_the_program(outcome: RunResult, variable: str | None) -> None:
    """Unless the program succeeded and gave a profile, say what was kept, and fail the cell."""
    if outcome.profile is None:
        kept = f"{outcome.problem}\nResults of earlier captures are unchanged."
    elif variable:
        kept = f"What was recorded until then is in {variable}, and in npuprof_nb.last()."
    else:
        kept = "What was recorded until then is in npuprof_nb.last()."
    if outcome.ending.was_interrupted:
        tell(f"Interrupted. {kept}")
        raise KeyboardInterrupt
    if outcome.ending.status:
        message = f"The program ended with exit status {outcome.ending.status}."
        if outcome.profile is None:
            raise CaptureError(f"{message} {kept}")
        tell(kept)
        raise CaptureError(message)
    if outcome.profile is None:
        raise CaptureError(kept)


def _profile_or_path(word: str | None, namespace: dict[Any, Any]) -> Any:
    """Return the Profile or path in the variable of this name, or else the word itself."""
    from npuprof_nb.api.profile import Profile

    value = namespace.get(word)
    if isinstance(value, Profile | str | Path):
        return value
    return word
