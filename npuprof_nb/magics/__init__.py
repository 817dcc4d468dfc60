"""The IPython magics: adapters over the public API."""

from typing import Any

from npuprof_nb.magics.completion import complete_flags
from npuprof_nb.magics.npu_profile import ProfileMagics


def register(shell: Any) -> None:
    """Add the magics to a shell, in place of those of an earlier load."""
    magics = ProfileMagics(shell)
    shell.register_magics(magics)
    for hooks, hook in (
        (shell.input_transformers_post, magics.route_awaiting_cell),
        (shell.Completer.custom_matchers, complete_flags),
    ):
        hooks[:] = [other for other in hooks if not getattr(other, "__module__", "").startswith(__name__)]
        hooks.append(hook)
