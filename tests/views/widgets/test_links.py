"""Tables lead to the timeline, a range on that narrows the tables, and the still copies follow both."""

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.api.locating import place_of
from npuprof_nb.views.plots import canvas
from npuprof_nb.views.widgets import live
from tests.builders import cells, kineto_file, launched, span
from tests.samples import shared_sample
from tests.views.widgets.test_explorer import opened, screen

ORIGIN_US = 1_767_225_600_000_000


@pytest.fixture
def profile(tmp_path):
    """A step of 1,000 us: gemm runs from 10 to 110 and from 500 to 800, and a collective from 850 to 900."""
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 1000),
        span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 110, 380),
        span("user_annotation", "mine", 490, 8),
        span("python_function", "nn.Module: Net_0", 491, 6),
        *launched("gemm", 2, 10, 100, 1),
        *launched("gemm", 492, 500, 300, 2),
        *launched("ncclDevKernel_AllReduce", 840, 850, 50, 3),
    ]
    return npuprof_nb.load(kineto_file(tmp_path / "t.json", [e | {"ts": e["ts"] + ORIGIN_US} for e in events]))


@pytest.fixture
def stills(monkeypatch):
    """The HTML of each still copy that is shown or redrawn. Pictures are left out, since they take most of the time."""
    shown = []
    monkeypatch.setattr(live, "display", lambda *_, **__: None)
    monkeypatch.setattr(live.Redrawn, "show", lambda _, bundle: shown.append(bundle["text/html"]))
    monkeypatch.setattr(canvas, "pictures", lambda *_: [])
    return shown


def marked_us(timeline):
    return [ns / 1000 for ns in timeline.widget.shown["marked"]]


def tell(timeline, kind, start_us, end_us, **more):
    view = {"start": 1000 * start_us, "end": 1000 * end_us, "width": 100, "query": "", "path": False}
    timeline._reply_to({"type": kind, **view, "item": None, "marked": None, **more})


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (lambda p: p.gaps().nlargest(1, "duration_us"), [110, 500]),
        (lambda p: p.advise().query("rule == 'data_loading'").iloc[0], [110, 500]),
        (lambda p: next(p.hotspots().itertuples()), [500, 800]),
        (lambda p: p.hotspots(by="module").to_dict("records")[1], [10, 110]),
        (lambda p: p.modules().iloc[0], [500, 800]),
        (lambda p: p.communication().iloc[0], [850, 900]),
        (lambda p: p.ranges().query("name == 'mine'"), [490, 498]),
        (lambda p: p.steps.iloc[0], [0, 1000]),
    ],
)
def test_a_row_opens_the_timeline_at_its_place(profile, row, expected):
    assert marked_us(profile.timeline(at=row(profile))) == expected


def test_a_layer_opens_the_timeline_with_that_layer_chosen():
    profile = shared_sample("moe-serving")
    layer = profile.layers().query("layer == 2").iloc[1]
    chosen = profile.timeline(at=layer).widget.shown["chosen"]
    assert (chosen["name"], dict(chosen["facts"])["step"]) == ("layer 2", str(layer["step"]))


def test_a_typical_layers_row_leads_to_a_kernel_in_such_a_layer():
    profile = shared_sample("moe-serving")
    typical = profile.typical_layer()
    layers = profile.layers().query(f"phase == 'decode' and kind == '{typical.attrs['kind']}'")
    for row in typical.to_dict("records"):
        place = place_of(profile._results, row)
        assert (place.start_ns - layers["start_ns"]).between(0, 1000 * layers["duration_us"]).any()
    with pytest.raises(npuprof_nb.MissingDataError, match="no place"):
        place_of(profile._results, row | {"median_us": row["median_us"] + 5})


def test_on_the_cpu_a_hotspot_is_marked_with_all_of_its_call(tmp_path):
    events = [span("cpu_op", "aten::linear", 0, 100), span("cpu_op", "aten::addmm", 5, 90)]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    assert marked_us(profile.timeline(at=profile.hotspots(name="linear"))) == [0, 100]


def test_the_plot_takes_a_tables_times(profile):
    kernel = profile.kernels.iloc[1]
    start_ns = kernel["start_ns"]
    assert profile.plot.timeline(start_ns=start_ns, end_ns=start_ns + 300_000).get_xlim() == (500, 800)
    assert profile.plot.timeline(start_ns / 1000, start_ns / 1000 + 300).get_xlim() == pytest.approx((500, 800), abs=1)
    assert profile.plot.timeline(at=kernel).get_xlim() == (200, 1000)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"start_ns": 500}, "use start_us"),
        ({"start_us": 2000}, "Give an instant from a table as start_ns"),
        ({"start_us": 1, "start_ns": 1}, "not both"),
        ({"at": {"start_ns": 5}, "end_us": 1}, "not both"),
        ({"at": {"start_ns": 5}}, "outside the timeline"),
        ({"at": "gemm"}, "one row of a table"),
        ({"at": {"check": "files"}}, "has a start_ns"),
    ],
)
def test_what_is_no_place_is_refused(profile, arguments, words):
    with pytest.raises(npuprof_nb.OptionError, match=words):
        profile.timeline(**arguments)


def test_the_search_goes_both_ways_and_begins_again(profile):
    timeline = profile.timeline()
    found = {"item": None}
    starts_us = []
    for backwards in (True, True, True, False):
        request = {"view": 0, "type": "next", "query": "GEMM", "after": found["item"], "backwards": backwards}
        found = timeline._answer(request)
        starts_us.append(found["place"][1] / 1000)
    assert starts_us == [500, 10, 500, 10]


def test_a_range_narrows_the_explorers_tables_until_it_is_dropped(profile, stills):
    explorer = opened(profile, "Gaps", locate=0)
    explorer._ipython_display_()
    assert (explorer.controls["timeline"].value, marked_us(explorer._timeline)) == (True, [110, 500])
    tell(explorer._timeline, "select", 0, 1000, marked=[0, 400_000])
    explorer.controls["tab"].selected_index = 1
    assert cells(explorer.table, "count", "total_us") == [[1, 100]]
    assert_frame_equal(eval(explorer.code, {"p": profile}), explorer.table)
    assert "tab: Hotspots · Only 400.0 us, from 0.00 us" in stills[-1]
    assert "p.select(start_us=0.0, end_us=400.0).hotspots(" in stills[-1]
    explorer.controls["tab"].selected_index = 5
    assert "selected part of a step" in screen(explorer)
    explorer.controls["tab"].selected_index = 1
    explorer._range.click()
    assert cells(explorer.table, "count", "total_us") == [[2, 400]]
    assert "Only" not in stills[-1]


def test_a_timeline_keeps_the_view_at_which_the_user_rests(profile, stills):
    timeline = profile.timeline()
    timeline._ipython_display_()
    tell(timeline, "rest", 450, 820, query="<gemm")
    frame = timeline.widget.shown["frame"]
    assert (frame["start"], frame["end"], frame["query"]) == (450_000, 820_000, "<gemm")
    assert "&lt;gemm" in stills[-1]
    assert timeline.selection.kernels["duration_us"].tolist() == [300]
    tell(timeline, "select", 450, 820, marked=[0, 200_000])
    assert timeline.selection.kernels["duration_us"].tolist() == [100]


def test_the_explorer_shows_the_notes_beside_the_audit():
    explorer = opened(shared_sample("transformer-l0"), "Audit")
    for words in ("step_totals (ok)", "Not in this profile: host operators", "Not checked for lack of data"):
        assert words in screen(explorer)
