"""Opens the timeline of a profile, or of several ranks. Their methods `timeline` tell the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING

from npuprof_nb.analysis.cluster.job import Job
from npuprof_nb.analysis.cluster.joint_lanes import JointLanes
from npuprof_nb.analysis.cluster.shared_clock import shared_clock
from npuprof_nb.analysis.cluster.stragglers import StragglerAnalysis
from npuprof_nb.analysis.lanes import Lanes
from npuprof_nb.analysis.path_lanes import PathLanes
from npuprof_nb.api.locating import Stretch
from npuprof_nb.errors import MissingDataError, OptionError, ReadError
from npuprof_nb.model.arguments import whole_numbers
from npuprof_nb.model.language import tr
from npuprof_nb.model.units import duration, ranks_in_words
from npuprof_nb.views import wording
from npuprof_nb.views.widgets.timeline import Subject, TimelineView, View

if TYPE_CHECKING:
    from npuprof_nb.api.profile import Profile

# Of a job, so many ranks are shown unasked, and so many at most.
_USUAL_RANKS = 8
_MOST_RANKS = 16


def timeline_view(
    profile: Profile,
    stretch: Stretch,
    *,
    python: bool = False,
    critical_path: bool = False,
    listener: Callable[[], None] | None = None,
) -> TimelineView:
    """Return the timeline of a profile, open at a stretch. `listener` is as in `TimelineView`."""
    results = profile._results
    place = stretch.place(results)
    analyses = results.analyses()
    lanes = Lanes(analyses, python=python)
    subject = Subject(
        lanes,
        results.info,
        wording.capture_facts(results.info),
        find_path=partial(PathLanes, analyses, lanes),
        select=lambda start_us, end_us: profile.select(start_us=start_us, end_us=end_us),
    )
    if place is not None:
        return TimelineView(subject, View.around(place, lanes, path=critical_path), listener)
    start, end = stretch.on(lanes)
    return TimelineView(subject, View(start, min(end, lanes.length_ns), path=critical_path), listener)


def ranks_to_show(analysis: StragglerAnalysis, ranks: object, with_files: Collection[int]) -> list[int]:
    """Return the ranks that the caller named, or else those that are most worth a look."""
    loaded = analysis.job.loaded
    loaded = loaded[loaded.index.isin(list(with_files))]
    if loaded.empty:
        raise MissingDataError(tr("This job has no rank's own profile, which a timeline needs."))
    if ranks is None:
        stragglers = analysis.stragglers["rank"].head(_USUAL_RANKS // 2)
        by_worth = [*stragglers, *loaded.drop_duplicates("pipeline_stage").index, *loaded.index]
        distinct = [int(rank) for rank in dict.fromkeys(by_worth) if rank in loaded.index]
        return sorted(distinct[:_USUAL_RANKS])
    chosen = whole_numbers("ranks", ranks, 0)
    if not 0 < len(chosen) <= _MOST_RANKS:
        raise OptionError(f"ranks must name 1 to {_MOST_RANKS} ranks, not {len(chosen):,}.")
    if absent := set(chosen) - set(loaded.index):
        raise OptionError(
            f"There is no profile of {ranks_in_words(absent)}. The job has those of {ranks_in_words(loaded.index)}."
        )
    return chosen


def job_timeline_view(job: Job, openers: Mapping[int, Callable[[], Profile]], *, host: bool) -> TimelineView:
    """Return one timeline of several ranks. One whose kernels cannot be had is named and left out."""
    of_ranks = {}
    faults = {}
    for rank, open_profile in openers.items():
        try:
            analyses = open_profile()._results.analyses()
            has_kernels = analyses.backend.has_device and analyses.usable("kernels") is not None
            of_ranks[rank] = Lanes(analyses, python=False, host=host or not has_kernels)
        except (MissingDataError, ReadError) as error:
            faults[rank] = error
    if not of_ranks:
        raise next(iter(faults.values()))
    lanes = JointLanes(of_ranks, shared_clock(job))
    remarks = _on_alignment(lanes)
    remarks += [tr("Rank {rank} is left out. {reason}", rank=rank, reason=error) for rank, error in faults.items()]
    if len(openers) < len(job.loaded):
        remarks.append(tr("The job has {count:,} ranks. Choose others with ranks=.", count=len(job.loaded)))
    return TimelineView(Subject(lanes, job.info, [ranks_in_words(of_ranks)], remarks), View(0, lanes.length_ns))


def _on_alignment(lanes: JointLanes) -> list[str]:
    """Return how the ranks were put on one axis, and which could not be."""
    remarks = []
    if not math.isnan(lanes.error_ns):
        remarks.append(
            tr(
                "Aligned on collectives, by moving clocks up to {moved}. Half of them then end within {error} of each "
                "other.",
                moved=duration(lanes.moved_ns / 1000),
                error=duration(lanes.error_ns / 1000),
            )
        )
        if lanes.is_assumed:
            remarks.append(
                tr(
                    "Without step marks, collectives were paired by their order. If the ranks' captures began at "
                    "different steps, this shows different steps side by side."
                )
            )
    if lanes.on_own_clock:
        remarks.append(
            tr(
                "No collective aligns {ranks} with the first rank. The recorded times are used, and clocks may differ.",
                ranks=ranks_in_words(lanes.on_own_clock),
            )
        )
    if lanes.moved_to_the_start:
        remarks.append(
            tr(
                "No collective aligns {ranks} with the first rank, and the clocks are far apart. All are drawn from "
                "their own start, so do not compare their times.",
                ranks=ranks_in_words(lanes.moved_to_the_start),
            )
        )
    return remarks
