"""A step for each call of the model, and how ``auto`` tells inference from training."""

import time

import pytest
import torch
import torch.utils.checkpoint

import npuprof_nb
from npuprof_nb import CaptureError, Schedule
from tests.builders import cells
from tests.capture.training import Counting, codes, nested_steps, per_step, sines

X = torch.ones(2, 4)
THREE = Schedule(active=3)


@pytest.mark.parametrize("gradients", [False, True])
def test_inference_has_a_step_for_each_call_of_the_largest_module(record, gradients):
    model, prepare = Counting(), torch.nn.Tanh()
    with record(schedule=THREE, modules=True) as prof, torch.set_grad_enabled(gradients):
        for _ in range(5):
            torch.nn.Sigmoid()(model(prepare(X)))
    assert sines(prof.result) == {1: 2, 2: 3, 3: 4}
    assert per_step(prof.result, "aten::tanh") == per_step(prof.result, "aten::sigmoid") == {1: 1, 2: 1, 3: 1}
    assert nested_steps(prof.result) == []
    assert any("one call of Counting" in note for note in prof.result.notes)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_step_ends_outside_the_call_that_the_python_tracer_sees(record, gradients):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    with record(level="L2", schedule=THREE) as prof, torch.set_grad_enabled(gradients):
        torch.fx.symbolic_trace(model)  # It too wraps the modules' calls, and puts back what it found.
        for _ in range(5):
            model(X)
    assert cells(prof.result.modules().head(2), "path", "calls") == [["Sequential", 3], ["Sequential/Linear", 3]]


@pytest.mark.parametrize("how", ["wrapped", "in place", "function"])
def test_a_compiled_model_has_its_steps(record, how):
    torch.compiler.reset()
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    if how == "in place":
        model.compile(backend="eager")
    call = {
        "wrapped": torch.compile(model, backend="eager"),
        "in place": model,
        "function": torch.compile(lambda x: model(x), backend="eager"),
    }[how]
    with record(schedule=THREE) as prof, torch.no_grad():
        for _ in range(4):
            call(X)
    assert per_step(prof.result, "aten::addmm") == {1: 1, 2: 1, 3: 1}
    assert nested_steps(prof.result) == []


class Unhashable(torch.nn.Linear):
    def __eq__(self, other):
        return self is other


@pytest.mark.filterwarnings("ignore")  # torch deprecates two of these.
@pytest.mark.parametrize("kind", ["traced", "unhashable", "quantized", "eager, then compiled"])
def test_any_kind_of_model_is_followed(record, kind):
    model, norm = torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.nn.LayerNorm(4)
    first = later = model
    if kind == "traced":
        first = later = torch.jit.trace(model, X)
    elif kind == "unhashable":
        first = later = Unhashable(4, 4)
    elif kind == "quantized":
        first = later = torch.ao.quantization.quantize_dynamic(model)
    else:
        later = torch.compile(model, backend="eager")
    with record(modules=True) as prof, torch.no_grad():
        for call in (first, later, later):
            call(norm(norm(X)))
    assert per_step(prof.result, "aten::layer_norm") == {0: 2, 1: 2, 2: 2}
    assert any("It ran 3 times, and another, LayerNorm, 6 times" in note for note in prof.result.notes)


def evaluate_then_train(model):
    """Calls 1 to 5 evaluate, and 6 to 9 train."""
    with torch.no_grad():
        for _ in range(5):
            model(X)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        model(X).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (THREE, {1: 7, 2: 8, 3: 9}),
        (None, {0: 1 + 2 + 3 + 4 + 5 + 6, 1: 7, 2: 8, 3: 9}),
        (Schedule(warmup=0, active=2), {0: 7, 1: 8}),
    ],
)
def test_an_optimizer_that_comes_later_rules(record, tmp_path, schedule, expected):
    with record(schedule=schedule) as prof:
        evaluate_then_train(Counting())
    for profile in (prof.result, npuprof_nb.load(prof.result.save(tmp_path / "p.npuprof"))):
        assert (sines(profile), profile.steps["step"].tolist()) == (expected, list(expected))
        assert profile.steps["complete"].all()
        assert "forward_steps" not in codes(profile)
        assert ("schedule_began_late" in codes(profile)) == (len(expected) == 2)


def test_calls_that_make_up_one_step_are_not_counted_apart(record):
    model = Counting()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with record() as prof:
        for _ in range(2):
            (model(X) + model(X)).backward()
            model(X).backward()
            optimizer.step()
    assert sines(prof.result) == {0: 1 + 2 + 3, 1: 4 + 5 + 6}


def test_a_hidden_step_call_rules_too(record):
    model, recorder = Counting(), record(schedule=Schedule(active=2))
    end_step = recorder.step
    with recorder, torch.no_grad():
        for _ in range(3):
            model(X), model(X)
            end_step()
    assert sines(recorder.result) == {1: 3 + 4, 2: 5 + 6}


def test_backward_without_an_optimizer_needs_step_forward_and_stays_with_its_call(record):
    def loop(model):
        for _ in range(5):
            torch.utils.checkpoint.checkpoint(model, X, use_reentrant=False).backward()

    with pytest.raises(CaptureError, match="--step forward"), record(schedule=THREE):
        loop(Counting())
    with record(schedule=THREE, step="forward") as prof:
        loop(Counting())
    assert sines(prof.result) == {1: 3 + 4, 2: 5 + 6, 3: 7 + 8}  # Backward calls the model again.


def test_a_single_call_is_no_loop(record):
    with record() as prof, torch.no_grad():
        Counting()(X)
        torch.cos(X)
    assert prof.result.info.steps is None
    assert {"aten::sin", "aten::cos"} <= set(prof.result.hotspots()["type"])


def test_what_follows_the_loop_does_not_lengthen_its_last_step(record, monkeypatch):
    model, clock = Counting(), time.perf_counter
    with record() as prof:
        for _ in range(3):
            model(X)
        monkeypatch.setattr(time, "perf_counter", lambda: clock() + 60)
    assert sines(prof.result) == {0: 1, 1: 2}


def test_generate_gives_one_step_a_token(record):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0))
    with record() as prof:
        model.generate(torch.tensor([[1, 2]]), min_new_tokens=5, max_new_tokens=5, do_sample=False)
    assert prof.result.info.steps == 5
    assert per_step(prof.result, "aten::embedding") == dict.fromkeys(range(5), 2)  # Of tokens, and of positions
