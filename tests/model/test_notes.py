import ast
import json
import pickle
import re

import pytest

import npuprof_nb
from tests.builders import kernel_file, kineto_file, record_file, span
from tests.conftest import REPOSITORY


@pytest.fixture
def cut_trace(tmp_path):
    path = kineto_file(tmp_path / "t.json", [span("kernel", "k", 0, 5), span("kernel", "k", 5, 5)])
    path.write_bytes(path.read_bytes()[:-9])
    return path


def codes(profile):
    return [note.code for note in profile.notes]


def test_a_note_is_still_a_string(cut_trace):
    note = npuprof_nb.load(cut_trace).notes[0]
    assert note.code == "trace_cut_off"
    assert note.startswith("t.json is cut off")
    assert json.loads(json.dumps(note)) == note
    assert pickle.loads(pickle.dumps(note)).code == "trace_cut_off"


def test_a_diff_says_first_that_a_side_is_cut_off(cut_trace):
    first = npuprof_nb.diff(cut_trace, npuprof_nb.sample("transformer-gpu")).notes[0]
    assert (first.code, first.startswith("In the profile: t.json is cut off")) == ("trace_cut_off", True)


@pytest.mark.parametrize("name", ["memory_record.csv", "communication.json"])
def test_a_damaged_file_that_keeps_rules_from_running_is_named(sample_copy, name):
    (sample_copy / "ASCEND_PROFILER_OUTPUT" / name).write_text("junk")
    (damage,) = (note for note in npuprof_nb.load(sample_copy).notes if note.code == "file_damaged")
    assert name in damage


def test_a_code_survives_the_cache_a_selection_and_saving(cut_trace, tmp_path):
    profile = npuprof_nb.load(cut_trace)
    assert codes(profile)[0] == "trace_cut_off"
    assert codes(npuprof_nb.load(cut_trace))[0] == "trace_cut_off"
    assert codes(npuprof_nb.sample("transformer-l0").select(device=0))[0] == "types_inferred"
    assert codes(npuprof_nb.load(profile.save(tmp_path / "p.npuprof"))) == codes(profile)
    hidden = npuprof_nb.load(profile.save(tmp_path / "r.npuprof", redact=True))
    assert codes(hidden)[:2] == ["trace_cut_off", "redacted"]


@pytest.mark.parametrize(("fields", "code"), [({}, "stored"), ({"note_codes": ["no_schedule"]}, "no_schedule")])
def test_a_record_gives_its_notes_with_or_without_codes(tmp_path, fields, code):
    kernel_file(tmp_path / "ASCEND_PROFILER_OUTPUT/kernel_details.csv", [(1, "Add", 0, 5)])
    record_file(tmp_path, notes=["As it was worded then."], **fields)
    assert {str(note): note.code for note in npuprof_nb.load(tmp_path).notes}["As it was worded then."] == code


def test_the_manual_lists_exactly_the_codes_in_use():
    in_use = {"stored"}
    for file in (REPOSITORY / "npuprof_nb").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "Note":
                in_use.add(getattr(node.args[0], "value", None))
    rows = re.findall(r"^\| (`.*?) \|", (REPOSITORY / "docs/notes.md").read_text(encoding="utf-8"), re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == {code for code in in_use if isinstance(code, str)}
