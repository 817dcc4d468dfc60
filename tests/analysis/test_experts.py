import shutil

import pytest

import npuprof_nb
from data_samples.generator.serving import Server
from tests.analysis.scenes import Scene
from tests.samples import shared_sample

DECODE = [1, 2, 4, 5, 6, 8, 9, 10]  # The start of step 0 was not recorded.
TIMES = ["dispatch_us", "expert_us", "combine_us", "wait_us"]
NCCL = "ncclDevKernel_SendRecv"


def true_us(layer, types, field="duration_ns", rank=0):
    launched = Server(hot_experts={3: [2]}).run()[rank]
    chosen = [each for each in launched if each.layer == layer and each.step in DECODE and each.kernel.type in types]
    return sum(getattr(each, field) for each in chosen) / 1000 / len(DECODE)


def test_the_samples_decode_waits_in_the_hot_layers_combine():
    table = shared_sample("moe-serving").experts()
    assert (table["layer"].tolist(), table.attrs["phase"]) == ([1, 2, 3, 4, 5], "decode")
    hot = table.set_index("layer").loc[3]
    assert hot["dispatch_us"] == pytest.approx(true_us(3, ["MoeDistributeDispatchV2"]))
    assert hot["expert_us"] == pytest.approx(true_us(3, ["GroupedMatmul", "SwiGlu"]))
    assert hot["combine_us"] == pytest.approx(true_us(3, ["MoeDistributeCombineV2"]))
    assert hot["combine_wait_us"] == pytest.approx(true_us(3, ["MoeDistributeCombineV2"], "waited_ns"), abs=2)
    assert hot["combine_transfer_us"] + hot["combine_wait_us"] == pytest.approx(hot["combine_us"])
    assert hot["wait_us"] == pytest.approx(hot["dispatch_wait_us"] + hot["combine_wait_us"])


def test_the_advice_is_balancing_and_nothing_else_is_said_of_the_exchanges(tmp_path):
    file = next(shared_sample("moe-serving").info.path.rglob("kernel_details.csv"))
    findings = npuprof_nb.load(shutil.copy(file, tmp_path)).advise().set_index("rule")
    assert findings.loc["expert_waiting", "where"] == "layer 3"
    assert "EPLB" in findings.loc["expert_waiting", "action"]
    assert "exposed_communication" not in findings.index
    assert not findings.stack().astype(str).str.contains("MoeDistribute").any()


def model(experts, *, attention=("FlashAttentionScore",), layers=4, steps=3, backend="npu"):
    """A transformer whose second half of each layer is `experts(layer)`, a list of names and lengths."""
    scene = Scene(backend=backend)
    for scene.step in range(steps):
        scene.run("GatherV2 RmsNorm", length=5)
        for layer in range(layers):
            scene.run(" ".join(["MatMulV2", *attention, "MatMulV2 AddRmsNorm MatMulV2 TopKV2"]), length=10)
            for name, length in experts(layer):
                scene.run(name, length=length)
            scene.run("AddRmsNorm", length=5)
        scene.run("MatMulV2 ArgMaxV2", length=5)
    return scene


def late(layer):
    return 300 if layer == 2 else 0


GROUPED = [("GroupedMatmul", 100), ("SwiGlu", 10), ("GroupedMatmul", 50)]
PLAIN = [("nvjet_tst_96x64", 100), ("act_and_mul_kernel", 10), ("nvjet_tst_96x64", 50)]
EXCHANGES = {
    "all-to-all": lambda layer: [("hcom_alltoallv_", 30), *GROUPED, ("hcom_alltoallv_", 20 + late(layer))],
    "counts first": lambda layer: [
        ("hcom_alltoall_", 2),
        ("MoeTokenPermute", 7),
        ("hcom_alltoallv_", 28),
        *GROUPED,
        ("hcom_alltoallv_", 20 + late(layer)),
    ],
    "nccl around plain matmuls": lambda layer: [(NCCL, 30), *PLAIN, (NCCL, 20 + late(layer))],
    "deepep in two phases": lambda layer: [
        ("deep_ep::internode_ll::dispatch", 5),
        ("deep_ep::internode_ll::dispatch", 25),
        *PLAIN,
        ("deep_ep::internode_ll::combine", 5),
        ("deep_ep::internode_ll::combine", 15 + late(layer)),
    ],
    "deepep with a barrier": lambda layer: [
        ("deep_ep::internode::notify_dispatch", 5),
        ("deep_ep::internode::dispatch", 25),
        *PLAIN,
        ("deep_ep::internode::cached_notify", 5 + late(layer)),
        ("deep_ep::internode::combine", 15),
    ],
}


@pytest.mark.parametrize("form", EXCHANGES)
def test_each_form_of_exchange_is_split(form):
    profile = model(EXCHANGES[form]).profile()
    table = profile.experts()
    assert table["layer"].tolist() == [0, 1, 2, 3]
    assert table[TIMES].to_numpy().tolist() == [[30, 160, 20 + late(layer), late(layer)] for layer in range(4)]
    findings = profile.advise().set_index("rule")
    assert findings.loc["expert_waiting", ["at_stake_us", "where"]].tolist() == [pytest.approx(300), "layer 2"]
    assert "exposed_communication" not in findings.index


def test_the_all_to_alls_of_sequence_parallelism_are_not_the_experts():
    around_attention = ("hcom_alltoall_", "MatMulV2", "hcom_alltoall_", "FlashAttentionScore", "hcom_alltoall_")
    profile = model(EXCHANGES["all-to-all"], attention=around_attention).profile()
    assert profile.experts()["dispatch_us"].tolist() == [30] * 4
    findings = profile.advise().set_index("rule")
    assert findings.loc["exposed_communication", "at_stake_us"] == pytest.approx(4 * 3 * 10)


def test_long_transfers_are_not_called_waiting():
    findings = model(lambda _: [("hcom_alltoallv_", 90), *GROUPED, ("hcom_alltoallv_", 80)]).profile().advise()
    assert findings.set_index("rule").loc["expert_transfer", "at_stake_us"] == pytest.approx(4 * 170)
    assert "expert_waiting" not in findings["rule"].tolist()


def test_training_sums_both_passes_of_each_layer():
    scene = Scene()
    for scene.step in range(2):
        scene.run("GatherV2")
        for layer in range(4):
            scene.run("RmsNorm MatMulV2 FlashAttentionScore MatMulV2 Add RmsNorm MatMulV2 MoeGatingTopK", length=10)
            scene.run("hcom_alltoallv_", 30).run("GroupedMatmul SwiGlu GroupedMatmul", 50 + layer)
            scene.run("hcom_alltoallv_", 20 + 10 * late(layer)).run("Add", 10)
        scene.run("RmsNorm MatMulV2 CrossEntropyLoss CrossEntropyLossGrad MatMulV2 RmsNormGrad")
        for layer in reversed(range(4)):
            scene.run("hcom_alltoallv_", 30).run("GroupedMatmul SwiGluGrad GroupedMatmul", 100 + layer)
            scene.run("hcom_alltoallv_", 20)
            scene.run("MatMulV2 RmsNormGrad Add MatMulV2 FlashAttentionScoreGrad MatMulV2 RmsNormGrad Add", length=10)
        scene.run("EmbeddingDenseGrad ApplyAdamW")
    profile = scene.profile()
    expected = [[60, 450 + 6 * layer, 40 + 10 * late(layer), 10 * late(layer)] for layer in range(4)]
    assert profile.experts()[TIMES].to_numpy().tolist() == expected
    assert "router" in profile.advise().set_index("rule").loc["expert_waiting", "action"]


def test_experts_without_exchanges_have_unknown_waits(real):
    profile = npuprof_nb.load(next((real / "kineto/serving").glob("vllm-piecewise*")))
    table = profile.experts()
    assert table["layer"].tolist() == list(range(24))
    matmuls = profile.kernels[profile.kernels["name"].str.startswith("_matmul_ogs")]
    assert table["expert_us"].sum() == pytest.approx(matmuls["duration_us"].sum(), rel=1e-4)
    assert table[["dispatch_us", "combine_us", "wait_us"]].isna().all(axis=None)


@pytest.mark.parametrize("folder", ["kineto/dlrm-8-ranks", "ascend/qwen3-pp2-dp2"])
def test_other_models_all_to_alls_and_sends_are_no_experts(real, folder):
    with pytest.raises(npuprof_nb.MissingDataError, match="no mixture of experts"):
        npuprof_nb.load(next(real.glob(f"{folder}*")), rank=0).experts()


def test_a_fused_exchange_is_refused():
    with pytest.raises(npuprof_nb.MissingDataError, match="cannot be told apart"):
        model(lambda _: [("DispatchFFNCombine", 200)]).profile().experts()
