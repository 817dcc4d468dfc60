import pytest
from matplotlib.figure import Figure
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.views.plots import canvas
from tests.builders import cells
from tests.snapshots import MIB, Allocator, write_snapshot


@pytest.fixture(autouse=True)
def marks(monkeypatch):
    """Where the last picture has its texts. None is rendered, which would take most of the time."""
    found = {}

    def pictures(*plots):
        for plot in plots:
            found.clear()
            found.update({text.get_text(): text.xy[0] for text in plot(ax=Figure().subplots()).texts})
        return []

    monkeypatch.setattr(canvas, "pictures", pictures)
    return found


def open_tab(explorer, title):
    explorer.controls["tab"].selected_index = explorer.controls["tab"].titles.index(title)
    return explorer.controls


def test_a_snapshot_lists_what_is_alive_at_the_chosen_moment_on_the_chosen_device(tmp_path, marks):
    small, large = Allocator(0), Allocator(1)
    small.alloc(MIB, "a.py(9): g")
    large.reserve(8 * MIB)
    large.alloc(MIB, "a.py(1): f")
    large.free(large.alloc(3 * MIB, "a.py(2): f"))
    profile = npuprof_nb.load(write_snapshot(tmp_path / "a.pickle", small, large))
    explorer = profile.explore()
    assert explorer.controls["tab"].titles == ("Overview", "Memory", "Leaks", "Segments", "Findings")

    controls = open_tab(explorer, "Memory")
    controls["group"].value = "line"
    assert (explorer.code, controls["moment"].value) == ("p.select(device=1).peak_memory(by='source')", 2)
    assert cells(explorer.table, "source", "size_bytes") == [["a.py(2): f", 3 * MIB], ["a.py(1): f", MIB]]
    controls["moment"].value = 1
    assert explorer.code == "p.select(device=1).memory_at(by='source', event=1)"
    assert cells(explorer.table, "source", "size_bytes") == [["a.py(1): f", MIB]]
    assert marks == {"peak 4.0 MiB": 2, "chosen": 1}
    controls["peak"].value = True
    assert controls["moment"].value == 2

    controls["device"].value = 0
    assert cells(explorer.table, "source") == [["a.py(9): g"]]
    open_tab(explorer, "Segments")
    assert cells(explorer.table, "device", "reserved_bytes") == [[0, 2 * MIB]]
    assert_frame_equal(eval(explorer.code, {"p": profile}), explorer.table)


def test_a_profilers_moment_is_a_time(marks):
    profile = npuprof_nb.sample()
    explorer = profile.explore()
    controls = open_tab(explorer, "Memory")
    controls["moment"].value = 2000
    controls["name"].value = "mm"
    assert explorer.code.startswith("p.memory_at(time_us=2000).loc[")
    assert_frame_equal(eval(explorer.code, {"p": profile}), explorer.table)
    assert marks["chosen"] == 2
    open_tab(explorer, "Leaks")
    assert explorer.code == "p.leaks()"
