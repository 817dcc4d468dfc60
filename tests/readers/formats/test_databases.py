"""Ascend databases and Nsight exports, with only the tables and columns that each case needs."""

import sqlite3
from contextlib import closing

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from tests.builders import cells, database, strings

T = 1736410576000000001
THREAD = 100 << 32 | 101


def ascend(path, **more):
    return database(
        path,
        STRING_IDS=strings("MatMul_1", "aclnnMatmul", "Linear", "Module", "mine", "aic_mac_time"),
        TASK=[{"startNs": T + 900, "endNs": T + 2400, "deviceId": 3, "connectionId": 50, "globalTaskId": 7}],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7}],
        **more,
    )


def test_mstx_ranges_operators_and_counters(tmp_path):
    path = ascend(
        tmp_path / "any name",
        PYTORCH_API=[
            {
                "startNs": str(T + 20),
                "endNs": str(T + 30),
                "globalTid": THREAD,
                "connectionId": 0,
                "name": 1,
                "type": 50001,
            }
        ],
        CONNECTION_IDS=[{"id": 0, "connectionId": 50}],
        MSTX_EVENTS=[
            {"startNs": T + 10, "endNs": T + 40, "message": 2, "globalTid": THREAD, "domainId": 3},
            {"startNs": T, "endNs": T + 50, "message": 4, "globalTid": THREAD},
        ],
        TASK_PMU_INFO=[{"globalTaskId": 7, "name": 5, "value": 1250.0}],
        RANK_DEVICE_MAP=[{"rankId": -1, "deviceId": 3}],
    )
    profile = npuprof_nb.load(path)
    assert cells(profile.events, "id", "parent", "process", "thread", "kind", "name", "start_ns") == [
        [0, None, 100, 101, "range", "mine", T],
        [1, 0, 100, 101, "module", "Linear", T + 10],
        [2, 1, 100, 101, "operator", "aclnnMatmul", T + 20],
    ]
    assert cells(profile.kernels, "device", "type", "start_ns", "duration_us", "aic_mac_time_us") == [
        [3, "MatMul", T + 900, 1.5, 1.25]
    ]
    assert cells(profile.launches, "kernel", "event") == [[0, 2]]
    assert (profile.info.rank, profile.info.steps) == (None, None)


def test_a_counter_has_its_first_value_for_each_kernel(tmp_path):
    given = [(8, 5, 1.0), (7, 5, 2000.0), (7, 5, 3000.0), (8, 4, 4.0), (None, 4, 5.0), (7, 2, None), (7, 2, 6.0)]
    rows = [{"globalTaskId": task, "name": name, "value": value} for task, name, value in given]
    kernels = npuprof_nb.load(ascend(tmp_path / "a.db", TASK_PMU_INFO=rows)).kernels
    assert cells(kernels, "aic_mac_time_us", "mine", "Linear") == [[2.0, None, None]]


def test_an_msprof_database_has_no_pytorch_tables(tmp_path):
    ascend(tmp_path / "PROF_000001_x" / "msprof_20260101120000.db")
    profile = npuprof_nb.load(tmp_path)
    assert profile.hotspots()["total_us"].tolist() == [1.5]
    for name in ("events", "operators", "memory", "launches"):
        with pytest.raises(MissingDataError, match="--level L"):
            getattr(profile, name)


@pytest.mark.parametrize("pending", [False, True])
def test_a_wal_database_is_read_whole_and_left_alone(tmp_path, pending):
    path = ascend(tmp_path / "odd #?% name" / "ascend_pytorch_profiler_0.db")
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("UPDATE TASK SET endNs = endNs + 1000")
        writer.commit()
        if not pending:
            writer.close()
        before = {file: file.read_bytes() for file in path.parent.iterdir()}
        assert npuprof_nb.load(path).kernels["duration_us"].tolist() == [2.5]
        assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_bad_databases(tmp_path):
    path = ascend(tmp_path / "ascend_pytorch_profiler.db")
    path.write_bytes(path.read_bytes()[:5000])
    for place in (path, tmp_path):
        with pytest.raises(ReadError, match=r"profiler\.db is a damaged or cut off database"):
            npuprof_nb.load(place).hotspots()
    with pytest.raises(ReadError, match="not a profile"):
        npuprof_nb.load(database(tmp_path / "shop.db", orders=[{"id": 1}]))


def nsight(path, devices):
    """One process for each device, whose kernel takes as many microseconds as its number, plus 1."""
    pids = [1 << 48 | (200 + number) << 24 for number in range(len(devices))]
    labels = [
        {"start": 0, "end": 90, "eventType": 59, "textId": 2},
        {"start": 10, "end": 40, "eventType": 59, "text": "aten::mm, seq = 4, op_id = 1, sizes = [[2, 3], [3, 4]]"},
        {"start": 100, "end": 120, "eventType": 59, "text": "MmBackward0, seq = 4, op_id = 2"},
        {"start": 200, "end": 220, "eventType": 60, "text": "load batch"},
        {"start": 5, "eventType": 75, "text": "domain"},
    ]
    return database(
        path,
        StringIds=strings("void gemm<float>(int)", "cudaLaunchKernel_v7000", "Linear"),
        NVTX_EVENTS=[label | {"globalTid": pid + 9} for pid in pids for label in labels],
        CUPTI_ACTIVITY_KIND_RUNTIME=[
            {"start": 20, "end": 30, "globalTid": pid + 9, "correlationId": 1, "nameId": 1} for pid in pids
        ],
        CUPTI_ACTIVITY_KIND_KERNEL=[
            {
                "start": 500,
                "end": 1500 + 1000 * number,
                "deviceId": device,
                "correlationId": 1,
                "globalPid": pid,
                "demangledName": 0,
            }
            for number, (pid, device) in enumerate(zip(pids, devices, strict=True))
        ],
    )


def test_nsight_labels(tmp_path):
    profile = npuprof_nb.load(nsight(tmp_path / "a.sqlite", [0]))
    assert cells(profile.events, "parent", "kind", "name", "forward") == [
        [None, "module", "Linear", None],
        [0, "operator", "aten::mm", None],
        [1, "runtime", "cudaLaunchKernel", None],
        [None, "operator", "MmBackward0", 1],
        [None, "range", "load batch", None],
    ]
    assert cells(profile.kernels, "type", "input_shapes") == [["gemm", "2,3;3,4"]]


@pytest.mark.parametrize(("devices", "rank"), [([2, 3], 3), ([0, 0], 1)])
def test_nsight_processes_do_not_share_correlation_ids(tmp_path, devices, rank):
    path = nsight(tmp_path / "a.sqlite", devices)
    with pytest.raises(ReadError, match=r"holds 2 ranks.*rank="):
        npuprof_nb.load(path)
    profile = npuprof_nb.load(path, rank=rank)
    assert (profile.kernels["duration_us"].tolist(), len(profile.launches)) == ([2], 1)
    assert set(profile.events["process"]) == {201}


def test_nsight_without_cuda_tables_has_no_device_data(tmp_path):
    path = database(tmp_path / "a.sqlite", StringIds=strings("x"), TARGET_INFO_SESSION_START_TIME=[{"utcEpochNs": T}])
    assert "device data is absent" in repr(npuprof_nb.load(path))


def test_an_nsight_report_gets_the_export_command(tmp_path):
    (tmp_path / "my run.nsys-rep").write_bytes(b"\1\2")
    with pytest.raises(ReadError, match=r"nsys export --type sqlite --output '.*my run\.sqlite' '.*my run\.nsys-rep'"):
        npuprof_nb.load(tmp_path)
    nsight(tmp_path / "my run.sqlite", [0])
    assert npuprof_nb.load(tmp_path).info.format == "nsight"


def test_block_num_is_the_count_where_block_dim_is_a_text(tmp_path):
    path = database(
        tmp_path / "a.db",
        STRING_IDS=strings("MatMul_1", "24,1,1"),
        TASK=[{"startNs": T, "endNs": T + 1000, "globalTaskId": 7}],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7, "blockDim": 1, "blockNum": 24}],
    )
    assert npuprof_nb.load(path).kernels["block_dim"].tolist() == [24]


@pytest.mark.parametrize("own_connection", [True, False], ids=["that of the launch", "that of the capture"])
def test_the_kernels_of_a_graph_have_its_launch_and_its_step(tmp_path, own_connection):
    """Each of two steps replays one graph. The device lags, and runs both after the second step has begun."""
    tasks = []
    for number in range(2):
        run = {"startNs": T + 1500 + 300 * number, "endNs": T + 1700 + 300 * number, "deviceId": 0, "modelId": 47}
        tasks.append(run | {"globalTaskId": 7, "connectionId": 50 + number if own_connection else 9})
        if not own_connection:
            tasks.append(run | {"globalTaskId": 8 + number, "taskType": 2, "connectionId": 50 + number})
    calls = [{"startNs": T + 1000 * n + 10, "endNs": T + 1000 * n + 20, "connectionId": 50 + n} for n in range(2)]
    path = database(
        tmp_path / "a.db",
        STRING_IDS=strings("MatMul_1", "aclmdlRIExecuteAsync", "MODEL_EXECUTE"),
        TASK=tasks,
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7}],
        CANN_API=[call | {"name": 1, "globalTid": THREAD} for call in calls],
        STEP_TIME=[{"id": n + 1, "startNs": T + 1000 * n, "endNs": T + 1000 * (n + 1)} for n in range(2)],
    )
    profile = npuprof_nb.load(path)
    assert (profile.kernels["step"].tolist(), profile.launches["event"].tolist()) == ([1, 2], [0, 1])
