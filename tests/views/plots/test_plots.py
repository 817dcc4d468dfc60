import pytest
from matplotlib import pyplot

import npuprof_nb
from tests.builders import kernel_file, kineto_file, span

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
    assert "Simulated" in getattr(npuprof_nb.sample("transformer-l0").plot, name)().get_title("left")
