"""Each format recognises its own files, and none takes what is left over."""

import json

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.formats import ascend, kineto, nsight, perfetto, saved
from npuprof_nb.readers.registry import FORMATS
from tests.builders import database, span

FOREIGN_EVENTS = [span("devtools.timeline", "Layout", 0, 5), span("v8", "V8.Execute", 5, 5)]
FOREIGN = {
    "browser.json": json.dumps({"traceEvents": FOREIGN_EVENTS}),
    "events.json": json.dumps(FOREIGN_EVENTS),
    "config.json": json.dumps({"hidden_size": 1024}),
    "losses.csv": "step,loss\n1,2.5\n",
    "notes.txt": "Profile this on Monday.\n",
}


def claimants(file):
    return [format for format in FORMATS if format.in_file(file, ReadOptions())]


@pytest.mark.parametrize(
    ("pattern", "format"),
    [
        ("kineto/**/*.json.gz", kineto.FORMAT),
        ("nsys/*.sqlite", nsight.FORMAT),
        ("ascend/**/trace_view.json", ascend.FORMAT),
        ("ascend/**/kernel_details.csv", ascend.FORMAT),
        ("ascend/**/ascend_pytorch_profiler*.db", ascend.FORMAT),
    ],
)
def test_a_real_file_under_any_name_is_claimed_by_its_format_alone(real, tmp_path, pattern, format):
    files = sorted(real.glob(pattern))
    assert len(files) >= 2
    for number, file in enumerate(files):
        (tmp_path / str(number)).symlink_to(file)
        assert claimants(tmp_path / str(number)) == [format], file


def test_the_kits_own_files_are_claimed_by_their_format_alone(tmp_path):
    for name in ("transformer", "transformer-gpu"):
        profile = npuprof_nb.sample(name)
        assert claimants(profile.save(tmp_path / "p.npuprof")) == [saved.FORMAT]
        assert claimants(profile.to_perfetto(tmp_path / "p.json")) == [perfetto.FORMAT]


@pytest.mark.parametrize("name", FOREIGN)
def test_a_foreign_file_is_refused_with_the_list_of_formats(tmp_path, name):
    (tmp_path / name).write_text(FOREIGN[name])
    with pytest.raises(ReadError, match=r"is not a profile\. Give an Ascend capture.*torch\.profiler.*Nsight"):
        npuprof_nb.load(tmp_path / name)


def test_foreign_files_beside_a_capture_do_not_count(sample_copy):
    for name, content in FOREIGN.items():
        (sample_copy.parent / name).write_text(content)
    database(sample_copy.parent / "runs.db", runs=[{"id": 1}])
    assert len(npuprof_nb.load(sample_copy.parent).kernels) == 420
