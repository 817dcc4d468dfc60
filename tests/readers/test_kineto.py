import gzip
import json

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from tests.builders import kineto_file, launched, span

TWO_STEPS = [
    span("user_annotation", "ProfilerStep#4", 0, 100),
    span(
        "cpu_op", "aten::mm", 5, 20, **{"Input Dims": [[32, 8], [8, 4], []], "Input type": ["float", "float", "Scalar"]}
    ),
    *launched("void ns::gemm<float>(int)", 10, 120, 30, correlation=1),
    *launched("Memcpy HtoD", 30, 100, 10, correlation=2, cat="gpu_memcpy"),
    span("user_annotation", "ProfilerStep#5", 100, 100),
    *launched("ncclDevKernel_AllReduce(x)", 110, 160, 50, correlation=3, tid=2),
    *launched("void ns::gemm<half>(int)", 120, 170, 10, correlation=4),
    span("gpu_user_annotation", "ProfilerStep#5", 160, 50, pid=0),
]


def test_kernels_belong_to_the_step_that_launched_them(tmp_path):
    header = {"deviceProperties": [{"id": 0, "name": "Some GPU"}], "distributedInfo": {"rank": 3}}
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", TWO_STEPS, **header))
    assert profile.kernels[["step", "kind", "type"]].to_numpy().tolist() == [
        [4, "copy", "Memcpy HtoD"],
        [4, "compute", "gemm"],
        [5, "communication", "ncclDevKernel_AllReduce"],
        [5, "compute", "gemm"],
    ]
    assert profile.kernels.loc[1, ["input_shapes", "input_dtypes"]].tolist() == ["32,8;8,4;", "float;float;Scalar"]
    split = profile.step_trace[["computing_us", "exposed_communication_us", "overlapped_us", "free_us"]]
    assert split.to_numpy().tolist() == [[30, 0, 0, 10], [10, 40, 10, 0]]
    info = profile.info
    assert (info.format, info.backend, info.device, info.rank, info.steps) == ("kineto", "cuda", "Some GPU", 3, 2)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_times_are_exact_and_the_base_may_follow_the_events(tmp_path, compress):
    events = json.dumps([span("kernel", "k", "TS", 1.5)], indent=1).replace('"TS"', "9007199254740.993")
    text = f'{{"traceEvents": {events}, "other": [{{"a": 1}},{{"a": 2}}], "baseTimeNanoseconds": 1751410836000000000}}'
    (tmp_path / "trace").write_bytes(compress(text.encode()))
    assert npuprof_nb.load(tmp_path / "trace").kernels["start_ns"].tolist() == [1751410836000000000 + 9007199254740993]


def test_the_categories_of_2021(tmp_path):
    events = [
        span("Operator", "ProfilerStep#1", 1621401187223197, 100, tid="24"),
        span("Runtime", "cudaLaunchKernel", 1621401187223200, 5, tid="24", correlation=9),
        span("Kernel", "k", 1621401187223210, 7, tid="stream 7", pid=0, correlation=9),
    ]
    kernels = npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).kernels
    assert [kernels[name][0] for name in ("step", "stream", "start_ns", "duration_us")] == [
        1,
        7,
        1621401187223210000,
        7,
    ]


def test_on_the_cpu_self_time_stands_in_for_kernels(tmp_path):
    events = [
        span("cpu_op", "aten::linear", 0, 100),
        span("cpu_op", "aten::t", 5, 10),
        span("python_function", "a.py(1): f", 18, 70),
        span("cpu_op", "aten::addmm", 20, 60),
        span("cpu_op", "aten::relu", 150, 10),
    ]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    totals = profile.hotspots().set_index("type")["total_us"].to_dict()
    assert totals == {"aten::addmm": 60, "aten::linear": 30, "aten::t": 10, "aten::relu": 10}
    assert profile.step_trace.loc[0, ["computing_us", "free_us"]].tolist() == [110, 50]
    assert "self time stands in" in repr(profile)


def test_host_events_without_device_data_are_not_an_idle_device(tmp_path):
    events = [span("cpu_op", "aten::mm", 0, 10), span("cuda_runtime", "cudaLaunchKernel", 1, 5, correlation=1)]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", events))
    assert "device data is absent" in repr(profile)
    assert "idle" not in repr(profile)
    with pytest.raises(MissingDataError):
        profile.hotspots()


def test_a_trace_without_events(tmp_path):
    assert "No kernel was recorded" in repr(npuprof_nb.load(kineto_file(tmp_path / "t.json", [])))
