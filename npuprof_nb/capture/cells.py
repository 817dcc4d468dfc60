"""Which cell of the notebook each of its temporary files stands for."""

from __future__ import annotations

import os
import sys


def cell_numbers() -> dict[str, int]:
    """Return the number of each cell that has run, by the file name that its code has. Outside IPython there are none.

    These are the numbers by which IPython's tracebacks name cells.
    """
    ipython = sys.modules.get("IPython")
    if ipython is None or "IPYKERNEL_CELL_NAME" in os.environ:  # That variable gives every cell the same name.
        return {}
    compiler = getattr(ipython.get_ipython(), "compile", None)
    return dict(getattr(compiler, "_filename_map", {}))
