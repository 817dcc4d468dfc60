"""The IPython magics: adapters over the capture layer."""

from typing import Any

from npuprof_nb.magics.completion import complete_flags
from npuprof_nb.magics.npu_profile import NpuProfile
from npuprof_nb.magics.tools import ToolMagics


def register(shell: Any) -> None:
    """Add the magics to a shell, in place of those of an earlier load."""
    magics = NpuProfile(shell)
    shell.register_magics(magics, ToolMagics(shell, magics.defaults))
    for hooks, hook in (
        (shell.input_transformers_post, magics.route_awaiting_cell),
        (shell.Completer.custom_matchers, complete_flags),
    ):
        hooks[:] = [other for other in hooks if not getattr(other, "__module__", "").startswith(__name__)]
        hooks.append(hook)
