"""`record` over the real torch.profiler, on the CPU."""

import signal
import time

import pytest
import torch

import npuprof_nb
from npuprof_nb import CaptureError, Schedule
from npuprof_nb.capture.backends.cuda import CudaBackend
from npuprof_nb.model.options import CaptureOptions

X = torch.ones(8, 8)


def loop(recorder, iterations, after=lambda: None):
    """Iteration n multiplies n + 1 times, so that the calls show which steps were recorded."""
    with recorder as prof:
        for number in range(iterations):
            for _ in range(number + 1):
                torch.mm(X, X)
            prof.step()
        after()
    return prof.result


def products(profile):
    return profile.kernels.query("name == 'aten::mm'").groupby("step").size().to_dict()


@pytest.mark.parametrize(
    ("schedule", "steps"),
    [
        (Schedule(), [1]),
        (Schedule(skip_first=2, wait=1, active=3), [4, 5, 6]),
        (Schedule(active=2, repeat=2), [1, 2, 4, 5]),
        (Schedule(warmup=0, active=4, repeat=0), [0, 1, 2, 3, 4, 5, 6, 7]),
        (None, [0, 1, 2, 3, 4, 5, 6, 7]),
    ],
)
def test_the_scheduled_steps_are_recorded(record, tmp_path, schedule, steps):
    profile = loop(record(schedule=schedule), 8)
    assert products(profile) == {step: step + 1 for step in steps}
    assert profile.info.steps == len(steps)
    assert npuprof_nb.last() is profile
    assert repr(npuprof_nb.load(tmp_path)) == repr(profile)


def test_self_times_are_those_that_torch_reports(record):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
    with record() as prof:
        model(X).sum().backward()
    theirs = {row.key: row.self_cpu_time_total for row in prof._recording.session._backend.profiler.key_averages()}
    del theirs["ProfilerStep*"]
    assert prof.result.hotspots().set_index("type")["total_us"].to_dict() == pytest.approx(theirs, abs=0.05)
    assert prof.result.info.steps is None


@pytest.mark.parametrize(
    ("level", "absent"), [("L0", ["shapes", "call stacks, memory"]), ("L1", ["call stacks, memory"]), ("L2", [])]
)
def test_levels(record, level, absent):
    profile = loop(record(level=level, schedule=Schedule()), 2)
    assert profile.info.level == level
    assert [note.split(": ")[1].split(".")[0] for note in profile.notes if note.startswith("Not in")] == absent


@pytest.mark.parametrize("iterations", [0, 3, 5])
def test_a_loop_that_is_too_short_says_how_many_steps_ran_and_were_needed(record, tmp_path, iterations):
    with pytest.raises(CaptureError, match=f"ran {iterations} steps, and the schedule needs 8"):
        loop(record(schedule=Schedule(skip_first=5, active=2)), iterations)
    assert list(tmp_path.iterdir()) == []


def test_a_loop_that_ends_as_the_window_opens_is_too_short(record, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 0.0)  # However slow the machine, nothing follows the loop.
    with pytest.raises(CaptureError, match="ran 1 step, and the schedule needs 2"):
        loop(record(schedule=Schedule()), 1)


def test_a_last_iteration_without_its_step_is_kept(record):
    profile = loop(record(schedule=Schedule()), 1, after=lambda: (torch.add(X, X), time.sleep(0.01)))
    assert (profile.info.steps, profile.kernels["name"].tolist()) == (None, ["aten::add"])


def test_a_loop_that_ends_in_the_window_gives_what_there_is(record):
    profile = loop(record(schedule=Schedule(active=5)), 3, after=lambda: torch.add(X, X))
    assert (products(profile), profile.info.steps) == ({1: 2, 2: 3}, 2)
    assert "after 3 steps of the 6 that the schedule needs: 2 of 5" in profile.notes[0]
    assert "aten::add" not in [spot["type"] for spot in profile.to_dict()["hotspots"]]


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_an_error_passes_through_and_leaves_what_was_recorded(record, kind):
    def fail():
        raise kind

    recorder = record(schedule=Schedule(active=5))
    with pytest.raises(kind):
        loop(recorder, 3, after=fail)
    assert products(recorder.result) == {1: 2, 2: 3}
    assert not torch.autograd._profiler_enabled()


def test_the_users_error_is_not_replaced_by_the_schedules(record, capsys):
    with pytest.raises(ZeroDivisionError):
        loop(record(schedule=Schedule(skip_first=9)), 1, after=lambda: 1 / 0)
    assert "Nothing was recorded" in capsys.readouterr().err


def test_an_interrupt_while_the_profiler_stops_waits_for_it(record, tmp_path, monkeypatch):
    export = torch.profiler.profile.export_chrome_trace

    def interrupted(self, path):
        signal.raise_signal(signal.SIGINT)
        export(self, path)

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        loop(record(), 2)
    assert products(npuprof_nb.load(tmp_path)) == {0: 1, 1: 2}


def test_a_profiler_that_writes_nothing_is_an_error_that_quotes_its_log(record, monkeypatch):
    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", lambda *_: print("[ERROR] disk on fire"))
    with pytest.raises(CaptureError, match=r"(?s)wrote 0 of 1.*disk on fire"):
        loop(record(), 1)


def test_each_capture_gets_a_folder(record):
    assert loop(record(), 1).info.path != loop(record(), 1).info.path


def test_nesting_is_refused_and_spares_the_outer_capture(record):
    def nest():
        with pytest.raises(CaptureError, match="nested"):
            loop(record(), 1)

    assert products(loop(record(), 1, after=nest)) == {0: 1}
    with torch.profiler.profile(), pytest.raises(CaptureError, match="already running"):
        loop(record(), 1)


@pytest.mark.parametrize("other", [torch.profiler.profile, torch.autograd.profiler.profile])
def test_another_profiler_is_refused_during_a_capture_and_works_after_it(record, other):
    def use():
        with other():
            torch.mm(X, X)

    with pytest.raises(CaptureError, match="Another profiler"):
        loop(record(), 1, after=use)
    use()


def test_an_unusable_folder_is_refused_before_the_block(record, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CaptureError, match="--dir"), record(dir=tmp_path / "file" / "runs"):
        pytest.fail("the block ran")


@pytest.mark.parametrize("backend", ["npu", "cuda"])
def test_an_absent_backend_is_an_error(record, backend):
    if hasattr(torch, backend) and getattr(torch, backend).is_available():
        pytest.skip(f"{backend} is present")
    with pytest.raises(CaptureError, match=f"{backend} backend was asked for"), record(backend=backend):
        pytest.fail("the block ran")


def test_the_result_waits_for_the_end(record):
    with record() as prof, pytest.raises(CaptureError, match="has not ended"):
        _ = prof.result


@pytest.mark.parametrize(("level", "expected"), [("L0", ["CUDA"]), ("L1", ["CPU", "CUDA"])])
def test_cuda_activities(tmp_path, monkeypatch, level, expected):
    monkeypatch.setattr(torch.profiler, "profile", lambda **options: options)
    options = CudaBackend(CaptureOptions(level=level), tmp_path).profiler
    assert [activity.name for activity in options["activities"]] == expected


def test_a_name_labels_the_folder_the_summary_a_saved_file_and_a_comparison(record, tmp_path):
    profiles = []
    for name in ("../fused <b>注意力 v2", "base"):
        with record(name=name) as prof:
            torch.ones(4).sin()
        profiles.append(prof.result)
    fused = npuprof_nb.load(profiles[0].save(tmp_path / "p.npuprof"))
    assert (profiles[0].info.path.parent, profiles[0].info.path.name[15:]) == (tmp_path, "-fused-b-v2")
    assert fused.info.name == fused.to_dict()["info"]["name"] == "../fused <b>注意力 v2"
    assert '"../fused <b>注意力 v2"' in repr(fused)
    assert "fused &lt;b&gt;" in fused._repr_html_()
    assert '"base"' in repr(npuprof_nb.diff(*profiles))
    for bad in ("", "two\nlines", "x" * 81, 7):
        with pytest.raises(npuprof_nb.OptionError, match="one line of 1 to 80"):
            record(name=bad)
