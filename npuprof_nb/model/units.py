"""Times, sizes and ranks in words."""

from collections.abc import Iterable


def time_unit(largest_us: float) -> tuple[str, float]:
    """A readable unit for times up to `largest_us`, and its length in microseconds."""
    return ("s", 1e6) if largest_us >= 1e7 else ("ms", 1e3) if largest_us >= 1e3 else ("us", 1.0)


def duration(us: float) -> str:
    unit, length = time_unit(us)
    return f"{us / length:,.{1 if us / length >= 10 else 2}f} {unit}"


def size(bytes: float) -> str:
    if 0 < abs(bytes) < 100_000:
        return f"{bytes / 2**10:,.1f} KB"
    return f"{bytes / 2**30:,.2f} GB" if abs(bytes) >= 2**30 else f"{bytes / 2**20:,.1f} MB"


def ranks_in_words(ranks: Iterable[int], most: int = 8) -> str:
    """``rank 3``, or ``ranks 0-7, 9``, with at most `most` runs spelt out."""
    numbers = sorted(set(map(int, ranks)))
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most])
    rest = sum(map(len, runs[most:]))
    return f"rank{'s' * (len(numbers) > 1)} {text}" + f" and {rest:,} more" * bool(rest)
