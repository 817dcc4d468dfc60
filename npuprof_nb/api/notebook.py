"""The analysis of a profile as an executed notebook."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.fragmentation import segment_blocks
from npuprof_nb.api.profile import Profile
from npuprof_nb.errors import NpuprofError, WriteError
from npuprof_nb.readers.discovery.locate import existing_path
from npuprof_nb.support.output import writing

_IMPORTS = "import matplotlib.pyplot as plt\nimport pandas as pd\n\nimport npuprof_nb"


@dataclass(frozen=True)
class _Section:
    """A section of the notebook. It is left out where its `probe` fails on the profile, or gives nothing."""

    title: str
    text: str
    cells: list[str]
    probe: Callable[[Profile], Sized]


def _in_full(call: str) -> str:
    """Return a cell that shows a table without cutting its texts."""
    return f'with pd.option_context("display.max_colwidth", None):\n    display({call})'


def _allocations_over_time(profile: Profile, by: str | None = None) -> Sized:
    """Return who holds the peak, or nothing for a snapshot without a history, which has no plot."""
    ledger = ledger_of(profile._results.analyses())
    if ledger.counts_events and not ledger.has_history:
        return []
    return profile.peak_memory(by)


def _segments_to_plot(profile: Profile) -> Sized:
    analyses = profile._results.analyses()
    return segment_blocks(analyses, ledger_of(analyses))


_SECTIONS = [
    _Section(
        title="Findings",
        text="What to change, the largest expected gain first. `gain_us` is what a replay of the remedy saves in one "
        "step, and `at_stake_us` is an upper bound.",
        cells=[_in_full("p.advise()")],
        probe=Profile.advise,
    ),
    _Section(
        title="The step",
        text="Computing, exposed communication and free time.",
        cells=["p.plot.steps()\nplt.show()"],
        probe=lambda profile: profile.steps,
    ),
    _Section(
        title="Serving",
        text="Latency and throughput by phase. `p.select(phase=...)` gives all that follows for one phase.",
        cells=["p.serving()"],
        probe=Profile.serving,
    ),
    _Section(
        title="Layers",
        text="The time of each layer, and the kernels of a typical one.",
        cells=["p.plot.layers()\nplt.show()", "p.plot.typical_layer()\nplt.show()", "p.typical_layer()"],
        probe=Profile.typical_layer,
    ),
    _Section(
        title="Experts",
        text="Each layer's experts, with the transfer and the waiting in dispatch and combine.",
        cells=["p.experts()"],
        probe=Profile.experts,
    ),
    _Section(
        title="Hotspots",
        text="The plot is per step, and tables total the whole capture. `by=` groups in other ways.",
        cells=["p.plot.hotspots()\nplt.show()", 'p.hotspots(by="type", top=15)'],
        probe=Profile.hotspots,
    ),
    _Section(
        title="Modules",
        text="Compute time by `nn.Module`, forward and backward.",
        cells=["p.plot.modules()\nplt.show()", 'p.modules().nlargest(15, "self_us")'],
        probe=Profile.modules,
    ),
    _Section(
        title="Ranges",
        text="Time by your own ranges.",
        cells=["p.ranges().head(15)"],
        probe=Profile.ranges,
    ),
    _Section(
        title="Fusion candidates",
        text="Runs of small kernels that repeat.",
        cells=["p.fusion_candidates().head(10)"],
        probe=Profile.fusion_candidates,
    ),
    _Section(
        title="Idle time",
        text="The longest gaps, and their causes.",
        cells=['p.gaps().nlargest(10, "duration_us")'],
        probe=Profile.gaps,
    ),
    _Section(
        title="Critical path",
        text='What sets the length of the steps, over the whole capture. `p.what_if({"matmul": 2})` predicts a change.',
        cells=['p.critical_path().groupby(["kind", "name"], dropna=False)["duration_us"].sum().nlargest(10)'],
        probe=Profile.critical_path,
    ),
    _Section(
        title="Efficiency",
        text="What bounds each kernel, and its rates.",
        cells=["p.efficiency().head(15)"],
        probe=Profile.efficiency,
    ),
    _Section(
        title="Communication",
        text="The collectives by type.",
        cells=["p.communication()"],
        probe=Profile.communication,
    ),
    _Section(
        title="Memory",
        text="Over time, and the allocations alive at the peak. `p.memory_at(...)` lists those of another moment.",
        cells=["p.plot.memory()\nplt.show()", "p.peak_memory().head(10)"],
        probe=_allocations_over_time,
    ),
    _Section(
        title="Memory by line",
        text='Who holds it. `by="module"` and `by="role"` group in other ways.',
        cells=['p.plot.memory(by="source")\nplt.show()', _in_full('p.peak_memory(by="source").head(10)')],
        probe=lambda profile: _allocations_over_time(profile, "source"),
    ),
    _Section(
        title="Leaks",
        text="The lines whose live memory grows from step to step.",
        cells=[_in_full("p.leaks()")],
        probe=Profile.leaks,
    ),
    _Section(
        title="Segments",
        text="What the allocator held when the snapshot was taken.",
        cells=["p.plot.segments()\nplt.show()", 'p.segments.nlargest(10, "largest_free_bytes")'],
        probe=_segments_to_plot,
    ),
    _Section(
        title="Timeline",
        text="`p.timeline()` is the form that zooms, and `p.explore()` has all tables in tabs.",
        cells=["p.plot.timeline()\nplt.show()"],
        probe=lambda profile: profile._results.analyses().timeline_tables(),
    ),
]


def write_notebook(profile: Profile, path: str, options: Mapping[str, object], target: Path) -> Path:
    """Write and run a notebook on `profile`, which its first cell loads from `path` with these keywords."""
    import nbformat

    if target.exists():
        raise WriteError(f"{target} exists, and may hold your edits. Remove it, or choose another name.")
    source = existing_path(path)
    with writing(target) as draft:
        # A profile beside the notebook is named from there, so that the two can be moved together.
        if source.is_relative_to(draft.parent):
            source = source.relative_to(draft.parent)
        notebook = nbformat.v4.new_notebook(cells=_cells(profile, _load_call(source, options)))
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
        sockets = {}
        if hasattr(os, "fork"):  # On Unix, the kernel is reached through files in place of TCP ports.
            sockets = {"transport": "ipc", "ip": f"{scratch}/kernel"}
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


def _load_call(source: Path, options: Mapping[str, object]) -> str:
    """Return the call that opens the profile. It is the only cell with users' text, which it holds as literals."""
    arguments = [repr(str(source))]
    arguments += [f"{name}={value!r}" for name, value in options.items() if value is not None]
    return f"npuprof_nb.load({', '.join(arguments)})"


def _cells(profile: Profile, load_call: str) -> list[Any]:
    """Return the notebook's cells: the summary, each section that the profile has the data for, and the notes."""
    import nbformat

    markdown = nbformat.v4.new_markdown_cell
    code = nbformat.v4.new_code_cell
    cells = [
        markdown("# Analysis of a profile\n\nEvery cell can be edited and run again."),
        code(f"{_IMPORTS}\n\np = {load_call}\np"),
    ]
    for section in _SECTIONS:
        if _has_data(profile, section):
            cells.append(markdown(f"## {section.title}\n\n{section.text}"))
            cells += [code(source) for source in section.cells]
    cells.append(markdown("## Notes\n\nWhat is missing, skipped or not checked."))
    cells.append(code('print("\\n".join(p.notes))'))
    return cells


def _has_data(profile: Profile, section: _Section) -> bool:
    try:
        return len(section.probe(profile)) > 0
    except NpuprofError:
        return False
