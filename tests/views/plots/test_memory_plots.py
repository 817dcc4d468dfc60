import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import npuprof_nb
from npuprof_nb.analysis.memory.ledger import NEVER, Ledger, StepBounds
from npuprof_nb.analysis.memory.over_time import course_of_ledger
from tests.snapshots import MIB, Allocator, write_snapshot


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def ledger(blocks, moments, allocated):
    levels = pd.DataFrame({"moment": moments, "allocated_bytes": allocated, "reserved_bytes": pd.NA}, dtype="Int64")
    return Ledger(
        device=0,
        blocks=pd.DataFrame(blocks).astype({"source": "category"}),
        levels=levels.astype({"moment": "int64"}),
        steps=StepBounds(np.zeros(0, "int64"), "marks"),
        counts_events=True,
        is_of_the_host=False,
        known=frozenset(["source"]),
    )


def test_the_stack_has_the_largest_lines_over_the_untracked_and_marks_the_peak_and_the_failure(tmp_path):
    card = Allocator()
    card.reserve(64 * MIB)
    card.alloc(10 * MIB)
    card.forget()
    for number in range(1, 10):
        last = card.alloc(number * MIB, rf"_$\a$.py({number}): f")
    card.oom(99 * MIB)
    card.free(last)
    profile = npuprof_nb.load(write_snapshot(tmp_path / "a.pickle", card))
    ax = profile.plot.memory("source")
    ax.figure.canvas.draw()
    own = [rf"_$\a$.py({number}): f, {number}.0 MiB" for number in range(9, 2, -1)]
    assert legend(ax) == ["(all others), 3.0 MiB", *own, "(untracked), 10.0 MiB", "reserved (peak 64.0 MiB)"]
    assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == 55
    assert {text.get_text(): text.xy[0] for text in ax.texts} == {"peak 55.0 MiB": 8, "request failed": 9}
    assert legend(profile.plot.memory()) == ["reserved (peak 64.0 MiB)", "allocated (peak 55.0 MiB)"]
    with pytest.raises(npuprof_nb.OptionError):
        profile.plot.memory("line")


@pytest.mark.parametrize("by", [None, "source"])
def test_thinning_keeps_the_peak(by):
    start = np.arange(0, 200_000, 2)
    size = np.where(start == 123_456, 900, 100)
    blocks = {"source": "a.py(1): f", "size_bytes": size, "start": start, "end": start + 1}
    allocated = 7 + np.stack([size, 0 * size], axis=1).ravel()
    course = course_of_ledger(ledger(blocks, np.arange(200_000), allocated), by, None)
    assert len(course.levels) <= 4002
    assert course.levels.iloc[course.peak_row].tolist()[:2] == [123_456, 907]
    assert course.levels["moment"].iloc[[0, -1]].tolist() == [0, 199_999]
    if by:
        assert sum(course.bands.values()).tolist() == course.levels["allocated_bytes"].tolist()


def test_the_stack_ends_at_the_level_where_the_blocks_exceed_it():
    blocks = {"source": ["a.py(1): f"], "size_bytes": 100, "start": 1, "end": NEVER}
    bands = course_of_ledger(ledger(blocks, [0, 1, 2], [20, 120, 80]), "source", None).bands
    assert {name: sizes.tolist() for name, sizes in bands.items()} == {
        "(untracked)": [20, 20, 0],
        "a.py(1): f": [0, 100, 80],
    }


def test_the_segments_are_to_scale_and_the_largest_free_block_is_framed(tmp_path):
    card = Allocator()
    card.reserve(4 * MIB)
    card.free(card.alloc(4 * MIB), pending=True)
    card.reserve(12 * MIB)
    card.alloc(7 * MIB)
    card.forget()
    profile = npuprof_nb.load(write_snapshot(tmp_path / "a.pickle", card))
    ax = profile.plot.segments()
    assert legend(ax) == ["allocated (7.0 MiB)", "pending (4.0 MiB)", "free (5.0 MiB)", "largest free block (5.0 MiB)"]
    _, cells = np.unique(ax.images[0].get_array().reshape(-1, 3).round(3), axis=0, return_counts=True)
    assert sorted(16 * cells / cells.sum()) == [4, 5, 7]
    # In rows of 2 MiB, it runs from 7 to 12 MiB.
    frames = [(int(each.get_y()), each.get_x(), each.get_width()) for each in ax.patches if not each.get_fill()]
    assert frames == [(3, 1, 1), (4, 0, 2), (5, 0, 2)]
    with pytest.raises(npuprof_nb.MissingDataError, match="no history"):
        profile.plot.memory()
