"""Whatever the kernels, steps and layers add up or are refused. NPUPROF_DAMAGE_SEEDS makes it hunt for longer."""

import os
import random
from dataclasses import replace

import pytest

from npuprof_nb import MissingDataError
from tests.analysis.layers import planted

ODD = "Softmax SoftmaxGrad BatchMatMul Rsqrt Conv2D CausalConv1d TopKV2 ArgMaxV2 Zorblax Embedding hcom_send_ Relu"


def jumbled(chance):
    """Some steps of a model, cut at both ends, of which some kernels are lost, added or on another stream."""
    layers = chance.choices([planted.DENSE, planted.MOE, planted.LINEAR, "MatMulV2 Relu"], k=chance.randint(1, 3))
    step = chance.choice(
        [
            planted.serving_step(layers * chance.randint(1, 2), 0, *chance.choice([(), (4, 4), (2, 90)])),
            planted.training_step(chance.randint(1, 2), 0),
            planted.run(" ".join(chance.choices(ODD.split() + planted.FORWARD.split(), k=chance.randint(1, 14)))),
        ]
    )
    if chance.random() < 0.3:
        step = planted.replayed(step)
    kernels = step * chance.randint(1, 4)
    start = chance.randrange(len(step))
    kernels = kernels[start : chance.randint(start + 1, len(kernels))]
    disorder = chance.choice([0, 0.03, 0.3])
    found = kernels[:1]
    for kernel in kernels[1:]:
        changes = [[], [kernel, planted.Planted(chance.choice(ODD.split()))], [replace(kernel, stream=3, pause=2000)]]
        found += chance.choice(changes) if chance.random() < disorder else [kernel]
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("NPUPROF_DAMAGE_SEEDS", 20))))
def test_layers_sum_to_their_steps_or_are_refused(tmp_path, seed):
    kernels = jumbled(random.Random(seed))
    profile = planted.load(tmp_path, kernels)
    steps = profile.steps
    assert (steps["step_us"] > 0).all()
    assert (steps["step_us"] - steps["free_us"]).sum() <= 10 * len(kernels) + 1e-6
    assert profile.to_dict()["split"]["step_us"] > 0
    try:
        rows = profile.layers()
    except MissingDataError:
        return
    assert (rows.drop(columns="complete").select_dtypes("number").fillna(0) >= 0).all(axis=None)
    assert (rows.dropna(subset="layer")["kernels"] > 0).all()
    for part in ("computing_us", "free_us"):
        assert rows[part].sum() == pytest.approx(steps[part].sum())
    assert profile.typical_layer()["share"].sum() == pytest.approx(1)
