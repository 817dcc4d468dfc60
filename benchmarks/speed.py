"""Each job beside its peer: ``python -m benchmarks.speed [GROUP...]``. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks import inputs, runs, windows
from benchmarks.inputs import Input
from benchmarks.measure import Cost
from benchmarks.runs import Run

# So many real steps give about a million kernels, trace events, or items on a timeline.
_STEPS_FOR_1M_KERNELS = 5300
_STEPS_FOR_1M_EVENTS = 100
_COPIES_FOR_1M_KINETO_EVENTS = 18
_STEPS_FOR_1M_ITEMS = 320
_STEPS_OF_A_JOB = 50
_STEPS_OF_A_SERVER = 1390
_STEPS_FOR_1M_ALLOCATOR_EVENTS = 167
_ZOOMS = 26


@dataclass(frozen=True)
class Row:
    """One line of the output: the kit's run, and the run that it is set against, if any.

    With `shows_growth`, the other run is a smaller job, such as the kit's own on a smaller input. The `target` is the
    least speed-up, or else the most growth. `files` are those that the job cannot do without reading.
    """

    name: str
    kit: Run
    against: Run | None = None
    shows_growth: bool = False
    target: float | None = None
    files: Sequence[Path] = ()


def tables() -> Iterator[Row]:
    """Yield the rows for reading a million kernels, against pandas and pyarrow."""
    profile = inputs.text(_STEPS_FOR_1M_KERNELS, trace=False)
    files = _files(profile, "kernel_details.csv")
    older_pandas = runs.pandas_groupby(profile, runs.installed(runs.OLDER_PANDAS, "python"))
    own_pandas = runs.pandas_groupby(profile, sys.executable)
    for name, run, target in (("hotspots()", runs.hotspots(profile), 3), ("kernels", runs.kernels(profile), None)):
        yield Row(f"{name}, 1M, against pandas 2.3", run, older_pandas, target=target, files=files)
        yield Row(f"{name}, 1M, against pandas {version('pandas')}", run, own_pandas, target=target, files=files)
    yield Row("kernels, 1M, against pyarrow alone", runs.kernels(profile), runs.pyarrow_read(profile), files=files)


def trace() -> Iterator[Row]:
    """Yield the rows for reading a million trace events, against ``json.load``."""
    plain = {"Ascend": inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)}
    if inputs.HAS_REAL:
        plain["Kineto"] = inputs.kineto(_COPIES_FOR_1M_KINETO_EVENTS)
    for kind, profile in (plain | {f"{kind} gzipped": inputs.gzipped(each) for kind, each in plain.items()}).items():
        cold, peer, files = runs.modules(profile), runs.json_load(profile), [inputs.trace_of(profile)]
        yield Row(f"modules(), {kind}, cold", cold, peer, target=3, files=files)
        yield Row(f"modules(), {kind}, warm", runs.with_warm_cache(cold), peer, target=20, files=files)
        if kind in plain:
            other = runs.with_warm_cache(runs.modules_apart(profile), after=cold)
            yield Row(f"another analysis, {kind}, warm", other, peer, files=files)


def databases() -> Iterator[Row]:
    """Yield the rows for SQLite files of three million host events, against the baseline, which has no cache."""
    if not inputs.HAS_REAL:
        return
    ascend, nsight = inputs.ascend_db(1000), inputs.nsight(250)
    for name, profile, run in (
        ("modules(), Ascend db", ascend, runs.modules(ascend)),
        ("hotspots(), Nsight", nsight, runs.hotspots(nsight)),
    ):
        files = [Path(profile.path)]
        yield Row(f"{name}, cold", run, runs.by_the_baseline(run), target=4, files=files)
        yield Row(f"{name}, warm", runs.with_warm_cache(run), files=files)


def summaries() -> Iterator[Row]:
    """Yield the rows for the summary after a small capture, against the baseline."""
    for name, run in (("one window", windows.one_window()), ("100 windows", windows.many_windows())):
        yield Row(f"summary, {name}", run, runs.by_the_baseline(run), target=5)


def cores() -> Iterator[Row]:
    """Yield the rows that set two cores against one."""
    jobs = {
        "modules(), 1M events": runs.modules(inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)),
        "hotspots(), 1M kernels": runs.hotspots(inputs.text(_STEPS_FOR_1M_KERNELS, trace=False)),
        "npuprof report": runs.report(inputs.text(_STEPS_FOR_1M_EVENTS, trace=True)),
    }
    if inputs.HAS_REAL:
        jobs["modules(), Ascend db"] = runs.modules(inputs.ascend_db(1000))
    for name, run in jobs.items():
        yield Row(f"{name}, against one core", run, runs.on_one_core(run))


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
    """Yield the rows for the audit and the dependency graph of a million events, and for replays. They have no peer."""
    profile = inputs.text(_STEPS_FOR_1M_ITEMS, trace=True)
    yield Row("audit(), 1M events", runs.audit(profile))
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
    yield Row("npuprof report", runs.report(profile), vendor_advisor, target=20, files=_files(profile))
    vendor_compare = runs.vendor(["compare", "-d", capture, "-bp", twin_capture], writes="*.xlsx")
    both = [*_files(profile), *_files(twin)]
    yield Row("npuprof diff", runs.diff(capture, twin_capture), vendor_compare, target=20, files=both)
    vendor_cluster = runs.vendor(["cluster", "-m", "all", "-d", job.path], writes="cluster_step*")
    small_files = [*_files(job, "step_trace_time.csv"), *_files(job, "communication*.json")]
    yield Row("npuprof cluster, 64 ranks", runs.cluster(job), vendor_cluster, target=10, files=small_files)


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
    row = _growth("modules(), 10M events", runs.modules, many_events, fewer_events)
    yield replace(row, target=11, files=[inputs.trace_of(many_events)])
    if inputs.HAS_REAL:  # Only there are the steps all alike.
        first, second = (runs.modules_of_a_step(many_events, step) for step in (100, 700))
        warm = runs.with_warm_cache(second, after=runs.with_warm_cache(first, after=runs.modules(many_events)))
        whole = runs.with_warm_cache(runs.modules_apart(many_events), after=runs.modules(many_events))
        yield Row("one step of 10M events, against all", warm, whole)
    yield _growth("npuprof report, 10M events", runs.report, many_events, fewer_events)

    many_ranks = inputs.text(_STEPS_OF_A_JOB, trace=False, ranks=1024)
    fewer_ranks = inputs.text(_STEPS_OF_A_JOB, trace=False, ranks=64)
    yield _growth("npuprof cluster, 1,024 ranks", runs.cluster, many_ranks, fewer_ranks)


_IN_ORDER = (tables, trace, databases, summaries, cores, serving, snapshot, replay, commands, notebook, scale)
GROUPS = {group.__name__: group for group in _IN_ORDER}


def _growth(name: str, job: Callable[[Input], Run], large: Input, small: Input) -> Row:
    return Row(name, job(large), job(small), shows_growth=True)


def _files(profile: Input, pattern: str = "*") -> list[Path]:
    """Return the exported files of all ranks whose names match a pattern."""
    return sorted(Path(profile.path).glob(f"*/ASCEND_PROFILER_OUTPUT/{pattern}"))


def _measure(row: Row, rounds: int) -> list[Cost | None]:
    """Return the cost of the kit, of what it is set against, and of reading the bytes. Their rounds alternate."""
    jobs = [row.kit, row.against, runs.bare_read(row.files) if row.files else None]
    costs = [[_in_empty_folder(job) for job in jobs if job is not None] for _ in range(rounds)]
    of_each_job = zip(*costs, strict=True)
    return [None if job is None else _over_rounds(next(of_each_job)) for job in jobs]


def _in_empty_folder(run: Run) -> Cost:
    with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
        return run(Path(folder))


def _over_rounds(costs: Sequence[Cost]) -> Cost:
    """Return the median time and the largest memory."""
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def _line(row: Row, kit: Cost, other: Cost | None, bare_read: Cost | None) -> str:
    """Return a row's figures. The ratio of times is the kit's speed-up, or its growth. That of memory is its share."""
    line = f"{row.name:44}{_figures(kit)}"
    line += f"{bare_read.seconds:8.3f} s" if bare_read else " " * 10
    if other is None:
        return line.rstrip()
    ratio = kit.seconds / other.seconds if row.shows_growth else other.seconds / kit.seconds
    line += f"{_figures(other)}{ratio:9.1f}x{kit.megabytes / other.megabytes:9.2f}"
    if row.shows_growth:
        line += "  growth"
    if row.target is None:
        return line
    holds = ratio <= row.target if row.shows_growth else ratio >= row.target
    return f"{line}  {row.target}x {'holds' if holds else 'MISSED'}"


def _figures(cost: Cost) -> str:
    return f"{cost.seconds:8.3f} s{cost.megabytes:7,.0f} MB"


def main() -> None:
    """Measure the groups that the command line names, and print each row as soon as it is known."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; the default is all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    chosen = arguments.groups or list(GROUPS)
    for group in chosen:
        if group not in GROUPS:
            parser.error(f"there is no group {group}")

    origin = "a real step, repeated" if inputs.HAS_REAL else "simulated"
    print(f"Inputs: {origin}. Medians of {arguments.rounds} rounds.")
    print(f"{'':44}{'kit':>10}{'':>10}{'bytes':>10}{'against':>10}{'':>10}{'time':>10}{'memory':>9}")
    for group in chosen:
        for row in GROUPS[group]():
            kit, other, bare_read = _measure(row, arguments.rounds)
            assert kit is not None
            print(_line(row, kit, other, bare_read), flush=True)


if __name__ == "__main__":
    main()
