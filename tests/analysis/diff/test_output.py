import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from npuprof_nb import WriteError, diff
from npuprof_nb.cli import main
from tests import kernel
from tests.analysis.diff.models import M, ascend, nsight, op
from tests.analysis.diff.test_modules import GPU, NPU
from tests.samples import shared_sample

OF_OPERATOR = "Op Name|Op Count|Kernel List|Total Kernel Duration(us)|Total Kernel Duration(%)|Avg Kernel Duration(us)"
COLUMNS = [
    *("(GPU) Parent Module", "(GPU) Module", "(NPU) Parent Module", "(NPU) Module", "Match Type"),
    *(f"({side}) {name}" for side in ("GPU", "NPU") for name in OF_OPERATOR.split("|")),
    *("(NPU/GPU) Module Time Ratio", "(NPU-GPU,us) Module Time Diff"),
]


def first_sheet(path):
    return CalamineWorkbook.from_path(str(path)).get_sheet_by_index(0).to_python()


@pytest.fixture
def two_ranks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ascend(tmp_path / "npu", NPU, 0)
    ascend(tmp_path / "npu", GPU, 1)
    nsight(tmp_path / "gpu.sqlite", GPU, GPU)
    return tmp_path


def test_the_first_sheet_has_the_vendors_columns(traced, tmp_path):
    cast_and_multiply = op(10, 90, name="aclnnMatmul", kernel="MatMul")
    ours = [M("Net", M("Linear", cast_and_multiply, cast_and_multiply), M("=Extra", op(50, name="=1+1", kernel="@k")))]
    path = diff(traced(ours), traced([M("Net", M("Linear", 40, 40))])).to_excel(tmp_path / "new" / "d.xlsx")
    assert first_sheet(path) == [
        COLUMNS,
        [
            "Net",
            "Linear",
            "Net",
            "Linear",
            "rule",
            "aten::mm",
            2,
            "gemm",
            80,
            100,
            40,
            "aclnnMatmul",
            2,
            "MatMul1, MatMul",
            200,
            80,
            100,
            2.5,
            120,
        ],
        ["", "", "Net", "=Extra", "none", *[""] * 6, "=1+1", 1, "@k", 50, 20, 50, "", 50],
    ]
    with zipfile.ZipFile(path) as book:
        assert not any(b"<f>" in book.read(name) for name in book.namelist())


def test_names_stay_text_in_html(traced, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    d = diff(traced([M(name, op(9, name=name, kernel=name))]), traced([M(name, 5)]))
    for html in (d._repr_html_(), d.report(tmp_path / "d.html").read_text()):
        assert "<img src=x" not in html
        assert "&lt;img src=x" in html
        assert "<details" in html


def test_a_failed_write_names_the_file(traced, tmp_path):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(WriteError, match=r"d\.xlsx cannot be written"):
        diff(traced(NPU), traced(GPU)).to_excel(tmp_path / "file" / "d.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_the_plot_shows_both_sides(traced):
    ax = diff(traced(NPU), traced(GPU)).plot.modules(top=2)
    assert [bar.get_width() for bar in ax.patches] == [400, 300, 200, 400]


def test_the_command_takes_the_vendors_flags(two_ranks):
    flags = "--profiling_path npu --baseline_profiling_path gpu.sqlite --output_path out --export_type db"
    assert main(["diff", *flags.split(), "--fuzzy_threshold", "0.9", "--dump_intermediate_results"]) == 0
    names = [
        "compare_profile_report_{}.xlsx",
        "compare_profile_report_{}.db",
        "npu_report_{}.xlsx",
        "gpu_report_{}.xlsx",
    ]
    assert {path.name for path in (two_ranks / "out").iterdir()} == {
        name.format(rank) for name in names for rank in (0, 1)
    }
    assert [row[-2] for row in first_sheet("out/compare_profile_report_0.xlsx")[1:]] == [2, 0.75, 1.5]
    assert [row[-2] for row in first_sheet("out/compare_profile_report_1.xlsx")[1:]] == [1, 1, 1]
    assert [row[5] for row in first_sheet("out/gpu_report_0.xlsx")[1:]] == [400, 200, 20]
    with closing(sqlite3.connect("out/compare_profile_report_0.db")) as connection:
        assert pd.read_sql("SELECT sum(delta_us) AS us FROM modules", connection)["us"].item() == 110


def test_the_command_fails_on_a_regression_and_still_writes(two_ranks, capsys):
    assert main(["diff", "npu", "gpu.sqlite", "--max-slowdown", "0.05", "--json"]) == 1
    printed = capsys.readouterr()
    assert [(each["rank"], each["regression"], each["delta_us"]) for each in json.loads(printed.out)["ranks"]] == [
        (0, True, 110),
        (1, False, 0),
    ]
    assert "rank 0" in printed.err
    assert len(list(two_ranks.glob("*.xlsx"))) == 2
    assert main(["diff", "npu", "gpu.sqlite", "--max-slowdown", "0.05", "--rank", "1"]) == 0
    assert main(["diff", "npu"]) == 2


def test_a_capture_without_a_rank_against_several(two_ranks, capsys):
    assert main(["diff", str(ascend(two_ranks / "alone", NPU, None)), "gpu.sqlite", "--html"]) == 0
    assert sorted(path.name for path in two_ranks.glob("compare*")) == [
        "compare_profile_report_0.html",
        "compare_profile_report_0.xlsx",
    ]
    assert "no counterpart of the baseline's rank 1" in capsys.readouterr().err


def test_the_magic_takes_paths_and_variables(two_ranks):
    with kernel.started(two_ranks) as shell:
        reply = shell.ok("gpu = npuprof_nb.load('gpu.sqlite', rank=0)\n%npu_diff npu gpu --rank 0 -o d")
        assert "Qwen2Attention/Linear, +200.0 us" in reply.displays[0]["text/html"]
        assert shell.value("d.modules['ratio'].tolist()[:3]") == [2, 0.75, 1.5]
        assert shell.run("%npu_diff npu gpu.sqlite --max-slowdown 0.01").error == "RegressionError"
    assert (two_ranks / "compare_profile_report_1.xlsx").is_file()


def test_the_simulated_pair_shows_what_was_planted():
    d = diff(shared_sample(), shared_sample("transformer-gpu"))
    assert repr(d).startswith("Simulated data")
    assert (
        d.modules["path"][:5].tolist()
        == ["Transformer/Linear"] * 2 + ["(outside modules)"] + ["Transformer/Block/RMSNorm"] * 2
    )
    assert d.layers["count"].tolist() == [9, 1, 1, 1, 9, 1, 1, 1]
    assert d.layers["baseline_count"].tolist() == [2, 1, 1, 1, 2, 1, 1, 1]
    assert {(row["kind"], row["baseline_kind"]) for row in d.to_dict()["other_layers"]} == {("dense backward",) * 2}


def test_ranks_pair_from_an_archive_too(two_ranks):
    packed = shutil.make_archive("packed", "gztar", two_ranks / "npu")
    assert main(["diff", packed, "gpu.sqlite"]) == 0
    assert sorted(path.name for path in two_ranks.glob("*.xlsx")) == [
        f"compare_profile_report_{n}.xlsx" for n in (0, 1)
    ]
