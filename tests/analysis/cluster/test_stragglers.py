"""Generated jobs compute for 80 ms and idle for 8 ms a step. Their hosts' clocks are seconds apart."""

import shutil

import pytest

import npuprof_nb
from data_samples.generator.job import Job
from tests.builders import cells, kernel_file, kineto_file, launched, span


def blamed(cluster):
    return sorted(cells(cluster.stragglers(), "rank", "cause"))


@pytest.mark.parametrize("layout", [{"dp": 8}, {"pp": 4, "dp": 2, "steps": 1}, {"tp": 1, "dp": 2, "jitter": 0.02}])
def test_a_healthy_job_is_quiet(simulate, layout):
    c = simulate(**layout)
    assert list(c.stragglers()) == ["rank", "cause", "delay_us", "evidence"]
    assert (len(c.stragglers()), len(c.advise()), len(c.slow_links()), c.notes) == (0, 0, 0, [])
    assert c.to_dict()["verdict"] == "No rank holds the others up."


def test_a_slow_card_is_blamed_and_not_those_that_it_makes_late(simulate):
    c = simulate(slow_cards={37: 1.25})
    assert blamed(c) == [[37, "computing"]]
    assert c.stragglers()["delay_us"].item() == pytest.approx(0.25 * 80_000, rel=0.06)
    assert cells(c.advise(), "rule", "where") == [["slow_card", "rank 37"]]
    assert c.to_dict()["verdict"].startswith("Rank 37 holds the others up")


def test_a_slow_host_is_all_of_its_ranks(simulate):
    c = simulate(dp=6, slow_hosts=dict.fromkeys(range(8, 16), 3))
    assert blamed(c) == [[rank, "idle"] for rank in range(8, 16)]
    assert c.stragglers()["delay_us"].tolist() == pytest.approx([2 * 8_000] * 8, rel=0.1)
    assert cells(c.advise(), "rule", "where") == [["slow_host", "ranks 8-15"]]


@pytest.mark.parametrize("metadata", [True, False])
def test_a_slow_link_is_found_by_its_global_ranks(simulate, metadata):
    c = simulate(dp=7, slow_links={(20, 24): 0.25}, metadata=metadata)
    assert blamed(c) == [[20, "link"]]
    assert cells(c.slow_links(), "source_rank", "target_rank", "transport") == [[20, 24, "RDMA"]]
    assert c.stragglers()["delay_us"].item() == pytest.approx(150e6 / 12.5e3 * 3, rel=0.06)
    assert c.bandwidth("rdma").loc[20, 24] == pytest.approx(12.5 / 4, rel=0.03)
    assert c.bandwidth().loc[20, 21] == pytest.approx(20, rel=0.03)


def test_the_end_that_slow_links_share_is_blamed(simulate):
    assert blamed(simulate(dp=4, slow_links={(4, 5): 0.2, (1, 5): 0.2})) == [[5, "link"]]


def test_two_ranks_are_enough(simulate):
    assert blamed(simulate(tp=1, dp=2, slow_cards={0: 1.2})) == [[0, "computing"]]


def test_a_small_delay_counts_only_if_it_recurs(simulate):
    small = {"dp": 2, "jitter": 0.001, "slow_cards": {3: 1.04}}
    assert blamed(simulate(steps=1, **small)) == []
    assert blamed(simulate(steps=4, **small)) == [[3, "computing"]]


def test_a_stage_is_not_blamed_for_its_load_and_hides_no_slow_card(simulate):
    c = simulate(pp=2, dp=2, stage_loads={1: 1.5}, slow_cards={2: 1.2})
    assert blamed(c) == [[2, "computing"]]
    assert c.ranks["pipeline_stage"].tolist() == [0] * 8 + [1] * 8
    assert c.advise().set_index("rule")["at_stake_us"]["unequal_stages"] == pytest.approx(20_000, rel=0.05)


def test_without_metadata_the_groups_of_sends_tell_the_stages(simulate):
    c = simulate(tp=2, pp=2, dp=2, stage_loads={1: 1.5}, metadata=False)
    assert c.ranks["pipeline_stage"].tolist() == [0] * 4 + [1] * 4
    assert (blamed(c), c.advise()["rule"].tolist()) == ([], ["unequal_stages"])


def test_a_pipeline_with_unknown_stages_is_not_judged_until_they_are_given(tmp_path):
    Job(tp=2, pp=2, dp=2, stage_loads={1: 1.5}).write(tmp_path, metadata=False)
    shutil.rmtree(tmp_path / "rank1_ascend_pt")
    c = npuprof_nb.load_cluster(tmp_path)
    assert (blamed(c), len(c.advise())) == ([], 0)
    assert "stages=" in c.to_dict()["verdict"]
    with pytest.raises(npuprof_nb.MissingDataError, match="stages="):
        c.what_if()
    assert npuprof_nb.load_cluster(tmp_path, stages=2).advise()["rule"].tolist() == ["unequal_stages"]
    with pytest.raises(npuprof_nb.OptionError, match="divide the job's 8 ranks"):
        npuprof_nb.load_cluster(tmp_path, stages=3)


def test_a_slowest_rank_that_changes_is_a_finding_but_no_straggler(simulate):
    c = simulate(tp=1, dp=16, steps=8, chunks=1, jitter=0.15)
    assert (blamed(c), c.advise()["rule"].tolist()) == ([], ["uneven_steps"])


@pytest.mark.parametrize(
    ("ranks", "slow", "expected"),
    [(3, {1: 1.1, 2: 1.5}, [1, 2]), (8, dict.fromkeys(range(5), 1.5), [0, 1, 2, 3, 4])],
)
def test_other_slow_ranks_hide_none(simulate, ranks, slow, expected):
    c = simulate(tp=1, dp=ranks, slow_cards=slow)
    assert blamed(c) == [[rank, "computing"] for rank in expected]
    assert c.advise()["rule"].tolist() == ["slow_card"]


def two_ranks(folder, stalls):
    """Both compute for 100 us a step and then all-reduce for 10 us. Rank 1 first stalls for these times."""
    for rank in (0, 1):
        rows, now = [], 0
        for step, stall in enumerate(stalls):
            rows += [(step, "MatMul", now + rank * stall, 100)]
            rows += [(step, f"hcom_allReduce__1_{step}", now + rank * stall + 100, 10 + (1 - rank) * stall)]
            now += stall + 110
        kernel_file(folder / f"rank{rank}" / "kernel_details.csv", rows)
    return npuprof_nb.load_cluster(folder)


def test_a_stall_before_each_step_counts_in_full_though_the_first_is_unseen(tmp_path):
    assert cells(two_ranks(tmp_path / "4", [50] * 4).stragglers(), "rank", "cause", "delay_us") == [[1, "idle", 50]]
    assert "Rank 1 arrives 50.0 us late, but one step" in two_ranks(tmp_path / "1", [50]).to_dict()["verdict"]


def test_one_stall_in_many_steps_is_a_finding(tmp_path):
    c = two_ranks(tmp_path, [0] * 50 + [400] + [0] * 49)
    assert cells(c.advise(), "rule", "at_stake_us", "where") == [["stall", 4, "rank 1"]]


def test_a_culprit_without_its_communication_files_is_still_found(tmp_path):
    output = Job(dp=2, slow_cards={5: 1.3}).write(tmp_path) / "rank5_ascend_pt/ASCEND_PROFILER_OUTPUT"
    for name in ("communication.json", "communication_matrix.json"):
        (output / name).unlink()
    assert blamed(npuprof_nb.load_cluster(tmp_path)) == [[5, "computing"]]


def without(folder, name):
    files = list(folder.rglob(name))
    assert files
    for file in files:
        file.unlink()
    return npuprof_nb.load_cluster(folder)


def test_without_step_times_the_cause_is_unknown(tmp_path):
    c = without(Job(dp=2, slow_cards={5: 1.3}).write(tmp_path), "step_trace_time.csv")
    assert blamed(c) == [[5, "unknown"]]


def test_without_a_link_matrix_the_slow_group_is_named(tmp_path):
    c = without(Job(dp=4, slow_links={(4, 5): 0.2}).write(tmp_path), "communication_matrix.json")
    assert blamed(c) == [[rank, "link"] for rank in (4, 5, 6, 7)]
    with pytest.raises(npuprof_nb.MissingDataError, match=r"communication_matrix\.json is not among the files"):
        c.bandwidth()


def test_those_that_an_absent_culprit_delays_are_not_blamed(tmp_path):
    shutil.rmtree(Job(dp=4, slow_cards={5: 1.3}).write(tmp_path) / "rank5_ascend_pt")
    c = without(tmp_path, "communication_matrix.json")
    assert blamed(c) == []
    assert c.notes[0] == "Only 15 of 16 ranks could be loaded, so the culprit may be among the others."


def test_kineto_traces_pair_their_collectives_by_order(tmp_path):
    for rank, (computing, clock) in enumerate([(100, 0), (160, 7e6), (100, 3e6)]):
        events = []
        for step in range(2):
            at = clock + 200 * step
            events += [span("user_annotation", f"ProfilerStep#{step}", at, 190)]
            events += launched("gemm", at + 1, at + 10, computing, 2 * step + 1)
            events += launched("ncclDevKernel_AllReduce", at + 3, at + 10 + computing, 180 - computing, 2 * step + 2)
        kineto_file(tmp_path / f"{'cab'[rank]}.json", events, distributedInfo={"rank": rank, "world_size": 3})
    assert cells(npuprof_nb.load_cluster(tmp_path).stragglers(), "rank", "cause", "delay_us") == [[1, "computing", 60]]
