import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import npuprof_nb
from npuprof_nb.model import intervals
from npuprof_nb.model.tables import conform
from npuprof_nb.readers.formats.perfetto import writer
from tests.builders import LEVEL0_HEADER, cells, kineto_file, span, write_csv
from tests.readers.formats.sources import left_out, source

SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), max_size=25)


def in_order(rows):
    rows = sorted(rows, key=lambda row: (row[0], -row[1]))
    return np.array([start for start, _ in rows], "int64"), np.array([start + n for start, n in rows], "int64")


def overlapping(start, end, layer):
    pairs = ((a, b) for b in range(len(start)) for a in range(b))
    return [(a, b) for a, b in pairs if layer[a] == layer[b] and start[b] < end[a]]


@given(SPANS)
def test_nothing_overlaps_within_a_layer(rows):
    start, end = in_order(rows)
    layer = intervals.layers(start, end)
    assert overlapping(start, end, layer) == []
    # A layer for each would pass that too, so one that starts after all others have ended must be in the first.
    clear = [b for b in range(len(start)) if all(start[a] < start[b] >= end[a] for a in range(b))]
    assert not layer[clear].any()


@given(SPANS)
def test_what_overlaps_on_a_track_nests(rows):
    start, end = in_order(rows)
    track = intervals.nested_layers(start, end)
    assert all(end[b] <= end[a] for a, b in overlapping(start, end, track))
    # A track for each would pass that too, so only one that outlasts what it starts in may leave the first.
    crossing = {b for a, b in overlapping(start, end, np.zeros_like(start)) if end[b] > end[a]}
    assert set(np.flatnonzero(track)) <= crossing


def assert_perfetto_can_read(file):
    """With floats, as it reads JSON: slices nest on each track, and each flow joins two slices."""
    events = json.loads(file.read_text())["traceEvents"]
    stacks, starts = {}, set()
    for event in (event for event in events if event["ph"] == "X"):
        start, stack = round(event["ts"] * 1000), stacks.setdefault((event["pid"], event["tid"]), [])
        end = start + round(event["dur"] * 1000)
        while stack and stack[-1] <= start:
            stack.pop()
        assert not stack or end <= stack[-1], event
        stack.append(end)
        starts.add((event["pid"], event["tid"], event["ts"]))
    flows = {phase: [event for event in events if event["ph"] == phase] for phase in "sf"}
    assert sorted(event["id"] for event in flows["s"]) == sorted({event["id"] for event in flows["f"]})
    assert all((event["pid"], event["tid"], event["ts"]) in starts for event in flows["s"] + flows["f"])
    return len(flows["s"])


def assert_reloads(profile, file):
    again = npuprof_nb.load(profile.to_perfetto(file))
    origin = min(profile.events["start_ns"].min(), profile.kernels["start_ns"].min())
    columns = ["step", "stream", "name", "type", "kind", "start_ns", "duration_us", "input_shapes"]
    expected = profile.kernels[columns].assign(start_ns=profile.kernels["start_ns"] - origin)
    assert_frame_equal(again.kernels[columns], expected, atol=0.0005, rtol=0)
    assert_frame_equal(again.launches, profile.launches)
    assert source(file).table("step_marks", missing_ok=True) is None  # The events tell them.
    assert_frame_equal(again.modules(), profile.modules())
    assert (again.info.steps, again.info.simulated) == (profile.info.steps, profile.info.simulated)
    assert again.to_dict()["split"] == pytest.approx(profile.to_dict()["split"], abs=0.2)


@pytest.mark.parametrize("ending", [".json", ".json.gz"])
def test_the_sample_reloads(tmp_path, ending):
    assert_reloads(npuprof_nb.sample(), tmp_path / f"trace{ending}")


@pytest.mark.parametrize(("name", "rank"), [("ascend/alexnet-text-level1", 0), ("kineto/bert-h100.json.gz", None)])
def test_real_profiles_reload_and_suit_perfetto(real_profile, tmp_path, name, rank):
    profile = real_profile(name, rank)
    assert_reloads(profile, tmp_path / "trace.json")
    assert assert_perfetto_can_read(tmp_path / "trace.json") == len(profile.launches) > 0


def test_kernels_10_ns_apart_stay_apart_and_names_stay_whole(tmp_path):
    names, starts = ['a"\\\n注', "b"], ["1778655624745710.900\t", "1778655624745711.910\t"]
    rows = [[name, "Add", "AI_CORE", start, 1, 0, 0] for name, start in zip(names, starts, strict=True)]
    file = npuprof_nb.load(write_csv(tmp_path / "k.csv", [LEVEL0_HEADER, *rows])).to_perfetto(tmp_path / "t.json")
    slices = [event for event in json.loads(file.read_text())["traceEvents"] if event["ph"] == "X"]
    assert [(each["name"], each["ts"], each["tid"]) for each in slices] == [(names[0], 0, 1), ("b", 1.01, 1)]


def test_a_cpu_profile_has_its_operators_once(tmp_path):
    trace = kineto_file(
        tmp_path / "cpu.json", [span("cpu_op", "aten::linear", 5, 10), span("cpu_op", "aten::mm", 6, 7)]
    )
    file = npuprof_nb.load(trace).to_perfetto(tmp_path / "t.json")
    assert npuprof_nb.load(trace).to_perfetto(file).read_text().count("aten::mm") == 1
    with pytest.raises(npuprof_nb.WriteError, match="may be a capture"):
        npuprof_nb.load(trace).to_perfetto(trace)
    assert npuprof_nb.load(file).kernels["duration_us"].tolist() == [3, 7]


def test_a_collective_keeps_its_type_group_and_size(tmp_path):
    args = {"Collective name": "all_to_all", "Process Group Name": "3", "In msg nelems": 8, "dtype": "Half"}
    events = [span("kernel", "ncclDevKernel_SendRecv", 0, 5, **args), span("kernel", "gemm", 10, 5)]
    again = npuprof_nb.load(npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).to_perfetto(tmp_path / "p.json"))
    assert cells(again.collectives, "type", "group") == [["alltoall", "3"]]
    assert cells(again.kernels, "size_bytes") == [[16], [None]]


def test_what_only_other_tables_tell_is_written_too(tmp_path):
    events = [span("kernel", "ncclDevKernel_Generic", 10, 5), span("kernel", "gemm", 20, -5)]
    original = source(kineto_file(tmp_path / "t.json", events))
    collective = {"name": "ncclDevKernel_Generic", "start_ns": 10_013, "type": "send", "group": "7", "size_bytes": 64}
    file = writer.write(
        original.info(),
        conform("events"),
        original.table("kernels"),
        conform("launches"),
        None,
        tmp_path / "p.json",
        collectives=conform("collectives", pd.DataFrame([collective])),
        step_marks=pd.DataFrame([{"step": 4, "start_ns": 2000, "duration_us": 30.5}]),
        left_out=original.table("left_out"),
    )
    again = source(file)
    assert cells(again.table("step_marks"), "step", "start_ns", "duration_us") == [[4, 0, 30.5]]
    assert cells(again.table("kernels"), "start_ns", "collective", "group", "size_bytes") == [[8000, "send", "7", 64]]
    assert left_out(again) == {"lost": 1}
