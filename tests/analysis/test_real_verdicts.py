"""Real profiles' known kernels, and the verdict that their timelines bear out."""

import pytest


@pytest.mark.parametrize(
    ("name", "kernels", "total_us", "bound", "doubts"),
    [
        ("ascend/trace-2024", 274, 1788.251, "idle", []),
        ("ascend/mindspore-2023", 3 * 140, None, "communication", ["steps_alike"]),
        ("kineto/ddp-nccl.json.gz", 2679 + 21, None, "idle", []),
        ("kineto/qwen3-graph-decode.json.gz", 555, 9765.437, "idle", ["queued_kernels"]),
        ("kineto/serving/sglang-qwen3-prefill.json.gz", 527, 492_773.592, "idle", ["queued_kernels"]),
        ("kineto/serving/sglang-qwen3-graph-capture.json.gz", 2, None, "idle", ["launches", "whole_steps"]),
        ("kineto/serving/vllm-piecewise.json.gz", 413, 156_008.506, "computing", []),
    ],
)
def test_kernels_and_verdict(real_profile, name, kernels, total_us, bound, doubts):
    profile = real_profile(name)
    durations = profile.kernels.query("kind != 'copy'")["duration_us"]
    assert len(durations) == kernels
    assert total_us is None or durations.sum() == pytest.approx(total_us, abs=0.1)
    summary = profile.to_dict()
    assert summary["bound"] == bound
    assert [row["check"] for row in summary["audit"] if row["status"] in ("doubt", "failed")] == doubts
