"""The cause of running out of memory, and when expandable segments are advised."""

from tests.analysis.memory.training import LEAK, MAIN, SETUP, forward, loaded, step
from tests.snapshots import MIB, Allocator


def failure(profile):
    return profile.to_dict()["memory"]["failure"]


def advice(profile):
    return " ".join(profile.advise()["action"])


def with_holes(**options):
    """Return a card of four segments of 40 MiB, in each of which 10 MiB are in use."""
    card = Allocator(**options)
    holes = []
    for _ in range(4):
        card.reserve(40 * MIB)
        holes.append(card.alloc(30 * MIB, "data.py(4): load"))
        card.alloc(10 * MIB, "data.py(4): load")
    for hole in holes:
        card.free(hole)
    return card


def test_a_request_above_all_that_is_free_fails_by_size(tmp_path):
    card = with_holes()
    card.oom(200 * MIB, *forward(), device_free=8 * MIB)
    profile = loaded(tmp_path, card)
    assert failure(profile) == {
        "cause": "size",
        "source": "model.py(8): forward",
        "requested_bytes": 200 * MIB,
        "allocated_bytes": 40 * MIB,
        "unreserved_bytes": 8 * MIB,
        "is_limited": False,
        "cached_bytes": 120 * MIB,
        "largest_free_bytes": 30 * MIB,
        "missing_bytes": 72 * MIB,
        "leaked_bytes": 0,
        "went_on": False,
    }
    text = " ".join(repr(profile).split())
    assert text.startswith("Out of memory. The cause is size.")
    assert "200.0 MiB were asked for at model.py(8): forward" in text
    assert "data.py(4): load 40.0 MiB" in text
    assert "expandable_segments" not in text


def test_a_request_that_only_the_pieces_would_meet_fails_by_fragmentation(tmp_path):
    card = with_holes()
    card.oom(50 * MIB, *forward(), device_free=8 * MIB)
    profile = loaded(tmp_path, card)
    assert failure(profile)["cause"] == "fragmentation"
    assert "expandable_segments:True" in advice(profile)
    assert profile.advise().attrs["at_stake_bytes"] == {"reserved_memory": 120 * MIB}


def test_segments_that_expand_already_are_not_advised(tmp_path):
    card = with_holes(expandable=True)
    card.oom(50 * MIB, *forward(), device_free=8 * MIB)
    profile = loaded(tmp_path, card)
    assert failure(profile)["cause"] == "fragmentation"
    assert "expandable_segments" not in advice(profile)


def test_holes_are_advised_against_only_if_even_the_peak_left_them_empty(tmp_path):
    card = with_holes()
    assert "expandable_segments" not in advice(loaded(tmp_path, card))
    card.forget()
    assert "expandable_segments:True" in advice(loaded(tmp_path, card))


def test_wholly_free_segments_are_no_fragmentation(tmp_path):
    card = Allocator()
    card.alloc(4 * MIB, *forward())
    card.reserve(400 * MIB)
    assert "expandable_segments" not in advice(loaded(tmp_path, card))


def leaking(steps):
    card, state = Allocator(), []
    for _ in range(steps):
        card.alloc(10 * MIB, LEAK, MAIN)
        step(card, state)
    return card


def test_a_leak_is_the_cause_only_if_its_memory_would_have_met_the_request(tmp_path):
    for requested_mib, cause in ((30, "leak"), (500, "size")):
        card = leaking(5)
        card.oom(requested_mib * MIB, *forward())
        found = failure(loaded(tmp_path, card))
        assert (found["cause"], found["leaked_bytes"]) == (cause, 50 * MIB)


def test_a_loop_of_one_line_that_fills_the_card_is_a_leak(tmp_path):
    for failing, cause in ((LEAK, "leak"), ("train.py(20): step", "size")):
        card = Allocator()
        for _ in range(6):
            card.alloc(10 * MIB, LEAK, MAIN)
        card.oom(10 * MIB, failing, MAIN, device_free=2 * MIB)
        assert failure(loaded(tmp_path, card))["cause"] == cause


def test_a_comprehension_that_fills_the_card_fails_by_size(tmp_path):
    card, stack = Allocator(), ("train.py(4): <listcomp>", MAIN)
    for _ in range(6):
        card.alloc(10 * MIB, *stack)
    card.oom(10 * MIB, *stack)
    assert failure(loaded(tmp_path, card))["cause"] == "size"


def test_a_loop_that_has_ended_is_no_leak(tmp_path):
    card = Allocator()
    for _ in range(10):
        for line in (3, 4):
            card.alloc(20 * MIB, f"train.py({line}): <module>")
    card.oom(300 * MIB, "train.py(6): <module>")
    assert failure(loaded(tmp_path, card))["cause"] == "size"


def test_a_line_that_gave_half_of_its_blocks_back_is_no_leak(tmp_path):
    card = Allocator()
    card.reserve(200 * MIB)
    for address in [card.alloc(10 * MIB, LEAK, MAIN) for _ in range(20)][::2]:
        card.free(address)
    card.oom(30 * MIB, LEAK, MAIN)
    assert failure(loaded(tmp_path, card))["cause"] == "fragmentation"


def test_a_model_that_does_not_load_fails_by_size(tmp_path):
    card = with_holes()
    card.oom(50 * MIB, *SETUP)
    assert failure(loaded(tmp_path, card))["cause"] == "size"


def test_no_step_is_left_on_a_full_card(tmp_path):
    card = leaking(5)
    card.oom(30 * MIB, *forward(), device_free=20 * MIB)
    profile = loaded(tmp_path, card)
    assert profile.leaks().attrs["steps_left"] == 0
    assert "more" not in profile.advise().set_index("rule")["finding"]["memory_growth"]


def test_a_failure_that_the_program_survived_gives_the_steps_that_are_left(tmp_path):
    """The card holds 200 MiB. The last step peaks at 40 MiB of leak, 8 of state and 11 of its own."""
    card, state = Allocator(), []
    card.oom(900 * MIB, *forward(), device_free=200 * MIB)
    for _ in range(4):
        card.alloc(10 * MIB, LEAK, MAIN)
        step(card, state)
    profile = loaded(tmp_path, card)
    assert profile.leaks().attrs["steps_left"] == (200 - 59) // 10
    assert "the program went on" in repr(profile)
    assert (failure(profile)["cause"], failure(profile)["leaked_bytes"]) == ("size", 0)


def test_a_limit_on_the_process_is_named(tmp_path):
    card = Allocator()
    card.alloc(40 * MIB, *forward())
    card.oom(40 * MIB, *forward(), device_free=4000 * MIB)
    found = failure(loaded(tmp_path, card))
    assert (found["cause"], found["is_limited"], found["unreserved_bytes"]) == ("size", True, None)
