"""Which rows of the kernels are collectives, which only carry one out, and which the vendor counts as computing."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.model.columns import as_text, distinct_rows
from npuprof_nb.model.families import CARRIER, COMMUNICATION
from npuprof_nb.model.timelines import covered_ns, spans
from npuprof_nb.model.vocabulary import is_library_kernel

# What CANN writes in place of a core, for the rows that it counts as communication.
COMMUNICATION_CORES = ("HCCL", "COMMUNICATION")


def is_collective(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each row whether it is a collective: communication, but not the carrier of another row's collective."""
    return kernels["kind"].isin([COMMUNICATION]) & ~kernels["category"].isin([CARRIER])


def is_of_the_library(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each row whether it is a communication library's collective or carrier, by its core or by its name."""
    codes, names = pd.factorize(kernels["name"])
    by_code = np.array([*map(is_library_kernel, names.tolist()), False])  # The last is for the code of NA, -1.
    return kernels["core"].isin(COMMUNICATION_CORES) | by_code[codes]


def vendor_counts_as_computing(kernels: pd.DataFrame) -> pd.Series:
    """Tell for each row whether the vendor's step times count it as computing.

    Besides the compute kernels, those are the exchanges that run on a compute core, such as MoeDistributeDispatch, and
    what the user has called communication. Carriers are computing to neither the vendor nor the kit.
    """
    counts = kernels["kind"].isin(["compute"]).to_numpy(bool, copy=True)
    communicates = kernels["kind"].isin([COMMUNICATION]).to_numpy(bool)
    counts[communicates] = ~is_of_the_library(kernels.loc[communicates, ["name", "core"]])
    return pd.Series(counts, index=kernels.index)


def with_lone_carriers_as_collectives(kernels: pd.DataFrame) -> pd.DataFrame:
    """Return the kernels, in which a carrier that runs beside no collective on its device is itself the collective."""
    is_carrier = kernels["category"].isin([CARRIER]).to_numpy(bool)
    if not is_carrier.any():
        return kernels
    is_lone = is_carrier & ~_beside_a_collective(kernels, is_carrier)
    return kernels.assign(category=as_text(kernels["category"]).mask(is_lone, COMMUNICATION))


def _beside_a_collective(kernels: pd.DataFrame, is_carrier: npt.NDArray[np.bool_]) -> npt.NDArray[np.bool_]:
    """Tell which carriers overlap a collective. Where a time is missing, it is enough that the device has one."""
    times = kernels.reindex(columns=["device", "start_ns", "duration_us"])
    is_timed = times[["start_ns", "duration_us"]].notna().all(axis=1).to_numpy(bool)
    collectives = is_collective(kernels).to_numpy(bool)
    names_no_device = times["device"].isna().to_numpy(bool)
    devices, _ = distinct_rows([times["device"]])
    beside = np.zeros(len(kernels), bool)
    for device in np.unique(devices[is_carrier]):
        carriers = is_carrier & (devices == device)
        partners = collectives & ((devices == device) | names_no_device)
        beside[carriers] = partners.any()
        if partners.any() and is_timed[partners].all():
            start, end = spans(times[carriers & is_timed])
            beside[carriers & is_timed] = covered_ns(times[partners], start, np.maximum(end, start + 1)) > 0
    return beside
