import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import npuprof_nb
from npuprof_nb.analysis.device.hotspots import GROUPINGS
from npuprof_nb.views.plots import profile_plots, watch_heat_map
from tests.samples import shared_sample
from tests.views.plots.every_plot import SOURCE, row_labels, snapshot


@pytest.mark.parametrize(
    ("by", "name", "label"),
    [
        ("source", SOURCE, ".../qwen3/modeling_qwen3.py(1234): forward"),
        ("module", "Qwen3ForCausalLM/Qwen3Model/Qwen3DecoderLayer/Qwen3MLP/Linear", ".../Qwen3MLP/Linear"),
    ],
)
def test_hotspots_keep_the_end_of_a_path(by, name, label):
    table = pd.DataFrame({by: [name, None], "total_us": 1.0, "share": 0.5})
    ax = profile_plots.hotspots(table, shared_sample("transformer").info, str, Figure().subplots())
    assert row_labels(ax) == [label, "(unknown)"]


@pytest.mark.parametrize("by", GROUPINGS)
def test_each_grouping_of_hotspots_has_its_title(by):
    ax = shared_sample("transformer").plot.hotspots(by, 1, ax=Figure().subplots())
    assert ax.get_title("left").startswith(f"Hotspots by {by},")


def test_memory_keeps_the_file_and_line_within_the_figure(tmp_path):
    profile = snapshot(tmp_path)
    ax = profile.plot.memory("source", ax=Figure((8, 5), layout="constrained").subplots())
    FigureCanvasAgg(ax.figure).draw()
    assert "modeling_qwen3.py(1234)" in ax.get_legend().get_texts()[1].get_text()
    assert ax.get_legend().get_window_extent().x1 <= ax.figure.bbox.x1
    ax = npuprof_nb.diff(profile, baseline=profile).plot.memory(ax=Figure().subplots())
    assert "modeling_qwen3.py(1234)" in row_labels(ax)[0]


@pytest.mark.parametrize("layout", [None, "tight", "constrained"])
def test_the_colour_bar_hides_no_rank(layout):
    figure = Figure((6, 3), layout=layout)
    ax = watch_heat_map.heat_map(pd.DataFrame(100.0, range(2000), range(2)), True, [1517], 2, figure.subplots())
    FigureCanvasAgg(figure).draw()
    assert ax.texts[0].get_window_extent().x1 < figure.axes[1].get_window_extent().x0
