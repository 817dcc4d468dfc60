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
from npuprof_nb.capture.backends.base import experimental_settings, recording_switches
from npuprof_nb.capture.folders import fresh_folder
from npuprof_nb.capture.parsing import require_msprof
from npuprof_nb.capture.recorder import load_lowest_rank
from npuprof_nb.errors import CaptureError, OptionError
from npuprof_nb.model.arguments import whole_number
from npuprof_nb.model.notes import Note
from npuprof_nb.model.options import DEFAULT_LEVEL, CaptureOptions, flag_name
from npuprof_nb.readers.decode.files import read_json
from npuprof_nb.readers.record import Record, write_record
from npuprof_nb.support.progress import progress_bar

_NEXT_STEP, _NEVER = -1, 0
_POLL_S = 0.5
_STARTED, _STOPPED = "Start Dynamic Profiler", "Stop Dynamic Profiler"


class RunningJob:
    """A running job that watches a dynamic_profile configuration."""

    def __init__(self, config_dir: str | os.PathLike[str]) -> None:
        self._file = Path(config_dir).expanduser().resolve() / "profiler_config.json"
        if not self._file.is_file():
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

        Parameters
        ----------
        level
            ``L0``, ``L1`` or ``L2``.
        steps
            How many steps to record.
        timeout
            Seconds to wait for them, after which the request is withdrawn.
        start_step
            The job's step, counted from 1, at which to begin. The oldest torch_npu releases need it.
        **options
            As for `record`, without those that need code in the job. All ranks record unless `ranks` is given, and
            `dir`, which the job must be able to write, defaults to ``captures`` in the configuration folder.
        """
        if refused := sorted(options.keys() & {"schedule", "step", "modules", "backend"}):
            raise OptionError(
                f"A running job cannot follow {flag_name(refused[0])}. Use steps=, and with_modules=True for modules."
            )
        checked = CaptureOptions.of(**{"level": level, "dir": self._file.parent / "captures"} | options)
        steps = whole_number("steps", steps, 1)
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise OptionError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        original = read_json(self._file)
        if start_step is None and "mstx" not in (original.get("experimental_config") or {"mstx": None}):
            raise CaptureError(
                "The job's torch_npu cannot start at its next step. Pass start_step=, a step still to come."
            )
        start = _NEXT_STEP if start_step is None else whole_number("start_step", start_step, 1)
        require_msprof()

        folder, began = fresh_folder(checked.dir), time.time()
        stamp = self._write(_request(original, checked, folder) | {"active": steps, "start_step": start})
        try:
            windows = self._wait(folder, checked, timeout)
        except BaseException:
            self._write(original | {"start_step": _NEVER})
            with suppress(OSError):
                folder.rmdir()
            raise
        self._write(original, stamp)  # With its time unchanged, the job sees no edit.

        record = Record(
            capture=uuid.uuid4().hex,
            window=0,
            backend="npu",
            level=checked.level,
            steps=steps,
            versions={"npuprof_nb": __version__},
        )
        if self._job_exited_since(began):
            record.steps = 0
            record.add_notes(
                [Note("job_ended", "The job ended during the capture, so the number of steps is unknown.")]
            )
        for window in windows:
            write_record(window, record)
        return load_lowest_rank(folder)

    def _write(self, config: dict[str, Any], stamp: int | None = None) -> int:
        """Replace the file in one step. The job notices only a modification time in a later whole second."""
        draft = self._file.with_name(f".{self._file.name}.{os.getpid()}")
        try:
            status = self._file.stat()
            stamp = stamp or max(int(time.time()), int(status.st_mtime)) + 1
            draft.write_text(json.dumps(config, indent=4))
            shutil.copymode(self._file, draft)
            with suppress(OSError):  # The job refuses another user's file.
                os.chown(draft, status.st_uid, status.st_gid)
            os.utime(draft, (stamp, stamp))
            draft.replace(self._file)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise CaptureError(
                f"{self._file} cannot be changed: {error.strerror}. Attach as the job's user."
            ) from error
        return stamp

    def _wait(self, folder: Path, options: CaptureOptions, timeout: float) -> list[Path]:
        """The windows, once all have closed and no further one has appeared for a moment."""
        expected = len(options.ranks) if isinstance(options.ranks, tuple) else 1
        deadline, closed_before = time.monotonic() + timeout, None
        with progress_bar("Waiting for the job to begin", bar_format="{desc} [{elapsed}]", miniters=0) as bar:
            while True:
                time.sleep(_POLL_S)
                windows = sorted(folder.glob("*_ascend_pt"))
                closed = [window for window in windows if any(window.glob("profiler_info*.json"))]
                if closed == windows == closed_before and len(closed) >= expected:
                    return closed
                closed_before = closed
                if time.monotonic() > deadline:
                    raise CaptureError(self._timed_out(folder, timeout, windows))
                if windows:
                    bar.set_description_str(f"Recording: {len(closed)} of {len(windows)} rank(s) done", refresh=False)
                bar.update(0)

    def _timed_out(self, folder: Path, timeout: float, windows: list[Path]) -> str:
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
        """A job that exits closes the window too, but then logs no stop."""
        logs = (file for file in self._file.parent.glob("log/*") if file.is_file() and file.stat().st_mtime >= began)
        texts = (file.read_text(errors="replace") for file in logs)
        return any(text.rfind(_STARTED) > text.rfind(_STOPPED) for text in texts)


def _request(original: dict[str, Any], options: CaptureOptions, folder: Path) -> dict[str, Any]:
    preset = options.preset
    return original | {
        "activities": ["CPU", "NPU"] if preset.host else ["NPU"],
        "prof_dir": str(folder),
        "analyse": False,  # Parsing would hold the job up.
        **recording_switches(options),
        "warmup": 0,
        "is_rank": isinstance(options.ranks, tuple),
        "rank_list": options.ranks if isinstance(options.ranks, tuple) else [],
        "experimental_config": (original.get("experimental_config") or {}) | experimental_settings(options),
    }


def attach(config_dir: str | os.PathLike[str]) -> RunningJob:
    """The job that watches `config_dir`, the folder that it gave to dynamic_profile or as PROF_CONFIG_PATH.

    Examples
    --------
    >>> p = attach("/data/profiling").capture(level="L1", steps=3)  # doctest: +SKIP
    """
    return RunningJob(config_dir)
