"""The IPython magics: adapters over the capture layer."""

from typing import Any

from npuprof_nb.magics.completion import complete_flags
from npuprof_nb.magics.npu_profile import NpuProfile
from npuprof_nb.magics.npu_try import NpuTry
from npuprof_nb.magics.npu_watch import NpuWatch
from npuprof_nb.magics.tools import ToolMagics


def register(shell: Any) -> None:
    """Add the magics to a shell, in place of those of an earlier load."""
    magics = NpuProfile(shell)
    shell.register_magics(magics, ToolMagics(shell, magics.defaults), NpuTry(shell), NpuWatch(shell))
    _replace_hook(shell.input_transformers_post, magics.route_awaiting_cell)
    _replace_hook(shell.Completer.custom_matchers, complete_flags)


def _replace_hook(hooks: list[Any], hook: Any) -> None:
    """Add a hook to one of the shell's lists, and drop any that an earlier load of the magics put there."""
    hooks[:] = [other for other in hooks if not getattr(other, "__module__", "").startswith(__name__)]
    hooks.append(hook)
