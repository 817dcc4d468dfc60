import math

import pytest

TRACES = [
    *(f"ascend/alexnet-{kind}" for kind in ["text-level0", "text-level1", "text-level2", "db-level0", "db-level1"]),
    *("ascend/mlp-cann9", "ascend/trace-2024", "ascend/mindspore-2023", "kineto/dlrm-8-ranks.tar.gz"),
    *("nsys/fsdp-2gpu-h100.sqlite", "nsys/cuda-graph.sqlite"),
    *(
        f"kineto/{name}.json.gz"
        for name in [
            *("alexnet-forward-a100", "bert-h100", "bert-mi300", "compiled-graphs-idle", "compiled-mm-mi300"),
            *("ddp-nccl", "qwen1.5-h100", "qwen1.5-mi300", "qwen3-graph-decode", "resnet-train-mi300"),
            *("serving/sglang-qwen3-graph-capture", "serving/sglang-qwen3-prefill", "serving/vllm-piecewise"),
            *("syncs/event-sync", "syncs/event-sync-streams"),
        ]
    ),
]


def first_rank(real_profile, name):
    return real_profile(name, 0 if any(job in name for job in ("/alexnet-t", "-db", "dlrm", "fsdp")) else None)


@pytest.mark.parametrize("name", TRACES)
def test_the_dependencies_explain_each_real_step(real_profile, name):
    p = first_rank(real_profile, name)
    assert p.what_if({}).replay_error < 0.02
    assert p.what_if({"unknown": math.inf}).gain_us >= 0
    by_step = p.critical_path().groupby("step", dropna=False)["duration_us"].sum()
    assert by_step.tolist() == pytest.approx(p.steps["step_us"].tolist())


@pytest.mark.parametrize("name", ["ascend/mlp-cann9", "kineto/bert-h100.json.gz", "kineto/ddp-nccl.json.gz"])
def test_a_real_host_bound_step_gains_nothing_from_its_kernels(real_profile, name):
    p = first_rank(real_profile, name)
    assert p.what_if({"matmul": math.inf, "convolution": math.inf}).speedup < 1.005
    assert p.what_if({"host": 2}).speedup == pytest.approx(2, rel=0.01)


def test_selecting_the_only_step_keeps_the_answer(real_profile):
    p = real_profile("kineto/qwen1.5-h100.json.gz")
    assert p.select(steps=6).what_if({"matmul": 2}).step_us == pytest.approx(p.what_if({"matmul": 2}).step_us, rel=0.01)
