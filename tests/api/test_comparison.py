"""`compare` and ``npuprof compare``."""

import json
import zipfile

import pytest

from npuprof_nb import MissingDataError, OptionError, ReadError, compare
from npuprof_nb.cli import main
from tests.analysis.diff.models import M, kineto, nsight, op
from tests.analysis.diff.test_drift import drawn
from tests.builders import cells, kernel_file
from tests.snapshots import MIB, Allocator, write_snapshot

MARKUP = "<i>$x^$</i>"


def one_matmul(path, us):
    return kernel_file(path, [(1, "MatMul_1", 0, us)])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Kernels follow each other after 2 us. Net's two modules take 30 and 10 us in the baseline.

    The first of several steps waits for earlier work, and so is not in the means.
    """
    folder = tmp_path_factory.mktemp("profiles")
    return compare(
        {
            "path": kineto(folder / "a.json", *[[M("Net", M("RMSNorm", 30), M("Head", 10))]] * 2),
            MARKUP: kineto(folder / "b.json", *[[M("Net", M("AscendRMSNorm", 15), M("Extra", 5))]] * 3),
            "=1+1": kineto(folder / "c.json", [op(60)]),
            "unmarked": nsight(folder / "d.sqlite", [M("Net", M("RMSNorm", 90))]),
        }
    )


def test_figures_are_per_step_and_a_whole_capture_has_no_ratio(mixed):
    table = mixed.overall
    assert cells(table, "name", "steps", "computing_us") == [
        ["path", 1, 40],
        [MARKUP, 2, 20],
        ["=1+1", 1, 60],
        ["unmarked", None, 90],
    ]
    assert cells(table.head(2), "step_us", "ratio") == [[44, 1], [24, pytest.approx(24 / 44)]]
    assert cells(table.tail(1), "ratio", "delta_us") == [[None, None]]
    assert cells(mixed.categories, "time_us", "ratio") == [[40, 1], [20, 0.5], [60, 1.5], [90, None]]


def test_modules_line_up_and_what_is_unknown_is_na(mixed):
    def of(path):
        return cells(mixed.modules.query("path == @path"), "own_path", "self_us", "ratio", "delta_us")

    unknown = [None] * 4
    assert of("Net/RMSNorm") == [
        ["Net/RMSNorm", 30, 1, 0],
        ["Net/AscendRMSNorm", 15, 0.5, -15],
        unknown,
        ["Net/RMSNorm", 90, None, None],
    ]
    assert of("Net/Head")[:2] == [["Net/Head", 10, 1, 0], [None, None, None, -10]]
    assert of("Net/Extra")[:3] == [unknown, ["Net/Extra", 5, None, 5], unknown]
    about = {(note.code, note.partition(":")[0]) for note in mixed.notes}
    assert {("not_compared", "=1+1"), ("steps_unknown", "unmarked")} <= about


def test_names_stay_text_in_every_view(mixed, tmp_path):
    for html in (mixed._repr_html_(), mixed.report(tmp_path / "c.html").read_text()):
        assert "&lt;i&gt;$x^$" in html
        assert "<i>$" not in html
    with zipfile.ZipFile(mixed.to_excel(tmp_path / "c.xlsx")) as book:
        texts = book.read("xl/sharedStrings.xml").decode()
        assert not any(b"<f>" in book.read(name) for name in book.namelist())
    assert all(f"<t>{text}</t>" in texts for text in ("=1+1", "=1+1 self_us", "path", "path self_us"))


def test_a_profile_that_moved_alike_is_named_without_a_cause():
    c = compare({"before": drawn(), "idle": drawn(0.5, gap=5)})
    assert cells(c.overall, "moved_alike", "confidence") == [[None, "sure"], [True, "doubtful"]]
    data = c.to_dict()
    assert "In idle the same work moved alike. Two separate captures cannot tell a drift" in data["verdict"]
    assert "0.50 times as long" in data["profiles"][1]["verdict"]
    assert "cause" not in data["profiles"][1]["verdict"]
    with pytest.raises(MissingDataError, match="--modules"):
        _ = c.modules


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a/k.csv", "b/k.csv"], ["a", "b"]),
        (["a/k.csv", "b/k.csv", "b/other.csv"], ["a/k", "b/k", "other"]),
        (["k.csv", "k.csv"], ["k", "k #2"]),
    ],
)
def test_paths_are_named_apart(tmp_path, files, names):
    c = compare([one_matmul(tmp_path / file, 10) for file in files])
    assert [each.name for each in c._profiles] == names


def test_bad_input_says_which_entry(tmp_path):
    good = one_matmul(tmp_path / "a.csv", 10)
    with pytest.raises(ReadError, match=r"Entry 'after': .*nowhere does not exist"):
        compare({"before": good, "after": tmp_path / "nowhere"})
    for profiles, options, message in [
        ({}, {}, "nothing to compare"),
        (str(good), {}, "takes a list"),
        ({1: good}, {}, "name must be a text"),
        ([good, 5], {}, "Entry 'number 2'"),
        ({"before": good}, {"steps": {"befor": 2}}, "Did you mean before"),
        ({"before": good}, {"steps": {"before": 2}}, "Entry 'before': .* 1 marked step"),
        ([good], {"aliases": {"A": "B"}}, "fits no profile"),
    ]:
        with pytest.raises(OptionError, match=message):
            compare(profiles, **options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    one_matmul(tmp_path / "a.csv", 40)
    one_matmul(tmp_path / "lr=0.1.csv", 10)
    assert main(["compare", "old=a.csv", "lr=0.1.csv", "--output-path", "out", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [(row["name"], row["step_us"], row["ratio"]) for row in data["overall"]] == [
        ("old", 40, 1),
        ("lr=0.1", 10, 0.25),
    ]
    assert data["files"] == ["out/comparison.xlsx"]
    assert main(["compare", "x=a.csv", "x=a.csv"]) == 2
    assert "Two profiles are named 'x'" in capsys.readouterr().err


def test_snapshots_are_compared_by_their_peaks(tmp_path):
    paths = {}
    for name, mebibytes in {"old": 8, "new": 2, "big": 12}.items():
        card = Allocator()
        card.alloc(mebibytes * MIB, "t.py(4): f")
        paths[name] = write_snapshot(tmp_path / f"{name}.pickle", card)
    c = compare(paths | {"timed": one_matmul(tmp_path / "kernel_details.csv", 5)})
    data = c.to_dict()
    assert data["verdict"].startswith("Allocated memory peaks lowest in new, at 2.0 MiB, and highest in big, at 12.0")
    assert [row["ratio"] for row in data["memory"]] == [1, 0.25, 1.5, None]
    assert (data["confidence"], [note.code for note in c.notes]) == ("doubtful", ["not_compared"])
    assert "-6.0 MiB" in repr(c)
    assert "+4.0 MiB" in c.report(tmp_path / "c.html").read_text(encoding="utf-8")
    with pytest.raises(MissingDataError, match="no step to draw"):
        c.plot()
