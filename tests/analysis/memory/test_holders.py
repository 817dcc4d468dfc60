"""Who holds the memory, in snapshots whose every block is known."""

import pytest

from npuprof_nb import MissingDataError, OptionError
from npuprof_nb.analysis.memory.books import ledger_of
from npuprof_nb.analysis.memory.module_calls import blocks_by_call
from tests.analysis.memory.training import CALL, SETUP, TORCH, forward, loaded, step
from tests.snapshots import MIB, Allocator


def sizes(table):
    return dict(zip(table.iloc[:, 0], table["size_bytes"], strict=True))


def trained(state, **options):
    card = Allocator(**options)
    card.alloc(4 * MIB, *SETUP)
    for _ in range(3):
        step(card, state)
    return card


def test_the_peak_is_told_by_role_line_and_module(tmp_path):
    """It comes with the first gradient of the second step, while Adam's state and both activations are alive."""
    profile = loaded(tmp_path, trained([]))
    assert sizes(profile.peak_memory("role")) == {
        "optimizer": 8 * MIB,
        "activations": 8 * MIB,
        "weights": 4 * MIB,
        "gradients": 2 * MIB,
        "other": MIB + 4,
    }
    assert sizes(profile.peak_memory("source")) == {
        "train.py(13): step": 8 * MIB,
        "model.py(8): forward": 8 * MIB,
        "train.py(3): <module>": 4 * MIB,
        "train.py(12): step": 3 * MIB + 4,
    }
    by_module = profile.peak_memory("module")
    assert list(by_module) == ["module", "size_bytes", "count", "share"]
    assert sizes(by_module) == {"(outside modules)": 15 * MIB + 4, "model.py": 8 * MIB}
    assert (by_module["count"].tolist(), by_module["share"].sum()) == ([6, 2], pytest.approx(1))
    assert profile.peak_memory()["size_bytes"].sum() == profile.memory["allocated_bytes"].max() == 23 * MIB + 4


def test_an_optimizers_temporary_is_not_its_state(tmp_path):
    card = trained([])
    event = max(number for number, each in enumerate(card.events) if each["action"] == "alloc")
    held = sizes(loaded(tmp_path, card).memory_at("role", event=event))
    assert held == {"optimizer": 8 * MIB, "weights": 4 * MIB, "gradients": 4 * MIB, "other": 3 * MIB}


def test_gradients_are_known_where_the_optimizer_allocates_nothing(tmp_path):
    assert sizes(loaded(tmp_path, trained(None)).peak_memory("role"))["gradients"] == pytest.approx(2 * MIB, abs=4)


def test_what_a_late_history_does_not_explain_comes_in_its_place_by_size(tmp_path):
    card = Allocator()
    card.alloc(20 * MIB)
    early = card.alloc(10 * MIB, *forward(5))
    card.forget()
    card.free(card.alloc(2 * MIB, *forward()))
    card.free(early, "train.py(99): cleanup")
    profile = loaded(tmp_path, card)
    assert list(sizes(profile.peak_memory("source")).items()) == [
        ("(untracked)", 30 * MIB),
        ("model.py(8): forward", 2 * MIB),
    ]
    assert sizes(profile.memory_at("role")) == {"other": 20 * MIB}
    assert "memory_untracked" in [note.code for note in profile.notes]


def test_a_functions_forward_is_no_module_in_a_path_or_in_a_call(tmp_path):
    """Each of three blocks is called through an autograd Function, and allocates on two lines."""
    function = ("wrap.py(3): forward", f"{TORCH}/autograd/function.py(575): apply", *forward())
    card = Allocator()
    for line in (4, 5) * 3:
        card.alloc(MIB, f"block.py({line}): forward", CALL, *function)
    profile = loaded(tmp_path, card)
    assert sizes(profile.peak_memory("module")) == {"model.py/block.py": 6 * MIB}
    for line in (4, 5, 5):
        card.alloc(MIB, f"block.py({line}): forward", CALL, *function)
    analyses = loaded(tmp_path, card)._results.analyses()
    calls = blocks_by_call(analyses, ledger_of(analyses), "model.py/block.py")["call"]
    assert calls.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 3]


def test_the_fullest_device_is_taken_unless_one_is_chosen(tmp_path):
    small, large = Allocator(0), Allocator(3)
    small.alloc(MIB, *forward())
    large.alloc(5 * MIB, *forward())
    profile = loaded(tmp_path, small, large)
    assert profile.peak_memory()["size_bytes"].tolist() == [5 * MIB]
    assert "of device 3, one of 2" in repr(profile)
    assert profile.select(device=0).peak_memory()["size_bytes"].tolist() == [MIB]


def test_a_snapshot_without_stacks_gives_sizes_and_guesses_no_role(tmp_path):
    card = Allocator()
    card.alloc(MIB)
    profile = loaded(tmp_path, card)
    assert profile.peak_memory()[["source", "role"]].isna().all(axis=None)
    for by in ("source", "module", "role"):
        with pytest.raises(MissingDataError, match="no stacks"):
            profile.peak_memory(by)
    assert repr(profile).startswith("Allocated memory peaks at 1.0 MiB.")


@pytest.mark.parametrize(
    ("arguments", "message"), [({"by": "line"}, "source"), ({"time_us": 5}, "Give event"), ({"event": -1}, "event")]
)
def test_bad_arguments_are_named(tmp_path, arguments, message):
    with pytest.raises(OptionError, match=message):
        loaded(tmp_path, trained([])).memory_at(**arguments)
