"""Snapshots of the allocator, as strangers attach them. Every figure can be worked out from the calls in its test."""

import gzip
import pickle
import zipfile

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError, ReadError
from npuprof_nb.model.tables import MEMORY_TABLES
from tests.builders import kineto_file, span
from tests.snapshots import MIB, Allocator, frame, snapshot_of, write_snapshot

LIFE = ("size_bytes", "allocated_event", "released_event", "call_stack")


def table(profile, name):
    return profile._results.catalog.table(name, missing_ok=True)


def rows(profile, name, *columns):
    chosen = table(profile, name)[list(columns)].astype(object)
    return [tuple(row) for row in chosen.where(chosen.notna(), None).to_numpy()]


def codes(profile):
    return [note.code for note in profile._results.source.notes()]


@pytest.fixture
def opened(tmp_path):
    def load(content, name="a.pickle"):
        if isinstance(content, Allocator):
            content = snapshot_of(content)
        (tmp_path / name).write_bytes(pickle.dumps(content))
        return npuprof_nb.load(tmp_path / name)

    return load


@pytest.mark.parametrize(
    ("name", "reserved", "allocated", "peak", "largest_free"),
    [
        ("whole-history", 551_550_976, 0, 471_498_368, None),
        ("expandable", 643_825_664, 408_698_880, 597_327_488, 143_736_320),
        ("empty-cache", 509_607_936, 416_417_792, 597_327_488, 18_614_784),
    ],
)
def test_the_real_snapshots_give_their_known_values(real, name, reserved, allocated, peak, largest_free):
    profile = npuprof_nb.load(real / "snapshots" / f"{name}.pickle")
    segments, memory = profile.segments, profile.memory
    assert (profile.info.format, profile.info.backend, codes(profile)) == ("snapshot", "npu", [])
    assert (segments["reserved_bytes"].sum(), segments["allocated_bytes"].sum()) == (reserved, allocated)
    assert largest_free in (None, segments["largest_free_bytes"].max())
    assert (memory["allocated_bytes"].max(), memory["reserved_bytes"].iloc[-1]) == (peak, reserved)
    assert memory["allocated_bytes"].iloc[-1] == segments["requested_bytes"].sum()
    assert (memory["allocated_bytes"] <= memory["reserved_bytes"]).all()
    assert "resnet.py/container.py/resnet.py/conv.py" in set(table(profile, "history")["module"].dropna())


@pytest.mark.parametrize("expandable", [False, True])
def test_a_late_history_is_worked_back_from_the_end(opened, expandable):
    card = Allocator(expandable=expandable, timed=True)
    card.alloc(1000, "a.py(1): setup")
    early = card.alloc(2000, "a.py(2): setup")
    card.forget()  # The three events so far took the times up to 1,002 us.
    card.free(early, "a.py(3): step")  # Events 0 and 1
    card.free(card.alloc(3 * MIB, "a.py(4): step", "a.py(9): main"))  # 2 reserves 4 MiB, 3 allocates, 5 frees
    card.alloc(500)
    card.event("snapshot", addr=0, size=0)
    profile = opened(card)
    assert rows(profile, "history", *LIFE) == [
        (1000, None, None, "a.py(1): setup"),
        (2000, None, 1, None),
        (3 * MIB, 3, 5, "a.py(4): step\na.py(9): main"),
        (500, 6, None, None),
    ]
    assert rows(profile, "memory", "event", "time_ns", "allocated_bytes", "reserved_bytes") == [
        (-1, None, 3000, 2 * MIB),
        (1, 1_004_000, 1000, 2 * MIB),
        (2, 1_005_000, 1000, 6 * MIB),
        (3, 1_006_000, 1000 + 3 * MIB, 6 * MIB),
        (5, 1_008_000, 1000, 6 * MIB),
        (6, 1_009_000, 1500, 6 * MIB),
    ]
    assert rows(profile, "operator_memory", "name") == [("setup",), (None,), ("step",), (None,)]
    assert codes(profile) == []


@pytest.mark.parametrize("state", ["active_pending_free", "active_awaiting_free"])
def test_a_block_is_alive_until_its_release_is_complete(opened, state):
    card = Allocator()
    card.free(card.alloc(1000), pending=True)
    card.segments[0]["blocks"][0]["state"] = state
    card.reserve(4 * MIB, pool_id=(1, 0), stream=7)
    profile = opened(card)
    assert rows(profile, "history", *LIFE) == [(1000, 1, None, None)]
    assert rows(profile, "segment_blocks", "size_bytes", "requested_bytes", "state", "pool", "stream") == [
        (1024, 1000, "pending", "small", 0),
        (2 * MIB - 1024, None, "free", "small", 0),
        (4 * MIB, None, "free", "private", 7),
    ]
    assert rows(profile, "segments", "allocated_bytes", "requested_bytes") == [(0, 1000), (0, 0)]


def test_a_bare_list_of_old_segments_shows_the_end(opened):
    blocks = [
        {"size": 512, "state": "active_allocated"},
        {"size": 1024, "state": "active_allocated", "history": [{"real_size": 600, "frames": [frame("a.py(1): f")]}]},
        {"size": 512, "state": "inactive", "history": [{"real_size": 8, "frames": [frame("a.py(2): f")]}]},
    ]
    profile = opened([{"device": 2, "address": 4096, "total_size": 2048, "segment_type": "small", "blocks": blocks}])
    assert rows(profile, "history", "address", *LIFE) == [
        (4096, 512, None, None, None),
        (4608, 600, None, None, "a.py(1): f"),
    ]
    assert rows(profile, "memory", "device", "allocated_bytes", "reserved_bytes") == [(2, 1112, 2048)]
    assert (profile.info.backend, codes(profile)) == ("accelerator", ["no_history"])


def test_an_empty_snapshot_holds_nothing(opened):
    profile = opened({"segments": [], "device_traces": [[], []]})
    assert rows(profile, "memory", "allocated_bytes", "reserved_bytes") == [(0, 0)]
    assert profile.segments.empty
    assert profile.operator_memory.empty


def test_old_and_unknown_actions_and_events_without_frames(opened):
    card = Allocator()
    card.free(card.alloc(8))
    card.alloc(16, "a.py(2): kept")
    card.events[3]["action"] = "free"
    card.event("defragment")
    for event in card.events:
        del event["frames"]
    profile = opened(card)
    assert rows(profile, "history", *LIFE) == [(8, 1, 3, None), (16, 4, None, "a.py(2): kept")]
    assert codes(profile) == ["actions_unknown"]


def test_only_python_frames_are_kept(opened):
    card = Allocator()
    allocator = "CUDACachingAllocator.cpp(0): c10::cuda::CUDACachingAllocator::Native::malloc(int)"
    card.alloc(
        1, allocator, "/m/conv.py(5): forward", "??(0): main", "/usr/src/call.c(7): call", "/m/net.py(6): forward"
    )
    card.alloc(2, allocator, "??(0): torch::autograd::Engine::evaluate_function()", "(0): clone")
    card.alloc(3, allocator)
    card.alloc(4, "<stdin>(1): <module>", "/usr/bin/serve(8): <module>")
    profile = opened(card)
    assert rows(profile, "history", "call_stack", "module") == [
        ("/m/conv.py(5): forward\n/m/net.py(6): forward", "net.py/conv.py"),
        ("torch/autograd/engine(0): backward", None),
        (None, None),
        ("<stdin>(1): <module>\n/usr/bin/serve(8): <module>", None),
    ]
    assert profile.info.backend == "cuda"


def test_the_allocators_settings_tell_cuda(opened):
    content = snapshot_of(Allocator()) | {"allocator_settings": {"PYTORCH_CUDA_ALLOC_CONF": ""}}
    assert opened(content).info.backend == "cuda"


def test_a_workspace_is_held_throughout(opened):
    card = Allocator()
    card.alloc(1000)
    address = card.reserve(4 * MIB)
    card.events.pop()
    card.events[:0] = [
        {"action": action, "addr": address, "size": 4 * MIB, "stream": 0}
        for action in ("workspace_snapshot", "segment_alloc", "alloc")
    ]
    profile = opened(card)
    assert rows(profile, "history", *LIFE) == [
        (4 * MIB, None, None, "torch_npu/workspace(0): workspace"),
        (1000, 4, None, None),
    ]
    assert rows(profile, "reserves", "event", "reserved_bytes") == [(-1, 4 * MIB), (3, 6 * MIB)]
    assert rows(profile, "segment_blocks", "state", "pool")[-1] == ("allocated", "workspace")
    assert (profile.info.backend, codes(profile)) == ("npu", [])


@pytest.mark.parametrize("afterwards", ["free", "alloc", "empty_cache"])
def test_a_history_that_stopped_early_is_believed_and_doubted(opened, afterwards):
    card = Allocator()
    card.free(card.alloc(5000))
    last = card.alloc(1000)
    if afterwards == "empty_cache":
        card.free(last)
    recorded = list(card.events)
    {"free": lambda: card.free(last), "alloc": lambda: card.alloc(700), "empty_cache": card.empty_cache}[afterwards]()
    card.events = recorded
    profile = opened(card)
    assert rows(profile, "history", "size_bytes") == [(5000,), (1000,)]
    assert codes(profile) == ["history_disagrees"]


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda snapshot: snapshot.update(segments={}), "is no list"),
        (lambda snapshot: snapshot["device_traces"][0].append([]), "no dictionary"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(size="8"), "some size"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(size=-8), "some size"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(addr=2**63), "some addr"),
        (lambda snapshot: snapshot["device_traces"][0][1].pop("addr"), "some addr"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(action=[]), "some action"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(frames="abc"), "list of frames"),
        (lambda snapshot: snapshot["device_traces"][0][1].update(frames=[{"name": 3}]), "some name"),
        (lambda snapshot: snapshot["segments"][0]["blocks"].pop(), "do not add up"),
        (lambda snapshot: snapshot["segments"][0]["blocks"][0].update(state="lost"), "a state"),
    ],
)
def test_wrong_content_is_refused(opened, spoil, told):
    card = Allocator()
    card.alloc(8)
    snapshot = snapshot_of(card)
    spoil(snapshot)
    with pytest.raises(ReadError, match=f"is no sound snapshot: .*{told}"):
        opened(snapshot)


@pytest.fixture(scope="module")
def two_cards(tmp_path_factory):
    first, third = Allocator(0), Allocator(2)
    first.alloc(1000, "/home/ann/work/net.py(3): forward")
    third.alloc(3 * MIB, "/data/ann_runs/train.py(5): main")
    third.oom(64 * MIB, "/home/bob/train.py(6): bob_step", device_free=MIB)
    third.alloc(2 * MIB)
    return npuprof_nb.load(write_snapshot(tmp_path_factory.mktemp("cards") / "mem_rank3.pickle", first, third))


def test_a_failure_tells_what_the_card_can_hold(two_cards):
    failure = rows(two_cards, "failures", "device", "event", "requested_bytes", "device_free_bytes", "is_fatal")
    assert failure == [(2, 2, 64 * MIB, MIB, None)]
    assert rows(two_cards, "cards", "device", "total_bytes", "usable_bytes") == [(2, None, 5 * MIB)]


def test_only_a_device_can_be_selected(two_cards):
    first = two_cards.select(device=0)
    assert rows(first, "memory", "device", "allocated_bytes")[-1] == (0, 1000)
    assert (first.segments["device"].tolist(), len(table(first, "failures"))) == ([0], 0)
    with pytest.raises(OptionError, match=r"no device 1\. Its devices are 0, 2"):
        two_cards.select(device=1)
    for choice in ({"steps": 1}, {"phase": "decode"}, {"range": "a"}, {"end_us": 5}):
        with pytest.raises(MissingDataError, match="holds only memory"):
            two_cards.select(**choice)


@pytest.mark.parametrize("name", ["kernels", "steps", "events", "step_trace", "operators"])
def test_a_snapshot_says_that_it_holds_only_memory(two_cards, name):
    with pytest.raises(MissingDataError, match="holds only memory"):
        getattr(two_cards, name)


def test_a_snapshot_saves_and_pickles_with_equal_tables(two_cards, tmp_path):
    for again in (npuprof_nb.load(two_cards.save(tmp_path / "a.npuprof")), pickle.loads(pickle.dumps(two_cards))):
        assert (again.info.format, again.info.rank) == ("snapshot", 3)
        for name in MEMORY_TABLES:
            if table(two_cards, name) is not None:
                pd.testing.assert_frame_equal(table(again, name), table(two_cards, name))


def test_redaction_takes_users_and_folders_from_the_stacks(two_cards, tmp_path):
    shared = npuprof_nb.load(two_cards.save(tmp_path / "a.npuprof", redact=True))
    assert rows(shared, "history", "call_stack")[:2] == [(".../net.py(3): forward",), (".../train.py(5): main",)]
    assert rows(shared, "failures", "call_stack") == [(".../train.py(6): redacted_step",)]


def test_snapshots_are_found_like_other_profiles(tmp_path):
    card = Allocator()
    card.alloc(1000)
    packed = gzip.compress(write_snapshot(tmp_path / "job/rank0.pkl", card).read_bytes())
    (tmp_path / "job/rank1.pickle.gz").write_bytes(packed)
    (tmp_path / "job/labels.pkl").write_bytes(pickle.dumps(["cat", "dog"]))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "job/rank0.pkl", "dump/a.pickle")
    for profile in (npuprof_nb.load(tmp_path / "job", rank=1), npuprof_nb.load(tmp_path / "a.zip")):
        assert profile.segments["requested_bytes"].tolist() == [1000]
    with pytest.raises(ReadError, match=r"holds 2 ranks(?s:.*)rank 1, snapshot"):
        npuprof_nb.load(tmp_path / "job")
    with pytest.raises(ReadError, match="holds only snapshots"):
        npuprof_nb.load_cluster(tmp_path / "job")
    kineto_file(tmp_path / "job/trace.json", [span("cpu_op", "aten::mm", 0, 5)])
    assert npuprof_nb.load(tmp_path / "job").info.format == "kineto"
