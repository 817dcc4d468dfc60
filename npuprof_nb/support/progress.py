"""Progress bars and one-line messages, on stderr."""

import multiprocessing
import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from npuprof_nb.errors import NpuprofError


def progress_bar(label: str, *, show: bool = True, **options: Any) -> Any:
    """Return a text bar that appears only once the work has taken a second, and clears itself.

    It is drawn only where someone is watching, so logs, pipes and notebooks that run unattended stay clean.
    """
    if not (show and is_watched()):
        options["disable"] = True  # Otherwise it stays unset, so that tqdm heeds TQDM_DISABLE.
    return tqdm(desc=label, delay=1, leave=False, **options)


def is_in_kernel() -> bool:
    """Return whether this process is a Jupyter kernel. A worker that was forked from one is not."""
    ipython = sys.modules.get("IPython")
    if ipython is None or multiprocessing.parent_process() is not None:
        return False
    return getattr(ipython.get_ipython(), "kernel", None) is not None


def is_watched() -> bool:
    """Return whether stderr is a terminal, or a cell of a notebook that a person is running."""
    if type(sys.stderr).__module__.startswith("ipykernel."):
        # Front ends let a cell ask for input. nbclient, nbval and their like do not.
        kernel = getattr(sys.modules["IPython"].get_ipython(), "kernel", None)
        return kernel is not None and bool(kernel.get_parent().get("content", {}).get("allow_stdin"))
    return hasattr(sys.stderr, "isatty") and sys.stderr.isatty()


def tell(message: str) -> None:
    """Print one line for the user, apart from any result."""
    print(f"npuprof_nb: {message}", file=sys.stderr)


def tell_if_possible(message: str) -> None:
    """Print such a line within a program that must go on, though its stderr may be closed or lead to a full disk."""
    with suppress(OSError, ValueError):
        tell(message)


def error_in_words(error: Exception) -> str:
    """Return an error's message, after the name of its class unless it is one of the kit's."""
    if isinstance(error, NpuprofError):
        return str(error)
    return f"{type(error).__name__}: {error}"
