"""A profile's summary, audit and estimate in Chinese: other words for the same figures."""

import pytest

import npuprof_nb
from npuprof_nb.errors import MissingDataError
from npuprof_nb.model.units import ranks_in_words
from tests.languages import english_in

FIGURES = ("bound", "confidence", "per", "kernels", "split", "utilization", "layers", "steps", "hotspots")


@pytest.fixture
def chinese(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")


@pytest.mark.parametrize("sample", ["transformer", "transformer-l0", "moe-serving"])
def test_a_living_profile_changes_its_words_and_keeps_its_figures(sample, monkeypatch):
    profile = npuprof_nb.sample(sample)
    english, codes = profile.to_dict(), [note.code for note in profile.notes]
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    translated = profile.to_dict()

    assert "step 的瓶颈是" in translated["verdict"]
    assert english_in("\n".join([*npuprof_nb.sample(sample).notes, *profile.audit()["detail"]])) == []
    assert [translated[key] for key in FIGURES] == [english[key] for key in FIGURES]
    assert [note.code for note in profile.notes] == codes
    assert profile.audit()["status"].tolist() == [row["status"] for row in english["audit"]]


def test_missing_data_is_named_with_its_remedy(chinese):
    with pytest.raises(MissingDataError, match="显存记录。请用 --level L2"):
        _ = npuprof_nb.sample("transformer-l0").memory


def test_an_estimate_is_in_one_language_throughout(chinese, monkeypatch):
    estimate = npuprof_nb.sample().what_if({"matmul": 2})
    monkeypatch.setenv("NPUPROF_LANG", "en")
    assert "假设：matmul 提速到 2 倍" in repr(estimate)
    assert english_in(repr(estimate)) == []


def test_ranks_are_listed_with_chinese_commas(chinese):
    assert ranks_in_words([3]) == "rank 3"
    assert ranks_in_words([0, 1, 2, 5, 7, 9], most=2) == "rank 0-2、5 及另外 2 个"
