import json
import subprocess
import sys

import pytest

import npuprof_nb
from tests.builders import read_csv
from tests.conftest import REPOSITORY
from tests.samples import shared_sample

PROFILES = REPOSITORY / "data_samples" / "profiles"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_generator_reproduces_the_samples_within_3_mb(tmp_path):
    subprocess.run([sys.executable, "-m", "data_samples.generator", tmp_path], cwd=REPOSITORY, check=True)
    assert contents(tmp_path) == contents(PROFILES)
    assert sum(map(len, contents(tmp_path).values())) < 3_000_000


@pytest.mark.parametrize("name", ["transformer", "transformer-l0", "moe-serving", "moe-serving-unfused"])
def test_samples_are_marked_as_simulated(name):
    profile = shared_sample(name)
    assert repr(profile).startswith("Simulated data")
    assert "Simulated data" in profile._repr_html_()
    assert profile.to_dict()["info"]["simulated"] is True


def test_the_three_step_level0_sample_divides_by_three():
    (row,) = read_csv(next((PROFILES / "transformer-l0").rglob("step_trace_time.csv")))
    split = shared_sample("transformer-l0").to_dict()["split"]
    record = json.loads(next((PROFILES / "transformer-l0").rglob("npuprof_record.json")).read_text())
    assert (split["computing_us"], split["step_us"]) == pytest.approx(
        (float(row["Computing"]) / 3, record["steps_us"] / 3)
    )


def test_samples_have_the_headers_of_real_files(real):
    recent = real / "ascend/qwen3-pp2-dp2/rank_0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    older = real / "ascend/alexnet-text-level1/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT"
    files = list((PROFILES / "transformer").rglob("*.csv"))
    assert len(files) == 6
    for file in files:
        theirs = recent / file.name
        if file.name == "operator_details.csv":  # The recent profile comes without its host's files.
            theirs = older / file.name
        assert list(read_csv(file)[0]) == list(read_csv(theirs)[0]), file.name


def test_an_unknown_sample_lists_the_others():
    with pytest.raises(npuprof_nb.OptionError, match="transformer, transformer-gpu, transformer-l0"):
        npuprof_nb.sample("resnet")
