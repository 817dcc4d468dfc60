"""`attach` with an address, against mock servers."""

import asyncio
import base64
import inspect
import os
import pickle
import shutil
import signal
import threading
import traceback

import pytest

import npuprof_nb
from npuprof_nb import CaptureError, OptionError
from npuprof_nb.capture.attach import server_files, server_origins, server_ranks
from tests import runs
from tests.capture.servers import Clock, Plain, Sglang, Vllm, trace, write

NOON = 1_800_000_000.5
BOTH = ["/start_profile", "/stop_profile"]
# In place of torch_npu's parser. It copies a table out of the raw data, and fails where there is none.
PARSER = """
import shutil
def analyse(folder):
    shutil.copytree(f"{folder}/FRAMEWORK/parsed", f"{folder}/ASCEND_PROFILER_OUTPUT")
"""


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(server_files, "sleep", clock.sleep)
    monkeypatch.setattr(server_files, "monotonic", lambda: clock.now)
    return clock


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "traces"


@pytest.fixture
def serve(folder):
    started = []

    def serve(kind=Plain, **members):
        started.append(kind(folder))
        vars(started[-1]).update(members)
        return started[-1]

    yield serve
    for mock in started:
        mock.close()


@pytest.fixture
def capture_of(serve, folder, clock):
    """A function that captures from a server which writes these files, each so many seconds after its stop."""

    def capture_of(*files, **options):
        def stop():
            for seconds, name, content in files:
                clock.after(seconds, write, folder / name, content)

        return npuprof_nb.attach(serve(stop=stop).url, dir=folder).capture(**{"timeout": 30} | options)

    return capture_of


def kernel_us(result):
    if isinstance(result, npuprof_nb.Cluster):
        return {rank: kernel_us(result[rank]) for rank in result}
    return result.kernels["duration_us"].sum()


def shown(error):
    return "".join(traceback.format_exception(type(error.value), error.value, None))


def test_a_plain_server_needs_only_its_two_routes_and_dir_in_either_place(serve, folder, clock, tmp_path):
    mock = serve()
    server = npuprof_nb.attach(mock.url, dir=folder)
    assert (mock.paths, folder.exists()) == ([], False)

    first = server.capture()
    before = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    second = npuprof_nb.attach(f"{mock.url}/v1/").capture(dir=str(folder), seconds=40, name="after <b>")

    assert mock.paths == BOTH * 2
    assert clock.now >= 3 + 40
    assert (kernel_us(first), kernel_us(second), npuprof_nb.last() is second) == (100, 100, True)
    assert {file: file.stat().st_mtime_ns for file in folder.iterdir() if file != second.info.path} == before
    assert not [code for code in runs.codes(second) if code.startswith("server")]
    second.save(tmp_path / "kept.npuprof")
    for profile in (second, pickle.loads(pickle.dumps(second)), npuprof_nb.load(tmp_path / "kept.npuprof")):
        assert (profile.info.name, profile.info.level, profile.info.steps) == ("after <b>", None, None)


def test_the_steps_that_a_trace_marks_are_kept(capture_of, tmp_path):
    content = runs.steady(steps=3).kineto(tmp_path / "made.json").read_bytes()
    profile = capture_of((1, "any name.json", content), (1, "results.json", b'{"requests": 3'))
    assert (profile.info.steps, profile.to_dict()["split"]["computing_us"]) == (3, 600)


def test_vllm_gives_a_cluster_of_its_workers_without_the_front_end(serve, folder):
    mock = serve(Vllm, workers=2)
    server = npuprof_nb.attach(mock.url, dir=folder)
    write(folder / "rank0.1798609350610007872.pt.trace.json.gz", trace(rank=0))
    cluster = server.capture(during=lambda: mock.iterate(4), name="tp2", level="l1")
    assert kernel_us(cluster) == {0: 400, 1: 401}
    assert (list(cluster.ranks["status"]), cluster[1].info.name) == (["ok", "ok"], "tp2")
    assert "server_level" in runs.codes(cluster)


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_a_server_that_counts_steps_ends_the_capture_and_is_ready_for_the_next(kind, serve, folder, clock):
    mock = serve(kind)
    server = npuprof_nb.attach(mock.url, dir=folder)
    clock.after(1, mock.iterate, 10)
    enough = server.capture(steps=3, seconds=100)
    assert (kernel_us(enough), "server_steps" in runs.codes(enough), clock.now < 100) == (300, True, True)
    too_few = server.capture(steps=3, during=lambda: mock.iterate(2))
    assert (kernel_us(too_few), "server_steps_not_followed" in runs.codes(too_few)) == (200, True)
    assert mock.paths == BOTH * 2


def test_a_count_that_the_server_ignores_is_noted(capture_of):
    profile = capture_of((1, "a.trace.json.gz", trace()), steps=5)
    assert (profile.info.steps, "server_steps_not_followed" in runs.codes(profile)) == (None, True)


def test_the_start_speaks_to_both_servers(serve, folder):
    mock = serve()
    npuprof_nb.attach(mock.url, dir=folder).capture()
    assert mock.body == {"output_dir": str(folder), "with_stack": False, "profiler_kwargs": {"with_stack": False}}
    npuprof_nb.attach(mock.url, dir=folder, server_dir="~/inside").capture("L2", 4)
    switches = {"record_shapes": True, "with_stack": True}
    assert mock.body == {"output_dir": "~/inside", "num_steps": 4, **switches} | {
        "max_iterations": 4,
        "profiler_kwargs": switches | {"profile_memory": True},
    }


@pytest.mark.parametrize("name", ["a.pt.trace.json", "a.pt.trace.json.gz"])
def test_a_file_that_pauses_halfway_is_awaited(name, capture_of):
    whole = trace(packed=name.endswith(".gz"))
    profile = capture_of((1, name, b""), (5, name, whole[:-2]), (20, name, whole))
    assert (kernel_us(profile), profile.info.cut_off) == (100, False)
    with pytest.raises(CaptureError, match=r"had not finished writing 'ba\.pt"):
        capture_of((1, f"b{name}", whole[: len(whole) // 2]))


@pytest.mark.parametrize(("delay", "world_size", "ranks"), [(1, 1, None), (8, 2, None), (25, 1, 2)])
def test_a_late_rank_is_awaited(delay, world_size, ranks, folder, clock):
    outputs = server_files.NewOutputs(folder)
    files = [folder / f"id-rank-{rank}.pt.trace.json.gz" for rank in (0, 1)]
    for rank, file in enumerate(files):
        clock.after(1 + rank * delay, write, file, trace(7, rank, world_size))
    assert outputs.wait_for_all(ranks, timeout=100) == files
    assert clock.now < 1 + delay + 3


def test_a_rank_that_never_comes_is_an_error_if_asked_for_and_else_a_note(capture_of):
    with pytest.raises(CaptureError, match="only 1 of 2 ranks"):
        capture_of((1, "a.trace.json.gz", trace(7, 0, 2)), ranks=2)
    assert "server_ranks_missing" in runs.codes(capture_of((1, "b.trace.json.gz", trace(7, 0, 2))))


def test_an_earlier_capture_that_holds_up_the_start_is_not_taken(serve, folder):
    def start():
        write(folder / "host_7.1798609350610007872.pt.trace.json.gz", trace(55))

    profile = npuprof_nb.attach(serve(start=start).url, dir=folder).capture(steps=2)
    assert (kernel_us(profile), "server_steps_not_followed" in runs.codes(profile)) == (100, True)


@pytest.fixture
def timed(serve, folder, clock, monkeypatch):
    """A mock on the test's clock, with a lead. At each stop it writes the next of `plans`, after that one's delay."""
    monkeypatch.setattr(server_origins, "time", lambda: NOON + clock.now)

    def stop():
        for delay, name, content in mock.plans.pop(0)(mock.now()):
            clock.after(delay, write, folder / name, content)

    mock = serve(stop=stop, lead=0, now=lambda: NOON + clock.now + mock.lead)
    return mock


def of_servers(profile):
    return kernel_us(profile), sorted(code for code in runs.codes(profile) if code.startswith("server"))


@pytest.mark.parametrize(
    ("named", "dated", "lead", "remembers", "delay"),
    [
        (True, True, 0, False, 40),
        (True, True, -500, False, 40),
        (True, False, 500, True, 40),
        (False, True, 0, True, 40),
        (True, False, 0, False, 8),
        (False, False, 0, True, 8),
    ],
)
def test_the_late_file_of_a_capture_that_timed_out_is_not_taken(named, dated, lead, remembers, delay, timed, folder):
    def plan(kernel_us, delay):
        def files(now):
            name = f"rank0.{int(now * 1e9) if named else delay:019}.pt.trace.json.gz"
            return [(delay, name, trace(kernel_us, 0, at=now - 1 if dated else None))]

        return files

    timed.lead, timed.plans = lead, [plan(7, 5), plan(3, delay)]
    server = npuprof_nb.attach(timed.url, dir=folder)
    with pytest.raises(CaptureError, match="dir= must be"):
        server.capture(seconds=2, timeout=4)
    if not remembers:  # As in another process
        server_origins._ABANDONED.clear()
    assert of_servers(server.capture(seconds=2, timeout=60)) == (3, ["server_files_left_out"])


def test_only_an_earlier_file_is_an_error_and_a_copy_of_one_at_most_a_note(timed, folder):
    timed.plans = [
        lambda now: [(1, "copy.json.gz", trace(5, at=now - 90_000))],
        lambda now: [(1, f"{now}-TP-0.trace.json.gz", trace(6, at=now - 60))],
        lambda now: [(1, f"{now - 60}-TP-0.trace.json.gz", trace(7, at=now - 60))],
    ]
    server = npuprof_nb.attach(timed.url, dir=folder)
    assert of_servers(server.capture()) == (5, [])
    assert of_servers(server.capture()) == (6, ["server_files_doubtful"])
    with pytest.raises(CaptureError, match="only files whose times are before"):
        server.capture(timeout=5)


def test_two_outputs_of_one_worker_are_never_two_ranks(capture_of):
    files = [(at, f"rank0.{at}.pt.trace.json.gz", trace(at, 0, pid=9)) for at in (1, 2)]
    assert of_servers(capture_of(*files)) == (2, ["server_files_left_out"])


def test_a_rank_in_a_name_implies_those_below_it(capture_of):
    both = capture_of((1, "a-TP-1.trace.json.gz", trace(1)), (8, "a-TP-0.trace.json.gz", trace(2)))
    assert kernel_us(both) == {0: 2, 1: 1}
    assert of_servers(capture_of((1, "b-TP-1.trace.json.gz", trace()))) == (100, ["server_ranks_missing"])


def test_requests_that_would_only_be_sent_later_are_refused_after_the_stop(serve, folder):
    mock, coroutine = serve(), asyncio.sleep(0)
    with pytest.raises(OptionError, match="returned a coroutine"):
        npuprof_nb.attach(mock.url, dir=folder).capture(during=lambda: coroutine)
    assert (mock.paths, inspect.getcoroutinestate(coroutine)) == (BOTH, "CORO_CLOSED")


@pytest.mark.parametrize(
    ("names", "stated", "expected", "codes"),
    [
        (["1.5-TP-10", "1.5-TP-2", "merged-1.5"], [None, None, 0], [10, 2, None], []),
        (["1.5-TP-0-PP-1", "1.5-TP-1-PP-0-EP-1", "1.5-TP-0-PP-0-EP-0"], [2, 1, 0], [2, 1, 0], []),
        (["1.5-TP-0-DP-1", "1.5-TP-1-DP-0", "1.5-TP-0-DP-0"], [0, 1, 0], [2, 1, 0], ["ranks_numbered"]),
        (["1.5-TP-0-EXTEND", "1.5-TP-0-DECODE", "1.5-TP-1-DECODE"], [0, 0, 1], [None, 0, 1], ["server_stages"]),
        (["dp1_pp0_tp0_dcp0_ep1_rank0.5.pt", "dp0_pp0_tp0_dcp0_ep0_rank0.6.pt"], [1, 0], [1, 0], []),
        (["rank0.5.pt", "rank0.6.pt"], [0, 0], [0, 1], ["ranks_numbered"]),
    ],
)
def test_each_file_gets_its_rank_or_is_left_out(names, stated, expected, codes, folder):
    outputs, notes = server_files.NewOutputs(folder), []
    files = [folder / f"{name}.trace.json.gz" for name in names]
    for pid, (file, rank) in enumerate(zip(files, stated, strict=True)):
        write(file, trace(rank=rank, pid=pid))
    places = server_ranks.located(server_ranks.of_one_stage(outputs.found(), notes.append), notes.append)
    found = {place.path: place.rank for place in places}
    assert ([found.get(file) for file in files], [note.code for note in notes]) == (expected, codes)


def test_replicas_keep_the_ranks_that_they_were_given(capture_of):
    cluster = capture_of(*((1, f"1.5-TP-0-DP-{n}.trace.json.gz", trace(10 + n, rank=0)) for n in (0, 1)))
    assert (cluster[1].info.rank, kernel_us(cluster[1]), "ranks_numbered" in runs.codes(cluster)) == (1, 11, True)


def test_nothing_recorded_is_an_error_that_says_why(capture_of):
    with pytest.raises(CaptureError, match=r"traces does not exist\. dir= must be"):
        capture_of()
    with pytest.raises(CaptureError, match="has no new trace of a rank"):
        capture_of((1, "host_6.async_llm.1.pt.trace.json.gz", trace()))
    for names in ("a", "bc"):
        with pytest.raises(CaptureError, match=r"no request.*during="):
            capture_of(*((1, f"{name}.trace.json.gz", trace(0)) for name in names))


def test_raw_ascend_captures_are_parsed_once_closed_and_earlier_ones_left(serve, folder, clock, tmp_path, monkeypatch):
    captures = []

    def start():  # torch_npu makes its folder now, and writes profiler_info last.
        captures[:] = [folder / f"rank{rank}_9_2026010112000000{len(mock.paths)}_ascend_pt" for rank in (0, 1)]
        for rank, capture in enumerate(captures):
            runs.write_csv(capture / "FRAMEWORK/parsed/kernel_details.csv", [runs.task("MatMul", 0, 50 + rank)])

    def stop():
        for rank, capture in enumerate(captures):
            clock.after(15 * rank, runs.write_json, capture / f"profiler_info_{rank}.json", {"rank_id": rank})

    mock = serve(start=start, stop=stop)
    server = npuprof_nb.attach(mock.url, dir=folder)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CaptureError, match=r"its data is raw.*CANN.*npuprof parse") as error:
        server.capture()
    unparsed = list(captures)
    assert all(str(capture) in str(error.value) for capture in unparsed)

    (tmp_path / "msprof").touch(0o755)
    write(tmp_path / "site/torch_npu/__init__.py", b"")
    write(tmp_path / "site/torch_npu/profiler/profiler.py", PARSER.encode())
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    cluster = server.capture(during=lambda: shutil.rmtree(captures[0] / "FRAMEWORK/parsed"))
    assert (list(cluster.ranks["status"]), kernel_us(cluster)) == (["unparsed", "ok"], {1: 51})
    assert not any((capture / "ASCEND_PROFILER_OUTPUT").exists() for capture in unparsed)


def test_the_stop_is_sent_whatever_ends_the_capture(serve, folder, clock, capsys):
    mock = serve(Vllm)
    server = npuprof_nb.attach(mock.url, dir=folder)
    with pytest.raises(ZeroDivisionError):
        server.capture(during=lambda: 1 / 0)
    clock.after(1, signal.default_int_handler, signal.SIGINT, None)
    with pytest.raises(KeyboardInterrupt):
        server.capture()
    assert (mock.paths, mock.in_session) == (BOTH * 2, False)
    assert str(folder) in capsys.readouterr().err

    mock.start = lambda: b"no HTTP"  # It may have started all the same.
    with pytest.raises(CaptureError, match="gave no HTTP answer to /start_profile"):
        server.capture()
    assert mock.paths == BOTH * 3


def test_a_stop_that_fails_says_where_the_files_go(serve, folder, capsys):
    mock = serve(stop=lambda: (500, "disk full"))
    server = npuprof_nb.attach(mock.url, dir=folder)
    with pytest.raises(CaptureError, match=r"status 500: 'disk full'.*may still be recording.*traces"):
        server.capture(steps=1)
    with pytest.raises(ZeroDivisionError):
        server.capture(during=lambda: 1 / 0)
    assert "may still be recording" in capsys.readouterr().err


def test_a_server_that_is_silent_or_gone(serve, folder):
    released = threading.Event()
    mock = serve(start=lambda: released.wait() and None)
    server = npuprof_nb.attach(mock.url, dir=folder)
    try:
        with pytest.raises(CaptureError, match=r"did not answer /start_profile within 0\.1 s"):
            server.capture(timeout=0.1)
    finally:
        released.set()
    mock.close()
    with pytest.raises(CaptureError, match="cannot be reached: Connection refused"):
        server.capture()


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        (404, "--profiler-config.*VLLM_TORCH_PROFILER_DIR"),
        (401, "api_key="),
        (409, "recording already"),
        (500, "log"),
        (307, "redirect, which is never followed"),
    ],
)
def test_a_refused_start_is_explained_and_no_other_request_follows(status, remedy, serve, folder):
    mock = serve(start=lambda: (status, "bad\x1b[2J\nkey sk-123 " + "x" * 5000))
    with pytest.raises(CaptureError, match=f"status {status}: 'bad.*{remedy}") as error:
        npuprof_nb.attach(mock.url, dir=folder, api_key="sk-123").capture()
    assert (mock.paths, mock.authorizations) == (["/start_profile"], ["Bearer sk-123"])
    text = str(error.value)
    assert (text.isprintable(), len(text) < 1000, "sk-123" in text) == (True, True, False)


def test_no_proxy_is_used_and_credentials_go_only_into_the_header(serve, folder, monkeypatch):
    mock, proxy = serve(), serve()
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, proxy.url)
    server = npuprof_nb.attach(mock.url.replace("//", "//ann:hush%2Fhush@") + "/llm", dir=folder)
    profile = server.capture()
    assert (mock.paths, proxy.paths) == (["/llm/start_profile", "/llm/stop_profile"], [])
    assert mock.authorizations == ["Basic " + base64.b64encode(b"ann:hush/hush").decode()] * 2

    mock.start = lambda: (403, "hush/hush is wrong")
    with pytest.raises(CaptureError) as error:
        server.capture()
    assert repr(server) == f"attach('{mock.url}/llm', dir={str(folder)!r})"
    assert "hush" not in shown(error) + str(profile.to_dict())


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:hush/x@127.0.0.1:1",
        "http://ann:12/hush@127.0.0.1:1",
        "http://127.0.0.1:1?key=hush",
        "http://ann:hush@127.0.0.1:99999",
        "http://ann:hush@127.0.0.1:1/a b",
        "http://ann:hush@",
        "http:/ann:hush@127.0.0.1:1",
        "grpc://ann:hush@127.0.0.1:1",
        "ann:hush@127.0.0.1:1",
    ],
)
def test_a_doubtful_address_is_refused_without_being_shown(url):
    with pytest.raises(OptionError, match="http://") as error:
        npuprof_nb.attach(url)
    assert "hush" not in shown(error)


def test_bad_arguments_are_refused_before_any_request(serve, folder, tmp_path):
    async def asynchronous():
        pass

    mock = serve()
    (tmp_path / "profiler_config.json").write_text("{}")
    for options in (
        {"steps": 0},
        {"level": "L9"},
        {"seconds": float("nan")},
        {"timeout": 0},
        {"ranks": [0, 1]},
        {"name": "two\nlines"},
        {"during": "a reply"},
        {"during": asynchronous},
        {"during": print, "seconds": 1},
        {"modules": True},
        {"dir": None},
        {"dir": tmp_path / "profiler_config.json"},
    ):
        with pytest.raises(OptionError, match=next(iter(options))):
            npuprof_nb.attach(mock.url).capture(**{"dir": folder} | options)
    with pytest.raises(OptionError, match="api_key") as error:
        npuprof_nb.attach(mock.url, api_key="hush\n")
    assert ("hush" in shown(error), mock.paths) == (False, [])
    with pytest.raises(OptionError, match="give dir= to capture"):
        npuprof_nb.attach(tmp_path, dir=folder)
    assert repr(npuprof_nb.attach(config_dir=tmp_path)) == f"attach({str(tmp_path)!r})"
