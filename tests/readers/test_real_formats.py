"""Every real profile loads, with its known values, and formats that hold the same run agree."""

import gzip
import json
import shutil
from collections import Counter

import pytest

import npuprof_nb
from npuprof_nb.model.tables import PUBLIC_TABLES, TABLES
from tests.builders import cells, read_csv

TEXT = "ascend/alexnet-text-level1/rank0_ascend_pt"
DATABASE = "ascend/alexnet-db-level1/rank0_ascend_pt"
GROUPS = ["ArithmeticUtilization", "L2Cache", "Memory", "MemoryL0", "MemoryUB", "ResourceConflictRatio"]
KINETO = [
    "alexnet-forward-a100",
    "bert-h100",
    "bert-mi300",
    "qwen1.5-h100",
    "qwen1.5-mi300",
    "qwen3-graph-decode",
    "resnet-train-mi300",
]
# Path, rank, and the number of kernels where it is known apart from the kit.
EVERY = [
    *(
        (f"ascend/alexnet-{kind}", rank, 191)
        for kind in ("text-level0", "text-level1", "text-level2", "db-level0", "db-level1")
        for rank in (0, 1)
    ),
    *(("ascend/qwen3-pp2-dp2", rank, None) for rank in range(4)),
    *((f"ascend/msprof-metric-groups/{group}", None, 3) for group in GROUPS),
    *((f"kineto/{name}.json.gz", None, None) for name in KINETO),
    ("ascend/mlp-cann9", None, 35),
    ("ascend/msprof-matmul", None, 1),
    ("nsys/cuda-graph.sqlite", None, 3 + 2),
    ("nsys/fsdp-2gpu-h100.sqlite", 0, 1993),
    ("nsys/fsdp-2gpu-h100.sqlite", 1, 2017),
]
WITHOUT_KERNELS = [("ascend/qwen3-pp2-dp2", 1), ("ascend/qwen3-pp2-dp2", 3)]
WITHOUT_STEPS = ("ascend/msprof", "kineto/alexnet", "kineto/qwen3", "nsys/")
HOST = "events launches syncs operators"
MEMORY = "memory operator_memory"
# By the start of a path, the tables that its files hold beyond the kernels, their statistic and the step times.
RECORDED = {
    "ascend/alexnet-text-level0": f"{HOST} {MEMORY} component_memory collectives l2_cache counters",
    "ascend/alexnet-text": f"{HOST} {MEMORY} component_memory collectives l2_cache counters api_statistic links",
    "ascend/alexnet-db-level0": f"{HOST} {MEMORY} component_memory collectives counters api_statistic",
    "ascend/alexnet-db-level1": f"{HOST} {MEMORY} component_memory collectives counters api_statistic links",
    "ascend/qwen3": f"{MEMORY} component_memory collectives api_statistic links",
    "ascend/mlp-cann9": f"{HOST} api_statistic counters",
    "ascend/msprof-matmul": "events launches syncs api_statistic counters",
    "ascend/msprof-metric-groups": "",
    "kineto/bert": f"{HOST} {MEMORY} api_statistic",
    "kineto/qwen1.5": f"{HOST} {MEMORY} api_statistic",
    "kineto/resnet": f"{HOST} api_statistic collectives",
    "kineto/": f"{HOST} api_statistic",
    "nsys/fsdp": f"{HOST} api_statistic collectives",
    "nsys/cuda-graph": "events launches syncs api_statistic",
}


def recorded_tables(path, rank):
    if (path, rank) in WITHOUT_KERNELS:
        return {"step_trace", "collectives", "links"}
    more = next(names for start, names in RECORDED.items() if path.startswith(start))
    return {"kernels", "op_statistic", "step_trace", *more.split()}


def checked_tables(profile):
    """Check the types of every table that the profile has, and return the names of those with rows."""
    filled = set()
    for name in PUBLIC_TABLES:
        try:
            table = getattr(profile, name)
        except npuprof_nb.MissingDataError:
            continue
        assert [column for column, dtype in TABLES[name].columns.items() if table.dtypes[column] != dtype] == []
        assert "object" not in set(map(str, table.dtypes))
        if len(table):
            filled.add(name)
    return filled


def output(real, name):
    return real / name / "ASCEND_PROFILER_OUTPUT"


@pytest.mark.parametrize(("path", "rank", "count"), EVERY)
def test_every_table_is_typed_or_missing_also_when_selected(real_profile, path, rank, count):
    profile = real_profile(path, rank)
    assert "bounds the" in repr(profile)
    if count:
        assert profile.sql("SELECT count(*) AS n FROM kernels WHERE kind != 'copy'")["n"].item() == count
    first = profile.step_trace["step"].dropna()[:1]
    assert first.empty == path.startswith(WITHOUT_STEPS)
    recorded = recorded_tables(path, rank)
    assert checked_tables(profile) >= recorded
    for step in first:
        # The first two have no times to select by, and the samples of the others may all lie outside the step.
        may_go = {"l2_cache", "api_statistic", "counters", "component_memory"}
        assert checked_tables(profile.select(steps=step)) >= recorded - may_go


@pytest.mark.parametrize("name", KINETO)
def test_kineto_agrees_with_json_load(real, real_profile, name):
    path = real / "kineto" / f"{name}.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    counts, profile = Counter(event.get("cat") for event in events), real_profile(f"kineto/{name}.json.gz")
    kernels = profile.kernels
    assert (kernels["kind"] == "copy").sum() == counts["gpu_memcpy"] + counts["gpu_memset"]
    total = sum(event["dur"] for event in events if event.get("cat") == "kernel")
    assert kernels.query("kind != 'copy'")["duration_us"].sum() == pytest.approx(total)
    assert len(profile.events) == sum(
        counts[cat] for cat in ("cpu_op", "user_annotation", "python_function", "cuda_runtime", "cuda_driver")
    )


def test_known_values_of_the_text_profile(real):
    profile = npuprof_nb.load(real / TEXT)
    assert profile.kernels["start_ns"][0] == 1736408883704643212
    peaks = profile.memory.groupby("component")["allocated_bytes"].max() / 2**20
    assert (round(peaks["PTA"], 2), round(peaks["PTA+GE"], 2)) == (1187.98, 1261.04)
    times = profile.collectives[["transit_us", "wait_us", "idle_us"]].sum() / 1000
    assert times.round(1).tolist() == [3.7, 5.9, 96.4]
    assert profile.collectives["start_ns"][0] == 1736408883732241563
    assert cells(profile.links.query("target_rank == 1"), "type", "transport", "size_bytes") == [
        ["allreduce", "HCCS", 61210624]
    ]
    assert profile.counters.query("name == 'AI Core Freq'")["value"].tolist() == [1800, 1800]
    assert profile.to_dict()["host_step_us"] == 155985.8
    for name, file in {
        "operators": "operator_details",
        "api_statistic": "api_statistic",
        "component_memory": "npu_module_mem",
        "operator_memory": "operator_memory",
        "l2_cache": "l2_cache",
    }.items():
        assert len(getattr(profile, name)) == len(read_csv(output(real, TEXT) / f"{file}.csv"))


def test_the_trace_alone_gives_what_the_csv_files_do(real, tmp_path):
    alone, whole = (
        npuprof_nb.load(shutil.copy(output(real, TEXT) / "trace_view.json", tmp_path / "t")),
        npuprof_nb.load(real / TEXT),
    )
    assert cells(alone.kernels, "step", "name", "type", "kind") == cells(whole.kernels, "step", "name", "type", "kind")
    for table, columns in {
        "operators": ["host_total_us", "device_self_us", "device_total_us"],
        "api_statistic": ["count", "total_us"],
    }.items():
        ours, theirs = (getattr(each, table).groupby("name")[columns].sum().sum() for each in (alone, whole))
        assert ours.tolist() == pytest.approx(theirs.tolist(), rel=0.01), table
        assert (theirs > 0).all(), table


def test_known_values_of_the_database(real):
    profile = npuprof_nb.load(real / DATABASE)
    sums = profile.kernels.groupby("kind")["duration_us"].agg(["size", "sum"]).round(3)
    assert sums.to_numpy().tolist() == [[4, 102108.1], [187, 8903.431]]
    assert round(profile.kernels.query("type == 'ForeachAddList'")["aiv_mte2_ratio"].max(), 3) == 0.986
    assert (profile.info.format, profile.info.device, profile.info.steps) == ("ascend-db", "Ascend910B", 1)


def test_the_database_and_the_text_of_one_model_agree(real):
    text, database = npuprof_nb.load(real / TEXT), npuprof_nb.load(real / DATABASE)
    for table, columns in {
        "kernels": ["step", "type", "input_shapes", "output_shapes"],
        "operators": ["name", "input_shapes"],
        "operator_memory": ["size_bytes"],
        "collectives": ["type", "size_bytes"],
        "links": ["type", "source_rank", "target_rank", "transport", "size_bytes"],
    }.items():
        ours, theirs = (Counter(map(tuple, cells(getattr(each, table), *columns))) for each in (database, text))
        assert ours == theirs, table
        assert ours, table
    assert "aiv_mte2_ratio" in text.kernels
    assert set(text.kernels.filter(like="_ratio")) <= set(database.kernels)
    assert cells(database.modules(), "path", "phase", "kernels") == cells(text.modules(), "path", "phase", "kernels")


@pytest.mark.parametrize("level", [0, 1])
def test_the_databases_kernels_reproduce_its_step_times(real, tmp_path, level):
    folder = output(real, f"ascend/alexnet-db-level{level}/rank0_ascend_pt")
    derived = npuprof_nb.load(shutil.copy(folder / "ascend_pytorch_profiler_0.db", tmp_path)).step_trace
    columns = ["step", "computing_us", "communication_us", "free_us"]
    assert cells(derived, *columns)[0] == pytest.approx(cells(npuprof_nb.load(folder).step_trace, *columns)[0], abs=0.1)


def test_known_values_of_the_pipeline_job(real, tmp_path):
    ranks = [npuprof_nb.load(real / "ascend/qwen3-pp2-dp2", rank) for rank in range(4)]
    assert [cells(each.step_trace.round(), "device", "computing_us")[0] for each in ranks] == [
        [0, 231290],
        [1, 230904],
        [4, 400448],
        [5, 401132],
    ]
    assert (
        ranks[0].kernels.query("type == 'MatMulV3' and input_shapes == '4096,1024;4096,1024'")["duration_us"].iloc[0]
        == 170.4
    )
    between = ranks[2].links.query("source_rank != target_rank")
    assert set(between["source_rank"]) == {2}
    assert cells(between.query("group_name == 'pp'"), "type", "target_rank") == [["batchsendrecv", 0]]
    assert set(between.query("group_name == 'dp_cp'")["type"]) == {"reducescatter", "allgather"}
    assert ranks[2].info.world_size == 4

    folder = output(real, "ascend/qwen3-pp2-dp2/rank_2_ascend_pt")
    analysis = npuprof_nb.load(shutil.copy(folder / "analysis.db", tmp_path))
    columns = ["name", "group", "size_bytes", "wait_us"]
    (step,) = json.loads((folder / "communication.json").read_text()).values()
    listed = [name for group in step.values() for name in group if not name.startswith("Total")]
    assert len(analysis.collectives) == len(listed) > 0
    assert cells(analysis.collectives.round(3), *columns) == cells(ranks[2].collectives.round(3), *columns)


def test_op_summary_beside_kernel_details_is_the_same_kernels(real):
    folder = real / "ascend/mlp-cann9"
    paths = [folder, next(folder.glob("*/PROF_*")), next(folder.rglob("op_summary*"))]
    for path in paths:
        assert npuprof_nb.load(path).hotspots()["total_us"].round(2).tolist() == [136.5, 37.82]


def test_task_time_alone_gives_the_kernels(real, tmp_path):
    file = shutil.copy(next((real / "ascend/mlp-cann9").rglob("task_time*")), tmp_path)
    assert round(npuprof_nb.load(file).kernels["duration_us"].sum(), 2) == 174.32


def test_known_values_of_the_nsight_export(real):
    first, second = (npuprof_nb.load(real / "nsys/fsdp-2gpu-h100.sqlite", rank) for rank in (0, 1))
    totals = [round(each.kernels.query("kind != 'copy'")["duration_us"].sum(), 3) for each in (first, second)]
    assert totals == [270875.926, 264324.724]
    assert (len(first.collectives), round(first.collectives["duration_us"].sum(), 3)) == (33, 17172.652)
    assert len(first.launches) >= 1993
    assert first.launches["kernel"].is_unique


def test_selecting_the_only_gpu_keeps_its_memory_although_rocm_numbers_it_twice(real):
    profile = npuprof_nb.load(real / "kineto/bert-mi300.json.gz")
    assert len(profile.select(device=2).memory) == len(profile.memory) == 236
