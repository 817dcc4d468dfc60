import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npuprof_nb
from npuprof_nb import MissingDataError, ReadError
from tests.builders import LEVEL0_HEADER, kernel_file, write_csv

LEVEL1 = (
    "Step Id,Device_id,Model ID,Task ID,Stream ID,Name,Type,OP State,Accelerator Core,Start Time(us),Duration(us),"
    "Wait Time(us),Block Dim,Mix Block Dim,Input Shapes,Input Data Types,Input Formats,Output Shapes,"
    "aic_mac_time(us),aic_mac_ratio,cube_utilization(%)\n"
    '7,4,4294967295,1,2,mm,MatMulV2,dynamic,AI_CORE,1778655624745710.900\t,6.7,0,16,0,"""32,8;;8""",FLOAT;INT64;FLOAT,'
    'ND;NULL;ND,"""32,8""",1.5,0.25,29467\n'
    ",4,3,2,2,triton_k,triton_k,static,MIX_AIV,1778655624745717.610\t,2,0.0,1,0,N/A,N/A,NULL,N/A,0,0.000000,0\n"
    "7,4,4294967295,N/A,N/A,hcom_allGather__1_0_1,hcom_allGather_,N/A,COMMUNICATION,1778655624745711.001\t,9,0,0,N/A,"
    "N/A,N/A,N/A,N/A,N/A,N/A,N/A\n"
)


def values(column):
    return [None if pd.isna(value) else value for value in column]


def read(tmp_path, text, reader=npuprof_nb.read_kernel_details):
    (tmp_path / "table.csv").write_bytes(text.encode())
    return reader(tmp_path / "table.csv")


def test_level1_columns(tmp_path):
    kernels = read(tmp_path, LEVEL1)
    assert {name: values(kernels[name]) for name in kernels.columns[:13]} == {
        "step": [7, None, 7],
        "device": [4, 4, 4],
        "stream": [2, 2, None],
        "name": ["mm", "triton_k", "hcom_allGather__1_0_1"],
        "type": ["MatMulV2", "triton_k", "hcom_allGather_"],
        "core": ["AI_CORE", "MIX_AIV", "COMMUNICATION"],
        "kind": ["compute", "compute", "communication"],
        "category": ["matmul", "other", "communication"],
        "start_ns": [1778655624745710900, 1778655624745717610, 1778655624745711001],
        "duration_us": [6.7, 2, 9],
        "wait_us": [0, 0, 0],
        "input_shapes": ["32,8;;8", None, None],
        "input_dtypes": ["FLOAT;INT64;FLOAT", None, None],
    }
    assert values(kernels["input_formats"]) == ["ND;NULL;ND", "NULL", None]
    assert values(kernels["model_id"]) == [None, 3, None]
    assert values(kernels["aic_mac_ratio"]) == [0.25, 0, None]
    assert values(kernels["cube_utilization_percent"]) == [29467, 0, None]
    assert [str(kernels[name].dtype) for name in ("start_ns", "step", "duration_us")] == ["Int64", "Int64", "float64"]


@pytest.mark.parametrize(
    "changes",
    [
        {"\n": "\r\n"},
        {"Block Dim": "Block Num"},
        {
            ",Name,Type,": ",Op Name,OP Type,",
            "Accelerator Core": "Task Type",
            **{name: f"Task {name}" for name in ("Start Time", "Duration", "Wait Time")},
        },
    ],
    ids=["crlf", "cann9", "op_summary"],
)
def test_dialects_give_one_table(tmp_path, changes):
    text = LEVEL1
    for old, new in changes.items():
        text = text.replace(old, new)
    pd.testing.assert_frame_equal(read(tmp_path, text), read(tmp_path, LEVEL1))


def test_910a_counters_keep_their_names(tmp_path):
    kernels = read(
        tmp_path, ",".join(LEVEL0_HEADER) + ",vec_ratio,memory_bound\nAdd1,Add,AI_CORE,5.001,1,0,8,0.5,1.25\n"
    )
    assert kernels.loc[0, ["vec_ratio", "memory_bound"]].tolist() == [0.5, 1.25]


def test_level0_derives_only_what_names_tell(tmp_path):
    names = ["aclnnAddmm_MatMulCommon_MatMulV2", "trans_Cast_10", "MatMul_3", "hcom_allReduce__8_0_1", "my_kernel"]
    rows = [[name, "N/A", "N/A", f"{number}.5", 1, 0, 0] for number, name in enumerate(names)]
    profile = npuprof_nb.load(write_csv(tmp_path / "k.csv", [LEVEL0_HEADER, *rows]))
    assert values(profile.kernels["type"]) == ["MatMulV2", "Cast", "MatMul", "hcom_allReduce_", None]
    assert values(profile.kernels["category"]) == ["matmul", "layout", "matmul", "communication", "other"]
    assert profile.kernels[["step", "device", "core", "input_shapes"]].isna().all(axis=None)
    assert set(profile.hotspots()["type"]) == {"MatMulV2", "Cast", "MatMul", "my_kernel"}
    assert any("inferred" in note for note in profile.notes)
    with pytest.raises(MissingDataError, match="L1"):
        profile.hotspots(by="shape")


@given(st.integers(1, 2**63 - 1 - 10**15), st.lists(st.integers(0, 10**15), min_size=1, max_size=20, unique=True))
def test_any_instant_is_exact(tmp_path_factory, first, offsets):
    instants = [first + offset for offset in offsets]
    rows = [["k", "T", "AI_CORE", f"{ns // 1000}.{ns % 1000:03d}\t", 1.5, 0, 0] for ns in instants]
    file = write_csv(tmp_path_factory.getbasetemp() / "instants.csv", [LEVEL0_HEADER, *rows])
    assert npuprof_nb.read_kernel_details(file)["start_ns"].tolist() == instants


def test_op_statistic(tmp_path):
    text = (
        "OP Type,Core Type,Count,Total Time(us),Min Time(us),Avg Time(us),Max Time(us),Ratio(%)\n"
        "Add,AI_VECTOR_CORE,4,10,1,2.5,4,12.5\n"
    )
    row = read(tmp_path, text, npuprof_nb.read_op_statistic).iloc[0]
    assert row.tolist() == ["Add", "AI_VECTOR_CORE", 4, 10, 1, 2.5, 4, 0.125]
    hotspot = npuprof_nb.load(tmp_path / "table.csv").hotspots().iloc[0]
    assert hotspot.tolist() == ["Add", 4, 10, 2.5, 1]


def test_step_trace_without_steps_or_devices(tmp_path):
    text = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication,Free,Stage,Bubble\n"
    text += ",10,20,5,25,3,33.25,0\n"
    row = read(tmp_path, text, npuprof_nb.read_step_trace).iloc[0]
    assert values(row) == [None, None, 33, 10, 25, 5, 20, 3, 33.25, 0, None]


def test_a_header_alone_is_an_empty_table(tmp_path):
    profile = npuprof_nb.load(kernel_file(tmp_path / "k.csv", []))
    assert list(profile.hotspots().columns) == ["type", "count", "total_us", "mean_us", "share"]
    assert (len(profile.kernels), len(profile.step_trace), len(profile.op_statistic)) == (0, 0, 0)
    assert "No kernel was recorded" in repr(profile)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n1,2\n", "holds no kernel_details table"),
        (LEVEL1[:-60], "line 4: .* cut off"),
        (LEVEL1.replace(",6.7,", ",fast,"), r"data row 1, column 'Duration\(us\)': 'fast' is not a number"),
        ("Name,Start Time(us),Duration(us)\nmm,5,-1\n", "holds only row.* negative"),
        (LEVEL1.replace("717.610", "717.6x0"), "data row 2, .* is not a time"),
    ],
)
def test_bad_input_names_the_file_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(ReadError, match=f"table.csv.*{message}"):
        read(tmp_path, text)
