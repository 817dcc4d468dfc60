"""Work that the shapes tell, work that they do not, and rates that no chip reaches."""

import pytest

import npuprof_nb
from npuprof_nb.analysis.device.efficiency import Peak, impossible_rates, with_counters
from npuprof_nb.analysis.device.work import Tensors, Work, of_operator
from tests.analysis.scenes import Scene
from tests.builders import cells

ATTENTION = ("1024,1,256;1024,1,256;1024,1,256", "1,2,1024,8;1,2,1024,8;;1024,1,256")
ATTENTION_FLOPS = 4 * 1024 * 256 * 1024
SQUARES = ("1000,1000;1000,1000", "1000,1000")


def kernel(type, length, inputs, outputs, *, device=None, dtype="DT_BF16", **counters):
    columns = {"input_shapes": inputs, "output_shapes": outputs}
    for side, shapes in (("input", inputs), ("output", outputs)):
        columns[f"{side}_dtypes"] = ";".join([dtype] * len(shapes.split(";")))
    return Scene(device=device).run(type, length, **columns, **counters).profile()


@pytest.mark.parametrize(
    ("type", "inputs", "outputs"),
    [
        ("FusedInferAttentionScore", "12,32,128;3238,128,512;3238,128,512", "12,32,128"),
        ("FlashAttentionScore", "4096,16,128;4096,8,128;4096,8,128", "4096,16,8;4096,16,8;;4096,16,128"),
        ("GroupedMatmul", "768,7168;16,7168,4096", "768,4096"),
        ("ScatterPaKvCache", "12,4,128;3238,128,512", "3238,128,512"),
        ("KvRmsNormRopeCache", "12,576;3238,128,512", "3238,128,512"),
        ("RopeWithSinCosCache", "12;12,4096;40960,128", "12,4096"),
        ("GatherV2", "151936,4096;12", "12,4096"),
        ("CausalConv1d", "12,4096;4,4096;512,3,4096", "12,4096"),
        ("AllGatherMatmul", "128,512;512,256", "1024,256"),
        ("Add", "9" * 400, "9" * 400),
    ],
)
def test_work_that_the_shapes_do_not_tell_is_unknown_however_long_it_took(type, inputs, outputs):
    table = kernel(type, 100_000, inputs, outputs).efficiency()
    assert cells(table, "tflops", "bandwidth_gb_s") == [[None, None]]


@pytest.mark.parametrize(
    ("mask", "counters", "flops"),
    [
        ("", {}, ATTENTION_FLOPS),
        (";;;;2048,2048", {}, None),
        (";;;;2048,2048", {"aic_total_cycles": 140_000.0, "aic_mac_ratio": 0.5}, 70_000 * 8192),
        (";;;;2048,2048", {"aic_total_cycles": 400_000.0, "aic_mac_ratio": 0.5}, ATTENTION_FLOPS),
        (";;;;2048,2048", {"aic_total_cycles": 140_000.0, "aic_mac_ratio": 50.0}, None),
    ],
)
def test_masked_attention_is_bounded_by_its_counters(mask, counters, flops):
    inputs, outputs = ATTENTION
    table = kernel("FlashAttentionScore", 10, inputs + mask, outputs, **counters).efficiency()
    assert cells(table, "tflops") == [[flops and pytest.approx(flops / 10e6)]]


@pytest.mark.parametrize(
    ("operator", "shapes", "flops", "elements"),
    [
        ("aten::mm", "2,3;3,5;2,5", 60, 6 + 15 + 10),
        ("aten::addmm", "5;2,3;3,5;;;2,5", 60, 5 + 6 + 15 + 10),
        ("aten::addmm", ";2,3;3,5;;", 60, 6 + 15 + 10),
        ("aten::bmm", "7,2,3;7,3,5;7,2,5", 420, 7 * 31),
        ("aten::mul", "4,5;4,5;4,5", 20, 60),
        ("aten::add", "4,1;5;", 20, 4 + 5 + 20),
        ("aten::_flash_attention_forward", "1,8,2,4;1,8,2,4;1,8,2,4", None, 4 * 64),
    ],
)
def test_the_work_of_an_operator(operator, shapes, flops, elements):
    inputs = Tensors.parse(shapes, ";".join(["float"] * 6), None)
    assert of_operator(operator, inputs) == Work(flops, 4 * elements)


def test_factors_that_do_not_fit_give_no_work():
    assert of_operator("aten::mm", Tensors.parse("2,3;4,5", "float;float", None)) == Work()


@pytest.mark.parametrize(
    ("device", "dtype", "length", "tflops"),
    [
        ("Ascend910B3", "DT_BF16", 10, 200),
        ("Ascend910B3", "DT_BF16", 5, None),
        ("Ascend910B3", "INT8", 5, 400),
        (None, "DT_BF16", 5, 400),
        (None, "DT_BF16", 0.25, None),
    ],
)
def test_a_rate_above_the_chips_is_unknown_and_reported(device, dtype, length, tflops):
    profile = kernel("MatMulV2", length, *SQUARES, device=device, dtype=dtype)
    assert cells(profile.efficiency(), "tflops") == [[tflops]]
    reported = impossible_rates(profile.kernels, None, device)["tflops"].tolist()
    assert reported == ([] if tflops else [2e9 / length / 1e6])


@pytest.mark.parametrize(("length", "gb_s", "reported"), [(6, 1000, 0), (2, None, 0), (0.25, None, 1)])
def test_a_cache_explains_some_bandwidth_above_the_memorys(length, gb_s, reported):
    profile = kernel("Add", length, *SQUARES, device="Ascend910B3")
    assert cells(profile.efficiency(), "bandwidth_gb_s") == [[gb_s]]
    assert len(impossible_rates(profile.kernels, None, "Ascend910B3")) == reported


def test_a_profile_without_shapes_has_no_impossible_rate():
    assert impossible_rates(Scene().run("Add").profile().kernels, None, None).empty


def test_the_counters_give_the_peak_whatever_the_chip_is_called():
    counters = {"aic_total_cycles": 20 * 10 * 1000.0, "cube_utilization_percent": 50.0}  # Half of 20 cores at 1 GHz
    profile = kernel("MatMulV2", 20, *SQUARES, device="Ascend910B3", **counters)
    assert profile.efficiency()["peak_share"].tolist() == pytest.approx([100 / 163.84])
    assert profile.efficiency(peak_tflops=400)["peak_share"].tolist() == [0.25]


@pytest.mark.parametrize(
    ("path", "rank", "tflops"),
    [("alexnet-text-level1", 0, 353.9), ("mlp-cann9", None, 294.9), ("qwen3-pp2-dp2", 0, 270.3)],
)
def test_real_counters_give_the_known_peak_and_no_impossible_rate(real, path, rank, tflops):
    kernels = npuprof_nb.load(real / "ascend" / path, rank).kernels
    assert with_counters(Peak(), kernels).tflops == pytest.approx(tflops, abs=0.05)
    assert impossible_rates(kernels, None, None).empty


def test_real_matmuls_with_an_out_argument(real):
    table = npuprof_nb.load(real / "kineto/compiled-mm-mi300.json.gz").efficiency()
    assert sorted(table["tflops"][table["type"].str.startswith("Cijk")]) == pytest.approx(
        [489.4, 540.6, 586.5], abs=0.1
    )
