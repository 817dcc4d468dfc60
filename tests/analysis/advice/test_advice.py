"""Every rule, on a scene where it must fire and a like one where it must stay quiet."""

import os
import re
import subprocess
import sys

import pytest

import npuprof_nb
from npuprof_nb.analysis.advice import RULES, frameworks
from tests.analysis.advice.servers import GAPS_IN_A_PASS, Server
from tests.analysis.advice.trainings import Training
from tests.analysis.host.checkpoints import training
from tests.analysis.scenes import Scene
from tests.conftest import REPOSITORY
from tests.samples import shared_sample

GB = 1 << 30
PYTORCHS = r"(?i:torch)|TASK_QUEUE|CPU_AFFINITY_CONF|DataLoader|NPUGraph|non_blocking|\.cpu\(|\.float\(|index_copy_"
# What the advice must not name under each framework.
FOREIGN = {
    "mindspore": f"{PYTORCHS}|iterations_per_loop",
    "tensorflow": f"{PYTORCHS}|mindspore",
    "unknown": f"{PYTORCHS}|mindspore|iterations_per_loop",
}


def busy(**info):
    """10 ms of healthy work."""
    return Scene(**info).run("Exp " * 10, 1000, input_shapes="8", block_dim=40, aiv_vec_ratio=0.9)


def collectives(number, **columns):
    row = {"step": 1, "name": "hcom_allReduce_", "type": "allreduce", "duration_us": 100.0, "wait_us": 0.0}
    return [row | {"start_ns": 20_000_000 + 100_000 * n} | columns for n in range(number)]


def links(speeds):
    row = {"type": "allreduce", "transport": "HCCS", "source_rank": 0, "size_bytes": 20_000_000}
    return [
        row | {"target_rank": n, "bandwidth_gb_s": speed, "transit_us": 20_000 / speed}
        for n, speed in enumerate(speeds, 1)
    ]


def memory(*amounts, reserved=GB):
    return [
        {"component": "PTA", "time_ns": 10_100_000 + 1_000_000 * n, "allocated_bytes": size, "reserved_bytes": reserved}
        for n, size in enumerate(amounts)
    ]


def steps(shapes=("8", "8", "8"), pause=None):
    scene = Scene()
    for scene.step, shape in enumerate(shapes):
        scene.run("Add", 1000, input_shapes=shape)
        if pause:
            scene.pause(pause, 500)
    return scene


def experts(*combines_us):
    scene = Scene()
    for combine_us in combines_us:
        scene.run("RmsNorm").run("MoeDistributeDispatchV2", 20).run("GroupedMatmul", 900)
        scene.run("MoeDistributeCombineV2", combine_us)
    return scene


def optimizer(types):
    scene = busy()
    return scene.host("Optimizer.step#AdamW.step", scene.now - 10, 9000, "range").run(types, 20)


def clock(mhz):
    return busy().add(
        counters=[{"name": "AI Core Freq", "time_ns": time, "value": value} for time, value in ((0, 1800), (1, mhz))]
    )


def matmul(shapes):
    return busy().run("MatMulV3", 500, input_shapes=shapes, input_dtypes="DT_BF16;DT_BF16")


def typed_matmul(dtype):
    return busy().run("MatMulV3", 2000, input_dtypes=f"{dtype};{dtype}")


def copying(length):
    return busy().run("Memcpy", length).run("Add")


def slow_host(python):
    return busy(versions={"python": python}).run("Add " * 10, 5, gap=900)


PAIRS = "MatMulV3 hcom_allReduce_ " * 4
# For each rule: the scene that fires it, the time at stake there, and the quiet scene.
CASES = {
    "eager_decode": (
        lambda: Server().decode(graph=None, gap=20),
        20 * GAPS_IN_A_PASS,
        lambda: Server().decode(graph=None, gap=2),
    ),
    "graph_fallback": (
        lambda: Server().decode(3).decode(2, batch=40, graph=None, gap=20).decode(3),
        20 * GAPS_IN_A_PASS * 2 / 8,
        lambda: Server().decode(3).decode(2, batch=40, graph="piecewise", gap=20).decode(3),
    ),
    "scheduler_gaps": (lambda: Server().decode(before=700), 700, lambda: Server().decode(before=100)),
    "prefill_stalls": (
        lambda: Server().decode(8).prefill().decode(8, batch=10),
        20_100 / 16,
        lambda: Server().prefill(8).decode(8).prefill(8).decode(8),
    ),
    "idle_server": (
        lambda: Server().decode(4).prefill(before=300_000).decode(4, batch=2),
        None,
        lambda: Server().decode(4).prefill(before=3000).decode(4, batch=2),
    ),
    "outlier_layer": (
        lambda: Server().decode(slower={(5, "MatMulV3"): 140}),
        140,
        lambda: Server().decode(slower={(5, "MatMulV3"): 20}),
    ),
    "idle_device": (lambda: busy().run("Add " * 10, 5, gap=300), 3000, lambda: busy().run("Add " * 10, 5, gap=30)),
    "host_settings": (lambda: busy().run("Add " * 10, 5, gap=900), None, lambda: busy().run("Add " * 10, 5, gap=300)),
    "python_build": (lambda: slow_host("3.11.7 (LTO, no PGO)"), None, lambda: slow_host("3.11.7 (LTO, PGO)")),
    "get_next": (
        lambda: busy().run("GetNext", 900, core="AI_CPU"),
        900,
        lambda: busy().run("GetNext", 900, core="AI_CPU", start_ns=11_000_000),
    ),
    "device_wait": (lambda: busy().run("Add", gap=900, lead=950), 900, lambda: busy().run("Add", gap=900)),
    "copies": (lambda: copying(900), 900, lambda: copying(90)),
    "data_loading": (
        lambda: busy().pause("enumerate(DataLoader)#next", 900),
        900,
        lambda: busy().host("enumerate(DataLoader)#next", 11_000, 900, thread=2),
    ),
    "synchronisation": (
        lambda: busy().pause("aclrtSynchronizeStream", 400, before=3000),
        400,
        lambda: busy().host("aclrtSynchronizeStream", 11_000, 900, thread=2).run("Add", gap=400),
    ),
    "garbage_collection": (lambda: busy().pause("GC", 700, "python"), 700, lambda: busy().pause("GC", 50, "python")),
    "compilation": (
        lambda: busy().pause("opCompile", 600),
        600,
        lambda: busy().host("opCompile", 11_000, 600, thread=2),
    ),
    "allocator_churn": (lambda: busy().pause("aclrtMalloc", 500), 500, lambda: busy().pause("aclrtMalloc", 40)),
    "dynamic_shapes": (lambda: steps(("7", "8", "9"), "opCompile"), 500, lambda: steps(pause="opCompile")),
    "environment": (
        lambda: busy(metadata={"ENV_VARIABLES": {"ASCEND_LAUNCH_BLOCKING": "1"}}).run("Add", gap=800),
        800,
        lambda: busy(metadata={"ENV_VARIABLES": {"ASCEND_LAUNCH_BLOCKING": "", "ASCEND_GLOBAL_LOG_LEVEL": "3"}}).run(
            "Add", gap=800
        ),
    ),
    "exposed_communication": (
        lambda: busy().run("hcom_allReduce_", 2000),
        2000,
        lambda: busy().run("hcom_allReduce_", 2000, start_ns=11_000_000),
    ),
    "small_packets": (
        lambda: busy().add(collectives=collectives(30, size_bytes=4096)),
        3000,
        lambda: busy().add(collectives=collectives(30, size_bytes=50_000_000)),
    ),
    "slow_link": (
        lambda: busy().run("hcom_allReduce_", 6000).add(links=links([20, 20, 4])),
        5000,
        lambda: busy().run("hcom_allReduce_", 6000).add(links=links([20, 20, 17])),
    ),
    "sync_batch_norm": (
        lambda: busy().run("hcom_allGather_ SyncBatchNormGatherStats " * 10),
        2000,
        lambda: busy().run("hcom_allGather_ BatchNorm " * 10),
    ),
    "cast": (lambda: busy().run("Cast", 1000), 1000, lambda: busy().run("Cast", 200)),
    "trans_data": (lambda: busy().run("TransData", 1000), 1000, lambda: busy().run("TransData", 200)),
    "ai_cpu": (lambda: busy().run("Sort", 300, core="AI_CPU"), 300, lambda: busy().run("Sort", 300)),
    "recomputation": (lambda: training(recomputes=True), 1000, lambda: training(recomputes=False)),
    "fp32_matmul": (lambda: typed_matmul("FLOAT"), 2000, lambda: typed_matmul("DT_BF16")),
    "misaligned_matmul": (lambda: matmul("512,1001;1001,512"), 500, lambda: matmul("1001,512;512,512")),
    "block_count": (lambda: busy().run("Add", 400, block_dim=10), 300, lambda: busy().run("Add", 400, block_dim=32)),
    "no_busy_pipe": (
        lambda: busy().run("Add", 400, aiv_vec_ratio=0.2),
        400,
        lambda: busy().run("Add", 400, aiv_vec_ratio=0.7),
    ),
    "throttling": (lambda: clock(1350), 2500, lambda: clock(1790)),
    "index_put": (lambda: busy().run("IndexPutV2", 300), 300, lambda: busy().run("IndexPutV2", 30)),
    "nonzero": (lambda: busy().run("NonZero", 10).run("Add", gap=290), 300, lambda: busy().run("NonZero Add", 10)),
    "where": (lambda: busy().run("SelectV2", 300), 300, lambda: busy().run("SelectV2", 30)),
    "rms_norm": (
        lambda: busy().run("Cast Pows ReduceMean Adds Rsqrt Mul Cast Mul Exp"),
        800,
        lambda: busy().run("Cast RmsNorm Mul Pows ReduceMean"),
    ),
    "rotary_embedding": (
        lambda: busy().run("Mul Slice Neg ConcatD Mul Add"),
        600,
        lambda: busy().run("Mul RotaryPositionEmbedding Add"),
    ),
    "swiglu": (
        lambda: busy().run("MatMulV3 Swish MatMulV3 Mul"),
        200,
        lambda: busy().run("MatMulV3 Swish MatMulV3 Add"),
    ),
    "flash_attention": (
        lambda: busy().run("BatchMatMulV2 Muls Add SoftmaxV2 BatchMatMulV2"),
        500,
        lambda: busy().run("MatMulV3 FlashAttentionScore MatMulV3 SoftmaxV2"),
    ),
    "scaled_masked_softmax": (
        lambda: busy().run("Muls MaskedFill SoftmaxV2"),
        300,
        lambda: busy().run("BatchMatMulV2 Muls Add SoftmaxV2 BatchMatMulV2"),
    ),
    "fused_optimizer": (lambda: optimizer("Mul Lerp " * 30), 1200, lambda: optimizer("ApplyAdamWV2 " * 60)),
    "matmul_all_reduce": (lambda: busy().run(PAIRS), 400, lambda: busy().run(PAIRS.replace("MatMulV3", "Mul"))),
    "expert_waiting": (lambda: experts(20, 20, 420), 400, lambda: experts(20, 20, 30)),
    "expert_transfer": (lambda: experts(300, 300, 300), 3 * 320, lambda: experts(20, 20, 20)),
    "memory_growth": (
        lambda: steps().add(memory=memory(GB, 2 * GB, 3 * GB)),
        None,
        lambda: steps().add(memory=memory(GB, 2 * GB, 2 * GB)),
    ),
    "reserved_memory": (
        lambda: busy().add(memory=memory(GB, reserved=9 * GB)),
        None,
        lambda: busy().add(memory=memory(8 * GB, reserved=9 * GB)),
    ),
    "activation_memory": (lambda: Training().train(), None, lambda: Training().train(blocks=1)),
    "optimizer_memory": (lambda: Training().train(state=400), None, lambda: Training().train(state=20)),
}


def test_every_rule_has_a_case():
    assert sorted(rule.name for rule in RULES) == sorted(CASES)


@pytest.mark.parametrize("rule", CASES)
def test_each_rule_fires_fits_the_framework_and_stays_quiet(rule, monkeypatch):
    fires, at_stake_us, quiet = CASES[rule]
    profile = fires().profile()
    assert profile.advise().set_index("rule")["at_stake_us"].fillna(-1)[rule] == pytest.approx(at_stake_us or -1)
    (alone,) = [each for each in RULES if each.name == rule]
    for framework, foreign in FOREIGN.items():
        monkeypatch.setattr(frameworks, "framework_of", lambda _, framework=framework: framework)
        found = alone.check(profile._results.analyses())
        assert not re.search(foreign, f"{found.finding} {found.action}"), framework
    monkeypatch.setattr("npuprof_nb.analysis.advice.RULES", [alone])
    findings = quiet().profile().advise()
    assert rule not in {*findings["rule"], *findings.attrs["not_checked"]}


def test_healthy_work_has_no_findings():
    findings = busy().profile().advise()
    assert (len(findings), list(findings)) == (0, ["rule", "at_stake_us", "finding", "action", "where", "gain_us"])


def test_no_more_than_the_step_is_ever_at_stake():
    scene = Scene().run("Cast", 100, stream=1)
    scene.now -= 100
    findings = scene.run("Cast", 100, stream=2).profile().advise()
    assert findings.set_index("rule")["at_stake_us"]["cast"] == 100


def test_level0_gives_findings_and_lists_what_it_cannot_check():
    profile = npuprof_nb.sample("transformer-l0")
    findings = profile.advise()
    assert {"idle_device", "exposed_communication", "rms_norm", "ai_cpu"} <= set(findings["rule"])
    assert findings.attrs["not_checked"]["misaligned_matmul"] == "--level L1"
    assert any(note.startswith("Not checked") and "misaligned_matmul" in note for note in profile.notes)


def test_the_samples_planted_problems_are_found_and_the_first_three_join_the_summary():
    profile = shared_sample()
    findings = profile.advise().set_index("rule")
    assert list(findings.index) == [
        "data_loading",
        "misaligned_matmul",  # It has the highest bound, but a padded matmul still takes half of that.
        "exposed_communication",
        "ai_cpu",
        "index_put",
        "rms_norm",
    ]
    assert findings["where"]["misaligned_matmul"] == "Transformer/Linear, model.py(74): forward"
    assert "32,003 to 32,128" in findings["action"]["misaligned_matmul"]
    assert [row["rule"] for row in profile.to_dict()["findings"]] == list(findings.index[:3])
    assert "IndexPut kernel" in findings["finding"]["index_put"]
    assert all("32,003" in shown and "IndexPut kernel" not in shown for shown in (repr(profile), profile._repr_html_()))


def test_every_recommended_api_is_in_the_wheel(standin):
    text = "".join(file.read_text() for file in (REPOSITORY / "npuprof_nb/analysis/advice").rglob("*.py"))
    names = {
        *re.findall(r"\btorch(?:_npu)?(?:\.\w+)+", text),
        *(f"torch_npu.{name}" for name in re.findall(r'"(npu_\w+)"', text)),
    }
    assert len(names) > 12
    names.remove("torch.npu.config.allow_internal_format")  # It can only be set.
    code = f"import torch, torch_npu; {', '.join(names)}; torch.npu.config.allow_internal_format = False"
    subprocess.run([sys.executable, "-c", code], env=os.environ | standin(), check=True)
    assert ".cuda()" not in text


def test_a_profile_of_communication_alone():
    assert Scene().run("hcom_allReduce_").profile().advise()["rule"].tolist() == ["exposed_communication"]
