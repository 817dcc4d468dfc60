"""The package as a user installs it, and the tutorials as they are saved."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import REPOSITORY

TUTORIALS = sorted((REPOSITORY / "notebooks").glob("*.ipynb"))
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import npuprof_nb
assert "pandas" not in sys.modules
print(npuprof_nb.__file__, npuprof_nb.sample()._repr_html_())
try:
    npuprof_nb.record().__enter__()
except npuprof_nb.CaptureError as error:
    print(error)
"""


def test_the_wheel_has_its_samples_and_works_without_torch(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(tmp_path / "site"))
    assert "420 kernels" in printed
    assert "Capturing needs torch" in printed


def test_the_tutorials_are_found():
    assert "01_quickstart.ipynb" in [path.name for path in TUTORIALS]


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.name)
def test_tutorials_are_saved_executed(path):
    """nbval never compares a cell that has no execution count."""
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert cells
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
