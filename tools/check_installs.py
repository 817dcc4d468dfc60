"""Install the kit as users do, in fresh environments without torch, and use it outside the checkout.

One has the wheel on Python 3.10, with the oldest release of each dependency that pyproject.toml allows, and also runs
the analysis tests. The other has the last commit, from a git URL, on Python 3.11 with numpy held at 1.26.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import requires
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
AT_THEIR_OLDEST = ("numpy", "pandas", "pyarrow", "duckdb", "ipython")
TEST_TOOLS = ("pytest", "pytest-xdist", "hypothesis", "filelock")
TESTS = [
    *("analysis/advice", "analysis/device", "analysis/test_causes.py", "analysis/cluster/test_loading.py"),
    *("analysis/diff/test_figures.py", "analysis/diff/test_real.py", "api/test_select_and_sql.py"),
    *("model/test_step_trace.py", "readers/formats/test_saved.py", "readers/test_quick_paths.py"),
    *("readers/test_real_profiles.py", "release/test_stored_files.py", "views/widgets/test_timeline.py"),
]
WITHOUT_TORCH = "not in_the_wheel"
USE = """
import importlib.util, pathlib, sys
import npuprof_nb
from IPython.core.interactiveshell import InteractiveShell

assert importlib.util.find_spec("torch") is None and npuprof_nb.__file__.startswith(sys.prefix)
InteractiveShell.instance().run_line_magic("load_ext", "npuprof_nb")
p = npuprof_nb.load(npuprof_nb.sample().save("p.npuprof"))
assert len(p.kernels) == 420 and "misaligned_matmul" in p.advise()["rule"].tolist()
d = npuprof_nb.diff(p, npuprof_nb.sample("transformer-gpu"))
assert d.modules["path"][0] == "Transformer/Linear" and d.to_excel("d.xlsx").stat().st_size
assert sorted(npuprof_nb.sample_cluster().stragglers()["rank"]) == [2, 13]
assert p.timeline().widget.scene["lanes"] and len(p.explore().table) == 3
"""


def run(*command: object, cwd: Path) -> None:
    done = subprocess.run(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))[:300]} failed:\n{done.stdout[-8000:]}")


def environment(version: str, folder: Path) -> Path:
    """From a Python on the path or of pyenv's, or else from conda-forge."""
    name = f"python{version}"
    for python in (shutil.which(name), *Path.home().glob(f".pyenv/versions/{version}.*/bin/{name}")):
        if python and not subprocess.run([python, "-m", "venv", folder], capture_output=True).returncode:
            return folder / "bin" / "python"
    if not shutil.which("micromamba"):
        raise SystemExit(f"This check needs {name} on the path, or micromamba to fetch it.")
    run("micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", f"python={version}", "pip", cwd=ROOT)
    return folder / "bin" / "python"


def install_and_use(version: str, scratch: Path, *packages: object) -> Path:
    python, elsewhere = environment(version, scratch / version), scratch / f"work-{version}"
    elsewhere.mkdir()
    run(python, "-m", "pip", "install", "--no-compile", *packages, cwd=elsewhere)
    run(python, "-c", USE, cwd=elsewhere)
    run(python.with_name("npuprof"), "report", "p.npuprof", cwd=elsewhere)
    assert (elsewhere / "npuprof_report.html").read_text().count("<img") == 6
    print(f"Python {version}: installed and used.", flush=True)
    return python


def oldest(scratch: Path) -> None:
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=ROOT)
    floors = (re.match(r"([\w-]+).*>=([\d.]+)", line) for line in requires("npuprof-nb") or [])
    pins = [f"{floor[1]}=={floor[2]}" for floor in floors if floor and floor[1] in AT_THEIR_OLDEST]
    assert len(pins) == len(AT_THEIR_OLDEST)
    python = install_and_use("3.10", scratch, *scratch.glob("*.whl"), *pins, *TEST_TOOLS)
    run(
        python,
        "-m",
        "pytest",
        "-q",
        "--numprocesses",
        "2",
        "-k",
        WITHOUT_TORCH,
        *(f"tests/{each}" for each in TESTS),
        cwd=ROOT,
    )
    print(f"Python 3.10: the analysis tests pass with {', '.join(pins)}.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        scratch = Path(folder).resolve()
        source = f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else ROOT
        old = pool.submit(oldest, scratch)
        install_and_use("3.11", scratch, source, "numpy==1.26.*")
        old.result()


if __name__ == "__main__":
    main()
