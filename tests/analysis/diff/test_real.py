"""Against the known values of the real profiles."""

import pytest

from npuprof_nb import diff
from npuprof_nb.cli import main


def test_bert(real):
    modules = diff(real / "kineto/bert-mi300.json.gz", real / "kineto/bert-h100.json.gz").modules
    times = modules[["self_us", "baseline_self_us"]]
    assert set(modules["match"]) == {"rule"}
    assert times.sum().tolist() == pytest.approx([388.344, 307.197])
    assert times[modules["path"].str.endswith("/Linear")].sum().tolist() == pytest.approx([174.130, 197.598])
    assert modules["path"][0].endswith("BertSdpaSelfAttention")
    assert modules["ratio"][0] == pytest.approx(113.656 / 37.408)


def test_qwen_reconciles_with_the_kernels_from_before_its_step(real_profile):
    gpu = real_profile("kineto/qwen1.5-h100.json.gz")
    d = diff(real_profile("kineto/qwen1.5-mi300.json.gz"), gpu)
    earlier = gpu.kernels.query("kind == 'compute' and step.isna()")["duration_us"].sum()
    assert set(d.modules["match"]) == {"rule"}
    assert d.modules["baseline_self_us"].sum() + earlier == pytest.approx(45_432.698)
    assert d.modules["delta_us"].sum() == pytest.approx(d.operators["delta_us"].sum())
    assert "The baseline ran 13.7 ms of kernels outside whole steps, which are left out." in d.notes
    assert not any("same work" in note for note in d.notes)


def test_alexnet_text_against_its_database(real):
    d = diff(*(real / f"ascend/alexnet-{form}-level1/rank0_ascend_pt" for form in ("text", "db")))
    modules = d.modules
    assert modules["path"].tolist() == modules["baseline_path"].tolist()
    assert modules["phase"].value_counts().to_dict() == {"forward": 10, "backward": 10, "other": 1}
    assert modules["ratio"].notna().tolist() == (modules["self_us"] > 0).tolist()
    assert modules["ratio"].dropna().between(0.8, 1.2).all()
    assert modules["baseline_self_us"].sum() == pytest.approx(8903.431)
    assert modules.query("path == 'CrossEntropyLoss'").set_index("phase")["self_us"].to_dict() == pytest.approx(
        {"forward": 54.820, "backward": 21.960}
    )
    assert d.operators["baseline_total_us"].sum() == pytest.approx(8903.431)
    assert d.operators["ratio"].notna().all()
    assert d.communication["baseline_total_us"].sum() == pytest.approx(102_108.1, abs=0.1)
    assert d.memory["size_bytes"][0] / 2**20 == pytest.approx(1261.04, abs=0.01)


@pytest.mark.parametrize(
    ("path", "recorded"),
    [
        ("kineto/resnet-train-mi300.json.gz", "overall modules operators communication"),
        ("kineto/qwen3-graph-decode.json.gz", "overall modules operators"),
        ("kineto/alexnet-forward-a100.json.gz", "overall operators"),
        ("ascend/alexnet-text-level0/rank0_ascend_pt", "overall modules operators communication memory"),
        ("ascend/alexnet-db-level1/rank1_ascend_pt", "overall modules operators communication memory"),
        ("ascend/mlp-cann9", "overall modules operators"),
        ("ascend/qwen3-pp2-dp2/rank_0_ascend_pt", "overall operators communication memory"),
        ("ascend/qwen3-pp2-dp2/rank_1_ascend_pt", "overall communication"),
        ("nsys/cuda-graph.sqlite", "overall operators"),
    ],
)
def test_a_profile_against_itself_is_exactly_one(real, real_profile, path, recorded):
    data = diff(real_profile(path), real / path).to_dict()
    for name in recorded.split():
        assert 1 in [row["ratio"] for row in data[name] or []], name
    rows = [row for name in ("overall", "modules", "operators", "communication", "memory") for row in data[name] or []]
    assert {row["ratio"] for row in rows} - {None} == {1}
    assert {row.get("delta_us") for row in rows} - {None} == {0}
    assert "as long as in the baseline" in data["verdict"]


def test_ranks_without_kernels_are_compared_by_their_steps(real, tmp_path, capsys):
    job = str(real / "ascend/qwen3-pp2-dp2")
    assert main(["diff", job, job, "--output_path", str(tmp_path), "--html", "--max-slowdown", "1%"]) == 0
    assert len(list(tmp_path.glob("*.xlsx"))) == len(list(tmp_path.glob("*.html"))) == 4
    assert capsys.readouterr().out.count("takes as long as in the baseline") == 4


def test_berts_attention_is_found_under_another_name(real_profile):
    layers = diff(real_profile("kineto/bert-mi300.json.gz"), real_profile("kineto/bert-h100.json.gz")).layers
    assert layers["count"].tolist() == layers["baseline_count"].tolist()
    assert layers["count"].sum() == 12
    worst = layers.loc[layers["delta_us"].idxmax()]
    assert worst[["role", "kernels", "baseline_kernels"]].tolist() == ["attention", "attn_fwd", "flash_fwd_kernel"]
    assert worst["ratio"] == pytest.approx(113.656 / 37.408, rel=0.05)
