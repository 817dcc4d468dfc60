"""Small Hugging Face models on the CPU. Their modules' marks give the truth, and are then hidden."""

import json
from decimal import Decimal

import numpy as np
import pytest

import npuprof_nb
from tests.analysis.layers.test_real_layers import bare
from tests.builders import cells

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8}
# Each architecture's settings, and the kinds of its layers.
ARCHITECTURES = {
    "llama": ({}, "dense dense dense dense"),
    "gpt2": ({"attn_implementation": "eager"}, "dense dense dense dense"),
    "gpt_neox": ({}, "dense dense dense dense"),
    "qwen2_moe": (
        {"num_experts": 4, "shared_expert_intermediate_size": 16, "decoder_sparse_step": 2, **EXPERTS},
        "dense moe dense moe",
    ),
    "mixtral": ({"num_local_experts": 4, "experts_implementation": "eager"}, "moe moe moe moe"),
    "deepseek_v3": (
        {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, **EXPERTS, **LATENT},
        "dense moe moe moe",
    ),
    "lfm2": ({"layer_types": ["conv", "conv", "full_attention", "conv"]}, "dense dense dense_2 dense"),
}


def build(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SMALL, **ARCHITECTURES[name][0])
    return transformers.AutoModelForCausalLM.from_config(config), torch.randint(2, 50, (2, 6))


def on_an_even_clock(path):
    """The trace with its events' order and nesting, 1 us between any two instants, and so none of the host's stalls."""
    trace = json.loads(path.read_text(), parse_float=Decimal)
    spans = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    instants = {event["ts"] for event in trace["traceEvents"]} | {span["ts"] + span["dur"] for span in spans}
    tick = {instant: number for number, instant in enumerate(sorted(instants))}
    for span in spans:
        span["dur"] = tick[span["ts"] + span["dur"]] - tick[span["ts"]]
    for event in trace["traceEvents"]:
        event["ts"] = tick[event["ts"]]
    path.write_text(json.dumps(trace, default=float))
    return npuprof_nb.load(path)


def captured(folder, model, work):
    with npuprof_nb.mark_modules(model), torch.profiler.profile(record_shapes=True) as profiler:
        work()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return npuprof_nb.load(folder / "trace.json")


def at(table, column, instants):
    """The column's value in the row that is under way at each instant, or -1."""
    start = table["start_ns"].to_numpy("int64")
    row = start.searchsorted(instants, side="right") - 1
    is_within = (row >= 0) & (instants - start[row] < 1000 * table["duration_us"].to_numpy()[row])
    return np.where(is_within, table[column].fillna(-1).to_numpy("int64")[row], -1)


def check_forward_layers(marked, hidden):
    modules = marked.events.query("kind == 'module'")
    modules = modules.assign(layer=modules["attribute"].str.extract(r"(?:layers|\bh)\.(\d+)$")[0].astype("Int64"))
    matmuls = marked.kernels.query("category == 'matmul'")["start_ns"].to_numpy("int64")
    found = hidden.layers()
    found["layer"] = found["layer"].where(found["direction"].isin(["forward"]))
    assert at(found, "layer", matmuls).tolist() == at(modules.dropna(subset="layer"), "layer", matmuls).tolist()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_generation(tmp_path, name):
    model, prompt = build(name)
    marked = captured(tmp_path, model.eval(), lambda: model.generate(prompt, max_new_tokens=3))
    hidden = bare(marked, shapes=True)
    assert cells(hidden.steps, "phase", "batch", "tokens") == [["prefill", 2, 12], *[["decode", 2, 2]] * 2]
    assert " ".join(hidden.layers().query("step == 2")["kind"].dropna().str.replace(" ", "_")) == ARCHITECTURES[name][1]
    check_forward_layers(marked, hidden)


@pytest.mark.parametrize(("name", "recomputes"), [("gpt2", False), ("deepseek_v3", False), ("llama", True)])
def test_training(tmp_path, name, recomputes):
    model, tokens = build(name)
    if recomputes:
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters())

    def train():
        for _ in range(2):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    marked = captured(tmp_path, model.train(), train)
    hidden = bare(marked)
    assert hidden.steps["phase"].tolist() == ["train"] * 2
    assert hidden.layers()["layer"].dropna().tolist() == [0, 1, 2, 3, 3, 2, 1, 0] * 2
    if not recomputes:  # Recomputation has the marks of the forward pass.
        check_forward_layers(marked, hidden)


def convolution_blocks():
    nn = torch.nn
    blocks = [part for _ in range(3) for part in (nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())]
    return nn.Sequential(nn.Conv2d(3, 4, 1), *blocks), torch.randn(2, 3, 8, 8)


def bare_encoder():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return torch.nn.TransformerEncoder(layer, 3), torch.randn(2, 5, 16)


@pytest.mark.parametrize("make", [convolution_blocks, bare_encoder])
def test_training_with_neither_embedding_nor_named_loss_nor_optimizer_kernel(tmp_path, make):
    model, batch = make()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train():
        for _ in range(3):
            model(batch).pow(2).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    captured(tmp_path, model, train)
    marked = on_an_even_clock(tmp_path / "trace.json")
    for profile in (marked, bare(marked, shapes=True)):
        assert profile.steps["phase"].tolist() == ["train"] * 3
        assert profile.layers()["layer"].dropna().tolist() == [0, 1, 2, 2, 1, 0] * 3
    updates = marked.events[marked.events["name"].str.startswith("Optimizer.step")]
    middles = updates["start_ns"].to_numpy("int64") + (500 * updates["duration_us"]).to_numpy("int64")
    assert at(marked.steps.rename(columns={"step_us": "duration_us"}), "step", middles).tolist() == [0, 1, 2]
