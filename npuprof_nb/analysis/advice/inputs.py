"""A graph that waits for its next batch on the device, as those of TensorFlow and MindSpore do."""

from __future__ import annotations

import pandas as pd

from npuprof_nb.analysis.advice.frameworks import GET_NEXT, fitting
from npuprof_nb.analysis.advice.measures import kernels_of_type, largest
from npuprof_nb.analysis.advice.phrases import span
from npuprof_nb.analysis.advice.remedies import removed
from npuprof_nb.analysis.advice.rule import Finding, family, on_cann
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.places import longest_of
from npuprof_nb.model.language import tr
from npuprof_nb.model.timelines import covered_ns, require_start_times, spans
from npuprof_nb.model.units import duration

RULES, rule = family()

# Taking a batch that is ready takes some time too. It counts as waiting from this share of the step.
_NOTABLE_SHARE = 0.05


def faster_loading(analyses: Analyses) -> str:
    """Return how to make batches ready sooner."""
    return fitting(
        analyses,
        pytorch=tr(
            "Give the DataLoader more num_workers, with persistent_workers=True and pin_memory=True, "
            "or lighten its work."
        ),
        mindspore=tr(
            "Raise num_parallel_workers in the dataset and its map, "
            "and the depth of its queues with mindspore.dataset.config.set_prefetch_size, or lighten its work."
        ),
        tensorflow=tr(
            "Give Dataset.map more num_parallel_calls and end the pipeline with prefetch, or lighten its work. "
            "With iterations_per_loop above 1, the device also returns to the host less often."
        ),
        otherwise=tr("Load batches in more workers and further ahead, or lighten that work."),
    )


def _uncovered_us(analyses: Analyses, fetches: pd.DataFrame) -> float:
    """Return the time per step in which these kernels run, and nothing else does on their device."""
    others = require_start_times(analyses.kernels).drop(fetches.index)
    total_ns = 0
    for device, on_device in fetches.groupby(fetches["device"].fillna(-1)):
        start_ns, end_ns = spans(on_device)
        beside = others[others["device"].fillna(-1) == device]
        total_ns += int((end_ns - start_ns - covered_ns(beside, start_ns, end_ns)).sum())
    return total_ns / 1000 / analyses.divisor


@rule("--level L0", on_cann)
def get_next(analyses: Analyses) -> Finding | None:
    """Report the time in which the device only waits in GetNext. That is a kernel, and so leaves no gap."""
    fetches = kernels_of_type(analyses, GET_NEXT)
    if fetches.empty:
        return None
    waiting_us = _uncovered_us(analyses, fetches)
    if waiting_us < _NOTABLE_SHARE * analyses.split.step_us:
        return None
    return Finding(
        waiting_us,
        tr(
            "For {time} {span} only GetNext runs, which waits for the next batch. That time counts as computing.",
            time=duration(waiting_us),
            span=span(analyses),
        ),
        faster_loading(analyses),
        largest(fetches, fetches["name"]),
        remedy=removed(analyses, fetches),
        longest=longest_of(fetches),
    )
