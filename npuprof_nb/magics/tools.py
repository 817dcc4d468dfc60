"""The line magics: ``%npu_run``, ``%npu_diff``, ``%npu_panel`` and ``%npu_doctor``."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.magic import Magics, line_magic, magics_class, no_var_expand
from IPython.display import display

from npuprof_nb.capture.launch.program import Launch, run
from npuprof_nb.errors import CaptureError, RegressionError
from npuprof_nb.magics.parsing import PARSERS, documented, parse_line, scheduled_by
from npuprof_nb.magics.results import plain_errors, present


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

        Steps follow the optimizer. All ranks record unless --ranks says otherwise, and the lowest is shown.
        """
        namespace = self.shell.user_ns
        with plain_errors():
            flags, command = parse_line("%npu_run", line, namespace)
            defaults = self._defaults()
            planned = scheduled_by(flags["schedule"], namespace)
            launch = Launch.from_flags(flags, command, defaults, planned)
            outcome = run(launch, sys.stdout, progress=not flags["quiet"])
            if outcome.profile is not None:
                if flags["output"]:
                    namespace[flags["output"]] = outcome.profile
                present(outcome.profile, quiet=flags["quiet"])
            if outcome.status:
                raise CaptureError(f"The program ended with exit status {outcome.status}. {outcome.problem}".strip())
            if outcome.problem:
                raise CaptureError(outcome.problem)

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


def _profile_or_path(word: str | None, namespace: dict[Any, Any]) -> Any:
    """Return the Profile or path in the variable of this name, or else the word itself."""
    from npuprof_nb.api.profile import Profile

    value = namespace.get(word)
    if isinstance(value, Profile | str | Path):
        return value
    return word
