"""The census of weights, gradients and optimizer state. A float takes 4 bytes throughout."""

import gc
import json
import time
import weakref
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import npuprof_nb
from npuprof_nb import Schedule
from npuprof_nb.capture.memory import inventory
from npuprof_nb.capture.memory.census import Census
from npuprof_nb.capture.session import Session
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.memory_record import Card, read_memory_record

# Made on import, and so hidden by the gc.freeze that follows the collection of the tests
FROZEN = SimpleNamespace(parts={"model": nn.Linear(3, 1, bias=False)})


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(8, 16))])
        self.register_buffer("scale", torch.ones(16))

    @torch.enable_grad()
    def forward(self, x):
        hidden = self.blocks[0](x)
        return (hidden * self.scale).sum()


LINEAR = "Net/Sequential/Linear"
LINEAR_BYTES = (8 * 16 + 16) * 4


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2, 8)).backward()
    optimizer.step()


def sizes(residents):
    totals = Counter()
    for resident in residents:
        totals[resident.role, resident.module] += resident.size_bytes
    return totals


def census_of(work):
    census = Census(on_cards=False)
    work()
    return census.finish()


def test_a_model_in_training_is_counted_and_an_idle_one_and_garbage_are_not():
    model, idle, garbage = Net(), Net(), Net()
    optimizers = {each: torch.optim.Adam(each.parameters()) for each in (model, idle, garbage)}
    train(idle, optimizers[idle])
    garbage.cycle = [garbage, optimizers.pop(garbage)]
    unused_wrapper = nn.Sequential(model)
    del garbage
    record = census_of(lambda: train(model, optimizers[model]))
    weights = {("weights", "Net"): 16 * 4, ("weights", LINEAR): LINEAR_BYTES}
    assert sizes(record.at_start) == weights
    # Adam keeps two moments, and a count of steps for each of the two parameters.
    trained = {("gradients", LINEAR): LINEAR_BYTES, ("optimizer", LINEAR): 2 * LINEAR_BYTES + 2 * 4}
    assert sizes(record.at_end) == weights | trained
    assert unused_wrapper[0].scale.data_ptr() in {resident.address for resident in record.at_end}
    assert (record.notes, record.cards) == ([], [])
    (forward,) = [forward for forward in record.forwards if forward.name == "Net"]
    assert (forward.file, forward.last_line - forward.first_line) == (__file__, 3)


def test_a_storage_is_released_when_its_last_view_goes_or_it_is_resized_and_nothing_is_kept_alive():
    model = nn.Sequential(nn.Linear(8, 3, bias=False), nn.Linear(3, 5, bias=False))
    model(torch.ones(8)).sum().backward()
    view = model[0].weight.grad[0]
    census = Census(on_cards=False)
    model(torch.ones(8))
    moments = [time.time_ns()]
    model.zero_grad()
    moments.append(time.time_ns())
    del view
    moments.append(time.time_ns())
    model[1].weight.untyped_storage().resize_(0)
    moments.append(time.time_ns())
    reference = weakref.ref(model)
    del model
    assert reference() is None
    record = census.finish()
    released = sorted(record.at_start, key=lambda resident: resident.released_ns)
    expected = [("gradients", 15 * 4), ("gradients", 24 * 4), ("weights", 15 * 4), ("weights", 24 * 4)]
    assert [(resident.role, resident.size_bytes) for resident in released] == expected
    assert [sum(moment < resident.released_ns for moment in moments) for resident in released] == [1, 2, 3, 4]
    assert record.at_end == []
    assert "resize_" not in vars(torch.UntypedStorage)
    assert vars(nn.Module)["__call__"] is nn.Module._wrapped_call_impl


def test_tied_weights_and_a_flat_buffer_count_once_and_master_copies_are_the_optimizers():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False), nn.Linear(10, 2, bias=False)).bfloat16()
    model[1].weight = model[0].weight
    flat = torch.zeros(60)
    model[0].weight.main_grad, model[2].weight.main_grad = flat[:40], flat[40:]
    masters = [weight.detach().float() for weight in model.parameters()]
    optimizer = torch.optim.SGD(masters)
    optimizer.state[masters[0]] = {"nested": [{"moment": torch.zeros(7)}]}
    record = census_of(lambda: (model(torch.tensor([1])), masters[0].add_(1)))
    assert sizes(record.at_end) == {
        ("weights", "Sequential/Embedding"): 40 * 2,
        ("weights", "Sequential/Linear"): 20 * 2,
        ("gradients", "Sequential"): 60 * 4,
        ("optimizer", None): (60 + 7) * 4,
    }


def test_bare_parameters_are_weights_and_a_frozen_model_is_found():
    weight, idle = nn.Parameter(torch.ones(5)), nn.Parameter(torch.ones(50))
    optimizer = torch.optim.SGD([weight], momentum=0.9)

    def work():
        with torch.no_grad():
            FROZEN.parts["model"].requires_grad_(False)(idle[:3])
        weight.sum().backward()
        optimizer.step()

    bare = {(role, None): 5 * 4 for role in ("weights", "gradients", "optimizer")}
    assert gc.get_freeze_count()
    assert sizes(census_of(work).at_end) == bare | {("weights", "Linear"): 3 * 4}


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_odd_tensors_count_with_the_memory_that_they_have():
    model = nn.Identity()
    model.meta, model.lazy = nn.Linear(4, 4, device="meta"), nn.LazyLinear(4)
    model.half_built = nn.Linear.__new__(nn.Linear)
    with FakeTensorMode():
        model.fake = nn.Linear(4, 4)
    model.register_buffer("sparse", torch.sparse_coo_tensor([[0, 5, 9]], [1.0, 2, 3], [100], check_invariants=True))
    model.register_buffer("quantized", torch.quantize_per_tensor(torch.ones(11), 0.1, 0, torch.qint8))
    with torch.inference_mode():
        model.register_buffer("inferred", torch.ones(2))
    record = census_of(lambda: model(1))
    assert (sizes(record.at_end), record.notes) == ({("weights", "Identity"): 3 * (8 + 4) + 11 + 2 * 4}, [])


def test_a_card_can_give_what_is_reserved_and_free_within_its_limit(monkeypatch):
    """torch.cuda is a mock, on which the first of three GPUs is not in use."""
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 3,
        memory_stats=lambda card: {"allocation.all.allocated": card},
        mem_get_info=lambda card: {1: (500, 1000), 2: (500, 1000)}[card],
        memory_reserved=lambda card: 200,
        get_per_process_memory_fraction=lambda card: 1 / card,
    )
    monkeypatch.setattr(torch, "cuda", cuda)
    record = Census(on_cards=True).finish()
    assert record.cards == [Card(device=n, total_bytes=1000, usable_bytes=usable) for n, usable in [(1, 700), (2, 500)]]
    assert record.at_end == []


def test_an_error_becomes_a_note(monkeypatch):
    monkeypatch.setattr(inventory, "live_objects", lambda: 1 / 0)
    assert census_of(lambda: None).note_codes == ["census_incomplete"]


def test_windows_that_adjoin_each_get_a_census_that_is_not_in_their_trace(tmp_path):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters())
    schedule = Schedule(warmup=0, active=1, repeat=2)
    session = Session(CaptureOptions(level="L2", backend="cpu", dir=tmp_path, schedule=schedule))
    for _ in range(2):
        train(model, optimizer)
        session.step()
    session.finish(None)
    first, second = map(read_memory_record, session.windows)
    assert [sizes(each.at_start)["gradients", LINEAR] for each in (first, second)] == [0, LINEAR_BYTES]
    assert {resident.role for resident in second.at_start if resident.released_ns} == {"gradients"}
    for window in session.windows:
        names = [event["name"] for event in json.loads((window / "trace.json").read_text())["traceEvents"]]
        assert not [name for name in names if "inventory" in name]


def test_the_call_that_opens_a_window_counts(tmp_path):
    model = Net()
    schedule = Schedule(warmup=1, active=1)
    with npuprof_nb.record(memory=True, backend="cpu", dir=tmp_path, schedule=schedule, step="forward"):
        for _ in range(3):
            model(torch.ones(8))
    (window,) = tmp_path.glob("*/window_0")
    record = read_memory_record(window)
    assert (sizes(record.at_end)["weights", LINEAR], record.lines) == (LINEAR_BYTES, None)


def test_a_capture_without_memory_takes_no_census(tmp_path):
    session = Session(CaptureOptions(level="L1", stack=True, backend="cpu", dir=tmp_path))
    session.finish(None)
    assert read_memory_record(session.windows[0]) is None
