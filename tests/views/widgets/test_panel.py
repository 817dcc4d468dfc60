import html
import re

import pytest
from traitlets import TraitError

import npuprof_nb
from npuprof_nb import OptionError, Schedule
from npuprof_nb.cli import main
from npuprof_nb.magics.npu_profile import NpuProfile
from npuprof_nb.magics.parsing import parse_line
from npuprof_nb.model import arguments
from npuprof_nb.model.options import DEFAULT_DIR, CaptureOptions
from npuprof_nb.model.settings import options_from
from npuprof_nb.views.widgets.panel import PRESETS
from tests.languages import english_in, text_of


def change(panel, **values):
    for name, value in values.items():
        panel.controls[name].value = value
    return panel


def shown(panel):
    return panel._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_line_and_the_script_mean_what_the_panel_does(preset):
    panel = change(npuprof_nb.panel("memory"), dir="my {runs}/$x", name="#1 -x", preset="custom")
    panel.controls["preset"].value = preset
    flags, _ = parse_line("%%npu_profile", panel.magic_line.removeprefix("%%npu_profile"), {})
    scripted = eval(re.search(r"(?s)with (.*) as prof", panel.script)[1], {"npuprof_nb": npuprof_nb})
    assert options_from(flags) == scripted._options == CaptureOptions(**panel.options)
    assert options_from(flags).preset == options_from(PRESETS[preset]).preset
    assert (flags["dir"], flags["name"]) == ("my {runs}/$x", "#1 -x")
    assert bool(flags["loop"]) == (preset == "inference")


def test_the_comparison_preset_is_level0_with_host_activity_and_modules():
    assert (
        npuprof_nb.panel("npu/gpu comparison").magic_line == "%%npu_profile --host --modules --skip-first 5 --active 3"
    )


def test_the_strip_shows_each_phase_and_the_steps_needed():
    panel = change(npuprof_nb.panel(), skip_first=20, wait=1, active=2, repeat=2)
    assert (panel.schedule, panel.controls["preset"].value) == (
        Schedule(skip_first=20, wait=1, active=2, repeat=2),
        "custom",
    )
    window = ["skipped", "warm-up", "recorded", "recorded"]
    expected = [("skipped", "0 to 19"), *zip(window * 2, map(str, range(20, 28)), strict=True)]
    assert re.findall(r'<span title="(.*?)".*?>(.*?)<', shown(panel)) == expected
    assert "The loop needs 28 steps, of which 4 will be recorded." in shown(panel)
    assert change(panel, scheduled=False).magic_line == "%%npu_profile"


def test_boxes_follow_the_level_and_give_flags_where_they_differ():
    panel = change(npuprof_nb.panel(), scheduled=False, level="L2", memory=False)
    assert panel.magic_line == "%%npu_profile --level L2 --no-memory"
    assert change(panel, host=False).magic_line == "%%npu_profile --level L2 --no-host"
    assert change(panel, level="L0", stack=True).magic_line == "%%npu_profile --host --stack"


def test_a_conflict_is_shown_in_place_of_the_plan():
    panel = change(npuprof_nb.panel(), metrics="Memory")
    assert "Add --level L1" in shown(panel)
    with pytest.raises(OptionError):
        _ = panel.options
    assert "&lt;b&gt;" in shown(change(panel, level="L1", dir="<b>"))


def test_a_number_that_cannot_be_is_kept_and_refused():
    panel = change(npuprof_nb.panel(), active=0)
    assert panel.controls["active"].value == 0
    assert "active must be a whole number of at least 1, not 0" in shown(panel)
    assert "wait must be" in shown(change(panel, active=10**12, wait=-1))
    assert change(panel, wait=0).schedule.active == 10**12
    with pytest.raises(TraitError):
        change(panel, active=2.5)


def test_the_line_leaves_out_config_wherever_that_would_change_it(monkeypatch):
    magics = NpuProfile(None)
    monkeypatch.setattr("npuprof_nb.views.widgets.panel.configured_magics", lambda: magics)
    panel = npuprof_nb.panel()
    line = "%%npu_profile --skip-first 5 --active 3"
    changing = {"level": "L2", "warmup": 0, "stack": True, "ranks": "all", "name": "a", "metrics": "Memory"}
    for name, value in changing.items():
        setattr(magics, name, value)
        assert f"{line} --no-config<" in shown(panel), name
        setattr(magics, name, None)
    magics.active, magics.level = 7, "L0"
    assert panel.magic_line == line
    assert change(panel, scheduled=False).magic_line == "%%npu_profile --no-config"


def test_generation_steps_by_the_models_calls():
    panel = npuprof_nb.panel("generation")
    assert panel.magic_line == "%%npu_profile --level L1 --step forward --skip-first 2 --active 3"
    assert "The model must be called 6 times" in shown(panel)
    assert "prof.step()" not in panel.script
    assert "--step forward cannot apply" in shown(change(panel, loop=True))


def test_the_frameworks_tab_shows_what_the_command_prints(capsys):
    panel = change(npuprof_nb.panel("operator analysis"), framework="mindformers")
    assert panel.controls["preset"].value == "operator analysis"
    tab = change(panel, dir="<b>")._form.snippet
    main(["config", "mindformers", "--level", "L1", "--skip-first", "5", "--active", "3", "--dir", "<b>"])
    assert capsys.readouterr().out.strip() in html.unescape(tab.value)
    assert "<b>" not in tab.value
    assert "--repeat 2 cannot apply" in change(panel, repeat=2)._form.snippet.value
    assert "--repeat 2" in panel.magic_line


def typed(panel, **texts):
    for name, text in texts.items():
        panel.controls[name].set_state({"value": text})
    return panel


def in_the_box(panel, name):
    return panel.controls[name].get_state()["value"]


def beside(panel, name):
    return html.unescape(panel._form._faults[name].value)


def remarks(panel):
    return html.unescape(panel._form.remarks.value)


@pytest.mark.parametrize("text", ["12", " 12 ", "012", "+12", "\uff11\uff12", "12\u3000"])
def test_a_whole_number_is_read_and_stays_as_typed(text):
    panel = typed(npuprof_nb.panel(), active=text)
    assert (panel.controls["active"].value, panel.schedule.active) == (12, 12)
    assert (in_the_box(panel, "active"), beside(panel, "active")) == (text, "")
    assert in_the_box(change(panel, active=4), "active") == "4"


def test_wrong_text_stays_as_typed_and_its_fault_stands_beside_it():
    panel = npuprof_nb.panel()
    wrong = {
        "active": ["2.7", "0", "1e3", "1 0", "1_0", "2\u00b2", "", " ", "9" * 30, "9" * 5000],
        "wait": ["-1"],
        "ranks": ["0,", "7-4", " "],
        "name": ["x" * 81, " "],
        "dir": ["a\0"],
        "gc_detect_threshold": ["1,5", "-1", "nan", "inf", "1e999", "1_0"],
    }
    for name, texts in wrong.items():
        good = in_the_box(panel, name)
        for text in texts:
            assert in_the_box(typed(panel, **{name: text}), name) == text
            assert [each for each in wrong if beside(panel, each)] == [name], text
            assert "There is no plan until you correct" in shown(panel)
            for member in ("options", "schedule", "magic_line", "script"):
                with pytest.raises(OptionError, match=name):
                    getattr(panel, member)
        assert beside(typed(panel, **{name: good}), name) == ""


def test_the_plan_names_every_fault_and_where_it_is_folded_away():
    panel = typed(npuprof_nb.panel(), active="2.7", ranks="x")
    assert 'correct: active, ranks (under "More options").' in html.unescape(shown(panel))
    assert "not '2.7'" in beside(panel, "active")
    assert typed(panel, active="2", ranks="\uff10\uff0c2-3").options["ranks"] == (0, 2, 3)


def test_a_conflict_that_a_typed_field_causes_stands_beside_it():
    assert "would never end" in beside(typed(npuprof_nb.panel("inference"), repeat="0"), "repeat")
    panel = typed(typed(npuprof_nb.panel(), gc_detect_threshold="1"), gc_detect_threshold="1.5")
    assert (remarks(panel), panel.options["gc_detect_threshold"]) == ("Also turned on: host.", 1.5)
    assert "needs host activity" in beside(change(panel, host=False), "gc_detect_threshold")
    assert in_the_box(panel, "gc_detect_threshold") == "1.5"


def test_the_panel_says_what_it_changes_by_itself_and_what_it_leaves_unused():
    panel = change(npuprof_nb.panel(), level="L1")
    assert remarks(panel) == "Also turned on: host, shapes."
    assert remarks(change(panel, with_flops=True, host=False)) == "Also turned off: shapes, with flops."
    change(typed(panel, active="2.7", ranks="4-7", name="mine"), preset="memory")
    for former in ("active (was '2.7')", "ranks (was '4-7')", "host (was off)"):
        assert former in remarks(change(panel, preset="inference"))
    assert (in_the_box(panel, "active"), in_the_box(panel, "name")) == ("3", "mine")
    change(typed(panel, wait="x"), scheduled=False)
    assert remarks(panel) == 'Also turned off: loop.<br>The five numbers are not used while "scheduled" is off.'
    assert (panel.schedule, in_the_box(panel, "wait")) == (None, "x")


def test_the_still_copy_follows_the_settings_and_the_open_tab():
    panel = npuprof_nb.panel()
    title = panel._title()
    assert "--active 7" in change(panel, active=7, framework="verl")._still().html
    assert "PROFILE_ARGS" not in panel._still().html
    panel._form.tabs.selected_index = 1
    for copy in (panel._still().html, panel._still().text):
        assert "--active 7" in copy
        assert "PROFILE_ARGS" in copy
    assert panel._title() == title


def test_in_chinese_the_words_change_and_the_values_stay(monkeypatch):
    panel = change(npuprof_nb.panel("generation"), metrics="Memory", preset="memory")
    line = panel.magic_line
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    for framework in panel.controls["framework"].options[::-1]:
        assert english_in(text_of(change(panel, framework=framework)._form.snippet.value)) == []
    assert (panel.controls["preset"].value, panel.controls["preset"].label, panel.magic_line) == (
        "memory",
        "显存",
        line,
    )
    assert panel.controls["skip_first"].description == "起始跳过"
    assert panel.controls["skip_first"].tooltip.startswith("--skip-first")
    assert english_in("\n".join(control.tooltip for control in panel.controls.values())) == []
    assert "循环需要运行 8 个 step" in shown(panel)
    assert "active 必须是不小于 1 的整数" in beside(typed(panel, active="2.7", ranks="x"), "active")
    assert english_in(text_of(shown(panel))) == []
    # What others put in their English errors stays English.
    assert (arguments.did_you_mean("levl", ["level"]), arguments.shown(panel)) == (" Did you mean level?", "a Panel")
    assert DEFAULT_DIR in panel.controls["dir"].tooltip


@pytest.mark.parametrize("name", ["${HOME}", "a$", "a$ b", "a$$b", "$x.y", "it's $x's", "$$"])
def test_the_line_keeps_every_dollar(name):
    line = change(npuprof_nb.panel(), name=name).magic_line
    assert parse_line("%%npu_profile", line.removeprefix("%%npu_profile"), {})[0]["name"] == name
