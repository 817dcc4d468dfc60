"""Real public profiles against the vendor's own files, and against values worked out apart from the kit."""

import shutil
from collections import Counter

import pytest

import npuprof_nb
from npuprof_nb.cli import main
from npuprof_nb.readers.build.kernel_names import ascend_type
from tests.builders import read_csv

ALEXNET = [f"alexnet-text-level{level}/rank{rank}_ascend_pt" for level in (0, 1, 2) for rank in (0, 1)]
WITH_KERNELS = [*ALEXNET, "mlp-cann9", "qwen3-pp2-dp2/rank_0_ascend_pt", "qwen3-pp2-dp2/rank_2_ascend_pt"]
WITH_TYPES = [name for name in WITH_KERNELS if "level0" not in name]

MEMORY_FILES = ["memory_record.csv", "npu_module_mem.csv", "operator_memory.csv"]
COMMUNICATION_FILES = ["communication.json", "communication_matrix.json", "step_trace_time.csv"]
STATISTICS = ["api_statistic.csv", "op_statistic.csv"]
TRACED = ["kernel_details.csv", "operator_details.csv", "step_trace_time.csv", "trace_view.json"]
ALEXNET_LEVEL0 = [*TRACED, *MEMORY_FILES, "l2_cache.csv", "profiler_info_?.json", "profiler_metadata.json"]
QWEN3 = [*COMMUNICATION_FILES, "analysis.db", "profiler_info_?.json", "profiler_metadata.json"]
MSPROF = ["api_statistic_*.csv", "msprof_*.json", "op_statistic_*.csv", "op_summary_*.csv", "task_time_*.csv"]
# A pattern for some folders, their number, and the files that each of them holds.
FOLDERS = [
    ("alexnet-text-level0/rank?_ascend_pt", 2, ALEXNET_LEVEL0),
    ("alexnet-text-level[12]/rank?_ascend_pt", 4, [*ALEXNET_LEVEL0, *STATISTICS, *COMMUNICATION_FILES]),
    ("alexnet-db-level?/rank?_ascend_pt", 4, ["analysis.db", "ascend_pytorch_profiler_?.db", "profiler_info_?.json"]),
    ("qwen3-pp2-dp2/rank_[02]_ascend_pt", 2, [*QWEN3, *MEMORY_FILES, *STATISTICS, "kernel_details.csv"]),
    ("qwen3-pp2-dp2/rank_[13]_ascend_pt", 2, QWEN3),
    ("mlp-cann9", 1, [*TRACED, *STATISTICS, *MSPROF, "profiler_info.json", "profiler_metadata.json"]),
    ("msprof-matmul", 1, MSPROF),
]


def vendor_file(real, name, file):
    return next((real / "ascend" / name).glob(f"**/ASCEND_PROFILER_OUTPUT/{file}.csv"))


def kernels_alone(real, name, tmp_path):
    return npuprof_nb.load(shutil.copy(vendor_file(real, name, "kernel_details"), tmp_path))


@pytest.mark.parametrize(("pattern", "number", "files"), FOLDERS, ids=[pattern for pattern, *_ in FOLDERS])
def test_no_file_is_missing(real, pattern, number, files):
    """The kit derives much of what a folder lacks, so other tests could pass without reading the vendor's file."""
    folders = list((real / "ascend").glob(pattern))
    assert len(folders) == number
    assert [(folder, name) for folder in folders for name in files if not any(folder.rglob(name))] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "alexnet-text-level1/rank0_ascend_pt",
            [
                "Communication bounds",
                "191 kernels (4 communication)",
                "8,873.7",
                "101,963.2",
                "155,985.8",  # Its ProfilerStep range
                "1,959.1",
            ],
        ),
        ("alexnet-text-level0/rank0_ascend_pt", ["191 kernels", "8,827.5"]),
        ("mlp-cann9", ["An idle device bounds", "98%", "35 kernels", "5 steps", "27.3", "7.6"]),
        ("qwen3-pp2-dp2/rank_0_ascend_pt", ["231,290.1"]),
        ("qwen3-pp2-dp2/rank_2_ascend_pt", ["400,448.3"]),
    ],
)
def test_summary_command_prints_known_values(real, capsys, name, expected):
    assert main(["summary", str(real / "ascend" / name)]) == 0
    printed = capsys.readouterr().out
    assert [text for text in expected if text not in printed] == []


@pytest.mark.parametrize("name", WITH_TYPES)
def test_summary_counts_every_kernel_and_names_the_vendors_hottest_type(real, name):
    summary = npuprof_nb.load(real / "ascend" / name).to_dict()
    assert sum(summary["kernels"].values()) == len(read_csv(vendor_file(real, name, "kernel_details")))
    totals = Counter()
    for row in read_csv(vendor_file(real, name, "op_statistic")):  # A type has a row for each core that it ran on.
        totals[row["OP Type"]] += float(row["Total Time(us)"])
    assert summary["hotspots"][0]["type"] == totals.most_common(1)[0][0]


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_every_start_is_exact(real, name):
    file = vendor_file(real, name, "kernel_details")
    expected = [int(row["Start Time(us)"].strip().replace(".", "")) for row in read_csv(file)]
    assert npuprof_nb.read_kernel_details(file)["start_ns"].tolist() == expected


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_step_trace_from_kernels_alone_matches_the_vendors(real, tmp_path, name):
    derived = kernels_alone(real, name, tmp_path).step_trace
    vendor = read_csv(vendor_file(real, name, "step_trace_time"))
    assert derived["step"].tolist() == [int(row["Step"]) for row in vendor]
    for ours, theirs in {
        "computing_us": "Computing",
        "communication_us": "Communication",
        "exposed_communication_us": "Communication(Not Overlapped)",
        "overlapped_us": "Overlapped",
        "free_us": "Free",
        "bubble_us": "Bubble",
    }.items():
        assert derived[ours].tolist() == pytest.approx([float(row[theirs]) for row in vendor], abs=0.1, rel=0), ours


@pytest.mark.parametrize("name", WITH_TYPES)
def test_op_statistic_from_kernels_matches_the_vendors(real, tmp_path, name):
    derived = kernels_alone(real, name, tmp_path).op_statistic.set_index(["type", "core"])
    vendor = {(row["OP Type"], row["Core Type"]): row for row in read_csv(vendor_file(real, name, "op_statistic"))}
    assert derived["count"].to_dict() == {key: int(row["Count"]) for key, row in vendor.items()}
    totals = {key: float(row["Total Time(us)"]) for key, row in vendor.items()}
    assert derived["total_us"].to_dict() == pytest.approx(totals, abs=0.01, rel=0)


@pytest.mark.parametrize("name", WITH_TYPES)
def test_names_give_the_types_that_the_vendor_recorded(real, name):
    rows = read_csv(vendor_file(real, name, "kernel_details"))
    assert [ascend_type(row["Name"]) for row in rows] == [row["Type"] for row in rows]


def test_level0_gets_the_types_of_the_same_model_at_level1(real):
    level1 = read_csv(vendor_file(real, "alexnet-text-level1/rank0_ascend_pt", "kernel_details"))
    kernels = npuprof_nb.load(real / "ascend/alexnet-text-level0", rank=0).kernels
    assert Counter(kernels["type"]) == Counter(row["Type"] for row in level1)


def test_op_summary_files_read_with_their_counters(real):
    files = sorted(real.glob("ascend/**/op_summary_*.csv"))
    assert len(files) == 8
    for file in files:
        rows, kernels = read_csv(file), npuprof_nb.read_kernel_details(file)
        assert kernels["duration_us"].tolist() == [float(row["Task Duration(us)"]) for row in rows]
        assert kernels["aiv_time_us"].tolist() == [float(row["aiv_time(us)"]) for row in rows]


@pytest.mark.parametrize(
    ("name", "count", "total_us", "device"),
    [
        ("bert-h100", 60, 307.197, "NVIDIA H100 80GB HBM3"),
        ("bert-mi300", 60, 388.344, "AMD Instinct MI300X VF"),
        ("qwen1.5-h100", 1465, 45432.698, "NVIDIA H100 80GB HBM3"),
    ],
)
def test_kineto_known_values(real, name, count, total_us, device):
    profile = npuprof_nb.load(real / "kineto" / f"{name}.json.gz")
    kernels = profile.kernels.query("kind != 'copy'")
    assert (len(kernels), profile.info.device) == (count, device)
    assert kernels["duration_us"].sum() == pytest.approx(total_us, abs=0.001)
