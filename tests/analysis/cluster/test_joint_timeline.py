import pytest

import npuprof_nb
from tests.analysis.cluster.drawn_jobs import Call, Work, data_parallel, drawn, load
from tests.builders import kineto_file, launched


def spans_us(timeline, label):
    """The start and the end of each item in each rank's lane of this label."""
    return {
        lane.section.split(",")[0]: [
            (round(a / 1000), round(b / 1000)) for a, b in zip(lane.start, lane.end, strict=True)
        ]
        for lane in timeline._lanes.lanes
        if lane.label == label
    }


def remarks(timeline):
    return " ".join(timeline.widget.scene["caveats"])


def test_ranks_whose_clocks_are_seconds_apart_leave_each_collective_together(tmp_path):
    timeline = drawn(tmp_path, data_parallel([[Work(100)]] * 2, [[Work(300)]] * 2)).timeline()
    assert spans_us(timeline, "communication") == {
        "Rank 0": [(100, 350), (450, 700)],
        "Rank 1": [(300, 350), (650, 700)],
    }
    assert remarks(timeline).endswith(
        "up to 6,172.8 ms. Half of them then end within 0.00 us of each other."
    )  # 5 x CLOCKS_APART
    picked = timeline._answer({"view": 0, "type": "next", "query": "allreduce", "after": None, "backwards": True})
    assert (dict(picked["facts"])["rank"], picked["place"][1:]) == ("1", [650_000, 700_000])


def test_sends_join_the_stages_of_a_pipeline(tmp_path):
    send, receive = (Call(kind, (0, 1), 20) for kind in ("send", "recv"))
    programs = {0: [[Work(100), send]] * 2, 1: [[receive, Work(50)]] * 2}
    timeline = drawn(tmp_path, programs, peers=False).timeline()
    assert spans_us(timeline, "communication") == {"Rank 0": [(100, 120), (220, 240)], "Rank 1": [(0, 120), (170, 240)]}


def test_ranks_that_share_no_collective_are_not_passed_off_as_aligned(tmp_path):
    timeline = drawn(tmp_path, {0: [[Work(100)]], 1: [[Work(300)]]}).timeline()
    assert spans_us(timeline, "stream 7") == {"Rank 0": [(0, 100)], "Rank 1": [(0, 300)]}
    assert remarks(timeline).startswith(
        "No collective aligns rank 1 with the first rank, and the clocks are far apart."
    )


def test_without_step_marks_it_says_that_it_pairs_by_order(tmp_path):
    for rank in range(2):
        events = [e for n in range(4) for e in launched("ncclDevKernel_AllReduce", 100 * n, 100 * n + 5, 20, n + 1)]
        kineto_file(tmp_path / f"{rank}.json", events, distributedInfo={"rank": rank, "world_size": 2})
    assert "paired by their order" in remarks(load(tmp_path).timeline())


def test_of_many_ranks_the_straggler_is_among_those_shown(tmp_path):
    job = drawn(tmp_path, data_parallel(*[[[Work(100)]] * 3] * 9, [[Work(300)]] * 3))
    assert repr(job.timeline()) == "Timeline of ranks 0-6, 9"
    for ranks, words in (([], "1 to 16"), (range(17), "1 to 16"), ([3, 12], "no profile of rank 12")):
        with pytest.raises(npuprof_nb.OptionError, match=words):
            job.timeline(ranks)


def test_a_real_jobs_all_reduces_end_together(real):
    by_rank = spans_us(load(real / "ascend/alexnet-text-level1").timeline(), "communication")
    first, second = ([end for _, end in spans] for spans in by_rank.values())
    differences_us = sorted(abs(ours - theirs) for ours, theirs in zip(first, second, strict=True))
    assert differences_us[len(differences_us) // 2] < 50
