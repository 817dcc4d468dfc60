"""Whether a variant computes the same, and whether the user's state is left as it was."""

import copy
import itertools
import math
import random
import signal
import types
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import npuprof_nb
from npuprof_nb.experiments import state as state_module
from tests.experiments.fake_time import FakeClock

X = torch.linspace(-2, 2, 16 * 32).reshape(16, 32).sin()


@pytest.fixture
def check(monkeypatch):
    """A function from a baseline and a variant to the variant's outputs, max_error and notes."""
    clock = FakeClock(monkeypatch)

    def run(base, variant, state=()):
        e = npuprof_nb.experiment({"base": clock.taking(9000, base), "v": clock.taking(9000, variant)}, state=state)
        return e.table["outputs"][1], e.table["max_error"][1], " ".join(e.notes)

    return run


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        block = [nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(dropout)) for _ in range(3)]
        self.layers = nn.ModuleList(block)
        self.register_buffer("positions", torch.arange(4).expand(3, 4), persistent=False)

    def forward(self, x, layers=3):
        for layer in self.layers[:layers]:
            x = x + layer(x)
        return x


def training(model, optimizer, *, layers=3, autocast=False, returns=True):
    def step():
        with torch.autocast("cpu", enabled=autocast):
            loss = model(X, layers).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item() if returns else None

    return step


@dataclass
class Result:
    logits: torch.Tensor
    extra: dict


def nested(last):
    return Result(X, {"ids": (torch.arange(3), "text", None), "more": [np.ones(2), last]})


MASKED = X.masked_fill(X > 0.5, -1e9)
ONE_OFF = torch.ones(1_000_000).index_fill(0, torch.tensor([7]), 1.02)


@pytest.mark.parametrize(
    ("base", "variant", "outputs", "error", "note"),
    [
        (nested(2.0), nested(2.0), "same", 0, ""),
        (nested(2.0), nested(2.5), "differ", 0.25, "The result.extra['more'][1] is off by 25%."),
        (X, X * (1 + 1e-5), "same", 1e-5, ""),
        (X, X * 1.001, "differ", 1e-3, "0.1%"),
        (X * 1e-12, X * 2e-12, "differ", 1, "100%"),
        (X.double(), X.double() * (1 + 1e-6), "differ", 1e-6, ""),
        (X.bfloat16(), (X * 1.25).bfloat16(), "differ", 0.25, ""),
        (torch.ones(4), torch.full([4], 1 + 2**-7).bfloat16(), "same", 2**-7, "rounding of bfloat16"),
        (MASKED, MASKED.where(X > 0.5, X * 1.01), "differ", 0.01, ""),
        (torch.ones(1_000_000), ONE_OFF, "differ", 0.01, "has a value that is off"),
        (torch.arange(4), torch.tensor([0, 1, 2, 4]), "differ", 0.25, "25% of its whole numbers"),
        (2**60, 2**60 + 1, "differ", 1, ""),
        (X, X.T, "differ", math.inf, "shape (32, 16) in place of (16, 32)"),
        ((X, X), (X,), "differ", math.inf, "The result[1] is missing"),
        (X, X.log(), "differ", math.inf, "NaN"),
        (X.log(), X.log(), "same", 0, ""),
        (X.sum(), X.sum().item(), "same", 0, ""),
        (X.to_sparse(), X, "same", 0, ""),
        ("yes", "no", "differ", math.inf, "another text"),
        (math.nan, math.nan, "unchecked", 0, "returns NaN"),
        (None, None, "unchecked", math.nan, "nothing to compare"),
        (object(), object(), "unchecked", math.nan, "nothing to compare"),
        ({"loss": 1.0}, 1.0, "same", 0, ""),
        ((1, object()), (1, object()), "same", 0, "The object in the result was not compared."),
        (X, None, "unchecked", math.nan, "Either it or"),
    ],
)
def test_what_is_returned_is_compared(check, base, variant, outputs, error, note):
    found = check(lambda: base, lambda: variant)
    assert found[:2] == (outputs, pytest.approx(error, rel=0.02, nan_ok=True))
    assert note in found[2]


def test_a_buffer_that_both_return_is_copied_in_time(check):
    out = torch.zeros(3)
    assert check(lambda: out.fill_(1), lambda: out.fill_(2))[:2] == ("differ", 1)


@pytest.mark.parametrize(
    ("optimizer_options", "step_options", "outputs"),
    [
        ({"fused": True}, {}, "same"),
        ({"foreach": True}, {"autocast": True}, "same"),
        ({}, {"layers": 2}, "differ"),
        ({}, {"layers": 2, "autocast": True}, "differ"),
        ({"lr": 1.1e-3}, {}, "differ"),
        ({"lr": 2e-3}, {"autocast": True}, "differ"),
        ({"weight_decay": 0.1}, {}, "differ"),
        ({"betas": (0.5, 0.9)}, {}, "differ"),
    ],
)
def test_gradients_and_updates_are_compared_though_nothing_is_returned(check, optimizer_options, step_options, outputs):
    model = Net()
    plain, other = torch.optim.AdamW(model.parameters()), torch.optim.AdamW(model.parameters(), **optimizer_options)
    base, variant = training(model, plain, returns=False), training(model, other, returns=False, **step_options)
    assert check(base, variant, [model, plain, other])[0] == outputs


def test_a_model_that_magnifies_rounding_is_allowed_its_own_sensitivity(check):
    # The result is a hundredth of each of its two terms, so bfloat16's 0.4% becomes tens of percent.
    weight = nn.Parameter(torch.linspace(1, 2, 64))
    nearly = 0.99 * weight.detach().clone()
    outputs, error, note = check(lambda: weight - nearly, lambda: weight.bfloat16() - nearly, [weight])
    assert (outputs, error > 0.1) == ("same", True)
    assert "The baseline itself moves much" in note
    assert check(lambda: weight - nearly, lambda: 1.01 * weight.bfloat16() - nearly, [weight])[0] == "differ"


def test_a_wrong_gradient_shows_behind_the_right_loss_and_adams_update(check):
    weight = torch.ones(4, requires_grad=True)
    optimizer = torch.optim.Adam([weight])

    def step(factor):
        loss = weight.square().sum()
        (loss * factor).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    outputs, error, note = check(lambda: step(1), lambda: step(3), [optimizer])
    assert (outputs, error) == ("differ", pytest.approx(2))
    assert "The gradient of weight 0 of state[0] is off by 200%" in note


def test_a_variant_that_skips_the_backward_pass_differs_although_old_gradients_lie_there(check):
    model = nn.Linear(32, 2)

    def base():
        model.zero_grad()
        model(X).sum().backward()

    base()
    assert check(base, lambda: None, model)[0] == "differ"


@pytest.mark.parametrize(("layers", "outputs"), [(3, "same"), (2, "differ")])
def test_variants_may_train_copies_of_their_own(check, layers, outputs):
    models = [Net(), Net()]
    first, second = (torch.optim.SGD(model.parameters(), 0.01) for model in models)
    base, variant = training(models[0], first, returns=False), training(models[1], second, layers=layers, returns=False)
    assert check(base, variant, [models[0], first, models[1], second])[0] == outputs


def test_the_seeds_are_the_same_and_other_draws_are_explained(check):
    def draw():
        return torch.rand(3), random.random(), np.random.rand()

    assert check(draw, draw)[:2] == ("same", 0)
    outputs, _, note = check(lambda: torch.rand(3), lambda: torch.rand(6)[3:])
    assert outputs == "differ"
    assert "draws random numbers" in note


@pytest.mark.parametrize(
    ("spread", "shift", "outputs"), [(1e-3, 0, "same"), (1e-3, 0.05, "differ"), (0.3, 0, "unchecked")]
)
def test_the_baselines_own_spread_is_allowed_for(check, spread, shift, outputs):
    noise = np.random.default_rng(0)

    def noisy(offset):
        return lambda: 1 + offset + spread * noise.standard_normal(1000)

    assert check(noisy(0), noisy(shift))[0] == outputs


def test_training_that_is_not_in_state_is_never_called_a_difference(check):
    model = Net()
    step = training(model, torch.optim.SGD(model.parameters(), 0.1))
    assert check(step, step)[0] == "unchecked"


def everything(model, optimizer, scheduler):
    """All that a user could tell apart, as plain values."""
    tensors = [*model.parameters(), *model.buffers(), *(p.grad for p in model.parameters() if p.grad is not None)]
    tensors += [value for kept in optimizer.state.values() for value in kept.values()]
    return (
        [(id(t), t.data_ptr(), t.dtype, t.requires_grad, t.detach().numpy().tobytes()) for t in tensors],
        [(name, module.training, len(module._forward_hooks)) for name, module in model.named_modules()],
        copy.deepcopy((optimizer.state_dict()["param_groups"], scheduler.state_dict())),
        (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
        ),
    )


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize("interrupted_at", [None, 0, 5])
def test_the_state_ends_bit_for_bit_as_it_began(check, has_stepped, interrupted_at):
    model = Net(dropout=0.1)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    train = training(model, optimizer)
    if has_stepped:
        train()
        model(X).sum().backward()
    calls = itertools.count()

    def unruly():
        train()
        scheduler.step()
        model.layers[0].eval().requires_grad_(False).register_forward_hook(lambda *_: None)
        model.layers[1][0].weight.data = torch.randn(32, 32) * random.random() * np.random.rand()
        model.layers = model.layers[:2]
        model.double().float()
        if next(calls) == interrupted_at:
            raise KeyboardInterrupt

    before = everything(model, optimizer, scheduler)
    if interrupted_at is None:
        check(train, unruly, [model, optimizer, scheduler])
    else:
        with pytest.raises(KeyboardInterrupt):
            check(train, unruly, [model, optimizer, scheduler])
    assert everything(model, optimizer, scheduler) == before


def test_an_interrupt_waits_until_the_state_is_restored(monkeypatch):
    tensors = [torch.zeros(2), torch.zeros(2)]
    overwrite = state_module._overwrite

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        overwrite(*arguments)

    monkeypatch.setattr(state_module, "_overwrite", interrupted)
    snapshot = state_module.Snapshot(tensors)
    torch._foreach_add_(tensors, 1)
    with pytest.raises(KeyboardInterrupt):
        snapshot.restore()
    assert [tensor.tolist() for tensor in tensors] == [[0, 0], [0, 0]]


def test_sparse_gradients_inference_tensors_arrays_and_generators_are_restored(check):
    table = nn.Embedding(5, 2, sparse=True)
    table(torch.tensor([1])).sum().backward()
    with torch.inference_mode():
        cache = torch.zeros(2)
    array, generator = np.zeros(2), torch.Generator().manual_seed(1)

    def step():
        table(torch.tensor([2, 3])).sum().backward()
        array[:] += 1
        with torch.inference_mode():
            return cache.add_(torch.rand(2, generator=generator))

    assert check(step, step, {"table": table, "rest": [cache, array, generator]})[:2] == ("same", 0)
    assert table.weight.grad.to_dense().sum(dim=1).tolist() == [0, 2, 0, 0, 0]
    assert cache.tolist() == array.tolist() == [0, 0]
    assert torch.equal(generator.get_state(), torch.Generator().manual_seed(1).get_state())


@pytest.mark.parametrize("left_out", [None, "step", "zero_grad", "schedule"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_part_of_training_that_is_left_out_shows_although_the_weights_barely_move(check, left_out, dtype):
    model = nn.Linear(32, 2).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 100)
    optimizer.step()
    parts = {"step": optimizer.step, "zero_grad": optimizer.zero_grad, "schedule": scheduler.step}

    def step(without):
        model(X.to(dtype)).square().sum().backward()
        for name, part in parts.items():
            if name != without:
                part()

    outputs = check(lambda: step(None), lambda: step(left_out), [model, optimizer, scheduler])[0]
    assert outputs == ("differ" if left_out else "same")


def test_a_bias_whose_gradient_cancels_is_no_difference(check):
    model = nn.Linear(32, 1)
    signs = torch.tensor([[1.0], [-1.001]])  # bfloat16 rounds their sum to 0.

    def step(autocast):
        with torch.autocast("cpu", enabled=autocast):
            out = model(X[:2])
        (out * signs).sum().backward()

    assert check(lambda: step(False), lambda: step(True), model)[0] == "same"


def test_a_variant_that_casts_the_model_leaves_it_as_it_was(check):
    model = nn.Linear(32, 2)
    model(X).sum().backward()
    before = model.weight.tolist(), model.weight.grad.tolist()
    assert check(lambda: model(X), lambda: model.bfloat16()(X.bfloat16()), model)[0] == "same"
    assert (model.weight.tolist(), model.weight.grad.tolist()) == before


def test_a_parametrization_a_configuration_and_a_cache_are_restored(check):
    class Cache:
        def __init__(self, *layers):
            self.layers, self.keys = layers, torch.zeros(1)

    model, cache = nn.Linear(32, 2), Cache(Cache())
    model.config = types.SimpleNamespace(kind="plain")

    def normed():
        if model.config.kind == "plain":
            nn.utils.parametrizations.weight_norm(model)
            model.config.kind = "normed"
        cache.layers[0].keys = torch.cat([cache.layers[0].keys, torch.ones(1)])
        return model(X)

    assert check(lambda: model(X), normed, [model, cache])[0] == "same"
    assert (type(model), model.config.kind, cache.layers[0].keys.tolist()) == (nn.Linear, "plain", [0])
