"""A program that plays many programs, each in a child that is forked before any work, and has a rank of its own.

So one import of torch serves them all. It writes each exit code, and what each scene said, as JSON.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import traceback
from pathlib import Path

gc.disable()  # It spares a second of importing.

import torch  # noqa: E402
import torch._dynamo  # noqa: E402

from tests.capture.training import Counting  # noqa: E402

SCENES = []
FORK = multiprocessing.get_context("fork")


def scene(function):
    SCENES.append(function)
    return function


def say(value):
    with Path(f"said-{os.environ['RANK']}").open("a") as file:
        print(value, file=file)


def train(steps=5, after_step=lambda step: None):
    model = Counting()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(steps):
        model(torch.ones(4)).backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)


def signal_after(last_step, number=signal.SIGTERM):
    return lambda step: step == last_step and os.kill(os.getpid(), number)


@scene
def forked_by_multiprocessing():
    torch.nn.Linear(1, 1)(torch.ones(1))
    worker = FORK.Process(target=train, args=(3,))
    worker.start()
    worker.join()


@scene
def forked_while_the_launcher_records():
    train(2)
    if os.fork() == 0:
        train(4)
        os._exit(0)
    os.wait()


@scene
def with_helpers():
    class Transformed:
        def __len__(self):
            return 9

        def __getitem__(self, index):
            return torch.nn.Linear(1, 1)(torch.ones(1)).detach()

    def helpers(step):
        if step == 0:
            list(torch.utils.data.DataLoader(Transformed(), num_workers=1))
            helper = FORK.Process(target=torch.nn.ReLU(), args=(torch.ones(1),))
            helper.start()
            helper.join()

    train(after_step=helpers)


def train_compiled(compile):
    """Train without zero_grad, and say how often torch compiled. A graph break is an error."""
    graphs = []
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    model.register_forward_hook(lambda *_: None)  # With a hook, torch traces all of a module's call.

    class Net(torch.nn.Module):
        def forward(self, x):
            return model(x).sin().sum()

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    compiled = compile(Net(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    for _ in range(3):
        compiled(torch.ones(4)).backward()
        optimizer.step()
    say(len(graphs))


@scene
def compiled_in_place():
    train_compiled(lambda net, **options: net.compile(**options) or net)


@scene
def compiled_module():
    train_compiled(torch.compile)


@scene
def compiled_function():
    train_compiled(lambda net, **options: torch.compile(lambda x: net(x), **options))


@scene
def traced_first():
    traced = torch.jit.trace(torch.nn.Sequential(torch.nn.Linear(4, 4)), torch.ones(4), check_trace=False)
    say("profiler" in str(traced.inlined_graph))
    train()


@scene
def terminated():
    train(after_step=signal_after(2))


@scene
def terminated_while_the_window_is_written():
    export = torch.profiler.profile.export_chrome_trace
    torch.profiler.profile.export_chrome_trace = lambda *given: (os.kill(os.getpid(), signal.SIGTERM), export(*given))
    train()


@scene
def terminated_with_a_handler_that_raises_the_signal_again():
    def handler(number, frame):
        say("handled")
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGTERM, handler)
    train(after_step=signal_after(2))


@scene
def terminated_with_a_late_handler_that_carries_on():
    def after_step(step):
        if step == 0:
            say(signal.getsignal(signal.SIGTERM).name)
            say(signal.signal(signal.SIGTERM, lambda *_: say("handled")).name)
        signal_after(1)(step)

    train(after_step=after_step)


@scene
def exits_at_once():
    train(3)
    os._exit(5)


@scene
def killed():
    train(after_step=signal_after(2, signal.SIGKILL))


def fails_in(method):
    def fail(*_):
        raise OSError(f"{method} is broken")

    setattr(torch.profiler.profile, method, fail)
    train(after_step=say)


@scene
def cannot_start():
    fails_in("prepare_trace")


@scene
def cannot_write():
    fails_in("export_chrome_trace")


@scene
def starts_its_own_profiler():
    train(3)
    with torch.profiler.profile() as own:
        torch.ones(1).cos()
    say(sum(event.name == "aten::cos" for event in own.events()))


@scene
def has_its_own_profiler_waiting():
    with torch.profiler.profile(schedule=torch.profiler.schedule(wait=2, warmup=1, active=1, repeat=1)) as own:
        train(after_step=lambda step: own.step())
    say(sum(event.name == "aten::sin" for event in own.events()))


@scene
def steps_other_optimizers():
    other = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
    train(after_step=lambda step: [other.step() for _ in range(9)])


@scene
def infers():
    model = Counting()
    model.more = torch.nn.Linear(1, 1)  # So that the model is larger than its first part
    with torch.no_grad():
        for _ in range(5):
            model(torch.ones(4))


@scene
def ends_too_soon():
    train(1)


def play(rank, function):
    """Run a scene in a child, and return its exit code and the lines that it said."""
    os.environ["RANK"] = str(rank)
    if os.fork() == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    said = Path(f"said-{rank}")
    said.touch()
    return {"rank": rank, "code": code, "said": said.read_text().split()}


if __name__ == "__main__":
    played = {function.__name__: play(rank, function) for rank, function in enumerate(SCENES)}
    Path(sys.argv[1]).write_text(json.dumps(played))
    os._exit(0)
