"""Capturing from a job that is already running, through torch_npu's dynamic_profile."""

from __future__ import annotations

import json
import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from npuprof_nb import __version__
from npuprof_nb.api.profile import Profile
from npuprof_nb.capture.backends.base import recording_switches
from npuprof_nb.capture.backends.npu import WINDOW_PATTERN, NpuBackend, activity_names, experimental_settings
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.parsing import require_msprof
from npuprof_nb.capture.results import load_lowest_rank
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.arguments import as_path, shown, whole_number
from npuprof_nb.model.language import tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL, CaptureOptions, flag_name
from npuprof_nb.readers.decode.files import read_json
from npuprof_nb.readers.record import Record, write_record
from npuprof_nb.support.progress import progress_bar

# The special values of start_step in the job's configuration.
_NEXT_STEP = -1
_NEVER = 0
_POLL_S = 0.5
# What the job logs as it opens and closes a window.
_LOGGED_AT_START = "Start Dynamic Profiler"
_LOGGED_AT_STOP = "Stop Dynamic Profiler"
# The options of `record` that need the kit's code inside the job.
_UNAVAILABLE_OPTIONS = {"schedule", "step", "modules", "backend"}


class RunningJob:
    """A running job that watches a configuration of torch_npu's dynamic_profile. `npuprof_nb.attach` returns it.

    It holds only the path of that configuration, and changes nothing until `capture` is called.

    Examples
    --------
    A real job writes the configuration file itself. An empty one stands in for it here:

    >>> from pathlib import Path
    >>> import npuprof_nb
    >>> Path("profiling").mkdir()
    >>> _ = Path("profiling/profiler_config.json").write_text("{}")
    >>> job = npuprof_nb.attach("profiling")
    >>> job
    attach('...profiling')
    """

    def __init__(self, config_dir: str | os.PathLike[str]) -> None:
        self._file = as_path("config_dir", config_dir, "a folder").resolve() / "profiler_config.json"
        if not os.path.isfile(self._file):  # noqa: PTH113 - pathlib raises an error for a name that is too long.
            raise CaptureError(
                f"{self._file} does not exist, so no job watches that folder. Start the job with "
                "PROF_CONFIG_PATH set to it, or let it call dynamic_profile.init(folder) and dynamic_profile.step()."
            )

    def __repr__(self) -> str:
        return f"attach({str(self._file.parent)!r})"

    def capture(
        self,
        level: str = DEFAULT_LEVEL,
        steps: int = 1,
        *,
        timeout: float = 300,
        start_step: int | None = None,
        **options: Any,
    ) -> Profile:
        """Record the job's next steps, and return the Profile of its lowest recorded rank.

        It edits the job's configuration, waits, restores it, and parses the result. So call it as the job's user, on
        a machine with CANN. After a timeout or an interrupt the request is withdrawn.

        Parameters
        ----------
        level : {"L0", "L1", "L2"}, default "L0"
            What to record, as for `npuprof_nb.record`.
        steps : int, default 1
            How many steps to record.
        timeout : float, default 300
            Seconds to wait for them.
        start_step : int, optional
            The job's step, counted from 1, at which to begin. By default that is its next one, which the oldest
            torch_npu releases cannot do.
        **options
            As for `npuprof_nb.record`, without those that need code in the job: `schedule`, `step`, `modules` and
            `backend`. All ranks record unless `ranks` is given, and `dir`, which the job must be able to write,
            defaults to ``captures`` in the configuration folder.

        Returns
        -------
        Profile
            That of the lowest recorded rank, which `npuprof_nb.last` then gives too.

        Raises
        ------
        OptionError
            If an argument has a bad value, or a running job cannot follow it.
        CaptureError
            If the configuration cannot be changed, the job has not finished recording in time, or parsing fails.

        Examples
        --------
        For a job that was started with ``PROF_CONFIG_PATH=/data/profiling``:

        >>> import npuprof_nb
        >>> p = npuprof_nb.attach("/data/profiling").capture(level="L1", steps=3)  # doctest: +SKIP
        >>> p.info.steps  # doctest: +SKIP
        3
        """
        checked = self._checked_options(level, options)
        steps = whole_number("steps", steps, 1)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise OptionError(f"timeout must be a number of seconds above 0, not {shown(timeout)}.")
        original = read_json(self._file)
        start = _start_step(start_step, original)
        require_msprof()

        folder = fresh_folder(checked.dir, checked.name)
        began = time.time()
        request = _request(original, checked, folder) | {"active": steps, "start_step": start}
        request_time = self._write(request)
        try:
            windows = self._wait_for_windows(folder, checked, timeout)
        except BaseException:
            self._write(original | {"start_step": _NEVER})  # The job sees this edit, which withdraws the request.
            with suppress(OSError):  # The folder stays if the job has written to it.
                folder.rmdir()
            raise
        self._write(original, modified=request_time)  # With its time unchanged, the job sees no edit.

        record = _record_of(checked, steps, job_exited=self._job_exited_since(began))
        for window in windows:
            write_record(window, record)
        return load_lowest_rank(folder)

    def _checked_options(self, level: str, options: dict[str, Any]) -> CaptureOptions:
        if refused := sorted(options.keys() & _UNAVAILABLE_OPTIONS):
            raise OptionError(
                f"A running job cannot follow {flag_name(refused[0])}. Use steps=, and with_modules=True for modules."
            )
        if options.get("snapshot"):
            raise OptionError(
                "A running job cannot take a snapshot. Use memory=True, or start it with `npuprof run --snapshot`."
            )
        keywords = {"level": level, "dir": self._file.parent / "captures"} | options
        return CaptureOptions.of(**keywords)

    def _write(self, config: dict[str, Any], modified: int | None = None) -> int:
        """Replace the configuration in one step, and return the modification time that it was given.

        The job notices only a modification time in a later whole second, so by default the file gets one.
        """
        draft = self._file.with_name(f".{self._file.name}.{os.getpid()}")
        try:
            status = self._file.stat()
            if modified is None:
                modified = max(int(time.time()), int(status.st_mtime)) + 1
            draft.write_text(json.dumps(config, indent=4))
            shutil.copymode(self._file, draft)
            with suppress(OSError):  # The job refuses another user's file, so keep the owner where that is allowed.
                os.chown(draft, status.st_uid, status.st_gid)
            os.utime(draft, (modified, modified))
            draft.replace(self._file)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise CaptureError(
                f"{self._file} cannot be changed: {error.strerror}. Attach as the job's user."
            ) from error
        return modified

    def _wait_for_windows(self, folder: Path, options: CaptureOptions, timeout: float) -> list[Path]:
        """Return the ranks' windows, once all have closed and no further one has appeared for a moment."""
        fewest_windows = len(_listed_ranks(options)) or 1
        deadline = time.monotonic() + timeout
        closed_before = None
        with progress_bar("Waiting for the job to begin", bar_format="{desc} [{elapsed}]", miniters=0) as bar:
            while True:
                time.sleep(_POLL_S)
                windows = sorted(folder.glob(WINDOW_PATTERN))
                closed = [window for window in windows if any(window.glob("profiler_info*.json"))]
                has_settled = closed == windows and closed == closed_before
                if has_settled and len(closed) >= fewest_windows:
                    return closed
                closed_before = closed
                if time.monotonic() > deadline:
                    raise CaptureError(self._timeout_message(folder, timeout, windows))
                if windows:
                    bar.set_description_str(f"Recording, ranks done: {len(closed)} of {len(windows)}", refresh=False)
                bar.update(0)

    def _timeout_message(self, folder: Path, timeout: float, windows: list[Path]) -> str:
        if windows:
            return (
                f"The job began recording, but had not finished on every rank after {timeout:g} s. "
                f"When it has, run npuprof_nb.parse({str(folder)!r}) and load that folder."
            )
        return (
            f"The job did not begin recording within {timeout:g} s, and the request is withdrawn. "
            "Check that it is running and stepping, that it has the chosen ranks, and that no other job on its host "
            f"uses dynamic_profile, since they share one configuration. Its log is in {self._file.parent / 'log'}."
        )

    def _job_exited_since(self, began: float) -> bool:
        """Return whether the job exited while recording. That closes the window too, but then it logs no stop."""
        for file in self._file.parent.glob("log/*"):
            if file.is_file() and file.stat().st_mtime >= began:
                text = file.read_text(errors="replace")
                if text.rfind(_LOGGED_AT_START) > text.rfind(_LOGGED_AT_STOP):
                    return True
        return False


def _start_step(asked: int | None, config: dict[str, Any]) -> int:
    """Return the ``start_step`` to request, or raise if the job needs a number and none was given."""
    if asked is not None:
        return whole_number("start_step", asked, 1)
    # The releases that cannot start at the next step are those whose configuration has no mstx.
    experimental = config.get("experimental_config")
    if experimental and "mstx" not in experimental:
        raise CaptureError("The job's torch_npu cannot start at its next step. Pass start_step=, a step still to come.")
    return _NEXT_STEP


def _listed_ranks(options: CaptureOptions) -> list[int]:
    """Return the ranks that the options list, or none where all ranks record."""
    if isinstance(options.ranks, tuple):
        return list(options.ranks)
    return []


def _request(original: dict[str, Any], options: CaptureOptions, folder: Path) -> dict[str, Any]:
    """Return the job's configuration, changed to record into `folder` as the options say."""
    ranks = _listed_ranks(options)
    original_experimental = original.get("experimental_config") or {}
    return original | {
        "activities": activity_names(options),
        "prof_dir": str(folder),
        "analyse": False,  # Parsing would hold the job up.
        **recording_switches(options),
        "warmup": 0,
        "is_rank": bool(ranks),
        "rank_list": ranks,
        "experimental_config": original_experimental | experimental_settings(options),
    }


def _record_of(options: CaptureOptions, steps: int, *, job_exited: bool) -> Record:
    """Return the record to store with each rank's window."""
    record = Record(
        capture=uuid.uuid4().hex,
        window=0,
        backend=NpuBackend.traits.name,
        level=options.level,
        name=options.name,
        steps=steps,
        versions={"npuprof_nb": __version__},
    )
    if job_exited:
        record.steps = 0
        record.add_notes(
            [Note("job_ended", tr("The job ended during the capture, so the number of steps is unknown."))]
        )
    return record
