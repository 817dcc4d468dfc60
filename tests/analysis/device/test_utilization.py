"""MFU and HFU of steps whose work is arithmetic."""

import json
import math

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.errors import MissingDataError, OptionError
from tests.analysis.scenes import Scene
from tests.builders import kernel_file, kineto_file, launched, span

PEAK = 294.912
FLOPS = 2e9  # Of each matmul
NODE = "autograd::engine::evaluate_function: "


def squares(dtype="DT_BF16"):
    return {"input_shapes": "1000,1000;1000,1000", "input_dtypes": f"{dtype};{dtype}", "output_shapes": "1000,1000"}


def untraced(scene):
    scene.tables.update(events=None, launches=None)
    return scene.profile()


def one_step(types, length=10, **columns):
    return untraced(Scene(device="Ascend910B3").run(types, length, **(columns or squares())))


def test_the_work_is_that_of_a_mean_step_and_device_over_its_wall_time():
    scene = Scene(device="Ascend910B3")
    for device in (0, 1):
        scene.now = 10_000
        for scene.step in (1, 2, 3):
            scene.run("MatMulV2", 10, device=device, **squares()).run("Add", 10, gap=80, device=device, **squares())
    expected = {"flops_per_step": FLOPS, "tflops": 20, "peak_tflops": PEAK, "mfu": 20 / PEAK, "hfu": 20 / PEAK}
    profile = untraced(scene)
    assert profile.utilization().to_dict() == pytest.approx(expected | {"coverage": 1})
    assert profile.to_dict()["utilization"] == pytest.approx(expected | {"coverage": 1})
    assert "MFU is 6.8%: 20 of 294.9 TFLOP/s." in repr(profile)
    assert "MFU is 6.8%" in profile._repr_html_()


@pytest.mark.parametrize(("unknown_us", "mfu"), [(5, 20 / PEAK), (50, math.nan)])
def test_unknown_work_makes_the_mfu_a_floor_or_unknown(unknown_us, mfu):
    scene = Scene(device="Ascend910B3").run("MatMulV2", 100 - unknown_us, **squares())
    profile = untraced(scene.run("PagedAttention", unknown_us, input_shapes="8,8"))
    used = profile.utilization()
    assert [used["mfu"], used["coverage"]] == pytest.approx([mfu, 1 - unknown_us / 100], nan_ok=True)
    assert "PagedAttention" in used.attrs["notes"][0]
    assert ("MFU is at least 6.8%" in repr(profile)) == ("MFU" in repr(profile)) == (unknown_us == 5)


def test_a_kernel_of_no_category_on_the_cube_and_an_impossible_one_are_unknown_work():
    scene = Scene(device="Ascend910B3").run("MatMulV2", 10, **squares()).run("MatMulV2", 1, **squares())
    assert untraced(scene.run("Mystery", 9, aic_mac_ratio=0.8)).utilization()["coverage"] == 0.5


@pytest.mark.parametrize(("dtype", "peak"), [("INT8", 2 * PEAK), ("FLOAT", PEAK)])
def test_the_peak_doubles_for_8_bits_and_is_said_not_to_be_for_32(dtype, peak):
    profile = one_step("MatMulV2", **squares(dtype))
    assert profile.utilization()[["peak_tflops", "mfu"]].tolist() == pytest.approx([peak, 200 / peak])
    assert ("The peak is for 16 bits" in repr(profile)) == (dtype == "FLOAT")
    assert profile.utilization(peak_tflops=400)["mfu"] == 0.5


@pytest.mark.parametrize(("columns", "is_floor"), [({}, True), ({"core": "AI_VECTOR_CORE"}, False)])
def test_much_time_in_kernels_of_no_category_makes_the_mfu_a_floor(columns, is_floor):
    profile = untraced(Scene(device="Ascend910B3").run("MatMulV2", 25, **squares()).run("Mystery", 75, **columns))
    assert ("MFU is at least 6.8%" in repr(profile)) == is_floor
    assert any("75% of the compute time" in note for note in profile.utilization().attrs["notes"]) == is_floor


def test_a_mig_slice_has_no_known_peak():
    profile = untraced(Scene(device="NVIDIA H100 80GB HBM3 MIG 3g.40gb").run("MatMulV2", 10, **squares()))
    assert profile.utilization()[["peak_tflops", "mfu"]].isna().all()


def test_a_peak_in_flops_is_refused():
    with pytest.raises(OptionError, match="in TFLOP/s"):
        one_step("MatMulV2").utilization(peak_tflops=989e12)


def test_without_a_peak_there_is_only_a_rate():
    used = untraced(Scene().run("MatMulV2", 10, **squares())).utilization()
    assert used.dropna().to_dict() == {"flops_per_step": FLOPS, "tflops": 200, "coverage": 1}


def test_the_scores_that_fused_attention_works_out_again_count_only_for_hfu():
    shapes = {"input_shapes": ";".join(["1,2,1000,50"] * 3), "output_shapes": "1,2,1000,50"}
    used = one_step("FlashAttentionScore FlashAttentionScoreGrad", **shapes).utilization(peak_tflops=100)
    assert used[["mfu", "hfu"]].tolist() == pytest.approx([6 * 2e8 / 2e9, 7 * 2e8 / 2e9])


def test_without_a_trace_repeated_forward_kernels_leave_only_the_hfu():
    profile = one_step("MatMulV2 Gelu MatMulV2 Gelu GeluGrad MatMulV2 MatMulV2")
    used = profile.utilization(peak_tflops=200)
    assert used.dropna().to_dict() == pytest.approx({"peak_tflops": 200, "hfu": 4 / 7, "coverage": 1})
    assert "outnumber their gradients" in repr(profile)
    assert profile.utilization(200, 3 * FLOPS)[["mfu", "hfu"]].tolist() == pytest.approx([3 / 7, 4 / 7])


@pytest.mark.parametrize(
    ("around_the_second", "around_the_gradients", "recomputed"),
    [
        (["MmBackward0", "aten::linear"], ["MmBackward0"], 1),
        (["LinalgInvExBackward0", "aten::matmul"], ["MmBackward0"], 0),
        (["MyLinearBackward", "aten::linear"], ["MyLinearBackward", "aten::matmul"], 0),
        ([], ["MyLinearBackward", "aten::matmul"], 0),
        ([], ["MatmulBackward0", "aten::matmul_backward", "aten::matmul"], 0),
    ],
)
def test_names_tell_what_is_recomputed_in_a_trace_without_sequence_numbers(
    tmp_path, around_the_second, around_the_gradients, recomputed
):
    events = []
    arguments = {"Input Dims": [[1000, 1000], [1000, 1000]], "Input type": ["c10::Half"] * 2}
    for number, around in enumerate([[], around_the_second, around_the_gradients, around_the_gradients]):
        start = 100 * number
        for depth, name in enumerate(around):
            shown = NODE + name if "Backward" in name else name
            events.append(span("cpu_op", shown, start + depth, 90 - 2 * depth))
        events.append(span("cpu_op", "aten::mm", start + 10, 20, **arguments))
        events += launched("sgemm", start + 15, start + 20, 40, 2 * number + 1)
        events += launched("splitKreduce_kernel", start + 20, start + 60, 30, 2 * number + 2)
    used = npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).utilization(peak_tflops=100)
    assert used[["flops_per_step", "coverage"]].tolist() == [(4 - recomputed) * FLOPS, 1]
    assert used["hfu"] / used["mfu"] == pytest.approx(4 / (4 - recomputed))


@pytest.mark.parametrize(("reentrant", "matmuls_again"), [(None, 0), (True, 2), (False, 1)])
def test_real_checkpointing_on_the_cpu(tmp_path, reentrant, matmuls_again):
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import CheckpointFunction, checkpoint

    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 8))
    batch = torch.ones(4, 8, requires_grad=True)
    with torch.profiler.profile(record_shapes=True) as profiler:
        if reentrant is None:
            result = model(batch)
        elif reentrant:
            result = CheckpointFunction.apply(model, False, batch)
        else:  # It stops before the last matmul. The function is unwrapped, which spares importing the compiler.
            result = checkpoint.__wrapped__(model, batch, use_reentrant=False)
        result.sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    used = npuprof_nb.load(tmp_path / "t.json").utilization(peak_tflops=1)
    assert used[["flops_per_step", "coverage"]].tolist() == [6 * 2 * 4 * 8 * 16, 1]
    assert used["hfu"] / used["mfu"] == pytest.approx((6 + matmuls_again) / 6)


@pytest.fixture
def level0(tmp_path):
    return kernel_file(tmp_path / "kernel_details.csv", [(step, "MatMul", 100 * step, 100) for step in (1, 2, 3)])


def test_given_flops_need_no_shapes(level0):
    profile = npuprof_nb.load(level0)
    used = profile.utilization(peak_tflops=100, flops_per_step=4e9)
    assert used.dropna().to_dict() == {"flops_per_step": 4e9, "tflops": 40, "peak_tflops": 100, "mfu": 0.4}
    assert profile.to_dict()["utilization"] is None
    with pytest.raises(MissingDataError, match=r"flops_per_step.*--level L1"):
        profile.utilization()


def test_work_above_the_peak_gives_no_mfu(level0):
    used = npuprof_nb.load(level0).utilization(peak_tflops=100, flops_per_step=32e9)
    assert (used["tflops"], math.isnan(used["mfu"])) == (320, True)
    assert any("of one device" in note for note in used.attrs["notes"])


def test_given_flops_need_steps():
    with pytest.raises(MissingDataError, match="needs steps"):
        untraced(Scene().run("MatMulV2", step=None)).utilization(100, 1e9)
    with pytest.raises(OptionError, match="parts of steps"):
        one_step("MatMulV2 Add Add").select(start_us=0, end_us=15).utilization(100, 1e9)


@pytest.mark.parametrize("name", ["peak_tflops", "flops_per_step"])
@pytest.mark.parametrize("value", [0, -1, math.nan, math.inf, True, "1e9", 10**400])
def test_an_argument_must_be_a_number_above_0(name, value):
    with pytest.raises(OptionError, match=f"{name} must be a number above 0"):
        one_step("MatMulV2").utilization(**{name: value})


def test_the_command_takes_the_work_and_the_peak(level0, capsys):
    main(["summary", str(level0), "--peak-tflops", "100", "--flops-per-step", "4e9", "--json"])
    assert json.loads(capsys.readouterr().out)["utilization"]["mfu"] == 0.4
    main(["summary", str(level0), "--flops-per-step", "4e9"])
    assert "peak is unknown" in capsys.readouterr().out


def test_real_alexnet_has_the_work_of_its_layers_without_padding(real_profile):
    first = 55**2 * 64 * 3 * 11**2
    convolutions = first + 27**2 * 192 * 64 * 25 + 13**2 * 9 * (384 * 192 + 256 * 384 + 256 * 256)
    multiply_adds = convolutions + 4096 * (9216 + 4096 + 1000)
    used = real_profile("ascend/alexnet-text-level1", 0).utilization()
    assert used["flops_per_step"] == pytest.approx(32 * 2 * (3 * multiply_adds - first))  # The images get no gradient.
    assert (round(used["peak_tflops"], 1), used["coverage"], used["hfu"]) == (353.9, 1, used["mfu"])


def test_real_bert_has_the_work_of_its_layers(real_profile):
    tokens, width, layers = 141, 512, 4
    linear = layers * tokens * 12 * width**2 + tokens * width**2
    attention = layers * 2 * tokens**2 * width
    head = tokens * width * 30522
    used = real_profile("kineto/bert-h100.json.gz").utilization()
    assert used[["flops_per_step", "coverage"]].tolist() == pytest.approx([2 * (linear + attention + head), 1])


def test_a_real_resnet_with_checkpointing(real_profile):
    used = real_profile("kineto/resnet-train-mi300.json.gz").utilization()
    forward, first_layer = 1.814e9, 112**2 * 64 * 3 * 7**2  # The multiply-adds of ResNet-18 for one image
    assert used["flops_per_step"] == pytest.approx(10 * 2 * (3 * forward - first_layer), rel=0.001)
    assert 1.25 < used["hfu"] / used["mfu"] < 1.35
