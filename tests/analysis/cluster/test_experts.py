import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import pytest

import npuprof_nb
from data_samples.generator.moe_model import decode, prefill
from data_samples.generator.serving import Server
from npuprof_nb.api import rank_reduction
from npuprof_nb.model.units import duration
from tests.samples import shared_cluster


def load(folder, **options):
    with ThreadPoolExecutor(1) as pool:
        return npuprof_nb.load_cluster(folder, pool, **options)


def true_imbalance_us(server, layer, steps):
    """The mean over these steps of the longest GroupedMatmul time less the mean."""
    times = defaultdict(lambda: [0.0] * server.ranks)
    for rank, launched in enumerate(server.run()):
        for each in launched:
            if each.layer == layer and each.kernel.type == "GroupedMatmul":
                times[each.step][rank] += each.duration_ns / 1000
    return mean(max(times[step]) - mean(times[step]) for step in steps)


DECODE = [0, 1, 2, 4, 5, 6, 8, 9, 10]


@pytest.fixture(scope="module")
def sample():
    return shared_cluster("moe-serving")


@pytest.mark.parametrize(("phase", "steps"), [(None, DECODE), ("prefill", [3, 7])])
def test_the_samples_planted_rank_and_layer_are_named(sample, phase, steps):
    table = sample.experts(phase).set_index("layer")
    assert table.index.tolist() == [1, 2, 3, 4, 5]
    hot = table.loc[3]
    assert (hot["busiest_rank"], hot["busiest_share"]) == (2, 1)
    assert hot["imbalance_us"] == pytest.approx(true_imbalance_us(Server(hot_experts={3: [2]}), 3, steps), rel=0.01)
    assert hot["combine_wait_us"] == pytest.approx(hot["imbalance_us"], rel=0.03)
    assert table["imbalance_us"].drop(3).max() < 0.02 * hot["imbalance_us"]


def test_the_advice_is_balancing_and_no_card_is_blamed(sample, tmp_path):
    (finding,) = sample.advise().itertuples()
    assert (finding.rule, finding.where) == ("expert_imbalance", "rank 2, layer 3")
    assert "EPLB" in finding.action
    assert sample.stragglers().empty
    data = json.loads(json.dumps(sample.to_dict()))
    assert "Rank 2 is the busiest in layer 3" in data["verdict"]
    assert (data["confidence"], data["phase"], len(data["experts"])) == ("sure", "decode", 5)
    assert "Layer 3" in repr(sample)
    assert "Layer 3" in sample.report(tmp_path / "job.html", redact=True).read_text()


def test_what_a_job_lacks_is_refused(sample):
    with pytest.raises(npuprof_nb.OptionError, match="decode, prefill"):
        sample.experts("train")
    with pytest.raises(npuprof_nb.OptionError, match="job, moe-serving"):
        npuprof_nb.sample_cluster("transformer")
    dense = shared_cluster()
    assert dense.to_dict()["experts"] is None
    with pytest.raises(npuprof_nb.MissingDataError, match="mixture of experts"):
        dense.experts()


def test_a_hot_rank_that_moves_is_found_across_clocks_and_late_captures(tmp_path):
    server = Server(ranks=3, hot_experts={2: [0, 1, 2]}, clocks_apart_us=3_700_000, first_steps={0: 1, 2: 2})
    c = load(server.write(tmp_path))
    hot = c.experts().set_index("layer").loc[2]
    assert hot["imbalance_us"] == pytest.approx(true_imbalance_us(server, 2, DECODE[2:]), rel=0.01)
    assert hot["busiest_share"] < 0.5
    (finding,) = c.advise().itertuples()
    assert (finding.rule, finding.where) == ("expert_imbalance", "layer 2")
    assert "changes from step to step" in finding.finding


@pytest.mark.parametrize(("clocks_apart_us", "is_matched"), [(0, True), (3_700_000, False)])
def test_steps_of_equal_length_are_matched_by_the_clocks_or_not_at_all(tmp_path, clocks_apart_us, is_matched):
    settings = {"steps": [decode(8)] * 7, "layers": 4, "ranks": 2, "hot_load": 1.5, "scheduler_us": 0, "launch_us": 0}
    server = Server(hot_experts={2: [1]}, jitter=0, first_steps={1: 2}, clocks_apart_us=clocks_apart_us, **settings)
    c = load(server.write(tmp_path))
    assert ("steps_unmatched" not in [note.code for note in c.notes]) == is_matched
    hot = c.experts().set_index("layer").loc[2]
    assert hot["busiest_rank"] == 1
    assert hot["imbalance_us"] == pytest.approx(true_imbalance_us(server, 2, [3]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"slow_cards": {1: 1.3}, "hot_experts": {2: [2], 3: [2]}},
            {"slow_card": "rank 1", "expert_imbalance": "rank 2, layers 2-3"},
        ),
        ({"hot_experts": {1: [0], 3: [2]}}, {"expert_imbalance": "ranks 0, 2, layers 1, 3"}),
    ],
)
def test_a_slow_card_is_told_from_hot_experts(tmp_path, settings, expected):
    found = load(Server(steps=[decode(8)] * 5, ranks=3, layers=4, **settings).write(tmp_path)).advise()
    assert dict(zip(found["rule"], found["where"], strict=True)) == expected


def test_a_slow_card_is_set_against_its_peers_as_they_were_measured(tmp_path):
    server = Server(steps=[decode(8)] * 5, ranks=3, layers=4, slow_cards={1: 1.5}, hot_experts={2: [1]}, jitter=0)
    computing_ns = [
        each.duration_ns for each in server.run()[0] if each.step == 1 and "Distribute" not in each.kernel.type
    ]
    evidence = load(server.write(tmp_path)).stragglers()["evidence"][0]
    assert f"against {duration(sum(computing_ns) / 1000)} on its peers" in evidence


def test_all_ranks_figures_are_of_one_phase(tmp_path):
    steps = [*[decode(8)] * 4, prefill(2, 512), *[decode(8)] * 2]
    c = load(Server(steps=steps, ranks=3, layers=4, first_steps={2: 3}, launch_us=200).write(tmp_path))
    by_phase = c[2].steps.groupby("phase")["step_us"].sum()
    assert by_phase["prefill"] > by_phase["decode"]
    assert c.ranks["computing_us"][2] == pytest.approx(c.ranks["computing_us"][0], rel=0.02)
    assert c.advise().empty


def test_one_rank_alone_has_no_imbalance(tmp_path):
    table = load(Server(steps=[decode(8)] * 3).write(tmp_path, ranks=[1])).experts()
    assert table["expert_us"].notna().all()
    assert table[["imbalance_us", "busiest_rank"]].isna().all(axis=None)


def test_stages_are_judged_apart(tmp_path):
    server = Server(steps=[decode(8)] * 4, hot_experts={2: [3]})
    c = load(server.write(tmp_path, ranks=[0, 2, 3]), stages=2)
    worst = c.experts().nlargest(1, "imbalance_us")
    assert worst[["pipeline_stage", "layer", "busiest_rank"]].to_numpy().tolist() == [[1, 2, 3]]
    assert "rank 3, layer 2 of stage 1" in c.advise()["where"].tolist()


@pytest.mark.parametrize("dense_layers", [0, 3])
def test_a_large_job_has_its_kernels_read_only_if_it_runs_experts(tmp_path, monkeypatch, dense_layers):
    monkeypatch.setattr("npuprof_nb.api.reduction._SMALL_JOB", 1)
    Server(steps=[decode(8)] * 4, ranks=2, layers=3, dense_layers=dense_layers).write(tmp_path)
    for output in tmp_path.glob("*/ASCEND_PROFILER_OUTPUT"):
        header = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble"
        (output / "step_trace_time.csv").write_text(f"{header}\n,100,0,0,0,100,200,0\n")
    measured = []
    monkeypatch.setattr(rank_reduction, "meeting_times", measured.append)
    load(tmp_path)
    assert len(measured) == (0 if dense_layers else 2)
