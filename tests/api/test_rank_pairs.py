"""In every job here, rank N computes for 100 x (N + 1) us a step."""

import json
import shutil

import pytest

from npuprof_nb.api.rank_pairs import pair_ranks
from npuprof_nb.cli import main
from tests.builders import kineto_file, launched, span


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job(folder, ranks, empty=()):
    folder.mkdir()
    for rank in ranks:
        events = [span("user_annotation", "ProfilerStep#1", 0, 100 * rank + 120)]
        events += launched("gemm", 1, 10, 100 * (rank + 1), 1)
        kineto_file(folder / f"rank{rank}.json", events, distributedInfo={"rank": rank})
    for rank in empty:
        (folder / f"rank{rank}.json").touch()
    return str(folder)


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs", "gaps"),
    [
        ([1, 2], [0, 1, 2], [(1, 1), (2, 2)], ["The profile has no counterpart of the baseline's rank 0."]),
        ([0, 1, 2], [2], [(2, 2)], []),
        ([0, 1], [4, 5], [(0, 4), (1, 5)], []),
        ([0], [4, 5], [(0, 4)], ["The profile has no counterpart of the baseline's rank 5."]),
    ],
)
def test_ranks_pair_by_number_and_else_in_order(tmp_path, ours, theirs, pairs, gaps):
    pairing = pair_ranks(job(tmp_path / "a", ours), job(tmp_path / "b", theirs), None, None, None)
    assert [(one.number, other.number) for one, other in pairing.pairs] == pairs
    assert pairing.gaps == gaps


def test_an_unreadable_rank_is_a_gap_on_either_side_and_in_an_archive(tmp_path):
    whole = job(tmp_path / "whole", [0, 1])
    packed = shutil.make_archive("packed", "zip", job(tmp_path / "damaged", [0], empty=[1]))
    assert pair_ranks(packed, whole, None, None, None).gaps == ["The profile's rank 1 cannot be read."]
    assert pair_ranks(whole, packed, None, None, None).gaps == ["The baseline's rank 1 cannot be read."]


def test_a_limit_fails_on_a_rank_that_was_not_compared(tmp_path, capsys):
    words = ["diff", job(tmp_path / "a", [1]), job(tmp_path / "b", [0, 1]), "--json"]
    assert main([*words, "--max-slowdown", "5%"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert [(pair["rank"], pair["ratio"], pair["regression"]) for pair in printed["ranks"]] == [(1, 1, False)]
    assert "baseline's rank 0" in printed["incomplete"]
    assert main([*words, "--max-slowdown", "5%", "--rank", "1"]) == 0
    assert main(words) == 0
