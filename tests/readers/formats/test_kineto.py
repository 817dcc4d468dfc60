import gzip
import json

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from tests.builders import cells, kineto_file, launched, span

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


def test_memory_events(tmp_path):
    def mark(ts, size, address, total):
        args = {
            "Bytes": size,
            "Addr": address,
            "Device Type": 1,
            "Device Id": 0,
            "Total Allocated": total,
            "Total Reserved": 99,
        }
        return {"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": ts, "args": args}

    marks = [mark(1, -5, 2**50, 0), mark(6, 8, 2**50, 8), mark(40, -8, 2**50, 0), mark(50, 3, 2**50 + 1, 3)]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", TWO_STEPS + marks))
    assert profile.memory["allocated_bytes"].tolist() == [0, 8, 0, 3]
    assert cells(profile.operator_memory, "name", "size_bytes", "allocated_ns", "released_ns") == [
        [None, 5, None, 1000],
        ["aten::mm", 8, 6000, 40_000],
        [None, 3, 50_000, None],
    ]


def test_host_memory_counts_only_the_captures_own_blocks(tmp_path):
    """PyTorch's total starts with 64 bytes of an earlier capture. The release of the second block goes unrecorded."""
    changes = [(6, 8, "a"), (7, -64, "earlier"), (8, 5, "b"), (9, -8, "a"), (10, 20, "b")]
    marks, total = [], 64
    for ts, size, block in changes:
        total += size
        args = {"Bytes": size, "Addr": ord(block[0]), "Device Type": 0, "Device Id": -1, "Total Allocated": total}
        marks.append({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": ts, "args": args})
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", TWO_STEPS + marks))
    assert profile.memory["allocated_bytes"].tolist() == [8, 8, 13, 5, 20]
    peak = profile.peak_memory()
    assert (cells(peak, "size_bytes", "share"), peak["name"].iloc[-1]) == ([[20, 1.0], [None, None]], "(untracked)")


def test_operators_and_their_stacks_are_derived(tmp_path):
    around = [
        span("python_function", "a.py(1): main", 1, 60),
        span("python_function", "a.py(9): f", 2, 50),
        span("cpu_op", "aten::matmul", 3, 25),
    ]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", TWO_STEPS + around))
    assert cells(profile.operators, "name", "call_stack", "host_self_us", "device_self_us", "device_total_us") == [
        ["aten::matmul", "a.py(9): f\na.py(1): main", 5, 0, 30],
        ["aten::mm", "a.py(9): f\na.py(1): main", 20, 30, 30],
    ]
    assert cells(profile.api_statistic, "name", "count", "total_us") == [["cudaLaunchKernel", 4, 4]]
    assert cells(profile.collectives, "step", "type", "duration_us", "wait_us") == [[5, "allreduce", 50, None]]


def test_without_communication_its_tables_are_empty(tmp_path):
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", TWO_STEPS[:4]))
    assert (len(profile.collectives), len(profile.links)) == (0, 0)
    assert {"transit_us", "size_bytes"} <= set(profile.collectives) & set(profile.links)


def test_a_collective_has_the_size_of_its_message(tmp_path):
    messages = [(10, 10, "Float"), (3, 6, "BFloat16"), (0, 5, "Long"), (7, 7, "Float8_e5m2"), (4, 4, "Unheard")]
    events = [
        span(
            "kernel", "ncclDevKernel_Generic", 10 * number, 5, dtype=dtype, **{"In msg nelems": n, "Out msg nelems": m}
        )
        for number, (n, m, dtype) in enumerate(messages)
    ]
    kernels = npuprof_nb.load(kineto_file(tmp_path / "t.json", events)).kernels
    assert cells(kernels, "size_bytes") == [[40], [6], [40], [7], [None]]


@pytest.mark.parametrize(
    "file", ["code/train.py", "profile.py", "project/torch/layers.py", "/home/a/examples/deepspeed/train.py"]
)
def test_user_code_is_not_taken_for_a_library_by_its_name(tmp_path, file):
    libraries = ["torch/nn/modules/linear.py", "/src/torch/_ops.py", "contextlib.py", "logging/__init__.py"]
    frames = [span("python_function", f"{name}(12): f", n, 100 - 2 * n) for n, name in enumerate([file, *libraries])]
    profile = npuprof_nb.load(kineto_file(tmp_path / "t.json", frames + launched("gemm", 30, 40, 5, correlation=1)))
    assert profile.hotspots(by="source")["source"].tolist() == [f"{file}(12): f"]
