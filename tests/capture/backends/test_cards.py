"""Following the model to its card."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from npuprof_nb.capture.backends.cuda import CudaBackend

PROGRAM = """
import os, torch
from npuprof_nb.capture.session import Session
from npuprof_nb import Schedule
from npuprof_nb.model.options import CaptureOptions
from npuprof_nb.readers.record import read_record

def capture(card, **schedule):
    "Print the cards that the profiler touched, and the notes on them. Nothing needs to be parsed for that."
    open(os.environ["STANDIN_LOG"], "w").close()
    session = Session(CaptureOptions(schedule=Schedule(**schedule)))
    for _ in range(4):
        torch.empty(8, device=card)
        session.step()
    session.finish(None)
    calls = open(os.environ["STANDIN_LOG"]).read().splitlines()
    print("used", sorted({call[-1] for call in calls if " card " in call}), end=" ")
    print("profiled", [call[-1] for call in calls if call.startswith("profiles")], end=" ")
    print(read_record(session.windows[0]).note_codes)

weights = torch.empty(1024, device="npu:1")
capture("npu:1")
print(torch.empty(1 << 20, device="npu").device)
larger = torch.empty(1 << 20, device="npu:0")
capture("npu:1", skip_first=1)
capture("npu:1")
"""


def test_the_npu_profiler_runs_on_the_models_card_and_leaves_the_current_one_as_it_is(standin, tmp_path):
    variables = os.environ | standin() | {"STANDIN_CARDS": "2", "STANDIN_LOG": str(tmp_path / "log")}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=variables, text=True)
    alone, current, after_a_step, misled = printed.splitlines()
    assert (alone, current) == ("used ['1'] profiled ['1'] []", "npu:0")
    assert after_a_step.endswith("profiled ['1'] []")
    assert misled.endswith("profiled ['0'] ['other_cards']")


def test_only_the_gpus_in_use_are_awaited(monkeypatch):
    """torch.cuda is a mock, with tensors on the second and the third of three GPUs."""
    awaited = []
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 3,
        memory_stats=lambda card: {"allocation.all.allocated": card, "allocated_bytes.all.current": [0, 900, 5][card]},
        synchronize=awaited.append,
        get_device_name="GPU {}".format,
    )
    monkeypatch.setattr(torch, "cuda", cuda)
    backend = CudaBackend.__new__(CudaBackend)
    backend.synchronize()
    assert (awaited, backend.device()) == ([1, 2], "GPU 1")


@pytest.mark.parametrize("stats", [Mock(return_value={}), Mock(side_effect=RuntimeError)], ids=["zeros", "plugged in"])
def test_the_current_gpu_is_awaited_where_the_allocator_keeps_no_figures(monkeypatch, stats):
    cuda = Mock(device_count=lambda: 2, memory_stats=stats)
    monkeypatch.setattr(torch, "cuda", cuda)
    CudaBackend.__new__(CudaBackend).synchronize()
    cuda.synchronize.assert_called_once_with(None)
