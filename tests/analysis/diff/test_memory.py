import json

import pytest

import npuprof_nb
from npuprof_nb.analysis.diff.lines import Line, shared_names
from npuprof_nb.cli import main
from tests.builders import cells
from tests.snapshots import MIB, Allocator, write_snapshot


def lines(frame, text):
    """Read ``3:mm:8 5:add:2`` as line 3, on which mm allocates a size of 8, and so on."""
    words = (word.split(":") for word in text.split())
    return [Line(frame.format(number), frozenset([work]), frozenset([int(size)])) for number, work, size in words]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        pytest.param("4:a:2 5:a:4", "4:a:1 5:a:2", "4 5", id="twice the batch"),
        pytest.param("7:a:2 9:b:4", "4:a:1 6:b:2", "7 9", id="moved, and twice the batch"),
        pytest.param("4:a:9 5:a:1 6:a:2", "4:a:1 5:a:2", "5 6", id="a line added"),
        pytest.param("4:a:2", "4:a:1 5:a:2", "apart 4", id="a line removed"),
        pytest.param("4:a:2 5:a:1", "4:a:1 5:a:2", "5 4", id="swapped"),
        pytest.param("4:a:1 5:c:2 6:b:3", "4:a:1 5:d:7 6:b:3", "4 5 6", id="changed in place"),
        pytest.param("4:a:1 5:a:1 6:a:1", "4:a:1 5:a:1", "all all", id="one of three alike is new"),
        pytest.param("4:a:3 5:a:5 6:a:7 8:b:4", "4:a:1 5:a:2 7:b:2", "other other 8", id="added, with other sizes"),
        pytest.param("4:b:2 5:c:3", "4:a:1 5:b:2", "all all", id="the same numbers for other lines"),
    ],
)
def test_a_line_pairs_only_where_that_is_sure(ours, theirs, expected):
    _, names = shared_names(lines("/a/t.py({}): f", ours), lines("/b/t.py({}): f", theirs))
    found = [
        "apart" if name.startswith("/b") else name.partition("(")[2].split()[0].strip("):") for name in names.values()
    ]
    assert found == expected.split()


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (["cell 7, line {}"], ["cell 3, line {}"], [0]),
        (["cell 7, line {}: f", "cell 8, line {}: g"], ["cell 8, line {}: f"], [0]),
        (["/tmp/ipykernel_1/22.py({}): f"], ["cell 3, line {}: f"], [0]),
        (["/a/x/m.py({}): f", "/a/y/m.py({}): f"], [r"C:\b\y\m.py({}): f", r"C:\b\z\m.py({}): f"], [1, None]),
        (["models/llama/m.py({}): f"], ["models/qwen/m.py({}): f"], [None]),
        (["/a/t.py({}): f"], ["/a/t.py({}): g"], [None]),
    ],
)
def test_a_function_meets_itself_in_another_folder_or_cell(ours, theirs, expected):
    sides = [[line for frame in frames for line in lines(frame, "2:a:1")] for frames in (ours, theirs)]
    our_names, their_names = (list(names.values()) for names in shared_names(*sides))
    assert [our_names.index(name) if name in our_names else None for name in their_names] == expected


@pytest.fixture
def pair(tmp_path):
    """The paths of a snapshot and of its baseline, whose line 4 is gone, and whose other lines have moved up."""
    paths = []
    for user, sizes in {"ann": [2, 3], "bob": [8, 2, 3]}.items():
        card = Allocator()
        blocks = [card.alloc(size * MIB, f"/home/{user}/t.py({4 + row}): f") for row, size in enumerate(sizes)]
        card.free(blocks[0])
        paths.append(str(write_snapshot(tmp_path / f"{len(paths)}.pickle", card)))
    return paths


def test_two_snapshots_are_compared_by_memory_alone(pair):
    d = npuprof_nb.diff(*pair)
    assert cells(d.memory, "scope", "name", "size_bytes", "baseline_size_bytes") == [
        ["overall", "peak allocated", 5 * MIB, 13 * MIB],
        ["overall", "peak reserved", 6 * MIB, 14 * MIB],
        ["source", "/home/bob/t.py(4): f", None, 8 * MIB],
        ["source", "/home/ann/t.py(5): f", 3 * MIB, 3 * MIB],
        ["source", "/home/ann/t.py(4): f", 2 * MIB, 2 * MIB],
        ["role", "other", 5 * MIB, 13 * MIB],
    ]
    assert d.to_dict()["verdict"] == (
        "Allocated memory peaks 8.0 MiB lower than in the baseline: 5.0 MiB against 13.0 MiB. "
        "8.0 MiB less are held by /home/bob/t.py(4): f."
    )
    assert [bar.get_width() for bar in d.plot.memory().patches] == [0, 3, 2, 8, 3, 2]
    for table in ("overall", "modules", "operators", "communication", "serving", "layers"):
        with pytest.raises(npuprof_nb.MissingDataError, match="Only memory"):
            getattr(d, table)


def test_the_command_writes_its_files_and_its_gate_refuses(pair, tmp_path, capsys):
    flags = ["--output_path", str(tmp_path), "--html", "--redact", "--json", "--max-slowdown", "5%"]
    assert main(["diff", *pair, *flags]) == 1
    printed = capsys.readouterr()
    [data] = json.loads(printed.out)["ranks"]
    assert (data["regression"], data["overall"], data["memory"][0]["delta_bytes"]) == (True, None, -8 * MIB)
    assert "snapshots of memory, which have no times" in printed.err
    report = (tmp_path / "compare_profile_report_0.html").read_text(encoding="utf-8")
    assert ".../t.py(4): f (in the baseline)" in report
    assert "/home" not in report


def test_a_snapshot_against_a_profilers_records_is_doubtful(pair):
    d = npuprof_nb.diff(pair[0], npuprof_nb.sample())
    assert "sizes_differ" in [note.code for note in d.notes]
    assert d.to_dict()["confidence"] == "doubtful"
    totals = d.memory.groupby("scope")["delta_bytes"].sum()
    assert totals["source"] == totals["role"] == d.memory["delta_bytes"][0]
    assert "no verdict" in repr(npuprof_nb.diff(pair[0], npuprof_nb.sample("transformer-l0")))


def test_the_real_snapshots_differ_by_the_leaking_line(real):
    memory = npuprof_nb.diff(real / "snapshots/expandable.pickle", real / "snapshots/whole-history.pickle").memory
    own = memory[memory["name"].str.endswith("train_one_step")]
    changes = dict(zip(own["name"].str.extract(r"\((\d+)\)")[0], own["delta_bytes"], strict=True))
    assert changes == {"12": 597_327_488 - 471_498_368, "14": 0, "15": 0, "17": 0, "18": 0}
