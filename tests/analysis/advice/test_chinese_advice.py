"""Findings in Chinese."""

import pytest

from npuprof_nb.analysis.advice import RULES, frameworks
from npuprof_nb.analysis.advice.experts import layers_in_words
from tests.analysis.advice.test_advice import CASES, FOREIGN, busy
from tests.analysis.scenes import Scene
from tests.languages import english_in


@pytest.fixture(autouse=True)
def _chinese(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_finds_the_same_and_leaves_no_english(rule, monkeypatch):
    fires, at_stake_us, _ = CASES[rule.name]
    monkeypatch.setattr("npuprof_nb.analysis.advice.RULES", [rule])
    profile = fires().profile()
    assert profile.advise()["at_stake_us"].fillna(-1).tolist() == pytest.approx([at_stake_us or -1])
    for framework in ("pytorch", *FOREIGN):
        monkeypatch.setattr(frameworks, "framework_of", lambda _, framework=framework: framework)
        found = rule.check(profile._results.analyses())
        assert not english_in(f"{found.finding}\n{found.action}\n{found.where}"), framework
        assert (found.finding[-1], found.action[-1]) == ("。", "。")


def test_findings_follow_a_change_of_language(monkeypatch):
    profile = Scene().run("Cast", 100).profile()
    assert "1 个 Cast kernel 耗时 100.0 us" in profile.advise()["finding"][0]
    monkeypatch.setenv("NPUPROF_LANG", "en")
    assert profile.advise()["finding"][0].startswith("1 Cast kernel takes 100.0 us")


def test_what_a_rule_needs_is_translated_but_for_its_flags():
    needs = busy().profile().advise().attrs["not_checked"]
    assert (needs["throttling"], needs["memory_growth"]) == ("AI Core 频率", "--level L2 和 --active 3")


@pytest.mark.parametrize(
    ("layers", "chinese", "english"),
    [
        ([3], "第 3 层", "layer 3"),
        ([9, 1, 2, 3], "第 1-3、9 层", "layers 1-3, 9"),
        (range(0, 20, 2), "第 0、2、4、6、8、10、12、14 层及另外 2 层", "layers 0, 2, 4, 6, 8, 10, 12, 14 and 2 more"),
    ],
)
def test_layers_in_words(layers, chinese, english, monkeypatch):
    assert layers_in_words(layers) == chinese
    monkeypatch.setenv("NPUPROF_LANG", "en")
    assert layers_in_words(layers) == english
