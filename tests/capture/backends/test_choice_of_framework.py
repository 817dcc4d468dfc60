"""Which framework's backend is chosen. MindSpore is a mock here: tests/real_mindspore has the real one."""

import sys
from types import SimpleNamespace

import pytest
import torch

import npuprof_nb
from npuprof_nb import CaptureError
from npuprof_nb.capture.backends import backend_of_device, resolve_backend
from npuprof_nb.capture.backends.base import global_rank


@pytest.fixture
def mindspore(monkeypatch):
    mock = SimpleNamespace(target="CPU", profiler=SimpleNamespace(profile=None))
    mock.get_context = lambda name: mock.target
    monkeypatch.setitem(sys.modules, "mindspore", mock)
    return mock


def test_a_process_that_imported_only_mindspore_gets_the_backend_of_its_target(mindspore, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    for mindspore.target, device in [("CPU", "cpu"), ("Ascend", "npu")]:
        backend = resolve_backend("auto")
        assert (backend.framework, backend.traits.name) == ("mindspore", device)
    assert "torch" not in sys.modules
    mindspore.target = "GPU"
    with pytest.raises(CaptureError, match="target is GPU"):
        resolve_backend("auto")


def test_a_snapshot_is_refused(mindspore, tmp_path):
    with pytest.raises(npuprof_nb.OptionError, match="PyTorch's allocator"):
        npuprof_nb.record(backend="mindspore", snapshot=True, dir=tmp_path).__enter__()


def test_with_both_imported_torch_is_recorded_with_a_note(mindspore, tmp_path):
    assert resolve_backend("mindspore").framework == "mindspore"
    with npuprof_nb.record(dir=tmp_path) as prof:
        torch.ones(2)
    assert "other_framework" in {note.code for note in prof.result.notes}


def test_an_absent_mindspore_is_refused_and_is_no_device_of_torchs(monkeypatch):
    monkeypatch.setitem(sys.modules, "mindspore", None)
    with pytest.raises(CaptureError, match="MindSpore is not installed"):
        resolve_backend("mindspore")
    assert backend_of_device("mindspore:0") is None


def test_the_rank_of_msrun_counts_only_under_mindspore(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("RANK_ID", "3")
    assert global_rank() is None
    communication = SimpleNamespace(GlobalComm=SimpleNamespace(INITED=False), get_rank=lambda: 5)
    monkeypatch.setitem(sys.modules, "mindspore.communication", communication)
    assert global_rank() == 3
    communication.GlobalComm.INITED = True
    assert global_rank() == 5
