"""How the magics report: errors without the kit's frames, and a Profile as a summary."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.display import display

from npuprof_nb.capture.results import MemorySummary, summary_of
from npuprof_nb.errors import NpuprofError, OptionError
from npuprof_nb.support.progress import tell

# The codes of the notes that say that a capture holds less than was asked for
_SHORTFALLS = (
    "loop_ended_early",
    "capture_cut_short",
    "steps_missed",
    "setting_not_followed",
    "snapshot_alone",
    "snapshot_missing",
)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Have IPython show the kit's errors without a traceback, since their messages say all that there is to say."""
    try:
        yield
    except OptionError as error:
        raise UsageError(str(error)) from None
    except NpuprofError as error:
        text = f"{type(error).__name__}: {error}"
        error._render_traceback_ = lambda: [text]  # type: ignore[attr-defined]
        raise


def cell_value(value: Any, cell: str) -> Any:
    """Return the value of the cell's last expression, or None if a semicolon hides it."""
    if DisplayHook.semicolon_at_end_of_expression(cell):
        return None
    return value


def present(profile: Any, *, quiet: bool, memory_only: bool = False) -> None:
    """Show a capture's summary. With `quiet`, speak only if less was recorded than was asked for."""
    if profile is None:
        tell("This process's rank is not among --ranks, so nothing was recorded.")
        return
    # A damaged capture must fail the cell, and display would swallow the error.
    shown = summary_of(profile, memory_only=memory_only)
    summary = None if isinstance(shown, MemorySummary) else shown._summary(None, None)
    if not quiet:
        display(shown)
        return
    if summary and summary.kernel_counts is None:
        from npuprof_nb.views.summary_wording import verdict  # It imports pandas, which %load_ext does without.

        tell(verdict(summary))
    for note in profile.notes:
        if note.code in _SHORTFALLS:
            tell(note)
