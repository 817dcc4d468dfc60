"""What a watched run comes to."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from npuprof_nb.analysis.watch import tables
from npuprof_nb.analysis.watch.incidents import Incidents
from npuprof_nb.analysis.watch.job import Job
from npuprof_nb.analysis.watch.routine import CAPTURE, WARM_UP
from npuprof_nb.analysis.watch.slowdowns import FEWEST_HEALTHY_STEPS, FEWEST_STEPS
from npuprof_nb.model.language import tr, translatable
from npuprof_nb.model.notes import Note, distinct
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.model.watching import BYTES_FIELDS, Ended, Mark, Noted, RunLogs

# A run's state is the first of these that any of its ranks has.
_STATES = ("running", "killed", "failed", "silent", "finished")
_STOPS = {
    "killed": translatable("Gone without ending the log: {ranks}."),
    "silent": translatable("Silent for over a minute: {ranks}."),
    "failed": translatable("Ended by an error: {ranks}."),
}
_RECENT_STEPS = 20


@dataclass(frozen=True)
class RunSummary:
    """What a watched run shows. A figure that is not known is None.

    Attributes
    ----------
    state, error, error_rank
        As for one rank's log, the name of the error that ended a rank first, and that rank unless all had that error.
    steps, elapsed_us
        How far the furthest rank has come, and the longest that any has been watched.
    step_us, recent_us
        The median step after the warm-up, and the mean of the last few.
    tokens_per_s
        Over all ranks and all steps after the warm-up, pauses included.
    shares
        Of the time after the warm-up, the share of ``data``, ``gc`` and ``wait`` on the mean rank, where measured.
    routine_share
        The share of that time which evaluations, checkpoints and other routine have added.
    memory
        The most ``allocated_bytes``, ``reserved_bytes`` and ``host_bytes`` at any rank's last reading, where measured.
    is_judged
        Whether there are enough steps for a slowdown to show.
    """

    folder: Path
    state: str
    error: str | None
    error_rank: int | None
    killed_ranks: list[int]
    ranks: int
    steps: int
    elapsed_us: float
    step_us: float | None
    recent_us: float | None
    tokens_per_s: float | None
    shares: dict[str, float]
    routine_share: float
    memory: dict[str, int]
    is_judged: bool
    incidents: pd.DataFrame
    routine: pd.DataFrame
    notes: list[Note]


class RunAnalysis:
    """Everything that is made of one reading of a run's logs, each when it is first asked for."""

    def __init__(self, run: RunLogs) -> None:
        self.run = run
        self._job = Job(run.ranks)

    @cached_property
    def incidents(self) -> Incidents:
        """The incidents and the routine."""
        return Incidents(self.run, self._job)

    @property
    def state(self) -> str:
        """Whether the run is going on, or how it ended."""
        return min((log.state for log in self.run.ranks), key=_STATES.index)

    def binned_steps(self, most: int) -> pd.DataFrame:
        """Return the steps in at most this many bins."""
        return tables.binned_steps(self._job, most)

    def heat_map(self, most: int) -> tuple[pd.DataFrame, bool]:
        """Return the ranks by at most this many bins of steps after the warm-up, and whether waits are left out."""
        return tables.heat_map(self._job, most, self.incidents.episodes.warm_up_steps)

    @cached_property
    def summary(self) -> RunSummary:
        """The figures, the incidents and the notes."""
        logs, pace, episodes = self.run.ranks, self._job.pace, self.incidents.episodes
        settled = pace.time[episodes.warm_up_steps :]
        unprofiled = settled[(pace.marks[episodes.warm_up_steps :] & Mark.PROFILED) == 0]
        lasting_routine = [each for each in episodes.routine if each.what not in (WARM_UP, CAPTURE)]
        tokens = sum(log.began.tokens_per_step or 0 for log in logs)
        error, error_rank = self._first_error()
        return RunSummary(
            folder=self.run.folder,
            state=self.state,
            error=error,
            error_rank=error_rank,
            killed_ranks=[log.rank for log in logs if log.state == "killed"],
            ranks=len(logs),
            steps=int(pace.step[-1]) + 1 if len(pace) else 0,
            elapsed_us=max(log.seen_ns - log.began.at_ns for log in logs) / 1e3,
            step_us=episodes.usual_us if len(unprofiled) else None,
            recent_us=float(unprofiled[-_RECENT_STEPS:].mean()) if len(unprofiled) else None,
            tokens_per_s=tokens * 1e6 / float(settled.mean()) if tokens and len(settled) else None,
            shares=self._shares(),
            routine_share=sum(each.total_us for each in lasting_routine) / max(float(settled.sum()), 1.0),
            memory=self._memory(),
            is_judged=len(unprofiled) >= FEWEST_HEALTHY_STEPS + FEWEST_STEPS,
            incidents=self.incidents.table,
            routine=self.incidents.routine,
            notes=self.notes,
        )

    def _first_error(self) -> tuple[str | None, int | None]:
        """Return the error that ended a rank first, and that rank unless all had it. The others' follow from it."""
        ends = [(end.at_ns, end.error, log.rank) for log in self.run.ranks for end in log.events_of(Ended) if end.error]
        if not ends:
            return None, None
        _, error, rank = min(ends)
        is_shared = len(ends) == len(self.run.ranks) and len({end[1] for end in ends}) == 1
        return error, None if is_shared else rank

    def _shares(self) -> dict[str, float]:
        shares = {}
        for part in ("data", "gc", "wait"):
            part_ns = whole_ns = 0.0
            for log in self._job.logs:
                values = log.columns[f"{part}_ns"]
                counts = (values >= 0) & (log.columns["step"] >= self.incidents.episodes.warm_up_steps)
                part_ns += values.sum(where=counts, dtype=float)
                whole_ns += log.columns["step_ns"].sum(where=counts, dtype=float)
            if whole_ns:
                shares[part] = min(float(part_ns / whole_ns), 1.0)
        return shares

    def _memory(self) -> dict[str, int]:
        memory = {}
        for name in BYTES_FIELDS:
            columns = (log.columns[name][::-1] for log in self._job.logs)
            most = max((int(values[np.argmax(values >= 0)]) for values in columns), default=-1)
            if most >= 0:
                memory[name] = most
        return memory

    @cached_property
    def notes(self) -> list[Note]:
        """What the watchers and the reader have noted, and what cannot be told of this run."""
        logs = self.run.ranks
        noted: dict[tuple[str, str], list[int]] = {}
        for log in logs:
            for event in log.events_of(Noted):
                noted.setdefault((event.code, event.text), []).append(log.rank)
        notes = list(self.run.notes)
        for (code, stored), ranks in noted.items():
            text = tr(stored)  # A log is in English. Those of its notes that are messages can be translated.
            if len(logs) > 1:
                text = tr("On {ranks}: {note}", ranks=ranks_in_words(ranks), note=text)
            notes.append(Note(code, text))
        return distinct([*notes, *self._notes_on_ranks(), *self.incidents.notes])

    def _notes_on_ranks(self) -> list[Note]:
        logs, notes = self.run.ranks, []
        world_size = max(log.world_size for log in logs)
        if len(logs) < world_size:
            text = tr(
                "These are the logs of {ranks}, of a job of {count:,}, so a slow rank may be among the others. Have "
                "all ranks' logs in one folder, and open it with load_watch.",
                ranks=ranks_in_words(log.rank for log in logs),
                count=world_size,
            )
            notes.append(Note("watch_ranks_missing", text))
        if len(self._job.logs) > 1 and not self._job.has_waits.any():
            blind = [log.rank for log in self._job.logs if (log.columns["wait_ns"] < 0).all()] or self._job.ranks
            text = tr(
                "The waits of {ranks} were not seen, so a slow rank cannot be told. Capture the job.",
                ranks=ranks_in_words(blind),
            )
            notes.append(Note("waits_unseen", text))
        for state, message in _STOPS.items():
            ranks = [log.rank for log in logs if log.state == state]
            if 0 < len(ranks) < len(logs):
                notes.append(Note("ranks_stopped", tr(message, ranks=ranks_in_words(ranks))))
        if gaps := [log.rank for log in self._job.logs if np.ptp(log.columns["step"]) >= log.count]:
            text = tr(
                "Some steps of {ranks} are missing from the log, as after a full disk.", ranks=ranks_in_words(gaps)
            )
            notes.append(Note("watch_steps_missing", text))
        return notes
