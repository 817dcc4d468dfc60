"""The tutorials, with the setting in their first cell changed to a real profile.

Cells tagged ``toy-model`` capture a model of their own and do not depend on the setting, so only nbval runs them.
"""

import re
import tempfile

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.conftest import REPOSITORY

pytestmark = [
    pytest.mark.usefixtures("real_profile"),
    pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive"),
]

TUTORIALS = REPOSITORY / "notebooks"
SETTING = re.compile(r"^([A-Z_]+) = None", re.MULTILINE)
PANDAS_OPTIONS = ["display.max_colwidth", "display.float_format"]

ALEXNET = "ascend/alexnet-text-level1/rank0_ascend_pt"
WITHOUT_SHAPES = "ascend/trace-2024"
WITHOUT_HOST = "ascend/qwen3-pp2-dp2/rank_0_ascend_pt"
WITHOUT_KERNELS = "ascend/qwen3-pp2-dp2/rank_1_ascend_pt"
WITHOUT_GAPS = "ascend/msprof-matmul"
BERT_H100 = "kineto/bert-h100.json.gz"
BERT_MI300 = "kineto/bert-mi300.json.gz"
VLLM = "kineto/serving/vllm-piecewise.json.gz"
SGLANG = "kineto/serving/sglang-qwen3-prefill.json.gz"

# A tutorial, its settings, and a text that its outputs have only if they are of that profile.
RUNS = [
    ("01_quickstart", {"PROFILE": ALEXNET}, "191 kernels"),
    ("01_quickstart", {"PROFILE": BERT_H100}, "60 kernels"),
    ("01_quickstart", {"PROFILE": WITHOUT_KERNELS}, "holds no kernels"),
    ("06_hotspots", {"PROFILE": ALEXNET}, "ForeachAddList"),
    ("06_hotspots", {"PROFILE": WITHOUT_SHAPES}, "neither shapes nor counters"),
    ("06_hotspots", {"PROFILE": WITHOUT_KERNELS}, "holds no kernels"),
    ("07_idle_device", {"PROFILE": BERT_H100}, "modeling_bert.py"),
    ("07_idle_device", {"PROFILE": WITHOUT_HOST}, "holds no host operators"),
    ("07_idle_device", {"PROFILE": WITHOUT_KERNELS}, "holds no kernels"),
    ("09_many_ranks", {"JOB": "ascend/qwen3-pp2-dp2"}, "4 ranks"),
    ("09_many_ranks", {"JOB": "ascend/cluster-analysis-output"}, "cannot be replayed"),
    ("09_many_ranks", {"JOB": "kineto/dlrm-8-ranks.tar.gz"}, "look at rank 7"),
    ("10_explore_and_share", {"PROFILE": "ascend/mlp-cann9"}, "MatMulV2"),
    ("10_explore_and_share", {"PROFILE": WITHOUT_KERNELS}, "holds no kernels"),
    ("11_serving", {"PROFILE": VLLM}, "413 kernels"),
    ("11_serving", {"PROFILE": SGLANG, "BASELINE": VLLM}, "527 kernels"),
    ("12_predict_the_gain", {"PROFILE": ALEXNET}, "late launch"),
    ("12_predict_the_gain", {"PROFILE": WITHOUT_GAPS}, "nothing changed"),
    ("12_predict_the_gain", {"PROFILE": WITHOUT_KERNELS}, "holds no kernels"),
    ("npu_gpu_module_diff", {"NPU_PATH": BERT_MI300, "GPU_PATH": BERT_H100}, "BertLMHeadModel"),
    ("npu_gpu_module_diff", {"NPU_PATH": SGLANG, "GPU_PATH": VLLM}, "No steps are compared"),
]


def code_cells(tutorial):
    cells = nbformat.read(TUTORIALS / f"{tutorial}.ipynb", as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    return [cell.source for cell in code if "toy-model" not in cell.metadata.get("tags", [])]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """A fresh shell, whose files, figures and settings of pandas do not outlive the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    options = {name: pd.get_option(name) for name in PANDAS_OPTIONS}
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    yield shell
    shell.reset(new_session=False)
    shell.restore_sys_module_state()
    plt.close("all")
    for name, value in options.items():
        pd.set_option(name, value)


@pytest.mark.parametrize(("tutorial", "settings", "expected"), RUNS, ids=[f"{run[0]}: {run[2]}" for run in RUNS])
def test_every_cell_runs_on_a_real_profile(tutorial, settings, expected, real, shell, capsys):
    first, *rest = code_cells(tutorial)
    for name, path in settings.items():
        assert name in SETTING.findall(first)
        first = first.replace(f"{name} = None", f"{name} = {str(real / path)!r}")

    for cell in [first, *rest]:
        shell.run_cell(cell).raise_error()

    shown = capsys.readouterr().out
    assert expected in " ".join(shown.split())
    assert "Simulated" not in shown
    assert "Traceback" not in shown  # IPython only prints the error of an object that fails to display.


def test_each_tutorial_that_reads_a_sample_is_run():
    tutorials = [path.stem for path in TUTORIALS.glob("*.ipynb")]
    with_a_sample = {name for name in tutorials if "npuprof_nb.sample" in "".join(code_cells(name))}
    assert with_a_sample == {tutorial for tutorial, _, _ in RUNS}
