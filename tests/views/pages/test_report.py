import json
import re

import nbformat
import pytest

import npuprof_nb
from npuprof_nb.cli import main
from tests.builders import kernel_file
from tests.samples import shared_sample


def headings(file):
    return [text.partition(" (")[0] for text in re.findall(r"<h[12]>(.*?)</h", file.read_text())]


def test_the_verdict_comes_first_and_the_capture_last(tmp_path):
    profile = shared_sample()
    found = headings(profile.report(tmp_path / "r.html"))
    assert found[:4] == [profile.to_dict()["verdict"], "Findings", "Plots", "Hotspots"]
    assert (len(found), found[-2:]) == (16, ["What was checked", "How it was captured"])


def test_the_critical_path_is_per_step_and_only_of_whole_steps(tmp_path):
    profile = npuprof_nb.load(kernel_file(tmp_path / "k.csv", [(1, "<b>", 0, 300), (2, "<b>", 300, 500)]))
    section = profile.report(tmp_path / "r.html").read_text().partition("<h2>Critical path")[2].partition("<h2>")[0]
    assert re.findall(r">([^<]+)</td>", section) == ["&lt;b&gt;", "device", "compute", "400.0", "100.0%"]
    assert "<h2>Critical path" not in profile.select(end_us=400).report(tmp_path / "r.html").read_text()


def test_many_long_names_stay_under_5_mb(tmp_path):
    rows = [(row // 10, f"K{row}" + "x" * 3000, 10 * row, 5) for row in range(4000)]
    report = npuprof_nb.load(kernel_file(tmp_path / "k.csv", rows)).report(tmp_path / "r.html")
    assert report.stat().st_size < 5e6
    assert re.search(r"K\d+x{20}", report.read_text())


@pytest.mark.parametrize(
    ("name", "rank", "figure"),
    [
        ("ascend/alexnet-text-level1", 0, "1,959.1"),
        ("ascend/qwen3-pp2-dp2", 1, "230,903.7"),
        ("kineto/bert-h100.json.gz", None, "307.2"),
    ],
)
def test_real_profiles_show_their_known_values(real_profile, tmp_path, name, rank, figure):
    assert figure in real_profile(name, rank).report(tmp_path / "r.html").read_text()


def test_the_command_writes_an_executed_notebook_and_keeps_edits(sample_copy, tmp_path, capsys):
    folder, target = sample_copy.rename(tmp_path / 'it\'s "odd" {x}'), tmp_path / "analysis.ipynb"
    assert main(["report", str(folder), "-o", str(target), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"file": str(target)}
    cells = [cell for cell in nbformat.read(target, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, 22))
    assert f"load({folder.name!r})" in cells[0].source
    assert "420 kernels" in cells[0].outputs[0].data["text/html"]
    assert sum("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs) == 8
    assert main(["report", str(folder), "-o", str(target)]) == 1
    assert "may hold your edits" in capsys.readouterr().err


def test_the_ending_chooses_what_is_written(sample_copy, tmp_path):
    for name, start in (("r.html", b"<!DOCTYPE"), ("r.npuprof", b"PK"), ("r.json", b'{"npuprof"')):
        assert main(["report", str(sample_copy), "-o", str(tmp_path / name)]) == 0
        assert (tmp_path / name).read_bytes().lstrip().startswith(start)
    assert main(["report", str(sample_copy), "-o", str(tmp_path / "r.pdf")]) == 2
    assert main(["report", str(sample_copy), "-o", str(tmp_path / "r.ipynb"), "--redact"]) == 2


def test_a_servers_report_has_its_structure(tmp_path):
    report = shared_sample("moe-serving").report(tmp_path / "r.html")
    found = headings(report)
    assert found[3:8] == [
        "Serving",
        "Hotspots",
        "Layers in decode steps, slowest first",
        "A typical moe layer, of 5 in decode steps",
        "Experts, most waiting first",
    ]
    assert ("Fusion candidates" in found, "Your ranges" in found) == (True, False)
    assert 'alt="Time by layer in decode steps"' in report.read_text()
