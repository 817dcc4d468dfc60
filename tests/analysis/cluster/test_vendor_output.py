"""The output of ``msprof-analyze cluster`` for two stages of two ranks. Rank 1 computes for 300 us more than rank 0."""

import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

import npuprof_nb
from tests.builders import cells, kernel_file

STEPS = "cluster_step_trace_time.csv"
COMPUTING = [500, 800, 600, 600]
HEADERS = ["Step", "Type", "Index", "Computing", "Communication(Not Overlapped)", "Overlapped", "Communication", "Free"]
COLUMNS = "step type index computing communication_not_overlapped overlapped communication free".split()  # noqa: SIM905
ROWS = [
    *([2, "rank", str(rank), own, 900 - own, 0, 900 - own, 100] for rank, own in enumerate(COMPUTING)),
    [2, "stage", "(0, 1)", 800, 400, 0, 400, 100],
    [2, "stage", "(3, 2)", 600, 300, 0, 300, 100],
]
# Each collective's rank, name, group and milliseconds, and each link's entry, ends and megabytes, with their totals.
COLLECTIVES = [
    (rank, name, str(rank // 2), (900 - own) / 1000)
    for rank, own in enumerate(COMPUTING)
    for name in ("hcom_allReduce__1_0_1", "Total Op Info")
]
LINKS = [("allreduce-total", 2, 3, 4), ("allreduce-top1", 2, 3, 1), ("Total Op Info", 2, 3, 4)]


def as_text(folder):
    output = folder / "cluster_analysis_output"
    output.mkdir(parents=True)
    pd.DataFrame(ROWS, columns=HEADERS).to_csv(output / STEPS, index=False)
    collectives = {}
    for rank, name, group, length_ms in COLLECTIVES:
        collectives.setdefault(f"{name}@{group}", {})[rank] = {
            "Communication Time Info": {"Start Timestamp(us)": 1_700_000_000_000_000.5, "Elapse Time(ms)": length_ms},
            "Communication Bandwidth Info": {"SDMA": {"Transit Size(MB)": 4}, "HCCS": {"Transit Size(MB)": 4}},
        }
    links = {
        f"{name}@1": {f"{one}-{other}": {"Transport Type": "HCCS", "Transit Size(MB)": size, "Transit Time(ms)": 0.2}}
        for name, one, other, size in LINKS
    }
    (output / "cluster_communication.json").write_text(json.dumps({"(0, 1)": {"step2": collectives}}))
    (output / "cluster_communication_matrix.json").write_text(json.dumps({"(2, 3)": {"step2": links}}))
    return output


def as_database(folder, prefix="ClusterCommunication"):
    output = folder / "cluster_analysis_output"
    output.mkdir(parents=True)
    times = pd.DataFrame(COLLECTIVES, columns=["rank_id", "hccl_op_name", "group_name", "elapsed_time"])
    times = times.assign(step="step2", start_timestamp=1_700_000_000_000_000.5)
    traffic = [times.assign(band_type=band, transit_size=4) for band in ("SDMA", "SDMA", "HCCS")]
    links = pd.DataFrame(LINKS, columns=["hccl_op_name", "src_rank", "dst_rank", "transit_size"])
    tables = {
        "ClusterStepTraceTime": pd.DataFrame(ROWS, columns=COLUMNS).assign(dp_index=0, pp_index=0, tp_index=0),
        f"{prefix}Time": times,
        f"{prefix}Bandwidth": pd.concat(traffic),
        f"{prefix}Matrix": links.assign(step="step2", group_name="1", transport_type="HCCS", transit_time=0.2),
    }
    with closing(sqlite3.connect(output / "cluster_analysis.db")) as connection:
        for name, table in tables.items():
            table.to_sql(name, connection, index=False)
    return output


WAYS = {
    "csv": lambda folder: as_text(folder) / STEPS,
    "archive": lambda folder: shutil.make_archive(folder / "packed", "zip", as_text(folder / "job").parent),
    "parent of a database": lambda folder: as_database(folder).parent,
    "older database": lambda folder: as_database(folder, "ClusterCommAnalyzer") / "cluster_analysis.db",
}


def codes(cluster):
    return {note.code for note in cluster.notes}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_give_it_loads_the_same_job(tmp_path, way):
    c = npuprof_nb.load_cluster(WAYS[way](tmp_path))
    assert cells(c.ranks, "pipeline_stage", "computing_us") == [[0, 500], [0, 800], [1, 600], [1, 600]]
    assert cells(c.stragglers().round(), "rank", "cause", "delay_us") == [[1, "computing", 300]]
    assert cells(c.collectives, "start_ns", "size_bytes") == [[1_700_000_000_000_000_500, 4_000_000]] * 4
    assert cells(c.links, "source_rank", "target_rank", "type", "size_bytes") == [[2, 3, "allreduce", 4_000_000]]
    assert codes(c) == {"cluster_summary"}


def test_a_rank_gives_what_there_is(tmp_path):
    profile = npuprof_nb.load_cluster(as_text(tmp_path))[1]
    assert (profile.info.rank, profile.step_trace["computing_us"].item(), len(profile.collectives)) == (1, 800, 1)
    with pytest.raises(npuprof_nb.MissingDataError, match="holds no kernel"):
        profile.hotspots()
    assert "cluster_summary" in codes(profile)


def test_a_renamed_table_is_known_by_its_content_and_states_its_stages(tmp_path):
    table = pd.DataFrame(ROWS, columns=HEADERS).assign(**{"PP Index": [0, 1, 0, 1, "NA", "NA"]})
    table.to_csv(tmp_path / "copy.csv", index=False)
    assert npuprof_nb.load_cluster(tmp_path / "copy.csv").ranks["pipeline_stage"].tolist() == [0, 1, 0, 1]


def test_the_ranks_own_profiles_win(tmp_path):
    as_text(tmp_path)
    for rank in (0, 1):
        kernel_file(tmp_path / f"rank{rank}" / "kernel_details.csv", [(2, "Add", 0, 70)])
    c = npuprof_nb.load_cluster(tmp_path)
    assert c.ranks["computing_us"].tolist() == [70, 70]
    assert ["ranks 2-3" in note for note in c.notes if note.code == "cluster_summary_unused"] == [True]


def test_a_damaged_file_spoils_only_its_table(tmp_path):
    (as_text(tmp_path) / "cluster_communication.json").write_text('{"p2p": {')
    c = npuprof_nb.load_cluster(tmp_path)
    assert (c.ranks["computing_us"].tolist(), len(c.collectives), len(c.links)) == (COMPUTING, 0, 1)
    assert "file_damaged" in codes(c)


def test_the_rows_of_two_runs_are_refused(tmp_path):
    pd.DataFrame([*ROWS, [2, "rank", "0", 1, 1, 0, 1, 1]], columns=HEADERS).to_csv(tmp_path / STEPS, index=False)
    with pytest.raises(npuprof_nb.ReadError, match="same rank and step"):
        npuprof_nb.load_cluster(tmp_path)


def test_a_real_job_of_two_stages_whose_collectives_were_cut_short(real):
    c = npuprof_nb.load_cluster(real / "ascend/cluster-analysis-output")
    assert c.ranks["pipeline_stage"].tolist() == [0] * 8 + [1] * 8
    assert c.ranks["computing_us"].mean() == pytest.approx(77_699.8, abs=0.1)
    assert "collectives_missing" in codes(c)
