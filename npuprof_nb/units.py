"""Times and sizes in words."""


def time_unit(largest_us: float) -> tuple[str, float]:
    """A readable unit for times up to `largest_us`, and its length in microseconds."""
    return ("s", 1e6) if largest_us >= 1e7 else ("ms", 1e3) if largest_us >= 1e3 else ("us", 1.0)


def duration(us: float) -> str:
    unit, length = time_unit(us)
    return f"{us / length:,.{1 if us / length >= 10 else 2}f} {unit}"


def size(bytes: float) -> str:
    return f"{bytes / 2**30:,.2f} GB" if abs(bytes) >= 2**30 else f"{bytes / 2**20:,.1f} MB"
