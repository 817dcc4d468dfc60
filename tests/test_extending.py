"""Each example of a change in docs/development.md, applied to a copy of the package and then used."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.builders import LEVEL0_HEADER, kineto_file, launched, record_file, span, write_csv
from tests.conftest import REPOSITORY

GUIDE = (REPOSITORY / "docs/development.md").read_text(encoding="utf-8")


def apply_diff(file, diff):
    text = file.read_text(encoding="utf-8")
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line[0] != "+")
        after = "".join(line[1:] for line in lines if line[0] != "-")
        assert text.count(before) == 1, f"the example no longer fits {file.name}"
        text = text.replace(before, after)
    file.write_text(text, encoding="utf-8")


class Copy:
    """A copy of the package, in a folder that also holds a test's files."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(REPOSITORY / "npuprof_nb", folder / "site/npuprof_nb")

    def apply(self, heading):
        """Make the changes under a heading of the guide, and return the files that they touch."""
        section = GUIDE.split(f"\n### {heading}\n")[1].split("\n##")[0]
        blocks = re.findall(r"```(python|diff)\n(?:#|\+\+\+) npuprof_nb/(\S+)\n(.*?)```", section, re.S)
        for language, name, code in blocks:
            file = self.folder / "site/npuprof_nb" / name
            if language == "diff":
                apply_diff(file, code)
            else:
                with file.open("a", encoding="utf-8") as stream:
                    stream.write(f"\n\n{code}")
        return [name for _, name, _ in blocks]

    def answer(self, script):
        """What a script that uses the changed package leaves in ``answer``."""
        program = f"import json\nfrom npuprof_nb import *\n{script}\nprint(json.dumps(answer))"
        environment = os.environ | {"PYTHONPATH": str(self.folder / "site")}
        printed = subprocess.check_output([sys.executable, "-c", program], cwd=self.folder, env=environment)
        return json.loads(printed)


@pytest.fixture
def package(tmp_path):
    return Copy(tmp_path)


def test_a_format(package, tmp_path):
    assert package.apply("A format") == ["readers/formats/timings.py", "readers/registry.py"]
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a.timings").write_text("# timings\nMatMul 0 3000\nAdd 5000 1000\n")
    split, categories, format = package.answer(
        "p = load(load('runs').save('p.npuprof'))\n"
        "answer = p.to_dict()['split'], p.kernels['category'].tolist(), p.info.format"
    )
    assert (split["computing_us"], split["free_us"]) == (4, 2)
    assert (categories, format) == (["matmul", "elementwise"], "timings")


def test_a_table(package, sample_copy):
    assert package.apply("A table") == ["model/tables.py", "readers/formats/ascend/csv_layouts.py"]
    rows = [["Step Id", "Sensor", "Power(W)"], [6, "board", 300.5], [7, "probe at 10.1.2.3", 310]]
    write_csv(sample_copy / "ASCEND_PROFILER_OUTPUT/power.csv", rows)
    total, (selected,), help_text = package.answer(
        f"p = load({str(sample_copy)!r})\n"
        "shared = load(p.select(steps=7).save('p.npuprof', redact=True))\n"
        "total = p.sql('SELECT sum(watts) FROM power').iloc[0, 0]\n"
        "answer = total, shared.power.to_dict('records'), Profile.power.__doc__"
    )
    assert (total, selected["step"], selected["watts"]) == (610.5, 7, 310)
    assert selected["sensor"].startswith("probe at")
    assert "10.1.2.3" not in selected["sensor"]
    assert "step, sensor, watts" in help_text


def test_a_rule(package, tmp_path):
    assert package.apply("A rule") == ["analysis/advice/kernels.py"]
    rows = [["a", "MatMul", "AI_CORE", 0, 700, 0, 20], ["b", "Sort", "AI_VECTOR_CORE", 700, 300, 0, 40]]
    write_csv(tmp_path / "kernel_details.csv", [LEVEL0_HEADER, *rows])
    at_stake = package.answer("answer = load('kernel_details.csv').advise().set_index('rule')['at_stake_us'].to_dict()")
    assert at_stake["sorting"] == 300


def test_a_kernel_family_and_a_chip(package, tmp_path):
    assert package.apply("A kernel family or a chip") == ["model/families.py", "model/chips.py"]
    shapes = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["c10::Half", "c10::Half"]}
    events = [span("cpu_op", "aten::mm", 0, 5, **shapes), *launched("gemm", 1, 10, 40, 1)]
    events += launched("regular_fft", 20, 50, 7, 2)
    kineto_file(tmp_path / "t.json", events, deviceProperties=[{"id": 0, "name": "Example 9000"}])
    answer = package.answer(
        "p = load('t.json')\nanswer = p.hotspots(category='fourier')['total_us'].sum(), p.efficiency()['peak_share'][0]"
    )
    assert answer == [7, pytest.approx(0.5)]  # 2e9 FLOP in 40 us are 50 TFLOP/s.


def test_a_backend(package, tmp_path):
    assert package.apply("A backend") == ["capture/backends/example.py"]
    # Rows of 1,000 halves are 2,000 bytes: a multiple of a GPU's 16, but not of this backend's 64.
    shapes = {"Input Dims": [[1024, 1000], [1000, 1024]], "Input type": ["c10::Half", "c10::Half"]}
    for backend in ("example", "cuda"):
        events = [span("cpu_op", "aten::mm", 0, 5, **shapes), *launched("gemm", 1, 10, 400, 1)]
        kineto_file(tmp_path / backend / "trace.json", events)
        record_file(tmp_path / backend, backend=backend, level="L1")
    captured, rules = package.answer(
        "import torch\ntorch.example = 'present'\n"
        "with record(level='L1', dir='runs') as prof:\n    torch.ones(4).sum()\n"
        "rules = {name: load(name).advise()['rule'].tolist() for name in ('example', 'cuda')}\n"
        "answer = [prof.result.info.backend, prof.result.info.device], rules"
    )
    assert captured == ["example", "Example 9000"]
    assert "misaligned_matmul" in set(rules["example"]) - set(rules["cuda"])
