"""Stepping without edits to the loop, over real optimizers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.profiler import record_function

from npuprof_nb import CaptureError, Schedule
from tests.capture.training import Counting, codes, nested_steps, per_step, sines

X = torch.ones(2, 4)
THREE = Schedule(active=3)
EXPECTED = {1: 2, 2: 3, 3: 4}


class TraceTables(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


def train(model, *optimizers, iterations=4, around=nullcontext, after=lambda: None):
    for _ in range(iterations):
        model(X).backward()
        with around():
            for optimizer in optimizers:
                optimizer.step()
        after()


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


@pytest.mark.parametrize(
    "case", ["plain", "scheduler", "several", "derived", "in a range", "in a range around the loop"]
)
def test_each_iteration_is_one_step(record, case):
    model = Counting()
    optimizers = [sgd(model), sgd(model)] if case == "several" else [sgd(model)]
    if case == "derived":
        optimizers = [TraceTables(model.parameters(), lr=0.1)]  # torch has hooked SGD's step too by now.
    after = torch.optim.lr_scheduler.StepLR(optimizers[0], 1).step if case == "scheduler" else lambda: None
    around = (lambda: record_function("update")) if case == "in a range" else nullcontext
    with record(schedule=THREE) as prof, record_function("loop") if "loop" in case else nullcontext():
        train(model, *optimizers, around=around, after=after)
    assert sines(prof.result) == EXPECTED
    assert nested_steps(prof.result) == []
    assert "steps_missed" not in codes(prof.result)


def test_work_after_the_loop_is_not_recorded(record):
    model = Counting()
    with record(schedule=THREE) as prof:
        train(model, sgd(model))
        torch.cos(X)
    assert "aten::cos" not in set(prof.result.kernels["name"])


def test_within_a_range_around_the_loop_every_step_holds_a_whole_iteration(record):
    model = Counting()
    with record(schedule=THREE) as prof, record_function("loop"):
        train(model, sgd(model), iterations=5, after=partial(torch.cos, X))
    assert per_step(prof.result, "aten::cos") == {1: 1, 2: 1, 3: 1}


def step_in_backward(model):
    optimizers = [torch.optim.SGD([parameter], lr=0.1) for parameter in model.parameters()]
    for optimizer in optimizers:
        optimizer.param_groups[0]["params"][0].register_post_accumulate_grad_hook(lambda _, o=optimizer: o.step())


def test_optimizers_within_backward_end_one_step_once_it_returns(record):
    model = Counting()
    step_in_backward(model)
    with record(schedule=Schedule(active=2, repeat=2)) as prof:
        train(model, iterations=6)
    assert sines(prof.result) == {1: 2, 2: 3, 4: 5, 5: 6}
    assert per_step(prof.result, "aten::add_") == dict.fromkeys([1, 2, 4, 5], 4)  # Two updates, two accumulations
    assert not {"other_optimizers", "steps_missed"} & codes(prof.result)


@pytest.mark.parametrize("step", ["manual", "auto"])
@pytest.mark.parametrize("caller", ["a thread", "a gradient's hook", "compiled code"])
def test_a_step_call_from_where_the_profiler_cannot_take_it_is_put_off(record, caller, step):
    model = Counting()
    recorder = record(schedule=THREE, step=step)
    with ThreadPoolExecutor(1) as pool:
        after = {
            "a thread": lambda: pool.submit(recorder.step).result(),
            "a gradient's hook": lambda: None,
            "compiled code": torch.compile(lambda: recorder.step(), backend="eager"),
        }[caller]
        if caller == "a gradient's hook":
            model.layers[0].bias.register_hook(lambda _: recorder.step())
        with recorder:
            train(model, after=after)
    assert sines(recorder.result) == EXPECTED
    assert nested_steps(recorder.result) == []


def test_steps_that_cannot_be_marked_are_not_passed_off_as_one(record):
    model = Counting()
    with ThreadPoolExecutor(1) as pool, record() as prof:
        torch.cos(X)
        pool.submit(train, model, sgd(model)).result()
    assert prof.result.info.steps is None
    assert any(note.startswith("4 steps could not be marked") for note in prof.result.notes)


def test_a_profiler_that_fails_midway_lets_the_loop_finish(record, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    model = Counting()
    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", fail)
    with pytest.raises(CaptureError, match="No space left"), record(schedule=Schedule(repeat=2)):
        train(model, sgd(model), iterations=6)
    assert (model.calls, torch.autograd._profiler_enabled()) == (6, False)


def test_a_block_that_calls_step_is_followed_from_its_start(record):
    model = Counting()
    with record(schedule=Schedule(warmup=0, active=2)) as prof:
        for _ in range(2):
            train(model, sgd(model), iterations=2)
            prof.step()
    assert sines(prof.result) == {0: 1 + 2, 1: 3 + 4}


def test_a_step_call_hidden_in_a_function_is_not_counted_twice(record):
    model = Counting()
    recorder = record(schedule=THREE)
    end_step = recorder.step
    with recorder:
        train(model, sgd(model), after=end_step)
    assert sines(recorder.result) == EXPECTED


def test_the_modes_can_be_forced(record):
    model = Counting()
    with record(schedule=THREE, step="optimizer") as prof:
        train(model, sgd(model), after=lambda: (prof.step(), prof.step()))
    assert sines(prof.result) == EXPECTED
    with pytest.raises(CaptureError, match="ran 0 steps"), record(schedule=THREE, step="manual"):
        train(model, sgd(model))


def test_closures_do_not_end_a_step(record):
    model = Counting()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        loss = model(X)
        loss.backward()
        return loss

    with record() as prof:
        optimizer.step(closure)
        optimizer.step(closure)
    assert prof.result.info.steps == 2


@pytest.mark.parametrize(
    ("ranks", "recorded"), [(None, False), ("0-2", False), ("0,3", True), ([3], True), ("all", True)]
)
def test_ranks_are_global(record, monkeypatch, tmp_path, ranks, recorded):
    monkeypatch.setenv("RANK", "3")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with record(ranks=ranks) as prof:
        torch.sin(X)
        prof.step()
    assert (prof.result and prof.result.info.rank, bool(list(tmp_path.iterdir()))) == (
        3 if recorded else None,
        recorded,
    )


def test_ignoring_a_busier_optimizer_is_pointed_out(record):
    model = Counting()
    once, usual = sgd(model), sgd(model)
    with record() as prof:
        train(model, once, iterations=1)
        train(model, usual, iterations=9)
    assert any("another stepped 9 times" in note for note in prof.result.notes)


def test_once_the_schedule_is_done_the_program_may_profile_itself(record):
    model = Counting()
    with record(schedule=THREE) as prof:
        train(model, sgd(model))
        with torch.profiler.profile():
            model(X)
    assert sines(prof.result) == EXPECTED
