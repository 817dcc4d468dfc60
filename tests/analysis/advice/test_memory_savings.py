"""What checkpointing and sharding would free: by arithmetic on made-up steps, and against a real second capture."""

import re
from functools import partial

import pytest

import npuprof_nb
from npuprof_nb.analysis.advice import memory_savings
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.module_calls import blocks_by_call
from tests.analysis.advice.trainings import Training
from tests.analysis.scenes import Scene
from tests.snapshots import MIB, Allocator, write_snapshot

CALL = "torch/nn/modules/module.py(1750): _call_impl"
IN_NET = ("net.py(9): forward", CALL, "train.py(5): <module>")
BACKWARD = ("torch/autograd/graph.py(8): _engine_run_backward", "train.py(6): <module>")
GELU = "torch/nn/functional.py(7): gelu"
LAYOUT = {"tensor_model_parallel_size": 8, "context_parallel_size": 1}


def found(rule, profile):
    return getattr(memory_savings, rule)(profile._results.analyses())


activations, state = partial(found, "activation_memory"), partial(found, "optimizer_memory")


def test_the_block_is_named_with_its_calls_its_bytes_and_its_time():
    finding = activations(Training().train().profile())
    # The peak has 100 from before, 9 outputs of 2, 8 times 20 held, and 1. Each block drops 20 + 2 + 20. One is
    # recomputed, output and all, beside a node's 1.
    assert (finding.where, finding.at_stake_bytes) == ("Net/Block", (3 * 42 - 1) * MIB)
    # The step has 8 calls of 100 us, 8 nodes of 200 us, and begins 200 us before its first kernel.
    assert finding.finding == (
        "Checkpointing the 4 calls of Net/Block would free 125.0 MiB of the peak of 279.0 MiB. "
        "That repeats the forward work, for up to 800.0 us a step, or 31% of the step."
    )


def test_a_far_cheaper_module_is_mentioned_or_preferred():
    nearly = activations(Training().train(attention=(40, 100), mlp=(8, 300)).profile())
    assert (nearly.where, nearly.at_stake_bytes) == ("Net/Block", (3 * 50 - 1) * MIB)
    # The Attention drops 3 times 40, and is recomputed once the last Mlp's 8 and 2 are gone.
    assert "Net/Block/Attention would free 130.0 MiB for 400.0 us" in nearly.finding
    assert activations(Training().train(attention=(400, 100), mlp=(8, 300)).profile()).where == "Net/Block/Attention"


@pytest.mark.parametrize(("card_mib", "fires"), [(1000, True), (2000, False)])
def test_a_card_with_room_keeps_both_quiet(card_mib, fires):
    profile = Training().train(state=300).add(cards=[{"total_bytes": card_mib * MIB}]).profile()
    assert (bool(activations(profile)), bool(state(profile))) == (fires, fires)


def test_without_memory_neither_is_checked():
    assert {"activation_memory", "optimizer_memory"} <= Scene().run("Add").profile().advise().attrs[
        "not_checked"
    ].keys()


def forward(card, lines=(3, 4, 5), sizes=(10, 10, 2), kernel=GELU, calls=6):
    """Allocate for some calls of a block, and return the addresses of each call's."""
    stacks = [(kernel, f"block.py({line}): forward", CALL, *IN_NET) for line in lines]
    return [[card.alloc(mib * MIB, *stack) for mib, stack in zip(sizes, stacks, strict=True)] for _ in range(calls)]


def backward(card, calls, leaked=None):
    for call in reversed(calls):
        for address in reversed(call):
            card.free(card.alloc(MIB, *BACKWARD))
            if call.index(address) != leaked:
                card.free(address)
    card.alloc(MIB, "train.py(8): <module>")


@pytest.fixture
def load(tmp_path):
    return lambda card: npuprof_nb.load(write_snapshot(tmp_path / "a.pickle", card))


@pytest.mark.parametrize(
    ("lines", "leaked", "freed_mib"),
    # Five calls' worth goes, and a node's 1. A leaked block stays, and the recomputation makes it once more.
    [((3, 4, 5), None, 5 * 20 + 1), ((3, 3, 3), None, 5 * 20 + 1), ((3, 4, 5), 0, 5 * 10 - 10 + 1)],
    ids=["by its lines", "on one line", "with a leak"],
)
def test_a_snapshot_has_its_calls_estimated(load, lines, leaked, freed_mib):
    card = Allocator()
    stacks = [(f"op.py({number}): run", f"block.py({line}): forward", CALL) for number, line in enumerate(lines)]
    sized = list(zip((10, 10, 2), stacks, strict=True))
    backward(card, [[card.alloc(mib * MIB, *stack, *IN_NET) for mib, stack in sized] for _ in range(6)], leaked)
    finding = activations(load(card))
    assert (finding.where, finding.at_stake_bytes) == ("net.py/block.py", freed_mib * MIB)
    assert "in about 6 calls" in finding.finding
    assert finding.finding.endswith("one more forward pass of those modules.")


@pytest.mark.parametrize(("later_mib", "freed_mib"), [(80, 133 - 81), (120, None)])
def test_the_peak_can_move_to_the_optimizer(load, later_mib, freed_mib):
    card = Allocator()
    backward(card, forward(card))
    card.alloc(later_mib * MIB, "torch/optim/adam.py(3): step", "train.py(9): <module>")
    finding = activations(load(card))
    assert (finding and finding.at_stake_bytes / MIB) == freed_mib


def test_inference_is_quiet(load):
    card = Allocator()
    forward(card)
    assert activations(load(card)) is None


@pytest.mark.parametrize("kernel", [GELU, "cache.py(7): update"])
def test_running_out_in_the_first_forward_pass_needs_a_sign_of_autograd(load, kernel):
    card = Allocator()
    forward(card, kernel=kernel)
    card.oom(10 * MIB, kernel, "block.py(3): forward", CALL, *IN_NET)
    finding = activations(load(card))
    if kernel != GELU:
        assert finding is None
        return
    assert "would have freed 100.0 MiB of the 132.0 MiB held when memory ran out" in finding.finding
    assert "torch.no_grad()" in finding.action


@pytest.mark.parametrize(("released", "freed_mib"), [(0, 5 * 20), (2, 3 * 20)], ids=["forward", "backward"])
def test_running_out_in_a_later_step(load, released, freed_mib):
    card = Allocator()
    backward(card, forward(card))
    calls = forward(card)
    for address in [address for call in calls for address in call][::-1][: 3 * released]:
        card.free(card.alloc(MIB, *BACKWARD))
        card.free(address)
    card.oom(500 * MIB)
    finding = activations(load(card))
    assert (finding.at_stake_bytes, "no_grad" in finding.action) == (freed_mib * MIB, False)


def test_the_calls_of_a_real_snapshot_are_those_of_resnet_50(real):
    analyses = npuprof_nb.load(real / "snapshots/expandable.pickle")._results.analyses()
    own = blocks_by_call(analyses, ledger_of(analyses), "resnet.py/container.py/resnet.py")
    assert own["call"].nunique() == 3 * 16


@pytest.mark.parametrize(
    ("info", "freed_mib", "words"),
    [
        ({"world_size": 4}, 300, "on each of 4 data-parallel ranks.* ZeroRedundancyOptimizer"),
        ({}, 350, "8 cards, for example, would free 350.0 MiB.* you train on several cards"),
        (
            {"world_size": 16, "metadata": {"distributed_args": LAYOUT | {"data_parallel_size": 2}}},
            200,
            "on each of 2 .* --use-distributed-optimizer",
        ),
    ],
)
def test_sharding_frees_all_but_one_ranks_part(info, freed_mib, words):
    finding = state(Training(**info).train(state=400).profile())
    assert finding.at_stake_bytes == freed_mib * MIB
    assert re.search(words, f"{finding.finding} {finding.action}")


def test_state_that_is_sharded_already_is_quiet(load):
    resident = {"address": 1, "size_bytes": 1, "role": "optimizer", "moment": "end", "is_sharded": True}
    assert state(Training().train(state=400).add(residents=[resident]).profile()) is None
    assert state(Training().train(state=400).add(collectives=[{"type": "reducescatter"}]).profile()) is None
    assert state(Training().train(state=400, optimizer="ZeroRedundancyOptimizer").profile()) is None
    for caller, fires in {"train.py": True, "megatron/core/optimizer/distrib_optimizer.py": False}.items():
        card = Allocator()
        card.alloc(400 * MIB, "torch/optim/adam.py(3): step", f"{caller}(9): update", "train.py(2): <module>")
        assert bool(state(load(card))) == fires


def test_the_predicted_peak_is_that_of_a_capture_with_checkpoints(tmp_path):
    torch = pytest.importorskip("torch")
    from torch.utils.checkpoint import checkpoint

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.up, self.down = torch.nn.LayerNorm(32), torch.nn.Linear(32, 128), torch.nn.Linear(128, 32)

        def forward(self, rows):
            return rows + self.down(torch.nn.functional.gelu(self.up(self.norm(rows))))

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList(Block() for _ in range(6))

        def forward(self, rows, call):
            for block in self.blocks:
                rows = call(block, rows)
            return rows.sum()

    def capture(call):
        net, batch = Net(), torch.ones(4096, 32, requires_grad=True)
        with npuprof_nb.record(level="L2", backend="cpu", dir=tmp_path) as recorder:
            net(batch, call).backward()
        return recorder.result

    # The function is unwrapped, which spares importing the compiler.
    plain, checkpointed = capture(Block.__call__), capture(partial(checkpoint.__wrapped__, use_reentrant=False))
    before, after = (ledger_of(each._results.analyses()).peak_bytes for each in (plain, checkpointed))
    finding = activations(plain)
    assert (finding.where, finding.at_stake_bytes) == ("Net/Block", pytest.approx(before - after, rel=0.05))
    assert activations(checkpointed) is None
