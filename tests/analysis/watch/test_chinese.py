"""A watched run in Chinese. Its logs stay English."""

import numpy as np
import pytest

import npuprof_nb
from npuprof_nb.live import explain
from npuprof_nb.readers.record import write_stored
from npuprof_nb.readers.watch.explanation import GrownPart, MeasuredExplanation
from tests.analysis.watch.test_incidents import added, stuck
from tests.languages import english_in
from tests.watch_logs import BEGAN_NS, event, noisy, write_log


@pytest.fixture(autouse=True)
def in_chinese(monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")


def test_an_open_run_follows_the_language_and_its_categories_do_not(tmp_path, monkeypatch):
    data_ms = np.where(np.arange(300) >= 200, 100, 0)
    write_log(tmp_path, 100 + data_ms + added(300, 50, 9000), data_ms=data_ms, events=[stuck(50, BEGAN_NS, 8)])
    run = npuprof_nb.load_watch(tmp_path)
    data = run.to_dict()
    assert data["verdict"] == (
        "已结束，共完成 300 个 step。出现持续变慢，从 step 200 到 299（数据加载），损失 10.0 s。另有 1 个异常。"
    )
    assert [(row["kind"], row["cause"]) for row in data["incidents"]] == [("stall", None), ("slowdown", "data loading")]
    assert english_in(str(run)) == []
    monkeypatch.setenv("NPUPROF_LANG", "en")
    assert run.incidents()["evidence"][1].endswith("The wait for data is 100.0 ms longer.")


def test_what_was_stored_in_english_is_shown_in_chinese(tmp_path):
    events = [
        event("captured", step=120, slowdown_step=100, folder="slow"),
        event("noted", code="captures_used_up", text="Only the first 3 slowdowns were captured."),
    ]
    write_log(tmp_path, noisy(200) * np.repeat([1, 3], 100), events=events)
    (tmp_path / "slow").mkdir()
    grown = GrownPart(part="computing", delta_us=2000, operator="aten::mm", culprit_us=1500)
    write_stored(tmp_path / "slow" / "npuprof_explanation.json", MeasuredExplanation(text="English.", grown=grown))
    run = npuprof_nb.load_watch(tmp_path)
    assert (
        run.incidents()["evidence"]
        .item()
        .endswith("倍。从 profile 看，每个 step 的计算比正常时多 2.00 ms，其中 1.50 ms 来自 aten::mm。")
    )
    assert run.notes == ["只采集了前 3 次持续变慢。"]


def test_what_is_stored_is_english(tmp_path):
    torch = pytest.importorskip("torch")
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)

    def train(watch):
        for _ in range(3):
            optimizer.step()
        watch.step()

    with npuprof_nb.watch(tmp_path) as w:
        train(w)
    assert [note.code for note in w.notes] == ["late_step_call"]
    explain.main(str(tmp_path), "")
    assert all(file.read_bytes().isascii() for file in tmp_path.iterdir())
