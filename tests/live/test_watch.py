"""Real loops on the CPU, watched within this process."""

import errno
import gc
import itertools
import threading
import time
from io import FileIO

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import npuprof_nb
from npuprof_nb import CaptureError, OptionError, load_watch, watch
from npuprof_nb.live import log_writer, meter, slow_capture, stall_watch


class Training:
    def __init__(self):
        self.model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU())
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3)

    def __call__(self, batch=None):
        self.optimizer.zero_grad()
        self.model(torch.ones(4, 16) if batch is None else batch).sum().backward()
        self.optimizer.step()


@pytest.fixture
def train():
    return Training()


class Samples(Dataset):
    def __init__(self, count, slow_from):
        self.count, self.slow_from = count, slow_from

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index >= self.slow_from:
            time.sleep(0.025)
        return torch.ones(16)


def of_kind(run, kind):
    incidents = run.incidents()
    return incidents[incidents["kind"] == kind]


def codes(run):
    return [note.code for note in run.notes]


def test_a_loader_that_turns_slow_is_reported_within_20_steps_and_its_capture_names_the_line(train, tmp_path, capsys):
    with watch(tmp_path, capture_slow=True) as w:
        for step, batch in enumerate(DataLoader(Samples(230, slow_from=200))):
            train(batch)
            if step == 214:
                assert "The wait for data is" in capsys.readouterr().err
                assert of_kind(w, "slowdown")["ongoing"].tolist() == [True]
    (slowdown,) = of_kind(load_watch(tmp_path), "slowdown").itertuples()
    assert (slowdown.step, slowdown.cause) == (pytest.approx(200, abs=2), "data loading")
    assert slowdown.lost_us == pytest.approx(30 * 25e3, rel=0.3)
    line = Samples.__getitem__.__code__.co_firstlineno + 2
    assert f"test_watch.py({line}): " in slowdown.evidence
    assert "__getitem__ (`time.sleep(0.025)`). Under the profiler, waiting for the host" in slowdown.evidence
    assert "data_loading" in npuprof_nb.load(slowdown.profile).advise()["rule"].tolist()


def test_a_second_healthy_capture_that_runs_into_a_slowdown_does_not_replace_the_first(train, tmp_path):
    with watch(tmp_path, capture_slow=True) as w:
        for step, batch in enumerate(DataLoader(Samples(160, slow_from=135))):
            train(batch)
            time.sleep(0.01 * (step < 50))  # The usual step is next worked out at 128, and has become faster.
    (healthy,) = tmp_path.glob("captures/*-healthy")
    assert int(healthy.name.split("-step")[1].split("-")[0]) < 135
    assert "__getitem__ (`time.sleep(0.025)`)" in of_kind(w, "slowdown")["evidence"].iloc[-1]


@pytest.mark.parametrize("slow_from", [22, 31])
def test_a_first_capture_that_a_slowdown_overlaps_does_not_pass_for_healthy(train, tmp_path, slow_from):
    with watch(tmp_path, capture_slow=True) as w:
        for batch in DataLoader(Samples(60, slow_from)):
            train(batch)
    (slowdown,) = of_kind(w, "slowdown").itertuples()
    assert slowdown.cause == "data loading"
    assert "than when healthy" not in slowdown.evidence
    assert not list(tmp_path.glob("captures/*-healthy"))


def test_a_healthy_run_of_2000_steps_has_no_lasting_incident(train, tmp_path):
    with watch(tmp_path, tokens_per_step=4) as w:
        began_ns = time.time_ns()
        for batch in DataLoader(Samples(2000, slow_from=2000)):
            train(batch)
        elapsed_us = (time.time_ns() - began_ns) / 1e3
    steps = w.steps
    assert steps["step"].tolist() == list(range(2000))
    assert set(w.incidents()["kind"]) <= {"spike"}
    assert steps["step_us"].sum() == pytest.approx(elapsed_us, rel=0.05)
    assert steps["start_ns"][0] == pytest.approx(began_ns, abs=10**8)
    assert ((steps["data_us"] > 0) & (steps["data_us"] < steps["step_us"])).all()
    assert steps[["device_us", "allocated_bytes", "wait_us"]].isna().all(axis=None)
    assert steps.equals(load_watch(tmp_path).steps)


def test_collections_routine_and_growth_are_seen(train, tmp_path):
    kept = []
    with watch(tmp_path) as w:
        for step in range(80):
            if step == 21:
                gc.collect()
            if step == 40:
                train.model.eval()
            if step == 60:
                torch.save(train.model.state_dict(), tmp_path / "weights.pt")
            time.sleep(0.1 * (step in (40, 60)))
            kept.append(b"x" * 2**25 if step % 5 == 0 else b"")  # So large that malloc must map it anew
            train()
    assert w.steps["gc_us"][21] == pytest.approx(w.steps["step_us"][21], rel=0.5)
    assert {("evaluation", 40), ("checkpoint", 60)} <= set(zip(w.routine()["what"], w.routine()["step"], strict=True))
    assert "on the host grows" in of_kind(w, "memory growth")["evidence"].item()


def test_a_stall_shows_its_stack_while_it_lasts(train, tmp_path, monkeypatch):
    monkeypatch.setattr(stall_watch, "SHORTEST_STALL_NS", 200_000_000)
    seen, is_seen = [], threading.Event()

    def follow():
        while not seen:
            time.sleep(0.05)
            seen.extend(of_kind(w, "stall").itertuples())
        is_seen.set()

    def read_from_a_hung_disk():
        threading.Thread(target=follow, daemon=True).start()
        assert is_seen.wait(20)

    with watch(tmp_path) as w:
        for step in range(30):
            if step == 20:
                read_from_a_hung_disk()
            train()
    (ended,) = of_kind(w, "stall").itertuples()
    assert [(stall.step, stall.ongoing) for stall in (seen[0], ended)] == [(20, True), (20, False)]
    assert "read_from_a_hung_disk, called from" in ended.evidence
    assert "assert is_seen.wait(20)" in ended.stacks


def test_steps_are_those_of_record(train, tmp_path):
    with watch(tmp_path / "manual") as manual:
        for _ in range(3):
            train()
            train()
            manual.step()
    with watch(tmp_path / "evaluates first") as evaluates_first:
        for _ in range(9):
            with torch.no_grad():
                train.model(torch.ones(16))
        counted_at_first = len(evaluates_first.steps)
        train()
        train()
    with watch(tmp_path / "compiled") as compiled:
        compiled_step = torch.compile(train, backend="eager")
        for _ in range(4):
            compiled_step()
    assert [len(manual.steps), counted_at_first, len(evaluates_first.steps), len(compiled.steps)] == [3, 9, 2, 4]
    assert len(load_watch(tmp_path / "evaluates first").steps) == 2


def test_an_update_that_is_skipped_is_no_spike(train, tmp_path):
    with watch(tmp_path) as w:
        for index, batch in enumerate(DataLoader(Samples(12, slow_from=0))):
            if index != 8:
                train(batch)
    assert 8 not in w.incidents()["step"].tolist()
    assert w.routine().set_index("what").loc["extra batches", "step"] == 8


def test_an_optimizer_that_steps_within_backward(train, tmp_path):
    train.model[0].weight.register_post_accumulate_grad_hook(lambda _: train.optimizer.step())
    with watch(tmp_path) as w:
        for _ in range(5):
            train.model(torch.ones(16)).sum().backward()
    assert (len(w.steps), w.notes) == (5, [])


def test_an_error_goes_through_and_torch_is_left_as_it_was(train, tmp_path):
    def state():
        return dict(vars(torch.nn.Module)), dict(vars(DataLoader)), list(gc.callbacks), threading.active_count()

    def failing():
        with watch(tmp_path, capture_slow=True):
            for _ in range(30):  # It ends within the healthy capture.
                train()
            raise KeyError

    before = state()
    with pytest.raises(KeyError):
        failing()
    assert (state(), torch.autograd._profiler_enabled()) == (before, False)
    assert (load_watch(tmp_path).state, len(load_watch(tmp_path).steps)) == ("failed", 30)


class FillingDisk(FileIO):
    room = 0

    def write(self, data):
        if not FillingDisk.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = super().write(data[: FillingDisk.room])
        FillingDisk.room -= written
        return written


@pytest.mark.parametrize("room", [0, 50, 1000])
def test_a_full_disk_loses_nothing_and_is_told_once(tmp_path, monkeypatch, capsys, room):
    monkeypatch.setattr(log_writer, "FileIO", FillingDisk)
    FillingDisk.room = room
    with watch(tmp_path) as w:
        for _ in range(2):
            for _ in range(20):
                w.step()
            w._watcher.writer.flush()
        assert (w.steps["step"].tolist(), codes(w)) == (list(range(40)), ["log_refused"])
        FillingDisk.room = 10**6
    assert capsys.readouterr().err.count("No space left on device") == 1
    assert w.steps["step"].tolist() == load_watch(tmp_path).steps["step"].tolist() == list(range(40))


def test_a_log_that_cannot_be_written_keeps_only_its_newest_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(log_writer, "_MOST_UNWRITTEN_BYTES", 5000)
    (tmp_path / "file").touch()
    with watch(tmp_path / "file" / "logs") as w:
        for _ in range(500):
            w.step()
    steps = w.steps["step"].tolist()
    assert 10 < len(steps) < 100
    assert steps == list(range(500 - len(steps), 500))
    assert (codes(w), w.state) == (["log_refused"], "finished")


@pytest.mark.parametrize("broken", ["start", "end_step", "stop"])
def test_a_fault_of_the_watcher_does_not_stop_the_training(train, tmp_path, monkeypatch, broken):
    works = getattr(meter.Meter, broken)

    def fails(*arguments, **options):
        works(*arguments, **options)
        raise ZeroDivisionError("planted")

    monkeypatch.setattr(meter.Meter, broken, fails)
    with watch(tmp_path) as w:
        for _ in range(5):
            train()
    assert codes(w) == ["watcher_fault"]
    assert "ZeroDivisionError: planted" in w.notes[0]


def test_a_capture_gives_way_to_the_programs_own_profilers(train, tmp_path):
    with watch(tmp_path / "a", capture_slow=True) as w:
        for _ in range(29):
            train()
        assert slow_capture.Session.running
        with npuprof_nb.record(backend="cpu", dir=tmp_path) as recorder:
            train()
            train()
        train()
    assert (recorder.result.info.steps, len(w.steps)) == (2, 32)
    scheduled = torch.profiler.profile(schedule=torch.profiler.schedule(wait=29, warmup=1, active=1))
    with watch(tmp_path / "b", capture_slow=True) as w, scheduled:
        for _ in range(33):
            train()
            scheduled.step()
    assert codes(w) == ["capture_skipped"]


def test_captures_are_limited_in_number_and_size(train, tmp_path, monkeypatch):
    monkeypatch.setattr(slow_capture, "MOST_SLOW_CAPTURES", 0)
    with watch(tmp_path / "many", capture_slow=True) as w:
        for batch in DataLoader(Samples(65, slow_from=50)):
            train(batch)
    assert (codes(w), len(list(tmp_path.glob("many/captures/*")))) == (["captures_used_up"], 1)
    monkeypatch.setattr(slow_capture, "LARGEST_CAPTURE_BYTES", 1000)
    with watch(tmp_path / "large", capture_slow=True) as w:
        for _ in range(35):
            train()
    assert (codes(w), list(tmp_path.glob("large/captures/*"))) == (["captures_given_up"], [])


def test_the_module_that_has_grown_is_named(tmp_path):
    from npuprof_nb.live.explain import explain

    class Mixer(torch.nn.Module):
        def forward(self, x):
            return x @ x

    model = torch.nn.Sequential(torch.nn.Identity(), Mixer())
    profiles = []
    for x in (torch.ones(900, 900), torch.ones(8, 8)):
        with npuprof_nb.record("L1", backend="cpu", modules=True, dir=tmp_path) as recorder:
            for _ in range(2):
                model(x)
        profiles.append(recorder.result)
    assert "computing takes" in (text := explain(npuprof_nb.diff(*profiles)).text)
    assert text.endswith("of it in the module Sequential/Mixer (1).")


def test_misuse_is_refused(tmp_path):
    bad = [{"dir": 3}, {"tokens_per_step": 0}, {"capture_slow": "no"}, {"prometheus_port": 10**5}, {"step": "epoch"}]
    for options in itertools.chain(bad, [{"prometheus_host": "0.0.0.0"}]):
        with pytest.raises(OptionError, match=next(iter(options))):
            watch(**options)
    with pytest.raises(CaptureError, match="has not begun"):
        watch().incidents()
    with watch(tmp_path) as w, pytest.raises(CaptureError, match="cannot be nested"):
        watch().__enter__()
    with pytest.raises(CaptureError, match="runs once"):
        w.__enter__()
