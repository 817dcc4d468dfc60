"""Communication that looks like computing, and the user's own categories."""

import inspect
import pickle
import re
import zipfile

import pandas as pd
import pytest

import npuprof_nb
from npuprof_nb import OptionError
from npuprof_nb.api.categorised import Categorised, checked_categories
from npuprof_nb.model.info import Info
from npuprof_nb.model.kinds import vendor_counts_as_computing
from npuprof_nb.readers.formats import saved
from npuprof_nb.readers.formats.ascend import text_export
from npuprof_nb.readers.source import Source, WrappingSource
from tests.analysis.scenes import Scene, Tables
from tests.builders import EPOCH_US, LEVEL0_HEADER, cells, kineto_file, launched, write_csv

MINE = {"ring_": "Communication", "^secret": "Adapters"}


def ascend(folder, *tasks):
    """From tuples of name, core, start and duration, and then perhaps the device."""
    rows = [
        [1, *(device or [0]), name, name.split("__")[0], core, f"{EPOCH_US + start}.125", length, 0, 20]
        for name, core, start, length, *device in tasks
    ]
    return write_csv(folder / "kernel_details.csv", [["Step Id", "Device_id", *LEVEL0_HEADER], *rows])


@pytest.fixture
def custom(tmp_path):
    return ascend(
        tmp_path,
        ("MatMulV2", "AI_CORE", 0, 100),
        ("secret_sauce", "AI_VECTOR_CORE", 100, 50),
        ("ring_send", "MIX_AIV", 150, 300),
    )


@pytest.mark.parametrize(("name", "core"), [("allreduceAicpuKernel", "AI_CPU"), ("AivKernel", "COMMUNICATION")])
def test_a_carrier_counts_only_where_no_collective_runs_beside_it(tmp_path, name, core):
    file = ascend(
        tmp_path,
        ("hcom_allReduce__1_0_1", "HCCL", 0, 400),
        (name, core, 2, 396),
        (name, core, 400, 70),
        (name, core, 10, 30, 1),
    )
    profile = npuprof_nb.load(file)
    expected = ["communication", "carrier", "communication", "communication"]
    assert profile.kernels["category"].tolist() == npuprof_nb.read_kernel_details(file)["category"].tolist() == expected
    assert sorted(profile.collectives["duration_us"]) == [30, 70, 400]
    assert profile.step_trace["computing_us"].sum() == 0


def test_the_vendor_counts_exchanges_on_a_compute_core_as_computing_and_carriers_not(tmp_path):
    file = ascend(
        tmp_path,
        ("MatMulV2", "AI_CORE", 0, 10),
        ("MoeDistributeDispatchV2", "MIX_AIV", 10, 10),
        ("hcom_allReduce__1_0_1", "N/A", 20, 10),
        ("allreduceAicpuKernel", "AI_CPU", 20, 10),
        ("Unheard", "HCCL", 30, 10),
    )
    kernels = npuprof_nb.load(file).kernels
    assert kernels["kind"].tolist() == ["compute", *4 * ["communication"]]
    assert vendor_counts_as_computing(kernels).tolist() == [True, True, False, False, False]


def test_the_vendors_list_of_collectives_gains_those_that_it_takes_for_computing():
    scene = Scene().run("MatMulV2").run("AivKernel", 40, core="HCCL").run("MoeDistributeCombineV2", 70, core="MIX_AIV")
    scene.add(collectives=[{"name": "hcom_allReduce_", "type": "allreduce", "start_ns": 10_100_000, "duration_us": 40}])
    profile = npuprof_nb.Profile(Categorised(scene.profile()._results.source))
    assert cells(profile.collectives, "type", "duration_us") == [["allreduce", 40], ["combine", 70]]


def test_an_exchange_in_the_vendors_statistics_stays_there_and_is_no_hotspot(tmp_path):
    header = ["OP Type", "Core Type", "Count", "Total Time(us)", "Min Time(us)", "Avg Time(us)", "Max Time(us)"]
    rows = [["MoeDistributeDispatchV2", "MIX_AIV", 1, 90, 90, 90, 90, 90], ["Add", "AI_CORE", 1, 10, 10, 10, 10, 10]]
    profile = npuprof_nb.load(write_csv(tmp_path / "op_statistic.csv", [[*header, "Ratio(%)"], *rows]))
    assert profile.op_statistic["total_us"].tolist() == [90, 10]
    assert cells(profile.hotspots(), "type", "share") == [["Add", 1]]


@pytest.mark.parametrize("type", ["MoeDistributeDispatchV2", "MatmulAllReduce"])
def test_what_waits_for_other_ranks_gets_no_advice_on_tuning(type):
    scene = Scene().run("Exp", 1000, block_dim=40, aiv_vec_ratio=0.9).run(type, 5000, block_dim=4, aiv_vec_ratio=0.02)
    assert not {"no_busy_pipe", "block_count"} & set(scene.profile().advise()["rule"])


def follows_mine(profile):
    assert cells(profile.kernels, "kind", "category") == [
        ["compute", "matmul"],
        ["compute", "Adapters"],
        ["communication", "communication"],
    ]
    assert cells(profile.collectives, "type", "duration_us") == [["send", 300]]
    assert profile.op_statistic["total_us"].sum() == profile.step_trace["computing_us"].sum() == 150
    assert cells(profile.hotspots(category="adapters"), "total_us") == [[50]]


def test_the_users_categories_reach_every_table_and_survive(custom, tmp_path):
    profile = npuprof_nb.load(custom, categories=MINE)
    follows_mine(profile)
    follows_mine(profile.select(steps=1))
    follows_mine(npuprof_nb.load(profile.save(tmp_path / "mine.npuprof")))
    follows_mine(npuprof_nb.load(profile.select(steps=1).save(tmp_path / "step.npuprof", redact=True)))
    follows_mine(npuprof_nb.load(npuprof_nb.load(custom).save(tmp_path / "plain.npuprof"), categories=MINE))
    assert "category_unused" not in [note.code for note in profile.notes]


def test_the_users_categories_pickle(custom):
    source = npuprof_nb.load(custom)._results.source
    tables = Tables(source.info(), {"kernels": source.table("kernels")})
    follows_mine(npuprof_nb.Profile(pickle.loads(pickle.dumps(Categorised(tables, checked_categories(MINE))))))


def test_the_users_categories_reach_a_gpu_trace(tmp_path):
    events = [*launched("sgemm", 0, 5, 100, 1), *launched("secret_sauce", 2, 105, 50, 2)]
    events += launched("void mine::ring_send<4>(int)", 4, 155, 300, 3)
    follows_mine(npuprof_nb.load(kineto_file(tmp_path / "t.json", events), categories=MINE))


def test_a_large_file_that_is_read_in_part_has_them_too(custom, monkeypatch):
    monkeypatch.setattr(text_export, "SMALL_CSV_BYTES", 0)
    table = npuprof_nb.load(custom, categories=MINE).hotspots(by="category")
    assert cells(table, "category", "total_us") == [["matmul", 100], ["Adapters", 50]]


def test_a_saved_collective_can_be_called_computing_again(custom, tmp_path):
    file = npuprof_nb.load(custom, categories=MINE).select(steps=1).save(tmp_path / "p.npuprof")
    profile = npuprof_nb.load(file, categories={re.compile("RING", re.IGNORECASE): "memory"})
    assert profile.kernels["category"].tolist() == ["matmul", "Adapters", "memory"]
    assert profile.collectives.empty


@pytest.mark.parametrize("packed", [False, True])
def test_a_file_of_an_earlier_release_gets_todays_categories(tmp_path, packed):
    stored = {"MoeDistributeDispatchV2": "fused communication", "ApplyTopKTopP": "optimizer", "Memcpy HtoD": "copy"}
    kernels = pd.DataFrame({"name": stored.keys(), "category": stored.values(), "kind": ["compute", "compute", "copy"]})
    source = Tables(Info(path=tmp_path, format="test", backend="npu"), {"kernels": kernels})
    file = saved.write(source, tmp_path / "old.npuprof")
    if packed:
        with zipfile.ZipFile(tmp_path / "old.zip", "w") as archive:
            archive.write(file, file.name)
        file = tmp_path / "old.zip"
    assert npuprof_nb.load(file).kernels["category"].tolist() == ["communication", "sampling", "copy"]


def test_a_pattern_that_changes_nothing_gets_a_note(tmp_path):
    file = ascend(tmp_path, ("MatMulV2", "AI_CORE", 0, 10), ("hcom_allReduce__1_0_1", "HCCL", 10, 10))
    profile = npuprof_nb.load(file, categories={"Mat": "dense", "Mul": "late", "Reduce": "reduction"})
    assert profile.kernels["category"].tolist() == ["dense", "communication"]
    unused = [note for note in profile.notes if note.code == "category_unused"]
    assert ("'Mul'" in unused[0], "'Reduce'" in unused[1], len(unused)) == (True, True, 2)


@pytest.mark.parametrize(
    "categories",
    ["matmul", [("a", "b")], {"(": "a"}, {3: "a"}, {b"a": "a"}, {"a": None}, {"a": " "}, {"a": "copy"}, {"a": "Free"}],
)
def test_bad_categories_get_one_line(custom, categories):
    with pytest.raises(OptionError, match=r"^[^\n]*categories[^\n]*$"):
        npuprof_nb.load(custom, categories=categories)


def test_an_unknown_category_is_refused_with_the_users_own_among_the_choices(custom):
    with pytest.raises(OptionError, match="Did you mean Adapters"):
        npuprof_nb.load(custom, categories=MINE).hotspots(category="adapter")


def test_the_wrapper_answers_for_all_that_a_source_offers():
    offered = {name for name, member in vars(Source).items() if inspect.isfunction(member) and name[0] != "_"}
    answered = {*vars(Categorised), *vars(WrappingSource)}
    assert offered - answered == {"note", "retract"}
