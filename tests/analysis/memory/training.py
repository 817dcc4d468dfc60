"""The allocations of a small training loop, with the stacks that PyTorch gives them on a card."""

import npuprof_nb
from tests.snapshots import MIB, write_snapshot

TORCH = "/env/site-packages/torch"
CALL = f"{TORCH}/nn/modules/module.py(1750): _call_impl"
MAIN = "train.py(30): <module>"
SETUP = (f"{TORCH}/nn/modules/module.py(930): _apply", "train.py(3): <module>")
LEAK = "train.py(15): step"


def forward(line=8):
    return f"model.py({line}): forward", CALL, "train.py(11): step", MAIN


def step(card, state=None):
    """Run a step of 8 MiB of activations and 4 MiB of gradients. Given a list for its `state`, Adam follows."""
    activations = [card.alloc(4 * MIB, *forward()) for _ in range(2)]
    seed = card.alloc(4, f"{TORCH}/autograd/__init__.py(340): backward", "train.py(12): step", MAIN)
    gradients = []
    for activation in reversed(activations):
        passing = card.alloc(MIB)
        gradients.append(card.alloc(2 * MIB))
        card.free(activation)
        card.free(passing)
    card.free(seed)
    if state is not None:
        optimizer = (f"{TORCH}/optim/optimizer.py(493): wrapper", "train.py(13): step", MAIN)
        state += [card.alloc(4 * MIB, *optimizer) for _ in range(2 - len(state))]
        card.free(card.alloc(3 * MIB, *optimizer))
    for gradient in gradients:
        card.free(gradient)


def loaded(folder, *cards):
    return npuprof_nb.load(write_snapshot(folder / "snapshot.pickle", *cards))
