"""Why a launch failed, in one line, from its exit status and the end of its output."""

from __future__ import annotations

import os
import re
import signal
from pathlib import Path

from npuprof_nb.capture.launch.process import shell_status
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.language import sentences, tr

_TAIL_BYTES = 64 * 1024
# An exception's message may go on for this many lines, as CANN's do.
_LONGEST_MESSAGE_LINES = 60
_SHOWN_LINES = 30
_LONGEST_LINE = 300
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_EXCEPTION = re.compile(r"(?P<rank>\[rank\d+\]: )?[\w.]*(Error|Exception)(: .*)?")
# Once a worker has failed, torchrun logs that, and adds a traceback of its own.
_TORCHRUN_ON_FAILURE = re.compile(r"distributed.elastic.*(Sending process \d+ closing signal|failed \(exitcode)")
_TORCHRUN_RETURN_CODE = re.compile(r"failed \(exitcode: (-?\d+)\)")


class LaunchError(CaptureError):
    """A launch gave no timing. Its message is one line, and `output` is the end of what the program printed."""

    def __init__(self, reason: str, lines: list[str]) -> None:
        super().__init__(reason)
        self.output = "\n".join(_programs_own(lines)[-_SHOWN_LINES:])


def last_lines(file: Path) -> list[str]:
    """Return the last lines of a program's output that are not blank, without codes for the terminal."""
    with file.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = _COLOURS.sub("", stream.read().decode(errors="replace"))
    lines = (_CONTROLS.sub("", line).rstrip() for line in text.splitlines())
    return [line for line in lines if line]


def why_it_ended(return_code: int, lines: list[str]) -> str:
    """Return the line that tells why a program ended with a return code other than 0."""
    if of_worker := _TORCHRUN_RETURN_CODE.search("\n".join(lines)):
        return_code = int(of_worker[1])
    status = shell_status(return_code)
    if status == shell_status(-signal.SIGKILL):
        return tr("It was killed by SIGKILL, as happens when the host runs out of memory.")
    if return_code < 0:
        return tr("It was ended by signal {number} ({name}).", number=-return_code, name=signal.strsignal(-return_code))
    return last_exception(lines) or sentences(tr("It exited with status {status}.", status=status), *_last_words(lines))


def last_exception(lines: list[str]) -> str | None:
    """Return the line that names the last exception. Of several ranks, it is that of the first to have failed."""
    raised = [found for line in _programs_own(lines)[-_LONGEST_MESSAGE_LINES:] if (found := _EXCEPTION.fullmatch(line))]
    of_first_rank = [found[0] for found in raised if found["rank"] == raised[0]["rank"]]
    if not of_first_rank:
        return None
    return of_first_rank[-1][:_LONGEST_LINE]


def _last_words(lines: list[str]) -> list[str]:
    return [tr("Its last line: {line}", line=line.strip()[:_LONGEST_LINE]) for line in _programs_own(lines)[-1:]]


def _programs_own(lines: list[str]) -> list[str]:
    """Return the lines before torchrun's account of a failure, if there is one."""
    for position, line in enumerate(lines):
        if _TORCHRUN_ON_FAILURE.search(line):
            return lines[:position]
    return lines
