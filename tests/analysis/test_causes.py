"""Modules, source lines, gaps, efficiency and memory."""

import pytest
from matplotlib import pyplot

import npuprof_nb
from npuprof_nb import MissingDataError
from npuprof_nb.model.frames import user_frame
from tests.analysis.scenes import Scene
from tests.builders import cells, read_csv
from tests.conftest import NOT_OVERLAPPED, SAMPLE_OUTPUT, marked_steps_us
from tests.samples import shared_sample


def two_layers():
    """The kernels run long after their modules have returned, so device time would mislead."""
    scene = Scene().host("Model", 0, 900, "module")
    for number in range(2):
        scene.host("Layer", 100 + 200 * number, 100, "module").run(
            "Add", 10 + number, lead=scene.now - 110 - 200 * number
        )
        scene.events[-1] |= {"sequence": number, "forward_thread": 0}
    scene.host("autograd::engine::evaluate_function: AddBackward0", 2000, 50, "operator", sequence=0, forward_thread=1)
    return (
        scene.run("Mul", 30, lead=scene.now - 2010)
        .run("Exp", 7)
        .run("hcom_allReduce_", 500, lead=scene.now - 120)
        .profile()
    )


def test_modules_fold_and_reconcile():
    assert cells(two_layers().modules(), "path", "phase", "calls", "kernels", "self_us", "total_us") == [
        ["Model", "forward", 1, 0, 0, 21],
        ["Model", "backward", 1, 0, 0, 30],
        ["Model/Layer", "forward", 2, 2, 21, 21],
        ["Model/Layer", "backward", 1, 1, 30, 30],
        ["(outside modules)", "other", None, 1, 7, 7],
    ]
    assert cells(two_layers().hotspots(by="module"), "module", "total_us") == [
        ["Model/Layer", 51],
        ["(outside modules)", 7],
    ]
    apart = two_layers().modules(instances=True).query("phase == 'forward' and kernels > 0")
    assert cells(apart, "path", "self_us") == [["Model_0/Layer_0", 10], ["Model_0/Layer_1", 11]]


def test_without_modules_or_stacks_the_option_is_named():
    profile = Scene().run("Add").profile()
    for ask, option in ((profile.modules, "--modules"), (lambda: profile.hotspots(by="source"), "--stack")):
        with pytest.raises(MissingDataError, match=option):
            ask()


def test_a_real_model_on_the_cpu(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8))
    with npuprof_nb.record("L2", modules=True, dir=tmp_path, backend="cpu") as prof:
        model(torch.ones(4, 8)).sum().backward()
    table = prof.result.modules(instances=True)
    assert table.query("phase == 'backward'")["attribute"].dropna().tolist() == ["0", "1", "2"]
    assert table["self_us"].sum() == pytest.approx(prof.result.kernels["duration_us"].sum())
    assert prof.result.hotspots(by="source")["source"].str.contains("test_causes.py").any()


def test_the_users_frame_is_the_innermost_that_is_no_machinery():
    frames = [
        "<built-in method mm>",
        "/a/site-packages/torch/nn/x.py(1): f",
        "/usr/lib/python3.11/runpy.py(2): f",
        "contextlib.py(3): f",
    ]
    assert user_frame(frames) is None
    assert user_frame([*frames, "/a/site-packages/timm/vit.py(4): f", "train.py(5): f"]) == "timm/vit.py(4): f"


def test_each_gap_has_its_cause():
    scene = Scene().run("Add").run("Add", gap=3).run("Add", gap=200, operator="aten::late").run("Add", gap=50, lead=90)
    scene.pause("GC", 300, "python").pause("aten::item", 100, "operator", before=50).pause("aclrtMalloc", 400)
    assert cells(scene.profile().gaps(), "duration_us", "cause", "operator") == [
        [3, "back-to-back overhead", "aten::op"],
        [200, "late launch", "aten::late"],
        [50, "device wait", "aten::op"],
        [300, "garbage collection", "aten::op"],
        [100, "synchronisation", "aten::item"],
        [400, "memory allocation", "aten::op"],
    ]


@pytest.mark.parametrize("steps", [None, [6], [6, 8]])
def test_gaps_sum_to_the_free_time(steps):
    marks = marked_steps_us()
    rows = [row for row in read_csv(SAMPLE_OUTPUT / "step_trace_time.csv") if not steps or int(row["Step"]) in steps]
    free_us = [marks[int(row["Step"])] - float(row["Computing"]) - float(row[NOT_OVERLAPPED]) for row in rows]
    assert shared_sample().select(steps=steps).gaps()["duration_us"].sum() == pytest.approx(sum(free_us))


@pytest.mark.parametrize(
    ("type", "inputs", "outputs", "flops"),
    [
        *(("MatMulV3", shapes, "2,5", 2 * 2 * 3 * 5) for shapes in ("2,3;3,5", "3,2;3,5", "2,3;5,3", "3,2;5,3;5")),
        ("BatchMatMulV2", "7,2,3;7,5,3", "7,2,5", 7 * 60),
        ("BatchMatMulV2", "7,2,3;3,5", "7,2,5", 7 * 60),
        ("GroupedMatmul", "20,3;4,5,3;;;4", "20,5", None),
        ("GroupedMatmul", "20,3;20,5", "4,3,5", None),
        ("Conv2D", "2,3,9,9;4,3,3,3", "2,4,7,7", 2 * 2 * 4 * 7 * 7 * 27),
        ("Conv2DBackpropFilter", "2,3,9,9;4;2,4,7,7", "4,3,3,3", 2 * 2 * 4 * 7 * 7 * 27),
        ("FlashAttentionScore", "16,1,64;32,1,64;32,1,64", "1,2,16,8;1,2,16,8;;16,1,64", 4 * 16 * 32 * 64),
        ("Add", "6,5;5", "6,5", 30),
        ("MatMulV3", "2,3;4,5", "2,5", None),
    ],
)
def test_flops_from_shapes(type, inputs, outputs, flops):
    table = Scene().run(type, 2, input_shapes=inputs, output_shapes=outputs).profile().efficiency()
    assert cells(table, "tflops") == [[flops and pytest.approx(flops / 2e6)]]


def test_bandwidth_and_the_share_of_the_peak():
    shapes = {
        "input_shapes": "1000,1000;1000,1000",
        "output_shapes": "1000,1000",
        "input_dtypes": "FLOAT16;FLOAT16",
        "output_dtypes": "FLOAT",
    }
    profile = Scene(device="Ascend910B3").run("MatMulV3", 20, **shapes).run("Add", 10, **shapes).profile()
    assert cells(profile.efficiency(), "bandwidth_gb_s", "peak_share") == [
        [400, pytest.approx(100 / 294.912)],
        [800, pytest.approx(800e9 / (1.6 * 2**40))],
    ]
    assert profile.efficiency(peak_tflops=200, peak_gb_s=1600)["peak_share"].tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("counters", "bound"),
    [
        ({"aic_mac_ratio": 0.0, "aic_mte2_ratio": 0.0, "aiv_mte2_ratio": 0.98}, "memory"),
        ({"aic_mac_ratio": 0.7, "aic_scalar_ratio": 0.9}, "cube"),
        ({"vec_ratio": 0.8, "mte2_ratio": 0.6}, "vector"),
        ({"aiv_vec_ratio": 0.1}, "latency"),
        ({}, None),
        ({"aiv_vec_ratio": 0.9, "aiv_time_us": 26_000.0}, None),
        ({"aic_mac_ratio": 0.9, "cube_utilization_percent": 29467.0}, None),
    ],
)
def test_the_bounding_pipe(counters, bound):
    profile = Scene().run("Add", input_shapes="8", **counters).profile()
    assert cells(profile.efficiency(), "bound") == [[bound]]
    assert any("impossible counters" in note for note in profile.notes) == (bound is None and bool(counters))


def test_peak_memory_sums_to_the_peak():
    memory = [
        {"component": "PTA", "time_ns": time, "allocated_bytes": size} for time, size in ((1, 60), (2, 100), (3, 70))
    ]
    lives = {"small": (10, 1, 3), "large": (40, 2, None), "old": (20, None, 5), "gone": (9, 0, 2), "later": (9, 3, 4)}
    blocks = [
        {"name": name, "size_bytes": size, "allocated_ns": start, "released_ns": end}
        for name, (size, start, end) in lives.items()
    ]
    table = Scene().run("Add").add(memory=memory, operator_memory=blocks).profile().peak_memory()
    assert cells(table, "name", "size_bytes") == [["large", 40], ["(untracked)", 30], ["old", 20], ["small", 10]]


def test_communication_adds_up_to_the_vendors_split():
    table, vendor = shared_sample().communication(), read_csv(SAMPLE_OUTPUT / "step_trace_time.csv")
    expected = [sum(float(row[name]) for row in vendor) for name in ("Communication", "Communication(Not Overlapped)")]
    assert cells(table, "total_us", "exposed_us")[0] == pytest.approx(expected)


def test_plots_show_the_tables_figures():
    profile = shared_sample()
    widths = sum(bar.get_width() for bar in profile.plot.modules(top=99).patches)
    assert 1000 * widths == pytest.approx(
        sum(float(row["Computing"]) for row in read_csv(SAMPLE_OUTPUT / "step_trace_time.csv")) / 3
    )
    peak = max(float(row["Total Allocated(MB)"] or 0) for row in read_csv(SAMPLE_OUTPUT / "memory_record.csv"))
    assert max(profile.plot.memory().lines[1].get_ydata()) == pytest.approx(peak)
    assert max(profile.plot.roofline().lines[0].get_ydata()) == pytest.approx(294.912)
    pyplot.close("all")


def test_blocks_without_times_give_no_peak():
    memory = [{"component": "PTA", "time_ns": 1, "allocated_bytes": 60}]
    with pytest.raises(MissingDataError, match="rounded"):
        Scene().run("Add").add(memory=memory, operator_memory=[{"name": "a", "size_bytes": 9}]).profile().peak_memory()
