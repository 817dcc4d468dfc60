import json
import shutil

import pytest

import npuprof_nb
from data_samples.generator.job import Job
from npuprof_nb.cli import main
from tests.builders import cells, kernel_file, read_csv

OUTPUT = "ASCEND_PROFILER_OUTPUT"


@pytest.fixture
def job(tmp_path):
    return Job(dp=2, slow_cards={0: 1.3}).write(tmp_path / "job")


def test_ranks_that_cannot_be_read_are_named_and_the_rest_load(job):
    shutil.rmtree(job / "rank1_ascend_pt")
    for rank in (2, 3):
        shutil.rmtree(job / f"rank{rank}_ascend_pt" / OUTPUT)
    (job / "rank3_ascend_pt/FRAMEWORK").mkdir()
    (job / "rank4_ascend_pt" / OUTPUT / "communication.json").write_text('{"step1": {')
    (job / "rank5_ascend_pt/npuprof_record.json").write_text("{")
    c = npuprof_nb.load_cluster(job)
    assert c.ranks["status"].tolist() == ["ok", "missing", "missing", "unparsed", "corrupt", "corrupt", "ok", "ok"]
    assert c.ranks["computing_us"].isna().tolist() == [False, *[True] * 5, False, False]
    notes = "\n".join(c.notes)
    for words in ("3 of 8 ranks", "no profile of rank 1", "Rank 2 is left", "npuprof parse", "communication.json"):
        assert words in notes
    assert list(c) == [0, 6, 7]
    with pytest.raises(npuprof_nb.ReadError, match="unparsed"):
        c[3]
    with pytest.raises(npuprof_nb.OptionError, match="no profile of rank 1"):
        c[1]


def test_a_rank_is_the_mean_of_its_file_and_opens_whole(job):
    rows = read_csv(job / "rank6_ascend_pt" / OUTPUT / "step_trace_time.csv")
    c = npuprof_nb.load_cluster(job)
    assert c.ranks["free_us"][6] == pytest.approx(sum(float(row["Free"]) for row in rows) / 3)
    assert (len(c.step_trace), len(c.collectives), len(c.links)) == (8 * 3, 8 * 3 * 3, 8 * 3 * 2)
    assert c[6].info.rank == 6
    assert c[6].step_trace["free_us"].tolist() == [float(row["Free"]) for row in rows]


def test_an_archive_gives_the_same_in_its_own_name(job, tmp_path):
    packed = shutil.make_archive(tmp_path / "packed", "zip", job)
    c = npuprof_nb.load_cluster(packed)
    assert c.stragglers()["rank"].tolist() == [0]
    assert c.stragglers().equals(npuprof_nb.load_cluster(job).stragglers())
    assert c.ranks["path"].str.startswith(packed).all()
    assert len(c[2].collectives) == 9


def test_two_runs_and_nothing_at_all_are_refused(job, tmp_path):
    shutil.copytree(job, tmp_path / "again")
    with pytest.raises(npuprof_nb.ReadError, match="2 profiles of rank 0"):
        npuprof_nb.load_cluster(tmp_path)
    (tmp_path / "empty").mkdir()
    with pytest.raises(npuprof_nb.ReadError, match="holds no profile"):
        npuprof_nb.load_cluster(tmp_path / "empty")


def test_ranks_come_from_names_where_the_files_do_not_say(tmp_path):
    for rank in (2, 10):
        kernel_file(tmp_path / f"rank_{rank}" / "kernel_details.csv", [(1, "Add", 0, rank)])
    assert cells(npuprof_nb.load_cluster(tmp_path).ranks.dropna(subset="path"), "rank", "computing_us") == [
        [2, 2],
        [10, 10],
    ]


def test_the_command_prints_json_and_writes_the_report(job, tmp_path, capsys):
    assert main(["cluster", str(job), "--json", "-o", str(tmp_path / "job.html")]) == 0
    assert [row["rank"] for row in json.loads(capsys.readouterr().out)["stragglers"]] == [0]
    report = (tmp_path / "job.html").read_text()
    assert "<h1>Rank 0 holds the others up" in report
    assert report.count("<img") == 2


def test_the_plots_draw_each_rank_and_link(job):
    c = npuprof_nb.load_cluster(job)
    bars = c.plot.ranks().containers[0]
    assert [bar.get_height() for bar in bars] == pytest.approx([104] + [80] * 7, rel=0.02)
    assert c.plot.links().collections[0].get_array().count() == 16


def test_qwen3_has_unequal_stages_and_no_straggler(real):
    c = npuprof_nb.load_cluster(real / "ascend/qwen3-pp2-dp2")
    assert cells(c.ranks, "device", "pipeline_stage") == [[0, 0], [1, 0], [4, 1], [5, 1]]
    assert c.ranks["computing_us"].tolist() == pytest.approx([231_290, 230_904, 400_448, 401_132], abs=1)
    assert (len(c.stragglers()), c.advise()["rule"].tolist()) == (0, ["unequal_stages"])
    assert "stage 1 computes for 400.8 ms, and stage 0 for 231.1 ms" in c.to_dict()["verdict"]


@pytest.mark.parametrize("name", ["alexnet-text-level1", "alexnet-db-level1"])
def test_alexnet_is_two_of_eight_ranks(real, name):
    c = npuprof_nb.load_cluster(real / "ascend" / name)
    assert "2 of 8 ranks" in json.loads(json.dumps(c.to_dict()))["verdict"]
    assert c.ranks["status"].tolist() == ["ok"] * 2 + ["missing"] * 6
    assert (len(c.stragglers()), len(c.slow_links()), c.bandwidth("HCCS").count().sum()) == (0, 0, 14)


def test_the_processes_of_an_nsight_export_are_its_ranks(real):
    assert list(npuprof_nb.load_cluster(real / "nsys/fsdp-2gpu-h100.sqlite")) == [0, 1]
