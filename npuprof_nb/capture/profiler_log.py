"""Collecting what a profiler prints, and quoting it. torch_npu prints its errors instead of raising them."""

from __future__ import annotations

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

LONGEST_QUOTED_LINE = 400
_MOST_QUOTED_LINES = 8
_STDERR_DESCRIPTOR = 2
_REPORTS_AN_ERROR = re.compile(r"\bERROR\b|^\w+(Error|Exception): ")
# What differs between repeats of one error: all before the tag, such as the time, and the process id after it.
_ERROR_PREFIX = re.compile(r"^.*?\[ERROR\]( \[\d+\])?")


@contextmanager
def output_to(log: list[str]) -> Iterator[None]:
    """Add to `log` what Python prints to stdout and what native code prints to stderr.

    Native code does not go through ``sys.stderr``, so the file descriptor itself is pointed at a temporary file.
    """
    printed = io.StringIO()
    if sys.__stderr__:
        sys.__stderr__.flush()  # What was printed before belongs on the real stderr.
    with tempfile.TemporaryFile() as native, redirect_stdout(printed):
        real_stderr = os.dup(_STDERR_DESCRIPTOR)
        os.dup2(native.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(real_stderr, _STDERR_DESCRIPTOR)
            os.close(real_stderr)
            native.seek(0)
            text = printed.getvalue() + native.read().decode(errors="replace")
            log.extend(text.splitlines())


def error_lines(log: list[str]) -> list[str]:
    """Return the lines of a log that report an error, each error once."""
    errors = [line.strip() for line in log if _REPORTS_AN_ERROR.search(line)]
    without_prefixes = [_ERROR_PREFIX.sub("[ERROR]", line) for line in errors]
    return list(dict.fromkeys(without_prefixes))


def quote_log(log: list[str]) -> str:
    """Return the first errors in a log, or else its last lines, worded as the end of a message."""
    lines = error_lines(log)[:_MOST_QUOTED_LINES]
    if not lines:
        lines = [line for line in log if line.strip()][-_MOST_QUOTED_LINES:]
    if not lines:
        return "The log is empty."
    return "The log says:\n" + "\n".join(f"  {line[:LONGEST_QUOTED_LINE]}" for line in lines)
