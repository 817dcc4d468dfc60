"""Every task of the device in a file is a kernel, or is counted under a reason."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.builders import cells, database, kineto_file, launched, span, strings
from tests.readers.formats.sources import COLLECTIVES_TRACK, HCCL, ascend_trace, left_out, on_hardware, source

HOST_CATEGORIES = {"cpu_op", "user_annotation", "python_function", "cuda_runtime", "cuda_driver", "Trace"}


def assert_accounts_for(opened, durations_us):
    kernels, others = opened.table("kernels"), opened.table("left_out")
    assert len(kernels) + others["count"].sum() == len(durations_us)
    assert kernels["duration_us"].sum() + others["total_us"].sum() == pytest.approx(sum(durations_us), abs=0.1)
    assert set(others["effect"]) == {"none"}


def query(path, sql):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as connection:
        return [value for (value,) in connection.execute(sql)]


def ascend_device_durations(file):
    events = json.loads(file.read_text())
    names = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    return [
        each["dur"] for each in events if each["ph"] == "X" and names.get(each["pid"]) in ("Ascend Hardware", "HCCL")
    ]


@pytest.mark.parametrize("name", ["alexnet-forward-a100", "compiled-mm-mi300"])
def test_a_real_kineto_trace_is_accounted_for(real, name):
    file = real / "kineto" / f"{name}.json.gz"
    events = json.loads(gzip.decompress(file.read_bytes()))["traceEvents"]
    durations = [event["dur"] for event in events if event["ph"] == "X" and event["cat"] not in HOST_CATEGORIES]
    assert_accounts_for(source(file), durations)


@pytest.mark.parametrize("pattern", ["trace-2024/*.json", "alexnet-text-level1/rank0*/*/trace_view.json"])
def test_a_real_ascend_trace_is_accounted_for(real, tmp_path, pattern):
    file = shutil.copyfile(next((real / "ascend").glob(pattern)), tmp_path / "alone.json")
    assert_accounts_for(source(file), ascend_device_durations(file))


def test_real_iterations_are_accounted_for(real):
    folder = real / "ascend/mindspore-2023"
    durations = [each for file in folder.rglob("msprof_*.json") for each in ascend_device_durations(file)]
    assert_accounts_for(source(folder), durations)


def test_a_real_ascend_database_is_accounted_for(real):
    file = next(real.glob("ascend/alexnet-db-level1/rank0*/*/ascend*.db"))
    sql = "SELECT (endNs - startNs) / 1e3 FROM"
    assert_accounts_for(source(file), query(file, f"{sql} TASK UNION ALL {sql} COMMUNICATION_OP"))


def test_a_real_nsight_export_is_accounted_for(real):
    file = real / "nsys/fsdp-2gpu-h100.sqlite"
    kinds = ("KERNEL", "MEMCPY", "MEMSET", "SYNCHRONIZATION")
    sql = " UNION ALL ".join(f'SELECT ("end" - start) / 1e3 FROM CUPTI_ACTIVITY_KIND_{kind}' for kind in kinds)
    assert_accounts_for(source(file, rank=1), query(file, sql))


def test_unknown_and_untimed_tasks_of_a_gpu_are_lost(tmp_path):
    events = [
        *launched("gemm", 0, 10, 5, correlation=1),
        span("gpu_hologram", "new", 20, 7, pid=0),
        span("kernel", "never ended", 30, None, pid=0) | {"ph": "B"},
        span("cuda_sync", "Stream Sync", 40, 2, pid=0),
        span("a host's own", "gc", 0, 9),
    ]
    table = source(kineto_file(tmp_path / "t.json", events)).table("left_out").sort_values(["effect", "total_us"])
    assert cells(table, "effect", "count", "total_us") == [["lost", 1, 7], ["lost", 1, None], ["none", 1, 2]]


def test_the_tasks_of_an_ascend_trace(tmp_path):
    spans = [
        on_hardware("Cast_1", 0, 10, "Other"),
        on_hardware("MEMCPY_ASYNC", 10, 1, "Other"),
        on_hardware("EVENT WAIT", 11, 1, "EVENT WAIT SQE"),
        span(None, "hcom_allReduce__1_0_1", 20, 50, pid=HCCL, tid=COLLECTIVES_TRACK),
        span(None, "allreduceAicpuKernel_1_0_1", 21, 40, pid=HCCL, tid=COLLECTIVES_TRACK),
        on_hardware("hcom_allReduce__1_0_1", 20, 50),
        on_hardware("REDUCE_ASYNC_V2", 30, 5, "REDUCE_ASYNC_V2"),
        on_hardware("REDUCE_ASYNC_V2", 900, 5, "REDUCE_ASYNC_V2"),
        on_hardware("Warp", 950, 30, "QUANTUM_CORE"),
    ]
    opened = source(ascend_trace(tmp_path / "t.json", spans))
    assert cells(opened.table("kernels"), "kind", "duration_us") == [["compute", 10], ["communication", 50]]
    assert left_out(opened) == {"none": 5, "lost": 2}


def test_the_tasks_of_an_ascend_database(tmp_path):
    def run(number, task_type, start, task_id):
        times = {"startNs": start, "endNs": start + 1000}
        return times | {"globalTaskId": number, "taskType": task_type, "deviceId": 0, "streamId": 2, "taskId": task_id}

    path = database(
        tmp_path / "a.db",
        STRING_IDS=strings("MatMul_1", "KERNEL_AICORE", "EVENT_WAIT", "QUANTUM"),
        TASK=[run(1, 1, 1100, 5), run(2, 1, 1000, 5), run(3, 1, 5000, 6), run(4, 2, 7000, 7), run(5, 3, 9000, 8)],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 1}],
    )
    assert left_out(source(path)) == {"none": 2, "lost": 2}


def test_the_tasks_of_an_nsight_export(tmp_path):
    task = {"start": 10, "end": 20, "deviceId": 0, "streamId": 7, "globalPid": 1 << 24, "demangledName": 0}
    path = database(
        tmp_path / "a.sqlite",
        StringIds=strings("gemm"),
        CUPTI_ACTIVITY_KIND_KERNEL=[task, task | {"globalPid": None}, task | {"start": 0, "end": 0}],
        CUPTI_ACTIVITY_KIND_CDP_KERNEL=[task],
    )
    opened = source(path)
    assert (len(opened.table("kernels")), left_out(opened)) == (1, {"lost": 3})
