import pytest
from matplotlib.figure import Figure

import npuprof_nb
from tests.builders import kernel_file
from tests.samples import shared_sample
from tests.views.plots.every_plot import every_plot, row_labels, snapshot, watched


@pytest.fixture
def pair():
    return Figure().subplots(1, 2, sharex=True, sharey=True)


@pytest.fixture
def slow(tmp_path):
    kernels = [(1, "MatMul1", 0, 4000), (1, "Add1", 4000, 2000), (1, "Cast1", 6000, 1000)]
    return npuprof_nb.load(kernel_file(tmp_path / "slow.csv", kernels))


@pytest.fixture
def quick(tmp_path):
    return npuprof_nb.load(kernel_file(tmp_path / "quick.csv", [(5, "Gelu1", 0, 500)]))


def test_the_first_plot_sets_the_unit_and_the_longest_the_limit(slow, quick):
    for profiles, unit, widths in [((slow, quick), "ms", [7, 0.5]), ((quick, slow), "us", [500, 7000])]:
        axes = Figure().subplots(2, sharex=True)
        for profile, ax in zip(profiles, axes, strict=True):
            assert profile.plot.breakdown(ax=ax).get_xlabel() == f"Time in {unit} (per step)"
        assert [ax.patches[0].get_width() for ax in axes] == widths
        assert axes[0].get_xlim() == pytest.approx((0, 1.3 * max(widths)))


def test_plots_with_different_rows_each_show_their_own(slow, quick, pair):
    slow.plot.hotspots(ax=pair[0])
    quick.plot.hotspots(ax=pair[1])
    assert [row_labels(ax) for ax in pair] == [["MatMul", "Add", "Cast"], ["Gelu"]]
    assert pair[1].get_ylim() == pytest.approx((2.6, -0.6))


def test_the_same_rows_are_labelled_once(slow, quick, pair):
    slow.plot.breakdown(ax=pair[0])
    quick.plot.breakdown(ax=pair[1])
    assert [len(row_labels(ax)) for ax in pair] == [3, 0]


def test_columns_keep_their_steps_and_share_a_unit(slow, quick, pair):
    slow.plot.steps(ax=pair[0])
    quick.plot.steps(ax=pair[1])
    assert [(ax.get_xticklabels()[0].get_text(), ax.patches[0].get_height()) for ax in pair] == [("1", 7), ("5", 0.5)]


def test_a_timeline_takes_the_unit_of_another(slow, quick, pair):
    slow.plot.timeline(ax=pair[0])
    quick.plot.timeline(ax=pair[1])
    assert pair[1].get_xlabel() == "Time in ms"
    assert pair[1].images[0].get_extent()[1] == pytest.approx(0.5, rel=0.02)


def test_memory_has_one_unit(tmp_path, pair):
    watched(tmp_path / "run", allocated_bytes=2**31).plot_memory(ax=pair[0])
    snapshot(tmp_path).plot.memory(ax=pair[1])
    assert pair[1].get_ylabel() == "Memory (GiB)"
    assert pair[1].lines[0].get_ydata().max() == 1 / 16


def test_a_cleared_plot_counts_no_more(slow, quick, pair):
    slow.plot.breakdown(ax=pair[0]).clear()
    assert quick.plot.breakdown(ax=pair[1]).get_xlim() == (0, 650)


def test_no_plot_cuts_off_what_is_on_a_shared_axis(tmp_path):
    for plot in every_plot(tmp_path):
        left, right = Figure().subplots(1, 2, sharex=True, sharey=True)
        left.plot([0.001, 1e6], [0.001, 1e6])
        left.set(xlim=(0.001, 1e6), ylim=(0.001, 1e6))
        plot(ax=right)
        for limits in (left.get_xlim(), left.get_ylim()):
            assert min(limits) <= 0.001
            assert max(limits) >= 1e6


def test_two_rooflines_hold_all_their_dots(pair):
    for name, ax in zip(["transformer", "transformer-gpu"], pair, strict=True):
        shared_sample(name).plot.roofline(ax=ax)
    assert all(pair[0].viewLim.contains(*dot) for ax in pair for dots in ax.collections for dot in dots.get_offsets())
