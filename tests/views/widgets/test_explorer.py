import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from tests.builders import cells, kernel_file, kineto_file, read_csv, span
from tests.conftest import SAMPLE_OUTPUT
from tests.samples import shared_sample

TABS = ["Overview", "Hotspots", "Modules", "Memory", "Communication", "Findings", "Audit", "Gaps"]
SERVING_TABS = ["Serving", "Layers", "Typical layer", "Experts", "Fusion"]
REPLAY_TABS = ["Critical path", "What if"]
NO_SUCH_NAME = "it's \"(\\"


def opened(profile, tab, **settings):
    explorer = profile.explore()
    explorer.controls["tab"].selected_index = explorer.controls["tab"].titles.index(tab)
    for name, value in settings.items():
        explorer.controls[name].value = value
    return explorer


def screen(explorer):
    tabs = explorer.controls["tab"]
    return "".join(str(getattr(child, "value", "")) for child in tabs.children[tabs.selected_index].children)


@pytest.mark.parametrize(
    ("tab", "settings"),
    [
        *((tab, {}) for tab in TABS),
        ("Critical path", {"sort": "name"}),
        ("Hotspots", {"step": 7, "group": "shape", "category": "matmul", "sort": "count"}),
        ("Hotspots", {"group": "source", "name": NO_SUCH_NAME}),
        ("Modules", {"step": 6, "group": "instance", "name": "mlp", "sort": "self_us", "rows": 25}),
        ("Communication", {"group": "name", "name": "_1_", "sort": "name"}),
    ],
)
def test_the_code_gives_the_table(tab, settings):
    explorer = opened(shared_sample(), tab, **settings)
    assert explorer.table.empty == (settings.get("name") == NO_SUCH_NAME)
    assert_frame_equal(eval(explorer.code, {"p": npuprof_nb.sample()}), explorer.table)


def test_the_overview_gives_each_steps_start_to_the_nanosecond():
    profile = shared_sample()
    assert f">{profile.steps['start_ns'][1]}<" in screen(profile.explore())


def test_filters_narrow_the_kernels_and_a_pick_opens_them():
    rows = [row for row in read_csv(SAMPLE_OUTPUT / "kernel_details.csv") if row["Step Id"] == "7"]
    times = [float(row["Duration(us)"]) for row in rows if row["Type"] == "MatMulV3"]
    everything = sum(float(row["Duration(us)"]) for row in rows if not row["Name"].startswith("hcom"))
    explorer = opened(shared_sample(), "Hotspots", step=7, name="MATMUL", inspect=0)
    assert cells(explorer.table, "type", "count", "total_us", "share") == [
        ["MatMulV3", len(times), pytest.approx(sum(times)), pytest.approx(sum(times) / everything)]
    ]
    for words in ("32003", "aic_mac_ratio", "Transformer/Linear", "model.py("):
        assert words in screen(explorer)


def test_the_findings_say_what_they_gain():
    explorer = opened(shared_sample(), "Findings")
    assert "Gains about" in screen(explorer)
    assert explorer.table["gain_us"].dropna().is_monotonic_decreasing


def test_tabs_compute_when_opened(monkeypatch):
    calls = []
    for method in ("critical_path", "what_if"):
        monkeypatch.setattr(npuprof_nb.Profile, method, lambda *_, method=method: calls.append(method))
    real = npuprof_nb.Profile.modules
    monkeypatch.setattr(npuprof_nb.Profile, "modules", lambda self: calls.append(1) or real(self))
    explorer = opened(npuprof_nb.sample(), "Hotspots", step=6)
    assert calls == []
    for tab in (2, 1, 2):
        explorer.controls["tab"].selected_index = tab
    assert calls == [1]


@pytest.mark.parametrize("tab", ["Modules", "Memory"])
def test_a_tab_without_data_names_the_level(tab):
    explorer = opened(shared_sample("transformer-l0"), tab)
    assert "--level L2" in screen(explorer)
    with pytest.raises(npuprof_nb.MissingDataError):
        explorer.table  # noqa: B018


@pytest.mark.parametrize(
    ("name", "rank", "working"),
    [("ascend/alexnet-text-level1", 0, 8), ("ascend/qwen3-pp2-dp2", 0, 7), ("kineto/bert-h100.json.gz", None, 8)],
)
def test_real_profiles_fill_the_tabs_that_they_recorded(real_profile, name, rank, working):
    explorer, filled = opened(real_profile(name, rank), "Hotspots", inspect=0), 0
    for tab in range(len(TABS)):
        explorer.controls["tab"].selected_index = tab
        filled += "<code>p." in screen(explorer)
    assert filled == working


def test_tabs_on_structure_are_there_only_with_their_data(tmp_path):
    plain = npuprof_nb.load(kernel_file(tmp_path / "k.csv", [(1, "Add", 0, 5)]))
    assert list(plain.explore().controls["tab"].titles) == [*TABS, *REPLAY_TABS]
    assert list(shared_sample("moe-serving").explore().controls["tab"].titles) == [
        *TABS,
        *SERVING_TABS,
        *REPLAY_TABS,
    ]
    events = [span("user_annotation", "<b>mine", 0, 9), span("cpu_op", "aten::mm", 1, 5)]
    explorer = opened(npuprof_nb.load(kineto_file(tmp_path / "t.json", events)), "Ranges")
    assert cells(explorer.table, "name", "host_us") == [["<b>mine", 9]]
    assert "<b>mine" not in screen(explorer)


def test_the_code_gives_the_tables_on_structure():
    profile = shared_sample("moe-serving")
    explorer = profile.explore()
    for tab in SERVING_TABS:
        explorer.controls["tab"].selected_index = len(TABS) + SERVING_TABS.index(tab)
        if tab == "Typical layer":
            explorer.controls["phase"].value = "prefill"
            explorer.controls["group"].value = "dense"
            assert (explorer.code, len(explorer.table)) == ("p.select(phase='prefill').typical_layer(kind='dense')", 11)
            assert "A typical dense layer, of 1 in prefill steps" in screen(explorer)
        assert_frame_equal(eval(explorer.code, {"p": profile}), explorer.table)
