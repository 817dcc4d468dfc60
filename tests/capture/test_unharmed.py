"""A capture changes nothing that the program computes, nor what it compiles, and leaves torch as it found it."""

import itertools
import os
from contextlib import nullcontext

import pytest
import torch
import torch.utils.checkpoint
from torch import nn
from torch.autograd.profiler import record_function
from torch.optim.optimizer import _global_optimizer_post_hooks

from npuprof_nb import Schedule
from tests.capture.training import nested_steps, per_step

STEPS = 4
OPTIMIZERS = {
    "SGD": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
    "AdamW": lambda weights: torch.optim.AdamW(weights, lr=0.1),
    "RMSprop": lambda weights: torch.optim.RMSprop(weights, lr=0.01, foreach=True),
}
LOOPS = ["plain", "accumulation", "closure", "two optimizers", "in backward", "checkpoint and autocast", "inference"]
COMPILED = ["nothing", "the model", "in place", "the optimizer", "the step"]
CAPTURES = [
    {"level": "L0"},
    {"level": "L1", "modules": True, "schedule": Schedule(active=3)},
    {"level": "L2", "modules": True},
    {"level": "L2", "schedule": Schedule(warmup=0, active=2, repeat=2)},
]


class Layer(nn.Linear):
    def __call__(self, x):
        return super().__call__(x)


class Net(nn.Module):
    """It has what a careless wrapper could disturb: randomness, running statistics, a hook and a call of its own."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Layer(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.3))
        self.layers[0].register_forward_hook(lambda module, inputs, output: output * 2)

    def forward(self, x):
        return self.layers(x).square().mean()


def make_step(loop, optimizer, compiled, compiler):
    """A model, and a function that makes one step of it on a batch and returns the loss."""
    net = Net()
    weights = list(net.parameters())
    groups = {"two optimizers": [weights[:2], weights[2:]], "in backward": [[weight] for weight in weights]}
    optimizers = [OPTIMIZERS[optimizer](group) for group in groups.get(loop, [weights])]
    model = net
    if compiled == "the model":
        model = torch.compile(net, backend=compiler)
    if compiled == "in place":
        net.compile(backend=compiler)

    def update(*closure):
        for each in optimizers:
            each.step(*closure)

    if compiled == "the optimizer":
        update = torch.compile(update, backend=compiler)
    if loop == "in backward":
        for weight, own in zip(weights, optimizers, strict=True):
            weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step())

    def backward(x):
        if loop == "checkpoint and autocast":
            with torch.autocast("cpu"):
                loss = torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False)
        else:
            loss = model(x)
        loss.backward()
        return loss.detach()

    def step(x):
        if loop == "inference":
            return model(x)
        net.zero_grad()
        if loop == "closure":
            update(lambda: backward(x))
            return weights[0].grad.clone()
        if loop == "accumulation":
            backward(x + 1)
        loss = backward(x)
        if loop != "in backward":
            update()
        return loss

    if compiled == "the step":
        step = torch.compile(step, backend=compiler)
    return net, step


def run(loop, optimizer, compiled, capture, warm):
    """The bits of the losses, weights and generator, and each graph's code. `warm` steps precede the capture."""
    graphs = []

    def compiler(graph, _):
        graphs.append(graph.code)
        return graph.forward

    torch.compiler.reset()
    torch.manual_seed(0)
    net, step = make_step(loop, optimizer, compiled, compiler)
    with torch.set_grad_enabled(loop != "inference"):
        losses = [step(torch.randn(6, 4)) for _ in range(warm)]
        with capture:
            losses += [step(torch.randn(6, 4)) for _ in range(STEPS)]
        losses.append(step(torch.randn(6, 4)))
    tensors = [*losses, *net.state_dict().values(), torch.get_rng_state()]
    return [tensor.flatten().view(torch.uint8).tolist() for tensor in tensors], graphs


def patchable():
    dynamo, module = torch._dynamo, nn.modules.module
    return (
        (dict(vars(nn.Module)), dict(vars(record_function))),
        (dynamo.eval_frame._maybe_set_eval_frame, dynamo.convert_frame._compile, torch.autograd._engine_run_backward),
        (len(module._global_forward_pre_hooks), len(_global_optimizer_post_hooks)),
    )


def cases():
    """Every loop eagerly, and every way to compile both warm and cold, with the other factors in turn.

    With NPUPROF_WHOLE_MATRIX set, every loop is tried with every way to compile and every capture. Nothing is compiled
    cold at L2, since the call stacks of a compilation take gigabytes.
    """
    if os.environ.get("NPUPROF_WHOLE_MATRIX"):
        chosen = [
            *itertools.product(LOOPS, COMPILED, [0], CAPTURES[:2]),
            *itertools.product(LOOPS, COMPILED, [2], CAPTURES),
        ]
        # torch cannot compile a checkpoint around running statistics, with or without a capture.
        chosen = [case for case in chosen if case[:2] != ("checkpoint and autocast", "the step")]
    else:
        eager = [(loop, "nothing", 0) for loop in LOOPS for _ in range(2)]
        warm = [
            ("plain", "the model"),
            ("inference", "the step"),
            ("inference", "in place"),
            ("closure", "the optimizer"),
        ]
        cold = [
            ("plain", "the optimizer"),
            ("checkpoint and autocast", "the model"),
            ("accumulation", "the step"),
            ("in backward", "in place"),
        ]
        chosen = [
            *in_turn(eager, CAPTURES),
            *in_turn([(*case, 2) for case in warm], CAPTURES[::-1]),
            *in_turn([(*case, 0) for case in cold], CAPTURES[:2]),
        ]
    return in_turn(chosen, OPTIMIZERS)


def in_turn(cases, values):
    return [(*case, value) for case, value in zip(cases, itertools.cycle(values))]


@pytest.mark.parametrize(("loop", "compiled", "warm", "options", "optimizer"), cases())
def test_losses_weights_and_graphs_are_the_same_and_each_iteration_is_a_step(
    record, loop, compiled, warm, options, optimizer
):
    expected = run(loop, optimizer, compiled, nullcontext(), warm)
    before, recorder = patchable(), record(**options)
    assert run(loop, optimizer, compiled, recorder, warm) == expected
    assert patchable() == before
    first = options.get("schedule", Schedule(warmup=0)).warmup
    batches = per_step(recorder.result, "aten::randn")
    assert batches == dict.fromkeys(range(first, STEPS), 1)
    assert nested_steps(recorder.result) == []


def test_traced_and_scripted_graphs_hold_nothing_of_the_kits(record):
    def ranged(x):
        with record_function("mine"):
            return x + 1

    def graphs():
        model, x = nn.Sequential(nn.Linear(4, 4)), torch.ones(2, 4)
        return (
            [node.kind() for node in torch.jit.trace(model, x).inlined_graph.nodes()],
            torch.fx.experimental.proxy_tensor.make_fx(model)(x).code,
            torch.fx.symbolic_trace(model).code,
            torch.export.export(model, (x,), strict=True).graph_module.code,
            [node.kind() for node in torch.jit.script(ranged).graph.nodes()],
        )

    with record(modules=True):
        inside = graphs()
    assert inside == graphs()
