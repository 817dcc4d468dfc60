"""Each job beside its peer: ``python -m benchmarks.speed [GROUP...]``. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from benchmarks import inputs, runs
from benchmarks.inputs import Input
from benchmarks.measure import Cost
from benchmarks.runs import Run

# So many real steps give about a million kernels, trace events, or items on a timeline.
_STEPS_FOR_1M_KERNELS = 5300
_STEPS_FOR_1M_EVENTS = 100
_STEPS_FOR_1M_ITEMS = 320
_STEPS_OF_A_JOB = 50
_STEPS_OF_A_SERVER = 1390
_STEPS_FOR_1M_ALLOCATOR_EVENTS = 167
_ZOOMS = 26


@dataclass(frozen=True)
class Row:
    """One line of the output: the kit's run, and the run that it is set against, if any.

    With `shows_growth`, the other run is a smaller job, such as the kit's own on a smaller input.
    """

    name: str
    kit: Run
    against: Run | None = None
    shows_growth: bool = False


def tables() -> Iterator[Row]:
    """Yield the rows for reading a million kernels, against pandas and pyarrow."""
    profile = inputs.text(_STEPS_FOR_1M_KERNELS, trace=False)
    older_pandas = runs.pandas_groupby(profile, runs.installed(runs.OLDER_PANDAS, "python"))
    own_pandas = runs.pandas_groupby(profile, sys.executable)
    for name, run in (("hotspots()", runs.hotspots(profile)), ("kernels", runs.kernels(profile))):
        yield Row(f"{name}, 1M, against pandas 2.3", run, older_pandas)
        yield Row(f"{name}, 1M, against pandas {version('pandas')}", run, own_pandas)
    yield Row("kernels, 1M, against pyarrow alone", runs.kernels(profile), runs.pyarrow_read(profile))


def trace() -> Iterator[Row]:
    """Yield the rows for reading a million trace events, against ``json.load``."""
    profile = inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)
    yield Row("modules(), 1M events, cold", runs.modules(profile), runs.json_load(profile))
    yield Row("modules(), warm cache", runs.with_warm_cache(runs.modules(profile)), runs.json_load(profile))


def serving() -> Iterator[Row]:
    """Yield the row for the steps and layers of a million unmarked kernels, against reading them."""
    profile = inputs.serving(_STEPS_OF_A_SERVER)
    yield Row(
        "layers() against kernels, simulated", runs.layers(profile), runs.only_kernels(profile), shows_growth=True
    )


def snapshot() -> Iterator[Row]:
    """Yield the row for opening a snapshot of a million events, against unpickling it."""
    file = inputs.snapshot(_STEPS_FOR_1M_ALLOCATOR_EVENTS)
    yield Row("snapshot, 1M events, against pickle", runs.history(file), runs.pickle_load(file), shows_growth=True)


def replay() -> Iterator[Row]:
    """Yield the rows for the dependency graph of a million events, and for replays of it. They have no peer."""
    profile = inputs.text(_STEPS_FOR_1M_ITEMS, trace=True)
    yield Row("first what_if(), 1M events", runs.what_if(profile, is_first=True))
    yield Row("a further what_if(), 1M events", runs.what_if(profile, is_first=False))


def commands() -> Iterator[Row]:
    """Yield the rows for whole commands, against msprof-analyze's."""
    profile = inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)
    twin = inputs.text(_STEPS_FOR_1M_EVENTS, trace=True, suffix="-again")
    job = inputs.text(_STEPS_OF_A_JOB, trace=False, ranks=64)
    capture = f"{profile.path}/rank0_ascend_pt"
    twin_capture = f"{twin.path}/rank0_ascend_pt"

    vendor_advisor = runs.vendor(["advisor", "all", "-d", capture], writes="*.html")
    yield Row("npuprof report", runs.report(profile), vendor_advisor)
    vendor_compare = runs.vendor(["compare", "-d", capture, "-bp", twin_capture], writes="*.xlsx")
    yield Row("npuprof diff", runs.diff(capture, twin_capture), vendor_compare)
    vendor_cluster = runs.vendor(["cluster", "-m", "all", "-d", job.path], writes="cluster_step*")
    yield Row("npuprof cluster, 64 ranks", runs.cluster(job), vendor_cluster)


def notebook() -> Iterator[Row]:
    """Yield the rows for what a notebook's user waits for. They have no peer."""
    yield Row("%load_ext", runs.load_extension())
    profile = inputs.text(_STEPS_FOR_1M_ITEMS, trace=True)
    yield Row(f"timeline, slowest of {_ZOOMS} zooms", runs.slowest_zoom(profile, _ZOOMS))


def scale() -> Iterator[Row]:
    """Yield the rows that set the kit against itself, on a tenth of the input or on a sixteenth of the ranks."""
    many_kernels = inputs.text(10 * _STEPS_FOR_1M_KERNELS, trace=False)
    fewer_kernels = inputs.text(_STEPS_FOR_1M_KERNELS, trace=False)
    yield _growth("hotspots(), 10M kernels", runs.hotspots, many_kernels, fewer_kernels)
    yield _growth("kernels, 10M", runs.kernels, many_kernels, fewer_kernels)

    many_events = inputs.text(10 * _STEPS_FOR_1M_EVENTS, trace=True)
    fewer_events = inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)
    yield _growth("modules(), 10M events", runs.modules, many_events, fewer_events)
    yield _growth("npuprof report, 10M events", runs.report, many_events, fewer_events)

    many_ranks = inputs.text(_STEPS_OF_A_JOB, trace=False, ranks=1024)
    fewer_ranks = inputs.text(_STEPS_OF_A_JOB, trace=False, ranks=64)
    yield _growth("npuprof cluster, 1,024 ranks", runs.cluster, many_ranks, fewer_ranks)

    if inputs.HAS_REAL:
        yield _growth("modules(), Ascend db, 1,000 steps", runs.modules, inputs.ascend_db(1000), inputs.ascend_db(100))
        yield _growth("hotspots(), Nsight, 250 copies", runs.hotspots, inputs.nsight(250), inputs.nsight(25))


GROUPS = {group.__name__: group for group in (tables, trace, serving, snapshot, replay, commands, notebook, scale)}


def _growth(name: str, job: Callable[[Input], Run], large: Input, small: Input) -> Row:
    return Row(name, job(large), job(small), shows_growth=True)


def _measure(row: Row, rounds: int) -> tuple[Cost, Cost | None]:
    """Return the cost of the kit, and of what it is set against. Their rounds alternate."""
    kit_costs = []
    other_costs = []
    for _ in range(rounds):
        kit_costs.append(_in_empty_folder(row.kit))
        if row.against is not None:
            other_costs.append(_in_empty_folder(row.against))
    if row.against is None:
        return _over_rounds(kit_costs), None
    return _over_rounds(kit_costs), _over_rounds(other_costs)


def _in_empty_folder(run: Run) -> Cost:
    with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
        return run(Path(folder))


def _over_rounds(costs: list[Cost]) -> Cost:
    """Return the median time and the largest memory."""
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def _line(row: Row, kit: Cost, other: Cost | None) -> str:
    """Return a row's figures. The ratio of times is the kit's speed-up, or its growth. That of memory is its share."""
    line = f"{row.name:38}{_figures(kit)}"
    if other is None:
        return line
    line += _figures(other)
    memory_ratio = kit.megabytes / other.megabytes
    if row.shows_growth:
        return f"{line}{kit.seconds / other.seconds:9.1f}x{memory_ratio:9.2f} (growth)"
    return f"{line}{other.seconds / kit.seconds:9.1f}x{memory_ratio:9.2f}"


def _figures(cost: Cost) -> str:
    return f"{cost.seconds:8.3f} s{cost.megabytes:7,.0f} MB"


def main() -> None:
    """Measure the groups that the command line names, and print each row as soon as it is known."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; the default is all")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    chosen = arguments.groups or list(GROUPS)
    for group in chosen:
        if group not in GROUPS:
            parser.error(f"there is no group {group}")

    origin = "a real step, repeated" if inputs.HAS_REAL else "simulated"
    print(f"Inputs: {origin}. Medians of {arguments.rounds} rounds.")
    print(f"{'':38}{'kit':>10}{'':>10}{'against':>10}{'':>10}{'time':>10}{'memory':>9}")
    for group in chosen:
        for row in GROUPS[group]():
            kit, other = _measure(row, arguments.rounds)
            print(_line(row, kit, other), flush=True)


if __name__ == "__main__":
    main()
