import json
import os
from collections import Counter

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.magics.npu_profile import NpuProfile
from npuprof_nb.model.language import language, tr
from tests.builders import kernel_file
from tests.languages import english_in, text_of
from tools import messages

CHINESE = "瓶颈"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "en")  # So that the setting is put back, whatever a test does to it
    return kernel_file(tmp_path / "k.csv", [(1, "MatMul", 0, 500), (1, "Sort", 900, 100)])


def test_every_message_has_one_translation_with_the_same_places_and_none_is_unused(capsys):
    assert messages.main([]) == 0, capsys.readouterr().out
    counts = Counter(entry.msgid for entry in messages.entries("zh"))
    assert [message for message, count in counts.items() if count > 1] == []


def test_the_tool_reports_a_message_without_a_translation(tmp_path, capsys):
    (tmp_path / "a.py").write_text('tr("Not there.")\nwording.counted(2, "gnu")')
    assert messages.main([tmp_path]) == 1
    assert capsys.readouterr().out.split("\n")[::3][:2] == ['msgid "Not there."', 'msgid "{count:,} gnus"']


@pytest.mark.parametrize(("setting", "expected"), [("", "en"), ("ZH", "zh"), ("zh_CN.UTF-8", "zh"), ("en-US", "en")])
def test_the_setting_may_be_a_locale(monkeypatch, setting, expected):
    monkeypatch.setenv("NPUPROF_LANG", setting)
    assert language() == expected


def test_an_unknown_language_warns_and_gives_english(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "tlh")
    with pytest.warns(UserWarning, match="must be en or zh"):
        assert tr("Timeline") == "Timeline"


@pytest.mark.parametrize("words", ["--lang zh summary {} --json", "summary {} --json --lang zh"])
def test_the_flag_changes_sentences_but_no_names_and_only_for_its_command(file, words, capsys):
    assert main(words.format(file).split()) == 0
    data = json.loads(capsys.readouterr().out)
    assert (CHINESE in data["verdict"], data["bound"], data["findings"][0]["rule"]) == (
        True,
        "computing",
        "idle_device",
    )
    assert os.environ["NPUPROF_LANG"] == "en"


def test_config_changes_the_language_of_an_open_profile(file):
    profile, magics = npuprof_nb.load(file), NpuProfile(None)
    assert "bounds the step" in repr(profile)
    magics.lang = "zh"
    assert (CHINESE in repr(profile), magics.defaults()) == (True, {})
    assert english_in(" ".join(profile.advise()["finding"])) == []
    magics.lang = None
    assert "bounds the step" in repr(profile)


def test_no_english_is_left_in_the_explorer_and_the_timeline(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    monkeypatch.setattr("npuprof_nb.views.plots.canvas.pictures", lambda *_: [])
    explorer = npuprof_nb.sample().explore()
    explorer.controls["timeline"].value = True
    texts = list(explorer._timeline.widget.scene["words"].values())
    for number, title in enumerate(explorer.controls["tab"].titles):
        explorer.controls["tab"].selected_index = number
        assert not title.isascii()
        texts.append(text_of(explorer._still_bundle()["text/html"]))
    assert english_in("\n".join(texts)) == []
