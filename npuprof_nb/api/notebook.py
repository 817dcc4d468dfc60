"""The analysis of a profile as an executed notebook."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from npuprof_nb.api.profile import Profile
from npuprof_nb.errors import NpuprofError, WriteError
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.support.output import writing

# A heading, what it shows, its cells, and a call that fails where the profile lacks the data.
_SECTIONS: list[tuple[str, str, list[str], Callable[[Profile], object]]] = [
    (
        "Findings",
        "What to change, largest first. The time at stake is an upper bound for one step.",
        ['with pd.option_context("display.max_colwidth", None):\n    display(p.advise())'],
        Profile.advise,
    ),
    ("The step", "Computing, exposed communication and free time.", ["p.plot.steps()"], lambda p: p.step_trace),
    (
        "Hotspots",
        "The plot is per step, and tables total the whole capture. `by=` groups in other ways.",
        ["p.plot.hotspots()", 'p.hotspots(by="type", top=15)'],
        Profile.hotspots,
    ),
    (
        "Modules",
        "Compute time by `nn.Module`, forward and backward.",
        ["p.plot.modules()", 'p.modules().nlargest(15, "self_us")'],
        Profile.modules,
    ),
    ("Idle time", "The longest gaps, and their causes.", ['p.gaps().nlargest(10, "duration_us")'], Profile.gaps),
    ("Efficiency", "What bounds each kernel, and its rates.", ["p.efficiency().head(15)"], Profile.efficiency),
    ("Communication", "The collectives by type.", ["p.communication()"], Profile.communication),
    (
        "Memory",
        "Over time, and the allocations alive at the peak.",
        ["p.plot.memory()", "p.peak_memory().head(10)"],
        Profile.peak_memory,
    ),
    (
        "Timeline",
        "`p.timeline()` is the form that zooms, and `p.explore()` has all tables in tabs.",
        ["p.plot.timeline()"],
        lambda p: p._results.analyses().timed(),
    ),
]


def _cells(profile: Profile, source: str, options: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Only code holds users' text, and there as a literal."""
    keywords = [f"{name}={value!r}" for name, value in options.items() if value is not None]
    opening = f"p = npuprof_nb.load({', '.join([repr(source), *keywords])})"
    yield "markdown", "# Analysis of a profile\n\nEvery cell can be edited and run again."
    yield "code", f"import matplotlib.pyplot as plt\nimport pandas as pd\n\nimport npuprof_nb\n\n{opening}\np"
    for title, text, cells, probe in _SECTIONS:
        try:
            found = probe(profile)
        except NpuprofError:
            continue
        if len(found):  # type: ignore[arg-type]
            yield "markdown", f"## {title}\n\n{text}"
            yield from (("code", cell + "\nplt.show()" * cell.startswith("p.plot")) for cell in cells)
    yield "markdown", "## Notes\n\nWhat is missing, skipped or not checked."
    yield "code", 'print("\\n".join(p.notes))'


def write_notebook(profile: Profile, path: str, options: Mapping[str, object], target: Path) -> Path:
    """Write and run a notebook on `profile`, which its first cell loads from `path` with these keywords."""
    import nbformat

    if target.exists():
        raise WriteError(f"{target} exists, and may hold your edits. Remove it, or choose another name.")
    source = existing_path(path)
    makers = {"markdown": nbformat.v4.new_markdown_cell, "code": nbformat.v4.new_code_cell}
    with writing(target) as draft:
        # A profile beside the notebook is named from there, so that the two can be moved together.
        named = source.relative_to(draft.parent) if source.is_relative_to(draft.parent) else source
        notebook = nbformat.v4.new_notebook(
            cells=[makers[kind](text) for kind, text in _cells(profile, str(named), options)]
        )
        notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python 3", "language": "python"}
        execute(notebook, draft.parent)
        draft.write_text(nbformat.writes(notebook), encoding="utf-8")
    return target


def execute(notebook: Any, folder: Path) -> None:
    """Run a notebook in `folder`, in a kernel of this interpreter, whatever kernels are installed."""
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    with tempfile.TemporaryDirectory() as scratch:
        sockets = {"transport": "ipc", "ip": f"{scratch}/kernel"} if hasattr(os, "fork") else {}
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **sockets)
        client = NotebookClient(
            notebook, km=kernel, timeout=None, record_timing=False, coalesce_streams=True, store_widget_state=False
        )
        # The kernel must draw inline, whatever backend the shell asks for.
        variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
        try:
            client.execute(cwd=str(folder), env=variables, cleanup_kc=True)
        except (CellExecutionError, DeadKernelError) as error:
            raise WriteError(f"The notebook could not be run, and was not written. {error}") from error
