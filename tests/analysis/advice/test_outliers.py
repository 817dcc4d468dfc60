"""Which slow layers are outliers, and which are the model's design or an accident."""

import pytest

import npuprof_nb
from tests.analysis.advice.servers import ATTENTION, Server
from tests.samples import shared_sample

MLP = "MatMulV3"


def outlier(profile):
    return next(profile.advise().query("rule == 'outlier_layer'").itertuples(), None)


def slower_attention(layers):
    return {(layer, ATTENTION): 200 for layer in layers}


@pytest.mark.parametrize(
    ("layers", "slower"),
    [
        pytest.param(8, slower_attention([1, 3, 5, 7]), id="alternating windows"),
        pytest.param(4, slower_attention([0, 2]), id="alternating in four layers"),
        pytest.param(12, slower_attention([5, 11]), id="every sixth attends to all"),
        pytest.param(12, {(layer, MLP): 200 for layer in range(5)}, id="the first five are wider"),
        pytest.param(8, {(0, "RmsNorm"): 200}, id="the first layer's own norm"),
        pytest.param(8, {(layer, MLP): 30 * layer for layer in range(8)}, id="each is wider than the last"),
    ],
)
def test_a_models_design_is_no_outlier(layers, slower):
    assert outlier(Server(layers=layers).decode(4, slower=slower).profile()) is None


@pytest.mark.parametrize("steps", [0, 5])
def test_one_stall_is_no_outlier(steps):
    assert outlier(Server().decode(steps).decode(1, slower={(3, MLP): 5000}).profile()) is None


def test_in_a_single_step_several_kernels_must_be_slow():
    found = outlier(Server().decode(1, slower={(3, MLP): 140, (3, "MatMulV2"): 40}).profile())
    assert (found.where, found.at_stake_us) == (f"layer 3, {MLP}", 140 + 3 * 40)


@pytest.mark.parametrize(("layer", "kernel", "role"), [(2, MLP, "mlp"), (3, ATTENTION, "attention"), (0, MLP, "mlp")])
def test_an_outlier_shows_among_alternating_windows(layer, kernel, role):
    slower = slower_attention([1, 3, 5, 7])
    slower[layer, kernel] = slower.get((layer, kernel), 0) + 150
    found = outlier(Server().decode(4, slower=slower).profile())
    assert (found.where, found.at_stake_us) == (f"layer {layer}, {kernel}", 150)
    assert f"({role})" in found.finding


def test_an_outlier_of_the_lesser_phase_says_so():
    found = outlier(Server().prefill(8, times=100).decode(4, slower={(6, MLP): 100, (1, MLP): 80}).profile())
    assert found.at_stake_us == 100
    assert "a decode step" in found.finding
    assert "Also slow: layer 1." in found.finding


def test_one_layer_of_many_is_named_although_little_is_at_stake():
    found = outlier(Server(layers=48).decode(3, slower={(30, MLP): 100}).profile())
    assert (found.where, str(found.at_stake_us)) == (f"layer 30, {MLP}", "nan")


def test_the_rank_with_the_hot_experts_has_the_outlier_and_those_that_wait_have_none():
    waiting = shared_sample("moe-serving")
    assert outlier(waiting) is None
    found = outlier(npuprof_nb.load(waiting.info.path.with_name("rank2_ascend_pt")))
    assert found.where == "layer 3, GroupedMatmul"
    assert "balance" in found.action
