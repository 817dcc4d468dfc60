"""A job's figures come from its ranks' whole steps. Unless it is late, a rank computes for 700 us of 1,000."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import npuprof_nb
from tests.builders import cells, kernel_file, kineto_file, launched, span

HEADER = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free\n"


def write_rank(folder, rank, *, steps=3, marked=True, loading=0, late_start=0, stub=False):
    """Each step loads, computes, and all-reduces until 970 us. The first begins `late_start` after the others' do."""
    events = []
    for step in range(steps):
        at, late = 1000 * step, late_start * (step == 0)
        if marked:
            events.append(span("user_annotation", f"ProfilerStep#{step}", at + late, 1000 - late))
        start = at + late + loading + 20
        events += launched("gemm", start - 10, start, 700, 2 * step + 1)
        events += launched("ncclDevKernel_AllReduce", start - 5, start + 700, at + 270 - start, 2 * step + 2)
    if stub:
        events.append(span("user_annotation", f"ProfilerStep#{steps}", 1000 * steps, 30))
        events += launched("ncclDevKernel_AllReduce", 1000 * steps + 1, 1000 * steps + 10, 5, 99)
    kineto_file(folder / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": 3})


def job(folder, *ranks):
    for rank, settings in enumerate(ranks):
        write_rank(folder, rank, **settings)
    return npuprof_nb.load_cluster(folder)


def test_a_stub_on_one_rank_changes_no_figure(tmp_path):
    c = job(tmp_path, {}, {"stub": True}, {})
    assert cells(c.ranks, "computing_us", "step_us", "steps") == [[700, 1000, 3]] * 3
    assert (c.to_dict()["verdict"], c.to_dict()["confidence"]) == ("No rank holds the others up.", "sure")
    assert [note[:7] for note in c.notes if note.code == "incomplete_steps"] == ["Rank 1:"]
    labels = [label.get_text() for label in c[1].plot.steps().get_xticklabels()]
    assert labels == ["0", "1", "2", "3\nnot whole"]


@pytest.mark.parametrize("steps", [1, 3])
def test_a_slow_loader_costs_the_same_in_one_step_as_in_three(tmp_path, steps):
    c = job(tmp_path, {"steps": steps}, {"steps": steps, "loading": 200})
    assert cells(c.stragglers(), "rank", "cause", "delay_us") == [[1, "idle", 200]]


def test_a_slow_host_that_also_begins_the_only_step_late_comes_first(tmp_path):
    c = job(tmp_path, {"steps": 1}, {"steps": 1, "loading": 100}, {"steps": 1, "loading": 80, "late_start": 150})
    assert cells(c.stragglers(), "rank", "delay_us") == [[2, 230], [1, 100]]
    assert "begins the only step 150.0 us late" in c.stragglers()["evidence"][0]
    assert c.to_dict()["confidence"] == "doubtful"


def test_a_rank_without_step_marks_is_set_aside(tmp_path):
    c = job(tmp_path, {}, {}, {"marked": False})
    assert c.ranks["computing_us"].fillna(0).tolist() == [700, 700, 0]
    assert (c.stragglers().empty, c.to_dict()["confidence"]) == (True, "doubtful")
    assert c.to_dict()["verdict"].endswith("since no step is marked on rank 2.")


def test_ranks_whose_kernels_contradict_their_step_times_are_not_compared(tmp_path):
    for rank, stated_us in enumerate([700, 7000]):
        output = tmp_path / f"rank{rank}" / "ASCEND_PROFILER_OUTPUT"
        kernel_file(output / "kernel_details.csv", [(1, "MatMul", 0, 700), (1, "hcom_allReduce__1_0", 700, 300)])
        (output / "step_trace_time.csv").write_text(f"{HEADER}1,{stated_us},300,0,300,0\n")
    c = npuprof_nb.load_cluster(tmp_path)
    assert (c.ranks["computing_us"].fillna(0).tolist(), c.to_dict()["confidence"]) == ([700, 0], "none")
    assert "on rank 1" in c.to_dict()["verdict"]
    assert c.step_trace["computing_us"].tolist() == [700, 7000]


def test_a_large_job_goes_by_its_small_files_and_leaves_stubs_out(tmp_path):
    for rank in range(17):
        output = tmp_path / f"rank{rank}" / "ASCEND_PROFILER_OUTPUT"
        output.mkdir(parents=True)
        (output / "kernel_details.csv").write_text("This is never read.")
        (output / "communication.json").write_text("{}")
        (output / "step_trace_time.csv").write_text(f"{HEADER}1,700,250,0,250,50\n2,700,250,0,250,50\n3,2,0,0,0,0\n")
    with ThreadPoolExecutor(1) as pool:
        c = npuprof_nb.load_cluster(tmp_path, pool, stages=1)
    assert cells(c.ranks, "computing_us", "steps") == [[700, 2]] * 17
    assert (len(c.step_trace), c.to_dict()["confidence"]) == (17 * 3, "sure")


def test_the_rank_that_arrives_last_most_often_in_a_real_job_comes_first(real):
    stragglers = npuprof_nb.load_cluster(real / "kineto/dlrm-8-ranks.tar.gz").stragglers()
    assert stragglers["rank"][0] == 7
    assert "last in 5 of 8 collectives" in stragglers["evidence"][0]


def test_the_evidence_names_a_stragglers_worst_step(tmp_path):
    """Rank 1 computes for 200 us longer in each of 20 steps, and for 700 longer in step 3."""
    for rank in range(3):
        events = []
        for step in range(20):
            at, work = 1000 * step, 100 + (rank == 1) * (200 + 500 * (step == 3))
            events.append(span("user_annotation", f"ProfilerStep#{step}", at, 1000))
            events += launched("gemm", at + 5, at + 20, work, 2 * step + 1)
            events += launched("ncclDevKernel_AllReduce", at + 10, at + 20 + work, 950 - work, 2 * step + 2)
        kineto_file(tmp_path / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": 3})
    [evidence] = npuprof_nb.load_cluster(tmp_path).stragglers()["evidence"]
    assert "Its worst is step 3, with 700.0 us more." in evidence
