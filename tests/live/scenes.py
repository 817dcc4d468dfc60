"""A program that plays many programs, each in a child that is forked before any work, and has a rank of its own.

So one import of torch serves them all. It writes each scene's rank and exit code as JSON.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

gc.disable()  # It spares a second of importing.

import torch  # noqa: E402
import torch._dynamo  # noqa: E402

import npuprof_nb  # noqa: E402
from npuprof_nb.live.watch import watch  # noqa: E402

SCENES = []
FORK = multiprocessing.get_context("fork")


def scene(function):
    SCENES.append(function)
    return function


def train(steps, batches=None):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches or torch.ones(steps, 4):
        model(batch).sum().backward()
        optimizer.step()


def call_a_model(times):
    model = torch.nn.Linear(1, 1)
    for _ in range(times):
        model(torch.ones(1))


@scene
def with_a_loaders_worker():
    class Transformed:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.nn.Linear(4, 4)(torch.ones(4)).detach()

    loader = torch.utils.data.DataLoader(Transformed(), num_workers=1)
    train(4, loader)
    train(4, loader)


@scene
def launches_a_worker():
    call_a_model(1)
    worker = FORK.Process(target=train, args=(3,))
    worker.start()
    worker.join()


@scene
def spawns_a_worker_that_fails():
    def work(_):
        train(4)
        raise ZeroDivisionError

    call_a_model(9)
    torch.multiprocessing.start_processes(work, start_method="fork")


@scene
def exits_for_an_error():
    try:
        train(2)
        raise ZeroDivisionError
    except ZeroDivisionError:
        sys.exit(1)


@scene
def catches_its_exit():
    train(2)
    with suppress(SystemExit):
        sys.exit(1)
    train(1)


@scene
def exits_at_once():
    train(3)
    os._exit(5)


@scene
def terminated():
    train(4)
    os.kill(os.getpid(), signal.SIGTERM)


@scene
def killed():
    train(6)
    (log,) = Path("logs").glob(f"rank{os.environ['RANK']}-*")
    while "\n5," not in log.read_text():
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


@scene
def watches_itself():
    with watch(tokens_per_step=7):
        train(5)
    train(9)


@scene
def watches_itself_after_a_trial_run():
    call_a_model(3)
    with npuprof_nb.watch(tokens_per_step=7):
        train(2)


def play(rank, function):
    os.environ["RANK"] = str(rank)
    child = FORK.Process(target=function)
    child.start()
    child.join()
    return {"rank": rank, "code": child.exitcode}


if __name__ == "__main__":
    played = {function.__name__: play(rank, function) for rank, function in enumerate(SCENES)}
    Path(sys.argv[1]).write_text(json.dumps(played))
    os.environ["RANK"] = str(len(SCENES))
    train(2)
    raise KeyError("the program's own")
