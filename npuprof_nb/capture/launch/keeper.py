"""The script that an outside tool starts in place of the program. It runs the program, and keeps its exit status.

msprof has a status of its own, drops a program's empty arguments, and in newer releases exports nothing after a
program that failed. So the command comes through a file, and this script always succeeds. It is run by its path, in
isolation, and uses only the standard library.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path

COMMAND_FILE = "command.json"
PID_FILE = "pid"
RETURN_CODE_FILE = "return_code"
_CANNOT_BE_STARTED = 126


def _store(file: Path, number: int) -> None:
    """Write a number, so that it appears whole or not at all."""
    draft = file.with_suffix(".draft")
    draft.write_text(str(number))
    draft.replace(file)


def _run(folder: Path) -> int:
    """Run the command in this folder's file, and return its return code."""
    command = json.loads((folder / COMMAND_FILE).read_text())
    try:
        program = subprocess.Popen(command, close_fds=False)
    except OSError as error:
        print(f"{command[0]} cannot be started: {error}.", file=sys.stderr)
        return _CANNOT_BE_STARTED
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the program by itself.
    signal.signal(signal.SIGTERM, lambda *_: program.terminate())
    _store(folder / PID_FILE, program.pid)
    return program.wait()


if __name__ == "__main__":
    _store(Path(sys.argv[1], RETURN_CODE_FILE), _run(Path(sys.argv[1])))
