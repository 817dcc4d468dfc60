"""Two engines compared by phase and by typical layer."""

import json
import sqlite3
from contextlib import closing
from itertools import count

import matplotlib.pyplot as plt
import pytest
from python_calamine import CalamineWorkbook

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError, RegressionError, diff
from npuprof_nb.cli import main
from tests.builders import cells, kineto_file, launched, span
from tests.samples import shared_sample

# Each kernel with its microseconds in decode.
ATTENTION = [("gemm_qkv", 20), ("reshape_and_cache", 2), ("flash_fwd_kernel", 30), ("gemm_o", 10)]
MLP = [("gemm_up", 40), ("act_and_mul_kernel", 3), ("gemm_down", 25)]
EXPERTS = [("gemm_router", 4), ("topk_softmax", 2), ("fused_moe_kernel", 60), ("act_and_mul_kernel", 3)]
EXPERTS += [("fused_moe_kernel", 35), ("moe_sum", 3)]
FUSED = [("fused_add_rms_norm_kernel", 4)]
UNFUSED = [("add_kernel", 3), ("rms_norm_kernel", 5)]


def layer(norm=FUSED, mlp=MLP):
    return [*norm, *ATTENTION, *norm, *mlp]


def decode(batch=8, slower=1.0):
    return f"step[DECODE bs={batch}]", slower


def prefill(tokens=1000, slower=1.0):
    return f"step[EXTEND bs=2 toks={tokens}]", slower * tokens / 200


# A step has an embedding of 5 us, 4 layers of 138, and 59 for the last norm, the head and the sampler.
DENSE = [layer()] * 4
DECODE_US = 5 + 4 * 138 + 59
BOTH = [decode()] * 7 + [prefill()] + [decode()] * 7 + [prefill()]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A function from steps to the Profile of an SGLang trace, whose kernels follow each other without a gap."""
    folder, numbers = tmp_path_factory.mktemp("served"), count()

    def serve(steps, layers=DENSE, module=None):
        kernels = [("embedding_kernel", 5), *(each for one in layers for each in one), *FUSED]
        kernels += [("gemm_head", 50), ("argmax_kernel", 5)]
        events, now = [], 1000
        for mark, factor in steps:
            start = now
            for name, us in kernels:
                events.append(span("cpu_op", "aten::op", now - 1.5, 1.2))
                events += launched(name, now - 1.4, now, us * factor, len(events))
                now += us * factor
            events.append(span("user_annotation", mark, start - 1.6, now - start - 1))
            if module:
                events.append(span("user_annotation", f"nn.Module: {module}", start - 1.55, now - start - 2))
        return npuprof_nb.load(kineto_file(folder / f"{next(numbers)}.json", events))

    return serve


@pytest.fixture(scope="module")
def old(served):
    return served(BOTH, [layer(UNFUSED)] * 4)


@pytest.fixture(scope="module")
def new(served):
    return served(BOTH)


@pytest.fixture(scope="module")
def fused(new, old):
    return diff(new, old)


def test_a_fused_kernel_stands_against_those_that_it_replaced(fused):
    layers = fused.layers
    changed = layers[layers["delta_us"] != 0]
    columns = "role kernels baseline_kernels count baseline_count time_us baseline_time_us ratio delta_us"
    row = ["norm", "fused_add_rms_norm_kernel", "add_kernel, rms_norm_kernel", 1, 2, 4, 8, 0.5, -4]
    assert cells(changed, *columns.split()) == [row, row]
    assert layers[["time_us", "baseline_time_us", "delta_us"]].sum().tolist() == [138, 146, -8]
    assert cells(layers, "phase", "kind", "baseline_kind", "layers", "baseline_layers")[0] == [
        *("decode", "dense", "dense", 4, 4)
    ]


def test_each_phase_is_compared_with_its_like(fused):
    serving = fused.serving
    assert cells(serving, "phase", "steps", "batch", "baseline_tokens") == [
        ["prefill", 2, 2, 1000],
        ["decode", 14, 8, 8],
    ]
    assert serving["median_us"].tolist() == pytest.approx([5 * DECODE_US, DECODE_US], abs=1)
    assert serving["delta_us"].tolist() == pytest.approx([-160, -32], abs=1)
    assert serving["tokens_per_s"][1] == pytest.approx(8e6 / DECODE_US, rel=0.01)
    assert fused.overall["time_us"][0] == pytest.approx(DECODE_US, abs=1)
    data = fused.to_dict()
    assert (data["phase"], data["confidence"]) == ("decode", "sure")
    assert {each["phase"]: round(each["delta_us"]) for each in data["phases"]} == {"decode": -32, "prefill": -160}
    assert data["verdict"].startswith("The decode step takes 4.9% less time")
    assert "The prefill step takes 4.9% less time" in data["verdict"]
    assert sum(row["delta_us"] for row in data["other_layers"] if row["phase"] == "prefill") == -40


def test_the_phase_is_shared_although_each_side_spends_most_on_another(served, new):
    d = diff(served([prefill(), decode(), prefill(), decode()]), new)
    assert d.to_dict()["phase"] == "prefill"
    assert d.overall["baseline_time_us"][0] == pytest.approx(5 * DECODE_US, abs=2)
    assert d.layers["baseline_time_us"].sum() == 5 * 138
    d.check(0.01)


def test_the_gate_finds_a_regression_in_the_other_phase(served, new):
    d = diff(served([decode()] * 7 + [prefill(slower=1.2)] + [decode()] * 7 + [prefill(slower=1.2)]), new)
    assert d.overall["ratio"][0] == pytest.approx(1)
    with pytest.raises(RegressionError, match=r"^The prefill step takes 20\.0% longer"):
        d.check(0.1)
    d.check(0.25)


def test_prompts_of_unequal_length_are_no_noise(served):
    ours, theirs = (served([prefill(tokens, slower) for tokens in (400, 1000, 1600, 2400)]) for slower in (1.15, 1))
    with pytest.raises(RegressionError, match=r"15\.0% longer"):
        diff(ours, theirs).check(0.05)


def test_fewer_tokens_hide_no_regression(served, new, capsys):
    d = diff(served([decode(batch=4)] * 3), new)
    notes = {note.code: note for note in d.notes}
    assert "batch 4 against 8, tokens 4 against 8" in notes["load_differs"]
    assert "Only the baseline ran prefill" in notes["phase_on_one_side"]
    assert "doubtful, since the sides' batch or tokens differ in decode" in d.to_dict()["verdict"]
    assert cells(d.serving, "phase", "steps", "delta_us")[0] == ["prefill", None, None]
    with pytest.raises(RegressionError, match=r"fewer tokens than in the baseline, and takes 100\.\d% longer for each"):
        d.check(0.1)
    diff(new, served([decode(batch=4)] * 3)).check(0.1)
    assert "Only the profile ran prefill" in capsys.readouterr().err


def test_prefill_is_never_set_against_decode(served, tmp_path):
    d = diff(served([prefill()] * 2), served([decode()] * 2))
    data = d.to_dict()
    reason = "the profile ran only prefill steps, and the baseline only decode steps"
    assert data["verdict"] == f"There is no verdict, since {reason}."
    assert [data[key] for key in ("confidence", "ratio", "overall", "operators", "layers")] == ["none", *[None] * 4]
    assert len(d.serving) == 2
    for refused in (lambda: d.overall, lambda: d.layers, d.plot.waterfall):
        with pytest.raises(MissingDataError, match=reason):
            refused()
    with pytest.raises(RegressionError, match=reason):
        d.check(0.9)
    assert reason in d.report(tmp_path / "d.html").read_text()
    assert d.to_excel(tmp_path / "d.xlsx").is_file()


def test_an_unknown_phase_is_doubted_against_one_and_refused_against_several(served, new):
    unknown = served([("step", 1)] * 3)
    assert diff(unknown, new).to_dict()["confidence"] == "none"
    data = diff(unknown, new.select(phase="decode")).to_dict()
    assert "the phase of the profile's steps is unknown" in data["verdict"]
    assert data["confidence"] == "doubtful"


def test_a_number_of_steps_does_not_merge_the_phases(new):
    with pytest.raises(OptionError, match="16 steps of serving, not 2"):
        diff(new, new, steps=2)
    assert diff(new, new, steps=16).to_dict()["phase"] == "decode"


def test_kinds_pair_with_their_like_whichever_takes_most_time(served):
    moe = layer(mlp=EXPERTS)
    d = diff(served([decode()] * 2, [layer()] * 2 + [moe] * 4), served([decode()] * 2, [layer()] * 5 + [moe] * 2))
    assert cells(d.layers, "kind", "baseline_kind", "layers", "baseline_layers")[0] == ["moe", "moe", 4, 2]
    assert d.layers["delta_us"].abs().sum() == 0
    assert {(row["kind"], row["baseline_kind"]) for row in d.to_dict()["other_layers"]} == {("dense", "dense")}
    (note,) = (note for note in d.notes if note.code == "layers_differ")
    assert "4 moe and 2 dense, against 2 moe and 5 dense" in note
    assert d.plot.layers("dense").get_title("left") == "A typical dense layer in decode"
    with pytest.raises(OptionError, match="kind must be one of moe, dense"):
        d.plot.layers("sparse")
    plt.close("all")


def test_experts_stand_against_an_mlp_for_want_of_their_like(served, new):
    d = diff(served([decode()] * 2, [layer(mlp=EXPERTS)] * 4), new)
    changed = d.layers[d.layers["delta_us"] != 0]
    assert changed["delta_us"].sum() == 107 - 68
    assert "gemm_qkv" not in " ".join(changed["kernels"].dropna())
    assert "layers_differ" in [note.code for note in d.notes]


def test_a_side_without_layers_is_named(served, new):
    d = diff(new, served([decode()] * 2, []))
    with pytest.raises(MissingDataError, match=r"^The baseline has no repeated layers"):
        d.layers  # noqa: B018
    assert "layers_not_compared" in [note.code for note in d.notes]
    assert "Operators in decode" in repr(d)


def test_a_module_is_counted_only_in_the_steps_of_the_phase(served):
    profile = served([prefill(), prefill(), decode(), decode(), decode()], module="Model")
    modules = diff(profile, profile).modules.set_index("path")
    assert modules.loc["Model", ["calls", "self_us"]].tolist() == [1, 5 * DECODE_US]


def test_the_page_and_the_plot_show_the_layers(fused):
    assert "add_kernel, rms_norm_kernel" in repr(fused)
    assert "per prefill step" in fused._repr_html_()
    assert [bar.get_width() for bar in fused.plot.layers(top=2).patches] == [4, 4, 8, 8]
    plt.close("all")


def test_the_command_writes_them_and_fails_on_them(old, new, tmp_path, capsys):
    flags = ["--output_path", str(tmp_path), "--html", "--json", "--export_type", "db", "--max-slowdown", "2%"]
    assert main(["diff", str(old.info.path), str(new.info.path), *flags]) == 1
    printed = capsys.readouterr()
    assert "The decode step" in printed.err
    assert "The prefill step" in printed.err
    assert sum(row["delta_us"] for row in json.loads(printed.out)["ranks"][0]["layers"]) == 8
    written = tmp_path / "compare_profile_report_0.xlsx"
    assert CalamineWorkbook.from_path(str(written)).sheet_names[-4:] == ["serving", "layers", "other_layers", "notes"]
    with closing(sqlite3.connect(written.with_suffix(".db"))) as connection:
        assert connection.execute("SELECT sum(delta_us) FROM other_layers").fetchone() == (40,)
    assert "One dense layer in prefill" in written.with_suffix(".html").read_text()


def test_the_simulated_engines_differ_in_the_planted_fusion():
    ours, theirs = shared_sample("moe-serving"), shared_sample("moe-serving-unfused")
    layers = diff(ours, theirs).layers
    assert cells(layers[layers["kernels"] != layers["baseline_kernels"]], "kernels", "baseline_kernels") == [
        ["split_qkv_rmsnorm_rope_kernel", "RmsNorm, RmsNorm, ApplyRotaryPosEmb"]
    ]
    assert layers["time_us"].sum() == pytest.approx(ours.typical_layer()["median_us"].sum())
    assert layers["baseline_time_us"].sum() == pytest.approx(theirs.typical_layer()["median_us"].sum())
