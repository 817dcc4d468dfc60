import html
import re

import pytest
from traitlets import TraitError

import npuprof_nb
from npuprof_nb import OptionError, Schedule
from npuprof_nb.cli import main
from npuprof_nb.magics.npu_profile import NpuProfile
from npuprof_nb.magics.parsing import parse_line
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.model.settings import options_from
from npuprof_nb.views.widgets.panel import PRESETS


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
    tab = change(panel, dir="<b>")._snippet
    main(["config", "mindformers", "--level", "L1", "--skip-first", "5", "--active", "3", "--dir", "<b>"])
    assert capsys.readouterr().out.strip() in html.unescape(tab.value)
    assert "<b>" not in tab.value
    assert "--repeat 2 cannot apply" in change(panel, repeat=2)._snippet.value
    assert "--repeat 2" in panel.magic_line
