import weakref

import pytest
import torch

import npuprof_nb
from npuprof_nb.capture.backends.cuda import CudaBackend
from npuprof_nb.capture.module_ranges import ModuleRanges
from tests.builders import cells
from tests.capture.training import Counting

X = torch.ones(2, 4)
MARKS = [["Counting", None], ["Sequential", "layers"], ["Linear", "layers.0"], ["ReLU", "layers.1"]]


def modules(profile):
    return cells(profile.events.query("kind == 'module'"), "module", "attribute")


@pytest.mark.parametrize("level", ["L0", "L2"])
def test_every_call_is_marked_once_with_its_class_and_path(record, level):
    model = Counting()
    with record(level=level, modules=True) as prof:
        model(X)
    assert modules(prof.result) == MARKS


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_ranges_close_on_exceptions_and_nothing_stays_behind(record, kind):
    class Failing(torch.nn.Module):
        def forward(self, module):
            raise kind

    call = vars(torch.nn.Module)["_call_impl"]
    with record(modules=True) as prof:
        with pytest.raises(kind):
            Failing()(module=None)
        torch.nn.ReLU()(X)
    events = prof.result.events
    assert cells(events.query("kind == 'module'"), "module", "parent") == [["Failing", 0], ["ReLU", 0]]
    assert vars(torch.nn.Module)["_call_impl"] is call


def test_mark_modules_serves_a_profiler_of_the_users(tmp_path):
    model = Counting()
    with torch.profiler.profile() as profiler, npuprof_nb.mark_modules(model), npuprof_nb.mark_modules():
        model.layers(X)
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    assert modules(npuprof_nb.load(tmp_path / "t.json")) == MARKS[1:]


def test_cuda_gets_balanced_nvtx_ranges(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda.nvtx, "range_push", calls.append)
    monkeypatch.setattr(torch.cuda.nvtx, "range_pop", lambda: calls.append("pop"))
    with ModuleRanges(CudaBackend).installed():
        torch.nn.Sequential(torch.nn.ReLU())(X)
    assert calls == ["nn.Module: Sequential", "nn.Module: ReLU (0)", "pop", "pop"]


def test_names_that_are_not_ascii_survive(tmp_path):
    model = type("注意力", (torch.nn.Sequential,), {})()
    model.add_module('投影"%41', torch.nn.Linear(4, 4))
    with npuprof_nb.record(level="L1", backend="cpu", modules=True, dir=tmp_path) as prof:
        model(torch.ones(4))
    assert prof.result.modules()["path"].tolist()[:2] == ["注意力", "注意力/Linear"]
    assert prof.result.modules(instances=True)["attribute"].dropna().tolist() == ['投影"%41']


def test_a_dropped_module_is_not_kept_alive_and_its_label_not_inherited(record):
    with record(modules=True) as prof:
        for kind in (torch.nn.ReLU, torch.nn.Tanh) * 2:  # Each is likely to get the id of the one before it.
            module = kind()
            module(X)
            reference = weakref.ref(module)
            del module
            assert reference() is None
    assert [name for name, _ in modules(prof.result)] == ["ReLU", "Tanh"] * 2


def test_of_two_models_of_one_size_the_first_names_a_part_that_they_share(record):
    shared = torch.nn.ReLU()
    models = [torch.nn.ModuleDict({name: shared}) for name in "ab"]
    with npuprof_nb.mark_modules(*models), record() as prof:
        shared(X)
    assert modules(prof.result) == [["ReLU", "a"]]
