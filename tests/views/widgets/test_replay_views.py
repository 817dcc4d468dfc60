"""The critical path on the timeline, and the explorer's tabs on it and on what-ifs."""

import base64
import math

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.analysis.replay import graph
from tests.builders import cells, kernel_file, kineto_file, launched, span
from tests.samples import shared_sample
from tests.views.widgets.test_explorer import opened

MARKUP = "<b>it's</b>"


@pytest.fixture
def fed(tmp_path):
    """A step of 1,000 us: the loader takes 300, and then a kernel runs for 700, whose launch returns at once."""
    events = [
        span("user_annotation", "ProfilerStep#1", 0, 400),
        span("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", 0, 300),
        span("user_annotation", MARKUP, 300, 50),
        span("user_annotation", "step", 360, 20),
        *launched("gemm", 300, 300, 700, 1),
    ]
    return npuprof_nb.load(kineto_file(tmp_path / "t.json", events))


@pytest.fixture
def streams(tmp_path):
    """Steps of 400 and 600 us without the host's trace. The second has a gap of 100 us, and hides a collective."""
    rows = [(1, "MatMul", 0, 300), (1, "hcom_allReduce", 300, 100), (2, "MatMul", 500, 500), (2, "hcom_x", 600, 50)]
    return npuprof_nb.load(kernel_file(tmp_path / "k.csv", rows))


def path_in_view(timeline, start_us, end_us, pixels):
    request = {"start": 1000 * start_us, "end": 1000 * end_us, "width": pixels, "query": "", "path": True}
    return timeline._answer({"view": 0, "type": "frame", **request})["path"]


def tracks(timeline, path):
    """For each track, the labels of its first and last lane, its share, and which pixels are on the path."""
    labels = [lane[1] for lane in timeline.widget.scene["lanes"]]
    return [
        (labels[each["first"]], labels[each["last"]], each["label"], list(base64.b64decode(each["shares"])))
        for each in path["tracks"]
    ]


def texts(widget):
    return "".join([str(getattr(widget, "value", "")), *map(texts, getattr(widget, "children", ()))])


def test_the_path_takes_a_whole_thread_and_then_a_stream(fed):
    timeline = fed.timeline(critical_path=True)
    assert [each["label"] for each in timeline.widget.shown["frame"]["path"]["tracks"]] == ["30%", "70%"]
    assert tracks(timeline, path_in_view(timeline, 0, 1000, 5)) == [
        ("steps", "runtime", "30%", [255, 128, 0, 0, 0]),
        ("stream 7", "stream 7", "70%", [0, 128, 255, 255, 255]),
    ]
    # A pixel can be shorter than a nanosecond.
    assert tracks(timeline, path_in_view(timeline, 500, 500.002, 4)) == [("stream 7", "stream 7", "100%", [255] * 4)]


def test_a_hidden_collective_and_an_unknown_gap_are_not_underlined(streams):
    timeline = streams.timeline()
    path = path_in_view(timeline, 0, 1000, 10)
    assert tracks(timeline, path) == [
        ("kernels", "kernels", "80%", [255, 255, 255, 0, 0, 255, 255, 255, 255, 255]),
        ("communication", "communication", "10%", [0, 0, 0, 255, 0, 0, 0, 0, 0, 0]),
    ]
    assert "10% of it is in no lane" in path["text"]


def test_on_the_cpu_the_path_is_on_the_thread(tmp_path):
    events = [span("user_annotation", "ProfilerStep#1", 0, 100), span("cpu_op", "aten::mm", 10, 50)]
    timeline = npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).timeline()
    assert tracks(timeline, path_in_view(timeline, 0, 100, 2)) == [("steps", "operators", "100%", [255, 255])]


def test_the_plot_writes_each_share_of_the_stretch(fed):
    ax = fed.plot.timeline(200, 600, critical_path=True)
    assert [text.get_text() for text in ax.texts if "%" in text.get_text()] == ["25%", "75%"]
    assert "underlined in red" in ax.get_title("left")


def test_a_timeline_replays_nothing_until_it_is_asked_to(fed, monkeypatch):
    monkeypatch.setattr(graph, "_build", lambda analyses: pytest.fail("The graph was built."))
    assert "path" not in fed.timeline().widget.shown["frame"]
    fed.plot.timeline()


def test_what_cannot_be_replayed_says_so(fed):
    cut = fed.select(start_us=100, end_us=900)
    for call in (cut.timeline, cut.plot.timeline):
        with pytest.raises(npuprof_nb.MissingDataError, match="only whole ones"):
            call(critical_path=True)
    path = path_in_view(cut.timeline(), 0, 100, 10)
    assert (path["tracks"], "only whole ones" in path["text"]) == (None, True)
    for tab in ("Critical path", "What if"):
        explorer = opened(cut, tab)
        assert "only whole ones" in texts(explorer.widget)
        with pytest.raises(npuprof_nb.MissingDataError):
            explorer.table  # noqa: B018


def test_the_tab_has_the_path_of_the_mean_step_or_of_one(streams):
    explorer = opened(streams, "Critical path", group="kind")
    assert cells(explorer.table, "kind", "total_us", "share") == [
        ["compute", 400, 0.8],
        ["communication", 50, 0.1],
        ["unknown", 50, 0.1],
    ]
    assert_frame_equal(eval(explorer.code, {"p": streams}), explorer.table)
    for name, value in {"step": 2, "group": "name", "name": "mat"}.items():
        explorer.controls[name].value = value
    assert cells(explorer.table, "name", "kind", "total_us") == [["MatMul", "compute", 500], ["MatMul", "unknown", 100]]
    assert_frame_equal(eval(explorer.code, {"p": streams}), explorer.table)


def test_both_tabs_follow_a_servers_phase():
    profile = shared_sample("moe-serving")
    prefill_us = profile.steps.query("phase == 'prefill' and complete")["step_us"].mean()
    explorer = opened(profile, "Critical path", phase="prefill", group="kind")
    assert explorer.table["total_us"].sum() == pytest.approx(prefill_us)
    assert_frame_equal(eval(explorer.code, {"p": profile}), explorer.table)
    explorer.controls["tab"].selected_index += 1
    explorer.controls["phase"].value = "prefill"
    assert explorer.table["baseline_us"].tolist() == [pytest.approx(prefill_us)]


def test_sliders_give_the_estimate_and_its_call(fed):
    explorer = opened(fed, "What if")
    assert list(explorer.controls) == ["tab", "step", "timeline", "phase", "add", "matmul", "host", "data loading"]
    assert (explorer.code, explorer.table["gain_us"].tolist()) == ("p.what_if({})", [0])
    explorer.controls["matmul"].value = 2
    explorer.controls["data loading"].value = math.inf
    assert explorer.code == "p.what_if({'matmul': 2, 'data loading': float('inf')})"
    assert cells(explorer.table, "baseline_us", "step_us") == [[1000, 350]]
    assert eval(explorer.code, {"p": fed}).step_us == 350
    assert "would take 350" in texts(explorer.widget)


def test_sliders_keep_their_place_for_another_step(streams):
    explorer = opened(streams, "What if", communication=math.inf, step=1)
    assert explorer.code == "p.select(steps=1).what_if({'communication': float('inf')})"
    assert cells(explorer.table, "baseline_us", "step_us") == [[400, 300]]
    assert "streams alone" in texts(explorer.widget)


def test_any_key_can_be_added(fed):
    explorer = opened(fed, "What if", add="gemn")
    assert "Did you mean &#39;gemm&#39;" in texts(explorer.widget)
    assert explorer.code == "p.what_if({})"
    explorer.controls["add"].value = MARKUP
    assert explorer.table["step_us"].tolist() == [300 + 700 / 2]
    assert MARKUP not in texts(explorer.widget)
    assert "Did you mean" not in texts(explorer.widget)
    explorer.controls["add"].value = "step"
    explorer.controls["key:step"].value = 5
    assert explorer.code == f"p.what_if({{{MARKUP!r}: 2, 'step': 5}})"
    assert explorer.controls["step"].value == "all"
