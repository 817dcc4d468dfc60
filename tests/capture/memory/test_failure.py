"""Errors of running out of memory. The messages have the forms of torch's and torch_npu's releases."""

import gc
import weakref
from contextlib import suppress

import pytest
import torch

import npuprof_nb
from npuprof_nb.capture.memory.failure import failure_of
from npuprof_nb.readers.memory_record import read_memory_record

MIB = 2**20
GIB = 2**30


@pytest.mark.parametrize(
    ("error", "device", "requested", "free"),
    [
        (
            RuntimeError(
                "NPU out of memory. Tried to allocate 258.00 MiB (NPU 1; 8.00 GiB total capacity; 41.00 KiB already "
                "allocated; 41.00 KiB current active; 1.50 GiB free; 2.00 MiB reserved in total by PyTorch)"
            ),
            1,
            258 * MIB,
            1536 * MIB,
        ),
        (
            RuntimeError(
                "NPU out of memory. NPUWorkspaceAllocator tried to allocate 2.00 GiB(NPU 7; 60.96 GiB total capacity; "
                "512 bytes free)"
            ),
            7,
            2 * GIB,
            512,
        ),
        (
            torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 3 has a total capacity of 79.15 GiB of which "
                "3.25 MiB is free."
            ),
            3,
            20 * MIB,
            3328 * 1024,
        ),
        (torch.OutOfMemoryError("NPU out of memory. Tried to allocate more than 1EB memory."), None, None, None),
        (RuntimeError("CUDA error: out of memory"), None, None, None),
        (MemoryError("Unable to allocate 8.00 GiB for an array with shape (1073741824,)"), None, 8 * GIB, None),
        (MemoryError(), None, None, None),
    ],
)
def test_the_figures_are_those_of_the_message(error, device, requested, free):
    failure = failure_of(error)
    assert (failure.device, failure.requested_bytes, failure.device_free_bytes) == (device, requested, free)
    assert failure.message


def test_other_errors_are_no_failures_even_in_a_cycle():
    error = ValueError("NPU out of memory")
    error.__cause__ = RuntimeError("The reader is out of memory maps")
    error.__cause__.__context__ = error
    assert (failure_of(error), failure_of(None)) == (None, None)


def exhaust(alive):
    held = torch.ones(MIB // 4)
    alive.append(weakref.ref(held))
    try:
        torch.empty(2**50, dtype=torch.uint8)
    except RuntimeError as error:
        raise KeyError("wrapped") from error


@pytest.mark.parametrize("options", [{"snapshot": True}, {"level": "L2"}])
def test_the_hosts_failure_is_stored_and_explained_and_nothing_is_kept_alive(record, capsys, options):
    alive = []
    with suppress(KeyError), record(**options) as prof:  # pytest.raises would keep the error.
        exhaust(alive)
    (window,) = prof.result.info.path.glob("window_*")
    failure = read_memory_record(window).failure
    assert (failure.device, failure.requested_bytes) == (None, 2**50)
    assert failure.call_stack == f"{__file__}({exhaust.__code__.co_firstlineno + 4}): exhaust"
    assert "Out of memory" in capsys.readouterr().err
    gc.collect()
    assert alive[0]() is None


def test_a_summary_that_fails_does_not_replace_the_error(record, monkeypatch, capsys):
    monkeypatch.setattr("npuprof_nb.api.summarizing.memory_summary_page", lambda _: 1 / 0)
    with pytest.raises(RuntimeError, match="can't allocate"), record(memory=True):
        torch.empty(2**50)
    assert "cannot be shown. ZeroDivisionError" in capsys.readouterr().err


def test_on_the_cpu_a_snapshot_needs_stacks(record):
    with pytest.raises(npuprof_nb.OptionError, match="--no-stack"):
        record(snapshot=True, stack=False)
