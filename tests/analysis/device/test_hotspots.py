import pytest

import npuprof_nb
from npuprof_nb import OptionError
from tests.builders import LEVEL0_HEADER, write_csv


@pytest.fixture
def profile(tmp_path):
    rows = [
        ["a", "Add", "AI_VECTOR_CORE", 0, 10, 0, 1, '"8;8"'],
        ["b", "Add", "AI_CPU", 20, 20, 0, 1, "N/A"],
        ["c", "MatMul", "AI_CORE", 50, 70, 0, 1, '"8;8"'],
        ["hcom_allReduce__1_0_1", "hcom_allReduce_", "HCCL", 0, 900, 0, 0, "N/A"],
    ]
    return npuprof_nb.load(write_csv(tmp_path / "k.csv", [[*LEVEL0_HEADER, "Input Shapes"], *rows]))


def test_by_type_leaves_communication_out(profile):
    assert profile.hotspots().to_dict("list") == {
        "type": ["MatMul", "Add"],
        "count": [1, 2],
        "total_us": [70, 30],
        "mean_us": [70, 15],
        "share": [0.7, 0.3],
    }


@pytest.mark.parametrize(
    ("by", "totals"), [("name", [70, 20, 10]), ("shape", [80, 20]), ("category", [70, 30]), ("core", [70, 20, 10])]
)
def test_every_grouping_sums_to_all_compute_time(profile, by, totals):
    table = profile.hotspots(by=by)
    assert (table.columns[0], table["total_us"].tolist()) == (by, totals)


def test_a_shape_names_the_types_that_share_it(profile):
    assert profile.hotspots(by="shape")["types"].tolist() == ["MatMul, Add", "Add"]


def test_top_keeps_shares_of_the_whole(profile):
    assert profile.hotspots(top=1)["share"].tolist() == [0.7]


def test_bad_arguments(profile):
    with pytest.raises(OptionError, match="Did you mean shape"):
        profile.hotspots(by="shapes")
    with pytest.raises(OptionError, match="top"):
        profile.hotspots(top=-1)


def test_changing_a_table_does_not_change_the_profile(profile):
    kernels = profile.kernels
    kernels.loc[:, "duration_us"] = 0.0
    assert profile.hotspots()["total_us"].sum() == 100
