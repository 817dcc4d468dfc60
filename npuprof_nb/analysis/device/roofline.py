"""The work of each kernel, and the least time in which the chip can do it."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import pandas as pd

from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.peak import is_impossible, roofline_us

_KERNEL_WORK: WeakKeyDictionary[Analyses, pd.DataFrame] = WeakKeyDictionary()


def kernel_work(analyses: Analyses) -> pd.DataFrame:
    """Return flops, read_bytes, written_bytes, on_cube and roofline_us for each compute row of `analyses.kernels`.

    `roofline_us` is the least time for the work at the chip's peak rates. It can be above the kernel's own time, where
    its tensors were in the cache. Whatever is unknown or impossible is NaN. The table is shared, and must not be
    changed.
    """
    if analyses not in _KERNEL_WORK:
        _KERNEL_WORK[analyses] = _kernel_work(analyses)
    return _KERNEL_WORK[analyses]


def _kernel_work(analyses: Analyses) -> pd.DataFrame:
    work, peak = analyses.implied_work, analyses.peak()
    figures = pd.DataFrame(
        {
            "flops": work["flops"],
            "read_bytes": work["bytes"] - work["written_bytes"],
            "written_bytes": work["written_bytes"],
            "roofline_us": roofline_us(work, peak),
        }
    )
    figures.loc[is_impossible(work, peak)] = float("nan")
    figures.insert(3, "on_cube", work["on_cube"])
    return figures
