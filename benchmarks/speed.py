"""Each job beside its peer: ``python -m benchmarks.speed [GROUP...]``. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from benchmarks import inputs
from benchmarks.inputs import OUTPUT, Input
from benchmarks.measure import Cost, call, process

VENDOR, OLDER_PANDAS = "msprof-analyze==26.2.0", "pandas==2.3.*"
_KIT = "from npuprof_nb import load"
_COMMAND = [sys.executable, "-m", "npuprof_nb"]
Run = Callable[[Path], Cost]
# A name, the kit's run, and that of what it is set against.
Row = tuple[str, Run, Run | None]


@cache
def _peer(requirement: str, program: str) -> Path:
    """A program in an environment of its own."""
    home = inputs.FOLDER / requirement.partition("=")[0]
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", requirement], check=True)
        (home / "ready").touch()
    return home / "bin" / program


def _near(expression: str, expected: float) -> str:
    return f"math.isclose({expression}, {expected}, rel_tol=1e-9)"


def _member(given: Input, member: str, total: str, *, warm: bool = False) -> Run:
    def run(folder: Path) -> Cost:
        once = partial(
            call, _KIT, f"load({given.path!r}, 0).{member}", _near(total, given.compute_us), folder / "cache"
        )
        return [once() for _ in range(1 + warm)][-1]

    return run


def _hotspots(given: Input) -> Run:
    return _member(given, "hotspots()", "found['total_us'].sum()")


def _kernels(given: Input) -> Run:
    return _member(given, "kernels", "found['duration_us'][found['kind'] == 'compute'].sum()")


def _modules(given: Input, *, warm: bool = False) -> Run:
    return _member(given, "modules()", "found['self_us'].sum()", warm=warm)


def _command(words: list[str], is_right: Callable[[Cost, Path], bool]) -> Run:
    def run(folder: Path) -> Cost:
        cost = process([*_COMMAND, *words], folder / "cache", folder)
        assert is_right(cost, folder), words
        return cost

    return run


def _report(given: Input) -> Run:
    def is_right(_: Cost, folder: Path) -> bool:
        text = (folder / "r.html").read_text()
        return f"{given.steps:,} steps" in text and "Modules, by self time" in text and len(text) < 5e6

    return _command(["report", given.path, "-o", "r.html"], is_right)


def _cluster(given: Input) -> Run:
    def is_right(cost: Cost, _: Path) -> bool:
        found = json.loads(cost.printed)
        return (found["loaded"], found["info"]["steps"], found["stragglers"]) == (given.ranks, given.steps, [])

    return _command(["cluster", given.path, "--json"], is_right)


def _vendor(words: list[str], writes: str) -> Run:
    """It exits with 0 even when it fails, so its files are looked for. It is slow, and runs once."""
    costs: list[Cost] = []

    def run(folder: Path) -> Cost:
        if not costs:
            costs.append(
                process([_peer(VENDOR, "msprof-analyze"), *words, "-o", folder, "--force"], folder / "cache", folder)
            )
            assert any(folder.rglob(writes)), costs[0].printed
        return costs[0]

    return run


def tables() -> Iterator[Row]:
    given = inputs.text(5300, trace=False)
    work = f"pd.read_csv('{given.path}/{OUTPUT}/kernel_details.csv').groupby('Type')['Duration(us)'].sum()"
    total = _near("found[~found.index.str.startswith('hcom_')].sum()", given.compute_us)

    def with_pandas(python: str | Path, folder: Path) -> Cost:
        return call("import pandas as pd", work, total, folder / "cache", python=python)

    for name, run in (("hotspots()", _hotspots(given)), ("kernels", _kernels(given))):
        yield f"{name}, 1M, against pandas 2.3", run, partial(with_pandas, _peer(OLDER_PANDAS, "python"))
        yield f"{name}, 1M, against pandas {version('pandas')}", run, partial(with_pandas, sys.executable)
    parse = f"csv.read_csv('{given.path}/{OUTPUT}/kernel_details.csv')"
    yield (
        "kernels, 1M, against pyarrow alone",
        _kernels(given),
        lambda folder: call("from pyarrow import csv", parse, "len(found) > 7e5", folder / "cache"),
    )


def trace() -> Iterator[Row]:
    given = inputs.text(100, trace=True)
    work = f"json.load(open('{given.path}/{OUTPUT}/trace_view.json'))"
    for name, warm in (("modules(), 1M events, cold", False), ("modules(), warm cache", True)):
        yield name, _modules(given, warm=warm), lambda folder: call("", work, "len(found) > 7e5", folder / "cache")


def commands() -> Iterator[Row]:
    given, twin = inputs.text(100, trace=True), inputs.text(100, trace=True, copy="-again")
    job, ours, theirs = (
        inputs.text(50, trace=False, ranks=64),
        *(f"{each.path}/rank0_ascend_pt" for each in (given, twin)),
    )

    def is_same(cost: Cost, folder: Path) -> bool:
        return "takes as long as in the baseline" in cost.printed and any(folder.glob("*.xlsx"))

    yield "npuprof report", _report(given), _vendor(["advisor", "all", "-d", ours], "*.html")
    yield (
        "npuprof diff",
        _command(["diff", ours, theirs], is_same),
        _vendor(["compare", "-d", ours, "-bp", theirs], "*.xlsx"),
    )
    yield "npuprof cluster, 64 ranks", _cluster(job), _vendor(["cluster", "-m", "all", "-d", job.path], "cluster_step*")


def notebook() -> Iterator[Row]:
    shell = "from IPython.core.interactiveshell import InteractiveShell\nshell = InteractiveShell.instance()"
    loading = "shell.run_line_magic('load_ext', 'npuprof_nb')"
    yield (
        "%load_ext",
        lambda folder: call(shell, loading, "shell.find_cell_magic('npu_profile')", folder / "cache"),
        None,
    )
    setup = f"""{_KIT}
view = load({inputs.text(320, trace=True).path!r}).timeline(python=True)
length, slowest = view.widget.scene['length'], 0
def zoom(power):
    global slowest
    began, request = time.perf_counter(), dict(view=0, type='frame', width=1200, query='')
    frame = view._answer(request | dict(start=length * (0.31 - 0.3 / 2**power), end=length * (0.31 + 0.6 / 2**power)))
    json.dumps(frame)
    slowest = max(slowest, time.perf_counter() - began)
    return sum(strip['count'] for strip in frame['strips'])"""
    zooms = "[zoom(power) for power in range(26)]"
    yield (
        "timeline, slowest of 26 zooms",
        lambda folder: call(setup, zooms, "found[0] > 9e5", folder / "c", "slowest"),
        None,
    )


def scale() -> Iterator[Row]:
    """Here the second figure is the kit's own, on a tenth of the input, or on a sixteenth of the ranks."""
    kernels = [inputs.text(steps, trace=False) for steps in (53_000, 5300)]
    events = [inputs.text(steps, trace=True) for steps in (1000, 100)]
    pairs: list[tuple[str, Callable[[Input], Run], list[Input]]] = [
        ("hotspots(), 10M kernels", _hotspots, kernels),
        ("kernels, 10M", _kernels, kernels),
        ("modules(), 10M events", _modules, events),
        ("npuprof report, 10M events", _report, events),
        ("npuprof cluster, 1,024 ranks", _cluster, [inputs.text(50, trace=False, ranks=ranks) for ranks in (1024, 64)]),
    ]
    if inputs.HAS_REAL:
        pairs.append(("modules(), Ascend db, 1,000 steps", _modules, [inputs.ascend_db(n) for n in (1000, 100)]))
        pairs.append(("hotspots(), Nsight, 250 copies", _hotspots, [inputs.nsight(n) for n in (250, 25)]))
    for name, job, (large, small) in pairs:
        yield name, job(large), job(small)


def _fresh(run: Run) -> Cost:
    with tempfile.TemporaryDirectory(dir=inputs.FOLDER) as folder:
        return run(Path(folder))


def main() -> None:
    groups = {group.__name__: group for group in (tables, trace, commands, notebook, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(groups)}; the default is all")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    chosen = given.groups or list(groups)
    if unknown := set(chosen) - set(groups):
        parser.error(f"there is no group {unknown.pop()}")
    print(f"Inputs: {'a real step, repeated' if inputs.HAS_REAL else 'simulated'}. Medians of {given.rounds} rounds.")
    print(f"{'':38}{'kit':>10}{'':>10}{'against':>10}{'':>10}{'time':>10}{'memory':>9}")
    for group in chosen:
        for name, *runs in groups[group]():
            rounds = [[_fresh(run) for run in runs if run] for _ in range(given.rounds)]
            costs = [
                Cost(statistics.median(cost.seconds for cost in side), max(cost.megabytes for cost in side))
                for side in zip(*rounds, strict=True)
            ]
            line = f"{name:38}" + "".join(f"{cost.seconds:8.3f} s{cost.megabytes:7,.0f} MB" for cost in costs)
            if len(costs) == 2:
                ratio, share = costs[1].seconds / costs[0].seconds, costs[0].megabytes / costs[1].megabytes
                line += f"{1 / ratio:9.1f}x{share:9.2f} (growth)" if group == "scale" else f"{ratio:9.1f}x{share:9.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
