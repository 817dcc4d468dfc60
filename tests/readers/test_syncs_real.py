"""The table of waits on real profiles, against their raw files and against itself without the records."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import npuprof_nb
from tests.builders import cells, kineto_file

ASCEND = [f"ascend/alexnet-{name}" for name in ("text-level0", "text-level2", "db-level1")]
FSDP = "nsys/fsdp-2gpu-h100.sqlite"
ALEXNET = "kineto/alexnet-forward-a100.json.gz"
KERNELS = ("awaited_kernel", "held_kernel")
WITH_WAITS = [
    *((path, 0) for path in ASCEND),
    *((f"kineto/{name}.json.gz", None) for name in ("ddp-nccl", "qwen1.5-mi300", "syncs/event-sync-streams")),
    *((path, None) for path in ("ascend/mindspore-2023", "ascend/trace-2024", ALEXNET)),
    (FSDP, 1),
]


def end_ns(table):
    return table["start_ns"] + (table["duration_us"] * 1000).round().astype("Int64")


def edges(profile):
    return set(map(tuple, cells(profile.syncs.dropna(subset=["awaited_kernel", "held_kernel"]), *KERNELS)))


def of_the_host(profile):
    return profile.syncs.query("waiter == 'host'")


@pytest.mark.parametrize(("path", "rank"), WITH_WAITS)
def test_no_wait_contradicts_the_times(real_profile, path, rank):
    profile = real_profile(path, rank)
    started_ns, ended_ns = profile.kernels["start_ns"], end_ns(profile.kernels)
    host = of_the_host(profile).dropna(subset="awaited_kernel")
    assert len(host) or edges(profile)
    assert (ended_ns[host["awaited_kernel"]].array <= end_ns(host).array + 20_000).all()
    assert all(ended_ns[awaited] <= started_ns[held] + 1000 for awaited, held in edges(profile))


@pytest.mark.parametrize("path", ASCEND)
def test_each_all_reduce_is_held_by_a_kernel_and_holds_one(real_profile, path):
    """The files have ten EVENT_WAIT tasks: two for masks of dropout, and two for each of four all-reduces."""
    profile = real_profile(path, 0)
    kernels = profile.kernels
    collectives = kernels.index[kernels["kind"] == "communication"].tolist()
    awaited, held = zip(*sorted(edges(profile)), strict=True)
    assert (profile.syncs["name"] == "EVENT_WAIT").sum() == len(awaited) == 10
    assert [row for row in held if row in collectives] == [row for row in awaited if row in collectives] == collectives
    assert kernels["name"][list(awaited)].str.contains("DropoutGenMask").sum() == 2


def test_ascends_calls_alone_give_the_same_waits(real_profile, tmp_path):
    profile = real_profile("ascend/alexnet-text-level2", 0)
    without_tasks = npuprof_nb.load(profile.to_perfetto(tmp_path / "perfetto.json"))
    assert set(without_tasks.syncs["source"]) == {"inferred"}
    assert edges(without_tasks) == edges(profile)


def test_the_iterations_of_a_graph_each_have_their_waits(real_profile):
    """Each of the three timelines has four EVENT_WAIT tasks, of which one is before the all-reduce and one after."""
    profile = real_profile("ascend/mindspore-2023")
    syncs, kind = profile.syncs, profile.kernels["kind"]
    assert len(syncs) == 12
    assert [(syncs[column].map(kind) == "communication").sum() for column in KERNELS] == [3, 3]


@pytest.mark.parametrize("path", [ALEXNET, "kineto/syncs/event-sync.json.gz"])
def test_the_hosts_waits_are_the_same_without_their_records(real, tmp_path, path):
    events = json.loads(gzip.decompress((real / path).read_bytes()))["traceEvents"]
    stripped = kineto_file(tmp_path / "trace.json", [event for event in events if event.get("cat") != "cuda_sync"])
    recorded, inferred = (of_the_host(npuprof_nb.load(file)) for file in (real / path, stripped))
    calls = [event for event in events if event.get("cat") == "cuda_runtime" and "Synchronize" in event["name"]]
    assert (recorded["source"] == "recorded").sum() == len(calls)
    columns = ("event", "awaited", "awaited_stream", "awaited_kernel")
    assert cells(inferred, *columns) == cells(recorded, *columns)


def test_kinetos_record_names_the_streams(real_profile):
    """Stream 24 waits for an event on stream 20, whose last kernel is the second task. Its own next is the fifth."""
    syncs = real_profile("kineto/syncs/event-sync-streams.json.gz").syncs
    assert cells(syncs, "stream", "awaited_stream", *KERNELS) == [[24, 20, 1, 4], [None, None, 5, None]]


@pytest.mark.parametrize("rank", [0, 1])
def test_each_process_of_an_nsight_export_has_its_own_waits(real, real_profile, rank):
    query = """
        SELECT streamId FROM CUPTI_ACTIVITY_KIND_SYNCHRONIZATION WHERE syncType = 3
        AND globalPid IN (SELECT globalPid FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE deviceId = ?)
    """
    with closing(sqlite3.connect(f"{(real / FSDP).resolve().as_uri()}?immutable=1", uri=True)) as connection:
        streams = connection.execute(query, [rank]).fetchall()
    syncs = of_the_host(real_profile(FSDP, rank))
    assert cells(syncs, "device", "awaited_stream") == [[rank, stream] for (stream,) in streams]
    assert syncs["awaited_kernel"].notna().all()


def test_a_file_of_the_first_release_gives_the_table():
    profile = npuprof_nb.load(Path(__file__).parents[1] / "release" / "version_1.npuprof")
    events = profile.events
    assert profile.syncs["event"].tolist() == events.index[events["name"].str.contains("Synchronize")].tolist()
