"""The findings on serving: what sets each apart from its neighbours, and from the general rules."""

import pytest

import npuprof_nb
from data_samples.generator import serving
from tests.analysis.advice.servers import GAPS_IN_A_PASS, Server
from tests.builders import kineto_file, launched, span
from tests.samples import shared_sample

SERVING_RULES = {"eager_decode", "graph_fallback", "scheduler_gaps", "prefill_stalls", "idle_server"}
ON_GAPS = {*SERVING_RULES, "idle_device", "synchronisation"}


def findings_on_gaps(profile):
    findings = profile.advise()
    return findings[findings["rule"].isin(ON_GAPS)].set_index("rule")


def test_healthy_serving_has_no_findings():
    assert Server().prefill(8).decode(before=80).profile().advise().empty


@pytest.mark.parametrize("name", ["transformer", "transformer-l0", "transformer-gpu"])
def test_training_neither_gets_nor_lacks_them(name):
    findings = shared_sample(name).advise()
    assert not {*SERVING_RULES, "outlier_layer"} & {*findings["rule"], *findings.attrs["not_checked"]}


def test_decode_is_judged_by_its_own_steps_where_prefill_has_the_most_time():
    profile = Server().prefill(8, times=200).decode(graph=None, gap=20, before=900).profile()
    found = findings_on_gaps(profile)
    assert found["at_stake_us"].to_dict() == {"eager_decode": 20 * GAPS_IN_A_PASS, "scheduler_gaps": 900}
    assert found["finding"].str.contains("a decode step").all()


def test_a_lone_kernel_file_is_enough(tmp_path):
    folder = serving.Server(graphs=False, scheduler_us=3000, steps=[serving.decode(8)] * 5).write(tmp_path / "job", [0])
    lone = next(folder.rglob("kernel_details.csv")).rename(tmp_path / "kernel_details.csv")
    found = findings_on_gaps(npuprof_nb.load(lone))
    assert set(found.index) == {"eager_decode", "scheduler_gaps"}
    assert "--enforce-eager" in found["action"]["eager_decode"]
    assert "--disable-cuda-graph" in found["action"]["eager_decode"]


def test_the_samples_planted_scheduler_gap_is_found():
    found = findings_on_gaps(shared_sample("moe-serving"))
    assert found["at_stake_us"].to_dict() == {"scheduler_gaps": pytest.approx(900, rel=0.05)}


def test_attention_between_piecewise_graphs_can_be_host_bound():
    found = findings_on_gaps(Server().decode(graph="piecewise", gap=100).profile())
    assert found["at_stake_us"].to_dict() == {"eager_decode": 8 * 100}
    assert "FULL_DECODE_ONLY" in found["action"]["eager_decode"]
    assert "--enforce-eager" not in found["action"]["eager_decode"]


def test_short_gaps_are_the_hosts_only_where_no_graph_is_known_to_run():
    server = Server().decode(graph=None, gap=10)
    assert list(findings_on_gaps(server.profile()).index) == ["eager_decode"]
    server.add(kernels=server.as_tables()["kernels"].drop(columns="model_id"))
    findings = server.profile().advise()
    assert not SERVING_RULES & set(findings["rule"])
    assert findings.attrs["not_checked"]["graph_fallback"] == "--level L1"


def test_a_fall_back_names_the_batch_that_the_graphs_lack():
    found = findings_on_gaps(Server().decode(3, batch=32).decode(5, batch=40, graph=None, gap=30).profile())
    assert list(found.index) == ["graph_fallback"]
    assert "5 of 8 decode steps" in found["finding"].iloc[0]
    assert "above 32" in found["finding"].iloc[0]
    assert "--max-cudagraph-capture-size to at least 40" in found["action"].iloc[0]


def test_eager_prefill_is_no_fall_back():
    assert findings_on_gaps(Server().decode(3).prefill(times=2).decode(3, batch=10).profile()).empty


def test_a_gap_before_the_tokens_are_picked_is_the_samplers():
    found = findings_on_gaps(Server().decode(before=100, in_sampler=800).profile())
    assert found["at_stake_us"].to_dict() == {"scheduler_gaps": 900}
    assert found["action"].iloc[0].startswith("Lighten the sampler")


@pytest.mark.parametrize("resumes_with", ["prefill", "decode"])
def test_a_server_that_waits_for_requests_is_not_slow(resumes_with):
    server = Server().decode(before=50)
    if resumes_with == "prefill":
        server.prefill(before=2_000_000)
    else:
        server.decode(1, before=2_000_000)
    assert server.decode(before=50).profile().advise()["rule"].tolist() == ["idle_server"]


def test_a_pause_is_left_out_of_the_schedulers_time():
    found = findings_on_gaps(Server().decode(before=700).decode(1, before=500_000).decode(before=700).profile())
    assert found["at_stake_us"]["scheduler_gaps"] == 700


def test_the_chunks_of_one_prompt_make_one_stall():
    server = Server().decode()
    for _ in range(3):
        server.prefill(1, times=2)
    found = findings_on_gaps(server.decode(batch=9).profile())
    assert found["at_stake_us"].to_dict() == {"prefill_stalls": 3 * 4100 / 12}


def engine_trace(path, marks, *, turnaround_us=10):
    """Graph replays under an engine's marks, each given with its length. The host reads the tokens after each."""
    events, now = [], 0
    for number, (name, length) in enumerate(marks):
        launch, kernel = launched("gemm_kernel", now + 1, now + 3, length, 2 * number)
        events += [span("user_annotation", name, now, 5), launch | {"name": "cudaGraphLaunch"}, kernel]
        events += [span("cpu_op", "aten::item", now + 6, length), span("cpu_op", "aten::argmax", now + 3, 2)]
        events += launched("argmax_kernel", now + 3, now + 3 + length, 2, 2 * number + 1)
        now += length + 2 + turnaround_us
    return npuprof_nb.load(kineto_file(path / "t.json", events))


@pytest.mark.parametrize(("turnaround_us", "rules"), [(50, []), (500, ["scheduler_gaps"])])
def test_reading_the_tokens_back_is_not_called_needless(tmp_path, turnaround_us, rules):
    found = findings_on_gaps(engine_trace(tmp_path, [("step[DECODE bs=4]", 1000)] * 6, turnaround_us=turnaround_us))
    assert list(found.index) == rules
    assert all("SGLang" in action and "vLLM" not in action for action in found["action"])


@pytest.mark.parametrize(("mixed_us", "at_stake_us"), [(2500, []), (21_000, [20_000 / 8])])
def test_a_mixed_step_stalls_only_if_it_is_long(tmp_path, mixed_us, at_stake_us):
    decode = [("execute_context_0(0)_generation_4(4)", 1000)] * 4
    found = findings_on_gaps(
        engine_trace(tmp_path, [*decode, ("execute_context_1(900)_generation_4(4)", mixed_us), *decode])
    )
    assert found["at_stake_us"].tolist() == pytest.approx([min(us, 1012) for us in at_stake_us], abs=2)
    assert all("--max-num-batched-tokens" in action and "SGLang" not in action for action in found["action"])


@pytest.mark.parametrize(
    ("name", "rules"),
    [("qwen3-graph-decode", []), ("serving/sglang-qwen3-prefill", []), ("serving/vllm-piecewise", ["prefill_stalls"])],
)
def test_real_serving(real_profile, name, rules):
    findings = real_profile(f"kineto/{name}.json.gz").advise()
    assert [rule for rule in findings["rule"] if rule in {*ON_GAPS, "outlier_layer"}] == rules
