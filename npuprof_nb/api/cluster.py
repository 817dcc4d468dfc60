"""`Cluster`, the facade over the ranks of one job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.cluster import links
from npuprof_nb.analysis.cluster.findings import findings
from npuprof_nb.analysis.cluster.job import Job, combine
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.api.profile import Profile
from npuprof_nb.api.reduction import as_executor, reduce_ranks
from npuprof_nb.errors import MissingDataError, OptionError
from npuprof_nb.model.arguments import choose, whole_number
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.archive import Archive, Unpacked, is_archive
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.readers.discovery.ranks import RankLocation, find_ranks
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.redaction import Redactor
from npuprof_nb.readers.samples import job_path
from npuprof_nb.support.output import Target, write_html
from npuprof_nb.views.pages import cluster as view

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Cluster:
    """The ranks of one job. Get it from `load_cluster`.

    It displays as a verdict on what holds the job up. ``c[rank]`` opens that rank's whole Profile.
    """

    def __init__(self, job: Job, places: Mapping[int, RankLocation], unpacked: Unpacked | None = None) -> None:
        self._job, self._places, self._unpacked = job, places, unpacked
        self._straggler_analysis = StragglerAnalysis(job)

    @property
    def ranks(self) -> pd.DataFrame:
        """Every rank of the job: its device, pipeline stage and status, and the split of its mean step."""
        return self._job.ranks.copy()

    @property
    def step_trace(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.step_trace`, after a column `rank`."""
        return self._job.step_trace.copy()

    @property
    def collectives(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.collectives`. Each start is on its own host's clock."""
        return self._job.collectives.copy()

    @property
    def links(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.links`, with global ranks at both ends."""
        return self._job.links.copy()

    @property
    def notes(self) -> list[Note]:
        """Which ranks are absent and why, and what could not be judged."""
        return view.notes(self._straggler_analysis)

    def stragglers(self) -> pd.DataFrame:
        """The ranks that hold the others up: rank, cause, delay_us (per step) and evidence. Empty if there is none."""
        return self._straggler_analysis.stragglers.copy()

    def advise(self) -> pd.DataFrame:
        """Findings on the job as a whole, with the columns of `Profile.advise`."""
        return self._findings.copy()

    def bandwidth(self, transport: str | None = None) -> pd.DataFrame:
        """GB/s from each rank (rows) to each rank (columns), over one transport, such as ``RDMA``, or over any."""
        rows = _bandwidth(self._straggler_analysis, transport).groupby(links.ENDS)[["size_bytes", "transit_us"]].sum()
        return (rows["size_bytes"] / rows["transit_us"] / 1000).unstack()

    def slow_links(self) -> pd.DataFrame:
        """The links that move under 70% of what their like do, and the extra time that each takes per step."""
        _bandwidth(self._straggler_analysis, None)
        return self._straggler_analysis.slow_links.copy()

    @property
    def plot(self) -> ClusterPlots:
        """The plots: ranks and links."""
        return ClusterPlots(self._straggler_analysis)

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write one HTML file that stands alone. `redact` is as in `Profile.report`."""
        from npuprof_nb.views.plots.canvas import pictures

        shown = self._redacted() if redact else self
        straggler_analysis, plot = shown._straggler_analysis, shown.plot
        heatmaps: list[Callable[..., Axes]] = [
            lambda ax, name=name: plot.links(name, ax=ax)
            for name in straggler_analysis.traffic["transport"].unique()[:4]
        ]
        page = view.report(straggler_analysis, shown._findings, pictures(plot.ranks), pictures(*heatmaps))
        return write_html(path, page.as_document("Ranks of a job"))

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain data, as ``npuprof cluster --json`` prints it."""
        return view.as_data(self._straggler_analysis, self._findings)

    def __getitem__(self, rank: int) -> Profile:
        if (place := self._places.get(whole_number("rank", rank, 0))) is None:
            raise OptionError(
                f"There is no profile of rank {rank}. The job has those of {ranks_in_words(self._places)}."
            )
        if self._unpacked is None:
            return Profile(place.open())
        with self._unpacked.own_words():
            return Profile(Archive(self._unpacked, place.open()))

    def __iter__(self) -> Iterator[int]:
        """The ranks that loaded."""
        return iter(self._job.loaded.index.tolist())

    def __len__(self) -> int:
        return len(self._job.loaded)

    def __repr__(self) -> str:
        return view.page(self._straggler_analysis, self._findings).as_text()

    def _repr_html_(self) -> str:
        return view.page(self._straggler_analysis, self._findings).as_html()

    @cached_property
    def _findings(self) -> pd.DataFrame:
        return findings(self._straggler_analysis)

    def _redacted(self) -> Cluster:
        job = self._job
        redactor = Redactor([job.info], job.ranks["path"].dropna())
        tables = {
            name: redactor.table(getattr(job, name), TABLES[name].vocabulary) for name in ("collectives", "links")
        }
        tables["ranks"] = redactor.table(job.ranks, ["status"])
        return Cluster(replace(job, info=redactor.info(job.info), notes=_rewritten(job.notes, redactor), **tables), {})


class ClusterPlots:
    """Each draws on `ax` or a new figure, and returns the matplotlib Axes."""

    def __init__(self, straggler_analysis: StragglerAnalysis) -> None:
        self._straggler_analysis = straggler_analysis

    def ranks(self, *, ax: Axes | None = None) -> Axes:
        """The split of each rank's mean step, with the stragglers marked."""
        from npuprof_nb.views.plots import cluster_plots

        if not self._straggler_analysis.job.step_us > 0:
            raise MissingDataError(f"No rank has {TABLES['step_trace'].holds}. {TABLES['step_trace'].remedy}")
        return cluster_plots.ranks(self._straggler_analysis.job, self._straggler_analysis.stragglers, ax)

    def links(self, transport: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The bandwidth matrix as a heatmap, with the slow links marked."""
        from npuprof_nb.views.plots import cluster_plots

        rows, slow = _bandwidth(self._straggler_analysis, transport), self._straggler_analysis.slow_links
        return cluster_plots.links(
            rows, slow[slow["transport"].isin(rows["transport"])], self._straggler_analysis.job.info, ax
        )


def _rewritten(notes: list[Note], rewrite: Callable[[str], str]) -> list[Note]:
    return [note.rewritten(rewrite) for note in notes]


def _bandwidth(straggler_analysis: StragglerAnalysis, transport: str | None) -> pd.DataFrame:
    if (rows := links.bandwidth(straggler_analysis.traffic)).empty:
        raise MissingDataError(
            "No link was recorded that moves 1 MB a step. That needs communication_matrix.json or analysis.db, "
            "which an NPU capture has from --level L1."
        )
    if transport is None:
        return rows
    return rows[rows["transport"] == choose("transport", transport, sorted(rows["transport"].unique()))]


def load_cluster(
    path: str | os.PathLike[str], executor: Any = None, *, stages: int | None = None, encoding: str | None = None
) -> Cluster:
    """Read every rank of a job. One that cannot be read is named, and the rest still load.

    Parameters
    ----------
    path
        A folder above the ranks' captures or traces, an archive of it, or an Nsight export of several processes.
    executor
        A concurrent.futures executor or a Dask client, whose workers see `path`. The default is a local pool.
    stages
        The number of pipeline stages, for profiles that do not say. Each is taken to be a block of consecutive ranks.
    encoding
        As in `load`.

    Examples
    --------
    >>> c = load_cluster("runs/job")  # doctest: +SKIP
    >>> c.stragglers()  # doctest: +SKIP
    """
    pool, count = as_executor(executor), None if stages is None else whole_number("stages", stages, 1)
    options = ReadOptions(checked_encoding(encoding))
    unpacked = None
    if pool and isinstance(path, str | os.PathLike) and (where := Path(path)).is_absolute() and not where.exists():
        places, notes = pool.submit(find_ranks, where, options).result()  # Perhaps only the workers see it.
    elif (where := existing_path(path)).is_file() and is_archive(where):
        with (unpacked := Unpacked(where)).opening():
            places, notes = find_ranks(unpacked.folder, options)
    else:
        places, notes = find_ranks(where, options)
    by_rank = {place.rank or 0: place for place in places}
    parts = reduce_ranks(places, pool)
    if unpacked:
        renamed = unpacked.renamed
        notes = _rewritten([*unpacked.notes, *notes], renamed)
        parts = [replace(it, path=Path(renamed(str(it.path))), notes=_rewritten(it.notes, renamed)) for it in parts]
    return Cluster(combine(where, dict(zip(by_rank, parts, strict=True)), notes, count), by_rank, unpacked)


def sample_cluster() -> Cluster:
    """A bundled job of 16 ranks with simulated figures: a slow card, a slow link and unequal stages."""
    return load_cluster(job_path())
