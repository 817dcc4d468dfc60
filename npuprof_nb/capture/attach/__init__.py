"""Capturing from a program that is already running."""

from __future__ import annotations

import os

from npuprof_nb.capture.attach.job import RunningJob


def attach(config_dir: str | os.PathLike[str]) -> RunningJob:
    """Return a handle on a job that is already running on NPUs, from which to capture steps.

    The job must have been started with ``PROF_CONFIG_PATH`` set, or call torch_npu's ``dynamic_profile.init(folder)``
    and ``dynamic_profile.step()``.

    Parameters
    ----------
    config_dir : str or path
        The folder that the job gave to dynamic_profile or as ``PROF_CONFIG_PATH``.

    Returns
    -------
    RunningJob
        Its `capture` records the job's next steps, as in ``job.capture(level="L1", steps=3)``.

    Raises
    ------
    CaptureError
        If the folder has no ``profiler_config.json``, so that no job watches it.

    Examples
    --------
    A real job writes the configuration file itself. An empty one stands in for it here:

    >>> from pathlib import Path
    >>> import npuprof_nb
    >>> Path("profiling").mkdir()
    >>> _ = Path("profiling/profiler_config.json").write_text("{}")
    >>> npuprof_nb.attach("profiling")
    attach('...profiling')
    """
    return RunningJob(config_dir)
