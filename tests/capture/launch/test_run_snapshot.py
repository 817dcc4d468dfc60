"""``npuprof run --snapshot``, on the stand-in's real allocator and on the CPU."""

import sys

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.readers.memory_record import read_memory_record

# Each rank is forked before a card is open, so that one import of torch serves them all. The last is not forked.
RANKS = """
import gc; gc.disable()
import os, sys, torch_npu, torch, torch._dynamo

def train(steps, extra_bytes=0):
    weights = torch.empty(1000, device="npu:1")
    torch.npu.set_per_process_memory_fraction(80 / 8192, 1)  # Five segments of 14 MiB fit.
    torch.empty(extra_bytes, dtype=torch.uint8, device="npu:1")
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    kept = []
    for _ in range(steps):
        model(torch.ones(1)).backward()
        kept.append(torch.empty(12 * 2**20, dtype=torch.uint8, device="npu:1"))
        optimizer.step()

def catches():
    try:
        train(9)
    except RuntimeError:
        pass

for rank, work in enumerate([lambda: train(3), lambda: train(3), catches]):
    os.environ["RANK"] = str(rank)
    if os.fork() == 0:
        work()
        os._exit(0)
    os.wait()
os.environ["RANK"] = "3"
train(0, 2**30)
"""
EXITS_IN_ITS_HANDLER = """
import gc; gc.disable()
import sys, torch
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
try:
    for _ in range(25):
        model(torch.ones(1)).backward()
        optimizer.step()
    torch.empty(2**50, dtype=torch.uint8)
except RuntimeError:
    sys.exit(7)
"""


def run(folder, script, *flags):
    (folder / "train.py").write_text(script)
    return main(["run", "--snapshot", "--dir", str(folder), *flags, "--", sys.executable, str(folder / "train.py")])


def test_each_chosen_rank_keeps_its_history_however_it_ends(standin, tmp_path, capsys):
    variables = standin() | {"STANDIN_CARDS": "2", "STANDIN_LOG": tmp_path / "cann.log"}
    assert run(tmp_path, RANKS, "--ranks=0,2-3", *(f"--env={name}={value}" for name, value in variables.items())) == 1
    records = [read_memory_record(file.parent) for file in tmp_path.glob("*/*/snapshot.pickle")]
    ends_well, catches, dies_before_its_first_step = sorted(records, key=lambda record: record.rank)
    assert (ends_well.failure, ends_well.cards[0].allocations_after_steps) == (None, [2, 1, 0])
    assert catches.cards[0].allocations_after_steps == [4, 3, 2, 1, 0]
    assert catches.failure.call_stack.startswith(f"{tmp_path / 'train.py'}(14): train\n")
    assert (dies_before_its_first_step.failure.device, dies_before_its_first_step.failure.requested_bytes) == (1, 2**30)
    printed = capsys.readouterr()
    assert ("The cause is a leak" in printed.out, "this is rank 2" in printed.err) == (True, True)
    assert "train.py(6): train" in printed.out  # The weights, from before the first work
    calls = (tmp_path / "cann.log").read_text()
    assert ("card 0" in calls, "profiles" in calls) == (False, False)


def test_on_the_cpu_the_first_steps_are_recorded_and_a_later_failure_is_added(tmp_path, capsys):
    assert run(tmp_path, EXITS_IN_ITS_HANDLER, "--backend", "cpu") == 7
    assert capsys.readouterr().out.startswith("\nOut of memory")
    profile = npuprof_nb.last()
    assert profile.info.steps == 20
    assert {"first_steps_only", "no_allocator_history", "failure_after_window"} <= {note.code for note in profile.notes}
