"""Each check of the audit, on a healthy profile and on one with its fault, and where the doubt then shows."""

import json
import shutil

import pytest

import npuprof_nb
from npuprof_nb import load
from npuprof_nb.cli import main
from tests.builders import record_file
from tests.runs import EPOCH, GEMM, MS, Trace, ascend, codes, hcom, steady, task, write_csv, write_json
from tests.samples import shared_sample
from tests.views.widgets.test_explorer import screen

OUTPUT = "ASCEND_PROFILER_OUTPUT"


def problems(profile):
    table = profile.audit()
    return dict(table[table["status"].isin(["doubt", "failed"])][["check", "status"]].to_numpy().tolist())


@pytest.mark.parametrize("name", ["transformer", "transformer-l0", "transformer-gpu"])
def test_healthy_profiles_stay_quiet(name):
    profile = shared_sample(name)
    assert (problems(profile), profile.to_dict()["confidence"]) == ({}, "sure")
    assert "doubt" not in repr(profile)


def overrun(trace):
    trace.kernels[14]["dur"] = 50 * MS


def clock_behind(trace):
    for kernel in trace.kernels:
        kernel["ts"] -= 50 * MS


def kernels_lost_everywhere(trace):
    del trace.kernels[::3]


def one_stall(trace):
    for event in trace.events + trace.kernels:
        event["ts"] += 5000 * (event["ts"] > EPOCH + 2000)
        event["dur"] += 5000 * (event["name"] == "ProfilerStep#3")


def unknown_kernels(trace):
    for kernel in trace.kernels:
        kernel["name"] = "zork"


def lazy_second_device(trace):
    for step in range(3):
        trace.launch(GEMM, 1000 * step + 500, 50, device=1)


def recording_a_graph(trace):
    trace.host("cudaStreamBeginCapture", 100, 1, "cuda_runtime")
    trace.host("cudaStreamEndCapture", 2990, 1, "cuda_runtime")
    trace.events = [event for event in trace.events if event["name"] not in ("ProfilerStep#2", "ProfilerStep#3")]
    trace.events[0]["dur"] = 3000
    del trace.kernels[1:]


@pytest.mark.parametrize(
    ("fault", "check", "status"),
    [
        (overrun, "streams", "failed"),
        (clock_behind, "launch_order", "doubt"),
        (kernels_lost_everywhere, "launches", "failed"),
        (recording_a_graph, "launches", "doubt"),
        (one_stall, "steps_alike", "doubt"),
        (lazy_second_device, "steps_alike", "doubt"),
        (unknown_kernels, "categories", "doubt"),
    ],
)
def test_a_fault_of_a_trace(tmp_path, fault, check, status):
    trace = steady()
    assert problems(load(trace.kineto(tmp_path / "healthy.json"))) == {}
    fault(trace)
    profile = load(trace.kineto(tmp_path / "t.json"))
    summary = profile.to_dict()
    assert problems(profile)[check] == status
    assert (summary["confidence"], summary["bound"] is None) == {
        "doubt": ("doubtful", False),
        "failed": ("none", True),
    }[status]


def test_another_clock_gives_the_gaps_no_cause_and_leaves_the_step(tmp_path):
    trace = steady()
    clock_behind(trace)
    profile = load(trace.kineto(tmp_path / "t.json"))
    assert set(profile.gaps()["cause"]) == {"unknown"}
    assert profile.steps["step_us"].tolist() == [1000] * 3


def test_a_kernel_of_another_day_spoils_the_split(tmp_path):
    tasks = [task("MatMulV2", 100 * number, 90, step="") for number in range(9)]
    profile = load(ascend(tmp_path, [*tasks, task("MatMulV2", 3600 * 10**6, 90, step="")]))
    assert (problems(profile), profile.to_dict()["confidence"]) == ({"within_capture": "failed"}, "none")


def test_a_rate_beyond_any_chip(tmp_path):
    """2 x 8192^3 FLOP take 3.7 ms at 295 TFLOP/s, and 10 us at 109,951."""
    shapes = {"inputs": "8192,8192;8192,8192", "outputs": "8192,8192"}
    assert problems(load(ascend(tmp_path / "slow", [task("MatMulV2", 0, 4000, **shapes)]))) == {}
    profile = load(ascend(tmp_path / "fast", [task("MatMulV2", 0, 10, **shapes)]))
    assert problems(profile) == {"rates": "doubt"}
    assert any("109,951 TFLOP/s" in note for note in profile.notes)


def test_exchanges_that_the_vendor_counts_as_computing_are_no_disagreement(tmp_path):
    tasks = [task("GroupedMatmul", 0, 100), task("MoeDistributeCombineV2", 100, 900, "MIX_AIV")]
    profile = load(ascend(tmp_path, tasks, steps={1: (1000, 0, 0)}))
    assert (problems(profile), profile.to_dict()["bound"]) == ({}, "communication")
    assert profile.step_trace["computing_us"].tolist() == [1000]


def test_kernels_that_compute_and_communicate_are_a_doubt(tmp_path):
    assert problems(load(ascend(tmp_path, [task("MatmulAllReduce", 0, 100)]))) == {"categories": "doubt"}


def capture(folder, kernels=12, computing=400, counted=12):
    """Three steps of four kernels of 100 us, with the vendor's two tables of totals."""
    tasks = [task("MatMulV2", 100 * number, 100, step=number // 4) for number in range(kernels)]
    statistic = {"OP Type": "MatMulV2", "Core Type": "AI_CORE", "Count": counted, "Total Time(us)": 100 * counted}
    write_csv(folder / OUTPUT / "op_statistic.csv", [statistic | {"Min Time(us)": 100}])
    return ascend(folder, tasks, steps=computing and dict.fromkeys(range(3), (computing, 0, 0)))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"computing": 800}, {"step_totals": "failed"}),
        ({"computing": 200}, {"step_totals": "failed"}),
        ({"computing": 410}, {"step_totals": "doubt"}),
        ({"kernels": 8}, {"step_totals": "doubt", "kernel_totals": "doubt"}),
        ({"kernels": 10}, {"step_totals": "doubt", "kernel_totals": "doubt"}),
        ({"counted": 6}, {"kernel_totals": "doubt"}),
        ({"counted": 6, "computing": None}, {"kernel_totals": "failed"}),
        ({"counted": 24, "computing": None}, {"kernel_totals": "failed"}),
    ],
)
def test_the_vendors_totals_in_both_directions(tmp_path, changes, expected):
    profile = load(capture(tmp_path, **changes))
    assert problems(profile) == expected
    assert profile.to_dict()["split"]["computing_us"] == 400


@pytest.mark.parametrize(("listed", "status"), [((0, 100), "ok"), ((0,), "doubt"), ((0, 100, 200), "doubt")])
def test_collectives_in_both_directions(tmp_path, listed, status):
    times = {start: {"Start Timestamp(us)": EPOCH + start, "Elapse Time(ms)": 0.05} for start in listed}
    entries = {f"hcom_allReduce__101_{start}_1@1": {"Communication Time Info": times[start]} for start in listed}
    write_json(tmp_path / OUTPUT / "communication.json", {"step1": {"collective": entries}})
    table = load(ascend(tmp_path, [hcom("allReduce", 0, 50), hcom("allReduce", 100, 50)])).audit()
    assert table.set_index("check")["status"]["collectives"] == status


def test_records_of_memory_that_end_early(sample_copy):
    file = sample_copy / OUTPUT / "memory_record.csv"
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[: len(lines) // 4]))
    assert problems(load(sample_copy)) == {"memory": "doubt"}


@pytest.mark.parametrize("name", ["step_trace_time.csv", "op_statistic.csv", "memory_record.csv", "kernel_details.csv"])
def test_a_damaged_file_spoils_only_its_own_table(sample_copy, name):
    (sample_copy / OUTPUT / name).write_text("")
    profile, healthy = load(sample_copy), shared_sample()
    assert problems(profile) == {"files": "doubt"}
    assert [name in note for note in profile.notes if note.code == "file_damaged"] == [True]
    assert not {"not_recorded", "no_kernels", "no_kernel_files"} & set(codes(profile))
    assert npuprof_nb.diff(profile, healthy).to_dict()["ratio"] == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("level", ["L0", "L1"])
def test_a_window_without_its_kernels_is_left_out(tmp_path, level):
    for window in range(2):
        step = 5 * window + 1
        tasks = [task("MatMulV2", 10_000 * window, 400, step=step if level == "L1" else "")]
        folder = ascend(tmp_path / f"window{window}_ascend_pt", tasks, steps={step: (400, 0, 0)})
        record_file(folder, window=window, level=level, first_step=step, steps_us=500)
    (folder / OUTPUT / "kernel_details.csv").unlink()
    profile = load(tmp_path)
    assert (profile.steps["step_us"].tolist(), profile.info.steps) == ([500], 1)
    assert problems(profile) == {"files": "doubt"}


def test_doubt_shows_wherever_the_verdict_does(tmp_path, capsys):
    trace = steady()
    one_stall(trace)
    path = trace.kineto(tmp_path / "t.json")
    profile, healthy = load(path), load(steady().kineto(tmp_path / "healthy.json"))
    doubt = "That is doubtful, since the steps differ."
    assert doubt in " ".join(repr(profile).split())
    assert doubt in profile._repr_html_()
    assert doubt in profile.report(tmp_path / "r.html").read_text()
    assert doubt in screen(profile.explore())
    compared = npuprof_nb.diff(healthy, profile).to_dict()
    assert compared["verdict"].endswith("That is doubtful, since in the baseline the steps differ.")
    assert compared["confidence"] == "doubtful"
    main(["summary", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["confidence"] == "doubtful"
    assert profile.select(steps=[1, 2]).to_dict()["confidence"] == "sure"


def test_damage_stays_with_a_selection_and_its_saved_file(tmp_path):
    selected = load(capture(tmp_path / "run", counted=24, computing=None)).select(steps=1)
    assert selected.to_dict()["confidence"] == "none"
    assert load(selected.save(tmp_path / "s.npuprof")).to_dict()["confidence"] == "none"


def with_exchanges(tmp_path, name):
    """Two devices, on which each step of 1,000 us computes for 100 and then runs this kernel for 800."""
    trace = Trace()
    for step in range(3):
        trace.step(step, 1000 * step, 1000)
        for device in range(2):
            trace.launch(GEMM, 1000 * step + 50, 100, at=1000 * step + 10 * device, device=device)
            trace.launch(name, 1000 * step + 150, 800, at=1000 * step + 100 + 10 * device, device=device)
    return trace.kineto(tmp_path / "t.json")


@pytest.mark.parametrize("narrowed", [{"device": 0}, {"steps": [1, 2]}])
def test_a_part_of_a_healthy_profile_is_healthy(tmp_path, narrowed):
    assert problems(load(with_exchanges(tmp_path, "cross_device_reduce_1stage")).select(**narrowed)) == {}


def test_a_saved_selection_follows_the_users_categories(tmp_path):
    file = load(with_exchanges(tmp_path, "zork")).select(steps=[1, 2]).save(tmp_path / "s.npuprof")
    split = load(file, categories={"zork": "communication"}).to_dict()["split"]
    assert (split["computing_us"], split["exposed_communication_us"], split["free_us"]) == (100, 800, 100)


def test_collectives_without_step_ids_belong_to_the_step_before_them(tmp_path):
    tasks = []
    for step in range(3):
        tasks += [task("MatMulV2", 1000 * step, 400, step=step), hcom("allReduce", 1000 * step + 400, 600, step="")]
    profile = load(ascend(tmp_path, tasks, steps=dict.fromkeys(range(3), (400, 600, 0))))
    assert (profile.steps["exposed_communication_us"].tolist(), problems(profile)) == ([600] * 3, {})


def test_an_iteration_that_lost_its_timeline(real, tmp_path):
    folder = shutil.copytree(real / "ascend/mindspore-2023", tmp_path / "run", ignore=lambda *_: ["msprof_0_2_2.json"])
    assert problems(load(folder))["files"] == "doubt"
