"""The jobs that are measured, of the kit and of its peers. Each checks its answer before it gives a cost."""

from __future__ import annotations

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from unittest.mock import patch

from benchmarks.inputs import FOLDER, OUTPUT, ROOT, SERVING_LAYERS, Input, trace_of
from benchmarks.measure import Cost, measure_command, measure_expression
from benchmarks.snapshot import BLOCK_SIZES

# Does a job once, in the empty folder that it is given.
Run = Callable[[Path], Cost]

VENDOR = "msprof-analyze==26.2.0"
# The kit when it still made a Python object of each event and row. Some targets are set against it.
BASELINE = "a177f54"
OLDER_PANDAS = "pandas==2.3.*"

_IMPORT_KIT = "from npuprof_nb import load"
_LARGEST_REPORT_CHARACTERS = 5e6
# The inputs of about a million rows or events have at least so many, be they real or simulated.
_READ_IT_ALL = "len(found) > 7e5"

_START_SHELL = "from IPython.core.interactiveshell import InteractiveShell\nshell = InteractiveShell.instance()"
# Each zoom halves the stretch in view, around one point, and returns the number of items in it.
_DEFINE_ZOOM = """
view = load({path!r}).timeline(python=True)
length = view.widget.scene['length']
slowest = 0
def zoom(power):
    global slowest
    began = time.perf_counter()
    start = length * (0.31 - 0.3 / 2**power)
    end = length * (0.31 + 0.6 / 2**power)
    frame = view._answer(dict(view=0, type='frame', width=1200, query='', start=start, end=end))
    json.dumps(frame)
    slowest = max(slowest, time.perf_counter() - began)
    return sum(strip['count'] for strip in frame['strips'])"""


def hotspots(profile: Input) -> Run:
    """Return a run of ``load().hotspots()``."""
    return _profile_member(profile, "hotspots()", "found['total_us'].sum()")


def kernels(profile: Input) -> Run:
    """Return a run of ``load().kernels``."""
    return _profile_member(profile, "kernels", "found['duration_us'][found['kind'] == 'compute'].sum()")


def modules(profile: Input) -> Run:
    """Return a run of ``load().modules()``."""
    return _profile_member(profile, "modules()", "found['self_us'].sum()")


def modules_apart(profile: Input) -> Run:
    """Return a run of ``load().modules(instances=True)``."""
    return _profile_member(profile, "modules(instances=True)", "found['self_us'].sum()")


def modules_of_a_step(profile: Input, step: int) -> Run:
    """Return a run of ``load().select(steps=).modules()``, on a profile whose steps are all alike."""
    return _profile_member(profile, f"select(steps={step}).modules()", f"found['self_us'].sum() * {profile.steps}")


def audit(profile: Input) -> Run:
    """Return a run of ``audit()`` on a profile whose tables have been read."""
    setup = f"{_IMPORT_KIT}\np = load({profile.path!r}, 0)\np.events, p.kernels, p.launches"
    return _expression(setup, "p.audit()", "set(found['status']) <= {'ok', 'skipped', 'doubt'} and len(found) > 5")


def only_kernels(profile: Input) -> Run:
    """Return a run of ``load().kernels``, for a profile in which not only collectives communicate."""
    return _expression(_IMPORT_KIT, f"load({profile.path!r}).kernels", _READ_IT_ALL)


def layers(profile: Input) -> Run:
    """Return a run of ``load().layers()``, which reads the kernels and infers the steps on its way."""
    check = f"found.groupby('step')['layer'].count().tolist() == [{SERVING_LAYERS}] * {profile.steps}"
    return _expression(_IMPORT_KIT, f"load({profile.path!r}).layers()", check)


def history(snapshot: Input) -> Run:
    """Return a run that opens a snapshot and builds the table of its history."""
    work = f"load({snapshot.path!r})._results.catalog.table('history')"
    total = f"found['size_bytes'].sum() == {snapshot.steps * sum(BLOCK_SIZES)}"
    return _expression(_IMPORT_KIT, work, f"{total} and found['call_stack'].nunique() == {len(BLOCK_SIZES)}")


def pickle_load(snapshot: Input) -> Run:
    """Return a run of ``pickle.load`` on a snapshot that the benchmark has written itself."""
    work = f"pickle.load(open({snapshot.path!r}, 'rb'))"
    return _expression("import pickle", work, "len(found['device_traces'][0]) > 1e6")


def what_if(profile: Input, *, is_first: bool) -> Run:
    """Return a run of ``what_if()`` on a profile that has been read. Unless it `is_first`, the graph is built too."""
    setup = f"{_IMPORT_KIT}\np = load({profile.path!r}, 0)\nassert len(p.events) > 7e5\np.modules(), p.audit()"
    if not is_first:
        setup += "\np.what_if({})"
    module = "p.hotspots('module')['module'][0]"
    work = "p.what_if({'matmul': 2, 'communication': 3, 'data loading': math.inf, module: 2})"
    return _expression(f"{setup}\nmodule = {module}", work, "found.gain_us > 0 and found.replay_error < 0.02")


def with_warm_cache(run: Run, after: Run | None = None) -> Run:
    """Return a run that does a job `after` another or itself, in one folder, and counts only the later one."""

    def warm(folder: Path) -> Cost:
        (after or run)(folder)
        return run(folder)

    return warm


def on_one_core(run: Run) -> Run:
    """Return the same run, with the kit's cap at one core."""
    return patch.dict(os.environ, NPUPROF_CORES="1")(lambda folder: run(folder))


def by_the_baseline(run: Run) -> Run:
    """Return the same run of the kit as it was at `BASELINE`, which is taken from git's history."""
    home = FOLDER / f"kit-{BASELINE}"
    if not (home / "ready").exists():
        home.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", BASELINE, "npuprof_nb", "data_samples"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", home], input=archive, check=True)
        compileall.compile_dir(home, quiet=1)
        (home / "ready").touch()
    return patch.dict(os.environ, PYTHONPATH=str(home))(lambda folder: run(folder))


def report(profile: Input) -> Run:
    """Return a run of ``npuprof report``."""

    def run(folder: Path) -> Cost:
        cost = _kit_command(["report", profile.path, "-o", "r.html"], folder)
        html = (folder / "r.html").read_text()
        assert f"{profile.steps:,} steps" in html
        assert "Modules, by self time" in html
        assert len(html) < _LARGEST_REPORT_CHARACTERS
        return cost

    return run


def diff(capture: str, twin: str) -> Run:
    """Return a run of ``npuprof diff`` on two folders of the same content."""

    def run(folder: Path) -> Cost:
        cost = _kit_command(["diff", capture, twin], folder)
        assert "takes as long as in the baseline" in cost.printed, cost.printed
        assert any(folder.glob("*.xlsx"))
        return cost

    return run


def cluster(job: Input) -> Run:
    """Return a run of ``npuprof cluster`` on a job without stragglers."""

    def run(folder: Path) -> Cost:
        cost = _kit_command(["cluster", job.path, "--json"], folder)
        summary = json.loads(cost.printed)
        assert summary["loaded"] == job.ranks
        assert summary["info"]["steps"] == job.steps
        assert summary["stragglers"] == []
        return cost

    return run


def load_extension() -> Run:
    """Return a run of ``%load_ext npuprof_nb`` in a shell that has already started."""
    work = "shell.run_line_magic('load_ext', 'npuprof_nb')"
    return _expression(_START_SHELL, work, "shell.find_cell_magic('npu_profile')")


def slowest_zoom(profile: Input, zooms: int) -> Run:
    """Return a run that zooms into a timeline of about a million items, and gives the time of its slowest frame."""
    setup = _IMPORT_KIT + _DEFINE_ZOOM.format(path=profile.path)
    work = f"[zoom(power) for power in range({zooms})]"
    return lambda folder: measure_expression(folder, setup=setup, work=work, check="found[0] > 9e5", figure="slowest")


def pandas_groupby(profile: Input, python: str | Path) -> Run:
    """Return a run that reads the kernels with this interpreter's pandas, and sums their time by type."""
    work = f"pd.read_csv('{profile.path}/{OUTPUT}/kernel_details.csv').groupby('Type')['Duration(us)'].sum()"
    check = _is_compute_time("found[~found.index.str.startswith('hcom_')].sum()", profile)
    return _expression("import pandas as pd", work, check, python)


def pyarrow_read(profile: Input) -> Run:
    """Return a run that only parses the kernels' file, with pyarrow."""
    work = f"csv.read_csv('{profile.path}/{OUTPUT}/kernel_details.csv')"
    return _expression("from pyarrow import csv", work, _READ_IT_ALL)


def json_load(profile: Input) -> Run:
    """Return a run that only parses the trace, with the standard library."""
    trace = trace_of(profile)
    work = f"json.load({_opener(trace)}({str(trace)!r}))"
    return _expression("import gzip", work, "len(found['traceEvents'] if 'traceEvents' in found else found) > 7e5")


def bare_read(files: Iterable[Path]) -> Run:
    """Return a run that only reads the bytes of these files on one core, and unpacks those that are gzipped."""
    files = list(files)
    setup = f"import gzip\nbuffer, files = bytearray(1 << 20), {list(map(str, files))}"
    sizes = f"sum(iter(partial({_opener(files[0])}(file, 'rb').readinto, buffer), 0)) for file in files"
    check = f"found >= {sum(file.stat().st_size for file in files)}"
    return _expression(f"from functools import partial\n{setup}", f"sum({sizes})", check)


def _opener(file: Path) -> str:
    return "gzip.open" if file.suffix == ".gz" else "open"


def vendor(words: list[str], writes: str) -> Run:
    """Return a run of msprof-analyze. Since that is slow, it runs once, and later rounds repeat its cost.

    It exits with 0 even when it fails, so a file that matches the pattern `writes` is looked for.
    """
    first_cost: Cost | None = None

    def run(folder: Path) -> Cost:
        nonlocal first_cost
        if first_cost is None:
            program = installed(VENDOR, "msprof-analyze")
            first_cost = measure_command([program, *words, "-o", folder, "--force"], folder)
            assert any(folder.rglob(writes)), first_cost.printed
        return first_cost

    return run


@cache
def installed(requirement: str, program: str) -> Path:
    """Install a peer in an environment of its own, unless it is there, and return the path of one of its programs."""
    home = FOLDER / requirement.partition("=")[0]
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", requirement], check=True)
        (home / "ready").touch()
    return home / "bin" / program


def _profile_member(profile: Input, member: str, total: str) -> Run:
    """Return a run that loads rank 0 and asks for `member`. The expression `total` must give the compute time."""
    return _expression(_IMPORT_KIT, f"load({profile.path!r}, 0).{member}", _is_compute_time(total, profile))


def _is_compute_time(expression: str, profile: Input) -> str:
    """Return code that tests whether an expression equals the input's known time in compute kernels."""
    return f"math.isclose({expression}, {profile.compute_us}, rel_tol=1e-9)"


def _expression(setup: str, work: str, check: str, python: str | Path = sys.executable) -> Run:
    return lambda folder: measure_expression(folder, setup=setup, work=work, check=check, python=python)


def _kit_command(words: list[str], folder: Path) -> Cost:
    return measure_command([sys.executable, "-m", "npuprof_nb", *words], folder)
