"""Work that the shapes tell, work that they do not, and rates that no chip reaches."""

import pytest

from npuprof_nb.analysis.device.efficiency import rates_beyond
from npuprof_nb.analysis.device.implied_work import implied_work
from npuprof_nb.analysis.device.peak import Peak, peak_of, with_counters
from npuprof_nb.analysis.device.roofline import kernel_work
from npuprof_nb.analysis.device.work import Tensors, Work, of_operator
from tests.analysis.scenes import Scene
from tests.builders import cells

ATTENTION = ("1024,1,256;1024,1,256;1024,1,256", "1,2,1024,8;1,2,1024,8;;1024,1,256")
ATTENTION_FLOPS = 4 * 1024 * 256 * 1024
SQUARES = ("1000,1000;1000,1000", "1000,1000")


def impossible_rates(kernels, launched, chip):
    return rates_beyond(kernels, implied_work(kernels, launched), with_counters(peak_of(chip, None, None), kernels))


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
def test_real_counters_give_the_known_peak_and_no_impossible_rate(real_profile, path, rank, tflops):
    kernels = real_profile(f"ascend/{path}", rank).kernels
    assert with_counters(Peak(), kernels).tflops == pytest.approx(tflops, abs=0.05)
    assert impossible_rates(kernels, None, None).empty


TND = ("4096,16,128;4096,8,128;4096,8,128", "4096,16,8;4096,16,8;;4096,16,128")
PREFILL = "1024,32,128;1024,8,128;1024,8,128"


@pytest.mark.parametrize(
    ("type", "inputs", "outputs", "dtype", "cycles", "flops"),
    [
        ("FlashAttentionScore", *TND, "DT_BF16", 2e6, 2e6 * 8192),
        ("FusedInferAttentionScore", PREFILL, "1024,32,128", "DT_BF16", 1e6, 1e6 * 8192),
        ("FusedInferAttentionScore", "12,1,4096;12,2048,1024;12,2048,1024", "12,1,4096", "DT_BF16", 1e6, None),
        ("FusedInferAttentionScore", "256,1,4096;256,1,1024;256,1,1024", "256,1,4096", "DT_BF16", 1e6, None),
        ("GroupedMatmul", "4096,512;8,512,256", "4096,256", "DT_BF16", 1e6, 2 * 4096 * 512 * 256),
        ("GroupedMatmul", "4096,512;8,512,256", "4096,256", "DT_BF16", 5e4, 5e4 * 8192),  # A buffer, in part filled
        ("GroupedMatmul", "4096,512;8,512,256", "4096,256", "INT8", 5e4, 5e4 * 16384),
        ("GroupedMatmul", "4096,512;8,512,256", "4096,256", "DT_BF16", 5e3, None),  # 20 rows for each expert
        ("GroupedMatmul", "4096,512;4096,256", "8,512,256", "DT_BF16", 1e6, 2 * 4096 * 512 * 256),
        ("MatmulAllReduce", "4096,512;512,256", "4096,256", "DT_BF16", 1e6, 2 * 4096 * 512 * 256),
        ("FlashAttentionScore", "1,2,256,192;1,2,256,192;1,2,256,128", "1,2,256,8", "DT_BF16", 1e6, 4 * 256**2 * 320),
    ],
)
def test_work_that_shapes_and_counters_tell_together(type, inputs, outputs, dtype, cycles, flops):
    table = kernel(
        type, 1000, inputs, outputs, dtype=dtype, aic_total_cycles=2 * cycles, aic_mac_ratio=0.5
    ).efficiency()
    assert cells(table, "tflops") == [[flops and pytest.approx(flops / 1e9)]]


@pytest.mark.parametrize(("requests", "tflops"), [(2, 8.192), (512, None)])
def test_attention_over_a_paged_cache_is_known_only_in_prefill(requests, tflops):
    columns = {
        "input_shapes": f"1024,32,128;3238,128,512;3238,128,512;{requests},64",
        "input_dtypes": "DT_BF16;DT_BF16;DT_BF16;INT32",
        "output_shapes": "1024,32,128",
    }
    scene = Scene().run("FusedInferAttentionScore", 1000, **columns, aic_total_cycles=2e6, aic_mac_ratio=0.5)
    assert cells(scene.profile().efficiency(), "tflops", "bandwidth_gb_s") == [[tflops and pytest.approx(tflops), None]]


QKV = "2,8,3,4;2,8,3,4;2,8,3,4"
CONVOLUTION = 2 * (6 * 3 * 3 * 3) * (2 * 5 * 5)


@pytest.mark.parametrize(
    ("operator", "shapes", "values", "flops"),
    [
        ("_flash_attention_forward", QKV + ";" * 7, ";;;;;8;8;0.;False;False", 4 * 192 * 8),
        ("_flash_attention_forward", QKV + ";" * 7, ";;;;;8;8;0.;True;False", 4 * 192 * 4),
        ("_flash_attention_forward", QKV + ";" * 10, ";;;;;8;8;0.;True;False;;2;0", None),  # A sliding window
        ("_flash_attention_forward", QKV + ";" * 7, "", None),
        ("_scaled_dot_product_flash_attention_for_cpu_backward", f"{QKV};{QKV};;", ";;;;;;0.;False", 10 * 192 * 3),
        ("cudnn_convolution", "2,3,9,9;6,3,3,3;;;;", ";;[1, 1];[2, 2];[1, 1];1", CONVOLUTION),
        ("mkldnn_convolution", "2,3,9,9;6,3,3,3;;;;;", ";;;[0, 0];[1, 1];[2, 2];1", CONVOLUTION),
        ("cudnn_convolution", "2,3,9,9;6,3,3,3;;;;", ";;[1, 1];[0, 0];[1, 1];1", None),
        ("convolution_backward", "2,6,5,5;2,3,9,9;6,3,3,3" + ";" * 8, ";" * 10 + "[True, True, True]", 2 * CONVOLUTION),
        ("convolution_backward", "2,6,5,5;2,3,9,9;6,3,3,3" + ";" * 8, ";" * 10 + "[False, True, True]", CONVOLUTION),
    ],
)
def test_work_that_an_operators_other_arguments_tell(operator, shapes, values, flops):
    assert of_operator(f"aten::{operator}", Tensors.parse(shapes, None, None), values).flops == flops


def lossy_scene():
    def shapes(inputs, dtype="DT_BF16"):
        return {"input_shapes": inputs, "output_shapes": "1000,1000", "input_dtypes": f"{dtype};{dtype}"}

    scene = Scene(device="Ascend910B3")
    scene.run("Sort", 50).run("GatherV2", 500)
    scene.run("MatMulV2", 100, **shapes("1000,10000;10000,1000"), output_dtypes="DT_BF16")
    scene.run("Add Add", 30, **shapes(SQUARES[0]), output_dtypes="DT_BF16")
    scene.run("Mul", 2, **shapes(SQUARES[0]), output_dtypes="DT_BF16")  # Its tensors were in the cache.
    return scene.run("MatMulV3", 258, **shapes(SQUARES[0], "FLOAT"), output_dtypes="FLOAT").profile()


def test_the_most_time_lost_comes_first_and_the_unknown_by_their_time():
    bytes_per_us = 1.6 * 2**40 / 1e6
    assert cells(lossy_scene().efficiency(), "type", "lost_us") == [
        ["Add", pytest.approx(60 - 12e6 / bytes_per_us)],
        ["MatMulV2", pytest.approx(100 - 2e10 / 294.912e6)],
        ["Mul", 0],
        ["GatherV2", None],
        ["MatMulV3", None],  # The peak for 32 bits is unknown.
        ["Sort", None],
    ]
    given = lossy_scene().efficiency(peak_tflops=400, peak_gb_s=500).set_index("type")["lost_us"]
    assert given[["MatMulV2", "MatMulV3"]].tolist() == pytest.approx([100 - 42e6 / 500e3, 258 - 12e6 / 500e3])


def test_the_work_of_each_kernel():
    table = kernel_work(lossy_scene()._results.analyses())
    rows = cells(table, "flops", "read_bytes", "written_bytes", "on_cube", "roofline_us")
    assert rows[1:3] == [[None, None, None, False, None], [2e10, 4e7, 2e6, True, pytest.approx(2e10 / 294.912e6)]]
    assert kernel_work(Scene().run("MatMulV2").profile()._results.analyses())["roofline_us"].isna().all()


def test_the_roofline_says_what_share_of_the_time_it_shows():
    assert f"{(100 + 60 + 258) / 970:.1%} of the compute time" in lossy_scene().plot.roofline().get_title(loc="left")


def test_a_busy_scalar_pipe_bounds_a_kernel_in_which_no_other_is_busy():
    profile = Scene().run("Add", input_shapes="8", aiv_scalar_ratio=0.9, aiv_vec_ratio=0.2).profile()
    assert cells(profile.efficiency(), "bound") == [["scalar"]]


def test_real_matmuls_with_an_out_argument(real_profile):
    table = real_profile("kineto/compiled-mm-mi300.json.gz").efficiency()
    assert sorted(table["tflops"][table["type"].str.startswith("Cijk")]) == pytest.approx(
        [489.4, 540.6, 586.5], abs=0.1
    )
