"""The logs of a watched run, read from their folder as they grow."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from npuprof_nb.errors import OptionError, ReadError
from npuprof_nb.model.language import sentences, tr, tr_count
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.model.watching import LOG_SUFFIX, Captured, RankLog, RunLogs
from npuprof_nb.readers.decode.files import reading, visible_entries
from npuprof_nb.readers.watch.explanation import read_explanation
from npuprof_nb.readers.watch.log_file import LogFile
from npuprof_nb.readers.watch.parsing import DamagedLogError
from npuprof_nb.readers.watch.runs import runs_among
from npuprof_nb.support.threads import in_threads


class NoLogsError(ReadError):
    """A path holds no log, or none yet."""


class LogFolder:
    """The logs of one run. Each `read` takes in only what is new.

    Parameters
    ----------
    path
        A log, a folder of logs, or a folder of such folders, of which the one that was written to last is taken.
    run
        Which run, where a folder holds several: 0 is the first, and -1 whichever is the newest.
    most_steps
        The most steps to hold, over all ranks. The oldest are let go.
    """

    def __init__(self, path: Path, run: int = -1, most_steps: int | None = None) -> None:
        self._path = _nearest_logs(path.absolute())
        self._run = run
        self._most_steps = most_steps
        self._logs: dict[Path, LogFile] = {}
        self._unreadable: dict[Path, DamagedLogError] = {}
        self._runs: list[list[LogFile]] = []

    def read(self) -> RunLogs:
        """Return the run as its logs now have it, or raise ReadError if there is none."""
        self._open_new_logs()
        if not -len(self._runs) <= self._run < len(self._runs):
            held = "only run 0" if len(self._runs) == 1 else f"runs 0 to {len(self._runs) - 1}"
            raise OptionError(f"{self._path} holds {held}, and none is {self._run}.")
        logs = self._runs[self._run]
        most_steps = self._most_steps and max(self._most_steps // len(logs), 1)
        list(in_threads(lambda log: log.read(most_steps), logs))
        return run_logs(logs, [log.rank_log() for log in logs], self._notes())

    def _open_new_logs(self) -> None:
        for path in _logs_at(self._path):
            if path in self._logs or path in self._unreadable:
                continue
            try:
                log = LogFile.open(path)
            except DamagedLogError as error:
                self._unreadable[path] = error
                continue
            if log:
                self._logs[path] = log
        if not self._logs:
            raise next(iter(self._unreadable.values()), _no_logs(self._path))
        self._runs = runs_among(list(self._logs.values()))

    def _notes(self) -> list[Note]:
        notes = []
        if len(self._runs) > 1:
            text = tr(
                "The folder holds {count} runs, and this is run {number}, counted from 0. load_watch(dir, run=...) or "
                "--run opens another.",
                count=len(self._runs),
                number=self._run % len(self._runs),
            )
            notes.append(Note("other_runs", text))
        if helpers := len(self._logs) - sum(map(len, self._runs)):
            text = tr_count(
                helpers,
                "{count} log is left out, since it ran beside one of the same rank that has more steps. Give its own "
                "path to open it.",
                "{count} logs are left out, since each ran beside one of the same rank that has more steps. Give such "
                "a file's own path to open it.",
            )
            notes.append(Note("logs_left_out", text))
        if self._unreadable:
            text = tr_count(len(self._unreadable), "{count} file is left out.", "{count} files are left out.")
            text = sentences(text, str(next(iter(self._unreadable.values()))))
            notes.append(Note("log_unreadable", text))
        return notes


def run_logs(files: list[LogFile], ranks: list[RankLog], notes: list[Note]) -> RunLogs:
    """Return a run of these logs, with the explanations of its captures and notes on what could not be read."""
    folder = files[0].path.parent
    if damaged := [file for file in files if file.damaged_lines]:
        count = sum(file.damaged_lines for file in damaged)
        text = tr_count(
            count,
            "{count:,} damaged line of {ranks} is left out.",
            "{count:,} damaged lines of {ranks} are left out.",
            ranks=ranks_in_words(file.rank for file in damaged),
        )
        notes = [*notes, Note("log_damaged", text)]
    if any(file.dropped_steps for file in files):
        text = tr(
            "Only the last {count:,} steps are shown here. load_watch reads the whole log.",
            count=max(log.count for log in ranks),
        )
        notes = [*notes, Note("newest_steps_only", text)]
    explanations = {}
    for name in {event.folder for log in ranks for event in log.events_of(Captured) if event.folder}:
        with suppress(ReadError, OSError):
            if explanation := read_explanation(folder / name):
                explanations[name] = explanation
    return RunLogs(folder, ranks, explanations, distinct(notes))


def _logs_at(path: Path) -> list[Path]:
    with reading(path):
        if path.is_file():
            return [path]
        if not path.is_dir():
            return []
        return [entry for entry in visible_entries(path) if entry.name.endswith(LOG_SUFFIX)]


def _nearest_logs(path: Path) -> Path:
    """Return the path itself if it is or holds a log, or else the folder below it that was written to last."""
    if _logs_at(path):
        return path
    with reading(path):
        below = list(path.glob(f"*/[!.]*{LOG_SUFFIX}"))
        if not below:
            raise _no_logs(path)
        return max(below, key=lambda log: log.stat().st_mtime_ns).parent


def _no_logs(path: Path) -> NoLogsError:
    problem = f"holds no watcher's log (*{LOG_SUFFIX})" if path.exists() else "does not exist"
    return NoLogsError(f"{path} {problem}. Give the folder that watch(), %%npu_watch or `npuprof watch` wrote to.")
