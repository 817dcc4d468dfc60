"""Running a program with its output streamed, and ending it gently after an interrupt."""

from __future__ import annotations

import codecs
import signal
import subprocess
from contextlib import suppress
from typing import IO

from npuprof_nb.errors import CaptureError

_CHUNK_BYTES = 64 * 1024
# A shell reports a program that a signal ended as this plus the signal's number.
_SIGNAL_STATUS_BASE = 128
_NO_SIGNAL = 0
# Each signal to send in turn, and the seconds that the program then has to end.
_ESCALATION = ((_NO_SIGNAL, 5), (signal.SIGINT, 30), (signal.SIGTERM, 30))


def run_streaming(command: list[str], variables: dict[str, str], output: IO[str]) -> int:
    """Run a program, copy what it prints to `output` as it comes, and return its exit status as a shell would."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")  # A chunk may end within a character.
    try:
        process = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)
    except OSError as error:
        raise CaptureError(f"{command[0]} cannot be started: {error}.") from error
    with process:
        assert process.stdout
        try:
            while chunk := process.stdout.read(_CHUNK_BYTES):
                output.write(decoder.decode(chunk))
                output.flush()
        except BaseException:
            _end(process)
            raise
    if process.returncode < 0:
        signal_number = -process.returncode
        return _SIGNAL_STATUS_BASE + signal_number
    return process.returncode


def _end(process: subprocess.Popen[bytes]) -> None:
    """End the program, giving it time to write its capture and end its ranks.

    Ctrl-C has usually reached the program too, so at first it is only waited for. Its output is drained meanwhile, or
    a full pipe would block it. It is killed if it outlasts every signal, or at once on a second interrupt.
    """
    try:
        for signal_number, seconds in _ESCALATION:
            process.send_signal(signal_number)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=seconds)
                return
    finally:
        process.kill()
