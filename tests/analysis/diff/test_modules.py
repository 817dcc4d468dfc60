import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import MissingDataError, OptionError, diff
from tests.analysis.diff.models import M, ascend, nsight, op, self_times
from tests.builders import cells


def qwen(norm, lengths):
    layer = M("Qwen2DecoderLayer", M(norm, lengths[0]), M("Qwen2Attention", M("Linear", lengths[1]), lengths[2]))
    return [M("Qwen2Model", layer, layer)]


NPU, GPU = qwen("AscendRMSNorm", (15, 200, 150)), qwen("RMSNorm", (10, 100, 200))
QWEN = {"AscendRMSNorm": 1.5, "Linear": 2.0, "Qwen2Attention": 0.75}
LLAMA = [M("LlamaModel", M("LlamaDecoderLayer", M("LlamaMLP", M("Linear", 300), M("SiLU", 50))))]
CNN = [M("ResNet", M("Conv2d", 100))]
TWO_KERNELS = [M("Qwen2Model", M("Linear", op(10, 90)))]
EXTRA = [M("Qwen2Model", M("Qwen2MLP", M("Linear", 100), M("SiluAndMul", 80))), op(500)]
CASES = {
    "clean": ({0: NPU}, [GPU], QWEN),
    "llama": ({0: LLAMA}, [LLAMA], {"Linear": 1, "SiLU": 1}),
    "cnn": ({0: CNN}, [CNN], {"Conv2d": 1}),
    "fuzzy": (
        {0: EXTRA},
        [[M("Qwen2Model", M("Qwen2MLP", M("Linear", 100)))]],
        {"Linear": 1, "(outside modules)": math.inf},
    ),
    "counts": ({0: TWO_KERNELS}, [TWO_KERNELS], {"Linear": 1}),
    "two_proc": ({0: NPU, 1: NPU}, [GPU, GPU], QWEN),
    "no_rank": ({None: NPU}, [GPU], QWEN),
}


def times(modules, prefix=""):
    rows = modules[modules[f"{prefix}self_us"] > 0]
    return rows.groupby(f"{prefix}path")[f"{prefix}self_us"].sum().to_dict()


def matches(d):
    """The last names of each pair, and how it matched."""
    rows = cells(d.modules.query("phase == 'forward'"), "path", "baseline_path", "match")
    return {tuple(path and path.rpartition("/")[2] for path in paths): match for *paths, match in rows}


@pytest.mark.parametrize("case", CASES)
def test_ascend_against_nsight(tmp_path, case):
    ranks, processes, ratios = CASES[case]
    export = nsight(tmp_path / "gpu.sqlite", *processes)
    for rank, model in ranks.items():
        ascend(tmp_path / "npu", model, rank)
    for rank, model in ranks.items():
        modules = diff(npuprof_nb.load(tmp_path / "npu", rank), npuprof_nb.load(export, rank)).modules
        rated = cells(modules.dropna(subset="ratio"), "path", "ratio")
        assert {path.rpartition("/")[2]: ratio for path, ratio in rated} == ratios
        assert times(modules) == self_times(model)
        assert times(modules, "baseline_") == self_times(processes[0])
        assert modules.query("match != 'rule'")["path"].tolist() == ["Qwen2Model/Qwen2MLP/SiluAndMul"] * (
            case == "fuzzy"
        )


@pytest.mark.parametrize(
    ("ours", "theirs", "threshold", "match", "score"),
    [
        ("Qwen2MLP", "Qwen3MLP", 0.8, "fuzzy", 7 / 8),
        ("Qwen2MLP", "Qwen3MLP", 0.875, "fuzzy", 7 / 8),
        ("Qwen2MLP", "Qwen3MLP", 0.9, None, None),
        ("Gate1", "Gate2", 0.8, "fuzzy", 0.8),
        ("AscendQwen2MLP", "Qwen3MLP", 0.8, "fuzzy", 7 / 8),
        ("ColumnParallelLinear", "RowParallelLinear", 0.8, None, None),
        ("ColumnParallelLinear", "RowParallelLinear", 0.1, None, None),
        ("NPURMSNorm", "FusedRMSNorm", 1, "rule", 1),
        ("RMSNormNpu", "CudaRmsNorm", 1, "rule", 1),
        ("LlamaFlashAttention2", "LlamaSdpaAttention", 1, "rule", 1),
        ("FSDPBlock", "Block", 1, "rule", 1),
        ("Ascending", "ing", 0.8, None, None),
    ],
)
def test_names(traced, ours, theirs, threshold, match, score):
    parent = "AVeryLongSharedParentThatMustNotCount"
    d = diff(traced([M(parent, M(ours, 30))]), traced([M(parent, M(theirs, 20))]), threshold)
    found = cells(d.modules.query("delta_us != 0"), "match", "score", "ratio", "delta_us")
    assert found == ([[match, score, 1.5, 10]] if match else [["none", None, None, 30], ["none", None, None, -20]])


def test_matching_is_one_to_one_and_only_under_matched_parents(traced):
    ours = [M("Net", M("AscendRMSNorm", 1), M("RMSNorm", 2), M("Head", M("Linear", 3)))]
    theirs = [M("Net", M("RMSNorm", 2), M("Tail", M("Linear", 3)))]
    d = diff(traced(ours), traced(theirs))
    assert {pair for pair, match in matches(d).items() if match != "none"} == {("Net", "Net"), ("RMSNorm", "RMSNorm")}
    assert "from Net/AscendRMSNorm and Net/Tail down" in " ".join(d.notes)


@pytest.mark.parametrize("wrapper", ["DistributedDataParallel", "FullyShardedDataParallel", "OptimizedModule"])
def test_wrappers_are_transparent_and_keep_their_own_time(traced, wrapper):
    block = M("Block", M("Linear", 10))
    ours = [M(wrapper, 7, M("Net", M("CheckpointWrapper", block), block))]
    d = diff(traced(ours), traced([M("Net", block, block)]))
    assert cells(d.modules.query("self_us > 0"), "match", "self_us", "baseline_self_us") == [
        ["none", 7, None],
        ["rule", 20, 20],
    ]
    assert [pair for pair, match in matches(d).items() if match == "none"] == [(wrapper, None)]


def test_attributes_pair_what_names_cannot(traced):
    ours = [M("MLP", M("ColumnParallelLinear (up)", 10), M("RowParallelLinear (down)", 60))]
    theirs = [M("DataParallel", M("MLP (module)", M("Linear (module.down)", 20), M("Linear (module.up)", 5)))]
    modules = diff(traced(ours), traced(theirs)).modules.query("self_us > 0")
    assert cells(modules, "attribute", "match", "ratio") == [["down", "rule", 3], ["up", "rule", 2]]


def test_attributes_neither_split_equal_classes_nor_follow_shifted_numbers(traced):
    ours = [M("Sequential", M("Linear (0)", 1), M("Dropout (1)", 2), M("ReLU (2)", 3), M("Linear (3)", 4))]
    theirs = [M("Sequential", M("Linear (0)", 1), M("ReLU (1)", 3), M("Linear (2)", 4))]
    modules = diff(traced(ours), traced(theirs)).modules.query("self_us > 0").sort_values("self_us")
    assert cells(modules, "self_us", "baseline_self_us") == [[2, None], [3, 3], [5, 5]]


def test_aliases_override(traced):
    ours = traced([M("Outer", M("Net", M("Linear", 10), M("Head", M("Norm", 4))))])
    theirs = traced([M("Net", M("Linear", 1), M("Dense", 5), M("Norm", 2))])
    d = diff(ours, theirs, aliases={"Outer": None, "Linear": "Dense", "Outer/Net/Head/Norm": "Net/Norm"})
    assert matches(d) == {
        ("Net", "Net"): "rule",
        ("Linear", "Dense"): "manual",
        ("Norm", "Norm"): "manual",
        ("Head", None): "none",
        (None, "Linear"): "none",
    }
    assert "alias of Linear to Dense was not used" in " ".join(diff(ours, theirs, aliases={"Linear": "Dense"}).notes)
    with pytest.raises(OptionError, match=r"baseline lacks the module 'Dens'.*Did you mean Dense"):
        diff(ours, theirs, aliases={"Linear": "Dens"})


def test_a_fused_module_compares_by_inclusive_time(traced):
    d = diff(traced([M("FusedMLP", 60)]), traced([M("MLP", M("Linear", 50), M("GELU", 30))]))
    columns = "self_us", "baseline_self_us", "total_us", "baseline_total_us", "total_ratio", "total_delta_us"
    assert cells(d.modules.query("path == 'FusedMLP'"), *columns) == [[60, 0, 60, 80, 0.75, -20]]
    assert d.modules["delta_us"].tolist() == [60, -50, -30, 0]


NAMES = st.sampled_from(["Linear", "Linear1", "Linear2", "NpuLinear", "FusedLinear", "Block", "Blocks", "DDP", "FSDP"])
LABELS = st.tuples(NAMES, st.sampled_from(["", "", " (a)", " (b)", " (0)", " (1)"])).map("".join)
MODULES = st.recursive(
    st.builds(M, LABELS, st.integers(1, 50)),
    lambda inner: st.builds(
        lambda name, inside: M(name, *inside), LABELS, st.lists(inner | st.integers(1, 50), min_size=1, max_size=4)
    ),
    max_leaves=8,
)
MODELS = st.lists(MODULES, min_size=1, max_size=3)


@settings(max_examples=6)
@given(MODELS, MODELS)
def test_swapping_inverts_every_ratio_and_each_side_adds_up(traced, one, other):
    a, b = traced(one), traced(other)
    forth, back, same = diff(a, b).modules, diff(b, a).modules, diff(a, a).modules
    totals = [sum(self_times(model).values()) for model in (one, other)]
    assert forth[["self_us", "baseline_self_us", "delta_us"]].sum().tolist() == [*totals, totals[0] - totals[1]]
    keys = ["path", "baseline_path", "phase", "match", "score"]
    back = back.rename(columns={"path": "baseline_path", "baseline_path": "path"})
    back[["ratio", "total_ratio"]] = 1 / back[["ratio", "total_ratio"]]
    forth, back = (table[[*keys, "ratio", "total_ratio"]].round(9) for table in (forth, back))
    pd.testing.assert_frame_equal(*(table.sort_values(list(table), ignore_index=True) for table in (forth, back)))
    assert set(same.query("self_us > 0")["ratio"]) == set(same.query("total_us > 0")["total_ratio"]) == {1}


def test_a_side_without_modules_is_named_and_the_rest_still_compares(traced):
    d = diff(traced([M("Net", 30)]), traced([op(20)]))
    with pytest.raises(MissingDataError, match=r"The baseline has no module.*--modules"):
        _ = d.modules
    assert cells(d.operators, "name", "ratio") == [["aten::mm", 1.5]]
    assert "The largest cause is matmul kernels, +10.0 us." in d.to_dict()["verdict"]


@pytest.mark.parametrize(
    "options", [{"fuzzy_threshold": 80}, {"fuzzy_threshold": "0.8"}, {"aliases": ["a"]}, {"steps": 0}]
)
def test_bad_options(traced, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        diff(traced(CNN), traced(CNN), **options)
