import pytest
from matplotlib import pyplot

import npuprof_nb
from tests.analysis.advice.servers import LAYER, Server
from tests.builders import kernel_file, kineto_file, span
from tests.samples import shared_sample

PLOTS = ["breakdown", "hotspots", "steps"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def profile(tmp_path):
    kernels = [(3, "Add1", 0, 100), (3, "hcom_x", 100, 40), (4, "Add1", 200, 60), (4, r"$\oops$", 260, 20)]
    return npuprof_nb.load(kernel_file(tmp_path / "k.csv", kernels))


def test_breakdown_shows_the_mean_step(profile):
    ax = profile.plot.breakdown()
    assert [bar.get_width() for bar in ax.patches] == [90, 20, 30]
    assert ax.get_xlabel() == "Time in us (per step, mean of 2)"


def test_hotspots_shows_names_as_text(profile):
    ax = profile.plot.hotspots()
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Add", r"$\oops$"]
    assert [bar.get_width() for bar in ax.patches] == [80, 10]


def test_steps_stacks_each_step(profile):
    ax = profile.plot.steps()
    assert [(bar.get_y(), bar.get_height()) for bar in ax.patches] == [
        (0, 100),
        (0, 80),
        (100, 40),
        (80, 0),
        (140, 0),
        (80, 60),
    ]
    assert [label.get_text() for label in ax.get_xticklabels() if label.get_text()] == ["3", "4"]


@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_on_the_given_axes(profile, name):
    _, ax = pyplot.subplots()
    assert getattr(profile.plot, name)(ax=ax) is ax
    assert len(pyplot.get_fignums()) == 1


@pytest.mark.parametrize("name", PLOTS)
def test_plots_say_when_data_is_simulated_or_from_the_cpu(tmp_path, name):
    on_cpu = npuprof_nb.load(kineto_file(tmp_path / "t.json", [span("cpu_op", "aten::mm", 0, 5)]))
    assert "self time stands in" in getattr(on_cpu.plot, name)().get_title("left")
    assert "Simulated" in getattr(shared_sample("transformer-l0").plot, name)().get_title("left")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_steps_shows_the_phases_and_means_name_theirs():
    profile = Server().decode(2).prefill(times=2).decode(3).profile()
    ax = profile.plot.steps()
    bands = {
        band.get_label(): [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in band.get_paths()]
        for band in ax.collections
    }
    assert bands == {"prefill": [(1.5, 2.5)], "decode": [(-0.5, 1.5), (2.5, 5.5)]}
    assert legend(ax)[:2] == ["prefill", "decode"]
    assert profile.plot.breakdown().get_xlabel() == "Time in ms (per decode step, mean of 5)"


def test_the_typical_layer_has_its_kernels_in_order_and_a_colour_for_each_role():
    ax = Server().decode(3).profile().plot.typical_layer()
    assert [bar.get_width() for bar in ax.patches] == [length for _, length in LAYER]
    assert ax.get_yticklabels()[2].get_text() == "2. FusedInferAttentionScore"
    colours = dict(zip(legend(ax), [patch.get_facecolor() for patch in ax.get_legend().get_patches()], strict=True))
    roles = {0: "attention projection", 2: "attention", 4: "norm", 5: "mlp"}
    assert all(ax.patches[position].get_facecolor() == colours[role] for position, role in roles.items())
    assert len(set(colours.values())) == 4


def test_layers_stacks_each_layer_of_one_phase():
    ax = Server().prefill(8, times=2).decode(4, slower={(5, "MatMulV3"): 100}).profile().plot.layers()
    assert [bar.get_height() for bar in ax.patches[:8]] == [260, 250, 250, 250, 250, 350, 250, 250]
    assert ax.get_title("left") == "Time by layer in decode steps"


@pytest.mark.parametrize("name", ["layers", "typical_layer"])
def test_without_layers_their_plots_say_so_and_leave_no_figure(profile, name):
    with pytest.raises(npuprof_nb.MissingDataError, match="layers"):
        getattr(profile.plot, name)()
    assert not pyplot.get_fignums()
