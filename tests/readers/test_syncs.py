"""The table of waits, on drawn timelines. Kernels are told by their names, and times are in microseconds."""

import itertools

import pytest

import npuprof_nb
from tests.builders import EPOCH_US, cells, database, kernel_file, kineto_file, record_file, span, strings

_correlations = itertools.count(1000)


def call(name, ts, dur=2, tid=1, cat="cuda_runtime", correlation=None):
    return span(cat, name, ts, dur, tid, correlation=correlation or next(_correlations))


def task(name, ts, dur, correlation, stream=7, device=0, cat="kernel"):
    return span(cat, name, ts, dur, tid=stream, pid=device, device=device, stream=stream, correlation=correlation)


def kernel(name, launched, ts, dur, stream=7, device=0, tid=1):
    number = next(_correlations)
    return [
        call("cudaLaunchKernel", launched, tid=tid, correlation=number),
        task(name, ts, dur, number, stream, device),
    ]


def copy(call_name, direction, called, call_us, ts, dur):
    number = next(_correlations)
    on_device = task(f"Memcpy {direction}", ts, dur, number, cat="gpu_memcpy")
    return [call(call_name, called, call_us, correlation=number), on_device]


def recorded(name, ts, dur, stream=-1, on_stream=-1, record=-1):
    """A call with its cuda_sync event."""
    number = next(_correlations)
    sync = task("Sync", ts, dur, number, stream, cat="cuda_sync")
    sync["args"] |= {"wait_on_stream": on_stream, "wait_on_cuda_event_record_corr_id": record}
    return [call(name, ts, dur, correlation=number), sync]


def flat(parts):
    return [event for part in parts for event in (part if isinstance(part, list) else [part])]


@pytest.fixture
def drawn(tmp_path):
    return lambda *parts: npuprof_nb.load(kineto_file(tmp_path / "trace.json", flat(parts)))


def waits(profile, *more):
    """For each wait the names of the awaited and of the held kernel, and further columns."""
    syncs, names = profile.syncs, profile.kernels["name"]
    named = syncs.assign(**{column: syncs[column].map(names) for column in ("awaited_kernel", "held_kernel")})
    return cells(named, "awaited_kernel", "held_kernel", *more)


def test_a_row_describes_the_call(drawn):
    profile = drawn(kernel("a", 0, 5, 100), kernel("b", 10, 105, 100), call("cudaStreamSynchronize", 20, 190))
    row = ["host", "cudaStreamSynchronize", "stream", 20_000, 190, 0, None, 7, 2, 1, None, "inferred"]
    assert cells(profile.syncs, *profile.syncs.columns) == [row]


def test_a_wait_that_cost_nothing_keeps_its_kernel(drawn):
    profile = drawn(kernel("a", 0, 5, 10), call("cudaDeviceSynchronize", 500), kernel("later", 510, 515, 10))
    assert waits(profile, "awaited", "awaited_stream") == [["a", None, "device", None]]


def test_the_device_is_done_when_its_last_stream_is(drawn):
    profile = drawn(
        kernel("long", 0, 5, 300, stream=8),
        kernel("short", 10, 15, 10),
        kernel("elsewhere", 14, 19, 900, device=1),
        call("hipDeviceSynchronize", 20, 290),
    )
    assert waits(profile, "device") == [["long", None, 0]]


@pytest.mark.parametrize(
    ("side_us", "sync_us", "awaited"),
    [(900, 90, "main"), (200, 200, "side"), (2, 90, "main")],
    ids=["the other stream runs on", "the other stream ends the wait", "the other stream was done"],
)
def test_the_awaited_stream_is_one_that_was_done(drawn, side_us, sync_us, awaited):
    profile = drawn(
        kernel("main", 0, 5, 100), kernel("side", 10, 15, side_us, stream=8), call("cudaStreamSynchronize", 20, sync_us)
    )
    assert waits(profile) == [[awaited, None]]


def test_of_streams_long_done_the_threads_own_is_awaited(drawn):
    profile = drawn(kernel("side", 0, 5, 100, stream=8), kernel("own", 10, 15, 10), call("cudaStreamSynchronize", 500))
    assert waits(profile) == [["own", None]]


@pytest.mark.parametrize(("late_us", "awaited"), [(4, "a"), (50, None)])
def test_a_kernel_may_end_after_the_call_only_by_the_clocks_error(drawn, late_us, awaited):
    """The kernel starts 5 us after its launch, so the device's clock is ahead by no more than that."""
    profile = drawn(kernel("a", 0, 5, 95 + late_us), call("cudaStreamSynchronize", 20, 80))
    assert waits(profile) == [[awaited, None]]


def test_kernels_without_launches_are_awaited_by_their_times(drawn):
    tasks = [task(name, ts, 50, None) for name, ts in (("a", 0), ("b", 50), ("c", 130))]
    assert waits(drawn(tasks, call("cudaStreamSynchronize", 20, 85))) == [["b", None]]


def test_the_layers_of_a_call_give_one_row(drawn):
    profile = drawn(
        kernel("a", 0, 5, 100),
        span("cpu_op", "aten::_local_scalar_dense", 10, 110),
        call("cudaDeviceSynchronize", 15, 100),
        call("cuStreamSynchronize", 16, 1, cat="cuda_driver"),
        call("cuStreamSynchronize", 18, 95, cat="cuda_driver"),
    )
    assert waits(profile, "name", "awaited", "duration_us") == [["a", None, "cuStreamSynchronize", "device", 95]]


def test_an_event_follows_the_kernels_launched_before_its_record(drawn):
    profile = drawn(
        kernel("before", 0, 5, 10),
        call("cudaEventRecord", 10),
        kernel("after", 20, 25, 10),
        call("cudaEventSynchronize", 100),
    )
    assert waits(profile, "awaited") == [["before", None, "event"]]


@pytest.mark.parametrize(("sync_us", "awaited"), [(2, None), (60, "b")])
def test_an_older_event_is_known_only_if_the_host_was_held_up(drawn, sync_us, awaited):
    kernels = kernel("a", 0, 5, 10) + kernel("b", 10, 15, 90) + kernel("c", 20, 105, 900)
    profile = drawn(kernels, call("cudaEventRecord", 30), call("cudaEventSynchronize", 50, sync_us))
    assert waits(profile) == [[awaited, None]]


@pytest.mark.parametrize(
    ("name", "direction", "call_us", "awaited"),
    [
        ("cudaMemcpyAsync", "DtoH (Device -> Pageable)", 100, ["Memcpy DtoH (Device -> Pageable)"]),
        ("cudaMemcpyAsync", "HtoD (Pageable -> Device)", 5, []),
        ("cudaMemcpyAsync", "DtoH (Device -> Pinned)", 100, []),
        ("cudaMemcpyAsync", "DtoD (Device -> Device)", 100, []),
        ("hipMemcpyWithStream", "DtoD (Device -> Device)", 100, ["Memcpy DtoD (Device -> Device)"]),
        ("cudaMemcpy", "DtoD (Device -> Device)", 5, []),
        ("cudaMemcpy", "HtoD (Pageable -> Device)", 62, ["a"]),
    ],
)
def test_copies_that_block(drawn, name, direction, call_us, awaited):
    profile = drawn(kernel("a", 0, 5, 75), copy(name, direction, 20, call_us, 85, 30))
    assert waits(profile, "awaited") == [[each, None, "copy"] for each in awaited]


def test_freeing_is_a_wait_only_if_it_blocked(drawn):
    profile = drawn(kernel("a", 0, 5, 100), call("cudaFree", 10), call("cudaFree", 20, 90), call("cudaFree", 200))
    assert waits(profile, "duration_us") == [["a", None, 90]]


def test_operators_stand_in_for_calls_that_were_not_recorded(drawn):
    def read(ts, dur):
        return [span("cpu_op", "aten::item", ts, dur + 2), span("cpu_op", "aten::_local_scalar_dense", ts + 1, dur)]

    arithmetic = [span("cpu_op", "aten::mul", 300, 80), *read(305, 60)]
    profile = drawn(task("a", 5, 100, None), read(20, 90), read(200, 3), arithmetic)
    assert waits(profile, "name", "duration_us") == [["a", None, "aten::_local_scalar_dense", 90]]


def test_a_stream_waits_for_what_ended_before_the_threads_next_kernel(drawn):
    profile = drawn(
        kernel("first", 0, 5, 100, stream=8),
        kernel("still_running", 5, 105, 900, stream=8),
        kernel("same_stream", 10, 15, 92),
        call("cudaStreamWaitEvent", 20),
        kernel("other_thread", 22, 27, 80, stream=9, tid=2),
        kernel("held", 30, 108, 10),
    )
    assert waits(profile, "waiter", "stream", "awaited_stream") == [["first", "held", "stream", 7, 8]]


def test_nccls_own_waits_hold_nothing(drawn):
    profile = drawn(
        kernel("gradient", 0, 5, 20),
        call("cudaStreamWaitEvent", 10),
        span("user_annotation", "nccl:all_reduce", 15, 20),
        kernel("ncclKernel_AllReduce", 20, 26, 10, stream=8),
        call("cudaStreamWaitEvent", 30),
        kernel("next", 50, 55, 10),
    )
    assert waits(profile) == [["gradient", "ncclKernel_AllReduce"], [None, None]]


def test_a_wait_that_goes_into_a_graph_is_none(drawn):
    names = ["cudaStreamBeginCapture", "cudaStreamWaitEvent", "cudaStreamEndCapture"]
    calls = [call(name, 10 + 5 * place) for place, name in enumerate(names)]
    assert drawn(kernel("a", 0, 5, 1, stream=8), calls, kernel("b", 50, 55, 1)).syncs.empty


def test_recorded_streams_overrule_the_guess(drawn):
    profile = drawn(
        kernel("marked", 0, 5, 10, stream=8),
        call("cudaEventRecord", 5, correlation=1),
        kernel("after_the_record", 10, 15, 10, stream=8),
        recorded("cudaStreamWaitEvent", 30, 2, stream=9, on_stream=8, record=1),
        kernel("next_launch", 40, 45, 10),
        kernel("held", 50, 55, 10, stream=9),
        recorded("cudaEventQuery", 60, 2, on_stream=8, record=1),
        recorded("cudaEventSynchronize", 70, 2, on_stream=8, record=1),
        recorded("cudaEventSynchronize", 75, 2),
        recorded("cudaStreamSynchronize", 80, 2, stream=7),
    )
    expected = [["marked", "held", 9, 8], ["marked", None, None, 8], [None] * 4, ["next_launch", None, None, 7]]
    assert waits(profile, "stream", "awaited_stream") == expected
    assert set(profile.syncs["source"]) == {"recorded"}


def test_a_stream_without_kernels_passes_a_wait_on(drawn):
    profile = drawn(
        kernel("origin", 0, 5, 100, stream=8),
        call("cudaEventRecord", 5, correlation=1),
        recorded("cudaStreamWaitEvent", 10, 2, stream=9, on_stream=8, record=1),
        call("cudaEventRecord", 15, correlation=2),
        recorded("cudaStreamWaitEvent", 20, 2, stream=7, on_stream=9, record=2),
        kernel("held", 25, 106, 500),
        recorded("cudaStreamSynchronize", 30, 80, stream=9),
    )
    assert waits(profile) == [["origin", None], ["origin", "held"], ["origin", None]]


def test_a_record_that_the_times_contradict_gives_no_kernel(drawn):
    profile = drawn(
        kernel("long", 0, 5, 900, stream=8),
        call("cudaEventRecord", 5, correlation=1),
        recorded("cudaStreamWaitEvent", 10, 2, stream=7, on_stream=8, record=1),
        kernel("early", 20, 25, 10),
    )
    assert waits(profile) == [[None, "early"]]


def test_nsight_joins_a_wait_to_the_latest_record_of_its_event(tmp_path):
    """As in real exports, the waits name the wrong device."""
    names = ["cudaLaunchKernel_v7000", "cudaEventRecord_v3020", "cudaStreamWaitEvent_v3020", "a", "b", "c", "held"]
    process = 5 << 24
    on_gpu = {"globalPid": process, "deviceId": 1, "contextId": 2}

    def ran(number, name, stream, start):
        times = {"start": start * 1000, "end": (start + 5) * 1000}
        return on_gpu | times | {"correlationId": number, "demangledName": names.index(name), "streamId": stream}

    calls = [
        {"start": 10_000 * number, "end": 10_000 * number + 2000, "correlationId": number, "nameId": name}
        for number, name in enumerate([0, 1, 0, 1, 0, 2, 0], 1)
    ]
    wait = {"start": 60_000, "end": 61_000, "correlationId": 6, "streamId": 7, "eventId": 3, "deviceId": 0}
    file = database(
        tmp_path / "report.sqlite",
        StringIds=strings(*names),
        CUPTI_ACTIVITY_KIND_RUNTIME=[row | {"globalTid": process + 1} for row in calls],
        CUPTI_ACTIVITY_KIND_KERNEL=[ran(1, "a", 8, 15), ran(3, "b", 8, 35), ran(5, "c", 8, 55), ran(7, "held", 7, 75)],
        CUPTI_ACTIVITY_KIND_CUDA_EVENT=[on_gpu | {"correlationId": n, "streamId": 8, "eventId": 3} for n in (2, 4)],
        CUPTI_ACTIVITY_KIND_SYNCHRONIZATION=[on_gpu | wait],
    )
    assert waits(npuprof_nb.load(file), "device", "stream", "source") == [["b", "held", 1, 7, "recorded"]]


# Name, type, stream, start, duration and connection. Stream 4 runs the collective.
ASCEND_TASKS = [
    ("first", "AI_CORE", 2, 100, 100, 1),
    ("EVENT_RECORD", "EVENT_RECORD", 2, 200.1, 0.02, 2),
    ("EVENT_WAIT", "EVENT_WAIT", 4, 150, 50.55, 3),
    ("SDMA", "SDMA", 4, 210, 290, 4),
    ("second", "AI_CORE", 2, 220, 30, 5),
    ("EVENT_RECORD", "EVENT_RECORD", 2, 250.1, 0.02, 6),
    ("EVENT_RECORD", "EVENT_RECORD", 4, 500.1, 0.02, 7),
    ("EVENT_WAIT", "EVENT_WAIT", 3, 400, 0.02, 8),
    ("aside", "AI_CORE", 3, 410, 10, 9),
    ("third", "AI_CORE", 2, 260, 30, 10),
    ("EVENT_RECORD", "EVENT_RECORD", 2, 290.1, 0.02, 11),
    ("EVENT_WAIT", "EVENT_WAIT", 2, 291, 209.55, 12),
    ("last", "AI_CORE", 2, 501, 10, 13),
]
COLLECTIVE = "hcom_allReduce__1_0_1"
# The third wait passes at once. The host asked for it after the record that follows `second`, and before the next.
ASCEND_WAITS = [
    ["first", COLLECTIVE, 4, 2, "recorded"],
    [COLLECTIVE, "last", 2, 4, "recorded"],
    ["second", "aside", 3, 2, "inferred"],
]


def ascend_trace(folder, *host):
    def process(pid, name):
        return {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}

    def stamped(name, pid, tid, ts, dur, **args):
        whole, fraction = divmod(round(ts * 1000) + 900, 1000)  # `kernel_file` adds 0.9 us too.
        stamp = f"{EPOCH_US + whole}.{fraction:03}"
        return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": stamp, "dur": dur, "args": args}

    events = [process(1, "Ascend Hardware"), process(2, "HCCL"), process(3, "CANN")]
    for name, task_type, stream, ts, dur, connection in ASCEND_TASKS:
        events.append(stamped(name, 1, stream, ts, dur, connection_id=connection, **{"Task Type": task_type}))
    events.append(stamped(COLLECTIVE, 2, 0, 210, 290, connection_id=4))
    events += [stamped(name, 3, 1, ts, dur, connection_id=connection) for name, ts, dur, connection in host]
    return kineto_file(folder / "trace_view.json", events)


def test_an_ascend_trace_gives_waits_without_host_events(tmp_path):
    profile = npuprof_nb.load(ascend_trace(tmp_path))
    with pytest.raises(npuprof_nb.MissingDataError):
        _ = profile.events
    assert waits(profile, "stream", "awaited_stream", "source") == ASCEND_WAITS
    assert cells(profile.syncs, "name", "duration_us", "event")[0] == ["EVENT_WAIT", 50.55, None]
    assert waits(profile.select(start_us=0, end_us=200)) == [["first", COLLECTIVE]]


def test_ascends_waits_find_kernels_that_name_no_stream(tmp_path):
    ascend_trace(tmp_path, ("AscendCL@aclrtStreamWaitEvent", 50, 5, 12))
    kernels = [(1, name, ts, dur) for name, task_type, _, ts, dur, _ in ASCEND_TASKS if task_type == "AI_CORE"]
    kernel_file(tmp_path / "kernel_details.csv", [*kernels, (1, COLLECTIVE, 210, 290)])
    profile = npuprof_nb.load(tmp_path)
    assert profile.kernels["stream"].isna().all()
    assert waits(profile, "stream", "awaited_stream", "source") == ASCEND_WAITS
    assert cells(profile.syncs, "event") == [[None], [0], [None]]


def test_an_ascend_database_gives_the_same_waits(tmp_path):
    texts = sorted({COLLECTIVE, *(text for row in ASCEND_TASKS for text in row[:2])})

    def times(ts, dur):
        return {"startNs": EPOCH_US * 1000 + round(ts * 1000), "endNs": EPOCH_US * 1000 + round((ts + dur) * 1000)}

    runs, described = [], []
    for name, task_type, stream, ts, dur, number in ASCEND_TASKS:
        ids = {"globalTaskId": number, "taskType": texts.index(task_type)}
        runs.append(times(ts, dur) | ids | {"deviceId": 0, "streamId": stream, "connectionId": number})
        if task_type == "AI_CORE":
            described.append(ids | {"name": texts.index(name)})
    collective = times(210, 290) | {"opName": texts.index(COLLECTIVE), "connectionId": 4}
    tables = {"TASK": runs, "COMPUTE_TASK_INFO": described, "COMMUNICATION_OP": [collective]}
    profile = npuprof_nb.load(database(tmp_path / "msprof_1.db", STRING_IDS=strings(*texts), **tables))
    assert waits(profile, "stream", "awaited_stream", "source") == ASCEND_WAITS


def test_a_profile_without_waits_has_an_empty_table(drawn):
    syncs = drawn(kernel("a", 0, 5, 10)).syncs
    assert (len(syncs), len(syncs.columns)) == (0, 12)


def test_the_cpu_waits_for_no_device(drawn):
    assert drawn(span("cpu_op", "aten::mm", 0, 50), span("cpu_op", "aten::_local_scalar_dense", 60, 50)).syncs.empty


def test_calls_without_kernels_are_listed(drawn):
    assert cells(drawn(call("cudaDeviceSynchronize", 0)).syncs, "awaited", "awaited_kernel") == [["device", None]]


def test_kernels_alone_do_not_tell(tmp_path):
    profile = npuprof_nb.load(kernel_file(tmp_path / "kernel_details.csv", [(1, "a", 0, 10)]))
    with pytest.raises(npuprof_nb.MissingDataError, match=r"holds no waits.*--level L1"):
        _ = profile.syncs


def step(number):
    """A step of 1 ms with a recorded wait of a stream, which no guess would find, and one of the host."""
    at, record = 1000 * number, next(_correlations)
    return flat(
        [
            span("user_annotation", f"ProfilerStep#{number}", at, 1000),
            kernel(f"a{number}", at + 10, at + 15, 100, stream=8),
            call("cudaEventRecord", at + 20, correlation=record),
            kernel(f"b{number}", at + 30, at + 115, 10, stream=8),
            recorded("cudaStreamWaitEvent", at + 40, 2, stream=7, on_stream=8, record=record),
            kernel(f"c{number}", at + 50, at + 130, 100),
            recorded("cudaStreamSynchronize", at + 60, 175, stream=7),
        ]
    )


def waits_of_step(number):
    return [[f"a{number}", f"c{number}"], [f"c{number}", None]]


def assert_calls_fit(profile):
    assert profile.syncs["event"].map(profile.events["start_ns"]).tolist() == profile.syncs["start_ns"].tolist()


def test_a_selection_renumbers_its_waits(drawn, tmp_path):
    selected = drawn(step(1), step(2), step(3)).select(steps=2)
    for profile in (selected, npuprof_nb.load(selected.save(tmp_path / "part.npuprof"))):
        assert waits(profile) == waits_of_step(2)
        assert_calls_fit(profile)


def test_a_selected_device_keeps_its_own_waits(drawn):
    other = [*kernel("d", 1500, 1505, 100, device=1), call("cudaDeviceSynchronize", 1510, 100)]
    profile = drawn(step(1), other)
    assert waits(profile.select(device=0)) == waits_of_step(1)
    assert waits(profile.select(device=1)) == [["d", None]]


@pytest.mark.parametrize("redact", [False, True])
def test_a_saved_file_keeps_what_was_recorded(drawn, tmp_path, redact):
    profile = drawn(step(1), step(2))
    assert npuprof_nb.load(profile.save(tmp_path / "p.npuprof", redact=redact)).syncs.equals(profile.syncs)


def test_the_cache_keeps_what_was_recorded(drawn, tmp_path):
    first = drawn(step(1)).syncs
    assert npuprof_nb.load(tmp_path / "trace.json").syncs.equals(first)


def test_the_trace_for_perfetto_gives_inferred_waits(drawn, tmp_path):
    profile = npuprof_nb.load(drawn(step(1)).to_perfetto(tmp_path / "perfetto.json"))
    assert waits(profile, "source") == [["b1", "c1", "inferred"], ["c1", None, "inferred"]]


def test_sql_knows_the_table(drawn):
    query = "SELECT sum(duration_us) AS waited_us FROM syncs WHERE waiter = 'host'"
    assert cells(drawn(step(1), step(2)).sql(query), "waited_us") == [[350]]


def capture(folder, *windows):
    for number, events in enumerate(windows):
        kineto_file(folder / f"window{number}" / "trace.json", events)
        record_file(folder / f"window{number}", window=number, backend="cuda", first_step=1 + 4 * number)
    return npuprof_nb.load(folder)


def test_each_window_refers_to_its_own_rows(tmp_path):
    profile = capture(tmp_path, step(1), step(5))
    assert waits(profile) == waits_of_step(1) + waits_of_step(5)
    assert_calls_fit(profile)


def test_a_wait_at_a_windows_end_holds_nothing_in_the_next(tmp_path):
    first = [*kernel("a", 1000, 1005, 10, stream=8), call("cudaStreamWaitEvent", 1020)]
    assert waits(capture(tmp_path, first, kernel("b", 5000, 5005, 10))) == [[None, None]]
