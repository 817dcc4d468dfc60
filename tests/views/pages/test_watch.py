"""A watched run's page, its plots and its following, on made-up logs."""

import io
import json
import sys
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import npuprof_nb
from npuprof_nb.analysis.watch.standouts import pooled_ranks
from npuprof_nb.support.screen import pause_after
from npuprof_nb.views.plots import canvas, watch_heat_map
from tests.watch_logs import EVALUATION, PROFILED, event, write_job, write_log

MARKUP = "<script>$a_$\x1b[2J"


@pytest.fixture
def opened(tmp_path):
    def write_and_open(step_ms, **options):
        write_log(tmp_path, step_ms, **options)
        return npuprof_nb.load_watch(tmp_path)

    return write_and_open


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(canvas, "pictures", lambda *plots: [])


def going_on():
    """The options of a log whose run has not ended."""
    return {"ended": False, "began_ns": time.time_ns()}


def slowed():
    """300 steps of 100 ms, of which the last 100 wait 50 ms for data. Step 120 takes 20 s more."""
    data_ms = np.repeat([0.0, 50.0], [200, 100])
    step_ms = 100 + data_ms
    step_ms[120] += 20_000
    return {"step_ms": step_ms, "data_ms": data_ms}


def slow_rank(folder, ranks):
    own_ms = np.full((ranks, 80), 100.0)
    own_ms[ranks - 2, 40:] = 150
    write_job(folder, own_ms)
    return npuprof_nb.load_watch(folder)


@pytest.mark.parametrize(
    ("steps", "options", "verdict"),
    [
        (100, {}, "Finished after 100 steps. No incident."),
        (3, {}, "Finished after 3 steps. That is too few steps to judge."),
        (0, {}, "Finished before any step ended."),
        (100, {"ended": False}, "Silent after 100 steps. No incident."),
        (
            100,
            {"ended": False, "events": [event("ended", error="ValueError")]},
            "Failed with ValueError after 100 steps. No incident.",
        ),
    ],
)
def test_the_verdict_of_a_run_without_incidents(opened, steps, options, verdict):
    run = opened([100] * steps, **options)
    assert json.loads(json.dumps(run.to_dict(), allow_nan=False))["verdict"] == verdict
    assert repr(run).startswith(verdict)
    assert ("A step ends after" in repr(run)) == (steps == 0)


def test_the_costliest_incident_leads_and_times_are_not_added(opened):
    verdict = opened(**slowed()).to_dict()["verdict"]
    assert verdict == "Finished after 300 steps. A spike at step 120, which lost 20.0 s. 1 other incident."


def test_an_ongoing_incident_leads_though_it_cost_less(opened):
    verdict = opened(**slowed(), **going_on()).to_dict()["verdict"]
    assert "so far. A slowdown since step 200 (data loading), which has lost 5.0 s." in verdict


def test_the_facts_and_the_routine(opened):
    marks = np.zeros(1001)
    marks[100::100] = EVALUATION
    run = opened(200 + 500 * marks, marks=marks, data_ms=41, host_bytes=2**31, began={"tokens_per_step": 410})
    text = " ".join(repr(run).split())
    # After the first step, the mean is 205 ms.
    assert "watched for 3 min 25 s | median step 200.0 ms | last steps 225.0 ms | 2,000 tokens/s" in text
    assert "20.0% waiting for data. Memory: 2.00 GiB on the host." in text
    assert "evaluation every 100 steps from step 100 10 5.0 s 500.0 ms" in text


def test_at_most_ten_incidents_are_listed(opened):
    step_ms = np.full(3000, 100.0)
    step_ms[[50 + 17 * n * n for n in range(13)]] = 1000 * np.arange(2, 15)
    text = repr(opened(step_ms))
    assert (text.count("Spike:"), "1. Spike: 13.9 s lost." in text) == (10, True)
    assert "And 3 more incidents" in text


def test_text_from_a_log_stays_text(opened, no_pictures):
    now = time.time_ns()
    stuck = event("stuck", now, step=50, since_ns=now - 30 * 10**9, frames=[MARKUP], stacks=f"Thread 1\n{MARKUP}")
    events = [stuck, event("noted", now, code="x", text=MARKUP)]
    run = opened([100] * 50, ended=False, began_ns=now - 35 * 10**9, events=events)
    html, text = run._repr_html_(), repr(run)
    assert "Stuck in step 50" in text
    assert "\x1b" not in html + text
    assert ("<script>" in html, html.count("&lt;script&gt;$a_$")) == (False, 3)
    assert ("Thread 1" in html, "Thread 1" in text) == (True, False)


def test_the_warm_up_and_a_huge_spike_do_not_flatten_the_chart(opened):
    columns = slowed()
    columns["step_ms"][0] = 60_000
    ax = opened(**columns).plot(Figure().subplots())
    assert 150 < ax.get_ylim()[1] < 300
    assert "of 60.0 s, runs off the chart" in ax.get_title("left")
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {
        "Step",
        "Waiting for data",
        "Slowdown",
        "Spike",
    }
    assert [line.get_xdata().tolist() for line in ax.lines if line.get_label() == "Spike"] == [[120]]


def test_memory_is_drawn_between_its_readings(opened):
    ax = opened([100] * 3, host_bytes=[2**20, np.nan, 3 * 2**20]).plot_memory(Figure().subplots())
    assert ax.lines[0].get_ydata().tolist() == [1, 1, 3, 3]


@pytest.mark.parametrize("steps", [0, 5])
def test_a_plot_says_when_there_is_nothing_to_draw(opened, steps):
    run = opened([100] * steps, marks=PROFILED)
    for plot in (run.plot, run.plot_memory, run.plot_ranks):
        with pytest.raises(npuprof_nb.MissingDataError):
            plot()
    run.follow()


def test_one_slow_rank_of_1024_keeps_its_shade_and_is_named():
    heat = pd.DataFrame(100e3, range(1024), [1, 11])
    heat.loc[517] = 150e3
    ax = watch_heat_map.heat_map(heat, True, [517], 21, Figure().subplots())
    cells = ax.collections[0]
    assert np.flatnonzero(cells.norm(cells.get_array().reshape(64, 2)[:, 0])).tolist() == [517 // 16]
    assert [text.get_text() for text in ax.texts] == ["◀ rank 517"]
    assert pooled_ranks(heat.head(5), 2)[0].index.tolist() == [0, 3]


def test_the_report_of_a_job_has_the_chart_and_the_heat_map(tmp_path):
    html = slow_rank(tmp_path, 4).report(tmp_path / "r.html").read_text()
    assert "A slowdown from step 40 to 79 (rank 2), which lost 2.0 s." in html
    assert html.count("data:image/png") == 2


class Stream(io.TextIOWrapper):
    def __init__(self, encoding, is_terminal):
        super().__init__(io.BytesIO(), encoding)
        self.isatty = lambda: is_terminal


def followed(monkeypatch, run, stream, *pauses):
    """Return what following writes. In place of each pause, the next of these functions is called."""
    pending = iter(pauses)
    with monkeypatch.context() as patch:
        for name, value in {"TERM": "xterm", "COLUMNS": "60", "LINES": "6"}.items():
            patch.setenv(name, value)
        patch.setattr(sys, "stdout", stream)
        patch.setattr("npuprof_nb.api.following.time.sleep", lambda _: next(pending)())
        run.follow()
    return stream.buffer.getvalue().decode(stream.encoding)


def test_a_pipe_gets_each_incident_once_and_then_the_page(opened, monkeypatch):
    options = going_on()

    def grow(steps, **changes):
        return opened(**{name: values[:steps] for name, values in slowed().items()}, **options | changes)

    run = grow(150)
    pauses = [lambda: grow(260), lambda: grow(300), lambda: grow(300, ended=True)]
    text = followed(monkeypatch, run, Stream("utf-8", False), *pauses)
    assert [line.split()[0] for line in text.splitlines()[:3]] == ["Spike:", "Slowdown,", "Finished"]
    assert "\x1b" not in text


def test_a_terminal_is_redrawn_in_place_and_an_interrupt_leaves_the_page(opened, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    text = followed(monkeypatch, opened(**slowed(), **going_on()), Stream("utf-8", True), int, interrupt)
    *drafts, last = text.split("\r" + "\x1b[A" * 5 + "\x1b[J")
    assert [draft.count("\n") for draft in drafts] == [5, 5]
    # Bars reach to 225 ms in seven stages. 43 bins have seven steps each, and the spike is in the eighteenth.
    assert f"Step time  {'▄' * 17}█{'▄' * 10}▅{'▆' * 14}\n" in last


def test_a_terminal_without_unicode_gets_the_slowest_ranks_in_ascii(tmp_path, monkeypatch):
    text = followed(monkeypatch, slow_rank(tmp_path, 12), Stream("ascii", False))
    assert "of the slowest 8 of 12 ranks" in text
    assert f"rank 10    {'.' * 39}{'#' * 40}\n" in text


def test_a_cell_is_redrawn_until_the_run_ends(opened, monkeypatch, no_pictures):
    shown, options = [], going_on()
    monkeypatch.setattr("npuprof_nb.api.following.is_in_kernel", lambda: True)
    monkeypatch.setattr("npuprof_nb.api.following.is_watched", lambda: True)
    monkeypatch.setattr("npuprof_nb.views.widgets.live.Redrawn.show", lambda _, bundle: shown.append(bundle))
    run = opened([100] * 5, **options)
    followed(monkeypatch, run, Stream("utf-8", False), lambda: opened([100] * 9, **options | {"ended": True}))
    assert [each["text/plain"].split(".")[0] for each in shown] == ["Running, 5 steps so far", "Finished after 9 steps"]


def test_frames_come_less_often_as_they_get_slow():
    assert [pause_after(seconds) for seconds in (0.125, 2, 100)] == [0.875, 6, 60]


def test_a_watch_that_has_not_begun_says_so():
    w = npuprof_nb.watch()
    assert ("has not begun" in repr(w), w._repr_html_()) == (True, None)
