"""Small training programs with a cause of slowness planted in each, and the same programs without it."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

import torch
import torch.distributed as dist
from torch.profiler import record_function
from torch.utils.data import DataLoader, Dataset

WIDTH = 512
BATCH = 1024
# Makes the function that runs one step, with the cause or without it.
Program = Callable[[bool], Callable[[], None]]


@dataclass(frozen=True)
class Case:
    """A program, and the question whose answer should be its step without the cause.

    That is `faster` for a Profile's what_if, or else `even` for a Cluster's. `options` are those of the capture.
    """

    name: str
    program: Program
    faster: Mapping[str, float] | None = None
    even: list[int] | None = None
    options: Mapping[str, bool] = field(default_factory=dict)
    ranks: int = 1


class Extra(torch.nn.Sequential):
    """Layers that the model could do without."""


def _layers(count: int) -> list[torch.nn.Module]:
    return [layer for _ in range(count) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())]


def _training(*more: torch.nn.Module) -> Callable[[torch.Tensor], None]:
    """Return a function that trains a small network on a batch."""
    model = torch.nn.Sequential(*_layers(4), *more)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def train(batch: torch.Tensor) -> None:
        optimizer.zero_grad(set_to_none=False)
        model(batch).square().mean().backward()
        optimizer.step()

    return train


@cache
def _batch() -> torch.Tensor:
    return torch.randn(BATCH, WIDTH)


def _training_after(work: Callable[[], object], *more: torch.nn.Module) -> Callable[[], None]:
    train = _training(*more)

    def step() -> None:
        work()
        train(_batch())

    return step


class _SlowBatches(Dataset[int]):
    """Batches that each take some time to come, as from a slow disk."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> int:
        time.sleep(self._seconds)
        return index


def _loader(slow_s: float, fixed_s: float, workers: int) -> Program:
    def program(is_planted: bool) -> Callable[[], None]:
        dataset = _SlowBatches(slow_s if is_planted else fixed_s)
        batches: Iterator[int] = iter(DataLoader(dataset, batch_size=None, num_workers=workers))
        return _training_after(lambda: next(batches))

    return program


def _needless_sort(is_planted: bool) -> Callable[[], None]:
    return _training_after(lambda: is_planted and _batch().flatten().sort())


def _long_scan(is_planted: bool) -> Callable[[], None]:
    rows = torch.randn(BATCH * (4 if is_planted else 1), WIDTH)
    return _training_after(lambda: rows.logcumsumexp(1))


def _extra_layers(is_planted: bool) -> Callable[[], None]:
    return _training_after(lambda: None, Extra(*_layers(3 if is_planted else 0)))


def _collection(is_planted: bool) -> Callable[[], None]:
    return _training_after(lambda: is_planted and gc.collect())


def _logging(is_planted: bool) -> Callable[[], None]:
    def log() -> None:
        with record_function("logging"):
            if is_planted:
                repr(_batch()[:128].tolist())

    return _training_after(log)


def _slow_rank(is_planted: bool) -> Callable[[], None]:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*_layers(4)))
    batch = torch.randn(BATCH * (3 if is_planted and dist.get_rank() == 1 else 1), WIDTH)
    return lambda: model(batch).square().mean().backward()


def _exposed_all_reduce(is_planted: bool) -> Callable[[], None]:
    message = torch.zeros(16_000_000)
    return _training_after(lambda: is_planted and dist.all_reduce(message))


def _beside_an_all_reduce(*, elements: int, seconds: float) -> Callable[[], None]:
    """Return a step in which an all-reduce runs while the host waits, as it would for a device."""
    message = torch.zeros(elements)
    train = _training()

    def step() -> None:
        pending = dist.all_reduce(message, async_op=True) if elements else None
        with record_function("elsewhere"):
            time.sleep(seconds)
        train(_batch())
        if pending is not None:
            pending.wait()

    return step


def _hidden_all_reduce(is_planted: bool) -> Callable[[], None]:
    return _beside_an_all_reduce(elements=4_000_000 if is_planted else 0, seconds=0.06)


def _shorter_cover(is_planted: bool) -> Callable[[], None]:
    return _beside_an_all_reduce(elements=2_000_000, seconds=0.08 if is_planted else 0.04)


CASES = [
    Case("A slow loader without workers", _loader(0.06, 0, workers=0), {"data loading": math.inf}),
    Case("The same, made twice as fast", _loader(0.12, 0.06, workers=0), {"data loading": 2}),
    Case("A loader whose worker falls behind", _loader(0.15, 0, workers=1), {"data loading": math.inf}),
    Case("A slow loader whose workers keep up", _loader(0.06, 0, workers=2), {"data loading": math.inf}),
    Case("A needless sort", _needless_sort, {"aten::sort": math.inf}),
    Case("A scan, made four times as fast", _long_scan, {"aten::logcumsumexp": 4}),
    Case("A needless module", _extra_layers, {"Extra": math.inf}, options={"modules": True}),
    Case("Garbage collection in each step", _collection, {"garbage collection": math.inf}, options={"stack": True}),
    Case("Slow logging in a range", _logging, {"logging": math.inf}),
    Case("gloo: a rank with three times the work", _slow_rank, even=[1], ranks=2),
    Case("gloo: an exposed all-reduce", _exposed_all_reduce, {"communication": math.inf}, ranks=2),
    Case("gloo: a hidden all-reduce", _hidden_all_reduce, {"communication": math.inf}, ranks=2),
    Case("gloo: the work that hides one, halved", _shorter_cover, {"elsewhere": 2}, ranks=2),
]
