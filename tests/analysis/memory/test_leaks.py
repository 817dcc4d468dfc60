"""Which patterns of growth are leaks, and where the steps of an unmarked loop are."""

import random

import pytest

from npuprof_nb import MissingDataError
from tests.analysis.memory.training import CALL, LEAK, MAIN, SETUP, forward, loaded, step
from tests.snapshots import MIB, Allocator


def loop(steps, keep):
    """Return a card on which `keep(card, number, kept)` ran in each step of training."""
    card, state, kept = Allocator(), [], []
    for number in range(steps):
        keep(card, number, kept)
        step(card, state)
    return card


def in_steps(numbers, size=MIB):
    def keep(card, number, kept):
        if number in numbers:
            card.alloc(size, LEAK, MAIN)

    return keep


def queue(length, size=lambda number: MIB):
    def keep(card, number, kept):
        kept.append(card.alloc(size(number), LEAK, MAIN))
        if len(kept) > length:
            card.free(kept.pop(0))

    return keep


def best_and_latest(card, number, kept):
    kept.append(card.alloc(MIB, LEAK, MAIN))
    if number not in (0, 5):
        card.free(kept.pop(-2))


def collected_now_and_then(card, number, kept):
    while number % 4 == 0 and kept:
        card.free(kept.pop())
    kept.append(card.alloc(MIB, LEAK, MAIN))


def one_of_each_batch(card, number, kept):
    while kept:
        card.free(kept.pop())
    card.alloc(MIB, LEAK, MAIN)
    kept += [card.alloc(2 * MIB, LEAK, MAIN) for _ in range(3 * (number % 2 == 0))]


LEAKS = {
    "under blocks that come and go": (10, one_of_each_batch, MIB, 10),
    "in the last two of three steps": (3, in_steps({1, 2}), MIB, 2),
    "steady": (3, in_steps(range(3)), MIB, 3),
    "every third step": (12, in_steps(range(0, 12, 3)), MIB / 3, 4),
    "twice": (10, in_steps({0, 5}), MIB / 5, 2),
    "at random": (20, in_steps({2, 3, 8, 12, 13, 17}), 5 * MIB / 15, 6),
    "from half way": (10, in_steps(range(6, 10)), MIB, 4),
}
HEALTHY = {
    "nothing": (5, in_steps(())),
    "a cache that fills once": (10, in_steps({4})),
    "a cache that fills in the last step": (10, in_steps({9})),
    "a cache that fills for a while": (8, in_steps(range(4))),
    "a cache by shape": (20, in_steps({0, 1, 3, 7})),
    "two buffers": (3, queue(2)),
    "a bounded queue": (10, queue(3)),
    "the last output, of any length": (12, queue(1, lambda number: MIB * random.Random(number).randint(1, 9))),
    "the last output, longer each time": (4, queue(1, lambda number: MIB * (number + 1))),
    "the best output": (10, best_and_latest),
    "garbage": (12, collected_now_and_then),
    "scalars": (10, in_steps(range(10), 4)),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_leak_is_found_at_its_line(tmp_path, case):
    steps, keep, bytes_per_step, count = LEAKS[case]
    found = loaded(tmp_path, loop(steps, keep)).leaks()
    assert found.to_dict("records") == [
        {"source": LEAK, "bytes_per_step": pytest.approx(bytes_per_step), "size_bytes": count * MIB, "count": count}
    ]
    assert found.attrs == {"steps": steps, "steps_left": None}


@pytest.mark.parametrize("case", HEALTHY)
def test_what_stops_growing_is_no_leak(tmp_path, case):
    assert loaded(tmp_path, loop(*HEALTHY[case])).leaks().empty


def test_one_tensor_that_grows_is_a_leak(tmp_path):
    found = loaded(tmp_path, loop(6, queue(1, lambda number: MIB * (number + 1)))).leaks()
    assert found[["bytes_per_step", "size_bytes", "count"]].values.tolist() == [[MIB, 6 * MIB, 1]]


def test_a_queue_that_was_full_before_the_history_is_no_leak(tmp_path):
    card, state = Allocator(), []
    kept = [card.alloc(5 * MIB) for _ in range(8)]
    card.forget()
    for number in range(4):
        queue(8, lambda _: 5 * MIB)(card, number, kept)
        step(card, state)
    assert loaded(tmp_path, card).leaks().empty


def test_a_loop_without_training_is_cut_where_its_lines_repeat(tmp_path):
    card = Allocator()
    for _ in range(5):
        card.alloc(MIB, *SETUP)
    for _ in range(4):
        for line in (7, 8, 9, 8, 9, 8, 9):
            card.free(card.alloc(MIB, *forward(line)))
        card.alloc(2 * MIB, LEAK, MAIN)
    found = loaded(tmp_path, card).leaks()
    assert (found[["source", "bytes_per_step"]].values.tolist(), found.attrs["steps"]) == ([[LEAK, 2 * MIB]], 4)


def rounds(card, count, line, *, leaks):
    """Run a loop of two lines from `line` on, of which the first keeps 1 MiB a round if it `leaks`."""
    for _ in range(count):
        kept = card.alloc(MIB, f"train.py({line}): <module>")
        card.free(card.alloc(MIB, f"train.py({line + 1}): <module>"))
        if not leaks:
            card.free(kept)


@pytest.mark.parametrize("leaks", [True, False])
def test_only_the_last_loop_is_judged_and_not_one_that_filled_a_cache(tmp_path, leaks):
    card = Allocator()
    rounds(card, 32, 3, leaks=True)
    rounds(card, 10, 12, leaks=leaks)
    found = loaded(tmp_path, card).leaks()
    assert (found["source"].tolist(), found.attrs["steps"]) == (["train.py(12): <module>"] * leaks, 10)


def test_a_growing_tensor_is_found_where_the_old_one_is_still_alive_as_the_round_ends(tmp_path):
    card, kept = Allocator(), []
    for number in range(8):
        card.free(card.alloc(MIB, "train.py(14): step", MAIN))
        queue(1, lambda number: MIB * (number + 1))(card, number, kept)
    assert loaded(tmp_path, card).leaks()["source"].tolist() == [LEAK]


def test_the_layers_of_one_forward_pass_are_no_steps(tmp_path):
    card = Allocator()
    card.alloc(MIB, *forward(7))
    for _ in range(6):
        for line in (8, 9):
            card.alloc(MIB, "layer.py(4): forward", CALL, *forward(line))
    profile = loaded(tmp_path, card)
    with pytest.raises(MissingDataError, match="at least 3 steps"):
        profile.leaks()
    assert "leaks_not_checked" in [note.code for note in profile.notes]
