import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from tests.analysis.host.traces import AUTOGRAD, OTHER, Trace, training
from tests.analysis.scenes import Scene
from tests.builders import cells, database, kineto_file, span, strings


def times(profile):
    return {name: rest for name, *rest in cells(profile.ranges(), "name", "calls", "host_us", "device_us", "free_us")}


def test_a_host_that_runs_ahead_autograd_and_overlapping_streams(tmp_path):
    assert list(times(training().load(tmp_path)).items()) == [
        ("backward", [3, 180, 3 * 550, 0]),
        ("forward", [3, 120, 3 * 240, 3 * (50 + 10)]),
        ("load", [3, 300, 0, 300]),
    ]


def test_nested_and_recursive_ranges_count_nothing_twice(tmp_path):
    trace = Trace().range("walk", 0, 100).range("walk", 10, 60).range("leaf", 20, 30)
    trace.launch(5, (10, 15)).launch(22, (30, 50)).launch(70, (80, 90))
    assert times(trace.load(tmp_path)) == {"walk": [2, 100, 35, 65], "leaf": [1, 10, 20, 10]}


def test_another_thread_of_the_program_keeps_its_own_kernels(tmp_path):
    trace = Trace().range("compute", 0, 100).range("prefetch", 0, 100, OTHER)
    trace.launch(10, (20, 30)).launch(20, (30, 40)).launch(30, (50, 53), thread=OTHER, stream=8)
    trace.launch(40, (60, 65), thread=AUTOGRAD)
    found = times(trace.load(tmp_path))
    assert (found["compute"][2], found["prefetch"][2]) == (25, 3)


def test_a_graph_counts_where_it_was_launched_and_a_copy_is_free_time(tmp_path):
    trace = Trace().range("replay", 0, 10).range("fetch", 10, 200)
    trace.launch(2, (20, 50), (52, 100), call="cudaGraphLaunch").launch(12, (100, 150), cat="gpu_memcpy")
    assert times(trace.load(tmp_path)) == {"replay": [1, 10, 78, 22], "fetch": [1, 190, 0, 100]}


def test_the_time_of_two_devices_adds_up(tmp_path):
    trace = Trace().range("both", 0, 100).launch(10, (20, 50)).launch(20, (30, 70), device=1)
    assert times(trace.load(tmp_path)) == {"both": [1, 100, 70, 130]}


def test_what_cannot_be_known_is_na(tmp_path):
    def outer():
        return Trace().range("outer", 1000, 1100).launch(1010, (1020, 1030))

    unlinked = outer()
    unlinked.events.append(span("kernel", "k", 1040, 50, tid=7, pid=0, device=0, stream=7, correlation=99))
    assert times(unlinked.load(tmp_path / "unlinked")) == {"outer": [1, 100, None, None]}
    other_clock = Trace().range("outer", 1000, 1100).launch(1010, (20, 30))
    assert times(other_clock.load(tmp_path / "clock")) == {"outer": [1, 100, 10, None]}
    behind_unrecorded_work = outer().launch(1020, (90_000, 90_010))
    assert times(behind_unrecorded_work.load(tmp_path / "queued")) == {"outer": [1, 100, 20, None]}


def test_the_frameworks_ranges_are_left_out_and_an_engines_come_last(tmp_path):
    trace = Trace().launch(10, (20, 30))
    for name in ("Optimizer.step#SGD.step", "nccl:all_reduce", "DistributedDataParallel.forward", "FSDP::pre_forward"):
        trace.range(name, 0, 50)
    with pytest.raises(MissingDataError, match="record_function"):
        trace.load(tmp_path / "none").ranges()
    trace.range("step[DECODE bs=2]", 0, 100).range("mine", 5, 15)
    assert list(times(trace.load(tmp_path))) == ["mine", "step[DECODE bs=2]"]


def test_on_the_cpu_device_time_is_that_in_operators(tmp_path):
    events = [
        span("user_annotation", "block", 0, 100),
        span("cpu_op", "aten::linear", 10, 50),
        span("cpu_op", "aten::addmm", 20, 30),
        span("cpu_op", "aten::relu", 70, 10),
        span("cpu_op", "aten::sum", 110, 10),
    ]
    assert times(npuprof_nb.load(kineto_file(tmp_path / "cpu.json", events))) == {"block": [1, 100, 60, 40]}


def test_torch_npu_lists_record_function_among_the_operators():
    scene = Scene().run("MatMulV2 Add").host("forward", 9990, 110, "operator").host("load", 9900, 50, "operator")
    scene.host("MyFunction", 9991, 8, "operator", input_shapes="4,8").host("wait_event", 9960, 1, "operator")
    scene.host("Conv2D", 9995.2, 0.5, "operator").run("my_triton", operator="my_triton")
    scene.host("my::named", 9970, 5, "operator", call_stack="torch/autograd/profiler.py(631): __enter__\na.py(1): f")
    found = times(scene.profile())
    assert {name: row[2] for name, row in found.items()} == {"forward": 200, "load": 0, "my::named": 0}


def test_an_mstx_range_on_a_stream_is_recorded_late_on_the_queues_thread():
    def scene():
        made = Scene().host("mstx_range_start_op", 9980, 2, "operator").run("A", length=10)
        made.host("mstx_range_end_op", 10_000, 2, "operator").run("B", length=20)
        return made.host("first", 9999, 9, "range", thread=2)

    assert times(scene().profile())["first"][:3] == [1, 22, 10]
    assert times(scene().profile().select(range="first"))["first"][:3] == [1, 22, 10]
    assert times(scene().host("second", 9999.5, 1, "range", thread=2).profile())["first"][2] is None


def test_mstx_in_a_database_without_marks_and_modules(tmp_path):
    t, thread = 1736410576000000000, 100 << 32 | 100
    path = database(
        tmp_path / "msprof_1.db",
        STRING_IDS=strings("MatMul_1", "launch", "Linear", "Module", "mine", "mark", '{"streamId": "3"}'),
        TASK=[{"startNs": t + 9000, "endNs": t + 24_000, "deviceId": 3, "connectionId": 50, "globalTaskId": 7}],
        COMPUTE_TASK_INFO=[{"name": 0, "globalTaskId": 7}],
        CANN_API=[{"startNs": t + 2000, "endNs": t + 3000, "globalTid": thread + 1, "connectionId": 50, "name": 1}],
        MSTX_EVENTS=[
            {"startNs": t, "endNs": t + 5000, "message": 4, "globalTid": thread},
            {"startNs": t + 1000, "endNs": t + 4000, "message": 2, "globalTid": thread, "domainId": 3},
            {"startNs": t + 100, "message": 5, "globalTid": thread},
            {"startNs": t + 200, "endNs": t + 300, "message": 6, "globalTid": thread},
        ],
    )
    assert times(npuprof_nb.load(path)) == {"mine": [1, 5, 15, 9]}


def test_nvtx_with_a_thread_that_launches_the_backward_pass(tmp_path):
    main = (100 << 24) + 100

    def during(start_us, end_us, **more):
        return {"start": 1000 * start_us, "end": 1000 * end_us} | more

    kernel = {"deviceId": 0, "streamId": 7, "shortName": 0, "globalPid": 100 << 24}
    path = database(
        tmp_path / "report.sqlite",
        StringIds=strings("k", "cudaLaunchKernel"),
        CUPTI_ACTIVITY_KIND_KERNEL=[
            during(20, 50, correlationId=1, **kernel),
            during(120, 190, correlationId=2, **kernel),
        ],
        CUPTI_ACTIVITY_KIND_RUNTIME=[
            during(10, 11, correlationId=1, nameId=1, globalTid=main),
            during(110, 111, correlationId=2, nameId=1, globalTid=main + 1),
        ],
        NVTX_EVENTS=[
            during(0, 100, text="Forward", eventType=59, globalTid=main),
            during(100, 200, text="backward", eventType=59, globalTid=main),
            during(0, 200, text="reading", eventType=60, globalTid=main + 2),
        ],
    )
    found = times(npuprof_nb.load(path))
    assert found == {"Forward": [1, 100, 30, 70], "backward": [1, 100, 70, 30], "reading": [1, 200, 0, 100]}


def test_real_ascend_operators_are_not_taken_for_ranges(real_profile):
    for name, rank in (("alexnet-text-level0", 0), ("alexnet-db-level1", 0), ("trace-2024", None), ("mlp-cann9", None)):
        with pytest.raises(MissingDataError, match="no ranges of your own"):
            real_profile(f"ascend/{name}", rank=rank).ranges()


def test_a_real_step_has_all_of_its_kernels(real_profile):
    ranges = real_profile("kineto/serving/vllm-piecewise.json.gz").ranges()
    assert ranges["device_us"].tolist() == pytest.approx([156_008.506], abs=1)
