"""The known phases and layer counts of real profiles, with and without their hosts."""

from dataclasses import replace

import pandas as pd
import pytest

from npuprof_nb import MissingDataError
from npuprof_nb.api.profile import Profile
from tests.analysis.scenes import Tables
from tests.builders import cells

DECODE = "kineto/qwen3-graph-decode.json.gz"
PREFILL = "kineto/serving/sglang-qwen3-prefill.json.gz"
PIECEWISE = "kineto/serving/vllm-piecewise.json.gz"


def bare(profile, shapes=False):
    """The kernels alone, without step ids."""
    kernels = profile.kernels.assign(step=pd.NA)
    if not shapes:
        kernels["input_shapes"] = pd.NA
    return Profile(Tables(replace(profile.info, steps=None, level=None), {"kernels": kernels}))


@pytest.mark.parametrize(
    ("name", "description"),
    [(DECODE, ["decode", 32, 32]), (PREFILL, ["prefill", 15, 15360]), (PIECEWISE, ["mixed", 9 + 37, 8155 + 37])],
)
def test_phase_batch_and_tokens(real_profile, name, description):
    profile = real_profile(name)
    assert cells(profile.steps, "phase", "batch", "tokens") == [description]
    assert cells(bare(profile, shapes=True).steps, "batch", "tokens") == [description[1:]]


def test_the_latency_of_a_queued_step_is_that_of_its_replay(real_profile):
    # The replay takes 9.66 ms, and its input a little more. It was queued for 463 ms behind unrecorded work.
    assert 9660 < real_profile(DECODE).serving()["median_us"].item() < 11_000


def test_a_graph_capture_is_no_serving_step(real_profile):
    profile = real_profile("kineto/serving/sglang-qwen3-graph-capture.json.gz")
    assert cells(profile.steps, "phase", "complete") == [[None, False]]
    with pytest.raises(MissingDataError, match="graph capture"):
        profile.serving()


@pytest.mark.parametrize(
    ("name", "rank", "layers", "calls"),
    [
        (DECODE, None, 36, {"forward": 36}),
        (PREFILL, None, 36, {"forward": 36}),
        (PIECEWISE, None, 24, {"forward": 24}),
        ("kineto/bert-h100.json.gz", None, 4, {"forward": 4}),
        ("kineto/bert-mi300.json.gz", None, 4, {"forward": 4}),
        ("ascend/qwen3-pp2-dp2", 0, 14, {"forward": 28, "backward": 28}),
        ("ascend/qwen3-pp2-dp2", 2, 14, {"forward": 28, "backward": 28}),
    ],
)
def test_layer_counts(real_profile, name, rank, layers, calls):
    whole = real_profile(name, rank)
    for profile in (whole, bare(whole)):
        rows = profile.layers().dropna(subset="layer")
        assert sorted(set(rows["layer"])) == list(range(layers))
        assert rows["direction"].value_counts().to_dict() == calls
        if name == DECODE:
            assert set(rows["kernels"]) == {15, 16}


@pytest.mark.parametrize(
    ("name", "rank"),
    [
        ("ascend/alexnet-text-level0", 0),
        ("ascend/alexnet-text-level1", 0),
        ("ascend/mindspore-2023", None),
        ("kineto/alexnet-forward-a100.json.gz", None),
    ],
)
def test_alexnet_has_no_repeated_layers(real_profile, name, rank):
    whole = real_profile(name, rank)
    for profile in (whole, bare(whole)):
        with pytest.raises(MissingDataError, match="no repeated layers"):
            profile.layers()


@pytest.mark.parametrize("name", ["ascend/mlp-cann9", "ascend/mindspore-2023", "kineto/ddp-nccl.json.gz"])
def test_inferred_steps_hold_the_work_of_the_marked_ones(real_profile, name):
    marked = real_profile(name)
    inferred = bare(marked, shapes=True).steps
    assert inferred["computing_us"].tolist() == pytest.approx(marked.steps["computing_us"].tolist(), rel=0.002)
