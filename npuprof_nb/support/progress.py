"""Progress bars and one-line messages, on stderr."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, *, show: bool = True, **options: Any) -> Any:
    """A text bar on stderr that appears only once the work has taken a second, and clears itself."""
    return tqdm(desc=label, delay=1, leave=False, **({} if show else {"disable": True}), **options)


def tell(message: str) -> None:
    print(f"npuprof_nb: {message}", file=sys.stderr)
