"""The kit's record. These tests spell out format version 1, which every later release must read."""

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from tests.builders import kernel_file, record_file


def window(folder, kernels, **record):
    kernel_file(folder / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", kernels)
    record_file(folder, **record)


THREE_STEPS_WITHOUT_IDS = [("", "MatMul_1", 0, 60), ("", "MatMul_1", 100, 60), ("", "MatMul_1", 200, 90)]


def test_level0_figures_divide_by_the_recorded_steps(tmp_path):
    window(tmp_path, THREE_STEPS_WITHOUT_IDS, steps=3)
    profile = npuprof_nb.load(tmp_path)
    summary = profile.to_dict()
    assert (profile.info.steps, profile.info.level) == (3, "L0")
    assert summary["split"]["computing_us"] == 70
    assert summary["split"]["free_us"] == pytest.approx((1000 - 210) / 3)
    assert (summary["hotspots"][0]["count"], summary["hotspots"][0]["total_us"]) == (1, 70)
    assert profile.hotspots()["total_us"].tolist() == [210]


def test_without_a_record_the_number_of_steps_is_unknown(tmp_path):
    profile = npuprof_nb.load(kernel_file(tmp_path / "k.csv", THREE_STEPS_WITHOUT_IDS))
    assert profile.info.steps is None
    assert (profile.to_dict()["per"], profile.to_dict()["split"]["computing_us"]) == ("capture", 210)


def test_time_between_windows_counts_as_nothing(tmp_path):
    window(tmp_path / "b", [("", "Add1", 0, 10), ("", "Add1", 15, 10)])
    window(tmp_path / "a", [("", "Add1", 9000, 20), ("", "Add1", 9021, 20)], window=1, first_step=3)
    profile = npuprof_nb.load(tmp_path)
    assert (profile.info.steps, profile.kernels["window"].tolist()) == (2, [0, 0, 1, 1])
    assert profile.step_trace["free_us"].tolist() == [5, 1]
    assert profile.op_statistic[["count", "total_us"]].to_numpy().tolist() == [[4, 60]]
    assert npuprof_nb.load(tmp_path / "a").info.steps == 1


def test_a_step_that_never_ended_is_no_step(tmp_path):
    window(tmp_path, [(1, "Add1", 0, 10), (2, "Add1", 10, 500)], unfinished_us=1e6)
    profile = npuprof_nb.load(tmp_path)
    assert profile.kernels["step"].isna().tolist() == [False, True]
    assert (profile.info.steps, profile.to_dict()["hotspots"][0]["total_us"]) == (1, 10)


def test_without_ids_work_after_the_last_step_is_not_divided_among_the_steps(tmp_path):
    window(tmp_path, THREE_STEPS_WITHOUT_IDS, steps=2, unfinished_us=1e6)
    profile = npuprof_nb.load(tmp_path)
    assert profile.info.steps is None
    assert any("2 recorded steps" in note for note in profile.notes)


@pytest.mark.parametrize(("fields", "message"), [({"format_version": 99}, "Upgrade"), ({"steps": "x"}, "damaged")])
def test_unusable_records_are_refused(tmp_path, fields, message):
    window(tmp_path, THREE_STEPS_WITHOUT_IDS, **fields)
    with pytest.raises(ReadError, match=message):
        npuprof_nb.load(tmp_path)
