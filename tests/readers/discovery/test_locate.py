import json
import shutil

import pytest

import npuprof_nb
from npuprof_nb import OptionError, ReadError
from tests.builders import kernel_file

OUTPUT = "ASCEND_PROFILER_OUTPUT"


def capture(folder, rank, kernels):
    kernel_file(folder / OUTPUT / "kernel_details.csv", [(1, "Add1", 10 * number, 5) for number in range(kernels)])
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"rank_id": str(rank)}))


@pytest.mark.parametrize("path", ["..", ".", OUTPUT, f"{OUTPUT}/kernel_details.csv", f"{OUTPUT}/op_statistic.csv"])
def test_every_way_to_name_a_capture(sample_copy, path):
    profile = npuprof_nb.load(sample_copy / path)
    assert (len(profile.kernels), profile.info.steps, profile.info.simulated) == (420, 3, True)


def test_a_named_file_replaces_its_namesake(sample_copy):
    file = kernel_file(sample_copy / OUTPUT / "edited.csv", [(6, "Add1", 0, 5)])
    assert npuprof_nb.load(file).kernels["name"].tolist() == ["Add1"]
    assert "edited.csv stands in for kernel_details.csv" in npuprof_nb.load(file).notes[0]


def test_several_ranks_are_listed_and_one_can_be_picked(tmp_path):
    capture(tmp_path / "a_ascend_pt", 0, 1)
    capture(tmp_path / "b_ascend_pt", 1, 2)
    with pytest.raises(ReadError, match=r"(?s)rank=.*a_ascend_pt  \(rank 0\).*b_ascend_pt  \(rank 1\)"):
        npuprof_nb.load(tmp_path)
    with pytest.raises(ReadError, match="no profile of rank 5"):
        npuprof_nb.load(tmp_path, rank=5)
    profile = npuprof_nb.load(tmp_path, rank=1)
    assert (len(profile.kernels), profile.info.rank) == (2, 1)


def test_a_copied_window_is_not_counted_twice(sample_copy):
    shutil.copytree(sample_copy, sample_copy.with_name("copy_ascend_pt"))
    with pytest.raises(ReadError, match="holds 2 profiles"):
        npuprof_nb.load(sample_copy.parent)


@pytest.mark.parametrize("given", [".", "PROF_1"])
def test_parsing_msprofs_own_folder_names_the_command_that_exports_it(tmp_path, given):
    (tmp_path / "PROF_1" / "device_0").mkdir(parents=True)
    with pytest.raises(npuprof_nb.ReadError, match="msprof --export=on --output="):
        npuprof_nb.parse(tmp_path / given)


def test_an_unparsed_capture_names_the_command(tmp_path):
    (tmp_path / "x_ascend_pt" / "PROF_000001_1").mkdir(parents=True)
    with pytest.raises(ReadError, match=r"unparsed.*npuprof parse"):
        npuprof_nb.load(tmp_path)


def test_paths_without_a_profile(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    for path, message in {".": "holds no profile", "absent": "does not exist", "notes.txt": "not a profile"}.items():
        with pytest.raises(ReadError, match=message):
            npuprof_nb.load(tmp_path / path)
    with pytest.raises(OptionError):
        npuprof_nb.load(None)


def test_loading_is_lazy_and_writes_nothing(sample_copy):
    (sample_copy / OUTPUT / "op_statistic.csv").write_text("damaged")
    before = sorted(sample_copy.rglob("*"))
    profile = npuprof_nb.load(sample_copy)
    assert "420 kernels" in repr(profile)
    with pytest.raises(ReadError, match=r"op_statistic\.csv"):
        _ = profile.op_statistic
    assert sorted(sample_copy.rglob("*")) == before
