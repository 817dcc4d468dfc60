"""The history on a mock GPU. torch.cuda's own Python code runs, over mocks of its native functions."""

import pickle
from unittest import mock

import pytest
import torch

from npuprof_nb import CaptureError
from npuprof_nb.capture.memory.history import MOST_EVENTS
from npuprof_nb.capture.memory.step_counts import StepCounts
from npuprof_nb.capture.recorder import Recorder
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.memory_record import read_memory_record


class Gpu:
    """One segment, from which blocks of 512 bytes are taken and never freed."""

    def __init__(self):
        self.events = []
        self.switch = mock.Mock()

    def allocate(self):
        self.events.append({"action": "alloc", "addr": 512 * len(self.events), "size": 512, "stream": 0, "frames": []})

    def stats(self, card):
        count = len(self.events)
        return {"allocation": {"all": {"allocated": count, "current": count, "freed": 0}}}

    def snapshot(self, pool):
        block = {"size": 512, "requested_size": 512, "state": "active_allocated", "frames": []}
        blocks = [block | {"address": event["addr"]} for event in self.events]
        segment = {"device": 0, "address": 0, "total_size": 512 * len(blocks), "stream": 0, "blocks": blocks}
        return {"segments": [segment] if blocks else [], "device_traces": [self.events]}


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    natives = {
        "_cuda_record_memory_history": gpu.switch,
        "_cuda_isHistoryEnabled": lambda: False,
        "_cuda_memorySnapshot": gpu.snapshot,
        "_cuda_memoryStats": gpu.stats,
    }
    for name, function in natives.items():
        monkeypatch.setattr(torch._C, name, function, raising=False)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_name": "Mock GPU",
        "mem_get_info": (1000, 8000),
        "get_per_process_memory_fraction": 1.0,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name), return_value=answer))
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "_queued_calls", [])
    return gpu


def history(folder):
    return Recorder(CaptureOptions(backend="cuda", snapshot=True, dir=folder, name="try"), history_only=True)


def test_the_history_is_switched_on_and_off_and_steps_follow_the_models_calls(gpu, tmp_path):
    model = torch.nn.Linear(1, 1)
    model.register_forward_hook(lambda *_: gpu.allocate())
    with history(tmp_path) as prof, torch.no_grad():
        for _ in range(3):
            model(torch.ones(1))
    on, off = (call.args for call in gpu.switch.call_args_list)
    assert (on[:4], off[0]) == (("all", "alloc", "python", MOST_EVENTS), None)
    (file,) = tmp_path.glob("*/snapshot.pickle")
    assert pickle.loads(file.read_bytes()) == gpu.snapshot(None)
    assert read_memory_record(file.parent).cards[0].allocations_after_steps == [2, 1, 0]
    info = prof.result.info
    assert (info.backend, info.device, info.name) == ("cuda", "Mock GPU", "try")


def test_a_card_that_the_block_never_opens_stays_closed(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "_initialized", False)
    with pytest.raises(CaptureError, match="--backend cpu"), history(tmp_path):
        pass
    ((start, _),) = torch.cuda._queued_calls
    start()  # As torch does if the card is opened later
    assert (gpu.switch.called, list(tmp_path.iterdir())) == (False, [])


def test_an_allocator_without_a_history_is_refused_before_the_block(gpu, tmp_path):
    gpu.switch.side_effect = RuntimeError("cudaMallocAsync does not yet support recordHistory")
    with pytest.raises(CaptureError, match="cudaMallocAsync"):
        history(tmp_path).__enter__()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("actions", "fits"),
    [
        ("alloc alloc", True),
        ("alloc", True),  # The ring has lost its beginning.
        ("workspace_snapshot segment_alloc alloc alloc alloc", True),
        ("alloc alloc alloc", False),
        ("", False),
    ],
)
def test_two_counted_allocations_fit_only_some_histories(gpu, actions, fits):
    counts = StepCounts(torch.cuda)
    gpu.allocate()
    gpu.allocate()
    counts.stop()
    assert counts.fit(0, [{"action": action} for action in actions.split()], began_earlier=False) == fits
