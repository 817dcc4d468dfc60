"""Other processes: whether one that has left its pid in a file is still there, and starting one of the kit's own."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

# The lowest priority is taken before anything is imported, and the kit is found wherever this process found it.
# Linux may share the cores out between sessions first, and then only the niceness of the new session's group counts.
_IN_THE_BACKGROUND = """
import contextlib, importlib, os, sys
if hasattr(os, "nice"):
    os.nice(19)
with contextlib.suppress(OSError), open("/proc/self/autogroup", "w") as group:
    group.write("19")
sys.path[0] = sys.argv[1]
importlib.import_module(sys.argv[2]).main(*sys.argv[3:])
"""


def start_in_background(module: str, *arguments: object, **streams: Any) -> subprocess.Popen[bytes]:
    """Run a module's ``main`` in a process that yields to all others, and that Ctrl-C does not reach.

    Its streams lead nowhere, but for those that are given.
    """
    command = [sys.executable, "-c", _IN_THE_BACKGROUND, str(Path(__file__).parents[2]), module, *map(str, arguments)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | streams
    return subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, start_new_session=True, **streams)


@cache
def this_machine() -> str:
    """Return a name that is the same for the processes that share this one's pids, and differs for all others."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return socket.gethostname()


def has_ended(pid: int) -> bool:
    """Return whether a process of this machine has ended for certain, though its parent may not have noticed."""
    if os.name != "posix" or not 0 < pid < 2**31:
        return False
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    except ProcessLookupError:
        return True
    except OSError:
        return False
