"""Times, sizes and ranks in words."""

from collections.abc import Iterable

from npuprof_nb.model.language import listed, tr, tr_count

# A smaller size would show as 0.0 or 0.1 of the unit.
_MEBIBYTES_FROM = 100_000
_KIBIBYTES_FROM = 100


def time_unit(largest_us: float) -> tuple[str, float]:
    """Return a readable unit for times up to `largest_us`, and its length in microseconds."""
    if largest_us >= 1e7:
        return "s", 1e6
    if largest_us >= 1e3:
        return "ms", 1e3
    return "us", 1.0


def duration(us: float) -> str:
    """Return a time in a unit that suits it, such as ``1.25 ms`` or ``40.0 us``."""
    unit, unit_us = time_unit(us)
    value = us / unit_us
    if value >= 10:
        return f"{value:,.1f} {unit}"
    return f"{value:,.2f} {unit}"


def size(bytes: float) -> str:
    """Return a size in B, KiB, MiB or GiB, which go by powers of 1,024. Zero is in MiB."""
    if 0 < abs(bytes) < _KIBIBYTES_FROM:
        return f"{bytes:.0f} B"
    if 0 < abs(bytes) < _MEBIBYTES_FROM:
        return f"{bytes / 2**10:,.1f} KiB"
    if abs(bytes) >= 2**30:
        return f"{bytes / 2**30:,.2f} GiB"
    return f"{bytes / 2**20:,.1f} MiB"


def ranks_in_words(ranks: Iterable[int], most: int = 8) -> str:
    """Return ``rank 3`` or ``ranks 0-7, 9``, with at most `most` runs of consecutive ranks spelt out."""
    numbers = set(map(int, ranks))
    spelt, left_out = runs_in_words(numbers, most)
    if left_out:
        return tr("ranks {ranks} and {more:,} more", ranks=spelt, more=left_out)
    return tr_count(len(numbers), "rank {ranks}", "ranks {ranks}", ranks=spelt)


def runs_in_words(numbers: Iterable[int], most: int | None = None) -> tuple[str, int]:
    """Return up to `most` runs of consecutive numbers, as in ``0-7, 9``, and how many numbers are left out."""
    runs = _consecutive_runs(sorted(set(map(int, numbers))))
    spelt = runs[:most]
    return listed(map(_run_in_words, spelt)), sum(map(len, runs[len(spelt) :]))


def _consecutive_runs(sorted_numbers: list[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in sorted_numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs


def _run_in_words(run: list[int]) -> str:
    if len(run) == 1:
        return str(run[0])
    return f"{run[0]}-{run[-1]}"
