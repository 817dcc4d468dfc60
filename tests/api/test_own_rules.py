import itertools

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import Finding
from tests.builders import cells, kernel_file


@pytest.fixture
def profile(tmp_path):
    """A step of 1,000 us, of which 400 are idle."""
    return npuprof_nb.load(kernel_file(tmp_path / "k.csv", [(1, "MatMul", 0, 500), (1, "Sort", 900, 100)]))


def sorting(p):
    for row in p.hotspots(name="sort").itertuples():
        yield Finding("sorting", row.total_us, "It sorts.", "Use top-k.", row.type)


def test_own_findings_are_ranked_among_the_kits_and_lead_to_the_timeline(profile):
    def others(_):
        return [Finding("style", None, "No time.", "None."), Finding("all", 1000, "Everything.", "Less.", pd.NA)]

    plain = profile.advise()
    findings = profile.advise(rules=[sorting, others, lambda _: None])
    assert cells(findings, "rule", "at_stake_us") == [
        ["all", 1000],
        ["idle_device", 400],
        ["sorting", 100],
        ["host_settings", None],
        ["style", None],
    ]
    assert findings.dtypes.equals(plain.dtypes)
    assert findings.attrs == plain.attrs | {"notes": []}
    assert profile.advise().equals(plain)
    assert profile.plot.timeline(at=findings.iloc[2]).get_xlim() == (800, 1000)


def divides(_):
    yield Finding("half_way", 1, "a", "b")
    yield 1 / 0


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (
            divides,
            f"divides (at line {divides.__code__.co_firstlineno + 2}) failed, and was left out. ZeroDivisionError",
        ),
        (lambda p: p.modules(), "no module ranges"),
        (lambda _: ["text"], "must yield npuprof_nb.Finding"),
        (lambda _: Finding("a", -1, "b", "c"), "at_stake_us must be a number"),
        (lambda _: Finding("a", 1, None, "c"), "finding must be a text"),
        (lambda _: itertools.repeat(Finding("a", 1, "b", "c")), "over 10,000 findings"),
        (lambda: None, "TypeError"),
    ],
)
def test_a_rule_that_fails_is_a_note_and_the_others_still_count(profile, rule, words, capsys):
    findings = profile.advise(rules=[rule, sorting])
    assert findings["rule"].tolist() == ["idle_device", "sorting", "host_settings"]
    (note,) = findings.attrs["notes"]
    assert (note.code, words in note, note in profile.notes) == ("rule_failed", True, True)
    assert note in capsys.readouterr().err
    profile.advise(rules=[sorting])
    assert note not in profile.notes


def test_what_is_no_function_is_refused_and_an_interrupt_is_not_swallowed(profile):
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(npuprof_nb.OptionError, match="must list functions"):
        profile.advise(rules=["idle_device"])
    with pytest.raises(KeyboardInterrupt):
        profile.advise(rules=[interrupted])
