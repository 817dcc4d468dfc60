"""What a job's slowdown is put down to. Times are in microseconds, and a last all-reduce takes 50."""

import pytest

import npuprof_nb
from tests.analysis.cluster.drawn_jobs import Call, Work, data_parallel, drawn, idle, pipeline, step_us
from tests.builders import cells


def codes(noted):
    return {note.code for note in noted.notes}


def test_where_the_host_sets_the_pace_more_computing_first_fills_the_idle_time(tmp_path):
    c = drawn(tmp_path, data_parallel([[Work(40), idle(60)] * 10] * 2, [[Work(140)] * 10] * 2))
    assert cells(c.stragglers(), "rank", "delay_us") == [[1, 400]]
    assert [c.what_if(even).step_us for even in ("all", "data", [1])] == pytest.approx([1050] * 3)


def test_a_straggler_that_is_slow_once_stalls(tmp_path):
    usual = [Work(100)]
    c = drawn(tmp_path, data_parallel([usual] * 4, [usual, usual, [Work(500)], usual]))
    assert cells(c.what_if().causes, "rule", "rank", "delay_us") == [["stall", 1, 100]]
    assert cells(c.advise(), "rule", "gain_us") == [["stall", 100]]
    assert c.to_dict()["verdict"].startswith(
        "Rank 1 stalls in step 2, which takes it 400.0 us longer than its peers. That happens once in 4 steps."
    )
    assert "select(steps=2)" in c.advise()["action"].item()


def test_a_collective_of_eight_times_the_size_is_slow_only_beyond_eight_times_the_time(tmp_path):
    calls = [
        Call("AllReduce", (0, 1), 600, elements=8000, group="big"),
        Call("AllReduce", (2, 3), 50, elements=1000),
    ]
    last = Call("AllGather", (0, 1, 2, 3), 5)
    c = drawn(tmp_path, {rank: [[Work(100), calls[rank // 2], last]] * 2 for rank in range(4)})
    assert cells(c.stragglers(), "rank", "delay_us") == [[0, 200], [1, 200]]
    assert c.what_if().step_us == pytest.approx(100 + 8 * 50 + 5)


def test_a_slow_loader_in_the_first_stage_is_named(tmp_path):
    healthy = pipeline([(0, 1)], lambda rank: 100, microbatches=1)
    c = drawn(tmp_path, {0: [[idle(600), *step] for step in healthy[0]], 1: healthy[1]})
    assert cells(c.advise(), "rule", "where", "gain_us") == [["idle_stage", "stage 0 (rank 0)", 600]]
    assert [c.what_if(even).step_us for even in ("all", [0])] == pytest.approx([step_us(healthy)] * 2)
    assert cells(c.what_if().causes, "rule", "delay_us") == [["idle_stage", 600]]


def layers(length):
    exchange = Call("AllToAll", (0, 1), 10)
    return {rank: [[each for n in (0, 1) for each in (Work(length(rank, n)), exchange)]] * 2 for rank in (0, 1)}


def test_what_no_cause_accounts_for_is_named_as_such(tmp_path):
    c = drawn(tmp_path, layers(lambda rank, layer: 300 if rank == layer else 100))
    assert cells(c.what_if().causes, "rule", "delay_us") == [["unexplained", 2 * (300 - 200)]]
    assert "no one rank, link or stage accounts for" in c.to_dict()["verdict"]


def test_the_verdict_adds_the_delays_of_ranks_that_are_late_at_different_points(tmp_path):
    def step(rank):
        return [each for n in (0, 1) for each in (Work(100 + 60 * (rank == n)), Call("AllReduce", (0, 1, 2), 10))]

    c = drawn(tmp_path, {rank: [step(rank)] for rank in range(3)})
    assert cells(c.stragglers(), "rank", "delay_us") == [[0, 60], [1, 60]]
    assert c.to_dict()["verdict"].startswith("Ranks 0-1 hold the others up by 120.0 us a step")


def test_marks_that_count_from_another_number_are_matched_by_the_steps_lengths(tmp_path):
    steps = [[Work(length)] for length in (100, 180, 120, 250, 140)]
    c = drawn(tmp_path, data_parallel(steps, steps), first_step=lambda rank: rank)
    assert (c.what_if().speedup, c.what_if().replay_error) == pytest.approx((1, 0))
    assert "steps_renumbered" in codes(c)


def test_a_rough_replay_is_doubted_though_no_rank_is_blamed(tmp_path):
    """The steps fit one earlier as well as one later, and the clocks do not decide."""
    steps = [[Work(100)], [Work(140)]] * 3
    c = drawn(tmp_path, data_parallel(steps, steps), first_step=lambda rank: rank)
    assert (len(c.stragglers()), c.to_dict()["confidence"]) == (0, "doubtful")


def test_transfers_that_name_no_peer_are_paired_within_their_pipelines(tmp_path):
    def job(slow):
        return pipeline([(0, 2), (1, 3)], lambda rank: 150 if rank == slow else 100, steps=1)

    c = drawn(tmp_path, job(3), peers=False, stages=2)
    assert c.what_if([3]).step_us == pytest.approx(step_us(job(None)))
    assert cells(c.stragglers(), "rank", "delay_us") == [[3, pytest.approx(step_us(job(3)) - step_us(job(None)))]]
    assert "pairs_guessed" in codes(c) & codes(c.what_if())


def test_the_remedy_for_unknown_kernels_can_be_followed_in_a_job(tmp_path):
    drawn(tmp_path, data_parallel([[Work(100)]] * 2, [[Work(100)]] * 2))
    for trace in tmp_path.glob("rank*.json"):
        trace.write_text(trace.read_text().replace("gemm", "zork"))
    c = npuprof_nb.load_cluster(tmp_path)
    (note,) = (note for note in c.notes if note.code == "unknown_kernels")
    assert "categories=" not in note
    assert note.endswith('c[rank].hotspots(category="other").')
    assert c[1].hotspots(category="other")["type"].tolist() == ["zork"]
