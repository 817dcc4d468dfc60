import re

import pytest

import npuprof_nb
from npuprof_nb import OptionError, Schedule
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
    panel = change(npuprof_nb.panel("memory"), dir="my {runs}/$x", preset="custom")
    panel.controls["preset"].value = preset
    flags, _ = parse_line("%%npu_profile", panel.magic_line.removeprefix("%%npu_profile"), {})
    scripted = eval(re.search(r"(?s)with (.*) as prof", panel.script)[1], {"npuprof_nb": npuprof_nb})
    assert options_from(flags) == scripted._options == CaptureOptions(**panel.options)
    assert options_from(flags).preset == options_from(PRESETS[preset]).preset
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
