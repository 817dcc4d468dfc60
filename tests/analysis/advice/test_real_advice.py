"""Modules, efficiency, memory and findings on the real profiles."""

import pytest

from npuprof_nb.analysis.device import float32
from tests.builders import cells
from tests.readers.test_real_formats import DATABASE, EVERY, TEXT, WITHOUT_KERNELS


def test_known_module_times(real_profile):
    table = real_profile(TEXT).modules(instances=True)
    for name, expected in {
        "Conv2d_0": [401.248, 465.708],
        "Linear_0": [346.567, 393.047],
        "CrossEntropyLoss_0": [54.820, 21.960],
    }.items():
        assert table[table["path"].str.endswith(name)]["self_us"].tolist() == pytest.approx(expected, abs=0.002)
    assert table["self_us"].sum() == pytest.approx(8873.756, abs=0.05)


@pytest.mark.parametrize(("name", "expected"), [("bert-h100", [197.598, 37.408]), ("bert-mi300", [174.130, 113.656])])
def test_known_module_times_on_gpus(real_profile, name, expected):
    table = real_profile(f"kineto/{name}.json.gz").modules()
    found = [
        table[table["path"].str.endswith(f"/{module}")]["self_us"].sum()
        for module in ("Linear", "BertSdpaSelfAttention")
    ]
    assert found == pytest.approx(expected, abs=0.001)


def test_graph_replay_is_said_to_hide_modules(real_profile):
    assert any("hides their modules" in note for note in real_profile("kineto/qwen3-graph-decode.json.gz").notes)


def test_first_findings(real_profile):
    alexnet, mlp = (real_profile(path).advise().iloc[0] for path in (TEXT, "ascend/mlp-cann9"))
    assert (alexnet["rule"], round(alexnet["at_stake_us"], 3)) == ("exposed_communication", 101963.203)
    assert "idle time, not bandwidth" in alexnet["finding"]
    assert (mlp["rule"], "model_with_profiler.py(64)" in mlp["where"]) == ("idle_device", True)


def test_fusion_advice_fits_the_model(real_profile):
    qwen3 = real_profile("ascend/qwen3-pp2-dp2", 0).advise()
    assert not {"flash_attention", "rms_norm", "swiglu", "rotary_embedding"} & {
        *qwen3["rule"],
        *qwen3.attrs["not_checked"],
    }
    norm = real_profile("kineto/qwen1.5-h100.json.gz").advise().set_index("rule").loc["rms_norm"]
    assert ("49 times" in norm["finding"], "Qwen2RMSNorm" in norm["where"]) == (True, True)


@pytest.mark.parametrize("path", [TEXT, DATABASE])
def test_foreach_add_is_memory_bound(real_profile, path):
    assert set(real_profile(path).efficiency().query("type == 'ForeachAddList'")["bound"]) == {"memory"}


def test_known_rates_and_peak(real_profile):
    table = real_profile("ascend/qwen3-pp2-dp2", 0).efficiency()
    ((count, total_us, tflops),) = cells(
        table.query("type == 'MatMulV3' and input_shapes == '4096,1024;4096,1024'"), "count", "total_us", "tflops"
    )
    assert tflops * total_us / count == pytest.approx(201.6 * 170.4, rel=0.001)
    alexnet = real_profile(TEXT)
    assert round(alexnet.peak_memory()["size_bytes"].sum() / 2**20, 2) == 1261.04
    # Five convolutions in HF32 and three linear layers in float32, each with two gradients but for the image's
    assert float32.modes(alexnet._results.analyses()).value_counts().to_dict() == {float32.SHORT: 14, float32.FULL: 9}


@pytest.mark.parametrize(("path", "rank", "_"), EVERY)
def test_gaps_and_findings_stay_within_the_step(real_profile, path, rank, _):
    profile = real_profile(path, rank)
    summary = profile.to_dict()
    assert (summary["confidence"] == "sure") == ("qwen3-graph-decode" not in path)
    at_stake_us = profile.advise()["at_stake_us"].dropna()
    if path != "ascend/msprof-matmul":  # Its one kernel is healthy.
        assert len(at_stake_us) > 0
    assert (at_stake_us <= summary["split"]["step_us"] + 1e-3).all()
    assert bool(summary["kernels"]) == ((path, rank) not in WITHOUT_KERNELS)
    if summary["kernels"]:
        assert profile.gaps()["duration_us"].sum() == pytest.approx(profile.steps["free_us"].sum(), abs=0.1)


def test_transfers_that_the_vendor_counts_as_idle_give_no_bandwidth(real_profile):
    profile = real_profile("ascend/qwen3-pp2-dp2", 2)
    assert cells(profile.communication().query("type == 'allreduce'"), "transit_us", "idle_us", "bandwidth_gb_s") == [
        [None] * 3
    ]
    first = profile.advise().iloc[0]
    assert first["rule"] == "exposed_communication"
    assert "not bandwidth" not in first["finding"]


def test_nccl_all_to_all_is_no_pipeline(real_profile):
    profile = real_profile("nsys/fsdp-2gpu-h100.sqlite", 0)
    assert profile.communication()["type"][0] == "alltoall"
    findings = profile.advise()
    assert "exposed_communication" in set(findings["rule"])
    assert not findings["finding"].str.contains("pipeline").any()


def test_a_blocking_copy_is_not_blamed_while_the_next_kernel_is_queued(real_profile):
    longest = real_profile("kineto/qwen3-graph-decode.json.gz").gaps().nlargest(1, "duration_us")
    assert longest["cause"].tolist() == ["device wait"]


def test_recomputed_modules_fold_into_their_model(real_profile):
    table = real_profile("kineto/resnet-train-mi300.json.gz").modules()
    assert table["path"].str.contains("/Sequential").any()
    assert not table["path"].str.startswith("Sequential").any()
    roots = table[~table["path"].str.contains("/")]
    assert roots["total_us"].sum() == pytest.approx(table["self_us"].sum())
    convolutions = table[table["path"].str.endswith("Conv2d")].groupby("phase")["calls"].sum()
    assert (convolutions["forward"], convolutions["recompute"]) == (3 * 20, 3 * 19)  # All but the stem's, in 3 steps
