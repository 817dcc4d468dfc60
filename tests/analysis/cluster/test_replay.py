"""The replay of a job. A prediction is set against arithmetic, or against the same job run without its fault."""

import json

import pytest

import npuprof_nb
from tests.analysis.cluster.drawn_jobs import WAIT, Call, Work, data_parallel, drawn, idle, pipeline, step_us, studied
from tests.builders import cells, kernel_file, kineto_file, span

# Two pipelines of three stages, which are no blocks of ranks and do not go by their numbers.
LAYOUT = [(4, 0, 3), (1, 5, 2)]
STAGES = [1, 0, 2, 2, 0, 1]


def codes(estimate):
    return {note.code for note in estimate.notes}


def slow(ranks, length=200):
    return lambda rank: length if rank in ranks else 100


@pytest.fixture(scope="module")
def slow_card(tmp_path_factory):
    programs = data_parallel([[Work(100)]] * 2, [[Work(160)]] * 2, [[Work(100)]] * 2)
    return drawn(tmp_path_factory.mktemp("job"), programs)


def test_a_typical_rank_loses_its_surplus_and_an_even_job_shares_it(slow_card):
    typical, even = slow_card.what_if([1]), slow_card.what_if()
    assert (typical.baseline_us, typical.step_us, typical.replay_error) == pytest.approx((210, 150, 0))
    assert (even.step_us, even.speedup) == pytest.approx((170, 210 / 170))
    assert [slow_card.what_if(even).gain_us for even in ("data", "stages", 0)] == pytest.approx([40, 0, 0])
    assert cells(slow_card.advise(), "rule", "at_stake_us", "gain_us") == [["slow_card", 60, 60]]


def test_the_slowdown_and_its_causes_are_shown(slow_card, tmp_path):
    estimate = slow_card.what_if()
    assert isinstance(estimate, npuprof_nb.Estimate)
    assert estimate.to_dict()["causes"] == [{"rule": "slow_card", "where": "rank 1", "rank": 1, "delay_us": 60}]
    assert json.loads(json.dumps(slow_card.to_dict()))["even_job"] == estimate.to_dict()
    assert "slow_card, rank 1" in repr(estimate)
    assert "1.24 times as long" in repr(slow_card)
    assert "1.24 times as long" in slow_card.report(tmp_path / "job.html", redact=True).read_text()


@pytest.mark.parametrize(
    ("even", "words"),
    [
        ("stage", "Did you mean"),
        ([], "no rank"),
        ([3], "0-2"),
        (1.5, "whole"),
        (None, "one of"),
        ({2: 2}, "ranks such as"),
    ],
)
def test_what_cannot_be_evened_is_refused(slow_card, even, words):
    with pytest.raises(npuprof_nb.OptionError, match=words):
        slow_card.what_if(even)


def test_the_job_waits_for_the_later_of_two_slow_hosts(tmp_path):
    c = drawn(tmp_path, data_parallel(*([[idle(pause), Work(100)]] * 2 for pause in (10, 70, 40))))
    assert cells(c.stragglers(), "rank", "cause", "delay_us") == [[1, "idle", 60], [2, "idle", 30]]
    assert [c.what_if(even).gain_us for even in ([1], [2], [1, 2], "all")] == pytest.approx([30, 0, 60, 60])


def test_uneven_batches_cost_the_slowest_rank_of_each_step(tmp_path):
    c = drawn(
        tmp_path, data_parallel(*([[Work(190 if step == rank else 100)] for step in range(3)] for rank in range(4)))
    )
    assert c.what_if("data").step_us == pytest.approx(100 + 90 / 4 + 50)
    assert cells(c.advise(), "rule", "at_stake_us", "gain_us") == [["uneven_steps", 90, 90 - 90 / 4]]
    assert c.stragglers().empty


def test_a_step_that_is_long_on_all_ranks_is_not_uneven(tmp_path):
    c = drawn(tmp_path, data_parallel(*[[[Work(100)], [idle(500), Work(300)], [Work(100)]]] * 2))
    assert (c.what_if().speedup, len(c.what_if().causes)) == pytest.approx((1, 0))


def test_collectives_that_the_slow_rank_hides_bound_the_step_without_it(tmp_path):
    def job(lengths):
        bucket = Call("AllReduce", (0, 1), 130, blocks=False)
        return {rank: [[*[Work(each), bucket] * 4, WAIT, Work(30)]] * 2 for rank, each in enumerate(lengths)}

    estimate = drawn(tmp_path, job([100, 250])).what_if([1])
    assert estimate.baseline_us == 1000 + 130 + 30
    assert estimate.step_us == pytest.approx(100 + 4 * 130 + 30)


def test_overlapped_collectives_that_queue_on_early_ranks_are_issued_as_on_the_late_one(tmp_path):
    """Six layers take 50 and an all-reduce of 10 in a pair. After every second, the other pairs exchange for 70."""

    def steps(rank):
        layer = [Work(50), Call("AllReduce", (rank // 2 * 2, rank // 2 * 2 + 1), 10)]
        bucket = Call("ReduceScatter", (rank % 2, rank % 2 + 2), 70, blocks=False)
        return [[idle(700 if rank == 1 else 5), *[*layer, *layer, bucket] * 3, WAIT, Work(30)]] * 2

    c = drawn(tmp_path, {rank: steps(rank) for rank in range(4)})
    assert c.what_if([1]).step_us == pytest.approx(5 + 6 * 60 + 70 + 30)
    assert cells(c.stragglers(), "rank", "cause", "delay_us") == [[1, "idle", 695]]


def test_a_slow_rank_behind_a_long_transfer_holds_nobody_up(tmp_path):
    reduce = Call("AllReduce", (0, 1), 1000, blocks=False)
    barrier = Call("AllGather", (1, 0), 10, blocks=False)
    c = drawn(
        tmp_path, {rank: [[Work(50), reduce, Work(each), barrier, WAIT]] * 2 for rank, each in enumerate([100, 400])}
    )
    assert (len(c.stragglers()), c.what_if([1]).gain_us) == (0, 0)


def test_a_slow_rank_of_a_pipeline_whose_sends_go_ahead_costs_what_the_job_gains_without_it(tmp_path):
    c = drawn(tmp_path, pipeline(LAYOUT, slow([5]), met=False))
    healthy_us = step_us(pipeline(LAYOUT, slow([]), met=False))
    assert c.ranks["pipeline_stage"].tolist() == STAGES
    assert (c.what_if([5]).step_us, c.what_if().replay_error) == pytest.approx((healthy_us, 0))
    assert cells(c.stragglers(), "rank", "delay_us") == [[5, pytest.approx(c.what_if().baseline_us - healthy_us)]]
    assert c.advise()["rule"].tolist() == ["slow_card"]


def test_transfers_that_name_no_peer_are_paired_by_their_ends(tmp_path):
    def header(rank):
        ranks = next(each for each in LAYOUT if rank in each)
        return {"pg_config": [{"pg_desc": "default_pg"}, {"pg_desc": "mesh_pp", "ranks": ranks}]}

    c = drawn(tmp_path, pipeline(LAYOUT, lambda rank: 103 if rank in (1, 4) else 253), peers=False, header=header)
    assert c.ranks["pipeline_stage"].tolist() == STAGES
    assert c.what_if("stages").step_us == pytest.approx(step_us(pipeline(LAYOUT, lambda rank: 203)), rel=0.01)
    assert cells(c.what_if().causes, "rule", "where") == [["unequal_stages", "stage 0 (ranks 1, 4)"]]
    assert "from stages 1-2 to stage 0" in c.advise()["action"].item()


def test_a_wait_that_left_no_kernel_is_no_slow_host(tmp_path):
    def job(length):
        return pipeline([(0, 1), (2, 3)], length, drained=lambda ranks: [Call("barrier", ranks, 0)])

    c = drawn(tmp_path, job(slow([0], 400)))
    assert c.stragglers()["rank"].tolist() == [0]
    assert c.what_if([0]).step_us == pytest.approx(step_us(job(slow([]))), rel=0.02)
    assert "unrecorded_waits" in codes(c)


def test_a_pipeline_that_lacks_a_rank_says_so_and_promises_no_gain(tmp_path):
    c = drawn(tmp_path, pipeline(LAYOUT, slow([5])), absent=[0])
    assert c.ranks["pipeline_stage"].tolist() == STAGES
    assert (c.advise()["gain_us"].count(), c.to_dict()["even_job"]) == (0, None)
    assert "replay_lacks_ranks" in codes(c.what_if())
    with pytest.raises(npuprof_nb.MissingDataError, match="absent"):
        c.what_if([5])


def test_ranks_that_pass_a_sequence_round_a_ring_are_no_stages(tmp_path):
    def ring(rank):
        passes = [Call("send", (rank, 1 - rank), 40), Call("recv", (1 - rank, rank), 40)]
        return [[Work(100), *passes[:: 1 - 2 * rank], Call("ReduceScatter", (0, 1), 50)]] * 2

    assert drawn(tmp_path, {rank: ring(rank) for rank in (0, 1)}).ranks["pipeline_stage"].count() == 0


def ascend(folder, *ranks):
    for rank, rows in enumerate(ranks):
        kernel_file(folder / f"rank{rank}" / "kernel_details.csv", rows)
    return npuprof_nb.load_cluster(folder)


def test_an_ascend_job_is_replayed_from_its_kernels_and_the_error_is_what_they_leave_open(tmp_path):
    """Three steps take 1,000 each. Rank 0 leaves the last collective 20 after rank 1, which no dependency explains."""

    def rank(computing, overrun):
        rows = [(step, "MatMul", 1000 * step, computing) for step in range(3)]
        for step, extra in enumerate([0, 0, overrun]):
            rows.append((step, f"hcom_allReduce__7_{step}_1", 1000 * step + computing, 1000 - computing + extra))
        return rows

    estimate = ascend(tmp_path, rank(500, 20), rank(900, 0)).what_if([1])
    assert (estimate.gain_us, estimate.replay_error) == pytest.approx((400, 20 / 6020))


def test_ranks_that_run_other_collectives_are_not_replayed(tmp_path):
    rows = [(1, "MatMul", 0, 100), (1, "hcom_allReduce__7_0_1", 100, 50)]
    with pytest.raises(npuprof_nb.MissingDataError, match="do not run the same collectives"):
        ascend(tmp_path, rows, [*rows, (1, "hcom_allReduce__7_1_1", 150, 50)]).what_if()


def test_the_small_files_are_enough(simulate):
    c = simulate(tp=2, dp=2, slow_cards={1: 1.25}, slow_links={(2, 3): 0.25}, jitter=0.001)
    # The link carries 40 MB twice a step, at 5 GB/s in place of 20.
    assert cells(c.stragglers(), "rank", "delay_us") == [
        [1, pytest.approx(20_000, rel=0.02)],
        [2, pytest.approx(12_000, rel=0.06)],
    ]
    assert c.what_if([1]).gain_us == pytest.approx(20_000 - 12_000, rel=0.1)
    assert c.what_if([1, 2]).gain_us == pytest.approx(20_000, rel=0.03)
    assert "replay_without_kernels" in codes(c.what_if())


def test_the_real_job_with_a_slow_worker(real, tmp_path):
    c = studied(real / "stragglers/slow-worker.parquet", tmp_path, steps=2)
    assert c.ranks["pipeline_stage"].tolist() == [0, 1, 2, 3] * 4
    assert (c.what_if().speedup, c.what_if().baseline_us) == pytest.approx((1.97, 46.65e6), rel=0.05)
    # The study's 22.9 s are against a job that shares rank 0's surplus among all ranks. The delay is without it.
    assert c.what_if().gain_us == pytest.approx(22.9e6, rel=0.05)
    assert cells(c.what_if().causes, "rule", "where", "delay_us") == [
        ["slow_card", "rank 0", pytest.approx(22.9e6, rel=0.08)]
    ]
    assert c.to_dict()["verdict"].startswith("Rank 0 holds the others up")


def test_the_real_job_with_a_long_last_stage(real, tmp_path):
    c = studied(real / "stragglers/long-last-stage.parquet", tmp_path, steps=6)
    assert (c.what_if().speedup, c.what_if("stages").speedup) == pytest.approx((1.18, 1.18), rel=0.05)
    assert 0 < c.what_if().replay_error < 0.02
    assert cells(c.what_if().causes, "rule", "where") == [["unequal_stages", "stage 3 (ranks 3, 7)"]]


def test_a_real_ascend_pipeline_gains_less_than_its_stages_differ(real):
    c = npuprof_nb.load_cluster(real / "ascend/qwen3-pp2-dp2")
    estimate = c.what_if("stages")
    assert estimate.replay_error < 0.02
    assert 0 < estimate.gain_us < (400_790 - 231_097) / 2
    assert c.advise()["gain_us"].tolist() == pytest.approx([estimate.gain_us])


def test_on_the_cpu_a_collective_that_ends_after_its_rank_went_on_was_still_waited_for(tmp_path):
    """The ranks compute for 100 and 300 ms, reduce for 2, and run two operators. Gloo's thread ends 1 ms into those."""
    for rank, computing_us in enumerate([100_000, 300_000]):
        events = []
        for step in range(3):
            began = 304_000 * step
            events += [
                span("user_annotation", f"ProfilerStep#{step}", began, 304_000),
                span("cpu_op", "aten::mm", began, computing_us),
                span(
                    "user_annotation", "gloo:all_reduce", began + computing_us, 303_000 - computing_us - 1000 * rank, 2
                ),
                span("cpu_op", "aten::copy_", began + 302_000, 400),
                span("cpu_op", "aten::copy_", began + 302_410, 1590),
            ]
        kineto_file(tmp_path / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": 2})
    assert npuprof_nb.load_cluster(tmp_path).what_if(even=[1]).step_us == pytest.approx(104_000, rel=0.01)
