"""Steps that nobody marked: where they begin, their phases, and the figures of serving."""

from dataclasses import replace

import pytest

import npuprof_nb
from npuprof_nb import MissingDataError
from tests.analysis.layers.planted import DENSE, load, replayed, run, serving_step
from tests.builders import cells, kineto_file, launched, span

LAYERS = [DENSE] * 3
# A step has 34 kernels of 10 us, and 1 us before each but its first.
STEP_US = 34 * 10 + 33


def served(*steps, **more):
    return [kernel for number, sizes in enumerate(steps) for kernel in serving_step(LAYERS, number, *sizes, **more)]


def test_shapes_give_phase_batch_and_tokens(tmp_path):
    steps = load(tmp_path, served((2, 300), (12, 12), (12, 12), (1, 7), (13, 13))).steps
    assert cells(steps, "step", "source", "phase", "batch", "tokens") == [
        [0, "inferred", "prefill", 2, 300],
        [1, "inferred", "decode", 12, 12],
        [2, "inferred", "decode", 12, 12],
        [3, "inferred", "prefill", 1, 7],
        [4, "inferred", "decode", 13, 13],
    ]
    assert steps["step_us"].tolist() == [STEP_US, *[300 + STEP_US] * 4]


def test_prefill_and_decode_are_never_averaged_together(tmp_path):
    slow = [replace(kernel, duration=100) for kernel in serving_step(LAYERS, 0, 2, 300)]
    profile = load(tmp_path, slow + served(*[(8, 8)] * 9, pause=1000))
    prefill_us, decode_us = 34 * 100 + 33, 1000 + STEP_US
    assert cells(profile.serving(), "phase", "steps", "batch", "tokens", "median_us", "p99_us", "computing_us") == [
        ["prefill", 1, 2, 300, prefill_us, prefill_us, 3400],
        ["decode", 9, 8, 8, decode_us, decode_us, 340],
    ]
    assert profile.serving()["tokens_per_s"].tolist() == pytest.approx([300e6 / prefill_us, 8e6 / decode_us])
    summary = profile.to_dict()
    assert (summary["phase"], summary["split"]["step_us"], summary["confidence"]) == ("decode", decode_us, "sure")
    assert [row["bound"] for row in summary["serving"]] == ["computing", "idle"]
    assert "An idle device bounds the decode step" in summary["verdict"]
    assert "Computing bounds the prefill step" in summary["verdict"]
    assert summary["layers"]["layers"] == 3
    assert profile.info.steps == 10
    assert set(profile.typical_layer()["median_us"]) == {10}
    assert set(profile.select(phase="prefill").typical_layer()["median_us"]) == {100}
    assert "outside_steps" not in [note.code for note in profile.notes]


def test_without_shapes_a_replay_is_decode_and_the_rest_unknown(tmp_path):
    kernels = serving_step(LAYERS, 0) + replayed(serving_step(LAYERS, 1)) + replayed(serving_step(LAYERS, 2))
    assert cells(load(tmp_path, kernels).steps, "phase", "tokens") == [[None, None], *[["decode", None]] * 2]


def test_steps_that_may_be_of_both_phases_are_doubted(tmp_path):
    slow = [replace(kernel, duration=30) for kernel in serving_step(LAYERS, 0)]
    summary = load(tmp_path, slow + served(*[()] * 3) * 5 + slow).to_dict()
    assert summary["confidence"] == "doubtful"
    assert "prefill and decode cannot be told apart" in summary["verdict"]


def test_a_model_of_one_layer_has_its_steps_and_no_repeats(tmp_path):
    sizes = [(4, 4), (4, 4), (1, 90)] * 3
    profile = load(tmp_path, [kernel for size in sizes for kernel in serving_step([DENSE], 0, *size)])
    assert profile.steps["tokens"].tolist() == [4, 4, 90] * 3
    with pytest.raises(MissingDataError, match="no repeated layers"):
        profile.layers()


def test_a_padded_graph_is_no_prefill(tmp_path):
    kernels = replayed(serving_step(LAYERS, 0, 13, 16)) + replayed(serving_step(LAYERS, 1, 13, 16))
    assert cells(load(tmp_path, kernels).steps, "phase", "batch", "tokens") == [["decode", 13, 16]] * 2


def test_a_draft_models_passes_are_part_of_the_step(tmp_path):
    def drafted(sampled, tokens):
        projection = run("MatMulV2", 0, shapes=f"{tokens},128;64,128")
        draft = serving_step([DENSE], 0, 4, tokens, pause=1)
        return serving_step([DENSE] * 8, 0, sampled, tokens) + [draft[0], *projection, *draft[1:]] * 2

    profile = load(tmp_path, drafted(4, 700) + drafted(12, 12) * 2)
    assert cells(profile.steps, "phase", "batch", "tokens") == [["prefill", 4, 700], *[["decode", 4, 12]] * 2]
    assert profile.layers()["layer"].count() == 24


def test_a_first_step_without_its_schedulers_time_is_counted_but_not_timed(tmp_path):
    profile = load(tmp_path, served(*[(4, 4)] * 60))
    assert cells(profile.serving(), "steps", "step_us") == [[60, 300 + STEP_US]]
    assert profile.to_dict()["split"]["step_us"] == 300 + STEP_US


def test_a_slow_first_step_is_warm_up(tmp_path):
    first = [replace(kernel, pause=500) for kernel in serving_step(LAYERS, 0, 4, 4)]
    profile = load(tmp_path, first + served(*[(4, 4)] * 4))
    assert cells(profile.steps, "phase", "complete") == [[None, False], *[["decode", True]] * 4]
    assert any("warms up: step 0" in note for note in profile.notes)


def test_one_mark_around_all_of_serving_gives_way(tmp_path):
    profile = load(tmp_path, served((2, 300), (2, 2), (2, 2)), step_ids=[7] * 3 * 34)
    assert profile.steps["phase"].tolist() == ["prefill", "decode", "decode"]
    assert len(profile.select(steps=1).kernels) == 34


def test_marks_around_whole_requests_stay_and_serving_looks_within_them(tmp_path):
    request = served((1, 50), (1, 1), (1, 1), pause=1)
    profile = load(tmp_path, request * 2, step_ids=[4] * len(request) + [5] * len(request))
    assert cells(profile.steps, "step", "phase") == [[4, None], [5, None]]
    assert cells(profile.serving(), "phase", "steps") == [["prefill", 2], ["decode", 4]]
    compared = npuprof_nb.diff(profile, profile).serving
    assert cells(compared, "phase", "steps", "baseline_steps") == [["prefill", 2, 2], ["decode", 4, 4]]
    assert "Serving" in profile.explore().controls["tab"].titles
    assert "Serving (per step of each phase)" in profile.report(tmp_path / "report.html").read_text()


def test_a_model_that_does_not_generate_has_no_phase(tmp_path):
    encoder = [DENSE.replace("ScatterPaKvCache FusedInferAttentionScore", "FlashAttentionScore")] * 3
    profile = load(tmp_path, [kernel for step in range(3) for kernel in serving_step(encoder, step, 2, 300)])
    assert profile.steps["phase"].isna().tolist() == [True] * 3
    with pytest.raises(MissingDataError, match="no whole step of prefill or decode"):
        profile.serving()


CONVOLUTIONS = (
    "Conv2D Relu Conv2D Relu MatMulV2 NLLLoss NLLLossGrad MatMulV2 ReluGrad Conv2DBackpropFilter ApplyMomentum"
)


@pytest.mark.parametrize("cut", [0, 3, 8])
def test_repeats_give_the_steps_of_any_training(tmp_path, cut):
    profile = load(tmp_path, (run(CONVOLUTIONS) * 5)[cut:])
    whole = profile.steps.query("complete")
    assert cells(whole, "phase", "computing_us") == [["train", 110]] * (5 - bool(cut))
    assert profile.select(steps=int(whole["step"].iloc[-1])).kernels["type"].tolist() == CONVOLUTIONS.split()


def test_a_stack_of_blocks_is_not_taken_for_steps(tmp_path):
    profile = load(tmp_path, run("LayerNorm MatMulV2 Gelu MatMulV2 Add") * 8)
    assert profile.to_dict()["per"] == "capture"
    assert profile.layers()["layer"].max() == 7


def test_replays_give_the_steps_of_kernels_that_say_nothing(tmp_path):
    assert load(tmp_path, replayed(run("Foo Bar Baz Qux")) * 4).steps["computing_us"].tolist() == [40] * 4


def annotated(folder, names):
    """Each range launches two kernels of 100 us, and a sampler of 10 us follows it."""
    events = []
    for number, name in enumerate(names):
        start = 1000 * (number + 1)
        events.append(span("user_annotation", name, start, 400))
        for offset, length in ((10, 100), (200, 100), (450, 10)):
            events += launched("gemm", start + offset, start + offset + 5, length, start + offset)
    return npuprof_nb.load(kineto_file(folder / "trace.json", events))


@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("step[DECODE bs=32]", ["decode", 32, 32]),
        ("step[EXTEND bs=15 toks=15360]", ["prefill", 15, 15360]),
        ("step[TARGET_VERIFY bs=4]", ["decode", 4, None]),
        ("execute_context_2(700)_generation_0(0)", ["prefill", 2, 700]),
        ("execute_context_0(0)_generation_5(5)", ["decode", 5, 5]),
        ("execute_context_1_generation_5", ["mixed", 6, None]),
        ("execute_40_context_1(sq37sk37sqsq1369sqsk1369)_generation_3(sq3sk99sqsq3sqsk99)", ["mixed", 4, 40]),
    ],
)
def test_an_engines_ranges_give_the_steps(tmp_path, name, description):
    steps = annotated(tmp_path, [name] * 3).steps
    assert cells(steps, "phase", "batch", "tokens", "computing_us") == [[*description, 210]] * 3
    assert steps["step_us"].tolist() == [465, 1000, 1000]  # Each later one has the time before its range.
    assert steps["complete"].tolist() == [False, True, True]


def test_an_engines_empty_range_is_no_step(tmp_path):
    names = ["execute_context_0(0)_generation_1(1)", "execute_context_0(0)_generation_0(0)"] * 2
    assert len(annotated(tmp_path, names).steps) == 2
