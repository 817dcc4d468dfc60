"""Diffs, comparisons and experiments in Chinese."""

import pytest

from npuprof_nb import RegressionError, compare, diff
from npuprof_nb.api.experiment import Experiment
from npuprof_nb.model.trials import Agreement, Measurements, Trial
from tests.analysis.diff.models import M
from tests.languages import english_in, text_of


@pytest.fixture
def pair(traced, monkeypatch):
    """The baseline takes 40 us in its modules, and the profile 70."""
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    return [traced(*[[M("Net", M("Norm", us), M("Head", 10))]] * 4) for us in (60, 30)]


def test_a_diff_follows_the_language_and_keeps_its_figures(pair, monkeypatch):
    d = diff(*pair)
    chinese, codes = d.to_dict(), [note.code for note in d.notes]
    assert "最主要的原因：Net/Norm，+30.0 us。" in chinese["verdict"]
    assert english_in(text_of(d._repr_html_())) == []

    monkeypatch.setenv("NPUPROF_LANG", "en")
    english = d.to_dict()
    assert "The largest cause is Net/Norm, +30.0 us." in english["verdict"]
    assert {key for key in english if english[key] != chinese[key]} <= {"verdict", "notes"}
    assert [note.code for note in d.notes] == codes


def test_the_error_of_the_gate_stays_english(pair):
    with pytest.raises(RegressionError, match=r"^The step takes") as raised:
        diff(*pair).check()
    assert str(raised.value).isascii()


def test_a_comparison(pair):
    c = compare({"old": pair[1], "new": pair[0]})
    assert c.to_dict()["verdict"].startswith("step 耗时最短的是 old：")
    assert english_in(text_of(c._repr_html_())) == []


def test_an_experiment(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    slow, fast = [40.0] * 3, [20.0] * 3
    e = Experiment(Measurements([Trial("old", slow, slow), Trial("new", fast, slow, agreement=Agreement("same"))]))
    assert e.to_dict()["verdict"] == (
        "new 的速度是 old 的 2.00 倍（1.98 至 2.02）：每个 step 从 40.0 us 降到 20.0 us，且结果一致。"
    )
    assert e.table["verdict"].tolist() == ["baseline", "faster"]
