import json

import pytest

from npuprof_nb.cli import main
from tests.builders import kernel_file

ODD_NAME = "a=b\x1b[2J"


@pytest.fixture
def path(tmp_path):
    """A step of 1,000 us, in which nothing overlaps and nothing waits."""
    rows = [(1, "MatMul", 0, 600), (1, ODD_NAME, 600, 300), (1, "hcom_allReduce", 900, 100)]
    return str(kernel_file(tmp_path / "k.csv", rows))


def test_changes_give_an_estimate(path, capsys):
    assert main(["what-if", path, "--json", "matmul=2x", f"{ODD_NAME}=3", "communication=inf"]) == 0
    estimate = json.loads(capsys.readouterr().out)
    assert (estimate["baseline_us"], estimate["step_us"]) == (1000, 300 + 100)
    assert main(["what-if", path, f"{ODD_NAME}=gone"]) == 0
    text = capsys.readouterr().out
    assert ("would take 700" in text, "\x1b" in text) == (True, False)


def test_without_changes_it_lists_the_critical_path(path, capsys):
    assert main(["what-if", path, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["critical_path"]
    assert [(row["name"], row["kind"], row["total_us"], row["share"]) for row in rows] == [
        ("MatMul", "compute", 600, 0.6),
        (ODD_NAME, "compute", 300, 0.3),
        ("hcom_allReduce", "communication", 100, 0.1),
    ]
    assert main(["what-if", path]) == 0
    text = capsys.readouterr().out
    assert ("Its largest part is compute (90.0%)" in text, "\x1b" in text) == (True, False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["matmul"], "KEY=TIMES"),
        (["matmul=fast"], "a number above 0"),
        (["matmul=0"], "a number above 0"),
        (["matmul=nan"], "a number above 0"),
        (["matmul=2", "matmul=3"], "twice"),
        (["matmull=2"], "Did you mean"),
    ],
)
def test_a_mistake_is_one_line(path, capsys, changes, message):
    assert main(["what-if", path, *changes]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
