"""Each rank's small tables, and the job that they make together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import pandas as pd

from npuprof_nb.analysis.cluster.links import with_global_ranks
from npuprof_nb.analysis.steps.summary import PARTS
from npuprof_nb.errors import OptionError, ReadError
from npuprof_nb.model.columns import INTEGER, TEXT
from npuprof_nb.model.info import Info
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import conform
from npuprof_nb.model.units import ranks_in_words

JOB_TABLES = ("step_trace", "collectives", "links")
_LARGEST_JOB = 1 << 20
_LISTED = 8
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class RankTables:
    """One rank. `pipeline` lists the ranks of its pipeline group in order, and `stages` counts the job's stages."""

    path: Path
    status: str
    notes: list[Note]
    info: Info | None = None
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    pipeline: list[int] | None = None
    stages: int | None = None


@dataclass(frozen=True)
class Job:
    """`ranks` has a row for every rank of the job. `info` is of the lowest that loaded, but for the job's path."""

    info: Info
    ranks: pd.DataFrame
    step_trace: pd.DataFrame
    collectives: pd.DataFrame
    links: pd.DataFrame
    notes: list[Note]

    @cached_property
    def loaded(self) -> pd.DataFrame:
        """By rank."""
        return self.ranks[self.ranks["status"] == "ok"].set_index("rank")

    @property
    def is_whole(self) -> bool:
        return len(self.loaded) == len(self.ranks)

    @cached_property
    def step_us(self) -> float:
        """The typical rank's step, or NaN."""
        return float(self.loaded["step_us"].dropna().median())

    def divisor(self, rows: pd.DataFrame) -> pd.Series:
        """For each row, its rank's number of steps."""
        return rows["rank"].map(self.loaded["steps"]).fillna(1).astype("float64")


def in_steps(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that lie outside every step, on the ranks that have step ids."""
    return rows[rows["step"].notna() | ~rows["rank"].isin(rows.loc[rows["step"].notna(), "rank"].unique())]


def combine(path: Path, parts: Mapping[int, RankTables], notes: list[Note], stages: int | None) -> Job:
    """`stages` overrides what the ranks say of their pipeline."""
    infos = {rank: part.info for rank, part in parts.items() if part.info}
    if not infos:
        raise ReadError(f"No rank at {path} can be read. " + next(iter(parts.values())).notes[0])
    step_trace, collectives, links = (_stacked(name, parts) for name in JOB_TABLES)
    links = with_global_ranks(links)
    stated = max(info.world_size or 0 for info in infos.values())
    linked = max((int(end.max()) + 1 for end in (links["source_rank"], links["target_rank"]) if end.count()), default=0)
    size = max(count for count in (stated, linked, max(parts) + 1, 1) if count <= _LARGEST_JOB)

    index = pd.Index(sorted({*range(size), *parts}), dtype=INTEGER, name="rank")
    steps = pd.Series({rank: info.steps for rank, info in infos.items()}, dtype=INTEGER).reindex(index)
    by_rank = in_steps(step_trace).groupby("rank")
    divisor = (steps.fillna(1) * by_rank["device"].nunique().clip(lower=1).reindex(index)).astype("float64")
    times = by_rank[[*PARTS, "step_us"]].sum(min_count=1).reindex(index).div(divisor, axis=0)
    ranks = pd.DataFrame(
        {
            "device": by_rank["device"].first().reindex(index),
            "pipeline_stage": _stages(parts, size, stages).reindex(index),
            "status": pd.Series({rank: part.status for rank, part in parts.items()}, dtype=TEXT).reindex(index),
            **dict(times.items()),
            "steps": steps,
            "path": pd.Series({rank: str(part.path) for rank, part in parts.items()}, dtype=TEXT).reindex(index),
        }
    ).fillna({"status": "missing"})

    absent = [rank for rank in range(size) if rank not in parts]
    source = "metadata" if stated == size else "link matrix" if linked == size else None
    lacking = []
    if absent:
        text = f"There is no profile of {ranks_in_words(absent)}."
        if source:
            text += f" The job's {source} shows {size:,} ranks."
        lacking.append(Note("ranks_missing", text))
    if not stated and size != linked:
        notes = [
            *notes,
            Note(
                "world_size_unknown",
                "The profiles do not say how many ranks the job has. If more, the culprit may be among those.",
            ),
        ]
    found = [*notes, *lacking, *_failures(parts), *_unlike(infos), *_remarks(parts)]
    usual = Counter(info.steps for info in infos.values()).most_common(1)[0][0]
    simulated = any(info.simulated for info in infos.values())
    info = replace(
        infos[min(infos)],
        path=path,
        rank=None,
        world_size=size if stated or size == linked else None,
        simulated=simulated,
        steps=usual,
    )
    return Job(info, ranks.reset_index(), step_trace, collectives, links, found)


def _stacked(name: str, parts: Mapping[int, RankTables]) -> pd.DataFrame:
    tables = {rank: part.tables[name] for rank, part in parts.items() if len(part.tables.get(name, ()))}
    table = conform(name, pd.concat(tables.values()) if tables else None)
    owners = pd.Series(list(tables), dtype=INTEGER).repeat([len(each) for each in tables.values()])
    table.insert(0, "rank", owners.array)
    return table


def _stages(parts: Mapping[int, RankTables], size: int, given: int | None) -> pd.Series:
    """By the pipeline groups where they are listed. Otherwise a stage is a block of ranks, as in Megatron."""
    if given and size % given:
        raise OptionError(f"stages must divide the job's {size:,} ranks, and {given} does not.")
    count = given or next((part.stages for part in parts.values() if part.stages and not size % part.stages), None)
    groups = [] if given else [part.pipeline for part in parts.values() if part.pipeline]
    listed = {member: stage for group in groups for stage, member in enumerate(group)}
    blocks = {rank: rank // (size // count) for rank in range(size)} if count else {}
    agree = all(blocks.get(rank) == stage for rank, stage in listed.items())
    return pd.Series(blocks | listed if agree else listed, dtype=INTEGER)


def _some(lines: list[Note], rest: Note) -> list[Note]:
    return lines if len(lines) <= _LISTED else [*lines[:_LISTED], rest]


def _failures(parts: Mapping[int, RankTables]) -> list[Note]:
    failed = [rank for rank, part in parts.items() if part.status != "ok"]
    lines = [
        Note("rank_left_out", f"Rank {rank} is left out ({parts[rank].status}). {parts[rank].notes[0]}")
        for rank in failed
    ]
    return _some(
        lines,
        Note(
            "rank_left_out",
            f"Also left out: {ranks_in_words(failed[_LISTED:])}. The table of ranks has each one's status.",
        ),
    )


def _unlike(infos: Mapping[int, Info]) -> Iterator[Note]:
    for what, field_name in (
        ("numbers of steps to average", "steps"),
        ("levels", "profiler_level"),
        ("devices", "device"),
    ):
        holders = _holders((rank, getattr(info, field_name)) for rank, info in infos.items())
        if len(known := [value for value in holders if value is not None]) > 1:
            listing = "; ".join(f"{value} on {ranks_in_words(holders[value])}" for value in known[:4])
            yield Note("ranks_differ", f"The ranks have different {what}: {listing}.")


def _holders(pairs: Iterable[tuple[int, _Value]]) -> dict[_Value, list[int]]:
    holders = defaultdict(list)
    for rank, value in pairs:
        holders[value].append(rank)
    return holders


def _remarks(parts: Mapping[int, RankTables]) -> list[Note]:
    holders = _holders((rank, note) for rank, part in parts.items() if part.status == "ok" for note in part.notes)
    lines = [Note(note.code, f"{ranks_in_words(ranks).capitalize()}: {note}") for note, ranks in holders.items()]
    return _some(
        lines, Note("more_notes", f"There are {len(lines) - _LISTED:,} more notes. Each rank's Profile has its own.")
    )
