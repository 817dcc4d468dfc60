"""The kit's record of memory, beside a snapshot and beside a window. These tests spell out its format version 1."""

import json

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from npuprof_nb.model.tables import MEMORY_TABLES
from tests.builders import kineto_file, launched, record_file, span
from tests.readers.formats.test_snapshot import codes, rows, table
from tests.snapshots import MIB, Allocator, write_snapshot

CELL = "/tmp/ipykernel_1/77.py"
WEIGHTS = {"address": 64, "size_bytes": 1000, "role": "weights", "module": "Net/Linear"}
CARD = {"device": 0, "total_bytes": 64 * MIB, "usable_bytes": 60 * MIB}
LATE_NS = 1_700_000_000_000_000_001


def memory_record(folder, **fields):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "npuprof_memory.json").write_text(json.dumps({"format_version": 1, **fields}))


def snapshot(folder, *cards, **fields):
    write_snapshot(folder / "snapshot.pickle", *cards)
    memory_record(folder, backend="cuda", **fields)
    return folder


def mark(name, ts, size, address=0, device=None):
    where = {"Device Type": 0, "Device Id": -1} if device is None else {"Device Type": 1, "Device Id": device}
    arguments = {"Bytes": size, "Addr": address, "Total Allocated": 0, "Total Reserved": 0, **where}
    return {"ph": "i", "cat": "cpu_instant_event", "name": name, "pid": 1, "tid": 1, "ts": ts, "args": arguments}


def window(folder, events, number=0, backend="cpu", **header):
    start = 100 * number
    step = [span("user_annotation", f"ProfilerStep#{number}", start, 90), span("cpu_op", "aten::mm", start + 5, 50)]
    kineto_file(folder / "trace.json", step + events, **header)
    record_file(folder, window=number, first_step=number, steps=1, backend=backend, cells={CELL: 7})


def test_a_capture_of_only_a_snapshot(tmp_path):
    card = Allocator()
    card.alloc(
        1000, "/lib/linear.py(12): forward", "/lib/act.py(3): forward", f"{CELL}(4): forward", f"{CELL}(9): <module>"
    )
    forwards = [
        {"name": "Net", "file": CELL, "first_line": 3, "last_line": 5},
        {"name": "Linear", "file": "/lib/linear.py", "first_line": 10, "last_line": 12},
        {"name": "Bilinear", "file": "/lib/linear.py", "first_line": 20, "last_line": 22},
    ]
    about = {"name": "try", "rank": 2, "world_size": 4, "notes": ["Said."], "note_codes": ["steps_missed"]}
    at_start = [WEIGHTS | {"device": 0, "released_ns": LATE_NS}]
    snapshot(tmp_path / "a", card, forwards=forwards, cells={CELL: 7}, at_start=at_start, at_end=[WEIGHTS], **about)
    profile = npuprof_nb.load(tmp_path)
    info = profile.info
    assert (info.path, info.backend, info.name, info.rank, info.world_size) == (tmp_path / "a", "cuda", "try", 2, 4)
    assert codes(profile) == ["steps_missed"]
    ((stack, module),) = rows(profile, "history", "call_stack", "module")
    assert (stack.split("\n")[2:], module) == (["cell 7, line 4: forward", "cell 7, line 9"], "Net/act.py/Linear")
    assert rows(profile, "residents", "device", "moment", "released_ns", "is_sharded", "window") == [
        (0, "start", LATE_NS, False, None),
        (None, "end", None, False, None),
    ]


def test_steps_are_counted_back_from_the_end(tmp_path):
    card = Allocator()
    card.alloc(8)
    card.forget()
    for _ in range(3):  # Each makes three events.
        card.free(card.alloc(8))
    profile = npuprof_nb.load(snapshot(tmp_path, card, cards=[CARD | {"allocations_after_steps": [4, 3, 2, 1, 0]}]))
    assert rows(profile, "history_steps", "step", "end_event") == [(2, 2), (3, 5), (4, 8)]
    assert rows(profile, "cards", "device", "total_bytes", "usable_bytes") == [tuple(CARD.values())]


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (None, [(0, 90 * MIB, False), (1, 3 * MIB, False)]),
        ({"device": 0, "requested_bytes": 20 * MIB}, [(0, 90 * MIB, False), (1, 3 * MIB, True)]),
        ({"requested_bytes": 90 * MIB}, [(0, 90 * MIB, False), (1, 3 * MIB, False), (None, 90 * MIB, True)]),
        ({}, [(0, 90 * MIB, False), (1, 3 * MIB, False), (None, None, True)]),
    ],
)
def test_the_records_failure_is_the_fatal_one(tmp_path, failure, expected):
    card = Allocator()
    card.oom(90 * MIB)
    card.oom(3 * MIB)
    if failure is not None:
        failure = {"message": "Out of memory", "call_stack": f"{CELL}(2): <module>", **failure}
    profile = npuprof_nb.load(snapshot(tmp_path, card, failure=failure, cells={CELL: 7}))
    assert rows(profile, "failures", "event", "requested_bytes", "is_fatal") == expected
    assert rows(profile, "failures", "call_stack")[-1] == (failure and "cell 7, line 2",)


def test_the_host_holds_its_residents_until_they_are_freed(tmp_path):
    gradients = {"address": 32, "size_bytes": 300, "role": "gradients", "released_ns": 20_000}
    lines = {"thread": 1, "frames": [f"{CELL}(3): <module>"], "start_ns": [5000, 8000], "frame": [0, -1]}
    window(tmp_path / "a", [mark("[memory]", 10, 50, 128), mark("[memory]", 30, -50, 128)])
    memory_record(tmp_path / "a", at_start=[WEIGHTS, gradients, WEIGHTS | {"device": 0}], lines=lines)
    window(tmp_path / "b", [mark("[memory]", 110, 70, 256), mark("[OutOfMemory]", 120, 2**40)], number=1)
    memory_record(tmp_path / "b", at_start=[WEIGHTS], failure={"message": "No memory", "requested_bytes": 2**40})
    profile = npuprof_nb.load(tmp_path)
    assert rows(profile, "memory", "window", "time_ns", "allocated_bytes") == [
        *[(0, 9999, 1300), (0, 10_000, 1350), (0, 20_000, 1050), (0, 30_000, 1000)],
        *[(1, 109_999, 1000), (1, 110_000, 1070)],
    ]
    assert rows(profile, "operator_memory", "window", "address") == [(0, 128), (1, 256)]
    assert rows(profile, "residents", "window") == [(0,), (0,), (0,), (1,)]
    assert rows(profile, "lines", "start_ns", "call_stack") == [(5000, "cell 7, line 3"), (8000, None)]
    assert rows(profile, "failures", "device", "time_ns", "is_fatal") == [(None, 120_000, True)]

    second = profile.select(steps=1)
    assert second.memory["allocated_bytes"].tolist() == [1000, 1070]
    assert (len(table(second, "residents")), len(table(second, "lines"))) == (4, 2)
    again = npuprof_nb.load(profile.save(tmp_path / "a.npuprof"))
    for name in MEMORY_TABLES:
        if table(profile, name) is not None:
            pd.testing.assert_frame_equal(table(again, name), table(profile, name))


def test_a_strangers_trace_gives_failures_and_the_cards_sizes(tmp_path):
    events = [*launched("gemm", 1, 5, 10, 1), mark("[OutOfMemory]", 20, 4096, device=0)]
    path = kineto_file(tmp_path / "t.json", events, deviceProperties=[{"id": 0, "totalGlobalMem": 80 * MIB}, {"id": 1}])
    profile = npuprof_nb.load(path)
    assert rows(profile, "failures", "device", "requested_bytes", "is_fatal") == [(0, 4096, None)]
    assert rows(profile, "cards", "device", "total_bytes", "usable_bytes") == [(0, 80 * MIB, None)]


@pytest.fixture
def both(tmp_path):
    first, second = Allocator(0), Allocator(1)
    first.alloc(1000)
    second.alloc(7000)
    window(tmp_path / "window0", launched("gemm", 6, 10, 20, 1), backend="cuda")
    return snapshot(tmp_path, first, second, cards=[CARD], at_end=[WEIGHTS | {"device": 0}])


def test_windows_and_their_snapshot_are_one_profile(both):
    profile = npuprof_nb.load(both)
    assert (profile.info.format, profile.info.path, len(profile.kernels)) == ("kineto", both, 1)
    assert profile.memory["allocated_bytes"].max() == 7000
    assert profile.select(device=0).memory["allocated_bytes"].max() == 1000
    assert profile.select(device=0).segments["device"].tolist() == [0]
    step = profile.select(steps=0)
    assert (table(step, "history"), table(step, "memory"), len(table(step, "cards"))) == (None, None, 1)
    with pytest.raises(MissingDataError, match="only for the whole capture"):
        step.segments  # noqa: B018


def test_a_damaged_snapshot_spoils_only_its_own_tables(both):
    (both / "snapshot.pickle").write_bytes(b"\x80\x04}")
    profile = npuprof_nb.load(both)
    assert (len(profile.kernels), len(table(profile, "residents")), table(profile, "failures")) == (1, 1, None)
    assert "snapshot_unreadable" in codes(profile)
    with pytest.raises(npuprof_nb.ReadError, match="cut off"):
        profile.segments  # noqa: B018


@pytest.mark.parametrize(
    "text",
    [
        '{"at_start": [',
        '{"format_version": 99}',
        '{"at_start": [{"address": 99999999999999999999, "size_bytes": 1, "role": "weights"}]}',
        '{"lines": {"thread": 1, "frames": [], "start_ns": [1], "frame": [0]}}',
    ],
)
def test_a_damaged_record_spoils_only_its_own_tables(both, text):
    for folder in (both, both / "window0"):
        (folder / "npuprof_memory.json").write_text(text)
    profile = npuprof_nb.load(both)
    assert (len(profile.kernels), len(profile.segments), table(profile, "residents")) == (1, 2, None)
    assert codes(profile) == ["memory_record_unreadable"] * 2
