"""The one progress bar."""

from typing import Any

from tqdm import tqdm


def progress_bar(label: str, *, show: bool = True, **options: Any) -> tqdm:
    """A text bar on stderr that appears only once the work has taken a second, and clears itself."""
    return tqdm(desc=label, delay=1, leave=False, disable=not show, **options)
