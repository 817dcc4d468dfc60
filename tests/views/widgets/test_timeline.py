import pytest

import npuprof_nb
from npuprof_nb.analysis.lanes import Lanes
from tests.analysis.advice.servers import Server
from tests.builders import kernel_file, kineto_file, launched, span


def lanes_of(path):
    return Lanes(npuprof_nb.load(path)._results.analyses(), python=False)


@pytest.fixture
def small(tmp_path):
    events = [
        span("user_annotation", "ProfilerStep#3", 100, 50),
        span("python_function", "nn.Module: Net_0", 101, 30),
        span("python_function", "train.py(1): f", 102, 25),
        span("cpu_op", "aten::linear", 103, 20),
        span("cpu_op", "aten::mm", 104, 10),
        *launched("gemm", 105, 140, 20, 1),
        *launched("ncclDevKernel_AllReduce", 135, 150, 30, 2),
    ]
    return kineto_file(tmp_path / "t.json", events)


def test_the_host_nests_above_the_device(small):
    lanes = lanes_of(small)
    assert [(lane.label, lane.start.tolist()) for lane in lanes.lanes] == [
        ("steps", [0]),
        ("modules", [1000]),
        ("operators", [3000]),
        ("operators", [4000]),
        ("runtime", [5000, 35000]),
        ("stream 7", [40000]),
        ("communication", [50000]),
    ]
    assert (lanes.step_ids.tolist(), lanes.step_starts.tolist(), lanes.length_ns) == ([3], [0], 80000)


def test_a_kernel_and_what_launched_it_lead_to_each_other(small):
    lanes = lanes_of(small)
    kernel, launch, module = lanes.at(5, 45_000, 0), lanes.at(4, 6_100, 200), lanes.at(1, 2_000, 0)
    assert lanes.links(kernel) == lanes.links(module) == ([(launch, kernel)], 1)
    assert lanes.describe(kernel).items() >= {"launched by": "aten::mm", "module": "Net", "step": 3}.items()
    assert lanes.at(5, 10_000, 100) is None


def test_an_operator_has_no_launch_of_another_process_with_its_thread_id(tmp_path):
    launch, kernel = launched("gemm", 105, 140, 20, 1)
    events = [span("cpu_op", "aten::mm", 100, 20), span("cpu_op", "aten::add", 101, 20, pid=2), launch, kernel]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    lanes = Lanes(profile._results.analyses(), python=False)
    ids = profile.events.set_index("name")["id"]
    assert [lanes.links(ids[name])[1] for name in ("aten::mm", "aten::add")] == [1, 0]


def test_a_crowded_lane_gives_each_pixel_its_share_and_its_wide_items(tmp_path):
    rows = [(1, "Add", 4 * number, 1) for number in range(1000)] + [(1, "Wide", 4000, 4000)]
    lanes = lanes_of(kernel_file(tmp_path / "k.csv", rows))
    (strip,) = lanes.frame(0, 8e6, 20, "add")
    assert strip.shares.tolist() == [0.25] * 10 + [1] * 10
    assert (strip.count, strip.items.tolist(), strip.matched.tolist()) == (1001, [1000], [True] * 10 + [False] * 10)
    (near,) = lanes.frame(3_500, 12_500, 20)
    assert (near.items.tolist(), near.shares) == ([1, 2, 3], None)
    assert [lanes.next_match("ADD", after) for after in (None, 0, 999)] == [0, 1, 0]


def test_the_plot_shows_a_stretch(small):
    profile = npuprof_nb.load(small)
    ax = profile.plot.timeline(38, 62)
    assert (ax.get_xlim(), ax.get_xlabel()) == ((38, 62), "Time in us")
    assert [text.get_text() for text in ax.texts] == ["ProfilerStep#3", "gemm", "ncclDevKernel_AllReduce"]
    with pytest.raises(npuprof_nb.OptionError, match="later than"):
        profile.plot.timeline(9, 3)


def test_without_kernels_or_events_it_says_so(real):
    with pytest.raises(npuprof_nb.MissingDataError, match="nothing to put on a timeline"):
        npuprof_nb.load(real / "ascend/qwen3-pp2-dp2", 1).timeline()


def test_steps_and_layers_lie_above_the_streams():
    profile = Server().prefill(8).decode(2, before=100).profile()
    lanes = Lanes(profile._results.analyses(), python=False)
    steps, layers, _ = lanes.lanes
    assert [lane.label for lane in lanes.lanes] == ["steps", "layers", "kernels"]
    assert (steps.end / 1000).tolist() == [20_100, 22_300, 24_500]
    assert [lanes.names[code] for code in lanes.name_codes[steps.items]] == ["prefill 0", "decode 1", "decode 2"]
    assert (len(layers.items), int(lanes.matching("layer 7").sum())) == (24, 3)
    third_layer = lanes.at(1, 1000 * (20_220 + 2 * 250 + 100), 0)
    assert lanes.end[third_layer] - lanes.start[third_layer] == 250_000
    assert lanes.describe(third_layer) == {"step": 1, "phase": "decode", "layer kind": "dense", "kernels": 9}
    assert lanes.describe(steps.items[0]) == {"step": 0, "batch": 8, "tokens": 512}
    assert lanes.links(third_layer) == ([], 0)
    assert {"prefill 0", "layer 2"} <= {text.get_text() for text in profile.plot.timeline().texts}
