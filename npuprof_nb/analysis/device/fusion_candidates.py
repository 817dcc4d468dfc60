"""Runs of small kernels that repeat, and that one fused kernel could replace."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pandas as pd

from npuprof_nb.analysis import stretches
from npuprof_nb.analysis.analyses import Analyses
from npuprof_nb.analysis.device.fusion_places import place_of
from npuprof_nb.analysis.device.repeats import Repeat, repeats
from npuprof_nb.analysis.device.small_kernels import kernels_in_line
from npuprof_nb.analysis.steps.work import UNKNOWN
from npuprof_nb.model.columns import Integers, typed_columns, with_columns

_COLUMNS = typed_columns("kernels count total_us gap_us where")
_BETWEEN_TYPES = " > "
_LEAST_COUNT = 5
_LEAST_SHARE = 0.01
# A longer gap is a stall, which fusing would not remove.
_LONGEST_GAP_NS = 1_000_000
# In a gap that is longer than this, and mostly filled by a collective that ends in it, the stream waits for that.
_SHORTEST_WAIT_NS = 20_000


def fusion_candidates(analyses: Analyses) -> pd.DataFrame:
    """Return the kernels, count, total_us, gap_us and where of each repeated run, with the most time first."""
    line = kernels_in_line(analyses)
    step = analyses.steps.step_of(analyses.kernels).to_numpy("int64", na_value=UNKNOWN)[line.index]
    gap_ns = np.maximum(line["start"].to_numpy() - np.roll(line["end"].to_numpy(), 1), 0)
    follows = _follows(line.assign(step=step), gap_ns) & ~_waits_for_a_collective(line, gap_ns, analyses.work)
    worth = _Worth(
        np.append(0, np.cumsum(line["end"].to_numpy() - line["start"].to_numpy())),
        np.cumsum(gap_ns * follows),
        *_phases(analyses, step),
    )
    found = repeats(line["type"].cat.codes.to_numpy("int64"), follows, worth.is_enough)
    table = with_columns(pd.DataFrame([_row(analyses, line, repeat, worth) for repeat in found]), _COLUMNS)
    order = np.argsort(-(table["total_us"] + table["gap_us"]).to_numpy(), kind="stable")
    return table.take(order).reset_index(drop=True)


def _follows(line: pd.DataFrame, gap_ns: Integers) -> npt.NDArray[np.bool_]:
    """Tell which kernels are small, and soon follow another small one of their stream and step."""
    is_small = line["is_small"].to_numpy()
    follows = is_small & np.roll(is_small, 1) & (gap_ns <= _LONGEST_GAP_NS)
    for column in ("device", "window", "stream", "step"):
        follows &= line[column].to_numpy() == np.roll(line[column].to_numpy(), 1)
    follows[:1] = False
    return follows


def _waits_for_a_collective(line: pd.DataFrame, gap_ns: Integers, work: pd.DataFrame) -> npt.NDArray[np.bool_]:
    """Tell which kernels seem to wait for a collective on another stream, which no fused kernel could skip."""
    waits = np.zeros(len(line), bool)
    gaps = pd.DataFrame({"start": line["start"].to_numpy() - gap_ns, "end": line["start"].to_numpy()})
    for device, collectives in work[~work["is_compute"]].groupby("device"):
        at = np.flatnonzero((line["device"].to_numpy() == device) & (gap_ns > _SHORTEST_WAIT_NS))
        ends = np.sort(collectives["end"].to_numpy())
        own = gaps.iloc[at]
        one_ends = np.searchsorted(ends, own["start"], side="right") < np.searchsorted(ends, own["end"], side="right")
        waits[at] = one_ends & (stretches.covered(own, collectives) > gap_ns[at] / 2)
    return waits


def _phases(analyses: Analyses, step: Integers) -> tuple[Integers, npt.NDArray[np.float64]]:
    """Return a number for the phase of each of these steps, and the time of each phase in nanoseconds.

    The steps without a phase, and the kernels without a step, have the number 0 and are set against all the time.
    """
    rows = analyses.steps.rows
    numbers = pd.factorize(rows["phase"].where(rows["step"].notna()))[0] + 1
    length_ns = np.bincount(numbers, 1000 * rows["step_us"].fillna(0), minlength=1).astype("float64")
    length_ns[0] = length_ns.sum()
    number_of_step = pd.Series(numbers).groupby(rows["step"].array).max()
    position = pd.Index(number_of_step.index.to_numpy("int64")).get_indexer(step)
    return np.append(number_of_step.to_numpy("int64"), 0)[position], length_ns


@dataclass(frozen=True)
class _Worth:
    """What runs of kernels take.

    Attributes
    ----------
    busy_before_ns, gaps_up_to_ns
        For each kernel in line, the total length of those before it, and that of the gaps up to its start.
    phase, phase_ns
        As `_phases` gives them.
    """

    busy_before_ns: Integers
    gaps_up_to_ns: Integers
    phase: Integers
    phase_ns: npt.NDArray[np.float64]

    def busy_ns(self, starts: Integers, length: int) -> Integers:
        """Return the time of each run's kernels."""
        return self.busy_before_ns[starts + length] - self.busy_before_ns[starts]

    def gap_ns(self, starts: Integers, length: int) -> Integers:
        """Return the time between each run's kernels."""
        return self.gaps_up_to_ns[starts + length - 1] - self.gaps_up_to_ns[starts]

    def is_enough(self, starts: Integers, length: int, kinds: Integers, kind_count: int) -> npt.NDArray[np.bool_]:
        """Tell which kinds of run come often enough, and take enough of the time of some phase with their gaps."""
        cells = kinds * len(self.phase_ns) + self.phase[starts]
        time_ns = self.busy_ns(starts, length) + self.gap_ns(starts, length)
        totals_ns = np.bincount(cells, time_ns, kind_count * len(self.phase_ns)).reshape(-1, len(self.phase_ns))
        takes_enough = ((totals_ns >= _LEAST_SHARE * self.phase_ns) & (totals_ns > 0)).any(axis=1)
        return takes_enough & (np.bincount(kinds, minlength=kind_count) >= _LEAST_COUNT)


def _row(analyses: Analyses, line: pd.DataFrame, repeat: Repeat, worth: _Worth) -> dict[str, object]:
    first = repeat.starts[0]
    return {
        "kernels": _BETWEEN_TYPES.join(line["type"].iloc[first : first + repeat.length]),
        "count": len(repeat.starts),
        "total_us": worth.busy_ns(repeat.starts, repeat.length).sum() / 1000,
        "gap_us": worth.gap_ns(repeat.starts, repeat.length).sum() / 1000,
        "where": place_of(analyses, line, repeat),
    }
