"""`Cluster`, the facade over the ranks of one job."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from npuprof_nb.analysis.cluster.estimates import CHANGES, JobPrediction, of_even_job, predict
from npuprof_nb.analysis.cluster.findings import findings
from npuprof_nb.analysis.cluster.job import COUNTED, Job
from npuprof_nb.analysis.cluster.links import bandwidth_matrix
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.api.categorised import Categorised
from npuprof_nb.api.cluster_plots import ClusterPlots
from npuprof_nb.api.job_estimate import JobEstimate
from npuprof_nb.api.reduction import as_executor, locate_job, read_job
from npuprof_nb.errors import OptionError
from npuprof_nb.model.arguments import choose, shown, switch, whole_number, whole_numbers
from npuprof_nb.model.language import cached_by_language, tr
from npuprof_nb.model.notes import Note
from npuprof_nb.model.tables import TABLES
from npuprof_nb.model.units import ranks_in_words
from npuprof_nb.readers.decode.encoding import checked_encoding
from npuprof_nb.readers.discovery.archive import Archive, Unpacked
from npuprof_nb.readers.discovery.ranks import RankLocation
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.samples import DEFAULT_JOB, job_path
from npuprof_nb.support.output import Target, is_markdown, write_page
from npuprof_nb.support.stages import stage
from npuprof_nb.views.pages import cluster as view
from npuprof_nb.views.pages.markdown import as_markdown

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile
    from npuprof_nb.views.widgets.timeline import TimelineView

# A report has a heatmap for each transport, up to this many.
_MOST_HEATMAPS = 4


class Cluster:
    """The ranks of one job. Get it from `load_cluster`.

    It displays as a verdict on what holds the job up. ``c[rank]`` opens that rank's whole Profile, and ``list(c)``
    gives the ranks that loaded. Times are per step, but `step_trace`, `collectives` and `links` hold the whole capture.

    Examples
    --------
    >>> import npuprof_nb
    >>> c = npuprof_nb.sample_cluster()
    >>> c
    Simulated data, not measured on hardware.
    Rank 13 holds the others up by 29.2 ms a step (20%), through slower computing.
    ...
    >>> len(c), c[13].info.rank
    (16, 13)
    """

    def __init__(self, job: Job, places: Mapping[int, RankLocation], unpacked: Unpacked | None = None) -> None:
        if not isinstance(job, Job):
            raise OptionError(f"A Cluster is not made from {shown(job)}. Get one from npuprof_nb.load_cluster.")
        self._job = job
        self._places = places
        self._unpacked = unpacked

    @property
    def ranks(self) -> pd.DataFrame:
        """Every rank of the job, loaded or not, with the split of its mean whole step.

        Columns
        -------
        rank, device, pipeline_stage
            The rank, the number of its device, and its stage from 0, where those are known.
        status
            ``ok``, ``missing``, ``unparsed``, ``corrupt``, or ``failed`` where its worker died.
        computing_us, exposed_communication_us, free_us, step_us
            Microseconds per step in compute kernels, in communication that they do not cover, in neither, and in all.
            They are NaN for a rank whose audit fails, or that lacks the step marks which the others have.
        steps
            How many whole steps the means are of.
        path
            Where its profile is.
        """
        return self._job.ranks.copy()

    @property
    def step_trace(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.step_trace`: the vendor's split of each step, in microseconds.

        Columns
        -------
        rank, device, step
            Whose step it is, and its id.
        step_us, computing_us, exposed_communication_us, free_us
            The step, and the three parts that sum to it.
        communication_us, overlapped_us
            All communication, and the part of it that computing covers.
        stage_us, bubble_us, preparing_us
            The vendor's Stage, Bubble and Preparing times, where it gives them.
        """
        return self._job.step_trace.copy()

    @property
    def collectives(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.collectives`: one for each collective that it took part in.

        Columns
        -------
        rank, step, name, type
            Who ran it and when, its name, and its type in lower case, such as ``allreduce``.
        group, group_name
            The id of its group of ranks. A name, such as ``tp``, is there only where the metadata gives one.
        start_ns
            Its start in nanoseconds. That is on its own host's clock, and can be 1 us off.
        duration_us, transit_us, wait_us, idle_us
            Its microseconds in all, moving data, waiting for other ranks, and in neither, where those were recorded.
        size_bytes
            What this rank moved over all of its links.
        """
        return self._job.collectives.drop(columns=COUNTED)

    @property
    def links(self) -> pd.DataFrame:
        """The rows of each rank's `Profile.links`: the traffic between each pair of ranks in each step.

        Columns
        -------
        rank, step, type, group, group_name
            The rank that reported it, and the rest as in `collectives`.
        source_rank, target_rank
            The global ranks at both ends, or NA where that takes an absent rank's file.
        transport
            Such as ``HCCS`` or ``RDMA``.
        size_bytes, transit_us, bandwidth_gb_s
            The bytes that it moved, the microseconds that this took, and their ratio in GB/s.
        """
        return self._job.links.drop(columns=COUNTED)

    @property
    def notes(self) -> list[Note]:
        """Which ranks are absent and why, and what could not be judged. Each is a string with a `code`.

        Those from reading the ranks stay in the language in which the job was loaded.
        """
        return list(self._analysis.notes)

    def stragglers(self) -> pd.DataFrame:
        """Return the ranks that hold the others up, the longest delay first.

        A straggler arrives late at the collectives of its pipeline stage, and has lost that time itself, or it has a
        slow link. The job waits only for the latest rank, so the delays of several need not add up.

        Returns
        -------
        pandas.DataFrame
            It is empty if there is none, or if `notes` says why none can be found.

            rank
                The straggler.
            cause
                ``computing`` (a slow card, or more work), ``idle`` (a slow host), ``link``, or ``unknown`` for a late
                rank that has no step times.
            delay_us
                The microseconds per step by which it holds the others up: what the job's replay takes with this
                fault alone, beyond what it takes with all ranks typical.
            evidence
                The figures behind that, in words.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster()
        >>> c.stragglers()[["rank", "cause", "delay_us"]].round(1)
           rank      cause  delay_us
        0    13  computing   29197.4
        1     2       link   11704.9
        """
        return self._analysis.stragglers.copy()

    def experts(self, phase: str | None = None) -> pd.DataFrame:
        """Return how evenly the ranks share the work of each layer's experts.

        Each run of a layer is set against the same run on the other ranks of its pipeline stage.

        Parameters
        ----------
        phase : str, optional
            The steps to average: ``prefill``, ``decode``, ``mixed`` or ``train``. The default is the phase with the
            most time. A step is ``mixed`` also if its ranks are in different phases.

        Returns
        -------
        pandas.DataFrame
            A row for each layer with experts, with times in microseconds per step. ``attrs["phase"]`` is the phase.

            layer, pipeline_stage
                The layer's number within its stage, from 0, and the stage if that is known.
            dispatch_us, expert_us, combine_us, wait_us
                The mean rank's times, as in `Profile.experts`. Waiting is what exceeds the least time of any rank.
            imbalance_us
                How much longer than the mean the experts of each step's busiest rank take.
            busiest_rank, busiest_share
                The rank whose experts take longest in all, and the share of the steps in which they do.
            dispatch_transfer_us, dispatch_wait_us, combine_transfer_us, combine_wait_us
                The two parts of each exchange.

        Raises
        ------
        MissingDataError
            If no rank runs experts, or the job is a pipeline whose stages are unknown.
        OptionError
            If no step is of this phase.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster("moe-serving")
        >>> c.experts().nlargest(1, "imbalance_us")[["layer", "busiest_rank", "busiest_share"]]
           layer  busiest_rank  busiest_share
        2      3             2            1.0
        """
        return self._analysis.experts(phase)

    def advise(self) -> pd.DataFrame:
        """Return the findings on the job as a whole, the one with the greatest expected gain first.

        Returns
        -------
        pandas.DataFrame
            rule
                ``slow_card``, ``slow_host``, ``slow_link``, ``late_rank``, ``expert_imbalance``, ``unequal_stages``,
                ``idle_stage`` (all ranks of a stage idle), ``uneven_steps`` (each step has another slowest rank),
                ``stall`` (a rank loses much time once) or ``unexplained`` (what an even job saves beyond the others).
            at_stake_us
                The most that mending it can save, in microseconds per step.
            finding, action
                What was seen, and what to do about it.
            where
                The ranks, the layers or the stage, if it has a place.
            gain_us
                What a replay of the job says that mending it saves, or NaN unless all ranks can be replayed.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster()
        >>> c.advise()[["rule", "where"]]
                     rule                 where
        0       slow_card               rank 13
        1  unequal_stages  stage 1 (ranks 8-15)
        2       slow_link                rank 2
        """
        return self._findings.copy()

    def what_if(self, even: str | int | Iterable[int] = "all") -> JobEstimate:
        """Predict the job's step with uneven work evened out, by replaying its collectives and pipeline transfers.

        Parameters
        ----------
        even : str or list of int, default "all"
            ``data`` gives the ranks of each pipeline stage its mean computing, and a typical rank's idling. ``stages``
            gives the stages equal computing. ``all`` does both, and evens out the transfers too. Ranks in a list are
            made typical of their stage, so what they took beyond that is gone.

        Returns
        -------
        JobEstimate
            Its `speedup` is the job's slowdown against the even one, and its `causes` say who causes how much.

        Raises
        ------
        MissingDataError
            If the job cannot be replayed. The message says why.
        OptionError
            If `even` is none of those, or names a rank that is not replayed.

        Examples
        --------
        >>> import npuprof_nb
        >>> estimate = npuprof_nb.sample_cluster().what_if()
        >>> estimate.causes["where"].tolist()
        ['rank 13', 'rank 2', 'stage 1 (ranks 8-15)']
        >>> estimate.speedup > 1.2
        True
        """
        if even is None or isinstance(even, Mapping):
            raise OptionError(f"even must be one of {', '.join(CHANGES)}, or ranks such as [0, 5], not {shown(even)}.")
        chosen = choose("even", even, CHANGES) if isinstance(even, str) else whole_numbers("even", even, 0)
        if not chosen:
            raise OptionError(f"even names no rank. Give some, or one of {', '.join(CHANGES)}.")
        return JobEstimate(predict(self._analysis, self._findings, chosen), self._job.info)

    def bandwidth(self, transport: str | None = None) -> pd.DataFrame:
        """Return the bandwidth from each rank to each rank.

        Parameters
        ----------
        transport : str, optional
            A transport between ranks, such as ``HCCS`` or ``RDMA``, as `links` has it. The default takes all together.

        Returns
        -------
        pandas.DataFrame
            GB/s, with a row for each source_rank and a column for each target_rank. A cell is NaN where the link
            moves under 1 MB a step, since its rate then shows only latency.

        Raises
        ------
        MissingDataError
            If no link was recorded that moves that much. An NPU capture records links from level L1.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster()
        >>> c.bandwidth("HCCS").loc[0:2, 1:3].round(1)
        target_rank     1     2    3
        source_rank
        0            20.0   NaN  NaN
        1             NaN  20.1  NaN
        2             NaN   NaN  5.0
        """
        return bandwidth_matrix(self._analysis.bandwidth(transport))

    def slow_links(self) -> pd.DataFrame:
        """Return the links that move under 70% of the median rate of similar links, the costliest first.

        Similar links have the same transport, and carry the same type of collective in a similar volume.

        Returns
        -------
        pandas.DataFrame
            source_rank, target_rank, transport
                The link.
            size_bytes
                The bytes per step that it moves slowly.
            bandwidth_gb_s, usual_gb_s
                Its rate in GB/s, and that of similar links.
            extra_us
                The microseconds per step that it takes longer than they would.

        Raises
        ------
        MissingDataError
            If no link was recorded that moves 1 MB a step. An NPU capture records links from level L1.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster()
        >>> c.slow_links().drop(columns="size_bytes").round(1)
           source_rank  target_rank transport  bandwidth_gb_s  usual_gb_s  extra_us
        0            2            3      HCCS             5.0        20.0   12013.1
        """
        self._analysis.require_links()
        return self._analysis.slow_links.copy()

    @property
    def plot(self) -> ClusterPlots:
        """The plots: `ClusterPlots.ranks` and `ClusterPlots.links`."""
        return ClusterPlots(self._analysis)

    def timeline(self, ranks: int | Iterable[int] | None = None, *, host: bool = False) -> TimelineView:
        """Open one timeline of several ranks, whose clocks are aligned on the collectives that they leave together.

        A line above it says how well they align, and names any rank that no collective joins with the others.

        Parameters
        ----------
        ranks : int or iterable of int, optional
            Up to 16 ranks to show. The default is 8 at most: the stragglers, a rank of each stage, and the lowest.
        host : bool, default False
            Add the lanes of each rank's host. A rank without kernels always has them.

        Returns
        -------
        TimelineView
            It displays in a notebook's cell.

        Raises
        ------
        OptionError
            If `ranks` names none, too many, or one that has no profile.
        MissingDataError
            If no rank has kernels or host events with their times.

        Examples
        --------
        >>> import npuprof_nb
        >>> npuprof_nb.sample_cluster("moe-serving").timeline([0, 2])
        Timeline of ranks 0, 2
        """
        from npuprof_nb.api.timelines import job_timeline_view, ranks_to_show  # ipywidgets is slow to import.

        chosen = ranks_to_show(self._analysis, ranks, self._places)
        openers = {rank: partial(self.__getitem__, rank) for rank in chosen}
        return job_timeline_view(self._job, openers, host=switch("host", host))

    def report(self, path: Target, redact: bool = False) -> Path:
        """Write the verdict, the findings, the plots and the tables as one HTML file that stands alone.

        Parameters
        ----------
        path : str or path
            The file to write or replace. Its name must end in ``.html`` or ``.htm``, or in ``.md`` for the short text
            of `to_markdown`. Missing folders are made.
        redact : bool, default False
            Whether to remove host names, user names, folders, addresses and environment values.

        Returns
        -------
        pathlib.Path
            The file.

        Raises
        ------
        WriteError
            If the file cannot be written.

        Examples
        --------
        >>> import npuprof_nb
        >>> c = npuprof_nb.sample_cluster()
        >>> print(c.report("job.html", redact=True))
        job.html
        """
        from npuprof_nb.views.plots.canvas import pictures

        if switch("redact", redact):
            return Cluster(_redacted(self._job), places={}).report(path)
        if is_markdown(path):
            return write_page(path, self.to_markdown())
        transports = self._analysis.traffic["transport"].unique()[:_MOST_HEATMAPS]
        heatmaps = [partial(self.plot.links, transport) for transport in transports]
        page = view.report(
            self._analysis, self._findings, self._even_job, pictures(self.plot.ranks), pictures(*heatmaps)
        )
        return write_page(path, page.as_document(tr("Ranks of a job")))

    def to_markdown(self, redact: bool = False) -> str:
        """Return the verdict, the findings and their evidence as short Markdown, for a ticket or a coding agent.

        Parameters
        ----------
        redact : bool, default False
            Whether to remove host names, user names, folders, addresses and environment values.

        Returns
        -------
        str

        Examples
        --------
        >>> import npuprof_nb
        >>> print(npuprof_nb.sample_cluster().to_markdown().splitlines()[0])
        **Rank 13 holds the others up by 29.2 ms a step (20%), through slower computing.**
        """
        if switch("redact", redact):
            return Cluster(_redacted(self._job), places={}).to_markdown()
        return as_markdown(view.page(self._analysis, self._findings, self._even_job))

    def to_dict(self) -> dict[str, Any]:
        """Return the summary as plain data, as ``npuprof cluster --json`` prints it.

        Returns
        -------
        dict
            ``verdict``; ``confidence``, which is ``sure``, ``doubtful`` or ``none``; ``info``; ``loaded``, the number
            of ranks that loaded; ``ranks``, ``stragglers``, ``slow_links`` and ``findings``, each a list of rows;
            ``phase``, that of the steps, or None; ``experts``, its rows or None; ``even_job``, the data of
            ``what_if()`` if all ranks can be replayed, and else None; and ``notes``.

        Examples
        --------
        >>> import npuprof_nb
        >>> data = npuprof_nb.sample_cluster().to_dict()
        >>> data["loaded"], [row["rank"] for row in data["stragglers"]]
        (16, [13, 2])
        """
        return view.as_data(self._analysis, self._findings, self._even_job)

    def __getitem__(self, rank: int) -> Profile:
        """Open the whole Profile of a rank."""
        from npuprof_nb.api.profile import Profile  # Judging a job needs few of its imports.

        place = self._places.get(whole_number("rank", rank, 0))
        if place is None:
            raise OptionError(
                f"There is no profile of rank {rank}. The job has those of {ranks_in_words(self._places)}."
            )
        if self._unpacked is None:
            return Profile(Categorised(place.open()))
        with self._unpacked.naming_the_archive():
            return Profile(Categorised(Archive(self._unpacked, place.open())))

    def __iter__(self) -> Iterator[int]:
        """Iterate over the ranks that loaded."""
        return iter(self._job.loaded.index.tolist())

    def __len__(self) -> int:
        """Return how many ranks loaded."""
        return len(self._job.loaded)

    def __repr__(self) -> str:
        return view.page(self._analysis, self._findings, self._even_job).as_text()

    def _repr_html_(self) -> str:
        return view.page(self._analysis, self._findings, self._even_job).as_html()

    @cached_by_language
    def _analysis(self) -> StragglerAnalysis:
        return StragglerAnalysis(self._job)

    @cached_by_language
    def _findings(self) -> pd.DataFrame:
        with stage("Judging the ranks"):
            return findings(self._analysis)

    @cached_by_language
    def _even_job(self) -> JobPrediction | None:
        return of_even_job(self._analysis, self._findings)


def load_cluster(
    path: str | os.PathLike[str], executor: Any = None, *, stages: int | None = None, encoding: str | None = None
) -> Cluster:
    """Read every rank of a job. One that cannot be read is named in `Cluster.notes`, and the rest still load.

    Parameters
    ----------
    path : str or path
        A folder above the ranks' captures or traces, an archive of it, or an Nsight export of several processes. Or
        the ``cluster_analysis_output`` of msprof-analyze, which is read where the path holds no rank's own profile.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where to read the ranks. Its workers must see `path`. The default is a local pool.
    stages : int, optional
        The number of pipeline stages, which must divide the number of ranks. Each is taken to be a block of
        consecutive ranks. By default the stages come from Megatron's or MindSpeed's metadata, or else from who sends
        to whom.
    encoding : str, optional
        That of the CSV files, such as ``gb18030``. By default it is judged from their content.

    Returns
    -------
    Cluster
        It displays as a verdict on what holds the job up.

    Raises
    ------
    ReadError
        If no rank can be read, or two profiles are of the same rank.
    OptionError
        If `stages` does not divide the number of ranks, or the executor takes no work.

    Examples
    --------
    >>> import npuprof_nb
    >>> folder = npuprof_nb.sample_cluster().to_dict()["info"]["path"]  # Yours might be "runs/job".
    >>> c = npuprof_nb.load_cluster(folder)
    >>> c.stragglers()[["rank", "cause"]]
       rank      cause
    0    13  computing
    1     2       link
    """
    pool = as_executor(executor)
    if stages is not None:
        stages = whole_number("stages", stages, 1)
    location = locate_job(path, ReadOptions(checked_encoding(encoding)), pool)
    return Cluster(read_job(location, pool, stages), location.by_rank(), location.unpacked)


def sample_cluster(name: str = DEFAULT_JOB) -> Cluster:
    """Open a bundled job of several ranks. Its figures are simulated, not measured.

    Parameters
    ----------
    name : str, default "job"
        ``job`` trains on 16 ranks, with a slow card, a slow link and unequal stages. ``moe-serving`` serves a mixture
        of experts on 4 ranks, of which one has hot experts in one layer.

    Returns
    -------
    Cluster

    Raises
    ------
    OptionError
        If there is no such job.

    Examples
    --------
    >>> import npuprof_nb
    >>> c = npuprof_nb.sample_cluster()
    >>> c.advise()["rule"].tolist()
    ['slow_card', 'unequal_stages', 'slow_link']
    """
    return load_cluster(job_path(name))


def _redacted(job: Job) -> Job:
    """Return the job without host names, user names, folders and addresses."""
    from npuprof_nb.readers.redaction import Redactor

    redactor = Redactor([job.info], job.ranks["path"].dropna())
    return replace(
        job,
        collectives=redactor.table(job.collectives, TABLES["collectives"].vocabulary),
        links=redactor.table(job.links, TABLES["links"].vocabulary),
        ranks=redactor.table(job.ranks, ["status"]),
        info=redactor.info(job.info),
        notes=[job.notes_to_share.get(note, note).rewritten(redactor) for note in job.notes],
        notes_to_share={},
    )
