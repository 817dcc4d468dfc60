"""Each format recognises its own files, and none takes what is left over."""

import json
import pickle

import pytest

import npuprof_nb
from npuprof_nb import ReadError
from npuprof_nb.readers.format import ReadOptions
from npuprof_nb.readers.formats import ascend, kineto, nsight, perfetto, saved
from npuprof_nb.readers.registry import FORMATS
from tests.builders import database, kineto_file, span
from tests.readers.formats.sources import ascend_trace, on_hardware

FOREIGN_EVENTS = [span("devtools.timeline", "Layout", 0, 5), span("v8", "V8.Execute", 5, 5)]
FOREIGN = {
    "browser.json": json.dumps({"traceEvents": FOREIGN_EVENTS}),
    "events.json": json.dumps(FOREIGN_EVENTS),
    "config.json": json.dumps({"hidden_size": 1024}),
    "manifest.json": json.dumps({"schemaVersion": 2, "layers": []}),
    "versioned.json": json.dumps({"schemaVersion": 1, "traceEvents": FOREIGN_EVENTS}),
    "communication.json": json.dumps({"backend": "gloo"}),
    "op_statistic.csv": "operator,remark\nadd,fine\n",
    "files.csv": "Name,Size(KB)\nphoto.jpg,120\n",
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


def test_a_table_that_is_no_run_counts_only_where_there_is_nothing_else(tmp_path):
    (tmp_path / "blocks.csv").write_text("Name,Size(KB),Allocation Time(us)\naten::empty,1,5.5\n")
    assert npuprof_nb.load(tmp_path).operator_memory["size_bytes"].tolist() == [1024]
    kineto_file(tmp_path / "t.json", [span("kernel", "gemm", 0, 5)])
    assert npuprof_nb.load(tmp_path).info.format == "kineto"


@pytest.mark.parametrize("table", ["StringIds", "STRING_IDS"])
def test_a_database_of_strings_alone_is_no_profile(tmp_path, table):
    with pytest.raises(ReadError, match="not a profile"):
        npuprof_nb.load(database(tmp_path / "a.db", **{table: [{"id": 1, "value": "x"}]}))


@pytest.mark.parametrize("tail", [[], [span("kernel", "gemm", 0, 5)]], ids=["on the CPU", "with a late kernel"])
def test_a_bare_list_that_begins_with_operators_is_kinetos(tmp_path, tail):
    (tmp_path / "t.json").write_text(json.dumps([span("cpu_op", "aten::mm", n, 1) for n in range(800)] + tail))
    assert claimants(tmp_path / "t.json") == [kineto.FORMAT]


def test_an_ascend_trace_within_an_object_is_ascends(tmp_path):
    file = ascend_trace(tmp_path / "t.json", [span("cpu_op", "aten::mm", 0, 5), on_hardware("MatMul_1", 10, 7)])
    file.write_text(f'{{"traceEvents": {file.read_text()}}}')
    assert npuprof_nb.load(file).kernels["duration_us"].tolist() == [7]


def test_a_pickle_is_named_for_what_it_is(tmp_path):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps({"segments": ["of", "speech"]}))
    with pytest.raises(ReadError, match="not a profile but a Python pickle"):
        npuprof_nb.load(tmp_path / "a.pickle")
