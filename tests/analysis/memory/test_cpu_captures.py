"""Roles and leaks in real captures on the CPU."""

import inspect

import pytest
import torch

import npuprof_nb

KIB = 1024
WEIGHT_BYTES = 4 * (128 * 256 + 256 + 256 * 64 + 64)


def network():
    model = torch.nn.Sequential(torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64))
    return model, torch.optim.Adam(model.parameters())


def train(model, optimizer, rows=512):
    optimizer.zero_grad()
    output = model(torch.ones(rows, 128))
    output.square().mean().backward()
    optimizer.step()
    return output


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    [number] = [first + offset for offset, line in enumerate(lines) if text in line]
    return f"test_cpu_captures.py({number}): {function.__name__}"


@pytest.mark.parametrize("is_warm", [True, False])
def test_roles_match_the_weights_and_adams_state(tmp_path, is_warm):
    model, optimizer = network()
    if is_warm:
        train(model, optimizer)
    with npuprof_nb.record("L2", backend="cpu", dir=tmp_path) as prof:
        for _ in range(3):
            output = train(model, optimizer)
    profile = prof.result
    roles = profile.peak_memory("role").set_index("role")["size_bytes"]
    assert (roles["weights"], roles["optimizer"]) == (WEIGHT_BYTES, 2 * WEIGHT_BYTES + 4 * 4)
    assert profile.memory_at("role").set_index("role")["size_bytes"]["gradients"] == WEIGHT_BYTES
    for by in (None, "source", "module", "role"):
        assert profile.peak_memory(by)["size_bytes"].sum() == profile.memory["allocated_bytes"].max()
    assert roles["activations"] >= 512 * 256 * 4 + output.nbytes
    assert profile.leaks().empty


def test_a_model_that_lives_only_within_the_capture_has_weights(tmp_path):
    with npuprof_nb.record("L2", backend="cpu", dir=tmp_path) as prof:
        train(*network()).detach_()
    assert prof.result.peak_memory("role").set_index("role")["size_bytes"]["weights"] == WEIGHT_BYTES


def test_kept_outputs_are_told_from_the_accumulating_gradients_of_their_line(tmp_path):
    (model, optimizer), kept = network(), []
    with npuprof_nb.record("L2", backend="cpu", dir=tmp_path) as prof:
        for number in range(1, 9):
            output = model(torch.ones(32, 128))
            output.sum().backward()
            kept.append(output.detach())
            if number % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
            prof.step()
    assert prof.result.leaks().iloc[:, 1:].values.tolist() == [[output.nbytes, 8 * output.nbytes, 8]]
    assert prof.result.select(steps=[0, 2, 4, 5, 6]).leaks()["bytes_per_step"].tolist() == [output.nbytes]


def leaky_loop(model, optimizer):
    every_step, now_and_then, cache = [], [], {}
    for number in range(9):
        output = train(model, optimizer, rows=64).detach()
        every_step.append(output * 2)
        if number % 3 == 0:
            now_and_then.append(torch.zeros(256 * KIB))
        if number >= 2 and not cache:
            cache["table"] = torch.ones(512 * KIB)
    return every_step, now_and_then, cache


def test_a_steady_and_an_intermittent_leak_are_found_at_their_lines(tmp_path):
    model, optimizer = network()
    with npuprof_nb.record("L2", backend="cpu", dir=tmp_path) as prof:
        kept = leaky_loop(model, optimizer)
    intermittent, steady = prof.result.leaks().to_dict("records")
    assert intermittent.pop("source").endswith(line_of(leaky_loop, "now_and_then.append"))
    assert intermittent == {"bytes_per_step": pytest.approx(1024 * KIB / 3), "size_bytes": 3 * 1024 * KIB, "count": 3}
    assert steady.pop("source").endswith(line_of(leaky_loop, "every_step.append"))
    assert steady == {"bytes_per_step": 64 * 64 * 4, "size_bytes": 9 * 64 * 64 * 4, "count": len(kept[0])}
    growth = prof.result.advise().set_index("rule")["where"]["memory_growth"]
    assert growth.endswith(line_of(leaky_loop, "now_and_then.append"))
