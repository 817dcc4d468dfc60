"""Install the kit as users do, in fresh environments without torch, and use it outside the checkout.

One has the wheel on Python 3.10, with the oldest release of each dependency that pyproject.toml allows, and also runs
the analysis tests. The other has the last commit, from a git URL, on Python 3.11 with numpy held at 1.26.

It needs only the standard library, so it can run while .venv is being made. If the variable UV holds the path of uv,
that installs the dependencies, which is much quicker. pip always installs the kit.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
AT_THEIR_OLDEST = ("numpy", "pandas", "pyarrow", "duckdb", "ipython")
TEST_TOOLS = ("pytest", "hypothesis", "filelock")
TESTS = (
    "tests/analysis/advice/test_advice.py",
    "tests/analysis/cluster/test_loading.py",
    "tests/analysis/device",
    "tests/analysis/diff/test_figures.py",
    "tests/analysis/layers/test_inferred_steps.py",
    "tests/analysis/replay/test_what_if.py",
    "tests/analysis/test_causes.py",
    "tests/analysis/watch/test_incidents.py",
    "tests/analysis/watch/test_ranks.py",
    "tests/api/test_select_and_sql.py",
    "tests/model/test_step_trace.py",
    "tests/readers/formats/test_saved.py",
    "tests/readers/test_quick_paths.py",
    "tests/readers/test_real_profiles.py",
    "tests/release/test_stored_files.py",
    "tests/views/widgets/test_timeline.py",
)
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
    """Run a command quietly, or exit with the end of its output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(words)[:300]} failed:\n{done.stdout[-8000:]}")


def make_environment(version: str, folder: Path) -> Path:
    """Make an environment from conda-forge's Python, one on the path or pyenv's, and return its interpreter.

    conda-forge's comes first, since it is built with LTO and PGO, and so is a fifth faster than pyenv's.
    """
    name = f"python{version}"
    commands = [["micromamba", "create", "-y", "-c", "conda-forge", f"python={version}", "pip", "-p"]]
    for python in (name, *Path.home().glob(f".pyenv/versions/{version}.*/bin/{name}")):
        commands.append([str(python), "-m", "venv"])
    for command in commands:
        if shutil.which(command[0]) and subprocess.run([*command, folder], capture_output=True).returncode == 0:
            return folder / "bin" / "python"
    raise SystemExit(f"This check needs {name} on the path, or micromamba to fetch it.")


def install_and_use(python: Path, kit: str | Path, *others: str) -> None:
    """Install the kit and other packages, and then use the kit and its command in an empty folder."""
    with tempfile.TemporaryDirectory() as folder:
        elsewhere = Path(folder)
        if uv := os.environ.get("UV"):
            dependencies = ["--requirements", ROOT / "pyproject.toml", *others]
            run(uv, "pip", "install", "--python", python, *dependencies, cwd=elsewhere)
        run(python, "-m", "pip", "install", "--no-compile", kit, *others, cwd=elsewhere)
        run(python, "-c", USE, cwd=elsewhere)
        run(python.with_name("npuprof"), "report", "p.npuprof", cwd=elsewhere)
        assert (elsewhere / "npuprof_report.html").read_text().count("<img") == 8


def oldest_pins(wheel: Path) -> list[str]:
    """Return ``name==version`` for the lowest release that a wheel allows of each of `AT_THEIR_OLDEST`."""
    (distribution,) = importlib.metadata.distributions(path=[str(wheel)])
    pins = []
    for requirement in distribution.requires or []:
        floor = re.match(r"(?P<name>[\w-]+).*>=(?P<version>[\d.]+)", requirement)
        if floor and floor["name"] in AT_THEIR_OLDEST:
            pins.append(f"{floor['name']}=={floor['version']}")
    assert len(pins) == len(AT_THEIR_OLDEST)
    return pins


def check_the_wheel(scratch: Path) -> None:
    """Use and test the wheel on Python 3.10, with the oldest dependencies."""
    python = make_environment("3.10", scratch / "3.10")
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, ROOT, cwd=scratch)
    (wheel,) = scratch.glob("*.whl")
    pins = oldest_pins(wheel)
    install_and_use(python, wheel, *pins, *TEST_TOOLS)
    run(python, "-m", "pytest", "-q", "--basetemp", scratch / "tests", "-k", WITHOUT_TORCH, *TESTS, cwd=ROOT)
    print(f"Python 3.10: the wheel works, and the analysis tests pass with {', '.join(pins)}.", flush=True)


def check_the_last_commit(scratch: Path) -> None:
    """Use the last commit, or the folder where it is no clone, on Python 3.11 with numpy 1.26."""
    source = str(ROOT)
    if (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    install_and_use(make_environment("3.11", scratch / "3.11"), source, "numpy==1.26.*")
    print("Python 3.11: the last commit works with numpy 1.26.", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        check_the_wheel(scratch)
        check_the_last_commit(scratch)


if __name__ == "__main__":
    main()
