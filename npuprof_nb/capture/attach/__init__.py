"""Capturing from a program that is already running."""

from __future__ import annotations

import os
import re
from typing import overload

from npuprof_nb.capture.attach.job import RunningJob
from npuprof_nb.capture.attach.server import RunningServer
from npuprof_nb.errors import OptionError

_URL = re.compile(r"\s*[a-z][a-z0-9+.-]*://|\s*https?:", re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"[^/]+:\d+(/v1)?/?")


@overload
def attach(config_dir: os.PathLike[str]) -> RunningJob: ...


@overload
def attach(
    config_dir: str,
    *,
    dir: str | os.PathLike[str] | None = None,
    api_key: str | None = None,
    server_dir: str | os.PathLike[str] | None = None,
) -> RunningJob | RunningServer: ...


def attach(
    config_dir: str | os.PathLike[str],
    *,
    dir: str | os.PathLike[str] | None = None,
    api_key: str | None = None,
    server_dir: str | os.PathLike[str] | None = None,
) -> RunningJob | RunningServer:
    """Return a handle on a job or a server that is already running, from which to capture.

    A job on NPUs must have been started with ``PROF_CONFIG_PATH`` set, or call torch_npu's
    ``dynamic_profile.init(folder)`` and ``dynamic_profile.step()``. A vLLM server must have been started with
    ``--profiler-config``, and SGLang needs nothing. No request is sent until a capture, and only to the given address.

    Parameters
    ----------
    config_dir : str or path
        The folder that the job gave to dynamic_profile or as ``PROF_CONFIG_PATH``. Or a server's address, such as
        ``http://127.0.0.1:8000``.
    dir : str or path, optional
        For a server: the folder that it writes its traces to, as this machine sees it. `capture` takes it too.
    api_key : str, optional
        For a server that asks for one.
    server_dir : str or path, optional
        For an SGLang server that has `dir` at another path, as in a container: that path.

    Returns
    -------
    RunningJob or RunningServer
        Its `capture` records, as in ``job.capture(level="L1", steps=3)`` or ``server.capture(seconds=2)``.

    Raises
    ------
    CaptureError
        If the folder has no ``profiler_config.json``, so that no job watches it.
    OptionError
        If the address is malformed, or a folder is given with the arguments for a server.

    Examples
    --------
    A real job writes the configuration file itself. An empty one stands in for it here:

    >>> from pathlib import Path
    >>> import npuprof_nb
    >>> Path("profiling").mkdir()
    >>> _ = Path("profiling/profiler_config.json").write_text("{}")
    >>> npuprof_nb.attach("profiling")
    attach('...profiling')
    >>> npuprof_nb.attach("http://127.0.0.1:8000")
    attach('http://127.0.0.1:8000')
    """
    if isinstance(config_dir, str | os.PathLike) and _URL.match(str(config_dir)):
        return RunningServer(str(config_dir), dir, api_key, server_dir)
    lacks_scheme = isinstance(config_dir, str) and _HOST_AND_PORT.fullmatch(config_dir)
    if lacks_scheme and not os.path.isdir(config_dir):  # noqa: PTH112 - pathlib raises an error for a long name.
        raise OptionError("A server's address must begin with http:// or https://.")
    if any(argument is not None for argument in (dir, api_key, server_dir)):
        raise OptionError(
            "dir, api_key and server_dir are for a server, whose address begins with http:// or https://. "
            "For a job, give dir= to capture."
        )
    return RunningJob(config_dir)
