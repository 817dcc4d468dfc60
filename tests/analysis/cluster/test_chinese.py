"""A job's verdict, findings and notes in Chinese."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pandas.testing import assert_frame_equal

import npuprof_nb
from data_samples.generator.job import Job
from npuprof_nb.model.language import speaking
from tests.analysis.cluster.drawn_jobs import Work, data_parallel, drawn
from tests.languages import english_in


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("job", "Rank 13 拖慢了其他 rank，每个 step 29.2 ms（20%）"), ("moe-serving", "Rank 2 负载最重（第 3 层）")],
)
def test_a_loaded_job_follows_the_language_with_the_same_figures(name, verdict, monkeypatch):
    c = npuprof_nb.sample_cluster(name)
    in_english = c.advise()
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    assert verdict in c.to_dict()["verdict"]
    words = [*c.advise()["finding"], *c.advise()["action"], *c.stragglers()["evidence"], *c.what_if().notes]
    assert english_in("\n".join(words)) == []
    figures = ["rule", "at_stake_us", "gain_us"]
    assert_frame_equal(c.advise()[figures], in_english[figures])


def test_workers_word_their_notes_in_the_clients_language(tmp_path):
    folder = Job(tp=1, dp=3).write(tmp_path)
    for file in (folder / "rank1_ascend_pt" / "ASCEND_PROFILER_OUTPUT").glob("comm*.json"):
        file.unlink()
    steps = folder / "rank1_ascend_pt" / "ASCEND_PROFILER_OUTPUT" / "step_trace_time.csv"
    steps.write_text(steps.read_text().splitlines()[0] + "\n")
    # As on another machine, the workers know nothing of the client's setting.
    with speaking("zh"), ThreadPoolExecutor(1) as pool:
        notes = {note.code: note for note in npuprof_nb.load_cluster(folder, pool).notes}
    assert notes["rank_left_out"].startswith("已略过 rank 1")
    assert notes["rank_left_out"].endswith("中既没有 step 耗时，也没有集合通信。")


def test_a_stall(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUPROF_LANG", "zh")
    usual = [Work(100)]
    c = drawn(tmp_path, data_parallel([usual] * 4, [usual, usual, [Work(500)], usual]))
    assert c.advise()["finding"].item().startswith("Rank 1 在 step 2 出现卡顿，比同类 rank 多耗时 400.0 us。")
    assert english_in(c.to_dict()["verdict"]) == []
